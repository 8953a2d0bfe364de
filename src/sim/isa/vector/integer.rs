//! Integer and bitwise formulas.

use super::formula::{Context, Form, Formula, formula};
use crate::sim::isa::float::Lane;

pub trait Integer: Lane + Ord + Into<i64> {
    const RANGE: (i64, i64);

    #[inline(always)]
    fn saturating(value: i64) -> Self {
        Self::from_raw(value.clamp(Self::RANGE.0, Self::RANGE.1) as u64)
    }
}

macro_rules! integer {
    ($($of:ty),*) => {$(
        impl Integer for $of {
            const RANGE: (i64, i64) = (<$of>::MIN as i64, <$of>::MAX as i64);
        }
    )*};
}
integer!(u16, i16, u32, i32);

/// Wraps `value` into `T`, or saturates it if the instruction has its clamp bit set.
#[inline(always)]
pub fn fit<T: Integer>(value: i64, context: Context) -> T {
    if context.saturate { T::saturating(value) } else { T::from_raw(value as u64) }
}

/// The formula of `v_<stem>_<T>`.
pub fn arithmetic<T: Integer>(stem: &str) -> Option<Formula> {
    Some(match stem {
        "add" | "add_nc" => formula!(|a: T, b: T; cx| fit::<T>(a.into() + b.into(), cx)),
        "sub" | "sub_nc" => formula!(|a: T, b: T; cx| fit::<T>(a.into() - b.into(), cx)),
        "min" => formula!(|a: T, b: T| a.min(b)),
        "max" => formula!(|a: T, b: T| a.max(b)),
        "min3" => formula!(|a: T, b: T, c: T| a.min(b).min(c)),
        "max3" => formula!(|a: T, b: T, c: T| a.max(b).max(c)),
        "med3" => formula!(|a: T, b: T, c: T| a.min(b).max(a.max(b).min(c))),
        "minmax" => formula!(|a: T, b: T, c: T| a.min(b).max(c)),
        "maxmin" => formula!(|a: T, b: T, c: T| a.max(b).min(c)),
        _ => return None,
    })
}

/// The formula of `v_<name>`.
pub fn find(name: &str) -> Option<Formula> {
    additive(name).or_else(|| multiplicative(name)).or_else(|| shift(name)).or_else(|| logic(name))
}

#[inline(always)]
fn add_carrying(a: u32, b: u32, context: Context) -> (u32, bool) {
    let sum = a.wrapping_add(b).wrapping_add(context.flag.into());
    // In this form the loop is vectorised; with `overflowing_add` it is not.
    let carry = (a & b | (a | b) & !sum) >> 31 != 0;
    (if carry && context.saturate { u32::MAX } else { sum }, carry)
}

#[inline(always)]
fn sub_borrowing(a: u32, b: u32, context: Context) -> (u32, bool) {
    let borrow = (a < b) | (context.flag & (a == b));
    let difference = a.wrapping_sub(b).wrapping_sub(context.flag.into());
    (if borrow && context.saturate { 0 } else { difference }, borrow)
}

fn additive(name: &str) -> Option<Formula> {
    // Without a mask to read, no lane has a carry coming in.
    let form = if name.contains("_ci_") { Form::ReadsMask } else { Form::Plain };
    let formula = match name {
        "add_co_u32" | "add_co_ci_u32" => formula!(|a: u32, b: u32; cx| add_carrying(a, b, cx)),
        "sub_co_u32" | "sub_co_ci_u32" => formula!(|a: u32, b: u32; cx| sub_borrowing(a, b, cx)),
        "subrev_co_u32" | "subrev_co_ci_u32" => {
            formula!(|a: u32, b: u32; cx| sub_borrowing(b, a, cx))
        }
        "subrev_nc_u32" => formula!(|a: u32, b: u32; cx| fit::<u32>(wide(b) - wide(a), cx)),
        "add3_u32" => formula!(|a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_add(c)),
        "xad_u32" => formula!(|a: u32, b: u32, c: u32| (a ^ b).wrapping_add(c)),
        "lshl_add_u32" => formula!(|a: u32, b: u32, c: u32| a.wrapping_shl(b).wrapping_add(c)),
        "add_lshl_u32" => formula!(|a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_shl(c)),
        _ => return None,
    };
    Some(formula.with_form(form))
}

