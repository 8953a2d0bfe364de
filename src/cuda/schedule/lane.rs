//! A queue: the submissions that are still on the host, and the stream that they go to.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::cell::Verdict;
use super::progress::{Counter, ENTRY_BYTES};
use super::slot::Slot;
use super::{Health, Issuer, Scheduler};
use crate::backend::Fence;
use crate::cuda::plan::{Plan, Point, Step};
use crate::error::{Awaited, Result};
use crate::host::sync::lock;
use crate::host::unwind::log;

/// The most unfinished calls in a stream. At about a thousand, CUDA blocks without a deadline.
pub(super) const WINDOW: u64 = 512;
/// A long list reports its progress this often, so that the window moves before it is empty.
const CALLS_PER_REPORT: u64 = WINDOW / 4;
/// A report costs the host most of what a launch does. So once this many submissions have come with
/// no wait for the queue, only one in this many makes its own. The rest are covered by the next
/// report, which a wait or the scheduler's thread makes if no submission does.
pub(super) const BURST: u64 = 16;
/// Each makes up to two stores, and a batch holds 255.
const SIGNALS_PER_CALL: usize = 64;
/// Issued work cannot be cancelled. This is for work that was about to finish anyway.
const STOP_GRACE: Duration = Duration::from_millis(200);

/// Queues to look at again, once no lock is held.
pub(super) type Woken = VecDeque<Arc<Lane>>;

pub(in crate::cuda) struct Lane {
    pub(super) progress: Arc<Counter>,
    /// The most unfinished submissions.
    capacity: u64,
    /// The count of submissions when the scheduler's thread last looked.
    submitted_at_poll: AtomicU64,
    feed: Mutex<Feed>,
}

struct Feed {
    stream: Box<dyn Issuer>,
    /// With whether each is the last plan of its submission.
    backlog: VecDeque<(Arc<Plan>, bool)>,
    /// The first step of the oldest plan that has not been issued.
    next: usize,
    /// The last ticket that the stream was told to report.
    reported: u64,
    /// The submissions since the host last waited for the queue.
    unawaited: u64,
    /// Whether the scheduler's thread will look at this queue.
    is_polled: bool,
    /// Kept between calls for its capacity.
    stores: Vec<(u64, u64)>,
}

/// Why no more of a plan can be issued.
enum Halt {
    Finished,
    UntilWoken,
    UntilProgress,
}

impl Lane {
    pub fn new(
        scheduler: &Arc<Scheduler>,
        health: Arc<dyn Health>,
        name: String,
        slot: Slot,
        stream: Box<dyn Issuer>,
        ring_bytes: usize,
    ) -> Arc<Self> {
        Arc::new_cyclic(|lane| {
            let progress = Counter::new(scheduler, health, name, slot, lane.clone());
            let feed = Feed {
                stream,
                backlog: VecDeque::new(),
                next: 0,
                reported: progress.issued(),
                unawaited: 0,
                is_polled: false,
                stores: Vec::new(),
            };
            let capacity = ring_bytes as u64 / ENTRY_BYTES;
            Self { progress, capacity, submitted_at_poll: 0.into(), feed: feed.into() }
        })
    }

    pub fn name(&self) -> &str {
        &self.progress.name
    }

    pub fn fence(&self) -> Arc<dyn Fence> {
        self.progress.clone()
    }

    /// Submits one or more plans as one submission.
    pub fn submit(
        self: &Arc<Self>,
        plans: impl IntoIterator<Item = Arc<Plan>>,
        timeout: Duration,
    ) -> Result<()> {
        self.progress.check()?;
        let must_finish = (self.progress.submitted() + 1).saturating_sub(self.capacity);
        if self.progress.completed() < must_finish {
            self.progress.wait_for(must_finish, timeout, Awaited::RingSpace)?;
        }
        let mut woken = Woken::new();
        let issuing = self.progress.scheduler.gate.issuing();
        let mut feed = lock(&self.feed);
        let mut plans = plans.into_iter().peekable();
        while let Some(plan) = plans.next() {
            feed.backlog.push_back((plan, plans.peek().is_none()));
        }
        self.progress.count_submission();
        feed.unawaited += 1;
        let defers_report = feed.unawaited > BURST && !feed.unawaited.is_multiple_of(BURST);
        self.issue(&mut feed, &mut woken, defers_report);
        drop((feed, issuing));
        advance(woken);
        self.progress.check()
    }

    /// Waits until no work is held on the host. Gives the word that counts the stream's calls, and
    /// its value once they have all finished.
    pub fn end_once_issued(&self, timeout: Duration) -> Result<(u64, u64)> {
        let is_issued = || lock(&self.feed).backlog.is_empty();
        self.progress.scheduler.wait(
            timeout,
            is_issued,
            || self.progress.check(),
            || Awaited::Idle,
        )?;
        let ticket = self.report_for_wait();
        self.progress.check()?;
        Ok((self.progress.address(), ticket))
    }

    /// Makes any report that a burst has deferred, and gives the last ticket that is reported.
    pub(super) fn report_for_wait(&self) -> u64 {
        let mut feed = lock(&self.feed);
        feed.unawaited = 0;
        if self.progress.failure.get().is_none()
            && let Err(error) = self.report(&mut feed)
        {
            self.progress.failure.get_or_init(|| error);
        }
        self.progress.issued()
    }

