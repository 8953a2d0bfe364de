//! Floating-point formulas.

use std::f64::consts::TAU;

use half::f16;

use super::formula::{Context, Form, Formula, formula};
use super::{division, selection};
use crate::sim::isa::float::{Float, Lane, Mode, exact};
use crate::sim::isa::operand::Type;

#[inline(always)]
fn add<T: Float>(a: T, b: T, cx: Context) -> T {
    if cx.exact { exact::fused(a.widen(), 1.0, b.widen(), 0, cx.mode) } else { a.plus(b) }
}

#[inline(always)]
fn multiply<T: Float>(a: T, b: T, cx: Context) -> T {
    if cx.exact { exact::product(a.widen(), b.widen(), cx.mode) } else { a.times(b) }
}

#[inline(always)]
pub fn fused<T: Float>(a: T, b: T, c: T, cx: Context) -> T {
    if cx.exact { exact::fused(a.widen(), b.widen(), c.widen(), 0, cx.mode) } else { a.fused(b, c) }
}

/// Rounds an exact value as the mode says.
#[inline(always)]
pub fn round<T: Float>(value: f64, cx: Context) -> T {
    if cx.exact { exact::scaled(value, 0, cx.mode) } else { T::narrow(value) }
}

/// The formula of `v_<stem>_<T>`.
pub fn find<T: Float>(stem: &str) -> Option<Formula> {
    let form = match stem {
        "fmac" => Form::Accumulate,
        "fmamk" => Form::LiteralFactor,
        "fmaak" => Form::LiteralAddend,
        _ => Form::Plain,
    };
    Some(match stem {
        "add" => formula!(|a: T, b: T; cx| add(a, b, cx)),
        "sub" => formula!(|a: T, b: T; cx| add(a, -b, cx)),
        "subrev" => formula!(|a: T, b: T; cx| add(b, -a, cx)),
        "mul" => formula!(|a: T, b: T; cx| multiply(a, b, cx)),
        "fma" | "fmac" | "fmamk" | "fmaak" => {
            formula!(|a: T, b: T, c: T; cx| fused(a, b, c, cx)).with_form(form)
        }
        "trunc" => formula!(|a: T| T::narrow(a.widen().trunc())),
        "ceil" => formula!(|a: T| T::narrow(a.widen().ceil())),
        "floor" => formula!(|a: T| T::narrow(a.widen().floor())),
        "rndne" => formula!(|a: T| T::narrow(a.widen().round_ties_even())),
        "fract" => formula!(|a: T; cx| {
            let below_one = T::from_raw(T::narrow(1.0).raw() - 1);
            let fraction = add(a, T::narrow(-a.widen().floor()), cx);
            if fraction > below_one { below_one } else { fraction }
        }),
        "frexp_mant" => formula!(|a: T| split(a).0),
        "div_fixup" => formula!(|quotient: T, b: T, a: T; cx| division::fix(quotient, b, a, cx)),
        _ => return selection::find::<T>(stem).or_else(|| transcendental::<T>(stem)),
    })
}

/// The hardware is within one unit in the last place; these are rounded from f64.
fn transcendental<T: Float>(stem: &str) -> Option<Formula> {
    // Whatever the mode, the f32 functions other than sine and cosine know no denormals (§16.8).
    let flushes = T::TYPE == Type::F32 && !matches!(stem, "sin" | "cos");
    let function: fn(f64) -> f64 = match stem {
        "rcp" | "rcp_iflag" => return Some(approximate::<T>(f64::recip, flushes)),
        "sqrt" => return Some(approximate::<T>(f64::sqrt, flushes)),
        "rsq" => |x| x.sqrt().recip(),
        "exp" => f64::exp2,
        "log" => f64::log2,
        "sin" => sine_of_turns,
        "cos" => |turns| sine_of_turns(0.25 - (turns - turns.round()).abs()),
        _ => return None,
    };
    Some(approximate::<T>(function, flushes))
}

fn approximate<T: Float>(
    function: impl Fn(f64) -> f64 + Copy + Send + Sync + 'static,
    flushes: bool,
) -> Formula {
    formula!(|a: T; cx| {
        let flush = |value: T| if flushes { value.flushed() } else { value };
        let value = function(flush(a).widen());
        let not_a_number = if a.not_a_number() { a.quieted() } else { T::invalid() };
        let saturates = cx.exact && cx.mode.saturates(T::TYPE);
        let rounded = flush(round(value, Context { exact: saturates, ..cx }));
        if value.is_nan() { not_a_number } else { rounded }
    })
}

