//! `hcq run`, `hcq inspect` and `hcq bench flops`. The kernels are in tests/data/launches/src.

#[path = "common/command.rs"]
mod command;
mod common;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use command::{Command, Run, hcq};
use common::{PATIENCE, assert_mentions};
use serde_json::{Value, json};
use tempfile::TempDir;

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data");

/// A working folder that holds `k.hsaco` and `bare.o`.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("k.hsaco", &fs::read(format!("{DATA}/launches/linked.hsaco")).unwrap());
        folder.write("bare.o", &fs::read(format!("{DATA}/launches/bare.o")).unwrap());
        folder
    }

    fn hcq(&self, words: &str) -> Command {
        let mut command = hcq(words);
        // This is less than the default `--timeout`, which no failure may wait for.
        command.current_dir(&self.0).timeout(PATIENCE);
        command
    }

    /// With one group of one work-item, unless `words` say otherwise.
    fn run(&self, words: &str) -> Command {
        let mut command = self.hcq(&format!("run {words} --device sim:0"));
        for flag in ["--groups", "--local"].into_iter().filter(|flag| !words.contains(flag)) {
            command.args([flag, "1"]);
        }
        command
    }

    fn write(&self, name: &str, bytes: &[u8]) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    fn read<T: bytemuck::Pod>(&self, name: impl AsRef<OsStr>) -> Vec<T> {
        bytemuck::pod_collect_to_vec(&fs::read(self.0.path().join(name.as_ref())).unwrap())
    }

    fn has(&self, name: &str) -> bool {
        self.0.path().join(name).exists()
    }

    /// Overwrites every `from` in `k.hsaco`.
    fn rename_symbol(&self, from: &[u8; 5], to: &[u8; 5]) {
        let mut bytes = self.read::<u8>("k.hsaco");
        while let Some(at) = bytes.windows(from.len()).position(|window| window == from) {
            bytes[at..][..to.len()].copy_from_slice(to);
        }
        self.write("k.hsaco", &bytes);
    }
}

/// Checks the exit status and that the output mentions each part, and returns that output.
#[track_caller]
fn expect(command: &mut Command, status: i32, parts: &[&str]) -> String {
    let run = Run::of(command).ended_with(status);
    let text = if status == 0 { run.out } else { run.err };
    assert_mentions(&text, parts);
    text
}

#[track_caller]
fn report(command: &mut Command) -> Value {
    serde_json::from_str(&expect(command.arg("--json"), 0, &[])).unwrap()
}

#[test]
fn a_run_reports_its_time_and_that_it_is_virtual() {
    let folder = Folder::new();
    let words = "k.hsaco second --groups 3 --local 4,2 --arg out:32:out --arg u32:7 --repeat 3";
    expect(&mut folder.run(words), 0, &["sim:0: virtual", "GPU time", "3 runs", "32 B"]);
    let report = report(&mut folder.run(words));
    assert_eq!((&report["device"], &report["virtual"]), (&json!("sim:0"), &json!(true)));
    assert_eq!((&report["groups"], &report["local"]), (&json!([3, 1, 1]), &json!([4, 2, 1])));
    let times = ["min", "median", "max"].map(|key| report["gpu_time"][key].as_u64().unwrap());
    assert!(times[0] > 0 && times.is_sorted(), "{report}");
    assert_eq!(report["outputs"], json!([{ "path": "out", "bytes": 32 }]));
    assert_eq!(folder.read::<u32>("out"), [7; 8]);
}

#[test]
fn values_of_every_width_arrive() {
    let folder = Folder::new();
    let pair = "f8ffffffffffffff_09_00000000000000";
    folder.write("pair", &[(-8i64).to_le_bytes(), [9, 0, 0, 0, 0, 0, 0, 0]].concat());
    for pair in [pair, "@pair"] {
        let numbers = "i8:-1 u16:0xffff f16:1.5 i32:-4 i64:-5000000000 f32:.25 f64:0.1 f32:6,0,0,7";
        let words = format!("k.hsaco echo --arg out:88:out {numbers} bytes:{pair}");
        expect(&mut folder.run(&words), 0, &[]);
        let expected = [-1.0, 65535.0, 1.5, -4.0, -5e9, 0.25, 0.1, 6.0, 7.0, -8.0, 9.0];
        assert_eq!(folder.read::<f64>("out"), expected);
    }
}

