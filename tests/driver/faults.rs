//! Faults, resets, bad packets, and hangs.

use hcq::{Awaited, Error, Fault, Grid, List, Memory, Queue, QueueOptions};

use crate::common::{MOMENT, PATIENCE, Rig, assert_mentions, eventually, run};
use crate::memory::mappings;

const UNMAPPED: u64 = 0x1234_5678_9000;

/// Submits a list that must stop the device, and returns the fault that a wait gives.
fn fault_of<K>(rig: &Rig, mut queue: Queue<K>, mut list: List<K>) -> Fault {
    let done = rig.gpu.signal(0).unwrap();
    list.signal(&done, 1).unwrap();
    queue.submit(&mut list).unwrap();
    let Err(Error::Fault { device, fault, .. }) = done.wait(1, PATIENCE) else {
        panic!("no fault")
    };
    assert_eq!(device, "sim:0");
    // It sticks.
    for later in [rig.gpu.check(), queue.submit(&mut list), queue.synchronize(PATIENCE)] {
        assert!(
            matches!(&later, Err(Error::Fault { fault: same, .. }) if *same == fault),
            "{later:?}"
        );
    }
    assert!(matches!(rig.gpu.copy_queue(), Err(Error::Fault { .. })));
    fault
}

#[test]
fn a_memory_fault_names_its_page_and_spares_the_other_gpu() {
    for kernel in ["6.12", "latest"] {
        let mut rig = Rig::new(&format!("kernel={kernel}"));
        let fault = fault_of(&rig, rig.gpu.compute_queue().unwrap(), rig.add_one_at(UNMAPPED + 16));
        assert!(matches!(fault, Fault::Memory { page: UNMAPPED, write: false, .. }), "{fault:?}");
        rig.expect_report("0x123456789");

        let (peer, calls) = (rig.peer(), rig.machine.counters().calls);
        assert!(matches!(peer.signal(0).unwrap().wait(1, MOMENT), Err(Error::Timeout(_))));
        assert!(rig.machine.counters().calls - calls < 100, "the fault keeps waking other waiters");
        let buffer = peer.alloc(4, Memory::Device).unwrap();
        buffer.write(0, &[5u32]).unwrap();
        assert_eq!(buffer.to_vec::<u32>().unwrap(), [5]);
    }
}

#[test]
fn on_linux_6_1_a_memory_fault_is_silent_and_the_doctor_and_the_suite_say_so() {
    let mut rig = Rig::new("kernel=6.1");
    crate::chips::gets_stuck(&rig, &mut rig.add_one_at(UNMAPPED));
    rig.expect_report("0x123456789");
    rig.gpu.check().unwrap();
    crate::discovery::runs_a_kernel(&rig);

    let test = hcq::conformance::tests().find(|test| test.name() == "bad_address_faults").unwrap();
    for (rig, silent) in [(rig, true), (Rig::new("kernel=6.12"), false)] {
        let topology = hcq::doctor::diagnose(rig.gpu.platform(), None).remove(4).outcome.unwrap();
        assert_eq!(topology.contains("page faults only in `dmesg`"), silent, "{topology}");
        let outcome = test.run(&hcq::conformance::Setup::new(rig.gpu.clone()));
        assert_eq!(outcome.status == hcq::conformance::Status::Skip, silent, "{outcome:?}");
    }
}

#[test]
fn a_signal_outlives_a_gpu_that_was_to_set_it() {
    let mut rig = Rig::new("");
    let (signal, mut list) = (rig.peer().signal(0).unwrap(), rig.add_one_at(UNMAPPED));
    list.signal(&signal, 1).unwrap();
    fault_of(&rig, rig.gpu.compute_queue().unwrap(), list);
    rig.expect_report("0x123456789");
    assert!(matches!(signal.wait(2, PATIENCE), Err(Error::Fault { .. })));
    signal.set(0).unwrap();
    assert!(matches!(signal.wait(2, MOMENT), Err(Error::Timeout(_))));
}

#[test]
fn a_copy_engine_s_fault_is_typed_too() {
    let mut rig = Rig::new("");
    let mut list = rig.gpu.copy_list();
    // SAFETY: a fence to an address that no GPU maps.
    unsafe { list.raw_packets(&[0x0003_0005, UNMAPPED as u32, (UNMAPPED >> 32) as u32, 1]) }
        .unwrap();
    let fault = fault_of(&rig, rig.gpu.copy_queue().unwrap(), list);
    assert!(matches!(fault, Fault::Memory { page: UNMAPPED, write: true, .. }), "{fault:?}");
    rig.expect_report("0x123456789");
}