#[inline(always)]
fn wide(value: impl Into<i64>) -> i64 {
    value.into()
}

#[inline(always)]
fn unsigned_24(a: u32, b: u32) -> i64 {
    wide(a & 0xff_ffff) * wide(b & 0xff_ffff)
}

#[inline(always)]
fn signed_24(a: i32, b: i32) -> i64 {
    wide(a << 8 >> 8) * wide(b << 8 >> 8)
}

fn multiplicative(name: &str) -> Option<Formula> {
    Some(match name {
        "mul_lo_u16" => formula!(|a: u16, b: u16| a.wrapping_mul(b)),
        "mul_lo_u32" => formula!(|a: u32, b: u32| a.wrapping_mul(b)),
        "mul_hi_u32" => formula!(|a: u32, b: u32| ((u64::from(a) * u64::from(b)) >> 32) as u32),
        "mul_hi_i32" => formula!(|a: i32, b: i32| ((wide(a) * wide(b)) >> 32) as i32),
        "mul_u32_u24" => formula!(|a: u32, b: u32; cx| fit::<u32>(unsigned_24(a, b), cx)),
        "mul_i32_i24" => formula!(|a: i32, b: i32; cx| fit::<i32>(signed_24(a, b), cx)),
        "mul_hi_u32_u24" => formula!(|a: u32, b: u32| (unsigned_24(a, b) >> 32) as u32),
        "mul_hi_i32_i24" => formula!(|a: i32, b: i32| (signed_24(a, b) >> 32) as i32),
        "mad_u32_u24" => {
            formula!(|a: u32, b: u32, c: u32; cx| fit::<u32>(unsigned_24(a, b) + wide(c), cx))
        }
        "mad_i32_i24" => {
            formula!(|a: i32, b: i32, c: i32; cx| fit::<i32>(signed_24(a, b) + wide(c), cx))
        }
        "mad_u16" => multiply_add::<u16, u16>(),
        "mad_i16" => multiply_add::<i16, i16>(),
        "mad_u32_u16" => multiply_add::<u16, u32>(),
        "mad_i32_i16" => multiply_add::<i16, i32>(),
        "mad_u64_u32" | "mad_co_u64_u32" => formula!(|a: u32, b: u32, c: u64; cx| {
            let sum = (u64::from(a) * u64::from(b)).wrapping_add(c);
            (if sum < c && cx.saturate { u64::MAX } else { sum }, sum < c)
        }),
        // The flag is bit 64 of the sum: its true sign.
        "mad_i64_i32" | "mad_co_i64_i32" => formula!(|a: i32, b: i32, c: i64; cx| {
            let product = wide(a) * wide(b);
            let bounded = product.saturating_add(c);
            (if cx.saturate { bounded } else { product.wrapping_add(c) }, bounded < 0)
        }),
        _ => return None,
    })
}

fn multiply_add<Factor: Integer, Sum: Integer>() -> Formula {
    formula!(|a: Factor, b: Factor, c: Sum; cx| fit::<Sum>(wide(a) * wide(b) + wide(c), cx))
}

#[inline(always)]
fn low_bits(count: u32) -> u32 {
    !u32::MAX.wrapping_shl(count)
}

#[inline(always)]
fn funnel(high: u32, low: u32, count: u32) -> u32 {
    low.wrapping_shr(count) | (high << 1).wrapping_shl(!count)
}

