//! The floating-point formats and the wave's MODE register.

pub mod eight_bit;
pub mod exact;

use half::f16;

use super::operand::Type;
use super::set::InstructionSet;
use crate::sim::bits::{bit, field, ones};

/// The MODE register (§3.4.2).
#[derive(Clone, Copy, Debug, Default)]
pub struct Mode(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    NearestEven,
    Up,
    Down,
    TowardZero,
}

impl Mode {
    const FP16_OVFL: u32 = 23;
    /// The rounding fields of all formats.
    pub const ROUND_TOWARD_ZERO: u32 = 0xf;
    /// Denormals are kept, and results are rounded to nearest even.
    pub const IEEE_DEFAULT: Self = Self(0xf0);
    pub const FLUSHING: Self = Self(0);
    pub const TOWARD_ZERO: Self = Self(0xff);

    pub fn from_rsrc1(rsrc1: u32, set: InstructionSet) -> Self {
        let flag = |from, to: u32| u32::from(bit(rsrc1, from)) << to;
        let mode = field(rsrc1, 19, 12) | flag(21, 8) | flag(23, 9) | flag(26, Self::FP16_OVFL);
        Self(mode & Self::defined_bits(set))
    }

    /// RDNA4 has dropped DX10_CLAMP, IEEE and the exception enables (RDNA4 §3.4.3).
    pub fn defined_bits(set: InstructionSet) -> u32 {
        if set.is_rdna4() { 0xff | 1 << Self::FP16_OVFL | 1 << 24 | 1 << 27 } else { u32::MAX }
    }

    /// The bit that lets denormal inputs of this type through. The next one does so for results.
    #[inline(always)]
    pub fn denormal_input_bit(of: Type) -> u32 {
        match of {
            Type::F32 => 1 << 4,
            Type::F16 | Type::F16Pair | Type::F64 => 1 << 6,
            _ => 0,
        }
    }

    /// The bits that make results of this type round otherwise than the host's do.
    pub fn rounding_bits(of: Type) -> u32 {
        match of {
            Type::F32 => 0b11,
            Type::F64 => 0b1100,
            Type::F16 => 0b1100 | 1 << Self::FP16_OVFL,
            _ => 0,
        }
    }

    #[inline(always)]
    pub fn flushes_inputs(self, of: Type) -> bool {
        Self::denormal_input_bit(of) & !self.0 != 0
    }

    #[inline(always)]
    pub fn flushes_results(self, of: Type) -> bool {
        Self::denormal_input_bit(of) << 1 & !self.0 != 0
    }

    pub fn rounding(self, of: Type) -> Rounding {
        match if of == Type::F32 { field(self.0, 1, 0) } else { field(self.0, 3, 2) } {
            0 => Rounding::NearestEven,
            1 => Rounding::Up,
            2 => Rounding::Down,
            _ => Rounding::TowardZero,
        }
    }

    /// Whether a finite result that is too large becomes the largest number, however it rounds.
    pub fn saturates(self, of: Type) -> bool {
        of == Type::F16 && bit(self.0, Self::FP16_OVFL)
    }

    pub fn clamps_nan_to_zero(self) -> bool {
        bit(self.0, 8)
    }

    #[inline(always)]
    pub fn is_ieee(self) -> bool {
        bit(self.0, 9)
    }
}

/// A value that one lane reads or writes.
pub trait Lane: Copy + Send + Sync + 'static {
    const TYPE: Type;
    /// Takes as many low bits as the type has.
    fn from_raw(bits: u64) -> Self;
    /// The bits, zero-extended.
    fn raw(self) -> u64;
}

macro_rules! lane {
    ($($rust:ty: $kind:ident, $bits:ty, $from:expr, $to:expr;)*) => {$(
        impl Lane for $rust {
            const TYPE: Type = Type::$kind;

            #[inline(always)]
            fn from_raw(bits: u64) -> Self {
                $from(bits as $bits)
            }

            #[inline(always)]
            fn raw(self) -> u64 {
                $to(self).into()
            }
        }
    )*};
}

/// Two f16 in one register, the low one first.
pub type HalfPair = [f16; 2];
/// The same for bf16.
pub type BrainPair = [half::bf16; 2];

lane! {
    (): None, u8, |_| (), |()| 0u8;
    u16: B16, u16, u16::from, u16::from;
    i16: B16, u16, u16::cast_signed, i16::cast_unsigned;
    u32: B32, u32, u32::from, u32::from;
    i32: B32, u32, u32::cast_signed, i32::cast_unsigned;
    u64: B64, u64, u64::from, u64::from;
    i64: I64, u64, u64::cast_signed, i64::cast_unsigned;
    f16: F16, u16, f16::from_bits, f16::to_bits;
    f32: F32, u32, f32::from_bits, f32::to_bits;
    f64: F64, u64, f64::from_bits, f64::to_bits;
    half::bf16: Bf16, u16, half::bf16::from_bits, half::bf16::to_bits;
    HalfPair: F16Pair, u32, |bits| halves(bits).map(f16::from_bits),
        |pair: HalfPair| pack(pair.map(f16::to_bits));
    BrainPair: Bf16Pair, u32, |bits| halves(bits).map(half::bf16::from_bits),
        |pair: BrainPair| pack(pair.map(half::bf16::to_bits));
}

#[inline(always)]
pub fn halves(bits: u32) -> [u16; 2] {
    [bits as u16, (bits >> 16) as u16]
}

