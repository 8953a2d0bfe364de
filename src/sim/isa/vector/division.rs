//! The helpers from which compilers build exact division and argument reduction.
//!
//! The manual's pseudo-code for them does not divide correctly as printed. These follow its intent,
//! and a test holds the compilers' sequence to IEEE division.

use super::float::fused;
use super::formula::{Context, Form, Formula, formula};
use crate::sim::isa::float::{Float, Mode, exact};
use crate::sim::isa::operand::Type;

/// The power of two by which `v_div_scale` moves an operand out of danger.
fn step<T: Float>() -> i32 {
    if T::TYPE == Type::F32 { 64 } else { 128 }
}

/// The formula of `v_<stem>_<T>`.
pub fn find<T: Float>(stem: &str) -> Option<Formula> {
    Some(match stem {
        "div_scale" => formula!(|value: T, b: T, a: T| prescale(value, b, a)),
        "div_fmas" => formula!(|a: T, b: T, quotient: T; cx| {
            if !cx.flag {
                return fused(a, b, quotient, cx);
            }
            let scale = if quotient.exponent() > T::BIAS { step::<T>() } else { -step::<T>() };
            exact::fused(a.widen(), b.widen(), quotient.widen(), scale, cx.mode)
        })
        .with_form(Form::ReadsVcc),
        _ => return None,
    })
}

/// Scales `value`, which is the dividend or the divisor, so that no step of the division meets a
/// denormal. The flag says that only one of the two is scaled, so the quotient must be scaled back.
fn prescale<T: Float>(value: T, divisor: T, dividend: T) -> (T, bool) {
    if divisor.is_zero() || dividend.is_zero() {
        return (T::invalid(), true);
    }
    let far_apart = if T::TYPE == Type::F32 { 96 } else { 768 };
    let distance = dividend.exponent() - divisor.exponent();
    let tiny_reciprocal = divisor.exponent() >= 2 * T::BIAS - 1;
    let tiny_operand =
        divisor.exponent() == 0 || dividend.exponent() <= T::MANTISSA_BITS as i32 + 1;
    let (divisor_steps, dividend_steps) = match () {
        () if distance >= far_apart => (1, 0),
        () if distance <= -far_apart && tiny_reciprocal => (-1, 0),
        () if distance <= -far_apart => (0, 1),
        () if tiny_reciprocal => (-1, -1),
        () if tiny_operand => (1, 1),
        () => return (value, false),
    };
    let steps = if value == divisor { divisor_steps } else { dividend_steps };
    let scaled = exact::scaled(value.widen(), steps * step::<T>(), Mode::IEEE_DEFAULT);
    (scaled, divisor_steps != dividend_steps)
}

/// `v_div_fixup`: the special cases of `dividend / divisor`, and the sign of the others.
pub fn fix<T: Float>(quotient: T, divisor: T, dividend: T, cx: Context) -> T {
    let sign = (divisor.raw() ^ dividend.raw()) & T::SIGN;
    let signed = |magnitude| T::from_raw(sign | magnitude);
    let beyond_range = |exponent| exact::scaled(signed(1).widen(), exponent, cx.mode);
    let infinite = |value: T| value.magnitude() == T::INFINITE;
    let vanishing = -T::BIAS - T::MANTISSA_BITS as i32;
    match () {
        () if dividend.not_a_number() => dividend.quieted(),
        () if divisor.not_a_number() => divisor.quieted(),
        () if divisor.is_zero() && dividend.is_zero() => T::invalid(),
        () if infinite(divisor) && infinite(dividend) => T::invalid(),
        () if divisor.is_zero() || infinite(dividend) => signed(T::INFINITE),
        () if infinite(divisor) || dividend.is_zero() => signed(0),
        () if T::TYPE == Type::F16 => signed(quotient.magnitude()),
        () if dividend.exponent() - divisor.exponent() < vanishing => beyond_range(i32::MIN),
        () if quotient.magnitude() >= T::INFINITE => beyond_range(i32::MAX),
        () => signed(quotient.magnitude()),
    }
}

/// The first 1201 bits of 2/π.
#[rustfmt::skip]
const TWO_OVER_PI: [u64; 19] = [
    0xa2f9_836e_4e44_1529, 0xfc27_57d1_f534_ddc0, 0xdb62_9599_3c43_9041, 0xfe51_63ab_debb_c561,
    0xb724_6e3a_424d_d2e0, 0x0649_2eea_09d1_921c, 0xfe1d_eb1c_b129_a73e, 0xe882_35f5_2ebb_4484,
    0xe99c_7026_b45f_7e41, 0x3991_d639_8353_39f4, 0x9c84_5f8b_bdf9_283b, 0x1ff8_97ff_de05_980f,
    0xef2f_118b_5a0a_6d1f, 0x6d36_7ecf_27cb_09b7, 0x4f46_3f66_9e5f_ea2d, 0x7527_bac7_ebe5_f17b,
    0x3d07_39f7_8a52_92ea, 0x6bfb_5fb1_1f8d_5d08, 0x5603_3046_fc7b_0000,
];

/// `v_trig_preop_f64`: 53 bits of 2/π, skipping those whose product with `angle` is whole turns.
pub fn two_over_pi(angle: f64, segment: u32) -> f64 {
    let skipped = (segment % 32 * 53) as i32 + (angle.exponent() - 1077).max(0);
    let word = |index: i32| TWO_OVER_PI.get(index as usize).map_or(0, |&bits| u128::from(bits));
    let window = word(skipped / 64) << 64 | word(skipped / 64 + 1);
    let bits = window << (skipped % 64) >> (128 - 53);
    let against_underflow = if angle.exponent() >= 1968 { 128 } else { 0 };
    exact::scaled(bits as f64, against_underflow - 53 - skipped, Mode::TOWARD_ZERO)
}
