//! CPU tensors as slices.
#![allow(unsafe_code)]

use std::ops::Range;

use tch::{Device, Kind, Tensor};

/// A view of a row-major matrix, or of its transpose. `rows` and `columns` describe the storage.
#[derive(Clone, Copy)]
pub(crate) struct Matrix<'a> {
    values: &'a [f32],
    pub rows: usize,
    pub columns: usize,
    stride: usize,
    pub transposed: bool,
}

impl<'a> Matrix<'a> {
    pub fn new(values: &'a [f32], columns: usize) -> Self {
        Self { values, rows: values.len() / columns, columns, stride: columns, transposed: false }
    }

    /// Views a tensor `[rows, columns]`, which may be some of a wider one's columns.
    pub fn of(tensor: &'a Tensor) -> Self {
        let (rows, columns) = tensor.size2().expect("a matrix");
        let (stride, step) = tensor.stride2().expect("a matrix");
        assert!(step == 1 || columns == 1 || rows == 0, "a row's values are adjacent");
        let [rows, columns, stride] = [rows, columns, stride].map(|size| size as usize);
        let length = if rows == 0 { 0 } else { (rows - 1) * stride + columns };
        // SAFETY: the tensor keeps that many values alive.
        let values = unsafe { &*storage(tensor, length) };
        Self { values, rows, columns, stride, transposed: false }
    }

    pub fn transpose(self) -> Self {
        Self { transposed: !self.transposed, ..self }
    }

    /// Rows and columns as seen through the transposition.
    pub fn shape(self) -> (usize, usize) {
        if self.transposed { (self.columns, self.rows) } else { (self.rows, self.columns) }
    }

    /// Some rows, as seen through the transposition.
    pub fn narrow(self, range: Range<usize>) -> Self {
        let from = |start| self.values.get(start..).unwrap_or_default();
        if self.transposed {
            Self { values: from(range.start), columns: range.len(), ..self }
        } else {
            Self { values: from(range.start * self.stride), rows: range.len(), ..self }
        }
    }

    pub fn narrow_columns(self, range: Range<usize>) -> Self {
        self.transpose().narrow(range).transpose()
    }

    /// One value, as seen through the transposition.
    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> f32 {
        let (down, across) = if self.transposed { (1, self.stride) } else { (self.stride, 1) };
        self.values[row * down + column * across]
    }

    /// A row of the storage.
    #[inline(always)]
    pub fn row(self, row: usize) -> &'a [f32] {
        &self.values[row * self.stride..][..self.columns]
    }
}

/// The values of a contiguous tensor.
pub(crate) fn floats(tensor: &Tensor) -> &[f32] {
    assert!(tensor.is_contiguous());
    // SAFETY: the tensor keeps its values alive.
    unsafe { &*storage(tensor, tensor.numel()) }
}

/// The values of a contiguous index tensor.
pub(crate) fn get_indices(tensor: &Tensor) -> Vec<usize> {
    let indices = Vec::<i64>::try_from(tensor).expect("an index tensor has one dimension");
    indices.into_iter().map(|index| index as usize).collect()
}

/// A new matrix, every value of which `fill` must set.
pub(crate) fn filled(rows: usize, columns: usize, fill: impl FnOnce(&mut [f32])) -> Tensor {
    let tensor = Tensor::empty([rows as i64, columns as i64], (Kind::Float, Device::Cpu));
    // SAFETY: nothing else refers to the new tensor.
    fill(unsafe { &mut *storage(&tensor, rows * columns) });
    tensor
}

/// Lets `add` add to a parameter's gradient.
pub(crate) fn add_to_gradient(parameter: &Tensor, add: impl FnOnce(&mut [f32])) {
    let gradient = parameter.grad();
    assert!(gradient.is_contiguous());
    // SAFETY: backward functions run one at a time, and nothing reads an unfinished gradient.
    add(unsafe { &mut *storage(&gradient, gradient.numel()) });
}

/// Lets `change` write to contiguous tensors, no two of which may overlap.
pub(crate) fn overwrite<const N: usize>(
    tensors: [&Tensor; N],
    change: impl FnOnce([&mut [f32]; N]),
) {
    assert!(tensors.iter().all(|tensor| tensor.is_contiguous()));
    // SAFETY: the tensors keep their values alive, and no other thread holds a view of them.
    change(tensors.map(|tensor| unsafe { &mut *storage(tensor, tensor.numel()) }));
}

fn storage(tensor: &Tensor, length: usize) -> *mut [f32] {
    assert_eq!((tensor.device(), tensor.kind()), (Device::Cpu, Kind::Float));
    let start = if length == 0 { std::ptr::dangling_mut() } else { tensor.data_ptr().cast() };
    std::ptr::slice_from_raw_parts_mut(start, length)
}
