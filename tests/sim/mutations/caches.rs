//! A kernel and an outsider take turns on one buffer. No cache operation here is repeated, so
//! each bit matters.

use super::Edit::{Change, Flip, Omit};
use super::Start::Ready;
use super::{Chapter, Damage, Session, Step};
use crate::client::kernels::*;
use crate::client::packets::*;
use crate::client::*;

const GLI_INV: u32 = 1;
const GLK_INV: u32 = 1 << 7;
const GLV_INV: u32 = 1 << 8;
const GL1_INV: u32 = 1 << 9;
const GL2_INV: u32 = 1 << 14;
/// Where RELEASE_MEM has it (P16).
const GL2_WB: u32 = 1 << 21;
const GCR: usize = 7;

/// A signal that invalidates nothing.
fn write_back(session: &Session, cell: u64, value: u32) -> Vec<u32> {
    let event = 0x514 | GL2_WB;
    session.part("signal", pm4(0x49, &[event, 0x2000_0000, lo(cell), hi(cell), value, 0, 0]))
}

#[rustfmt::skip]
pub const HOST_MEMORY: Chapter = Chapter { run: |session| with_cpu(session, GTT & !UNCACHED), start: Ready(""), damages: &[
    Damage("acquire", Flip(GCR, GLI_INV), "P24", "stale code … GTT buffer … the CPU … missing GLI_INV"),
    Damage("acquire", Flip(GCR, GLK_INV), "P24", "stale read: dispatch 2 … the CPU wrote; missing GLK_INV after"),
    Damage("acquire", Flip(GCR, GLV_INV), "P24", "the CPU wrote; missing GLV_INV after"),
    Damage("acquire", Flip(GCR, GL1_INV), "P24", "the CPU wrote; missing GL1_INV after"),
    Damage("acquire", Flip(GCR, GL2_INV), "K23", "GTT buffer … the CPU wrote; missing GL2_INV after"),
    Damage("signal", Flip(1, GL2_WB), "K23?", "dispatch 1 … GTT buffer … missing GL2_WB"),
    Damage("signal", Change(|packet| packet[1] = 0x514 | 1 << 15), "K23?", "missing GL2_WB"),
]};

#[rustfmt::skip]
pub const BAR: Chapter = Chapter { run: |session| with_cpu(session, VRAM | PUBLIC), start: Ready(""), damages: &[
    Damage("first HDP flush", Omit, "K38?", "dispatch 1 … VRAM buffer … the CPU wrote; missing an HDP flush"),
    Damage("second HDP flush", Omit, "K38?", "dispatch 2 … missing an HDP flush"),
    Damage("acquire", Flip(GCR, GL2_INV), "K38", "VRAM buffer … missing GL2_INV"),
    Damage("signal", Flip(1, GL2_WB), "P24?", "VRAM buffer … missing GL2_WB"),
]};

/// The CPU changes a kernel's input, arguments and code, and runs it again.
fn with_cpu(session: &Session, flags: u32) -> Step {
    let (queue, program) = (session.queue(COMPUTE), Program::new(session, 0, &add()));
    let (data, cell) = (session.buffer(4096, flags), session.buffer(4096, GTT));
    let rounds = [(1, "first HDP flush", ADD, 101), (2, "second HDP flush", SUBTRACT, 198)];
    for (round, flush, operation, result) in rounds {
        data.set(0, &[100 * round]);
        program.code.set(4 * LOAD.len() as u64, &[operation]);
        let packets = [
            session.part(flush, HDP_FLUSH),
            session.part("acquire", acquire(0xC3F1)),
            program.launch(0, 1, arguments(data.address + 1024, data.address, round)),
            write_back(session, cell.address, round),
        ];
        queue.submit(&packets.concat());
        session.until(|| cell.get(0) == round)?;
        assert_eq!(data.get(1024), result);
    }
    Ok(())
}

#[rustfmt::skip]
pub const OWN_ENGINE: Chapter = Chapter { run: |session| with_engine(session, 0), start: Ready(""), damages: &[
    Damage("acquire", Flip(GCR, GLV_INV), "P24", "the transfer of 128 bytes … missing GLV_INV after"),
    Damage("acquire", Flip(GCR, GL2_INV), "S11?", "VRAM buffer … the transfer … missing GL2_INV after"),
    Damage("signal", Flip(1, GL2_WB), "S11?", "stale read: the transfer … dispatch 1 … missing GL2_WB"),
]};

#[rustfmt::skip]
pub const PEER: Chapter = Chapter { run: |session| with_engine(session, 1), start: Ready(""), damages: &[
    Damage("acquire", Flip(GCR, GL1_INV), "P24", "on GPU 1 … missing GL1_INV after"),
    Damage("acquire", Flip(GCR, GL2_INV), "P24", "on GPU 1 … missing GL2_INV after"),
    Damage("signal", Flip(1, GL2_WB), "P24", "GPU 1 … dispatch 1 … on GPU 0 … missing GL2_WB"),
]};

/// A copy engine of this GPU or of its peer brings a kernel's input and fetches its output, twice.
pub fn with_engine(session: &Session, gpu: usize) -> Step {
    let dma = session.create(session.plan_on(gpu, SDMA, 4096)).unwrap();
    let (compute, program) = (session.queue(COMPUTE), Program::new(session, 0, &add_for(session)));
    let (data, host) = (session.buffer(4096, VRAM), session.buffer(4096, GTT));
    for buffer in [&data, &host] {
        session.map(buffer.handle, gpu).unwrap();
    }
    let (input, output) = (data.address, data.address + 1024);
    let [fetched, brought, computed] = [0, 1, 2].map(|index| host.address + index * GROUP_BYTES);
    for round in 1..=2 {
        let packets = [
            compute.wait(brought, round),
            session.part("acquire", acquire(0xC3F1)),
            program.launch(0, 1, arguments(output, input, 1)),
            write_back(session, computed, round),
        ];
        compute.submit(&packets.concat());
        let transfers = [
            fill(input, 10 * round, GROUP_BYTES as u32 - 4),
            fence(brought, round),
            dma.wait(computed, round),
            session.part("fetch", copy(fetched, output, GROUP_BYTES)),
        ];
        session.run(&dma, &transfers)?;
        assert_eq!(host.get(0), 10 * round + 1);
    }
    Ok(())
}
