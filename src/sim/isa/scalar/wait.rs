//! The instructions that wait for a counter of outstanding accesses to fall (§5.6, RDNA4 §5.7).

use crate::sim::bits::field;
use crate::sim::isa::operand::Source;

/// The counters have six bits, and a wave stalls rather than overflow one.
pub const MAX_COUNT: u32 = 63;

/// Which counters an instruction waits for.
#[derive(Clone, Copy)]
pub enum WaitKind {
    Loads,
    Stores,
    Lds,
    Scalar,
    /// RDNA3 has one counter for both.
    LdsAndScalar,
    LoadsAndLds,
    StoresAndLds,
    /// RDNA3's `s_waitcnt`.
    AllButStores,
    All,
}

/// The wait `s_<name>`.
pub fn find(name: &str) -> Option<WaitKind> {
    Some(match name {
        "waitcnt_vmcnt" | "wait_loadcnt" => WaitKind::Loads,
        "waitcnt_vscnt" | "wait_storecnt" => WaitKind::Stores,
        "wait_dscnt" => WaitKind::Lds,
        "wait_kmcnt" => WaitKind::Scalar,
        "waitcnt_lgkmcnt" => WaitKind::LdsAndScalar,
        "wait_loadcnt_dscnt" => WaitKind::LoadsAndLds,
        "wait_storecnt_dscnt" => WaitKind::StoresAndLds,
        "waitcnt" => WaitKind::AllButStores,
        "wait_idle" => WaitKind::All,
        _ => return None,
    })
}

pub struct Wait {
    pub kind: WaitKind,
    pub immediate: u16,
    /// On RDNA3 it is added to the immediate of a wait for one counter.
    pub register: Source,
}

/// How many instructions of each kind may still be outstanding after a wait.
pub struct Limits {
    pub loads: u32,
    pub stores: u32,
    pub lds: u32,
    pub scalar: u32,
}

impl Limits {
    pub const IDLE: Self = Self { loads: 0, stores: 0, lds: 0, scalar: 0 };
    const NONE: Self =
        Self { loads: MAX_COUNT, stores: MAX_COUNT, lds: MAX_COUNT, scalar: MAX_COUNT };
}

impl Wait {
    pub fn limits(&self, register: u32) -> Limits {
        let count = register.wrapping_add(self.immediate.into()) & MAX_COUNT;
        let upper = field(self.immediate, 13, 8);
        match self.kind {
            WaitKind::Loads => Limits { loads: count, ..Limits::NONE },
            WaitKind::Stores => Limits { stores: count, ..Limits::NONE },
            WaitKind::Lds => Limits { lds: count, ..Limits::NONE },
            WaitKind::Scalar => Limits { scalar: field(count, 4, 0), ..Limits::NONE },
            WaitKind::LdsAndScalar => Limits { lds: count, scalar: count, ..Limits::NONE },
            WaitKind::LoadsAndLds => Limits { loads: upper, lds: count, ..Limits::NONE },
            WaitKind::StoresAndLds => Limits { stores: upper, lds: count, ..Limits::NONE },
            WaitKind::AllButStores => {
                let (loads, lds) = (field(self.immediate, 15, 10), field(self.immediate, 9, 4));
                Limits { loads, lds, scalar: lds, ..Limits::NONE }
            }
            WaitKind::All => Limits::IDLE,
        }
    }
}
