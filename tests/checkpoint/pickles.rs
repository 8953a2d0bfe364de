//! Pickles and archives that PyTorch would not write.

use std::fs;

use crate::support::{Folder, assert_refused, bytes_of, names, noise, open};
use crate::writers::Zip;
use crate::writers::pickle::{self, call, dict, storage, text, tuple, view};

const DATA: &[u8] = b"abcdefgh";

fn tensor() -> Vec<u8> {
    pickle::bytes(0, DATA.len())
}

/// A list of two of the list before, `levels` times over.
fn doubled(innermost: &[u8], levels: usize) -> Vec<u8> {
    [innermost, &b"q\x000(h\x00h\x00l".repeat(levels)].concat()
}

#[test]
fn a_call_in_a_pickle_is_passed_over() {
    let folder = Folder::new();
    let made = folder.path("made");
    let value =
        dict(&[("call", call("os", "mkdir", &[text(made.to_str().unwrap())])), ("a", tensor())]);
    assert_eq!(names(&open(&folder.pytorch(&value, &[DATA]))), ["a"]);
    assert!(!made.exists());
}

#[test]
fn cycles_and_shared_containers_end() {
    let folder = Folder::new();
    let cycle = [b"]q\x01(h\x01", &tensor()[..], b"e"].concat();
    assert_eq!(names(&open(&folder.pytorch(&cycle, &[DATA]))), ["1"]);

    let shared = doubled(&tensor(), 2);
    assert_eq!(names(&open(&folder.pytorch(&shared, &[DATA]))), ["0.0", "0.1", "1.0", "1.1"]);

    let harmless = dict(&[("many", doubled(b"N", 200)), ("a", tensor())]);
    assert_eq!(names(&open(&folder.pytorch(&harmless, &[DATA]))), ["a"]);
    assert_refused(&folder.pytorch(&doubled(&tensor(), 200), &[DATA]), &["over the limit"]);
}

#[test]
fn nesting_has_a_limit_and_needs_no_deep_stack() {
    let folder = Folder::new();
    let nested = |levels| [tensor(), vec![0x85; levels]].concat();
    assert_eq!(open(&folder.pytorch(&nested(256), &[DATA])).tensors()[0].name().len(), 511);
    assert_refused(&folder.pytorch(&nested(257), &[DATA]), &["nesting", "256"]);
    let hidden = dict(&[("deep", call("some", "Class", &[nested(1_000_000)])), ("a", tensor())]);
    assert_eq!(open(&folder.pytorch(&hidden, &[DATA])).skipped()[0].name, "deep");
}

#[test]
fn what_python_2_wrote_is_read() {
    let arguments = [storage("Byte", 0, 8), b"L2L\n".into(), b"(I3\nt".into(), b"(K\x02t".into()];
    let pair =
        [b"](U\x01a", &call("torch._utils", "_rebuild_tensor", &arguments)[..], b"e"].concat();
    let ordered = call("collections", "OrderedDict", &[[b"]", &pair[..], b"a"].concat()]);
    assert_eq!(bytes_of(&open(&Folder::new().pytorch(&ordered, &[DATA])), "a"), b"ceg");
}

#[test]
fn x18_a_tensor_of_an_unknown_dtype_or_storage_class_is_skipped_by_name() {
    let shape = || tuple(&[pickle::int(1)]);
    let [no_gradient, no_hooks, dtype] = [&b"\x89"[..], b"}", b"ctorch\nfloat3\n"].map(Vec::from);
    let arguments =
        [storage("Untyped", 0, 8), pickle::int(0), shape(), shape(), no_gradient, no_hooks, dtype];
    let value = dict(&[
        ("dtype", call("torch._utils", "_rebuild_tensor_v3", &arguments)),
        ("class", view(storage("Odd", 0, 8), 0, &[1], &[1])),
        ("a", tensor()),
    ]);
    let checkpoint = open(&Folder::new().pytorch(&value, &[DATA]));
    assert_eq!(names(&checkpoint), ["a"]);
    let [dtype, class] = checkpoint.skipped() else { panic!("{:?}", checkpoint.skipped()) };
    assert!(dtype.name == "dtype" && dtype.reason.contains("`float3`"), "{dtype:?}");
    assert!(class.name == "class" && class.reason.contains("`OddStorage`"), "{class:?}");
}

/// As Python 2 writes it, with a string for its data.
fn array(shape: &[usize], data: &[u8]) -> Vec<u8> {
    let with_state =
        |object: Vec<u8>, state: &[Vec<u8>]| [object, tuple(state), b"b".into()].concat();
    let dtype = with_state(call("numpy", "dtype", &[text("u2")]), &[pickle::int(3), text(">")]);
    let shape = tuple(&shape.iter().map(|&length| pickle::int(length)).collect::<Vec<_>>());
    let data = [&[b'U', data.len() as u8], data].concat();
    let state = [pickle::int(1), shape, dtype, vec![0x89], data];
    with_state(call("numpy.core.multiarray", "_reconstruct", &[text("b")]), &state)
}

