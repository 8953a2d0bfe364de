//! Words of pinned host memory, which every GPU reaches at the host's own address.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use crate::error::Result;
use crate::host::sync::lock;

/// A word with a cache line to itself.
#[derive(Default)]
#[repr(align(64))]
pub(in crate::cuda) struct Line(AtomicU64);

/// Hands out words. Their pages are never freed, so no late store can reach anything else.
#[derive(Clone, Default)]
pub(in crate::cuda) struct Slots(Arc<Mutex<Vec<&'static Line>>>);

impl Slots {
    /// A word that holds what its last owner left. `grow` supplies at least one more.
    pub fn take(&self, grow: impl Fn() -> Result<&'static [Line]>) -> Result<Slot> {
        let mut free = lock(&self.0);
        loop {
            match free.pop() {
                Some(line) => return Ok(Slot { line, home: Some(self.clone()) }),
                None => free.extend(grow()?),
            }
        }
    }
}

pub(in crate::cuda) struct Slot {
    line: &'static Line,
    home: Option<Slots>,
}

impl Slot {
    pub fn word(&self) -> &AtomicU64 {
        &self.line.0
    }

    pub fn address(&self) -> u64 {
        self.word().as_ptr().expose_provenance() as u64
    }

    /// Keeps it from being used again, since a store to it is still to come.
    pub fn retire(&mut self) {
        self.home = None;
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Some(Slots(free)) = &self.home {
            lock(free).push(self.line);
        }
    }
}
