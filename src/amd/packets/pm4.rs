//! PM4 packets for the compute engine, with one function for each packet.

use bitflags::bitflags;

use super::{Caches, Mailbox, halves};

pub mod opcode {
    pub const NOP: u32 = 0x10;
    pub const DISPATCH_DIRECT: u32 = 0x15;
    pub const WAIT_REG_MEM: u32 = 0x3C;
    pub const INDIRECT_BUFFER: u32 = 0x3F;
    pub const EVENT_WRITE: u32 = 0x46;
    pub const RELEASE_MEM: u32 = 0x49;
    pub const DMA_DATA: u32 = 0x50;
    pub const ACQUIRE_MEM: u32 = 0x58;
    pub const SET_SH_REG: u32 = 0x76;
}

/// The `COMPUTE_` registers, as SET_SH_REG numbers them (P3).
pub mod register {
    pub const START_X: u32 = 0x204;
    pub const NUM_THREAD_X: u32 = 0x207;
    pub const PGM_LO: u32 = 0x20C;
    pub const DISPATCH_SCRATCH_BASE_LO: u32 = 0x210;
    pub const PGM_RSRC1: u32 = 0x212;
    pub const RESOURCE_LIMITS: u32 = 0x215;
    pub const TMPRING_SIZE: u32 = 0x218;
    pub const RESTART_X: u32 = 0x21B;
    pub const PGM_RSRC3: u32 = 0x228;
    pub const USER_DATA_0: u32 = 0x240;
}

bitflags! {
    /// The cache operations of RELEASE_MEM. They mean what those of [`Caches`] do, but lie in other
    /// bits (P16).
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Release: u32 {
        const GLM_WB = 1 << 12;
        const GLM_INV = 1 << 13;
        const GLV_INV = 1 << 14;
        const GL1_INV = 1 << 15;
        const GL2_INV = 1 << 20;
        const GL2_WB = 1 << 21;
        /// Does them one after another, from the compute units outward.
        const IN_SEQUENCE = 1 << 22;
    }
}

/// The NOP that has no body (P2).
pub const ONE_WORD_NOP: u32 = 0xFFFF_1000;
/// An indirect buffer's length has 20 bits (P22).
pub const MAX_INDIRECT_WORDS: usize = (1 << 20) - 1;
/// The longest copy in one DMA_DATA packet that every source allows (P26).
pub const MAX_DMA_BYTES: usize = 32736;
pub const DMA_WORDS: usize = 7;

/// CACHE_FLUSH_AND_INV_TS_EVENT, with the index for the end of the pipe (P16).
const END_OF_PIPE: u32 = 0x14 | 5 << 8;
/// CS_PARTIAL_FLUSH, with its index (P13).
const WAIT_FOR_WAVES: u32 = 0x7 | 4 << 8;

// What RELEASE_MEM does once its event has fired (P17).
const WRITE_U32: u32 = 1 << 29;
const WRITE_CLOCK: u32 = 3 << 29;
const INTERRUPT_WHEN_WRITTEN: u32 = 2 << 24;
/// Waits for memory to confirm the write, so that a later write cannot pass it.
const CONFIRM_WRITE: u32 = 3 << 24;

// The fields of WAIT_REG_MEM (P19).
const AT_LEAST: u32 = 5;
const IN_MEMORY: u32 = 1 << 4;
const POLL_INTERVAL: u32 = 4;
const OFFLOAD_WAIT: u32 = 1 << 31;

// The fields of DMA_DATA (P26).
const THROUGH_GL2: u32 = 3 << 29 | 3 << 20;
const AFTER_EARLIER_WRITES: u32 = 1 << 30;

// The bits of the last word of DISPATCH_DIRECT (P9).
const COMPUTE_SHADER_ENABLE: u32 = 1 << 0;
const START_AT_ZERO: u32 = 1 << 2;
const WAVE32: u32 = 1 << 15;

const INDIRECT_VALID: u32 = 1 << 23;

/// The header of a packet of `words` words in all (P1).
pub const fn header(opcode: u32, words: usize) -> u32 {
    3 << 30 | (words as u32 - 2) << 16 | opcode << 8
}

/// Sets consecutive registers.
#[inline]
pub fn set_registers(words: &mut Vec<u32>, first: u32, values: &[u32]) {
    words.extend_from_slice(&[header(opcode::SET_SH_REG, 2 + values.len()), first]);
    words.extend_from_slice(values);
}

/// Where a queue's scratch is, and how it is divided among waves (P10).
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct ScratchRegisters {
    pub address: u64,
    pub tmpring_size: u32,
}

#[inline]
pub fn set_scratch(words: &mut Vec<u32>, scratch: ScratchRegisters) {
    set_registers(words, register::DISPATCH_SCRATCH_BASE_LO, &halves(scratch.address >> 8));
    set_registers(words, register::TMPRING_SIZE, &[scratch.tmpring_size]);
}

/// Launches that many work-groups. An empty grid becomes a NOP of the same length, so that a patch
/// can still give it work (P9).
pub fn dispatch([x, y, z]: [u32; 3], wave32: bool) -> [u32; 5] {
    if x == 0 || y == 0 || z == 0 {
        return [header(opcode::NOP, 5), 0, 0, 0, 0];
    }
    let initiator = COMPUTE_SHADER_ENABLE | START_AT_ZERO | if wave32 { WAVE32 } else { 0 };
    [header(opcode::DISPATCH_DIRECT, 5), x, y, z, initiator]
}

/// Waits for earlier dispatches, and flushes no cache (P13).
pub const fn partial_flush() -> [u32; 2] {
    [header(opcode::EVENT_WRITE, 2), WAIT_FOR_WAVES]
}

