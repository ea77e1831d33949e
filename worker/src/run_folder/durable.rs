//! Files and folders that are written aside, synced, and only then renamed into place.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::error::{Error, Result};

const PARTIAL: &str = "partial";

pub fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let aside = path.with_extension(PARTIAL);
    let written = fs::write(&aside, bytes).and_then(|()| sync(&aside));
    written.and_then(|()| rename(&aside, path)).map_err(Error::writing(path))
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let json = serde_json::to_string_pretty(value).expect("it is plain data");
    write_file(path, format!("{json}\n").as_bytes())
}

/// Removes a file or a folder, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(cause) if cause.kind() != ErrorKind::NotFound => Err(Error::writing(path)(cause)),
        _ => Ok(()),
    }
}

/// A finished folder that waits beside its place. Dropping it frees the space.
pub struct Staged {
    aside: PathBuf,
    place: PathBuf,
}

impl Staged {
    /// `fill` gets an empty folder, and writes files into it.
    pub fn new(place: PathBuf, fill: impl FnOnce(&Path) -> io::Result<()>) -> Result<Self> {
        let staged = Self { aside: place.with_extension(PARTIAL), place };
        remove(&staged.aside)?;
        let write = |aside| {
            fs::create_dir_all(aside)?;
            fill(aside)?;
            fs::read_dir(aside)?.try_for_each(|file| sync(&file?.path()))?;
            sync(aside)
        };
        write(&staged.aside).map_err(Error::writing(&staged.place))?;
        Ok(staged)
    }

    /// Replaces whatever is in its place.
    pub fn publish(self) -> Result<()> {
        let old = self.place.with_extension("old");
        remove(&old)?;
        if self.place.exists() {
            fs::rename(&self.place, &old).map_err(Error::writing(&old))?;
        }
        rename(&self.aside, &self.place).map_err(Error::writing(&self.place))?;
        remove(&old)
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        // Whatever stays is removed before the next one is staged.
        let _ = remove(&self.aside);
    }
}

fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    to.parent().map_or(Ok(()), sync)
}
