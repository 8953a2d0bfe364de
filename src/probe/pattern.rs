//! Test data that shows any byte that is wrong, misplaced or left over from before.

use std::hash::{BuildHasher, RandomState};

use crate::{Buffer, Result};

/// Large buffers are written and checked a piece at a time.
const PIECE_BYTES: usize = 8 << 20;
/// Odd, so that no two words of a pattern are equal. kernels/check.h has the same.
const STRIDE: u64 = 0x9E37_79B9_7F4A_7C15;

#[derive(Clone, Copy)]
pub(crate) struct Pattern {
    /// The number of its first 64-bit word, in a sequence that all patterns share.
    pub first: u64,
    /// The bits that are inverted in every word.
    pub flip: u64,
}

/// How data differs from what it should be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Mismatch {
    /// Where the first wrong byte is.
    pub offset: u64,
    /// How many bytes are wrong.
    pub count: u64,
    /// What that first byte should be.
    pub expected: u8,
    /// What it is.
    pub found: u8,
}

impl Mismatch {
    /// `None` if the two are equal. They start at `offset`.
    pub(crate) fn between(expected: &[u8], found: &[u8], offset: usize) -> Option<Self> {
        let first = first_difference(expected, found)?;
        Some(Self {
            offset: (offset + first) as u64,
            count: expected.iter().zip(found).filter(|(a, b)| a != b).count() as u64,
            expected: expected[first],
            found: found[first],
        })
    }

    /// The earlier one's place and values, with the count of both.
    pub(crate) fn sum(earlier: Option<Self>, later: Option<Self>) -> Option<Self> {
        let add = |all: Self, more: Self| Self { count: all.count + more.count, ..all };
        earlier.into_iter().chain(later).reduce(add)
    }
}

impl std::fmt::Display for Mismatch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { offset, count, expected, found } = self;
        let (bytes, first) = if *count == 1 { ("byte", "") } else { ("bytes", " the first") };
        write!(f, "{count} wrong {bytes},{first} at offset {offset:#x}: ")?;
        write!(f, "{found:#04x} for {expected:#04x}")
    }
}

impl Pattern {
    /// One that no memory holds yet, not even from an earlier process.
    pub fn fresh() -> Self {
        Self { first: RandomState::new().hash_one(()), flip: 0 }
    }

    /// The part that starts at `offset`, which is a multiple of 8.
    pub fn after(self, offset: usize) -> Self {
        Self { first: self.first.wrapping_add(offset as u64 / 8), ..self }
    }

    pub fn bytes(self, len: usize) -> Vec<u8> {
        self.piece(0, len, &mut Vec::new()).to_vec()
    }

    pub fn write(self, buffer: &Buffer) -> Result<()> {
        let mut words = Vec::new();
        pieces(buffer).try_for_each(|(at, len)| buffer.write(at, self.piece(at, len, &mut words)))
    }

    /// The offset of the first byte of `buffer` that is not this pattern's.
    pub fn first_mismatch(self, buffer: &Buffer) -> Result<Option<usize>> {
        Ok(self.compare(buffer)?.map(|mismatch| mismatch.offset as usize))
    }

    pub fn compare(self, buffer: &Buffer) -> Result<Option<Mismatch>> {
        let (mut words, mut found) = (Vec::new(), vec![0u8; buffer.len().min(PIECE_BYTES)]);
        pieces(buffer).try_fold(None, |earlier, (at, len)| {
            buffer.read(at, &mut found[..len])?;
            let expected = self.piece(at, len, &mut words);
            Ok(Mismatch::sum(earlier, Mismatch::between(expected, &found[..len], at)))
        })
    }

    /// `offset` is a multiple of 8.
    fn piece(self, offset: usize, len: usize, words: &mut Vec<u64>) -> &[u8] {
        let mut product = self.after(offset).first.wrapping_mul(STRIDE);
        words.resize(len.div_ceil(8), 0);
        for word in words.iter_mut() {
            // The low bits of the product repeat every few words, and the high bits do not.
            *word = product ^ (product >> 32) ^ self.flip;
            product = product.wrapping_add(STRIDE);
        }
        &bytemuck::cast_slice(words)[..len]
    }
}

pub(crate) fn first_difference<T: PartialEq>(a: &[T], b: &[T]) -> Option<usize> {
    (a != b).then(|| a.iter().zip(b).take_while(|(a, b)| a == b).count())
}

fn pieces(buffer: &Buffer) -> impl Iterator<Item = (usize, usize)> {
    let total = buffer.len();
    (0..total).step_by(PIECE_BYTES).map(move |at| (at, PIECE_BYTES.min(total - at)))
}

#[cfg(all(test, feature = "sim"))]
mod tests {
    use super::*;
    use crate::{Device, Memory};

    #[test]
    fn one_wrong_byte_is_found_in_any_piece() {
        let len = PIECE_BYTES + 11;
        let buffer = Device::open("sim:0").unwrap().alloc(len, Memory::Host).unwrap();
        let pattern = Pattern::fresh();
        pattern.write(&buffer).unwrap();
        assert_eq!(pattern.first_mismatch(&buffer).unwrap(), None);
        assert!(Pattern::fresh().first_mismatch(&buffer).unwrap().is_some());
        for offset in [len - 1, PIECE_BYTES, 0] {
            buffer.write(offset, &[!pattern.bytes(len)[offset]]).unwrap();
            assert_eq!(pattern.first_mismatch(&buffer).unwrap(), Some(offset));
        }
        let expected = pattern.bytes(1)[0];
        let all = Mismatch { offset: 0, count: 3, expected, found: !expected };
        assert_eq!(pattern.compare(&buffer).unwrap(), Some(all));
    }
}
