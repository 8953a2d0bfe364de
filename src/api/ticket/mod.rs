//! Points in time that the host or a queue can wait for.

mod watcher;

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use crate::api::device::Device;
use crate::api::list::SignalRef;
use crate::api::signal::Signal;
use crate::api::timeline::Timeline;
use crate::error::{Error, Result, refuse};
pub(crate) use watcher::Watcher;

/// A wait for any of several tickets polls. It yields for this long before it first sleeps.
const YIELDING: Duration = Duration::from_micros(200);
/// A pause between two looks is this share of the wait so far, and so adds at most that to it.
const PAUSE_SHARE: u32 = 16;
const LONGEST_PAUSE: Duration = Duration::from_millis(1);
/// How often such a wait asks the driver whether a device has stopped.
const FAULT_INTERVAL: Duration = Duration::from_millis(10);

/// The moment at which a submission has finished, or a signal or timeline has reached a value.
///
/// [`Queue::submit_with`](crate::Queue::submit_with), [`Signal::at`] and [`Timeline::at`] give
/// tickets. The host can wait for one, for any or all of several, or in async code. So can a queue.
///
/// ```
/// # use std::time::Duration;
/// # use hcq::Ticket;
/// # let gpu = hcq::Device::open("sim:0")?;
/// let (buffer, copy) = (gpu.upload(&[0u32])?, gpu.upload(&[0u32])?);
/// let (mut compute, mut dma) = (gpu.compute_queue()?, gpu.copy_queue()?);
/// let (mut write, mut read) = (gpu.compute_list(), gpu.copy_list());
/// write.update(&buffer, &[42u32])?;
/// read.copy(&copy, &buffer)?;
///
/// let written = compute.submit_with(&mut write, &[], &[])?;
/// let copied = dma.submit_with(&mut read, &[written], &[])?;
///
/// let cancelled = gpu.signal(0)?.at(1);
/// assert_eq!(Ticket::wait_any(&[cancelled, copied], Duration::from_secs(60))?, 1);
/// assert_eq!(copy.to_vec::<u32>()?, [42]);
/// # Ok::<(), hcq::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Ticket {
    source: Source,
    pub(crate) value: u64,
}

#[derive(Clone, Debug)]
enum Source {
    Signal(Signal),
    Timeline(Timeline),
    /// The timeline on which a queue counts its submissions. Only that queue may signal it.
    Queue(Timeline),
}

impl Signal {
    /// The moment at which it is at least `value`.
    pub fn at(&self, value: u64) -> Ticket {
        Ticket { source: Source::Signal(self.clone()), value }
    }
}

impl Timeline {
    /// The moment at which it is at least `value`.
    pub fn at(&self, value: u64) -> Ticket {
        Ticket { source: Source::Timeline(self.clone()), value }
    }
}

impl Ticket {
    pub(crate) fn of_submission(submissions: &Timeline, value: u64) -> Self {
        Self { source: Source::Queue(submissions.clone()), value }
    }

    /// Whether it has been reached. This makes no system call, and so does not notice a fault.
    pub fn is_reached(&self) -> bool {
        self.value
            <= match self.target() {
                SignalRef::Signal(signal) => signal.value(),
                SignalRef::Timeline(timeline) => timeline.value(),
            }
    }

    /// Waits for it, as [`Signal::wait`] does.
    pub fn wait(&self, timeout: Duration) -> Result<()> {
        match self.target() {
            SignalRef::Signal(signal) => signal.wait(self.value, timeout),
            SignalRef::Timeline(timeline) => timeline.wait(self.value, timeout),
        }
    }

    /// Waits for all of them, within one timeout. They may be of different platforms.
    pub fn wait_all(tickets: &[Ticket], timeout: Duration) -> Result<()> {
        let start = Instant::now();
        tickets.iter().try_for_each(|ticket| ticket.wait_rest_of(timeout, start))
    }

