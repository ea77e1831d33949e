//! The labels and unary chains of a corpus, and trees as lists of brackets.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::nesting::{Nesting, is_intent};
use crate::tree::{Child, Node, Span, Tree};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(u32);

        impl $name {
            pub fn new(index: usize) -> Self {
                Self(index as u32)
            }

            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}

id! {
    /// A place in [`Grammar::labels`].
    LabelId
}
id! {
    /// A place in [`Grammar::chains`].
    ChainId
}

/// All the nodes that cover exactly one span.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bracket {
    pub span: Span,
    pub chain: ChainId,
    /// The bottom label of the enclosing bracket. The root has none.
    pub parent: Option<LabelId>,
}

/// What a span parser can say: its labels, its unary chains, and how they may nest.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Inventory", into = "Inventory")]
pub struct Grammar {
    inventory: Inventory,
    label_ids: HashMap<String, LabelId>,
    chain_ids: HashMap<Vec<LabelId>, ChainId>,
    pub(super) nesting: Nesting,
}

/// The part of a grammar that is saved. The rest follows from it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Inventory {
    labels: Vec<String>,
    chains: Vec<Vec<LabelId>>,
    roots: Vec<LabelId>,
}

impl Grammar {
    /// Appends the labels, chains and roots that are new in these span trees, in the order met.
    /// Existing ids keep their meaning.
    pub fn extend<'a>(&mut self, trees: impl IntoIterator<Item = &'a Tree>) {
        for found in trees.into_iter().flat_map(unary_chains) {
            let chain: Vec<LabelId> =
                found.labels.iter().map(|label| self.add_label(label)).collect();
            if found.parent.is_none() && !self.inventory.roots.contains(&chain[0]) {
                self.inventory.roots.push(chain[0]);
            }
            self.add_chain(chain);
        }
        self.nesting = self.inventory.nesting();
        // If every chain with an intent broke the rules, a lone intent keeps a valid tree possible.
        if self.nesting.roots.is_empty()
            && let Some(intent) = self.labels().iter().position(|label| is_intent(label))
        {
            self.add_chain(vec![LabelId::new(intent)]);
            self.nesting = self.inventory.nesting();
        }
    }

    pub fn labels(&self) -> &[String] {
        &self.inventory.labels
    }

    /// Each chain's labels, from the top down.
    pub fn chains(&self) -> &[Vec<LabelId>] {
        &self.inventory.chains
    }

    /// The sets of chains that nest alike: those for a part of a sentence, then those for its root.
    pub fn chain_groups(&self) -> impl Iterator<Item = &[ChainId]> {
        self.nesting.inner.iter().chain(&self.nesting.roots).map(|group| &group.chains[..])
    }

    pub fn top(&self, chain: ChainId) -> LabelId {
        self.chains()[chain.index()][0]
    }

    pub fn bottom(&self, chain: ChainId) -> LabelId {
        let labels = &self.chains()[chain.index()];
        labels[labels.len() - 1]
    }

    /// A span tree's brackets, parents first. Empty nodes cover no span and are left out, as is a
    /// bracket whose chain or parent the grammar has not seen.
    pub fn brackets(&self, tree: &Tree) -> Vec<Bracket> {
        let id = |label: &str| self.label_ids.get(label).copied();
        let bracket = |found: UnaryChain| {
            let labels: Vec<LabelId> = found.labels.into_iter().map(id).collect::<Option<_>>()?;
            let parent = if let Some(parent) = found.parent { Some(id(parent)?) } else { None };
            Some(Bracket { span: found.span, chain: *self.chain_ids.get(&labels)?, parent })
        };
        unary_chains(tree).into_iter().filter_map(bracket).collect()
    }

    /// The tree of these brackets, which must nest under one that covers all the words.
    pub fn tree(&self, words: &[String], brackets: &[Bracket]) -> Tree {
        let mut sorted = brackets.to_vec();
        sorted.sort_unstable_by_key(|bracket| (bracket.span.start, Reverse(bracket.span.end)));
        let (root, mut rest) = sorted.split_first().expect("a tree has a root bracket");
        Tree { words: words.to_vec(), root: self.node(root, &mut rest) }
    }

    /// Builds `bracket`, taking its descendants from the front of `rest`.
    fn node(&self, bracket: &Bracket, rest: &mut &[Bracket]) -> Node {
        let words = |start, end| (start < end).then(|| Child::Words(Span::new(start, end)));
        let (mut children, mut at) = (Vec::new(), bracket.span.start);
        while let Some((child, later)) =
            rest.split_first().filter(|(next, _)| next.span.start < bracket.span.end)
        {
            *rest = later;
            children.extend(words(at, child.span.start));
            children.push(Child::Node(self.node(child, rest)));
            at = child.span.end;
        }
        children.extend(words(at, bracket.span.end));
        let name = |label: LabelId| self.labels()[label.index()].clone();
        let bottom = Node { label: name(self.bottom(bracket.chain)), children };
        let above = self.chains()[bracket.chain.index()].iter().rev().skip(1);
        above.fold(bottom, |below, &label| Node {
            label: name(label),
            children: vec![Child::Node(below)],
        })
    }

    fn add_label(&mut self, label: &str) -> LabelId {
        self.label_ids.get(label).copied().unwrap_or_else(|| {
            let id = LabelId::new(self.labels().len());
            self.inventory.labels.push(label.to_owned());
            self.label_ids.insert(label.to_owned(), id);
            id
        })
    }

    fn add_chain(&mut self, chain: Vec<LabelId>) {
        let chains = &mut self.inventory.chains;
        self.chain_ids.entry(chain).or_insert_with_key(|chain| {
            chains.push(chain.clone());
            ChainId::new(chains.len() - 1)
        });
    }
}

