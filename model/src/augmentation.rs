//! Slot swapping: a slot takes the subtree that the same slot, under the same parent, has elsewhere.

use std::borrow::Cow;

use espalier_common::limits::{MAX_DEPTH, MAX_WORDS};
use espalier_common::tree::{Child, Node, Role, Span, Tree};
use foldhash::HashMap;

#[derive(Clone, Copy)]
struct Slot<'a> {
    tree: &'a Tree,
    in_frame: bool,
    parent: &'a Node,
    node: &'a Node,
}

/// Slots can be swapped if these agree: whether the tree is a frame, the parent's label and the slot's.
type SlotKind<'a> = (bool, &'a str, &'a str);

/// Makes each epoch's trees from a corpus whose slots it indexes once.
pub struct Augmenter<'a> {
    trees: &'a [Tree],
    swap_fraction: f32,
    /// By tree. Empty if `swap_fraction` is 0.
    slots: Vec<Vec<Slot<'a>>>,
    donors: HashMap<SlotKind<'a>, Vec<Slot<'a>>>,
}

impl<'a> Augmenter<'a> {
    pub(crate) fn new(trees: &'a [Tree], swap_fraction: f32) -> Self {
        let slots: Vec<_> =
            if swap_fraction > 0.0 { trees.iter().map(slots).collect() } else { Vec::new() };
        let mut donors: HashMap<_, Vec<_>> = HashMap::default();
        for &slot in slots.iter().flatten() {
            donors.entry(slot.get_kind()).or_default().push(slot);
        }
        Self { trees, swap_fraction, slots, donors }
    }

    /// The corpus, with one slot swapped in about `swap_fraction` of its trees.
    pub fn augment(&self, seed: u64) -> Vec<Cow<'a, Tree>> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut swap_slot = |index: usize| {
            let slot =
                *rng.choice(self.slots.get(index)?).filter(|_| rng.f32() < self.swap_fraction)?;
            let tree = slot.replaced_with(*rng.choice(&self.donors[&slot.get_kind()])?);
            (tree.words.len() <= MAX_WORDS && tree.root.depth() <= MAX_DEPTH).then_some(tree)
        };
        self.trees
            .iter()
            .enumerate()
            .map(|(index, tree)| swap_slot(index).map_or(Cow::Borrowed(tree), Cow::Owned))
            .collect()
    }
}

/// In a span tree, a slot that has all its parent's words stays: swapping it could make a unary chain
/// that the corpus lacks. In a frame only values are swapped, and none that another covers in part.
fn slots(tree: &Tree) -> Vec<Slot<'_>> {
    let (parents, in_frame) = (tree.root.nodes(), !tree.is_span_tree());
    let pairs = parents.flat_map(|parent| parent.child_nodes().map(move |node| (parent, node)));
    let is_free = |&(parent, node): &(&Node, &Node)| match node.children[..] {
        [Child::Words(value)] if in_frame => tree
            .root
            .leaves()
            .all(|it| it == value || it.end <= value.start || value.end <= it.start),
        _ if in_frame || node.role() == Role::Intent => false,
        _ => node.span().is_some_and(|it| Some(it) != parent.span()),
    };
    pairs.filter(is_free).map(|(parent, node)| Slot { tree, in_frame, parent, node }).collect()
}

impl<'a> Slot<'a> {
    fn get_kind(self) -> SlotKind<'a> {
        (self.in_frame, &self.parent.label, &self.node.label)
    }

    fn replaced_with(self, donor: Slot) -> Tree {
        if self.in_frame {
            return self.with_value_of(donor);
        }
        let mut words = Vec::new();
        let root = self.copy(self.tree, &self.tree.root, Some(donor), &mut words);
        Tree { words, root }
    }

    /// The frame with other words for this value, wherever it stands.
    fn with_value_of(self, donor: Slot) -> Tree {
        let [old, new] = [self, donor].map(|slot| slot.node.span().expect("it holds a value"));
        let mut frame = self.tree.clone();
        frame.words.splice(old.range(), donor.tree.words[new.range()].iter().cloned());
        let moved = |edge: usize| if edge < old.end { edge } else { edge - old.len() + new.len() };
        frame.root.for_each_leaf_mut(&mut |it| *it = Span::new(moved(it.start), moved(it.end)));
        frame
    }

    /// Copies `node` of `tree`, appending its words, and with `donor` in this slot's place.
    fn copy(self, tree: &Tree, node: &Node, donor: Option<Slot>, words: &mut Vec<String>) -> Node {
        if let Some(donor) = donor.filter(|_| std::ptr::eq(node, self.node)) {
            return self.copy(donor.tree, donor.node, None, words);
        }
        let children = node.children.iter().map(|child| match child {
            Child::Node(child) => Child::Node(self.copy(tree, child, donor, words)),
            Child::Words(span) => {
                words.extend_from_slice(&tree.words[span.range()]);
                Child::Words(Span::new(words.len() - span.len(), words.len()))
            }
        });
        Node::new(&node.label, children.collect())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_slot_takes_only_subtrees_of_the_same_slot_and_parent() {
        let corpus = [
            "[IN:GO to [SL:PLACE work ] now ]",
            "[IN:GO [SL:PLACE [IN:HOME [SL:WHO Ann ] 's home ] ] please ]",
            "[IN:RAIN rain in [SL:PLACE Oslo ] ]",
            "[IN:GO [SL:PLACE school ] ]",
        ];
        let trees = corpus.map(|tree| tree.parse::<Tree>().unwrap());
        let swapped = (0..40).flat_map(|seed| Augmenter::new(&trees, 0.5).augment(seed));
        let swapped = swapped.inspect(|tree| assert!(tree.is_span_tree()));
        let new = [
            "[IN:GO to [SL:PLACE [IN:HOME [SL:WHO Ann ] 's home ] ] now ]",
            "[IN:GO [SL:PLACE work ] please ]",
        ];
        assert_eq!(
            swapped.map(|tree| tree.to_string()).collect::<BTreeSet<_>>(),
            corpus.into_iter().chain(new).map(str::to_owned).collect()
        );
    }
}
