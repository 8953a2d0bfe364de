//! A copy list as SDMA words. They are always copied into the ring (S14).

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::amd::gpu::Gpu;
use crate::amd::packets::sdma;
use crate::backend::recording::{Command, Recording};
use crate::backend::{Encoder, Hold};
use crate::error::Result;

pub struct CopyEncoder {
    gpu: Arc<Gpu>,
    words: Vec<u32>,
    /// Ends a run of transfers: lets them finish, and then writes the caches back (S11).
    end_of_transfers: [u32; 6],
    /// Where each command's own packets are, apart from what orders it.
    placed: Vec<Range<usize>>,
    /// Where the words can be cut without cutting a packet (S13). They rise.
    breaks: Vec<usize>,
    /// Whether the last command was a transfer.
    transferring: bool,
    flush_hdp: bool,
    /// Whether the words must be encoded afresh.
    outdated: bool,
}

impl CopyEncoder {
    pub fn new(gpu: &Arc<Gpu>) -> Self {
        let [_, after] = gpu.chip.generation.sdma.cache_control;
        let [a, b, c, d, e] = sdma::cache_control(after);
        Self {
            end_of_transfers: [sdma::NOP, a, b, c, d, e],
            gpu: gpu.clone(),
            words: Vec::new(),
            placed: Vec::new(),
            breaks: Vec::new(),
            transferring: false,
            flush_hdp: gpu.written_by_peers.load(Ordering::Acquire),
            outdated: false,
        }
    }

    pub fn words(&self) -> &[u32] {
        &self.words
    }

    /// What must come between the words and the queue's fence.
    pub fn ending(&self) -> &[u32] {
        if self.transferring { &self.end_of_transfers } else { &[] }
    }

    /// The words in runs of whole packets, each of at most `most` words.
    pub fn pieces(&self, most: usize) -> impl Iterator<Item = &[u32]> {
        let mut start = 0;
        std::iter::from_fn(move || {
            let fitting = self.breaks.partition_point(|&end| end <= start + most);
            let end = *self.breaks[..fitting].last().filter(|&&end| end > start)?;
            Some(&self.words[std::mem::replace(&mut start, end)..end])
        })
    }

    fn push(&mut self, recording: &Recording, command: &Command) {
        let transfer =
            matches!(command, Command::Copy { .. } | Command::CopyRows(_) | Command::Fill { .. });
        match (self.transferring, transfer) {
            (false, true) => {
                if self.flush_hdp {
                    self.emit(&sdma::hdp_flush());
                }
                self.emit(&sdma::cache_control(self.gpu.chip.generation.sdma.cache_control[0]));
            }
            (true, true) => self.emit(&[sdma::NOP]),
            (true, false) => self.emit(&{ self.end_of_transfers }),
            (false, false) => {}
        }
        self.transferring = transfer;
        let start = self.words.len();
        self.emit_own_packets(recording, command);
        self.placed.push(start..self.words.len());
    }

    fn emit_own_packets(&mut self, recording: &Recording, command: &Command) {
        let engine = &self.gpu.chip.generation.sdma;
        match *command {
            Command::Copy { to, from, len, .. } => {
                for (offset, len) in split(len, engine.max_copy_bytes) {
                    self.emit(&sdma::copy(to + offset, from + offset, len));
                }
            }
            // The rows do not overlap, so no NOP has to keep their packets apart.
            Command::CopyRows(rows) => {
                for (to, from) in rows.addresses() {
                    let row = Command::Copy { to, from, len: rows.len, within_host: false };
                    self.emit_own_packets(recording, &row);
                }
            }
            Command::Fill { to, len, pattern } => {
                for (offset, len) in split(len, sdma::MAX_FILL_BYTES) {
                    self.emit(&sdma::fill(to + offset, len, pattern));
                }
            }
            Command::Wait(mark) => self.emit(&sdma::wait_at_least(mark.address, mark.value)),
            Command::Signal(first, second) => {
                for mark in [Some(first), second].into_iter().flatten() {
                    self.emit(&sdma::fence(mark.address, mark.value, engine.fence));
                    self.emit(&sdma::wake(
                        self.gpu.monitor.events.mailbox(mark.wake),
                        engine.fence,
                    ));
                }
            }
            Command::Timestamp(address) => self.emit(&sdma::timestamp(address)),
            Command::Packets(span) => {
                let (words, _) = recording.span(span).as_chunks();
                self.words.extend(words.iter().copied().map(u32::from_le_bytes));
                self.breaks.push(self.words.len());
            }
            Command::Barrier | Command::Dispatch(_) => unreachable!("not a copy command"),
        }
    }

    #[inline]
    fn emit(&mut self, packets: &[u32]) {
        self.words.extend_from_slice(packets);
        self.breaks.push(self.words.len());
    }
}

/// The offsets and lengths of the packets for `len` bytes. There is none for no bytes (S2).
fn split(len: usize, most: usize) -> impl Iterator<Item = (u64, usize)> {
    (0..len).step_by(most).map(move |offset| (offset as u64, most.min(len - offset)))
}

impl Encoder for CopyEncoder {
    fn append(&mut self, recording: &Recording) {
        if let Some(command) = recording.commands.last() {
            self.push(recording, command);
        }
    }

    fn update(&mut self, recording: &Recording, index: usize, _before: &Command) {
        let (place, end, breaks) =
            (self.placed[index].clone(), self.words.len(), self.breaks.len());
        self.emit_own_packets(recording, &recording.commands[index]);
        if self.words.len() - end == place.len() {
            self.words.copy_within(end.., place.start);
        } else {
            self.outdated = true;
        }
        self.words.truncate(end);
        self.breaks.truncate(breaks);
    }

    fn clear(&mut self) {
        self.words.clear();
        self.placed.clear();
        self.breaks.clear();
        self.transferring = false;
        self.flush_hdp = self.gpu.written_by_peers.load(Ordering::Acquire);
        self.outdated = false;
    }

    fn prepare(&mut self, recording: &Recording) -> Result<()> {
        if self.outdated || self.flush_hdp != self.gpu.written_by_peers.load(Ordering::Acquire) {
            self.clear();
            for command in &recording.commands {
                self.push(recording, command);
            }
        }
        Ok(())
    }

    fn memory(&self) -> Option<&Hold> {
        None
    }
}
