//! The pointer network: `g(h ⊙ e)` scores a word's state `e` for a step's state `h`.

use espalier_torch_ext::{
    DeviceBatch, Embedding, Field, IndexBuffer, Init, Linear, Scope, SequenceLayout, gelu,
};
use tch::Tensor;

use super::step::{EmittedNode, Step};

/// Targets further than this from an anchor count as this far.
const REACH: usize = 8;
/// One for each distance, and one for a step that has no such anchor.
const DISTANCES: usize = 2 * REACH + 2;

/// The positions of one sentence that may be pointed at, in rising order: its start, some words,
/// and its end.
pub(super) struct Targets(Vec<usize>);

impl Targets {
    pub const START: usize = 0;

    pub fn new(words: impl Iterator<Item = usize>, length: usize) -> Self {
        let mut positions: Vec<_> = words.map(|word| word + 1).chain([0, length + 1]).collect();
        positions.sort_unstable();
        positions.dedup();
        Self(positions)
    }

    pub fn end(&self) -> usize {
        self.0.len() - 1
    }

    pub fn at_word(&self, word: usize) -> usize {
        self.0.partition_point(|&position| position <= word)
    }

    pub fn word(&self, target: usize) -> Option<usize> {
        (Self::START < target && target < self.end()).then(|| self.0[target] - 1)
    }
}

/// Maps the targets of a batch's sentences to their position rows.
#[derive(Clone, Copy)]
pub(super) struct TargetRows<'a> {
    pub positions: &'a SequenceLayout,
    pub targets: &'a [Targets],
}

impl TargetRows<'_> {
    pub fn get(self, sentence: usize, target: usize) -> usize {
        self.positions.range(sentence).start + self.targets[sentence].0[target]
    }
}

/// One row for each pair of a step and a target of its sentence.
pub(super) struct PointerBatch {
    step_indices: Field,
    target_rows: Field,
    /// The embedding rows for the distances from the parent and from the previous sibling.
    distances: [Field; 2],
    /// Each pair's offset in the logits, `[steps, max_target_count]`.
    logit_offsets: Field,
    max_target_count: usize,
}

impl PointerBatch {
    pub fn collate(steps: &[Step], rows: TargetRows, buffer: &mut IndexBuffer) -> Self {
        let count_targets = |step: &Step| rows.targets[step.sentence].0.len();
        let max_target_count = steps.iter().map(count_targets).max().unwrap_or(0);
        let pairs = || {
            steps.iter().enumerate().flat_map(|(index, step)| {
                (0..count_targets(step)).map(move |target| (index, step, target))
            })
        };
        Self {
            step_indices: buffer.push(pairs().map(|(index, ..)| index)),
            target_rows: buffer
                .push(pairs().map(|(_, step, target)| rows.get(step.sentence, target))),
            distances: [
                buffer.push(pairs().map(|(_, step, target)| distance(step.parent, target))),
                buffer
                    .push(pairs().map(|(_, step, target)| distance(step.previous_sibling, target))),
            ],
            logit_offsets: buffer
                .push(pairs().map(|(index, _, target)| index * max_target_count + target)),
            max_target_count,
        }
    }
}

pub(super) struct Pointer {
    query: Linear,
    hidden: Linear,
    /// By how far a target lies from the anchor of the step's parent and from that of its previous sibling.
    distances: Option<[Embedding; 2]>,
    output: Linear,
}

impl Pointer {
    pub fn new(scope: &Scope, hidden: usize, anchors: bool) -> Self {
        let table =
            |name| Embedding::new(&scope.child(name), DISTANCES, hidden, Init::Uniform(0.3));
        Self {
            query: Linear::new(&scope.child("query"), hidden, hidden),
            hidden: Linear::new(&scope.child("hidden"), hidden, hidden),
            distances: anchors.then(|| ["from_parent", "from_elder"].map(table)),
            output: Linear::with_init(
                &scope.child("output"),
                hidden,
                1,
                Init::fan_in(hidden),
                None,
            ),
        }
    }

    /// `[steps, targets]`, from `words`, `[positions, hidden]`, and `states`, `[steps, hidden]`. Short
    /// rows end in minus infinity.
    pub fn compute_logits(
        &self,
        words: &Tensor,
        states: &Tensor,
        pairs: &PointerBatch,
        batch: &DeviceBatch,
    ) -> Tensor {
        let queries = self.query.forward(states).index_select(0, &batch.get(pairs.step_indices));
        let mut hidden =
            self.hidden.forward(&(queries * words.index_select(0, &batch.get(pairs.target_rows))));
        for (embeddings, distances) in self.distances.iter().flatten().zip(pairs.distances) {
            hidden += embeddings.forward(&batch.get(distances));
        }
        // A ReLU that is on for all of a step's targets gets a gradient of mere rounding error, which
        // Adam would blow up into steps that differ with the number of ranks.
        let logits = self.output.compute_logits(&gelu(&hidden));
        let shape = [states.size()[0] * pairs.max_target_count as i64, 1];
        Tensor::full(shape, f64::NEG_INFINITY, (logits.kind(), logits.device()))
            .index_copy(0, &batch.get(pairs.logit_offsets), &logits)
            .view([-1, pairs.max_target_count as i64])
    }
}

fn distance(anchor: Option<EmittedNode>, target: usize) -> usize {
    anchor.map_or(DISTANCES - 1, |it| (target + REACH).saturating_sub(it.target).min(2 * REACH))
}
