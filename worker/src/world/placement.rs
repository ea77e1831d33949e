//! Gives each rank its device, precision and threads, and connects the GPUs.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt};

use espalier_common::config::{Config, DeviceChoice, PrecisionChoice, Threads, TrainConfig};
use espalier_torch_ext::cuda::{self, DeviceRequest};
use espalier_torch_ext::{Compute, Precision};
use serde::{Deserialize, Serialize};
use tch::Device;

use super::World;
use super::host;
use super::nccl::{Api, Nccl, UniqueId};
use super::threads::{Affinity, idle_cores_hint};
use super::watchdog::Watchdog;

/// Every rank gets the same one.
#[derive(Debug, thiserror::Error)]
pub enum PlaceError {
    #[error(
        "train.device is cuda, but {rank} has no GPU: {cause}. Set it to auto or cpu to train without one"
    )]
    NoGpu { rank: String, cause: String },
    #[error(
        "some ranks have a GPU, but {rank} has none: {cause}. Give every rank one, or set train.device to cpu"
    )]
    Mixed { rank: String, cause: String },
}

/// What one rank computes with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Seat {
    pub gpu: Option<usize>,
    /// Why that device.
    pub reason: String,
    pub precision: String,
    pub threads: usize,
    pub hint: Option<String>,
}

impl fmt::Display for Seat {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { gpu, reason, precision, threads, .. } = self;
        let device = if gpu.is_some() { "GPU" } else { "CPU" };
        let plural = if *threads == 1 { "" } else { "s" };
        write!(f, "{device} ({reason}), {precision}, {threads} thread{plural}")
    }
}

impl World {
    /// Starts the watchdog, readies this rank's device and threads, and says what was chosen.
    /// All ranks call it, once, before any other call into libtorch.
    pub fn place(&self, config: &Config) -> Result<Compute, PlaceError> {
        let (compute, seats) = self.take_seats(config)?;
        if self.is_first() {
            summary(&seats).iter().for_each(|line| eprintln!("{line}"));
        }
        Ok(compute)
    }

    pub(super) fn take_seats(&self, config: &Config) -> Result<(Compute, Vec<Seat>), PlaceError> {
        let timeout = Duration::from_secs_f64(config.cluster.timeout_seconds);
        self.watchdog.get_or_init(|| Watchdog::start(Arc::clone(&self.shared), timeout));
        let TrainConfig { device, precision, threads, .. } = config.train;
        let hosts = &self.shared.hosts;
        let neighbours = || (0..self.size()).filter(|&rank| hosts[rank] == hosts[self.rank()]);

        let local_rank = neighbours().take_while(|&rank| rank < self.rank()).count();
        let request = match device {
            DeviceChoice::Auto => DeviceRequest::Auto,
            DeviceChoice::Cpu => DeviceRequest::Cpu,
            DeviceChoice::Cuda => DeviceRequest::Cuda,
        };
        let choice = self.busy(|| cuda::choose_device(request, local_rank));
        let refusals = self.gather(choice.as_ref().err().map(ToString::to_string));
        if let Some((rank, cause)) = (0..).zip(refusals).find_map(|(at, why)| Some((at, why?))) {
            return Err(PlaceError::NoGpu { rank: self.name(rank), cause });
        }
        let cuda::DeviceChoice { device, reason } = choice.expect("no rank was refused");
        let gpu = if let Device::Cuda(index) = device { Some(index) } else { None };

        let affinities = self.gather(Affinity::of_this_process());
        let local: Vec<_> = neighbours().map(|rank| &affinities[rank]).collect();
        let hint = match (gpu, threads) {
            (Some(_), _) => idle_gpus_hint(local.len(), cuda::visible_gpus().unwrap_or_default()),
            (None, Threads::Auto) => idle_cores_hint(&local, &host::offered_cores()),
            (None, Threads::Count(_)) => None,
        };
        let threads = match threads {
            Threads::Auto => affinities[self.rank()].threads(&local),
            Threads::Count(count) => count.get(),
        };
        tch::set_num_threads(threads.try_into().unwrap_or(i32::MAX));

        let precision = match precision {
            PrecisionChoice::Auto => Precision::fastest_on(device),
            PrecisionChoice::Bf16 => Precision::Bf16.resolve(device),
            PrecisionChoice::Fp32 => Precision::Fp32,
        };
        let name = format!("{precision:?}").to_lowercase();
        let seats = self.gather(Seat { gpu, reason, precision: name, threads, hint });
        if let Some(rank) = odd_one_out(&seats) {
            return Err(PlaceError::Mixed {
                rank: self.name(rank),
                cause: seats[rank].reason.clone(),
            });
        }
        if let Some(gpu) = gpu.filter(|_| self.size() > 1) {
            self.connect_gpus(gpu);
        }
        Ok((Compute { device, precision }, seats))
    }

