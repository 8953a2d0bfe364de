//! Operands: where they come from, their types, and sets of the registers that they name.

use std::ops::BitOrAssign;

/// The operand code of v0.
pub const FIRST_VGPR: u32 = 256;

/// Where an operand comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Source {
    #[default]
    Unused,
    Vgpr(u8),
    /// A place in the scalar file.
    Sgpr(u8),
    /// An inline constant or a literal, already widened for the operand's type.
    Constant(u64),
}

/// How an instruction reads or writes an operand. It decides the number of registers, the value of
/// constants, and what the modifiers and the denormal mode do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Type {
    #[default]
    None,
    B16,
    B32,
    F16,
    F32,
    Bf16,
    F16Pair,
    Bf16Pair,
    B64,
    /// Unlike `B64`, it sign-extends a literal.
    I64,
    F64,
}

impl Type {
    #[inline(always)]
    pub fn bits(self) -> u32 {
        match self {
            Self::None => 0,
            Self::B16 | Self::F16 | Self::Bf16 => 16,
            Self::B32 | Self::F32 | Self::F16Pair | Self::Bf16Pair => 32,
            Self::B64 | Self::I64 | Self::F64 => 64,
        }
    }

    #[inline(always)]
    pub fn is_wide(self) -> bool {
        matches!(self, Self::B64 | Self::I64 | Self::F64)
    }

    pub fn is_pair(self) -> bool {
        matches!(self, Self::F16Pair | Self::Bf16Pair)
    }

    pub fn registers(self) -> u32 {
        self.bits().div_ceil(32)
    }
}

/// The bits of a register that a 16-bit or wider result replaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Whole,
    Low,
    High,
}

impl Part {
    pub fn half(high: bool) -> Self {
        if high { Self::High } else { Self::Low }
    }

    #[inline(always)]
    pub fn mask(self) -> u32 {
        match self {
            Self::Whole => u32::MAX,
            Self::Low => 0xffff,
            Self::High => 0xffff_0000,
        }
    }

    #[inline(always)]
    pub fn shift(self) -> u32 {
        if self == Self::High { 16 } else { 0 }
    }
}

/// A set of registers, with a bit for each operand code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers([u64; 8]);

impl Registers {
    pub const ALL: Self = Self([u64::MAX; 8]);

    pub fn insert(&mut self, first: u32, count: u32) {
        (first..first + count).for_each(|code| self.0[code as usize / 64] |= 1 << (code % 64));
    }

    pub fn contains(&self, code: u32) -> bool {
        self.0[code as usize / 64] >> (code % 64) & 1 != 0
    }

    #[inline(always)]
    pub fn intersects(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).fold(0, |shared, (ours, theirs)| shared | ours & theirs) != 0
    }
}

impl BitOrAssign for Registers {
    #[inline(always)]
    fn bitor_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(ours, theirs)| *ours |= theirs);
    }
}
