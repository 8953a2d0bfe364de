//! Descriptors and metadata.

use hcq::code_object::{ArgKind, Error, inspect};
use hcq::internal::loader::{HiddenKind, Properties, launch_info};

use crate::*;

#[test]
fn f14_each_of_two_kernels_has_its_own_code_linked_or_not() {
    for name in ["pair-v4.hsaco", "pair-v5.hsaco", "pair-v6.hsaco", "pair-pie.hsaco", "pair.o"] {
        let object = load(&fixture(name));
        let names: Vec<_> = object.kernels().iter().map(|kernel| &kernel.name).collect();
        assert_eq!(names, ["first", "second", "idle"], "{name}");
        let literals =
            |kernel| [0x1111_1111, 0x2222_2222].map(|l| runs_literal(&object, kernel, l));
        assert_eq!(literals("first"), [true, false], "{name}");
        assert_eq!(literals("second"), [false, true], "{name}");
    }
}

#[test]
fn explicit_arguments_and_resources_come_from_the_metadata() {
    let object = load(&fixture("pair-v5.hsaco"));
    let kernel = object.kernel("second").unwrap();
    let args = kernel.args.as_ref().unwrap();
    let layout: Vec<_> = args.iter().map(|arg| (arg.offset, arg.bytes, arg.kind)).collect();
    let lds = args[3].kind;
    assert!(matches!(lds, ArgKind::DynamicLds { align: 16, .. }));
    let value = ArgKind::Value;
    assert_eq!(layout, [(0, 8, ArgKind::Buffer), (8, 1, value), (16, 16, value), (32, 4, lds)]);
    assert_eq!(
        (args[2].name.as_deref(), args[2].type_name.as_deref()),
        (Some("pair"), Some("Pair"))
    );
    assert_eq!(
        (kernel.kernarg_bytes, launch_info(kernel).kernarg_align, kernel.lds_bytes),
        (36, 16, 400)
    );
    assert_eq!((kernel.max_group_size, kernel.required_group_size), (64, Some([8, 4, 2])));
    assert_eq!(launch_info(kernel).properties, Properties::KERNARG_PTR | Properties::WAVE32);
    assert_eq!(object.kernel("idle").unwrap().args, Some(Vec::new()));
}

#[test]
fn hidden_arguments_follow_the_version() {
    use HiddenKind::*;
    let hidden = |name| -> Vec<_> {
        let args = launch_info(load(&fixture(name)).kernel("first").unwrap()).hidden_args.clone();
        args.iter().filter(|arg| arg.kind != Null).map(|arg| (arg.offset - 8, arg.kind)).collect()
    };
    // L15, then L14.
    let v4 = [(0, GlobalOffset(0)), (8, GlobalOffset(1)), (16, GlobalOffset(2))];
    assert_eq!(hidden("pair-v4.hsaco"), v4);
    #[rustfmt::skip]
    let v5 = [
        (0, BlockCount(0)), (4, BlockCount(1)), (8, BlockCount(2)),
        (12, GroupSize(0)), (14, GroupSize(1)), (16, GroupSize(2)),
        (18, Remainder(0)), (20, Remainder(1)), (22, Remainder(2)),
        (40, GlobalOffset(0)), (48, GlobalOffset(1)), (56, GlobalOffset(2)), (64, GridDims),
    ];
    assert_eq!(hidden("pair-v5.hsaco"), v5);
    assert_eq!(hidden("pair-v6.hsaco"), v5);

    let has = |name, kind| {
        launch_info(&load(&case(name)).kernels()[0]).hidden_args.iter().any(|a| a.kind == kind)
    };
    assert!(has("07-lds-dynamic-scan", DynamicLdsSize));
    assert!(has("11-calls-O0", QueuePtr) && has("11-calls-O0", Null));
}

#[test]
fn objects_linked_together_keep_the_metadata_of_each() {
    let object = load(&fixture("joined.hsaco"));
    let count = |name| object.kernel(name).unwrap().args.as_ref().unwrap().len();
    assert_eq!((count("caller"), count("callee")), (1, 2));
}

#[test]
fn sizes_that_disagree_in_assembly_resolve_to_the_largest() {
    let object = load(&fixture("by-hand.o"));
    for (name, size, args) in [
        ("unsized", 16, Some(2)),
        ("oversized", 64, Some(2)),
        ("undersized", 12, Some(2)),
        ("no_args_listed", 16, None),
        ("undescribed", 0, None),
        ("raw", 0, None),
    ] {
        let kernel = object.kernel(name).unwrap();
        assert_eq!(
            (kernel.kernarg_bytes, kernel.args.as_ref().map(Vec::len)),
            (size, args),
            "{name}"
        );
    }
    let kernel = object.kernel("unsized").unwrap();
    assert_eq!(
        (kernel.lds_bytes, launch_info(kernel).kernarg_align, kernel.max_group_size),
        (512, 64, 256)
    );
    let raw = object.kernel("raw").unwrap();
    assert_eq!(
        (launch_info(raw).rsrc1, launch_info(raw).rsrc2, launch_info(raw).rsrc3),
        (0x60af_0000, 0x84, 0x3f0)
    );
    assert_eq!((raw.max_group_size, launch_info(raw).kernarg_align, raw.vgprs), (1024, 16, None));
}

