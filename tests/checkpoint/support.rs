//! What the tests do with files and with an open checkpoint.

#![allow(dead_code, reason = "each test program uses a part")]

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use flate2::write::DeflateEncoder;
use hcq::checkpoint::Checkpoint;
use proptest::prelude::{Strategy, prop_oneof};
use tempfile::TempDir;

use crate::writers::{self, Zip, pickle};

/// A temporary folder.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        let path = self.root().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::write(&path, bytes).unwrap();
        path
    }

    pub fn pytorch(&self, value: &[u8], storages: &[&[u8]]) -> PathBuf {
        let path = self.path("model.pt");
        writers::pytorch(&path, value, storages);
        path
    }

    /// A PyTorch file with one storage, which is deflated.
    pub fn deflated(&self, value: &[u8], storage: &[u8]) -> PathBuf {
        let mut encoder = DeflateEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(storage).unwrap();
        let mut crc = flate2::Crc::new();
        crc.update(storage);
        let path = self.path("deflated.pt");
        let mut zip = Zip::create(&path, &pickle::whole(value));
        zip.add_deflated("data/0", &encoder.finish().unwrap(), storage.len() as u64, crc.sum());
        zip.finish();
        path
    }
}

#[track_caller]
pub fn open(path: &Path) -> Checkpoint {
    Checkpoint::open(path).unwrap_or_else(|error| panic!("{error}"))
}

#[track_caller]
pub fn bytes_of(checkpoint: &Checkpoint, name: &str) -> Vec<u8> {
    let tensor = checkpoint.tensor(name).unwrap_or_else(|| panic!("there is no {name}"));
    let mut bytes = vec![0xAA; tensor.bytes()];
    checkpoint.read(tensor, 0, &mut bytes).unwrap();
    bytes
}

pub fn names(checkpoint: &Checkpoint) -> Vec<&str> {
    checkpoint.tensors().iter().map(|tensor| tensor.name()).collect()
}

/// Asserts that opening fails, with a message that has each of `parts` and no control character.
#[track_caller]
pub fn assert_refused(path: &Path, parts: &[&str]) {
    let message = Checkpoint::open(path).unwrap_err().to_string();
    assert!(!message.contains(char::is_control), "{message:?}");
    for part in parts {
        assert!(message.contains(part), "{part:?} is missing from: {message}");
    }
}

/// Bytes that do not repeat, and barely compress.
pub fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}

/// The system calls with which this thread reads during `work`, and their bytes.
pub fn reads_during(work: impl FnOnce()) -> (usize, usize) {
    let counters = || {
        let text = fs::read_to_string("/proc/thread-self/io").unwrap();
        let count = |label| text.lines().find_map(|line| line.strip_prefix(label)?.parse().ok());
        ["syscr: ", "rchar: "].map(|label| count(label).unwrap())
    };
    let before: [usize; 2] = counters();
    work();
    let after = counters();
    (after[0] - before[0], after[1] - before[1])
}

/// The same cases on every run.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}

/// A storage class for each size of element.
pub const CLASSES: [(&str, usize); 5] =
    [("Byte", 1), ("Half", 2), ("Float", 4), ("Long", 8), ("ComplexDouble", 16)];

/// The definition of a strided view, an element at a time. An axis is a length and a stride.
pub fn row_major(
    data: &[u8],
    element: usize,
    offset: usize,
    axes: &[(usize, usize)],
    out: &mut Vec<u8>,
) {
    match axes.split_first() {
        None => out.extend_from_slice(&data[offset * element..][..element]),
        Some((&(length, stride), inner)) => {
            (0..length)
                .for_each(|index| row_major(data, element, offset + index * stride, inner, out));
        }
    }
}

/// A length and a stride.
pub fn axis() -> impl Strategy<Value = (usize, usize)> {
    let length = prop_oneof![4 => 1..5usize, 1 => 5..200usize];
    (length, prop_oneof![2 => 0..3usize, 2 => 3..40usize, 1 => 500..6000usize])
}
