//! The one tree type. Its leaves are word ranges, so it holds span trees and frames alike.

mod brackets;
mod flat;
mod frame;
mod nesting;

use std::ops::Range;

use serde::{Deserialize, Serialize};

pub use brackets::BracketError;
pub use flat::FlatSlot;
pub use nesting::{NestingError, Role};

/// The words from `start` up to, and not including, `end`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub fn new(start: usize, end: usize) -> Self {
        Self { start, end }
    }

    pub fn len(self) -> usize {
        self.end - self.start
    }

    pub fn is_empty(self) -> bool {
        self.start == self.end
    }

    pub fn range(self) -> Range<usize> {
        self.start..self.end
    }
}

/// A sentence and its meaning.
///
/// In a *span tree* the leaves, read in order, cover every word exactly once. In a *frame* they are
/// slot values only, and may skip words, repeat and go backwards.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Tree {
    /// None is empty or holds white space.
    pub words: Vec<String>,
    pub root: Node,
}

/// An intent, a slot or a group of them.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Node {
    pub label: String,
    pub children: Vec<Child>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Child {
    Node(Node),
    /// Never empty. Words that follow each other under one node are one leaf.
    Words(Span),
}

impl Tree {
    /// Whether the leaves, read in order, cover every word exactly once.
    pub fn is_span_tree(&self) -> bool {
        let end =
            self.root.leaves().try_fold(0, |end, leaf| (leaf.start == end).then_some(leaf.end));
        end == Some(self.words.len())
    }

    /// The words of `span`, joined by spaces.
    pub fn text(&self, span: Span) -> String {
        self.words[span.range()].join(" ")
    }
}

impl Node {
    pub fn new(label: impl Into<String>, children: Vec<Child>) -> Self {
        Self { label: label.into(), children }
    }

    /// A node with one leaf, such as a slot with its value.
    pub fn over(label: impl Into<String>, words: Span) -> Self {
        Self::new(label, vec![Child::Words(words)])
    }

    /// Appends words, which join the last leaf if they follow it. An empty span adds nothing.
    pub fn push_words(&mut self, words: Span) {
        match self.children.last_mut() {
            _ if words.is_empty() => {}
            Some(Child::Words(last)) if last.end == words.start => last.end = words.end,
            _ => self.children.push(Child::Words(words)),
        }
    }

    pub fn child_nodes(&self) -> impl Iterator<Item = &Node> {
        self.children.iter().filter_map(Child::as_node)
    }

    /// This node and all below it, parents first, left to right.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        std::iter::once(self).chain(self.descendants().filter_map(Child::as_node))
    }

    /// The leaves below this node, left to right.
    pub fn leaves(&self) -> impl Iterator<Item = Span> {
        self.descendants().filter_map(|child| match child {
            Child::Words(words) => Some(*words),
            Child::Node(_) => None,
        })
    }

    /// The least span that holds every leaf below this node. An empty node has none.
    pub fn span(&self) -> Option<Span> {
        self.leaves().reduce(|a, b| Span::new(a.start.min(b.start), a.end.max(b.end)))
    }

    /// The most nodes on a way down from here, this one included.
    pub fn depth(&self) -> usize {
        1 + self.child_nodes().map(Node::depth).max().unwrap_or(0)
    }

    /// Visits the leaves left to right, to move them to other words.
    pub fn for_each_leaf_mut(&mut self, visit: &mut impl FnMut(&mut Span)) {
        for child in &mut self.children {
            match child {
                Child::Node(node) => node.for_each_leaf_mut(visit),
                Child::Words(words) => visit(words),
            }
        }
    }

    fn descendants(&self) -> impl Iterator<Item = &Child> {
        let mut pending: Vec<&Child> = self.children.iter().rev().collect();
        std::iter::from_fn(move || {
            let child = pending.pop()?;
            if let Child::Node(node) = child {
                pending.extend(node.children.iter().rev());
            }
            Some(child)
        })
    }
}

impl Child {
    pub fn as_node(&self) -> Option<&Node> {
        match self {
            Self::Node(node) => Some(node),
            Self::Words(_) => None,
        }
    }
}

/// Among span trees, a few frames are most likely trees in which a word was forgotten.
pub(crate) fn are_mostly_frames<'a>(trees: impl Iterator<Item = &'a Tree>) -> bool {
    trees.map(|tree| if tree.is_span_tree() { -1 } else { 1 }).sum::<isize>() >= 0
}
