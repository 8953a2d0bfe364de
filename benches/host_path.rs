//! What the host pays to record and submit, with the virtual engines held.

use std::cell::RefCell;
use std::time::Duration;

use divan::Bencher;
use hcq::{Buffer, ComputeList, Device, ExecSlot, Grid, Kernel, List, Memory, Queue, Signal};

/// Each sample is one call that makes this many operations, which the ring holds without waiting.
/// The time of one is the inverse of the rate in items a second, or the sample's µs read as ns.
const BATCH: u64 = 1000;

fn main() {
    divan::Divan::default()
        .sample_size(1)
        .sample_count(200)
        .items_count(BATCH)
        .config_with_args()
        .main();
}

struct Work {
    gpu: Device,
    kernel: Kernel,
    buffers: [Buffer; 2],
    signal: Signal,
}

impl Work {
    fn new() -> Self {
        let gpu = Device::open("sim:0").unwrap();
        let program = gpu.load(include_bytes!("../kernels/suite.hsaco")).unwrap();
        Self {
            kernel: program.kernel("multiply_add").unwrap(),
            buffers: [0, 1].map(|_| gpu.alloc(4, Memory::Device).unwrap()),
            signal: gpu.signal(0).unwrap(),
            gpu,
        }
    }

    fn args(&self, number: u64) -> (&Buffer, &Buffer, u32, u32) {
        let first = number as usize % 2;
        (&self.buffers[first], &self.buffers[1 - first], 3, number as u32)
    }

    fn record(&self, list: &mut ComputeList, number: u64) -> ExecSlot {
        // SAFETY: one work-item touches one word of each buffer.
        unsafe { list.exec(&self.kernel, Grid::linear(1, 1), self.args(number)) }.unwrap()
    }
}

/// Times `batch`. The engines are held while it runs, and catch up between samples.
fn submissions<K>(bencher: Bencher, queue: Queue<K>, mut batch: impl FnMut(&mut Queue<K>)) {
    let machine = queue.device().platform().machine().unwrap().clone();
    let queue = RefCell::new(queue);
    bencher
        .with_inputs(|| {
            queue.borrow_mut().synchronize(Duration::from_secs(60)).unwrap();
            machine.hold_engines()
        })
        .bench_local_refs(|_| batch(&mut queue.borrow_mut()));
}

fn resubmissions<K>(bencher: Bencher, work: &Work, queue: Queue<K>, mut list: List<K>) {
    list.signal(&work.signal, 1).unwrap();
    submissions(bencher, queue, |queue| (0..BATCH).for_each(|_| queue.submit(&mut list).unwrap()));
}

/// A launch with two buffers and two scalars, barrier included.
#[divan::bench]
fn record_dispatch(bencher: Bencher) {
    let work = Work::new();
    let mut list = work.gpu.compute_list();
    bencher.bench_local(|| {
        list.clear();
        (0..BATCH).for_each(|number| _ = work.record(&mut list, number));
    });
}

/// The same with the list's first submission, which writes the arguments where the GPU reads them.
#[divan::bench]
fn record_dispatch_and_submit_all(bencher: Bencher) {
    let work = Work::new();
    let mut list = work.gpu.compute_list();
    submissions(bencher, work.gpu.compute_queue().unwrap(), |queue| {
        list.clear();
        (0..BATCH).for_each(|number| _ = work.record(&mut list, number));
        queue.submit(&mut list).unwrap();
    });
}

/// An eager runtime's step: a new list of one launch and a signal, submitted at once.
#[divan::bench]
fn record_dispatch_and_submit_each(bencher: Bencher) {
    let work = Work::new();
    let mut list = work.gpu.compute_list();
    submissions(bencher, work.gpu.compute_queue().unwrap(), |queue| {
        for number in 0..BATCH {
            list.clear();
            work.record(&mut list, number);
            list.signal(&work.signal, number).unwrap();
            queue.submit(&mut list).unwrap();
        }
    });
}

/// A recorded list of one signal.
#[divan::bench]
fn resubmit(bencher: Bencher) {
    let work = Work::new();
    resubmissions(bencher, &work, work.gpu.compute_queue().unwrap(), work.gpu.compute_list());
}

#[divan::bench]
fn resubmit_to_copy_queue(bencher: Bencher) {
    let work = Work::new();
    resubmissions(bencher, &work, work.gpu.copy_queue().unwrap(), work.gpu.copy_list());
}

/// A list of 50 launches, with one launch's arguments and the signal's value patched each time.
#[divan::bench]
fn patch_and_resubmit(bencher: Bencher) {
    let work = Work::new();
    let mut list = work.gpu.compute_list();
    let launches: Vec<_> = (0..50).map(|number| work.record(&mut list, number)).collect();
    let signal = list.signal(&work.signal, 0).unwrap();
    submissions(bencher, work.gpu.compute_queue().unwrap(), |queue| {
        for number in 0..BATCH {
            // SAFETY: the buffers are those of the recorded launch.
            unsafe { list.patch_args(launches[0], work.args(number)) }.unwrap();
            list.patch_signal(signal, &work.signal, number).unwrap();
            queue.submit(&mut list).unwrap();
        }
    });
}
