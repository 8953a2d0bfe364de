//! Names the files that get mistaken for code objects.

use object::elf::{EM_CUDA, Machine};

use super::Error;

const BUILD: &str = "build one with `hipcc --genco --offload-arch=gfx1100` or \
                     `clang -target amdgcn-amd-amdhsa -mcpu=gfx1100`";
const NVIDIA: &str = "that is for NVIDIA GPUs, so rebuild the kernel for an AMD target";
const UNPACK: &str = "unpack it first";
const FINISH: &str = "compile it to machine code: build without -emit-llvm, -flto and \
                      -fgpu-rdc, or finish the device link";

const KPACK: &str = "hcq does not read those archives, so use a build with the code embedded, or \
                     extract the code object with ROCm's kpack tools";

const MAGICS: &[(&[u8], &str, &str)] = &[
    (b"BC\xc0\xde", "LLVM bitcode", FINISH),
    (b"\xde\xc0\x17\x0b", "LLVM bitcode", FINISH),
    (b"\x10\xff\x10\xad", "an LLVM offload package", FINISH),
    (b"\x03\x02\x23\x07", "SPIR-V", BUILD),
    (b"\x50\xed\x55\xba", "a CUDA fat binary", NVIDIA),
    (b"KPAK", "a ROCm .kpack archive of GPU code", KPACK),
    (b"version https://git-lfs", "a Git LFS pointer", "fetch the real file with `git lfs pull`"),
    (b"!<arch>\n", "a static library", "extract the object with `ar x`"),
    (b"\x1f\x8b", "gzip data", UNPACK),
    (b"\x28\xb5\x2f\xfd", "zstd data", UNPACK),
    (b"PK\x03\x04", "a zip archive", UNPACK),
];

fn found(what: impl Into<String>, remedy: &'static str) -> Error {
    Error::NotACodeObject { found: what.into(), remedy }
}

/// The error for bytes that are neither ELF nor a bundle.
pub(super) fn identify(bytes: &[u8]) -> Error {
    if bytes.is_empty() {
        return found("an empty file", "check that the build which wrote it succeeded");
    }
    if let Some((_, what, remedy)) = MAGICS.iter().find(|(magic, ..)| bytes.starts_with(magic)) {
        return found(*what, remedy);
    }
    match leading_text(bytes) {
        Some(text) if text.contains(".target sm_") => found("PTX text", NVIDIA),
        Some(text) if text.contains(".amdgcn_target") || text.contains("s_endpgm") => found(
            "assembly source text",
            "assemble it with `llvm-mc -triple=amdgcn-amd-amdhsa -mcpu=gfx1100 -filetype=obj`",
        ),
        Some(_) => found("source code or other text", BUILD),
        None => {
            let start = &bytes[..bytes.len().min(8)];
            found(format!("unknown data that starts with {start:02x?}"), BUILD)
        }
    }
}

fn leading_text(bytes: &[u8]) -> Option<&str> {
    let start = &bytes[..bytes.len().min(4096)];
    let text = start.utf8_chunks().next()?.valid();
    // The cut may fall inside a character, or before the NUL that ends a C string.
    let whole = start.len() - text.len() < 4 && !text.is_empty();
    let printable = |c: char| !c.is_control() || c.is_whitespace();
    (whole && text.strip_suffix('\0').unwrap_or(text).chars().all(printable)).then_some(text)
}

/// The error for an ELF file of another machine that has no code in a `.hip_fatbin` section.
pub(super) fn identify_elf(machine: Machine, has_section: impl Fn(&str) -> bool) -> Error {
    if machine == EM_CUDA {
        found("a CUDA cubin", NVIDIA)
    } else if has_section(".rocm_kpack_ref") {
        found("a host ELF file whose GPU code is kept apart, in a .kpack archive", KPACK)
    } else if has_section(".hip_fatbin") {
        found(
            "a host ELF file whose .hip_fatbin section has been emptied",
            "if it holds only debug information, use the program that it belongs to",
        )
    } else if has_section(".nv_fatbin") {
        found("a host ELF file with CUDA code", NVIDIA)
    } else if has_section("__CLANG_OFFLOAD_BUNDLE__") || has_section(".llvm.offloading") {
        found("a host object whose GPU code awaits the device link", FINISH)
    } else {
        found("a host ELF file without GPU code (no .hip_fatbin section)", BUILD)
    }
}

/// The error for an ELF file that is not 64-bit and little-endian (L1).
pub(super) fn other_elf_class() -> Error {
    found("a 32-bit or big-endian ELF file", BUILD)
}
