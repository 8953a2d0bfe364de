//! Keeps a compute list ready to submit.
//!
//! The list's words live in ordinary memory. For a submission, its kernel arguments are written to
//! a [command buffer](super::command_buffers), and so are its words if they are many. After a
//! patch, only the patched commands are written again.
//!
//! A command buffer has up to three parts: the arguments, the list's words, and the packets that
//! [upload](super::upload) the arguments to VRAM.

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use super::command_buffers::{CommandBuffer, CommandBuffers, Version};
use super::log_packets;
use super::pm4_words::{PIECE_WORDS, Pm4Words, kernel_of};
use super::upload::Upload;
use crate::amd::discovery::generation::Compute;
use crate::amd::gpu::Gpu;
use crate::amd::memory::command_memory::Blocks;
use crate::amd::packets::RingFormat;
use crate::amd::packets::pm4::{self, Release, ScratchRegisters};
use crate::backend::patch_log::PatchLog;
use crate::backend::recording::{Command, Recording};
use crate::backend::switches::Switches;
use crate::backend::{Encoder, Fence, Hold};
use crate::error::Result;

/// A list up to this long is copied into the ring, which saves the engine a fetch over PCIe.
const MAX_INLINE_WORDS: usize = 256;
/// The packets that upload a list's arguments go in the ring too, up to this length.
const MAX_INLINE_UPLOAD_WORDS: usize = 128;
/// A longer upload is cut into indirect buffers of this length, which cuts no packet and keeps each
/// buffer aligned.
const UPLOAD_PIECE_WORDS: usize = pm4::DMA_WORDS << 16;
const INDIRECT_ALIGNMENT: usize = 256;
/// Up to this many launches read their arguments from host memory, because an upload would take
/// about as long as it saves them.
const MOST_LAUNCHES_FROM_HOST: u32 = 8;

pub struct ComputeEncoder {
    gpu: Arc<Gpu>,
    list: Pm4Words,
    /// Whether `list` must be encoded afresh.
    outdated: bool,
    /// Counts the changes that move commands.
    layout: u64,
    /// The patches since the last such change.
    patches: PatchLog,
    buffers: CommandBuffers,
    /// The packets that call the newest buffer's copy of the words.
    calls: Vec<u32>,
    /// Whether a long list reads its arguments from VRAM. An APU would gain nothing, since its
    /// VRAM is host memory.
    may_use_vram: bool,
}

impl ComputeEncoder {
    pub fn new(gpu: &Arc<Gpu>, compute: &'static Compute, switches: Switches) -> Self {
        Self {
            gpu: gpu.clone(),
            list: Pm4Words::new(compute, switches),
            outdated: false,
            layout: 1,
            patches: PatchLog::default(),
            buffers: CommandBuffers::default(),
            calls: Vec::new(),
            may_use_vram: !gpu.chip.integrated && !switches.contains(Switches::HOST_ARGUMENTS),
        }
    }

    /// The scratch that a wave needs, or `None` if the list launches nothing.
    pub fn scratch_bytes(&self) -> Option<u32> {
        (self.list.state.dispatches > 0).then_some(self.list.state.scratch_bytes)
    }

    /// Gives the list the queue's scratch. Only a list that sends every register with each launch
    /// depends on that.
    #[inline]
    pub fn use_scratch(&mut self, scratch: ScratchRegisters) {
        self.outdated |= self.list.set_scratch(scratch);
    }

    /// Encodes the list afresh if that is due. Returns the size of the command buffer that a
    /// submission to `queue` must write, or 0 if the newest one will do.
    #[inline]
    pub fn bytes_to_write(&mut self, recording: &Recording, queue: &dyn Fence) -> usize {
        if self.outdated {
            self.encode_afresh(recording);
        }
        let version = self.version();
        let will_do = |buffer: &mut CommandBuffer| {
            buffer.version == version && !buffer.upload.would_race_on(queue)
        };
        if self.buffers.newest_mut().is_some_and(will_do) { 0 } else { self.buffer_bytes() }
    }

