//! The SLURM scripts where SLURM's commands are missing. `make test-cluster` has the real ones.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::{env, path};

use espalier_tests::{Project, binary};

/// Runs its command as two ranks. The `PATH` that the job script gets has nothing but this.
const SRUN: &str = r#"#!/bin/sh
while [ "${1#--}" != "$1" ]; do shift; done
PATH=$WHOLE_PATH exec env mpirun --allow-run-as-root --oversubscribe --bind-to none -n 2 "$@"
"#;

#[test]
fn without_scontrol_a_job_still_saves_and_exits_75() {
    for script in ["one-node", "many-nodes", "sweep"] {
        let project = Project::new();
        project.write("srun", SRUN);
        fs::set_permissions(project.path("srun"), Permissions::from_mode(0o755)).unwrap();
        let mut bash = Command::new("/bin/bash");
        bash.arg(path::absolute(format!("../cluster/{script}.sbatch")).unwrap());
        bash.args(["config.yaml", "--set", "train.max_steps=1000000"]);
        bash.env("PATH", project.dir()).env("WHOLE_PATH", env::var_os("PATH").unwrap());
        let mut job = project.start(bash.env("LAUNCHER", binary("launcher")));
        job.wait_until(|job| job.stderr().contains("step 3/"));
        job.rank(1).signal(libc::SIGUSR2);
        job.exits(75).says_once("Stopped and saved at step").says_once("Saved, but not requeued");
    }
}
