//! The ranks of a job, and everything that they do together.
//!
//! Every rank must make the same collective calls in the same order. MPI carries control and sums CPU
//! tensors; NCCL sums GPU tensors. A world of one rank uses neither.

mod activity;
mod check;
mod failure;
pub mod heartbeat;
mod host;
mod mpi;
mod nccl;
mod placement;
pub mod signals;
mod threads;
mod watchdog;

use std::fmt::Display;
use std::sync::{Arc, OnceLock};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tch::{Device, Kind, Tensor};

use self::activity::Activity;
pub use self::check::CheckError;
pub use self::host::{Launch, name as host_name};
use self::mpi::Mpi;
pub use self::mpi::exit;
use self::nccl::{GpuError, Nccl};
pub use self::placement::PlaceError;
use self::watchdog::Watchdog;

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error(
        "{started} processes were started, but {} joined only {joined} of them; use the mpirun \
         of that MPI, or `srun --mpi=pmix`",
        mpi::library_version()
    )]
    ForeignLauncher { started: usize, joined: usize },
    #[error(
        "{} lacks MPI_THREAD_MULTIPLE; build against an MPI that has it",
        mpi::library_version()
    )]
    SingleThreaded,
}

pub struct World {
    shared: Arc<Shared>,
    watchdog: OnceLock<Watchdog>,
}

/// What a rank and its watchdog both see.
struct Shared {
    mpi: Option<&'static Mpi>,
    nccl: OnceLock<Nccl>,
    rank: usize,
    /// Each rank's host.
    hosts: Vec<String>,
    activity: Activity,
}

impl World {
    /// Joins the job that this process was started in; without `mpirun` or `srun`, that is one rank.
    /// From here on, a panic in any thread ends the job.
    ///
    /// Call it once, before starting any thread.
    pub fn join() -> Result<Self, JoinError> {
        let mpi = match Launch::from_environment().map_or(1, |launch| launch.size) {
            1 => None,
            started => {
                let mpi = Mpi::start().ok_or(JoinError::SingleThreaded)?;
                if mpi.size() != started {
                    return Err(JoinError::ForeignLauncher { started, joined: mpi.size() });
                }
                Some(&*Box::leak(Box::new(mpi)))
            }
        };
        failure::abort_on_panic(mpi);
        let shared = Shared {
            mpi,
            nccl: OnceLock::new(),
            rank: mpi.map_or(0, Mpi::rank),
            hosts: gather(mpi, host::name()),
            activity: Activity::default(),
        };
        Ok(Self { shared: Arc::new(shared), watchdog: OnceLock::new() })
    }

    pub fn rank(&self) -> usize {
        self.shared.rank
    }

    pub fn size(&self) -> usize {
        self.shared.hosts.len()
    }

    pub fn is_first(&self) -> bool {
        self.rank() == 0
    }

    /// Names a rank for a message: "rank 3 on node17".
    pub fn name(&self, rank: usize) -> String {
        format!("rank {rank} on {}", self.shared.hosts[rank])
    }

    /// Gives every rank the values of all, in the order of the ranks. They travel as JSON.
    pub fn gather<T: Serialize + DeserializeOwned>(&self, value: T) -> Vec<T> {
        self.shared.activity.waiting(|| gather(self.shared.mpi, value))
    }

    /// For each flag, whether any rank has raised it.
    pub fn any<const N: usize>(&self, flags: [bool; N]) -> [bool; N] {
        self.shared.activity.waiting(|| {
            let Some(mpi) = self.shared.mpi else { return flags };
            let all = mpi.gather(&flags.map(u8::from));
            std::array::from_fn(|flag| all.chunks(N).any(|rank| rank[flag] != 0))
        })
    }

    /// Sums a contiguous tensor of `f32`, `f64` or `i64` over the ranks, in place. On a GPU it may
    /// also be bf16, and this only starts the sum: call [`wait`](Self::wait) before using the result.
    pub fn all_reduce(&self, tensor: &Tensor) {
        let Some(mpi) = self.shared.mpi else { return };
        self.shared.activity.waiting(|| match (tensor.device(), self.shared.nccl.get()) {
            (Device::Cpu, _) => mpi.sum(tensor),
            (_, Some(nccl)) => self.or_abort(nccl.start_sum(tensor)),
            // Ranks that share a GPU, which NCCL refuses.
            (_, None) => {
                let kind =
                    if tensor.kind() == Kind::BFloat16 { Kind::Float } else { tensor.kind() };
                let staged = tensor.to_device(Device::Cpu).to_kind(kind);
                mpi.sum(&staged);
                tensor.detach().copy_(&staged);
            }
        });
    }

    /// Makes all later work see the results of every [`all_reduce`](Self::all_reduce) so far.
    pub fn wait(&self) {
        if let Some(nccl) = self.shared.nccl.get() {
            self.or_abort(nccl.wait());
        }
    }

    /// Runs work that the other ranks should wait for however long it takes, such as an evaluation or
    /// a download. They still give up if this process freezes.
    pub fn busy<T>(&self, work: impl FnOnce() -> T) -> T {
        self.shared.activity.busy(work)
    }

    /// Ends every rank with `code`. If several ranks fail, only one message is printed.
    pub fn abort(&self, message: impl Display, code: u8) -> ! {
        failure::abort(self.shared.mpi, message, code)
    }

    /// Leaves the job together with every other rank. Any of them may be ended from then on.
    pub fn leave(mut self) {
        // `MPI_Finalize` waits for all too, but with no watchdog.
        self.any([true]);
        if let Some(nccl) = self.shared.nccl.get() {
            self.or_abort(self.shared.activity.waiting(|| nccl.disconnect()));
        }
        if let Some(watchdog) = self.watchdog.take() {
            watchdog.stop();
        }
        if let Some(mpi) = self.shared.mpi {
            mpi.finalize();
        }
    }

    fn or_abort<T>(&self, result: Result<T, GpuError>) -> T {
        result.unwrap_or_else(|error| self.abort(format!("{}: {error}", self.name(self.rank())), 1))
    }
}

fn gather<T: Serialize + DeserializeOwned>(mpi: Option<&Mpi>, value: T) -> Vec<T> {
    let Some(mpi) = mpi else { return vec![value] };
    let mut json = serde_json::to_vec(&value).expect("control messages are plain data");
    let lengths = mpi.gather(&json.len().to_le_bytes());
    let longest = lengths.as_chunks().0.iter().map(|&bytes| usize::from_le_bytes(bytes)).max();
    json.resize(longest.unwrap_or_default(), b' ');
    let parse = |padded| serde_json::from_slice(padded).expect("all ranks send the same type");
    mpi.gather(&json).chunks(json.len()).map(parse).collect()
}
