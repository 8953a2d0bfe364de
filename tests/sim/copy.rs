//! SDMA packets.

use crate::client::packets::*;
use crate::client::*;

/// Makes packets that may use the 8 MiB at this address.
type Packets = fn(u64) -> Vec<u32>;

#[test]
fn odd_copies_between_all_kinds_of_memory_keep_their_guard_bytes() {
    const SIZE: u64 = 2 << 20;
    let client = Client::ready("");
    let queue = client.queue(SDMA);
    let hosts = [0, 1].map(|_| Pages::anonymous(SIZE, READ_WRITE));
    let imported = hosts.each_ref().map(|host| client.import(host));
    let (gtt, peer) = (client.buffer(SIZE, GTT), client.buffer_on(1, SIZE, VRAM | PUBLIC));
    client.map(peer.handle, 0).unwrap();
    let places: [(&Pages, u64); 4] = [
        (&hosts[0], imported[0].address),
        (&hosts[1], imported[1].address),
        (&gtt, gtt.address),
        (&peer, peer.address),
    ];
    for (size, from_offset, to_offset) in
        [(1, 3, 1), (8, 8, 16), (61, 0, 7), (4099, 5, 2), (0x10_0011, 1, 6)]
    {
        let data: Vec<u8> = (0..size).map(|index| (index % 251 + size) as u8).collect();
        for (from, to) in
            [(0, 1), (1, 2), (2, 3), (3, 0)].map(|(from, to)| (places[from], places[to]))
        {
            from.0.set_bytes(from_offset, &data);
            to.0.set_bytes(to_offset - 1, &vec![0xAA; size as usize + 2]);
            queue.run(&copy(to.1 + to_offset, from.1 + from_offset, size));
            assert!(to.0.bytes(to_offset - 1, size + 2) == [&[0xAA], &data[..], &[0xAA]].concat());
        }
    }
    client.expect(&[]);
}

#[test]
fn a_copy_runs_on_into_the_next_buffer() {
    let client = Client::ready("");
    let (queue, page) = (client.queue(SDMA), client.buffer(4096, GTT));
    for address in [0x10_0000, 0x10_1000] {
        client.map(client.alloc_at(0, address, 4096, VRAM, 0).unwrap().0, 0).unwrap();
    }
    page.set(0, &[1, 2]);
    queue.run(
        &[copy(0x10_0FFC, page.address, 8), vec![0], copy(page.address + 8, 0x10_0FFC, 8)].concat(),
    );
    assert_eq!((page.get(8), page.get(12)), (1, 2));
    client.expect(&[]);
}

#[test]
fn offsets_beyond_4_gib_are_reached() {
    let client = Client::ready("");
    let (queue, big) = (client.queue(SDMA), client.buffer(5 << 30, VRAM | PUBLIC));
    big.set(0, &[1, 2]);
    queue.run(&copy(big.address + (1 << 32) - 4, big.address, 8));
    assert_eq!((big.get((1 << 32) - 4), big.get(1 << 32)), (1, 2));
}

#[test]
fn fills_writes_fences_and_atomics_have_their_sizes() {
    let client = Client::ready("");
    let (queue, page) = (client.queue(SDMA), client.buffer(1 << 20, GTT));
    let at = page.address;
    page.set(0, &[9; 16]);
    let packets = [
        vec![0x111, 0, 0xC3C0 << 16, 0, 0],
        vec![8, 0, 0x8000_0000, 0, 0, 0],
        vec![0x2_0000, 0xBAD, 0xBAD],
        fill(at, 1, 8 - 4),
        fill(at + 12, 2, 8 - 1),
        flip(fill(at + 25, 0x1103, 2 - 1), 0, 1 << 31),
        vec![2, lo(at + 28), hi(at), 1, 4, 5],
        flip(fence(at + 40, 6), 0, 1 << 20 | 1 << 22),
        atomic_add(at + 48, u64::from(u32::MAX)),
        fill(at + 4096, 7, 100_000 - 4),
        vec![0x111, 0, 0x8040 << 16, 0, 0],
    ];
    queue.run(&packets.concat());
    let words: Vec<_> = (0..14).map(|index| page.get(4 * index)).collect();
    assert_eq!(words, [1, 1, 9, 2, 2, 9, 0x03_0309, 4, 5, 9, 6, 9, 8, 10]);
    assert!((0..25_000).all(|index| page.get(4096 + 4 * index) == 7));
    assert_eq!(page.get(4096 + 100_000), 0);
    client.expect(&[]);
}

