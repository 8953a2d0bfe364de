//! The memory of command buffers, and a directory of the long ones. Through that, a timeout can show
//! their packets, and an allocation that fails can free the spare ones.

use std::any::Any;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use super::pool::Block;
use crate::backend::Hold;
use crate::host::sync::lock;

/// The lock keeps others from reading or freeing the memory while its list uses it.
pub struct CommandMemory(Mutex<Contents>);

pub struct Contents {
    /// `None` once it has been freed because memory was short.
    pub blocks: Option<Blocks>,
    /// Whether its list has moved on to a newer buffer, and keeps this one only for reuse.
    pub is_spare: bool,
}

pub struct Blocks {
    pub host: Block,
    /// Where the queue copies the kernel arguments, if the list has them read from VRAM.
    pub vram: Option<Block>,
}

impl CommandMemory {
    pub fn new(host: Block) -> Self {
        Self(Mutex::new(Contents { blocks: Some(Blocks { host, vram: None }), is_spare: false }))
    }

    #[inline]
    pub fn contents(&self) -> MutexGuard<'_, Contents> {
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

    /// Frees the spare buffers that no queue is using.
    pub fn free_spares(&self) {
        let known = lock(&self.0).clone();
        for memory in known.iter().filter_map(Weak::upgrade) {
            let Some(mut contents) = memory.downcast_ref().map(CommandMemory::contents) else {
                continue;
            };
            // One reference is its list's and one is ours. Any other is that of a queue.
            if contents.is_spare && Arc::strong_count(&memory) == 2 {
                contents.blocks = None;
            }
        }
    }

    /// Reads `words` words at a GPU address, if they all lie in one live command buffer.
    pub fn read(&self, address: u64, words: usize) -> Option<Vec<u32>> {
        let known = lock(&self.0).clone();
        known.iter().filter_map(Weak::upgrade).find_map(|memory| {
            let contents = memory.downcast_ref::<CommandMemory>()?.contents();
            let block = &contents.blocks.as_ref()?.host;
            let start = usize::try_from(address.checked_sub(block.address())?).ok()?;
            let inside = start.is_multiple_of(4) && start.checked_add(words * 4)? <= block.len;
            let word = |index: usize| block.bo.word(block.offset + start + index * 4).load(Relaxed);
            inside.then(|| (0..words).map(word).collect())
        })
    }
}
