//! The index buffer: every value that a forward pass takes from its batch, uploaded in one copy.

use std::iter::zip;
use std::ops::Range;

use tch::{Device, Kind, Tensor};

use crate::{SequenceLayout, cuda};

/// The target of a padding row, which a loss ignores.
pub const IGNORE_INDEX: i64 = -1;

/// The fields of a batch on the host. Their offsets depend on [`Self::shape`] alone, so a CUDA graph
/// that was captured for one buffer reads any other of that shape.
#[derive(Debug, Clone, Default)]
pub struct IndexBuffer {
    values: Vec<i64>,
    shape: Vec<usize>,
}

/// The location of one field in an [`IndexBuffer`].
#[derive(Debug, Clone, Copy)]
pub struct Field {
    offset: usize,
    length: usize,
}

/// An [`IndexBuffer`] on the device, as a forward pass sees it.
pub struct DeviceBatch<'a> {
    pub indices: Tensor,
    /// One seed for each sequence in training with dropout; otherwise empty.
    pub dropout_seeds: &'a [u64],
}

impl IndexBuffer {
    pub fn push(&mut self, indices: impl IntoIterator<Item = usize>) -> Field {
        self.push_padded(indices, 0, 0)
    }

    /// Appends `indices`, then `padding` until the field has `capacity` elements.
    pub fn push_padded(
        &mut self,
        indices: impl IntoIterator<Item = usize>,
        capacity: usize,
        padding: i64,
    ) -> Field {
        let offset = self.values.len();
        self.values.extend(indices.into_iter().map(|index| index as i64));
        self.values.resize(self.values.len().max(offset + capacity), padding);
        let length = self.values.len() - offset;
        self.shape.push(length);
        Field { offset, length }
    }

    /// Appends one index for each row of `layout`. `indices` has those of the sequences in order, and
    /// the other rows get `padding`.
    pub fn push_rows(
        &mut self,
        layout: &SequenceLayout,
        padding: i64,
        indices: impl IntoIterator<Item = usize>,
    ) -> Field {
        self.push_wide_rows(layout, 1, padding, indices)
    }

    /// Like [`Self::push_rows`], with `width` indices for each row.
    pub fn push_wide_rows(
        &mut self,
        layout: &SequenceLayout,
        width: usize,
        padding: i64,
        indices: impl IntoIterator<Item = usize>,
    ) -> Field {
        let field = self.push_padded([], layout.row_count() * width, padding);
        self.shape.extend(layout.padded_shape().into_iter().flatten());
        let (values, mut indices) = (self.get_mut(field), indices.into_iter());
        for rows in layout.ranges() {
            for (value, index) in
                zip(&mut values[rows.start * width..rows.end * width], &mut indices)
            {
                *value = index as i64;
            }
        }
        field
    }

    /// Appends fp32 values, two to an element, for [`DeviceBatch::get_floats`].
    pub fn push_floats(&mut self, floats: &[f32]) -> Field {
        let pack = |pair: &[f32]| {
            pair.iter().rfold(0, |bits, float| bits << 32 | float.to_bits() as usize)
        };
        Field { length: floats.len(), ..self.push(floats.chunks(2).map(pack)) }
    }

    pub fn get_mut(&mut self, field: Field) -> &mut [i64] {
        &mut self.values[field.range()]
    }

    /// The length of each field, and the padded shape of each layout.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Copies the buffer to a new tensor, without waiting for the work that is queued on `device`.
    pub fn upload(&self, device: Device) -> Tensor {
        cuda::upload(&self.values, device)
    }

    /// Like [`Self::upload`], into a tensor that it returned for a buffer of the same shape.
    pub fn upload_to(&self, indices: &Tensor) {
        cuda::upload_to(&self.values, indices);
    }

    /// Uploads the buffer for a pass without dropout.
    pub fn to_device(&self, device: Device) -> DeviceBatch<'static> {
        DeviceBatch::new(self.upload(device))
    }
}

/// A tensor of `indices` on `device`, for a pass that is not captured.
pub fn upload_indices(indices: impl IntoIterator<Item = usize>, device: Device) -> Tensor {
    let mut buffer = IndexBuffer::default();
    buffer.push(indices);
    buffer.upload(device)
}

impl Field {
    pub fn len(self) -> usize {
        self.length
    }

    pub fn is_empty(self) -> bool {
        self.length == 0
    }

    fn range(self) -> Range<usize> {
        self.offset..self.offset + self.length
    }
}

impl DeviceBatch<'_> {
    /// A batch without dropout.
    pub fn new(indices: Tensor) -> Self {
        Self { indices, dropout_seeds: &[] }
    }

    /// A flat view of `field`.
    pub fn get(&self, field: Field) -> Tensor {
        self.indices.narrow(0, field.offset as i64, field.length as i64)
    }

    /// A flat view of a field from [`IndexBuffer::push_floats`].
    pub fn get_floats(&self, field: Field) -> Tensor {
        self.indices.view_dtype(Kind::Float).narrow(0, 2 * field.offset as i64, field.length as i64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_round_trip_with_their_padding() {
        let mut buffer = IndexBuffer::default();
        let floats = buffer.push_floats(&[0.5, -2.0, 3.0]);
        let rows = buffer.push_rows(&SequenceLayout::new([1, 2], true), IGNORE_INDEX, [7, 8, 9]);
        let batch = buffer.to_device(Device::Cpu);
        assert_eq!(Vec::<f32>::try_from(batch.get_floats(floats)).unwrap(), [0.5, -2.0, 3.0]);
        let rows = Vec::<i64>::try_from(batch.get(rows)).unwrap();
        assert_eq!(rows, [7, -1, -1, -1, 8, 9, -1, -1]);
    }
}
