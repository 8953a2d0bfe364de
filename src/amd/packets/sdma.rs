//! SDMA packets for the copy engines, with one function for each packet.

use bitflags::bitflags;

use super::{Caches, Mailbox, halves};

pub mod opcode {
    pub const NOP: u32 = 0;
    pub const COPY: u32 = 1;
    pub const FENCE: u32 = 5;
    pub const TRAP: u32 = 6;
    pub const POLL: u32 = 8;
    pub const FILL: u32 = 11;
    pub const TIMESTAMP: u32 = 13;
    pub const GCR: u32 = 17;
}

/// The longest fill in one packet that every source allows (S10).
pub const MAX_FILL_BYTES: usize = 0x3F_FFE0;

/// The engine finishes all earlier transfers at a NOP, so those on either side cannot overlap in
/// time (S4).
pub const NOP: u32 = opcode::NOP;

bitflags! {
    /// How a fence writes its word (S5).
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct FenceFlags: u32 {
        const UNCACHED = 3 << 16;
        /// The word is in host memory (N10).
        const SYSTEM = 1 << 20;
    }
}

const POLL_MEMORY: u32 = 1 << 31;
const POLL_AT_LEAST: u32 = 5 << 28;
/// A retry count of 0xFFF means for ever (S7).
const POLL_FOR_EVER: u32 = 0xFFF << 16 | 4;
const FILL_WORDS: u32 = 2 << 30;
const GLOBAL_CLOCK: u32 = 2 << 8;
const USER_GCR: u32 = 1 << 8;

/// `len` must not be 0, which the packet would read as 1 GiB (S2).
pub const fn copy(to: u64, from: u64, len: usize) -> [u32; 7] {
    let ([from_low, from_high], [to_low, to_high]) = (halves(from), halves(to));
    [opcode::COPY, len as u32 - 1, 0, from_low, from_high, to_low, to_high]
}

/// `len` is a multiple of 4, from 4 to [`MAX_FILL_BYTES`] (S10).
pub const fn fill(to: u64, len: usize, pattern: u32) -> [u32; 5] {
    let [low, high] = halves(to);
    [opcode::FILL | FILL_WORDS, low, high, pattern, len as u32 - 4]
}

/// Stores a word after all earlier transfers (S5).
pub const fn fence(address: u64, value: u32, flags: FenceFlags) -> [u32; 4] {
    let [low, high] = halves(address);
    [opcode::FENCE | flags.bits(), low, high, value]
}

/// Follows a fence, to wake a host thread that sleeps on it (E4, S8).
pub const fn wake(Mailbox { address, event_id }: Mailbox, flags: FenceFlags) -> [u32; 6] {
    let [header, low, high, value] = fence(address, event_id, flags);
    [header, low, high, value, opcode::TRAP, event_id]
}

pub const fn wait_at_least(address: u64, value: u32) -> [u32; 6] {
    let [low, high] = halves(address);
    [opcode::POLL | POLL_MEMORY | POLL_AT_LEAST, low, high, value, u32::MAX, POLL_FOR_EVER]
}

pub const fn timestamp(address: u64) -> [u32; 3] {
    let [low, high] = halves(address);
    [opcode::TIMESTAMP | GLOBAL_CLOCK, low, high]
}

pub const fn cache_control(caches: Caches) -> [u32; 5] {
    [opcode::GCR | USER_GCR, 0, caches.bits() << 16, 0, 0]
}

/// Flushes the HDP block, where writes that came in through the BAR may still wait. The engine
/// takes this particular poll as that command (S12).
pub const fn hdp_flush() -> [u32; 6] {
    [opcode::POLL, 0, 1 << 31, 0, 0, 0]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packets_are_the_words_of_the_hardware_rules() {
        let (a, b) = (0x11_0000_0020, 0x22_0000_0040);
        assert_eq!(copy(a, b, 1), [1, 0, 0, 0x40, 0x22, 0x20, 0x11]);
        assert_eq!(fill(a, 16, 7), [0x8000_000B, 0x20, 0x11, 7, 12]);
        assert_eq!(fence(a, 7, FenceFlags::UNCACHED), [0x0003_0005, 0x20, 0x11, 7]);
        assert_eq!(
            wake(Mailbox { address: a, event_id: 7 }, FenceFlags::UNCACHED),
            [0x0003_0005, 0x20, 0x11, 7, 6, 7]
        );
        assert_eq!(wait_at_least(a, 7), [0xD000_0008, 0x20, 0x11, 7, !0, 0x0FFF_0004]);
        assert_eq!(timestamp(a), [0x20D, 0x20, 0x11]);
        assert_eq!(cache_control(Caches::GL2_WB | Caches::GLK_WB), [0x111, 0, 0x8040_0000, 0, 0]);
        assert_eq!(hdp_flush(), [0x8, 0, 0x8000_0000, 0, 0, 0]);
    }
}
