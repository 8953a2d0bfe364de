//! Back-pressure, engines, and waits.

use hcq::{Awaited, Error, Grid, List, Memory, Queue, QueueOptions};

use crate::common::{MOMENT, PATIENCE, Rig, assert_refused, eventually, run};

const RING_BYTES: u64 = 4096;

fn small_ring() -> QueueOptions {
    QueueOptions::default().ring_bytes(RING_BYTES as usize).timeout(MOMENT)
}

/// Fills the ring against a stalled engine until ten rings' worth have gone in. Returns how many
/// lists that took.
fn flood<K>(rig: &Rig, mut queue: Queue<K>, mut record: impl FnMut(u32) -> List<K>) -> u32 {
    let (mut lists, mut written) = (0, 0);
    while written < 10 * RING_BYTES {
        let stall = rig.machine.hold_engines();
        let timeout = loop {
            assert!(u64::from(lists) < 10 * RING_BYTES, "the ring never fills");
            match queue.submit(&mut record(lists)) {
                Ok(()) => lists += 1,
                Err(Error::Timeout(timeout)) => break timeout,
                Err(other) => panic!("{other}"),
            }
        };
        assert_eq!(timeout.awaited, Awaited::RingSpace);
        let state = timeout.queues.last().unwrap();
        let unread = state.write_pointer - state.read_pointer;
        assert!((RING_BYTES / 2..RING_BYTES).contains(&unread), "{state}");
        written = state.write_pointer;
        drop(stall);
        queue.synchronize(PATIENCE).unwrap();
    }
    lists
}

#[test]
fn f7_a_stalled_copy_ring_is_never_overwritten() {
    let rig = Rig::new("");
    let (log, progress) = (rig.buffer(Memory::Host, &[0u32; 1000]), rig.gpu.signal(0).unwrap());
    let stamp = rig.gpu.timestamp().unwrap();
    let lists = flood(&rig, rig.gpu.copy_queue_with(small_ring()).unwrap(), |number| {
        let mut list = rig.gpu.copy_list();
        list.wait(&progress, number.into()).unwrap();
        list.fill(&log.slice(number as usize * 4..).unwrap(), number).unwrap();
        for _ in 0..number % 4 {
            list.timestamp(&stamp).unwrap();
        }
        list.signal(&progress, u64::from(number) + 1).unwrap();
        list
    });
    let wanted: Vec<u32> = (0..1000).map(|index| index.min(lists - 1)).collect();
    assert_eq!(log.to_vec::<u32>().unwrap(), wanted);
}

#[test]
fn f7_a_stalled_compute_ring_is_never_overwritten() {
    let rig = Rig::new("");
    let (word, kernel) = (rig.buffer(Memory::Host, &[0u32]), rig.kernel("multiply_add"));
    let stamp = rig.gpu.timestamp().unwrap();
    let lists = flood(&rig, rig.gpu.compute_queue_with(small_ring()).unwrap(), |number| {
        let mut list = rig.gpu.compute_list();
        // SAFETY: one work-item touches the one word.
        unsafe { list.exec(&kernel, Grid::linear(1, 1), (&word, &word, 3u32, number)) }.unwrap();
        for _ in 0..number % 4 {
            list.timestamp(&stamp).unwrap();
        }
        list
    });
    let wanted = (0..lists).fold(0u32, |word, number| word.wrapping_mul(3).wrapping_add(number));
    assert_eq!(word.to_vec::<u32>().unwrap(), [wanted]);
}

#[test]
fn a_long_list_that_stalls_midway_fails_its_queue() {
    let rig = Rig::new("");
    let (never, word) = (rig.gpu.signal(0).unwrap(), rig.buffer(Memory::Host, &[0u32]));
    let (mut queue, mut list) =
        (rig.gpu.copy_queue_with(small_ring()).unwrap(), rig.gpu.copy_list());
    list.wait(&never, 1).unwrap();
    (0..1000).for_each(|_| _ = list.fill(&word, 1).unwrap());
    assert_refused(queue.submit(&mut list), &["half a list", "room in a queue's ring"]);
    assert!(matches!(queue.submit(&mut rig.gpu.copy_list()), Err(Error::QueueFailed(_))));
    assert!(matches!(queue.synchronize(PATIENCE), Err(Error::QueueFailed(_))));
}

#[test]
fn each_engine_can_be_chosen_on_every_kernel() {
    for kernel in ["6.1", "6.12", "latest"] {
        let rig = Rig::new(&format!("kernel={kernel}"));
        let [to, from] = [0, 1].map(|_| rig.gpu.alloc(1000, Memory::Host).unwrap());
        let mut list = rig.gpu.copy_list();
        list.copy(&to, &from).unwrap();
        let mut queues = Vec::new();
        for engine in [1, 1, 1, 0, 1, 0] {
            let mut queue =
                rig.gpu.copy_queue_with(QueueOptions::default().engine(engine)).unwrap();
            let mut wanted = rig.machine.counters().sdma_bytes_by_engine;
            wanted[engine as usize] += 1000;
            run(&mut queue, &mut list);
            assert_eq!(
                (queue.engine(), rig.machine.counters().sdma_bytes_by_engine),
                (Some(engine), wanted)
            );
            queues.push(queue);
        }
        assert_eq!(rig.machine.counters().live_queues, 6);
    }
}

