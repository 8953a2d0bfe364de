//! Keeps a compute list ready to submit.
//!
//! The list's words live in ordinary memory. For a submission, its kernel arguments are written to
//! a [command buffer](super::command_buffers), and so are its words if they are many. After a
//! patch, only the patched commands are written again.

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use super::command_buffers::{CommandBuffer, CommandBuffers, Version};
use super::log_packets;
use super::pm4_words::{PIECE_WORDS, Pm4Words, kernel_of};
use crate::amd::gpu::Gpu;
use crate::amd::packets::RingFormat;
use crate::amd::packets::pm4::{self, Release};
use crate::backend::recording::{Command, Recording};
use crate::backend::{Encoder, Hold};
use crate::error::Result;

/// A list up to this long is copied into the ring, which saves the engine a fetch over PCIe.
const MAX_INLINE_WORDS: usize = 256;
const INDIRECT_ALIGNMENT: usize = 256;

pub struct ComputeEncoder {
    gpu: Arc<Gpu>,
    stream: Pm4Words,
    /// Whether `stream` must be encoded afresh.
    outdated: bool,
    version: Version,
    /// The commands that have been patched since the layout last changed, in order.
    patched: Vec<usize>,
    buffers: CommandBuffers,
    /// The packets that call the current buffer's indirect buffers.
    calls: Vec<u32>,
    /// The size of the buffer that the last `prepare` wrote, or 0 if it wrote none.
    pub fresh_bytes: usize,
}

impl ComputeEncoder {
    pub fn new(gpu: &Arc<Gpu>) -> Self {
        let mut encoder = Self {
            gpu: gpu.clone(),
            stream: Pm4Words::new(&gpu.chip.generation.compute),
            outdated: false,
            version: Version::default(),
            patched: Vec::new(),
            buffers: CommandBuffers::default(),
            calls: Vec::new(),
            fresh_bytes: 0,
        };
        encoder.clear();
        encoder
    }

    /// What goes in the ring.
    pub fn ring_words(&self) -> &[u32] {
        if self.is_inline() { &self.stream.words } else { &self.calls }
    }

    /// The scratch that a wave needs, or `None` if the list launches nothing.
    pub fn scratch_bytes(&self) -> Option<u32> {
        (self.stream.state.dispatches > 0).then_some(self.stream.state.scratch_bytes)
    }

    /// The cache operations that must follow the list, if a kernel comes after its last signal.
    pub fn final_release(&self) -> Release {
        if self.stream.state.unreleased { self.stream.compute.release } else { Release::empty() }
    }

    fn is_inline(&self) -> bool {
        self.stream.words.len() <= MAX_INLINE_WORDS
    }

    fn indirect_offset(&self) -> usize {
        self.stream.state.argument_bytes.next_multiple_of(INDIRECT_ALIGNMENT)
    }

    fn buffer_bytes(&self) -> usize {
        if self.is_inline() {
            self.stream.state.argument_bytes
        } else {
            self.indirect_offset() + size_of_val(&*self.stream.words)
        }
    }

    fn change_layout(&mut self) {
        self.version.layout += 1;
        self.patched.clear();
    }

    fn encode_afresh(&mut self, recording: &Recording) {
        self.clear();
        for command in &recording.commands {
            self.stream.push(recording, command, &self.gpu.monitor.events);
        }
    }

