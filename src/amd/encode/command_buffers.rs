//! The copies of a compute list that the GPU reads.
//!
//! A command buffer holds one version of a list: its kernel arguments, and its packets if they are
//! too many for the ring. It must not change while a queue may read it (L12, P22). So a patched
//! list takes a buffer that is idle, or a new one, and the versions in flight keep theirs.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::amd::gpu::Gpu;
use crate::amd::memory::command_memory::CommandMemory;
use crate::backend::Hold;
use crate::error::Result;

/// How many of the oldest buffers are checked for being idle. Buffers finish in the order of their
/// submission, unless they went to different queues.
const OLDEST_TRIED: usize = 4;
/// Once a list's buffers take more than this, each reuse frees one that is idle.
const KEPT_BYTES: usize = 16 << 20;

/// Which state of a list a buffer holds.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Version {
    /// Counts the changes that move commands.
    pub layout: u64,
    /// Counts the patches that leave every command where it is.
    pub patch: u64,
}

pub struct CommandBuffer {
    /// A [`CommandMemory`]. Queues clone the reference while their work reads it.
    pub hold: Hold,
    pub len: usize,
    pub version: Version,
    /// Whether the GPU's directory of indirect buffers has it.
    pub is_listed: bool,
}

impl CommandBuffer {
    #[inline]
    pub fn memory(&self) -> &CommandMemory {
        self.hold.downcast_ref().expect("a command buffer holds command memory")
    }

    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.hold) == 1
    }
}

/// One list's buffers, from the oldest to the most recently written.
#[derive(Default)]
pub struct CommandBuffers(VecDeque<CommandBuffer>);

impl CommandBuffers {
    pub fn newest(&self) -> Option<&CommandBuffer> {
        self.0.back()
    }

    pub fn push(&mut self, buffer: CommandBuffer) {
        self.0.push_back(buffer);
    }

    /// Takes out a buffer of at least `len` bytes that no queue holds, or makes one.
    pub fn take_idle(&mut self, gpu: &Gpu, len: usize) -> Result<CommandBuffer> {
        let buffers = &mut self.0;
        if buffers.len() > OLDEST_TRIED.max(KEPT_BYTES / len) && buffers[0].is_idle() {
            buffers.pop_front();
        }
        // The newest is tried first, since it is the likeliest to be in the host's cache.
        let newest = buffers.len().checked_sub(1);
        let mut candidates = newest.into_iter().chain((0..buffers.len()).take(OLDEST_TRIED));
        let idle = candidates.find(|&index| buffers[index].is_idle());
        if let Some(buffer) = idle.and_then(|index| buffers.remove(index))
            && buffer.len >= len
        {
            return Ok(buffer);
        }
        // It gets room to grow, since a list that is recorded again and again varies in length.
        let block = gpu.control.take(len.next_power_of_two())?;
        let (len, hold) = (block.len, Arc::new(CommandMemory::new(block)));
        Ok(CommandBuffer { hold, len, version: Version::default(), is_listed: false })
    }
}
