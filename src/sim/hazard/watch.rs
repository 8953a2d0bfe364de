//! What a queue's processor tells the hazard checks.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, MutexGuard};

use super::arrivals::Arrivals;
use super::caches::Level;
use super::finding::{self, Finding};
use super::history::Kind;
use super::kernel::Slice;
use super::operation::{Operation, QueueName, QueueOrder, Time, Work};
use super::pages::Extent;
use super::{Hazards, State};
use crate::sim::gpu::Gpu;
use crate::sim::isa::Footprint;
use crate::sim::memory::{GpuMemory, Region, Use};
use crate::sim::monitor::Report;
use crate::sim::sync::lock;

/// The invalidating bits of a cache operation (P15).
const INVALIDATES: [(u32, Level); 4] =
    [(1 << 7, Level::Scalar), (1 << 8, Level::Vector), (1 << 9, Level::Gl1), (1 << 14, Level::Gl2)];
const GL2_WRITE_BACK: u32 = 1 << 15;

/// One queue's view of its process's [`Hazards`].
pub struct Watch {
    hazards: Arc<Hazards>,
    queue: QueueName,
    /// `None` if the CPU's stores to VRAM are not checked.
    register_page: Option<Arc<Region>>,
}

fn span(start: u64, bytes: u64) -> Range<u64> {
    start..start.saturating_add(bytes)
}

/// Says whether the CPU has stored to the HDP flush register since the last call (K39).
pub fn take_hdp_flush(register_page: &Region) -> bool {
    const UNTOUCHED: u32 = 0xF1A5_F1A5;
    register_page.cell(0).swap(UNTOUCHED.into(), SeqCst) as u32 != UNTOUCHED
}

impl Watch {
    pub fn new(
        hazards: Arc<Hazards>,
        gpu: &Gpu,
        id: u32,
        register_page: Option<Arc<Region>>,
        arrivals: Option<Arrivals>,
    ) -> Self {
        let mut state = lock(&hazards.0);
        let made = state.tick();
        state.queues.entry(made).or_default().arrivals = arrivals;
        drop(state);
        let engines_bypass_gl2 = gpu.compute().is_some_and(|compute| compute.engines_bypass_gl2);
        Self {
            hazards,
            queue: QueueName { gpu: gpu.index, id, made, engines_bypass_gl2 },
            register_page,
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.hazards.0)
    }

    fn advance<T>(&self, change: impl FnOnce(&mut QueueOrder, Time) -> T) -> T {
        let mut state = self.state();
        let now = state.tick();
        change(state.queues.entry(self.queue.made).or_default(), now)
    }

    pub fn now(&self) -> Time {
        self.state().tick()
    }

    pub fn begin(&self, work: Work) -> Arc<Operation> {
        self.advance(|order, now| order.begin(self.queue, work, now))
    }

    /// The queue has new packets, or has passed a wait.
    pub fn inform(&self) {
        self.advance(|order, now| order.informed = now);
    }

    /// The queue takes the packet at `position` of its ring, which is `written` so far. Gives the
    /// end of the packets that were submitted with it. All are in the write pointer's unit.
    pub fn inform_at(&self, position: u64, written: u64) -> u64 {
        self.advance(|order, now| {
            let sample = order.arrivals.as_mut().and_then(|samples| samples.first_beyond(position));
            let (end, submitted) = sample.unwrap_or((written, now));
            order.informed = order.informed.max(submitted);
            end
        })
    }

    /// A word that a wait found may be a flag that a kernel or a copy set.
    pub fn accept_flag(&self, address: u64) {
        let mut state = self.state();
        let word = Extent::Range(span(address, 4));
        let writer = state.history.find_conflict(&word, Kind::Read, |w| Some(w.operation.clone()));
        // The CPU may have seen the flag at any time since it was set.
        if let Some(writer) = writer
            && let Some(order) = state.queues.get_mut(&writer.queue.made)
        {
            order.announce(writer.just_after(), writer.just_after());
        }
    }

    /// The queue has waited for all its work.
    pub fn drain(&self) {
        self.advance(QueueOrder::drain);
    }