#[test]
fn running_out_of_copy_queues_is_typed_and_passes() {
    for kernel in ["6.1", "latest"] {
        let rig = Rig::new(&format!("kernel={kernel}"));
        let on = |engine| rig.gpu.copy_queue_with(QueueOptions::default().engine(engine));
        let mut queues: Vec<_> = (0..6).map(|_| on(1).unwrap()).collect();
        assert!(matches!(on(1), Err(Error::OutOfQueues(_))));
        let complaint =
            "no queue is free: each copy engine of sim:0 has 6 queues for all processes together";
        assert_eq!(on(1).unwrap_err().to_string(), complaint);
        on(0).unwrap();
        queues.pop();
        on(1).unwrap();
    }
}

#[test]
fn f9_eight_threads_finish_their_copies_while_interrupts_are_lost() {
    for kernel in ["6.1", "latest"] {
        let rig = &Rig::new(&format!("kernel={kernel}"));
        rig.machine.lose_interrupts(true);
        // Stalled at first, so that every thread has gone to sleep when its signal comes.
        let (stall, sleepers) = (rig.machine.hold_engines(), rig.count_sleepers());
        std::thread::scope(|scope| {
            for thread in 0..8 {
                scope.spawn(move || copy_in_rounds(rig, thread));
            }
            eventually(|| sleepers() == 8);
            drop(stall);
        });
    }
}

fn copy_in_rounds(rig: &Rig, thread: u64) {
    let (mut queue, done) = (rig.gpu.copy_queue().unwrap(), rig.gpu.signal(0).unwrap());
    for round in 1..=10 {
        let sent = vec![thread << 32 | round; 20_000];
        let (from, mut list) = (rig.buffer(Memory::Host, &sent), rig.gpu.copy_list());
        let to = rig.gpu.alloc(from.len(), Memory::Device).unwrap();
        list.copy(&to, &from).unwrap();
        list.signal(&done, round).unwrap();
        queue.submit(&mut list).unwrap();
        done.wait(round, PATIENCE).unwrap();
        assert_eq!(to.to_vec::<u64>().unwrap(), sent);
    }
}

#[test]
fn a_long_wait_sleeps_in_the_kernel_without_spinning() {
    for kernel in ["6.1", "latest"] {
        let rig = Rig::new(&format!("kernel={kernel}"));
        // The signal's event has fired before, with nobody waiting.
        let (signal, mut list) = (rig.gpu.signal(0).unwrap(), rig.gpu.copy_list());
        list.signal(&signal, 1).unwrap();
        run(&mut rig.gpu.copy_queue().unwrap(), &mut list);
        let before = rig.machine.counters().calls;
        assert!(signal.wait(2, 10 * MOMENT).is_err());
        let calls = rig.machine.counters().calls - before;
        assert!(calls < 40, "{calls} calls");
        let sleepers = rig.count_sleepers();
        std::thread::scope(|scope| {
            scope.spawn(|| signal.wait(2, PATIENCE).unwrap());
            eventually(|| sleepers() == 1);
            signal.set(2).unwrap();
        });
    }
}

#[test]
fn the_longest_timeout_does_not_overflow() {
    let rig = Rig::new("");
    let (signal, sleepers) = (rig.gpu.signal(0).unwrap(), rig.count_sleepers());
    // Not scoped, so that a failure does not wait for it.
    let awaited = signal.clone();
    let waiter = std::thread::spawn(move || awaited.wait(1, std::time::Duration::MAX));
    eventually(|| sleepers() == 1);
    signal.set(1).unwrap();
    eventually(|| waiter.is_finished());
    waiter.join().unwrap().unwrap();
}

#[test]
fn f8_a_timeline_reaches_the_end_of_its_64_bits() {
    let rig = Rig::new("");
    let (timeline, mut list) = (rig.gpu.timeline(0).unwrap(), rig.gpu.copy_list());
    let (mut queue, slot) = (rig.gpu.copy_queue().unwrap(), list.signal(&timeline, 0).unwrap());
    for start in [0, u64::MAX - 9 * hcq::Timeline::MAX_STEP] {
        timeline.set(start).unwrap();
        for value in (1..=9).map(|steps| start + steps * hcq::Timeline::MAX_STEP) {
            assert_refused(
                timeline.wait(value, std::time::Duration::ZERO),
                &[&format!("reach {value}")],
            );
            list.patch_signal(slot, &timeline, value).unwrap();
            run(&mut queue, &mut list);
            assert_eq!(timeline.value(), value);
            for passed in [0, value - 1, value] {
                timeline.wait(passed, std::time::Duration::ZERO).unwrap();
            }
        }
    }
}

