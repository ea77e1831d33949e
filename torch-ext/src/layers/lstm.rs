//! One bidirectional LSTM layer. A sequence's states never depend on the rest of its batch.

use std::iter::repeat;

use tch::Tensor;

use crate::parameters::{ALIGNMENT, NEGATIVE_SLOT, WorkingWeight, ZERO_SLOT, pad_indices};
use crate::{DeviceBatch, Field, IndexBuffer, Init, Linear, Scope, SequenceLayout, Weight, cpu};

/// Input, forget, candidate and output.
const GATE_COUNT: i64 = 4;

pub struct BiLstm {
    /// Projects to the gates of both directions.
    input: Linear,
    recurrent: [Weight; 2],
    padded: Option<PaddedLstm>,
}

/// The rows of an LSTM's batch.
pub struct LstmLayout {
    pub rows: SequenceLayout,
    /// When padded, 1 for each padding row and otherwise 0.
    is_padding: Option<Field>,
}

impl LstmLayout {
    pub fn collate(rows: SequenceLayout, buffer: &mut IndexBuffer) -> Self {
        Self { is_padding: rows.is_padded().then(|| buffer.push_rows(&rows, 1, repeat(0))), rows }
    }
}

impl BiLstm {
    pub fn new(scope: &Scope, input_width: usize, hidden_size: usize) -> Self {
        let init = Init::fan_in(hidden_size);
        let input = Linear::with_init(
            &scope.child("input"),
            input_width,
            8 * hidden_size,
            init,
            Some(init),
        );
        let recurrent = ["ahead", "behind"].map(|direction| {
            scope.child(direction).register_parameter(
                "weight",
                &[4 * hidden_size, hidden_size],
                init,
            )
        });
        let sources = [&input.weight, input.get_bias(), &recurrent[0], &recurrent[1]];
        let padded =
            scope.is_padded().then(|| PaddedLstm::new(scope, sources, input_width, hidden_size));
        Self { input, recurrent, padded }
    }

    /// Returns `[rows, 2·hidden_size]`, the forward direction first.
    ///
    /// With `input_rows`, row `r` reads row `input_rows[r]` of `inputs`, so that the fused form
    /// projects a repeated input once. Only a ragged batch may have them.
    pub fn forward(
        &self,
        inputs: &Tensor,
        input_rows: Option<&Tensor>,
        layout: &LstmLayout,
        batch: &DeviceBatch,
    ) -> Tensor {
        if let (Some(padded), Some(is_padding), Some(shape)) =
            (&self.padded, layout.is_padding, layout.rows.padded_shape())
        {
            return padded.forward(inputs, &batch.get(is_padding), shape);
        }
        let input_rows =
            input_rows.map_or_else(|| (0..layout.rows.row_count()).collect(), cpu::get_indices);
        cpu::lstm::forward(&self.input.forward(inputs), input_rows, &self.recurrent, &layout.rows)
    }
}

/// cuDNN's dense LSTM. Its packed one takes the lengths from the host, and so cannot be replayed.
///
/// An extra input column closes the input gate on padding, so the reverse direction reaches a
/// sequence's last row with a state of exactly 0. Extra units with zero weights align the products.
struct PaddedLstm {
    /// In cuDNN's order: the input and recurrent matrices of each direction, then their biases.
    weights: WorkingWeight,
    hidden_size: i64,
    padded_input_width: i64,
    padded_hidden_size: i64,
}

impl PaddedLstm {
    /// `sources` are the input weight, its bias, and each direction's recurrent weight.
    fn new(scope: &Scope, sources: [&Weight; 4], input_width: usize, hidden_size: usize) -> Self {
        let padded_input_width = (input_width + 1).next_multiple_of(ALIGNMENT);
        let padded_hidden_size = hidden_size.next_multiple_of(ALIGNMENT);
        let weights = scope.register_arrangement(&sources, move |sources| {
            let pad_gates = |matrix: &Tensor, width| {
                let gates = matrix.view([GATE_COUNT, hidden_size as i64, -1]);
                pad_indices(
                    &pad_indices(&gates, 1, padded_hidden_size, ZERO_SLOT),
                    2,
                    width,
                    ZERO_SLOT,
                )
            };
            let (mut matrices, mut biases) = (Vec::new(), Vec::new());
            for direction in 0..2 {
                let input = pad_gates(&sources[0].chunk(2, 0)[direction], padded_input_width);
                let _ = input.get(0).select(1, input_width as i64).fill_(NEGATIVE_SLOT);
                matrices.extend([input, pad_gates(&sources[2 + direction], padded_hidden_size)]);
                let bias = pad_gates(&sources[1].chunk(2, 0)[direction], 1);
                biases.extend([bias.shallow_clone(), bias.full_like(ZERO_SLOT)]);
            }
            let parts: Vec<_> = matrices.iter().chain(&biases).map(|part| part.view(-1)).collect();
            Tensor::cat(&parts, 0)
        });
        let [hidden_size, padded_input_width, padded_hidden_size] =
            [hidden_size, padded_input_width, padded_hidden_size].map(|size| size as i64);
        Self { weights, hidden_size, padded_input_width, padded_hidden_size }
    }

    fn forward(&self, inputs: &Tensor, is_padding: &Tensor, shape: [usize; 2]) -> Tensor {
        let ([line_count, line_length], width) = (shape.map(|size| size as i64), inputs.size()[1]);
        let is_padding = is_padding.to_kind(inputs.kind()).view([-1, 1]);
        let columns = [inputs, &is_padding.expand([-1, self.padded_input_width - width], false)];
        let time_major =
            columns.map(|matrix| matrix.unflatten(0, [line_count, line_length]).transpose(0, 1));
        let state = inputs
            .new_zeros([2, line_count, self.padded_hidden_size], (inputs.kind(), inputs.device()));
        let is_training = self.weights.value.requires_grad();
        let (states, ..) = Tensor::cat(&time_major, 2).lstm(
            &[&state, &state],
            &self.split_weights().each_ref(),
            true,
            1,
            0.0,
            is_training,
            true,
            false,
        );
        let states = states.unflatten(2, [2, -1]).narrow(3, 0, self.hidden_size);
        states.transpose(0, 1).reshape([line_count * line_length, -1])
    }

    /// Views in libtorch's order: the two matrices and the two biases of each direction.
    fn split_weights(&self) -> [Tensor; 8] {
        let rows = GATE_COUNT * self.padded_hidden_size;
        let (input, recurrent) = (rows * self.padded_input_width, rows * self.padded_hidden_size);
        let sizes = [input, recurrent, input, recurrent, rows, rows, rows, rows];
        let parts = self.weights.read().split_with_sizes(sizes, 0);
        [0, 1, 4, 5, 2, 3, 6, 7].map(|index| match index {
            0..4 => parts[index].view([rows, -1]),
            _ => parts[index].shallow_clone(),
        })
    }
}
