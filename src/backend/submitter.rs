//! The one way by which lists reach a queue, so that a profiler sees them all.
//!
//! While a profiler is on, the queue gets a copy of each list with timestamps around its work.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::backend::recording::{Command, Recording};
use crate::backend::{Batch, Device, Fence, Hold, Kind, Queue, Stamp};
use crate::error::Result;
use crate::host::sync::lock;

/// After this many, work runs unobserved. A trace of that size takes about 150 MB.
pub(crate) const MOST_EVENTS: usize = 1_000_000;

/// A queue, as a profile knows it.
#[derive(Clone, Debug)]
pub(crate) struct Track {
    /// No two queues of a process have the same name.
    pub name: Arc<str>,
    kind: Kind,
}

impl Track {
    pub fn new(name: &str, kind: Kind) -> Self {
        Self { name: name.into(), kind }
    }
}

/// A launch, copy or fill.
pub(crate) struct Work {
    pub queue: Arc<str>,
    pub name: String,
    pub bytes: Option<u64>,
}

/// What was seen while a profiler was on.
#[derive(Default)]
pub(crate) struct Log {
    /// With the device's times of its start and its end.
    pub finished: Vec<(Work, [u64; 2])>,
    /// The number of launches, copies and fills that were submitted, finished or not.
    pub submitted: usize,
}

/// One for each device.
pub(crate) struct Submitter {
    is_on: AtomicBool,
    state: Mutex<State>,
    device: Arc<dyn Device>,
}

#[derive(Default)]
struct State {
    log: Log,
    /// Counts the profiles that have ended. One can end in the middle of a submission, whose work
    /// must then not appear in the next.
    period: u64,
    /// By track, oldest first.
    unfinished: BTreeMap<Arc<str>, VecDeque<Submission>>,
}

struct Submission {
    /// It has finished when the fence counts this many.
    fence: (Arc<dyn Fence>, u64),
    /// With the indices of its two stamps.
    work: Vec<(Work, [usize; 2])>,
    stamps: Vec<Box<dyn Stamp>>,
    _commands: Option<Hold>,
}

impl Submitter {
    pub fn new(device: Arc<dyn Device>) -> Self {
        Self { is_on: AtomicBool::new(false), state: Mutex::default(), device }
    }

    /// Starts profiling. Returns false if a profiler is on already.
    pub fn turn_on(&self) -> bool {
        !self.is_on.swap(true, Relaxed)
    }

    /// Ends profiling. The queues get `grace` to finish, because a caller who has waited for a
    /// list's last signal can be here before the fence that follows it.
    pub fn turn_off(&self, grace: Duration) -> Log {
        let mut state = lock(&self.state);
        let State { log, period, unfinished } = &mut *state;
        *period += 1;
        let start = Instant::now();
        for submissions in unfinished.values_mut() {
            if let Some(Submission { fence: (fence, count), .. }) = submissions.back() {
                // What has not finished is left out.
                let _ = fence.wait(*count, grace.saturating_sub(start.elapsed()));
            }
            collect(submissions, log);
            submissions.iter_mut().for_each(|submission| submission.work.clear());
        }
        unfinished.retain(|_, submissions| !submissions.is_empty());
        self.is_on.store(false, Relaxed);
        std::mem::take(log)
    }

    /// Forgets the unfinished work of a queue that has been stopped.
    pub fn release(&self, track: &Track) {
        let State { log, unfinished, .. } = &mut *lock(&self.state);
        if let Some(mut submissions) = unfinished.remove(&track.name) {
            collect(&mut submissions, log);
        }
    }

    #[inline]
    pub fn submit(
        &self,
        (queue, track): (&mut dyn Queue, &Track),
        batch: Batch<'_>,
        timeout: Duration,
    ) -> Result<()> {
        if self.is_on.load(Relaxed) {
            return self.submit_counted((queue, track), batch, timeout);
        }
        queue.submit(batch, timeout)
    }

