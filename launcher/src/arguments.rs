//! The command line.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Parser;
use espalier_common::config::{Config, ConfigError};

/// Trains an Espalier parser. Under mpirun or srun, each process becomes one worker.
#[derive(Debug, Parser)]
#[command(name = "launcher", version, arg_required_else_help = true)]
#[command(after_help = "Running the same command again resumes the run.\n\n\
    Exit codes: 0 done; 2 bad usage, config or data; 75 stopped, run it again; 1 anything else.")]
pub struct Arguments {
    /// The run's settings, in YAML
    #[arg(long, value_name = "FILE", required_unless_present = "check")]
    config: Option<PathBuf>,
    /// Overrides one setting, as in train.epochs=3; the value is YAML
    #[arg(long = "set", value_name = "KEY=VALUE", requires = "config")]
    overrides: Vec<String>,
    /// Starts and supervises N workers [default N: one for each GPU, or one without any]
    #[arg(long, value_name = "N")]
    pub workers: Option<Option<NonZeroUsize>>,
    /// Spreads the workers over the hosts in this Open MPI hostfile
    #[arg(long, value_name = "FILE", requires = "workers")]
    pub hostfile: Option<PathBuf>,
    /// Checks the config and data, fetches the encoder, and stops
    #[arg(long)]
    pub dry_run: bool,
    /// Shows each rank's host, device and libraries, then tests and times the all-reduce
    #[arg(long, conflicts_with = "dry_run")]
    pub check: bool,
}

impl Arguments {
    pub fn config(&self) -> Result<Config, ConfigError> {
        self.config
            .as_ref()
            .map_or(Ok(Config::default()), |path| Config::load(path, &self.overrides))
    }

    /// The arguments of a supervised worker.
    pub fn for_worker(&self) -> Vec<OsString> {
        let config = self.config.iter().flat_map(|path| ["--config".into(), path.into()]);
        let overrides = self.overrides.iter().map(|setting| format!("--set={setting}").into());
        config.chain(overrides).chain(self.check.then(|| "--check".into())).collect()
    }
}
