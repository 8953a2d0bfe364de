//! Arithmetic that is checked on many values against an independent calculation.

use half::{bf16, f16};

use super::machine::Machine;
use crate::sim::isa::float::{Float, Lane, Mode, exact};
use crate::sim::isa::wave::LANES;
use crate::sim::random::Random;

/// A float of any class, often at the edge of the range and often with few bits set.
fn awkward<T: Float>(random: &mut Random) -> T {
    let (top, bits) = (2 * T::BIAS as u64 + 1, random.next());
    let exponent = match random.next() % 8 {
        0 => 0,
        1 => random.next() % (u64::from(T::MANTISSA_BITS) + 4),
        2 => top - random.next() % 4,
        3 => T::BIAS as u64 - 2 + random.next() % 4,
        _ => random.next() % top,
    };
    let fraction = match random.next() % 4 {
        0 => bits << (random.next() % 64),
        1 => (bits & (T::QUIET - 1)) >> (random.next() % 64),
        _ => bits,
    };
    T::from_raw(bits & T::SIGN | exponent << T::MANTISSA_BITS | fraction & (2 * T::QUIET - 1))
}

fn assert_same<T: Float>(found: T, expected: T, operands: &[T]) {
    let operands: Vec<_> = operands.iter().map(|operand| operand.raw()).collect();
    assert!(
        found.raw() == expected.raw() || (found.not_a_number() && expected.not_a_number()),
        "{operands:x?} gave {:#x}, not {:#x}",
        found.raw(),
        expected.raw()
    );
}

/// `source` divides v0 by v2 into v4.
fn check_division<T: Float + std::ops::Div<Output = T>>(source: &str) {
    let (mut machine, mut random) = (Machine::new(source, false), Random(2));
    let dwords = T::TYPE.registers() as u8;
    for _ in 0..20_000 {
        let pairs = [(); LANES].map(|()| [(); 2].map(|()| awkward::<T>(&mut random)));
        for (lane, [dividend, divisor]) in pairs.iter().enumerate() {
            machine.set(0, dwords, lane, dividend.raw());
            machine.set(2, dwords, lane, divisor.raw());
        }
        assert!(machine.run().unwrap());
        for (lane, pair) in pairs.iter().enumerate() {
            assert_same(T::from_raw(machine.get(4, dwords, lane)), pair[0] / pair[1], pair);
        }
    }
}

#[test]
fn the_compilers_f32_division_is_ieee_division() {
    check_division::<f32>(
        "v_div_scale_f32 v6, null, v2, v2, v0; v_div_scale_f32 v7, vcc_lo, v0, v2, v0;
        v_rcp_f32 v8, v6; v_fma_f32 v9, -v6, v8, 1.0; v_fmac_f32 v8, v9, v8;
        v_mul_f32 v9, v7, v8; v_fma_f32 v10, -v6, v9, v7; v_fmac_f32 v9, v10, v8;
        v_fma_f32 v6, -v6, v9, v7; v_div_fmas_f32 v6, v6, v8, v9; v_div_fixup_f32 v4, v6, v2, v0",
    );
}

#[test]
fn the_compilers_f64_division_is_ieee_division() {
    check_division::<f64>(
        "v_div_scale_f64 v[6:7], null, v[2:3], v[2:3], v[0:1];
        v_div_scale_f64 v[12:13], vcc_lo, v[0:1], v[2:3], v[0:1];
        v_rcp_f64 v[8:9], v[6:7];
        v_fma_f64 v[10:11], -v[6:7], v[8:9], 1.0; v_fma_f64 v[8:9], v[8:9], v[10:11], v[8:9];
        v_fma_f64 v[10:11], -v[6:7], v[8:9], 1.0; v_fma_f64 v[8:9], v[8:9], v[10:11], v[8:9];
        v_mul_f64 v[10:11], v[12:13], v[8:9]; v_fma_f64 v[6:7], -v[6:7], v[10:11], v[12:13];
        v_div_fmas_f64 v[6:7], v[6:7], v[8:9], v[10:11];
        v_div_fixup_f64 v[4:5], v[6:7], v[2:3], v[0:1]",
    );
}

