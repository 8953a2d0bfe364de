//! The two 8-bit floats of the Open Compute Project (RDNA4 §7.6).
//!
//! The manual leaves the NaNs open, and describes stochastic rounding in two ways. For those this
//! follows what has been measured on an RX 9070 XT; docs/interpreter.md names the source.

use super::Float;
use crate::sim::bits::ones;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EightBit {
    /// E4M3, which has no infinity. It reaches 448.
    Fp8,
    /// E5M2, the top byte of an f16. It reaches 57344.
    Bf8,
}

impl EightBit {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "fp8" => Some(Self::Fp8),
            "bf8" => Some(Self::Bf8),
            _ => None,
        }
    }

    /// The bits of the mantissa, the exponent's bias, and the code of the largest number.
    #[inline(always)]
    fn shape(self) -> (u32, i32, u8) {
        if self == Self::Fp8 { (3, 7, 0x7e) } else { (2, 15, 0x7b) }
    }

    #[inline(always)]
    pub fn widen(self, code: u8) -> f32 {
        let (mantissa_bits, bias, largest) = self.shape();
        let magnitude = code & 0x7f;
        // The fields go where an f32 has them, and a power of two makes up for the other bias.
        let placed = u32::from(magnitude) << (f32::MANTISSA_BITS - mantissa_bits);
        let rebias = f32::from_bits(((2 * f32::BIAS - bias) as u32) << f32::MANTISSA_BITS);
        let value = match magnitude {
            _ if magnitude <= largest => f32::from_bits(placed) * rebias,
            0x7c => f32::INFINITY,
            _ => return f32::invalid(),
        };
        if code == magnitude { value } else { -value }
    }

    /// Rounds to nearest even. With `saturate`, a finite number stays finite.
    pub fn nearest(self, value: f32, saturate: bool) -> u8 {
        self.narrow(value, saturate, f64::round_ties_even)
    }

    /// Adds the top bits of `random` below the last bit that is kept, and truncates.
    pub fn stochastic(self, value: f32, random: u32, saturate: bool) -> u8 {
        let unused = ones(32 - f32::MANTISSA_BITS + self.shape().0) as u32;
        let fraction = f64::from(random & !unused) / (1u64 << 32) as f64;
        self.narrow(value, saturate, |steps| (steps + fraction).floor())
    }

    /// `round` gets the magnitude in units of the result's last place.
    fn narrow(self, value: f32, saturate: bool, round: impl Fn(f64) -> f64) -> u8 {
        let (mantissa_bits, bias, largest) = self.shape();
        if value.is_nan() {
            return if self == Self::Fp8 { 0xff } else { 0xfe };
        }
        let exponent = (value.exponent() - f32::BIAS).max(1 - bias);
        let steps = round(f64::from(value.abs()) * 2f64.powi(mantissa_bits as i32 - exponent));
        // The leading bit of a normal number carries into the exponent field.
        let code = f64::from((exponent + bias - 1) << mantissa_bits) + steps;
        // The code after the largest number is FP8's NaN and BF8's infinity.
        let limit = largest + u8::from(!saturate || value.is_infinite());
        u8::from(value.negative()) << 7 | code.min(limit.into()) as u8
    }
}