#[test]
fn an_overrun_past_a_large_buffer_faults() {
    let mut rig = Rig::new("");
    let buffers = [0, 1, 2].map(|_| rig.gpu.alloc(2 << 20, Memory::Device).unwrap());
    let end = buffers[1].address() + (2 << 20);
    let fault = fault_of(&rig, rig.gpu.compute_queue().unwrap(), rig.add_one_at(end));
    assert!(matches!(fault, Fault::Memory { page, .. } if page == end), "{fault:?}");
    rig.expect_report(&format!("{end:#x}"));
}

fn bad_packet(rig: &Rig) -> hcq::ComputeList {
    let mut list = rig.gpu.compute_list();
    // SAFETY: no engine knows opcode 0xEE, so it touches nothing.
    unsafe { list.raw_packets(&[0xC000_EE00, 0]) }.unwrap();
    list
}

#[test]
fn a_bad_packet_is_a_queue_error() {
    let mut rig = Rig::new("");
    let fault = fault_of(&rig, rig.gpu.compute_queue().unwrap(), bad_packet(&rig));
    assert!(matches!(fault, Fault::Queue { code: 16..=23, .. }), "{fault:?}");
    assert_mentions(&fault.to_string(), &["sim:0 compute queue"]);
    rig.expect_report("c000ee00");
}

#[test]
fn where_the_kernel_cannot_report_it_a_bad_packet_times_out() {
    let mut rig = Rig::new("kernel=6.1");
    crate::chips::gets_stuck(&rig, &mut bad_packet(&rig));
    rig.expect_report("c000ee00");
}

/// Linux 6.1 does not say which GPU it was, so there both count as stopped.
#[test]
fn a_reset_wakes_a_sleeping_waiter() {
    for (kernel, spares_the_peer) in [("6.1", false), ("6.12", true), ("latest", true)] {
        let rig = Rig::new(&format!("kernel={kernel}"));
        let (never, peer) = (rig.gpu.signal(0).unwrap(), rig.peer());
        let sleepers = rig.count_sleepers();
        let result = std::thread::scope(|scope| {
            let waiter = scope.spawn(|| never.wait(1, PATIENCE));
            eventually(|| sleepers() == 1);
            // SAFETY: the doorbells stay mapped.
            unsafe { rig.machine.reset_gpu(0) };
            waiter.join().unwrap()
        });
        assert!(
            matches!(result, Err(Error::Fault { fault: Fault::Reset { .. }, .. })),
            "{result:?}"
        );
        assert_eq!(peer.check().is_ok(), spares_the_peer, "{kernel}");
    }
}

#[test]
fn a_trapping_kernel_is_a_typed_fault() {
    let mut rig = Rig::new("");
    let mut list = rig.gpu.compute_list();
    // SAFETY: it touches no memory.
    unsafe { list.exec(&rig.kernel("trap"), Grid::linear(1, 1), ()) }.unwrap();
    let fault = fault_of(&rig, rig.gpu.compute_queue().unwrap(), list);
    assert!(matches!(fault, Fault::Trap { .. }), "{fault:?}");
    rig.expect_report("trapped");
}

/// Nothing has told the driver of the reset yet, so it stores to a doorbell that is gone (Q23).
#[test]
fn a_submission_just_after_a_reset_does_not_kill_the_process() {
    let rig = Rig::new("");
    let (mut queue, mut list) = (rig.gpu.copy_queue().unwrap(), rig.gpu.copy_list());
    // Other tests revoke doorbells too, so only the places of this machine's /dev/kfd count.
    let kfd = rig.machine.process().open("/dev/kfd".as_ref()).unwrap();
    let inode = format!(" {} ", nix::sys::stat::fstat(kfd).unwrap().st_ino);
    let places_of = |text: &str| -> Vec<_> {
        let found = mappings().into_iter().filter(|(_, line, _)| line.contains(text));
        found.map(|(range, ..)| range).collect()
    };
    let own = places_of(&inode);
    // SAFETY: the doorbells stay mapped.
    unsafe { rig.machine.reset_gpu(0) };
    assert!(places_of("memfd:revoked").iter().any(|place| own.contains(place)));
    queue.submit(&mut list).unwrap();
    let result = queue.synchronize(PATIENCE);
    assert!(matches!(result, Err(Error::Fault { fault: Fault::Reset { .. }, .. })), "{result:?}");
}

