//! `espalier convert`

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::Result;
use espalier_common::corpus::{BadRow, Corpus, RowError};

use crate::options::{DataOptions, warn_of_skipped};

#[derive(clap::Args)]
pub struct Args {
    /// A corpus in any format
    file: PathBuf,
    #[arg(long, value_name = "FORMAT")]
    to: Format,
    #[command(flatten)]
    data: DataOptions,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// One tree a line, with every word
    Top,
    /// One frame a line, with slot values only
    Frames,
    /// One JSON object a line, with text and tree. Nothing is lost
    Jsonl,
    /// One utterance a line, as it was typed: input for `parse`
    Text,
    /// One utterance a line, split as its tree has it: input for `parse --tokenized`
    Words,
}

pub fn run(args: &Args) -> Result<()> {
    let options = args.data.read_options();
    let mut corpus = Corpus::read(&args.file, &options)?;
    if args.to == Format::Top {
        make_span_trees(&mut corpus);
        corpus.check_bad_rows(options.skip_bad_rows)?;
    }
    warn_of_skipped(&corpus);
    let mut out = BufWriter::new(io::stdout().lock());
    for example in &corpus.examples {
        match args.to {
            Format::Top => writeln!(out, "{}", example.tree),
            Format::Frames => writeln!(out, "{}", example.tree.to_frame()),
            Format::Jsonl => writeln!(out, "{}", example.to_json()),
            Format::Text => writeln!(out, "{}", example.text.replace(['\n', '\r'], " ")),
            Format::Words => writeln!(out, "{}", example.tree.words.join(" ")),
        }?;
    }
    Ok(out.flush()?)
}

/// A frame that has no span tree becomes a bad row.
fn make_span_trees(corpus: &mut Corpus) {
    corpus.examples.retain_mut(|example| {
        let done = example.tree.is_span_tree()
            || example.tree.to_span_tree().map(|tree| example.tree = tree).is_some();
        corpus
            .skipped
            .extend((!done).then_some(BadRow { line: example.line, cause: RowError::NoSpanTree }));
        done
    });
    corpus.skipped.sort_by_key(|row| row.line);
}
