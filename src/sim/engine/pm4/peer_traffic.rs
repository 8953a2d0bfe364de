//! What a kernel moves between GPUs: how long that takes, and what a bad link does to it.

use std::collections::BTreeMap;

use crate::sim::engine::turn::{Outcome, Turn};
use crate::sim::fabric::Place;
use crate::sim::isa::Footprint;
use crate::sim::memory::Use;

/// The state of one dispatch.
#[derive(Default)]
pub struct PeerTraffic {
    /// Whether it has touched another GPU's memory.
    pub has_crossed: bool,
    /// Whether it has counted as a copy over a bad link.
    is_counted: bool,
}

impl PeerTraffic {
    /// Takes what one slice of the kernel touched.
    pub fn add(&mut self, turn: &Turn<'_>, footprints: &[Footprint]) -> Outcome {
        let (fabric, gpu) = (&turn.queue.fabric, &turn.queue.gpu);
        // The bytes of each place, and for stores the address of one of them.
        let mut read = BTreeMap::<Place, u64>::new();
        let mut stored = BTreeMap::<Place, (u64, u64)>::new();
        for page in footprints.iter().flat_map(Footprint::pages) {
            let Ok(place) = turn.memory.translate(page.address, Use::Read).map(Place::of) else {
                continue;
            };
            if !page.vector_reads.is_empty() {
                *read.entry(place).or_default() += u64::from(page.vector_reads.len());
            }
            if let Some(offset) = page.stores.first_common(&page.stores, u64::MAX) {
                let (bytes, _) = stored.entry(place).or_insert((0, page.address + offset as u64));
                *bytes += u64::from(page.stores.len());
            }
        }
        let is_peer = |place: &Place| matches!(*place, Place::Vram(owner) if owner != gpu.index);
        if !read.keys().chain(stored.keys()).any(is_peer) {
            return Ok(());
        }
        self.has_crossed = true;
        let reads = read.iter().map(|(&place, &bytes)| fabric.carry(gpu, place, bytes));
        let stores = stored.iter().map(|(&place, &(bytes, _))| fabric.carry(gpu, place, bytes));
        turn.queue.clock.add_copy(reads.chain(stores).fold(0.0, f64::max));

        for (&to, &(_, address)) in &stored {
            if let Some(&from) = read.keys().find(|&&from| fabric.is_bad_route(from, to))
                && !std::mem::replace(&mut self.is_counted, true)
                && let Some(random) = fabric.corruption(from, to)
            {
                turn.memory.flip_bit(address, random)?;
            }
        }
        Ok(())
    }
}
