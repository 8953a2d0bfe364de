//! Memory whose amount a file decides. If the system refuses it, that is an error and not an abort.

use super::error::{Cause, Result};
use crate::host::headroom::has_room_for;

pub(super) fn zeros(bytes: usize) -> Result<Vec<u8>> {
    require(bytes)?;
    Ok(vec![0; bytes])
}

/// Checks that allocations of `bytes` in all would succeed now.
pub(super) fn require(bytes: usize) -> Result<()> {
    if has_room_for(bytes) { Ok(()) } else { Err(Cause::OutOfMemory { bytes }) }
}
