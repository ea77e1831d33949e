//! A frame as the tree decoder's steps, each of which says a label, a value, or that a node ends.
//!
//! A step needs the state of one other: its previous sibling's, or else its parent's. So the steps of
//! a batch fall into *levels*, each of which needs only the level before. Level 0 says the roots.

use std::collections::HashMap;
use std::iter::zip;

use espalier_common::tree::{Child, Node, Span};

use super::labels::Labels;
use super::pointer::Targets;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Symbol {
    End,
    /// The paper's `$slot`. It is its node's only child, so it also ends the node.
    Value,
    /// A label, with the non-terminal that follows every label in the paper.
    Label(usize),
}

impl Symbol {
    pub fn index(self) -> usize {
        match self {
            Self::End => 0,
            Self::Value => 1,
            Self::Label(label) => 2 + label,
        }
    }

    pub fn at(index: usize) -> Self {
        match index {
            0 => Self::End,
            1 => Self::Value,
            _ => Self::Label(index - 2),
        }
    }
}

/// A place in a frame that is yet to be filled.
#[derive(Clone, Copy)]
pub(super) struct Step {
    pub sentence: usize,
    /// The step of the level before whose state it continues. In level 0, the sentence.
    pub source: usize,
    /// How many nodes are above it.
    pub depth: usize,
    pub parent: Option<EmittedNode>,
    /// The sibling right before it.
    pub previous_sibling: Option<EmittedNode>,
}

/// A node that an earlier step made.
#[derive(Clone, Copy)]
pub(super) struct EmittedNode {
    pub label: usize,
    pub target: usize,
}

/// A step, with what it says and where it points.
#[derive(Clone, Copy)]
pub(super) struct Choice {
    pub step: Step,
    pub symbol: Symbol,
    /// An index into the sentence's [`Targets`].
    pub target: usize,
}

impl Step {
    pub fn roots(sentences: usize) -> Vec<Self> {
        let root = |sentence| Self {
            sentence,
            source: sentence,
            depth: 0,
            parent: None,
            previous_sibling: None,
        };
        (0..sentences).map(root).collect()
    }

    /// After each label come its first child and, unless it is a root, its next sibling.
    pub fn following(level: &[Choice]) -> Vec<Self> {
        let mut next = Vec::new();
        for (source, &Choice { step, symbol, target }) in level.iter().enumerate() {
            let Symbol::Label(label) = symbol else { continue };
            let emitted = Some(EmittedNode { label, target });
            next.push(Self {
                source,
                depth: step.depth + 1,
                parent: emitted,
                previous_sibling: None,
                ..step
            });
            next.extend(step.parent.map(|_| Self { source, previous_sibling: emitted, ..step }));
        }
        next
    }
}

/// The levels that say these frames.
pub(super) fn build_levels(
    frames: &[Node],
    labels: &Labels,
    targets: &[Targets],
) -> Vec<Vec<Choice>> {
    let mut places: Vec<_> = frames.iter().map(Place::Root).collect();
    let (mut steps, mut levels) = (Step::roots(frames.len()), Vec::new());
    while !steps.is_empty() {
        let choose = |(step, place): (Step, &Place)| {
            let (symbol, target) = place.choice(labels, &targets[step.sentence]);
            Choice { step, symbol, target }
        };
        let level: Vec<_> = zip(steps, &places).map(choose).collect();
        steps = Step::following(&level);
        places = steps.iter().map(|step| places[step.source].next(step)).collect();
        levels.push(level);
    }
    levels
}

/// The frames that these levels say, without the nodes that are empty and may not be.
pub(super) fn frames_of(
    levels: &[Vec<Choice>],
    labels: &Labels,
    value: impl Fn(&Choice) -> Span,
) -> Vec<Node> {
    // For each step of a level: the child that it says, and all its younger siblings.
    let mut runs: Vec<Vec<Child>> = Vec::new();
    for level in levels.iter().rev() {
        let mut later = runs.into_iter();
        let run = |choice: &Choice| match choice.symbol {
            Symbol::End => Vec::new(),
            Symbol::Value => vec![Child::Words(value(choice))],
            Symbol::Label(label) => {
                let node = Node::new(&labels.names()[label], later.next().unwrap_or_default());
                let younger = choice.step.parent.and_then(|_| later.next());
                let stays =
                    younger.is_none() || !node.children.is_empty() || labels.may_be_empty(label);
                let node = stays.then_some(Child::Node(node));
                node.into_iter().chain(younger.into_iter().flatten()).collect()
            }
        };
        runs = level.iter().map(run).collect();
    }
    runs.iter().flatten().filter_map(Child::as_node).cloned().collect()
}

/// Where a step stands in a gold frame.
#[derive(Clone, Copy)]
enum Place<'a> {
    Root(&'a Node),
    Child { parent: &'a Node, index: usize },
}

impl Place<'_> {
    fn choice(self, labels: &Labels, targets: &Targets) -> (Symbol, usize) {
        match self {
            Self::Root(root) => (Symbol::Label(labels.of(root)), Targets::START),
            Self::Child { parent, index } => match parent.children.get(index) {
                None => (Symbol::End, targets.end()),
                Some(Child::Words(value)) => (Symbol::Value, targets.at_word(value.start)),
                Some(Child::Node(node)) => {
                    let target = anchor(node, parent).map(|word| targets.at_word(word));
                    (Symbol::Label(labels.of(node)), target.unwrap_or(Targets::START))
                }
            },
        }
    }

    /// The place of a step that follows this one's.
    fn next(self, step: &Step) -> Self {
        let first_child = |parent| Self::Child { parent, index: 0 };
        match self {
            Self::Root(root) => first_child(root),
            Self::Child { parent, index } => match &parent.children[index] {
                Child::Node(node) if step.previous_sibling.is_none() => first_child(node),
                _ => Self::Child { parent, index: index + 1 },
            },
        }
    }
}

/// The word that best tells a node from its siblings: the start of its first value that they do not
/// share, or else of its first value.
fn anchor(node: &Node, parent: &Node) -> Option<usize> {
    let mut counts = HashMap::<_, usize>::new();
    parent.leaves().for_each(|value| *counts.entry(value).or_default() += 1);
    node.leaves().min_by_key(|value| counts[value] > 1).map(|value| value.start)
}
