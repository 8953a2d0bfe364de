//! What a test can observe of a machine: broken rules and counts of work.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};

use super::sync::lock;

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
    /// The rule's number in `docs/hardware-rules.md`, such as `"Q5"`.
    pub rule: &'static str,
    /// Whether the rule is the hardware's or a policy.
    pub severity: Severity,
    /// What the client did, with addresses and values.
    pub message: String,
}

impl Report {
    pub(super) fn error(rule: &'static str, message: impl Into<String>) -> Self {
        Self { rule, severity: Severity::Error, message: message.into() }
    }

    pub(super) fn warning(rule: &'static str, message: impl Into<String>) -> Self {
        Self { rule, severity: Severity::Warning, message: message.into() }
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
    /// Every `open`, `ioctl`, `mmap`, `read_file`, `list_dir` and `stat`.
    pub calls: u64,
    /// PM4 dwords consumed, from rings and indirect buffers.
    pub pm4_dwords: u64,
    /// SDMA dwords consumed.
    pub sdma_dwords: u64,
    /// Indirect buffers entered.
    pub indirect_buffers: u64,
    /// Kernel dispatches begun.
    pub dispatches: u64,
    /// Instructions that kernels have run, counted once for each wave.
    pub wave_instructions: u64,
    /// Bytes copied or filled by each SDMA engine, over all GPUs.
    pub sdma_bytes_by_engine: Vec<u64>,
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

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// A client that breaks a rule in a loop must not use up the host's memory.
const MAX_REPORTS_PER_RULE: usize = 100;

type ReportObserver = Box<dyn Fn(&Report) + Send + Sync>;
type TraceObserver = Box<dyn Fn(fmt::Arguments<'_>) + Send + Sync>;

/// Where the kernel and the engines leave their reports and counts.
#[derive(Default)]
pub(super) struct Monitor {
    reports: Mutex<Vec<Report>>,
    report_observer: OnceLock<ReportObserver>,
    trace_observer: OnceLock<TraceObserver>,
    pub calls: Tally,
    pub pm4_dwords: Tally,
    pub sdma_dwords: Tally,
    pub indirect_buffers: Tally,
    pub dispatches: Tally,
    pub wave_instructions: Tally,
    pub sdma_bytes_by_engine: [Tally; 2],
}

impl Monitor {
    pub fn on_report(&self, observer: ReportObserver) {
        self.report_observer.get_or_init(|| observer);
    }

    pub fn on_trace(&self, observer: TraceObserver) {
        self.trace_observer.get_or_init(|| observer);
    }

    pub fn trace(&self, line: fmt::Arguments<'_>) {
        if let Some(observer) = self.trace_observer.get() {
            observer(line);
        }
    }

    pub fn report(&self, report: Report) {
        self.trace(format_args!("{report}"));
        let mut reports = lock(&self.reports);
        let alike = |old: &&Report| (old.rule, old.severity) == (report.rule, report.severity);
        if reports.iter().filter(alike).count() < MAX_REPORTS_PER_RULE {
            tracing::debug!("{report}");
            if let Some(observer) = self.report_observer.get() {
                observer(&report);
            }
            reports.push(report);
        }
    }

    pub fn reports(&self) -> Vec<Report> {
        lock(&self.reports).clone()
    }

    /// The totals; the counts of live objects are left at zero.
    pub fn totals(&self) -> Counters {
        Counters {
            calls: self.calls.get(),
            pm4_dwords: self.pm4_dwords.get(),
            sdma_dwords: self.sdma_dwords.get(),
            indirect_buffers: self.indirect_buffers.get(),
            dispatches: self.dispatches.get(),
            wave_instructions: self.wave_instructions.get(),
            sdma_bytes_by_engine: self.sdma_bytes_by_engine.iter().map(Tally::get).collect(),
            ..Counters::default()
        }
    }
}
