//! What a processor has at hand during one turn, and how a step of it can end.

use std::fmt::{self, Debug};

use super::fields::INVALIDATE_INSTRUCTIONS;
use super::{QueueError, QueueSetup};
use crate::sim::config::Rejected;
use crate::sim::hazard::Watch;
use crate::sim::memory::{Client, Fault, GpuMemory, PageTable, Placement, Use, Width};
use crate::sim::monitor::Report;

pub struct Turn<'a> {
    pub queue: &'a QueueSetup,
    pub table: &'a PageTable,
    pub memory: GpuMemory<'a>,
}

/// Whether a processor got anywhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Advanced,
    /// It has no packet, or waits for memory to change.
    Blocked,
}

/// Why a queue stops for good.
#[derive(Debug)]
pub enum Halt {
    /// After 6.1, Linux stops the process's queues on the GPU and raises the memory event (E9).
    Fault(Fault, Option<Report>),
    /// Reaches the client through the error cell (E11).
    Error(QueueError, Report),
    /// The client hears nothing of it, and the queue never moves again.
    Stuck(Report),
    /// The same without a report, because the machine was configured to hang here.
    Hang,
    /// The whole GPU hangs, and Linux resets it.
    Reset(Report),
}

pub type Outcome<T = ()> = Result<T, Box<Halt>>;

impl From<Fault> for Box<Halt> {
    #[cold]
    fn from(fault: Fault) -> Self {
        Box::new(Halt::Fault(fault, None))
    }
}

impl Halt {
    pub fn bad_packet(report: Report) -> Box<Halt> {
        Box::new(Halt::Error(QueueError::UnsupportedPacket, report))
    }

    pub fn stuck(report: Report) -> Box<Halt> {
        Box::new(Halt::Stuck(report))
    }
}

impl QueueSetup {
    /// Files a report, saying which queue it is about.
    pub(super) fn report(&self, report: Report) {
        let message = format!("GPU {}, queue {}: {}", self.gpu.index, self.id, report.message);
        self.monitor.report(Report { message, ..report });
    }

    /// Hands over the delayed interrupts that are due, or all if the queue has `stopped`.
    pub(super) fn deliver_interrupts(&self, stopped: bool) {
        while let Some(context) = self.shuffle.as_ref().and_then(|s| s.take_interrupt(stopped)) {
            self.interrupts.signal(context);
        }
    }

    /// Nothing of a queue that has stopped is in flight any more.
    pub(super) fn wind_up(&self) {
        self.deliver_interrupts(true);
        if let Some(watch) = &self.watch {
            watch.drain_cp_dma();
            watch.announce(watch.now());
        }
    }
}

/// A process, a GPU and a queue.
struct QueueLabel<'a>(&'a dyn Client, usize, u32);

impl fmt::Display for QueueLabel<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pid {} gpu {} queue {}", self.0.pid(), self.1, self.2)
    }
}

impl<'a> Turn<'a> {
    pub fn new(queue: &'a QueueSetup, table: &'a PageTable) -> Self {
        Self { queue, table, memory: GpuMemory::new(table, &*queue.vm.client) }
    }

    /// Shows a packet that is about to be carried out.
    pub fn trace(&self, kind: &str, dwords: &[u32], decoded: &dyn Debug) {
        let QueueSetup { id, gpu, vm, monitor, .. } = self.queue;
        // The process id is looked up only if the line is written.
        let place = QueueLabel(&*vm.client, gpu.index, *id);
        monitor.trace(format_args!("{place} {kind} {dwords:08x?} {decoded:x?}"));
    }

    pub fn error(&self, rule: &'static str, message: impl Into<String>) {
        self.queue.report(Report::error(rule, message));
    }

    pub fn warn(&self, rule: &'static str, message: impl Into<String>) {
        self.queue.report(Report::warning(rule, message));
    }

    pub fn file(&self, report: Option<Report>) {
        report.into_iter().for_each(|report| self.queue.report(report));
    }

    /// Hangs the queue if the machine was configured to reject this choice.
    pub fn hang_if_rejected(&self, choice: Rejected) -> Outcome {
        if self.queue.rejected.intersects(choice) { Err(Box::new(Halt::Hang)) } else { Ok(()) }
    }

    /// Stores the time, for a timestamp packet.
    pub fn stamp(&self, address: u64) -> Outcome {
        self.hang_if_rejected(Rejected::TIMESTAMP)?;
        self.store(address, Width::Qword, self.queue.clock.stamp(&self.queue.gpu))
    }

    pub fn watch(&self) -> Option<&'a Watch> {
        self.queue.watch.as_ref()
    }

    /// Notes new packets or a wait that has passed: what follows may rely on any signal so far.
    pub fn inform(&self) {
        self.queue.clock.follow_host();
        if let Some(watch) = self.watch() {
            watch.inform();
        }
        self.hesitate();
    }

    pub fn hesitate(&self) {
        if let Some(shuffle) = &self.queue.shuffle {
            shuffle.hesitate();
        }
    }

    /// One of `count` things that the hardware may do next. Unless shuffled, it is the first.
    pub fn choose(&self, count: usize) -> usize {
        self.queue.shuffle.as_ref().map_or(0, |shuffle| shuffle.below(count as u64) as usize)
    }

    /// Whether to take another packet while earlier work is unfinished.
    pub fn runs_ahead(&self) -> bool {
        // Several packets lie between two dispatches.
        self.choose(16) != 0
    }

    /// Stores a word of the engine's own, such as a signal.
    pub fn store(&self, address: u64, width: Width, value: u64) -> Outcome {
        if let Some(watch) = self.watch() {
            watch.overwrite(address, width as u64);
        }
        Ok(self.memory.store(address, width, value)?)
    }

    pub fn interrupt(&self, context: u32) {
        match &self.queue.shuffle {
            Some(shuffle) => shuffle.send_interrupt(context),
            None => self.queue.interrupts.signal(context),
        }
    }

    /// Takes the cache bits as `ACQUIRE_MEM` has them (P15).
    pub fn operate_caches(&self, control: u32) {
        if control & INVALIDATE_INSTRUCTIONS != 0 {
            self.queue.vm.code_generation.add(1);
        }
        if let Some(watch) = self.watch() {
            watch.operate_caches(control);
        }
    }

    pub fn flush_hdp(&self) {
        if let Some(watch) = self.watch() {
            watch.flush_hdp();
        }
    }

    /// Whether an access to `address` crosses the PCIe link.
    pub fn is_off_card(&self, address: u64) -> Outcome<bool> {
        let mapping = self.memory.translate(address, Use::Write)?;
        Ok(mapping.placement != Placement::Vram || mapping.owner != self.queue.gpu.index)
    }
}
