//! A temporary folder with a config and a corpus, as a user would set one up.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use espalier_common::demo::{Demo, Style};
use tempfile::TempDir;

use crate::{Job, Launch, binary};

/// An epoch is 5 steps, one of them of a single sentence.
const ROWS: [usize; 3] = [65, 13, 7];
const CONFIG: &str = "\
data: {train: train.txt, dev: dev.txt}
model:
  encoder: {embedding: 16, hidden: 16, layers: 1}
  span: {hidden: 16}
train: {max_steps: 12, batch_size: 16, device: cpu, precision: fp32, threads: 1}
log: {every_steps: 1}
eval: {every_steps: 5}
";

pub struct Project {
    dir: TempDir,
    pub(crate) settings: Vec<String>,
}

impl Project {
    /// `config.yaml` trains a tiny span parser on `train.txt` and `dev.txt` for 12 steps, in fp32.
    /// It logs each step and evaluates each fifth. `test.txt` is there to be named.
    #[expect(clippy::new_without_default, reason = "it writes files")]
    pub fn new() -> Self {
        let dir = TempDir::with_prefix("espalier-").unwrap();
        let project = Self { dir, settings: Vec::new() };
        project.write("config.yaml", CONFIG);
        project.with_rows(ROWS)
    }

    /// Replaces train, dev and test with so many rows of the demo corpus.
    pub fn with_rows(self, rows: [usize; 3]) -> Self {
        let Demo { train, dev, test } = Demo::with_sizes(Style::Spans, rows);
        for (name, examples) in [("train.txt", train), ("dev.txt", dev), ("test.txt", test)] {
            let lines: String = examples.iter().map(|row| format!("{}\n", row.tree)).collect();
            self.write(name, lines);
        }
        self
    }

    /// Makes it a project for this `model.kind`, on frames whose items share values.
    pub(crate) fn on_frames(self, kind: &str) -> Self {
        let Demo { train, dev, test } = Demo::with_sizes(Style::Frames, ROWS);
        for (name, examples) in [("train.txt", train), ("dev.txt", dev), ("test.txt", test)] {
            self.write(name, examples.iter().map(|row| row.to_json() + "\n").collect::<String>());
        }
        self.set(format!("model={{kind: {kind}, frame: {{hidden: 16, global_loss: unweighted}}}}"))
    }

    /// Gives every launch this `--set`, ahead of its own.
    pub fn set(mut self, setting: impl Into<String>) -> Self {
        self.settings.push(setting.into());
        self
    }

    pub fn has_setting(&self, text: &str) -> bool {
        self.settings.iter().any(|setting| setting.contains(text))
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// A `launcher` command whose `run.dir` is the folder `run` in this project.
    pub fn launch(&self, run: &str) -> Launch<'_> {
        Launch::new(self, run)
    }

    /// Starts `espalier` in this project's folder.
    pub fn espalier(&self, arguments: &[&str]) -> Job {
        self.start(Command::new(binary("espalier")).args(arguments))
    }

    /// Starts any command in this project's folder.
    pub fn start(&self, command: &mut Command) -> Job {
        Job::start(command, self.dir())
    }
}
