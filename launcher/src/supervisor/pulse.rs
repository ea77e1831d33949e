//! Listens to rank 0's heartbeat, to notice the hangs that no rank is left to report.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use std::{fs, io, process};

use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};

const SECOND: Duration = Duration::from_secs(1);
/// The least time that rank 0 gets to join the other ranks, after which it starts to beat.
const START_UP: Duration = Duration::from_secs(60);
/// How long mpirun may outlive rank 0.
const FAREWELL: Duration = Duration::from_secs(20);

pub enum Loss {
    Silent,
    Gone,
}

pub struct Pulse {
    listener: UnixListener,
    address: String,
}

impl Pulse {
    pub fn listen() -> io::Result<Self> {
        // An abstract socket leaves no file behind. Containers can share a network, and pids too.
        let address = format!("espalier-{}-{:x}", process::id(), fastrand::u64(..));
        Ok(Self { listener: UnixListener::bind(format!("\0{address}"))?, address })
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// Returns once the job should have ended by itself, had it been able to.
    /// Unless the job `is_local`, rank 0 may be on another host, and never be heard at all.
    pub async fn lost(&self, rank_timeout: Duration, is_local: bool) -> io::Result<Loss> {
        // The ranks' own watchdogs go first, since they can say who is at fault.
        let patience = 2 * rank_timeout + 5 * SECOND;
        let stream = tokio::select! {
            biased;
            stream = self.accept() => stream?,
            () = sleep(patience.max(START_UP)), if is_local => return Ok(Loss::Silent),
        };
        // Counted in ticks, so that time spent suspended does not count.
        let mut silence = Duration::ZERO;
        while silence < patience {
            if timeout(SECOND, stream.readable()).await.is_err() {
                silence += SECOND;
            } else if stream.try_read(&mut [0; 256]).is_ok_and(|bytes| bytes == 0) {
                sleep(FAREWELL).await;
                return Ok(Loss::Gone);
            } else {
                silence = Duration::ZERO;
            }
        }
        Ok(Loss::Silent)
    }

    /// Any user can connect to an abstract socket, and could end the job by hanging up.
    async fn accept(&self) -> io::Result<UnixStream> {
        let user = fs::metadata("/proc/self")?.uid();
        loop {
            let (stream, _) = self.listener.accept().await?;
            if stream.peer_cred()?.uid() == user {
                return Ok(stream);
            }
        }
    }
}
