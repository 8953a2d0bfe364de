//! The packets that the engines run, as plain functions from operands to words.
//!
//! Nothing here knows a device. Where generations differ, the caller passes the difference in.

pub mod pm4;
pub mod sdma;
pub mod text;

use bitflags::bitflags;

/// The language of a ring, which also decides how its pointers count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RingFormat {
    Pm4,
    Sdma,
}

impl RingFormat {
    /// The write pointer and the doorbell count words for PM4, and bytes for SDMA (Q15).
    pub fn pointer_units_per_word(self) -> u64 {
        match self {
            Self::Pm4 => 1,
            Self::Sdma => 4,
        }
    }

    /// Whether a packet may begin at the ring's end and go on at its start (P2, S13).
    pub fn packets_may_wrap(self) -> bool {
        self == Self::Pm4
    }
}

/// How an engine wakes a host thread: it writes the event's id to this address, and then raises an
/// interrupt that carries the same id (E4).
#[derive(Clone, Copy, Debug)]
pub struct Mailbox {
    pub address: u64,
    pub event_id: u32,
}

bitflags! {
    /// Write-backs (WB) and invalidations (INV), as ACQUIRE_MEM and SDMA's cache packet take them.
    ///
    /// GLI caches instructions, GLK scalar loads and GLV vector loads, all within a compute unit.
    /// GL1 serves a shader array, GL2 the whole GPU, and GLM holds compression metadata (P15).
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Caches: u32 {
        const GLI_INV = 1 << 0;
        const GLM_WB = 1 << 4;
        const GLM_INV = 1 << 5;
        const GLK_WB = 1 << 6;
        const GLK_INV = 1 << 7;
        const GLV_INV = 1 << 8;
        const GL1_INV = 1 << 9;
        const GL2_INV = 1 << 14;
        const GL2_WB = 1 << 15;
    }
}

/// The low and the high word.
pub const fn halves(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}
