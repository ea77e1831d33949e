//! The flags that several commands share.

use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::thread;

use anyhow::Result;
use espalier_common::corpus::{Corpus, ReadOptions};
use espalier_model::{Compute, ModelError, Precision};
use espalier_torch_ext::cuda::{DeviceRequest, choose_device};

use crate::failure::{explain_out_of_memory, usage};
use crate::team::Team;

/// On a CPU, each thread may hold a copy of the model.
const MOST_DEFAULT_THREADS: usize = 8;

#[derive(clap::Args)]
pub struct ModelOptions {
    /// A model folder, such as a run's `best`
    #[arg(long = "model", value_name = "DIR")]
    pub dir: PathBuf,
    /// CPU threads, at most one a core [default: one a core; up to 8 without a GPU]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroU16>,
    /// `auto` takes a GPU if there is one
    #[arg(long, default_value = "auto")]
    device: DeviceFlag,
    /// `auto` takes bf16 where the device has it
    #[arg(long, default_value = "auto")]
    precision: PrecisionFlag,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum DeviceFlag {
    Auto,
    Cpu,
    Cuda,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum PrecisionFlag {
    Auto,
    Bf16,
    Fp32,
}

impl ModelOptions {
    pub fn load(&self) -> Result<Team> {
        self.load_from(&self.dir)
    }

    /// Loads another model with the same settings.
    pub fn load_from(&self, dir: &Path) -> Result<Team> {
        let request = match self.device {
            DeviceFlag::Auto => DeviceRequest::Auto,
            DeviceFlag::Cpu => DeviceRequest::Cpu,
            DeviceFlag::Cuda => DeviceRequest::Cuda,
        };
        // This must be the first call into libtorch.
        let choice = choose_device(request, 0).map_err(|cause| usage!("--device cuda: {cause}"))?;
        let precision = match self.precision {
            PrecisionFlag::Auto => Precision::fastest_on(choice.device),
            PrecisionFlag::Bf16 => Precision::Bf16,
            PrecisionFlag::Fp32 => Precision::Fp32,
        };
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let default_threads = if choice.device.is_cuda() { cores } else { MOST_DEFAULT_THREADS };
        let threads = self.threads.map_or(default_threads, |threads| threads.get().into());
        let compute = Compute { device: choice.device, precision };
        Team::load(dir, compute, threads.min(cores)).map_err(|error| match error {
            ModelError::OutOfMemory(error) => explain_out_of_memory(&error),
            error => usage!("{error}"),
        })
    }
}

#[derive(clap::Args)]
pub struct DataOptions {
    /// Tolerate so many unreadable rows in a file. They are listed, and count as wrong in scores
    #[arg(long, default_value_t = 0, value_name = "N")]
    skip_bad_rows: usize,
    /// The name or number of the column that holds the tree [default: found from the content]
    #[arg(long, value_name = "COLUMN")]
    tree_column: Option<String>,
}

impl DataOptions {
    pub fn read_options(&self) -> ReadOptions {
        ReadOptions { skip_bad_rows: self.skip_bad_rows, tree_column: self.tree_column.clone() }
    }

    pub fn read(&self, path: &Path) -> Result<Corpus> {
        Ok(Corpus::read(path, &self.read_options()).inspect(warn_of_skipped)?)
    }

    pub fn read_all(&self, paths: &[PathBuf]) -> Result<Vec<Corpus>> {
        paths.iter().map(|path| self.read(path)).collect()
    }
}

pub fn warn_of_skipped(corpus: &Corpus) {
    if let Some(warning) = corpus.skipped_warning() {
        eprintln!("warning: {warning}");
    }
}
