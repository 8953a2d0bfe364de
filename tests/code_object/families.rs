//! What differs between gfx11 and gfx12.

use crate::*;

const GFX11: &[u8] = include_bytes!("../../kernels/suite.hsaco");
const GFX12: &[u8] = include_bytes!("../../kernels/suite.gfx12.hsaco");

// Offsets in a descriptor.
const SCRATCH_BYTES: u64 = 4;
const RSRC3: u64 = 44;
const RSRC1: u64 = 48;
const RSRC2: u64 = 52;

/// The file with a dword of `spin`'s descriptor changed, loaded for `target`. It is the last kernel.
fn with_descriptor(file: &[u8], target: &str, at: u64, change: fn(u32) -> u32) -> CodeObject {
    let object = CodeObject::parse(file, target).unwrap();
    // The linker puts the descriptors at the same offset in the file and in the image.
    let at = launch_info(object.kernel("spin").unwrap()).descriptor_offset + at;
    let changed = patched(file.to_vec(), at, &change(u32_at(file, at)).to_le_bytes());
    CodeObject::parse(&changed, target).unwrap()
}

#[test]
fn generic_code_loads_on_its_own_family_only() {
    for target in ["gfx1200", "gfx1201"] {
        assert!(CodeObject::parse(GFX12, target).unwrap().kernel("add_one").is_ok());
        assert_mentions(CodeObject::parse(GFX11, target).unwrap_err(), &["gfx11-generic", target]);
    }
    assert_mentions(refusal(GFX12), &["built for gfx12-generic", "GPU is gfx1100"]);
    assert_mentions(CodeObject::parse(GFX12, "gfx1250").unwrap_err(), &["cannot load code for"]);
}

#[test]
fn n3_dynamic_vgprs_are_refused_on_gfx12() {
    let load = |file, target| with_descriptor(file, target, RSRC2, |rsrc2| rsrc2 | 1 << 6);
    assert_mentions(load(GFX12, "gfx1201").kernel("spin").unwrap_err(), &["dynamic VGPR"]);
    assert!(load(GFX11, "gfx1100").kernel("spin").is_ok());
}

#[test]
fn f30_each_family_has_reserved_bits_of_its_own() {
    let load = |file, target| with_descriptor(file, target, RSRC1, |rsrc1| rsrc1 | 1 << 23);
    assert_mentions(load(GFX12, "gfx1201").kernel("spin").unwrap_err(), &["bit 23 of RSRC1"]);
    assert!(load(GFX11, "gfx1100").kernel("spin").is_ok());
}

#[test]
fn n4_the_image_covers_the_longer_prefetch_of_gfx12() {
    let margin = |file, target, longest| {
        let object = with_descriptor(file, target, RSRC3, longest);
        object.image_bytes() as u64 - launch_info(object.kernel("spin").unwrap()).entry_offset
    };
    assert!(margin(GFX12, "gfx1201", |_| 0xff << 4) >= 255 * 128 + 4096);
    assert!((63 * 128 + 4096..255 * 128).contains(&margin(GFX11, "gfx1100", |_| 0x3f << 4)));
}

#[test]
fn n4_a_wave_may_have_more_scratch_on_gfx12() {
    let fits = |file, target, bytes| {
        with_descriptor(file, target, SCRATCH_BYTES, bytes).kernel("spin").is_ok()
    };
    assert!(fits(GFX12, "gfx1201", |_| 67_106_816 / 32));
    assert!(!fits(GFX12, "gfx1201", |_| 67_106_816 / 32 + 1));
    assert!(!fits(GFX11, "gfx1100", |_| 67_106_816 / 32));
}
