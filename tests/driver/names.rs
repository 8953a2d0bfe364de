//! Kernels, buffers and signals by name, in faults, timeouts and the virtual GPU's reports.

use hcq::{Error, Memory};

use crate::common::{MOMENT, PATIENCE, Rig, assert_mentions};

#[test]
fn a_fault_names_the_buffer_that_was_overrun_and_the_list_that_was_running() {
    let mut rig = Rig::new("");
    // Its size is rounded up for the cache, and the unmapped page must still come right after it.
    let buffer = rig.gpu.alloc(33 * 4096 - 100, Memory::Device).unwrap();
    buffer.set_label("first try");
    buffer.set_label("kv \"cache\"");
    let (mut queue, mut list) =
        (rig.gpu.compute_queue().unwrap(), rig.add_one_at(buffer.address() + 33 * 4096));
    list.label("layer 3").unwrap();
    let error = queue.submit(&mut list).and(queue.synchronize(PATIENCE)).unwrap_err();
    let overrun = r#"100 bytes past the end of the buffer "kv \"cache\"""#;
    assert_mentions(
        &error.to_string(),
        &[overrun, r#"label is "layer 3""#, r#"kernel is "add_one""#],
    );
    rig.expect_report(overrun);
}

#[test]
fn a_timeout_s_packets_name_their_signals_and_kernels() {
    let rig = Rig::new("");
    let (gate, word) = (rig.gpu.signal(0).unwrap(), rig.buffer(Memory::Host, &[0f32]));
    gate.set_label("weights loaded");
    let (mut queue, mut list) = (rig.gpu.compute_queue().unwrap(), rig.add_one_at(word.address()));
    list.wait(&gate, 1).unwrap();
    queue.submit(&mut list).unwrap();
    crate::common::eventually(|| word.to_vec::<f32>().unwrap() == [1.0]);
    let Err(Error::Timeout(timeout)) = queue.synchronize(MOMENT) else { panic!("no timeout") };
    let packets: Vec<_> = timeout.queues[0].packets.iter().map(|packet| &*packet.text).collect();
    assert_mentions(
        &packets.join("\n"),
        &[r#"is the signal "weights loaded""#, r#"is the kernel "add_one""#],
    );
    gate.set(1).unwrap();
}

#[test]
fn a_race_names_its_kernel_and_the_slice_that_it_is_in() {
    let platform = hcq::Platform::new_sim(Default::default()).unwrap();
    let gpu = platform.open(0).unwrap();
    let (weights, add_one) = (
        gpu.upload(&[0f32; 64]).unwrap(),
        gpu.load(crate::common::SUITE).unwrap().kernel("add_one").unwrap(),
    );
    let bias = weights.slice(128..).unwrap();
    weights.set_label("weights");
    bias.set_label("bias");
    let mut list = gpu.compute_list();
    for _ in 0..2 {
        // SAFETY: the GPU is virtual, and the race touches only the buffer.
        unsafe { list.exec_independent(&add_one, hcq::Grid::linear(1, 1), (&bias, &bias)) }
            .unwrap();
    }
    crate::common::run(&mut gpu.compute_queue().unwrap(), &mut list);
    let report = platform.machine().unwrap().reports()[0].to_string();
    assert_mentions(&report, &[r#"the buffer "bias""#, r#"the kernel "add_one""#]);
}
