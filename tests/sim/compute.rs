//! PM4 packets, apart from dispatches.

use crate::client::packets::*;
use crate::client::*;

/// Makes packets that may use the page at this address.
type Packets = fn(u64) -> Vec<u32>;

fn release_with(select: u32, address: u64, value: u64) -> Vec<u32> {
    pm4(0x49, &[0x514, select, lo(address), hi(address), lo(value), hi(value), 0])
}

#[test]
fn the_forms_of_proven_clients_are_accepted() {
    let client = Client::ready("");
    let (queue, page) = (client.queue(COMPUTE), client.buffer(4096, GTT));
    let packets = [
        vec![NOP],
        pm4(0x10, &[0, 0, 0]),
        flip(set_registers(0x204, &[0, 0, 0, 1, 1, 1, 0, 0]), 0, 2),
        PARTIAL_FLUSH.into(),
        pm4(0x46, &[0x8000_0407]),
        acquire(0xC3F1),
        pm4(0x58, &[0, u32::MAX, 0xFF, 0, 0, 10, 0xC3A1]),
        pm4(0x58, &[0, u32::MAX, 0, 0, 0, 4, 0x4381]),
        pm4(0x3C, &[0x45, 0xE26, 0xE27, u32::MAX, u32::MAX, 4]),
        pm4(0x3C, &[0x43, 0xE26, 0xE27, 4, 4, 0x20]),
        flip(wait(AT_LEAST, page.address, 0), 6, 1 << 31),
        release_with(0x0200_0000, 0, 0),
        flip(release(page.address, 1), 1, 0x3000),
        pm4(0x49, &[0x528, 0x6301_0000, lo(page.address), hi(page.address), 0, 0, 0]),
    ];
    queue.run(&packets.concat());
    client.expect(&[]);
}

#[test]
fn writes_have_their_widths() {
    let client = Client::ready("");
    let (queue, page) = (client.queue(COMPUTE), client.buffer(4096, GTT));
    page.set(0, &[9; 16]);
    let at = page.address;
    let packets = [
        release_with(0x2300_0000, at, 0x2_0000_0001),
        release_with(0x4300_0000, at + 8, 0x4_0000_0003),
        write_data(at + 16, &[5, 6]),
        flip(write_data(at + 24, &[7, 8]), 1, 1 << 16),
    ];
    queue.run(&packets.concat());
    assert_eq!([0, 1, 2, 3, 4, 5, 6, 7].map(|index| page.get(4 * index)), [1, 9, 3, 4, 5, 6, 8, 9]);
    client.expect(&[]);
}

#[test]
fn a_write_without_cache_actions_may_pass_an_unconfirmed_one() {
    for (clock, reports) in [(0x6300_0000, &[][..]), (0x6000_0000, &["P17?"])] {
        let client = Client::ready("");
        let (queue, page) = (client.queue(COMPUTE), client.buffer(4096, GTT));
        let fence = release_with(0x2300_0000, page.address + 8, 1);
        let wake_up = release_with(0x2200_0000, page.address + 16, 1);
        queue
            .run(&[release_with(clock, page.address, 0), acquire(0xC3F1), wake_up, fence].concat());
        client.expect(reports);
    }
}

#[test]
fn timestamps_tick_at_100_mhz_on_both_engines() {
    let client = Client::ready("");
    let (compute, sdma) = (client.queue(COMPUTE), client.queue(SDMA));
    let page = client.buffer(4096, GTT);
    let outer = std::time::Instant::now();
    compute.run(&release_with(0x6000_0000, page.address, 0));
    let inner = std::time::Instant::now();
    linger();
    let least = inner.elapsed().as_nanos() as u64;
    sdma.run(&[0x20D, lo(page.address + 8), hi(page.address)]);
    let nanoseconds = (page.get64(8) - page.get64(0)) * 10;
    assert!((least..=outer.elapsed().as_nanos() as u64).contains(&nanoseconds));
    client.expect(&[]);
}

#[test]
fn the_long_wait_compares_64_bits() {
    let client = Client::ready("");
    let (queue, gate) = (client.queue(COMPUTE), client.buffer(4096, GTT));
    gate.set(0, &[9, 0]);
    queue.start(&pm4(
        0x93,
        &[0x15, lo(gate.address), hi(gate.address), 1, 1, u32::MAX, u32::MAX, 4],
    ));
    linger();
    assert!(!queue.is_done());
    gate.set(4, &[1]);
    eventually(|| queue.is_done());
    client.expect(&[]);
}

