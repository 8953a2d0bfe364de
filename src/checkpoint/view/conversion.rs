//! What is left to do to stored elements: PyTorch saves a conjugated or negated view as its
//! original with a flag, and in the byte order of the machine that saves it.

use crate::checkpoint::Dtype;

const SIGN: u8 = 0x80;

#[derive(Clone, Copy, Debug)]
pub(in crate::checkpoint) struct Conversion {
    /// The size of a number, or of one part of a complex one.
    part_bytes: usize,
    swap: bool,
    /// Whether to negate the even parts and the odd ones: the real and the imaginary.
    negate: [bool; 2],
    is_integer: bool,
}

impl Conversion {
    /// `None` if the stored bytes are right as they are.
    pub fn new(dtype: Dtype, big_endian: bool, conjugate: bool, negate: bool) -> Option<Self> {
        use Dtype::*;
        let is_complex = matches!(dtype, Bc32 | C32 | C64 | C128);
        let part_bytes = dtype.bits().div_ceil(8) / if is_complex { 2 } else { 1 };
        let swap = big_endian && part_bytes > 1;
        let negate = [negate, negate != (conjugate && is_complex)];
        let is_integer = matches!(dtype, Bool | U8 | U16 | U32 | U64 | I8 | I16 | I32 | I64);
        (swap || negate.contains(&true)).then_some(Self { part_bytes, swap, negate, is_integer })
    }

    pub(super) fn apply(self, elements: &mut [u8]) {
        match self.part_bytes {
            1 => self.apply_to::<1>(elements),
            2 => self.apply_to::<2>(elements),
            4 => self.apply_to::<4>(elements),
            _ => self.apply_to::<8>(elements),
        }
    }

    fn apply_to<const BYTES: usize>(self, elements: &mut [u8]) {
        let (parts, _) = elements.as_chunks_mut::<BYTES>();
        for (index, part) in parts.iter_mut().enumerate() {
            if self.swap {
                part.reverse();
            }
            if self.negate[index % 2] && self.is_integer {
                let mut word = [0; 8];
                word[..BYTES].copy_from_slice(part);
                part.copy_from_slice(
                    &u64::from_le_bytes(word).wrapping_neg().to_le_bytes()[..BYTES],
                );
            } else if self.negate[index % 2] {
                part[BYTES - 1] ^= SIGN;
            }
        }
    }
}
