//! Tensors that are rearranged on their way to the device.

use std::path::Path;

use hcq::checkpoint::Checkpoint;
use proptest::prelude::*;
use sha2::{Digest, Sha256};

use crate::command::{HCQ, Run, watched};
use crate::common::Rig;
use crate::support::{CLASSES, Folder, axis, noise, row_major, seeded};
use crate::writers::pickle::{self, storage, view};

/// A storage of noise, the pickle of a view of it, and that view's row-major bytes.
fn strided(key: usize, element: usize, axes: &[(usize, usize)]) -> [Vec<u8>; 3] {
    const OFFSET: usize = 3;
    let (class, _) = CLASSES.into_iter().find(|class| class.1 == element).unwrap();
    let last: usize = axes.iter().map(|(length, stride)| (length - 1) * stride).sum();
    let (length, mut expected) = (OFFSET + last + 1, Vec::new());
    let data = noise(length * element);
    row_major(&data, element, OFFSET, axes, &mut expected);
    let (shape, strides): (Vec<_>, Vec<_>) = axes.iter().copied().unzip();
    [data, view(storage(class, key, length), OFFSET, &shape, &strides), expected]
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn x16_any_views_arrive_beside_plain_tensors(
        views in prop::collection::vec(
            (
                prop::sample::select(&CLASSES[..]),
                prop::collection::vec(axis(), 0..5)
                    .prop_filter("small", |axes| axes.iter().map(|axis| axis.0).product::<usize>() < 200_000),
            ),
            1..6,
        ),
    ) {
        let made = views.iter().enumerate().map(|(key, (class, axes))| strided(key, class.1, axes));
        let (made, folder, rig): (Vec<_>, _, _) = (made.collect(), Folder::new(), Rig::new("gpus=1"));
        let storages: Vec<&[u8]> = made.iter().map(|[data, ..]| &data[..]).collect();
        let values: Vec<_> = made.iter().map(|[_, value, _]| value.clone()).collect();
        let checkpoint = Checkpoint::open(folder.pytorch(&pickle::tuple(&values), &storages)).unwrap();
        let loaded = checkpoint.load(&rig.gpu).unwrap();
        for (tensor, [.., expected]) in loaded.all().iter().zip(&made) {
            prop_assert!(tensor.buffer().to_vec::<u8>().unwrap() == *expected, "{}", tensor.name());
        }
        prop_assert_eq!(loaded.report().read_bytes(), checkpoint.bytes() as u64);
    }
}

/// Loads a file of one tensor in a process of its own, checks it, and gives the number and the
/// bytes of that process's reads. Linux adds a child's counts to those of the shell that waits.
fn reads_to_load(path: &Path, expected: &[u8]) -> [usize; 2] {
    let script = r#""$0" checkpoint load "$1" --device sim:0 --sha256 && cat /proc/$$/io"#;
    let mut shell = watched(std::process::Command::new("sh"));
    let printed =
        Run::of(shell.args(["-c", script, HCQ]).arg(path).env("HCQ_SIM", "gpus=1")).clean();
    let digest: String =
        Sha256::digest(expected).iter().map(|byte| format!("{byte:02x}")).collect();
    assert!(printed.contains(&digest), "{printed}");
    let count = |label| printed.lines().find_map(|line| line.strip_prefix(label)?.parse().ok());
    ["syscr: ", "rchar: "].map(|label| count(label).unwrap())
}

/// Each is larger than a tile, and the first needs more tiles than there are slots.
#[test]
fn x16_large_views_are_read_once_and_in_long_runs() {
    let layouts: [(usize, &[(usize, usize)]); 6] = [
        (16, &[(515, 1), (5000, 515)]),
        (2, &[(4100, 1), (1601, 4100)]),
        (8, &[(25_001, 1), (70, 25_001)]),
        (8, &[(3, 1), (600_001, 3)]),
        (16, &[(37, 1), (90, 37 * 250), (250, 37)]),
        (16, &[(1300, 1), (700, 2000)]),
    ];
    for (element, axes) in layouts {
        let ([data, value, expected], folder) = (strided(0, element, axes), Folder::new());
        let [calls, bytes] = reads_to_load(&folder.pytorch(&value, &[&data]), &expected);
        let is_linear = calls < expected.len() / 7000 && bytes < expected.len() * 102 / 100;
        assert!(is_linear, "{calls} reads of {bytes} bytes for {} of {axes:?}", expected.len());
    }
}

#[test]
fn a_large_deflated_or_expanded_view_arrives() {
    let folder = Folder::new();
    let [data, value, expected] = strided(0, 16, &[(40_001, 1), (21, 40_001)]);
    reads_to_load(&folder.deflated(&value, &data), &expected);
    let [data, value, expected] = strided(0, 16, &[(300, 1), (1000, 0), (3, 300)]);
    reads_to_load(&folder.pytorch(&value, &[&data]), &expected);
}

#[test]
fn thousands_of_small_views_arrive() {
    let [data, value, expected] = strided(0, 2, &[(9, 1), (11, 9)]);
    let (folder, rig) = (Folder::new(), Rig::new("gpus=1"));
    let path = folder.pytorch(&pickle::tuple(&vec![value; 2500]), &[&data]);
    let loaded = Checkpoint::open(path).unwrap().load(&rig.gpu).unwrap();
    for tensor in loaded.all().iter().rev().step_by(17) {
        assert_eq!(tensor.buffer().to_vec::<u8>().unwrap(), expected);
    }
}
