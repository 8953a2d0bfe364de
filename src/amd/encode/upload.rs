//! Copies a list's kernel arguments to VRAM, with packets at the head of the list.
//!
//! A kernel whose arguments are in host memory starts with a read across PCIe. That about doubles
//! the time of a short dependent launch. The command processor's own DMA engine can move them to
//! VRAM beforehand, which needs neither a large BAR nor an HDP flush (P26).

use std::ops::Range;
use std::sync::{Arc, Weak};

use crate::amd::packets::pm4::{self, DMA_WORDS, MAX_DMA_BYTES};
use crate::backend::Fence;

/// Two ranges that are closer than this go in one packet, since a packet costs more than the gap.
const LEAST_GAP: usize = 1024;

/// Tracks whether the copy in VRAM of one command buffer's arguments is up to date.
#[derive(Default)]
pub struct Upload {
    /// The ranges that must still be copied to VRAM.
    stale: Vec<Range<usize>>,
    /// The queue that makes the last copy, and the number of that submission. It is kept
    /// until the submission is seen to have finished.
    pending: Option<(Weak<dyn Fence>, u64)>,
}

impl Upload {
    /// The most words that [`encode`](Self::encode) gives for this many bytes of arguments.
    pub fn most_words(argument_bytes: usize) -> usize {
        (argument_bytes / LEAST_GAP + argument_bytes / MAX_DMA_BYTES + 2) * DMA_WORDS
    }

    pub fn mark_stale(&mut self, bytes: Range<usize>) {
        self.stale.push(bytes);
    }

    pub fn mark_all_stale(&mut self, argument_bytes: usize) {
        self.pending = None;
        self.stale.clear();
        self.stale.push(0..argument_bytes);
    }

    /// Whether a copy was submitted that has not finished, or that was cancelled with its queue.
    pub fn is_pending(&mut self) -> bool {
        let has_finished = |(queue, count): &mut (Weak<dyn Fence>, u64)| {
            queue.upgrade().is_some_and(|queue| queue.completed() >= *count)
        };
        self.pending.take_if(has_finished);
        self.pending.is_some()
    }

    /// Whether launches on `queue` could start before an earlier copy has ended. Only the queue that
    /// makes a copy is ordered after it.
    pub fn would_race_on(&mut self, queue: &dyn Fence) -> bool {
        let is_other = |(own, _): &(Weak<dyn Fence>, u64)| !std::ptr::addr_eq(own.as_ptr(), queue);
        self.pending.as_ref().is_some_and(is_other) && self.is_pending()
    }

    /// Appends the packets that copy what is stale and wait for that, if anything is.
    pub fn encode(&mut self, host: u64, vram: u64, words: &mut Vec<u32>) {
        if self.stale.is_empty() {
            return;
        }
        self.stale.sort_unstable_by_key(|range| range.start);
        self.stale.dedup_by(|later, earlier| {
            let is_near = later.start < earlier.end + LEAST_GAP;
            if is_near {
                earlier.end = earlier.end.max(later.end);
            }
            is_near
        });
        for range in &self.stale {
            for start in range.clone().step_by(MAX_DMA_BYTES) {
                let (offset, len) = (start as u64, MAX_DMA_BYTES.min(range.end - start));
                words.extend_from_slice(&pm4::dma(vram + offset, host + offset, len));
            }
        }
        words.extend_from_slice(&pm4::dma_wait());
    }

    /// Notes that the packets from [`encode`](Self::encode) are in `queue`'s latest submission.
    pub fn submitted(&mut self, queue: &Arc<impl Fence + 'static>) {
        if !self.stale.is_empty() {
            self.stale.clear();
            self.pending = Some((Arc::downgrade(queue) as _, queue.submitted()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_pattern_of_patches_needs_more_than_the_most_words() {
        const BYTES: usize = 300_000;
        for (len, period) in [(64, 64), (64, 1024), (64, 1088), (32768, 33792), (BYTES, BYTES)] {
            let (mut upload, mut words) = (Upload::default(), Vec::new());
            (0..=BYTES - len)
                .step_by(period)
                .for_each(|start| upload.mark_stale(start..start + len));
            upload.encode(0, 0, &mut words);
            assert!((2 * DMA_WORDS..=Upload::most_words(BYTES)).contains(&words.len()), "{len}");
        }
    }
}
