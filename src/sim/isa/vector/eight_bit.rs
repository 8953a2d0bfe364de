//! Conversions and dot products of 8-bit floats (RDNA4 §7.6). Of the mode they heed only FP16_OVFL.

use super::formula::{Context, Flushing, Form, Formula, formula};
use crate::sim::bits::join;
use crate::sim::isa::float::eight_bit::EightBit;
use crate::sim::isa::operand::Type;

/// The formula of `v_<name>`.
pub fn find(name: &str) -> Option<Formula> {
    let saturates = |cx: Context| cx.mode.saturates(Type::F16);
    let formula = match name.split('_').collect::<Vec<_>>()[..] {
        ["cvt", "f32", from] => {
            let from = EightBit::named(from)?;
            formula!(|a: u16; cx| from.widen(a.to_le_bytes()[usize::from(cx.flag)]))
                .with_form(Form::ReadsByte)
        }
        ["cvt", "pk", "f32", from] => {
            let from = EightBit::named(from)?;
            formula!(|a: u16| join(
                from.widen(a as u8).to_bits(),
                from.widen((a >> 8) as u8).to_bits()
            ))
        }
        ["cvt", "pk", to, "f32"] => {
            let to = EightBit::named(to)?;
            formula!(|a: f32, b: f32; cx| {
                u16::from_le_bytes([a, b].map(|value| to.nearest(value, saturates(cx))))
            })
        }
        ["cvt", "sr", to, "f32"] => {
            let to = EightBit::named(to)?;
            formula!(|a: f32, random: u32, old: u16; cx| {
                let mut bytes = old.to_le_bytes();
                bytes[usize::from(cx.flag)] = to.stochastic(a, random, saturates(cx));
                u16::from_le_bytes(bytes)
            })
            .with_form(Form::WritesByte)
        }
        ["dot4", "f32", of_a, of_b] => {
            let (of_a, of_b) = (EightBit::named(of_a)?, EightBit::named(of_b)?);
            formula!(|a: u32, b: u32, sum: f32| {
                let pairs = a.to_le_bytes().into_iter().zip(b.to_le_bytes());
                pairs.fold(sum, |sum, (a, b)| of_a.widen(a).mul_add(of_b.widen(b), sum))
            })
        }
        _ => return None,
    };
    Some(formula.with_flushing(Flushing::Never))
}
