//! Bad arguments get an error that names the cause, and change nothing.

use std::ops::Bound;

use hcq::{Device, Grid, Memory, QueueOptions, Signal, Timeline};

use crate::common::{MOMENT, Rig, assert_refused, run};

#[test]
fn what_must_cross_threads_does() {
    fn shared<T: Send + Sync>() {}
    fn sent<T: Send>() {}
    shared::<(
        Device,
        hcq::Buffer,
        Signal,
        Timeline,
        hcq::Timestamp,
        hcq::Kernel,
        hcq::Program,
        hcq::Error,
    )>();
    sent::<(hcq::ComputeQueue, hcq::CopyQueue, hcq::ComputeList, hcq::CopyList)>();
}

#[test]
fn device_names() {
    for name in ["", "gpu:0", "sim:", "sim:-1", "sim:0:0", "0"] {
        assert_refused(Device::open(name), &["is not a device name", "amd:0"]);
    }
    assert_eq!(Device::open(" SIM ").unwrap(), Device::open("sim:0").unwrap());
}

#[test]
fn ranges_of_a_buffer() {
    let rig = Rig::new("");
    for memory in [Memory::Device, Memory::Host] {
        let whole = rig.buffer(memory, &[1u8; 12]);
        let part = whole.slice(2..=11).unwrap().slice(..8).unwrap();
        assert_refused(part.write(1, &[0u64]), &["8 bytes at offset 1", "buffer of 8 bytes"]);
        assert_refused(part.read(usize::MAX, &mut [0u8; 2]), &["do not fit"]);
        assert_refused(part.slice(..9), &["0..9", "8 bytes"]);
        assert_refused(part.slice((Bound::Included(5), Bound::Excluded(4))), &["5..4"]);
        assert_refused(part.slice(..=usize::MAX), &["not within"]);
        assert_refused(whole.to_vec::<u64>(), &["12 bytes", "8-byte elements"]);
        assert_eq!(whole.to_vec::<u8>().unwrap(), [1; 12]);
    }
}

#[test]
fn copies_and_fills() {
    let rig = Rig::new("");
    let (buffer, mut list) =
        (rig.buffer(Memory::Host, &[1u8, 2, 3, 4, 0, 0, 0, 0]), rig.gpu.copy_list());
    let part = |range: std::ops::Range<usize>| buffer.slice(range).unwrap();
    let slot = list.copy(&part(4..8), &part(0..4)).unwrap();
    assert_refused(list.copy(&part(4..8), &part(0..3)), &["3 bytes", "buffer of 4"]);
    assert_refused(list.copy(&part(3..7), &part(0..4)), &["overlap"]);
    assert_refused(list.patch_copy(slot, &part(0..4), &part(3..7)), &["overlap"]);
    // SAFETY: it is refused.
    assert_refused(unsafe { list.raw_packets(&[0; 257]) }, &["at most 256"]);
    assert_eq!(list.len(), 1);
    run(&mut rig.gpu.copy_queue().unwrap(), &mut list);
    assert_eq!(buffer.to_vec::<u8>().unwrap(), [1, 2, 3, 4, 1, 2, 3, 4]);
}

#[test]
fn slots_of_other_lists() {
    let rig = Rig::new("");
    let (signal, mut list, mut other) =
        (rig.gpu.signal(0).unwrap(), rig.gpu.copy_list(), rig.gpu.copy_list());
    let slot = list.signal(&signal, 1).unwrap();
    other.signal(&signal, 1).unwrap();
    assert_refused(other.patch_signal(slot, &signal, 2), &["another list"]);
    list.clear();
    list.wait(&signal, 1).unwrap();
    assert_refused(list.patch_signal(slot, &signal, 2), &["cleared"]);
}

#[test]
fn values_of_signals_and_timelines() {
    let rig = Rig::new("");
    let (signal, beyond) = (rig.gpu.signal(3).unwrap(), Signal::MAX + 1);
    assert_refused(rig.gpu.signal(beyond), &["at most 2147483647", "timeline"]);
    assert_refused(signal.set(beyond), &["at most"]);
    assert_refused(signal.wait(beyond, MOMENT), &["at most"]);
    assert_refused(rig.gpu.compute_list().wait(&signal, beyond), &["at most"]);
    assert_eq!(signal.value(), 3);

    let (timeline, mut list) = (rig.gpu.timeline(1 << 40).unwrap(), rig.gpu.compute_list());
    assert_refused(timeline.set((1 << 40) - 1), &["only rises"]);
    assert_refused(list.signal(&timeline, 5), &["only rises"]);
    assert_refused(
        list.signal(&timeline, (1 << 40) + Timeline::MAX_STEP + 1),
        &["at most 1073741824"],
    );
    assert_eq!((timeline.value(), list.len()), (1 << 40, 0));

    // Neither a small fall, nor a long step by way of a value that was only recorded.
    let timeline = rig.gpu.timeline(10).unwrap();
    assert_refused(list.signal(&timeline, 3), &["only rises"]);
    let slot = list.signal(&timeline, Timeline::MAX_STEP).unwrap();
    assert_refused(list.patch_signal(slot, &timeline, 2 * Timeline::MAX_STEP), &["at most"]);
}

