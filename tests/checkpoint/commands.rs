//! The commands for checkpoints and pages that need no device.

#[path = "../common/command.rs"]
mod command;
mod writers;

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use command::{HCQ, Run, watched};
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};
use tempfile::TempDir;

/// On a disk, where /tmp may be in memory.
fn folder() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// Standard output and standard error.
#[track_caller]
fn hcq(folder: &TempDir, line: &str, status: i32) -> (String, String) {
    let mut command = command::hcq(line);
    let run = Run::of(command.current_dir(folder).env("TMPDIR", folder.path())).ended_with(status);
    (run.out, run.err)
}

#[track_caller]
fn report(folder: &TempDir, line: &str, status: i32) -> Value {
    serde_json::from_str(&hcq(folder, &format!("{line} --json"), status).0).unwrap()
}

fn files_in(folder: &TempDir) -> usize {
    fs::read_dir(folder).unwrap().count()
}

#[test]
fn make_writes_finite_random_bf16_that_safetensors_opens() {
    let folder = folder();
    let made = report(&folder, "checkpoint make a --size 9000001 --tensors 7", 0);
    assert_eq!(made, json!({ "path": "a", "bytes": 9_000_000, "tensors": 7 }));
    let file = fs::read(folder.path().join("a")).unwrap();
    let tensors = SafeTensors::deserialize(&file).unwrap().tensors();
    assert_eq!(tensors.iter().map(|(_, one)| one.data().len()).sum::<usize>(), 9_000_000);
    let mut starts = std::collections::HashSet::new();
    for (_, tensor) in &tensors {
        assert_eq!(tensor.dtype(), Dtype::BF16);
        let mut numbers = tensor.data().as_chunks().0.iter().map(|&n| half::bf16::from_le_bytes(n));
        assert!(numbers.all(half::bf16::is_normal));
        starts.insert(&tensor.data()[..32]);
    }
    assert_eq!((starts.len(), files_in(&folder)), (7, 1));
    assert!(hcq(&folder, "checkpoint make b --size 13 --tensors 7", 2).1.contains("at least 14"));
}

#[test]
fn make_replaces_a_file_only_by_force_and_only_when_it_succeeds() {
    let folder = folder();
    let old = folder.path().join("old");
    fs::write(&old, "precious").unwrap();
    fs::set_permissions(&old, fs::Permissions::from_mode(0o640)).unwrap();
    symlink("old", folder.path().join("link")).unwrap();
    assert!(hcq(&folder, "checkpoint make old --size 1K", 1).1.contains("--force"));
    assert!(hcq(&folder, "checkpoint make old --size 9000T --force", 1).1.contains("no space"));
    assert!(
        hcq(&folder, "checkpoint make . --size 1K --force", 1).1.contains("not a regular file")
    );
    let limited = r#"trap '' XFSZ; ulimit -f 100; exec "$0" checkpoint make old --size 9M --force"#;
    let mut shell = watched(std::process::Command::new("sh"));
    let cut_off = Run::of(shell.args(["-c", limited, HCQ]).current_dir(&folder)).err;
    assert!(cut_off.contains("too large"), "{cut_off}");
    assert_eq!((fs::read(&old).unwrap(), files_in(&folder)), (b"precious".into(), 2));

    hcq(&folder, "checkpoint make link --size 1K --force", 0);
    assert_eq!(report(&folder, "checkpoint list old", 0)["bytes"], 1024);
    assert_eq!(fs::metadata(&old).unwrap().permissions().mode() & 0o777, 0o640);
    assert!(folder.path().join("link").is_symlink());
}