#[test]
fn versions_of_a_patched_list_pin_a_bounded_amount_of_memory() {
    let rig = Rig::with_switches("", "host-arguments");
    let (word, kernel) = (rig.buffer(Memory::Host, &[0u32]), rig.kernel("multiply_add"));
    let mut queue = rig.gpu.compute_queue_with(QueueOptions::default().timeout(MOMENT)).unwrap();
    let (signal, mut list) = (rig.gpu.signal(0).unwrap(), rig.gpu.compute_list());
    // Empty launches, for a command buffer of 4 MiB that takes no time to run.
    for _ in 0..10_000 {
        // SAFETY: nothing runs.
        unsafe { list.exec_independent(&kernel, Grid::linear(0, 1), (&word, &word, 0u32, 0u32)) }
            .unwrap();
    }
    let slot = list.signal(&signal, 0).unwrap();
    let mut submit = |queue: &mut hcq::ComputeQueue, value| {
        list.patch_signal(slot, &signal, value).and_then(|()| queue.submit(&mut list))
    };
    let before = rig.machine.counters().live_allocations;
    let stall = rig.machine.hold_engines();
    let accepted = (1..1000).take_while(|&value| submit(&mut queue, value).is_ok()).count();
    assert_eq!(accepted, 64);
    // Trying again must not get round the bound.
    assert!((0..3).all(|_| submit(&mut queue, 65).is_err()));
    drop(stall);
    queue.synchronize(PATIENCE).unwrap();
    assert_eq!(signal.value(), 64);
    drop(list);
    assert!(rig.machine.counters().live_allocations - before <= 1);
}

#[test]
fn a_list_that_would_lower_a_timeline_is_refused_wherever_that_can_be_known() {
    let rig = Rig::new("");
    let (timeline, mut queue) = (rig.gpu.timeline(0).unwrap(), rig.gpu.copy_queue().unwrap());
    let signalling = |values: &[u64]| {
        let mut list = rig.gpu.copy_list();
        values.iter().for_each(|&value| _ = list.signal(&timeline, value).unwrap());
        list
    };
    let mut first = signalling(&[1]);
    run(&mut queue, &mut first);
    timeline.set(5).unwrap();
    assert_refused(queue.submit(&mut first), &["signals 1", "at 5", "patch"]);
    assert_refused(queue.submit(&mut signalling(&[7, 6])), &["signals 6", "at 7"]);

    let stall = rig.machine.hold_engines();
    queue.submit(&mut signalling(&[6, 9])).unwrap();
    assert_refused(queue.submit(&mut signalling(&[8])), &["signals 8", "at 9"]);
    // Another queue's signal may well run first, and a plain signal may be lowered.
    let (mut patched, plain) = (rig.gpu.copy_list(), rig.gpu.signal(3).unwrap());
    let slot = patched.signal(&timeline, 8).unwrap();
    patched.patch_signal(slot, &plain, 1).unwrap();
    queue.submit(&mut patched).unwrap();
    drop(stall);
    queue.synchronize(PATIENCE).unwrap();
    assert_eq!((timeline.value(), plain.value()), (9, 1));
}

#[test]
fn a_copy_engine_is_drained_only_between_transfers_that_overlap() {
    let rig = Rig::with_switches("shuffle=1", "no-sdma-gcr");
    let [a, b, c] = [1u32, 2, 3].map(|word| rig.buffer(Memory::Host, &[word; 100]));
    let mut queue = rig.gpu.copy_queue().unwrap();
    let mut drains = |list: &mut hcq::CopyList| {
        let before = rig.machine.counters().sdma_drains;
        run(&mut queue, list);
        rig.machine.counters().sdma_drains - before
    };
    let mut list = rig.gpu.copy_list();
    for word in (0..400).step_by(4) {
        list.copy(&b.slice(word..word + 4).unwrap(), &a.slice(..4).unwrap()).unwrap();
    }
    let last = list.copy(&c, &a).unwrap();
    assert_eq!(drains(&mut list), 0);
    // Reading what was written, writing what was read, and writing twice.
    for (to, from, wanted) in [(&c, &b, 1), (&a, &c, 1), (&b, &c, 1), (&c, &a, 0)] {
        list.patch_copy(last, to, from).unwrap();
        assert_eq!(drains(&mut list), wanted);
    }

    // Two imports of one page have different addresses.
    let pages =
        std::sync::Arc::new(memmap2::MmapRaw::from(memmap2::MmapMut::map_anon(4096).unwrap()));
    let [one, other] = [0, 1].map(|_| {
        let page = std::ptr::slice_from_raw_parts_mut(pages.as_mut_ptr(), 4096);
        // SAFETY: each import keeps the page mapped, and no reference points into it.
        unsafe { rig.gpu.import(std::ptr::NonNull::new(page).unwrap(), pages.clone()) }.unwrap()
    });
    list.clear();
    list.fill(&one, 7).unwrap();
    list.copy(&c, &other.slice(..400).unwrap()).unwrap();
    assert_eq!((drains(&mut list), c.to_vec::<u32>().unwrap()), (1, vec![7; 100]));
}