#[inline(always)]
pub fn pack([low, high]: [u16; 2]) -> u32 {
    u32::from(high) << 16 | u32::from(low)
}

/// f16, f32 or f64. The arithmetic rounds once, to nearest even.
pub trait Float: Lane + PartialOrd + std::ops::Neg<Output = Self> {
    const MANTISSA_BITS: u32;
    const EXPONENT_BITS: u32;
    const BIAS: i32 = (1 << (Self::EXPONENT_BITS - 1)) - 1;
    const SIGN: u64 = 1 << (Self::MANTISSA_BITS + Self::EXPONENT_BITS);
    const INFINITE: u64 = Self::SIGN - (1 << Self::MANTISSA_BITS);
    const QUIET: u64 = 1 << (Self::MANTISSA_BITS - 1);

    fn widen(self) -> f64;
    fn narrow(value: f64) -> Self;

    // f64 holds any sum or product of f16 exactly, and enough of their fused multiply-add.
    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        Self::narrow(self.widen() + other.widen())
    }

    #[inline(always)]
    fn times(self, other: Self) -> Self {
        Self::narrow(self.widen() * other.widen())
    }

    #[inline(always)]
    fn fused(self, factor: Self, addend: Self) -> Self {
        Self::narrow(self.widen().mul_add(factor.widen(), addend.widen()))
    }

    /// The NaN that an invalid operation gives.
    #[inline(always)]
    fn invalid() -> Self {
        Self::from_raw(Self::SIGN | Self::INFINITE | Self::QUIET)
    }

    #[inline(always)]
    fn magnitude(self) -> u64 {
        self.raw() & !Self::SIGN
    }

    #[inline(always)]
    fn negative(self) -> bool {
        self.raw() & Self::SIGN != 0
    }

    /// The exponent field, with its bias.
    #[inline(always)]
    fn exponent(self) -> i32 {
        (self.raw() >> Self::MANTISSA_BITS & ones(Self::EXPONENT_BITS)) as i32
    }

    #[inline(always)]
    fn is_zero(self) -> bool {
        self.magnitude() == 0
    }

    #[inline(always)]
    fn not_a_number(self) -> bool {
        self.magnitude() > Self::INFINITE
    }

    #[inline(always)]
    fn is_signalling(self) -> bool {
        self.not_a_number() && self.raw() & Self::QUIET == 0
    }

    #[inline(always)]
    fn quieted(self) -> Self {
        Self::from_raw(self.raw() | Self::QUIET)
    }

    /// Zero of the same sign in place of a denormal.
    #[inline(always)]
    fn flushed(self) -> Self {
        if self.exponent() == 0 { Self::from_raw(self.raw() & Self::SIGN) } else { self }
    }
}

impl Float for f16 {
    const MANTISSA_BITS: u32 = 10;
    const EXPONENT_BITS: u32 = 5;

    fn widen(self) -> f64 {
        self.to_f32_const().into()
    }

    /// `f16::from_f64` rounds twice. Rounding to odd on the way to f32 makes that harmless.
    fn narrow(value: f64) -> Self {
        let dropped = ones(f64::MANTISSA_BITS - f32::MANTISSA_BITS);
        let bits = value.to_bits();
        let odd = (bits | (bits & dropped).wrapping_add(dropped)) & !dropped;
        Self::from_f32_const(f64::from_bits(odd) as f32)
    }
}

impl Float for f32 {
    const MANTISSA_BITS: u32 = 23;
    const EXPONENT_BITS: u32 = 8;

    #[inline(always)]
    fn widen(self) -> f64 {
        self.into()
    }

    #[inline(always)]
    fn narrow(value: f64) -> Self {
        value as Self
    }

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        self + other
    }

    #[inline(always)]
    fn times(self, other: Self) -> Self {
        self * other
    }

    #[inline(always)]
    fn fused(self, factor: Self, addend: Self) -> Self {
        self.mul_add(factor, addend)
    }
}

impl Float for f64 {
    const MANTISSA_BITS: u32 = 52;
    const EXPONENT_BITS: u32 = 11;

    #[inline(always)]
    fn widen(self) -> f64 {
        self
    }

    #[inline(always)]
    fn narrow(value: f64) -> Self {
        value
    }
}

/// How a minimum or a maximum treats a NaN.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Nans {
    /// RDNA3 outside IEEE mode: a number wins against a NaN.
    Lose,
    /// RDNA3 in IEEE mode: the same, except against a signalling NaN.
    LoseIfQuiet,
    /// IEEE 754-2019's `minimumNumber`: a number always wins, and the result never signals.
    LoseAndQuieten,
    /// IEEE 754-2019's `minimum`: a NaN wins.
    Win,
}

/// The least or the greatest of two floats, where -0 is below +0.
#[inline(always)]
pub fn extreme<T: Float>(a: T, b: T, greatest: bool, nans: Nans) -> T {
    let beyond = if greatest { a > b } else { a < b };
    let a_wins = b.not_a_number() || beyond || (a == b && a.negative() != greatest);
    match nans {
        Nans::LoseIfQuiet | Nans::Win if a.is_signalling() => a.quieted(),
        Nans::LoseIfQuiet | Nans::Win if b.is_signalling() => b.quieted(),
        Nans::Win if a.not_a_number() => a,
        Nans::Win if b.not_a_number() => b,
        Nans::LoseAndQuieten if a.not_a_number() && b.not_a_number() => a.quieted(),
        _ if a_wins => a,
        _ => b,
    }
}