/// Reduces the angle first, so that whole quarter turns give exact results.
fn sine_of_turns(turns: f64) -> f64 {
    let reduced = if turns.abs() < 0.5 { turns } else { turns - turns.round() };
    let mirrored = if reduced.abs() > 0.25 { 0.5f64.copysign(reduced) - reduced } else { reduced };
    (mirrored * TAU).sin()
}

/// C's `frexp`: a mantissa in [0.5, 1) and its exponent.
fn split<T: Float>(a: T) -> (T, i32) {
    if a.is_zero() || a.magnitude() >= T::INFINITE {
        return (a, 0);
    }
    let denormal_shift = T::MANTISSA_BITS.saturating_sub(a.magnitude().ilog2());
    let fraction = a.raw() << denormal_shift & ((1 << T::MANTISSA_BITS) - 1);
    let mantissa = T::from_raw(a.raw() & T::SIGN | T::narrow(0.5).raw() | fraction);
    (mantissa, a.exponent().max(1) - denormal_shift as i32 - (T::BIAS - 1))
}

#[inline(always)]
fn scale<T: Float>(a: T, exponent: i32, cx: Context) -> T {
    if T::TYPE == Type::F64 {
        return exact::scaled(a.widen(), exponent, cx.mode);
    }
    // The product is exact in f64, and any larger exponent gives the same result.
    let power = f64::from_raw(((exponent.clamp(-400, 400) + f64::BIAS) as u64) << 52);
    round(a.widen() * power, cx)
}

/// The formula of `v_<name>`, for those that no other type has in the same shape.
pub fn particular(name: &str) -> Option<Formula> {
    Some(match name {
        "ldexp_f16" => formula!(|a: f16, exponent: i16; cx| scale(a, exponent.into(), cx)),
        "ldexp_f32" => formula!(|a: f32, exponent: i32; cx| scale(a, exponent, cx)),
        "ldexp_f64" => formula!(|a: f64, exponent: i32; cx| scale(a, exponent, cx)),
        "frexp_exp_i16_f16" => formula!(|a: f16| split(a).1 as i16),
        "frexp_exp_i32_f32" => formula!(|a: f32| split(a).1),
        "frexp_exp_i32_f64" => formula!(|a: f64| split(a).1),
        "trig_preop_f64" => formula!(|a: f64, segment: u32| division::two_over_pi(a, segment)),
        "fma_mix_f32" => find::<f32>("fma")?.with_form(Form::Mixed { high: false }),
        "fma_mixlo_f16" | "fma_mixhi_f16" => {
            formula!(|a: f32, b: f32, c: f32; cx| round::<f16>(fused(a, b, c, cx).into(), cx))
                .with_form(Form::Mixed { high: name == "fma_mixhi_f16" })
        }
        _ if name.starts_with("interp_") => interpolate(name),
        "mul_dx9_zero_f32" => formula!(|a: f32, b: f32; cx| multiply_dx9(a, b, cx)),
        "fma_dx9_zero_f32" => {
            formula!(|a: f32, b: f32, c: f32; cx| {
                if a == 0.0 || b == 0.0 { c } else { fused(a, b, c, cx) }
            })
        }
        "fmac_dx9_zero_f32" => particular("fma_dx9_zero_f32")?.with_form(Form::Accumulate),
        "mullit_f32" => formula!(|a: f32, b: f32, c: f32; cx| {
            if b > f32::MIN && c > 0.0 { multiply_dx9(a, b, cx) } else { f32::MIN }
        }),
        _ => return None,
    })
}

/// Zero times anything is zero.
#[inline(always)]
fn multiply_dx9(a: f32, b: f32, cx: Context) -> f32 {
    if a == 0.0 || b == 0.0 { 0.0 } else { multiply(a, b, cx) }
}

/// `v_interp_*`: a fused multiply-add, whose second step on f16 parameters gives an f16.
fn interpolate(name: &str) -> Formula {
    fn truncating(cx: Context) -> Context {
        Context { mode: Mode(cx.mode.0 | Mode::ROUND_TOWARD_ZERO), exact: true, ..cx }
    }
    let (first_step, halves) = (name.contains("p10"), name.contains("f16"));
    let to_half = |a, b, c, cx| round::<f16>(fused::<f32>(a, b, c, cx).into(), cx);
    let formula = match (halves && !first_step, name.contains("rtz")) {
        (false, false) => formula!(|a: f32, b: f32, c: f32; cx| fused(a, b, c, cx)),
        (false, true) => formula!(|a: f32, b: f32, c: f32; cx| fused(a, b, c, truncating(cx))),
        (true, false) => formula!(|a: f32, b: f32, c: f32; cx| to_half(a, b, c, cx)),
        (true, true) => formula!(|a: f32, b: f32, c: f32; cx| to_half(a, b, c, truncating(cx))),
    };
    formula.with_form(Form::Interpolate { first_step, halves })
}
