//! The time that a queue's timestamps show.
//!
//! Two timestamps with only copies between them differ by what those copies would take on the
//! machine's links, however fast or busy the host is. After anything else (a wait, an idle ring,
//! an ordinary kernel) a timestamp shows the GPU's clock, which follows the host's. A queue that
//! is quicker than its links stalls, so no timestamp lies in the future.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::sim::gpu::Gpu;

/// Only the thread that has the queue's turn uses it. Both fields are in nanoseconds.
#[derive(Default)]
pub struct QueueClock {
    /// The machine's uptime at the last timestamp, or 0 if the queue has done other work since.
    stamped: AtomicU64,
    /// The modelled time of the copies since then.
    copying: AtomicU64,
}

impl QueueClock {
    fn modelled_uptime(&self) -> Option<u64> {
        let copying = self.copying.load(Relaxed);
        (copying != 0).then(|| self.stamped.load(Relaxed) + copying)
    }

    /// Takes a timestamp, in ticks of the GPU's clock.
    pub(super) fn stamp(&self, gpu: &Gpu) -> u64 {
        let uptime = self.modelled_uptime().unwrap_or_else(|| gpu.uptime());
        self.stamped.store(uptime, Relaxed);
        self.copying.store(0, Relaxed);
        gpu.clock_at(uptime)
    }

    pub(super) fn add_copy(&self, nanoseconds: f64) {
        if self.stamped.load(Relaxed) != 0 {
            self.copying.fetch_add(nanoseconds as u64, Relaxed);
        }
    }

    /// Notes work whose time is not modelled.
    pub(super) fn follow_host(&self) {
        self.stamped.store(0, Relaxed);
        self.copying.store(0, Relaxed);
    }

    /// Whether the copies so far would still be under way.
    pub(super) fn is_ahead(&self, gpu: &Gpu) -> bool {
        self.modelled_uptime().is_some_and(|uptime| uptime > gpu.uptime())
    }
}
