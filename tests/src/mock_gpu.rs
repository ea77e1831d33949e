//! Runs commands on the mock GPU of `tests/fake-gpu`.

use std::process::Command;
use std::sync::LazyLock;
use std::{env, iter};

use crate::{Ended, Launch, Project, binary};

/// Gives `command` two GPUs.
pub fn on_gpus(mut command: Command) -> Command {
    static IS_BUILT: LazyLock<bool> = LazyLock::new(|| {
        let mut build = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/fake-gpu/build.sh"));
        build.arg(binary("launcher")).arg(get_library_directory()).status().unwrap().success()
    });
    assert!(*IS_BUILT);
    let others = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let path =
        env::join_paths(iter::once(get_library_directory()).chain(env::split_paths(&others)));
    command.env("LD_LIBRARY_PATH", path.unwrap()).env("CUDA_VISIBLE_DEVICES", "0,1");
    command
}

fn get_library_directory() -> std::path::PathBuf {
    binary("launcher").with_file_name("fake-gpu")
}

/// Runs `launch` on the GPUs with the mock's `variables`, and asserts its exit code.
#[track_caller]
pub fn run_on_gpus(
    project: &Project,
    launch: &Launch,
    variables: &[(&str, &str)],
    exit_code: i32,
) -> Ended {
    let mut command = on_gpus(launch.set("train.device=cuda").command());
    project.start(command.envs(variables.iter().copied())).exits(exit_code)
}
