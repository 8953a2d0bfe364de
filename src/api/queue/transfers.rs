//! Reads and writes of ordinary memory that are ordered on a queue.
//!
//! The host cannot wait for the queue to reach a transfer, since that would drain it. So the data
//! rests in a temporary buffer, and the queue copies between that and the real one in its turn. A
//! small temporary is pinned host memory. A large one is device memory, which staging fills or reads
//! at its full rate, whatever the queue is doing.

use std::collections::VecDeque;
use std::time::Duration;

use bytemuck::Pod;

use super::Queue;
use crate::api::buffer::Buffer;
use crate::api::list::{List, check_target};
use crate::api::ticket::Ticket;
use crate::backend::Kind;
use crate::error::{Error, Result};
use crate::info::Memory;

/// Up to this size, one thread's copy to pinned memory is as quick as staging.
const LARGEST_PINNED: usize = 2 << 20;
/// The most pinned memory that one queue's unfinished writes hold.
const MOST_PINNED_BYTES: usize = 64 << 20;

pub(super) struct Transfers<K> {
    kind: Kind,
    /// Kept between transfers for its capacity.
    list: Option<List<K>>,
    /// The submission and the size of each write that may still hold pinned memory, and their sum.
    pinned: VecDeque<(u64, usize)>,
    pinned_bytes: usize,
}

impl<K> Transfers<K> {
    pub fn new(kind: Kind) -> Self {
        Self { kind, list: None, pinned: VecDeque::new(), pinned_bytes: 0 }
    }

    fn may_pin(&mut self, len: usize, completed: u64) -> bool {
        while let Some(&(_, len)) = self.pinned.front().filter(|(count, _)| *count <= completed) {
            self.pinned_bytes -= len;
            self.pinned.pop_front();
        }
        len <= LARGEST_PINNED && self.pinned_bytes + len <= MOST_PINNED_BYTES
    }
}

impl<K> Queue<K> {
    /// Writes `data` at the byte `offset` of a buffer, after the work that the queue has and before
    /// any that it is given later. It returns once it has taken the data, without waiting for the queue.
    ///
    /// If the queue is busy, a write of over 2 MiB takes as much device memory again until its turn
    /// has come. Only if there is none does it wait for the queue, up to the queue's timeout.
    pub fn write<T: Pod>(&mut self, to: &Buffer, offset: usize, data: &[T]) -> Result<()> {
        let len = size_of_val(data);
        self.expect_usable()?;
        check_target(&self.device, to)?;
        to.locate(offset, len)?;
        let to = to.slice(offset..offset + len)?;
        let is_pinned = self.transfers.may_pin(len, self.fence.completed());
        if len == 0 || (!is_pinned || to.memory() == Memory::Host) && self.is_idle() {
            return to.write(0, data);
        }
        let temporary =
            match self.device.alloc(len, if is_pinned { Memory::Host } else { Memory::Device }) {
                Err(Error::OutOfMemory { .. }) => {
                    return self.finish(self.timeout).and_then(|()| to.write(0, data));
                }
                temporary => temporary?,
            };
        temporary.write(0, data)?;
        self.copy(&to, &temporary, |queue, list| queue.submit(list))?;
        if is_pinned {
            self.transfers.pinned.push_back((self.fence.submitted(), len));
            self.transfers.pinned_bytes += len;
        }
        Ok(())
    }

    /// Takes a copy of a buffer, after the work that the queue has and before any that it is given
    /// later. It returns at once, and the [`Readback`] gives the data when it is there.
    ///
    /// The copy is in pinned memory up to 2 MiB, and in device memory beyond that.
    pub fn read(&mut self, from: &Buffer) -> Result<Readback> {
        from.expect_reachable(&self.device)?;
        let memory = if from.len() <= LARGEST_PINNED { Memory::Host } else { Memory::Device };
        let copy = self
            .device
            .alloc(from.len(), memory)
            .map_err(|error| error.needed_for("a read's copy"))?;
        let ticket = self.copy(&copy, from, |queue, list| queue.submit_with(list, &[], &[]))?;
        Ok(Readback { copy, ticket })
    }

    fn copy<T>(
        &mut self,
        to: &Buffer,
        from: &Buffer,
        submit: impl FnOnce(&mut Self, &mut List<K>) -> Result<T>,
    ) -> Result<T> {
        let mut list = self
            .transfers
            .list
            .take()
            .unwrap_or_else(|| List::new(&self.device, self.transfers.kind));
        let result = list.copy_on_any_engine(to, from).and_then(|_| submit(self, &mut list));
        list.clear();
        self.transfers.list = Some(list);
        result
    }
}

/// What a buffer held at one point of a queue. See [`Queue::read`].
#[derive(Clone, Debug)]
#[must_use = "the data is read by `to_vec` or `read`"]
pub struct Readback {
    copy: Buffer,
    ticket: Ticket,
}

impl Readback {
    /// The moment from which the data is there.
    pub fn ticket(&self) -> &Ticket {
        &self.ticket
    }

    /// Waits for the data, and gives it as elements of `T`.
    pub fn to_vec<T: Pod>(&self, timeout: Duration) -> Result<Vec<T>> {
        self.wait(timeout)?;
        self.copy.to_vec()
    }

    /// Waits for the data, and fills `data` from its byte `offset`.
    pub fn read<T: Pod>(&self, offset: usize, data: &mut [T], timeout: Duration) -> Result<()> {
        self.wait(timeout)?;
        self.copy.read(offset, data)
    }

    fn wait(&self, timeout: Duration) -> Result<()> {
        self.ticket.wait(timeout)?;
        self.copy.device().platform().guard().check_all()
    }
}
