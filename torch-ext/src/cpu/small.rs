//! fp32 products of matrices so small that a call into libtorch would take longer than they do.

use std::iter::zip;

use super::memory::Matrix;
use super::pack::LANES;

/// Rows of the result that are summed at once, so that no sum waits for its own last step.
const ROWS: usize = 4;

/// Scratch space for some columns of a right factor.
#[derive(Default)]
pub(super) struct Small(Vec<[f32; LANES]>);

impl Small {
    /// Writes `left · right` to `out`, whose rows start `stride` apart.
    #[inline(always)]
    pub fn multiply(&mut self, left: Matrix, right: Matrix, out: &mut [f32], stride: usize) {
        let (rows, (depth, columns)) = (left.shape().0, right.shape());
        self.0.resize(depth, [0.0; LANES]);
        for column in (0..columns).step_by(LANES) {
            let width = LANES.min(columns - column);
            self.load(right.narrow_columns(column..column + width));
            for row in (0..rows).step_by(ROWS) {
                let sums = self.times(left, std::array::from_fn(|at| (row + at).min(rows - 1)));
                for (row, sums) in zip(row..rows, &sums) {
                    let out = &mut out[row * stride + column..][..width];
                    match out.first_chunk_mut() {
                        Some(whole) => *whole = *sums,
                        None => out.copy_from_slice(&sums[..width]),
                    }
                }
            }
        }
    }

    /// Lanes beyond the strip keep whatever they held.
    #[inline(always)]
    fn load(&mut self, strip: Matrix) {
        for row in 0..strip.rows {
            let values = strip.row(row);
            match values.first_chunk() {
                _ if strip.transposed => {
                    zip(&mut self.0, values).for_each(|(line, value)| line[row] = *value);
                }
                Some(whole) => self.0[row] = *whole,
                None => self.0[row][..values.len()].copy_from_slice(values),
            }
        }
    }

    #[inline(always)]
    fn times(&self, left: Matrix, rows: [usize; ROWS]) -> [[f32; LANES]; ROWS] {
        let mut sums = [[0.0; LANES]; ROWS];
        for (step, line) in self.0.iter().enumerate() {
            for (sums, row) in zip(&mut sums, rows) {
                let factor = left.at(row, step);
                for lane in 0..LANES {
                    sums[lane] = factor.mul_add(line[lane], sums[lane]);
                }
            }
        }
        sums
    }
}