    pub(super) fn gpu_api(&self) -> Api {
        self.or_abort(Api::load(cuda::library().expect("this rank has a GPU")))
    }

    fn connect_gpus(&self, gpu: usize) {
        let api = self.gpu_api();
        // NCCL takes this variable's word for which host a rank is on.
        let host = env::var("NCCL_HOSTID").unwrap_or_else(|_| host::name());
        let gpus = self.gather((host, self.or_abort(api.bus_id(gpu))));
        if gpus.iter().collect::<HashSet<_>>().len() < gpus.len() {
            if self.is_first() {
                eprintln!(
                    "warning: ranks share a GPU, so MPI replaces NCCL; one rank a GPU is faster"
                );
            }
            return;
        }
        let mine = self.is_first().then(|| self.or_abort(api.unique_id()).0.to_vec());
        let id = self.gather(mine).swap_remove(0).and_then(|bytes| bytes.try_into().ok());
        let id = UniqueId(id.expect("rank 0 made one"));
        let connect = || Nccl::connect(api, gpu, id, self.rank(), self.size());
        self.shared.nccl.get_or_init(|| self.or_abort(self.shared.activity.waiting(connect)));
    }
}

/// One line for each run of ranks that differ at most in their GPU, then any hint.
fn summary(seats: &[Seat]) -> Vec<String> {
    let ranks: Vec<_> = seats.iter().enumerate().collect();
    let runs = ranks.chunk_by(|(_, a), (_, b)| **a == Seat { gpu: a.gpu, ..Seat::clone(b) });
    let lines = runs.map(|run| match run {
        [(first, seat), .., (last, _)] => format!("ranks {first} to {last}: {seat} each"),
        _ => format!("rank {}: {}", run[0].0, run[0].1),
    });
    lines.chain(hint_line(seats)).collect()
}

pub(super) fn hint_line(seats: &[Seat]) -> Option<String> {
    seats.iter().find_map(|seat| Some(format!("hint: {}", seat.hint.as_ref()?)))
}

fn idle_gpus_hint(local_ranks: usize, gpus: usize) -> Option<String> {
    (local_ranks < gpus).then(|| {
        format!("only {local_ranks} of {gpus} GPUs will work; `launcher --workers` uses them all")
    })
}

/// A rank with no GPU among ranks that have one. It would hold them all back, so it is an error.
fn odd_one_out(seats: &[Seat]) -> Option<usize> {
    let any_gpu = seats.iter().any(|seat| seat.gpu.is_some());
    seats.iter().position(|seat| any_gpu && seat.gpu.is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seat(gpu: Option<usize>, threads: usize) -> Seat {
        Seat { gpu, reason: "why".into(), precision: "bf16".into(), threads, hint: None }
    }

    #[test]
    fn like_ranks_share_a_line() {
        let seats = [seat(Some(0), 4), seat(Some(1), 4), seat(Some(0), 1)];
        let lines =
            ["ranks 0 to 1: GPU (why), bf16, 4 threads each", "rank 2: GPU (why), bf16, 1 thread"];
        assert_eq!(summary(&seats), lines);
    }

    #[test]
    fn a_rank_without_a_gpu_is_odd_only_among_ranks_with_one() {
        assert_eq!(odd_one_out(&[seat(Some(0), 1), seat(None, 1)]), Some(1));
        assert_eq!(odd_one_out(&[seat(None, 1), seat(None, 1)]), None);
    }
}
