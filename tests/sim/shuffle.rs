//! A shuffled machine gives wrong results for streams that only work in the plain order.

use crate::client::kernels::*;
use crate::client::packets::*;
use crate::client::*;

/// Each case goes wrong for far more than one seed in ten.
const SEEDS: u64 = 200;
const SEEDS_FOR_THE_CURE: u64 = 8;

struct Bench {
    client: Client,
    program: Program,
    data: Buffer,
    /// Of work-group-sized parts of `data`.
    at: [u64; 4],
}

impl Bench {
    fn new(spec: &str) -> Bench {
        let client = Client::ready(&format!("gpus=1,no-hazards,{spec}"));
        let (program, data) = (Program::new(&client, 0, &add()), client.buffer(4096, GTT));
        let at = [0, 1, 2, 3].map(|index| data.address + index * GROUP_BYTES);
        Bench { client, program, data, at }
    }

    fn get(&self, part: u64) -> u32 {
        self.data.get(part * GROUP_BYTES)
    }

    /// Adds one to a part, and stores it in the next.
    fn step(&self, part: usize) -> Vec<u32> {
        self.program.launch(part as u64, 1, arguments(self.at[part + 1], self.at[part], 1))
    }
}

/// `is_right` runs a stream with or without the cure for its bug.
#[track_caller]
fn exposed(is_right: impl Fn(&Bench, bool) -> bool) {
    let shuffled = |seed| Bench::new(&format!("shuffle={seed}"));
    assert!(is_right(&Bench::new(""), false), "the plain order shows the bug too");
    assert!((0..SEEDS).any(|seed| !is_right(&shuffled(seed), false)), "no seed shows the bug");
    assert!((0..SEEDS_FOR_THE_CURE).all(|seed| is_right(&shuffled(seed), true)));
}

fn only_if(cured: bool, packets: impl Into<Vec<u32>>) -> Vec<u32> {
    if cured { packets.into() } else { vec![] }
}

#[test]
fn dispatches_without_a_partial_flush() {
    exposed(|bench, cured| {
        let packets = [bench.step(0), only_if(cured, PARTIAL_FLUSH), bench.step(1)];
        bench.client.queue(COMPUTE).run(&packets.concat());
        bench.get(2) == 2
    });
}

#[test]
fn a_packet_that_relies_on_an_earlier_signal() {
    exposed(|bench, cured| {
        let (queue, cell) = (bench.client.queue(COMPUTE), bench.at[0]);
        let wait = only_if(cured, queue.wait(cell, 1));
        queue.run(&[release(cell, 1), wait, write_data(cell, &[2])].concat());
        bench.get(0) == 2
    });
}

#[test]
fn an_acquire_that_is_meant_to_wait_for_a_timestamp() {
    exposed(|bench, cured| {
        let (queue, [clock, written, ..]) = (bench.client.queue(COMPUTE), bench.at);
        let stamp = pm4(0x49, &[0x514, 0x6300_0000, lo(clock), hi(clock), 0, 0, 0]);
        let join = only_if(cured, [release(written, 1), queue.wait(written, 1)].concat());
        queue.run(&[stamp, acquire(0xC3F1), join, write_data(clock, &[0, 0])].concat());
        bench.data.get64(0) == 0
    });
}

#[test]
fn work_groups_that_rely_on_their_order() {
    exposed(|bench, cured| {
        let both = bench.program.launch(2, 2, arguments(bench.at[1], bench.at[0], 1));
        let apart = [bench.step(0), PARTIAL_FLUSH.into(), bench.step(1)].concat();
        bench.client.queue(COMPUTE).run(if cured { &apart } else { &both });
        bench.get(2) == 2
    });
}

#[test]
fn transfers_without_a_barrier() {
    exposed(|bench, cured| {
        let [first, second, ..] = bench.at;
        let packets = [fill(first, 7, 0), only_if(cured, [0]), copy(second, first, 4)];
        bench.client.queue(SDMA).run(&packets.concat());
        bench.get(1) == 7
    });
}

#[test]
fn engines_without_a_wait() {
    exposed(|bench, cured| {
        let [compute, dma] = [COMPUTE, SDMA].map(|kind| bench.client.queue(kind));
        let [value, _, copied, ready] = bench.at;
        let hold = bench.client.machine.hold_engines();
        compute.submit(&write_data(value, &[7]));
        compute.submit(&write_data(ready, &[1]));
        dma.start(&[only_if(cured, dma.wait(ready, 1)), copy(copied, value, 4)].concat());
        drop(hold);
        eventually(|| dma.is_done());
        bench.get(2) == 7
    });
}

#[test]
fn a_host_that_expects_the_interrupt_with_the_write() {
    exposed(|bench, cured| {
        let client = &bench.client;
        let (queue, event) =
            (client.queue(SDMA), client.create_event(SIGNAL_EVENT, false, 0).unwrap());
        queue.start(&queue.wake(client.mailbox(event), event));
        // Without a sleep, in which the interrupt would catch up.
        let began = std::time::Instant::now();
        while !queue.is_done() {
            assert!(began.elapsed() < DEADLINE);
            std::thread::yield_now();
        }
        if cured {
            client.await_event(event);
        }
        client.is_set(event)
    });
}

#[test]
fn a_partial_flush_does_not_wait_for_dma_data() {
    exposed(|bench, cured| {
        bench.data.set(0, &[5]);
        let between = if cured { &DMA_DRAIN[..] } else { &PARTIAL_FLUSH };
        let queue = bench.client.queue(COMPUTE);
        queue.run(&[&dma_data(bench.at[1], bench.at[0], 4), between, &bench.step(1)].concat());
        bench.get(2) == 6
    });
}
