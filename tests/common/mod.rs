//! A virtual machine of a test's own.

#![allow(dead_code, reason = "each test program uses a part")]

use std::time::{Duration, Instant};

use bytemuck::Pod;
use hcq::sim::{Config, Machine};
use hcq::{Buffer, ComputeList, Device, Grid, Kernel, List, Memory, Platform, Queue};

/// For what must happen. It is reached only when a test fails.
pub const PATIENCE: Duration = Duration::from_secs(120);
/// For what must not happen.
pub const MOMENT: Duration = Duration::from_millis(30);

pub const SUITE: &[u8] = include_bytes!("../../kernels/suite.hsaco");

/// The first GPU of a new machine. When dropped, it fails the test if any rule was broken that the
/// test has not claimed with [`Rig::expect_report`].
pub struct Rig {
    pub gpu: Device,
    pub machine: Machine,
    claimed_reports: usize,
}

impl Rig {
    /// `spec` is as for `HCQ_SIM`.
    pub fn new(spec: &str) -> Self {
        Self::with(Config::from_spec(spec).unwrap())
    }

    pub fn with(config: Config) -> Self {
        let platform = Platform::new_sim(config).unwrap();
        let gpu = platform.open(platform.preferred().unwrap().unwrap()).unwrap();
        Self { gpu, machine: platform.machine().unwrap().clone(), claimed_reports: 0 }
    }

    pub fn peer(&self) -> Device {
        self.gpu.next_peer().unwrap().unwrap()
    }

    /// Claims the reports so far, of which the first must contain `text`.
    pub fn expect_report(&mut self, text: &str) {
        let reports = self.machine.reports();
        let first = reports.get(self.claimed_reports).map(ToString::to_string);
        assert!(first.is_some_and(|first| first.contains(text)), "no {text:?} in {reports:?}");
        self.claimed_reports = reports.len();
    }

    pub fn buffer<T: Pod>(&self, memory: Memory, data: &[T]) -> Buffer {
        let buffer = self.gpu.alloc(size_of_val(data), memory).unwrap();
        buffer.write(0, data).unwrap();
        buffer
    }

    /// A kernel of `kernels/suite.cl`.
    pub fn kernel(&self, name: &str) -> Kernel {
        self.gpu.load(SUITE).unwrap().kernel(name).unwrap()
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

impl Drop for Rig {
    fn drop(&mut self) {
        let unclaimed = &self.machine.reports()[self.claimed_reports..];
        assert!(std::thread::panicking() || unclaimed.is_empty(), "broken rules: {unclaimed:#?}");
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