#[test]
fn local_pointers_get_aligned_lds_of_their_own() {
    let folder = Folder::new();
    let locals = |rest| folder.run(&format!("k.hsaco locals --local 25 --arg out:108:out {rest}"));
    for (rest, offsets) in [
        ("local:25 local:400", [100, 128]),
        ("local:25 local:400 --lds 1K", [1124, 1152]),
        ("u32:100 u32:256 --lds 1K", [100, 256]),
    ] {
        expect(&mut locals(rest), 0, &[]);
        let sums = (0..25).rev().map(|i| i * 1_001_001);
        assert_eq!(folder.read::<u32>("out"), Vec::from_iter(sums.chain(offsets)), "{rest}");
    }
    expect(&mut locals("local:25 local:64K"), 1, &["at most 65536"]);
    expect(&mut locals("local:0xffffffff local:1"), 2, &["not a size"]);
    expect(&mut locals("local:4294967295 local:1"), 1, &["at most 65536"]);
    expect(&mut locals("in:k.hsaco local:400"), 1, &["argument 2", "local:BYTES"]);
    expect(&mut folder.run("k.hsaco recurse --arg out:4:out local:4"), 1, &["not a __local"]);
}

#[test]
fn every_repeat_starts_from_the_same_buffers_and_globals() {
    let folder = Folder::new();
    folder.write("input", &10u32.to_le_bytes());
    for repeat in [1, 4] {
        folder.write("state", &100u32.to_le_bytes());
        let args = "in:input inout:state:state out:4:out";
        expect(&mut folder.run(&format!("k.hsaco count --arg {args} --repeat {repeat}")), 0, &[]);
        assert_eq!(["input", "state", "out"].map(|name| folder.read::<u32>(name)[0]), [10, 111, 6]);
    }
}

#[test]
fn f29_the_constructors_of_every_unit_run_once_before_each_launch() {
    let (folder, object) = (Folder::new(), format!("{DATA}/code-objects/constructed.hipfb"));
    folder.write("constructed", &fs::read(object).unwrap());
    for (kernel, table) in [("read1", [10, 11, 12]), ("read2", [20, 21, 22])] {
        let words = format!("constructed {kernel} --arg out:12:out --repeat 2");
        assert_eq!(report(&mut folder.run(&words))["warnings"], json!([]));
        assert_eq!(folder.read::<u32>("out"), table);
    }
    expect(&mut folder.hcq("inspect constructed"), 0, &["runs the program's constructors"]);
}

#[test]
fn file_names_may_hold_anything() {
    let folder = Folder::new();
    folder.write("in: put", &[1, 0, 0, 0]);
    let mut command = folder.run("k.hsaco count");
    command.args(["--arg", "in:in: put", "inout:in: put:re:sult"]);
    expect(command.arg(OsStr::from_bytes(b"out:4:\xff:\x1b")), 0, &["\\xFF:\\u{1b}"]);
    assert_eq!(folder.read::<u32>("re:sult"), [3]);
    assert_eq!(folder.read::<u32>(OsStr::from_bytes(b"\xff:\x1b")), [6]);

    folder.write("in: put:re", &[]);
    expect(&mut command, 2, &["more than one of its colons"]);
}

#[test]
fn buffers_may_be_empty_or_large() {
    let folder = Folder::new();
    folder.write("empty", &[]);
    folder.write("result", b"old");
    let words = "bare.o sized --arg out:33554435:large inout:empty:result out:0:none";
    assert_eq!(report(&mut folder.run(words))["warnings"], json!([]));
    assert_eq!((folder.read::<u8>("result"), folder.read::<u8>("none")), (vec![], vec![]));
    let large = folder.read::<u8>("large");
    assert!(large[..8] != [0; 8] && large[16..] == vec![0; 33_554_435 - 16]);
    expect(&mut folder.run("k.hsaco first --arg out:1T:huge"), 1, &["out of memory"]);
}

#[test]
fn results_go_through_links_and_to_devices() {
    let folder = Folder::new();
    std::os::unix::fs::symlink("target", folder.0.path().join("link")).unwrap();
    for _target_exists in [false, true] {
        let words = "k.hsaco count --arg out:4:/dev/null out:4:/dev/null out:4:link";
        expect(&mut folder.run(words), 0, &[]);
        assert_eq!(folder.read::<u32>("target"), [6]);
        assert!(folder.0.path().join("link").is_symlink());
        let words = "k.hsaco count --arg out:4:other out:4:link out:4:./target";
        expect(&mut folder.run(words), 2, &["two buffers are saved to"]);
    }
}

#[test]
fn a_result_that_cannot_be_written_is_found_before_the_launch() {
    let folder = Folder::new();
    for path in ["missing/out", ".", "k.hsaco/out", "new/"] {
        expect(&mut folder.run(&format!("k.hsaco forever --arg out:4:{path}")), 1, &[path]);
    }
}

