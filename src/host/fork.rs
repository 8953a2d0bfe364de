//! Tells a forked child from the process that opened the GPU, without a system call.
//!
//! The child has none of the driver's mappings and may not use its files (K10, K37).

use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::error::{Error, Result};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// The process in which something was made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ForkGuard(u32);

impl ForkGuard {
    pub fn new() -> Self {
        static WATCH: Once = Once::new();
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        // SAFETY: the handler only adds to an atomic, which is allowed after a fork.
        WATCH.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
        Self(FORKS.load(Ordering::Relaxed))
    }

    #[inline]
    pub fn is_same_process(self) -> bool {
        FORKS.load(Ordering::Relaxed) == self.0
    }

    #[inline]
    pub fn check(self) -> Result<()> {
        if self.is_same_process() { Ok(()) } else { Err(Error::Forked) }
    }
}
