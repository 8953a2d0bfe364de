use std::any::Any;

use super::*;
use crate::amd::Driver;
use crate::amd::device::Device;
use crate::amd::packets::RingFormat;
use crate::amd::packets::pm4::{self, Release};
use crate::amd::packets::sdma::{self, FenceFlags};
use crate::backend::{Device as _, Driver as _, Kind, QueueSpec};
use crate::sim::{Config, Machine};

const TIMEOUT: Duration = Duration::from_secs(60);
/// The longest NOP of either engine (P2, S1).
const STRIDE: usize = 1 << 14;

/// Moves the pointers on with NOPs whose bodies are never written, which takes seconds less.
fn skip(ring: &mut Ring, len: usize) {
    let header = match ring.status().format {
        RingFormat::Pm4 => pm4::header(pm4::opcode::NOP, len),
        RingFormat::Sdma => sdma::NOP | (len as u32 - 1) << 16,
    };
    assert_eq!(ring.make_room(len, TIMEOUT).unwrap(), 0);
    ring.append(&[header]);
    ring.written += len as u64 - 1;
    ring.publish();
}

/// F8. The write pointer really travels there from 0, in the engine's own unit.
fn pointers_cross_2_to_the_31_and_32(kind: Kind) {
    let machine = Machine::new(Config::default()).unwrap();
    let device: Box<dyn Any> = Driver::new("sim", Arc::new(machine.process()), Default::default())
        .open(0, Default::default())
        .unwrap();
    let device: &Device = device.downcast_ref().unwrap();
    let mut ring = Ring::new(
        HardwareQueue::new(
            &device.gpu,
            QueueSpec { kind, ring_bytes: 64 << 20, engine: None, priority: Default::default() },
        )
        .unwrap(),
    );
    let word = device.word(0).unwrap();
    let mut stored = 0;
    for edge in [1 << 31, 1 << 32] {
        let edge_in_words = edge / ring.status().pointer_for(1);
        while ring.written + 2 * STRIDE as u64 <= edge_in_words {
            let to_boundary = STRIDE - ring.written as usize % STRIDE;
            skip(&mut ring, to_boundary);
        }
        skip(&mut ring, STRIDE - 50);
        assert!(ring.written < edge_in_words);
        while ring.written < edge_in_words + 50 {
            stored += 1;
            let address = word.mark(stored).address;
            let packet = match kind {
                Kind::Compute => pm4::store(address, stored, Release::all()).to_vec(),
                Kind::Copy => sdma::fence(address, stored, FenceFlags::UNCACHED).to_vec(),
            };
            ring.write(&[&packet], TIMEOUT).unwrap();
            assert_eq!(word.load(), Some(stored - 1), "the engine ran ahead of the write pointer");
            ring.publish();
            word.wait(stored, TIMEOUT).unwrap();
        }
        assert!(ring.status().write_pointer().load(Ordering::Relaxed) > edge);
    }
    // Back-pressure still works on the far side.
    for _ in 0..2 * ring.capacity() / STRIDE {
        let to_boundary = STRIDE - ring.written as usize % STRIDE;
        skip(&mut ring, to_boundary);
    }
    let _stalled = machine.hold_engines();
    ring.read = ring.status().words_read(ring.written);
    let unread = (ring.written - ring.read) as usize;
    for _ in 0..(ring.capacity() - unread) / STRIDE - 1 {
        skip(&mut ring, STRIDE);
    }
    assert!(ring.make_room(STRIDE, Duration::from_millis(10)).is_err());
    assert!(machine.reports().is_empty(), "{:?}", machine.reports());
}

#[test]
fn f8_compute_write_pointer_crosses_2_to_the_31_and_32() {
    pointers_cross_2_to_the_31_and_32(Kind::Compute);
}

#[test]
fn f8_copy_write_pointer_crosses_2_to_the_31_and_32() {
    pointers_cross_2_to_the_31_and_32(Kind::Copy);
}