    /// Writes this version of the list to a command buffer that no queue is using.
    pub fn write_buffer(&mut self, recording: &Recording) -> Result<()> {
        // After a failure, the newest buffer that is left may be a spare. It must not be taken for
        // up to date.
        let taken = self.buffers.take_idle(&self.gpu, self.buffer_bytes());
        let mut buffer = taken.inspect_err(|_| self.change_layout())?;
        // The thread that let go of the buffer had seen the GPU finish with it. This orders our
        // writes after that.
        fence(Ordering::Acquire);
        self.write_to(recording, &mut buffer);
        buffer.version = self.version();
        if !self.is_inline() && !std::mem::replace(&mut buffer.is_listed, true) {
            self.gpu.indirect_buffers.add(&buffer.hold);
        }
        self.buffers.push(buffer);
        Ok(())
    }

    /// Appends the packets that bring the arguments in VRAM up to date, if they are not.
    #[inline]
    pub fn encode_upload(&mut self, words: &mut Vec<u32>) {
        if self.wants_vram() {
            self.encode_upload_of_newest(words);
        }
    }

    /// The list's words for the ring: all of them, or the packets that call them.
    pub fn ring_words(&self) -> &[u32] {
        if self.is_inline() { &self.list.words } else { &self.calls }
    }

    /// The cache operations that must follow the list, if a kernel comes after its last signal.
    pub fn final_release(&self) -> Release {
        if self.list.state.unreleased { self.list.compute.release } else { Release::empty() }
    }

    /// Notes that the list is `queue`'s latest submission.
    #[inline]
    pub fn submitted(&mut self, queue: &Arc<impl Fence + 'static>) {
        if self.wants_vram()
            && let Some(buffer) = self.buffers.newest_mut()
        {
            buffer.upload.submitted(queue);
        }
    }

    fn version(&self) -> Version {
        Version { layout: self.layout, patch: self.patches.latest() }
    }

    fn is_inline(&self) -> bool {
        self.list.words.len() <= MAX_INLINE_WORDS
    }

    fn wants_vram(&self) -> bool {
        let state = &self.list.state;
        state.dispatches > MOST_LAUNCHES_FROM_HOST && state.argument_bytes > 0 && self.may_use_vram
    }

    fn words_offset(&self) -> usize {
        self.list.state.argument_bytes.next_multiple_of(INDIRECT_ALIGNMENT)
    }

    fn upload_offset(&self) -> usize {
        let words = if self.is_inline() { 0 } else { size_of_val(&*self.list.words) };
        self.words_offset() + words.next_multiple_of(INDIRECT_ALIGNMENT)
    }

    fn buffer_bytes(&self) -> usize {
        let argument_bytes = self.list.state.argument_bytes;
        if self.wants_vram() {
            self.upload_offset() + Upload::most_words(argument_bytes) * size_of::<u32>()
        } else if self.is_inline() {
            argument_bytes
        } else {
            self.upload_offset()
        }
    }

    #[inline]
    fn change_layout(&mut self) {
        self.layout += 1;
        self.patches.clear();
    }

    #[cold]
    fn encode_afresh(&mut self, recording: &Recording) {
        self.clear();
        for command in &recording.commands {
            self.list.push(recording, command, &self.gpu.monitor.events);
        }
    }

    fn write_to(&mut self, recording: &Recording, buffer: &mut CommandBuffer) {
        let (is_inline, offset) = (self.is_inline(), self.words_offset());
        let argument_bytes = self.list.state.argument_bytes;
        let is_new_layout = buffer.version.layout != self.layout;
        let mut contents = CommandBuffer::memory(&buffer.hold).contents();
        let Blocks { host, vram } = contents.blocks.as_mut().expect("only spare buffers are freed");
        if is_new_layout {
            if self.wants_vram() && vram.as_ref().is_none_or(|block| block.len < argument_bytes) {
                *vram = None;
                // When VRAM is full the list still runs, only more slowly.
                *vram = self.gpu.arguments.take(argument_bytes.next_power_of_two()).ok();
            }
            buffer.uses_vram = self.wants_vram() && vram.is_some();
        }
        let address = host.address();
        let arguments =
            vram.as_ref().filter(|_| buffer.uses_vram).map_or(address, |block| block.address());
        // SAFETY: no queue holds the block, and the queue that calls this has ruled out a forked
        // child.
        let bytes = unsafe { host.bytes_mut() };

        // An inline list has just one copy of its words, which may still point into another buffer.
        // So all of its launches are bound again.
        if is_inline || is_new_layout {
            for index in 0..self.list.placed.len() {
                bind(&mut self.list, recording, index, bytes, arguments);
            }
            if !is_inline {
                copy_words(&mut bytes[offset..], &self.list.words);
            }
        } else {
            for index in self.patches.since(buffer.version.patch) {
                bind(&mut self.list, recording, index, bytes, arguments);
                let words = self.list.placed[index].words.clone();
                copy_words(&mut bytes[offset + words.start * 4..], &self.list.words[words]);
            }
        }

        if !buffer.uses_vram {
            buffer.upload = Upload::default();
        } else if is_new_layout || buffer.upload.is_pending() {
            // The buffer is idle, so an upload that is still pending was cancelled.
            buffer.upload.mark_all_stale(argument_bytes);
        } else {
            let blocks = self
                .patches
                .since(buffer.version.patch)
                .map(|index| self.list.placed[index].block.clone());
            blocks
                .filter(|block| !block.is_empty())
                .for_each(|block| buffer.upload.mark_stale(block));
        }

        self.calls.clear();
        if !is_inline {
            let words = bytemuck::cast_slice(&bytes[offset..][..size_of_val(&*self.list.words)]);
            call(words, address + offset as u64, PIECE_WORDS, &mut self.calls);
        }
    }

