//! The tree decoder: an LSTM whose state passes from a node to its first child and to its next
//! sibling. Training and decoding run the same layers, on gold choices and on its own.

use std::iter::zip;

use espalier_common::config::ModelConfig;
use espalier_torch_ext::{
    DeviceBatch, Dropout, Embedding, IndexBuffer, Init, Linear, Scope, SequenceLayout,
    cross_entropy, on_host, upload_indices,
};
use tch::{Kind, Tensor};

use super::labels::Labels;
use super::pointer::{Pointer, PointerBatch, TargetRows, Targets};
use super::step::{Choice, Step, Symbol};
use super::targets::{DecoderTargets, StepBatch, is_pointing};
use crate::encoder::{EncoderOutput, Widths};
use crate::softmax::choose;

pub(super) struct TreeDecoder {
    words: Linear,
    start: Linear,
    /// To the gates: from the labels of a step's parent and previous sibling, their anchors, and the state.
    labels: [Embedding; 2],
    anchors: Option<Linear>,
    recurrent: Linear,
    state_dropout: Dropout,
    pointer: Pointer,
    hidden: Linear,
    dropout: Dropout,
    output: Linear,
}

/// The LSTM's output and cell, each `[steps, hidden]`.
type State = [Tensor; 2];

impl TreeDecoder {
    pub fn new(scope: &Scope, config: &ModelConfig, widths: Widths, labels: usize) -> Self {
        let (frame, hidden) = (&config.frame, config.frame.hidden);
        let linear = |name, inputs, outputs| Linear::new(&scope.child(name), inputs, outputs);
        let table =
            |name| Embedding::new(&scope.child(name), 1 + labels, 4 * hidden, Init::Uniform(0.5));
        Self {
            words: linear("words", widths.state, hidden),
            start: linear("start", widths.summary(), 2 * hidden),
            labels: ["parents", "elders"].map(table),
            anchors: frame.anchors.then(|| linear("anchors", 2 * hidden, 4 * hidden)),
            recurrent: linear("recurrent", hidden, 4 * hidden),
            state_dropout: Dropout::new(&scope.child("state"), config.dropout),
            pointer: Pointer::new(&scope.child("pointer"), hidden, frame.anchors),
            hidden: linear("hidden", hidden * (1 + usize::from(frame.anchors)), hidden),
            dropout: Dropout::new(scope, config.dropout),
            output: linear("output", hidden, Symbol::Label(labels).index()),
        }
    }

    /// The losses of the symbols and of the pointers.
    pub fn compute_losses(
        &self,
        encoded: &EncoderOutput,
        summaries: &Tensor,
        targets: &DecoderTargets,
        batch: &DeviceBatch,
    ) -> [Tensor; 2] {
        let (words, mut state) = self.initialize(encoded, summaries);
        let split_levels = |steps: Tensor| steps.split_with_sizes(&targets.level_sizes, 0);
        let inputs = split_levels(self.embed_steps(&words, &targets.steps, batch));
        let outputs =
            zip(split_levels(batch.get(targets.steps.sources)), inputs).map(|(sources, inputs)| {
                state = self.run_cell(&state, &sources, &inputs);
                state[0].shallow_clone()
            });
        let outputs =
            Tensor::cat(&outputs.collect::<Vec<_>>(), 0).index_select(0, &batch.get(targets.order));
        let states = self.state_dropout.forward(&outputs, &targets.layout, batch);

        let logits = self.compute_symbol_logits(
            &words,
            &batch.get(targets.target_rows),
            &states,
            &targets.layout,
            batch,
        );
        let symbol_loss = cross_entropy(&logits, &batch.get(targets.symbols));
        if targets.pointing_steps.is_empty() {
            return [symbol_loss, Tensor::zeros([], (Kind::Float, states.device()))];
        }
        let states = states.index_select(0, &batch.get(targets.pointing_steps));
        let logits = self.pointer.compute_logits(&words, &states, &targets.pointer, batch);
        [symbol_loss, cross_entropy(&logits, &batch.get(targets.pointer_targets))]
    }

