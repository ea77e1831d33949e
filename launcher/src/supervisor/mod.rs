//! `--workers`: starts the workers, stops them cleanly on a signal, and restarts them after a fault.

mod job;
mod pulse;

use std::io;
use std::num::NonZeroUsize;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use espalier_common::config::{Config, DeviceChoice};
use espalier_torch_ext::cuda;
use espalier_worker::Error;
use espalier_worker::world::{World, signals};
use tokio::time::sleep;

use self::job::{Job, JobCommand};
use self::pulse::{Loss, Pulse};
use crate::arguments::Arguments;
use crate::exit::Exit;

/// How one start of the workers ended.
enum Ending {
    Exited(ExitStatus),
    Lost(Loss),
}

pub fn supervise(world: &World, arguments: &Arguments, config: &Config) -> Result<Exit, Error> {
    if world.size() > 1 {
        let message = "--workers starts its own workers; drop either it or mpirun or srun";
        return Err(Error::Refused(message.into()));
    }
    let workers = match arguments.workers.flatten().map(NonZeroUsize::get) {
        Some(count) => Some(count),
        // mpirun then fills every slot.
        None if arguments.hostfile.is_some() => None,
        None if config.train.device == DeviceChoice::Cpu => Some(1),
        None => Some(cuda::visible_gpus().unwrap_or(1)),
    };
    let restarts = if arguments.check { 0 } else { config.cluster.max_restarts };
    let supervised = || {
        let job_command =
            JobCommand::new(workers, arguments.hostfile.as_deref(), arguments.for_worker())?;
        // The workers die with the thread that started them, so that must be this one.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(keep_running(&job_command, config, restarts))
    };
    supervised().map_err(|error| Error::Failed(error.to_string()))
}

async fn keep_running(
    job_command: &JobCommand,
    config: &Config,
    restarts: u32,
) -> io::Result<Exit> {
    let began = Instant::now();
    let out_of_time =
        || config.run.max_minutes.is_some_and(|m| began.elapsed().as_secs_f64() > m * 60.0);
    let timeout = Duration::from_secs_f64(config.cluster.timeout_seconds);
    let mut restart = 0;
    loop {
        // The first workers keep their own time. Restarted ones would count their minutes afresh.
        let must_stop = || signals::stop_requested() || (restart > 0 && out_of_time());
        let fault = match run_once(job_command, timeout, must_stop).await? {
            Ending::Lost(Loss::Silent) => "the workers hung".to_owned(),
            Ending::Lost(Loss::Gone) => "rank 0 ended but mpirun did not".to_owned(),
            Ending::Exited(status) => {
                match (status.code().and_then(Exit::from_code), signal_of(status)) {
                    (Some(exit @ (Exit::Done | Exit::Refused | Exit::Stopped)), _) => {
                        return Ok(exit);
                    }
                    // It came before their handlers were set, and so before any work.
                    (_, Some(job::STOP)) if must_stop() => return Ok(Exit::Stopped),
                    (_, Some(signal)) => format!("a worker was killed by signal {signal}"),
                    (_, None) => format!("the workers failed ({status})"),
                }
            }
        };
        if must_stop() {
            return Err(io::Error::other(format!("{fault} while stopping")));
        }
        if restart == restarts {
            let spent =
                format!("{fault}, with no restart left of cluster.max_restarts ({restarts})");
            return Err(io::Error::other(if restarts == 0 { fault } else { spent }));
        }
        restart += 1;
        eprintln!(
            "warning: {fault}; restarting from the last checkpoint ({restart} of {restarts})"
        );
    }
}

async fn run_once(
    job_command: &JobCommand,
    timeout: Duration,
    must_stop: impl Fn() -> bool,
) -> io::Result<Ending> {
    let pulse = Pulse::listen()?;
    let mut job = Job::start(job_command, pulse.address())?;
    let process = job.process();
    let relay_stop = async {
        while !must_stop() {
            sleep(Duration::from_millis(50)).await;
        }
        eprintln!("Saving and stopping. A second Ctrl-C quits without saving.");
        // Repeated, because an mpirun that has no ranks yet drops it.
        loop {
            process.signal(job::STOP);
            sleep(Duration::from_secs(1)).await;
        }
    };
    let ending = tokio::select! {
        biased;
        status = job.wait() => Ending::Exited(status?),
        lost = pulse.lost(timeout, job_command.is_local) => Ending::Lost(lost?),
        ending = relay_stop => ending,
    };
    if matches!(ending, Ending::Lost(_)) {
        job.kill().await?;
    }
    job::end_orphans(pulse.address()).await;
    Ok(ending)
}

/// mpirun reports a rank's signal as a shell does.
fn signal_of(status: ExitStatus) -> Option<i32> {
    status
        .signal()
        .or(status.code().filter(|code| (129..=192).contains(code)).map(|code| code - 128))
}