    /// Waits until one of them is reached, and gives the index of the first that is. They may be of
    /// different platforms.
    ///
    /// This polls, at least every millisecond. A fault of any ticket's device ends it.
    pub fn wait_any(tickets: &[Ticket], timeout: Duration) -> Result<usize> {
        let Some(first) = tickets.first() else {
            refuse!("a wait for any ticket needs at least one")
        };
        let (start, mut next_check) = (Instant::now(), YIELDING);
        tickets.iter().try_for_each(|ticket| ticket.device().0.fork_guard.check())?;
        loop {
            if let Some(index) = tickets.iter().position(Self::is_reached) {
                return Ok(index);
            }
            let elapsed = start.elapsed();
            if elapsed >= next_check.min(timeout) {
                check_devices(tickets.iter())?;
                next_check = elapsed + FAULT_INTERVAL;
            }
            if elapsed >= timeout {
                return first.wait_rest_of(timeout, start).map(|()| 0);
            }
            pause(elapsed);
        }
    }

    /// A future that does what [`wait`](Self::wait) does, on any executor. The timeout starts now.
    ///
    /// One thread of the platform polls for all its futures, at least every millisecond. It ends
    /// once there has been none for a second.
    pub fn reached(&self, timeout: Duration) -> Reached {
        Reached { ticket: self.clone(), start: Instant::now(), timeout, watch: None }
    }

    /// What a list waits on for it.
    pub(crate) fn target(&self) -> SignalRef<'_> {
        match &self.source {
            Source::Signal(signal) => signal.into(),
            Source::Timeline(timeline) | Source::Queue(timeline) => timeline.into(),
        }
    }

    /// What a list signals to reach it.
    pub(crate) fn target_to_signal(&self) -> Result<SignalRef<'_>> {
        if let Source::Queue(_) = self.source {
            refuse!("a submission's ticket can only be waited for; signal a signal or a timeline");
        }
        Ok(self.target())
    }

    fn device(&self) -> &Device {
        match self.target() {
            SignalRef::Signal(signal) => &signal.0.device,
            SignalRef::Timeline(timeline) => timeline.device(),
        }
    }

    /// Waits until `timeout` after `start`. An error tells the whole timeout.
    fn wait_rest_of(&self, timeout: Duration, start: Instant) -> Result<()> {
        // A wait of zero is a cheap poll, whose error leaves out the queues' packets. So at least a
        // nanosecond is left.
        let rest =
            timeout.saturating_sub(start.elapsed()).max(timeout.min(Duration::from_nanos(1)));
        self.wait(rest).map_err(|mut error| {
            if let Error::Timeout(details) = &mut error {
                details.after = timeout;
            }
            error
        })
    }
}

/// Fails if a ticket will never be reached, because its device has stopped or one that was to set it.
fn check_devices<'a>(tickets: impl Iterator<Item = &'a Ticket>) -> Result<()> {
    // Asking takes a system call, so it is done for each device, and not for each ticket.
    let mut asked: Vec<(&Device, bool)> = Vec::new();
    for ticket in tickets {
        let device = ticket.device();
        if !asked.iter().any(|&(known, _)| known == device) {
            let peers = device.platform().open_devices();
            asked.push((
                device,
                peers.iter().chain([device]).any(|gpu| gpu.expect_running().is_err()),
            ));
        }
        if asked.contains(&(device, true)) {
            match ticket.wait(Duration::ZERO) {
                Err(Error::Timeout(_)) => {}
                outcome => outcome?,
            }
        }
    }
    Ok(())
}

/// Lets time pass between two looks of a wait that has lasted for `elapsed`.
fn pause(elapsed: Duration) {
    if elapsed < YIELDING {
        std::thread::yield_now();
    } else {
        std::thread::sleep((elapsed / PAUSE_SHARE).min(LONGEST_PAUSE));
    }
}

/// The future of [`Ticket::reached`].
#[derive(Debug)]
#[must_use = "a future does nothing until it is awaited"]
pub struct Reached {
    ticket: Ticket,
    start: Instant,
    timeout: Duration,
    watch: Option<watcher::Watch>,
}

impl Future for Reached {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let Self { ticket, start, timeout, watch } = &mut *self;
        ticket.device().0.fork_guard.check()?;
        *watch = None;
        if ticket.is_reached() || start.elapsed() >= *timeout {
            return Poll::Ready(ticket.wait_rest_of(*timeout, *start));
        }
        check_devices([&*ticket].into_iter())?;
        let (watcher, deadline) =
            (ticket.device().platform().watcher(), start.checked_add(*timeout));
        *watch = Some(watcher.watch(ticket.clone(), deadline, context.waker().clone())?);
        Poll::Pending
    }
}
