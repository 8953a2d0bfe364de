//! Events, interrupts, page faults and resets (E1 to E10).

use crate::client::packets::*;
use crate::client::*;

#[test]
fn the_event_page_is_set_once_and_kept() {
    let client = Client::acquired("");
    let host = Pages::anonymous(32768, READ_WRITE);
    let page = client.buffer(32768, GTT);
    for bad in [client.buffer(4096, GTT).handle, client.import(&host).handle, page.address] {
        assert_eq!(client.create_event(SIGNAL_EVENT, true, bad), Err(Errno::EINVAL));
    }
    let args = [lo(page.handle), hi(page.handle), 0, SIGNAL_EVENT, 1, 0, 0, 0];
    assert_eq!(client.call(CREATE_EVENT, args), Ok([0, 1 << 31, 1, 0, 1, 0, 1, 1]));
    assert_eq!(page.get64(32760), u64::MAX);
    assert_eq!(client.create_event(SIGNAL_EVENT, true, page.handle), Err(Errno::EINVAL));
    assert_eq!(client.free(page.handle), Err(Errno::EPERM));
    client.expect(&["E2"; 5]);
}

#[test]
fn a_signal_event_before_the_page_spoils_it() {
    let client = Client::acquired("");
    assert_eq!(client.create_event(MEMORY_EVENT, false, 0), Ok(0x4000_0000));
    assert_eq!(client.create_event(SIGNAL_EVENT, true, 0), Ok(1));
    let page = client.buffer(32768, GTT);
    assert_eq!(client.create_event(SIGNAL_EVENT, true, page.handle), Err(Errno::EINVAL));
    client.expect(&["E3", "E2"]);
}

#[test]
fn signal_ids_run_out_and_are_reused() {
    let client = Client::ready("");
    let last = std::iter::from_fn(|| client.create_event(SIGNAL_EVENT, true, 0).ok()).last();
    assert_eq!(last, Some(4095));
    assert_eq!(client.create_event(SIGNAL_EVENT, true, 0), Err(Errno::ENOSPC));
    client.call(DESTROY_EVENT, [77, 0]).unwrap();
    assert_eq!(client.machine.counters().live_events, 4094 + 2);
    assert_eq!(client.create_event(SIGNAL_EVENT, true, 0), Ok(77));
    client.expect(&[]);
}

#[test]
fn manual_events_stay_set_and_automatic_ones_do_not() {
    let client = Client::ready("");
    let [manual, auto] =
        [false, true].map(|auto| client.create_event(SIGNAL_EVENT, auto, 0).unwrap());
    assert_eq!(client.wait(&mut [entry(manual), entry(auto)], false, 2), Ok(1));
    client.call(SET_EVENT, [manual, 0]).unwrap();
    assert_eq!(client.wait(&mut [entry(manual), entry(auto)], true, 0), Ok(1));
    client.call(SET_EVENT, [auto, 0]).unwrap();
    assert_eq!(
        [auto, auto, manual, manual].map(|event| client.is_set(event)),
        [true, false, true, true]
    );
    client.call(RESET_EVENT, [manual, 0]).unwrap();
    assert!(!client.is_set(manual));
    client.expect(&[]);
}

#[test]
fn an_age_recovers_a_wake_up_that_another_waiter_took() {
    for (spec, result, age) in [("kernel=6.1", 1, 1), ("kernel=6.12", 0, 2)] {
        let client = Client::ready(spec);
        let event = client.create_event(SIGNAL_EVENT, true, 0).unwrap();
        let mut entries = [entry(event)];
        entries[0][0] = 1;
        assert_eq!(client.wait(&mut entries, false, 0), Ok(1));
        client.call(SET_EVENT, [event, 0]).unwrap();
        assert!(client.is_set(event));
        assert_eq!((client.wait(&mut entries, false, 0), entries[0][0]), (Ok(result), age));
        assert_eq!(client.wait(&mut entries, false, 0), Ok(1));
    }
}

#[test]
fn misuse_of_events_is_named() {
    let client = Client::ready("");
    assert_eq!(client.wait(&mut [entry(500)], false, 0), Err(Errno::EINVAL));
    assert_eq!(client.call(SET_EVENT, [client.memory_event, 0]), Err(Errno::EINVAL));
    assert_eq!(client.call(DESTROY_EVENT, [0, 0]), Err(Errno::EINVAL));
    let mut misplaced = [entry(1)];
    misplaced[0][8] = 1;
    client.wait(&mut misplaced, false, 0).unwrap();
    client.create_event(9, false, 0).unwrap();
    client.create_event(MEMORY_EVENT, true, 0).unwrap();
    client.expect(&["E6", "E6", "E6", "E7", "E1", "E9?"]);
}

#[test]
fn destroying_an_awaited_event_fails_the_wait() {
    let client = Client::ready("");
    let [awaited, marker] = [0, 1].map(|_| client.create_event(SIGNAL_EVENT, true, 0).unwrap());
    std::thread::scope(|scope| {
        let mut entries = [entry(awaited), entry(marker)];
        entries[1][11] = 1;
        let client = &client;
        let sleeper = scope.spawn(move || client.wait(&mut entries, true, u32::MAX));
        // The report on the second entry's padding shows that the sleeper has the first.
        client.expect_soon(&["E8?", "E7"]);
        client.call(DESTROY_EVENT, [awaited, 0]).unwrap();
        assert_eq!(sleeper.join().unwrap(), Err(Errno::EIO));
    });
}

