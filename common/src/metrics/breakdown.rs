//! Where the errors are: by label, by kind of mistake, by depth and by length.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Bracket, Comparison, Overlap};
use crate::tree::Tree;

/// Sentence lengths are grouped by so many words.
pub const LENGTH_STEP: usize = 5;

#[derive(Debug, Default)]
pub struct Breakdown<'a> {
    /// Labelled brackets.
    pub labels: BTreeMap<&'a str, Overlap>,
    pub confusions: BTreeMap<Confusion<'a>, usize>,
    /// By the depth of the gold tree.
    pub depths: BTreeMap<usize, Tally>,
    /// By the greatest length of a group.
    pub lengths: BTreeMap<usize, Tally>,
}

/// One mistake. With a side missing, a node was left out or made up; with equal sides, it covers the wrong words.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Confusion<'a> {
    pub gold: Option<&'a str>,
    pub predicted: Option<&'a str>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Tally {
    pub examples: usize,
    pub right: usize,
}

impl<'a> Breakdown<'a> {
    /// Counts one more example, and returns its mistakes.
    pub fn add(
        &mut self,
        comparison: Comparison,
        gold: &'a Tree,
        predicted: &'a Tree,
    ) -> Vec<Confusion<'a>> {
        let right = comparison.matches(gold, predicted);
        let length = gold.words.len().next_multiple_of(LENGTH_STEP);
        for tally in [
            self.depths.entry(gold.root.depth()).or_default(),
            self.lengths.entry(length).or_default(),
        ] {
            tally.examples += 1;
            tally.right += usize::from(right);
        }

        let (mut gold, mut predicted) = (comparison.brackets(gold), comparison.brackets(predicted));
        gold.iter().for_each(|bracket| self.labels.entry(bracket.label).or_default().gold += 1);
        predicted
            .iter()
            .for_each(|bracket| self.labels.entry(bracket.label).or_default().predicted += 1);
        for (label, _) in pair_off(&mut gold, &mut predicted, |a, b| a == b) {
            self.labels.entry(label).or_default().matched += 1;
        }

        let relabelled = pair_off(&mut gold, &mut predicted, |a, b| a.extent == b.extent);
        let moved = pair_off(&mut gold, &mut predicted, |a, b| a.label == b.label);
        let paired = relabelled
            .into_iter()
            .chain(moved)
            .map(|(gold, predicted)| (Some(gold), Some(predicted)));
        let mistakes: Vec<Confusion> = paired
            .chain(gold.iter().map(|missing| (Some(missing.label), None)))
            .chain(predicted.iter().map(|extra| (None, Some(extra.label))))
            .map(|(gold, predicted)| Confusion { gold, predicted })
            .collect();
        mistakes.iter().for_each(|&mistake| *self.confusions.entry(mistake).or_default() += 1);
        mistakes
    }
}

/// Takes the brackets that `agree` out of both lists, and returns their labels.
fn pair_off<'a>(
    gold: &mut Vec<Bracket<'a>>,
    predicted: &mut Vec<Bracket<'a>>,
    agree: impl Fn(&Bracket, &Bracket) -> bool,
) -> Vec<(&'a str, &'a str)> {
    let mut pairs = Vec::new();
    gold.retain(|bracket| {
        let partner = predicted.iter().position(|other| agree(bracket, other));
        pairs.extend(partner.map(|at| (bracket.label, predicted.remove(at).label)));
        partner.is_none()
    });
    pairs
}
