//! Frames as flat slots with group indices (Gangadharaiah and Narayanaswamy 2020, section 4.2).

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{Child, Node, Span, Tree};

/// Where a value stands in a frame.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FlatSlot {
    /// The labels from below the root down to the value's own.
    pub path: Vec<String>,
    /// A *group* is a child of the root that holds nodes. Those of one label count from 0.
    pub group: usize,
}

impl Tree {
    /// Each slot value with its slot, left to right. A value that groups share is listed for each.
    pub fn to_flat(&self) -> Vec<(Span, FlatSlot)> {
        let (frame, mut slots, mut counts) = (self.frame_root(), Vec::new(), HashMap::new());
        for child in frame.child_nodes() {
            let count = || *counts.entry(&child.label).and_modify(|it| *it += 1).or_insert(0);
            let group = is_group(child).then(count).unwrap_or(0);
            collect(child, FlatSlot { path: Vec::new(), group }, &mut slots);
        }
        slots
    }

    /// The frame with these slots. Flat slots cannot tell apart two neighbours with one label below a
    /// group, which become one node. They say nothing of nodes that have no value.
    pub fn from_flat<'a>(
        words: &[String],
        root: &str,
        slots: impl IntoIterator<Item = (Span, &'a FlatSlot)>,
    ) -> Self {
        let mut root = Node::new(root, Vec::new());
        let mut groups = HashMap::new();
        for (value, FlatSlot { path, group }) in slots {
            let [label, below @ ..] = &path[..] else { continue };
            if below.is_empty() {
                root.attach(path, value);
                continue;
            }
            let at = *groups.entry((label, group)).or_insert_with(|| {
                root.children.push(Child::Node(Node::new(label, Vec::new())));
                root.children.len() - 1
            });
            if let Child::Node(group) = &mut root.children[at] {
                group.attach(below, value);
            }
        }
        Self { words: words.to_vec(), root }
    }
}

impl Node {
    /// Appends a value under a `path` of labels. It joins the nodes right before it, as far as they
    /// have those labels and hold other nodes.
    pub(crate) fn attach(&mut self, path: &[impl AsRef<str>], value: Span) {
        let Some((label, below)) = path.split_first() else { return self.push_words(value) };
        match self.children.last_mut() {
            Some(Child::Node(last))
                if !below.is_empty() && last.label == label.as_ref() && is_group(last) =>
            {
                last.attach(below, value);
            }
            _ => {
                let mut node = Node::new(label.as_ref(), Vec::new());
                node.attach(below, value);
                self.children.push(Child::Node(node));
            }
        }
    }
}

fn is_group(node: &Node) -> bool {
    node.child_nodes().next().is_some()
}

fn collect(node: &Node, mut slot: FlatSlot, slots: &mut Vec<(Span, FlatSlot)>) {
    slot.path.push(node.label.clone());
    for child in &node.children {
        match child {
            Child::Node(node) => collect(node, slot.clone(), slots),
            Child::Words(value) => slots.push((*value, slot.clone())),
        }
    }
}
