//! Transposes a matrix in a core's cache, in squares whose rows are vectors of 16 bytes.

use crate::staging::tiles::Axis;

const VECTOR: usize = 16;
const LINE: usize = 64;

/// `columns` is contiguous in `from`, and `rows` in `to`. `SIDE` elements make a vector.
pub(super) fn transpose<const SIDE: usize>(rows: Axis, columns: Axis, from: &[u8], to: &mut [u8]) {
    let element = VECTOR / SIDE;
    let (whole_rows, whole_columns) = (rows.length / SIDE * SIDE, columns.length / SIDE * SIDE);
    // Rows that are a power of two apart evict each other, so each line is used up at once.
    for first in (0..whole_columns).step_by(LINE / element) {
        for row in (0..whole_rows).step_by(SIDE) {
            for column in (first..whole_columns.min(first + LINE / element)).step_by(SIDE) {
                let from = &from[row * rows.source + column * element..];
                let to = &mut to[column * columns.target + row * element..];
                square::<SIDE>(from, rows.source, to, columns.target);
            }
        }
    }
    let mut copy = |row: usize, column: usize| {
        let from = &from[row * rows.source + column * element..][..element];
        to[column * columns.target + row * element..][..element].copy_from_slice(from);
    };
    for row in whole_rows..rows.length {
        (0..whole_columns).for_each(|column| copy(row, column));
    }
    for column in whole_columns..columns.length {
        (0..rows.length).for_each(|row| copy(row, column));
    }
}

/// Interleaving the upper half of the rows with the lower, log₂ `SIDE` times over, transposes them.
#[inline(always)]
fn square<const SIDE: usize>(from: &[u8], from_pitch: usize, to: &mut [u8], to_pitch: usize) {
    let mut rows = [[0; VECTOR]; SIDE];
    for (index, row) in rows.iter_mut().enumerate() {
        row.copy_from_slice(&from[index * from_pitch..][..VECTOR]);
    }
    for _ in 0..SIDE.ilog2() {
        let before = rows;
        for index in 0..SIDE / 2 {
            [rows[2 * index], rows[2 * index + 1]] =
                interleave::<SIDE>(before[index], before[index + SIDE / 2]);
        }
    }
    for (index, row) in rows.iter().enumerate() {
        to[index * to_pitch..][..VECTOR].copy_from_slice(row);
    }
}

/// The elements of `a` and `b` in turn.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn interleave<const SIDE: usize>(a: [u8; VECTOR], b: [u8; VECTOR]) -> [[u8; VECTOR]; 2] {
    use std::arch::x86_64::*;
    let (a, b) = (bytemuck::cast(a), bytemuck::cast(b));
    // SAFETY: every such CPU has SSE2.
    bytemuck::cast(unsafe {
        match VECTOR / SIDE {
            1 => [_mm_unpacklo_epi8(a, b), _mm_unpackhi_epi8(a, b)],
            2 => [_mm_unpacklo_epi16(a, b), _mm_unpackhi_epi16(a, b)],
            4 => [_mm_unpacklo_epi32(a, b), _mm_unpackhi_epi32(a, b)],
            _ => [_mm_unpacklo_epi64(a, b), _mm_unpackhi_epi64(a, b)],
        }
    })
}

#[cfg(not(target_arch = "x86_64"))]
use interleave_anywhere as interleave;

#[cfg(any(test, not(target_arch = "x86_64")))]
#[inline(always)]
fn interleave_anywhere<const SIDE: usize>(a: [u8; VECTOR], b: [u8; VECTOR]) -> [[u8; VECTOR]; 2] {
    let element = VECTOR / SIDE;
    let byte = |at: usize| [a, b][at / element % 2][at / (2 * element) * element + at % element];
    [0, VECTOR].map(|start| std::array::from_fn(|at| byte(start + at)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_processors_interleave_the_same_way() {
        let [a, b] = [0, 100].map(|first| std::array::from_fn(|at| first + at as u8));
        assert_eq!(interleave_anywhere::<8>(a, b)[1][..6], [8, 9, 108, 109, 10, 11]);
        assert_eq!(interleave_anywhere::<16>(a, b), interleave::<16>(a, b));
        assert_eq!(interleave_anywhere::<8>(a, b), interleave::<8>(a, b));
        assert_eq!(interleave_anywhere::<4>(a, b), interleave::<4>(a, b));
        assert_eq!(interleave_anywhere::<2>(a, b), interleave::<2>(a, b));
    }
}
