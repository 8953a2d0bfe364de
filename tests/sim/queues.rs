//! Creating and destroying queues (Q1 to Q14, Q20, Q21, S15).

use crate::client::*;

type Damage = fn(&Client, &mut Plan);

/// Which of Linux 6.1, 6.12 and the latest refuse a queue.
const ALL: [bool; 3] = [true; 3];
const SINCE_6_12: [bool; 3] = [false, true, true];
const ONLY_6_12: [bool; 3] = [false, true, false];
const NONE: [bool; 3] = [false; 3];

#[track_caller]
fn check(cases: &[(&str, [bool; 3], Damage)]) {
    for (index, (rule, refusals, damage)) in cases.iter().enumerate() {
        for (spec, refused) in PROFILES.into_iter().zip(refusals) {
            let client = Client::ready(spec);
            let mut plan = client.plan(COMPUTE);
            damage(&client, &mut plan);
            let errno = client.create(plan).err();
            assert_eq!(errno, refused.then_some(Errno::EINVAL), "case {index}, {rule}, {spec}");
            client.expect(&[rule]);
        }
    }
}

/// Gives an address in a new buffer, which stays allocated.
fn cell(client: &Client, gpu: usize, size: u64, flags: u32) -> u64 {
    let buffer = client.buffer_on(gpu, size, flags);
    client.map(buffer.handle, 0).unwrap();
    buffer.address
}

#[test]
fn correct_queues_give_no_report() {
    for spec in PROFILES {
        let client = Client::ready(spec);
        let queues = [COMPUTE, SDMA, COMPUTE].map(|kind| client.queue(kind));
        assert_eq!(queues.each_ref().map(|queue| queue.id), [0, 1, 2]);
        assert_eq!(queues[2].doorbell_offset, 3 << 62 | u64::from(client.gpus[0].id) << 46 | 8);
        let short = client.plan(SDMA);
        assert!(client.call(0xC058_4B02, short.args(&client)).is_ok());
        for queue in &queues {
            queue.run(&[]);
            client.destroy(queue).unwrap();
            client.unmap(queue.plan.ring.handle, 0).unwrap();
        }
        assert_eq!(client.machine.counters().live_queues, 1);
        client.expect(&[]);
    }
}

#[test]
fn bad_properties_are_named() {
    check(&[
        ("Q2", ALL, |_, plan| plan.priority = 16),
        ("Q2", ALL, |_, plan| plan.percentage = 101),
        ("Q2?", NONE, |_, plan| plan.percentage = 0),
        ("Q3", ALL, |_, plan| plan.ring_size = 3 << 10),
        ("Q3?", NONE, |_, plan| plan.ring_size = 256),
    ]);
}

#[test]
fn bad_rings_and_pointers_are_named() {
    check(&[
        ("Q5", SINCE_6_12, |c, plan| plan.ring = c.buffer(8192, GTT)),
        ("Q5", SINCE_6_12, |c, plan| (plan.ring, plan.ring_offset) = (c.buffer(8192, GTT), 4096)),
        ("Q5", SINCE_6_12, |c, plan| plan.ring = c.alloc(0, 4096, GTT, 0).unwrap()),
        ("Q5", NONE, |_, plan| plan.ring_offset = 256),
        ("Q5", ALL, |_, plan| plan.write_pointer = 0x1000),
        ("Q6", ALL, |c, plan| plan.write_pointer = cell(c, 0, 8192, GTT)),
        ("Q6", SINCE_6_12, |c, plan| plan.read_pointer = cell(c, 0, 8192, GTT)),
        ("Q6", NONE, |_, plan| plan.read_pointer += 4),
        ("Q6?", NONE, |_, plan| plan.read_pointer = plan.write_pointer + 8),
        ("Q6", NONE, |_, plan| plan.cells.set(READ_POINTER, &[1])),
        ("Q7", SINCE_6_12, |c, plan| plan.write_pointer = cell(c, 1, 4096, GTT)),
        ("Q12?", NONE, |c, plan| plan.ring = c.buffer(4096, GTT & !EXECUTABLE)),
        ("K22", NONE, |c, plan| plan.read_pointer = cell(c, 0, 4096, GTT & !WRITABLE)),
        ("K23", NONE, |c, plan| plan.ring = c.buffer(4096, GTT & !UNCACHED)),
    ]);
}

