//! A compute list, and the copies of it that the GPU reads.
//!
//! The list itself lives in ordinary memory. For a submission, its kernel arguments, and its words
//! too if it is long, are written to an image in GTT. An image is never changed while a queue holds
//! it (L12, P22); a patched list takes an idle one, and rewrites only the patched commands in it.

mod stream;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use super::gpu::Gpu;
use super::{images, pm4, trace};
use crate::backend::recording::{Command, Recording};
use crate::backend::{Encoder, Hold, Kind};
use crate::error::Result;
use stream::{PIECE_WORDS, Stream, kernel_of};

/// A list up to this long is copied into the ring, which saves the engine a fetch over PCIe.
const MAX_INLINE_WORDS: usize = 256;
const INDIRECT_ALIGNMENT: usize = 256;
/// Images finish in the order of their submission, unless they went to different queues.
const OLDEST_IMAGES_TRIED: usize = 4;
/// Idle images beyond this are freed, one with each that is taken.
const KEPT_IMAGE_BYTES: usize = 16 << 20;

pub(super) struct ComputeEncoder {
    gpu: Arc<Gpu>,
    stream: Stream,
    /// Whether `stream` must be encoded afresh.
    outdated: bool,
    version: Version,
    /// The commands that have been patched since the layout last changed, in order.
    patched: Vec<usize>,
    /// The most recently prepared is last.
    images: VecDeque<Image>,
    /// The packets that call the current image's indirect buffers.
    calls: Vec<u32>,
    /// The size of the image that the last `prepare` wrote, or 0 if it wrote none.
    pub fresh_bytes: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Version {
    /// Counts the changes that move commands.
    layout: u64,
    /// Counts the patches that an image must show.
    patch: u64,
}

struct Image {
    /// From [`images::new`].
    memory: Hold,
    len: usize,
    version: Version,
    /// Whether the GPU's `images` has it.
    listed: bool,
}

impl Image {
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.memory) == 1
    }
}

impl ComputeEncoder {
    pub fn new(gpu: &Arc<Gpu>) -> Self {
        let mut encoder = Self {
            gpu: gpu.clone(),
            stream: Stream::default(),
            outdated: false,
            version: Version::default(),
            patched: Vec::new(),
            images: VecDeque::new(),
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

    /// Whether a kernel comes after the list's last signal.
    pub fn ends_unreleased(&self) -> bool {
        self.stream.state.unreleased
    }

    fn is_inline(&self) -> bool {
        self.stream.words.len() <= MAX_INLINE_WORDS
    }

    fn indirect_offset(&self) -> usize {
        self.stream.state.argument_bytes.next_multiple_of(INDIRECT_ALIGNMENT)
    }

    fn image_bytes(&self) -> usize {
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

    /// Takes an image that no queue holds. The newest is the likeliest to be in the host's cache.
    fn take_idle_image(&mut self, len: usize) -> Result<Image> {
        if self.images.len() > OLDEST_IMAGES_TRIED.max(KEPT_IMAGE_BYTES / len)
            && self.images[0].is_idle()
        {
            self.images.pop_front();
        }
        let newest = self.images.len().checked_sub(1);
        let mut candidates =
            newest.into_iter().chain((0..self.images.len()).take(OLDEST_IMAGES_TRIED));
        let idle = candidates.find(|&index| self.images[index].is_idle());
        if let Some(image) = idle.and_then(|index| self.images.remove(index))
            && image.len >= len
        {
            return Ok(image);
        }
        // Room to grow, since a list that is recorded again and again varies in length.
        let block = self.gpu.control.take(len.next_power_of_two())?;
        let (len, memory) = (block.len, images::new(block));
        Ok(Image { memory, len, version: Version::default(), listed: false })
    }

    /// Brings an idle image up to date.
    fn write_image(&mut self, recording: &Recording, image: &mut Image) {
        // Whoever let go of it had seen its work end.
        fence(Ordering::Acquire);
        let mut block = images::open(&image.memory);
        let address = block.address();
        // SAFETY: no queue holds the block, and `prepare` has ruled out a forked child.
        let bytes = unsafe { block.bytes_mut() };
        let offset = self.indirect_offset();

        // An inline list's words must all point into this image, whichever they pointed into
        // before.
        if self.is_inline() || image.version.layout != self.version.layout {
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
        image.version = self.version;

        self.calls.clear();
        if !self.is_inline() {
            if !std::mem::replace(&mut image.listed, true) {
                self.gpu.images.add(&image.memory);
            }
            let len = size_of_val(&*self.stream.words);
            let words = bytemuck::cast_slice(&bytes[offset..][..len]);
            trace::packets("indirect buffer", Kind::Compute, words);
            for (piece, words) in words.chunks(PIECE_WORDS).enumerate() {
                let start = address + (offset + piece * PIECE_WORDS * 4) as u64;
                self.calls.extend_from_slice(&pm4::indirect_buffer(start, words.len()));
            }
        }
    }
}

/// If a command is a dispatch, writes its arguments to an image and points its registers there.
#[inline]
fn bind(stream: &mut Stream, recording: &Recording, index: usize, image: &mut [u8], base: u64) {
    let Command::Dispatch(dispatch) = &recording.commands[index] else { return };
    let (kernel, placed) = (kernel_of(recording, dispatch), &stream.placed[index]);
    let address = base + placed.block.start as u64;
    let explicit = recording.span(dispatch.args);
    kernel.write_block(&mut image[placed.block.clone()], address, explicit, &dispatch.grid);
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
        let len = self.image_bytes();
        self.fresh_bytes = 0;
        if len > 0 && self.images.back().is_none_or(|image| image.version != self.version) {
            let mut image = self.take_idle_image(len)?;
            self.write_image(recording, &mut image);
            self.fresh_bytes = image.len;
            self.images.push_back(image);
        }
        Ok(())
    }

    fn memory(&self) -> Option<&Hold> {
        self.images.back().filter(|_| self.image_bytes() > 0).map(|image| &image.memory)
    }
}
