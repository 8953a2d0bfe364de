//! The packets around a queue's read pointer, for a timeout to show.

use crate::amd::memory::bo::Bo;
use crate::amd::memory::command_memory::IndirectBuffers;
use crate::amd::packets::pm4::{self, Release};
use crate::amd::packets::{RingFormat, halves, sdma, text};
use crate::error::Packet;

/// More packets are shown behind the read pointer than ahead of it, since an engine reads past the
/// packet that it is stuck on (Q18).
const PACKETS_BEHIND: usize = 12;
const PACKETS_AHEAD: usize = 6;
/// How many words are read on each side of the pointer. Those behind it usually include an earlier
/// list's fence, from which decoding can start.
const WORDS_BEHIND: u64 = 4096;
const WORDS_AHEAD: u64 = 256;
/// The words shown of an indirect buffer. Nothing tells how far into it the engine is, so they are
/// its first.
const INDIRECT_WORDS: usize = 512;

/// `read` and `written` count words from the queue's start. `fence` is the address of its fence,
/// and `next_value` what the oldest unfinished list will store there.
pub fn around(
    ring: &Bo,
    format: RingFormat,
    (fence, next_value): (u64, u32),
    buffers: &IndirectBuffers,
    read: u64,
    written: u64,
) -> Vec<Packet> {
    let capacity = ring.len() as u64 / 4;
    let first = read.saturating_sub(WORDS_BEHIND).max(written.saturating_sub(capacity));
    let word = |index: u64| {
        let place = ring.bytes((index % capacity * 4) as usize, 4).cast::<u32>();
        // SAFETY: it is an aligned word of device-shared memory. Another thread that submits may
        // overwrite one that has been read, which spoils only this text.
        unsafe { place.read_volatile() }
    };
    let words: Vec<u32> = (first..written.min(read + WORDS_AHEAD)).map(word).collect();
    let at_pointer = (read.saturating_sub(first) as usize).min(words.len());
    // Decoding must begin at the start of a packet, and a fence is one that can be recognised.
    let start = match first {
        0 => 0,
        _ => first_fence(format, fence, &words[..at_pointer]).unwrap_or(at_pointer),
    };
    let mut packets: Vec<_> = text::describe(format, &words[start..])
        .map(|(index, text)| Packet { offset: (first + (start + index) as u64) * 4, text })
        .collect();
    packets.dedup_by(|later, earlier| later.text == "NOP" && earlier.text == "NOP");
    let behind = packets.partition_point(|packet| packet.offset < read * 4);
    packets.truncate(behind + PACKETS_AHEAD);
    let mut packets = packets.split_off(behind.saturating_sub(PACKETS_BEHIND));

    // Only the oldest unfinished list's indirect buffer is shown. That of a finished list may have
    // been rewritten since.
    let ending = pm4::store(fence, next_value, Release::empty());
    let call = packets.iter().enumerate().find_map(|(place, packet)| {
        let at = (packet.offset / 4 - first) as usize;
        let (address, len) = pm4::callee(&words[at..]).filter(|_| format == RingFormat::Pm4)?;
        let next_fence = &words[at + first_fence(format, fence, &words[at..])?..];
        // The second word is left out of the comparison, since its cache operations depend on the list.
        next_fence[2..].starts_with(&ending[2..]).then_some((place, packet.offset, address, len))
    });
    if let Some((place, offset, address, len)) = call {
        let called =
            indirect(buffers, address, len).into_iter().map(|text| Packet { offset, text });
        packets.splice(place + 1..place + 1, called);
    }
    packets
}

/// The first packets of an indirect buffer of `len` words, each with its offset in the buffer.
fn indirect(buffers: &IndirectBuffers, address: u64, len: usize) -> Vec<String> {
    let Some(words) = buffers.read(address, len.min(INDIRECT_WORDS)) else { return Vec::new() };
    let mut packets: Vec<_> = text::describe(RingFormat::Pm4, &words).collect();
    // The last one that was read may be cut short.
    if let Some((index, text)) = packets.last_mut().filter(|_| words.len() < len) {
        *text = format!("and {} more words", len - *index);
    }
    packets.into_iter().map(|(index, text)| format!("  +{:#x} {text}", index * 4)).collect()
}

/// The index of the first store to the queue's fence. Every list ends with one.
fn first_fence(format: RingFormat, fence: u64, words: &[u32]) -> Option<usize> {
    let (header, to_address) = match format {
        RingFormat::Pm4 => (pm4::store(fence, 0, Release::empty())[0], 3),
        RingFormat::Sdma => (sdma::opcode::FENCE, 1),
    };
    let flags = if format == RingFormat::Sdma { sdma::FenceFlags::all().bits() } else { 0 };
    let is_fence = |start: &[u32]| start[0] & !flags == header && start.ends_with(&halves(fence));
    words.windows(to_address + 2).position(is_fence)
}
