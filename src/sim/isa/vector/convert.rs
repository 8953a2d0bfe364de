//! Conversions. From float to integer they truncate and saturate, and a NaN gives 0, as `as` does.

use half::f16;

use super::float::round;
use super::formula::{Formula, formula};
use super::integer::Integer;
use crate::sim::isa::float::{Float, Lane, Mode, exact, halves, pack};

/// The formula of `v_<name>`.
pub fn find(name: &str) -> Option<Formula> {
    Some(match name {
        "cvt_f16_u16" => from_integer::<u16, f16>(),
        "cvt_f16_i16" => from_integer::<i16, f16>(),
        "cvt_f32_u32" => formula!(|a: u32; cx| round::<f32>(a.into(), cx)),
        "cvt_f32_i32" => formula!(|a: i32; cx| round::<f32>(a.into(), cx)),
        "cvt_f64_u32" => formula!(|a: u32| f64::from(a)),
        "cvt_f64_i32" => formula!(|a: i32| f64::from(a)),
        "cvt_f32_ubyte0" => from_byte(0),
        "cvt_f32_ubyte1" => from_byte(1),
        "cvt_f32_ubyte2" => from_byte(2),
        "cvt_f32_ubyte3" => from_byte(3),
        "cvt_off_f32_i4" => formula!(|a: i32| (a << 28 >> 28) as f32 / 16.0),
        "cvt_u16_f16" => formula!(|a: f16| a.widen() as u16),
        "cvt_i16_f16" => formula!(|a: f16| a.widen() as i16),
        "cvt_u32_f32" => formula!(|a: f32| a as u32),
        "cvt_i32_f32" => formula!(|a: f32| a as i32),
        "cvt_u32_f64" => formula!(|a: f64| a as u32),
        "cvt_i32_f64" => formula!(|a: f64| a as i32),
        "cvt_floor_i32_f32" => formula!(|a: f32| a.floor() as i32),
        "cvt_nearest_i32_f32" => formula!(|a: f32| (a.widen() + 0.5).floor() as i32),
        "cvt_f16_f32" => between::<f32, f16>(),
        "cvt_f32_f16" => between::<f16, f32>(),
        "cvt_f32_f64" => between::<f64, f32>(),
        "cvt_f64_f32" => between::<f32, f64>(),
        "cvt_u32_u16" => formula!(|a: u16| u32::from(a)),
        "cvt_i32_i16" => formula!(|a: i16| i32::from(a)),
        "cvt_norm_u16_f16" => formula!(|a: f16| normalised::<_, u16>(a)),
        "cvt_norm_i16_f16" => formula!(|a: f16| normalised::<_, i16>(a)),
        "cvt_pk_norm_u16_f16" => pair(normalised::<f16, u16>),
        "cvt_pk_norm_i16_f16" => pair(normalised::<f16, i16>),
        "cvt_pk_norm_u16_f32" => pair(normalised::<f32, u16>),
        "cvt_pk_norm_i16_f32" => pair(normalised::<f32, i16>),
        "cvt_pk_u16_f32" => pair(|a: f32| a as u16),
        "cvt_pk_i16_f32" => pair(|a: f32| a as i16),
        "cvt_pk_u16_u32" => pair(|a: u32| u16::saturating(a.into())),
        "cvt_pk_i16_i32" => pair(|a: i32| i16::saturating(a.into())),
        "pack_b32_f16" => pair(|a: f16| a),
        "cvt_pk_rtz_f16_f32" => formula!(|a: f32, b: f32| {
            [a, b].map(|value| exact::scaled::<f16>(value.into(), 0, Mode::TOWARD_ZERO))
        }),
        // The manual does not say how it rounds; this is reported of RDNA2 cards.
        "cvt_pk_u8_f32" => formula!(|a: f32, index: u32, others: u32| {
            let mut bytes = others.to_le_bytes();
            bytes[index as usize % 4] = a.round_ties_even() as u8;
            u32::from_le_bytes(bytes)
        }),
        "sat_pk_u8_i16" => formula!(|a: u32| {
            u16::from_le_bytes(halves(a).map(|half| half.cast_signed().clamp(0, 255) as u8))
        }),
        _ => return None,
    })
}

fn from_integer<From: Integer, To: Float>() -> Formula {
    formula!(|a: From; cx| round::<To>(a.into() as f64, cx))
}

fn from_byte(index: u32) -> Formula {
    formula!(|a: u32| f32::from((a >> (8 * index)) as u8))
}

fn between<From: Float, To: Float>() -> Formula {
    formula!(|a: From; cx| round::<To>(a.widen(), cx))
}

/// Converts two operands into the halves of the result.
fn pair<From: Lane, To: Lane>(
    convert: impl Fn(From) -> To + Copy + Send + Sync + 'static,
) -> Formula {
    formula!(|a: From, b: From| pack([convert(a).raw() as u16, convert(b).raw() as u16]))
}

/// Maps [-1, 1] or [0, 1] onto the integer type.
fn normalised<From: Float, To: Integer>(value: From) -> To {
    let scaled = value.widen().clamp(-1.0, 1.0) * To::RANGE.1 as f64;
    To::saturating(scaled.round_ties_even() as i64)
}
