//! Dot products within a lane.

use half::{bf16, f16};

use super::formula::{Flushing, Form, Formula, formula};
use super::integer::{Integer, fit};
use crate::sim::bits::{ones, sign_extend};
use crate::sim::isa::float::{BrainPair, Float, HalfPair};

/// The formula of `v_<name>`.
pub fn find(name: &str) -> Option<Formula> {
    Some(match name {
        "dot2_f32_f16" => formula!(|a: HalfPair, b: HalfPair, sum: f32| {
            two(a.map(f16::to_f32_const), b.map(f16::to_f32_const), sum)
        }),
        "dot2_f32_bf16" => formula!(|a: BrainPair, b: BrainPair, sum: f32| {
            two(a.map(bf16::to_f32), b.map(bf16::to_f32), sum)
        }),
        "dot2acc_f32_f16" => find("dot2_f32_f16")?.with_form(Form::Accumulate),
        "dot2acc_f32_bf16" => find("dot2_f32_bf16")?.with_form(Form::Accumulate),
        // Whatever the mode, the f16 form keeps denormals and the bf16 form has none (§7.2.4).
        "dot2_f16_f16" => formula!(|a: HalfPair, b: HalfPair, sum: f16| {
            f16::from_f32(two(a.map(f16::to_f32), b.map(f16::to_f32), sum.to_f32()))
        })
        .with_flushing(Flushing::Never),
        "dot2_bf16_bf16" => formula!(|a: BrainPair, b: BrainPair, sum: bf16| {
            let widen = |value: bf16| value.to_f32().flushed();
            bf16::from_f32(two(a.map(widen), b.map(widen), widen(sum)).flushed())
        }),
        "dot4_u32_u8" => integers::<u32, 8>(),
        "dot8_u32_u4" => integers::<u32, 4>(),
        "dot4_i32_iu8" => integers::<i32, 8>().with_form(Form::SignsInNeg),
        "dot8_i32_iu4" => integers::<i32, 4>().with_form(Form::SignsInNeg),
        _ => return None,
    })
}

#[inline(always)]
fn two(a: [f32; 2], b: [f32; 2], sum: f32) -> f32 {
    a[1].mul_add(b[1], a[0].mul_add(b[0], sum))
}

fn integers<Sum: Integer, const BITS: u32>() -> Formula {
    formula!(|a: u32, b: u32, sum: Sum; cx| {
        let term = |i| element(a, i, BITS, cx.signed[0]) * element(b, i, BITS, cx.signed[1]);
        fit::<Sum>(sum.into() + i64::from((0..32 / BITS).map(term).sum::<i32>()), cx)
    })
}

/// Element `index` of those that are packed in `word`, `bits` bits each.
#[inline(always)]
pub fn element(word: u32, index: u32, bits: u32, signed: bool) -> i32 {
    let value = word >> (index * bits) & ones(bits) as u32;
    if signed { sign_extend(value, bits) as i32 } else { value as i32 }
}
