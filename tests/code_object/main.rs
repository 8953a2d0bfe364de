//! The code-object reader, on real compiler output. tools/build_fixtures.sh builds the fixtures.

mod cases;
mod containers;
mod damage;
mod families;
mod invariants;
mod kernels;
mod refusals;
mod relocations;

use std::io::Write;
use std::path::PathBuf;

use flate2::{Compression, write::ZlibEncoder};
use hcq::internal::loader::{CodeObject, launch_info};

/// A GPU address with bits set in both halves.
const BASE: u64 = 0x7f12_b440_0000;

fn data_path(path: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/data", path].iter().collect()
}

fn read(path: &str) -> Vec<u8> {
    std::fs::read(data_path(path)).unwrap()
}

fn case(name: &str) -> Vec<u8> {
    read(&format!("kernel-cases/{name}/kernel.hsaco"))
}

fn fixture(name: &str) -> Vec<u8> {
    read(&format!("code-objects/{name}"))
}

/// The sorted names in a data folder for which `keep` holds.
fn names_in(folder: &str, keep: impl Fn(PathBuf) -> bool) -> Vec<String> {
    let entries = std::fs::read_dir(data_path(folder)).unwrap().map(Result::unwrap);
    let kept = entries.filter(|entry| keep(entry.path()));
    let mut names: Vec<_> = kept.map(|entry| entry.file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn case_names() -> Vec<String> {
    names_in("kernel-cases", |path| path.join("case.json").exists())
}

fn load(bytes: &[u8]) -> CodeObject {
    CodeObject::parse(bytes, "gfx1100").unwrap()
}

fn refusal(bytes: &[u8]) -> String {
    CodeObject::parse(bytes, "gfx1100").map(drop).unwrap_err().to_string()
}

#[track_caller]
fn assert_mentions(message: impl ToString, parts: &[&str]) {
    let message = message.to_string();
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in {message:?}");
    }
}

fn u32_at(bytes: &[u8], offset: u64) -> u32 {
    u32::from_le_bytes(*bytes[offset as usize..].first_chunk().unwrap())
}

fn u64_at(bytes: &[u8], offset: u64) -> u64 {
    u64::from_le_bytes(*bytes[offset as usize..].first_chunk().unwrap())
}

fn patched(mut bytes: Vec<u8>, offset: u64, new: &[u8]) -> Vec<u8> {
    bytes[offset as usize..][..new.len()].copy_from_slice(new);
    bytes
}

/// Whether the kernel's code, up to its first `s_endpgm`, holds the literal.
fn runs_literal(object: &CodeObject, kernel: &str, literal: u32) -> bool {
    const S_ENDPGM: u32 = 0xbfb0_0000;
    let image = object.link(BASE).unwrap();
    let words = (launch_info(object.kernel(kernel).unwrap()).entry_offset..).step_by(4);
    words.map(|at| u32_at(&image, at)).take_while(|&word| word != S_ENDPGM).any(|w| w == literal)
}

fn zlib(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// A compressed bundle (L19). Each clang writes one version only, and Debian's always use zstd.
fn compressed_bundle(version: u16, method: u16, raw_size: u64, stream: &[u8]) -> Vec<u8> {
    let (length, raw_32) = (stream.len() as u64, (raw_size as u32).to_le_bytes());
    let sizes = match version {
        1 => raw_32.to_vec(),
        2 => [(length as u32 + 24).to_le_bytes(), raw_32].concat(),
        _ => [(length + 32).to_le_bytes(), raw_size.to_le_bytes()].concat(),
    };
    [b"CCOB", &version.to_le_bytes()[..], &method.to_le_bytes(), &sizes, &[0; 8], stream].concat()
}
