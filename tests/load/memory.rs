//! Checkpoints in a process that may take only so much memory, as under `ulimit -v`.

use std::path::Path;

use hcq::Error;
use hcq::checkpoint::{Cause, Checkpoint};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::command::{Run, watched};
use crate::common::Rig;
use crate::support::{Folder, noise, open};
use crate::writers::byte_tensors;
use crate::writers::pickle::{self, call, dict, storage, text, tuple, view};

/// A limit holds for a whole process, so the test runs again in one of its own.
fn is_alone(test: &str) -> bool {
    if std::env::var_os("ALONE").is_some() {
        return true;
    }
    let mut again = watched(std::process::Command::new(std::env::current_exe().unwrap()));
    // Otherwise glibc serves a thread from address space that it reserved before the limit.
    again.env("MALLOC_ARENA_MAX", "1").env("MALLOC_MMAP_THRESHOLD_", "131072");
    let run = Run::of(again.args(["--exact", test]).env("ALONE", "1")).ended_with(0);
    assert!(run.out.contains("1 passed"), "{}", run.out);
    false
}

/// Gives `work` ever more room until it succeeds. Until then it must say that memory ran out.
#[track_caller]
fn squeeze<T>(mut work: impl FnMut() -> hcq::Result<T>) -> T {
    let (unlimited, most) = getrlimit(Resource::RLIMIT_AS).unwrap();
    for (attempt, room) in
        std::iter::successors(Some(1 << 20), |room| Some(room * 4 / 3)).enumerate()
    {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let size = status.lines().find_map(|line| line.strip_prefix("VmSize:")).unwrap();
        let kib: u64 = size.trim_end_matches("kB").trim().parse().unwrap();
        setrlimit(Resource::RLIMIT_AS, kib * 1024 + room, most).unwrap();
        let outcome = work();
        setrlimit(Resource::RLIMIT_AS, unlimited, most).unwrap();
        match outcome {
            Ok(made) if attempt > 0 => return made,
            Ok(_) => panic!("the limit was never reached"),
            Err(Error::Checkpoint(error)) if matches!(error.cause, Cause::OutOfMemory { .. }) => {}
            Err(Error::OutOfMemory { .. }) => {}
            Err(other) => panic!("with {room} bytes: {other}"),
        }
        assert!(room < 256 << 20, "it asks for far more than it needs");
    }
    unreachable!()
}

#[test]
fn x17_opening_anything_large_is_an_error_and_no_abort() {
    if !is_alone("memory::x17_opening_anything_large_is_an_error_and_no_abort") {
        return;
    }
    const MANY: usize = 30_000;
    let folder = Folder::new();
    let count = |path: &Path| squeeze(|| Checkpoint::open(path)).tensors().len();
    let list = |item: &[u8], count| [b"](", &item.repeat(count)[..], b"e"].concat();
    let tensor = pickle::bytes(0, 4);
    let transposed = view(storage("Byte", 0, 4), 0, &[2, 2], &[1, 2]);
    let stray = [list(b"N\x85", 2 * MANY), pickle::dict(&[("stray", tensor.clone())]), b"b".into()];
    for (bulk, tensors) in [
        (text(&"x".repeat(8 << 20)), 1),
        (list(b"N", 10 * MANY), 1),
        (list(b"]\x94", 2 * MANY), 1),
        (call("some", "Class", &[list(b"N\x85", 2 * MANY)]), 1),
        (stray.concat(), 1),
        (dict(&[(&"k".repeat(4 << 20), tensor.clone())]), 2),
        (tuple(&[transposed, b"q\x01".into(), list(b"h\x01", MANY)]), MANY + 2),
    ] {
        let value = dict(&[("bulk", bulk), ("a", tensor.clone())]);
        assert_eq!(count(&folder.pytorch(&value, &[b"abcd"])), tensors);
    }
    assert_eq!(count(&folder.pytorch(&tensor, &[&b"abcd"[..]; MANY])), 1);

    let names: Vec<_> = (0..MANY).map(|number| number.to_string()).collect();
    let tensors: Vec<_> = names.iter().map(|name| (name.as_str(), &b"1"[..])).collect();
    assert_eq!(count(&folder.write("sharded/shard", byte_tensors(&tensors))), MANY);
    let members: Vec<_> = names.iter().map(|name| format!(r#""{name}":"shard""#)).collect();
    folder.write("sharded/a.index.json", format!(r#"{{"weight_map":{{{}}}}}"#, members.join(",")));
    assert_eq!(count(&folder.path("sharded")), MANY);
}

#[test]
fn x17_converting_is_an_error_and_no_abort() {
    if !is_alone("memory::x17_converting_is_an_error_and_no_abort") {
        return;
    }
    let (rows, columns, folder) = (8192, 64, Folder::new());
    let data = noise(rows * columns * 16);
    let value =
        view(storage("ComplexDouble", 0, rows * columns), 0, &[columns, rows], &[1, columns]);
    let rig = Rig::new("gpus=1");
    // The driver's threads, queue and pinned memory are not what is tested.
    open(&folder.pytorch(&value, &[&data])).load(&rig.gpu).unwrap();
    let first_row: Vec<u8> =
        data.chunks(columns * 16).flat_map(|row| &row[..16]).copied().collect();
    for path in [folder.pytorch(&value, &[&data]), folder.deflated(&value, &data)] {
        let (checkpoint, mut piece) = (
            squeeze(|| Checkpoint::open(&path).and_then(|it| it.verify().map(|_| it))),
            vec![0; first_row.len()],
        );
        squeeze(|| checkpoint.read(&checkpoint.tensors()[0], 0, &mut piece));
        assert!(piece == first_row);
        squeeze(|| checkpoint.load(&rig.gpu)).all()[0].buffer().read(0, &mut piece).unwrap();
        assert!(piece == first_row);
    }
}
