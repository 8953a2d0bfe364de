//! Records when a ring's packets were submitted, which may be long before the engine reads them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::operation::Time;
use crate::sim::memory::{Mapping, Pages, Region};

/// Beyond these, a sample is merged into the one before it.
const MAX_SAMPLES: usize = 256;

/// Samples of a write pointer, one taken just before each signal of the process. Packets that were
/// submitted by then cannot rely on that signal.
pub struct Arrivals {
    page: Arc<Region>,
    cell: u32,
    /// The pointer's rising values, and when each was first seen.
    samples: VecDeque<(u64, Time)>,
}

impl Arrivals {
    /// Gives `None` for a write pointer that is misaligned or in a userptr (Q6, Q7).
    pub fn new(buffer: &Mapping, write_pointer: u64) -> Option<Self> {
        let Pages::Device(page) = &buffer.pages else { return None };
        let cell = u32::try_from((write_pointer - buffer.start) / 8).ok()?;
        write_pointer.is_multiple_of(8).then(|| Self {
            page: page.clone(),
            cell,
            samples: [].into(),
        })
    }

    pub(super) fn sample(&mut self, now: Time) {
        let pointer = self.page.cell(self.cell).load(SeqCst);
        if self.samples.back().is_none_or(|&(seen, _)| seen < pointer) {
            self.samples.truncate(MAX_SAMPLES - 1);
            self.samples.push_back((pointer, now));
        }
    }

    /// The first sample that found the packet at `position` submitted.
    pub(super) fn first_beyond(&mut self, position: u64) -> Option<(u64, Time)> {
        self.samples.drain(..self.samples.partition_point(|&(seen, _)| seen <= position));
        self.samples.front().copied()
    }
}
