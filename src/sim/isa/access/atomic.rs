//! What the atomic instructions compute (§12.5.1, §13).

use crate::sim::bits::{bit, ones};
use crate::sim::isa::float::{Float, Mode, extreme};

/// One lane's operands, zero-extended.
#[derive(Clone, Copy)]
pub struct Update {
    pub old: u64,
    pub data: u64,
    /// The value to compare with, or whatever else the operation takes second.
    pub second: u64,
    pub mode: Mode,
    pub in_lds: bool,
}

/// Gives the value to store.
pub type Function = fn(Update) -> u64;

pub struct Atomic {
    pub function: Function,
    pub operands: u8,
}

/// The operation `verb` on numbers whose type is named by the letter `class` and `bits`.
pub fn find(verb: &str, class: &str, bits: u8) -> Option<Atomic> {
    let function: Function = match (verb, class, bits) {
        (_, "f", 32) => float::<f32>(verb)?,
        (_, "f", _) => float::<f64>(verb)?,
        ("min", "i", 32) => |u| (u.old as i32).min(u.data as i32) as u64,
        ("max", "i", 32) => |u| (u.old as i32).max(u.data as i32) as u64,
        ("min", "i", _) => |u| (u.old as i64).min(u.data as i64) as u64,
        ("max", "i", _) => |u| (u.old as i64).max(u.data as i64) as u64,
        _ => unsigned(verb)?,
    };
    let operands = 1 + u8::from(matches!(verb, "cmpswap" | "cmpstore" | "mskor" | "wrap"));
    Some(Atomic { function, operands })
}

fn unsigned(verb: &str) -> Option<Function> {
    Some(match verb {
        "swap" | "storexchg" => |u| u.data,
        "cmpswap" | "cmpstore" => |u| if u.old == u.second { u.data } else { u.old },
        "add" => |u| u.old.wrapping_add(u.data),
        "sub" => |u| u.old.wrapping_sub(u.data),
        "rsub" => |u| u.data.wrapping_sub(u.old),
        "csub" => |u| u.old.saturating_sub(u.data),
        "min" => |u| u.old.min(u.data),
        "max" => |u| u.old.max(u.data),
        "and" => |u| u.old & u.data,
        "or" => |u| u.old | u.data,
        "xor" => |u| u.old ^ u.data,
        "mskor" => |u| u.old & !u.data | u.second,
        "inc" => |u| if u.old >= u.data { 0 } else { u.old + 1 },
        "dec" => |u| if u.old == 0 || u.old > u.data { u.data } else { u.old - 1 },
        "wrap" => |u| u.old.checked_sub(u.data).unwrap_or(u.old + u.second),
        // Each dword is stored, less its top bit, if that bit is set.
        "condxchg32" => |u| {
            let dword = |first: u32| match bit(u.data, first + 31) {
                true => u.data & ones(31) << first,
                false => u.old & ones(32) << first,
            };
            dword(0) | dword(32)
        },
        _ => return None,
    })
}

fn float<T: Float>(verb: &str) -> Option<Function> {
    Some(match verb {
        "add" => add::<T>,
        "min" => |u| select::<T>(u, false),
        "max" => |u| select::<T>(u, true),
        "cmpswap" | "cmpstore" => |u| {
            let [old, data, expected] = [u.old, u.data, u.second].map(|bits| input::<T>(bits, u));
            if old == expected { data.raw() } else { old.raw() }
        },
        _ => return None,
    })
}

fn input<T: Float>(bits: u64, update: Update) -> T {
    let value = T::from_raw(bits);
    if update.mode.flushes_inputs(T::TYPE) { value.flushed() } else { value }
}

/// The adder in the cache knows no denormals; the one in LDS follows the mode.
fn add<T: Float>(update: Update) -> u64 {
    let update = if update.in_lds { update } else { Update { mode: Mode(0), ..update } };
    let sum = input::<T>(update.old, update).plus(input(update.data, update));
    if update.mode.flushes_results(T::TYPE) { sum.flushed() } else { sum }.raw()
}

/// Denormals are flushed for the comparison only.
fn select<T: Float>(update: Update, greatest: bool) -> u64 {
    let [old, data] = [update.old, update.data].map(|bits| input::<T>(bits, update));
    match extreme(old, data, greatest, true).raw() {
        chosen if chosen == old.raw() => update.old,
        chosen if chosen == data.raw() => update.data,
        quieted => quieted,
    }
}