#[test]
fn f35_an_array_never_costs_a_tensor_its_name_or_its_file() {
    let value = dict(&[
        ("old", array(&[2], b"\xff\x01\x80\x02")),
        ("a", dict(&[("b", array(&[1], b"12"))])),
        ("a.b", tensor()),
        ("short", array(&[2], b"12")),
        ("huge", array(&[1 << 40, 1 << 40], b"")),
        ("deep", array(&[1; 65], b"12")),
    ]);
    let checkpoint = open(&Folder::new().pytorch(&value, &[DATA]));
    assert_eq!(names(&checkpoint), ["old", "a.b"]);
    assert_eq!(["old", "a.b"].map(|name| bytes_of(&checkpoint, name)), [b"\x01\xff\x02\x80", DATA]);
    let skipped: Vec<_> = checkpoint.skipped().iter().map(|one| &one.name).collect();
    assert_eq!(skipped, ["short", "huge", "deep", "a.b"]);
}

#[test]
fn a_bad_pickle_is_refused_with_the_cause() {
    let folder = Folder::new();
    let bytes = || storage("Byte", 0, 8);
    for (value, parts) in [
        (view(bytes(), 1, &[8], &[1]), &["beyond its storage"][..]),
        (view(bytes(), 0, &[2, 2], &[1 << 62, 1 << 62]), &["beyond its storage"]),
        (view(bytes(), 0, &[2], &[usize::MAX]), &["no valid strides"]),
        (view(bytes(), 0, &[2, 2], &[1]), &["no valid strides"]),
        (view(bytes(), 0, &[1 << 30, 1 << 30], &[0, 0]), &["tensors' size"]),
        (view(storage("Float", 0, 3), 0, &[1], &[1]), &["truncated", "8 of 12 bytes"]),
        (view(storage("Byte", 7, 8), 0, &[1], &[1]), &["storage `7` is missing"]),
        (view(storage("Odd", 0, 8), 0, &[1], &[1]), &["unknown storage class `OddStorage`"]),
        (view(tuple(&[]), 0, &[1], &[1]), &["no valid storage"]),
        (dict(&[("a\x07", tensor()), ("a\x07", tensor())]), &[r"same name, `a\u{7}`"]),
        (dict(&[("epoch", pickle::int(3))]), &["no tensors"]),
        (b"Nr\xff\xff\xff\xff".into(), &["memo key"]),
        (b"h\x05".into(), &["memo key"]),
        (b"N(\x85".into(), &["stack is empty"]),
        (b"}(Nu".into(), &["no value"]),
        (b"\x8e\xff\xff\xff\xff\xff\xff\xff\xff".into(), &["ends early"]),
        (b"\x80\x06".into(), &["protocol 6"]),
        (b"\xff".into(), &["0xff is no opcode"]),
    ] {
        assert_refused(&folder.pytorch(&value, &[DATA]), parts);
    }
}

#[test]
fn an_entry_off_pytorchs_layout_is_found_by_its_header() {
    let folder = Folder::new();
    let path = folder.path("model.pt");
    let value = tuple(&[0, 1, 2].map(|key| pickle::bytes(key, 100 + key)));
    for misalignment in 0..=130 {
        let mut zip = Zip::create(&path, &pickle::whole(&value));
        for key in 0..3 {
            zip.misalignment = if key == 1 { misalignment } else { 0 };
            zip.add(&format!("data/{key}"), &noise(100 + key));
        }
        zip.finish();
        let checkpoint = open(&path);
        assert_eq!(
            ["0", "1", "2"].map(|name| bytes_of(&checkpoint, name)),
            [100, 101, 102].map(noise)
        );
    }
}

#[test]
fn a_damaged_archive_is_refused_with_the_cause() {
    let folder = Folder::new();
    let edited = |path, old: &[u8], new: &[u8]| {
        let mut bytes = fs::read(path).unwrap();
        let at = bytes.windows(old.len()).rposition(|window| window == old).unwrap();
        bytes[at..][..new.len()].copy_from_slice(new);
        folder.write("edited", bytes)
    };
    let plain = folder.pytorch(&tensor(), &[DATA]);
    assert_refused(
        &edited(&plain, b"data.pkl", b"read.me!"),
        &["zip archive of `archive/read.me!`"],
    );
    assert_refused(&edited(&plain, b"PK\x03\x04", b"??"), &["`archive/data/0` has no header"]);
    assert_refused(&edited(&plain, b"PK\x01\x02", b"??"), &["zip directory"]);
    assert_refused(&edited(&plain, b"\0archive/data/0FB", b"\x01"), &["overlaps"]);
    assert_refused(&edited(&plain, b"\x08\x08\0\0", b"\x09"), &["encrypted"]);
    assert_refused(&edited(&plain, b"\x08\x08\0\0", b"\x08\x08\x0c"), &["another method"]);
    let twice = folder.write("twice", fs::read(&plain).unwrap().repeat(2));
    assert_refused(&twice, &["several archives", "torch.distributed.checkpoint"]);

    let deflated = folder.deflated(&pickle::bytes(0, 9000), &noise(9000));
    let mut bytes = fs::read(deflated).unwrap();
    bytes[5000] ^= 1;
    assert_refused(&folder.write("edited", bytes), &["deflated zip entry"]);
}
