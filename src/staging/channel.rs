//! A copy queue that several threads share.
//!
//! A thread that sleeps on a lock takes longer to wake than a piece takes to copy. So no thread waits
//! for the queue: if another is submitting, it leaves its copy in an inbox for that one to submit.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::backend::recording::{Command, Recording};
use crate::backend::submitter::{Submitter, Track};
use crate::backend::{Batch, Device, Encoder, Kind, Queue, QueueSpec, Word};
use crate::error::{Error, Result};
use crate::host::sync::lock;
use crate::info::Priority;

/// For the copies of all slots, which take a few milliseconds on a working engine.
const TIMEOUT: Duration = Duration::from_secs(10);
/// Takes the 4,096 rows of a usual tile at once, each of which is a packet on AMD.
const RING_BYTES: usize = 256 << 10;
/// Past this, the tickets start again, long before a signal's limit.
const RESTART_AT: Ticket = 1 << 30;

/// A copy's number. Copies finish in that order, and ticket 0 counts as finished from the start.
pub(super) type Ticket = u32;

pub(super) struct Channel {
    /// First, so that the queue stops before its signal is freed.
    feed: Mutex<Feed>,
    inbox: Mutex<Inbox>,
    /// The last ticket whose copy has finished.
    finished: Box<dyn Word>,
}

#[derive(Default)]
struct Inbox {
    copies: Vec<Command>,
    last: Ticket,
    /// Whether a thread is submitting, and will go on until no copy is left.
    is_attended: bool,
}

struct Feed {
    queue: Box<dyn Queue>,
    encoder: Box<dyn Encoder>,
    recording: Recording,
    submitter: Arc<Submitter>,
    track: Track,
}

impl Channel {
    pub fn new(
        device: &dyn Device,
        submitter: &Arc<Submitter>,
        engine: Option<u32>,
    ) -> Result<Self> {
        let finished = device.word(0)?;
        // If the GPU has run out of queues, a slower engine is better than none.
        let create = |kind, engine| {
            let spec =
                QueueSpec { kind, ring_bytes: RING_BYTES, engine, priority: Priority::Normal };
            device.queue(spec).map(|queue| (queue, kind))
        };
        let mut created = create(Kind::Copy, engine);
        if matches!(created, Err(Error::OutOfQueues(_))) && engine.is_some() {
            created = create(Kind::Copy, None);
        }
        if matches!(created, Err(Error::OutOfQueues(_))) && device.info().has_compute {
            created = create(Kind::Compute, None);
        }
        let (queue, kind) = created?;
        let feed = Feed {
            track: Track::new(&format!("{} (staging)", queue.name()), kind),
            queue,
            encoder: device.encoder(kind),
            recording: Recording::default(),
            submitter: submitter.clone(),
        };
        Ok(Self { feed: feed.into(), inbox: Mutex::default(), finished })
    }

    /// Called between transfers.
    pub fn keep_tickets_low(&mut self) -> Result<()> {
        let mut inbox = lock(&self.inbox);
        if inbox.last >= RESTART_AT {
            self.finished.store(0)?;
            inbox.last = 0;
        }
        Ok(())
    }

    pub fn copy(&self, to: u64, from: u64, len: usize, within_host: bool) -> Result<Ticket> {
        self.send([Command::Copy { to, from, len, within_host, imported: [false; 2] }])
    }

    /// Gives one or more copies one ticket. An error may be that of another thread's copy, which
    /// that thread then waits for in vain.
    pub fn send(&self, copies: impl IntoIterator<Item = Command>) -> Result<Ticket> {
        let mut inbox = lock(&self.inbox);
        inbox.copies.extend(copies);
        inbox.last += 1;
        let ticket = inbox.last;
        if std::mem::replace(&mut inbox.is_attended, true) {
            return Ok(ticket);
        }
        while !inbox.copies.is_empty() {
            let done = Command::Signal(self.finished.mark(inbox.last), None);
            let commands = std::mem::take(&mut inbox.copies).into_iter().chain([done]);
            drop(inbox);
            // After a failure it stays attended, so that nothing more is submitted.
            lock(&self.feed).submit(commands)?;
            inbox = lock(&self.inbox);
        }
        inbox.is_attended = false;
        Ok(ticket)
    }

    pub fn wait(&self, ticket: Ticket) -> Result<()> {
        self.finished.wait(ticket, TIMEOUT)
    }

    /// Unless this succeeds, its copies may still touch memory.
    pub fn stop(&self) -> Result<()> {
        lock(&self.feed).queue.stop()
    }
}

impl Feed {
    fn submit(&mut self, commands: impl Iterator<Item = Command>) -> Result<()> {
        let Self { queue, encoder, recording, submitter, track } = self;
        recording.clear();
        encoder.clear();
        for command in commands {
            recording.commands.push(command);
            encoder.append(recording);
        }
        submitter.submit((&mut **queue, track), Batch::of(recording, &mut **encoder), TIMEOUT)
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        // A queue should be idle when it is destroyed (Q21). All that can be left of its work is the
        // interrupt and the fence that follow the last signal.
        let fence = self.queue.fence();
        let _ = fence.wait(fence.submitted(), Duration::from_millis(100));
    }
}
