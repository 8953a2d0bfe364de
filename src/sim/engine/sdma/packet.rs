//! Decodes SDMA packets, after `sdma_v6_0_0_pkt_open.h`. It knows nothing of rings or memory.

use super::window::Window;
use crate::sim::bits::field;
use crate::sim::chip::Generation;
use crate::sim::engine::fields::{CACHE_CONTROL_BITS, Decoded, Fields};
use crate::sim::engine::packet_source::Frame;
use crate::sim::engine::wait::{Comparison, Wait};
use crate::sim::memory::Width;
use crate::sim::monitor::Report;

#[derive(Debug)]
pub enum Packet<'a> {
    Nop,
    Copy {
        to: u64,
        from: u64,
        bytes: u64,
    },
    /// A copy with two destinations.
    Broadcast {
        to: [u64; 2],
        from: u64,
        bytes: u64,
    },
    Window(Window),
    Fill {
        to: u64,
        pattern: u32,
        bytes: u64,
    },
    Write {
        to: u64,
        data: &'a [u32],
    },
    Fence {
        address: u64,
        value: u32,
    },
    Trap {
        context: u32,
    },
    Poll(Wait),
    HdpFlush,
    AtomicAdd {
        address: u64,
        operand: u64,
    },
    Timestamp {
        address: u64,
    },
    CacheControl {
        control: u32,
    },
}

const NOP: u32 = 0;
const COPY: u32 = 1;
const WRITE: u32 = 2;
const INDIRECT: u32 = 4;
const FENCE: u32 = 5;
const TRAP: u32 = 6;
const POLL: u32 = 8;
const ATOMIC: u32 = 10;
const FILL: u32 = 11;
const TIMESTAMP: u32 = 13;
const CACHE_CONTROL: u32 = 17;

const SUB_WINDOW: u32 = 4;
const GLOBAL_CLOCK: u32 = 2;
const USER_CACHE_CONTROL: u32 = 1;

/// The opcode and the sub-opcode.
const OPCODES: u32 = 0xFFFF;
/// A count of bytes, less one.
const COUNT: u32 = 0x3FFF_FFFF;
const WRITE_COUNT: u32 = 0xF_FFFF;
const COMPRESSED_COPY: u32 = 1 << 19;
const BROADCAST: u32 = 1 << 27;

/// A packet has no length field, so its opcode must be known to find the next one (S1).
pub fn frame(dwords: &[u32]) -> Decoded<Frame> {
    let header = dwords[0];
    let (opcode, sub_opcode) = (field(header, 7, 0), field(header, 15, 8));
    let len = match (opcode, sub_opcode) {
        (NOP, 0) => return Ok(Frame::header_only(1 + field(header, 29, 16))),
        (COPY, 0) if header & BROADCAST != 0 => 9,
        (COPY, 0) => 7,
        (COPY, SUB_WINDOW) => 13,
        (WRITE, 0) => dwords.get(3).map_or(4, |count| 5 + (count & WRITE_COUNT)),
        (FENCE, 0) => 4,
        (TRAP, 0) => 2,
        (POLL, 0) => 6,
        (ATOMIC, 0) => 8,
        (FILL, 0) | (CACHE_CONTROL, USER_CACHE_CONTROL) => 5,
        (TIMESTAMP, GLOBAL_CLOCK) => 3,
        _ => return Err(unknown(opcode, sub_opcode)),
    };
    Ok(Frame::whole(len))
}

