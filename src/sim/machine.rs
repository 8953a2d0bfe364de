//! The machine as a test sees it.

use std::process::{Child, Command};
use std::sync::Arc;
use std::{fmt, io};

use super::config::Config;
use super::engine::Pause;
use super::monitor::{Counters, Report};
use super::process::Process;
use super::supervisor::{SpawnError, Supervisor};

/// A virtual Linux machine with AMD GPUs.
///
/// Clones share the machine. Its threads end and its memory is released when the last
/// [`Machine`] or [`Process`] is dropped.
#[derive(Clone)]
pub struct Machine {
    process: Process,
}

/// Keeps every engine still until it is dropped. See [`Machine::hold_engines`].
#[derive(Debug)]
#[must_use = "the engines resume when the hold is dropped"]
pub struct EngineHold {
    _pause: Pause,
}

impl Machine {
    /// Builds the machine. No thread starts until a queue is created.
    ///
    /// A configuration that no machine could have gives [`io::ErrorKind::InvalidInput`].
    pub fn new(config: Config) -> io::Result<Machine> {
        config.validate().map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))?;
        let kernel = Arc::new(super::kernel::Kernel::new(config));
        Ok(Machine { process: Process::new(kernel)? })
    }

    /// The calling address space's view of the machine: the same KFD process on every call.
    pub fn process(&self) -> Process {
        self.process.clone()
    }

    /// Starts an unmodified program that finds this machine's `/dev/kfd`, render nodes and sysfs,
    /// as do its threads and descendants. Each address space is a KFD process of its own.
    ///
    /// The counts of live objects, and the test controls but for [`Machine::hold_engines`], concern
    /// [`Machine::process`] alone.
    pub fn spawn(&self, command: Command) -> Result<(Child, Supervisor), SpawnError> {
        Supervisor::spawn(self.process.kfd().kernel().clone(), command)
    }

    /// Has each later report passed to `observer`, which must not call the machine. Only the
    /// first observer counts, and a panic in it has no effect on the machine.
    pub fn on_report(&self, observer: impl Fn(&Report) + Send + Sync + 'static) {
        self.process.kernel().monitor.on_report(Box::new(observer));
    }

    /// Lets the driver add its names for addresses to the message of each later report.
    pub(crate) fn annotate_reports(&self, annotate: impl Fn(&mut String) + Send + Sync + 'static) {
        self.process.kernel().monitor.annotate_with(Box::new(annotate));
    }

    /// Has a line for each later ioctl, packet and report passed to `observer`, which must not
    /// call the machine. Only the first observer counts, and a panic in it has no effect on the
    /// machine.
    pub fn on_trace(&self, observer: impl Fn(fmt::Arguments<'_>) + Send + Sync + 'static) {
        self.process.kernel().monitor.on_trace(Box::new(observer));
    }

    /// The rules broken so far, oldest first, up to 100 for each rule.
    pub fn reports(&self) -> Vec<Report> {
        self.process.kernel().monitor.reports()
    }

    /// How many reports there have been, kept or not. It marks a moment for
    /// [`Machine::reports_since`].
    pub fn report_count(&self) -> u64 {
        self.process.kernel().monitor.report_count()
    }

    /// The reports made since [`Machine::report_count`] gave `count`, oldest first. The latest 100
    /// of each rule are always among them, however many came before.
    pub fn reports_since(&self, count: u64) -> Vec<Report> {
        self.process.kernel().monitor.reports_since(count)
    }

    /// Stops the engines. When this returns none is running, and until the hold is dropped
    /// they sleep and touch no client memory. Holds nest.
    pub fn hold_engines(&self) -> EngineHold {
        EngineHold { _pause: self.process.kernel().scheduler.pause() }
    }

    /// Drops, or again delivers, the interrupts that wake signal events. Faults always arrive.
    pub fn lose_interrupts(&self, lose: bool) {
        self.process.kfd().lose_interrupts(lose);
    }

    /// Resets the GPU at this index of [`Config::gpus`]: its queues stop for good, and
    /// hardware-exception events fire. Linux 7.2 also takes its doorbell pages away. An index
    /// beyond the last GPU does nothing.
    ///
    /// # Safety
    ///
    /// No thread unmaps those pages meanwhile. hcq's driver keeps them for as long as its platform
    /// or any of its devices lives.
    pub unsafe fn reset_gpu(&self, gpu: usize) {
        self.process.kfd().reset_gpu(gpu);
    }

    /// Asks `decide` before each later `open`, `ioctl` and `mmap`. If it gives an errno, the call
    /// fails with that and does nothing. It replaces any earlier one, and must not call the
    /// machine. If it panics, the call fails with `EIO`.
    ///
    /// It is given `open`, `flush`, `mmap`, a KFD ioctl's name such as `CREATE_QUEUE`, or `DRM`.
    /// hcq's driver also asks for its anonymous `mmap`, `MADV_DONTFORK` and `MADV_DOFORK`.
    pub fn fail_calls(&self, decide: impl FnMut(&'static str) -> Option<i32> + Send + 'static) {
        self.process.sabotage(Box::new(decide));
    }

    /// What it was built from.
    pub fn config(&self) -> &Config {
        &self.process.kernel().config
    }

    /// Counts of calls, packets and live objects.
    pub fn counters(&self) -> Counters {
        self.process.kfd().counters()
    }
}

impl fmt::Debug for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Machine").field("config", &self.process.kernel().config).finish()
    }
}
