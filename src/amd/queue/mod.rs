//! Submission: a list's words, with what the queue adds before and after them.

mod excerpt;
mod hardware;
mod ring;
mod save_area;
mod scratch;
mod status;

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use crate::amd::encode::compute::ComputeEncoder;
use crate::amd::encode::copy::CopyEncoder;
use crate::amd::gpu::Gpu;
use crate::amd::packets::RingFormat;
use crate::amd::packets::pm4;
use crate::amd::packets::sdma;
use crate::backend::{self, Encoder, Fence, Kind};
use crate::error::{Awaited, Result, refuse};
use hardware::HardwareQueue;
use ring::Ring;
use scratch::Scratch;

/// Each version of a patched list that is in flight pins an image. A host that outruns the GPU is
/// held back once about twice this much is pinned, as it is by a full ring.
const IMAGE_BYTES_PER_LAP: usize = 128 << 20;

pub struct Queue {
    /// Declared first, so that the queue stops before its scratch is freed.
    ring: Ring,
    scratch: Scratch,
    /// Kept between submissions for its capacity.
    prologue: Vec<u32>,
    /// The count of submissions when this lap began, and the bytes of images written since.
    lap: (u64, usize),
}

impl Queue {
    pub fn new(gpu: &Arc<Gpu>, kind: Kind, ring_bytes: usize, engine: Option<u32>) -> Result<Self> {
        let ring = Ring::new(HardwareQueue::new(gpu, kind, ring_bytes, engine)?);
        Ok(Self { ring, scratch: Scratch::default(), prologue: Vec::new(), lap: (0, 0) })
    }

    fn submit_compute(&mut self, list: &ComputeEncoder, timeout: Duration) -> Result<()> {
        let status = self.ring.status();
        if list.fresh_bytes > 0 && self.lap.1 >= IMAGE_BYTES_PER_LAP {
            status.wait_for(self.lap.0, timeout, Awaited::RingSpace)?;
            self.lap = (status.submitted(), 0);
        }
        self.lap.1 += list.fresh_bytes;
        self.prologue.clear();
        if let Some(wave_bytes) = list.scratch_bytes() {
            self.scratch.bind(status, wave_bytes, &mut self.prologue)?;
        }
        let (address, value) = status.next_fence();
        // Once the fence has passed, memory is freed and reused, so no write to it may linger in a
        // cache.
        let fence = pm4::store(address, value, list.final_release());
        let parts = [&self.prologue, list.ring_words(), &fence];
        if parts.iter().map(|part| part.len()).sum::<usize>() > self.ring.max_write() {
            refuse!("the list needs more indirect buffers than this queue's ring can name");
        }
        self.ring.write(&parts, timeout)?;
        if !self.prologue.is_empty() {
            self.scratch.bound();
        }
        self.ring.status().count_submission();
        self.ring.publish();
        Ok(())
    }

    fn submit_copy(&mut self, list: &CopyEncoder, timeout: Duration) -> Result<()> {
        let (address, value) = self.ring.status().next_fence();
        let fence = sdma::fence(address, value, self.ring.status().gpu.chip.generation.sdma.fence);
        let parts = [list.words(), list.ending(), &fence];
        if parts.iter().map(|part| part.len()).sum::<usize>() <= self.ring.max_write() {
            self.ring.write(&parts, timeout)?;
            self.ring.status().count_submission();
        } else {
            // The list goes in by quarters of the ring, so that the engine reads one while we write
            // another.
            for (index, piece) in list.pieces(self.ring.max_write() / 2).enumerate() {
                self.ring.write(&[piece], timeout)?;
                if index == 0 {
                    self.ring.status().count_submission();
                }
                self.ring.publish();
            }
            self.ring.write(&parts[1..], timeout)?;
        }
        self.ring.publish();
        Ok(())
    }
}

impl backend::Queue for Queue {
    fn submit(&mut self, encoder: &dyn Encoder, timeout: Duration) -> Result<()> {
        let encoder: &dyn Any = encoder;
        let mismatch = "the API admits only lists of the queue's own device and kind";
        match self.ring.status().format {
            RingFormat::Pm4 => {
                self.submit_compute(encoder.downcast_ref().expect(mismatch), timeout)
            }
            RingFormat::Sdma => self.submit_copy(encoder.downcast_ref().expect(mismatch), timeout),
        }
    }

    fn name(&self) -> &str {
        &self.ring.status().name
    }

    fn fence(&self) -> Arc<dyn Fence> {
        self.ring.status().clone()
    }

    fn engine(&self) -> Option<u32> {
        self.ring.hardware.engine()
    }

    fn stop(&mut self) -> Result<()> {
        self.ring
            .hardware
            .destroy()
            .inspect_err(|_| std::mem::forget(std::mem::take(&mut self.scratch)))
    }
}
