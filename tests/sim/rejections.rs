//! Machines that fail on one choice of a driver, as an untried card might.

use crate::client::kernels::*;
use crate::client::packets::*;
use crate::client::*;

/// One of each choice, by the setting that rejects it.
fn choices(program: &Program, page: &Buffer) -> Vec<(&'static str, u32, Vec<u32>)> {
    let at = page.address;
    page.set(2048, &[NOP]);
    let launch = program.launch(0, 1, arguments(at + 1024, at + 512, 1));
    let without_trap =
        [&launch[..launch.len() - 5], &set_registers(0x213, &[2 << 1 | 1 << 7]), &dispatch(1)]
            .concat();
    vec![
        ("", COMPUTE, [without_trap.clone(), PARTIAL_FLUSH.into(), without_trap.clone()].concat()),
        ("", SDMA, copy(at + 8, at + 16, 4)),
        ("wait", COMPUTE, wait(AT_LEAST, at, 0)),
        ("wait", SDMA, poll(AT_LEAST, at, 0)),
        ("offload", COMPUTE, flip(PARTIAL_FLUSH.into(), 1, 1 << 31)),
        ("indirect-buffer", COMPUTE, indirect(at + 2048, 1)),
        ("timestamp", COMPUTE, timestamp(at + 32)),
        ("timestamp", SDMA, sdma_timestamp(at + 64)),
        ("sdma-gcr", SDMA, SDMA_CACHES.into()),
        ("trap-present", COMPUTE, launch),
        ("kept-registers", COMPUTE, [without_trap, PARTIAL_FLUSH.into(), dispatch(1)].concat()),
        ("dma-data", COMPUTE, [dma_data(at + 128, at + 256, 4), DMA_DRAIN.into()].concat()),
    ]
}

#[test]
fn a_machine_hangs_on_its_one_choice_and_says_nothing() {
    for name in [
        "wait",
        "offload",
        "indirect-buffer",
        "timestamp",
        "sdma-gcr",
        "trap-present",
        "kept-registers",
        "dma-data",
    ] {
        let client = Client::ready(&format!("gpus=1,no-hazards,reject={name}"));
        let (program, page) = (Program::new(&client, 0, &add()), client.buffer(4096, GTT));
        let mut hung = Vec::new();
        for (choice, kind, packets) in choices(&program, &page) {
            let queue = client.queue(kind);
            if choice == name {
                queue.start(&packets);
                hung.push(queue);
            } else {
                queue.run(&packets);
            }
        }
        linger();
        assert!(!hung.is_empty() && !hung.iter().any(Queue::is_done), "{name}");
        assert!(client.machine.reports().iter().all(|report| report.rule == "P25"));
    }
}

#[test]
fn interrupts_or_the_enabled_runtime_can_be_rejected() {
    let client = Client::ready("reject=interrupts");
    let (queue, event) = (client.queue(SDMA), client.create_event(SIGNAL_EVENT, false, 0).unwrap());
    queue.run(&queue.wake(client.mailbox(event), event));
    assert!(!client.is_set(event));

    let client = Client::ready("reject=runtime-enable");
    let queue = client.queue(SDMA);
    queue.start(&[]);
    client.call(RUNTIME_ENABLE, [0; 4]).unwrap();
    client.queue(SDMA).run(&[]);
    assert!(!queue.is_done());
}

#[test]
fn a_waiting_queue_that_must_be_swapped_out_can_reset_the_gpu() {
    for (chip, slots, rule) in [("gfx1100", 8, "Q20?"), ("gfx1201", 4, "N13?")] {
        let client = Client::ready(&format!("chip={chip},reject=oversubscription"));
        client.destroy(&client.queue(COMPUTE)).unwrap();
        let (queues, gate) =
            (Vec::from_iter((0..slots).map(|_| client.queue(COMPUTE))), client.buffer(4096, GTT));
        queues[0].start(&wait(AT_LEAST, gate.address, 1));
        queues[1].run(&[]);
        linger();
        client.expect(&[]);
        let _one_too_many = client.queue(COMPUTE);
        client.await_event(client.hardware_event);
        client.expect(&[rule]);
        assert_eq!(client.machine.counters().most_compute_queues_by_gpu, [slots + 1, 0]);
    }
}
