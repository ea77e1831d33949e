//! The process that the supervisor starts: `mpirun`, or a lone worker, which needs no MPI.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;
use std::{env, fs, io};

use espalier_worker::world::heartbeat::SOCKET_VARIABLE;
use libc::{SIGKILL, SIGTERM, SIGUSR2, c_int, pid_t};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

/// mpirun forwards this with no deadline; after INT or TERM, it gives the ranks one second.
pub const STOP: c_int = SIGUSR2;
/// Enough for a killed rank to give back its memory.
const CLEAN_UP: Duration = Duration::from_secs(5);

pub struct JobCommand {
    command: Vec<OsString>,
    /// Ends the job if the supervisor dies. mpirun needs the chance to take its ranks along.
    fatal_signal: c_int,
    /// Whether every rank is sure to run on this host.
    pub is_local: bool,
}

impl JobCommand {
    pub fn new(
        workers: Option<usize>,
        hostfile: Option<&Path>,
        arguments: Vec<OsString>,
    ) -> io::Result<Self> {
        let worker = [env::current_exe()?.into()].into_iter().chain(arguments);
        let is_local = hostfile.is_none();
        if workers == Some(1) && is_local {
            return Ok(Self { command: worker.collect(), fatal_signal: SIGKILL, is_local });
        }
        // The ranks divide the cores among themselves, and whoever runs this chose their user.
        let mpirun =
            ["mpirun", "--quiet", "--bind-to", "none", "--oversubscribe", "--allow-run-as-root"];
        let mut command = Vec::from(mpirun.map(OsString::from));
        command.extend(workers.iter().flat_map(|count| ["-n".into(), count.to_string().into()]));
        command.extend(hostfile.iter().flat_map(|path| ["--hostfile".into(), path.into()]));
        command.extend(worker);
        Ok(Self { command, fatal_signal: SIGTERM, is_local })
    }
}

pub struct Job {
    child: Child,
    process: Process,
}

/// Only good until the job has been waited for, after which its number may be another's.
#[derive(Clone, Copy)]
pub struct Process(pid_t);

impl Job {
    pub fn start(job_command: &JobCommand, pulse_address: &str) -> io::Result<Self> {
        let JobCommand { command: words, fatal_signal, .. } = job_command;
        let fatal_signal = *fatal_signal;
        let mut command = Command::new(&words[0]);
        // In a group of its own, the terminal's Ctrl-C reaches only the supervisor.
        command.args(&words[1..]).process_group(0).stdin(Stdio::null());
        command.env(SOCKET_VARIABLE, pulse_address);
        // SAFETY: `prctl` is a bare system call, and so safe between fork and exec.
        unsafe {
            command.pre_exec(move || match libc::prctl(libc::PR_SET_PDEATHSIG, fatal_signal) {
                0 => Ok(()),
                _ => Err(io::Error::last_os_error()),
            })
        };
        let child = command.spawn().map_err(|cause| {
            io::Error::other(format!("cannot start {}: {cause}", words[0].display()))
        })?;
        let process = Process(child.id().expect("it has not been waited for") as pid_t);
        Ok(Self { child, process })
    }

    pub fn process(&self) -> Process {
        self.process
    }

    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    /// With a link cut, mpirun answers any gentler signal by waiting for its daemons, or crashing.
    pub async fn kill(&mut self) -> io::Result<()> {
        self.child.kill().await
    }
}

/// Kills the ranks that have outlived their mpirun. Left alone they would train on for a second,
/// holding the run's lock, or stay for ever if they are frozen.
pub async fn end_orphans(pulse_address: &str) {
    let marks = [format!("{SOCKET_VARIABLE}={pulse_address}\0"), "OMPI_COMM_WORLD_RANK=".into()];
    let orphan = |entry: fs::DirEntry| {
        let process = Process(entry.file_name().to_str()?.parse().ok()?);
        let environment = fs::read(entry.path().join("environ")).ok()?;
        let environment = String::from_utf8_lossy(&environment);
        marks.iter().all(|mark| environment.contains(mark)).then_some(process)
    };
    let orphans = || fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(orphan);
    let all_gone = async {
        while orphans().map(|process| process.signal(SIGKILL)).count() > 0 {
            sleep(Duration::from_millis(50)).await;
        }
    };
    // One that is stuck in the kernel cannot be helped.
    let _ = timeout(CLEAN_UP, all_gone).await;
}

impl Process {
    pub fn signal(self, signal: c_int) {
        // SAFETY: `kill` touches no memory.
        unsafe { libc::kill(self.0, signal) };
    }
}