    /// Takes the best allowed choice at each step. Returns the levels, and each frame's log-probability.
    pub fn decode(
        &self,
        encoded: &EncoderOutput,
        targets: &[Targets],
        labels: &Labels,
    ) -> (Vec<Vec<Choice>>, Vec<f32>) {
        let (positions, device) = (encoded.positions, encoded.hidden_states.device());
        let rows = TargetRows { positions, targets };
        let (words, mut state) = self.initialize(encoded, &encoded.pool_sentences_for_inference());
        let mut nodes_left: Vec<_> =
            positions.lengths().map(|length| labels.node_limit(length - 2)).collect();
        let (mut levels, mut totals) = (Vec::new(), vec![0.0; targets.len()]);
        let mut steps = Step::roots(targets.len());
        while !steps.is_empty() {
            let pointers;
            (state, pointers) = self.run_level(&words, &state, &steps, rows);
            let target_rows =
                zip(&steps, &pointers).map(|(step, &(target, _))| rows.get(step.sentence, target));
            let batch = DeviceBatch::new(upload_indices(target_rows, device));
            let logits = on_host(&self.compute_symbol_logits(
                &words,
                &batch.indices,
                &state[0],
                positions,
                &batch,
            ));

            let mut level = Vec::new();
            let logits = logits.chunks(logits.len() / steps.len());
            for ((step, (target, pointer)), logits) in zip(zip(steps, pointers), logits) {
                let nodes_left = &mut nodes_left[step.sentence];
                let is_possible = |symbol| match symbol {
                    Symbol::End => true,
                    Symbol::Value => targets[step.sentence].word(target).is_some(),
                    Symbol::Label(_) => *nodes_left > 0,
                };
                let is_allowed = |index| {
                    is_possible(Symbol::at(index)) && labels.allow(&step, Symbol::at(index))
                };
                let (best, log_probability) =
                    choose(logits, is_allowed).expect("a root or an end is allowed");
                let symbol = Symbol::at(best);
                *nodes_left -= usize::from(matches!(symbol, Symbol::Label(_)));
                let has_pointer = is_pointing(symbol, self.anchors.is_some());
                totals[step.sentence] += log_probability + if has_pointer { pointer } else { 0.0 };
                level.push(Choice { step, symbol, target });
            }
            steps = Step::following(&level);
            levels.push(level);
        }
        (levels, totals)
    }

    /// Returns the state after `steps`, and each step's best target with its log-probability.
    fn run_level(
        &self,
        words: &Tensor,
        previous: &State,
        steps: &[Step],
        rows: TargetRows,
    ) -> (State, Vec<(usize, f32)>) {
        let mut buffer = IndexBuffer::default();
        let inputs = StepBatch::collate(steps, rows, &mut buffer);
        let pairs = PointerBatch::collate(steps, rows, &mut buffer);
        let batch = buffer.to_device(words.device());
        let state = self.run_cell(
            previous,
            &batch.get(inputs.sources),
            &self.embed_steps(words, &inputs, &batch),
        );
        let logits = on_host(&self.pointer.compute_logits(words, &state[0], &pairs, &batch));
        let choose_target = |(step, logits): (&Step, &[f32])| {
            let targets = &rows.targets[step.sentence];
            let is_allowed = |target| self.anchors.is_some() || targets.word(target).is_some();
            choose(&logits[..=targets.end()], is_allowed).unwrap_or((Targets::START, 0.0))
        };
        (state, zip(steps, logits.chunks(logits.len() / steps.len())).map(choose_target).collect())
    }

    /// Returns the words, `[positions, hidden]`, and each sentence's first state.
    fn initialize(&self, encoded: &EncoderOutput, summaries: &Tensor) -> (Tensor, State) {
        let start = self.start.forward(summaries).chunk(2, 1);
        (self.words.forward(&encoded.hidden_states), [start[0].tanh(), start[1].shallow_clone()])
    }

    /// `[steps, 4·hidden]`: what the gates get from the nodes that each step follows.
    fn embed_steps(&self, words: &Tensor, steps: &StepBatch, batch: &DeviceBatch) -> Tensor {
        let [parents, siblings] =
            [0, 1].map(|side| self.labels[side].forward(&batch.get(steps.labels[side])));
        let Some(anchors) = &self.anchors else { return parents + siblings };
        let anchor_words = words.index_select(0, &batch.get(steps.anchor_rows));
        parents + siblings + anchors.forward(&anchor_words.view([steps.sources.len() as i64, -1]))
    }

    fn run_cell(&self, previous: &State, sources: &Tensor, inputs: &Tensor) -> State {
        let [output, cell] = previous.each_ref().map(|part| part.index_select(0, sources));
        let gates = (self.recurrent.forward(&output) + inputs).chunk(4, 1);
        let cell = gates[0].sigmoid() * cell + gates[1].sigmoid() * gates[2].tanh();
        [gates[3].sigmoid() * cell.tanh(), cell]
    }

    /// `[steps, symbols]`. With anchors, a step sees the word that it points at.
    fn compute_symbol_logits(
        &self,
        words: &Tensor,
        target_rows: &Tensor,
        states: &Tensor,
        layout: &SequenceLayout,
        batch: &DeviceBatch,
    ) -> Tensor {
        let hidden = match self.anchors {
            Some(_) => {
                self.hidden.forward(&Tensor::cat(&[states, &words.index_select(0, target_rows)], 1))
            }
            None => self.hidden.forward(states),
        };
        self.output.compute_logits(&self.dropout.forward_after_relu(&hidden, layout, batch))
    }
}