fn shift(name: &str) -> Option<Formula> {
    Some(match name {
        "lshlrev_b16" => formula!(|count: u16, a: u16| a.wrapping_shl(count.into())),
        "lshrrev_b16" => formula!(|count: u16, a: u16| a.wrapping_shr(count.into())),
        "ashrrev_i16" => formula!(|count: u16, a: i16| a.wrapping_shr(count.into())),
        "lshlrev_b32" => formula!(|count: u32, a: u32| a.wrapping_shl(count)),
        "lshrrev_b32" => formula!(|count: u32, a: u32| a.wrapping_shr(count)),
        "ashrrev_i32" => formula!(|count: u32, a: i32| a.wrapping_shr(count)),
        "lshlrev_b64" => formula!(|count: u32, a: u64| a.wrapping_shl(count)),
        "lshrrev_b64" => formula!(|count: u32, a: u64| a.wrapping_shr(count)),
        "ashrrev_i64" => formula!(|count: u32, a: i64| a.wrapping_shr(count)),
        "lshl_or_b32" => formula!(|a: u32, count: u32, c: u32| a.wrapping_shl(count) | c),
        "alignbit_b32" => formula!(|a: u32, b: u32, count: u16| funnel(a, b, count.into())),
        "alignbyte_b32" => {
            formula!(|a: u32, b: u32, count: u16| funnel(a, b, 8 * u32::from(count)))
        }
        "bfm_b32" => formula!(|width: u32, first: u32| low_bits(width).wrapping_shl(first)),
        "bfe_u32" => formula!(|a: u32, first: u32, n: u32| a.wrapping_shr(first) & low_bits(n)),
        "bfe_i32" => formula!(|a: i32, first: u32, width: u32| {
            let unused = width.wrapping_neg();
            let extended = a.wrapping_shr(first).wrapping_shl(unused).wrapping_shr(unused);
            if width.is_multiple_of(32) { 0 } else { extended }
        }),
        _ => return None,
    })
}

/// A bit position, or -1 if the search found none.
#[inline(always)]
fn position(found: u32) -> u32 {
    if found == 32 { u32::MAX } else { found }
}

fn logic(name: &str) -> Option<Formula> {
    Some(match name {
        "mov_b16" => formula!(|a: u16| a),
        "mov_b32" => formula!(|a: u32| a),
        "cndmask_b16" => select::<u16>(),
        "cndmask_b32" => select::<u32>(),
        "not_b16" => formula!(|a: u16| !a),
        "and_b16" => formula!(|a: u16, b: u16| a & b),
        "or_b16" => formula!(|a: u16, b: u16| a | b),
        "xor_b16" => formula!(|a: u16, b: u16| a ^ b),
        "not_b32" => formula!(|a: u32| !a),
        "and_b32" => formula!(|a: u32, b: u32| a & b),
        "or_b32" => formula!(|a: u32, b: u32| a | b),
        "xor_b32" => formula!(|a: u32, b: u32| a ^ b),
        "xnor_b32" => formula!(|a: u32, b: u32| !(a ^ b)),
        "or3_b32" => formula!(|a: u32, b: u32, c: u32| a | b | c),
        "xor3_b32" => formula!(|a: u32, b: u32, c: u32| a ^ b ^ c),
        "and_or_b32" => formula!(|a: u32, b: u32, c: u32| a & b | c),
        "bfi_b32" => formula!(|mask: u32, b: u32, c: u32| mask & b | !mask & c),
        "bfrev_b32" => formula!(|a: u32| a.reverse_bits()),
        "clz_i32_u32" => formula!(|a: u32| position(a.leading_zeros())),
        "ctz_i32_b32" => formula!(|a: u32| position(a.trailing_zeros())),
        "cls_i32" => formula!(|a: i32| position((a ^ a >> 31).leading_zeros())),
        "bcnt_u32_b32" => formula!(|a: u32, sum: u32| sum.wrapping_add(a.count_ones())),
        "mbcnt_lo_u32_b32" => count_lanes_below(0),
        "mbcnt_hi_u32_b32" => count_lanes_below(32),
        _ => return None,
    })
}

fn select<T: Lane>() -> Formula {
    formula!(|a: T, b: T; cx| if cx.flag { b } else { a }).with_form(Form::ReadsMask)
}

/// Counts the bits of a mask of the lanes from `first` on that stand for lower lanes.
fn count_lanes_below(first: u32) -> Formula {
    formula!(|mask: u32, sum: u32; cx| {
        let below = ((1u64 << (cx.lane % 64)) - 1) >> first;
        sum.wrapping_add((mask & below as u32).count_ones())
    })
}
