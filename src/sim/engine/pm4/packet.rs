//! Decodes PM4 packets. It knows nothing of rings or memory.

use super::opcodes;
use crate::sim::bits::field;
use crate::sim::engine::fields::{CACHE_CONTROL_BITS, Decoded, Fields};
use crate::sim::engine::packet_source::Frame;
use crate::sim::engine::transfers::Source;
use crate::sim::engine::wait::{Comparison, Wait};
use crate::sim::memory::Width;
use crate::sim::monitor::Report;

#[derive(Debug)]
pub enum Packet<'a> {
    Nop,
    SetRegisters {
        first: u32,
        values: &'a [u32],
    },
    Dispatch {
        size: [u32; 3],
        initiator: u32,
    },
    /// Waits for the queue's earlier dispatches (P13).
    PartialFlush,
    AcquireMem {
        cache_control: u32,
    },
    ReleaseMem(Release),
    WriteData {
        address: u64,
        same_address: bool,
        data: &'a [u32],
    },
    Wait(Wait),
    /// The handshake on these bits of the HDP flush register (P21).
    HdpFlush {
        bits: u32,
    },
    /// A copy or a fill by the command processor (P26).
    Dma {
        to: u64,
        source: Source,
        bytes: u64,
        waits_for_writes: bool,
    },
    /// Waits for the queue's earlier `Dma` packets.
    DmaDrain,
    Indirect {
        address: u64,
        dwords: u32,
        chain: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Release {
    pub address: u64,
    pub data: Option<ReleaseData>,
    /// Whether the engine waits for its write to land (P17).
    pub confirmed: bool,
    /// The context of the interrupt to send afterwards.
    pub interrupt: Option<u32>,
    /// Moved to where `ACQUIRE_MEM` has them (P15).
    pub cache_control: u32,
}

#[derive(Clone, Copy, Debug)]
pub enum ReleaseData {
    Value(Width, u64),
    Clock,
}

/// The count of a NOP that is only a header (P2).
const NO_BODY: u32 = 0x3FFF;
/// Type, count, opcode and the compute bit; not the predicate (P1).
const HEADER_BITS: u32 = 0xFFFF_FF02;
/// `cache_policy`, in the second dword of the packets that reach memory.
const CACHE_POLICY: u32 = 3 << 25;
const OFFLOAD: u32 = 1 << 31;

pub fn frame(dwords: &[u32]) -> Decoded<Frame> {
    let header = dwords[0];
    if header == 0 {
        return Err(Report::error("P2", "a zero dword is no PM4 packet"));
    }
    if field(header, 31, 30) != 3 {
        return Err(Report::error("P1", "a header is not of type 3"));
    }
    let (count, opcode) = (field(header, 29, 16), field(header, 15, 8));
    Ok(match opcode {
        opcodes::NOP if count == NO_BODY => Frame::whole(1),
        opcodes::NOP => Frame::header_only(count + 2),
        _ => Frame::whole(count + 2),
    })
}

/// Decodes the dwords that [`frame`] asked for.
pub fn decode(dwords: &[u32]) -> Decoded<Packet<'_>> {
    let fields = |name, rule| Fields { name, rule, dwords };
    fields("the header", "P1").dword(0, HEADER_BITS)?;
    match field(dwords[0], 15, 8) {
        opcodes::NOP => Ok(Packet::Nop),
        opcodes::SET_SH_REG => set_registers(fields("SET_SH_REG", "P3")),
        opcodes::DISPATCH_DIRECT => dispatch(fields("DISPATCH_DIRECT", "P9")),
        opcodes::EVENT_WRITE => event_write(fields("EVENT_WRITE", "P13")),
        opcodes::ACQUIRE_MEM => acquire_mem(fields("ACQUIRE_MEM", "P14")),
        opcodes::RELEASE_MEM => release_mem(fields("RELEASE_MEM", "P16")),
        opcodes::WRITE_DATA => write_data(fields("WRITE_DATA", "P18")),
        opcodes::WAIT_REG_MEM => wait(fields("WAIT_REG_MEM", "P19"), Width::Dword),
        opcodes::WAIT_REG_MEM64 => wait(fields("WAIT_REG_MEM64", "P20"), Width::Qword),
        opcodes::DMA_DATA => dma_data(fields("DMA_DATA", "P26")),
        opcodes::INDIRECT_BUFFER => indirect(fields("INDIRECT_BUFFER", "P22")),
        opcode => Err(match opcodes::unmodelled(opcode) {
            Some(name) => {
                let message = format!("the virtual GPU does not model {name} ({opcode:#x})");
                Report::error("E11", message).unmodelled()
            }
            None => Report::error("E11", format!("unknown PM4 opcode {opcode:#x}")),
        }),
    }
}

