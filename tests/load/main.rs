//! Checkpoints on the virtual GPU, through the library and through `hcq checkpoint load`.

mod changes;
#[path = "../common/command.rs"]
mod command;
#[path = "../common/mod.rs"]
mod common;
mod memory;
#[path = "../checkpoint/support.rs"]
mod support;
mod unwinding;
mod views;
#[path = "../checkpoint/writers.rs"]
mod writers;

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use command::{Run, hcq};
use common::{Rig, assert_mentions, assert_refused};
use hcq::Error;
use hcq::checkpoint::{Checkpoint, LoadOptions, Progress, Tensors};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Map, Value, json};
use tempfile::NamedTempFile;

const MIB: usize = 1 << 20;

fn case(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/checkpoint-cases").join(name)
}

/// A safetensors file of byte tensors called `t0`, `t1` and so on. Its data is a hole at first.
struct Model {
    file: NamedTempFile,
    /// Where each tensor starts in the file, and its length.
    extents: Vec<(u64, usize)>,
}

impl Model {
    fn sparse(lengths: &[usize], header_padding: usize) -> Self {
        let (mut header, mut extents, mut end) = (Map::new(), Vec::new(), 0);
        for (index, &len) in lengths.iter().enumerate() {
            let entry = json!({ "dtype": "U8", "shape": [len], "data_offsets": [end, end + len] });
            header.insert(format!("t{index}"), entry);
            extents.push((end as u64, len));
            end += len;
        }
        let header = Value::Object(header).to_string() + &" ".repeat(header_padding);
        let start = [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat();
        extents.iter_mut().for_each(|(offset, _)| *offset += start.len() as u64);
        let file = NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        file.as_file().write_all_at(&start, 0).unwrap();
        file.as_file().set_len((start.len() + end) as u64).unwrap();
        Self { file, extents }
    }

    fn new(lengths: &[usize], header_padding: usize) -> Self {
        let model = Self::sparse(lengths, header_padding);
        (0..lengths.len()).for_each(|index| model.fill(index));
        model
    }

    fn bytes(&self, index: usize) -> Vec<u8> {
        let (offset, len) = self.extents[index];
        (offset..).take(len).map(|at| (at.wrapping_mul(0x9E37_79B1) >> 24) as u8 | 1).collect()
    }

    fn fill(&self, index: usize) {
        self.file.as_file().write_all_at(&self.bytes(index), self.extents[index].0).unwrap();
    }

    fn open(&self) -> Checkpoint {
        Checkpoint::open(self.file.path()).unwrap()
    }

    /// Loads those tensors, and checks that exactly they arrive.
    fn load(&self, rig: &Rig, indices: &[usize]) -> Tensors {
        let names: Vec<String> = indices.iter().map(|index| format!("t{index}")).collect();
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        let loaded = self.open().load_with(&rig.gpu, LoadOptions::default().only(&names)).unwrap();
        assert_eq!(loaded.all().len(), indices.len());
        for (&index, name) in indices.iter().zip(names) {
            let buffer = loaded.get(name).unwrap().buffer();
            assert!(buffer.address().is_multiple_of(256), "{name}");
            assert!(buffer.to_vec::<u8>().unwrap() == self.bytes(index), "{name}");
        }
        loaded
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 40,
        rng_seed: RngSeed::Fixed(15),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn f15_any_choice_of_packed_tensors_arrives_aligned(
        tensors in prop::collection::vec(
            (prop_oneof![4 => 0..600usize, 4 => 0..70_000usize, 1 => 0..2 * MIB], prop::bool::weighted(0.7)),
            0..30,
        ),
        header_padding in 0..5000usize,
        cold: bool,
    ) {
        let (lengths, chosen): (Vec<_>, Vec<_>) = tensors.into_iter().unzip();
        let model = Model::new(&lengths, header_padding);
        if cold {
            hcq::internal::page_cache::evict(model.file.as_file()).unwrap();
        }
        let chosen: Vec<_> = (0..lengths.len()).filter(|&index| chosen[index]).collect();
        let report = model.load(&Rig::new("gpus=1"), &chosen).report();
        let bytes: usize = chosen.iter().map(|&index| lengths[index]).sum();
        prop_assert_eq!([report.wanted_bytes, report.read_bytes()], [bytes as u64; 2]);
    }
}

#[test]
fn f17_tensors_across_2_and_4_gib_and_at_the_end_of_5_arrive() {
    const GIB: usize = 1 << 30;
    let lengths = [2 * GIB - MIB, 2 * MIB, 2 * GIB - 2 * MIB, 2 * MIB, GIB - MIB, 3];
    let (model, markers) = (Model::sparse(&lengths, 0), [1, 3, 5]);
    markers.into_iter().for_each(|index| model.fill(index));
    model.load(&Rig::new(""), &markers);
}

#[test]
fn f19_empty_tensors_send_nothing() {
    let rig = Rig::new("");
    Model::new(&[0, 0], 0).load(&rig, &[0, 1]);
    assert_eq!(rig.machine.counters().live_queues, 0);
    Model::new(&[0, 1, 0], 0).load(&rig, &[0, 1, 2]);
}

#[test]
fn f21_a_file_that_has_shrunk_is_refused_before_any_copy() {
    let (rig, model) = (Rig::new(""), Model::new(&[3 * MIB, 100], 0));
    let checkpoint = model.open();
    model.file.as_file().set_len(model.extents[1].0 + 99).unwrap();
    let name = model.file.path().to_str().unwrap();
    assert_refused(checkpoint.load(&rig.gpu), &[name, "truncated"]);
    assert_eq!(rig.machine.counters().live_queues, 0);
}

/// This thread's, so far.
fn read_calls() -> Option<u64> {
    let io = fs::read_to_string("/proc/thread-self/io").ok()?;
    io.lines().find_map(|line| line.strip_prefix("syscr: ")?.parse().ok())
}

#[test]
fn a_watcher_adds_up_loads_and_each_keeps_its_own_report() {
    let (rig, model) = (Rig::new(""), Model::new(&[1000], 0));
    let (checkpoint, progress) = (model.open(), Progress::default());
    for total in [1000, 2000] {
        let loaded = checkpoint.load_with(&rig.gpu, LoadOptions::default().progress(&progress));
        let counts = (loaded.unwrap().report().read_bytes(), progress.report().read_bytes());
        assert_eq!(counts, (1000, total));
    }
}

#[test]
fn many_small_tensors_take_few_reads_and_one_allocation() {
    // Little enough for one thread.
    let (rig, model) = (Rig::new(""), Model::new(&[201; 4000], 0));
    let (checkpoint, progress) = (model.open(), Progress::default());
    let _first = checkpoint.load(&rig.gpu).unwrap();
    let (reads, allocations) = (read_calls(), rig.machine.counters().live_allocations);
    let loaded =
        checkpoint.load_with(&rig.gpu, LoadOptions::default().progress(&progress)).unwrap();
    let (before, after) = reads.zip(read_calls()).expect("Linux counts each thread's reads");
    assert!(after - before < 40, "{before} to {after}");
    assert_eq!(rig.machine.counters().live_allocations, allocations + 1);
    assert_eq!(progress.report().read_bytes(), 201 * 4000);
    assert_eq!(loaded.all()[3999].buffer().to_vec::<u8>().unwrap(), model.bytes(3999));
}

#[test]
fn f20_only_tensors_of_the_very_same_bytes_share_memory() {
    let (rig, mut shared) = (Rig::new(""), 0);
    for path in ["pth-state-dict", "pth-strided", "pth-training-checkpoint"].map(case) {
        let checkpoint = Checkpoint::open(path).unwrap();
        let loaded = checkpoint.load(&rig.gpu).unwrap();
        let pairs = checkpoint.tensors().iter().zip(loaded.all());
        let all: Vec<_> = pairs.filter(|(info, _)| info.bytes() > 0).collect();
        for (index, (a, on_device)) in all.iter().enumerate() {
            for (b, other) in &all[..index] {
                let same =
                    a.extent().is_some() && (a.extent(), a.bytes()) == (b.extent(), b.bytes());
                assert_eq!(on_device.buffer().address() == other.buffer().address(), same);
                shared += usize::from(same);
            }
        }
    }
    assert!(shared > 0);
}

#[test]
fn what_cannot_be_loaded_is_refused_before_any_copy() {
    let (rig, model) = (Rig::new("vram=64M"), Model::sparse(&[10, 65 * MIB], 0));
    assert!(matches!(model.open().load(&rig.gpu), Err(Error::OutOfMemory { .. })));
    let unknown = LoadOptions::default().only(&["t0", "t\n2"]);
    assert_refused(model.open().load_with(&rig.gpu, unknown), &["no tensor", "t\\n2"]);
    assert_eq!(rig.machine.counters().live_queues, 0);
}

/// Whether it succeeded, and what it printed.
fn load_command(spec: &str, path: &Path, options: &[&str]) -> (bool, String) {
    let mut command = hcq("checkpoint load --device sim:0");
    let run = Run::of(command.arg(path).args(options).env("HCQ_SIM", spec));
    (run.status.success(), run.out)
}

#[test]
fn every_case_reads_back_from_the_device_as_python_has_it() {
    let folders = fs::read_dir(case("")).unwrap().map(|entry| entry.unwrap().path());
    let folders: Vec<_> = folders.filter(|folder| folder.join("expected.json").exists()).collect();
    assert!(folders.len() >= 10);
    for folder in folders {
        let expected = File::open(folder.join("expected.json")).unwrap();
        let expected: Value = serde_json::from_reader(expected).unwrap();
        let path = folder.join(expected["load"].as_str().unwrap());
        let (succeeded, printed) = load_command("", &path, &["--sha256", "--json"]);
        let report: Value = serde_json::from_str(&printed).unwrap();
        assert_eq!(report["tensors"], expected["tensors"], "{folder:?}");
        assert_eq!(succeeded, expected["tensors"].is_object(), "{folder:?}");
        assert_eq!(report["virtual"] == true, succeeded);
    }
}

#[test]
fn the_command_tells_the_route_and_why_a_model_does_not_fit() {
    let model = Model::sparse(&[1000, 65 * MIB], 0);
    model.fill(0);
    let (succeeded, printed) = load_command("", model.file.path(), &["--only", "t0", "--repeat=2"]);
    assert!(succeeded && printed.matches("1 tensor, 1.00 kB in").count() == 2, "{printed}");
    assert_mentions(&printed, &["not hardware", "1.00 kB from the page cache"]);
    let (succeeded, printed) = load_command("vram=64M", model.file.path(), &["--json"]);
    assert!(!succeeded);
    assert_mentions(&printed, &["out of memory", "68158464 bytes", "bytes free"]);
}

#[test]
fn f34_the_commands_say_what_they_took_and_what_they_passed_over() {
    let folder = support::Folder::new();
    let taken = folder.write("model.safetensors", writers::byte_tensors(&[("w", b"old")]));
    folder.write("model-1-of-1.safetensors", writers::byte_tensors(&[("w", b"new")]));
    let index = r#"{"weight_map": {"w": "model-1-of-1.safetensors"}}"#;
    let index = folder.write("model.safetensors.index.json", index);
    let [taken, index] = [&taken, &index].map(|path| path.to_str().unwrap());
    for line in ["checkpoint list", "checkpoint load --device sim:0"] {
        let text = Run::of(hcq(line).arg(folder.root())).ended_with(0);
        assert_mentions(
            &text.out,
            &[&format!("took {taken}\n"), &format!("passed over {index}: ")],
        );
        assert_mentions(&text.err, &["warning", index]);
        let report = Run::of(hcq(line).arg(folder.root()).arg("--json")).json();
        assert_eq!([&report["taken"], &report["files"]], [&json!([taken]); 2]);
        let passed_over = &report["passed_over"][0];
        assert_eq!(
            (&passed_over["files"], &passed_over["conflict"]),
            (&json!([index]), &json!(true))
        );
    }
}

#[test]
fn x19_the_commands_check_stored_entries_when_asked() {
    let (folder, whole) = (support::Folder::new(), case("pth-bare-tensor/tensor.pt"));
    let mut bytes = fs::read(&whole).unwrap();
    bytes[Checkpoint::open(&whole).unwrap().tensors()[0].extent().unwrap().offset as usize] ^= 1;
    let flipped = folder.write("flipped.pt", bytes);
    for line in ["checkpoint list --verify", "checkpoint load --verify --device sim:0"] {
        assert_mentions(
            &Run::of(hcq(line).arg(&whole)).clean(),
            &["match their checksums, and 0 have"],
        );
        assert_mentions(&Run::of(hcq(line).arg(&flipped)).ended_with(1).err, &["wrong checksum"]);
        let without = Run::of(hcq(line).arg(case("misaligned")).arg("--json")).ended_with(0);
        assert_eq!(without.json()["verified"]["checked_bytes"], 0);
        assert_mentions(&without.err, &["nothing was verified"]);
    }
}

#[test]
fn asking_for_a_skipped_tensor_gives_the_reason() {
    let (rig, only) = (Rig::new(""), LoadOptions::default().only(&["sparse"]));
    let loaded = Checkpoint::open(case("pth-exotic")).unwrap().load_with(&rig.gpu, only);
    assert_refused(loaded, &["`sparse` was skipped", "to_dense()"]);
}
