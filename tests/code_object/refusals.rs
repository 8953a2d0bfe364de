//! Files that are well formed but not what the GPU needs.

use crate::*;

const E_MACHINE: u64 = 18;

#[test]
fn f31_other_kinds_of_file_are_named() {
    let lfs = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 4560\n";
    for (bytes, name) in [
        (Vec::new(), "an empty file"),
        (lfs.to_vec(), "a Git LFS pointer"),
        (fixture("src/pair.cl"), "source code"),
        (fixture("src/relocations.s"), "assembly source"),
        (b".version 8.0\n.target sm_90\n\0".to_vec(), "PTX"),
        (fixture("callee.bc"), "LLVM bitcode"),
        (fixture("bitcode.hipfb"), "LLVM bitcode"),
        (fixture("host-plain.o"), "a host ELF file without GPU code"),
        (fixture("host-rdc.o"), "awaits the device link"),
        (fixture("host-kpack.o"), "kept apart, in a .kpack archive"),
        (b"KPAK\x01\0\0\0".to_vec(), "a ROCm .kpack archive"),
        (fixture("host-debug.so"), "has been emptied"),
        (patched(fixture("host-plain.o"), E_MACHINE, &[190, 0]), "a CUDA cubin"),
        (patched(fixture("host-plain.o"), 4, &[1]), "32-bit"),
        (vec![0; 100], "unknown data"),
        (vec![0xfe], "unknown data"),
    ] {
        assert_mentions(refusal(&bytes), &[name]);
    }
}

#[test]
fn a_wrong_target_names_both() {
    assert_mentions(
        refusal(&fixture("pair-gfx900.hsaco")),
        &["built for gfx900", "GPU is gfx1100"],
    );
    let error = CodeObject::parse(&case("01-f32-blend"), "gfx1101").unwrap_err();
    assert_mentions(error, &["built for gfx1100", "GPU is gfx1101"]);
    for target in ["gfx1030", "gfx11-generic", "gfx1199", ""] {
        let error = CodeObject::parse(&case("09-atomics-generic"), target).unwrap_err();
        assert_mentions(error, &["only gfx11 processors"]);
    }
}

#[test]
fn headers_that_do_not_load_say_what_would() {
    for (offset, byte, parts) in [
        (7, 0, ["OS ABI 0", "amdgcn-amd-amdhsa"]),
        (8, 1, ["version 3", "-mcode-object-version"]),
        (8, 5, ["version 7", "-mcode-object-version"]),
        (8, 3, ["generic", "-mcode-object-version=6"]),
        (51, 0, ["generic version", "-mcode-object-version=6"]),
        (16, 2, ["ELF type 2", "-shared"]),
        (48, 0xee, ["unknown machine 0xee", "gfx1100"]),
    ] {
        assert_mentions(refusal(&patched(case("09-atomics-generic"), offset, &[byte])), &parts);
    }
    assert_mentions(refusal(&compressed_bundle(4, 0, 0, &[])), &["version 4"]);
    assert_mentions(refusal(&compressed_bundle(2, 7, 0, &[])), &["method 7"]);
}

#[test]
fn kernels_that_the_linker_dropped_are_explained() {
    assert_mentions(refusal(&fixture("pair-collected.hsaco")), &["`first`", "--gc-sections"]);
}
