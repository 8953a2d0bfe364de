//! Comparisons, which write a mask.

use half::f16;

use super::formula::{Flushing, Form, Formula, formula};
use crate::sim::isa::float::{Float, Lane};

// A condition is the set of orders for which it holds.
const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

/// Every condition, at the index that is its set of orders.
const CONDITIONS: [&str; 16] = [
    "f", "lt", "eq", "le", "gt", "lg", "ge", "o", "u", "nge", "nlg", "ngt", "nle", "neq", "nlt",
    "t",
];

/// The formula of `v_<name>`.
pub fn find(name: &str) -> Option<Formula> {
    let (family, rest) = name.split_once('_')?;
    let form = match family {
        "cmp" => Form::Plain,
        "cmpx" => Form::WritesExec,
        _ => return None,
    };
    let formula = match rest.split_once('_')? {
        ("class", "f16") => class::<f16, u16>(),
        ("class", "f32") => class::<f32, u32>(),
        ("class", "f64") => class::<f64, u32>(),
        ("ne", of) => ordering(LESS | GREATER, of)?,
        (condition, of) => ordering(CONDITIONS.iter().position(|&c| c == condition)? as u8, of)?,
    };
    Some(formula.with_form(form))
}

fn ordering(orders: u8, of: &str) -> Option<Formula> {
    let build = match of {
        "f16" => compare::<f16>,
        "f32" => compare::<f32>,
        "f64" => compare::<f64>,
        "i16" => compare::<i16>,
        "u16" => compare::<u16>,
        "i32" => compare::<i32>,
        "u32" => compare::<u32>,
        "i64" => compare::<i64>,
        "u64" => compare::<u64>,
        _ => return None,
    };
    Some(build(orders))
}

fn compare<T: Lane + PartialOrd>(orders: u8) -> Formula {
    let [less, equal, greater, unordered] =
        [LESS, EQUAL, GREATER, UNORDERED].map(|order| orders & order != 0);
    formula!(|a: T, b: T| {
        let (below, same, above) = (a < b, a == b, a > b);
        ((), below & less | same & equal | above & greater | !(below | same | above) & unordered)
    })
}

fn class<T: Float, Classes: Lane>() -> Formula {
    let formula = formula!(|a: T, classes: Classes| {
        // From bit 2 up the classes run from -infinity to -0, then from +0 to +infinity.
        let size = u32::from(!a.is_zero())
            + u32::from(a.exponent() != 0)
            + u32::from(a.magnitude() == T::INFINITE);
        let number = if a.negative() { 5 - size } else { 6 + size };
        let class = if a.not_a_number() { u32::from(!a.is_signalling()) } else { number };
        ((), classes.raw() >> class & 1 != 0)
    });
    formula.with_flushing(Flushing::Never)
}
