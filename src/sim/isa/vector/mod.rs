//! The vector unit (§7).
//!
//! Nearly every instruction is a [`Formula`], a function of one lane's values. [`execute`] does all
//! that surrounds it, once for all of them: operands, modifiers, DPP, denormals and EXEC.

mod compare;
mod convert;
mod division;
mod dot;
mod dpp;
mod eight_bit;
mod float;
mod formula;
mod integer;
mod lanes;
mod matrix;
mod media;
mod pipeline;
mod selection;

pub use dpp::Dpp;
pub use formula::{Form, Formula};
pub use lanes::{Indexing, LaneKind, LaneOp, Selects, find as find_lane};
pub use matrix::{MatrixKind, MatrixOp, find as find_matrix};
pub use pipeline::{Modifiers, Operand, VectorOp, Workspace, execute, execute_uniform};

use half::f16;

/// The formula of `v_<name>`.
pub fn find(name: &str) -> Option<Formula> {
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
    let particular = [
        compare::find,
        integer::find,
        float::particular,
        convert::find,
        eight_bit::find,
        dot::find,
        media::find,
    ];
    let mut formula = generic.or_else(|| particular.iter().find_map(|find| find(name)))?;
    formula.spreads_garbage = spreads_garbage(name);
    Some(formula)
}

/// Arithmetic does. What masks, extracts or packs may leave the garbage out.
fn spreads_garbage(name: &str) -> bool {
    #[rustfmt::skip]
    const ARITHMETIC: [&str; 19] = [
        "mov", "add", "sub", "mul", "mad", "fma", "dot", "min", "max", "cvt", "xor", "lshlrev",
        "lshl_add", "div", "rcp", "rsq", "sqrt", "exp", "log",
    ];
    ARITHMETIC.iter().any(|start| name.starts_with(start)) && !name.contains("_pk_")
}
