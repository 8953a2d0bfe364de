use std::io::{Read, Write};

use super::*;

const RANGES: [Range<usize>; 4] = [3..5000, 5000..5001, 5100..9000, 30_000..30_123];

fn contents() -> Vec<u8> {
    (0..RANGES[3].end).map(|index| (index % 251) as u8).collect()
}

/// Reads [`RANGES`] by both routes, from a file whose reads are interrupted or stop at `most`.
fn read_both_ways(file: &[u8], most: usize) -> [io::Result<Vec<Vec<u8>>>; 2] {
    [false, true].map(|direct| {
        let mut found = RANGES.map(|range| vec![0u8; range.len()]);
        let places = RANGES.iter().zip(&mut found);
        let mut parts: Vec<_> =
            places.map(|(range, bytes)| Part { offset: range.start as u64, bytes }).collect();
        let mut interrupted = false;
        let mut at = |offset: u64| {
            interrupted = !interrupted;
            let rest = file.get(offset as usize..).unwrap_or_default();
            if interrupted {
                Err(ErrorKind::Interrupted)
            } else {
                Ok(&rest[..most.min(rest.len())])
            }
        };
        let bounce = &mut BounceBuffer::default();
        if direct {
            read_blocks(&mut parts, bounce, |bytes, offset| at(offset)?.read(bytes))?;
        } else {
            scatter(&mut parts, bounce, |vectors, offset| at(offset)?.read_vectored(vectors))?;
        }
        Ok(found.into())
    })
}

#[test]
fn f17_short_and_interrupted_reads_go_on() {
    let file = contents();
    for most in [1, 4096, 4997, usize::MAX] {
        for found in read_both_ways(&file, most) {
            assert_eq!(found.unwrap(), RANGES.map(|range| &file[range]), "{most} at a time");
        }
    }
}

#[test]
fn f21_a_file_that_ends_early_is_not_read_as_zeros() {
    let file = contents();
    for len in [0, 5050, file.len() - 1] {
        for found in read_both_ways(&file[..len], usize::MAX) {
            assert!(found.unwrap_err().to_string().contains("truncated"));
        }
    }
}

#[test]
fn only_near_and_later_parts_share_a_read() {
    let joins = |offset, len| {
        let before = [Part { offset: 100, bytes: &mut [0; 100] }];
        Part { offset, bytes: &mut vec![0; len] }.joins(&before)
    };
    assert!(joins(200, 1) && joins(200 + LARGEST_GAP, 1));
    assert!(!joins(199, 1) && !joins(0, 1) && !joins(201 + LARGEST_GAP, 1));
    assert!(joins(200, LARGEST_SPAN as usize - 100) && !joins(200, LARGEST_SPAN as usize - 99));
}

/// This is all that a user who does not own the file can learn. Some file systems do not answer.
#[test]
fn a_look_at_one_byte_never_calls_a_cached_file_cold() {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&contents()).unwrap();
    assert_ne!(Source::new(&file, None).unwrap().is_byte_cached(20_000), Some(false));
}