    #[cold]
    fn submit_counted(
        &self,
        (queue, track): (&mut dyn Queue, &Track),
        batch: Batch<'_>,
        timeout: Duration,
    ) -> Result<()> {
        let recording = batch.recording;
        let count = recording.commands.iter().filter_map(|it| describe(it, recording)).count();
        let mut state = lock(&self.state);
        let count = if self.is_on.load(Relaxed) { count } else { 0 };
        state.log.submitted += count;
        let (period, is_stamped) = (state.period, count > 0 && state.log.submitted <= MOST_EVENTS);
        drop(state);

        let fence = queue.fence();
        let before = fence.submitted();
        let result = if is_stamped {
            self.submit_stamped((queue, track), batch, period, timeout)
        } else {
            queue.submit(batch, timeout)
        };
        let mut state = lock(&self.state);
        if fence.submitted() == before && state.period == period {
            state.log.submitted -= count;
        }
        result
    }

    #[cold]
    fn submit_stamped(
        &self,
        (queue, track): (&mut dyn Queue, &Track),
        Batch { waits, recording, signals, .. }: Batch<'_>,
        begun_in: u64,
        timeout: Duration,
    ) -> Result<()> {
        let Recording { commands, functions, bytes, .. } = recording;
        let mut stamped = Recording {
            functions: functions.clone(),
            bytes: bytes.clone(),
            ..Recording::default()
        };
        let mut encoder = self.device.encoder(track.kind);
        let mut append = |command| {
            stamped.commands.push(command);
            encoder.append(&stamped);
        };
        let (mut work, mut stamps, mut follows_stamp) = (Vec::new(), Vec::new(), false);
        for (index, command) in commands.iter().enumerate() {
            let described = describe(command, recording);
            let mut stamp = |append: &mut dyn FnMut(Command)| -> Result<usize> {
                let stamp = self.device.stamp()?;
                append(Command::Timestamp(stamp.handle()));
                stamps.push(stamp);
                Ok(stamps.len() - 1)
            };
            if described.is_some() && !follows_stamp {
                stamp(&mut append)?;
            }
            append(*command);
            follows_stamp = described.is_some();
            if let Some((name, bytes)) = described {
                let end = stamp(&mut append)?;
                work.push((
                    Work {
                        queue: track.name.clone(),
                        name: recording.label_of(index).unwrap_or(name).into(),
                        bytes,
                    },
                    [end - 1, end],
                ));
            }
        }

        let fence = queue.fence();
        let before = fence.submitted();
        let result = queue
            .submit(Batch { waits, recording: &stamped, encoder: &mut *encoder, signals }, timeout);
        let count = fence.submitted();
        if count > before {
            let State { log, period, unfinished } = &mut *lock(&self.state);
            if *period != begun_in {
                work.clear();
            }
            let submissions = unfinished.entry(track.name.clone()).or_default();
            collect(submissions, log);
            let _commands = encoder.memory().cloned();
            submissions.push_back(Submission { fence: (fence, count), work, stamps, _commands });
        }
        result
    }
}

fn describe<'a>(command: &Command, recording: &'a Recording) -> Option<(&'a str, Option<u64>)> {
    match *command {
        Command::Dispatch(launch) => {
            Some((&recording.functions[launch.function].signature().name, None))
        }
        Command::Copy { len, .. } => Some(("copy", Some(len as u64))),
        Command::CopyRows(rows) => Some(("copy", Some((rows.len * rows.count) as u64))),
        Command::Fill(fill) => Some(("fill", Some(fill.len as u64))),
        _ => None,
    }
}

/// Moves the finished submissions' work to the log.
fn collect(submissions: &mut VecDeque<Submission>, log: &mut Log) {
    let has_finished =
        |Submission { fence: (fence, count), .. }: &Submission| fence.completed() >= *count;
    while submissions.front().is_some_and(has_finished) {
        let Some(Submission { work, stamps, .. }) = submissions.pop_front() else { break };
        let times: Vec<_> = stamps.iter().map(|stamp| stamp.nanoseconds().ok().flatten()).collect();
        let timed =
            |(work, [start, end]): (_, [usize; 2])| Some((work, [times[start]?, times[end]?]));
        log.finished.extend(work.into_iter().filter_map(timed));
    }
}

impl Drop for Submitter {
    fn drop(&mut self) {
        let State { log, unfinished, .. } = &mut *lock(&self.state);
        unfinished.values_mut().for_each(|submissions| collect(submissions, log));
        // Their queues are gone, but one that could not be stopped may still write to them.
        std::mem::take(unfinished).into_values().flatten().for_each(std::mem::forget);
    }
}
