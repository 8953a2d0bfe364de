//! Memory whose amount a file decides. If the system refuses it, that is an error and not an abort.

use std::cell::Cell;
use std::collections::HashMap;

use super::error::{Cause, Result};
use crate::host::headroom::has_room_for;

/// Small allocations may add up to this between two checks. Each check leaves more than that free.
const UNCHECKED_BYTES: usize = 1 << 20;
/// The most that the allocator adds to an allocation.
const OVERHEAD: usize = 32;

thread_local! {
    static UNCHECKED: Cell<usize> = const { Cell::new(UNCHECKED_BYTES) };
}

/// Announces allocations of `bytes` in all, and fails if they might be refused.
pub(super) fn require(bytes: usize) -> Result<()> {
    let unchecked = UNCHECKED.get().saturating_add(bytes).saturating_add(OVERHEAD);
    match unchecked {
        ..UNCHECKED_BYTES => UNCHECKED.set(unchecked),
        _ if has_room_for(bytes) => UNCHECKED.set(0),
        _ => return Err(Cause::OutOfMemory { bytes: unchecked }),
    }
    Ok(())
}

pub(super) fn zeros(bytes: usize) -> Result<Vec<u8>> {
    require(bytes)?;
    Ok(vec![0; bytes])
}

/// Makes room for `more` items.
#[inline]
pub(super) fn reserve<T>(items: &mut Vec<T>, more: usize) -> Result<()> {
    if items.capacity() - items.len() < more {
        let capacity = (2 * items.capacity()).max(items.len() + more);
        require(capacity * size_of::<T>())?;
        items.reserve_exact(capacity - items.len());
    }
    Ok(())
}

#[inline]
pub(super) fn push<T>(items: &mut Vec<T>, item: T) -> Result<()> {
    reserve(items, 1).map(|()| items.push(item))
}

/// To be called before `more` entries are added to `map`.
pub(super) fn require_for_map<K, V, S>(map: &HashMap<K, V, S>, more: usize) -> Result<()> {
    if map.capacity() - map.len() >= more {
        return Ok(());
    }
    // A table has a power of two of places, of which seven in eight are used, and a byte for each.
    require(((map.len() + more) * 8 / 7 + 1).next_power_of_two() * (size_of::<(K, V)>() + 1))
}