#[test]
fn any_other_bus_error_still_kills_the_process() {
    let rig = Rig::new("");
    let _queue = rig.gpu.copy_queue().unwrap();
    let empty = tempfile::tempfile().unwrap();
    let beyond_its_end = memmap2::MmapOptions::new().len(4096).map_raw(&empty).unwrap();
    // SAFETY: the child takes no lock, and ends by the signal or by `_exit`.
    let child = unsafe { libc::fork() };
    if child == 0 {
        // SAFETY: the page is mapped, and the child is meant to die of reading it.
        unsafe {
            libc::prctl(libc::PR_SET_DUMPABLE, 0);
            libc::_exit(beyond_its_end.as_ptr().read_volatile().into());
        }
    }
    let mut status = -1;
    // SAFETY: `status` is a valid place for the result.
    assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
    assert_eq!(libc::WTERMSIG(status), libc::SIGBUS);
}

#[test]
fn a_queue_that_is_refused_during_a_reset_names_the_reset() {
    let rig = Rig::new("");
    // SAFETY: the doorbells stay mapped.
    unsafe { rig.machine.reset_gpu(0) };
    rig.machine.fail_calls(|name| (name == "CREATE_QUEUE").then_some(libc::EIO));
    assert!(matches!(rig.gpu.copy_queue(), Err(Error::Fault { fault: Fault::Reset { .. }, .. })));
}

#[test]
fn the_fault_of_the_gpu_that_was_to_signal_ends_a_wait_and_shows_in_other_timeouts() {
    let mut rig = Rig::new("");
    let (done, mut list) = (rig.peer().signal(0).unwrap(), rig.add_one_at(UNMAPPED));
    list.signal(&done, 1).unwrap();
    let mut queue = rig.gpu.compute_queue().unwrap();
    queue.submit(&mut list).unwrap();
    let result = done.wait(1, PATIENCE);
    assert!(matches!(&result, Err(Error::Fault { device, .. }) if device == "sim:0"), "{result:?}");
    assert_mentions(
        &rig.peer().signal(0).unwrap().wait(1, MOMENT).unwrap_err().to_string(),
        &["sim:0 compute", "memory fault"],
    );
    rig.expect_report("0x123456789");
}

#[test]
fn f6_a_hang_times_out_with_the_queue_s_state_and_everything_can_be_dropped() {
    let rig = Rig::new("hang=2");
    let (number, done) = (rig.buffer(Memory::Device, &[0f32]), rig.gpu.signal(0).unwrap());
    let mut queue = rig.gpu.compute_queue_with(QueueOptions::default().timeout(MOMENT)).unwrap();
    let mut list = rig.add_one_at(number.address());
    let slot = list.signal(&done, 1).unwrap();
    run(&mut queue, &mut list);
    list.patch_signal(slot, &done, 2).unwrap();
    queue.submit(&mut list).unwrap();

    let Err(Error::Timeout(timeout)) = done.wait(2, MOMENT) else { panic!("no timeout") };
    assert!(matches!(timeout.awaited, Awaited::Value { wanted: 2, current: 1, .. }));
    let state = timeout.queues.iter().find(|queue| queue.name.contains("compute")).unwrap();
    assert_eq!((state.completed, state.submitted), (1, 2));
    assert!(0 < state.read_pointer && state.read_pointer < state.write_pointer, "{state}");
    assert_mentions(
        &timeout.to_string(),
        &["reach 2; it is at 1", "1 of 2 lists", "read pointer 0x"],
    );

    let queues = rig.machine.counters().live_queues;
    drop(queue);
    assert_eq!(rig.machine.counters().live_queues, queues - 1);
}

#[test]
fn f6_a_stuck_copy_engine_times_out_and_frees_nothing_until_it_is_stopped() {
    let rig = Rig::new("");
    let mut queue = rig.gpu.copy_queue_with(QueueOptions::default().timeout(MOMENT)).unwrap();
    let (never, mut list) = (rig.gpu.signal(0).unwrap(), rig.gpu.copy_list());
    let free = rig.gpu.available_memory().unwrap();
    list.wait(&never, 1).unwrap();
    list.fill(&rig.gpu.alloc(64 << 20, Memory::Device).unwrap(), 0).unwrap();
    queue.submit(&mut list).unwrap();
    drop(list);
    let Err(Error::Timeout(timeout)) = queue.synchronize(MOMENT) else { panic!("no timeout") };
    assert_mentions(&timeout.to_string(), &["sim:0 copy queue", "0 of 1 lists"]);
    assert_eq!(rig.gpu.available_memory().unwrap(), free - (64 << 20));
    drop(queue);
    assert_eq!(rig.gpu.available_memory().unwrap(), free);
}

