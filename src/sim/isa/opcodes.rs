//! The opcode table. LLVM supplies the numbers and names; each name is given its meaning here.

use std::sync::{LazyLock, OnceLock};

use super::access::{self, MemoryMeaning};
use super::scalar::{self, Control, ScalarFormula};
use super::vector::{self, Formula, LaneKind, MatrixKind};
use super::waits::WaitKind;

/// The instruction formats of §15.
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
    Exp,
    Flat,
    Scratch,
    Global,
}

/// The names that opcodes.txt gives the encodings, in their order above.
const ENCODINGS: [&str; 22] = [
    "SOP1", "SOP2", "SOPC", "SOPK", "SOPP", "SMEM", "VOP1", "VOP2", "VOPC", "VOP3", "VOP3P",
    "VOPD", "VINTERP", "LDSDIR", "DS", "MUBUF", "MTBUF", "MIMG", "EXP", "FLAT", "SCRATCH",
    "GLOBAL",
];

/// What an opcode does, whichever encoding carries it.
pub enum Meaning {
    /// A hint or a cache operation: memory is coherent.
    Nothing,
    /// Every access ends at once, so only the check of waits heeds it.
    Wait(WaitKind),
    Scalar(ScalarFormula),
    Control(Control),
    Vector(Formula),
    /// The formula runs on the low halves and on the high halves.
    Packed(Formula),
    /// The formula, a move, runs in both directions.
    Swap(Formula),
    Lane(LaneKind),
    Matrix(MatrixKind),
    Memory(MemoryMeaning),
    /// An opcode that exists to be illegal.
    Illegal,
    Refused(&'static str),
}

pub struct Opcode {
    pub name: &'static str,
    meaning: OnceLock<Option<Meaning>>,
}

impl Opcode {
    /// `None` would be a gap in the interpreter, which a test rules out.
    pub fn meaning(&self) -> Option<&Meaning> {
        self.meaning.get_or_init(|| meaning(self.name)).as_ref()
    }
}

type Table = [Vec<Option<Opcode>>; ENCODINGS.len()];

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let mut table = Table::default();
    for (encoding, number, name) in include_str!("opcodes.txt").lines().filter_map(parse) {
        let opcodes = &mut table[encoding];
        opcodes.resize_with(number, || None);
        opcodes.push(Some(Opcode { name, meaning: OnceLock::new() }));
    }
    table
});

fn parse(line: &str) -> Option<(usize, usize, &str)> {
    let (encoding, rest) = line.split_once(' ')?;
    let (number, name) = rest.split_once(' ')?;
    Some((ENCODINGS.iter().position(|&known| known == encoding)?, number.parse().ok()?, name))
}

pub fn find(encoding: Encoding, number: u32) -> Option<&'static Opcode> {
    TABLE[encoding as usize].get(number as usize)?.as_ref()
}

pub const GDS: &str = "GDS instructions";
pub const TRAP_HANDLER: &str = "trap handler instructions";

/// Prefixes of the instructions that are left out, and the family to name in the error.
const REFUSED: [(&str, &str); 12] = [
    ("image_", "image instructions"),
    ("exp", "export instructions"),
    ("lds_param_load", "parameter loads"),
    ("lds_direct_load", "parameter loads"),
    ("ds_gws_", GDS),
    ("ds_ordered_count", GDS),
    ("ds_add_gs_reg_rtn", GDS),
    ("ds_sub_gs_reg_rtn", GDS),
    ("ds_bvh_stack_", "ray tracing instructions"),
    ("s_rfe_b64", TRAP_HANDLER),
    ("s_endpgm_saved", TRAP_HANDLER),
    ("s_subvector_loop_", "sub-vector loops, which the RDNA3 manual does not define"),
];

fn meaning(name: &str) -> Option<Meaning> {
    if let Some((_, family)) = REFUSED.iter().find(|(prefix, _)| name.starts_with(prefix)) {
        return Some(Meaning::Refused(family));
    }
    match name.split_once('_')? {
        ("s", rest) => scalar::meaning(rest).or_else(|| access::meaning("s", rest)),
        ("v", rest) => vector::meaning(rest.strip_prefix("dual_").unwrap_or(rest)),
        (family, rest) => access::meaning(family, rest),
    }
}
