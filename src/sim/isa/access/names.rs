//! Reads what a memory instruction does from its name.

use super::atomic::{self, Atomic, Denormals};
use super::cross_lane::CrossLaneKind;
use super::vector::{Direction, Transfer};
use crate::sim::isa::operand::Part;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Addressing {
    /// One address, formed as the encoding says.
    Plain,
    /// Lanes take consecutive dwords, with no address register.
    ByLane,
    /// Two offsets, in units of this many elements.
    Two { stride: u32 },
    /// Consecutive dwords for the registers that M0 picks.
    Block,
    /// One address, but the elements end up in other lanes.
    Transposed,
}

#[derive(Clone, Copy)]
pub enum MemoryMeaning {
    ScalarLoad { bytes: u8, signed: bool, buffer: bool },
    Cache { invalidates: bool, writes_back: bool },
    Vector(Transfer, Addressing),
    CrossLane(CrossLaneKind),
}

/// The meaning of the instruction `<family>_<name>`.
pub fn find(family: &str, name: &str) -> Option<MemoryMeaning> {
    let cross_lane = MemoryMeaning::CrossLane;
    Some(match (family, name) {
        ("ds", "swizzle_b32") => cross_lane(CrossLaneKind::Swizzle),
        ("ds", "permute_b32") => cross_lane(CrossLaneKind::Scatter),
        ("ds", "bpermute_b32") => cross_lane(CrossLaneKind::Gather { fetch_inactive: false }),
        ("ds", "bpermute_fi_b32") => cross_lane(CrossLaneKind::Gather { fetch_inactive: true }),
        ("ds", "append") => cross_lane(CrossLaneKind::Append),
        ("ds", "consume") => cross_lane(CrossLaneKind::Consume),
        ("global", "inv" | "wb" | "wbinv") => {
            MemoryMeaning::Cache { invalidates: name != "wb", writes_back: name != "inv" }
        }
        ("s", _) => {
            let (kind, of) = name.split_once("load_")?;
            let (class, bits) = data_type(of)?;
            MemoryMeaning::ScalarLoad {
                bytes: (bits / 8) as u8,
                signed: class == "i",
                buffer: kind == "buffer_",
            }
        }
        _ => vector(name.strip_prefix("atomic_").unwrap_or(name))?,
    })
}

/// Splits a word such as `u16` into its class and its bits.
fn data_type(word: &str) -> Option<(&str, u16)> {
    let (class, bits) = word.split_at(word.find(|c: char| c.is_ascii_digit())?);
    matches!(class, "b" | "u" | "i" | "f" | "bf").then_some((class, bits.parse().ok()?))
}

fn vector(name: &str) -> Option<MemoryMeaning> {
    let mut words = name.split('_');
    let verb = words.next()?;
    let has = |wanted| words.clone().any(|word| word == wanted);
    let addressing = match () {
        () if has("addtid") => Addressing::ByLane,
        () if has("2addr") => Addressing::Two { stride: if has("stride64") { 64 } else { 1 } },
        () if has("block") => Addressing::Block,
        () if has("tr") => Addressing::Transposed,
        () => Addressing::Plain,
    };
    let d16 = has("d16");
    let part = if d16 { Part::half(has("hi")) } else { Part::Whole };
    let mut transfer = Transfer {
        direction: if verb == "load" { Direction::Load } else { Direction::Store },
        bytes: 0,
        registers: 0,
        signed: false,
        coherent: false,
        last_part: part,
        format: None,
    };
    if has("format") {
        let components = words.next_back()?.len() as u8;
        transfer.format = Some(super::format::Components { count: components, d16 });
        transfer.registers = if d16 { components.div_ceil(2) } else { components };
        transfer.last_part = if components.is_multiple_of(2) { Part::Whole } else { part };
        return Some(MemoryMeaning::Vector(transfer, addressing));
    }
    let (class, bits) = match addressing {
        Addressing::Block => ("b", 32),
        _ => words.clone().find_map(data_type)?,
    };
    let bits = (if verb == "pk" { 2 * bits } else { bits }) as u8;
    (transfer.bytes, transfer.registers) = (bits / 8, bits.div_ceil(32));
    transfer.signed = class == "i";
    if !matches!(verb, "load" | "store") {
        // The operation is all that comes before the type and the variants, such as `sub_clamp`.
        let ends = |word: &&str| matches!(*word, "rtn" | "2addr") || data_type(word).is_some();
        let operation: Vec<_> = name.split('_').take_while(|word| !ends(word)).collect();
        let Atomic { function, operands } = atomic::find(&operation.join("_"), class, bits)?;
        let (returns, denormals) = (has("rtn"), Denormals::AsInMode);
        let replaces = matches!(verb, "swap" | "storexchg");
        transfer.direction = Direction::Atomic { function, operands, returns, replaces, denormals };
    }
    Some(MemoryMeaning::Vector(transfer, addressing))
}
