//! A `launcher` command, which can be run any number of times.

use std::path::PathBuf;
use std::process::Command;

use crate::{Ended, Job, Project, Run};

/// The path of `launcher` or `espalier` in `ESPALIER_BIN_DIR`, which the Makefile and
/// `.cargo/config.toml` set.
pub fn binary(name: &str) -> PathBuf {
    let directory = std::env::var_os("ESPALIER_BIN_DIR").expect("ESPALIER_BIN_DIR is not set");
    let path = PathBuf::from(directory).join(name);
    assert!(path.exists(), "{} is missing; run `make build` first", path.display());
    path
}

#[derive(Clone)]
pub struct Launch<'a> {
    project: &'a Project,
    run: String,
    ranks: Option<usize>,
    arguments: Vec<String>,
}

impl<'a> Launch<'a> {
    pub(crate) fn new(project: &'a Project, run: &str) -> Self {
        let launch = Self { project, run: run.into(), ranks: None, arguments: Vec::new() };
        let launch = launch.arg("--config=config.yaml").set(format!("run.dir={run}"));
        project.settings.iter().fold(launch, |launch, setting| launch.set(setting))
    }

    /// Goes through `mpirun`, even for one rank.
    pub fn ranks(&self, ranks: usize) -> Self {
        Self { ranks: Some(ranks), ..self.clone() }
    }

    pub fn set(&self, setting: impl AsRef<str>) -> Self {
        self.arg(format!("--set={}", setting.as_ref()))
    }

    /// For a run that the test has to stop.
    pub fn endless(&self) -> Self {
        self.set("train.max_steps=1000000")
    }

    pub fn arg(&self, argument: impl Into<String>) -> Self {
        let mut launch = self.clone();
        launch.arguments.push(argument.into());
        launch
    }

    /// To be adjusted, and given to [`Project::start`].
    pub fn command(&self) -> Command {
        let mut command = Command::new(binary("launcher"));
        if let Some(ranks) = self.ranks {
            command = Command::new("mpirun");
            command.args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n"]);
            command.arg(ranks.to_string()).arg(binary("launcher"));
        }
        command.args(&self.arguments);
        command
    }

    pub fn start(&self) -> Job {
        self.project.start(&mut self.command())
    }

    /// Runs the command, which must exit with `code`.
    #[track_caller]
    pub fn exits(&self, code: i32) -> Ended {
        self.start().exits(code)
    }

    /// Runs the command, which must succeed.
    #[track_caller]
    pub fn finish(&self) -> Run {
        self.exits(0);
        self.run()
    }

    pub fn run(&self) -> Run {
        Run { dir: self.project.path(&self.run) }
    }
}
