//! The run folder: who holds it, which run it belongs to, and how files appear in it whole.

mod checkpoint;
mod checkpoints;
mod durable;
mod identity;

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use espalier_common::config::Config;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::checkpoint::{Checkpoint, Draft};
pub use self::checkpoints::Checkpoints;
pub use self::durable::{Staged, remove, write_file, write_json};
pub use self::identity::Identity;
use crate::error::{Error, Result};
use crate::logs::warn;
use crate::world::host_name;

pub const BEST: &str = "best";
pub const LAST: &str = "last";
pub const METRICS: &str = "metrics.jsonl";
pub const SUMMARY: &str = "summary.json";
pub const TENSORBOARD: &str = "tensorboard";
const CHECKPOINTS: &str = "checkpoints";
const CONFIG: &str = "config.yaml";
const LOCK: &str = "lock";
const RUN: &str = "run.json";

/// Covers `run.json` and the checkpoints.
const FORMAT_VERSION: u32 = 2;
const LINGER: Duration = Duration::from_secs(2);
const ELSEWHERE: &str = "choose another folder with --set run.dir=DIR";

/// A folder that this process alone may write to, and that is new or holds the same run.
pub struct RunFolder {
    dir: PathBuf,
    run: Run,
    /// The kernel frees it when the process ends, however that happens.
    _lock: File,
}

#[derive(Serialize, Deserialize)]
struct Run {
    format_version: u32,
    identity: Identity,
    resumed_from: Vec<u64>,
}

impl RunFolder {
    pub fn claim(dir: &Path, identity: Identity) -> Result<Self> {
        // Before the lock too, so that a stranger's folder is left as it was.
        read_run(dir)?;
        fs::create_dir_all(dir).map_err(|cause| unusable(dir, &cause))?;
        let mut options = File::options();
        let lock = options.create(true).append(true).open(dir.join(LOCK));
        let mut lock = hold(dir, lock.map_err(|cause| unusable(dir, &cause))?)?;
        let holder = format!("process {} on {}", std::process::id(), host_name());
        let signed = lock.set_len(0).and_then(|()| lock.write_all(holder.as_bytes()));
        signed.map_err(Error::writing(&dir.join(LOCK)))?;
        let resumed_from = same_run(dir, &identity)?.map_or(Vec::new(), |run| run.resumed_from);
        let run = Run { format_version: FORMAT_VERSION, identity, resumed_from };
        Ok(Self { dir: dir.to_owned(), run, _lock: lock })
    }

    /// Refuses what [`claim`](Self::claim) or a resume would, and writes nothing.
    pub fn check(dir: &Path, identity: &Identity) -> Result<()> {
        let nearest = dir.ancestors().find(|folder| folder.exists()).unwrap_or(dir);
        tempfile::tempfile_in(nearest).map_err(|cause| unusable(dir, &cause))?;
        if let Ok(lock) = File::options().append(true).open(dir.join(LOCK)) {
            hold(dir, lock)?;
        }
        same_run(dir, identity)?;
        Checkpoints::new(dir.join(CHECKPOINTS), 1).examine().map(drop)
    }

    /// The identity of the run that `dir` holds, if that has made progress.
    pub fn read_identity(dir: &Path) -> Option<Identity> {
        Some(read_started_run(dir).ok()??.identity)
    }

    /// The resolved config of the last command in `dir`, if the run has made progress.
    pub fn read_config(dir: &Path) -> Option<Config> {
        Config::load(&dir.join(CONFIG), &[""; 0]).ok().filter(|_| has_progress(dir))
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    pub fn checkpoints(&self, keep: usize) -> Checkpoints {
        Checkpoints::new(self.path(CHECKPOINTS), keep)
    }

    pub fn resumed_from(&self) -> &[u64] {
        &self.run.resumed_from
    }

    /// Marks the folder as this run's, and as unfinished.
    pub fn begin(&mut self, config: &Config, resumed_from: Option<u64>) -> Result<()> {
        self.run.resumed_from.extend(resumed_from);
        write_json(&self.path(RUN), &self.run)?;
        write_file(&self.path(CONFIG), config.to_yaml().as_bytes())?;
        remove(&self.path(SUMMARY))
    }
}

fn unusable(dir: &Path, cause: &io::Error) -> Error {
    Error::Refused(format!("cannot use {} as run.dir: {cause}; {ELSEWHERE}", dir.display()))
}

fn hold(dir: &Path, lock: File) -> Result<File> {
    // The ranks of a job that was just killed outlive it by a moment.
    let began = Instant::now();
    while matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) && began.elapsed() < LINGER {
        thread::sleep(LINGER / 50);
    }
    match lock.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            let holder = fs::read_to_string(dir.join(LOCK)).ok().filter(|name| !name.is_empty());
            return Err(Error::Refused(format!(
                "{} is in use by {}; wait for it, stop it, or {ELSEWHERE}",
                dir.display(),
                holder.as_deref().unwrap_or("another job"),
            )));
        }
        // Lustre has no locks unless it is mounted with them.
        Err(TryLockError::Error(cause)) => {
            warn(format!("cannot lock {}: {cause}; start no second job in it", dir.display()));
        }
    }
    Ok(lock)
}

/// The run that `dir` holds, if any. Files of other names, such as a job's log, may be there too.
fn read_run(dir: &Path) -> Result<Option<Run>> {
    let json = fs::read(dir.join(RUN)).unwrap_or_default();
    let json: Value = serde_json::from_slice(&json).unwrap_or_default();
    if json["format_version"].as_u64() > Some(FORMAT_VERSION.into()) {
        let problem = "holds the run of a later version; upgrade Espalier";
        return Err(Error::Refused(format!("{} {problem}, or {ELSEWHERE}", dir.display())));
    }
    let run = serde_json::from_value(json).ok();
    let written = [RUN, CONFIG, METRICS, SUMMARY, TENSORBOARD, CHECKPOINTS, BEST, LAST];
    match written.into_iter().find(|name| run.is_none() && dir.join(name).exists()) {
        None => Ok(run),
        Some(name) => Err(Error::Refused(format!(
            "{} is not a run that can be resumed, and its {name} would be overwritten; {ELSEWHERE}",
            dir.display(),
        ))),
    }
}

/// Whether the run in `dir` has logged or saved a step. If not, another config may replace it.
fn has_progress(dir: &Path) -> bool {
    let has_metrics = fs::metadata(dir.join(METRICS)).is_ok_and(|file| file.len() > 0);
    has_metrics || [CHECKPOINTS, BEST, LAST, SUMMARY].iter().any(|name| dir.join(name).exists())
}

fn read_started_run(dir: &Path) -> Result<Option<Run>> {
    Ok(read_run(dir)?.filter(|_| has_progress(dir)))
}

fn same_run(dir: &Path, identity: &Identity) -> Result<Option<Run>> {
    let run = read_started_run(dir)?;
    match run.as_ref().and_then(|run| identity.differences(&run.identity)) {
        None => Ok(run),
        Some(list) => Err(Error::Refused(format!(
            "{} holds a run with another config or other data:\n{list}\n\
             Undo the changes to resume it, or {ELSEWHERE}.",
            dir.display(),
        ))),
    }
}
