//! Keeps frees and the issuing of work apart.
//!
//! A free waits for all of the GPU's work, and holds the driver's lock meanwhile. If work went in
//! between the look that found the GPU idle and the free, every later call would wait for that
//! work.

use std::cell::Cell;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

thread_local! {
    /// A free drops an import's owner, which may do anything.
    static IS_FREEING: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
pub(super) struct Gate(RwLock<()>);

pub(super) struct Freeing<'a> {
    _alone: Option<RwLockWriteGuard<'a, ()>>,
    was_freeing: bool,
}

impl Gate {
    /// Taken before any queue's lock.
    pub fn issuing(&self) -> Option<RwLockReadGuard<'_, ()>> {
        (!IS_FREEING.get()).then(|| self.0.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// Not for a thread that is issuing.
    pub fn freeing(&self) -> Freeing<'_> {
        let was_freeing = IS_FREEING.replace(true);
        let _alone = (!was_freeing).then(|| self.0.write().unwrap_or_else(PoisonError::into_inner));
        Freeing { _alone, was_freeing }
    }

    pub fn try_freeing(&self) -> Option<Freeing<'_>> {
        let _alone = if IS_FREEING.get() { None } else { Some(self.0.try_write().ok()?) };
        Some(Freeing { _alone, was_freeing: IS_FREEING.replace(true) })
    }
}

impl Drop for Freeing<'_> {
    fn drop(&mut self) {
        IS_FREEING.set(self.was_freeing);
    }
}
