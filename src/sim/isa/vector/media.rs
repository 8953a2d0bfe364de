//! Formulas on bytes, sums of differences, and cube maps.

use std::array;

use super::formula::{Context, Formula, formula};
use super::integer::fit;
use crate::sim::bits::{bit, field, join};
use crate::sim::isa::float::halves;

/// The formula of `v_<name>`.
pub fn find(name: &str) -> Option<Formula> {
    Some(match name {
        "perm_b32" => formula!(|high: u32, low: u32, selectors: u32| {
            u32::from_le_bytes(selectors.to_le_bytes().map(|s| select_byte(join(low, high), s)))
        }),
        "lerp_u8" => formula!(|a: u32, b: u32, round_up: u32| {
            let [a, b, round_up] = [a, b, round_up].map(|word| word.to_le_bytes().map(u16::from));
            u32::from_le_bytes(array::from_fn(|i| ((a[i] + b[i] + round_up[i] % 2) / 2) as u8))
        }),
        "sad_u8" => sum_of(|a, b| byte_differences(a, b, false)),
        "msad_u8" => sum_of(|a, b| byte_differences(a, b, true)),
        "sad_hi_u8" => sum_of(|a, b| byte_differences(a, b, false) << 16),
        "sad_u16" => {
            sum_of(|a, b| (0..2).map(|i| u32::from(halves(a)[i].abs_diff(halves(b)[i]))).sum())
        }
        "sad_u32" => sum_of(u32::abs_diff),
        "qsad_pk_u16_u8" => four_sums(false),
        "mqsad_pk_u16_u8" => four_sums(true),
        "cubeid_f32" => cube(0),
        "cubesc_f32" => cube(1),
        "cubetc_f32" => cube(2),
        "cubema_f32" => cube(3),
        _ => return None,
    })
}

#[inline(always)]
fn select_byte(bytes: u64, selector: u8) -> u8 {
    match u32::from(selector) {
        index @ 0..8 => (bytes >> (8 * index)) as u8,
        sign @ 8..12 => 0xff * u8::from(bit(bytes, 16 * (sign - 8) + 15)),
        12 => 0,
        _ => 0xff,
    }
}

/// The masked form skips the bytes where `reference` is zero.
pub fn byte_differences(a: u32, reference: u32, masked: bool) -> u32 {
    let pairs = a.to_le_bytes().into_iter().zip(reference.to_le_bytes());
    pairs.filter(|&(_, b)| !masked || b != 0).map(|(a, b)| u32::from(a.abs_diff(b))).sum()
}

fn sum_of(differences: fn(u32, u32) -> u32) -> Formula {
    formula!(|a: u32, b: u32, sum: u32; cx| {
        fit::<u32>(i64::from(differences(a, b)) + i64::from(sum), cx)
    })
}

/// Compares `reference` with the dwords at the first four bytes of `a`.
fn four_sums(masked: bool) -> Formula {
    let one = move |a: u64, reference, sum: u32, cx: Context| {
        u64::from(fit::<u16>((byte_differences(a as u32, reference, masked) + sum).into(), cx))
    };
    formula!(|a: u64, reference: u32, sums: u64; cx| {
        let sum = |i: u32| field(sums, 16 * i + 15, 16 * i);
        (0..4).map(|i| one(a >> (8 * i), reference, sum(i), cx) << (16 * i)).sum::<u64>()
    })
}

/// One of: the face that a direction points at, the two coordinates on it, twice the major axis.
fn cube(output: usize) -> Formula {
    formula!(|x: f32, y: f32, z: f32| {
        let outputs = if z.abs() >= x.abs() && z.abs() >= y.abs() {
            if z < 0.0 { [5.0, -x, -y, 2.0 * z] } else { [4.0, x, -y, 2.0 * z] }
        } else if y.abs() >= x.abs() {
            if y < 0.0 { [3.0, x, -z, 2.0 * y] } else { [2.0, x, z, 2.0 * y] }
        } else if x < 0.0 {
            [1.0, z, -y, 2.0 * x]
        } else {
            [0.0, -z, -y, 2.0 * x]
        };
        outputs[output]
    })
}
