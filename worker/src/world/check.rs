//! `launcher --check`: where each rank runs, and whether and how fast they all-reduce.

use std::time::{Duration, Instant};

use espalier_common::config::Config;
use tch::{Device, Kind, Tensor};

use super::placement::{PlaceError, hint_line};
use super::{World, host, mpi};

/// From a message that only measures latency to the gradients of a small transformer, in kilobytes.
const SIZES: [i64; 4] = [1, 1_000, 7_000, 64_000];
const REPEATS: usize = 9;

/// Every rank gets the same one.
#[derive(Debug, thiserror::Error)]
pub enum CheckError {
    #[error(transparent)]
    Place(#[from] PlaceError),
    #[error("an all-reduce of {kilobytes} kB gave {rank} a wrong sum")]
    WrongSum { rank: String, kilobytes: i64 },
}

impl World {
    /// Places the ranks as training would, tests them, and has rank 0 `report` each line.
    pub fn check(&self, config: &Config, report: impl Fn(String)) -> Result<(), CheckError> {
        let report = |line| self.is_first().then(|| report(line));
        let (compute, seats) = self.take_seats(config)?;
        let libraries = self.gather(self.libraries(compute.device));
        for (rank, (seat, libraries)) in seats.iter().zip(libraries).enumerate() {
            report(format!("{}: {seat}; {libraries}", self.name(rank)));
        }
        hint_line(&seats).map(report);
        if self.size() == 1 {
            report("one rank has nothing to all-reduce; run this under mpirun or srun".into());
            return Ok(());
        }
        let carrier = if self.shared.nccl.get().is_some() { "NCCL" } else { "MPI" };
        for kilobytes in SIZES {
            let seconds = self.time_sum(kilobytes, compute.device)?.as_secs_f64();
            let (milliseconds, rate) = (seconds * 1e3, kilobytes as f64 / 1e6 / seconds);
            report(format!(
                "{carrier} all-reduce of {kilobytes:>5} kB: correct, {milliseconds:8.3} ms, {rate:6.2} GB/s"
            ));
        }
        Ok(())
    }

    fn libraries(&self, device: Device) -> String {
        let mut libraries = vec![
            format!("Espalier {}", env!("CARGO_PKG_VERSION")),
            format!("libtorch {}", host::libtorch_version()),
            mpi::library_version(),
        ];
        if let Device::Cuda(gpu) = device {
            let api = self.gpu_api();
            libraries.push(self.or_abort(api.versions()));
            libraries.push(format!("GPU {gpu} at {}", self.or_abort(api.bus_id(gpu))));
        }
        libraries.join(", ")
    }

    /// The median time of a sum, each of which is checked on every rank.
    fn time_sum(&self, kilobytes: i64, device: Device) -> Result<Duration, CheckError> {
        // Small whole numbers add exactly, and a prime period shows any piece that lands elsewhere.
        let pattern = Tensor::arange(kilobytes * 250, (Kind::Float, device)).remainder(251);
        let size = self.size() as f64;
        let expected = &pattern * size + size * (size - 1.0) / 2.0;
        let mut times = [Duration::ZERO; REPEATS];
        let mut correct = true;
        for time in &mut times {
            let values = &pattern + self.rank() as f64;
            synchronize(device);
            self.any([true]);
            let began = Instant::now();
            self.all_reduce(&values);
            self.wait();
            synchronize(device);
            *time = began.elapsed();
            correct &= values.equal(&expected);
        }
        if let Some(rank) = self.gather(correct).iter().position(|correct| !correct) {
            return Err(CheckError::WrongSum { rank: self.name(rank), kilobytes });
        }
        times.sort();
        Ok(times[REPEATS / 2])
    }
}

fn synchronize(device: Device) {
    if let Device::Cuda(gpu) = device {
        tch::Cuda::synchronize(gpu as i64);
    }
}
