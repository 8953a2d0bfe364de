//! What a test can observe of a machine: broken rules and counts of work.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};

use super::sync::{contain, lock};

/// How sure it is that a real card would misbehave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Severity {
    /// The rule is marked Policy or Unconfirmed.
    Warning,
    /// The hardware or Linux is known to demand it.
    Error,
}

/// One broken rule.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The rule's number in `docs/hardware-rules.md` or `docs/generations.md`, such as `"Q5"`.
    pub rule: &'static str,
    /// Whether the rule is the hardware's or a policy.
    pub severity: Severity,
    /// What the client did, with addresses and values.
    pub message: String,
    /// Whether the client used something that a card has and the virtual GPU lacks, in a way that
    /// can leave the client waiting for ever.
    pub is_unmodelled: bool,
    /// Whether a queue has stopped for good, with no word to the client.
    pub is_hang: bool,
}

impl Report {
    pub(super) fn error(rule: &'static str, message: impl Into<String>) -> Self {
        let (severity, message) = (Severity::Error, message.into());
        Self { rule, severity, message, is_unmodelled: false, is_hang: false }
    }

    pub(super) fn warning(rule: &'static str, message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(rule, message) }
    }

    pub(super) fn unmodelled(self) -> Self {
        Self { is_unmodelled: true, ..self }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = match self.severity {
            Severity::Warning => "warning",
            Severity::Error => "error",
        };
        write!(f, "{severity} {}: {}", self.rule, self.message)
    }
}

/// Totals since the machine was made, and the number of objects that exist now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Every call of a [`Process`](super::Process), such as `open`, `ioctl` or `read_file`.
    pub calls: u64,
    /// PM4 dwords consumed, from rings and indirect buffers.
    pub pm4_dwords: u64,
    /// SDMA dwords consumed.
    pub sdma_dwords: u64,
    /// Indirect buffers entered.
    pub indirect_buffers: u64,
    /// Kernel dispatches begun.
    pub dispatches: u64,
    /// Those of them whose arguments or dispatch packet lie in host memory, as an APU's VRAM does.
    pub dispatches_with_host_arguments: u64,
    /// Instructions that kernels have run, counted once for each wave.
    pub wave_instructions: u64,
    /// Bytes copied or filled by each SDMA engine, over all GPUs.
    pub sdma_bytes_by_engine: Vec<u64>,
    /// Times that a NOP made an SDMA queue finish its transfers before it began the next.
    pub sdma_drains: u64,
    /// Bytes copied or filled by compute queues, with `DMA_DATA`.
    pub cp_dma_bytes: u64,
    /// The most compute queues that have existed at once on each GPU of
    /// [`Config::gpus`](super::Config::gpus), in all processes together.
    pub most_compute_queues_by_gpu: Vec<u64>,
    /// Times that any process has opened each GPU's render node.
    pub render_opens_by_gpu: Vec<u64>,
    /// Times that any process has acquired each GPU with `ACQUIRE_VM`.
    pub acquisitions_by_gpu: Vec<u64>,
    /// Allocations not yet freed.
    pub live_allocations: u64,
    /// Queues not yet destroyed.
    pub live_queues: u64,
    /// Events not yet destroyed.
    pub live_events: u64,
}

/// A total that several threads add to.
#[derive(Debug, Default)]
pub(super) struct Tally(AtomicU64);

impl Tally {
    /// Adds to the total and returns the new one.
    pub fn add(&self, amount: u64) -> u64 {
        self.0.fetch_add(amount, Ordering::Relaxed) + amount
    }

