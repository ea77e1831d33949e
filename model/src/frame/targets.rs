//! The indices of the tree decoder: for all steps of a batch in training, and for one level at a time
//! in decoding.

use std::iter::zip;

use espalier_common::config::{FrameConfig, GlobalLoss};
use espalier_common::tree::{Node, Tree};
use espalier_torch_ext::{Field, IndexBuffer, SequenceLayout};

use super::labels::Labels;
use super::pointer::{PointerBatch, TargetRows, Targets};
use super::step::{self, Choice, EmittedNode, Step, Symbol};
use super::{find_targets, global};
use crate::encoder::collate_sentence_ends;
use crate::tagger::TagTargets;

pub(crate) struct FrameTargets {
    pub(super) tags: TagTargets,
    pub(super) sentence_ends: Field,
    pub(super) decoder: DecoderTargets,
    /// For the global loss.
    pub(super) label_weights: Option<Field>,
}

/// The inputs of some steps.
pub(super) struct StepBatch {
    /// The row of the previous level whose state each step continues.
    pub sources: Field,
    /// The embedding rows of each step's parent and previous sibling.
    pub labels: [Field; 2],
    /// `[steps, 2]`: the rows of the words that those two point at.
    pub anchor_rows: Field,
}

pub(super) struct DecoderTargets {
    /// Level by level.
    pub steps: StepBatch,
    pub level_sizes: Vec<i64>,
    /// The steps sentence by sentence, as dropout needs them. The fields below are in this order.
    pub order: Field,
    pub layout: SequenceLayout,
    pub target_rows: Field,
    pub symbols: Field,
    /// The steps that point, with their pointer's inputs and gold targets.
    pub pointing_steps: Field,
    pub pointer: PointerBatch,
    pub pointer_targets: Field,
}

impl FrameTargets {
    pub fn collate(
        config: &FrameConfig,
        labels: &Labels,
        trees: &[&Tree],
        positions: &SequenceLayout,
        buffer: &mut IndexBuffer,
    ) -> Self {
        let frames: Vec<Node> = trees.iter().map(|tree| tree.to_frame().root).collect();
        let values: Vec<_> = frames.iter().map(|frame| labels.values(frame)).collect();
        let targets: Vec<_> = zip(trees, &values)
            .map(|(tree, values)| find_targets(config, &tree.words, values))
            .collect();
        let levels = step::build_levels(&frames, labels, &targets);
        let has_global_loss = config.global_loss != GlobalLoss::None;
        Self {
            tags: TagTargets::collate(&values, positions, buffer),
            sentence_ends: collate_sentence_ends(positions, buffer),
            decoder: DecoderTargets::collate(
                &levels,
                TargetRows { positions, targets: &targets },
                config.anchors,
                buffer,
            ),
            label_weights: has_global_loss.then(|| {
                buffer.push_floats(&global::compute_label_weights(
                    config.global_loss,
                    labels,
                    &frames,
                ))
            }),
        }
    }
}

impl StepBatch {
    pub fn collate(steps: &[Step], rows: TargetRows, buffer: &mut IndexBuffer) -> Self {
        let get_neighbors = |step: &Step| [step.parent, step.previous_sibling];
        let get_label_row = |node: Option<EmittedNode>| node.map_or(0, |node| 1 + node.label);
        let anchor_rows = steps.iter().flat_map(|step| {
            get_neighbors(step).map(|node| {
                rows.get(step.sentence, node.map_or(Targets::START, |node| node.target))
            })
        });
        Self {
            sources: buffer.push(steps.iter().map(|step| step.source)),
            labels: [0, 1].map(|side| {
                buffer.push(steps.iter().map(|step| get_label_row(get_neighbors(step)[side])))
            }),
            anchor_rows: buffer.push(anchor_rows),
        }
    }
}

impl DecoderTargets {
    fn collate(
        levels: &[Vec<Choice>],
        rows: TargetRows,
        has_anchors: bool,
        buffer: &mut IndexBuffer,
    ) -> Self {
        let get_steps =
            |choices: &[Choice]| choices.iter().map(|choice| choice.step).collect::<Vec<_>>();
        let choices = levels.concat();
        let steps = StepBatch::collate(&get_steps(&choices), rows, buffer);
        let mut by_sentence = vec![Vec::new(); rows.targets.len()];
        choices
            .iter()
            .enumerate()
            .for_each(|(index, choice)| by_sentence[choice.step.sentence].push(index));
        let order = by_sentence.concat();
        let choices: Vec<_> = order.iter().map(|&index| choices[index]).collect();
        let pointing = choices
            .iter()
            .enumerate()
            .filter(|(_, choice)| is_pointing(choice.symbol, has_anchors));
        let (pointing_steps, pointing): (Vec<_>, Vec<Choice>) = pointing.unzip();
        Self {
            steps,
            level_sizes: levels.iter().map(|level| level.len() as i64).collect(),
            order: buffer.push(order),
            layout: by_sentence.iter().map(Vec::len).collect(),
            target_rows: buffer
                .push(choices.iter().map(|choice| rows.get(choice.step.sentence, choice.target))),
            symbols: buffer.push(choices.iter().map(|choice| choice.symbol.index())),
            pointing_steps: buffer.push(pointing_steps),
            pointer: PointerBatch::collate(&get_steps(&pointing), rows, buffer),
            pointer_targets: buffer.push(pointing.iter().map(|choice| choice.target)),
        }
    }
}

/// Without anchors, only a value points.
pub(super) fn is_pointing(symbol: Symbol, has_anchors: bool) -> bool {
    has_anchors || symbol == Symbol::Value
}