#[test]
fn a_bad_packet_is_named_and_stops_its_queue() {
    let cases: &[(&str, &str, Packets)] = &[
        ("P2", "zero dword", |_| vec![0]),
        ("P1", "type 3", |_| vec![0x8000_0000]),
        ("P1", "0x1 of dw0", |_| flip(acquire(0), 0, 1)),
        ("E11", "opcode 0xee", |_| pm4(0xEE, &[0])),
        ("E11", "COPY_DATA", |_| pm4(0x40, &[0; 5])),
        ("P3", "register 0x2e0c", |_| set_registers(0x2E0C, &[0])),
        ("P3", "COMPUTE_VMID", |_| set_registers(0x212, &[0, 0, 0])),
        ("P3", "STATIC_THREAD_MGMT", |_| set_registers(0x215, &[0, 0])),
        ("P3", "COMPUTE_PGM_HI", |_| set_registers(0x20D, &[0x100])),
        ("P3", "PIPELINESTAT_ENABLE", |_| set_registers(0x207, &[1, 1, 1, 1])),
        ("P3", "2 dwords", |_| set_registers(0x204, &[])),
        ("P9", "4 dwords", |_| pm4(0x15, &[1, 1, 1])),
        ("P9", "0x1000 of dw4", |_| pm4(0x15, &[1, 1, 1, 0x1005])),
        ("P13", "0x7,", |_| pm4(0x46, &[7])),
        ("P14", "7 dwords", |_| pm4(0x58, &[0, u32::MAX, 0xFF, 0, 0, 10])),
        ("P15", "0x800 of dw7", |_| acquire(1 << 11)),
        ("P15", "0x2000 of dw7", |_| acquire(0xE3F1)),
        ("P16", "0x14,", |at| flip(release(at, 1), 1, 0x500)),
        ("P16", "0x80000 of dw1", |at| flip(release(at, 1), 1, 1 << 19)),
        ("P17", "4-aligned", |at| release(at + 2, 1)),
        ("P17", "8-aligned", |at| release_with(0x6000_0000, at + 4, 0)),
        ("P17", "data select 5", |at| release_with(0xA000_0000, at, 0)),
        ("P17", "before its data", |at| release_with(0x2100_0000, at, 0)),
        ("P18", "destination 0", |at| flip(write_data(at, &[1]), 1, 0x500)),
        ("P19", "function 7", |at| wait(7, at, 0)),
        ("P19", "4-aligned", |at| wait(AT_LEAST, at + 1, 0)),
        ("P20", "8-aligned", |at| pm4(0x93, &[0x15, lo(at + 4), hi(at), 0, 0, 0, 0, 4])),
        ("P21", "register", |at| flip(wait(AT_LEAST, at, 0), 1, 0x10)),
        ("P22", "valid", |at| flip(indirect(at, 1), 3, 1 << 23)),
        ("P22", "0x1000000 of dw3", |at| flip(indirect(at, 1), 3, 1 << 24)),
        ("P22", "chain", |at| flip(indirect(at, 1), 3, 1 << 20)),
    ];
    for (rule, words, packets) in cases {
        let client = Client::ready("gpus=1");
        let (queue, page) = (client.queue(COMPUTE), client.buffer(4096, GTT));
        queue.start(&[vec![NOP], packets(page.address)].concat());
        let message = client.expect_soon(&[rule]);
        assert!(message.contains(words) && message.contains("ring dword 0x1"), "{message}");
        client.await_event(queue.plan.error_event);
        assert_eq!(queue.plan.cells.get64(ERROR_CELL), 1 << 19);
        assert_eq!((queue.is_done(), queue.read_pointer()), (false, 1));
        assert!(!client.is_set(client.memory_event));
        client.queue(COMPUTE).run(&[]);
    }
}

#[test]
fn without_runtime_enable_a_bad_packet_is_silent() {
    let client = Client::ready("kernel=6.1");
    let queue = client.queue(COMPUTE);
    queue.start(&[0]);
    client.expect_soon(&["P2"]);
    linger();
    assert!(!client.is_set(queue.plan.error_event) && !queue.is_done());
    assert_eq!(queue.plan.cells.get64(ERROR_CELL), 0);
}

