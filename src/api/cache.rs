//! Keeps freed allocations for the next request of about their size.
//!
//! A driver takes 100 µs or more to allocate and free, and CUDA's free waits for the whole GPU. An
//! allocation comes here only once no list or submitted work names it, so it can be reused at once.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use crate::backend::Allocation;
use crate::host::sync::lock;

/// A larger allocation goes back to the driver when it is dropped.
const LARGEST: usize = 64 << 20;
/// Bounds the time that emptying the cache takes.
const MOST_ALLOCATIONS: usize = 4096;
const PAGE: usize = 4096;

/// The size that is allocated for a request of `len` bytes, if that size is cached.
///
/// There are eight sizes between two powers of two, so at most an eighth is wasted.
pub(crate) fn size_for(len: usize) -> Option<usize> {
    match len {
        ..=PAGE => Some(len.max(512).next_power_of_two()),
        _ if len <= LARGEST => Some(len.next_multiple_of(PAGE.max(len.next_power_of_two() / 16))),
        _ => None,
    }
}

/// Where a buffer of `len` bytes starts in an allocation of `size`. It lies at the end, so that on
/// AMD an overrun still runs into the unmapped page that follows.
pub(crate) fn offset_in(size: usize, len: usize) -> usize {
    size.saturating_sub(len.max(1).next_multiple_of(PAGE))
}

/// The freed allocations of one kind of memory.
pub(crate) struct Cache {
    most_bytes: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By size.
    shelves: FxHashMap<usize, Shelf>,
    bytes: usize,
    allocations: usize,
    /// Counts the allocations that came back.
    clock: u64,
}

#[derive(Default)]
struct Shelf {
    allocations: Vec<Arc<dyn Allocation>>,
    last_used: u64,
}

impl Cache {
    pub fn new(most_bytes: usize) -> Self {
        Self { most_bytes, state: Mutex::default() }
    }

    pub fn bytes(&self) -> usize {
        lock(&self.state).bytes
    }

    #[inline]
    pub fn take(&self, size: usize) -> Option<Arc<dyn Allocation>> {
        lock(&self.state).take(size)
    }

    /// If that makes the cache too large, it frees allocations of the size that was used longest ago.
    pub fn put(&self, size: usize, allocation: Arc<dyn Allocation>) {
        // Declared first, so that they are freed after the lock is released.
        let mut evicted = Vec::new();
        let state = &mut *lock(&self.state);
        (state.bytes, state.allocations, state.clock) =
            (state.bytes + size, state.allocations + 1, state.clock + 1);
        let shelf = state.shelves.entry(size).or_default();
        shelf.allocations.push(allocation);
        shelf.last_used = state.clock;
        while state.bytes > self.most_bytes || state.allocations > MOST_ALLOCATIONS {
            let stocked = state.shelves.iter().filter(|(_, shelf)| !shelf.allocations.is_empty());
            let Some((&oldest, _)) = stocked.min_by_key(|(_, shelf)| shelf.last_used) else {
                break;
            };
            evicted.push(state.take(oldest));
        }
    }

    pub fn empty(&self) {
        let all = std::mem::take(&mut *lock(&self.state));
        drop(all);
    }
}

impl State {
    fn take(&mut self, size: usize) -> Option<Arc<dyn Allocation>> {
        let allocation = self.shelves.get_mut(&size)?.allocations.pop()?;
        (self.bytes, self.allocations) = (self.bytes - size, self.allocations - 1);
        Some(allocation)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_fits_its_allocation_and_ends_in_the_last_page() {
        for len in
            (0..=26).flat_map(|power| [(1usize << power) - 1, 1 << power, (3 << power) / 4 + 1])
        {
            let size = size_for(len).unwrap();
            let offset = offset_in(size, len);
            assert!(offset.is_multiple_of(PAGE) && size - (offset + len) < PAGE, "{len}");
            assert!(size <= len + len / 8 + PAGE, "{len}");
        }
        assert_eq!(size_for(LARGEST + 1), None);
    }
}