/// Whether a decoded packet lets its pipe serve other queues while it waits (P13, P20).
pub fn has_offload(dwords: &[u32]) -> bool {
    let may_wait = matches!(
        field(dwords[0], 15, 8),
        opcodes::EVENT_WRITE | opcodes::WAIT_REG_MEM | opcodes::WAIT_REG_MEM64
    );
    may_wait && dwords[dwords.len() - 1] & OFFLOAD != 0
}

fn set_registers(fields: Fields<'_>) -> Decoded<Packet<'_>> {
    fields.at_least(3)?;
    Ok(Packet::SetRegisters { first: fields.dword(1, 0xFFFF)?, values: &fields.dwords[2..] })
}

fn dispatch(fields: Fields<'_>) -> Decoded<Packet<'_>> {
    fields.exactly(5)?;
    let initiator = fields.dword(4, super::registers::INITIATOR_BITS)?;
    Ok(Packet::Dispatch { size: [1, 2, 3].map(|index| fields.dwords[index]), initiator })
}

fn event_write(fields: Fields<'_>) -> Decoded<Packet<'_>> {
    fields.exactly(2)?;
    match fields.dwords[1] & !OFFLOAD {
        opcodes::CS_PARTIAL_FLUSH => Ok(Packet::PartialFlush),
        event => Err(fields.error(format_args!("sends {event:#x}, not CS_PARTIAL_FLUSH"))),
    }
}

fn acquire_mem(fields: Fields<'_>) -> Decoded<Packet<'_>> {
    fields.exactly(8)?;
    fields.dword(1, 0)?;
    fields.dword(6, 0xFFFF)?;
    // The size and the base count only with the ranged forms of the cache bits, which are refused.
    let cache_control = Fields { rule: "P15", ..fields }.dword(7, CACHE_CONTROL_BITS)?;
    Ok(Packet::AcquireMem { cache_control })
}

fn release_mem(fields: Fields<'_>) -> Decoded<Packet<'_>> {
    /// GLM, GLV and GL1 in bits 15:12, then GL2 and the order in bits 23:20.
    const CACHE_ACTIONS: u32 = 0xF0_F000;
    const CACHE_FLUSH_AND_INV_TS: u32 = 0x514;
    const BOTTOM_OF_PIPE_TS: u32 = 0x528;
    /// Data, interrupt and whether to write through the L2 cache.
    const SELECT_BITS: u32 = 0xE701_0000;

    fields.exactly(8)?;
    let event = fields.dword(1, 0xF3F | CACHE_ACTIONS | CACHE_POLICY)? & 0xFFF;
    if !matches!(event, CACHE_FLUSH_AND_INV_TS | BOTTOM_OF_PIPE_TS) {
        return Err(fields.error(format_args!("sends {event:#x}, which is no end-of-pipe event")));
    }
    let fields = Fields { rule: "P17", ..fields };
    let select = fields.dword(2, SELECT_BITS)?;
    let (data, alignment) = match field(select, 31, 29) {
        0 => (None, 1),
        1 => (Some(ReleaseData::Value(Width::Dword, fields.dwords[5].into())), 4),
        2 => (Some(ReleaseData::Value(Width::Qword, fields.qword(5))), 8),
        3 => (Some(ReleaseData::Clock), 8),
        other => {
            return Err(fields.unmodelled(format_args!("has the unmodelled data select {other}")));
        }
    };
    let interrupt = match field(select, 26, 24) {
        0 | 3 => None,
        1 if data.is_some() => return Err(fields.error("may interrupt before its data is written")),
        1 | 2 => Some(fields.dwords[7]),
        other => return Err(fields.error(format_args!("has the interrupt select {other}"))),
    };
    let confirmed = matches!(field(select, 26, 24), 2 | 3);
    let actions = fields.dwords[1];
    let cache_control = field(actions, 15, 14) << 8 | field(actions, 21, 20) << 14;
    let address = fields.address(3, alignment)?;
    Ok(Packet::ReleaseMem(Release { address, data, confirmed, interrupt, cache_control }))
}

fn write_data(fields: Fields<'_>) -> Decoded<Packet<'_>> {
    const ONE_ADDRESS: u32 = 1 << 16;
    const CONFIRM: u32 = 1 << 20;
    const TO_L2: u32 = 2;
    const TO_MEMORY: u32 = 5;

    fields.at_least(5)?;
    let control = fields.dword(1, 0xF00 | ONE_ADDRESS | CONFIRM | CACHE_POLICY)?;
    let target = field(control, 11, 8);
    if !matches!(target, TO_L2 | TO_MEMORY) {
        return Err(fields.error(format_args!("has destination {target}, which is not memory")));
    }
    let (address, same_address) = (fields.address(2, 4)?, control & ONE_ADDRESS != 0);
    Ok(Packet::WriteData { address, same_address, data: &fields.dwords[4..] })
}

fn wait(fields: Fields<'_>, width: Width) -> Decoded<Packet<'_>> {
    const IN_MEMORY: u32 = 1 << 4;

    let last = if width == Width::Dword { 6 } else { 8 };
    fields.exactly(last + 1)?;
    fields.dword(last, 0xFFFF | OFFLOAD)?;
    if fields.dwords[1] & IN_MEMORY == 0 {
        return hdp_flush(Fields { rule: "P21", ..fields });
    }
    let function = fields.dword(1, 7 | IN_MEMORY | CACHE_POLICY)? & 7;
    let (reference, mask) = match width {
        Width::Dword => (fields.dwords[4].into(), fields.dwords[5].into()),
        Width::Qword => (fields.qword(4), fields.qword(6)),
    };
    Ok(Packet::Wait(Wait {
        address: fields.address(2, width as u64)?,
        width,
        comparison: Comparison::decode(&fields, function)?,
        reference,
        mask,
        sign_rule: fields.rule,
    }))
}

/// The one register wait that is modelled: write the request register, wait on the done one.
fn hdp_flush(fields: Fields<'_>) -> Decoded<Packet<'_>> {
    const WRITE_THEN_EQUAL: u32 = 0x43;
    const WRITE_THEN_AT_LEAST: u32 = 0x45;
    const FLUSH_REQUEST: u32 = 0xE26;
    const FLUSH_DONE: u32 = 0xE27;
    match fields.dwords[1..] {
        [WRITE_THEN_EQUAL | WRITE_THEN_AT_LEAST, FLUSH_REQUEST, FLUSH_DONE, value, mask, _]
            if value == mask && mask != 0 =>
        {
            Ok(Packet::HdpFlush { bits: mask })
        }
        _ => Err(fields.error("waits on a register, and is not the HDP flush")),
    }
}

/// The compute engine's form of the packet, which lacks the graphics engine's `CP_SYNC` bit.
fn dma_data(fields: Fields<'_>) -> Decoded<Packet<'_>> {
    const SELECTS: u32 = 3 << 29 | 3 << 20;
    const SOURCE_CACHE_POLICY: u32 = 3 << 13;
    const PATTERN: u32 = 2;
    const THROUGH_L2: u32 = 3;
    const COUNT: u32 = 0x3FF_FFFF;
    /// Makes the packet's reads wait for the writes of those before it.
    const RAW_WAIT: u32 = 1 << 30;
    const UNCONFIRMED: u32 = 1 << 31;

    fields.exactly(7)?;
    let control = fields.dword(1, SELECTS | SOURCE_CACHE_POLICY | CACHE_POLICY)?;
    let bytes = u64::from(fields.dword(6, COUNT | RAW_WAIT | UNCONFIRMED)? & COUNT);
    let waits_for_writes = fields.dwords[6] & RAW_WAIT != 0;
    match (field(control, 30, 29), field(control, 21, 20)) {
        _ if bytes == 0 => Ok(Packet::DmaDrain),
        (THROUGH_L2, THROUGH_L2) => Ok(Packet::Dma {
            to: fields.qword(4),
            source: Source::Memory(fields.qword(2)),
            bytes,
            waits_for_writes,
        }),
        (PATTERN, THROUGH_L2) if bytes % 4 == 0 => Ok(Packet::Dma {
            to: fields.address(4, 4)?,
            source: Source::Pattern(fields.dwords[2]),
            bytes,
            waits_for_writes,
        }),
        (PATTERN, THROUGH_L2) => {
            Err(fields.error(format_args!("fills {bytes} bytes: not whole dwords")))
        }
        (source, target) => Err(fields.unmodelled(format_args!(
            "has the unmodelled source and destination selects {source} and {target}"
        ))),
    }
}

fn indirect(fields: Fields<'_>) -> Decoded<Packet<'_>> {
    const SIZE: u32 = 0xF_FFFF;
    const CHAIN: u32 = 1 << 20;
    const VALID: u32 = 1 << 23;
    const FETCH_POLICY: u32 = 3 << 28;

    fields.exactly(4)?;
    let control = fields.dword(3, SIZE | CHAIN | VALID | FETCH_POLICY)?;
    if control & VALID == 0 {
        return Err(fields.error("lacks the valid bit"));
    }
    let (dwords, chain) = (control & SIZE, control & CHAIN != 0);
    Ok(Packet::Indirect { address: fields.address(1, 4)?, dwords, chain })
}