/// The rings have wrapped many times, so the packets must be found among old ones.
#[test]
fn a_timeout_shows_the_packets_around_the_read_pointer() {
    fn check<K>(rig: &Rig, mut queue: Queue<K>, mut list: List<K>, wait: &str, fence: &str) {
        let gate = rig.gpu.signal(0).unwrap();
        let slot = list.wait(&gate, 0).unwrap();
        (0..3000).for_each(|_| queue.submit(&mut list).unwrap());
        queue.synchronize(PATIENCE).unwrap();
        for value in [77, 78] {
            list.patch_wait(slot, &gate, value).unwrap();
            queue.submit(&mut list).unwrap();
        }
        let Err(Error::Timeout(timeout)) = queue.synchronize(MOMENT) else { panic!("no timeout") };
        let state = &timeout.queues[0];
        let stuck = state.packets.iter().position(|packet| packet.text.contains("against 77"));
        let (before, after) = state.packets.split_at(stuck.unwrap());
        assert!(after[0].text.starts_with(wait) && after[1].text.starts_with(fence), "{state:#?}");
        assert!(after[..2].iter().any(|packet| packet.offset == state.read_pointer), "{state:#?}");
        assert!(before.len() > 8 && before.iter().all(|packet| !packet.text.contains("raw")));
        gate.set(78).unwrap();
        queue.synchronize(PATIENCE).unwrap();
    }
    let (rig, small) = (Rig::new(""), QueueOptions::default().ring_bytes(4096));
    let (compute, copy) = (rig.gpu.compute_queue_with(small), rig.gpu.copy_queue_with(small));
    check(&rig, compute.unwrap(), rig.gpu.compute_list(), "WAIT_REG_MEM", "RELEASE_MEM");
    check(&rig, copy.unwrap(), rig.gpu.copy_list(), "POLL", "FENCE");
}

#[test]
fn a_timeout_shows_the_start_of_the_unfinished_indirect_buffer() {
    for (waits, last) in [(40, "against 0"), (10_000, "more words")] {
        let rig = Rig::new("");
        let (mut queue, mut list) = (rig.gpu.compute_queue().unwrap(), rig.gpu.compute_list());
        let gate = rig.gpu.signal(0).unwrap();
        let slots: Vec<_> = (0..waits).map(|_| list.wait(&gate, 0).unwrap()).collect();
        run(&mut queue, &mut list);
        for value in [77, 78] {
            list.patch_wait(slots[1], &gate, value).unwrap();
            queue.submit(&mut list).unwrap();
        }
        drop(list);
        let Err(Error::Timeout(timeout)) = queue.synchronize(MOMENT) else { panic!("no timeout") };
        let texts: Vec<_> = timeout.queues[0].packets.iter().map(|packet| &*packet.text).collect();
        let called: Vec<_> = texts.iter().filter(|text| text.starts_with("  +")).collect();
        // The finished list's call and fence come first, and then this one's call.
        assert!(texts[2].starts_with("INDIRECT_BUFFER") && texts[3] == *called[0], "{texts:#?}");
        assert_mentions(called[1], &["+0x1c WAIT_REG_MEM", "against 77"]);
        assert!(called.len() < 100 && called[called.len() - 1].contains(last), "{texts:#?}");
        gate.set(78).unwrap();
    }
}

#[test]
fn a_wait_for_any_ticket_ends_with_the_fault_of_the_gpu_that_was_to_reach_it() {
    let mut rig = Rig::new("");
    let signal = rig.peer().signal(0).unwrap();
    let (mut queue, mut list) = (rig.gpu.compute_queue().unwrap(), rig.add_one_at(UNMAPPED));
    // The gate stays shut, or the signal could arrive before the fault has stopped the queue.
    let gate = rig.gpu.signal(0).unwrap();
    list.wait(&gate, 1).unwrap();
    list.signal(&signal, 1).unwrap();
    queue.submit(&mut list).unwrap();
    let outcome = hcq::Ticket::wait_any(&[signal.at(1)], PATIENCE);
    assert!(matches!(outcome, Err(Error::Fault { .. })), "{outcome:?}");
    rig.expect_report("0x123456789");
}
