//! Arithmetic that is checked on many values against an independent calculation.

use half::f16;

use super::machine::Machine;
use crate::sim::isa::InstructionSet;
use crate::sim::isa::float::eight_bit::EightBit;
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
    let (mut machine, mut random) = (Machine::new(InstructionSet::Rdna3, source, false), Random(2));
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

#[test]
fn eight_bit_floats_have_their_values_and_round_to_the_nearest_even_one() {
    let e4m3 = |code: u8| match (i32::from(code >> 3), f32::from(code & 7)) {
        (0, mantissa) => mantissa / 512.0,
        (exponent, mantissa) => (8.0 + mantissa) * 2f32.powi(exponent - 10),
    };
    let e5m2 = |code: u8| f16::from_bits(u16::from(code) << 8).to_f32();
    let formats: [(_, u8, &dyn Fn(u8) -> f32); 2] =
        [(EightBit::Fp8, 0x7e, &e4m3), (EightBit::Bf8, 0x7b, &e5m2)];
    for (format, largest, value) in formats {
        for code in 0..=largest {
            assert_eq!(
                [code, code | 0x80].map(|it| format.widen(it).raw()),
                [value(code).raw(), (-value(code)).raw()]
            );
            assert_eq!(format.stochastic(value(code), u32::MAX, false), code);
        }
        for code in 0..largest {
            let middle = (value(code) + value(code + 1)) / 2.0;
            let around = [middle.next_down(), middle, middle.next_up()];
            assert_eq!(
                around.map(|it| format.nearest(it, false)),
                [code, code + code % 2, code + 1]
            );
            let by_chance =
                [0x7fff_ffff, 0x8000_0000].map(|it| format.stochastic(-middle, it, false));
            assert_eq!(by_chance, [0x80 | code, 0x81 + code]);
        }
    }
}
