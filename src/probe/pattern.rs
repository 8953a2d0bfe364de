//! Test data that shows any byte that is wrong, misplaced or left over from before.

use std::hash::{BuildHasher, RandomState};

use crate::{Buffer, Result};

/// Large buffers are written and checked a piece at a time.
const PIECE_BYTES: usize = 8 << 20;
/// Odd, so that no two words of a pattern are equal.
const STRIDE: u64 = 0x9E37_79B9_7F4A_7C15;

#[derive(Clone, Copy)]
pub(crate) struct Pattern(u64);

impl Pattern {
    /// One that no memory holds yet, not even from an earlier process.
    pub fn fresh() -> Self {
        Self(RandomState::new().hash_one(()))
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
        let (mut words, mut found) = (Vec::new(), vec![0u8; buffer.len().min(PIECE_BYTES)]);
        for (at, len) in pieces(buffer) {
            buffer.read(at, &mut found[..len])?;
            if let Some(offset) = first_difference(&found[..len], self.piece(at, len, &mut words)) {
                return Ok(Some(at + offset));
            }
        }
        Ok(None)
    }

    /// `offset` is a multiple of 8.
    fn piece(self, offset: usize, len: usize, words: &mut Vec<u64>) -> &[u8] {
        let first = (offset / 8) as u64;
        let word = |index: u64| (first + index).wrapping_add(self.0).wrapping_mul(STRIDE);
        words.clear();
        words.extend((0..len.div_ceil(8) as u64).map(word));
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
    }
}
