//! Tensors that their file does not hold in row-major order.

use std::fs::File;
use std::sync::atomic::{AtomicUsize, Ordering};

use hcq::checkpoint::Checkpoint;
use proptest::prelude::*;

use crate::support::{
    CLASSES, Folder, axis, bytes_of, noise, open, reads_during, row_major, seeded,
};
use crate::writers::pickle::{self, storage, view};

const PIECE: usize = 2 << 20;

fn check_pieces(checkpoint: &Checkpoint, expected: &[u8], offsets: impl Iterator<Item = usize>) {
    let mut piece = vec![0; PIECE];
    for offset in offsets {
        let piece = &mut piece[..PIECE.min(expected.len() - offset)];
        checkpoint.read(&checkpoint.tensors()[0], offset, piece).unwrap();
        assert!(piece == &expected[offset..][..piece.len()], "the piece at {offset} differs");
    }
}

fn check_in_threads(checkpoint: &Checkpoint, expected: &[u8]) {
    let next = AtomicUsize::new(0);
    let offsets = || {
        let claims = std::iter::repeat_with(|| next.fetch_add(PIECE - 1, Ordering::Relaxed));
        claims.take_while(|&offset| offset < expected.len())
    };
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| check_pieces(checkpoint, expected, offsets()));
        }
    });
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn f20_any_range_of_any_view_is_as_its_strides_say(
        (class, element) in prop::sample::select(&CLASSES[..]),
        axes in prop::collection::vec(axis(), 0..5)
            .prop_filter("small", |axes| axes.iter().map(|axis| axis.0).product::<usize>() < 100_000),
        offset in 0..9usize,
        is_deflated in prop::bool::weighted(0.2),
        cuts in any::<[prop::sample::Index; 4]>(),
    ) {
        let length = offset + 1 + axes.iter().map(|(length, stride)| (length - 1) * stride).sum::<usize>();
        let (data, folder, mut expected) = (noise(length * element), Folder::new(), Vec::new());
        row_major(&data, element, offset, &axes, &mut expected);
        let (shape, strides): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
        let value = view(storage(class, 0, length), offset, &shape, &strides);
        let path = if is_deflated { folder.deflated(&value, &data) } else { folder.pytorch(&value, &[&data]) };
        let checkpoint = open(&path);

        let mut edges = [&cuts.map(|cut| cut.index(expected.len()))[..], &[0, expected.len()]].concat();
        edges.sort_unstable();
        for range in edges.windows(2).rev().map(|pair| pair[0]..pair[1]).chain(Some(0..expected.len())) {
            let mut found = vec![0; range.len()];
            checkpoint.read(&checkpoint.tensors()[0], range.start, &mut found).unwrap();
            prop_assert!(found == expected[range.clone()], "{range:?} differs");
        }
    }
}

#[test]
fn f20_a_wide_transposed_matrix_is_not_read_again_for_each_piece() {
    let (rows, columns) = (40_000, 256);
    let (data, folder, mut expected) = (noise(rows * columns * 4), Folder::new(), Vec::new());
    row_major(&data, 4, 0, &[(columns, 1), (rows, columns)], &mut expected);
    let value = view(storage("Float", 0, rows * columns), 0, &[columns, rows], &[1, columns]);
    for path in [folder.pytorch(&value, &[&data]), folder.deflated(&value, &data)] {
        let checkpoint = open(&path);
        let in_order = || check_pieces(&checkpoint, &expected, (0..data.len()).step_by(PIECE));
        let (calls, bytes) = reads_during(in_order);
        assert!(calls < rows / 4 && bytes < 7 * data.len(), "{calls} reads of {bytes} bytes");
        check_in_threads(&checkpoint, &expected);
    }
}

#[test]
fn x16_a_transposed_matrix_that_is_asked_for_whole_is_read_once() {
    let (rows, columns) = (1100, 4096);
    let (data, folder, mut expected) = (noise(rows * columns * 8), Folder::new(), Vec::new());
    row_major(&data, 8, 0, &[(columns, 1), (rows, columns)], &mut expected);
    let value = view(storage("Long", 0, rows * columns), 0, &[columns, rows], &[1, columns]);
    let checkpoint = open(&folder.pytorch(&value, &[&data]));
    let (calls, bytes) = reads_during(|| assert!(bytes_of(&checkpoint, "") == expected));
    assert!(calls < data.len() / 8000 && bytes < data.len() + 4096, "{calls} reads of {bytes}");
}

#[test]
fn a_deflated_tensor_is_not_inflated_again_for_each_piece() {
    let (data, folder) = (noise(20 * PIECE + 5), Folder::new());
    let checkpoint = open(&folder.deflated(&pickle::bytes(0, data.len()), &data));
    let offsets = || (0..data.len()).step_by(PIECE);
    let (_, backwards) = reads_during(|| check_pieces(&checkpoint, &data, offsets().rev()));
    let (_, forwards) = reads_during(|| check_pieces(&checkpoint, &data, offsets()));
    assert!(forwards < data.len() * 5 / 4 && backwards < data.len() * 3, "{forwards} {backwards}");
    check_in_threads(&checkpoint, &data);
}

#[test]
fn an_expanded_tensor_may_be_far_larger_than_memory() {
    let folder = Folder::new();
    let value = view(storage("Byte", 0, 3), 0, &[1 << 40, 3], &[0, 1]);
    let checkpoint = open(&folder.pytorch(&value, &[b"abc"]));
    let mut end = [0; 7];
    checkpoint.read(&checkpoint.tensors()[0], (3 << 40) - 7, &mut end).unwrap();
    assert_eq!(&end, b"cabcabc");
}

#[test]
fn f21_a_file_that_shrinks_gives_an_error_and_never_zeros() {
    let (data, folder) = (noise(10_000), Folder::new());
    let transposed = view(storage("Byte", 0, 10_000), 0, &[100, 100], &[1, 100]);
    let value = pickle::tuple(&[pickle::bytes(0, 10_000), transposed]);
    for path in [folder.pytorch(&value, &[&data]), folder.deflated(&value, &data)] {
        let checkpoint = open(&path);
        File::options().write(true).open(&path).unwrap().set_len(5000).unwrap();
        for tensor in checkpoint.tensors() {
            let error = checkpoint.read(tensor, 0, &mut [0; 10_000]).unwrap_err();
            assert!(error.to_string().contains("truncated"), "{error}");
        }
    }
}
