//! Seeded damage to real files.

use std::fs;

use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::cases::folder;
use crate::invariants::{check_file, check_pickle};
use crate::support::{Folder, assert_refused, seeded};
use crate::writers::pickle::{self, storage, view};

const FILES: &[&str] = &[
    "empty-and-scalar/model.safetensors",
    "pth-strided/pytorch_model.bin",
    "pth-legacy-protocol-2/model.pth",
    "pth-legacy-module/net.pt",
    "pth-deflated/model.pt",
    "pth-protocol-5/last.ckpt",
    "pth-numpy-protocol-2/net.pth",
    "pth-numpy-protocol-5/net.pth",
    "pth-strays/model.pt",
];

#[test]
fn f21_a_file_that_is_cut_anywhere_is_called_truncated() {
    let scratch = Folder::new();
    for file in &FILES[..4] {
        let path = scratch.write("cut", fs::read(folder(file)).unwrap());
        let cut = fs::File::options().write(true).open(&path).unwrap();
        for length in (1..cut.metadata().unwrap().len()).rev() {
            cut.set_len(length).unwrap();
            assert_refused(&path, &["truncated"]);
        }
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn changed_bytes_give_an_error_or_tensors_that_can_be_read(
        file in select(FILES),
        changes in prop::collection::vec(any::<(Index, u8)>(), 0..4),
    ) {
        let mut bytes = fs::read(folder(file)).unwrap();
        changes.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
        let opens = check_file(&Folder::new().path("file"), &bytes);
        prop_assert!(opens || !changes.is_empty());
    }

    #[test]
    fn any_opcodes_give_an_error_or_tensors_that_can_be_read(
        parts in prop::collection::vec(
            prop_oneof![
                6 => select(&b"()]}NRabestudl012Q\x81\x85\x86\x87\x8f\x90\x91\x92\x93\x94"[..]).prop_map(|code| vec![code]),
                2 => (select(&b"hqK"[..]), 0..3u8).prop_map(|(code, number)| vec![code, number]),
                4 => any::<[u8; 5]>().prop_map(|numbers| {
                    let [offset, rows, columns, down, across] = numbers.map(|n| usize::from(n % 16));
                    view(storage("Float", 0, 250), offset, &[rows, columns], &[down, across])
                }),
            ],
            0..12,
        ),
    ) {
        let value = [b"NNN", &parts.concat()[..]].concat();
        check_pickle(&Folder::new().path("file"), &pickle::whole(&value));
    }
}