    fn encode_upload_of_newest(&mut self, words: &mut Vec<u32>) {
        let (offset, start) = (self.upload_offset(), words.len());
        let Some(buffer) = self.buffers.newest_mut() else { return };
        let mut contents = CommandBuffer::memory(&buffer.hold).contents();
        let Some(Blocks { host, vram: Some(vram) }) = &mut contents.blocks else {
            return;
        };
        let address = host.address();
        buffer.upload.encode(address, vram.address(), words);
        let len = words.len() - start;
        if len > MAX_INLINE_UPLOAD_WORDS {
            // SAFETY: something is stale, so this version has not been submitted and no queue holds
            // the block. The queue that calls this has ruled out a forked child.
            let bytes = &mut unsafe { host.bytes_mut() }[offset..][..len * size_of::<u32>()];
            copy_words(bytes, &words[start..]);
            words.truncate(start);
            call(bytemuck::cast_slice(bytes), address + offset as u64, UPLOAD_PIECE_WORDS, words);
        }
    }
}

/// Appends the packets that run `words`, which the GPU finds at `address`, as indirect buffers.
fn call(words: &[u32], address: u64, piece_words: usize, calls: &mut Vec<u32>) {
    log_packets("indirect buffer", RingFormat::Pm4, words);
    for (piece, words) in words.chunks(piece_words).enumerate() {
        let start = address + (piece * piece_words * size_of::<u32>()) as u64;
        calls.extend_from_slice(&pm4::indirect_buffer(start, words.len()));
    }
}

/// If a command is a launch, writes its arguments to `buffer` and points its registers to them.
/// `base` is the GPU address of `buffer`, or of its copy in VRAM.
#[inline]
fn bind(list: &mut Pm4Words, recording: &Recording, index: usize, buffer: &mut [u8], base: u64) {
    let Command::Dispatch(dispatch) = &recording.commands[index] else { return };
    let (kernel, placed) = (kernel_of(recording, dispatch), &list.placed[index]);
    let address = base + placed.block.start as u64;
    let explicit = recording.span(dispatch.args);
    kernel.block.write(&mut buffer[placed.block.clone()], address, explicit, &dispatch.grid);
    let user_data = kernel.user_data(address, explicit.len(), placed.dispatch_id);
    let registers = &mut list.words[placed.user_data.clone()];
    registers.copy_from_slice(&user_data.all()[..placed.user_data.len()]);
}

fn copy_words(to: &mut [u8], words: &[u32]) {
    to[..size_of_val(words)].copy_from_slice(bytemuck::cast_slice(words));
}

impl Encoder for ComputeEncoder {
    fn append(&mut self, recording: &Recording) {
        if let Some(command) = recording.commands.last() {
            self.list.push(recording, command, &self.gpu.monitor.events);
            self.change_layout();
        }
    }

    fn update(&mut self, recording: &Recording, index: usize, before: &Command) {
        self.outdated |= !self.list.overwrite(recording, index, before, &self.gpu.monitor.events);
        // Of an inline list, the command buffer has only the arguments.
        if !self.is_inline() || matches!(before, Command::Dispatch(_)) {
            self.patches.add(index);
        }
    }

    fn clear(&mut self) {
        self.list.clear();
        self.outdated = false;
        self.change_layout();
    }

    fn memory(&self) -> Option<&Hold> {
        self.buffers.newest().filter(|_| self.buffer_bytes() > 0).map(|buffer| &buffer.hold)
    }
}
