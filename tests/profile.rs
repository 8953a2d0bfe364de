//! The profiler, on the virtual GPU.

mod common;

use std::time::Duration;

use common::{MOMENT, PATIENCE, Rig, assert_refused, run};
use hcq::profile::{Profile, Profiler};
use hcq::{Error, Grid, Memory, QueueOptions};
use serde_json::Value;

fn summary(profile: &Profile) -> Vec<(&str, &str, Option<u64>)> {
    let role = |queue: &str| {
        ["staging", "compute", "copy"].into_iter().find(|role| queue.contains(role)).unwrap()
    };
    profile.events.iter().map(|event| (role(&event.queue), &*event.name, event.bytes)).collect()
}

#[test]
fn each_piece_of_work_has_its_time_on_its_queue() {
    let rig = Rig::new("");
    let (add_one, churn) = (rig.kernel("add_one"), rig.kernel("churn"));
    let (floats, state) = (rig.gpu.upload(&[0f32; 2]).unwrap(), rig.gpu.upload(&[0u32]).unwrap());
    let (host, ready) = (rig.gpu.alloc(8, Memory::Host).unwrap(), rig.gpu.signal(0).unwrap());
    let (mut compute, mut copy) = (rig.gpu.compute_list(), rig.gpu.copy_list());
    // SAFETY: each work-item touches one word of its buffer.
    unsafe {
        compute.exec(&churn, Grid::linear(1, 1), (&state, 1000u32)).unwrap();
        compute.exec(&add_one, Grid::linear(1, 2), (&floats, &floats)).unwrap();
    }
    compute.signal(&ready, 1).unwrap();
    copy.wait(&ready, 1).unwrap();
    copy.copy(&host, &floats).unwrap();
    copy.fill(&state, 7).unwrap();
    let mut queues = (rig.gpu.compute_queue().unwrap(), rig.gpu.copy_queue().unwrap());

    let profiler = Profiler::start([&rig.gpu]).unwrap();
    queues.1.submit(&mut copy).unwrap();
    run(&mut queues.0, &mut compute);
    queues.1.synchronize(PATIENCE).unwrap();
    let profile = profiler.finish();

    let wanted = [
        ("compute", "churn", None),
        ("compute", "add_one", None),
        ("copy", "copy", Some(8)),
        ("copy", "fill", Some(4)),
    ];
    assert_eq!((summary(&profile), profile.missed), (wanted.into(), 0));
    // The time for which the copy waited is not its own.
    assert!(profile.events.iter().flat_map(|event| [event.start_ns, event.end_ns]).is_sorted());
    assert!(profile.events[0].start_ns < profile.events[0].end_ns);
    assert_eq!(host.to_vec::<f32>().unwrap(), [1.0; 2]);
    run(&mut queues.0, &mut compute);
    assert_eq!(floats.to_vec::<f32>().unwrap(), [2.0; 2]);
}

#[test]
fn a_refused_submission_is_not_missed_and_a_track_has_its_queues_name() {
    let rig = Rig::new("");
    let (buffer, gate) = (rig.buffer(Memory::Host, &[0u32]), rig.gpu.signal(0).unwrap());
    let options = QueueOptions::default().ring_bytes(4096).timeout(Duration::from_millis(10));
    let (mut queue, mut list) = (rig.gpu.copy_queue_with(options).unwrap(), rig.gpu.copy_list());
    list.wait(&gate, 1).unwrap();
    list.fill(&buffer, 7).unwrap();
    let profiler = Profiler::start([&rig.gpu]).unwrap();
    let taken = (0..1000).take_while(|_| queue.submit(&mut list).is_ok()).count();
    gate.set(1).unwrap();
    queue.synchronize(PATIENCE).unwrap();
    let profile = profiler.finish();
    assert!(taken < 1000);
    assert_eq!((profile.events.len(), profile.missed), (taken, 0));
    assert_eq!(profile.events[0].queue, queue.name());
}

#[test]
fn unfinished_work_is_counted_and_stays_out_of_the_next_profile() {
    let rig = Rig::new("");
    let (buffer, gate) = (rig.gpu.upload(&[0u32]).unwrap(), rig.gpu.signal(0).unwrap());
    let (mut queue, mut list) = (rig.gpu.copy_queue().unwrap(), rig.gpu.copy_list());
    list.wait(&gate, 1).unwrap();
    list.fill(&buffer, 7).unwrap();
    let profiler = Profiler::start([&rig.gpu]).unwrap();
    assert_refused(Profiler::start([&rig.peer(), &rig.gpu]), &["sim:0", "already"]);
    queue.submit(&mut list).unwrap();
    let profile = profiler.finish();
    assert_eq!((profile.events.len(), profile.missed), (0, 1));

    let profiler = Profiler::start([&rig.gpu]).unwrap();
    gate.set(1).unwrap();
    queue.synchronize(PATIENCE).unwrap();
    assert_eq!(buffer.to_vec::<u32>().unwrap(), [7]);
    assert_eq!(summary(&profiler.finish()), [("staging", "copy", Some(4))]);
}

#[test]
fn a_cancelled_queue_is_forgotten() {
    let rig = Rig::new("");
    let (buffer, gate) = (rig.gpu.upload(&[0u32]).unwrap(), rig.gpu.signal(0).unwrap());
    let mut queue = rig.gpu.copy_queue_with(QueueOptions::default().timeout(MOMENT)).unwrap();
    let mut list = rig.gpu.copy_list();
    list.wait(&gate, 1).unwrap();
    list.fill(&buffer, 7).unwrap();
    let profiler = Profiler::start([&rig.gpu]).unwrap();
    queue.submit(&mut list).unwrap();
    drop(queue);
    assert_eq!(profiler.finish().missed, 1);
    let Err(Error::Timeout(timeout)) = gate.wait(1, MOMENT) else { panic!("the gate opened") };
    assert!(timeout.queues.is_empty(), "{timeout}");
}

#[test]
fn a_trace_has_a_process_for_each_device_and_starts_at_zero() {
    let elements = |profile: &Profile| {
        let mut text = Vec::new();
        profile.write_trace(&mut text).unwrap();
        serde_json::from_slice::<Value>(&text).unwrap()["traceEvents"].as_array().unwrap().clone()
    };
    assert!(elements(&Profile::default()).is_empty());

    let rig = Rig::new("");
    let gpus = [rig.gpu.clone(), rig.peer()];
    let profiler = Profiler::start(&gpus).unwrap();
    gpus.iter().for_each(|gpu| drop(gpu.upload(&[0u8; 3]).unwrap()));
    let elements = elements(&profiler.finish());
    assert_eq!(elements.len(), 6);
    for (index, [process, track, event]) in elements.as_chunks().0.iter().enumerate() {
        assert!(
            process["args"]["name"].as_str().unwrap().starts_with(&format!("sim:{index} (virtual"))
        );
        assert_eq!([&event["pid"], &event["tid"]], [&process["pid"], &track["tid"]]);
        assert!(event["ts"] == 0.0 && event["args"]["bytes"] == 3);
    }
}
