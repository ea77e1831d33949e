//! Packing into pairs of bf16 values, with AVX-512.
#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::mem::transmute;

use super::memory::Matrix;
use super::pack::{LANES, Line, Side, arrange, has_bf16, values_from};

const NEXT_STRIP: usize = 128;

pub(super) fn pack(matrix: Matrix, side: Side, out: &mut [Line], width: usize) {
    assert!(has_bf16());
    // SAFETY: the CPU has the instructions.
    unsafe { pack_pairs(matrix, side, out, width) }
}

#[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
fn pack_pairs(matrix: Matrix, side: Side, out: &mut [Line], width: usize) {
    let load = |row, column| {
        let values = values_from(matrix, row, column);
        // A matrix is packed in narrow strips, across which the CPU sees no pattern to follow.
        _mm_prefetch::<_MM_HINT_T1>(values.as_ptr().wrapping_add(NEXT_STRIP).cast());
        // SAFETY: lanes beyond the slice are masked, and so not read.
        unsafe {
            match values.len() {
                0 => _mm512_setzero_ps(),
                some @ ..LANES => _mm512_maskz_loadu_ps((1 << some) - 1, values.as_ptr()),
                _ => _mm512_loadu_ps(values.as_ptr()),
            }
        }
    };
    // SAFETY: any 64 bytes are a valid vector of either type.
    let round = |low, high| unsafe { transmute::<_, __m512i>(_mm512_cvtne2ps_pbh(high, low)) };

    let depth_runs_along_rows = (side == Side::Left) != matrix.transposed;
    if depth_runs_along_rows {
        let pairs = |row, at| line(round(load(row, 2 * at), load(row, 2 * at + LANES)));
        arrange(matrix, out, width, pairs, |block| transpose(block));
    } else {
        let zip = vector(Line(std::array::from_fn(|at| (at | (at + LANES) << 16) as u32)));
        let pairs = |row, at| {
            line(_mm512_permutexvar_epi16(zip, round(load(2 * row, at), load(2 * row + 1, at))))
        };
        arrange(matrix, out, width, pairs, |block| transpose(block));
    }
}

/// Zipping the block's two halves together four times over transposes it.
#[inline]
#[target_feature(enable = "avx512f")]
fn transpose(mut block: [Line; LANES]) -> [Line; LANES] {
    const HALF: usize = LANES / 2;
    let zip = |from| Line(std::array::from_fn(|at| (from + at / 2 + at % 2 * LANES) as u32));
    let (low, high) = (vector(zip(0)), vector(zip(HALF)));
    for _ in 0..4 {
        let before = block;
        for row in 0..HALF {
            let (upper, lower) = (vector(before[row]), vector(before[row + HALF]));
            block[2 * row] = line(_mm512_permutex2var_epi32(upper, low, lower));
            block[2 * row + 1] = line(_mm512_permutex2var_epi32(upper, high, lower));
        }
    }
    block
}

#[inline(always)]
fn vector(line: Line) -> __m512i {
    // SAFETY: any 64 bytes are valid as either type.
    unsafe { transmute(line) }
}

#[inline(always)]
fn line(vector: __m512i) -> Line {
    // SAFETY: as above.
    unsafe { transmute(vector) }
}
