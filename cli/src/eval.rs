//! `espalier eval`

use std::fmt;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use espalier_common::corpus::{Corpus, Example};
use espalier_common::metrics::{Comparison, Difference, Outcome, Pair, Reliability, Scores};
use espalier_model::Parse;
use serde::Serialize;

use crate::failure::explain_out_of_memory;
use crate::options::{DataOptions, ModelOptions};
use crate::report;
use crate::team::Team;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelOptions,
    /// A corpus in any format. Several are scored as one
    #[arg(required = true)]
    gold: Vec<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Write a page with scores by label, confusions, and every error
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// A second model: what does it fix and break, and is the difference significant?
    #[arg(long, value_name = "DIR")]
    against: Option<PathBuf>,
    #[command(flatten)]
    data: DataOptions,
}

pub fn run(args: &Args) -> Result<()> {
    args.report.as_deref().map(report::check_destination).transpose()?;
    let corpora = args.data.read_all(&args.gold)?;
    let team = args.model.load()?;
    let second_team = args
        .against
        .as_deref()
        .map(|dir| args.model.load_from(dir).map(|team| (dir, team)))
        .transpose()?;

    let first = Trial::new(&args.model.dir, &team, &corpora)?;
    let second = second_team.map(|(dir, team)| Trial::new(dir, &team, &corpora)).transpose()?;
    let against = second.map(|trial| {
        let rights = first
            .outcomes
            .iter()
            .zip(&trial.outcomes)
            .map(|(first, second)| (first.right, second.right));
        Against { difference: Difference::new(rights), trial }
    });
    let evaluation = Evaluation { trial: first, against };

    if let Some(path) = &args.report {
        report::write(path, &corpora, &evaluation)?;
        eprintln!("Wrote the report to {}", path.display());
    }
    let printed =
        if args.json { serde_json::to_string(&evaluation)? } else { evaluation.to_string() };
    Ok(writeln!(io::stdout(), "{printed}")?)
}

/// The object that `--json` prints.
#[derive(Serialize)]
pub struct Evaluation {
    #[serde(flatten)]
    pub trial: Trial,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub against: Option<Against>,
}

#[derive(Serialize)]
pub struct Against {
    #[serde(flatten)]
    pub difference: Difference,
    #[serde(flatten)]
    pub trial: Trial,
}

/// One model on the gold examples.
#[derive(Serialize)]
pub struct Trial {
    model: String,
    #[serde(flatten)]
    scores: Scores,
    #[serde(flatten)]
    reliability: Reliability,
    #[serde(skip)]
    pub comparison: Comparison,
    /// The best parse of each example.
    #[serde(skip)]
    pub parses: Vec<Parse>,
    #[serde(skip)]
    pub outcomes: Vec<Outcome>,
}

impl Trial {
    fn new(dir: &Path, team: &Team, corpora: &[Corpus]) -> Result<Self> {
        for warning in corpora.iter().flat_map(|corpus| team.parser.warnings(corpus)) {
            eprintln!("warning: {warning}");
        }
        let examples: Vec<&Example> = corpora.iter().flat_map(|corpus| &corpus.examples).collect();
        let sentences = examples.iter().map(|example| example.tree.words.clone()).collect();
        let ranked: Result<Vec<_>, _> = team.parse(sentences, 1).into_iter().collect();
        let ranked = ranked.map_err(|error| explain_out_of_memory(&error))?;
        let parses: Vec<Parse> = ranked.into_iter().flatten().collect();

        let pairs: Vec<Pair> = examples
            .iter()
            .zip(&parses)
            .map(|(example, parse)| (&example.tree, Some(&parse.tree)))
            .collect();
        let comparison = Comparison::of(&pairs);
        let outcomes: Vec<Outcome> = (examples.iter().zip(&parses))
            .map(|(example, parse)| Outcome {
                confidence: parse.confidence.into(),
                right: comparison.matches(&example.tree, &parse.tree),
            })
            .collect();
        let skipped = corpora.iter().map(|corpus| corpus.skipped.len()).sum();
        let (scores, reliability) =
            (Scores::new(pairs, skipped), Reliability::new(&outcomes, skipped));
        Ok(Self {
            model: dir.display().to_string(),
            scores,
            reliability,
            comparison,
            parses,
            outcomes,
        })
    }
}

impl fmt::Display for Evaluation {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}\n\n{}", self.trial.scores, self.trial.reliability)?;
        self.against.iter().try_for_each(|Against { difference, trial }| {
            let exact_match = 100.0 * trial.scores.exact_match;
            write!(
                out,
                "\n\n{} has an exact match of {exact_match:.2}%.\nIt {difference}.",
                trial.model
            )
        })
    }
}