fn unknown(opcode: u32, sub_opcode: u32) -> Report {
    let (rule, name) = match opcode {
        INDIRECT => {
            return Report::warning("S14", "INDIRECT is untried on a user queue").unmodelled();
        }
        COPY => ("S2", "COPY"),
        WRITE => ("S5", "WRITE"),
        FENCE => ("S5", "FENCE"),
        POLL => ("S7", "POLL_REGMEM"),
        ATOMIC => ("S8", "ATOMIC"),
        FILL => ("S10", "CONST_FILL"),
        TIMESTAMP => ("S9", "TIMESTAMP"),
        CACHE_CONTROL => ("S11", "GCR_REQ"),
        7 => ("S1", "SEM"),
        9 => ("S1", "COND_EXE"),
        12 => ("S1", "PTEPDE"),
        14 => ("S1", "SRBM_WRITE"),
        15 => ("S1", "PRE_EXE"),
        16 => ("S1", "GPUVM_INV"),
        _ => return Report::error("S1", format!("unknown SDMA opcode {opcode}/{sub_opcode}")),
    };
    Report::error(rule, format!("the virtual GPU does not model {name}, sub-opcode {sub_opcode}"))
        .unmodelled()
}

/// Decodes the dwords that [`frame`] asked for.
pub fn decode<'a>(dwords: &'a [u32], generation: &Generation) -> Decoded<Packet<'a>> {
    let fields = |name, rule| Fields { name, rule, dwords };
    match field(dwords[0], 7, 0) {
        NOP => fields("NOP", "S1").dword(0, 0x3FFF_0000).map(|_| Packet::Nop),
        COPY if field(dwords[0], 15, 8) == SUB_WINDOW => {
            Window::decode(fields("COPY", "S16"), generation.has_sdma_7).map(Packet::Window)
        }
        COPY if generation.has_sdma_7 && dwords[0] & COMPRESSED_COPY != 0 => {
            Err(fields("COPY", "N10")
                .error("sets bit 19 of its header, which announces an eighth dword"))
        }
        COPY => copy(fields("COPY", "S2")),
        WRITE => write(fields("WRITE", "S5")),
        FENCE if generation.has_sdma_4 => plain_fence(fields("FENCE", "C19")),
        FENCE => fence(fields("FENCE", "S5")),
        TRAP => trap(fields("TRAP", "S8")),
        POLL => poll(fields("POLL_REGMEM", "S7")),
        ATOMIC => atomic(fields("ATOMIC", "S8")),
        FILL => fill(fields("CONST_FILL", "S10")),
        TIMESTAMP => timestamp(fields("TIMESTAMP", "S9")),
        CACHE_CONTROL if generation.has_sdma_4 => {
            Err(fields("GCR_REQ", "C19").error("does not exist on SDMA 4"))
        }
        CACHE_CONTROL => cache_control(fields("GCR_REQ", "S11")),
        opcode => Err(unknown(opcode, field(dwords[0], 15, 8))),
    }
}