    /// Brings an idle buffer up to date.
    fn write_buffer(&mut self, recording: &Recording, buffer: &mut CommandBuffer) {
        // Whoever let go of it had seen its work end.
        fence(Ordering::Acquire);
        let mut block = buffer.memory().host();
        let address = block.address();
        // SAFETY: no queue holds the block, and `prepare` has ruled out a forked child.
        let bytes = unsafe { block.bytes_mut() };
        let offset = self.indirect_offset();

        // An inline list's words must all point into this buffer, whichever they pointed into
        // before.
        if self.is_inline() || buffer.version.layout != self.version.layout {
            for index in 0..self.stream.placed.len() {
                bind(&mut self.stream, recording, index, bytes, address);
            }
            if !self.is_inline() {
                copy_words(&mut bytes[offset..], &self.stream.words);
            }
        } else {
            for &index in &self.patched {
                bind(&mut self.stream, recording, index, bytes, address);
                let words = self.stream.placed[index].words.clone();
                copy_words(&mut bytes[offset + words.start * 4..], &self.stream.words[words]);
            }
        }

        self.calls.clear();
        if !self.is_inline() {
            let len = size_of_val(&*self.stream.words);
            let words = bytemuck::cast_slice(&bytes[offset..][..len]);
            log_packets("indirect buffer", RingFormat::Pm4, words);
            for (piece, words) in words.chunks(PIECE_WORDS).enumerate() {
                let start = address + (offset + piece * PIECE_WORDS * 4) as u64;
                self.calls.extend_from_slice(&pm4::indirect_buffer(start, words.len()));
            }
        }
        drop(block);
        buffer.version = self.version;
        if !self.is_inline() && !std::mem::replace(&mut buffer.is_listed, true) {
            self.gpu.indirect_buffers.add(&buffer.hold);
        }
    }
}

/// If a command is a dispatch, writes its arguments to an buffer and points its registers there.
#[inline]
fn bind(stream: &mut Pm4Words, recording: &Recording, index: usize, buffer: &mut [u8], base: u64) {
    let Command::Dispatch(dispatch) = &recording.commands[index] else { return };
    let (kernel, placed) = (kernel_of(recording, dispatch), &stream.placed[index]);
    let address = base + placed.block.start as u64;
    let explicit = recording.span(dispatch.args);
    kernel.block.write(&mut buffer[placed.block.clone()], address, explicit, &dispatch.grid);
    let user_data = kernel.user_data(address, explicit.len(), placed.dispatch_id);
    let registers = &mut stream.words[placed.user_data.clone()];
    registers.copy_from_slice(&user_data.all()[..placed.user_data.len()]);
}

fn copy_words(to: &mut [u8], words: &[u32]) {
    to[..size_of_val(words)].copy_from_slice(bytemuck::cast_slice(words));
}

impl Encoder for ComputeEncoder {
    fn append(&mut self, recording: &Recording) {
        if let Some(command) = recording.commands.last() {
            self.stream.push(recording, command, &self.gpu.monitor.events);
            self.change_layout();
        }
    }

    fn update(&mut self, recording: &Recording, index: usize, before: &Command) {
        self.outdated |= !self.stream.overwrite(recording, index, before, &self.gpu.monitor.events);
        if !self.is_inline() || matches!(before, Command::Dispatch(_)) {
            self.version.patch += 1;
            if let Err(position) = self.patched.binary_search(&index) {
                self.patched.insert(position, index);
            }
        }
    }

    fn clear(&mut self) {
        self.stream.clear(self.gpu.written_by_peers.load(Ordering::Acquire));
        self.outdated = false;
        self.change_layout();
    }

    fn prepare(&mut self, recording: &Recording) -> Result<()> {
        self.gpu.health.check()?;
        let flush_hdp = self.gpu.written_by_peers.load(Ordering::Acquire);
        if self.outdated || self.stream.state.flush_hdp != flush_hdp {
            self.encode_afresh(recording);
        }
        let len = self.buffer_bytes();
        self.fresh_bytes = 0;
        if len > 0 && self.buffers.newest().is_none_or(|buffer| buffer.version != self.version) {
            let mut buffer = self.buffers.take_idle(&self.gpu, len)?;
            self.write_buffer(recording, &mut buffer);
            self.fresh_bytes = buffer.len;
            self.buffers.push(buffer);
        }
        Ok(())
    }

    fn memory(&self) -> Option<&Hold> {
        self.buffers.newest().filter(|_| self.buffer_bytes() > 0).map(|buffer| &buffer.hold)
    }
}
