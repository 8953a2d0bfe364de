//! How a transfer is cut up, and among how many threads.

use std::num::NonZero;
use std::sync::LazyLock;

/// The largest share. A thread's two then stay in its core's own cache.
pub(super) const SHARE_BYTES: usize = 1 << 20;
/// Each copy costs a submission and a signal, which must stay small beside it.
const LEAST_SHARE_BYTES: usize = 256 << 10;
/// The host is idle while a thread's last share moves, and the engine while its first is filled.
const SHARES_PER_THREAD: usize = 4;
/// A thread with less to do than this saves no more than it takes to wake it.
const LEAST_THREAD_BYTES: usize = 1 << 20;
/// Enough to fill a PCIe 5 x16 link, or to keep a disk busy with one read each.
const MOST_THREADS: usize = 16;
/// A shorter copy of memory ends so soon that waking more than half of them costs more than they add.
pub(super) const LONG_COPY_BYTES: usize = 128 << 20;
const PAGE: usize = 4096;

#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    /// The caller's is among them.
    pub threads: usize,
    /// What a thread moves at a time.
    pub share_bytes: usize,
}

impl Shape {
    pub fn of(len: usize) -> Self {
        static CPUS: LazyLock<usize> =
            LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));
        let most = if len < LONG_COPY_BYTES { MOST_THREADS / 2 } else { MOST_THREADS };
        Self::within(len, CPUS.min(most))
    }

    /// However few the cores, since a thread may spend its time waiting for the disk.
    pub fn of_file(len: usize) -> Self {
        Self::within(len, MOST_THREADS)
    }

    fn within(len: usize, most_threads: usize) -> Self {
        let threads = (len / LEAST_THREAD_BYTES).clamp(1, most_threads);
        let share_bytes = (len / (threads * SHARES_PER_THREAD)).next_multiple_of(PAGE);
        Self { threads, share_bytes: share_bytes.clamp(LEAST_SHARE_BYTES, SHARE_BYTES) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_share_fits_its_place_and_every_thread_gets_one() {
        for len in (0..40).flat_map(|power| [(1usize << power), (1 << power) + 1, 3 << power]) {
            for Shape { threads, share_bytes } in [Shape::of(len), Shape::of_file(len)] {
                assert!(share_bytes <= SHARE_BYTES && share_bytes.is_multiple_of(PAGE), "{len}");
                assert!((1..=len.div_ceil(share_bytes)).contains(&threads), "{len}");
            }
        }
        assert_eq!(Shape::of(LEAST_THREAD_BYTES).threads, 1);
    }
}