#[test]
fn bad_eop_buffers_and_save_areas_are_named() {
    check(&[
        ("Q8", NONE, |_, plan| plan.eop = None),
        ("Q8", SINCE_6_12, |_, plan| plan.eop_size = 2048),
        ("Q8", SINCE_6_12, |c, plan| plan.eop = Some(c.buffer(8192, VRAM))),
        ("Q8", ONLY_6_12, |c, plan| (plan.eop, plan.eop_size) = (Some(c.buffer(8192, VRAM)), 8192)),
        ("Q8?", NONE, |c, plan| plan.eop = Some(c.buffer(4096, GTT))),
        ("Q9", SINCE_6_12, |_, plan| plan.control_stack += 4096),
        ("Q9", SINCE_6_12, |c, plan| plan.save_area = Some(c.buffer(SAVE_AREA - 4096, GTT))),
        ("Q9", SINCE_6_12, |c, plan| plan.save_area = Some(c.buffer(SAVE_AREA + 4096, GTT))),
        ("Q9", SINCE_6_12, |c, plan| {
            plan.context -= 4096;
            plan.save_area = Some(c.buffer(SAVE_AREA - 4096, GTT));
        }),
        ("Q10", ONLY_6_12, |c, plan| {
            plan.context += 4096;
            plan.save_area = Some(c.buffer(SAVE_AREA + 4096, GTT));
        }),
        ("Q11", NONE, |_, plan| plan.save_area.as_ref().unwrap().set(16, &[0])),
        ("Q11", NONE, |_, plan| plan.save_area.as_ref().unwrap().set(24, &[4096, 0])),
    ]);
}

#[test]
fn the_save_area_follows_the_compute_units() {
    let client = Client::ready("kernel=6.12,cus=84");
    let mut plan = client.plan(COMPUTE);
    (plan.context, plan.control_stack) = (0x266_C000, 0x8000);
    plan.save_area = Some(client.buffer(0x268_1000, VRAM));
    client.create(plan).unwrap().run(&[]);
    client.expect(&[]);
}

#[test]
fn a_userptr_write_pointer_cannot_be_pinned() {
    let client = Client::ready("");
    let host = Pages::anonymous(4096, READ_WRITE);
    let plan = Plan { write_pointer: client.import(&host).address, ..client.plan(SDMA) };
    assert_eq!(client.create(plan).err(), Some(Errno::EPERM));
    client.expect(&["Q7"]);
}

#[test]
fn sdma_queues_alternate_between_engines_until_they_run_out() {
    let client = Client::ready("kernel=6.1");
    let queues: Vec<_> = (0..12).map(|_| client.queue(SDMA)).collect();
    let doorbells: Vec<_> =
        queues.iter().map(|queue| (queue.doorbell_offset & 0x1FFF) / 8).collect();
    let expected =
        [0x101, 0x10B, 0x301, 0x30B, 0x102, 0x10C, 0x302, 0x30C, 0x103, 0x10D, 0x303, 0x30D];
    assert_eq!(doorbells, expected);
    assert_eq!(client.create(client.plan(SDMA)).err(), Some(Errno::ENOMEM));
    assert!(client.create(client.plan_on(1, SDMA, 4096)).is_ok());
    queues.iter().for_each(|queue| queue.run(&[]));
    client.destroy(&queues[3]).unwrap();
    assert_eq!(client.queue(SDMA).doorbell_offset, queues[3].doorbell_offset);
    client.expect(&[]);
}

