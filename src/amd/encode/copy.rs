//! A copy list as SDMA words. They are always copied into the ring (S14).

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::overlap::Overlap;
use crate::amd::gpu::Gpu;
use crate::amd::packets::{Caches, sdma};
use crate::backend::recording::{Command, Mark, Recording};
use crate::backend::switches::Switches;
use crate::backend::{Encoder, Hold};

pub struct CopyEncoder {
    gpu: Arc<Gpu>,
    words: Vec<u32>,
    /// The cache operations before a run of transfers, if any are sent (S11).
    before_transfers: Option<Caches>,
    /// The packets after a run of transfers. They wait for those, and write the caches back.
    after_transfers: Option<[u32; 6]>,
    /// Where each command's own packets are, without those that order it after the others.
    placed: Vec<Range<usize>>,
    /// The ends of packets, in order. A long list is cut only there (S13).
    breaks: Vec<usize>,
    /// The number of copies and fills.
    transfers: usize,
    /// Whether the last command was a copy or a fill.
    transferring: bool,
    overlap: Overlap,
    flush_hdp: bool,
    /// Whether the words must be encoded afresh.
    outdated: bool,
}

impl CopyEncoder {
    pub fn new(gpu: &Arc<Gpu>, switches: Switches) -> Self {
        let engine = &gpu.chip.generation.sdma;
        let is_off =
            switches.contains(Switches::NO_SDMA_GCR) && engine.proven_without_cache_control;
        let cache_control = engine.cache_control.filter(|_| !is_off);
        let end_run = |[_, after]: [Caches; 2]| {
            let [a, b, c, d, e] = sdma::cache_control(after);
            [sdma::NOP, a, b, c, d, e]
        };
        Self {
            gpu: gpu.clone(),
            words: Vec::new(),
            before_transfers: cache_control.map(|[before, _]| before),
            after_transfers: cache_control.map(end_run),
            placed: Vec::new(),
            breaks: Vec::new(),
            transfers: 0,
            transferring: false,
            overlap: Overlap::default(),
            flush_hdp: gpu.written_by_peers.load(Ordering::Acquire),
            outdated: false,
        }
    }

    /// Encodes the list afresh if that is due.
    #[inline]
    pub fn refresh(&mut self, recording: &Recording) {
        if self.outdated || self.flush_hdp != self.gpu.written_by_peers.load(Ordering::Acquire) {
            self.clear();
            for command in &recording.commands {
                self.push(recording, command);
            }
        }
    }

    pub fn words(&self) -> &[u32] {
        &self.words
    }

    /// What must come between the words and the queue's fence.
    pub fn ending(&self) -> &[u32] {
        self.after_transfers.as_ref().filter(|_| self.transferring).map_or(&[], |ending| ending)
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
        let is_transfer = is_transfer(command);
        if is_transfer {
            if !self.transferring {
                self.begin_transfers();
            }
            if self.overlap.add(command) {
                self.emit(&[sdma::NOP]);
            }
            self.transfers += 1;
        } else if self.transferring {
            match self.after_transfers {
                Some(ending) => self.emit(&ending),
                // A fence waits for earlier transfers by itself (S5).
                None if matches!(command, Command::Signal(..)) => {}
                None => self.emit(&[sdma::NOP]),
            }
        }
        self.transferring = is_transfer;
        let start = self.words.len();
        self.emit_own_packets(recording, command);
        self.placed.push(start..self.words.len());
    }

    fn begin_transfers(&mut self) {
        self.overlap.clear();
        if self.flush_hdp {
            self.emit(&sdma::hdp_flush());
        }
        if let Some(caches) = self.before_transfers {
            self.emit(&sdma::cache_control(caches));
        }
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
                    let row = Command::Copy {
                        to,
                        from,
                        len: rows.len,
                        within_host: false,
                        imported: [false; 2],
                    };
                    self.emit_own_packets(recording, &row);
                }
            }
            Command::Fill(fill) => {
                let (to, len, word) = fill.words();
                for (offset, len) in split(len, sdma::MAX_FILL_BYTES) {
                    self.emit(&sdma::fill(to + offset, len, word));
                }
                // No proven client fills single bytes at odd addresses, but they all copy them (S10).
                for (to, byte) in fill.odd_bytes() {
                    self.emit(&sdma::copy(to, fill.byte_table + u64::from(byte), 1));
                }
            }
            Command::Wait(mark) => self.emit(&sdma::wait_at_least(mark.address, mark.value)),
            Command::Signal(first, second) => {
                for mark in [Some(first), second].into_iter().flatten() {
                    self.emit(&signal(&self.gpu, mark));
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

/// Stores the value, and wakes the host.
pub fn signal(gpu: &Gpu, mark: Mark) -> [u32; 10] {
    let (flags, mut words) = (gpu.chip.generation.sdma.fence, [0; 10]);
    words[..4].copy_from_slice(&sdma::fence(mark.address, mark.value, flags));
    words[4..].copy_from_slice(&sdma::wake(gpu.monitor.events.mailbox(mark.wake), flags));
    words
}

fn is_transfer(command: &Command) -> bool {
    matches!(command, Command::Copy { .. } | Command::CopyRows(_) | Command::Fill(_))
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

    fn update(&mut self, recording: &Recording, index: usize, before: &Command) {
        // Other addresses can change which transfers overlap.
        if self.outdated || is_transfer(before) && self.transfers > 1 {
            self.outdated = true;
            return;
        }
        let (place, end, breaks) =
            (self.placed[index].clone(), self.words.len(), self.breaks.len());
        self.emit_own_packets(recording, &recording.commands[index]);
        if is_transfer(before) {
            // A transfer that is recorded later must be ordered after this one as it is now.
            self.overlap.add(&recording.commands[index]);
        }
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
        (self.transfers, self.transferring) = (0, false);
        self.flush_hdp = self.gpu.written_by_peers.load(Ordering::Acquire);
        self.outdated = false;
    }

    fn memory(&self) -> Option<&Hold> {
        None
    }
}
