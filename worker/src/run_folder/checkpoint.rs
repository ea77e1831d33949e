//! One checkpoint: a folder of checksummed files, which are written and read in pieces.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tch::{Kind, Tensor};
use xxhash_rust::xxh3::Xxh3;

use super::durable::{Staged, remove};
use crate::error::{Error, Result};

const CHECKSUMS: &str = "checksums.json";
const STATE: &str = "state.json";
/// Starts the names of the best model's files. They are copies, since links would share damage.
const BEST: &str = "best-";
/// Small enough to stay in the cache between being copied, summed and written.
const PIECE_BYTES: usize = 1 << 18;

type Checksums = BTreeMap<String, String>;

/// A checkpoint yet to be written. Until it is, its tensors and `best` must stay as they are.
pub struct Draft {
    state: Vec<u8>,
    tensors: Vec<(String, Vec<Tensor>)>,
    /// A model folder.
    best: Option<PathBuf>,
}

/// A checkpoint whose files all match their checksums.
pub struct Checkpoint {
    dir: PathBuf,
    checksums: Checksums,
}

/// Takes the checksum of all that passes through it.
struct Summing<W>(W, Xxh3);

impl<W: Write> Write for Summing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|&written| self.1.update(&bytes[..written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

type Fill<'a> = &'a dyn Fn(&mut dyn Write) -> io::Result<()>;

/// The checksum of what `fill` writes to `out`.
fn checksum(out: impl Write, fill: Fill) -> io::Result<String> {
    let mut summing = Summing(out, Xxh3::new());
    fill(&mut summing)?;
    Ok(format!("{:016x}", summing.1.digest()))
}

fn pour_file(path: &Path, out: &mut dyn Write) -> io::Result<()> {
    io::copy(&mut BufReader::with_capacity(PIECE_BYTES, File::open(path)?), out).map(drop)
}

/// Visits flat tensors piece by piece, each with a buffer of its size.
fn for_each_piece(
    tensors: &[Tensor],
    mut visit: impl FnMut(Tensor, &mut [u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = vec![0; PIECE_BYTES];
    let split = |tensor: &Tensor| tensor.split((PIECE_BYTES / size_of::<f32>()) as i64, 0);
    tensors.iter().flat_map(split).try_for_each(|piece| {
        let bytes = &mut buffer[..piece.numel() * size_of::<f32>()];
        visit(piece, bytes)
    })
}

fn tensor_file(name: &str) -> String {
    format!("{name}.f32")
}

impl Draft {
    pub fn new(state: &impl Serialize, best: Option<PathBuf>) -> Self {
        let state = serde_json::to_vec(state).expect("the state is plain data");
        Self { state, tensors: Vec::new(), best }
    }

    /// Stores flat tensors end to end in one file.
    pub fn add(&mut self, name: &str, parts: Vec<Tensor>) {
        self.tensors.push((tensor_file(name), parts));
    }

    pub(super) fn write(self, dir: &Path) -> io::Result<()> {
        let mut checksums = Checksums::new();
        let mut write = |name: String, fill: Fill| {
            let sum = checksum(File::create(dir.join(&name))?, fill)?;
            checksums.insert(name, sum);
            io::Result::Ok(())
        };
        write(STATE.to_owned(), &|out| out.write_all(&self.state))?;
        for (name, parts) in self.tensors {
            write(name, &|out| {
                for_each_piece(&parts, |piece, bytes| {
                    piece.copy_data_u8(bytes, piece.numel());
                    out.write_all(bytes)
                })
            })?;
        }
        for file in self.best.map(fs::read_dir).transpose()?.into_iter().flatten() {
            let file = file?;
            if file.file_type()?.is_file() {
                let name = format!("{BEST}{}", file.file_name().display());
                write(name, &|out| pour_file(&file.path(), out))?;
            }
        }
        fs::write(dir.join(CHECKSUMS), serde_json::to_vec_pretty(&checksums)?)
    }
}

impl Checkpoint {
    pub(super) fn verify(dir: &Path) -> io::Result<Self> {
        let damaged = |name: &str| {
            io::Error::new(ErrorKind::InvalidData, format!("{name} is unreadable or has changed"))
        };
        let json = fs::read(dir.join(CHECKSUMS)).unwrap_or_default();
        let checksums: Checksums = serde_json::from_slice(&json).map_err(|_| damaged(CHECKSUMS))?;
        for (name, expected) in &checksums {
            let found = checksum(io::sink(), &|out| pour_file(&dir.join(name), out));
            if !found.is_ok_and(|found| found == *expected) {
                return Err(damaged(name));
            }
        }
        Ok(Self { dir: dir.to_owned(), checksums })
    }

    pub fn state<T: DeserializeOwned>(&self) -> Result<T> {
        let path = self.dir.join(STATE);
        let json = fs::read(&path).map_err(Error::reading(&path))?;
        serde_json::from_slice(&json).map_err(|_| self.foreign())
    }

    /// Fills the flat tensors that [`Draft::add`] stored.
    pub fn load(&self, name: &str, parts: &[Tensor]) -> Result<()> {
        let path = self.dir.join(tensor_file(name));
        let mut file = File::open(&path).map_err(Error::reading(&path))?;
        let length = file.metadata().map_err(Error::reading(&path))?.len();
        if length as usize != parts.iter().map(Tensor::numel).sum::<usize>() * size_of::<f32>() {
            return Err(self.foreign());
        }
        let filled = for_each_piece(parts, |mut piece, bytes| {
            file.read_exact(bytes)?;
            piece.copy_(&Tensor::from_data_size(bytes, &piece.size(), Kind::Float));
            Ok(())
        });
        filled.map_err(Error::reading(&path))
    }

    /// Makes `place` the best model as of this checkpoint.
    pub fn restore_best(&self, place: PathBuf) -> Result<()> {
        let files = self.checksums.keys().filter_map(|name| Some((name, name.strip_prefix(BEST)?)));
        let mut files = files.peekable();
        if files.peek().is_none() {
            return remove(&place);
        }
        let copy = |aside: &Path| {
            files.try_for_each(|(from, to)| fs::copy(self.dir.join(from), aside.join(to)).map(drop))
        };
        Staged::new(place, copy)?.publish()
    }

    fn foreign(&self) -> Error {
        Error::Refused(format!(
            "{} does not fit this model; resume with the version of Espalier, the encoder and the \
             train.init_from that wrote it",
            self.dir.display()
        ))
    }
}
