//! From machine code to [`Instruction`]s (§15).

mod format;
mod memory;
mod reader;
mod scalar;
mod vector;

use reader::{Fetch, Reader};

use super::instruction::{Instruction, Op};
use super::meaning::Meaning;
use super::opcodes::{Encoding, Opcode};
use super::operand::Registers;
use super::set::Dialect;
use super::stop::Cause;

/// Decodes the instruction whose dwords `fetch` reads, and tells which registers it names.
pub fn decode(dialect: Dialect, fetch: Fetch) -> (Instruction, Registers) {
    let mut reader = Reader::new(dialect, fetch);
    let mut name = None;
    let op = format::identify(&mut reader).and_then(|(encoding, opcode)| {
        name = Some(opcode.name);
        operation(&mut reader, encoding, opcode)
    });
    let size = reader.size();
    let instruction = match op {
        Ok(op) => Instruction { op, name, size, vgprs: reader.vgpr_count },
        Err(cause) => {
            let name = name.filter(|_| !matches!(cause, Cause::PageFault { .. }));
            Instruction { op: Op::Invalid(Box::new(cause)), name, size, vgprs: 0 }
        }
    };
    (instruction, reader.named)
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
        Meaning::Uniform(formula) => vector::uniform(reader, encoding, formula, opcode.name),
        Meaning::Packed(formula) => vector::packed(reader, encoding, formula),
        Meaning::Swap(formula) => vector::swap(reader, formula),
        Meaning::Lane(kind) => Ok(Op::Lane(Box::new(vector::lane(reader, encoding, kind)?))),
        &Meaning::Matrix(kind) => vector::matrix(reader, kind),
        &Meaning::Memory(meaning) => memory::decode(reader, encoding, meaning),
    }
}
