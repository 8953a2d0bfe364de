//! The instruction sets.

/// Which instructions a chip has, and how they are encoded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum InstructionSet {
    /// gfx110x.
    #[default]
    Rdna3,
    /// gfx115x, which adds scalar floating point to RDNA3.
    Rdna35,
    /// gfx120x.
    Rdna4,
}

impl InstructionSet {
    #[inline(always)]
    pub(super) fn is_rdna4(self) -> bool {
        self == Self::Rdna4
    }
}

/// All that decides what a piece of machine code means.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Dialect {
    pub set: InstructionSet,
    /// Some operands take half as many registers in a wave of 64 lanes.
    pub wave64: bool,
}
