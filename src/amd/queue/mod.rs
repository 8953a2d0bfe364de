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
use crate::amd::encode::copy::{self, CopyEncoder};
use crate::amd::encode::pm4_words;
use crate::amd::gpu::Gpu;
use crate::amd::packets::RingFormat;
use crate::amd::packets::pm4;
use crate::amd::packets::sdma;
use crate::backend::switches::Switches;
use crate::backend::{self, Batch, Fence, QueueSpec};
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
    switches: Switches,
    /// The packets that go before and after a list. The vectors are kept for their capacity.
    prologue: Vec<u32>,
    epilogue: Vec<u32>,
    /// The number of submissions when this lap began.
    lap_start: u64,
    /// The bytes of command buffers that were written since.
    lap_bytes: usize,
}

const MISMATCH: &str = "the API admits only lists of the queue's own device and kind";

impl Queue {
    pub fn new(gpu: &Arc<Gpu>, switches: Switches, spec: QueueSpec) -> Result<Self> {
        let ring = Ring::new(HardwareQueue::new(gpu, spec)?);
        let (scratch, prologue, epilogue) = Default::default();
        Ok(Self { ring, scratch, switches, prologue, epilogue, lap_start: 0, lap_bytes: 0 })
    }

    fn submit_compute(&mut self, batch: Batch<'_>, timeout: Duration) -> Result<()> {
        let Batch { waits, recording, encoder, signals } = batch;
        let list: &mut ComputeEncoder = (encoder as &mut dyn Any).downcast_mut().expect(MISMATCH);
        let status = self.ring.status();
        status.gpu.health.check()?;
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
        waits.iter().for_each(|&mark| pm4_words::wait(&mut self.prologue, mark, self.switches));
        for &mark in signals {
            pm4_words::signal(
                &mut self.epilogue,
                mark,
                status.gpu.compute()?,
                &status.gpu.monitor.events,
            );
        }
        let (address, value) = status.next_fence();
        // Once the fence has passed, memory is freed and reused, so no write to it may linger in a
        // cache. A signal has seen to that already.
        let release = if signals.is_empty() { list.final_release() } else { pm4::Release::empty() };
        let fence = pm4::store(address, value, release);
        let parts = [&self.prologue, list.ring_words(), &self.epilogue, &fence];
        if words_in(&parts) > self.ring.max_write() {
            refuse!(
                "this queue's ring is too small for the list's indirect buffers, waits and signals"
            );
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

    fn submit_copy(&mut self, batch: Batch<'_>, timeout: Duration) -> Result<()> {
        let Batch { waits, recording, encoder, signals } = batch;
        let list: &mut CopyEncoder = (encoder as &mut dyn Any).downcast_mut().expect(MISMATCH);
        list.refresh(recording);
        let status = self.ring.status();
        waits
            .iter()
            .for_each(|mark| self.prologue.extend(sdma::wait_at_least(mark.address, mark.value)));
        signals.iter().for_each(|&mark| self.epilogue.extend(copy::signal(&status.gpu, mark)));
        let (address, value) = status.next_fence();
        let fence = sdma::fence(address, value, status.gpu.chip.generation.sdma.fence);
        let parts = [&self.prologue, list.words(), list.ending(), &self.epilogue, &fence];
        let most = self.ring.max_write();
        if words_in(&parts) <= most {
            self.ring.write(&parts, timeout)?;
            self.ring.status().count_submission();
        } else if words_in(&parts) - list.words().len() > most / 2 {
            refuse!("this queue's ring is too small for so many waits and signals");
        } else {
            // The list goes in by quarters of the ring, so that the engine reads one while we write
            // another.
            for (index, piece) in list.pieces(most / 2).enumerate() {
                self.ring.write(&[if index == 0 { parts[0] } else { &[] }, piece], timeout)?;
                if index == 0 {
                    self.ring.status().count_submission();
                }
                self.ring.publish();
            }
            self.ring.write(&parts[2..], timeout)?;
        }
        self.ring.publish();
        Ok(())
    }
}

fn words_in(parts: &[&[u32]]) -> usize {
    parts.iter().map(|part| part.len()).sum()
}

impl backend::Queue for Queue {
    fn submit(&mut self, batch: Batch<'_>, timeout: Duration) -> Result<()> {
        self.prologue.clear();
        self.epilogue.clear();
        match self.ring.status().format {
            RingFormat::Pm4 => self.submit_compute(batch, timeout),
            RingFormat::Sdma => self.submit_copy(batch, timeout),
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
