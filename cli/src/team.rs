//! A model on several CPU threads.
//!
//! A small model's products are too brief to share: its threads would mostly wait for each other, and on a busy
//! machine be ten times slower than one. So each thread has a copy of the model, and takes a share of the sentences.

use std::path::Path;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::{fs, thread};

use espalier_model::{Compute, ModelError, OutOfMemory, Parse, Parser};
use tch::Device;

/// Larger weights are held once, and the threads share each product.
const MOST_COPIED_BYTES: u64 = 128 << 20;

/// Fewer sentences are not worth waking a thread for.
const LEAST_SHARE: usize = 8;

type Sentences = Vec<Vec<String>>;
type Parses = Vec<Result<Vec<Parse>, OutOfMemory>>;

pub struct Team {
    pub device: Device,
    /// The calling thread's copy.
    pub parser: Parser,
    helpers: Vec<Helper>,
}

/// A thread that lasts, since each compiles its own matrix kernels.
struct Helper {
    tasks: Sender<(Sentences, usize)>,
    results: Receiver<Parses>,
}

impl Team {
    pub fn load(dir: &Path, compute: Compute, threads: usize) -> Result<Self, ModelError> {
        let bytes = fs::metadata(dir.join("model.safetensors")).map_or(0, |file| file.len());
        let copies =
            if compute.device.is_cuda() || bytes > MOST_COPIED_BYTES { 1 } else { threads };
        tch::set_num_threads((threads / copies) as i32);
        let load = || Parser::load(dir, compute);
        let helpers = (1..copies).map(|_| load().map(Helper::start)).collect::<Result<_, _>>()?;
        Ok(Self { device: compute.device, parser: load()?, helpers })
    }

    /// As [`Parser::try_parse_words`].
    pub fn parse(&self, sentences: Sentences, k: usize) -> Parses {
        let count = sentences.len();
        let hands = (count / LEAST_SHARE).clamp(1, 1 + self.helpers.len());
        // Dealt in turn, the shares are alike even if the input is sorted by length.
        let mut shares = vec![Vec::new(); hands];
        for (at, sentence) in sentences.into_iter().enumerate() {
            shares[at % hands].push(sentence);
        }
        let (own, helpers) = (shares.remove(0), &self.helpers[..hands - 1]);
        for (helper, share) in helpers.iter().zip(shares) {
            helper.tasks.send((share, k)).expect("a helper outlives its team");
        }
        let mut results = vec![parse_share(&self.parser, &own, k).into_iter()];
        for helper in helpers {
            results.push(helper.results.recv().expect("a helper answers every task").into_iter());
        }
        (0..count).filter_map(|at| results[at % hands].next()).collect()
    }
}

impl Helper {
    fn start(parser: Parser) -> Self {
        let ((tasks, inbox), (outbox, results)) = (channel::<(Sentences, usize)>(), channel());
        thread::spawn(move || {
            tch::set_num_threads(1);
            inbox.iter().try_for_each(|(share, k)| outbox.send(parse_share(&parser, &share, k)))
        });
        Self { tasks, results }
    }
}

fn parse_share(parser: &Parser, sentences: &Sentences, k: usize) -> Parses {
    parser.try_parse_words(&Vec::from_iter(sentences.iter().map(Vec::as_slice)), k)
}
