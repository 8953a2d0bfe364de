//! What the atomic instructions compute (§12.5.1, §13).

use half::{bf16, f16};

use crate::sim::bits::{bit, join, ones};
use crate::sim::isa::float::{Float, Lane, Mode, Nans, extreme, halves, pack};
use crate::sim::isa::operand::Type;

/// What a float atomic does with denormals.
#[derive(Clone, Copy)]
pub enum Denormals {
    /// The mode decides, except that RDNA3's adder in the cache always flushes them.
    AsInMode,
    /// On RDNA4, everywhere but in an LDS instruction (RDNA4 §13.2).
    Kept,
}

/// One lane's operands, zero-extended.
#[derive(Clone, Copy)]
pub struct Update {
    pub old: u64,
    pub data: u64,
    /// The value to compare with, or whatever else the operation takes second.
    pub second: u64,
    /// The denormal mode of a comparison, and that of an addition.
    pub mode: Mode,
    pub sum_mode: Mode,
}

/// Gives the value to store.
pub type Function = fn(Update) -> u64;

pub struct Atomic {
    pub function: Function,
    pub operands: u8,
}

/// The operation `verb` on numbers whose type is named by `class`, such as "u", and `bits`.
pub fn find(verb: &str, class: &str, bits: u8) -> Option<Atomic> {
    let function: Function = match (verb, class, bits) {
        ("pk_add", "f", _) => |u| add_halves(u, add::<f16>),
        ("pk_add", _, _) => |u| add_halves(u, add_bf16),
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
        "csub" | "sub_clamp" => |u| u.old.saturating_sub(u.data),
        "cond_sub" => |u| u.old.checked_sub(u.data).unwrap_or(u.old),
        // The low dword says whose turn it is to add to the high one. Turns have twelve bits.
        "ordered_add" => |u| match u.old as u32 == u.data as u32 {
            true => {
                join(u.old.wrapping_add(1) as u32 & 0xfff, ((u.old >> 32) + (u.data >> 32)) as u32)
            }
            false => u.old,
        },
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
        "min_num" => |u| select_number::<T>(u, false),
        "max_num" => |u| select_number::<T>(u, true),
        "cmpswap" | "cmpstore" => |u| {
            let [old, data, expected] =
                [u.old, u.data, u.second].map(|bits| input::<T>(bits, u.mode));
            if old == expected { data.raw() } else { old.raw() }
        },
        _ => return None,
    })
}

fn input<T: Float>(bits: u64, mode: Mode) -> T {
    let value = T::from_raw(bits);
    if mode.flushes_inputs(T::TYPE) { value.flushed() } else { value }
}

fn add<T: Float>(Update { old, data, sum_mode: mode, .. }: Update) -> u64 {
    let sum = input::<T>(old, mode).plus(input(data, mode));
    if mode.flushes_results(T::TYPE) { sum.flushed() } else { sum }.raw()
}

/// An f32 has enough bits that rounding its sum again gives the nearest bf16.
fn add_bf16(Update { old, data, sum_mode: mode, .. }: Update) -> u64 {
    let flush = |value: f32, flushes| if flushes { value.flushed() } else { value };
    let input = |bits| flush(bf16::from_raw(bits).to_f32(), mode.flushes_inputs(Type::F16));
    bf16::from_f32(flush(input(old) + input(data), mode.flushes_results(Type::F16))).raw()
}

fn add_halves(update: Update, add: Function) -> u64 {
    let [old, data] = [update.old, update.data].map(|bits| halves(bits as u32));
    let sum = |i: usize| add(Update { old: old[i].into(), data: data[i].into(), ..update }) as u16;
    pack([sum(0), sum(1)]).into()
}

fn select_number<T: Float>(update: Update, greatest: bool) -> u64 {
    let [old, data] = [update.old, update.data].map(|bits| input::<T>(bits, update.mode));
    extreme(data, old, greatest, Nans::LoseAndQuieten).raw()
}

/// Denormals are flushed for the comparison only.
fn select<T: Float>(update: Update, greatest: bool) -> u64 {
    let [old, data] = [update.old, update.data].map(|bits| input::<T>(bits, update.mode));
    match extreme(old, data, greatest, Nans::LoseIfQuiet).raw() {
        chosen if chosen == old.raw() => update.old,
        chosen if chosen == data.raw() => update.data,
        quieted => quieted,
    }
}