#[test]
fn timestamps() {
    let rig = Rig::new("");
    let [first, second] = [0, 1].map(|_| rig.gpu.timestamp().unwrap());
    assert_refused(second.since(&first), &["no list has written"]);
    let mut queue = rig.gpu.copy_queue().unwrap();
    for stamp in [&first, &second] {
        let mut list = rig.gpu.copy_list();
        list.timestamp(stamp).unwrap();
        run(&mut queue, &mut list);
    }
    assert_refused(first.since(&second), &["after the later one"]);
}

#[test]
fn queue_options() {
    let (rig, options) = (Rig::new(""), QueueOptions::default());
    for bytes in [0, 2048, 5000, 1 << 31] {
        assert_refused(rig.gpu.copy_queue_with(options.ring_bytes(bytes)), &["power of two"]);
    }
    assert_refused(rig.gpu.copy_queue_with(options.engine(2)), &["no copy engine 2", "it has 2"]);
    assert_refused(rig.gpu.compute_queue_with(options.engine(0)), &["only a copy queue"]);
}

#[test]
fn objects_of_other_devices() {
    let (rig, elsewhere) = (Rig::new(""), Rig::new(""));
    let (kernel, ours) = (rig.kernel("add_one"), rig.buffer(Memory::Host, &[0f32]));
    for other in [rig.peer(), elsewhere.gpu.clone()] {
        let (mut list, theirs) = (other.compute_list(), other.alloc(4, Memory::Host).unwrap());
        let grid = Grid::linear(1, 1);
        // SAFETY: both are refused.
        unsafe {
            assert_refused(
                list.exec(&kernel, grid, (&theirs, &theirs)),
                &["kernel belongs to sim:0"],
            );
            assert_refused(
                rig.gpu.compute_list().exec(&kernel, grid, (&ours, &theirs)),
                &[if other.platform() == rig.gpu.platform() {
                    "share_with"
                } else {
                    "another platform"
                }],
            );
        }
        assert_refused(list.timestamp(&rig.gpu.timestamp().unwrap()), &["timestamp belongs to"]);
        assert_refused(rig.gpu.compute_queue().unwrap().submit(&mut list), &["list belongs to"]);
    }
    let foreign_signal = elsewhere.gpu.signal(0).unwrap();
    assert_refused(rig.gpu.copy_list().wait(&foreign_signal, 1), &["another platform"]);
    assert_refused(ours.share_with(&elsewhere.peer()), &["different platforms"]);
}

#[test]
fn arguments_come_in_every_usual_form_and_a_float_is_no_pointer() {
    use hcq::{Arg, Packed};
    let rig = Rig::new("");
    let (kernel, word) = (rig.kernel("multiply_add"), rig.buffer(Memory::Host, &[1u32]));
    let (mut list, one) = (rig.gpu.compute_list(), Grid::linear(1, 1));
    let each = [Arg::Buffer(&word), Arg::Buffer(&word), Arg::value(&2u32), Arg::value(&0u32)];
    // SAFETY: one work-item touches the one word, and the list that has a null pointer is not run.
    unsafe {
        let slot = list.exec(&kernel, one, each).unwrap();
        list.exec(&kernel, one, each.to_vec()).unwrap();
        list.exec(&kernel, one, (Some(&word), word.address() as usize, [2u16, 0], [0u8; 4]))
            .unwrap();
        rig.gpu
            .compute_list()
            .exec(&kernel, one, (None::<&hcq::Buffer>, &word, 0u32, 0u32))
            .unwrap();

        assert_refused(
            list.exec(&kernel, one, (&word, 1f64, 0u32, 0u32)),
            &["argument 2", "not a floating-point"],
        );
        assert_refused(list.exec(&kernel, one, (&word, &word, true, 0u32)), &["4 bytes, not 1"]);
        assert_refused(
            list.exec(&kernel, one, Packed(&[0; 20])),
            &["24 bytes of arguments, not 20"],
        );
        assert_refused(list.patch_arg(slot, 0, 1f64), &["argument 1", "not a floating-point"]);
        assert_refused(list.patch_arg(slot, 4, 0u32), &["no argument 4"]);
        assert_refused(
            list.patch_arg(slot, 0, rig.peer().alloc(4, Memory::Host).unwrap()),
            &["share_with"],
        );
    }
    assert_refused(list.update(&word, &[0u8; 5]), &["5 bytes at offset 0"]);
    assert_refused(
        list.update(&rig.gpu.alloc(999, Memory::Host).unwrap(), &[0u8; 257]),
        &["at most 256"],
    );
    assert_refused(rig.gpu.copy_list().label("first"), &["no command"]);
    // SAFETY: it is refused.
    assert_refused(
        unsafe { rig.gpu.copy_queue().unwrap().wait_for_stream(std::ptr::null_mut()) },
        &["not on a CUDA device"],
    );
    rig.compute(&mut list);
    assert_eq!(word.to_vec::<u32>().unwrap(), [8]);
}
