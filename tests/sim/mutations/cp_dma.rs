//! A kernel's arguments, which `DMA_DATA` brings to VRAM before each launch.

use super::Edit::{Add, Change, Flip, Omit};
use super::Start::Ready;
use super::{Chapter, Damage, Session, Step};
use crate::client::kernels::*;
use crate::client::packets::*;
use crate::client::*;

#[rustfmt::skip]
pub const ARGUMENTS: Chapter = Chapter { run: |session| replay(session, 0x3F0), start: Ready(""), damages: &[
    Damage("drain", Omit, "P26", "dispatch 1 … the DMA_DATA of 64 bytes … missing a DMA_DATA of no bytes"),
    Damage("drain", Change(|packet| *packet = PARTIAL_FLUSH.into()), "P26", "missing a DMA_DATA of no bytes"),
    Damage("partial flush", Omit, "P26", "the DMA_DATA … dispatch 1 … missing CS_PARTIAL_FLUSH"),
    Damage("acquire", Flip(7, 1 << 7), "P24", "dispatch 2 … the DMA_DATA … missing GLK_INV"),
    Damage("early acquire", Flip(7, 0x3F0), "P24", "dispatch 2 … missing GLK_INV"),
    Damage("second copy", Flip(6, 1 << 30), "P26", "without RAW_WAIT"),
    Damage("second copy", Flip(1, 1 << 31), "P26", "0x80000000 of dw1"),
    Damage("second copy", Flip(1, 2 << 20), "P26", "selects 3 and 1"),
    Damage("second copy", Add(6, 32768), "P26?", "Mesa stops at 32767"),
    Damage("second copy", Add(0, -(1 << 16)), "P26", "6 dwords"),
]};

/// The arguments take a detour, so that one copy depends on another.
pub fn replay(session: &Session, caches: u32) -> Step {
    let program = Program::new(session, 0, &add_for(session));
    let (queue, data) = (session.queue(COMPUTE), session.buffer(4096, GTT));
    let [detour, in_vram] = [0; 2].map(|_| session.buffer(64 << 10, VRAM));
    let mut packets =
        vec![registers_for(session, program.code.address), user_data(in_vram.address)];
    for round in 1..=2 {
        let (slot, output) = (64 * round, data.address + 1024 * round);
        program.arguments.set(slot, &arguments(output, data.address, round as u32));
        // This mutation moves the invalidate to before the drain.
        let early = session.part("early acquire", acquire(0));
        let late = acquire(caches ^ early[7]);
        packets.extend([
            dma_data(detour.address, program.arguments.address + slot, 64),
            session.part("second copy", dma_data(in_vram.address, detour.address, 64)),
            early,
            session.part("drain", DMA_DRAIN),
            session.part("acquire", late),
            dispatch(1),
            session.part("partial flush", PARTIAL_FLUSH),
        ]);
    }
    session.run(&queue, &packets)?;
    assert_eq!([data.get(1024), data.get(2048)], [1, 2]);
    let counters = session.machine.counters();
    assert_eq!((counters.cp_dma_bytes, counters.dispatches_with_host_arguments), (256, 0));
    Ok(())
}
