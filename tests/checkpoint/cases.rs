//! The files of tests/data/checkpoint-cases, which the Python libraries wrote.

use std::fs;
use std::path::{Path, PathBuf};

use hcq::checkpoint::Checkpoint;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::support::{Folder, bytes_of, open};
use crate::writers::pickle;

pub fn folder(case: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/checkpoint-cases").join(case)
}

/// The tensors in the form of expected.json.
fn summary(checkpoint: &Checkpoint) -> Map<String, Value> {
    let describe = |tensor: &hcq::checkpoint::TensorInfo| {
        let digest = Sha256::digest(bytes_of(checkpoint, tensor.name()));
        let sha256: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
        let (dtype, shape) = (tensor.dtype().to_string(), tensor.shape());
        (tensor.name().into(), json!({ "dtype": dtype, "shape": shape, "sha256": sha256 }))
    };
    checkpoint.tensors().iter().map(describe).collect()
}

fn check(folder: &Path) {
    let expected: Value =
        serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap()).unwrap();
    let opened = Checkpoint::open(folder.join(expected["load"].as_str().unwrap()));
    if let Some(words) = expected["error_mentions_one_of"].as_array() {
        let Err(hcq::Error::Checkpoint(error)) = opened else { panic!("{folder:?}: {opened:?}") };
        // Without the path, which has the case's name in it.
        let cause = error.cause.to_string().to_lowercase();
        let mentions = |word: &Value| cause.contains(&word.as_str().unwrap().to_lowercase());
        assert!(words.iter().any(mentions), "{error}");
        return;
    }
    let checkpoint = opened.unwrap_or_else(|error| panic!("{error}"));
    let (found, tensors) = (summary(&checkpoint), expected["tensors"].as_object().unwrap());
    for name in found.keys().chain(tensors.keys()) {
        assert_eq!(found.get(name), tensors.get(name), "{name} of {folder:?}");
    }
    let mut skipped: Vec<_> = checkpoint.skipped().iter().map(|one| one.name.as_str()).collect();
    skipped.sort_unstable();
    assert_eq!(json!(skipped), *expected.get("skipped").unwrap_or(&json!([])), "{folder:?}");
    for one in checkpoint.skipped() {
        assert!(one.reason.contains("; save "), "{one:?} has no remedy");
    }
}

#[test]
fn every_case_gives_what_python_gives() {
    let entries = fs::read_dir(folder("")).unwrap().map(|entry| entry.unwrap().path());
    let cases: Vec<_> = entries.filter(|path| path.join("expected.json").exists()).collect();
    assert!(cases.len() >= 10);
    cases.iter().for_each(|case| check(case));
}

#[test]
fn f18_the_index_decides_between_copies_of_a_tensor() {
    check(&folder("sharded-stale-duplicate"));
    let stale = open(&folder("sharded-stale-duplicate/model-00002-of-00002.safetensors"));
    assert_ne!(
        bytes_of(&stale, "embed"),
        bytes_of(&open(&folder("sharded-stale-duplicate")), "embed")
    );
}

#[test]
fn f19_empty_and_scalar_tensors_have_their_shapes() {
    let checkpoint = open(&folder("empty-and-scalar"));
    let form =
        |name| checkpoint.tensor(name).map(|one| (one.shape().to_vec(), one.bytes())).unwrap();
    assert_eq!(["a", "c", "d"].map(form), [(vec![0], 0), (vec![4, 0], 0), (vec![], 4)]);
}

#[test]
fn f20_shared_tensors_have_one_extent_and_views_have_none() {
    check(&folder("pth-strided"));
    let checkpoint = open(&folder("pth-strided"));
    let extent = |name| checkpoint.tensor(name).unwrap().extent();
    assert!(extent("base").is_some() && extent("base") == extent("tied"));
    assert_eq!(["transposed", "sliced", "channels_last"].map(extent), [None; 3]);
}