    /// Cancels the work that is still on the host. Fails if the rest does not finish.
    pub fn stop(&self) -> Result<()> {
        self.progress.scheduler.fork_guard.check()?;
        let mut feed = lock(&self.feed);
        feed.backlog.clear();
        self.progress.cancel_rest();
        drop(feed);
        self.progress.drain(STOP_GRACE)
    }

    pub(super) fn poll(self: Arc<Self>) {
        // While submissions keep coming they issue the work, and must not find the lock taken.
        let submitted = self.progress.submitted();
        if self.submitted_at_poll.swap(submitted, Ordering::Relaxed) != submitted {
            return self.progress.scheduler.poll_later(&self);
        }
        lock(&self.feed).is_polled = false;
        advance([self].into());
    }

    /// Issues as much of the backlog as may be.
    fn issue(self: &Arc<Self>, feed: &mut Feed, woken: &mut Woken, defers_report: bool) {
        if self.progress.failure.get().is_some() {
            return;
        }
        if let Err(error) = self.issue_plans(feed, woken, defers_report) {
            log!(error, "a queue takes no more work: {error}");
            // If even this fails, the queue never looks idle, and what it names is leaked.
            let _ = self.report(feed);
            self.progress.failure.get_or_init(|| error);
        }
    }

    fn issue_plans(
        self: &Arc<Self>,
        feed: &mut Feed,
        woken: &mut Woken,
        defers_report: bool,
    ) -> Result<()> {
        while let Some((plan, is_last)) = feed.backlog.pop_front() {
            let halt = self.issue_steps(feed, &plan, woken)?;
            if let Halt::Finished = halt {
                feed.next = 0;
                if is_last {
                    if !defers_report {
                        self.report(feed)?;
                    }
                    self.progress.end_submission();
                }
                continue;
            }
            self.report(feed)?;
            feed.backlog.push_front((plan, is_last));
            if matches!(halt, Halt::UntilProgress) {
                self.poll_later(feed);
            }
            break;
        }
        if defers_report && feed.reported != self.progress.issued() {
            self.poll_later(feed);
            return Ok(());
        }
        self.report(feed)
    }

    fn poll_later(self: &Arc<Self>, feed: &mut Feed) {
        if !std::mem::replace(&mut feed.is_polled, true) {
            self.progress.scheduler.poll_later(self);
        }
    }

    fn issue_steps(
        self: &Arc<Self>,
        feed: &mut Feed,
        plan: &Plan,
        woken: &mut Woken,
    ) -> Result<Halt> {
        let progress = &self.progress;
        while let Some(step) = plan.steps.get(feed.next) {
            if progress.issued().saturating_sub(progress.reached()) >= WINDOW {
                return Ok(Halt::UntilProgress);
            }
            if progress.issued() - feed.reported >= CALLS_PER_REPORT {
                self.report(feed)?;
            }
            feed.next += match step {
                Step::Nothing => 1,
                Step::Wait(Point { cell, value }) => match cell.judge(*value, self) {
                    Verdict::Pass => 1,
                    Verdict::After(producer, ticket) => {
                        feed.stream.wait(producer.address(), ticket)?;
                        progress.count_call();
                        1
                    }
                    Verdict::Hold => return Ok(Halt::UntilWoken),
                    Verdict::Poll => return Ok(Halt::UntilProgress),
                },
                Step::Signal(..) => {
                    let rest = plan.steps[feed.next..].iter().take(SIGNALS_PER_CALL);
                    let signals = rest.take_while(|step| matches!(step, Step::Signal(..)));
                    self.signal(feed, signals.clone().flat_map(Step::stores), woken)?;
                    signals.count()
                }
                Step::Work(_) => {
                    let covered = feed.stream.run(plan, feed.next)?;
                    progress.count_call();
                    covered
                }
            };
        }
        Ok(Halt::Finished)
    }

    fn signal<'a>(
        &self,
        feed: &mut Feed,
        points: impl Iterator<Item = &'a Point> + Clone,
        woken: &mut Woken,
    ) -> Result<()> {
        for Point { cell, value } in points.clone() {
            cell.promise(*value, &self.progress);
            feed.stores.push((cell.address(), (*value).into()));
        }
        let result = self.store_and_report(feed);
        for Point { cell, value } in points {
            match result {
                Ok(()) => cell.confirm(*value, woken),
                Err(_) => cell.retract(&self.progress, woken),
            }
        }
        result
    }

    /// Sees to it that the progress word comes to show all that is issued.
    fn report(&self, feed: &mut Feed) -> Result<()> {
        if feed.reported == self.progress.issued() { Ok(()) } else { self.store_and_report(feed) }
    }

    fn store_and_report(&self, feed: &mut Feed) -> Result<()> {
        let ticket = self.progress.issued() + 1;
        feed.stores.push((self.progress.address(), ticket));
        let result = feed.stream.store(&feed.stores);
        feed.stores.clear();
        result?;
        self.progress.count_call();
        feed.reported = ticket;
        Ok(())
    }
}

/// Issues what the woken queues can, and then what those that they wake can.
pub(super) fn advance(mut woken: Woken) {
    while let Some(lane) = woken.pop_front() {
        let _issuing = lane.progress.scheduler.gate.issuing();
        lane.issue(&mut lock(&lane.feed), &mut woken, false);
    }
}