/// Does the cache operations on the whole address space. It does not wait for running waves (P14).
pub const fn acquire(caches: Caches) -> [u32; 8] {
    [header(opcode::ACQUIRE_MEM, 8), 0, u32::MAX, u32::MAX, 0, 0, 0, caches.bits()]
}

/// With `offload`, the engine serves its other queues and the scheduler while this one waits (P20).
pub const fn wait_at_least(address: u64, value: u32, offload: bool) -> [u32; 7] {
    let (header, [low, high]) = (header(opcode::WAIT_REG_MEM, 7), halves(address));
    let interval = POLL_INTERVAL | if offload { OFFLOAD_WAIT } else { 0 };
    [header, IN_MEMORY | AT_LEAST, low, high, value, u32::MAX, interval]
}

/// Starts a copy of at most [`MAX_DMA_BYTES`] by the command processor's own DMA engine. Later
/// packets do not wait for it (P26).
pub const fn dma(to: u64, from: u64, len: usize) -> [u32; DMA_WORDS] {
    let ([from_low, from_high], [to_low, to_high]) = (halves(from), halves(to));
    let (header, command) =
        (header(opcode::DMA_DATA, DMA_WORDS), len as u32 | AFTER_EARLIER_WRITES);
    [header, THROUGH_GL2, from_low, from_high, to_low, to_high, command]
}

/// Waits for earlier [`dma`] copies. The command processor takes a copy of no bytes as that (P26).
pub const fn dma_wait() -> [u32; DMA_WORDS] {
    [header(opcode::DMA_DATA, DMA_WORDS), 0, 0, 0, 0, 0, 0]
}

/// Stores a word once earlier work has ended and the cache operations of `release` are done.
pub const fn store(address: u64, value: u32, release: Release) -> [u32; 8] {
    end_of_pipe(release.bits(), WRITE_U32 | CONFIRM_WRITE, address, value, 0)
}

/// Follows a store, to wake a host thread that sleeps on it (E4).
pub const fn wake(Mailbox { address, event_id }: Mailbox) -> [u32; 8] {
    end_of_pipe(0, WRITE_U32 | INTERRUPT_WHEN_WRITTEN, address, event_id, event_id)
}

/// Stores the GPU's clock once earlier work has ended. It flushes no cache, which would slow the
/// kernel that is being timed (P23).
pub const fn timestamp(address: u64) -> [u32; 8] {
    end_of_pipe(0, WRITE_CLOCK | CONFIRM_WRITE, address, 0, 0)
}

pub const fn indirect_buffer(address: u64, words: usize) -> [u32; 4] {
    let [low, high] = halves(address);
    [header(opcode::INDIRECT_BUFFER, 4), low, high, words as u32 | INDIRECT_VALID]
}

/// The address and the length of the indirect buffer that the first packet calls, if it does.
pub fn callee(words: &[u32]) -> Option<(u64, usize)> {
    let &[first, low, high, control] = words.first_chunk()?;
    let address = u64::from(high) << 32 | u64::from(low);
    (first == header(opcode::INDIRECT_BUFFER, 4))
        .then_some((address, control as usize & MAX_INDIRECT_WORDS))
}

const fn end_of_pipe(caches: u32, select: u32, address: u64, data: u32, context: u32) -> [u32; 8] {
    let [low, high] = halves(address);
    [header(opcode::RELEASE_MEM, 8), END_OF_PIPE | caches, select, low, high, data, 0, context]
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADDRESS: u64 = 0x7F12_3456_7800;
    const LOW: u32 = 0x3456_7800;
    const HIGH: u32 = 0x7F12;

    /// The words are those that the rules quote from clients that run on the card.
    #[test]
    fn packets_are_the_words_of_the_hardware_rules() {
        assert_eq!(dispatch([1, 2, 3], true), [0xC003_1500, 1, 2, 3, 0x8005]);
        assert_eq!(dispatch([1, 2, 3], false)[4], 0x5);
        assert_eq!(dispatch([1, 0, 3], true)[0], 0xC003_1000);
        assert_eq!(partial_flush(), [0xC000_4600, 0x407]);
        assert_eq!(acquire(Caches::all()), [0xC006_5800, 0, !0, !0, 0, 0, 0, 0xC3F1]);
        assert_eq!(
            dma(0x40, ADDRESS, 64),
            [0xC005_5000, 0x6030_0000, LOW, HIGH, 0x40, 0, 0x4000_0040]
        );
        assert_eq!(dma_wait(), [0xC005_5000, 0, 0, 0, 0, 0, 0]);
        assert_eq!(wait_at_least(ADDRESS, 9, false)[6], 4);
        assert_eq!(
            wait_at_least(ADDRESS, 9, true),
            [0xC005_3C00, 0x15, LOW, HIGH, 9, !0, 0x8000_0004]
        );
        let signal = [0xC006_4900, 0x0070_F514, 0x2300_0000, LOW, HIGH, 9, 0, 0];
        assert_eq!(store(ADDRESS, 9, Release::all()), signal);
        let mailbox = Mailbox { address: ADDRESS, event_id: 7 };
        assert_eq!(wake(mailbox), [0xC006_4900, 0x514, 0x2200_0000, LOW, HIGH, 7, 0, 7]);
        assert_eq!(store(ADDRESS, 9, Release::empty())[1..3], [0x514, 0x2300_0000]);
        assert_eq!(timestamp(ADDRESS), [0xC006_4900, 0x514, 0x6300_0000, LOW, HIGH, 0, 0, 0]);
        assert_eq!(indirect_buffer(ADDRESS, 300), [0xC002_3F00, LOW, HIGH, 0x80_012C]);
    }
}
