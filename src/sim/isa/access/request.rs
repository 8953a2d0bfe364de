//! One access by the lanes of half a wave, whichever address space serves it.

use super::atomic::{Denormals, Function, Update};
use crate::sim::bits::join;
use crate::sim::isa::float::Mode;
use crate::sim::isa::stop::{Cause, Fault};
use crate::sim::isa::wave::Row;

/// What each lane loaded, zero-extended, or what its atomic found.
pub type Loaded = [Row; 4];

#[derive(Clone, Copy)]
pub enum Action<'a> {
    Load,
    /// Stores from the first of these registers on.
    Store(&'a [Row]),
    Atomic(AtomicAction<'a>),
}

#[derive(Clone, Copy)]
pub struct AtomicAction<'a> {
    pub function: Function,
    pub data: &'a [Row],
    pub second: &'a [Row],
    pub mode: Mode,
    pub denormals: Denormals,
}

impl AtomicAction<'_> {
    /// What `lane` stores in place of `old`.
    pub fn apply(&self, old: u64, lane: usize, wide: bool, in_lds: bool) -> u64 {
        let operand = |rows: &[Row]| join(rows[0][lane], if wide { rows[1][lane] } else { 0 });
        let (data, second) = (operand(self.data), operand(self.second));
        let (mode, sum_mode) = match self.denormals {
            Denormals::Kept => (Mode::IEEE_DEFAULT, Mode::IEEE_DEFAULT),
            Denormals::AsInMode => (self.mode, if in_lds { self.mode } else { Mode::FLUSHING }),
        };
        (self.function)(Update { old, data, second, mode, sum_mode })
    }
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub action: Action<'a>,
    /// For each lane: 1, 2, or up to four dwords.
    pub bytes: usize,
    /// Whether the hazard checks see it. They leave out scratch, and loads that pass the caches.
    pub watched: bool,
}

#[cold]
pub fn misaligned_atomic(address: u64, lane: usize) -> Box<Fault> {
    Cause::IllegalAddress { address, reason: "an atomic must be aligned to its size" }.in_lane(lane)
}

/// Records what an atomic found.
pub fn set_old(loaded: &mut Loaded, lane: usize, old: u64) {
    (loaded[0][lane], loaded[1][lane]) = (old as u32, (old >> 32) as u32);
}