#[test]
fn what_is_left_out_is_named_with_its_reason() {
    let skipped = |case| {
        let checkpoint = open(&folder(case));
        let lines = checkpoint.skipped().iter().map(|one| format!("{}: {}", one.name, one.reason));
        lines.collect::<Vec<_>>()
    };
    let exotic = skipped("pth-exotic");
    let starts = ["sparse: it is sparse", "quantized: it is quantized", "meta: it is a meta"];
    assert_eq!(exotic.len(), starts.len());
    assert!(exotic.iter().zip(starts).all(|(line, start)| line.starts_with(start)), "{exotic:?}");
    let lines = [skipped("pth-strays"), skipped("pth-numpy-protocol-5")].concat();
    for start in [
        "object: its tensors are inside an object of argparse.Namespace",
        "storage: it is a bare storage",
        "net.0.stride: it is an attribute",
        "text: it is a NumPy array of `U2`",
        "objects: it is a NumPy array of `O8`",
    ] {
        assert!(lines.iter().any(|line| line.starts_with(start)), "{start} is not in {lines:#?}");
    }
}

#[test]
fn f32_a_module_loads_whatever_lies_beside_it_and_takes_no_other_tensors_name() {
    check(&folder("pth-module-beside-optimizer"));
    let checkpoint = open(&folder("pth-module-beside-optimizer"));
    let dtype = |name| checkpoint.tensor(name).unwrap().dtype().name();
    let names = ["ema.0.weight", "optimizer.state.0.momentum_buffer", "ema.2.bias"];
    assert_eq!(names.map(dtype), ["F32", "F32", "F16"]);
}

#[test]
fn f35_all_data_is_loaded_or_named() {
    let cases = ["numpy-protocol-2", "numpy-protocol-4", "numpy-protocol-5", "strays", "traced"];
    cases.into_iter().for_each(|case| check(&folder(&format!("pth-{case}"))));
}

#[test]
fn x18_the_dtypes_of_pytorch_2_16_load() {
    check(&folder("pth-new-dtypes"));
}

#[test]
fn x19_any_flipped_byte_of_a_stored_entry_is_found_by_verifying() {
    let (scratch, whole) = (Folder::new(), folder("pth-strided/pytorch_model.bin"));
    let (checkpoint, bytes) = (open(&whole), fs::read(&whole).unwrap());
    let verified = checkpoint.verify().unwrap();
    assert!(verified.checked_bytes > 480 && verified.unchecked_bytes == 0, "{verified:?}");
    let find = |text: &[u8]| bytes.windows(text.len()).position(|at| at == text).unwrap();
    let base = checkpoint.tensor("base").unwrap().extent().unwrap().offset as usize;
    let view_only = find(&bytes_of(&checkpoint, "channels_last")[..2]);
    let data = (base..base + 240).map(|at| (at, "data/0`, which holds `base`"));
    for (at, entry) in
        data.chain([(view_only, "holds `channels_last`"), (find(b"tied"), "data.pkl`")])
    {
        let mut damaged = bytes.clone();
        damaged[at] ^= 1;
        let error = open(&scratch.write("flipped", damaged)).verify().unwrap_err().to_string();
        assert!(error.contains(entry) && error.contains("wrong checksum"), "{at}: {error}");
    }
}

#[test]
fn x19_what_has_no_checksum_is_counted_and_not_called_right() {
    let checked =
        |path: &Path| open(path).verify().map(|it| (it.checked_bytes > 0, it.unchecked_bytes > 0));
    for case in ["every-dtype", "pth-legacy-module"] {
        assert_eq!(checked(&folder(case)).unwrap(), (false, true));
    }
    for case in ["pth-deflated", "pth-big-endian", "pth-sharded", "pth-torchscript"] {
        assert_eq!(checked(&folder(case)).unwrap(), (true, false));
    }
    let scratch = Folder::new();
    assert_eq!(checked(&scratch.pytorch(&pickle::bytes(0, 3), &[b"abc"])).unwrap(), (false, true));
}

#[test]
fn a_read_outside_a_tensor_or_of_a_foreign_one_is_refused() {
    let [one, other] = ["misaligned"; 2].map(|case| open(&folder(case)));
    let flags = one.tensor("flags").unwrap();
    one.read(&flags.clone(), 3, &mut []).unwrap();
    for offset in [2, usize::MAX] {
        let error = one.read(flags, offset, &mut [0; 2]).unwrap_err();
        assert!(error.to_string().contains("which has 3"), "{error}");
    }
    assert!(other.read(flags, 0, &mut [0]).unwrap_err().to_string().contains("another checkpoint"));
}
