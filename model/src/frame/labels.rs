//! A frame corpus's labels, and what may stand where.

use std::collections::BTreeSet;

use espalier_common::limits::MAX_DEPTH;
use espalier_common::tree::{Child, Node, Role, Tree};
use serde::{Deserialize, Serialize};

use super::step::{Step, Symbol};
use crate::numbering::Numbering;
use crate::tagger::Value;

/// What a frame parser can say.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Labels {
    names: Numbering<String>,
    /// Each way in which training has used each label.
    uses: BTreeSet<(usize, Use)>,
    /// The most nodes in a training frame.
    largest: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Use {
    Root,
    Child,
    HoldsNodes,
    HoldsValue,
    Empty,
}

impl Labels {
    pub fn extend<'a>(&mut self, trees: impl Iterator<Item = &'a Tree>) {
        for frame in trees.map(Tree::to_frame) {
            for (index, node) in frame.root.nodes().enumerate() {
                let label = self.names.add(&node.label);
                let content = match node.children.first() {
                    Some(Child::Node(_)) => Use::HoldsNodes,
                    Some(Child::Words(_)) => Use::HoldsValue,
                    None => Use::Empty,
                };
                let place = if index == 0 { Use::Root } else { Use::Child };
                self.uses.extend([(label, place), (label, content)]);
                self.largest = self.largest.max(index + 1);
            }
        }
    }

    pub fn names(&self) -> &[String] {
        self.names.items()
    }

    pub(super) fn of(&self, node: &Node) -> usize {
        self.names.number(&node.label).expect("a label that was trained on")
    }

    /// A frame's values, each with the label right above it: the paper's "general form" of a slot.
    pub(super) fn values(&self, frame: &Node) -> Vec<Value> {
        let value = |node: &Node| match node.children.first()? {
            &Child::Words(words) => Some(Value { words, class: self.of(node) }),
            Child::Node(_) => None,
        };
        frame.nodes().filter_map(value).collect()
    }

    /// The most nodes that decoding may give a sentence.
    pub(super) fn node_limit(&self, words: usize) -> usize {
        2 * self.largest + 4 * words
    }

    /// Whether `symbol` leaves the frame well-formed. A label may take a parent that it never had.
    pub(super) fn allow(&self, step: &Step, symbol: Symbol) -> bool {
        let role = |label: usize| Role::of(&self.names()[label]);
        match (step.parent.map(|parent| parent.label), symbol) {
            (None, Symbol::Label(label)) => self.has(label, Use::Root),
            (None, _) => false,
            (Some(_), Symbol::End) => true,
            (Some(parent), Symbol::Value) => {
                step.depth > 1
                    && step.previous_sibling.is_none()
                    && self.has(parent, Use::HoldsValue)
            }
            (Some(parent), Symbol::Label(label)) => {
                step.depth < MAX_DEPTH
                    && self.has(parent, Use::HoldsNodes)
                    && role(parent).may_hold(role(label))
                    && self.has(label, Use::Child)
            }
        }
    }

    pub(super) fn may_be_empty(&self, label: usize) -> bool {
        self.has(label, Use::Empty)
    }

    fn has(&self, label: usize, usage: Use) -> bool {
        self.uses.contains(&(label, usage))
    }
}
