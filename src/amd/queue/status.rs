//! How far a queue has come: the page that holds its ring pointers, its fence and its error cell.
//!
//! The fence is a word that every submission ends by storing to. It tells the host which
//! submissions have finished, and so which memory can be reused.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::excerpt;
use crate::amd::gpu::Gpu;
use crate::amd::gpu::monitor::{Health, Watched};
use crate::amd::kfd::uapi;
use crate::amd::memory::address_range::PAGE;
use crate::amd::memory::bo::{Bo, Heap};
use crate::amd::packets::RingFormat;
use crate::backend::{Fence, Kind};
use crate::error::{Awaited, Fault, QueueState, Result};

// Offsets in the page. Each has its own cache line, since different agents write them (Q6).
const WRITE_POINTER: usize = 0;
const READ_POINTER: usize = 128;
const FENCE: usize = 256;
const ERROR: usize = 384;

/// The fence counts modulo 2³¹, since an SDMA engine stores only 32 bits at once (S6). No engine
/// waits on it, so wrapping is harmless.
const FENCE_MASK: u64 = (1 << 31) - 1;
/// The fence starts 500 below its maximum, so ordinary runs exercise the wrap-around.
const FENCE_START: u64 = FENCE_MASK - 500;

pub struct Status {
    pub name: String,
    pub format: RingFormat,
    pub ring_words: usize,
    pub gpu: Arc<Gpu>,
    /// Linux insists on exactly one page, in GTT of the queue's own GPU (Q6, Q7).
    page: Bo,
    /// Weak, because this structure can outlive the queue.
    ring: Weak<Bo>,
    submitted: AtomicU64,
}

impl Status {
    pub fn new(gpu: &Arc<Gpu>, kind: Kind, ring: &Arc<Bo>) -> Result<Self> {
        let page = Bo::new(&gpu.vm, Heap::Gtt, PAGE)?;
        for offset in [WRITE_POINTER, READ_POINTER, ERROR] {
            page.double_word(offset).store(0, Ordering::Relaxed);
        }
        page.word(FENCE).store(fence_word(0), Ordering::Relaxed);
        let name = kind.name_queue(&gpu.info.name);
        let (ring_words, ring) = (ring.len() / 4, Arc::downgrade(ring));
        Ok(Self {
            name,
            format: if kind == Kind::Compute { RingFormat::Pm4 } else { RingFormat::Sdma },
            ring_words,
            gpu: gpu.clone(),
            page,
            ring,
            submitted: AtomicU64::new(0),
        })
    }

    pub fn write_pointer_address(&self) -> u64 {
        self.page.address() + WRITE_POINTER as u64
    }

    pub fn read_pointer_address(&self) -> u64 {
        self.page.address() + READ_POINTER as u64
    }

    pub fn error_address(&self) -> u64 {
        self.page.address() + ERROR as u64
    }

    /// What the write pointer and the doorbell hold once `written` words are in the ring (Q15).
    pub fn pointer_for(&self, written: u64) -> u64 {
        written * self.format.pointer_units_per_word()
    }

    pub fn write_pointer(&self) -> &AtomicU64 {
        self.page.double_word(WRITE_POINTER)
    }

    /// How many of the `written` words the engine has read. Their space in the ring can be reused,
    /// but their work may still be running (Q18).
    pub fn words_read(&self, written: u64) -> u64 {
        match self.format {
            // The read pointer is a 32-bit offset that wraps with the ring (Q16).
            RingFormat::Pm4 => {
                let offset = u64::from(self.page.word(READ_POINTER).load(Ordering::Acquire));
                written.saturating_sub(written.wrapping_sub(offset) & (self.ring_words as u64 - 1))
            }
            // The read pointer is a count of bytes that never wraps (Q17).
            RingFormat::Sdma => {
                written.min(self.page.double_word(READ_POINTER).load(Ordering::Acquire) / 4)
            }
        }
    }

    /// The address and value of the fence that ends the next submission.
    pub fn next_fence(&self) -> (u64, u32) {
        (self.page.address() + FENCE as u64, fence_word(self.submitted() + 1))
    }

    /// Called by the queue's one submitter, before the engine can see the submission.
    pub fn count_submission(&self) {
        self.submitted.store(self.submitted() + 1, Ordering::Release);
    }

    /// Waits until `count` submissions have finished.
    pub fn wait_for(&self, count: u64, timeout: Duration, awaited: Awaited) -> Result<()> {
        let done = || self.completed() >= count;
        self.gpu.monitor.wait(&self.gpu.health, None, timeout, done, || awaited)
    }
}

impl Watched for Status {
    fn health(&self) -> &Health {
        &self.gpu.health
    }

    /// Linux sets one bit of the error cell for each exception code (E11).
    fn error(&self) -> Option<Fault> {
        let bits = self.page.double_word(ERROR).load(Ordering::Acquire);
        (bits != 0).then(|| match bits.trailing_zeros() + 1 {
            uapi::EC_QUEUE_WAVE_ABORT => Fault::Trap { queue: self.name.clone() },
            code => Fault::Queue { queue: self.name.clone(), code },
        })
    }

    fn is_computing(&self) -> bool {
        matches!(self.format, RingFormat::Pm4) && self.completed() < self.submitted()
    }

    fn state_if_busy(&self, with_packets: bool) -> Option<QueueState> {
        let (completed, submitted) = (self.completed(), self.submitted());
        let written =
            self.write_pointer().load(Ordering::Acquire) / self.format.pointer_units_per_word();
        let read = self.words_read(written);
        let fence = (self.next_fence().0, fence_word(completed + 1));
        let excerpt = |ring: Arc<Bo>| {
            excerpt::around(&ring, self.format, fence, &self.gpu.indirect_buffers, read, written)
        };
        (completed < submitted).then(|| QueueState {
            name: self.name.clone(),
            read_pointer: read * 4,
            write_pointer: written * 4,
            submitted,
            completed,
            fault: self.gpu.health.fault().cloned(),
            packets: self.ring.upgrade().filter(|_| with_packets).map(excerpt).unwrap_or_default(),
            work: None,
        })
    }
}

impl Fence for Status {
    fn submitted(&self) -> u64 {
        self.submitted.load(Ordering::Acquire)
    }

    fn completed(&self) -> u64 {
        if !self.page.fork_guard().is_same_process() {
            return 0;
        }
        // The fence is read before the count of submissions, so that it cannot be ahead of that.
        let word = self.page.word(FENCE).load(Ordering::Acquire);
        completed(self.submitted(), word)
    }

    fn wait(&self, count: u64, timeout: Duration) -> Result<()> {
        self.wait_for(count, timeout, Awaited::Idle)
    }
}

fn fence_word(count: u64) -> u32 {
    ((count + FENCE_START) & FENCE_MASK) as u32
}

/// No ring holds 2³¹ submissions, so the word tells how far the engine is behind.
fn completed(submitted: u64, word: u32) -> u64 {
    submitted.saturating_sub(u64::from(fence_word(submitted).wrapping_sub(word)) & FENCE_MASK)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fence_is_read_right_across_every_wrap() {
        for edge in [501, 1 << 31, (1 << 31) + 501, 1 << 32, (1 << 32) + 501, 1 << 40] {
            for submitted in edge - 3..edge + 3 {
                for behind in [0, 1, 2, 400] {
                    let word = fence_word(submitted - behind);
                    assert!(word < 1 << 31);
                    assert_eq!(completed(submitted, word), submitted - behind);
                }
            }
        }
    }
}
