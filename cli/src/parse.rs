//! `espalier parse`

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use espalier_common::limits::{MAX_K_BEST, MAX_LINE_BYTES};

use crate::answer::{Answer, Question, TextError};
use crate::failure::{explain_out_of_memory, usage};
use crate::options::ModelOptions;

/// The larger a batch, the more sentences of one length the parser can run together. These two bound its memory.
const BUFFER_BYTES: usize = 512 << 10;
const BATCH_TREES: usize = 16 << 10;

const LONE_RETURN: &str = "a carriage return alone is read as a space; end lines with LF or CRLF";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelOptions,
    /// One utterance a line [default: standard input]
    file: Option<PathBuf>,
    /// Split at white space alone, since the text is already tokenised
    #[arg(long)]
    tokenized: bool,
    /// Print a JSON object for each line, with confidence and character offsets
    #[arg(long)]
    json: bool,
    /// Add the N best trees as `alternatives`. Implies --json
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_K_BEST as u64))]
    k_best: Option<usize>,
}

pub fn run(args: &Args) -> Result<()> {
    let mut input = Input::open(args.file.as_deref())?;
    let team = args.model.load()?;
    let question = Question { tokenized: args.tokenized, k_best: args.k_best };
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock());
    loop {
        let first_line = input.lines_read + 1;
        let lines = input.waiting_lines(BATCH_TREES / question.trees())?;
        if lines.is_empty() {
            return Ok(());
        }
        let texts: Vec<Cow<str>> = lines.iter().map(|line| String::from_utf8_lossy(line)).collect();
        let answers = question.answer(&team, texts.iter().map(Cow::as_ref));
        for ((number, mut answer), text) in (first_line..).zip(answers).zip(&texts) {
            // Only a line with bytes to replace is copied.
            if matches!(text, Cow::Owned(_)) && answer.outcome.is_ok() {
                answer.outcome = Err(TextError::Encoding);
            }
            if let Err(TextError::OutOfMemory(error)) = &answer.outcome {
                out.flush()?;
                return Err(
                    explain_out_of_memory(error).context(format!("{}:{number}", input.name))
                );
            }
            if let (Err(error), false) = (&answer.outcome, text.trim().is_empty()) {
                eprintln!("warning: {}:{number}: {error}", input.name);
            }
            // To end a line there would give a program that counts its answers one too many.
            if text.trim().contains('\r') {
                eprintln!("warning: {}:{number}: {LONE_RETURN}", input.name);
            }
            print(&mut out, &answer, args.json || args.k_best.is_some())?;
        }
        out.flush()?;
    }
}

fn print(out: &mut impl Write, answer: &Answer, json: bool) -> io::Result<()> {
    if json {
        serde_json::to_writer(&mut *out, answer)?;
    } else if let Ok(parsed) = &answer.outcome {
        write!(out, "{}", parsed.parses[0].tree)?;
    }
    writeln!(out)
}

struct Input {
    name: String,
    reader: BufReader<Box<dyn Read>>,
    lines_read: usize,
}

impl Input {
    fn open(path: Option<&Path>) -> Result<Self> {
        let (name, source): (String, Box<dyn Read>) =
            match path.filter(|path| *path != Path::new("-")) {
                Some(path) => {
                    let file = File::open(path).map_err(|error| {
                        usage!("cannot read {}: {error}; check the path", path.display())
                    })?;
                    (path.display().to_string(), Box::new(file))
                }
                None => ("standard input".to_owned(), Box::new(io::stdin())),
            };
        Ok(Self { name, reader: BufReader::with_capacity(BUFFER_BYTES, source), lines_read: 0 })
    }

    /// Waits for one line, and takes with it those that have already arrived. So a program that writes a line and
    /// waits gets its answer at once, and a file is parsed in large batches. At the end there are none.
    fn waiting_lines(&mut self, most: usize) -> Result<Vec<Vec<u8>>> {
        let mut lines = Vec::new();
        while lines.is_empty() || (lines.len() < most && self.reader.buffer().contains(&b'\n')) {
            match self.line().map_err(|error| usage!("cannot read {}: {error}", self.name))? {
                Some(line) => lines.push(line),
                None => break,
            }
        }
        Ok(lines)
    }

    /// Of a line past the limit it keeps just enough to show that it is.
    fn line(&mut self) -> io::Result<Option<Vec<u8>>> {
        const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
        const KEPT_BYTES: usize = BYTE_ORDER_MARK.len() + MAX_LINE_BYTES + "\r\n".len();
        let mut line = Vec::new();
        if self.reader.by_ref().take(KEPT_BYTES as u64).read_until(b'\n', &mut line)? == 0 {
            return Ok(None);
        }
        self.lines_read += 1;
        if self.lines_read == 1 && matches!(line[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
            return Err(io::Error::other("it is UTF-16; save it as UTF-8"));
        }
        if line.len() == KEPT_BYTES && !line.ends_with(b"\n") {
            self.reader.skip_until(b'\n')?;
        }
        line.pop_if(|byte| *byte == b'\n');
        line.pop_if(|byte| *byte == b'\r');
        if self.lines_read == 1 && line.starts_with(BYTE_ORDER_MARK) {
            line.drain(..BYTE_ORDER_MARK.len());
        }
        Ok(Some(line))
    }
}