    /// The queue has waited for its `DMA_DATA` packets.
    pub fn drain_cp_dma(&self) {
        self.advance(QueueOrder::drain_cp_dma);
    }

    /// Comes before a signal that waited for the work begun before `limit`.
    pub fn announce(&self, limit: Time) {
        self.state().announce(self.queue, |order, now| order.announce(limit, now));
    }

    /// Comes before a write that waits for nothing.
    pub fn write_at_once(&self) {
        self.state().announce(self.queue, QueueOrder::write_at_once);
    }

    /// The engine itself writes these bytes.
    pub fn overwrite(&self, address: u64, bytes: u64) {
        self.state().forget_values(span(address, bytes));
    }

    /// Takes the cache bits as `ACQUIRE_MEM` has them (P15).
    pub fn operate_caches(&self, control: u32) {
        let mut state = self.state();
        let now = state.tick();
        let caches = &mut state.caches[self.queue.gpu];
        for (_, level) in INVALIDATES.into_iter().filter(|(bit, _)| control & bit != 0) {
            caches.invalidate(level, now);
        }
        if control & GL2_WRITE_BACK != 0 {
            caches.write_back(now);
        }
    }

    pub fn flush_hdp(&self) {
        self.state().flush_hdp(self.queue.gpu);
    }

    /// Checks that the CPU can see what a signal that has just been announced stands for.
    pub fn check_signal(&self, memory: &GpuMemory<'_>) -> Option<Report> {
        let mut state = self.state();
        let order = state.queues.get_mut(&self.queue.made)?;
        let (writer, address) =
            order.cached_from_cpu.take_if(|(kernel, _)| kernel.is_announced())?;
        if state.caches[self.queue.gpu].has_written_back(&writer) {
            return None;
        }
        finding::unseen_by_cpu(&writer, address, memory)
    }

    /// Checks and records one slice of a kernel.
    pub fn ran(
        &self,
        kernel: &Arc<Operation>,
        footprints: &[Footprint],
        memory: &GpuMemory<'_>,
    ) -> Option<Report> {
        let mut state = self.state();
        if self.register_page.as_deref().is_none_or(take_hdp_flush) {
            state.flush_hdp(self.queue.gpu);
        }
        if footprints.iter().any(|footprint| footprint.fenced) {
            kernel.claim_report();
        }
        let slice = Slice { kernel, footprints, memory };
        let finding = if kernel.is_reported() { None } else { state.check_slice(slice) };
        state.record_slice(slice);
        finding?.report(kernel, memory)
    }

    /// Reports that a kernel's code has changed at `address` since it was cached.
    pub fn stale_code(
        &self,
        kernel: &Operation,
        address: u64,
        memory: &GpuMemory<'_>,
    ) -> Option<Report> {
        let state = self.state();
        let byte = Extent::Range(span(address, 1));
        let writer =
            state.history.find_conflict(&byte, Kind::Read, |w| Some(w.operation.to_string()));
        Finding::stale_code(address, writer).report(kernel, memory)
    }

    /// Checks and records a copy, or without a source a fill, that has ended.
    pub fn transferred(
        &self,
        transfer: &Arc<Operation>,
        from: Option<u64>,
        memory: &GpuMemory<'_>,
    ) -> Option<Report> {
        let Work::Transfer { to, bytes, is_cp_dma } = transfer.work else { return None };
        let mut state = self.state();
        let is_cached = |at| memory.translate(at, Use::Read).is_ok_and(|buffer| !buffer.uncached);
        let mut finding = None;
        for (kind, start) in [(Kind::Read, from), (Kind::Store, Some(to))] {
            let Some(range) = start.map(|start| span(start, bytes)) else { continue };
            let extent = Extent::Range(range.clone());
            finding = finding.or_else(|| state.check_order(transfer, &extent, kind, is_cached));
            state.history.add_span(transfer, kind, range);
        }
        if !is_cp_dma {
            transfer.end(state.tick());
        }
        state.write(transfer, &Extent::Range(span(to, bytes)));
        finding?.report(transfer, memory)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.state().queues.remove(&self.queue.made);
    }
}
