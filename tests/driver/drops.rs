//! Any object may be dropped while its work is in flight, or after a wait for it has timed out.

use std::any::Any;

use hcq::sim::Config;
use hcq::{Error, Grid, Memory, Platform, QueueOptions};

use crate::common::{MOMENT, PATIENCE, SUITE};

const QUEUES: [&str; 2] = ["compute queue", "copy queue"];
const OTHERS: [&str; 10] = [
    "launch", "copy", "kernel", "program", "input", "middle", "stamp", "timeline", "device",
    "platform",
];

/// Drops the named objects while both queues wait at a gate, and then opens that.
fn drop_early(victims: &[&str], after_timeout: bool) {
    let platform = Platform::new_sim(Config::from_spec("gpus=1,cus=2").unwrap()).unwrap();
    let (machine, gpu) = (platform.machine().unwrap().clone(), platform.open(0).unwrap());
    let [gate, done] = [0, 0].map(|value| gpu.signal(value).unwrap());
    // Each is an allocation of its own, so that using it after it is freed faults.
    let [input, middle, output] = [Memory::Host, Memory::Device, Memory::Host]
        .map(|memory| gpu.alloc(1 << 20, memory).unwrap().slice(..4).unwrap());
    input.write(0, &[3u32]).unwrap();
    let program = gpu.load(SUITE).unwrap();
    let kernel = program.kernel("look_up_16").unwrap();
    let (timeline, stamp) = (gpu.timeline(0).unwrap(), gpu.timestamp().unwrap());

    let (mut launch, mut copy) = (gpu.compute_list(), gpu.copy_list());
    launch.wait(&gate, 1).unwrap();
    // SAFETY: one work-item touches each buffer's one word.
    unsafe { launch.exec(&kernel, Grid::linear(1, 1), (&middle, &input)) }.unwrap();
    launch.timestamp(&stamp).unwrap();
    launch.signal(&timeline, 1).unwrap();
    copy.wait(&timeline, 1).unwrap();
    copy.copy(&output, &middle).unwrap();
    copy.signal(&done, 1).unwrap();
    let options = QueueOptions::default().timeout(MOMENT);
    let mut compute = gpu.compute_queue_with(options).unwrap();
    let mut dma = gpu.copy_queue_with(options).unwrap();
    compute.submit(&mut launch).unwrap();
    dma.submit(&mut copy).unwrap();
    if after_timeout {
        assert!(matches!(dma.synchronize(MOMENT), Err(Error::Timeout(_))));
    }

    macro_rules! boxed {
        ($($object:ident),*) => { [$(Box::new($object) as Box<dyn Any>),*] };
    }
    let objects = boxed![
        compute, dma, launch, copy, kernel, program, input, middle, stamp, timeline, gpu, platform
    ];
    let mut kept: Vec<_> = QUEUES.into_iter().chain(OTHERS).zip(objects).collect();
    kept.retain(|(name, _)| !victims.contains(name));
    gate.set(1).unwrap();
    if victims.iter().any(|victim| QUEUES.contains(victim)) {
        assert!(matches!(done.wait(1, MOMENT), Err(Error::Timeout(_))), "{victims:?}");
    } else {
        done.wait(1, PATIENCE).unwrap();
        assert_eq!(output.to_vec::<u32>().unwrap(), [12], "{victims:?}");
    }
    drop((kept, gate, done, output));
    let left = machine.counters();
    assert_eq!((left.live_allocations, left.live_queues), (1, 0), "{victims:?}");
    assert_eq!(machine.reports(), [], "{victims:?}");
}

#[test]
fn work_goes_on_when_all_but_its_queues_are_dropped() {
    for after_timeout in [false, true] {
        OTHERS.iter().for_each(|victim| drop_early(&[victim], after_timeout));
        drop_early(&OTHERS, after_timeout);
    }
}

#[test]
fn dropping_a_queue_cancels_its_work_and_frees_everything() {
    for after_timeout in [false, true] {
        QUEUES.iter().for_each(|victim| drop_early(&[victim], after_timeout));
        drop_early(&[&QUEUES[..], &OTHERS].concat(), after_timeout);
    }
}
