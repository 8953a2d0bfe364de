//! What is left of a transfer, for teams to take from.

use std::ops::Range;
use std::sync::Mutex;

use super::shape::Shape;
use crate::host::sync::lock;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    ToDevice,
    FromDevice,
}

/// What one thread moves at a time, between the host and a slot.
pub(super) struct Share<T> {
    /// Its bytes of the transfer.
    pub range: Range<usize>,
    pub host: T,
}

/// Teams take its shares as they are ready for them, so one that is slow or late simply takes fewer.
pub(super) struct Transfer<I> {
    pub direction: Direction,
    pub address: u64,
    /// Whether that address is in host memory too, as when a file is read into a host buffer.
    pub within_host: bool,
    pub shape: Shape,
    len: usize,
    /// Where the next share starts, and the host's side of each.
    rest: Mutex<(usize, I)>,
}

impl<I: Iterator> Transfer<I> {
    /// `host` has an item for each share.
    pub fn new(direction: Direction, address: u64, len: usize, shape: Shape, host: I) -> Self {
        Self { direction, address, within_host: false, shape, len, rest: Mutex::new((0, host)) }
    }

    /// Up to `count` shares that follow one another.
    pub fn take(&self, count: usize) -> Vec<Share<I::Item>> {
        let (next, host) = &mut *lock(&self.rest);
        let starts = (*next..self.len).step_by(self.shape.share_bytes).take(count);
        let share = |(start, host)| {
            *next = self.len.min(start + self.shape.share_bytes);
            Share { range: start..*next, host }
        };
        starts.zip(host).map(share).collect()
    }

    pub fn cancel(&self) {
        lock(&self.rest).0 = self.len;
    }
}
