//! From machine code to [`Instruction`]s (§15).

mod gfx115x;
mod memory;
mod reader;
mod scalar;
mod vector;

use std::cell::OnceCell;

use reader::Reader;
pub use reader::{FIRST_VGPR, Fetch, Registers};

use super::instruction::{Instruction, Op};
use super::opcodes::{self, Encoding, Meaning, Opcode};
use super::stop::Cause;
use crate::sim::bits::field;

/// Decodes the instruction whose dwords `fetch` reads, and tells which registers it names.
pub fn decode(fetch: Fetch) -> (Instruction, Registers) {
    let mut reader = Reader::new(fetch);
    let mut name = None;
    let op = identify(&mut reader).and_then(|(encoding, opcode)| {
        name = Some(opcode.name);
        operation(&mut reader, encoding, opcode)
    });
    let (size, named, summary) = (reader.size(), reader.named, OnceCell::new());
    let instruction = match op {
        Ok(op) => Instruction { op, name, size, vgprs: named.vgpr_count(), summary },
        Err(cause) => {
            let name = name.filter(|_| !matches!(cause, Cause::PageFault { .. }));
            Instruction { op: Op::Invalid(Box::new(cause)), name, size, vgprs: 0, summary }
        }
    };
    (instruction, named)
}

/// The leading bits of an encoding and how many they are, its opcode field, and its dwords.
type Format = (u32, u32, Encoding, (u32, u32), u8);

/// A longer prefix comes before a shorter one that it starts with.
const FORMATS: [Format; 20] = [
    (0b0111111, 7, Encoding::Vop1, (16, 9), 1),
    (0b0111110, 7, Encoding::Vopc, (24, 17), 1),
    (0b0, 1, Encoding::Vop2, (30, 25), 1),
    (0b101111101, 9, Encoding::Sop1, (15, 8), 1),
    (0b101111110, 9, Encoding::Sopc, (22, 16), 1),
    (0b101111111, 9, Encoding::Sopp, (22, 16), 1),
    (0b1011, 4, Encoding::Sopk, (27, 23), 1),
    (0b10, 2, Encoding::Sop2, (29, 23), 1),
    (0b110101, 6, Encoding::Vop3, (25, 16), 2),
    (0b110111, 6, Encoding::Flat, (24, 18), 2),
    (0b111101, 6, Encoding::Smem, (25, 18), 2),
    (0b110110, 6, Encoding::Ds, (25, 18), 2),
    (0b110010, 6, Encoding::Vopd, (21, 17), 2),
    (0b11001100, 8, Encoding::Vop3p, (22, 16), 2),
    (0b11001101, 8, Encoding::Vinterp, (22, 16), 2),
    (0b11001110, 8, Encoding::Ldsdir, (21, 20), 1),
    (0b111000, 6, Encoding::Mubuf, (25, 18), 2),
    (0b111010, 6, Encoding::Mtbuf, (18, 15), 2),
    (0b111100, 6, Encoding::Mimg, (25, 18), 2),
    // It has no opcode; this bit of its prefix is zero.
    (0b111110, 6, Encoding::Exp, (26, 26), 2),
];

fn identify(reader: &mut Reader) -> Result<(Encoding, &'static Opcode), Cause> {
    let word = reader.first_dword()?;
    let format = FORMATS.iter().find(|(prefix, bits, ..)| word >> (32 - bits) == *prefix);
    let &(_, _, encoding, (high, low), dwords) =
        format.ok_or_else(|| reader.illegal("no encoding starts so"))?;
    if dwords == 2 {
        reader.second_dword()?;
    }
    let encoding = match (encoding, field(word, 17, 16)) {
        (Encoding::Flat, 1) => Encoding::Scratch,
        (Encoding::Flat, 2) => Encoding::Global,
        (Encoding::Flat, 3) => return Err(reader.illegal("the segment is reserved")),
        _ => encoding,
    };
    Ok((encoding, lookup(reader, encoding, field(word, high, low))?))
}

fn lookup(reader: &Reader, encoding: Encoding, number: u32) -> Result<&'static Opcode, Cause> {
    opcodes::find(encoding, number).ok_or_else(|| match gfx115x::name(encoding, number) {
        Some(family) => Cause::Refused { family },
        None => reader.illegal("gfx11 has no such opcode"),
    })
}

fn operation(
    reader: &mut Reader,
    encoding: Encoding,
    opcode: &'static Opcode,
) -> Result<Op, Cause> {
    match opcode.meaning().ok_or(Cause::Refused { family: opcode.name })? {
        Meaning::Nothing => Ok(Op::Nothing),
        &Meaning::Wait(kind) => scalar::wait(reader, encoding, kind),
        Meaning::Illegal => Err(reader.illegal("it marks a place that no wave should reach")),
        &Meaning::Refused(family) => Err(Cause::Refused { family }),
        &Meaning::Scalar(formula) => scalar::arithmetic(reader, encoding, formula, opcode.name),
        &Meaning::Control(control) => scalar::control(reader, encoding, control),
        Meaning::Vector(formula) if encoding == Encoding::Vopd => vector::dual(reader, formula),
        Meaning::Vector(formula) => Ok(Op::Vector([vector::single(reader, encoding, formula)?])),
        Meaning::Packed(formula) => vector::packed(reader, encoding, formula),
        Meaning::Swap(formula) => vector::swap(reader, formula),
        Meaning::Lane(kind) => Ok(Op::Lane(Box::new(vector::lane(reader, encoding, kind)?))),
        &Meaning::Matrix(kind) => vector::matrix(reader, kind),
        &Meaning::Memory(meaning) => memory::decode(reader, encoding, meaning),
    }
}
