//! Keeps a panic in the caller's code from unwinding through this crate.
//!
//! The library runs its caller's code in three places: a `tracing` subscriber, the drop of an
//! import's owner, and a future's waker. Each can be called between two steps that must both happen, such as writing
//! packets to a ring and noting which memory they use. If a panic unwound from there, that memory
//! could be freed under the GPU. So such a panic ends where it began. The panic hook has reported
//! it by then.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs the caller's code, and gives `None` if it panics.
#[inline]
pub(crate) fn contain<T>(callers_code: impl FnOnce() -> T) -> Option<T> {
    // The panic's payload is the caller's too, and dropping it could panic again.
    catch_unwind(AssertUnwindSafe(callers_code)).map_err(std::mem::forget).ok()
}

/// Sends an event to `tracing`, as in `log!(warn, "leaking {len} bytes")`.
macro_rules! log {
    ($level:ident, $($event:tt)*) => {{
        $crate::host::unwind::contain(|| tracing::$level!($($event)*));
    }};
}
pub(crate) use log;

/// A value of the caller's, whose drop may panic.
pub(crate) struct Contained<T>(Option<T>);

impl<T> Contained<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T> Drop for Contained<T> {
    fn drop(&mut self) {
        contain(|| drop(self.0.take()));
    }
}
