//! Indexes of shards, and the choice of a checkpoint in a folder.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;

use hcq::checkpoint::Checkpoint;

use crate::support::{Folder, assert_refused, bytes_of, names, open};
use crate::writers::{byte_tensors, safetensors};

const INDEX: &str = "model.safetensors.index.json";

fn index(members: &[(&str, &str)]) -> String {
    let members: Vec<_> =
        members.iter().map(|(name, shard)| format!("{name:?}: {shard:?}")).collect();
    format!("{{\n\"weight_map\": {{\n{}\n}}\n}}\n", members.join(",\n"))
}

/// Each file has one tensor, of its own name. An index names a shard of its own.
fn folder_of(files: &[&str]) -> Folder {
    let folder = Folder::new();
    for name in files {
        match name.strip_suffix(".index.json") {
            Some(stem) => {
                let shard = stem.replacen('.', "-00001-of-00001.", 1);
                folder.write(&shard, byte_tensors(&[(name, b"1")]));
                folder.write(name, index(&[(name, &shard)]))
            }
            None => folder.write(name, byte_tensors(&[(name, b"1")])),
        };
    }
    folder
}

#[test]
fn a_folder_gives_the_checkpoint_that_its_user_means() {
    // The first of each is the one.
    for files in [
        &["My Model.SAFETENSORS"][..],
        &["no extension"],
        &["model.safetensors", "pytorch_model.bin", "adapter_model.safetensors"],
        &["Model.SafeTensors", "pytorch_model.bin.index.json", "model.fp16.safetensors"],
        &["model.safetensors", INDEX],
        &[INDEX, "pytorch_model.bin", "consolidated.safetensors"],
        &[INDEX, "pytorch_model.bin.index.json", "tf_model.h5.index.json"],
        &["pytorch_model.bin", "training_args.bin", "optimizer.pt", "rng_state_0.pth"],
        &["last.ckpt", "scheduler.pt", "._last.ckpt", "best.ckpt.part", "unet/model.safetensors"],
        &["v1.5.safetensors", "v1.5.ckpt"],
        &["consolidated.safetensors.index.json", "extra.pt"],
        &["optimizer.pt"],
    ] {
        let folder = folder_of(files);
        folder.write("config.json", "{}");
        let checkpoint = open(folder.root());
        assert_eq!(names(&checkpoint), files[..1], "{files:?}");
        assert_eq!(checkpoint.taken(), [folder.path(files[0])]);
        let is_candidate =
            |name: &&&str| !["._", ".part", "/", ".h5"].iter().any(|it| name.contains(it));
        let others: BTreeSet<_> =
            files[1..].iter().filter(is_candidate).map(|&it| it.to_owned()).collect();
        let mut told = passed_over(&checkpoint);
        // Its index does not count, but `folder_of` makes this shard of safetensors.
        told.remove("tf_model-00001-of-00001.h5");
        assert_eq!(told, others);
    }
}

fn passed_over(checkpoint: &Checkpoint) -> BTreeSet<String> {
    let paths = checkpoint.passed_over().iter().flat_map(|one| &one.paths);
    paths.map(|path| path.file_name().unwrap().to_str().unwrap().into()).collect()
}

const SHARDS: [&str; 2] = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];

#[test]
fn f33_an_index_without_its_shards_gives_way_to_the_same_model() {
    let stale = index(&[("a", "model-00001-of-00004.safetensors"), ("b", "gone")]);
    for files in [&SHARDS[..], &["model.safetensors"], &["pytorch_model.bin.index.json"]] {
        let folder = folder_of(files);
        folder.write(INDEX, &stale);
        let checkpoint = open(folder.root());
        assert_eq!(names(&checkpoint), files);
        let [one] = checkpoint.passed_over() else { panic!("{:?}", checkpoint.passed_over()) };
        assert_eq!((&one.paths[..], one.is_conflict), (&[folder.path(INDEX)][..], true));
        assert!(one.reason.contains("none of the shards"), "{one:?}");
        assert_refused(&folder.path(INDEX), &[&["missing shards", "also holds"], files].concat());
    }
}

