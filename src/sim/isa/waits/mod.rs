//! Finds a register that is used before the `s_waitcnt` for its load (W1, W2; §5.6).
//!
//! The interpreter finishes every access at once, so such a kernel still gets the right values
//! here. The check follows what a card might still have in flight, and leaves the kernel running.

mod counters;
mod summary;
mod uses;

use std::sync::OnceLock;

pub use counters::Counters;
pub use summary::Summary;
#[cfg(test)]
pub use uses::each_use;

use super::instruction::Source;
use super::stop::Stop;
use crate::sim::bits::field;

/// The counters have six bits, and a wave stalls rather than overflow one.
const MAX_COUNT: u32 = 63;

/// Which counters an instruction waits for.
#[derive(Clone, Copy)]
pub enum WaitKind {
    /// `s_waitcnt`, with a field each for vmcnt and lgkmcnt.
    Loads,
    Vm,
    Lgkm,
    Vs,
    Idle,
}

pub struct Wait {
    pub kind: WaitKind,
    pub immediate: u16,
    /// Added to the immediate of a wait for one counter.
    pub register: Source,
}

/// How many instructions may still be outstanding after a wait.
struct Limits {
    vm: u32,
    lgkm: u32,
    vs: u32,
}

impl Wait {
    fn limits(&self, register: u32) -> Limits {
        let none = Limits { vm: MAX_COUNT, lgkm: MAX_COUNT, vs: MAX_COUNT };
        let sum = register.wrapping_add(self.immediate.into()) & MAX_COUNT;
        match self.kind {
            WaitKind::Loads => Limits {
                vm: field(self.immediate, 15, 10),
                lgkm: field(self.immediate, 9, 4),
                ..none
            },
            WaitKind::Vm => Limits { vm: sum, ..none },
            WaitKind::Lgkm => Limits { lgkm: sum, ..none },
            WaitKind::Vs => Limits { vs: sum, ..none },
            WaitKind::Idle => Limits { vm: 0, lgkm: 0, vs: 0 },
        }
    }
}

/// The first missing wait of a dispatch. Every wave would repeat it, so the check ends there.
#[derive(Default)]
pub struct Finding {
    first: OnceLock<Box<Stop>>,
    taken: bool,
}

impl Finding {
    pub fn exists(&self) -> bool {
        self.first.get().is_some()
    }

    pub fn offer(&self, finding: Stop) {
        self.first.get_or_init(|| Box::new(finding));
    }

    /// Gives it out once.
    pub fn take(&mut self) -> Option<Stop> {
        let first = self.first.get().filter(|_| !self.taken)?;
        self.taken = true;
        Some(Stop::clone(first))
    }
}
