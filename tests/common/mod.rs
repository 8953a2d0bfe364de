//! A virtual machine of a test's own.

#![allow(dead_code, reason = "each test program uses a part")]

use std::collections::HashMap;
use std::ops::Deref;
use std::process::{Child, ExitStatus};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytemuck::Pod;
use hcq::sim::{Config, Machine, Report, Severity};
use hcq::{Buffer, ComputeList, Device, Grid, Kernel, List, Memory, Platform, Queue};

/// For what must happen. It is reached only when a test fails.
pub const PATIENCE: Duration = Duration::from_secs(120);
/// For what must not happen.
pub const MOMENT: Duration = Duration::from_millis(30);

pub const SUITE: &[u8] = include_bytes!("../../kernels/suite.hsaco");
const SUITE_GFX12: &[u8] = include_bytes!("../../kernels/suite.gfx12.hsaco");

/// When dropped, fails the test if any rule was broken that the test has not claimed. As the last
/// field of a struct it sees the teardown of the others too.
struct Referee {
    machine: Machine,
    claimed: usize,
}

impl Referee {
    /// The doctor, and two switches of `HCQ_AMD`, do as tinygrad does and draw these warnings. The
    /// conformance suite fails on them wherever no switch asks for them.
    fn reports(&self) -> Vec<Report> {
        let mut reports = self.machine.reports();
        reports.retain(|it| it.severity != Severity::Warning || !["K17", "P25"].contains(&it.rule));
        reports
    }
}

impl Drop for Referee {
    fn drop(&mut self) {
        let unclaimed = &self.reports()[self.claimed..];
        assert!(std::thread::panicking() || unclaimed.is_empty(), "broken rules: {unclaimed:#?}");
    }
}

/// A new machine on which no GPU is open yet, and no rule may be broken unclaimed.
pub struct CheckedPlatform {
    platform: Platform,
    referee: Referee,
}

impl CheckedPlatform {
    pub fn new(config: Config) -> Self {
        Self::with_switches(config, "")
    }

    /// `switches` is as for `HCQ_AMD`.
    pub fn with_switches(config: Config, switches: &str) -> Self {
        let platform = hcq::internal::sim_with_switches(config, switches).unwrap();
        let referee = Referee { machine: platform.machine().unwrap().clone(), claimed: 0 };
        Self { platform, referee }
    }

    /// Claims the next report, which must contain `text`, and no other.
    #[track_caller]
    pub fn expect_report(&mut self, text: &str) {
        let reports = self.referee.reports();
        let next = reports.get(self.referee.claimed).map(ToString::to_string);
        let found = !text.is_empty() && next.is_some_and(|next| next.contains(text));
        assert!(found, "{text:?} is not in report {} of {reports:#?}", self.referee.claimed);
        self.referee.claimed += 1;
    }
}

impl Deref for CheckedPlatform {
    type Target = Platform;

    fn deref(&self) -> &Platform {
        &self.platform
    }
}

/// The first GPU of a [`CheckedPlatform`].
pub struct Rig {
    pub gpu: Device,
    pub machine: Machine,
    /// Last, so that it is dropped after the device.
    platform: CheckedPlatform,
}

impl Rig {
    /// `spec` is as for `HCQ_SIM`.
    pub fn new(spec: &str) -> Self {
        Self::with(Config::from_spec(spec).unwrap())
    }

    pub fn with(config: Config) -> Self {
        Self::on(CheckedPlatform::new(config))
    }

    /// `switches` is as for `HCQ_AMD`.
    pub fn with_switches(spec: &str, switches: &str) -> Self {
        Self::on(CheckedPlatform::with_switches(Config::from_spec(spec).unwrap(), switches))
    }

    fn on(platform: CheckedPlatform) -> Self {
        let gpu = platform.open(platform.preferred().unwrap().unwrap()).unwrap();
        Self { gpu, machine: platform.machine().unwrap().clone(), platform }
    }

    pub fn peer(&self) -> Device {
        self.gpu.next_peer().unwrap().unwrap()
    }

    #[track_caller]
    pub fn expect_report(&mut self, text: &str) {
        self.platform.expect_report(text);
    }

    /// Gives a count of the threads that, from now on, go to sleep in the kernel.
    pub fn count_sleepers(&self) -> impl Fn() -> usize + use<> {
        /// A thread that is not waiting may still ask for faults a few times.
        const CALLS: usize = 4;
        let calls = Arc::new(Mutex::new(HashMap::<_, usize>::new()));
        let counted = calls.clone();
        self.machine.fail_calls(move |name| {
            let thread = std::thread::current().id();
            *counted.lock().unwrap().entry(thread).or_default() +=
                usize::from(name == "WAIT_EVENTS");
            None
        });
        move || calls.lock().unwrap().values().filter(|&&count| count >= CALLS).count()
    }

    /// Gives the lines of the machine's trace from now on that have `text`.
    pub fn trace(&self, text: &'static str) -> impl Fn() -> Vec<String> + use<> {
        let lines = Arc::new(Mutex::new(Vec::new()));
        let kept = lines.clone();
        self.machine.on_trace(move |line| {
            kept.lock().unwrap().extend(Some(line.to_string()).filter(|line| line.contains(text)));
        });
        move || lines.lock().unwrap().clone()
    }

    pub fn buffer<T: Pod>(&self, memory: Memory, data: &[T]) -> Buffer {
        let buffer = self.gpu.alloc(size_of_val(data), memory).unwrap();
        buffer.write(0, data).unwrap();
        buffer
    }

    /// A kernel of `kernels/suite.cl`.
    pub fn kernel(&self, name: &str) -> Kernel {
        let is_gfx12 = self.gpu.info().target.starts_with("gfx12");
        self.gpu.load(if is_gfx12 { SUITE_GFX12 } else { SUITE }).unwrap().kernel(name).unwrap()
    }

    /// A list that adds one to the first float at a raw address, which need not be valid.
    pub fn add_one_at(&self, address: u64) -> ComputeList {
        let mut list = self.gpu.compute_list();
        // SAFETY: the GPU is virtual, and reaches only memory that it has mapped.
        unsafe { list.exec(&self.kernel("add_one"), Grid::linear(1, 1), (address, address)) }
            .unwrap();
        list
    }

    /// Runs a list on a new queue.
    pub fn compute(&self, list: &mut ComputeList) {
        run(&mut self.gpu.compute_queue().unwrap(), list);
    }
}

/// Waits for what must happen.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_micros(200));
    }
}

pub fn ending_of(child: &mut Child) -> ExitStatus {
    eventually(|| child.try_wait().unwrap().is_some());
    child.wait().unwrap()
}

/// Submits a list and waits for it.
pub fn run<K>(queue: &mut Queue<K>, list: &mut List<K>) {
    queue.submit(list).unwrap();
    queue.synchronize(PATIENCE).unwrap();
}

/// Asserts that a call failed with a message that has each of `parts`.
#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: hcq::Result<T>, parts: &[&str]) {
    assert_mentions(&result.unwrap_err().to_string(), parts);
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from:\n{text}");
    }
}
