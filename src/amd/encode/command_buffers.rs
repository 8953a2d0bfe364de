//! The copies of a compute list that the GPU reads.
//!
//! A command buffer holds one version of a list: its kernel arguments, and its packets if they are
//! too many for the ring. It must not change while a queue may read it (L12, P22). So a patched
//! list takes a buffer that is idle, or a new one, and the versions in flight keep theirs.

use std::collections::VecDeque;
use std::sync::Arc;

use super::upload::Upload;
use crate::amd::gpu::Gpu;
use crate::amd::memory::command_memory::CommandMemory;
use crate::backend::Hold;
use crate::error::Result;
use crate::host::fork::ForkGuard;

/// How many of the oldest buffers are checked for being idle. Buffers finish in the order of their
/// submission, unless they went to different queues.
const OLDEST_TRIED: usize = 4;
/// A list keeps this much in buffers even if it does not need them all.
const KEPT_BYTES: usize = 16 << 20;
/// A list frees its other buffers once about this many submissions in a row have not needed them.
const SUBMISSIONS_REMEMBERED: usize = 256;

/// Which state of a list a buffer holds.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Version {
    /// Counts the changes that move commands.
    pub layout: u64,
    /// The number of the last patch. A patch leaves every command where it is.
    pub patch: u64,
}

pub struct CommandBuffer {
    /// A [`CommandMemory`]. Queues clone the reference while their work reads it.
    pub hold: Hold,
    pub len: usize,
    pub version: Version,
    /// Whether the GPU's directory of indirect buffers has it.
    pub is_listed: bool,
    /// Whether the kernels of that version read their arguments from VRAM.
    pub uses_vram: bool,
    pub upload: Upload,
    fork_guard: ForkGuard,
}

impl CommandBuffer {
    /// What a buffer's `hold` is.
    #[inline]
    pub fn memory(hold: &Hold) -> &CommandMemory {
        hold.downcast_ref().expect("a command buffer holds command memory")
    }

    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.hold) == 1
    }

    /// Says whether the memory may be freed if an allocation fails. Returns whether it is still there.
    fn set_spare(&self, is_spare: bool) -> bool {
        if !self.is_listed {
            return true;
        }
        let mut contents = Self::memory(&self.hold).contents();
        contents.is_spare = is_spare;
        contents.blocks.is_some()
    }
}

impl Drop for CommandBuffer {
    fn drop(&mut self) {
        // It no longer has a list, so a queue that still holds it must not be taken for that.
        if self.fork_guard.is_same_process() {
            self.set_spare(false);
        }
    }
}

/// One list's buffers.
#[derive(Default)]
pub struct CommandBuffers {
    /// From the oldest to the most recently written.
    all: VecDeque<CommandBuffer>,
    /// How often a buffer was taken since the last trim.
    taken: usize,
    /// The most buffers that were in flight at once since the last trim.
    most_busy: usize,
}

impl CommandBuffers {
    pub fn newest(&self) -> Option<&CommandBuffer> {
        self.all.back()
    }

    pub fn newest_mut(&mut self) -> Option<&mut CommandBuffer> {
        self.all.back_mut()
    }

    pub fn push(&mut self, buffer: CommandBuffer) {
        // The newest is never a spare. If it has just been taken out, the one before it is already.
        if let Some(earlier) = self.all.back() {
            earlier.set_spare(true);
        }
        self.all.push_back(buffer);
    }

    /// Takes out a buffer of at least `len` bytes that no queue holds, or makes one.
    pub fn take_idle(&mut self, gpu: &Gpu, len: usize) -> Result<CommandBuffer> {
        if self.all.len() * len > KEPT_BYTES {
            self.trim(len);
        }
        let buffers = &mut self.all;
        // The newest is tried first, since it is the likeliest to be in the host's cache.
        let newest = buffers.len().checked_sub(1);
        let mut candidates = newest.into_iter().chain((0..buffers.len()).take(OLDEST_TRIED));
        let idle = candidates.find(|&index| buffers[index].is_idle());
        if let Some(buffer) = idle.and_then(|index| buffers.remove(index))
            && buffer.len >= len
            && buffer.set_spare(false)
        {
            return Ok(buffer);
        }
        // It gets room to grow, since a list that is recorded again and again varies in length.
        let block = gpu
            .commands
            .take(len.next_power_of_two())
            .map_err(|error| error.asked_for(len).needed_for("a list's commands"))?;
        let (len, hold) = (block.len, Arc::new(CommandMemory::new(block)));
        let (version, upload) = Default::default();
        Ok(CommandBuffer {
            hold,
            len,
            version,
            is_listed: false,
            uses_vram: false,
            upload,
            fork_guard: gpu.vm.kfd.fork_guard,
        })
    }

    /// Now and then frees the buffers that a past burst of submissions has left over. Freeing each
    /// as soon as it is idle would have a list with many versions in flight allocate all the time.
    fn trim(&mut self, len: usize) {
        let busy = self.all.len() - self.all.partition_point(CommandBuffer::is_idle);
        self.most_busy = self.most_busy.max(busy);
        self.taken += 1;
        if self.taken >= SUBMISSIONS_REMEMBERED.max(2 * self.most_busy) {
            let kept = (self.most_busy + 1).max(KEPT_BYTES / len);
            // A buffer that is still busy lives on with the queue that holds it.
            self.all.drain(..self.all.len().saturating_sub(kept));
            (self.taken, self.most_busy) = (0, 0);
        }
    }
}