#[test]
fn a_failed_run_changes_no_file() {
    let folder = Folder::new();
    folder.write("old", b"precious");
    for (words, cause) in [
        ("count --arg out:4:old out:4:new u64:0", "page fault"),
        ("count --arg out:4:old out:4:new out:4:/dev/full", "No space left"),
        ("count --arg out:4:old out:4:new in:missing", "cannot read \"missing\""),
        ("count --arg inout:old:old out:4:new", "takes 3 arguments, not 2"),
    ] {
        expect(&mut folder.run(&format!("k.hsaco {words}")), 1, &[cause]);
        assert!(folder.read::<u8>("old") == b"precious" && !folder.has("new"), "{words}");
    }
}

#[test]
fn a_kernel_that_goes_wrong_ends_the_run_at_once_with_its_place() {
    let folder = Folder::new();
    for (words, parts) in [
        ("k.hsaco first --arg u64:0x1000", &["0x1000", "global_store_b32", "lane 0"][..]),
        ("k.hsaco fail --arg out:4:out", &["trapped"]),
        ("bare.o illegal", &["illegal instruction 0xbfff0000"]),
        ("k.hsaco recurse --arg out:4:out u32:100", &["scratch"]),
    ] {
        let parts = [parts, &["kernel at 0x", "pc 0x", "wave 0"]].concat();
        expect(&mut folder.run(words), 1, &parts);
    }
    expect(&mut folder.run("k.hsaco recurse --arg out:4:out u32:100 --stack 32K"), 0, &[]);
    assert_eq!(folder.read::<u32>("out"), [5050]);
}

#[test]
fn strict_finds_a_missing_barrier_and_unwritten_lds_but_passes_their_correct_twins() {
    let folder = Folder::new();
    for file in ["lds.hsaco", "lds-wave64.hsaco"] {
        folder.write(file, &fs::read(format!("{DATA}/launches/{file}")).unwrap());
        for (kernel, parts) in
            [("reverse", ["W3", "no barrier"]), ("histogram", ["W5", "no wave had written"])]
        {
            let run =
                |rest| folder.run(&format!("{file} {kernel} --local 128 --arg out:512:out {rest}"));
            expect(&mut run("u32:1 --strict"), 1, &parts);
            for fine in ["u32:0 --strict", "u32:1"] {
                assert_eq!(report(&mut run(fine))["warnings"], json!([]));
            }
        }
    }
}

#[test]
fn an_endless_kernel_times_out() {
    let folder = Folder::new();
    let mut command = folder.run("k.hsaco forever --arg out:4:out --timeout 0.2 --json");
    let error = Run::of(&mut command).ended_with(1).json()["error"].to_string();
    assert_mentions(&error, &["200ms", "--timeout"]);
    assert!(!folder.has("out"));
}

#[test]
fn writing_past_a_buffer_is_pointed_out() {
    let report = report(&mut Folder::new().run("k.hsaco first --local 9 --arg out:32:out"));
    assert_eq!(report["warnings"], json!(["the kernel wrote past the 32 bytes of argument 1"]));
}

