//! Multi-head attention within each sequence.

use std::iter::repeat_n;

use tch::{Kind, Tensor};

use crate::{DeviceBatch, Dropout, Field, IndexBuffer, SequenceLayout, cpu, cuda};

/// The rows of a transformer's batch. When padded, several sequences share a line.
pub struct AttentionLayout {
    pub rows: SequenceLayout,
    /// When padded, each row's sequence. Padding attends to padding, so no softmax is empty.
    sequence_ids: Option<Field>,
}

/// Attention for one batch, shared by all layers.
pub struct SelfAttention<'a> {
    rows: &'a SequenceLayout,
    head_count: usize,
    /// When padded, `[lines, 1, line_length, line_length]`: 0 within a sequence, otherwise -inf.
    mask: Option<Tensor>,
}

impl AttentionLayout {
    pub fn collate(ragged: SequenceLayout, is_padded: bool, buffer: &mut IndexBuffer) -> Self {
        if !is_padded {
            return Self { rows: ragged, sequence_ids: None };
        }
        let rows = ragged.pack();
        let ids = rows.lengths().enumerate().flat_map(|(id, length)| repeat_n(id, length));
        Self { sequence_ids: Some(buffer.push_rows(&rows, -1, ids)), rows }
    }
}

impl<'a> SelfAttention<'a> {
    /// `kind` is the type of the activations.
    pub fn new(
        layout: &'a AttentionLayout,
        head_count: usize,
        kind: Kind,
        batch: &DeviceBatch,
    ) -> Self {
        let mask =
            layout.sequence_ids.zip(layout.rows.padded_shape()).map(|(ids, [line_count, _])| {
                cuda::disable_cudnn_attention();
                let ids = batch.get(ids).view([line_count as i64, 1, -1, 1]);
                ids.eq_tensor(&ids.transpose(2, 3)).to_kind(kind).log()
            });
        Self { rows: &layout.rows, head_count, mask }
    }

    /// A row of `inputs` holds its query, key and value: `[rows, 3·width]` to `[rows, width]`.
    pub fn forward(&self, inputs: &Tensor, dropout: &Dropout, batch: &DeviceBatch) -> Tensor {
        let Some(mask) = &self.mask else {
            let masks = dropout.create_masks(batch, self.rows);
            return cpu::attention::forward(inputs, self.head_count, masks, self.rows);
        };
        let (line_count, line_length) = (mask.size()[0], mask.size()[2]);
        let parts = inputs.view([line_count, line_length, 3, self.head_count as i64, -1]).unbind(2);
        let [query, key, value] = [0, 1, 2].map(|part| parts[part].transpose(1, 2));
        let rate = dropout.get_rate(batch).into();
        Tensor::scaled_dot_product_attention(
            &query,
            &key,
            &value,
            Some(mask),
            rate,
            false,
            None,
            false,
        )
        .transpose(1, 2)
        .reshape([line_count * line_length, -1])
    }
}
