//! What a span parser cannot express.

use espalier_common::corpus::{Corpus, Example};
use espalier_common::tree::{Role, Tree};

use crate::ModelError;

pub(crate) fn check(corpus: &Corpus) -> Result<(), ModelError> {
    let Some((line, rows)) = corpus.first_of(|it| !it.is_span_tree()) else { return Ok(()) };
    let problem = format!(
        "{rows} row(s), the first on this line, are not span trees, which hold each word once and \
         in order; set `model.kind: frame` to train on them"
    );
    Err(ModelError::at_line(&corpus.path, line, problem))
}

/// A chart follows one set of nesting rules, so either every label has a prefix or none has.
pub(crate) fn check_prefixes(labels: &[String], examples: &[Example]) -> Result<(), ModelError> {
    let (free, prefixed): (Vec<_>, Vec<_>) =
        labels.iter().partition(|label| Role::of(label) == Role::Free);
    let (Some(free), Some(prefixed)) = (free.first(), prefixed.first()) else { return Ok(()) };
    let [free, prefixed] = [free, prefixed].map(|&label| {
        let has_it = |it: &&Example| it.tree.root.nodes().any(|node| node.label == *label);
        let line = examples.iter().find(has_it).map(|it| format!("line {}", it.line));
        format!("{label:?} ({})", line.as_deref().unwrap_or("train.init_from"))
    });
    let problem =
        format!("{free} has no prefix, but {prefixed} has; give all labels IN: or SL:, or none");
    Err(ModelError::in_setting("data.train", problem))
}

pub(crate) fn warnings(corpus: &Corpus) -> Vec<String> {
    let stray = corpus.stray_frames_notice().map(|notice| format!("{notice}; they count as wrong"));
    empty_nodes(corpus).into_iter().chain(stray).collect()
}

fn empty_nodes(corpus: &Corpus) -> Option<String> {
    let has_one = |it: &Tree| it.root.nodes().any(|node| node.leaves().next().is_none());
    let (line, rows) = corpus.first_of(has_one)?;
    Some(format!(
        "{}:{line}: {rows} row(s), the first on this line, have an empty node, which covers no \
         span; training drops such nodes, and in evaluation such rows count as wrong",
        corpus.path.display()
    ))
}
