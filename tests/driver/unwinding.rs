//! The caller's code panics inside hcq.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use hcq::{Grid, Memory};
use memmap2::MmapMut;
use tracing::{Event, Metadata, span};

use crate::common::{PATIENCE, Rig, run};

/// Panics whenever it is asked anything, without the noise of a message.
struct Hostile(Arc<AtomicUsize>);

impl tracing::Subscriber for Hostile {
    fn register_callsite(&self, _: &Metadata<'_>) -> tracing::subscriber::Interest {
        tracing::subscriber::Interest::sometimes()
    }

    fn enabled(&self, _: &Metadata<'_>) -> bool {
        self.0.fetch_add(1, SeqCst) % 7 != 6 || std::panic::resume_unwind(Box::new(()))
    }

    fn event(&self, _: &Event<'_>) {
        std::panic::resume_unwind(Box::new(()))
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

/// The rig fails the test if the GPU touches memory that was freed.
#[test]
fn a_subscriber_that_panics_at_every_event_frees_nothing_under_the_gpu() {
    let (rig, asked) = (Rig::new(""), Arc::new(AtomicUsize::new(0)));
    let result = tracing::subscriber::with_default(Hostile(asked.clone()), || {
        let (mut compute, mut copy) =
            (rig.gpu.compute_queue().unwrap(), rig.gpu.copy_queue().unwrap());
        let (result, computed) = (rig.buffer(Memory::Host, &[0f32]), rig.gpu.signal(0).unwrap());
        let (large, add_one) = (rig.gpu.upload(&[0f32; 1 << 16]).unwrap(), rig.kernel("add_one"));
        let (mut launches, mut copies) = (rig.gpu.compute_list(), rig.gpu.copy_list());
        for _ in 0..20 {
            // SAFETY: one work-item touches the first float.
            unsafe { launches.exec(&add_one, Grid::linear(1, 1), (&large, &large)) }.unwrap();
        }
        launches.signal(&computed, 1).unwrap();
        copies.wait(&computed, 1).unwrap();
        copies.copy(&result, &large.slice(..4).unwrap()).unwrap();
        let stall = rig.machine.hold_engines();
        compute.submit(&mut launches).unwrap();
        copy.submit(&mut copies).unwrap();
        drop((launches, copies, large, add_one, computed, stall));
        run(&mut compute, &mut rig.gpu.compute_list());
        run(&mut copy, &mut rig.gpu.copy_list());
        result.to_vec::<f32>().unwrap()
    });
    assert_eq!(result, [20.0]);
    assert!(asked.load(SeqCst) > 20);
}

struct Owner {
    _pages: MmapMut,
    drops: Arc<AtomicUsize>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.drops.fetch_add(1, SeqCst);
        std::panic::resume_unwind(Box::new(()))
    }
}

/// The owners are dropped within a later `submit`, when that retires the list that named them.
#[test]
fn owners_that_panic_in_their_drop_leave_the_queue_whole() {
    let (rig, drops) = (Rig::new(""), Arc::new(AtomicUsize::new(0)));
    let (mut queue, mut list) = (rig.gpu.copy_queue().unwrap(), rig.gpu.copy_list());
    for _ in 0..3 {
        let mut pages = MmapMut::map_anon(4096).unwrap();
        let bytes = NonNull::from(&mut pages[..]);
        // SAFETY: the owner has the pages.
        let imported =
            unsafe { rig.gpu.import(bytes, Owner { _pages: pages, drops: drops.clone() }) };
        list.fill(&imported.unwrap(), 1).unwrap();
    }
    let word = rig.buffer(Memory::Host, &[0u32]);
    queue.submit(&mut list).unwrap();
    list.clear();
    list.fill(&word, 7).unwrap();
    while drops.load(SeqCst) < 3 {
        queue.submit(&mut list).unwrap();
    }
    queue.synchronize(PATIENCE).unwrap();
    assert_eq!(word.to_vec::<u32>().unwrap(), [7]);
}
