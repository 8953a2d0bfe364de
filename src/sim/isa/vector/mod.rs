//! The vector unit (§7).
//!
//! Nearly every instruction is a [`Formula`], a function of one lane's values. [`execute`] does all
//! that surrounds it, once for all of them: operands, modifiers, DPP, denormals and EXEC.

mod compare;
mod convert;
mod division;
mod dot;
mod dpp;
mod float;
mod formula;
mod integer;
mod lanes;
mod matrix;
mod media;
mod pipeline;

pub use dpp::Dpp;
pub use formula::{Form, Formula};
pub use lanes::{Indexing, LaneKind, LaneOp};
pub use matrix::{MatrixKind, MatrixOp};
pub use pipeline::{Modifiers, Operand, VectorOp, Workspace, execute};

use half::f16;

use super::opcodes::Meaning;

/// The meaning of the instruction `v_<name>`.
pub fn meaning(name: &str) -> Option<Meaning> {
    match name {
        "nop" | "pipeflush" => return Some(Meaning::Nothing),
        "illegal" => return Some(Meaning::Illegal),
        "swap_b32" => return find("mov_b32").map(Meaning::Swap),
        "swap_b16" => return find("mov_b16").map(Meaning::Swap),
        _ => {}
    }
    if let Some(name) = name.strip_prefix("pk_") {
        return find(name).map(Meaning::Packed);
    }
    find(name)
        .map(Meaning::Vector)
        .or_else(|| lanes::find(name).map(Meaning::Lane))
        .or_else(|| matrix::find(name).map(Meaning::Matrix))
}

fn find(name: &str) -> Option<Formula> {
    let (stem, suffix) = name.rsplit_once('_')?;
    let generic = match suffix {
        "f16" => float::find::<f16>(stem),
        "f32" => float::find::<f32>(stem).or_else(|| division::find::<f32>(stem)),
        "f64" => float::find::<f64>(stem).or_else(|| division::find::<f64>(stem)),
        "u16" => integer::arithmetic::<u16>(stem),
        "i16" => integer::arithmetic::<i16>(stem),
        "u32" => integer::arithmetic::<u32>(stem),
        "i32" => integer::arithmetic::<i32>(stem),
        _ => None,
    };
    let particular =
        [compare::find, integer::find, float::particular, convert::find, dot::find, media::find];
    generic.or_else(|| particular.iter().find_map(|find| find(name)))
}
