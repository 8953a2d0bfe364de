//! Writing packets into a queue's ring: wrap-around, back-pressure and publication.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::hardware::HardwareQueue;
use super::status::Status;
use crate::amd::encode::log_packets;
use crate::error::{Awaited, Result};

pub struct Ring {
    pub hardware: HardwareQueue,
    /// The words written since the queue was created.
    written: u64,
    /// How many of them the engine had read when its pointer was last checked.
    read: u64,
}

impl Ring {
    pub fn new(hardware: HardwareQueue) -> Self {
        Self { hardware, written: 0, read: 0 }
    }

    pub fn status(&self) -> &Arc<Status> {
        self.hardware.status()
    }

    /// The most words that one [`write`](Self::write) takes. Even with padding that is less than the
    /// whole ring, so it fits once the engine has caught up.
    pub fn max_write(&self) -> usize {
        self.capacity() / 2
    }

    /// Writes runs of whole packets, all or none. The engine sees them after [`Self::publish`].
    #[inline]
    pub fn write(&mut self, parts: &[&[u32]], timeout: Duration) -> Result<()> {
        let len = parts.iter().map(|part| part.len()).sum();
        let padding = self.make_room(len, timeout)?;
        if padding > 0 {
            // SAFETY: `make_room` counted the padding. Zeros are NOPs for SDMA (S1).
            unsafe { self.free_words(padding).write_bytes(0, padding) };
            self.written += padding as u64;
        }
        for part in parts.iter().filter(|part| !part.is_empty()) {
            log_packets(&self.status().name, self.status().format, part);
            // A PM4 packet may straddle the end (P2).
            let (before_end, after_end) = part.split_at(part.len().min(self.words_to_end()));
            self.append(before_end);
            if !after_end.is_empty() {
                self.append(after_end);
            }
        }
        Ok(())
    }

    /// Lets the engine see what was written. The firmware also polls the write pointer, and may start
    /// before the doorbell rings, so the packets must be in memory before the pointer is (Q19).
    #[inline]
    pub fn publish(&mut self) {
        let pointer = self.status().pointer_for(self.written);
        device_barrier();
        self.status().write_pointer().store(pointer, Ordering::Release);
        device_barrier();
        // SAFETY: only whole packets are written, and `make_room` ruled out a forked child.
        unsafe { self.hardware.ring_doorbell(pointer) };
        prefetch_for_writing(self.free_words(0));
    }

    /// Waits until `len` words fit, and returns how many words of padding must come first.
    #[inline]
    fn make_room(&mut self, len: usize, timeout: Duration) -> Result<usize> {
        assert!(len <= self.max_write());
        let status = self.hardware.status();
        status.gpu.health.check()?;
        // Where a packet may not wrap around, the rest of the ring is padded instead (S13).
        let tail = self.words_to_end();
        let padding = if !status.format.packets_may_wrap() && len > tail { tail } else { 0 };
        // A full ring would look like an empty one, so a word stays free (Q16, Q17).
        let must_have_read =
            (self.written + (padding + len) as u64 + 1).saturating_sub(self.capacity() as u64);
        if self.read < must_have_read {
            let has_room = || {
                self.read = status.words_read(self.written);
                self.read >= must_have_read
            };
            let gpu = &status.gpu;
            gpu.monitor.wait(&gpu.health, None, timeout, has_room, || Awaited::RingSpace)?;
        }
        Ok(padding)
    }

    #[inline]
    fn append(&mut self, words: &[u32]) {
        // SAFETY: `make_room` has seen that the engine has finished with these words.
        unsafe {
            self.free_words(words.len()).copy_from_nonoverlapping(words.as_ptr(), words.len())
        };
        self.written += words.len() as u64;
    }

    /// The next `len` words, which end at or before the ring's end.
    fn free_words(&self, len: usize) -> *mut u32 {
        let position = self.capacity() - self.words_to_end();
        self.hardware.ring().bytes(position * 4, len * 4).cast()
    }

    fn capacity(&self) -> usize {
        self.status().ring_words
    }

    fn words_to_end(&self) -> usize {
        self.capacity() - (self.written as usize & (self.capacity() - 1))
    }
}

/// A barrier waits for every store before it, so a cache miss in the ring would be most of the cost
/// of a submission. This fetches the lines for the next one, without changing them.
#[inline]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
fn prefetch_for_writing(next: *mut u32) {
    #[cfg(target_arch = "x86_64")]
    for line in 2..8 {
        // SAFETY: a prefetch is a hint, and never faults.
        unsafe {
            std::arch::asm!(
                "prefetchw [{}]",
                in(reg) next.wrapping_byte_add(line * 64),
                options(nostack, preserves_flags),
            );
        }
    }
}

/// Orders the stores on either side as a device sees them, whatever the memory's type. An atomic
/// fence promises that only between CPUs. These are Linux's `wmb`, or stronger.
#[inline]
fn device_barrier() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the instruction only orders memory accesses.
    unsafe {
        std::arch::asm!("sfence", options(nostack, preserves_flags));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the instruction only orders memory accesses.
    unsafe {
        std::arch::asm!("dsb sy", options(nostack, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    std::sync::atomic::fence(Ordering::SeqCst);
}

#[cfg(all(test, feature = "sim"))]
mod tests;
