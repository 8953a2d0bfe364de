//! Turns a format and its arguments into text, as C's `printf` does, with OpenCL's vectors.
//!
//! The format comes from a kernel, so it never reaches the C library. Each conversion is parsed here,
//! and `snprintf` gets one that is built from the parts and is sure to match its argument.

use std::ffi::{CString, c_int};

use crate::info::Printed;

/// The largest width or precision.
const MAX_FIELD: c_int = 4096;
/// Room for that, and for the 309 digits of the largest double.
const MAX_CONVERSION_BYTES: usize = MAX_FIELD as usize + 400;

/// The arguments of one call, in order.
pub trait Arguments<'a> {
    /// The bytes of a number or a vector.
    fn value(&mut self) -> Option<&'a [u8]>;
    fn string(&mut self) -> Option<&'a [u8]>;
}

/// Arguments as HIP and Triton send them: eight bytes for a number, and a string padded to eight.
pub struct Words<'a>(pub &'a [u8]);

impl<'a> Arguments<'a> for Words<'a> {
    fn value(&mut self) -> Option<&'a [u8]> {
        self.0.split_off(..8)
    }

    fn string(&mut self) -> Option<&'a [u8]> {
        let len = self.0.iter().position(|&byte| byte == 0)?;
        Some(&self.0.split_off(..(len + 1).next_multiple_of(8))?[..len])
    }
}

/// From a conversion that makes no sense or lacks its argument, the format is left as it is.
pub fn render<'a>(mut format: &[u8], arguments: &mut impl Arguments<'a>) -> Vec<u8> {
    let mut text = Vec::new();
    while let Some(percent) = format.iter().position(|&byte| byte == b'%')
        && text.len() <= Printed::MAX_BYTES
    {
        let mut rest = &format[percent + 1..];
        let conversion = Conversion::parse(&mut rest, arguments);
        let Some(converted) = conversion.and_then(|it| it.apply(arguments)) else { break };
        text.extend(format[..percent].iter().chain(&converted));
        format = rest;
    }
    text.extend(format);
    text
}

struct Conversion {
    flags: Vec<u8>,
    width: c_int,
    /// Negative if there is none.
    precision: c_int,
    /// The elements of a vector, or 1.
    elements: usize,
    integer_bits: u32,
    kind: u8,
}