#[test]
fn list_escapes_names_in_text_and_keeps_them_in_json() {
    let folder = folder();
    let file = writers::byte_tensors(&[(r"a\u001b[2J\n", b"123")]);
    fs::write(folder.path().join("file"), &file).unwrap();
    let (text, _) = hcq(&folder, "checkpoint list .", 0);
    assert!(
        text.contains(r"a\u{1b}[2J\n  U8     [3]") && text.contains("1 tensor, 3 bytes"),
        "{text}"
    );
    let extent = json!({ "file": 0, "offset": file.len() - 3 });
    assert_eq!(
        report(&folder, "checkpoint list file", 0)["tensors"],
        json!({ "a\u{1b}[2J\n": { "dtype": "U8", "shape": [3], "bytes": 3, "extent": extent } })
    );

    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/checkpoint-cases");
    symlink(cases, folder.path().join("cases")).unwrap();
    assert!(hcq(&folder, "checkpoint list cases/pth-exotic", 0).1.contains("skipped `sparse`"));
    let refused = report(&folder, "checkpoint list cases/bad-lfs-pointer", 1);
    assert!(refused["error"].as_str().unwrap().contains("Git LFS"));
}

#[test]
fn evict_checks_every_file_and_says_which_stays() {
    let folder = folder();
    let write = |name: &str, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
    write("a", &writers::byte_tensors(&[("a", &[1; 100_000])]));
    write("b", &writers::byte_tensors(&[("b", &[2; 100_000])]));
    write("index", br#"{"weight_map": {"a": "a", "b": "b"}}"#);
    write("other", &[3; 100_000]);
    let open = |name| File::open(folder.path().join(name)).unwrap();
    let resident = |name| hcq::internal::page_cache::resident_bytes(&open(name)).unwrap();

    assert_eq!(report(&folder, "checkpoint evict index", 0)["evicted"], true);
    assert_eq!(["a", "b", "other"].map(resident), [0, 0, 100_000]);
    hcq(&folder, "checkpoint evict other", 0);
    assert_eq!(resident("other"), 0);

    // SAFETY: nothing changes the file.
    let mapping = unsafe { memmap2::Mmap::map(&open("b")) }.unwrap();
    assert_eq!(mapping[50_000], 2);
    let failed = report(&folder, "checkpoint evict .", 1);
    assert_eq!(
        (&failed["evicted"], &failed["files"][0]["resident_bytes"]),
        (&false.into(), &0.into())
    );
    assert!(failed["error"].as_str().unwrap().contains("\"./b\" are still in the page cache"));
    assert!(hcq(&folder, "checkpoint evict absent", 1).1.contains("No such file"));
}

fn names(rows: &Value) -> Vec<&str> {
    rows.as_array().unwrap().iter().map(|row| row["name"].as_str().unwrap()).collect()
}

#[test]
fn bench_pages_counts_faults_and_leaves_no_file() {
    let folder = folder();
    let report = report(&folder, "bench pages --size 8M --iters 1", 0);
    let results = report["results"].as_array().unwrap();
    let count = |name: &str, key: &str| {
        results.iter().find(|row| row["name"] == name).expect(name)[key].as_u64().unwrap()
    };
    let pages =
        (8 << 20) / self::report(&folder, "info", 0)["host"]["page_bytes"].as_u64().unwrap();
    assert!(count("mmap_random_cold", "major_faults") >= pages);
    assert!(count("mmap_random_warm", "major_faults") < pages / 10);
    assert!(count("first_touch_thp_off", "minor_faults") >= pages);
    assert_eq!(
        (count("tensors_warm", "bytes"), count("first_touch_thp_off", "huge_page_bytes")),
        (8 << 20, 0)
    );
    assert!(results.iter().all(|row| row["verified"] == true));
    assert_eq!(results.len() + names(&report["skipped"]).len(), 12);
    assert_eq!(files_in(&folder), 0);
}

#[test]
fn bench_pages_calls_nothing_cold_that_stays_in_memory() {
    let folder = folder();
    fs::write(folder.path().join("file"), [7; 100_001]).unwrap();
    // SAFETY: nothing changes the file.
    let mapping = unsafe { memmap2::Mmap::map(&File::open(folder.path().join("file")).unwrap()) };
    assert_eq!(mapping.as_ref().unwrap()[0], 7);
    let report = report(&folder, "bench pages file --size 1K --iters 1", 0);
    assert_eq!(names(&report["results"])[..3], ["read_warm", "mmap_warm", "mmap_random_warm"]);
    assert_eq!(
        names(&report["skipped"])[..5],
        ["read_cold", "mmap_cold", "mmap_random_cold", "tensors_cold", "tensors_warm"]
    );
}
