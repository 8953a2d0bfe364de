//! Finds the format and the opcode of an instruction (§15 of both manuals).

use super::reader::Reader;
use crate::sim::isa::opcodes::{self, Encoding, Opcode};
use crate::sim::isa::stop::Cause;

/// The leading bits of an encoding and how many they are, its opcode field, and its dwords.
type Format = (u32, u32, Encoding, (u32, u32), u8);

/// A longer prefix comes before a shorter one that it starts with.
const COMMON: [Format; 15] = [
    (0b0111111, 7, Encoding::Vop1, (16, 9), 1),
    (0b0111110, 7, Encoding::Vopc, (24, 17), 1),
    (0b0, 1, Encoding::Vop2, (30, 25), 1),
    (0b101111101, 9, Encoding::Sop1, (15, 8), 1),
    (0b101111110, 9, Encoding::Sopc, (22, 16), 1),
    (0b101111111, 9, Encoding::Sopp, (22, 16), 1),
    (0b1011, 4, Encoding::Sopk, (27, 23), 1),
    (0b10, 2, Encoding::Sop2, (29, 23), 1),
    (0b110101, 6, Encoding::Vop3, (25, 16), 2),
    (0b110110, 6, Encoding::Ds, (25, 18), 2),
    (0b110010, 6, Encoding::Vopd, (21, 17), 2),
    (0b11001100, 8, Encoding::Vop3p, (22, 16), 2),
    (0b11001101, 8, Encoding::Vinterp, (22, 16), 2),
    (0b11001110, 8, Encoding::Ldsdir, (21, 20), 1),
    // It has no opcode; this bit of its prefix is zero.
    (0b111110, 6, Encoding::Exp, (26, 26), 2),
];

const RDNA3_MEMORY: &[Format] = &[
    (0b111101, 6, Encoding::Smem, (25, 18), 2),
    (0b110111, 6, Encoding::Flat, (24, 18), 2),
    (0b111000, 6, Encoding::Mubuf, (25, 18), 2),
    (0b111010, 6, Encoding::Mtbuf, (18, 15), 2),
    (0b111100, 6, Encoding::Mimg, (25, 18), 2),
];

const RDNA4_MEMORY: &[Format] = &[
    (0b111101, 6, Encoding::Smem, (18, 13), 2),
    (0b111011, 6, Encoding::Flat, (21, 14), 3),
    (0b110001, 6, Encoding::Mubuf, (20, 14), 3),
    (0b110100, 6, Encoding::Mimg, (21, 14), 3),
    (0b111001, 6, Encoding::Vsample, (21, 14), 3),
];

pub fn identify(reader: &mut Reader) -> Result<(Encoding, &'static Opcode), Cause> {
    let word = reader.first_dword()?;
    let (memory, segment) = match reader.is_rdna4() {
        true => (RDNA4_MEMORY, reader.field(25, 24)),
        false => (RDNA3_MEMORY, reader.field(17, 16)),
    };
    let mut formats = COMMON.iter().chain(memory);
    let format = formats.find(|(prefix, bits, ..)| word >> (32 - bits) == *prefix);
    let &(_, _, encoding, (high, low), dwords) =
        format.ok_or_else(|| reader.illegal("no encoding starts so"))?;
    reader.extend_to(dwords)?;
    let encoding = match (encoding, segment) {
        (Encoding::Flat, 1) => Encoding::Scratch,
        (Encoding::Flat, 2) => Encoding::Global,
        (Encoding::Flat, 3) => return Err(reader.illegal("the segment is reserved")),
        // RDNA4 has one buffer format, whose top opcode bit marks the typed instructions.
        (Encoding::Mubuf, _) if reader.is_rdna4() && reader.bit(21) => Encoding::Mtbuf,
        _ => encoding,
    };
    Ok((encoding, lookup(reader, encoding, reader.field(high, low))?))
}

pub fn lookup(reader: &Reader, encoding: Encoding, number: u32) -> Result<&'static Opcode, Cause> {
    let opcode = opcodes::find(reader.dialect.set, encoding, number);
    opcode.ok_or_else(|| reader.illegal("this chip has no such opcode"))
}
