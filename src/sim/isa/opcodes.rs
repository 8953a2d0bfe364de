//! The opcode tables, whose numbers and names come from LLVM.

use std::sync::OnceLock;

use super::meaning::Meaning;
use super::set::InstructionSet;

/// The instruction formats of §15. RDNA4's go by the names of those that they replace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Sop1,
    Sop2,
    Sopc,
    Sopk,
    Sopp,
    Smem,
    Vop1,
    Vop2,
    Vopc,
    Vop3,
    Vop3p,
    Vopd,
    Vinterp,
    Ldsdir,
    Ds,
    Mubuf,
    Mtbuf,
    Mimg,
    Vsample,
    Exp,
    Flat,
    Scratch,
    Global,
}

/// The names that the tables give the encodings, in their order above.
const ENCODINGS: [&str; 23] = [
    "SOP1", "SOP2", "SOPC", "SOPK", "SOPP", "SMEM", "VOP1", "VOP2", "VOPC", "VOP3", "VOP3P",
    "VOPD", "VINTERP", "LDSDIR", "DS", "MUBUF", "MTBUF", "MIMG", "VSAMPLE", "EXP", "FLAT",
    "SCRATCH", "GLOBAL",
];

pub struct Opcode {
    pub name: &'static str,
    set: InstructionSet,
    meaning: OnceLock<Option<Meaning>>,
}

impl Opcode {
    pub fn meaning(&self) -> Option<&Meaning> {
        self.meaning.get_or_init(|| Meaning::of(self.name, self.set)).as_ref()
    }
}

type Table = [Vec<Option<Opcode>>; ENCODINGS.len()];

/// The files that list the opcodes of an instruction set.
pub fn listings(set: InstructionSet) -> &'static [&'static str] {
    const RDNA3: &str = include_str!("opcodes/rdna3.txt");
    match set {
        InstructionSet::Rdna3 => &[RDNA3],
        InstructionSet::Rdna35 => &[RDNA3, include_str!("opcodes/rdna35.txt")],
        InstructionSet::Rdna4 => &[include_str!("opcodes/rdna4.txt")],
    }
}

fn table(set: InstructionSet) -> Table {
    let mut table = Table::default();
    let lines = listings(set).iter().flat_map(|listing| listing.lines());
    for (encoding, number, name) in lines.filter_map(parse) {
        let opcodes = &mut table[encoding];
        opcodes.resize_with(opcodes.len().max(number + 1), || None);
        opcodes[number] = Some(Opcode { name, set, meaning: OnceLock::new() });
    }
    table
}

fn parse(line: &str) -> Option<(usize, usize, &str)> {
    let (encoding, rest) = line.split_once(' ')?;
    let (number, name) = rest.split_once(' ')?;
    Some((ENCODINGS.iter().position(|&known| known == encoding)?, number.parse().ok()?, name))
}

pub fn find(set: InstructionSet, encoding: Encoding, number: u32) -> Option<&'static Opcode> {
    static TABLES: [OnceLock<Table>; 3] = [const { OnceLock::new() }; 3];
    let table = TABLES[set as usize].get_or_init(|| table(set));
    table[encoding as usize].get(number as usize)?.as_ref()
}
