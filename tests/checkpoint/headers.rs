//! Safetensors headers, and files that are something else.

use std::os::unix::fs::symlink;
use std::path::Path;

use proptest::prelude::*;
use safetensors::SafeTensors;
use safetensors::tensor::{Dtype, TensorView};

use crate::support::{Folder, assert_refused, bytes_of, names, noise, open, seeded};
use crate::writers::{byte_tensors, safetensors};

fn entry(name: &str, dtype: &str, shape: &str, start: u64, end: u64) -> String {
    format!(r#""{name}":{{"dtype":"{dtype}","shape":{shape},"data_offsets":[{start},{end}]}}"#)
}

#[test]
fn f15_a_header_may_have_any_length_and_padding() {
    let folder = Folder::new();
    let header =
        format!("{{{},{}}}", entry("b", "F32", "[1]", 3, 7), entry("a", "U8", "[3]", 0, 3));
    // The last lengths start as a pickle, as JSON, as gzip and as UTF-16 do.
    for length in (header.len()..header.len() + 9).chain([0x280, 0x227b, 0x8_8b1f, 0xfeff]) {
        for padding in [" ", "\n", "\0"] {
            let padded = header.clone() + &padding.repeat(length - header.len());
            let checkpoint = open(&folder.write("weights.dat", safetensors(&padded, b"abcdefg")));
            assert_eq!(names(&checkpoint), ["a", "b"]);
            assert_eq!(bytes_of(&checkpoint, "b"), b"defg");
            assert_eq!(checkpoint.tensors()[1].extent().unwrap().offset, 8 + length as u64 + 3);
        }
    }
    let indented = folder.write("indented", safetensors(&format!(" \r\n{header}"), b"abcdefg"));
    assert_eq!(bytes_of(&open(&indented), "a"), b"abc");
    let bare = folder.write("bare", safetensors(r#"{"__metadata__":{"epoch":3}}"#, b""));
    assert!(open(&bare).tensors().is_empty());
}

#[test]
fn a_header_that_contradicts_itself_is_refused_with_the_cause() {
    let folder = Folder::new();
    let bytes = |name, start, end| entry(name, "U8", &format!("[{}]", end - start), start, end);
    for (members, parts) in [
        (vec![bytes("a", 0, 5), bytes("b", 4, 8)], &["`a` and `b` overlap"][..]),
        (vec![bytes("a", 0, 8), bytes("b", 0, 8)], &["overlap"]),
        (vec![bytes("a", 0, 2), bytes("b", 4, 8)], &["gap of 2 bytes before `b`"]),
        (vec![bytes("a", 0, 6)], &["2 trailing bytes"]),
        (vec![bytes("a", 0, 8), bytes("b", 9, 9)], &["truncated"]),
        (vec![bytes("a", 0, 4), bytes("a", 4, 8)], &["same name, `a`"]),
        (vec![entry("a", "F32", "[3]", 0, 8)], &["`a`", "12 bytes", "0 to 8"]),
        (vec![entry("a", "U8", "[8]", 8, 0)], &["8 to 0"]),
        (vec![entry("a", "F4", "[3]", 0, 2)], &["inside a byte"]),
        (vec![entry("a", "U8", "[4294967296,4294967296]", 0, 0)], &["overflows"]),
        (vec![entry("a", "U8", "[8]", u64::MAX - 8, u64::MAX)], &["limit"]),
        (vec![entry("a", "U8", "[-8]", 0, 8)], &["`a`", "-8"]),
        (vec![entry("a", "U8", &format!("{:?}", [1; 65]), 0, 1)], &["dimensions", "64"]),
        (vec![entry(r"\u001b[2J\n", "Q4_K", "[8]", 0, 8)], &[r"\u{1b}[2J\n", "dtype `Q4_K`"]),
        (vec![r#""a":{"dtype":"U8"}"#.into()], &["`a`", "shape"]),
        (vec![format!(r#""a":{}"#, "[".repeat(100_000))], &["JSON header"]),
    ] {
        let header = format!("{{{}}}", members.join(","));
        assert_refused(&folder.write("file", safetensors(&header, &[0; 8])), parts);
    }
    let huge = [&u64::MAX.to_le_bytes()[..], br#"{"a":1}"#].concat();
    assert_refused(&folder.write("file", huge), &["header's size", "100000000"]);
}

#[test]
fn x18_a_tensor_of_an_unknown_dtype_is_skipped_by_name_and_still_takes_its_place() {
    let folder = Folder::new();
    let file = |start| {
        let members = [entry("new", "F3", "[8]", 0, 3), entry("a", "U8", "[2]", start, start + 2)];
        folder.write("file", safetensors(&format!("{{{}}}", members.join(",")), b"???ab"))
    };
    let checkpoint = open(&file(3));
    assert_eq!((names(&checkpoint), bytes_of(&checkpoint, "a")), (vec!["a"], b"ab".into()));
    let [skipped] = checkpoint.skipped() else { panic!("{:?}", checkpoint.skipped()) };
    assert!(skipped.name == "new" && skipped.reason.contains("unknown dtype `F3`"), "{skipped:?}");
    assert_refused(&file(2), &["`new` and `a` overlap"]);
}

#[test]
fn other_files_are_named_for_what_they_are() {
    let folder = Folder::new();
    let tar = [&b"weights"[..], &[0; 250], b"ustar"].concat();
    for (bytes, found) in [
        (&b""[..], "an empty file"),
        (b"\xef\xbb\xbfversion https://git-lfs.github.com/spec/v1\r\noid", "Git LFS pointer"),
        (b"\n<!DOCTYPE html>\n<html><title>Sign in</title>", "web page (HTML"),
        (b"Entry not found", "text that starts with `Entry not found`"),
        (br#"{"error": "Access is restricted"}"#, "Access is restricted"),
        (b"../../blobs/248dfc39", "a link that was saved as text"),
        (b"{\0\n\0\"\0w\0e\0", "UTF-16 with no byte order mark"),
        (b"GGUF\x03\0\0\0\x23\x01\0\0\0\0\0\0", "GGUF"),
        (b"\x89HDF\r\n\x1a\n\0\0\0\0", "HDF5"),
        (b"\x1f\x8b\x08\0\0\0\0\0\0\x03", "gzip"),
        (b"\x80\x04\x95\x05\0\0\0\0\0\0\0]\x94K\x01a.", "pickle that torch.save did not write"),
        (&tar, "tar archive"),
        (&[0; 5000], "unfinished download"),
        (&noise(100), "unknown data"),
    ] {
        assert_refused(&folder.write("model.safetensors", bytes), &[found, "model.safetensors"]);
    }
}

#[test]
fn what_is_no_regular_file_is_refused_without_waiting() {
    let folder = Folder::new();
    nix::unistd::mkfifo(&folder.path("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    symlink("blobs/gone", folder.path("link")).unwrap();
    assert_refused(&folder.path("pipe"), &["a pipe"]);
    assert_refused(&folder.path("link"), &["broken link", "blobs/gone"]);
    assert_refused(&folder.path("absent"), &["absent", "No such file"]);
    assert_refused(Path::new("/dev/zero"), &["a device"]);
    folder.write("weights", byte_tensors(&[("a", b"1")]));
    assert_eq!(names(&open(folder.root())), ["a"]);
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn what_the_safetensors_crate_writes_is_read_as_it_reads_it(
        tensors in prop::collection::btree_map(
            ".{0,12}",
            (
                prop::sample::select(&[Dtype::BOOL, Dtype::F4, Dtype::F6_E2M3, Dtype::F6_E3M2, Dtype::BF16, Dtype::U64][..]),
                prop::collection::vec(0..4usize, 0..3),
            ),
            0..8,
        ),
    ) {
        let data = noise(4096);
        let views = tensors.iter().zip(0..).map(|((name, (dtype, shape)), start)| {
            let shape = [&shape[..], &[4]].concat();
            let bytes = shape.iter().product::<usize>() * dtype.bitsize() / 8;
            (name, TensorView::new(*dtype, shape, &data[start..][..bytes]).unwrap())
        });
        let file = ::safetensors::serialize(views, None).unwrap();
        let folder = Folder::new();
        let checkpoint = open(&folder.write("file", &file));
        prop_assert_eq!(checkpoint.tensors().len(), tensors.len());
        for (name, expected) in SafeTensors::deserialize(&file).unwrap().iter() {
            let tensor = checkpoint.tensor(name).unwrap();
            prop_assert_eq!(tensor.dtype().to_string(), expected.dtype().to_string());
            prop_assert_eq!(tensor.shape(), expected.shape());
            prop_assert_eq!(bytes_of(&checkpoint, name), expected.data());
        }
    }
}