/// The software rounding agrees with the fast path, and its directed modes bracket that result.
fn check_rounding<T: Float>() {
    let mut random = Random(3);
    for _ in 0..200_000 {
        let [a, b, mut c] = [(); 3].map(|()| awkward::<T>(&mut random));
        if random.next().is_multiple_of(4) {
            c = -a.times(b);
        }
        let [nearest, up, down, inward]: [T; 4] = [0xf0, 0xf5, 0xfa, 0xff]
            .map(|mode| exact::fused(a.widen(), b.widen(), c.widen(), 0, Mode(mode)));
        assert_same(nearest, a.fused(b, c), &[a, b, c]);
        if !nearest.not_a_number() {
            assert!(down <= up && (nearest == up || nearest == down));
            assert!(up.magnitude().abs_diff(down.magnitude()) <= 1);
            assert_eq!(inward.magnitude(), up.magnitude().min(down.magnitude()));
        }
    }
}

#[test]
fn software_rounding_agrees_with_the_host() {
    check_rounding::<f16>();
    check_rounding::<f32>();
    check_rounding::<f64>();
}

/// How a matrix instruction holds small whole numbers.
struct Layout {
    factor_bits: usize,
    factor: fn(i32) -> u64,
    sum: fn(i32) -> u64,
}

/// `source` multiplies v0.. by v8.. and adds v16.. into v24...
fn check_product(source: &str, layout: &Layout, wave64: bool) {
    let mut random = Random(4);
    let [a, b, c] =
        [(); 3].map(|()| [(); 16].map(|()| [(); 16].map(|()| random.next() as i32 % 4)));
    let mut machine = Machine::new(source, wave64);
    let (lane_rows, per_register) = (if wave64 { 4 } else { 2 }, 32 / layout.factor_bits);
    let pack = |element: &dyn Fn(usize) -> i32, register: usize| {
        let placed =
            |i| (layout.factor)(element(register * per_register + i)) << (i * layout.factor_bits);
        (0..per_register).map(placed).sum()
    };
    for lane in 0..16 * lane_rows {
        for register in 0..16 / per_register {
            machine.set(register as u8, 1, lane, pack(&|k| a[lane % 16][k], register));
            machine.set(8 + register as u8, 1, lane, pack(&|k| b[k][lane % 16], register));
        }
    }
    let cells = (0..256).map(|index| (index / 16, index % 16));
    let place = |row: usize, column| ((row / lane_rows) as u8, row % lane_rows * 16 + column);
    for (row, column) in cells.clone() {
        let (register, lane) = place(row, column);
        machine.set(16 + register, 1, lane, (layout.sum)(c[row][column]));
    }
    assert!(machine.run().unwrap());
    for (row, column) in cells {
        let sum = c[row][column] + (0..16).map(|k| a[row][k] * b[k][column]).sum::<i32>();
        let (register, lane) = place(row, column);
        let found = machine.get(24 + register, 1, lane);
        assert_eq!(found, (layout.sum)(sum), "{source}: row {row}, column {column}");
    }
}

#[test]
fn matrix_products_have_the_layout_of_both_wave_sizes() {
    let half: fn(i32) -> u64 = |n| f16::from_f32(n as f32).raw();
    let brain: fn(i32) -> u64 = |n| bf16::from_f32(n as f32).raw();
    let single: fn(i32) -> u64 = |n| (n as f32).raw();
    let layout = |factor_bits, factor, sum| Layout { factor_bits, factor, sum };
    // The half of a register that a 16-bit sum does not use keeps what it held.
    let cases = [
        ("v_wmma_f32_16x16x16_f16 v[24:31], v[0:7], v[8:15], v[16:23]", layout(16, half, single)),
        ("v_wmma_f32_16x16x16_bf16 v[24:31], v[0:7], v[8:15], v[16:23]", layout(16, brain, single)),
        (
            "v_wmma_f16_16x16x16_f16 v[24:31], v[0:7], v[8:15], v[16:23] op_sel:[0,0,1]",
            layout(16, half, |n| f16::from_f32(n as f32).raw() << 16 | 0xcccc),
        ),
        (
            "v_wmma_bf16_16x16x16_bf16 v[24:31], v[0:7], v[8:15], v[16:23]",
            layout(16, brain, |n| bf16::from_f32(n as f32).raw() | 0xcccc_0000),
        ),
        (
            "v_wmma_i32_16x16x16_iu8 v[24:31], v[0:3], v[8:11], v[16:23] neg_lo:[1,1,0]",
            layout(8, |n| n.raw() & 0xff, i32::raw),
        ),
        (
            "v_wmma_i32_16x16x16_iu4 v[24:31], v[0:1], v[8:9], v[16:23] neg_lo:[1,1,0]",
            layout(4, |n| n.raw() & 0xf, i32::raw),
        ),
    ];
    for (source, layout) in &cases {
        check_product(source, layout, false);
        check_product(source, layout, true);
    }
}