#[test]
fn an_engine_can_be_chosen_from_1_17() {
    let on =
        |client: &Client, engine| client.create(Plan { engine, ..client.plan(SDMA_BY_ENGINE) });
    let client = Client::ready("kernel=6.12");
    let queues: Vec<_> = (0..6).map(|_| on(&client, 1).unwrap()).collect();
    assert_eq!(on(&client, 1).err(), Some(Errno::ENOMEM));
    let buffer = client.buffer(4096, GTT);
    queues[5].run(&packets::copy(buffer.address, buffer.address + 100, 50));
    on(&client, 0).unwrap().run(&packets::fill(buffer.address, 0, 7));
    assert_eq!(client.machine.counters().sdma_bytes_by_engine, [8, 50]);
    assert_eq!(on(&client, 2).err(), Some(Errno::EINVAL));
    client.expect(&["S15"]);

    let old = Client::ready("kernel=6.1");
    assert_eq!(on(&old, 0).err(), Some(Errno::from_raw(524)));
    old.expect(&["K13"]);
}

#[test]
fn a_process_has_127_queues_on_a_gpu() {
    let client = Client::ready("");
    let plan = client.plan(COMPUTE);
    let results: Vec<_> =
        (0..128).map(|_| client.call(CREATE_QUEUE, plan.args(&client)).err()).collect();
    assert_eq!(results.iter().position(Option::is_some), Some(127));
    assert_eq!(results[127], Some(Errno::ENOSPC));
    client.expect(&[]);
}

#[test]
fn a_live_queue_holds_its_buffers() {
    for (spec, result) in PROFILES.into_iter().zip([Ok(()), Err(Errno::EBUSY), Err(Errno::EBUSY)]) {
        let client = Client::ready(spec);
        let queue = client.queue(COMPUTE);
        assert_eq!(client.unmap(queue.plan.ring.handle, 0), result);
        client.destroy(&queue).unwrap();
        assert_eq!(client.destroy(&queue), Err(Errno::EINVAL));
        client.expect(&["Q21", "Q21"]);
    }
}

#[test]
fn a_queue_without_fault_events_is_a_warning() {
    let client = Client::acquired("");
    client.queue(SDMA);
    client.expect(&["E9?"]);
}

#[test]
fn a_queue_leaves_its_engine_in_mid_kernel_and_goes_on_later() {
    use crate::dispatch::{Bench, ENDLESS};
    let bench = Bench::new("", ENDLESS);
    let (client, queue) = (&bench.client, &bench.queue);
    queue.start(&bench.launch(&[]));
    let instructions = || client.machine.counters().wave_instructions;
    eventually(|| instructions() > 0);
    client.set_percentage(queue, 0).unwrap();
    let before = instructions();
    linger();
    assert_eq!(instructions(), before);
    client.set_percentage(queue, 100).unwrap();
    eventually(|| instructions() > before);
    assert_eq!(client.machine.counters().dispatches, 1);
    assert_eq!(client.set_percentage(queue, 101), Err(Errno::EINVAL));
    client.destroy(queue).unwrap();
    assert_eq!(client.set_percentage(queue, 100), Err(Errno::EFAULT));
    client.expect(&["Q2", "Q24"]);
}

#[test]
fn a_mask_of_compute_units_keeps_their_pairs_whole() {
    let client = Client::ready("");
    let queue = client.queue(COMPUTE);
    let set = |id, bits, mut mask: [u32; 2]| {
        let at = address_of(&mut mask);
        client.call(0x4010_4B1A, [id, bits, lo(at), hi(at)]).map(drop)
    };
    assert_eq!(set(queue.id, 64, [0xF0, 0xC000_0003]), Ok(()));
    client.expect(&[]);
    assert_eq!(set(queue.id, 64, [0xF0, 0x6]), Err(Errno::EINVAL));
    assert_eq!(set(queue.id, 48, [0xF0, 0]), Err(Errno::EINVAL));
    assert_eq!(set(9, 32, [0xF0, 0]), Err(Errno::EFAULT));
    client.expect(&["Q25"; 3]);
}
