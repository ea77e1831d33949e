//! How well predicted trees agree with gold ones. For span trees, the figures are those of TOP's official scorer.

mod breakdown;
mod confidence;
mod difference;
mod parts;

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::tree::{Tree, are_mostly_frames};
pub use breakdown::{Breakdown, Confusion, LENGTH_STEP, Tally};
pub use confidence::{Coverage, Outcome, Reliability};
pub use difference::Difference;
pub use parts::{Bracket, Overlap};
use parts::{Parts, Values};

/// A gold tree, and the prediction for it if there is one.
pub type Pair<'a> = (&'a Tree, Option<&'a Tree>);

/// What counts when two trees are compared.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Comparison {
    /// Every word and its position.
    Spans,
    /// Labels and the text of slot values only, which is all that a printed frame holds.
    Frames,
}

impl Comparison {
    /// Frames if either side consists of frames. One choice serves all pairs, so that their counts add up.
    pub fn of(pairs: &[Pair]) -> Self {
        let golds = || pairs.iter().map(|pair| pair.0);
        let predictions = || pairs.iter().filter_map(|pair| pair.1);
        // A printed frame reads back as a span tree of its values alone, so only the other side's words give it away.
        let words_differ = pairs
            .iter()
            .any(|(gold, predicted)| predicted.is_some_and(|tree| tree.words != gold.words));
        let printed_frames =
            words_differ && (golds().all(Tree::is_frame) || predictions().all(Tree::is_frame));
        if printed_frames || are_mostly_frames(golds()) || !predictions().all(Tree::is_span_tree) {
            Self::Frames
        } else {
            Self::Spans
        }
    }

    /// Whether the prediction is an exact match.
    pub fn matches(self, gold: &Tree, predicted: &Tree) -> bool {
        match self {
            Self::Spans => gold == predicted,
            Self::Frames => gold.to_frame().to_string() == predicted.to_frame().to_string(),
        }
    }

    /// The labelled brackets of a tree, parents first, in the order of [`crate::tree::Node::nodes`].
    pub fn brackets(self, tree: &Tree) -> Vec<Bracket<'_>> {
        match self {
            Self::Spans => parts::brackets(&tree.root, &tree.root, &tree.words, Values::ByPosition),
            Self::Frames => {
                parts::brackets(&tree.root, &tree.frame_root(), &tree.words, Values::ByText)
            }
        }
    }
}

/// The object that `eval --json` prints. All but the counts are shares from 0 to 1.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Scores {
    /// Rows of the gold files, the skipped ones included.
    pub examples: usize,
    /// Unreadable gold rows. They count as wrong.
    pub skipped: usize,
    pub exact_match: f64,
    pub valid: f64,
    /// Predictions with the right label at the root.
    pub intent_accuracy: f64,
    /// Predictions with the right label at the root and the right slots, as `slot_f1` counts them.
    pub sentence_accuracy: f64,
    pub bracket_precision: f64,
    pub bracket_recall: f64,
    pub bracket_f1: f64,
    pub tree_precision: f64,
    pub tree_recall: f64,
    pub tree_f1: f64,
    /// Exact match of frames without their values.
    pub template_match: f64,
    /// F1 of parent-child pairs, where a value is a placeholder.
    pub template_f1: f64,
    /// F1 of parent-child pairs, where a value is its text.
    pub filled_f1: f64,
    /// F1 of slot values, each with the labels between it and the root.
    pub slot_f1: f64,
    /// The same, where a value must also be in the right one of the root's groups.
    #[serde(default)]
    pub group_f1: f64,
}

impl Scores {
    /// A missing or invalid prediction is wrong and has no brackets. `skipped` more gold rows were unreadable.
    pub fn new<'a>(pairs: impl IntoIterator<Item = Pair<'a>>, skipped: usize) -> Self {
        let pairs: Vec<Pair> = pairs.into_iter().collect();
        let comparison = Comparison::of(&pairs);
        let [mut exact, mut valid, mut intents, mut sentences, mut templates] = [0; 5];
        let [mut brackets, mut subtrees, mut template_edges, mut filled_edges, mut slots] =
            [Overlap::default(); 5];
        let mut grouped_slots = Overlap::default();
        for &(gold_tree, predicted_tree) in &pairs {
            let predicted_tree = predicted_tree.filter(|tree| tree.is_valid());
            let gold = Parts::of(gold_tree, comparison);
            let predicted =
                predicted_tree.map(|tree| Parts::of(tree, comparison)).unwrap_or_default();
            let has_same_slots = slots.add(gold.slots, predicted.slots);
            if let Some(tree) = predicted_tree {
                let has_same_intent = gold_tree.root.label == tree.root.label;
                valid += 1;
                exact += usize::from(comparison.matches(gold_tree, tree));
                intents += usize::from(has_same_intent);
                sentences += usize::from(has_same_intent && has_same_slots);
                templates += usize::from(gold.template == predicted.template);
            }
            grouped_slots.add(gold.grouped_slots, predicted.grouped_slots);
            brackets.add(gold.brackets, predicted.brackets);
            subtrees.add(gold.subtrees, predicted.subtrees);
            template_edges.add(gold.template_edges, predicted.template_edges);
            filled_edges.add(gold.filled_edges, predicted.filled_edges);
        }
        let examples = pairs.len() + skipped;
        Self {
            examples,
            skipped,
            exact_match: share(exact, examples),
            valid: share(valid, examples),
            intent_accuracy: share(intents, examples),
            sentence_accuracy: share(sentences, examples),
            bracket_precision: brackets.precision(),
            bracket_recall: brackets.recall(),
            bracket_f1: brackets.f1(),
            tree_precision: subtrees.precision(),
            tree_recall: subtrees.recall(),
            tree_f1: subtrees.f1(),
            template_match: share(templates, examples),
            template_f1: template_edges.f1(),
            filled_f1: filled_edges.f1(),
            slot_f1: slots.f1(),
            group_f1: grouped_slots.f1(),
        }
    }

    /// The main shares under their JSON names.
    pub fn shares(&self) -> [(&'static str, f64); 11] {
        [
            ("exact_match", self.exact_match),
            ("bracket_f1", self.bracket_f1),
            ("tree_f1", self.tree_f1),
            ("valid", self.valid),
            ("intent_accuracy", self.intent_accuracy),
            ("slot_f1", self.slot_f1),
            ("sentence_accuracy", self.sentence_accuracy),
            ("template_match", self.template_match),
            ("template_f1", self.template_f1),
            ("filled_f1", self.filled_f1),
            ("group_f1", self.group_f1),
        ]
    }
}

/// One figure a line, in per cent.
impl fmt::Display for Scores {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:<18}{:>7}", "examples", self.examples)?;
        if self.skipped > 0 {
            write!(out, "  ({} unreadable, counted as wrong)", self.skipped)?;
        }
        self.shares()
            .iter()
            .try_for_each(|(name, value)| write!(out, "\n{name:<18}{:>7.2}%", 100.0 * value))
    }
}

/// A share of nothing is 0, which JSON can hold and NaN cannot.
pub fn share(part: usize, whole: usize) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}