fn copy(fields: Fields<'_>) -> Decoded<Packet<'_>> {
    let header = fields.dword(0, OPCODES | BROADCAST)?;
    fields.dword(2, 0)?;
    let count = Fields { rule: "S3", ..fields }.dword(1, COUNT)?;
    let (from, to, bytes) = (fields.qword(3), fields.qword(5), u64::from(count) + 1);
    Ok(match header & BROADCAST {
        0 => Packet::Copy { from, to, bytes },
        _ => Packet::Broadcast { from, to: [to, fields.qword(7)], bytes },
    })
}

fn write(fields: Fields<'_>) -> Decoded<Packet<'_>> {
    fields.dword(0, OPCODES)?;
    fields.dword(3, WRITE_COUNT)?;
    Ok(Packet::Write { to: fields.address(1, 4)?, data: &fields.dwords[4..] })
}

fn fence(fields: Fields<'_>) -> Decoded<Packet<'_>> {
    const MEMORY_TYPE: u32 = 7 << 16;
    const UNCACHED: u32 = 3 << 16;
    const SYSTEM_AND_SNOOP: u32 = 1 << 20 | 1 << 22;
    if fields.dword(0, OPCODES | MEMORY_TYPE | SYSTEM_AND_SNOOP)? & MEMORY_TYPE != UNCACHED {
        return Err(fields.error("does not have the uncached memory type"));
    }
    fence_body(fields)
}

/// The header of SDMA 4 has no memory type.
fn plain_fence(fields: Fields<'_>) -> Decoded<Packet<'_>> {
    fields.dword(0, OPCODES)?;
    fence_body(Fields { rule: "S5", ..fields })
}

fn fence_body(fields: Fields<'_>) -> Decoded<Packet<'_>> {
    Ok(Packet::Fence { address: fields.address(1, 4)?, value: fields.dwords[3] })
}

fn trap(fields: Fields<'_>) -> Decoded<Packet<'_>> {
    fields.dword(0, OPCODES)?;
    Ok(Packet::Trap { context: fields.dword(1, 0x0FFF_FFFF)? })
}

fn poll(fields: Fields<'_>) -> Decoded<Packet<'_>> {
    const IN_MEMORY: u32 = 1 << 31;
    const HDP_FLUSH: [u32; 6] = [POLL, 0, 0x8000_0000, 0, 0, 0];
    const RETRY_FOR_EVER: u32 = 0xFFF;

    if fields.dwords[0] & IN_MEMORY == 0 {
        let problem = "polls a register, and is not the HDP flush";
        let flush = (fields.dwords == HDP_FLUSH).then_some(Packet::HdpFlush);
        return flush.ok_or_else(|| Fields { rule: "S12", ..fields }.error(problem));
    }
    let function = field(fields.dword(0, OPCODES | 7 << 28 | IN_MEMORY)?, 30, 28);
    let retries = field(fields.dword(5, 0x0FFF_FFFF)?, 27, 16);
    if retries != RETRY_FOR_EVER {
        return Err(fields.warning(format_args!("gives up after {retries} tries")));
    }
    Ok(Packet::Poll(Wait {
        address: fields.address(1, 4)?,
        width: Width::Dword,
        comparison: Comparison::decode(&fields, function)?,
        reference: fields.dwords[3].into(),
        mask: fields.dwords[4].into(),
        sign_rule: "S6",
    }))
}

fn atomic(fields: Fields<'_>) -> Decoded<Packet<'_>> {
    const ADD_64: u32 = 47;
    let operation = field(fields.dword(0, OPCODES | 0x7F << 25)?, 31, 25);
    if operation != ADD_64 {
        return Err(fields.unmodelled(format_args!("has the unmodelled operation {operation}")));
    }
    fields.dword(7, 0x1FFF)?;
    Ok(Packet::AtomicAdd { address: fields.address(1, 8)?, operand: fields.qword(3) })
}

fn fill(fields: Fields<'_>) -> Decoded<Packet<'_>> {
    const BYTES: u32 = 0;
    const DWORDS: u32 = 2;
    let size = field(fields.dword(0, OPCODES | 3 << 30)?, 31, 30);
    let (pattern, count) = (fields.dwords[3], u64::from(fields.dword(4, COUNT)?));
    match (size, count % 4) {
        (BYTES, _) => {
            let pattern = u32::from_ne_bytes([pattern as u8; 4]);
            Ok(Packet::Fill { to: fields.qword(1), pattern, bytes: count + 1 })
        }
        // The count is bytes - 4 or bytes - 1; its low bits do not matter to the engine.
        (DWORDS, 0 | 3) => {
            Ok(Packet::Fill { to: fields.address(1, 4)?, pattern, bytes: (count | 3) + 1 })
        }
        (DWORDS, _) => Err(fields.error(format_args!("has the count {count}: not whole dwords"))),
        _ => Err(fields.error(format_args!("has the reserved fill size {size}"))),
    }
}

fn timestamp(fields: Fields<'_>) -> Decoded<Packet<'_>> {
    fields.dword(0, OPCODES)?;
    Ok(Packet::Timestamp { address: fields.address(1, 8)? })
}

fn cache_control(fields: Fields<'_>) -> Decoded<Packet<'_>> {
    fields.dword(0, OPCODES)?;
    fields.dword(1, 0)?;
    fields.dword(3, CACHE_CONTROL_BITS >> 16)?;
    fields.dword(4, 0)?;
    Ok(Packet::CacheControl { control: fields.dword(2, CACHE_CONTROL_BITS << 16)? >> 16 })
}
