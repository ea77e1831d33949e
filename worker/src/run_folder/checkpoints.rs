//! A run's checkpoints: which to resume from, writing in the background, and pruning.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};

use super::checkpoint::{Checkpoint, Draft};
use super::durable::{Staged, remove};
use crate::error::{Error, Result};
use crate::logs::warn;

const PREFIX: &str = "step-";

pub struct Checkpoints {
    dir: PathBuf,
    keep: usize,
    writer: Option<JoinHandle<Result<()>>>,
}

impl Checkpoints {
    pub(super) fn new(dir: PathBuf, keep: usize) -> Self {
        Self { dir, keep, writer: None }
    }

    /// The newest sound checkpoint. Damaged ones after it are reported and removed.
    pub fn newest(&self) -> Result<Option<Checkpoint>> {
        let (checkpoint, damaged) = self.examine()?;
        damaged.iter().try_for_each(|dir| remove(dir))?;
        Ok(checkpoint)
    }

    /// The newest sound checkpoint, and the damaged ones after it.
    pub(super) fn examine(&self) -> Result<(Option<Checkpoint>, Vec<PathBuf>)> {
        let mut damaged = Vec::new();
        for dir in newest_first(&self.dir) {
            match Checkpoint::verify(&dir) {
                Ok(checkpoint) => return Ok((Some(checkpoint), damaged)),
                Err(cause) => warn(format!("the checkpoint {} is damaged: {cause}", dir.display())),
            }
            damaged.push(dir);
        }
        if damaged.is_empty() {
            return Ok((None, damaged));
        }
        Err(Error::Refused(format!(
            "every checkpoint is damaged; restore {}, or remove it to train from the start",
            self.dir.display()
        )))
    }

    /// Starts to write, once the checkpoint before is done. A final one also holds the verdict on
    /// its own step, so it sorts after any other of that step.
    pub fn save(&mut self, step: u64, is_final: bool, draft: Draft) -> Result<()> {
        self.flush()?;
        let (dir, keep) = (self.dir.clone(), self.keep);
        let place = dir.join(format!("{PREFIX}{step:09}{}", if is_final { "-final" } else { "" }));
        self.writer = Some(thread::spawn(move || {
            // One step has one state, and replacing it would leave a moment with none.
            if !place.exists() {
                Staged::new(place, |aside| draft.write(aside))?.publish()?;
            }
            prune(&dir, keep)
        }));
        Ok(())
    }

    /// Fails if a write has failed.
    pub fn is_writing(&mut self) -> Result<bool> {
        if self.writer.as_ref().is_some_and(JoinHandle::is_finished) {
            self.flush()?;
        }
        Ok(self.writer.is_some())
    }

    pub fn flush(&mut self) -> Result<()> {
        self.writer.take().map_or(Ok(()), |writer| writer.join().expect("a panic ends the job"))
    }
}

fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> {
    let is_ours = |entry: &fs::DirEntry| entry.file_name().to_string_lossy().starts_with(PREFIX);
    fs::read_dir(dir).into_iter().flatten().flatten().filter(is_ours).map(|entry| entry.path())
}

/// A name with an extension is one that was never finished.
fn newest_first(dir: &Path) -> Vec<PathBuf> {
    let mut whole: Vec<_> = entries(dir).filter(|path| path.extension().is_none()).collect();
    whole.sort_by(|a, b| b.cmp(a));
    whole
}

fn prune(dir: &Path, keep: usize) -> Result<()> {
    let kept: Vec<_> = newest_first(dir).into_iter().take(keep).collect();
    entries(dir).filter(|path| !kept.contains(path)).try_for_each(|path| remove(&path))
}
