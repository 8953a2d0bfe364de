//! The registers of one wave.

use std::ops::{Deref, DerefMut};

use super::float::Mode;
use super::operand::Source;
use crate::sim::bits::{bit, join};

/// Lanes that execute together. A wave64 runs as two such halves, as it does on the hardware.
pub const LANES: usize = 32;

/// One vector register of one half.
#[derive(Clone, Copy, Debug, Default)]
#[repr(align(64))]
pub struct Row(pub [u32; LANES]);

impl Row {
    #[inline(always)]
    pub fn from_fn(value: impl FnMut(usize) -> u32) -> Self {
        Self(per_lane(value))
    }

    /// Takes the bits `part` of the `lanes` from `new`.
    #[inline(always)]
    pub fn merge(&mut self, new: &Self, lanes: u32, part: u32) {
        if lanes & part == u32::MAX {
            *self = *new;
            return;
        }
        *self = Self::from_fn(|lane| {
            let taken = if has_lane(lanes, lane) { part } else { 0 };
            self[lane] & !taken | new[lane] & taken
        });
    }
}

impl Deref for Row {
    type Target = [u32; LANES];

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Row {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

/// `array::from_fn`, but sure to be inlined, and so compiled for the caller's vector unit.
#[inline(always)]
pub fn per_lane<T: Copy + Default>(mut value: impl FnMut(usize) -> T) -> [T; LANES] {
    let mut values = [T::default(); LANES];
    for (lane, slot) in values.iter_mut().enumerate() {
        *slot = value(lane);
    }
    values
}

/// The bit of each lane. The compiler vectorises a loop over this table, but not one of shifts.
static LANE_BITS: Row = {
    let (mut bits, mut lane) = ([0; LANES], 0);
    while lane < LANES {
        bits[lane] = 1 << lane;
        lane += 1;
    }
    Row(bits)
};

/// The lanes for which `test` holds.
#[inline(always)]
pub fn lanes_where(mut test: impl FnMut(usize) -> bool) -> u32 {
    let mut lanes = 0;
    for (lane, bit) in LANE_BITS.iter().enumerate() {
        lanes |= bit & u32::from(test(lane)).wrapping_neg();
    }
    lanes
}

#[inline(always)]
pub fn has_lane(lanes: u32, lane: usize) -> bool {
    lanes & LANE_BITS[lane] != 0
}

/// Visits the lanes of a mask in rising order.
#[inline(always)]
pub fn each_lane(mut lanes: u32, mut visit: impl FnMut(usize)) {
    if lanes == u32::MAX {
        for lane in 0..LANES {
            visit(lane);
        }
        return;
    }
    while lanes != 0 {
        visit(lanes.trailing_zeros() as usize % LANES);
        lanes &= lanes - 1;
    }
}

/// Places in the scalar file. Up to 127 they are the operand codes of §4.1. The rest holds what
/// else a scalar operand can name, so that reading one never needs a special case.
pub mod sgpr {
    pub const VCC: u8 = 106;
    pub const FIRST_TTMP: u8 = 108;
    pub const NULL: u8 = 124;
    pub const M0: u8 = 125;
    pub const EXEC: u8 = 126;
    /// Sixteen dwords that take what is written to `null`.
    pub const DISCARD: u8 = 128;
    /// Four pairs: shared base and limit, private base and limit.
    pub const APERTURES: u8 = 144;
    pub const SCC: u8 = 152;
    /// A pair that is never written.
    pub const ZEROS: u8 = 154;
}

/// One wave. A new one inherits the registers of the wave before it, as on the hardware.
pub struct Wave {
    /// Its number in its work-group.
    pub index: u32,
    pub pc: u64,
    pub mode: Mode,
    pub trap_status: u32,
    pub wave64: bool,
    /// Which of the chip's wave slots it occupies; this decides where its scratch is.
    pub slot: u32,
    pub sgprs: [u32; 256],
    /// The vector registers of each half, and one more for [`Self::vgpr_pair`].
    pub vgprs: [Vec<Row>; 2],
}

impl Default for Wave {
    fn default() -> Self {
        Self {
            index: 0,
            pc: 0,
            mode: Mode::default(),
            trap_status: 0,
            wave64: false,
            slot: 0,
            sgprs: [0; 256],
            vgprs: Default::default(),
        }
    }
}

impl Wave {
    #[inline(always)]
    pub fn halves(&self) -> usize {
        1 + usize::from(self.wave64)
    }

    #[inline(always)]
    pub fn sgpr(&self, index: u8) -> u32 {
        self.sgprs[usize::from(index)]
    }

    #[inline(always)]
    pub fn sgpr_pair(&self, index: u8) -> u64 {
        join(self.sgpr(index), self.sgpr(index.wrapping_add(1)))
    }

    /// Writes one register, or a pair if `wide`.
    #[inline(always)]
    pub fn set_sgpr(&mut self, index: u8, value: u64, wide: bool) {
        self.sgprs[usize::from(index)] = value as u32;
        if wide {
            self.sgprs[usize::from(index.wrapping_add(1))] = (value >> 32) as u32;
        }
    }

    /// The value of a source that is the same in all lanes, zero-extended unless it is `wide`.
    #[inline(always)]
    pub fn scalar(&self, source: Source, wide: bool) -> u64 {
        match source {
            Source::Sgpr(index) if wide => self.sgpr_pair(index),
            Source::Sgpr(index) => self.sgpr(index).into(),
            Source::Constant(value) => value,
            Source::Vgpr(_) | Source::Unused => 0,
        }
    }

    /// A mask with a bit for each lane of the wave.
    #[inline(always)]
    pub fn mask(&self, index: u8) -> u64 {
        self.scalar(Source::Sgpr(index), self.wave64)
    }

    /// The lanes of `half` that execute.
    #[inline(always)]
    pub fn active(&self, half: usize) -> u32 {
        self.sgprs[usize::from(sgpr::EXEC) + half % 2]
    }

    #[inline(always)]
    pub fn scc(&self) -> bool {
        bit(self.sgpr(sgpr::SCC), 0)
    }

    #[inline(always)]
    pub fn set_scc(&mut self, value: bool) {
        self.set_sgpr(sgpr::SCC, value.into(), false);
    }

    #[inline(always)]
    pub fn vgpr(&self, half: usize, index: u8) -> &Row {
        &self.vgprs[half % 2][usize::from(index)]
    }

    #[inline(always)]
    pub fn vgpr_mut(&mut self, half: usize, index: u8) -> &mut Row {
        &mut self.vgprs[half % 2][usize::from(index)]
    }

    /// A register and the next, which always exists so that an operand's width need not be known.
    #[inline(always)]
    pub fn vgpr_pair(&self, half: usize, first: u8) -> &[Row; 2] {
        &self.vgprs[half % 2][usize::from(first)..][..2].as_chunks().0[0]
    }

    /// Gives the wave `count` vector registers. They keep what they held.
    pub fn allocate_vgprs(&mut self, count: u16) {
        for half in 0..self.halves() {
            self.vgprs[half].resize(usize::from(count) + 1, Row::default());
        }
    }

    pub fn has_vgpr(&self, index: u8) -> bool {
        usize::from(index) + 1 < self.vgprs[0].len()
    }

    /// The vector registers from `first` on.
    #[inline(always)]
    pub fn vgprs_from(&self, half: usize, first: u8) -> &[Row] {
        &self.vgprs[half % 2][usize::from(first)..]
    }
}

/// Where a wave keeps register `index` of an operand that takes `count` registers in a wave32: the
/// half, and the register's distance from the operand's first. In RDNA4's matrices and transposing
/// loads, the upper lanes of a wave64 take over the upper registers (RDNA4 §7.12.2).
#[inline(always)]
pub fn folded(index: usize, count: usize, wave64: bool) -> (usize, u8) {
    let each = if wave64 { count.div_ceil(2) } else { count };
    (index / each, (index % each) as u8)
}
