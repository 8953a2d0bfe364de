//! The packets around a queue's read pointer, for a timeout to show.

use super::images::Images;
use super::memory::Bo;
use super::{pm4, sdma, trace};
use crate::backend::Kind;
use crate::error::Packet;

/// More behind than ahead, since an engine reads past the packet that it is stuck on (Q18).
const PACKETS_BEHIND: usize = 12;
const PACKETS_AHEAD: usize = 6;
/// Enough to hold those packets and, as a rule, the end of an earlier list.
const WORDS_BEHIND: u64 = 4096;
const WORDS_AHEAD: u64 = 256;
/// Of an indirect buffer. Nothing tells how far into it the engine is, so these are its first.
const INDIRECT_WORDS: usize = 512;

/// `read` and `written` count words from the queue's start. `fence` is the address of its fence,
/// and `next_value` what the oldest unfinished list will store there.
pub(super) fn around(
    ring: &Bo,
    kind: Kind,
    (fence, next_value): (u64, u32),
    images: &Images,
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
    // Packets can be told apart only from the start of one.
    let start = match first {
        0 => 0,
        _ => first_fence(kind, fence, &words[..at_pointer]).unwrap_or(at_pointer),
    };
    let mut packets: Vec<_> = trace::describe(kind, &words[start..])
        .map(|(index, text)| Packet { offset: (first + (start + index) as u64) * 4, text })
        .collect();
    packets.dedup_by(|later, earlier| later.text == "NOP" && earlier.text == "NOP");
    let behind = packets.partition_point(|packet| packet.offset < read * 4);
    packets.truncate(behind + PACKETS_AHEAD);
    let mut packets = packets.split_off(behind.saturating_sub(PACKETS_BEHIND));

    // The image of a finished list may have been rewritten since, so only this one's is shown.
    let ending = pm4::store(fence, next_value, false);
    let call = packets.iter().enumerate().find_map(|(place, packet)| {
        let at = (packet.offset / 4 - first) as usize;
        let (address, len) = pm4::callee(&words[at..]).filter(|_| kind == Kind::Compute)?;
        let next_fence = &words[at + first_fence(kind, fence, &words[at..])?..];
        // The cache actions, in the second word, vary.
        next_fence[2..].starts_with(&ending[2..]).then_some((place, packet.offset, address, len))
    });
    if let Some((place, offset, address, len)) = call {
        let called = indirect(images, address, len).into_iter().map(|text| Packet { offset, text });
        packets.splice(place + 1..place + 1, called);
    }
    packets
}

/// The first packets of the indirect buffer of `len` words, each after its offset in that.
fn indirect(images: &Images, address: u64, len: usize) -> Vec<String> {
    let Some(words) = images.read(address, len.min(INDIRECT_WORDS)) else { return Vec::new() };
    let mut packets: Vec<_> = trace::describe(Kind::Compute, &words).collect();
    // The last one that was read may be cut short.
    if let Some((index, text)) = packets.last_mut().filter(|_| words.len() < len) {
        *text = format!("and {} more words", len - *index);
    }
    packets.into_iter().map(|(index, text)| format!("  +{:#x} {text}", index * 4)).collect()
}

/// Every list ends with a store to the queue's fence.
fn first_fence(kind: Kind, fence: u64, words: &[u32]) -> Option<usize> {
    let (header, to_address) = match kind {
        Kind::Compute => (pm4::store(fence, 0, false)[0], 3),
        Kind::Copy => (sdma::fence(fence, 0)[0], 1),
    };
    let is_fence = |start: &[u32]| start[0] == header && start.ends_with(&pm4::halves(fence));
    words.windows(to_address + 2).position(is_fence)
}
