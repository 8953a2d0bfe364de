//! Files that something happens to after they were opened.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::UNIX_EPOCH;

use hcq::checkpoint::{Cause, Checkpoint, LoadOptions};
use hcq::{Error, Memory};

use crate::common::{Rig, assert_mentions, assert_refused, eventually};
use crate::support::{Folder, bytes_of, noise, open};
use crate::writers::byte_tensors;
use crate::writers::pickle::{dict, storage, view};

const LEN: usize = 10_000;

/// Files whose one tensor `w` is plain, transposed or deflated.
const FORMS: [fn(&Folder) -> PathBuf; 3] = [
    |folder| folder.write("model.safetensors", byte_tensors(&[("w", &noise(LEN))])),
    |folder| folder.pytorch(&matrix([1, 100]), &[&noise(LEN)]),
    |folder| folder.deflated(&matrix([100, 1]), &noise(LEN)),
];

fn matrix(strides: [usize; 2]) -> Vec<u8> {
    dict(&[("w", view(storage("Byte", 0, LEN), 0, &[100, 100], &strides))])
}

fn writable(path: &Path) -> File {
    File::options().write(true).open(path).unwrap()
}

/// Makes it an old file. Before Linux 6.13, changes within one tick of the clock have one time.
fn aged(folder: &Folder, path: PathBuf) -> PathBuf {
    writable(&path).set_modified(UNIX_EPOCH).unwrap();
    let time = |path: &Path| fs::metadata(path).map(|it| (it.ctime(), it.ctime_nsec())).unwrap();
    eventually(|| time(&folder.write("clock", "tick")) > time(&path));
    path
}

fn overwrite(path: &Path) {
    writable(path).write_all_at(b"new weights", LEN as u64 / 2).unwrap();
}

/// Something that happens to the file at a path.
type Event = fn(&Path);

/// Each with whether it leaves the file shorter.
const WRITES: [(Event, bool); 5] = [
    (overwrite, false),
    (|path| fs::write(path, noise(2 * LEN)).unwrap(), false),
    (|path| fs::write(path, noise(LEN / 2)).unwrap(), true),
    (|path| writable(path).set_len(fs::metadata(path).unwrap().len() - 1).unwrap(), true),
    (
        |path| {
            overwrite(path);
            writable(path).set_modified(UNIX_EPOCH).unwrap();
        },
        false,
    ),
];

#[track_caller]
fn assert_changed<T: std::fmt::Debug>(result: hcq::Result<T>, path: &Path, is_shorter: bool) {
    let Err(Error::Checkpoint(error)) = result else { panic!("{result:?}") };
    assert_eq!(error.path, path);
    assert_mentions(&error.to_string(), &["changed after it was opened"]);
    let is_right = match error.cause {
        Cause::Truncated(_) => is_shorter,
        Cause::Changed => !is_shorter,
        _ => false,
    };
    assert!(is_right, "{error:?}");
}

/// Runs `change` at the driver's next call, which a load makes after it has looked at its files.
fn during_the_next_load(rig: &Rig, path: &Path, change: Event) {
    let (once, path) = (Once::new(), path.to_owned());
    rig.machine.fail_calls(move |_| {
        once.call_once(|| change(&path));
        None
    });
}

#[test]
fn x15_a_file_that_is_written_to_before_or_during_a_load_is_an_error() {
    for (form, (write, is_shorter)) in FORMS.into_iter().flat_map(|it| WRITES.map(|one| (it, one)))
    {
        let (folder, rig) = (Folder::new(), Rig::new("gpus=1"));
        let path = aged(&folder, form(&folder));
        let checkpoint = open(&path);
        during_the_next_load(&rig, &path, write);
        for _ in 0..2 {
            assert_changed(checkpoint.load(&rig.gpu), &path, is_shorter);
        }
        let read = checkpoint.read(&checkpoint.tensors()[0], 0, &mut [0; LEN]);
        assert_changed(read, &path, is_shorter);
    }
}

#[test]
fn x15_a_file_whose_bytes_are_left_alone_loads_as_it_was_opened() {
    let harmless: [Event; 5] = [
        |path| {
            fs::write(path.with_extension("new"), "another model").unwrap();
            fs::rename(path.with_extension("new"), path).unwrap();
        },
        |path| fs::rename(path, path.with_extension("old")).unwrap(),
        |path| fs::remove_file(path).unwrap(),
        |path| fs::hard_link(path, path.with_extension("best")).unwrap(),
        |path| fs::set_permissions(path, Permissions::from_mode(0o400)).unwrap(),
    ];
    let rig = Rig::new("gpus=1");
    for (form, change) in FORMS.into_iter().flat_map(|form| harmless.map(|it| (form, it))) {
        let folder = Folder::new();
        let path = aged(&folder, form(&folder));
        let checkpoint = open(&path);
        let expected = bytes_of(&checkpoint, "w");
        change(&path);
        let loaded = checkpoint.load(&rig.gpu).unwrap();
        assert_eq!(loaded.all()[0].buffer().to_vec::<u8>().unwrap(), expected);
        assert_eq!(bytes_of(&checkpoint, "w"), expected);
    }
}

#[test]
fn x15_only_the_shards_that_a_load_reads_must_be_unchanged() {
    let (folder, rig) = (Folder::new(), Rig::new("gpus=1"));
    folder.write("w-1-of-2.safetensors", byte_tensors(&[("a", b"1")]));
    let second = folder.write("w-2-of-2.safetensors", byte_tensors(&[("b", &noise(LEN))]));
    let second = aged(&folder, second);
    let checkpoint = Checkpoint::open(folder.root()).unwrap();
    overwrite(&second);
    checkpoint.load_with(&rig.gpu, LoadOptions::default().only(&["a"])).unwrap();
    assert_changed(checkpoint.load(&rig.gpu), &second, false);
}

#[test]
fn x15_any_file_that_is_written_to_while_it_is_copied_is_an_error() {
    for (write, _) in WRITES {
        let (folder, rig) = (Folder::new(), Rig::new("gpus=1"));
        let path = aged(&folder, folder.write("data", noise(LEN)));
        let buffer = rig.gpu.alloc(LEN, Memory::Device).unwrap();
        during_the_next_load(&rig, &path, write);
        let copied = buffer.write_from_file(0, &File::open(&path).unwrap(), 0..LEN as u64);
        assert_refused(copied, &["data", "changed after it was opened"]);
    }
}
