//! `espalier score`

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use espalier_common::corpus::{Corpus, read_predictions};
use espalier_common::metrics::{Comparison, Pair, Scores};

use crate::options::{DataOptions, warn_of_skipped};

#[derive(clap::Args)]
pub struct Args {
    /// A corpus in any format
    gold: PathBuf,
    /// One line for each row of GOLD, as `parse` prints them, or a corpus in any format
    predicted: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    data: DataOptions,
}

pub fn run(args: &Args) -> Result<()> {
    let gold = Corpus::read_for_scoring(&args.gold, &args.data.read_options())?;
    warn_of_skipped(&gold);
    let predictions = read_predictions(&args.predicted, &gold)?;
    let trees = gold.examples.iter().map(|example| &example.tree);
    let pairs: Vec<Pair> = trees.zip(predictions.iter().map(Option::as_ref)).collect();
    warn_of_faults(&gold, &pairs);
    let scores = Scores::new(pairs, gold.skipped.len());
    let printed = if args.json { serde_json::to_string(&scores)? } else { scores.to_string() };
    Ok(writeln!(io::stdout(), "{printed}")?)
}

/// Both faults lower the scores for a reason that is often not the parser's.
fn warn_of_faults(gold: &Corpus, pairs: &[Pair]) {
    let warn = |what: &str, is_case: &dyn Fn(&Pair) -> bool| {
        let mut cases = gold.examples.iter().zip(pairs).filter(|(_, pair)| is_case(pair));
        if let Some((first, _)) = cases.next() {
            eprintln!(
                "warning: {what}, and count as wrong: {}, the first for {}:{}",
                1 + cases.count(),
                gold.path.display(),
                first.line
            );
        }
    };
    warn("predictions are empty or not a tree", &|(_, predicted)| predicted.is_none());
    if Comparison::of(pairs) == Comparison::Spans {
        warn("predictions have other words than their gold tree", &|(gold, predicted)| {
            predicted.is_some_and(|tree| tree.words != gold.words)
        });
    }
}
