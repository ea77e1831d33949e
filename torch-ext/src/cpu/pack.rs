//! Copies a factor of a product into the layout that the micro-kernels read.
//!
//! The unit is a 32-bit *cell*: one fp32 value, or two bf16 values that are neighbours along the
//! depth, the dimension that the product sums over.

use super::memory::Matrix;
use crate::Precision;

pub(super) const LANES: usize = 16;

/// One cache line of cells.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub(super) struct Line(pub [u32; LANES]);

/// Which factor a matrix is: the depth is the left one's columns and the right one's rows.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Left,
    Right,
}

/// Whether this CPU has instructions for bf16 products.
pub(crate) fn has_bf16() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx512bf16") && is_x86_feature_detected!("avx512bw");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Fills `out`, whose rows are `width` lines, with `matrix`'s cells, and zeros beyond them.
/// The number of rows is a multiple of [`LANES`] if the matrix is transposed.
pub(super) fn pack(
    matrix: Matrix,
    side: Side,
    precision: Precision,
    out: &mut [Line],
    width: usize,
) {
    match (precision, side) {
        #[cfg(target_arch = "x86_64")]
        (Precision::Bf16, _) => super::bf16::pack(matrix, side, out, width),
        _ => pack_fp32(matrix, out, width),
    }
}

#[multiversion::multiversion(targets = "simd")]
fn pack_fp32(matrix: Matrix, out: &mut [Line], width: usize) {
    let line = |row, column| {
        let values = values_from(matrix, row, column);
        match values.first_chunk() {
            Some(whole) => Line(whole.map(f32::to_bits)),
            None => Line(std::array::from_fn(|at| values.get(at).map_or(0, |x| x.to_bits()))),
        }
    };
    let transpose = |block: [Line; LANES]| {
        std::array::from_fn(|row| Line(std::array::from_fn(|column| block[column].0[row])))
    };
    arrange(matrix, out, width, line, transpose);
}

/// The stored values from there to the end of the row; none outside the matrix.
#[inline(always)]
pub(super) fn values_from<'a>(matrix: Matrix<'a>, row: usize, column: usize) -> &'a [f32] {
    if row < matrix.rows { matrix.row(row).get(column..).unwrap_or_default() } else { &[] }
}

/// Writes the lines that `line(row, column)` reads from the storage, transposing if need be.
#[inline(always)]
pub(super) fn arrange(
    matrix: Matrix,
    out: &mut [Line],
    width: usize,
    line: impl Fn(usize, usize) -> Line,
    transpose: impl Fn([Line; LANES]) -> [Line; LANES],
) {
    if !matrix.transposed {
        for (row, lines) in out.chunks_exact_mut(width).enumerate() {
            for (index, out) in lines.iter_mut().enumerate() {
                *out = line(row, index * LANES);
            }
        }
        return;
    }
    for index in 0..width {
        for (band, rows) in out.chunks_exact_mut(LANES * width).enumerate() {
            let mut block = [Line::default(); LANES];
            for (row, cells) in block.iter_mut().enumerate() {
                *cells = line(index * LANES + row, band * LANES);
            }
            for (row, cells) in transpose(block).iter().enumerate() {
                rows[row * width + index] = *cells;
            }
        }
    }
}