#[test]
fn f33_weights_that_are_not_used_in_place_of_a_broken_choice_are_named() {
    let broken = |files: &[&str], name: &str, bytes: &str, cause: &str| {
        let folder = folder_of(files);
        folder.write(name, bytes);
        folder.write("shards/first", byte_tensors(&[("a", b"1")]));
        assert_refused(folder.root(), &[&[cause, "also holds"], files].concat());
    };
    broken(
        &["adapter_model.safetensors"],
        INDEX,
        &index(&[("a", "gone")]),
        "missing shards: `gone`",
    );
    broken(
        &SHARDS,
        INDEX,
        &index(&[("a", "shards/first"), ("b", "gone")]),
        "missing shards: `gone`",
    );
    broken(
        &["pytorch_model.bin"],
        "model.safetensors",
        "version https://git-lfs.github.com/spec/v1",
        "LFS",
    );
    broken(&["pytorch_model.bin"], SHARDS[0], "", SHARDS[1]);
}

#[test]
fn f34_two_saves_under_one_name_are_told_as_a_conflict() {
    let conflicts = |folder: &Folder| {
        let checkpoint = open(folder.root());
        let conflicts = checkpoint.passed_over().iter().filter(|one| one.is_conflict).count();
        (passed_over(&checkpoint), conflicts)
    };
    let told = |names: &[&str], conflicts| (names.iter().map(|&it| it.into()).collect(), conflicts);
    assert_eq!(conflicts(&folder_of(&["model.safetensors", INDEX])), told(&[INDEX], 1));
    assert_eq!(
        conflicts(&folder_of(&["model.safetensors", SHARDS[0], SHARDS[1]])),
        told(&SHARDS, 1)
    );
    assert_eq!(conflicts(&folder_of(&[INDEX, SHARDS[0], SHARDS[1]])), told(&SHARDS, 1));
    assert_eq!(
        conflicts(&folder_of(&[INDEX, "pytorch_model.bin"])),
        told(&["pytorch_model.bin"], 0)
    );
    let forgetful = folder_of(&SHARDS);
    forgetful.write(INDEX, index(&[(SHARDS[0], SHARDS[0])]));
    assert_eq!(conflicts(&forgetful), told(&SHARDS[1..], 1));
}

#[test]
fn x18_a_shard_may_have_only_tensors_that_are_skipped() {
    let folder = folder_of(&["a"]);
    let header = r#"{"b":{"dtype":"F3","shape":[8],"data_offsets":[0,3]}}"#;
    folder.write("b", safetensors(header, b"???"));
    let checkpoint = open(&folder.write(INDEX, index(&[("a", "a"), ("b", "b")])));
    assert_eq!((names(&checkpoint), &*checkpoint.skipped()[0].name), (vec!["a"], "b"));
}

#[test]
fn a_folder_without_one_answer_lists_what_it_has() {
    let both = ["consolidated.00.pth", "consolidated.01.pth"];
    assert_refused(folder_of(&both).root(), &["several checkpoints", both[0], both[1]]);
    assert_refused(folder_of(&["a.safetensors", "b.pt"]).root(), &["a.safetensors", "b.pt"]);
    assert_refused(folder_of(&["unet/a.bin", "vae/a.bin"]).root(), &["`unet`, `vae`"]);
    let folder = Folder::new();
    assert_refused(folder.root(), &["an empty folder"]);
    folder.write("model-q4.gguf", "GGUF\x03\0\0\0\x01\0\0\0");
    assert_refused(folder.root(), &["no checkpoint", "model-q4.gguf"]);
}

#[test]
fn numbered_shards_need_no_index_but_must_all_be_there() {
    let shards = ["w-01-of-03.safetensors", "w-02-of-03.safetensors", "W-03-OF-03.safetensors"];
    assert_eq!(open(folder_of(&shards).root()).tensors().len(), 3);
    assert_eq!(open(folder_of(&["m-0-of-2.bin", "m-1-of-2.bin"]).root()).tensors().len(), 2);
    assert_refused(folder_of(&shards[..2]).root(), &["missing", "w-03-of-03.safetensors"]);
    let folder = folder_of(&shards);
    folder.write(shards[1], byte_tensors(&[(shards[0], b"2")]));
    assert_refused(folder.root(), &["same name"]);
}

