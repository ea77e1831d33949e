//! From span trees to frames and back.
//!
//! A *slot value* is the words of a node that holds no other node, and is neither the root nor an intent.

use super::{Child, Node, Role, Span, Tree};

impl Tree {
    /// The same nodes over the same sentence, with slot values as the only leaves. A frame is its own frame.
    pub fn to_frame(&self) -> Tree {
        Tree { words: self.words.clone(), root: self.frame_root() }
    }

    /// Whether every leaf is a slot value.
    pub fn is_frame(&self) -> bool {
        self.frame_root() == self.root
    }

    /// The span tree that has this frame's values, with siblings in the order of the sentence and each other
    /// word under the lowest node that surrounds it. There is none if nodes share words or interleave.
    pub fn to_span_tree(&self) -> Option<Tree> {
        let root = fill_gaps(&self.root, Span::new(0, self.words.len()))?;
        Some(Tree { words: self.words.clone(), root })
    }

    pub(crate) fn frame_root(&self) -> Node {
        keep_values(&self.root, true)
    }
}

fn keep_values(node: &Node, is_root: bool) -> Node {
    if !is_root && node.role() != Role::Intent && node.child_nodes().next().is_none() {
        return node.clone();
    }
    Node::new(
        &node.label,
        node.child_nodes().map(|child| Child::Node(keep_values(child, false))).collect(),
    )
}

fn fill_gaps(node: &Node, span: Span) -> Option<Node> {
    let mut children = Vec::new();
    let mut end = span.start;
    for child in &node.children {
        let covered = match child {
            Child::Node(node) => node.span().unwrap_or(Span::new(end, end)),
            Child::Words(words) => *words,
        };
        end = covered.end;
        children.push((covered, child));
    }
    children.sort_by_key(|&(covered, _)| covered);

    let mut filled = Node::new(&node.label, Vec::new());
    let mut end = span.start;
    for (covered, child) in children {
        if covered.start < end {
            return None;
        }
        filled.push_words(Span::new(end, covered.start));
        match child {
            Child::Node(node) => filled.children.push(Child::Node(fill_gaps(node, covered)?)),
            Child::Words(words) => filled.push_words(*words),
        }
        end = covered.end;
    }
    filled.push_words(Span::new(end, span.end));
    Some(filled)
}
