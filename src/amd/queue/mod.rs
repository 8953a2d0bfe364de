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
use crate::backend::recording::Recording;
use crate::backend::{self, Encoder, Fence, Kind};
use crate::error::{Awaited, Result, refuse};
use hardware::HardwareQueue;
use ring::Ring;
use scratch::Scratch;

/// Each version of a patched list that is in flight pins a command buffer. After every "lap" of this
/// many bytes, the queue waits until the lap before it has finished. So a host that outruns the GPU
/// is held back once about twice this much is pinned, as it is by a full ring.
const BYTES_PER_LAP: usize = 128 << 20;

pub struct Queue {
    /// Declared first, so that the queue stops before its scratch is freed.
    ring: Ring,
    scratch: Scratch,
    /// The packets that go before a list. The vector is kept for its capacity.
    prologue: Vec<u32>,
    /// The number of submissions when this lap began.
    lap_start: u64,
    /// The bytes of command buffers that were written since.
    lap_bytes: usize,
}

impl Queue {
    pub fn new(gpu: &Arc<Gpu>, kind: Kind, ring_bytes: usize, engine: Option<u32>) -> Result<Self> {
        let ring = Ring::new(HardwareQueue::new(gpu, kind, ring_bytes, engine)?);
        Ok(Self {
            ring,
            scratch: Scratch::default(),
            prologue: Vec::new(),
            lap_start: 0,
            lap_bytes: 0,
        })
    }

    fn submit_compute(
        &mut self,
        recording: &Recording,
        list: &mut ComputeEncoder,
        timeout: Duration,
    ) -> Result<()> {
        let status = self.ring.status();
        status.gpu.health.check()?;
        self.prologue.clear();
        let launches = list.scratch_bytes();
        if let Some(wave_bytes) = launches {
            list.use_scratch(self.scratch.bind(status, wave_bytes, &mut self.prologue)?);
        }
        let fresh_bytes = list.bytes_to_write(recording, &**status);
        if fresh_bytes > 0 {
            if self.lap_bytes >= BYTES_PER_LAP {
                status.wait_for(self.lap_start, timeout, Awaited::RingSpace)?;
                (self.lap_start, self.lap_bytes) = (status.submitted(), 0);
            }
            list.write_buffer(recording)?;
            self.lap_bytes += fresh_bytes.next_power_of_two();
        }
        list.encode_upload(&mut self.prologue);
        let (address, value) = status.next_fence();
        // Once the fence has passed, memory is freed and reused, so no write to it may linger in a
        // cache.
        let fence = pm4::store(address, value, list.final_release());
        let parts = [&self.prologue, list.ring_words(), &fence];
        if parts.iter().map(|part| part.len()).sum::<usize>() > self.ring.max_write() {
            refuse!("the list needs more indirect buffers than this queue's ring can name");
        }
        self.ring.write(&parts, timeout)?;
        if launches.is_some() {
            self.scratch.bound();
        }
        self.ring.status().count_submission();
        self.ring.publish();
        list.submitted(self.ring.status());
        Ok(())
    }

    fn submit_copy(
        &mut self,
        recording: &Recording,
        list: &mut CopyEncoder,
        timeout: Duration,
    ) -> Result<()> {
        list.refresh(recording);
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
    fn submit(
        &mut self,
        recording: &Recording,
        encoder: &mut dyn Encoder,
        timeout: Duration,
    ) -> Result<()> {
        let encoder: &mut dyn Any = encoder;
        let mismatch = "the API admits only lists of the queue's own device and kind";
        match self.ring.status().format {
            RingFormat::Pm4 => {
                self.submit_compute(recording, encoder.downcast_mut().expect(mismatch), timeout)
            }
            RingFormat::Sdma => {
                self.submit_copy(recording, encoder.downcast_mut().expect(mismatch), timeout)
            }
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

    fn set_scheduled(&mut self, scheduled: bool) -> Result<()> {
        self.ring.hardware.set_scheduled(scheduled)
    }

    fn stop(&mut self) -> Result<()> {
        // If the queue cannot be stopped, its waves may still use the scratch.
        self.ring
            .hardware
            .destroy()
            .inspect_err(|_| std::mem::forget(std::mem::take(&mut self.scratch)))
    }
}