#[test]
fn an_index_is_read_however_an_editor_saved_it() {
    let folder = Folder::new();
    folder.write("Part One.safetensors", byte_tensors(&[("größe", b"1")]));
    folder.write("more/two", byte_tensors(&[("b", b"2")]));
    let text = index(&[("größe", "./part one.SAFETENSORS"), ("b", "more\\two")]);
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let wide = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
    let forms: [Vec<u8>; 4] = [
        text.clone().into(),
        marked.clone().into(),
        wide(&marked, u16::to_le_bytes),
        wide(&marked, u16::to_be_bytes),
    ];
    for bytes in forms {
        let path = folder.write("Shards.JSON", bytes);
        for checkpoint in [open(&path), open(folder.root())] {
            assert_eq!(["größe", "b"].map(|name| bytes_of(&checkpoint, name)), [b"1", b"2"]);
        }
    }
    let latin_1: Vec<u8> = text.chars().map(|character| character as u8).collect();
    assert_refused(&folder.write("Shards.JSON", latin_1), &["`gr", "is not UTF-8"]);
}

#[test]
fn links_lead_out_of_the_folder_as_in_the_hugging_face_cache() {
    let folder = Folder::new();
    folder.write("blobs/1f", byte_tensors(&[("a", b"1")]));
    folder.write("blobs/2e", index(&[("a", "shard.safetensors")]));
    symlink("../../blobs/1f", folder.path("snapshots/main/shard.safetensors")).unwrap();
    let link = folder.path(&format!("snapshots/main/{INDEX}"));
    symlink("../../blobs/2e", &link).unwrap();
    assert_eq!(bytes_of(&open(&link), "a"), b"1");
    assert_eq!(bytes_of(&open(link.parent().unwrap()), "a"), b"1");
}

#[test]
fn f18_a_stale_copy_is_passed_over_in_any_shard() {
    let folder = Folder::new();
    folder.write("1", byte_tensors(&[("a", b"new"), ("b", b"stale")]));
    folder.write("2", byte_tensors(&[("a", b"stale"), ("b", b"new"), ("unlisted", b"?")]));
    let checkpoint = open(&folder.write(INDEX, index(&[("a", "1"), ("b", "2")])));
    assert_eq!(names(&checkpoint), ["a", "b"]);
    assert_eq!(["a", "b"].map(|name| bytes_of(&checkpoint, name)), [b"new"; 2]);
    assert_eq!(checkpoint.skipped().iter().map(|one| &one.name).collect::<Vec<_>>(), ["unlisted"]);
}

#[test]
fn an_index_that_names_the_single_file_wins_over_it() {
    let folder = folder_of(&["model.safetensors", "head.safetensors"]);
    folder.write(INDEX, index(&["model.safetensors", "head.safetensors"].map(|name| (name, name))));
    assert_eq!(open(folder.root()).tensors().len(), 2);
}

#[test]
fn a_bad_index_is_refused_with_the_cause() {
    let folder = Folder::new();
    let outside = folder.write("outside", byte_tensors(&[("a", b"1")]));
    let whole = byte_tensors(&[("a", b"1234")]);
    folder.write("model/one", &whole);
    folder.write("model/pointer", "version https://git-lfs.github.com/spec/v1\n");
    for (text, parts) in [
        (index(&[("a", "../outside")]), &["`../outside` leaves the index's folder"][..]),
        (index(&[("a", "..\\outside")]), &["leaves"]),
        (index(&[("a", outside.to_str().unwrap())]), &["leaves"]),
        (index(&[("a", "")]), &["names no file"]),
        (index(&[("a", "one"), ("b", "two"), ("c", "three")]), &["missing", "`three`, `two`"]),
        (index(&[("a", "one"), ("b", "one")]), &["places `b` in this shard", "one"]),
        (index(&[("a", "one"), ("a", "pointer")]), &["same name"]),
        (index(&[("a", "pointer")]), &["pointer\"", "LFS"]),
        (index(&[("a", INDEX)]), &["JSON in place of a shard"]),
        (index(&[]), &["empty"]),
        (index(&[("a", "one")])[..24].into(), &["truncated"]),
        (r#"{"weight_map": {"a": 1}}"#.into(), &["`a`", "string"]),
    ] {
        folder.write(&format!("model/{INDEX}"), text);
        assert_refused(&folder.path("model"), parts);
    }
}

#[test]
fn f21_a_truncated_shard_is_refused_by_name() {
    let folder = Folder::new();
    let whole = byte_tensors(&[("b", b"1234"), ("unlisted", b"5678")]);
    folder.write("first", byte_tensors(&[("a", b"1")]));
    folder.write("second", &whole[..whole.len() - 1]);
    folder.write(INDEX, index(&[("a", "first"), ("b", "second")]));
    assert_refused(folder.root(), &["second", "truncated"]);
}
