//! `espalier check`

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use espalier_common::check::Review;
use espalier_common::corpus::{Corpus, ReadOptions};

use crate::failure::usage;
use crate::options::{DataOptions, warn_of_skipped};

#[derive(clap::Args)]
pub struct Args {
    /// The file to train on first, then those to compare with it
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    data: DataOptions,
}

/// Goes through every file whatever it finds, so that one run shows all that needs correcting.
pub fn run(args: &Args) -> Result<()> {
    let options = args.data.read_options();
    let lenient = ReadOptions { skip_bad_rows: usize::MAX, ..options.clone() };
    let (mut corpora, mut faults) = (Vec::new(), Vec::new());
    for path in &args.files {
        match Corpus::read(path, &lenient) {
            Ok(corpus) => {
                write!(io::stdout(), "{}", Review::new(&corpus, &corpora))?;
                match corpus.check_bad_rows(options.skip_bad_rows) {
                    Ok(()) => warn_of_skipped(&corpus),
                    Err(fault) => faults.push(fault.to_string()),
                }
                corpora.push(corpus);
            }
            Err(fault) => faults.push(fault.to_string()),
        }
    }
    if faults.is_empty() { Ok(()) } else { Err(usage!("{}", faults.join("\nerror: "))) }
}
