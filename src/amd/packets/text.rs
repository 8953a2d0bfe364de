//! Packets as text, for the log and for timeouts.

use std::fmt::Write;

use super::pm4::{self, register};
use super::{Caches, RingFormat, sdma};

/// The index of each packet's first word, and its text.
pub fn describe(format: RingFormat, words: &[u32]) -> impl Iterator<Item = (usize, String)> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let rest = words.get(next..).filter(|rest| !rest.is_empty())?;
        let (len, text) = match format {
            RingFormat::Pm4 => describe_pm4(rest),
            RingFormat::Sdma => describe_sdma(rest),
        };
        next += len;
        Some((next - len, text))
    })
}

fn address(low: u32, high: u32) -> String {
    format!("{:#x}", u64::from(high) << 32 | u64::from(low))
}

fn caches(bits: u32) -> String {
    let names: Vec<_> = Caches::from_bits_retain(bits).iter_names().map(|(name, _)| name).collect();
    names.join("|")
}

fn register_name(number: u32) -> String {
    let name = match number {
        register::START_X => "START_X",
        register::NUM_THREAD_X => "NUM_THREAD_X",
        register::PGM_LO => "PGM_LO",
        register::DISPATCH_SCRATCH_BASE_LO => "DISPATCH_SCRATCH_BASE_LO",
        register::PGM_RSRC1 => "PGM_RSRC1",
        register::RESOURCE_LIMITS => "RESOURCE_LIMITS",
        register::TMPRING_SIZE => "TMPRING_SIZE",
        register::RESTART_X => "RESTART_X",
        register::PGM_RSRC3 => "PGM_RSRC3",
        register::USER_DATA_0 => "USER_DATA_0",
        _ => return format!("{number:#x}"),
    };
    name.into()
}

fn hex(words: &[u32]) -> String {
    words.iter().fold(String::new(), |mut text, word| {
        let _ = write!(text, " {word:#x}");
        text
    })
}

/// The length and the text of the first packet.
fn describe_pm4(words: &[u32]) -> (usize, String) {
    use pm4::opcode::*;
    let header = words[0];
    let len = if header == pm4::ONE_WORD_NOP { 1 } else { (header >> 16 & 0x3FFF) as usize + 2 };
    let packet = &words[..len.min(words.len())];
    let text = match (header >> 8 & 0xFF, &packet[1..]) {
        (NOP, _) => "NOP".into(),
        (SET_SH_REG, &[register::PGM_LO, low, high]) => {
            format!(
                "SET_SH_REG PGM_LO{}, which is {}",
                hex(&[low, high]),
                address(low << 8, high << 8 | low >> 24)
            )
        }
        (SET_SH_REG, [first, values @ ..]) => {
            format!("SET_SH_REG {}{}", register_name(*first), hex(values))
        }
        (DISPATCH_DIRECT, [x, y, z, initiator]) => {
            format!("DISPATCH_DIRECT {x}x{y}x{z} groups, initiator {initiator:#x}")
        }
        (EVENT_WRITE, _) if packet == pm4::partial_flush() => "EVENT_WRITE CS_PARTIAL_FLUSH".into(),
        (ACQUIRE_MEM, [.., bits]) => format!("ACQUIRE_MEM {}", caches(*bits)),
        (DMA_DATA, _) if packet == pm4::dma_wait() => "DMA_DATA wait".into(),
        (DMA_DATA, &[_, from_low, from_high, to_low, to_high, command]) => {
            let (from, to) = (address(from_low, from_high), address(to_low, to_high));
            format!("DMA_DATA {} bytes from {from} to {to}", command & 0x3FF_FFFF)
        }
        (WAIT_REG_MEM, &[control, low, high, value, ..]) => {
            format!("WAIT_REG_MEM {} against {value}, control {control:#x}", address(low, high))
        }
        (RELEASE_MEM, &[event, select, low, high, value, ..]) => {
            let to = address(low, high);
            format!("RELEASE_MEM {value} to {to}, event {event:#x}, select {select:#x}")
        }
        (INDIRECT_BUFFER, &[low, high, control]) => {
            let count = control as usize & pm4::MAX_INDIRECT_WORDS;
            format!("INDIRECT_BUFFER {count} words at {}", address(low, high))
        }
        _ => format!("raw{}", hex(packet)),
    };
    (len, text)
}

/// The length and the text of the first packet.
fn describe_sdma(words: &[u32]) -> (usize, String) {
    use sdma::opcode::*;
    match (words[0] & 0xFF, &words[1..]) {
        (NOP, _) => (1 + (words[0] >> 16 & 0x3FFF) as usize, "NOP".into()),
        (COPY, &[count, _, from_low, from_high, to_low, to_high, ..]) => {
            let (from, to) = (address(from_low, from_high), address(to_low, to_high));
            (7, format!("COPY {} bytes from {from} to {to}", u64::from(count) + 1))
        }
        (FILL, &[low, high, pattern, count, ..]) => {
            let len = u64::from(count) + 4;
            (5, format!("FILL {len} bytes at {} with {pattern:#x}", address(low, high)))
        }
        (FENCE, &[low, high, value, ..]) => (4, format!("FENCE {value} to {}", address(low, high))),
        (TRAP, [event, ..]) => (2, format!("TRAP event {event}")),
        (POLL, _) if words.starts_with(&sdma::hdp_flush()) => (6, "POLL HDP flush".into()),
        (POLL, &[low, high, value, ..]) => {
            (6, format!("POLL {} against {value}", address(low, high)))
        }
        (TIMESTAMP, &[low, high, ..]) => (3, format!("TIMESTAMP to {}", address(low, high))),
        (GCR, [_, bits, ..]) => (5, format!("GCR {}", caches(bits >> 16))),
        // Without a length in the header, nothing after an unknown packet can be told apart.
        _ => (words.len(), format!("raw{}", hex(words))),
    }
}
