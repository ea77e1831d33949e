//! Which chain may stand where.
//!
//! With `IN:` and `SL:` labels, an intent is at the root, and intents and slots alternate. Other
//! labels nest freely under a root seen in training: they all play the root's role.

use super::scores::{bounded, larger};
use super::{ChainId, LabelId};

/// The role of intents, which is the root's.
pub(super) const ROOT_ROLE: usize = 0;
const SLOT_ROLE: usize = 1;
pub(super) const ROLES: usize = 2;

/// All that validity needs to know of a chain.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Shape {
    /// The role of its top label.
    pub plays: usize,
    /// The role of the children that its bottom label admits.
    pub holds: usize,
}

/// The chains of one shape. Without edge scores, the best of them on a span can stand for them all.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Group {
    pub shape: Shape,
    pub chains: Vec<ChainId>,
    /// By chain: 0 for a member and minus infinity for the rest.
    mask: Vec<f32>,
}

impl Group {
    /// The best member's score in one span's `row`.
    pub fn best_score(&self, row: &[f32]) -> f32 {
        const LANES: usize = 16;
        let ((scores, last_scores), (masks, last_masks)) =
            (row.as_chunks::<LANES>(), self.mask.as_chunks::<LANES>());
        let mut lanes = [f32::NEG_INFINITY; LANES];
        for (scores, masks) in scores.iter().zip(masks) {
            lanes = std::array::from_fn(|lane| larger(lanes[lane], scores[lane] + masks[lane]));
        }
        let quarter: [f32; 4] = std::array::from_fn(|at| {
            larger(larger(lanes[at], lanes[at + 4]), larger(lanes[at + 8], lanes[at + 12]))
        });
        let last = last_scores.iter().zip(last_masks).map(|(score, mask)| score + mask);
        bounded(quarter.into_iter().chain(last).fold(f32::NEG_INFINITY, larger))
    }

    /// The member that has [`Self::best_score`].
    pub fn best_chain(&self, row: &[f32]) -> ChainId {
        let better = |best: ChainId, &chain: &ChainId| {
            if bounded(row[chain.index()]) > bounded(row[best.index()]) { chain } else { best }
        };
        self.chains.iter().fold(self.chains[0], better)
    }
}

/// The rules of a grammar. A chain that breaks them within itself is in no group.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Nesting {
    /// The chains that may cover a whole sentence.
    pub roots: Vec<Group>,
    /// The chains that may cover a part of one.
    pub inner: Vec<Group>,
}

impl Nesting {
    pub fn new(labels: &[String], chains: &[Vec<LabelId>], seen_roots: &[LabelId]) -> Self {
        let alternate = alternate(labels);
        let is_slot = |label: LabelId| alternate && labels[label.index()].starts_with("SL:");
        let role = |slot: bool| if slot { SLOT_ROLE } else { ROOT_ROLE };
        let mut nesting = Self::default();
        for (index, chain) in chains.iter().enumerate() {
            if alternate && chain.windows(2).any(|pair| is_slot(pair[0]) == is_slot(pair[1])) {
                continue;
            }
            let (top, bottom) = (chain[0], chain[chain.len() - 1]);
            let shape =
                Shape { plays: role(is_slot(top)), holds: role(alternate && !is_slot(bottom)) };
            join(&mut nesting.inner, shape, ChainId::new(index), chains.len());
            if if alternate { !is_slot(top) } else { seen_roots.contains(&top) } {
                join(&mut nesting.roots, shape, ChainId::new(index), chains.len());
            }
        }
        nesting
    }
}

pub(super) fn is_intent(label: &str) -> bool {
    label.starts_with("IN:")
}

fn alternate(labels: &[String]) -> bool {
    labels.iter().any(|label| is_intent(label))
        && labels.iter().all(|label| is_intent(label) || label.starts_with("SL:"))
}

fn join(groups: &mut Vec<Group>, shape: Shape, chain: ChainId, chains: usize) {
    let index = groups.iter().position(|group| group.shape == shape).unwrap_or_else(|| {
        groups.push(Group { shape, chains: Vec::new(), mask: vec![f32::NEG_INFINITY; chains] });
        groups.len() - 1
    });
    groups[index].chains.push(chain);
    groups[index].mask[chain.index()] = 0.0;
}
