//! Scores a snapshot of the weights on dev, on a thread of its own.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use espalier_common::corpus::Corpus;
use espalier_common::metrics::{Comparison, Pair, Scores};
use espalier_common::tree::Tree;
use espalier_model::{Parser, Snapshot};
use espalier_torch_ext::catch_out_of_memory;
use espalier_torch_ext::cuda::{self, Stream};
use tch::{Device, Tensor};

use super::standing::is_best;
use crate::error::{Error, Result};
use crate::inputs::rows;
use crate::logs::SampleParse;
use crate::run_folder::{BEST, LAST, Staged};

const SAMPLES: usize = 8;
const CAPTURE_POLL_INTERVAL: Duration = Duration::from_millis(1);

pub struct Evaluator {
    dev: Arc<[Corpus]>,
    run_dir: PathBuf,
    /// On a GPU, evaluation has its own stream, because the training stream may be capturing.
    stream: Option<Stream>,
    /// The snapshot is kept for a checkpoint that comes before the verdict.
    pending: Option<(Tensor, JoinHandle<Result<Verdict>>)>,
}

pub struct Verdict {
    pub scores: Scores,
    pub samples: Vec<SampleParse>,
    pub best: Option<Staged>,
    pub last: Option<Staged>,
}

impl Evaluator {
    pub fn new(dev: Vec<Corpus>, run_dir: &Path, device: Device) -> Self {
        Self {
            dev: dev.into(),
            run_dir: run_dir.to_owned(),
            stream: Stream::new(device),
            pending: None,
        }
    }

    /// `snapshot` is staged as a model directory if it is the best or the last.
    pub fn start(&mut self, snapshot: Snapshot, best_metric: f64, is_last: bool) {
        let (weights, device) = (snapshot.values.shallow_clone(), snapshot.values.device());
        let (dev, run_dir, stream) = (Arc::clone(&self.dev), self.run_dir.clone(), self.stream);
        stream.inspect(|stream| stream.wait_for_current());
        let evaluate = move |snapshot: Snapshot| {
            let mut parser = snapshot.into_parser();
            let scores = parser.calibrate(&dev);
            let save = |aside: &Path| parser.save(aside).map_err(io::Error::other);
            let stage = |name| Staged::new(run_dir.join(name), save);
            let best = is_best(&scores, best_metric).then(|| stage(BEST)).transpose()?;
            let last = is_last.then(|| stage(LAST)).transpose()?;
            Ok(Verdict { scores, samples: samples(&parser, &dev), best, last })
        };
        let evaluation = thread::spawn(move || {
            stream.inspect(|stream| stream.set_current());
            let attempt = || catch_out_of_memory(device, || evaluate(snapshot.shallow_clone()));
            // During a capture, the allocator cannot free the blocks that training has cached.
            let retry = |_| {
                while cuda::is_capturing() {
                    thread::sleep(CAPTURE_POLL_INTERVAL);
                }
                attempt()
            };
            attempt().or_else(retry).map_err(|error| {
                Error::Refused(format!(
                    "cannot evaluate: {error}; free memory on it, or lower train.piece_cost"
                ))
            })?
        });
        self.pending = Some((weights, evaluation));
    }

    pub fn is_pending(&self) -> bool {
        self.pending.is_some()
    }

    pub fn pending_weights(&self) -> Option<&Tensor> {
        self.pending.as_ref().map(|(weights, _)| weights)
    }

    /// The pending verdict, if it is ready.
    pub fn verdict(&mut self) -> Result<Option<Verdict>> {
        let ready = self.pending.take_if(|(_, evaluation)| evaluation.is_finished());
        ready.map(|(_, evaluation)| evaluation.join().expect("a panic ends the job")).transpose()
    }
}

/// The same few sentences every time, from all over dev.
fn samples(parser: &Parser, dev: &[Corpus]) -> Vec<SampleParse> {
    let examples = dev.iter().flat_map(|corpus| &corpus.examples);
    let chosen: Vec<_> = examples.step_by(rows(dev).div_ceil(SAMPLES)).collect();
    let words: Vec<_> = chosen.iter().map(|example| &example.tree.words[..]).collect();
    let parses = parser.parse_words(&words, 1);
    let best = parses.iter().map(|ranked| ranked.first().map(|parse| &parse.tree));
    let pairs: Vec<Pair> = chosen.iter().map(|example| &example.tree).zip(best).collect();
    let comparison = Comparison::of(&pairs);
    let print = |tree: &Tree| match comparison {
        Comparison::Spans => tree.to_string(),
        Comparison::Frames => tree.to_frame().to_string(),
    };
    let sample = |(gold, predicted): Pair| SampleParse {
        gold: print(gold),
        predicted: predicted.map(print).unwrap_or_default(),
    };
    pairs.into_iter().map(sample).collect()
}
