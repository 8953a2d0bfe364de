//! The guard, against a kernel's commonest bugs. Each stands beside its correct twin, in both wave sizes.

use hcq::{Buffer, ComputeQueue, Error, Grid, Memory, Result};

use crate::common::{PATIENCE, Rig, assert_mentions};

const WAVE_SIZES: [&[u8]; 2] = [
    include_bytes!("../data/launches/linked.hsaco"),
    include_bytes!("../data/launches/wave64.hsaco"),
];

fn guarded() -> Rig {
    let rig = Rig::new("gpus=1");
    rig.gpu.platform().set_guarded(true);
    rig
}

/// Has a kernel write some 32-bit words from an address on, and checks the guarded buffers.
fn write_words(rig: &Rig, object: &[u8], address: u64, words: u32) -> Result<()> {
    write_unchecked(rig, object, address, words)?.synchronize(PATIENCE)
}

fn write_unchecked(rig: &Rig, object: &[u8], address: u64, words: u32) -> Result<ComputeQueue> {
    let (mut queue, mut list) = (rig.gpu.compute_queue()?, rig.gpu.compute_list());
    // SAFETY: the GPU is virtual, and reaches only memory that it has mapped.
    unsafe {
        list.exec(&rig.gpu.load(object)?.kernel("first")?, Grid::linear(1, words), (address,))
    }?;
    queue.submit(&mut list).map(|()| queue)
}

fn labelled(rig: &Rig, len: usize, memory: Memory) -> Buffer {
    let buffer = rig.gpu.alloc(len, memory).unwrap();
    buffer.set_label("keys");
    assert!(buffer.address().is_multiple_of(256));
    buffer
}

#[test]
fn one_byte_too_many_names_the_buffer_and_the_distance() {
    for (object, memory) in WAVE_SIZES.into_iter().zip([Memory::Device, Memory::Host]) {
        let rig = guarded();
        let (enough, short) = (labelled(&rig, 100, memory), labelled(&rig, 99, memory));
        write_words(&rig, object, enough.address(), 25).unwrap();
        let error = write_words(&rig, object, short.address(), 25).unwrap_err();
        assert!(matches!(error, Error::Overrun { len: 99, offset: 99, .. }), "{error}");
        assert_mentions(&error.to_string(), &[r#"the buffer "keys""#, "0 bytes past its end"]);
        assert!(short.to_vec::<u8>().is_err() && rig.gpu.check().is_err());
    }
}

#[test]
fn an_ordered_read_finds_an_overrun_too() {
    let rig = guarded();
    let buffer = labelled(&rig, 8, Memory::Device);
    let mut queue = write_unchecked(&rig, WAVE_SIZES[0], buffer.address(), 3).unwrap();
    let outcome = queue.read(&buffer).unwrap().to_vec::<u32>(PATIENCE);
    assert!(matches!(outcome, Err(Error::Overrun { offset: 8, .. })), "{outcome:?}");
}

#[test]
fn a_write_before_the_start_is_found_even_after_the_buffer_is_dropped() {
    let rig = guarded();
    let buffer = rig.gpu.alloc(100, Memory::Device).unwrap();
    drop(write_unchecked(&rig, WAVE_SIZES[0], buffer.address() - 8, 1).unwrap());
    drop(buffer);
    let error = rig.gpu.check().unwrap_err().to_string();
    assert_mentions(&error, &["an unlabelled buffer of 100 bytes", "8 bytes before its start"]);
}

#[test]
fn a_buffer_of_3_kib_has_no_neighbour_to_run_into() {
    for object in WAVE_SIZES {
        let mut rig = guarded();
        let [buffer, _neighbour] = [3072; 2].map(|len| labelled(&rig, len, Memory::Device));
        let last_words = buffer.address() + 3072 - 400;
        write_words(&rig, object, last_words, 100).unwrap();
        let error = write_words(&rig, object, last_words, 101).unwrap_err();
        let overrun = r#"0 bytes past the end of the buffer "keys""#;
        assert_mentions(&error.to_string(), &[overrun]);
        rig.expect_report(overrun);
    }
}

#[test]
fn a_dropped_buffer_stays_unmapped() {
    for (object, memory) in WAVE_SIZES.into_iter().zip([Memory::Host, Memory::Device]) {
        let mut rig = guarded();
        let buffer = labelled(&rig, 64, memory);
        let address = buffer.address();
        write_words(&rig, object, address, 1).unwrap();
        drop(buffer);
        let _successors = [64; 8].map(|len| rig.gpu.alloc(len, memory).unwrap());
        let error = write_words(&rig, object, address, 1).unwrap_err();
        let dropped = r#"the buffer "keys", which was dropped"#;
        assert_mentions(&error.to_string(), &[dropped]);
        rig.expect_report(dropped);
    }
}

#[test]
fn one_gpu_s_fault_does_not_fail_another() {
    let mut rig = Rig::new("gpus=2");
    rig.gpu.platform().set_guarded(true);
    let (peer, buffer) = (rig.peer(), labelled(&rig, 256, Memory::Device));
    write_words(&rig, WAVE_SIZES[0], buffer.address(), 65).unwrap_err();
    peer.check().unwrap();
    rig.expect_report("past the end");
}

#[test]
#[cfg(feature = "checkpoint")]
fn a_tensor_cannot_be_overrun_into_the_next() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/checkpoint-cases/empty-and-scalar");
    let checkpoint = hcq::checkpoint::Checkpoint::open(path).unwrap();
    for object in WAVE_SIZES {
        let (rig, plain) = (guarded(), Rig::new("gpus=1"));
        let [tensors, expected] = [&rig, &plain].map(|rig| checkpoint.load(&rig.gpu).unwrap());
        for (tensor, expected) in tensors.all().iter().zip(expected.all()) {
            assert_eq!(
                tensor.buffer().to_vec::<u8>().unwrap(),
                expected.buffer().to_vec::<u8>().unwrap()
            );
        }
        assert_eq!(tensors.report().read_bytes(), expected.report().read_bytes());
        let scalar = tensors.get("d").unwrap().buffer().address();
        write_words(&rig, object, scalar, 1).unwrap();
        let error = write_words(&rig, object, scalar, 2).unwrap_err();
        assert_mentions(&error.to_string(), &[r#"the buffer "d" was overrun"#]);
    }
}
