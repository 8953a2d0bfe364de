//! What the compute queues of one GPU share, in all processes. MEC is AMD's name for the engine.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::sim::sync::lock;

#[derive(Default)]
pub struct Mec {
    queues: AtomicU32,
    /// For each bit of the HDP flush register, the number of live queues that have used it.
    hdp_users: Mutex<[u32; 32]>,
}

/// One queue's place on its GPU's engine.
pub struct MecSlot {
    mec: Arc<Mec>,
    hdp_bits: AtomicU32,
}

impl MecSlot {
    pub fn new(mec: Arc<Mec>) -> Self {
        mec.queues.fetch_add(1, Relaxed);
        Self { mec, hdp_bits: 0.into() }
    }

    /// The compute queues of the GPU, this one included.
    pub fn queues(&self) -> u32 {
        self.mec.queues.load(Relaxed)
    }

    /// Notes an HDP handshake on these bits. Gives those that this queue uses for the first time,
    /// and that another queue uses too.
    pub(super) fn request_hdp_flush(&self, bits: u32) -> u32 {
        let new = bits & !self.hdp_bits.fetch_or(bits, Relaxed);
        let mut shared = 0;
        self.for_each_bit(new, |bit, users| {
            shared |= u32::from(*users > 0) << bit;
            *users += 1;
        });
        shared
    }

    /// Gives the place up. It is called once, as the queue is destroyed.
    pub(super) fn leave(&self) {
        self.mec.queues.fetch_sub(1, Relaxed);
        self.for_each_bit(self.hdp_bits.load(Relaxed), |_, users| *users -= 1);
    }

    fn for_each_bit(&self, bits: u32, mut visit: impl FnMut(u32, &mut u32)) {
        let mut users = lock(&self.mec.hdp_users);
        (0..32)
            .filter(|bit| bits >> bit & 1 != 0)
            .for_each(|bit| visit(bit, &mut users[bit as usize]));
    }
}