#[test]
fn a_bad_kernel_spoils_only_itself() {
    let bytes = fixture("by-hand.o");
    let object = load(&bytes);
    assert_eq!(object.kernels().len(), 6);
    let errors = ["overlapping", "wide_hidden"].map(|name| object.kernel(name).unwrap_err());
    assert_mentions(&errors[0], &["`overlapping`", "overlap at offset 4"]);
    assert_mentions(&errors[1], &["hidden_group_size_x", "4 bytes, not 2"]);
    assert_eq!(inspect(&bytes).unwrap().entries.remove(0).contents.unwrap().problems, errors);
}

#[test]
fn the_image_covers_instruction_prefetch() {
    let object = load(&fixture("by-hand.o"));
    let prefetched = launch_info(object.kernel("raw").unwrap()).entry_offset as usize + 63 * 128;
    assert_eq!(object.image_bytes(), prefetched.next_multiple_of(4096) + 4096);
    // The last segment ends at 0x5291.
    assert_eq!(load(&case("12-tables-and-globals")).image_bytes(), 0x7000);
}

#[test]
fn descriptors_that_gfx11_cannot_launch_are_refused() {
    let bytes = case("15-asm-buffer-shared");
    // Its first segment lies at the same offset in the file and in the image.
    let descriptor = launch_info(&load(&bytes).kernels()[0]).descriptor_offset;
    for (field, value, reason) in [
        (0, 65537, "65537 bytes of LDS"),
        (4, 262_113, "bytes of scratch"),
        (8, 65537, "bytes of arguments"),
        (16, 0, "outside the code"),
        (16, 0x1104, "not 256-aligned"),
        (20, 1, "outside the code"),
        (48, 32, "264 VGPRs"),
        (44, 1 << 10, "bit 10 of RSRC3"),
        (48, 1 << 27, "bit 27 of RSRC1, which must be 0 on gfx11"),
        (52, 4 | 1 << 31, "bit 31 of RSRC2"),
        (52, 1 << 1, "enables 2 user SGPRs but declares only 1"),
        (52, 17 << 1, "17 user SGPRs"),
        (52, 4 | 3 << 11, "work-item ids"),
        (52, 4 | 1 << 15, "LDS size"),
        (56, 0x409, "scratch set-up"),
        (56, 0x428, "scratch set-up"),
        (56, 0x1_0408, "preloaded"),
    ] {
        let bad = patched(bytes.clone(), descriptor + field, &u32::to_le_bytes(value));
        assert_mentions(refusal(&bad), &["kernel `clip`", reason]);
    }
    for (field, most) in [(0, 65536), (4, 262_112), (8, 65536), (48, 31), (52, 16 << 1)] {
        let good = patched(bytes.clone(), descriptor + field, &u32::to_le_bytes(most));
        assert_eq!(load(&good).kernels().len(), 1);
    }
}

#[test]
fn f30_a_wave_size_that_the_metadata_contradicts_is_pointed_out() {
    const PROPERTIES: u64 = 56;
    let bytes = fixture("pair-v5.hsaco");
    let at = launch_info(load(&bytes).kernel("first").unwrap()).descriptor_offset + PROPERTIES;
    let wave64 = patched(bytes, at, &Properties::KERNARG_PTR.bits().to_le_bytes());
    let contents = inspect(&wave64).unwrap().entries.remove(0).contents.unwrap();
    assert_eq!((contents.kernels[0].wave_size(), contents.problems.len()), (64, 1));
    assert_mentions(&contents.problems[0], &["`first`", "says wave64", "metadata wave32"]);
    assert_eq!(load(&wave64).contradictions(), contents.problems);
}

#[test]
fn a_missing_kernel_lists_the_others_and_points_out_mangling() {
    let error = load(&fixture("pair.o")).kernel("third").unwrap_err();
    assert!(matches!(error, Error::NoSuchKernel { .. }));
    assert_eq!(
        error.to_string(),
        "the code object has no kernel `third`; it has first, idle, second"
    );
    let error = load(&fixture("host.o")).kernel("fill").unwrap_err();
    assert_mentions(error, &["mangled `fill` to _Z4fillIiEvPT_:", "extern \"C\""]);
}
