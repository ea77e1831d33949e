//! Matrix products of fp32 operands, rounded as they are packed.
//!
//! libtorch's own product packs both factors on every call and compiles a kernel for every shape.
//! Here a weight is packed once, and the tiles come in few shapes whatever the batch.
#![allow(unsafe_code)]

use super::allocator::Scratch;
use super::memory::Matrix;
use super::pack::{LANES, Line, Side, pack};
use super::{lanes, threads};
use crate::Precision;
use crate::shim::Status;

const TILE_ROWS: usize = 96;
/// The rows of a large product's last band are split at a multiple of this.
const ROW_STEP: usize = 12;
const TILE_COLUMNS: usize = 64;
const TILE_LINES: usize = TILE_COLUMNS / LANES;
/// How many of a batch's rows are summed over at once in a weight's gradient.
const GRADIENT_DEPTH: usize = 384;

unsafe extern "C" {
    fn espalier_tile(
        bf16: bool,
        rows: usize,
        columns: usize,
        depth: usize,
        left: *const Line,
        left_stride: usize,
        right: *const Line,
        right_stride: usize,
        out: *mut f32,
        out_stride: usize,
        accumulate: bool,
    ) -> Status;
}

/// What a product is added to.
#[derive(Clone, Copy)]
pub(crate) enum Onto<'a> {
    Zero,
    Bias(&'a [f32]),
    Output,
}

/// The right factor of a product, in panels of [`TILE_COLUMNS`].
pub(crate) struct Packed {
    lines: Scratch<Line>,
    depth: usize,
    columns: usize,
    precision: Precision,
}

impl Packed {
    pub(crate) fn new(matrix: Matrix, precision: Precision) -> Self {
        let (depth, columns) = matrix.shape();
        let mut packed = Self { lines: Scratch::new(0), depth, columns, precision };
        let panel = packed.panel_lines();
        packed.lines = Scratch::new(columns.div_ceil(TILE_COLUMNS) * panel);
        threads::for_each(packed.lines.chunks_mut(panel).enumerate(), |(index, out)| {
            let range = index * TILE_COLUMNS..columns.min((index + 1) * TILE_COLUMNS);
            pack(matrix.narrow_columns(range), Side::Right, precision, out, TILE_LINES);
        });
        packed
    }

    /// `out = onto + left · self`
    pub(crate) fn multiply(&self, left: Matrix, onto: Onto, out: &mut [f32]) {
        let (rows, depth) = left.shape();
        assert_eq!((depth, out.len()), (self.depth, rows * self.columns));
        threads::for_each(out.chunks_mut(TILE_ROWS * self.columns).enumerate(), |(index, out)| {
            let first = index * TILE_ROWS;
            let last = rows.min(first + TILE_ROWS);
            // Odd rows go by themselves, so that few shapes of kernel get compiled.
            let odd =
                if rows > TILE_ROWS && !left.transposed { (last - first) % ROW_STEP } else { 0 };
            let (even_out, odd_out) = out.split_at_mut(out.len() - odd * self.columns);
            for (rows, out) in [(first..last - odd, even_out), (last - odd..last, odd_out)] {
                if !rows.is_empty() {
                    self.multiply_band(left.narrow(rows), onto, out);
                }
            }
        });
    }

    fn multiply_band(&self, left: Matrix, onto: Onto, out: &mut [f32]) {
        let (rows, width) = (left.shape().0, self.depth_in_lines());
        let left_stride = width * LANES * self.values_per_cell();
        // A transposed factor's depth is the size of a batch. Taking the zeros beyond it along
        // saves compiling a kernel for every size.
        let (packed_rows, depth) = match left.transposed {
            true => (rows.next_multiple_of(LANES), left_stride),
            false => (rows, self.depth.next_multiple_of(self.values_per_cell())),
        };
        let mut band = Scratch::new(packed_rows * width);
        pack(left, Side::Left, self.precision, &mut band, width);
        for (index, panel) in self.lines.chunks_exact(self.panel_lines()).enumerate() {
            let first = index * TILE_COLUMNS;
            // SAFETY: both factors hold `left_stride` values of depth, and `out` has `rows` rows.
            let status = unsafe {
                espalier_tile(
                    self.precision == Precision::Bf16,
                    rows,
                    TILE_COLUMNS.min(self.columns - first),
                    depth,
                    band.as_ptr(),
                    left_stride,
                    panel.as_ptr(),
                    TILE_COLUMNS,
                    out[first..].as_mut_ptr(),
                    self.columns,
                    matches!(onto, Onto::Output),
                )
            };
            status.check();
        }
        // Not beforehand: the kernel hides the cache misses of a first write, and a copy does not.
        if let Onto::Bias(bias) = onto {
            add_to_rows(out, bias);
        }
    }

    fn values_per_cell(&self) -> usize {
        if self.precision == Precision::Bf16 { 2 } else { 1 }
    }

    fn depth_in_lines(&self) -> usize {
        self.depth.div_ceil(LANES * self.values_per_cell())
    }

    fn panel_lines(&self) -> usize {
        self.depth_in_lines() * LANES * TILE_LINES
    }
}

#[multiversion::multiversion(targets = "simd")]
fn add_to_rows(out: &mut [f32], bias: &[f32]) {
    out.chunks_exact_mut(bias.len()).for_each(|row| lanes::add(row, bias));
}

/// `out += gradientsᵀ · inputs`, the gradient of a weight that mapped `inputs` to outputs.
pub(super) fn add_weight_gradient(
    gradients: Matrix,
    inputs: Matrix,
    precision: Precision,
    out: &mut [f32],
) {
    for first in (0..inputs.rows).step_by(GRADIENT_DEPTH) {
        let rows = first..inputs.rows.min(first + GRADIENT_DEPTH);
        let inputs = Packed::new(inputs.narrow(rows.clone()), precision);
        inputs.multiply(gradients.narrow(rows).transpose(), Onto::Output, out);
    }
}