impl Conversion {
    /// Takes what follows a `%`, and any arguments that give its width and precision.
    fn parse<'a>(format: &mut &[u8], arguments: &mut impl Arguments<'a>) -> Option<Self> {
        let flags = take_while(format, b"-+ #0").to_vec();
        let mut number = |format: &mut &[u8]| {
            let value = match take(format, b'*') {
                true => little_endian(arguments.value()?) as c_int,
                false => take_while(format, b"0123456789").iter().fold(0, |value: c_int, digit| {
                    value.saturating_mul(10).saturating_add(c_int::from(digit - b'0'))
                }),
            };
            Some(value.clamp(-MAX_FIELD, MAX_FIELD))
        };
        let width = number(format)?;
        let precision = if take(format, b'.') { number(format)? } else { -1 };
        let elements = if take(format, b'v') { number(format)?.clamp(1, 16) as usize } else { 1 };
        let integer_bits = match take_while(format, b"hlLjzt") {
            b"hh" => 8,
            b"h" => 16,
            b"" | b"hl" => 32,
            _ => 64,
        };
        let kind = *format.split_off_first()?;
        Some(Self { flags, width, precision, elements, integer_bits, kind })
    }

    fn apply<'a>(&self, arguments: &mut impl Arguments<'a>) -> Option<Vec<u8>> {
        match self.kind {
            b'%' => Some(b"%".into()),
            b's' => {
                let string = arguments.string()?;
                let len = usize::try_from(self.precision).unwrap_or(usize::MAX).min(string.len());
                Some(self.pad(&string[..len]))
            }
            _ => {
                // A vector of three has the size of four.
                let bytes = arguments.value()?;
                let size = (bytes.len() / self.elements.next_power_of_two()).max(1);
                let elements = bytes.chunks(size).take(self.elements).map(|it| self.number(it));
                Some(elements.collect::<Option<Vec<_>>>()?.join(&b','))
            }
        }
    }

    fn number(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let unused = 64 - self.integer_bits.min(8 * bytes.len().min(8) as u32);
        let (bits, raised) = (little_endian(bytes), little_endian(bytes) << unused);
        let conversion = |length: &[u8]| {
            CString::new([b"%", &self.flags[..], b"*.*", length, &[self.kind]].concat()).ok()
        };
        macro_rules! snprintf {
            ($length:literal, $value:expr) => {{
                let (mut text, format) = (vec![0u8; MAX_CONVERSION_BYTES], conversion($length)?);
                let (to, room, value) = (text.as_mut_ptr().cast(), text.len(), $value);
                // SAFETY: the format is one conversion that takes two ints and then this type, and
                // the text has as much room as the call is told.
                let len = unsafe {
                    libc::snprintf(to, room, format.as_ptr(), self.width, self.precision, value)
                };
                text.truncate(usize::try_from(len).ok()?);
                Some(text)
            }};
        }
        match self.kind {
            b'd' | b'i' => snprintf!(b"ll", raised.cast_signed() >> unused),
            b'o' | b'u' | b'x' | b'X' => snprintf!(b"ll", raised >> unused),
            b'a' | b'A' | b'e' | b'E' | b'f' | b'F' | b'g' | b'G' => match bytes.len() {
                2 => snprintf!(b"", half::f16::from_bits(bits as u16).to_f64()),
                4 => snprintf!(b"", f64::from(f32::from_bits(bits as u32))),
                _ => snprintf!(b"", f64::from_bits(bits)),
            },
            b'c' => Some(self.pad(&[bits as u8])),
            b'p' => Some(self.pad(format!("{bits:#x}").as_bytes())),
            _ => None,
        }
    }

    fn pad(&self, text: &[u8]) -> Vec<u8> {
        let spaces = vec![b' '; (self.width.unsigned_abs() as usize).saturating_sub(text.len())];
        let is_left = self.width < 0 || self.flags.contains(&b'-');
        if is_left { [text, &spaces] } else { [&spaces, text] }.concat()
    }
}

fn take(format: &mut &[u8], byte: u8) -> bool {
    format.first() == Some(&byte) && format.split_off_first().is_some()
}

fn take_while<'a>(format: &mut &'a [u8], allowed: &[u8]) -> &'a [u8] {
    let len = format.iter().take_while(|byte| allowed.contains(byte)).count();
    format.split_off(..len).unwrap_or_default()
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().take(8).rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(format: &str, words: &[u64]) -> String {
        let bytes = render(format.as_bytes(), &mut Words(bytemuck::cast_slice(words)));
        String::from_utf8(bytes).unwrap()
    }

    #[test]
    fn conversions_are_those_of_c() {
        let (minus_one, abc) = (u64::from(u32::MAX), u64::from_le_bytes(*b"abc\0\0\0\0\0"));
        assert_eq!(text("%d %u %ld %hhx", &[minus_one; 4]), "-1 4294967295 4294967295 ff");
        assert_eq!(text("%+07.2f|%-5g|%e", &[1.5f64.to_bits(); 3]), "+001.50|1.5  |1.500000e+00");
        assert_eq!(text("%5s|%-5.2s|%c%%%p", &[abc, abc, 65, 16]), "  abc|ab   |A%0x10");
        assert_eq!(text("%*d|%*d|%.*d", &[3, 7, (-3i64).cast_unsigned(), 7, 3, 7]), "  7|7  |007");
    }

    #[test]
    fn a_format_that_makes_no_sense_stays_as_it_is() {
        assert_eq!(text("%d %n %s", &[1, 2, 3]), "1 %n %s");
        assert_eq!(text("%d and %d", &[1]), "1 and %d");
        assert_eq!(text("%s 100%", &[u64::MAX]), "%s 100%");
        assert_eq!(text("%99999999999999.99999999999f", &[f64::MAX.to_bits()]).len(), 4096 + 310);
    }
}
