//! What recording and submitting may cost, in things that can be counted.

mod common;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::SeqCst};

use common::{PATIENCE, Rig, run};
use hcq::{Buffer, ComputeList, Grid, Kernel, List, Memory, Queue};
use libtest_mimic::{Arguments, Completion, Trial};

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the contract is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Linux's syscall user dispatch: while the switch is on, this thread's first system call is not
/// made, and raises a signal instead.
mod tripwire {
    use super::*;

    const PR_SET_SYSCALL_USER_DISPATCH: libc::c_int = 59;
    static SWITCH: AtomicU8 = AtomicU8::new(0);
    static TRIPPED: AtomicUsize = AtomicUsize::new(0);

    extern "C" fn trip(_: libc::c_int) {
        SWITCH.store(0, SeqCst);
        TRIPPED.fetch_add(1, SeqCst);
    }

    /// Returns whether the kernel has the mechanism.
    pub fn install() -> bool {
        // SAFETY: the handler only touches atomics, and the switch is a static.
        unsafe {
            libc::signal(libc::SIGSYS, trip as *const () as libc::sighandler_t);
            libc::prctl(PR_SET_SYSCALL_USER_DISPATCH, 1usize, 0usize, 0usize, SWITCH.as_ptr()) == 0
        }
    }

    pub fn makes_a_system_call(work: impl FnOnce()) -> bool {
        SWITCH.store(1, SeqCst);
        work();
        SWITCH.store(0, SeqCst);
        TRIPPED.swap(0, SeqCst) > 0
    }
}

#[derive(Debug, Default, PartialEq)]
struct Cost {
    allocations: usize,
    /// Calls to the virtual kernel, which would be system calls on a real one.
    kernel_calls: u64,
    system_call: bool,
}

fn cost(rig: &Rig, work: impl FnOnce()) -> Cost {
    let (calls, allocations) = (rig.machine.counters().calls, ALLOCATIONS.get());
    let system_call = tripwire::makes_a_system_call(work);
    let allocations = ALLOCATIONS.get() - allocations;
    Cost { allocations, kernel_calls: rig.machine.counters().calls - calls, system_call }
}

/// After a warm-up, a burst of `step` costs nothing, although no submission in it has finished.
fn assert_free<K>(rig: &Rig, mut queue: Queue<K>, mut step: impl FnMut(&mut Queue<K>, u64)) {
    const BURST: u64 = 100;
    const WARM_UPS: u64 = 2;
    let mut last = Cost::default();
    for round in 0..=WARM_UPS {
        let hold = rig.machine.hold_engines();
        let mut burst = || (1..=BURST).for_each(|number| step(&mut queue, round * BURST + number));
        // The tripwire swallows a system call, and the warm-up needs its own.
        if round < WARM_UPS {
            burst()
        } else {
            last = cost(rig, burst)
        }
        drop(hold);
        queue.synchronize(PATIENCE).unwrap();
    }
    assert_eq!(last, Cost::default());
}

struct Launcher {
    kernel: Kernel,
    buffers: [Buffer; 2],
}

impl Launcher {
    fn new(rig: &Rig) -> Self {
        let buffers = [0, 1].map(|_| rig.buffer(Memory::Device, &[0u32]));
        Self { kernel: rig.kernel("multiply_add"), buffers }
    }

    fn args(&self, number: u64) -> (&Buffer, &Buffer, u32, u32) {
        let first = number as usize % 2;
        (&self.buffers[first], &self.buffers[1 - first], 1, number as u32)
    }

    fn record(&self, list: &mut ComputeList, number: u64) -> hcq::ExecSlot {
        // SAFETY: one work-item touches one word of each buffer.
        unsafe { list.exec(&self.kernel, Grid::linear(1, 1), self.args(number)) }.unwrap()
    }
}

fn the_counters_see_what_they_count(rig: &Rig) {
    let found = cost(rig, || drop(std::hint::black_box(rig.gpu.available_memory().map(Box::new))));
    assert!(found.allocations > 0 && found.kernel_calls == 1, "{found:?}");
}

