//! A command while it runs, with every process that it has started.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use tempfile::TempDir;

/// Only a hang takes this long, however loaded the machine.
const PATIENCE: Duration = Duration::from_secs(180);

/// Dropping it kills whatever is left of it.
pub struct Job {
    child: Child,
    working_dir: PathBuf,
    /// Holds its output. As `TMPDIR` it keeps `mpirun`s apart, and marks the job's processes.
    scratch: TempDir,
}

#[derive(Debug)]
pub struct Ended {
    /// `None` after a fatal signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Process(pub libc::pid_t);

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "waited in vain");
        thread::sleep(Duration::from_millis(10));
    }
}

impl Job {
    pub(crate) fn start(command: &mut Command, working_dir: &Path) -> Self {
        let scratch = TempDir::with_prefix("job-").unwrap();
        let output = |name| File::create(scratch.path().join(name)).unwrap();
        command.current_dir(working_dir).env("TMPDIR", scratch.path());
        command.stdin(Stdio::null()).stdout(output("stdout")).stderr(output("stderr"));
        let child = command.spawn().unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
        Self { child, working_dir: working_dir.canonicalize().unwrap(), scratch }
    }

    /// The process that was started: `mpirun`, or the launcher itself.
    pub fn process(&self) -> Process {
        Process(self.child.id() as libc::pid_t)
    }

    /// The job's living processes, orphans included.
    pub fn processes(&self) -> Vec<Process> {
        let mark = format!("TMPDIR={}", self.scratch.path().display());
        let numbers = fs::read_dir("/proc").unwrap().flatten();
        numbers
            .filter(|entry| {
                fs::read_link(entry.path().join("cwd")).is_ok_and(|dir| dir == self.working_dir)
            })
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Process))
            .filter(|process| process.has_variable(&mark))
            .collect()
    }

    /// That rank under `mpirun`, if it is alive.
    pub fn find_rank(&self, rank: usize) -> Option<Process> {
        let variable = format!("OMPI_COMM_WORLD_RANK={rank}");
        self.processes().into_iter().find(|process| process.has_variable(&variable))
    }

    #[track_caller]
    pub fn rank(&self, rank: usize) -> Process {
        self.find_rank(rank).unwrap_or_else(|| panic!("no rank {rank}:\n{}", self.stderr()))
    }

    pub fn stdout(&self) -> String {
        self.output("stdout")
    }

    pub fn stderr(&self) -> String {
        self.output("stderr")
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Fails if the job ends first.
    #[track_caller]
    pub fn wait_until(&mut self, mut condition: impl FnMut(&Self) -> bool) {
        wait_until(|| condition(self) || !self.is_running());
        assert!(self.is_running(), "the job has ended:\n{}", self.stderr());
    }

    #[track_caller]
    pub fn wait(&mut self) -> Ended {
        wait_until(|| !self.is_running());
        let code = self.child.wait().unwrap().code();
        Ended { code, stdout: self.stdout(), stderr: self.stderr() }
    }

    /// Waits for the job, which must exit with `code`.
    #[track_caller]
    pub fn exits(&mut self, code: i32) -> Ended {
        let ended = self.wait();
        assert_eq!(ended.code, Some(code), "{}{}", ended.stdout, ended.stderr);
        ended
    }

    fn output(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.scratch.path().join(name)).unwrap()).into_owned()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.processes().into_iter().for_each(|process| process.signal(libc::SIGKILL));
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if thread::panicking() {
            println!("A job's stderr:\n{}", self.stderr());
        }
    }
}

impl Ended {
    /// Checks that stdout and stderr together hold `text` exactly once.
    #[track_caller]
    pub fn says_once(&self, text: &str) -> &Self {
        let all = format!("{}{}", self.stdout, self.stderr);
        assert_eq!(all.matches(text).count(), 1, "{text:?} in:\n{all}");
        self
    }
}

impl Process {
    pub fn signal(self, signal: libc::c_int) {
        // SAFETY: `kill` touches no memory.
        unsafe { libc::kill(self.0, signal) };
    }

    /// Makes writes beyond so many bytes of a file fail, as they do on a full disk.
    pub fn limit_file_size(self, bytes: u64) {
        let limit = libc::rlimit { rlim_cur: bytes, rlim_max: bytes };
        // SAFETY: the call reads `limit` and writes nothing.
        let status = unsafe { libc::prlimit(self.0, libc::RLIMIT_FSIZE, &limit, ptr::null_mut()) };
        assert_eq!(status, 0);
    }

    fn has_variable(self, assignment: &str) -> bool {
        let environment = fs::read(format!("/proc/{}/environ", self.0)).unwrap_or_default();
        environment.split(|&byte| byte == 0).any(|entry| entry == assignment.as_bytes())
    }
}