#[test]
fn under_the_guard_reaching_past_a_buffer_is_an_error() {
    let folder = Folder::new();
    let run = |words: &str, setting, status, parts: &[&str]| {
        expect(folder.run(words).env("HCQ_GUARD", setting), status, parts);
    };
    run("k.hsaco first --local 9 --arg out:32:out", "1", 1, &[r#""argument 1" was overrun"#]);
    assert!(!folder.has("out"));
    run("k.hsaco first --local 8 --arg out:32:out", "1", 0, &[]);
    run("k.hsaco first --local 8 --arg out:32:out", "yes", 1, &["HCQ_GUARD", "0 or 1"]);

    folder.write("suite.hsaco", common::SUITE);
    folder.write("short", &[0; 512]);
    let read =
        |items| format!("suite.hsaco add_one --local {items} --arg out:1024:out --arg in:short");
    run(&read(128), "1", 0, &[]);
    run(&read(129), "1", 1, &[r#"past the end of the buffer "argument 2""#]);
}

#[test]
fn wrong_usage_and_failure_have_their_own_statuses() {
    let folder = Folder::new();
    folder.write("source.cl", b"kernel void first() {}\n");
    for (words, status, cause) in [
        ("k.hsaco first --groups 0", 2, "from 1 to"),
        ("k.hsaco first --groups 4,,1", 2, "from 1 to"),
        ("k.hsaco first --local 1,1,1,1", 2, "three axes"),
        ("k.hsaco first --repeat 0", 2, "--repeat"),
        ("k.hsaco first --timeout nan", 2, "seconds"),
        ("k.hsaco first --arg u8:256", 2, "out of range"),
        ("k.hsaco first --arg u32:0", 1, "8 bytes, not 4"),
        ("k.hsaco first --local 512 --arg u64:0", 1, "1 to 256"),
        ("k.hsaco third", 1, "first, forever"),
        ("source.cl first", 1, "text"),
        ("k.hsaco first --arg in:/dev/zero", 1, "does not end"),
        ("missing first", 1, "cannot read"),
    ] {
        expect(&mut folder.run(words), status, &[cause]);
    }
}

#[test]
fn inspect_lists_kernels_arguments_and_globals() {
    let folder = Folder::new();
    let parts = ["gfx1100", "kernel second", "exactly 4,2,1", "uint value", "dynamic stack"];
    expect(&mut folder.hcq("inspect k.hsaco"), 0, &parts);
    expect(&mut folder.hcq("inspect bare.o"), 0, &["unlinked", "no metadata"]);

    let object = report(&mut folder.hcq("inspect k.hsaco"))["objects"][0].take();
    let named = |key: &str, name: &str| {
        object[key].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()
    };
    assert_eq!(named("globals", "history")["bytes"], 16);
    assert_eq!(named("kernels", "locals")["lds_bytes"], 100);
    assert_eq!(
        named("kernels", "locals")["args"][2],
        json!({ "name": "vectors", "type": "uint4*", "kind": "local", "offset": 12, "bytes": 4 })
    );
}

#[test]
fn inspect_shows_other_targets_and_what_cannot_run() {
    let folder = Folder::new();
    let inspect = |file: &str, status, parts: &[&str]| {
        expect(folder.hcq("inspect").arg(format!("{DATA}/{file}")), status, parts)
    };
    inspect("launches/other-chips.hipfb", 0, &["compressed", "gfx1030: code", "gfx1201: code"]);
    inspect("code-objects/host.so", 0, &["host binary", "gfx1100, unit 1"]);
    inspect("code-objects/caller.o", 0, &["problem", "helper"]);
    inspect("code-objects/callee.bc", 1, &["bitcode"]);
}

#[test]
fn control_characters_in_names_are_escaped() {
    let folder = Folder::new();
    folder.rename_symbol(b"first", b"\x1b[2J\n");
    folder.rename_symbol(b"depth", b"\x1b[1m\r");
    for (mut command, status) in [
        (folder.hcq("inspect k.hsaco"), 0),
        (folder.run("k.hsaco absent"), 1),
        (folder.run("k.hsaco recurse"), 1),
    ] {
        assert!(!expect(&mut command, status, &["\\u{1b}["]).contains(['\x1b', '\r']));
    }
}

#[test]
fn bench_flops_verifies_four_loops() {
    let report = report(&mut Folder::new().hcq("bench flops --device sim:0 --iters 2"));
    let rows = report["results"].as_array().unwrap();
    assert_eq!((rows.len(), &report["virtual"]), (4, &json!(true)));
    for row in rows {
        assert_eq!((&row["verified"], &row["unit"]), (&json!(true), &json!("GFLOPS")));
        assert!(["median", "peak_share"].iter().all(|key| row[key].as_f64().unwrap() > 0.0));
    }
}

#[test]
fn f28_a_triton_kernel_prints_and_asserts() {
    let folder = Folder::new();
    for chip in ["gfx1100", "gfx1201"] {
        folder.write("t.hsaco", &fs::read(format!("{DATA}/printing/triton-{chip}.hsaco")).unwrap());
        let show = |limit: u32| {
            let mut command = folder
                .run(&format!("t.hsaco show --local 32 --strict --arg i32:{limit} u64:0 u64:0"));
            command.env("HCQ_SIM", format!("chip={chip}"));
            command
        };
        let last_line = "pid (0, 0, 0) idx (31) half: 15.500000\n";
        expect(&mut show(32), 0, &[last_line]);
        let report = report(&mut show(32));
        let printed = report["printed"].as_str().unwrap();
        assert!(printed.ends_with(last_line) && printed.lines().count() == 32, "{printed}");
        expect(&mut show(31), 1, &["device assertion failed: 'past the limit'"]);
        expect(&mut folder.hcq("inspect t.hsaco"), 0, &["asks for a hostcall buffer"]);
    }
}