fn resubmitting_is_free(rig: &Rig) {
    fn check<K>(rig: &Rig, queue: Queue<K>, mut list: List<K>) {
        list.signal(&rig.gpu.signal(0).unwrap(), 1).unwrap();
        assert_free(rig, queue, |queue, _| queue.submit(&mut list).unwrap());
    }
    check(rig, rig.gpu.compute_queue().unwrap(), rig.gpu.compute_list());
    check(rig, rig.gpu.copy_queue().unwrap(), rig.gpu.copy_list());
}

fn recording_afresh_and_submitting_is_free(rig: &Rig) {
    let (launcher, timeline) = (Launcher::new(rig), rig.gpu.timeline(0).unwrap());
    let mut list = rig.gpu.compute_list();
    assert_free(rig, rig.gpu.compute_queue().unwrap(), |queue, number| {
        list.clear();
        list.wait(&timeline, number - 1).unwrap();
        launcher.record(&mut list, number);
        list.signal(&timeline, number).unwrap();
        queue.submit(&mut list).unwrap();
    });
    assert_eq!(timeline.value(), 300);
}

fn patching_and_submitting_a_long_list_is_free(rig: &Rig) {
    let (launcher, timeline) = (Launcher::new(rig), rig.gpu.timeline(0).unwrap());
    let mut list = rig.gpu.compute_list();
    let launches: Vec<_> = (0..30).map(|number| launcher.record(&mut list, number)).collect();
    let signal = list.signal(&timeline, 0).unwrap();
    assert_free(rig, rig.gpu.compute_queue().unwrap(), |queue, number| {
        // SAFETY: the buffers are those of the recorded launch.
        unsafe { list.patch_args(launches[7], launcher.args(number)) }.unwrap();
        list.patch_signal(signal, &timeline, number).unwrap();
        queue.submit(&mut list).unwrap();
    });
    assert_eq!(timeline.value(), 300);
}

fn patching_and_submitting_a_copy_is_free(rig: &Rig) {
    let buffers = [0, 1, 2].map(|_| rig.buffer(Memory::Device, &[0u32]));
    let mut list = rig.gpu.copy_list();
    let slot = list.copy(&buffers[0], &buffers[2]).unwrap();
    assert_free(rig, rig.gpu.copy_queue().unwrap(), |queue, number| {
        list.patch_copy(slot, &buffers[number as usize % 2], &buffers[2]).unwrap();
        queue.submit(&mut list).unwrap();
    });
}

fn submitting_with_tickets_is_free(rig: &Rig) {
    let (launcher, steps) = (Launcher::new(rig), rig.gpu.timeline(0).unwrap());
    let mut list = rig.gpu.compute_list();
    launcher.record(&mut list, 0);
    assert_free(rig, rig.gpu.compute_queue().unwrap(), |queue, number| {
        queue.submit_with(&mut list, &[steps.at(number - 1)], &[steps.at(number)]).unwrap();
    });
    assert_eq!(steps.value(), 300);
}

/// Its command buffers are more than a list keeps when it does not need them.
fn swapping_a_buffer_of_a_very_long_list_is_free_at_any_depth(rig: &Rig) {
    let (launcher, mut list) = (Launcher::new(rig), rig.gpu.compute_list());
    // SAFETY: nothing runs.
    let mut launch =
        || unsafe { list.exec_independent(&launcher.kernel, Grid::linear(0, 1), launcher.args(0)) };
    let slots: Vec<_> = (0..6000).map(|_| launch().unwrap()).collect();
    let (mut queue, mut turn) = (rig.gpu.compute_queue().unwrap(), 0);
    let others = [0, 1].map(|_| rig.gpu.alloc(4, Memory::Device).unwrap());
    let mut burst = |queue: &mut Queue<_>| {
        for _ in 0..7 {
            turn += 1;
            // SAFETY: nothing runs.
            unsafe { list.patch_arg(slots[5000], 0, &others[turn % 2]) }.unwrap();
            queue.submit(&mut list).unwrap();
        }
    };
    for round in 0..4 {
        let (hold, copied) = (rig.machine.hold_engines(), rig.machine.counters().cp_dma_bytes);
        if round < 3 {
            burst(&mut queue)
        } else {
            assert_eq!(cost(rig, || burst(&mut queue)), Cost::default())
        }
        drop(hold);
        queue.synchronize(PATIENCE).unwrap();
        assert!(round == 0 || rig.machine.counters().cp_dma_bytes - copied == 7 * 320);
    }
}

