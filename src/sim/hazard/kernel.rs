//! Checks and records what a kernel touched in one slice.

use std::sync::Arc;

use super::State;
use super::finding::Finding;
use super::history::Kind;
use super::operation::Operation;
use super::pages::Extent;
use crate::sim::isa::{Footprint, Touched};
use crate::sim::memory::{ByteSet, GpuMemory, Use};

/// The footprints of the workers that ran the slice.
#[derive(Clone, Copy)]
pub struct Slice<'a, 'table> {
    pub kernel: &'a Arc<Operation>,
    pub footprints: &'a [Footprint],
    pub memory: &'a GpuMemory<'table>,
}

fn accesses(page: &Touched) -> impl Iterator<Item = (Kind, &ByteSet)> {
    let all = [
        (Kind::Read, &page.scalar_reads),
        (Kind::Read, &page.vector_reads),
        (Kind::Store, &page.stores),
        (Kind::Atomic, &page.atomics),
    ];
    all.into_iter().filter(|(_, bytes)| !bytes.is_empty())
}

impl Slice<'_, '_> {
    fn pages(&self) -> impl Iterator<Item = &Touched> {
        self.footprints.iter().flat_map(Footprint::pages)
    }

    fn written_by_sibling(&self, page: &Touched, offset: usize) -> bool {
        let siblings = self.pages().filter(|other| !std::ptr::eq(*other, page));
        let mut siblings = siblings.filter(|other| other.address == page.address);
        siblings.any(|other| other.stores.contains(offset) || other.atomics.contains(offset))
    }
}

impl State {
    /// A race comes first, as it makes reads stale too.
    pub(super) fn check_slice(&mut self, slice: Slice<'_, '_>) -> Option<Finding> {
        let Slice { kernel, memory, .. } = slice;
        let buffer_at = |address| memory.translate(address, Use::Read).ok();
        let is_cached = |address| buffer_at(address).is_some_and(|buffer| !buffer.uncached);
        let disorder = slice.pages().find_map(|page| {
            accesses(page).find_map(|(kind, bytes)| {
                self.check_order(kernel, &Extent::Page(page.address, bytes), kind, is_cached)
            })
        });
        let caches = &mut self.caches[kernel.queue.gpu];
        let finding = disorder.or_else(|| {
            slice.pages().find_map(|page| {
                let stale = caches.check(kernel, page, |at| slice.written_by_sibling(page, at))?;
                Some(Finding::stale(kernel, &stale, buffer_at(page.address)?))
            })
        });
        finding.or_else(|| {
            let mut pages = slice.pages().filter(|_| caches.reorders_uncached);
            pages.find_map(|page| {
                let offset = page.stores.first_common(&page.vector_reads, u64::MAX)?;
                (!is_cached(page.address)).then(|| Finding::unordered(page.address + offset as u64))
            })
        })
    }

    pub(super) fn record_slice(&mut self, slice: Slice<'_, '_>) {
        let Slice { kernel, footprints, memory } = slice;
        let gpu = kernel.queue.gpu;
        for page in slice.pages() {
            let Ok(buffer) = memory.translate(page.address, Use::Read) else { continue };
            self.caches[gpu].fill(page, buffer);
            for (kind, bytes) in accesses(page) {
                self.history.add_page(kernel, kind, page.address, bytes);
                if kind == Kind::Read {
                    continue;
                }
                self.write(kernel, &Extent::Page(page.address, bytes));
                if buffer.cpu_access
                    && !buffer.uncached
                    && let Some(offset) = bytes.first_common(bytes, u64::MAX)
                    && let Some(order) = self.queues.get_mut(&kernel.queue.made)
                {
                    order.cached_from_cpu = Some((kernel.clone(), page.address + offset as u64));
                }
            }
            if buffer.cpu_access {
                self.caches[gpu].keep_values(page, memory);
            }
        }
        if footprints.iter().any(|footprint| footprint.incomplete) {
            self.forget_values(0..u64::MAX);
        }
    }
}
