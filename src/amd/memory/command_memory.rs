//! The memory of command buffers, and a directory through which a timeout can show their packets.

use std::any::Any;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use super::pool::Block;
use crate::backend::Hold;
use crate::host::sync::lock;

/// The lock keeps a timeout from reading the memory while its list rewrites it.
pub struct CommandMemory(Mutex<Blocks>);

pub struct Blocks {
    pub host: Block,
    /// Where the queue copies the kernel arguments, if the list has them read from VRAM.
    pub vram: Option<Block>,
}

impl CommandMemory {
    pub fn new(host: Block) -> Self {
        Self(Mutex::new(Blocks { host, vram: None }))
    }

    #[inline]
    pub fn blocks(&self) -> MutexGuard<'_, Blocks> {
        lock(&self.0)
    }
}

/// The command memory of one GPU that has held indirect buffers. The references are weak, so that
/// being listed here keeps no buffer from being freed or reused.
#[derive(Default)]
pub struct IndirectBuffers(Mutex<Vec<Weak<dyn Any + Send + Sync>>>);

impl IndirectBuffers {
    /// `memory` is a [`CommandMemory`].
    pub fn add(&self, memory: &Hold) {
        let mut known = lock(&self.0);
        if known.len() == known.capacity() {
            known.retain(|memory| memory.strong_count() > 0);
            // Doubling the capacity makes these sweeps rare, so that adding stays cheap.
            let live = known.len();
            known.reserve(live);
        }
        known.push(Arc::downgrade(memory));
    }

    /// Reads `words` words at a GPU address, if they all lie in one live command buffer.
    pub fn read(&self, address: u64, words: usize) -> Option<Vec<u32>> {
        let known = lock(&self.0).clone();
        known.iter().filter_map(Weak::upgrade).find_map(|memory| {
            let block = &memory.downcast_ref::<CommandMemory>()?.blocks().host;
            let start = usize::try_from(address.checked_sub(block.address())?).ok()?;
            let inside = start.is_multiple_of(4) && start.checked_add(words * 4)? <= block.len;
            let word = |index: usize| block.bo.word(block.offset + start + index * 4).load(Relaxed);
            inside.then(|| (0..words).map(word).collect())
        })
    }
}