fn allocating_and_dropping_calls_no_driver(rig: &Rig) {
    let each_size = || {
        for (power, memory) in
            (8..=26).flat_map(|power| [(power, Memory::Device), (power, Memory::Host)])
        {
            rig.gpu.alloc(1 << power, memory).unwrap();
        }
    };
    each_size();
    let found = cost(rig, each_size);
    assert_eq!((found.kernel_calls, found.system_call), (0, false));
}

fn a_repeated_dispatch_is_19_dwords_with_its_barrier(rig: &Rig) {
    let (launcher, mut queue) = (Launcher::new(rig), rig.gpu.compute_queue().unwrap());
    let mut dwords = |launches| {
        let (mut list, before) = (rig.gpu.compute_list(), rig.machine.counters().pm4_dwords);
        (0..launches).for_each(|number| _ = launcher.record(&mut list, number));
        run(&mut queue, &mut list);
        rig.machine.counters().pm4_dwords - before
    };
    assert_eq!(dwords(2) - dwords(1), 19);
    // The arguments of a thousand more launches go to VRAM in ten packets, once.
    assert_eq!(dwords(1100) - dwords(100), 19 * 1000 + 7 * 10);
}

fn a_long_list_goes_through_an_indirect_buffer(rig: &Rig) {
    let (launcher, mut list) = (Launcher::new(rig), rig.gpu.compute_list());
    for (launches, buffers) in [(1, 0), (99, 1), (30_000, 4)] {
        (0..launches).for_each(|number| _ = launcher.record(&mut list, number));
        rig.compute(&mut list);
        assert_eq!(rig.machine.counters().indirect_buffers, buffers);
    }
    assert_eq!(rig.machine.counters().dispatches, 1 + 100 + 30_100);
}

fn small_allocations_come_from_pools(rig: &Rig) {
    let make = || {
        let buffers =
            [Memory::Device, Memory::Host].map(|memory| rig.gpu.alloc(100, memory).unwrap());
        (rig.gpu.signal(0).unwrap(), rig.gpu.timestamp().unwrap(), buffers)
    };
    let _first = make();
    let before = rig.machine.counters().calls;
    let _many: Vec<_> = (0..1000).map(|_| make()).collect();
    assert_eq!(rig.machine.counters().calls, before);
}

macro_rules! trials {
    ($($test:ident),* $(,)?) => {
        vec![$(Trial::test(stringify!($test), || Ok($test(&Rig::new(""))))),*]
    };
}

#[allow(clippy::unit_arg, reason = "a test passes by returning")]
fn main() {
    let mut trials = trials![
        the_counters_see_what_they_count,
        resubmitting_is_free,
        recording_afresh_and_submitting_is_free,
        patching_and_submitting_a_long_list_is_free,
        patching_and_submitting_a_copy_is_free,
        submitting_with_tickets_is_free,
        swapping_a_buffer_of_a_very_long_list_is_free_at_any_depth,
        allocating_and_dropping_calls_no_driver,
        a_repeated_dispatch_is_19_dwords_with_its_barrier,
        a_long_list_goes_through_an_indirect_buffer,
        small_allocations_come_from_pools,
    ];
    let watching = tripwire::install();
    trials.push(Trial::ignorable_test("real_system_calls_are_seen", move || {
        if !watching {
            return Ok(Completion::ignored_with("this kernel has no syscall user dispatch"));
        }
        assert!(tripwire::makes_a_system_call(std::thread::yield_now));
        Ok(Completion::Completed)
    }));
    // On this thread, which is the one that the tripwire watches.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials).exit();
}