impl Inventory {
    fn nesting(&self) -> Nesting {
        Nesting::new(&self.labels, &self.chains, &self.roots)
    }
}

impl From<Grammar> for Inventory {
    fn from(grammar: Grammar) -> Self {
        grammar.inventory
    }
}

impl TryFrom<Inventory> for Grammar {
    type Error = &'static str;

    fn try_from(inventory: Inventory) -> Result<Self, Self::Error> {
        let known = |label: &LabelId| label.index() < inventory.labels.len();
        if !inventory.chains.iter().all(|chain| !chain.is_empty() && chain.iter().all(known)) {
            return Err("a chain is empty or has a label that the grammar lacks");
        }
        let nesting = inventory.nesting();
        if nesting.roots.is_empty() && !inventory.chains.is_empty() {
            return Err("no chain of the grammar can be a root");
        }
        let label_ids = inventory.labels.iter().cloned().zip((0..).map(LabelId)).collect();
        let chain_ids = inventory.chains.iter().cloned().zip((0..).map(ChainId)).collect();
        Ok(Self { inventory, label_ids, chain_ids, nesting })
    }
}

/// A bracket whose labels are still text.
struct UnaryChain<'a> {
    span: Span,
    labels: Vec<&'a str>,
    parent: Option<&'a str>,
}

fn unary_chains(tree: &Tree) -> Vec<UnaryChain<'_>> {
    /// Returns where `node` ends.
    fn visit<'a>(
        node: &'a Node,
        parent: Option<&'a str>,
        start: usize,
        found: &mut Vec<UnaryChain<'a>>,
    ) -> usize {
        let own = found.len();
        found.push(UnaryChain { span: Span::new(start, start), labels: vec![&node.label], parent });
        let end = node.children.iter().fold(start, |at, child| match child {
            Child::Node(child) => visit(child, Some(&node.label), at, found),
            Child::Words(words) => at + words.len(),
        });
        found[own].span.end = end;
        if start == end {
            found.truncate(own);
        } else if found.get(own + 1).is_some_and(|child| child.span == found[own].span) {
            let child = found.remove(own + 1);
            found[own].labels.extend(child.labels);
        }
        end
    }
    let mut found = Vec::new();
    visit(&tree.root, None, 0, &mut found);
    found
}