#[test]
fn an_interrupt_needs_a_written_mailbox_and_can_be_lost() {
    for kind in [COMPUTE, SDMA] {
        let client = Client::ready("");
        let (queue, event) =
            (client.queue(kind), client.create_event(SIGNAL_EVENT, true, 0).unwrap());
        let (page, mailbox) = (client.event_page.as_ref().unwrap(), client.mailbox(event));
        queue.start(&queue.wake(mailbox, event));
        client.await_event(event);
        assert_eq!(page.get64(8 * u64::from(event)), u64::MAX);

        let elsewhere = queue.plan.cells.address + 512;
        queue.run(&queue.wake(elsewhere, event));
        assert!(!client.is_set(event));

        client.machine.lose_interrupts(true);
        queue.run(&queue.wake(mailbox, event));
        assert!(!client.is_set(event));
        client.machine.lose_interrupts(false);
        // An interrupt that names no event makes the kernel look at every mailbox.
        queue.run(&queue.wake(elsewhere, 0));
        assert!(client.is_set(event));
        client.expect(&[]);
    }
}

#[test]
fn a_page_fault_stops_every_queue_on_that_gpu() {
    let client = Client::ready("");
    let (sdma, compute) = (client.queue(SDMA), client.queue(COMPUTE));
    let (page, unmapped) = (client.buffer(4096, GTT), client.alloc(0, 8192, GTT, 0).unwrap());
    sdma.start(&copy(page.address, unmapped.address + 5000, 4));

    let mut entries = [entry(client.hardware_event), entry(client.memory_event)];
    entries[0][3] = 77;
    assert_eq!(client.wait(&mut entries, false, 60_000), Ok(0));
    let page_address = unmapped.address + 4096;
    let data = [1, 0, 0, 0, lo(page_address), hi(page_address), client.gpus[0].id, 0];
    assert_eq!((entries[0][3], &entries[1][..8]), (77, &data[..]));
    client.expect(&["K29"]);

    let later = client.queue(SDMA);
    compute.start(&[]);
    later.start(&[]);
    client.create(client.plan_on(1, SDMA, 4096)).unwrap().run(&[]);
    assert!(!sdma.is_done() && !compute.is_done() && !later.is_done());
    assert!(!client.is_set(client.create_event(MEMORY_EVENT, false, 0).unwrap()));
    client.destroy(&compute).unwrap();
    client.expect(&["K29"]);
}

#[test]
fn a_write_needs_writable() {
    let client = Client::ready("");
    let (queue, page) = (client.queue(COMPUTE), client.buffer(4096, GTT & !WRITABLE));
    queue.start(&release(page.address, 1));
    assert_eq!(client.await_event(client.memory_event)[..4], [0, 1, 0, 0]);
    assert_eq!(page.get(0), 0);
    client.expect(&["K22"]);
}

#[test]
fn unmapping_does_not_wait_for_work() {
    let client = Client::ready("");
    let (queue, gate) = (client.queue(SDMA), client.buffer(4096, GTT));
    queue.start(&poll(AT_LEAST, gate.address, 1));
    client.unmap(gate.handle, 0).unwrap();
    client.free(gate.handle).unwrap();
    client.await_event(client.memory_event);
    client.expect(&["K32"]);
}

#[test]
fn a_userptr_without_its_pages_faults() {
    let uses: [fn(u64, u64) -> Vec<u32>; 5] = [
        |user, gtt| copy(user, gtt, 4096),
        |user, gtt| copy(gtt, user, 4096),
        |user, _| fence(user, 1),
        |user, _| poll(AT_LEAST, user, 1),
        |user, _| fill(user, 1, 3),
    ];
    for packets in uses {
        let client = Client::ready("");
        let host = Pages::anonymous(4096, READ_WRITE);
        let (queue, user, gtt) =
            (client.queue(SDMA), client.import(&host), client.buffer(4096, GTT));
        host.revoke();
        queue.start(&packets(user.address, gtt.address));
        assert_eq!(qword(&client.await_event(client.memory_event), 4), user.address);
        client.expect(&["K36"]);
    }
}

#[test]
fn a_reset_stops_the_queues_and_says_so() {
    // A later Linux takes the doorbells away too (Q23).
    let client = Client::ready("kernel=6.12");
    let queues = [0, 1].map(|gpu| client.create(client.plan_on(gpu, COMPUTE, 4096)).unwrap());
    // SAFETY: the doorbells stay mapped.
    unsafe { client.machine.reset_gpu(1) };
    assert_eq!(client.await_event(client.hardware_event)[..4], [0, 0, 1, client.gpus[1].id]);
    queues[1].start(&[]);
    queues[0].run(&[]);
    linger();
    assert!(!queues[1].is_done() && !client.is_set(client.memory_event));
    client.expect(&[]);
}

#[test]
fn a_fault_can_come_after_the_reset_that_it_causes() {
    for (spec, resets) in [("", false), ("fault-resets", true)] {
        let client = Client::ready(spec);
        let queue = client.queue(SDMA);
        queue.start(&crate::client::packets::fill(0x5_0000, 0, 0));
        assert_eq!(qword(&client.await_event(client.memory_event), 4), 0x5_0000);
        assert_eq!(client.is_set(client.hardware_event), resets);
    }
}