    pub fn raise_to(&self, value: u64) {
        self.0.fetch_max(value, Ordering::Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// A client that breaks a rule in a loop must not use up the host's memory.
const MAX_REPORTS_PER_RULE: usize = 100;

/// A report, and how many came before it.
type Numbered = (u64, Report);

#[derive(Default)]
struct Log {
    count: u64,
    kept: BTreeMap<(&'static str, Severity), Kept>,
}

/// The first reports of one rule and severity, and the latest of those that followed.
#[derive(Default)]
struct Kept {
    first: Vec<Numbered>,
    latest: VecDeque<Numbered>,
}

fn oldest_first<'a>(reports: impl Iterator<Item = &'a Numbered>) -> Vec<Report> {
    let mut reports: Vec<_> = reports.collect();
    reports.sort_by_key(|(number, _)| number);
    reports.into_iter().map(|(_, report)| report.clone()).collect()
}

/// Adds to a message what only the driver knows, such as the names of buffers.
type Annotator = Box<dyn Fn(&mut String) + Send + Sync>;
type ReportObserver = Box<dyn Fn(&Report) + Send + Sync>;
type TraceObserver = Box<dyn Fn(fmt::Arguments<'_>) + Send + Sync>;

/// Where the kernel and the engines leave their reports and counts.
#[derive(Default)]
pub(super) struct Monitor {
    log: Mutex<Log>,
    annotator: OnceLock<Annotator>,
    report_observer: OnceLock<ReportObserver>,
    trace_observer: OnceLock<TraceObserver>,
    pub calls: Tally,
    pub pm4_dwords: Tally,
    pub sdma_dwords: Tally,
    pub indirect_buffers: Tally,
    pub dispatches: Tally,
    pub wave_instructions: Tally,
    pub dispatches_with_host_arguments: Tally,
    pub sdma_bytes_by_engine: Vec<Tally>,
    pub sdma_drains: Tally,
    pub cp_dma_bytes: Tally,
    pub most_compute_queues_by_gpu: Vec<Tally>,
    pub render_opens_by_gpu: Vec<Tally>,
    pub acquisitions_by_gpu: Vec<Tally>,
}

impl Monitor {
    pub fn new(gpus: usize, sdma_engines: usize) -> Self {
        let tallies = |count| (0..count).map(|_| Tally::default()).collect();
        Self {
            sdma_bytes_by_engine: tallies(sdma_engines),
            most_compute_queues_by_gpu: tallies(gpus),
            render_opens_by_gpu: tallies(gpus),
            acquisitions_by_gpu: tallies(gpus),
            ..Self::default()
        }
    }

    pub fn on_report(&self, observer: ReportObserver) {
        self.report_observer.get_or_init(|| observer);
    }

    pub fn on_trace(&self, observer: TraceObserver) {
        self.trace_observer.get_or_init(|| observer);
    }

    pub fn trace(&self, line: fmt::Arguments<'_>) {
        if let Some(observer) = self.trace_observer.get() {
            contain(|| observer(line));
        }
    }

    /// Whether a driver in this process names kernels and buffers in the reports.
    pub fn has_annotator(&self) -> bool {
        self.annotator.get().is_some()
    }

    pub fn annotate_with(&self, annotator: Annotator) {
        self.annotator.get_or_init(|| annotator);
    }

    pub fn report(&self, mut report: Report) {
        if let Some(annotate) = self.annotator.get() {
            annotate(&mut report.message);
        }
        self.trace(format_args!("{report}"));
        let log = &mut *lock(&self.log);
        let number = log.count;
        log.count += 1;
        let Kept { first, latest } = log.kept.entry((report.rule, report.severity)).or_default();
        if first.len() == MAX_REPORTS_PER_RULE {
            latest.truncate(MAX_REPORTS_PER_RULE - 1);
            return latest.push_front((number, report));
        }
        contain(|| tracing::debug!("{report}"));
        if let Some(observer) = self.report_observer.get() {
            contain(|| observer(&report));
        }
        first.push((number, report));
    }

    pub fn reports(&self) -> Vec<Report> {
        oldest_first(lock(&self.log).kept.values().flat_map(|kept| &kept.first))
    }

    pub fn report_count(&self) -> u64 {
        lock(&self.log).count
    }

    pub fn reports_since(&self, count: u64) -> Vec<Report> {
        let log = lock(&self.log);
        let kept = log.kept.values().flat_map(|kept| kept.first.iter().chain(&kept.latest));
        oldest_first(kept.filter(|(number, _)| *number >= count))
    }

    /// The totals; the counts of live objects are left at zero.
    pub fn totals(&self) -> Counters {
        let each = |tallies: &[Tally]| tallies.iter().map(Tally::get).collect();
        Counters {
            calls: self.calls.get(),
            pm4_dwords: self.pm4_dwords.get(),
            sdma_dwords: self.sdma_dwords.get(),
            indirect_buffers: self.indirect_buffers.get(),
            dispatches: self.dispatches.get(),
            wave_instructions: self.wave_instructions.get(),
            sdma_bytes_by_engine: each(&self.sdma_bytes_by_engine),
            dispatches_with_host_arguments: self.dispatches_with_host_arguments.get(),
            sdma_drains: self.sdma_drains.get(),
            cp_dma_bytes: self.cp_dma_bytes.get(),
            most_compute_queues_by_gpu: each(&self.most_compute_queues_by_gpu),
            render_opens_by_gpu: each(&self.render_opens_by_gpu),
            acquisitions_by_gpu: each(&self.acquisitions_by_gpu),
            ..Counters::default()
        }
    }
}