#[test]
fn doubtful_waits_are_named_and_carried_out() {
    let client = Client::ready("");
    let queue = client.queue(COMPUTE);
    let (cached, page) = (client.buffer(4096, GTT & !UNCACHED), client.buffer(4096, GTT));
    queue.run(&wait(AT_LEAST, cached.address, 0));
    page.set(0, &[1 << 31]);
    queue.run(&wait(3, page.address, 1 << 31));
    queue.run(&wait(AT_LEAST, page.address, 1 << 31));
    queue.run(&wait(AT_LEAST, page.address, 1));
    client.expect(&["P20?", "P19?", "P19?"]);
}

#[test]
fn indirect_buffers_chain_and_return() {
    let client = Client::ready("");
    let (queue, page) = (client.queue(COMPUTE), client.buffer(4096, GTT));
    let second = write_data(page.address + 2048, &[2]);
    let chain = flip(indirect(page.address + 256, second.len()), 3, 1 << 20);
    let first = [write_data(page.address + 2048, &[1, 1]), chain, vec![0]].concat();
    page.set(0, &first);
    page.set(256, &second);
    queue.run(&indirect(page.address, first.len()));
    assert_eq!((page.get(2048), page.get(2052)), (2, 1));
    let counters = client.machine.counters();
    assert_eq!((counters.indirect_buffers, counters.pm4_dwords), (2, 4 + 10 + 5 + 8));
    client.expect(&[]);
}

#[test]
fn bad_indirect_buffers_are_named() {
    let cases: [(&str, u32, u64, Packets); 5] = [
        ("P22?", GTT, 4, |_| vec![NOP]),
        ("P22?", GTT, 0, |_| vec![]),
        ("P22?", GTT, 0, |at| indirect(at + 256, 1)),
        ("P22", GTT, 0, |_| acquire(0)[..7].into()),
        ("Q12?", GTT & !EXECUTABLE, 0, |_| vec![NOP]),
    ];
    for (rule, flags, offset, packets) in cases {
        let client = Client::ready("");
        let (queue, page) = (client.queue(COMPUTE), client.buffer(4096, flags));
        let packets = packets(page.address);
        page.set(offset, &packets);
        queue.start(&indirect(page.address + offset, packets.len()));
        client.expect_soon(&[rule]);
    }
}

#[test]
fn the_read_pointer_does_not_free_an_indirect_buffer() {
    let client = Client::ready("");
    let (queue, page) = (client.queue(COMPUTE), client.buffer(4096, GTT));
    let packets =
        [wait(AT_LEAST, page.address + 2048, 1), write_data(page.address + 3072, &[1])].concat();
    page.set(0, &packets);
    queue.submit(&indirect(page.address, packets.len()));
    eventually(|| client.machine.counters().pm4_dwords == 4 + 7);
    assert_eq!(queue.unread(), 0);
    page.set(4 * 11, &[2]);
    page.set(2048, &[1]);
    assert!(client.expect_soon(&["P22?"]).contains("changed"));
}

#[test]
fn a_release_without_an_eop_buffer_faults_at_0() {
    let client = Client::ready("");
    let queue = client.create(Plan { eop: None, ..client.plan(COMPUTE) }).unwrap();
    queue.start(&[]);
    assert_eq!(qword(&client.await_event(client.memory_event), 4), 0);
    client.expect(&["Q8", "Q8"]);
}

#[test]
fn two_live_queues_may_not_share_a_bit_of_the_hdp_handshake() {
    let handshake = |bits| [0xC005_3C00, 0x43, 0xE26, 0xE27, bits, bits, 0x20];
    let client = Client::ready("");
    let [gone, first, second] = [0; 3].map(|_| client.queue(COMPUTE));
    gone.run(&HDP_FLUSH);
    client.destroy(&gone).unwrap();
    first.run(&[handshake(0x1000), handshake(0x1000)].concat());
    second.run(&handshake(0x2000));
    client.create(client.plan_on(1, COMPUTE, 4096)).unwrap().run(&HDP_FLUSH);
    client.expect(&[]);
    second.run(&HDP_FLUSH);
    assert!(client.expect_soon(&["P21?"]).contains("the bits 0x1000"));
}