#[test]
fn a_bad_packet_is_named_and_stops_its_queue() {
    let cases: &[(&str, &str, Packets)] = &[
        ("S1", "opcode 99", |_| vec![99]),
        ("S1", "SRBM_WRITE", |_| vec![14, 0, 0]),
        ("S1", "0x40000000 of dw0", |_| vec![0x4000_0000]),
        ("S2", "sub-opcode 5", |at| flip(copy(at, at + 8, 1), 0, 5 << 8)),
        ("S16", "elements of 32 bytes", |_| [&[0xA000_0401][..], &[0; 12]].concat()),
        ("S2", "0x2000000 of dw0", |at| flip(copy(at, at + 8, 1), 0, 1 << 25)),
        ("S3", "0x40000000 of dw1", |at| copy(at, at, (1 << 30) + 1)),
        ("S5", "4-aligned", |at| fence(at + 2, 1)),
        ("S5", "uncached", |at| flip(fence(at, 1), 0, 3 << 16)),
        ("S5", "4-aligned", |at| vec![2, lo(at + 1), hi(at), 0, 1]),
        ("S7", "function 7", |at| poll(7, at, 0)),
        ("S7?", "4094 tries", |at| flip(poll(AT_LEAST, at, 0), 5, 1 << 16)),
        ("S8", "0x10000000 of dw1", |_| vec![6, 1 << 28]),
        ("S8", "operation 46", |at| flip(atomic_add(at, 1), 0, 1 << 25)),
        ("S9", "8-aligned", |at| vec![0x20D, lo(at + 4), hi(at)]),
        ("S9", "sub-opcode 1", |at| vec![0x10D, lo(at), hi(at)]),
        ("S10", "4-aligned", |at| fill(at + 2, 0, 3)),
        ("S10", "count 5", |at| fill(at, 0, 5)),
        ("S11", "sub-opcode 0", |_| vec![0x11, 0, 0, 0, 0]),
        ("S11", "0x20000000 of dw2", |_| vec![0x111, 0, 1 << 29, 0, 0]),
        ("S12", "register", |_| vec![8, 0, 0, 0, 0, 0]),
        ("S14?", "INDIRECT", |at| vec![4, lo(at), hi(at), 8, 0, 0]),
    ];
    for (rule, words, packets) in cases {
        let client = Client::ready("gpus=1");
        let (queue, page) = (client.queue(SDMA), client.buffer(8 << 20, GTT));
        queue.start(&[vec![0], packets(page.address)].concat());
        let message = client.expect_soon(&[rule]);
        assert!(message.contains(words), "{message}");
        client.queue(SDMA).run(&[]);
        assert_eq!((queue.is_done(), queue.read_pointer()), (false, 4));
    }
}

#[test]
fn doubtful_packets_are_named_and_carried_out() {
    let cases: &[(&str, Packets)] = &[
        ("S4?", |at| copy(at + 4, at, 8)),
        ("S4?", |at| [copy(at + 8, at, 8), copy(at + 32, at + 15, 8)].concat()),
        ("S4?", |at| [copy(at + 8, at, 8), fill(at, 0, 3)].concat()),
        ("S4?", |at| [fill(at, 0, 3), copy(at + 3, at + 8, 1)].concat()),
        ("S6?", |at| poll(1, at, 1 << 31)),
        ("S10?", |at| fill(at, 0, (4 << 20) - 1)),
        ("K19", |at| atomic_add(at, 1)),
    ];
    for (rule, packets) in cases {
        let client = Client::ready("no-atomics");
        let (queue, page) = (client.queue(SDMA), client.buffer(8 << 20, GTT));
        queue.run(&packets(page.address));
        client.expect(&[rule]);
    }
}

#[test]
fn a_packet_over_the_end_of_the_ring_is_a_warning() {
    let client = Client::ready("");
    let (queue, page) = (client.queue(SDMA), client.buffer(4096, GTT));
    queue.run(&[0; 1018]);
    queue.write(&fence(page.address, 1));
    queue.publish();
    eventually(|| page.get(0) == 1);
    client.expect(&["S13?"]);
}

#[test]
fn a_window_copies_a_box_between_pitched_arrays() {
    for (spec, pitch_shift) in [("", 13), ("shuffle=1", 13), ("chip=gfx1201", 16)] {
        let client = Client::ready(spec);
        let [from, to] = [0; 2].map(|_| client.buffer(4096, GTT));
        from.set(0, &Vec::from_iter(0..1024));
        // Dwords, 3 x 2 x 2 of them. The source has rows of 8 and slices of 64, and the box starts
        // at (1, 2, 1). The destination has rows of 4 and slices of 8.
        let source = [lo(from.address), hi(from.address), 2 << 16 | 1, 7 << pitch_shift | 1, 63];
        let target = [lo(to.address), hi(to.address), 0, 3 << pitch_shift, 7];
        client
            .queue(SDMA)
            .run(&[&[2 << 29 | 0x401][..], &source, &target, &[1 << 16 | 2, 1]].concat());
        let expected = [81, 82, 83, 0, 89, 90, 91, 0, 145, 146, 147, 0, 153, 154, 155, 0, 0];
        assert_eq!(Vec::from_iter((0..17).map(|index| to.get(4 * index))), expected);
        client.expect(&[]);
    }
}

#[test]
fn a_broadcast_has_two_destinations() {
    let client = Client::ready("");
    let page = client.buffer(4096, GTT);
    page.set(0, &[5]);
    let (at, second) = (page.address, page.address + 128);
    client
        .queue(SDMA)
        .run(&[flip(copy(at + 64, at, 4), 0, 1 << 27), vec![lo(second), hi(second)]].concat());
    assert_eq!([page.get(64), page.get(128)], [5, 5]);
    client.expect(&[]);
}
