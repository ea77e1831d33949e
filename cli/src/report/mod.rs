//! The page that `eval --report` writes: one file with its data as JSON, and a script that draws it.
//!
//! Users' text reaches the page only inside that JSON, and the script puts it only into text nodes.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use espalier_common::corpus::Corpus;
use espalier_common::metrics::{Bracket, Breakdown, Comparison, Confusion, LENGTH_STEP};
use espalier_common::tree::{Child, Node, Tree};
use serde::Serialize;
use serde_json::json;

use crate::eval::{Evaluation, Trial};
use crate::failure::usage;

/// An example that a model has wrong.
#[derive(Serialize)]
struct Case<'a> {
    place: String,
    text: &'a str,
    mistakes: Vec<Confusion<'a>>,
    gold: Drawing<'a>,
    /// One for each model.
    predictions: Vec<Prediction<'a>>,
}

#[derive(Serialize)]
struct Prediction<'a> {
    right: bool,
    confidence: f32,
    tree: Drawing<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Drawing<'a> {
    Words(String),
    /// A label, whether the tree beside it lacks this node, and the children.
    Node(&'a str, bool, Vec<Drawing<'a>>),
}

/// Refuses, before any work is done, a path that cannot be written or that holds something else, such as the
/// corpus that was meant to follow the flag.
pub fn check_destination(path: &Path) -> Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    if let Some(folder) = folder.filter(|folder| !folder.is_dir()) {
        return Err(usage!("cannot write the report: there is no folder {}", folder.display()));
    }
    let is_page = path.extension().is_some_and(|extension| extension == "html");
    if path.is_dir() || (path.is_file() && !is_page) {
        return Err(usage!(
            "{} exists and is not an .html file; give the report another name",
            path.display()
        ));
    }
    Ok(())
}

pub fn write(path: &Path, corpora: &[Corpus], evaluation: &Evaluation) -> Result<()> {
    // Without a `<`, nothing in the data can end the script element that holds it.
    let data = data(corpora, evaluation)?.replace('<', "\\u003c");
    let (style, script) = (include_str!("style.css"), include_str!("draw.js"));
    let page = format!(include_str!("page.html"), style = style, script = script, data = data);
    fs::write(path, page).with_context(|| format!("cannot write {}", path.display()))
}

fn data(corpora: &[Corpus], evaluation: &Evaluation) -> serde_json::Result<String> {
    let first = &evaluation.trial;
    let trials: Vec<&Trial> = [first]
        .into_iter()
        .chain(evaluation.against.iter().map(|against| &against.trial))
        .collect();
    let examples = corpora
        .iter()
        .flat_map(|corpus| corpus.examples.iter().map(move |example| (corpus, example)));
    let mut breakdown = Breakdown::default();
    let mut cases = Vec::new();
    for (index, (corpus, example)) in examples.enumerate() {
        let gold = &example.tree;
        let mistakes = breakdown.add(first.comparison, gold, &first.parses[index].tree);
        let Some(wrong) = trials.iter().find(|trial| !trial.outcomes[index].right) else {
            continue;
        };
        let predictions = trials.iter().map(|trial| Prediction {
            right: trial.outcomes[index].right,
            confidence: trial.outcomes[index].confidence as f32,
            tree: draw(&trial.parses[index].tree, gold, trial.comparison),
        });
        cases.push(Case {
            place: place(corpus, example.line),
            text: &example.text,
            mistakes,
            gold: draw(gold, &wrong.parses[index].tree, wrong.comparison),
            predictions: predictions.collect(),
        });
    }

    let labels = breakdown.labels.iter().map(|(label, counts)| {
        json!([
            label,
            counts.gold,
            counts.predicted,
            counts.precision(),
            counts.recall(),
            counts.f1()
        ])
    });
    let skipped = corpora.iter().flat_map(|corpus| {
        corpus.skipped.iter().map(|row| [place(corpus, row.line), row.cause.to_string()])
    });
    let summary = json!({
        "files": corpora.iter().map(|corpus| corpus.path.display().to_string()).collect::<Vec<_>>(),
        "evaluation": evaluation,
        "verdict": evaluation.against.as_ref().map(|against| against.difference.to_string()),
        "labels": labels.collect::<Vec<_>>(),
        "confusions": Vec::from_iter(&breakdown.confusions),
        "depths": breakdown.depths,
        "lengths": breakdown.lengths,
        "lengthStep": LENGTH_STEP,
        "skipped": skipped.collect::<Vec<_>>(),
    });
    serde_json::to_string(&(summary, cases))
}

fn place(corpus: &Corpus, line: usize) -> String {
    format!("{}:{line}", corpus.path.file_name().unwrap_or_default().display())
}

fn draw<'a>(tree: &'a Tree, beside: &Tree, comparison: Comparison) -> Drawing<'a> {
    let mut others: Vec<Bracket> = comparison.brackets(beside);
    let mut lacking = comparison.brackets(tree).into_iter().map(|bracket| {
        let partner = others.iter().position(|other| *other == bracket);
        partner.map(|at| others.swap_remove(at)).is_none()
    });
    draw_node(tree, &tree.root, &mut lacking)
}

/// `lacking` has an entry for each node, parents first.
fn draw_node<'a>(
    tree: &Tree,
    node: &'a Node,
    lacking: &mut impl Iterator<Item = bool>,
) -> Drawing<'a> {
    let is_lacking = lacking.next() == Some(true);
    let children = node.children.iter().map(|child| match child {
        Child::Node(node) => draw_node(tree, node, lacking),
        Child::Words(words) => Drawing::Words(tree.text(*words)),
    });
    Drawing::Node(&node.label, is_lacking, children.collect())
}
