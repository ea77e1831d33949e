//! The multisets that the F1 scores count. An item is a 64-bit digest of all that must agree for it to match.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::{Comparison, share};
use crate::tree::{Child, Node, Span, Tree};

/// How many items gold and predicted multisets have, and how many they share.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Overlap {
    pub gold: usize,
    pub predicted: usize,
    pub matched: usize,
}

impl Overlap {
    /// Counts one more pair of multisets, and returns whether they are equal.
    pub(super) fn add(&mut self, gold: Vec<u64>, mut predicted: Vec<u64>) -> bool {
        let have_equal_sizes = gold.len() == predicted.len();
        self.gold += gold.len();
        self.predicted += predicted.len();
        for item in gold {
            if let Some(at) = predicted.iter().position(|&other| other == item) {
                predicted.swap_remove(at);
                self.matched += 1;
            }
        }
        have_equal_sizes && predicted.is_empty()
    }

    pub fn precision(self) -> f64 {
        share(self.matched, self.predicted)
    }

    pub fn recall(self) -> f64 {
        share(self.matched, self.gold)
    }

    pub fn f1(self) -> f64 {
        share(2 * self.matched, self.gold + self.predicted)
    }
}

/// A node's label and what it covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Bracket<'a> {
    pub label: &'a str,
    /// Equal for nodes that cover the same words.
    pub extent: u64,
}

/// What tells one run of words from another.
#[derive(Clone, Copy)]
pub(super) enum Values {
    ByPosition,
    ByText,
}

/// The labels of `labelled` with the extents of `covering`, which has the same nodes.
pub(super) fn brackets<'a>(
    labelled: &'a Node,
    covering: &Node,
    words: &[String],
    values: Values,
) -> Vec<Bracket<'a>> {
    let pairs = labelled.nodes().zip(covering.nodes());
    pairs
        .map(|(node, covering)| Bracket {
            label: &node.label,
            extent: extent(covering, words, values),
        })
        .collect()
}

fn extent(node: &Node, words: &[String], values: Values) -> u64 {
    match values {
        Values::ByPosition => digest(node.span()),
        Values::ByText => node
            .leaves()
            .flat_map(|leaf| &words[leaf.range()])
            .fold(0, |so_far, word| digest((so_far, word))),
    }
}

#[derive(Default)]
pub(super) struct Parts {
    pub brackets: Vec<u64>,
    pub subtrees: Vec<u64>,
    pub template: u64,
    pub template_edges: Vec<u64>,
    pub filled_edges: Vec<u64>,
    pub slots: Vec<u64>,
    pub grouped_slots: Vec<u64>,
}

impl Parts {
    pub fn of(tree: &Tree, comparison: Comparison) -> Self {
        let frame = tree.frame_root();
        let (compared, values) = match comparison {
            Comparison::Spans => (&tree.root, Values::ByPosition),
            Comparison::Frames => (&frame, Values::ByText),
        };
        let mut parts = Self::default();
        parts.add_brackets(compared, &tree.words, values);
        parts.template = parts.add_frame(&frame, None, 0, &tree.words, values);
        let grouped = |(value, slot)| match values {
            Values::ByPosition => digest((slot, value)),
            Values::ByText => digest((slot, tree.text(value))),
        };
        parts.grouped_slots = tree.to_flat().into_iter().map(grouped).collect();
        parts
    }

    /// Returns a digest of the node as it prints.
    fn add_brackets(&mut self, node: &Node, words: &[String], values: Values) -> u64 {
        let printed = node.children.iter().fold(digest(&node.label), |so_far, child| match child {
            Child::Node(node) => digest((so_far, self.add_brackets(node, words, values))),
            Child::Words(Span { start, end }) => {
                words[*start..*end].iter().fold(so_far, |so_far, word| digest((so_far, word)))
            }
        });
        let bracket = digest((&node.label, extent(node, words, values)));
        self.brackets.push(bracket);
        self.subtrees.push(digest((bracket, printed)));
        printed
    }

    /// Returns a digest of the node's template. `path` digests the labels above the node, without the root's.
    fn add_frame(
        &mut self,
        node: &Node,
        parent: Option<&str>,
        path: u64,
        words: &[String],
        values: Values,
    ) -> u64 {
        let edge = digest((parent, &node.label));
        self.template_edges.push(edge);
        self.filled_edges.push(edge);
        let path = if parent.is_some() { digest((path, &node.label)) } else { path };
        let has_value = matches!(node.children.first(), Some(Child::Words(_)));
        if has_value {
            self.template_edges.push(digest(&node.label));
            self.filled_edges.push(digest((&node.label, extent(node, words, Values::ByText))));
            self.slots.push(digest((path, extent(node, words, values))));
        }
        node.child_nodes().fold(digest((&node.label, has_value)), |so_far, child| {
            digest((so_far, self.add_frame(child, Some(&node.label), path, words, values)))
        })
    }
}

fn digest(item: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    item.hash(&mut hasher);
    hasher.finish()
}
