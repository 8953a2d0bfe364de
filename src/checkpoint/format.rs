//! Tells a file's format by its first bytes, and names the files that get mistaken for checkpoints.

use std::borrow::Cow;

use super::error::{Cause, Result, quote};
use super::safetensors::LENGTH_BYTES;
use super::source::Source;

/// Enough for a tar header, and for the opening of a web page.
const START_BYTES: u64 = 4096;
/// The number 0x1950a86a20f9469cfc6c, which `torch.save` pickles first in its older form.
const LEGACY_MAGIC: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
/// The protocol and a frame's length may come before it.
const LEGACY_MAGIC_OFFSETS: [usize; 2] = [2, 11];

const CONVERT: &str = "convert it to safetensors, or get the model's safetensors files";
const UNPACK: &str = "unpack it first";
const AGAIN: &str = "download or copy it again";
const NAME_WEIGHTS: &str = "name the file of weights, or the model's folder";

/// An offset, the bytes there, what they stand for, and the remedy.
const FOREIGN: &[(usize, &[u8], &str, &str)] = &[
    (0, b"GGUF", "a GGUF file", CONVERT),
    (0, b"lmgg", "a GGML file", CONVERT),
    (0, b"fmgg", "a GGML file", CONVERT),
    (0, b"tjgg", "a GGML file", CONVERT),
    (0, b"\x89HDF\r\n", "an HDF5 file, as Keras writes", CONVERT),
    (0, b"\x93NUMPY", "a NumPy array", CONVERT),
    (4, b"TFL3", "a TensorFlow Lite model", CONVERT),
    (2, b"\x12\x07pytorch", "an ONNX model", CONVERT),
    (0, b"\x1f\x8b\x08", "gzip data", UNPACK),
    (0, b"\x28\xb5\x2f\xfd", "zstd data", UNPACK),
    (0, b"\xfd7zXZ\0", "xz data", UNPACK),
    (4, b"1AY&SY", "bzip2 data", UNPACK),
    (0, b"7z\xbc\xaf\x27\x1c", "a 7z archive", UNPACK),
    (0, b"Rar!\x1a\x07", "a RAR archive", UNPACK),
    (257, b"ustar", "a tar archive", "unpack it, or if PyTorch 0.1 wrote it, save it again"),
    (0, b"\x7fELF", "an ELF program or code object", NAME_WEIGHTS),
    (0, b"PK\x05\x06", "an empty zip archive", AGAIN),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Safetensors,
    Zip,
    Legacy,
    /// Perhaps an index of shards.
    Json,
}

pub(super) fn start_of(source: &Source) -> Result<Vec<u8>> {
    source.read_up_to(0, START_BYTES)
}

pub(super) fn identify(start: &[u8]) -> Result<Format> {
    let has = |offset: usize, magic| start.get(offset..).is_some_and(|at| at.starts_with(magic));
    let header = start.get(LENGTH_BYTES..).unwrap_or_default().trim_ascii_start();
    // First, since a header's length can spell any of the other formats' magic numbers.
    if header.starts_with(b"{") && has(4, &[0; 4][..]) {
        return Ok(Format::Safetensors);
    }
    if has(0, b"PK\x03\x04") {
        return Ok(Format::Zip);
    }
    if LEGACY_MAGIC_OFFSETS.into_iter().any(|offset| has(offset, LEGACY_MAGIC)) {
        return Ok(Format::Legacy);
    }
    if let Some((.., found, remedy)) = FOREIGN.iter().find(|(at, magic, ..)| has(*at, magic)) {
        return Err(Cause::found(*found, remedy));
    }
    let (text, _) = decode(start);
    // The cut may fall inside a character.
    let text = text.trim_start().trim_end_matches(char::REPLACEMENT_CHARACTER);
    let is_text = !text.contains(|c: char| c.is_control() && !c.is_whitespace())
        && !text.chars().take(LENGTH_BYTES).any(|c| c == char::REPLACEMENT_CHARACTER);
    match start {
        [] => Err(Cause::found("an empty file", AGAIN)),
        _ if is_text && text.starts_with('{') => Ok(Format::Json),
        _ if start.len() <= LENGTH_BYTES => Err(too_short(start)),
        _ if is_text => Err(identify_text(text)),
        // Its length is wrong, which the reader will say.
        _ if header.starts_with(b"{\"") => Ok(Format::Safetensors),
        _ => Err(identify_binary(start)),
    }
}

fn too_short(start: &[u8]) -> Cause {
    Cause::Truncated(format!("{} bytes are too few for a header; {AGAIN}", start.len()))
}

fn identify_text(text: &str) -> Cause {
    let lowered = text.to_ascii_lowercase();
    let is_page = text.starts_with('<') || lowered.contains("<html");
    let first_line = text.lines().next().unwrap_or_default();
    if lowered.starts_with("version https://git-lfs") {
        Cause::found("a Git LFS pointer", "fetch the real file with `git lfs pull`")
    } else if is_page {
        let remedy = "download the file itself, not the page about it or a login page";
        Cause::found("a saved web page (HTML or XML)", remedy)
    } else if first_line.contains("../blobs/") || first_line.contains("annex/objects/") {
        let found = format!("a link that was saved as text, {}", quote(first_line));
        Cause::found(found, "get the file that it points to")
    } else {
        let opening: String = first_line.chars().take(80).collect();
        Cause::found(format!("text that starts with {}", quote(&opening)), NAME_WEIGHTS)
    }
}

fn identify_binary(start: &[u8]) -> Cause {
    let longest_magic = LEGACY_MAGIC_OFFSETS[1] + LEGACY_MAGIC.len();
    match start {
        [0x80, 2..=5, ..] if start.len() < longest_magic && !start.ends_with(b".") => {
            too_short(start)
        }
        [0x80, 2..=5, ..] => Cause::found(
            "a Python pickle that torch.save did not write",
            "save the tensors with torch.save or safetensors",
        ),
        [b'{', 0, 1..=0x7f, 0, ..] | [0, b'{', 0, 1..=0x7f, ..] => {
            Cause::found("what may be JSON in UTF-16 with no byte order mark", "save it as UTF-8")
        }
        _ if start.iter().all(|&byte| byte == 0) => {
            Cause::found("only zeros at its start, as an unfinished download leaves", AGAIN)
        }
        [_, _, _, _, 0, 0, 0, 0, ..] => {
            Cause::found("what may be a header's length, but no JSON header after it", AGAIN)
        }
        _ => {
            let found = format!("unknown data that starts with {:02x?}", &start[..LENGTH_BYTES]);
            Cause::found(found, NAME_WEIGHTS)
        }
    }
}

/// UTF-8, or what a byte order mark says. The flag is set if bytes had to be replaced.
pub(super) fn decode(bytes: &[u8]) -> (Cow<'_, str>, bool) {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (text, is_malformed)
}
