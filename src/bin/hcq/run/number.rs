//! Numbers on the command line, as the bytes that a kernel reads.

use std::num::IntErrorKind;

use half::{bf16, f16};

#[derive(Clone, Copy)]
pub struct Type {
    name: &'static str,
    bytes: usize,
    class: Class,
}

#[derive(Clone, Copy)]
enum Class {
    Unsigned,
    Signed,
    /// Rounds a decimal to the type's bits, and says whether they are finite.
    Float(fn(&str) -> Option<(u64, bool)>),
}

macro_rules! float {
    ($read_as:ty, $round:expr) => {
        Class::Float(|text| {
            let value = text.parse::<$read_as>().ok().map($round)?;
            Some((value.to_bits().into(), value.is_finite()))
        })
    };
}

const TYPES: [(&str, usize, Class); 12] = [
    ("u8", 1, Class::Unsigned),
    ("u16", 2, Class::Unsigned),
    ("u32", 4, Class::Unsigned),
    ("u64", 8, Class::Unsigned),
    ("i8", 1, Class::Signed),
    ("i16", 2, Class::Signed),
    ("i32", 4, Class::Signed),
    ("i64", 8, Class::Signed),
    ("f16", 2, float!(f64, f16::from_f64)),
    ("bf16", 2, float!(f64, bf16::from_f64)),
    ("f32", 4, float!(f32, f32::from)),
    ("f64", 8, float!(f64, f64::from)),
];

impl Type {
    pub fn named(wanted: &str) -> Option<Self> {
        let (name, bytes, class) = TYPES.into_iter().find(|&(name, ..)| name == wanted)?;
        Some(Self { name, bytes, class })
    }

    /// Hexadecimal without a sign gives the bits, whatever the type.
    pub fn parse(self, text: &str) -> Result<Vec<u8>, String> {
        let text = text.trim().to_ascii_lowercase().replace('_', "");
        let values = 1i128 << (8 * self.bytes);
        let bits = match self.class {
            _ if text.starts_with("0x") => self.integer(&text, 0, values - 1)?,
            Class::Unsigned => self.integer(&text, 0, values - 1)?,
            Class::Signed => self.integer(&text, -values / 2, values / 2 - 1)?,
            Class::Float(round) => match round(&text) {
                None => return Err(format!("{text:?} is not a number")),
                // `inf` and `nan` have no digits.
                Some((_, false)) if text.contains(|c: char| c.is_ascii_digit()) => {
                    return Err(format!("{text} is out of range for {}", self.name));
                }
                Some((bits, _)) => bits,
            },
        };
        Ok(bits.to_le_bytes()[..self.bytes].to_vec())
    }

    fn integer(self, text: &str, least: i128, most: i128) -> Result<u64, String> {
        let parsed = match text.split_once("0x") {
            Some((sign @ ("" | "-" | "+"), digits)) if !digits.starts_with(['-', '+']) => {
                i128::from_str_radix(&format!("{sign}{digits}"), 16)
            }
            _ => text.parse(),
        };
        match parsed.as_ref().map_err(|error| error.kind()) {
            Ok(&value) if (least..=most).contains(&value) => Ok(value as u64),
            Ok(_) | Err(IntErrorKind::PosOverflow | IntErrorKind::NegOverflow) => {
                Err(format!("{text} is out of range for {} ({least} to {most})", self.name))
            }
            Err(_) => Err(format!("{text:?} is not a whole number")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(name: &str, text: &str) -> Result<Vec<u8>, String> {
        Type::named(name).unwrap().parse(text)
    }

    #[test]
    fn numbers_become_their_bytes() {
        for (name, text, bytes) in [
            ("u8", "255", &[255][..]),
            ("i8", "-128", &[0x80]),
            ("i16", "-0x2", &[0xfe, 0xff]),
            ("u16", "+1_000", &[0xe8, 3]),
            ("i32", "0XFFFFffff", &[0xff; 4]),
            ("u64", "18446744073709551615", &[0xff; 8]),
            ("i64", "-9223372036854775808", &i64::MIN.to_le_bytes()),
            ("f16", "-2", &[0, 0xc0]),
            ("f16", "65504", &[0xff, 0x7b]),
            ("bf16", "1.5", &[0xc0, 0x3f]),
            ("f32", "-0", &[0, 0, 0, 0x80]),
            ("f32", "-inf", &f32::NEG_INFINITY.to_le_bytes()),
            ("f32", "0x7fc00001", &[1, 0, 0xc0, 0x7f]),
            ("f32", "1e-45", &[1, 0, 0, 0]),
            // Just above a tie, which rounding to f64 first would lose.
            ("f32", "16777217.0000000001", &16_777_218f32.to_le_bytes()),
            ("f64", "0.1", &0.1f64.to_le_bytes()),
        ] {
            assert_eq!(parse(name, text).as_deref(), Ok(bytes), "{name}:{text}");
        }
    }

    #[test]
    fn nothing_is_wrapped_or_cut() {
        for (name, text, cause) in [
            ("u8", "256", "out of range for u8 (0 to 255)"),
            ("u32", "-1", "out of range"),
            ("i8", "128", "(-128 to 127)"),
            ("i8", "0x100", "out of range"),
            ("u64", &"9".repeat(50), "out of range"),
            ("f16", "65520", "out of range for f16"),
            ("f32", "1e39", "out of range"),
            ("f64", "-1e999", "out of range"),
            ("u32", "1.5", "not a whole number"),
            ("u32", "0x", "not a whole number"),
            ("i32", "0x-1", "not a whole number"),
            ("f32", "", "not a number"),
        ] {
            assert!(parse(name, text).unwrap_err().contains(cause), "{name}:{text}");
        }
    }
}
