//! Checks that a zip archive ends where its file does (APPNOTE 4.3.14 to 4.3.16).
//!
//! The zip reader would search the whole file, and settle for any archive that it finds in it.

use crate::checkpoint::error::{Cause, Result, damaged};
use crate::checkpoint::source::Source;

const END_MAGIC: &[u8] = b"PK\x05\x06";
const END_BYTES: usize = 22;
/// Where the end record has the directory's size and offset.
const DIRECTORY_FIELDS: [usize; 2] = [12, 16];
/// With ZIP64, a wider record and a locator of it come before the end record.
const LOCATOR_MAGIC: &[u8] = b"PK\x06\x07";
const LOCATOR_BYTES: usize = 20;
const LOCATOR_FIELD: usize = 8;
const WIDE_END_BYTES: u64 = 56;
/// Where the wider record has the directory's size.
const WIDE_SIZE_FIELD: usize = 40;

/// Returns the directory's size.
pub(super) fn check(source: &Source) -> Result<u64> {
    // Only a comment may follow the end record.
    let most = (LOCATOR_BYTES + END_BYTES + usize::from(u16::MAX)) as u64 + WIDE_END_BYTES;
    let start = source.bytes.saturating_sub(most);
    let tail = source.read_up_to(start, most)?;
    let Some(end) = tail.windows(END_BYTES).rposition(|at| at.starts_with(END_MAGIC)) else {
        return Err(Cause::Truncated(
            "its zip directory is missing; download or copy it again".into(),
        ));
    };
    let number = |at: usize, bytes: usize| {
        tail[at..][..bytes].iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
    };
    let locator =
        end.checked_sub(LOCATOR_BYTES).filter(|&at| tail[at..].starts_with(LOCATOR_MAGIC));
    let expected = match locator {
        Some(at) => number(at + LOCATOR_FIELD, 8).saturating_add(WIDE_END_BYTES),
        None => DIRECTORY_FIELDS.iter().map(|field| number(end + field, 4)).sum(),
    };
    if expected != start + locator.unwrap_or(end) as u64 {
        return Err(damaged!(
            "its zip directory is out of place. Bytes were added or lost, or it is several archives \
             in a row, as torch.distributed.checkpoint writes; convert that with dcp_to_torch_save"
        ));
    }
    Ok(match locator.and_then(|at| at.checked_sub(WIDE_END_BYTES as usize)) {
        Some(wide) => number(wide + WIDE_SIZE_FIELD, 8),
        None => number(end + DIRECTORY_FIELDS[0], 4),
    })
}
