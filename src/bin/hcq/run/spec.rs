//! The text of `--arg`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::number;
use crate::size;

pub const HELP: &str = "Forms of --arg:
  in:FILE                 a buffer that starts as FILE
  out:BYTES:FILE          a buffer that starts as zeros and is saved to FILE
  inout:FILE:RESULT_FILE  a buffer that starts as FILE and is saved to RESULT_FILE
  u32:5  i32:-1  f32:0.75 a number: u8 to u64, i8 to i64, f16, bf16, f32 or f64
  u32:0xff  f32:1,2,3,4   its bits in hexadecimal; several numbers make a vector
  bytes:2a00ff            a structure by value, as its bytes in memory order
  bytes:@FILE             the same, from a file
  local:BYTES             LDS for an OpenCL __local pointer";

#[derive(Clone, Debug, PartialEq)]
pub enum Spec {
    Buffer { start: Start, result: Option<PathBuf> },
    Value(Vec<u8>),
    ValueFrom(PathBuf),
    Local(u32),
}

/// What a buffer holds at a launch.
#[derive(Clone, Debug, PartialEq)]
pub enum Start {
    File(PathBuf),
    Zeros(usize),
}

impl Spec {
    pub fn input(&self) -> Option<&Path> {
        match self {
            Self::Buffer { start: Start::File(path), .. } | Self::ValueFrom(path) => Some(path),
            _ => None,
        }
    }

    pub fn result(&self) -> Option<&Path> {
        match self {
            Self::Buffer { result, .. } => result.as_deref(),
            _ => None,
        }
    }

    pub fn parse(text: &OsStr) -> Result<Self, String> {
        let unknown = || {
            "expected in:FILE, out:BYTES:FILE, inout:FILE:RESULT_FILE, local:BYTES, bytes:HEX, \
             or a number with its type (u8 to u64, i8 to i64, f16, bf16, f32, f64), such as u32:5"
        };
        let (kind, rest) = splits(text.as_bytes()).next().ok_or_else(unknown)?;
        let words = String::from_utf8_lossy(rest);
        Ok(match &*String::from_utf8_lossy(kind).to_ascii_lowercase() {
            "in" => Self::Buffer { start: Start::File(path(rest)?), result: None },
            "out" => {
                let (bytes, file) = splits(rest).next().ok_or("expected out:BYTES:FILE")?;
                let start = Start::Zeros(size_or_zero(&String::from_utf8_lossy(bytes))?);
                Self::Buffer { start, result: Some(path(file)?) }
            }
            "inout" => {
                let (file, result) = two_paths(rest)?;
                Self::Buffer { start: Start::File(path(file)?), result: Some(path(result)?) }
            }
            "local" => Self::Local(small_size(&words)?),
            "bytes" => match rest.strip_prefix(b"@") {
                Some(file) => Self::ValueFrom(path(file)?),
                None => Self::Value(hexadecimal(&words)?),
            },
            kind => {
                let kind = number::Type::named(kind).ok_or_else(unknown)?;
                let numbers: Result<Vec<_>, _> = words.split(',').map(|n| kind.parse(n)).collect();
                Self::Value(numbers?.concat())
            }
        })
    }
}

/// A size that may be 0 and fits 32 bits.
pub fn small_size(text: &str) -> Result<u32, String> {
    u32::try_from(size_or_zero(text)?).map_err(|_| format!("{text:?} is too large"))
}

fn size_or_zero(text: &str) -> Result<usize, String> {
    if text.trim().parse() == Ok(0) { Ok(0) } else { size::parse(text) }
}

/// Each way to cut the text at a colon.
fn splits(text: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    (0..text.len()).filter(|&at| text[at] == b':').map(|at| (&text[..at], &text[at + 1..]))
}

/// Either path may have colons of its own, so the cut is where the first one names a file.
fn two_paths(text: &[u8]) -> Result<(&[u8], &[u8]), &'static str> {
    let is_file = |name| Path::new(OsStr::from_bytes(name)).metadata().is_ok_and(|it| !it.is_dir());
    match splits(text).filter(|(first, _)| is_file(first)).collect::<Vec<_>>()[..] {
        [] => splits(text).next().ok_or("expected inout:FILE:RESULT_FILE"),
        [only] => Ok(only),
        _ => Err("more than one of its colons follows the name of a file; rename one"),
    }
}

fn path(name: &[u8]) -> Result<PathBuf, &'static str> {
    if name.is_empty() { Err("a file name is missing") } else { Ok(OsStr::from_bytes(name).into()) }
}

fn hexadecimal(text: &str) -> Result<Vec<u8>, &'static str> {
    let digits = text.chars().filter(|c| !matches!(c, '_' | ' ')).map(|c| c.to_digit(16));
    match digits.collect::<Option<Vec<_>>>().as_deref().map(<[_]>::as_chunks) {
        Some((pairs @ [_, ..], [])) => Ok(pairs.iter().map(|[a, b]| (a << 4 | b) as u8).collect()),
        _ => Err("expected two hexadecimal digits for each byte, in memory order and without 0x"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Spec, String> {
        Spec::parse(text.as_ref())
    }

    #[test]
    fn each_form_is_read() {
        let buffer = |start, result: &str| Spec::Buffer { start, result: Some(result.into()) };
        for (text, spec) in [
            ("in:a: b", Spec::Buffer { start: Start::File("a: b".into()), result: None }),
            ("out:4K:c:d", buffer(Start::Zeros(4096), "c:d")),
            ("out:0:c", buffer(Start::Zeros(0), "c")),
            ("inout:a:b", buffer(Start::File("a".into()), "b")),
            ("local:1k", Spec::Local(1024)),
            ("bytes:2a00_Ff", Spec::Value(vec![0x2a, 0, 0xff])),
            ("bytes:@s.bin", Spec::ValueFrom("s.bin".into())),
            ("U16:1, 0x203", Spec::Value(vec![1, 0, 3, 2])),
        ] {
            assert_eq!(parse(text), Ok(spec), "{text}");
        }
    }

    #[test]
    fn a_malformed_one_is_refused_with_the_cause() {
        for (text, cause) in [
            ("5", "such as u32:5"),
            ("int:5", "such as u32:5"),
            ("in:", "file name is missing"),
            ("out:c.bin", "out:BYTES:FILE"),
            ("out:c.bin:64", "not a size"),
            ("out:64:", "file name is missing"),
            ("inout:a", "inout:FILE:RESULT_FILE"),
            ("local:4G", "too large"),
            ("bytes:", "two hexadecimal digits"),
            ("bytes:abc", "two hexadecimal digits"),
            ("bytes:0x12", "without 0x"),
            ("u32:1,", "not a whole number"),
        ] {
            assert!(parse(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
