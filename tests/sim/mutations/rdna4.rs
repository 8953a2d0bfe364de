//! What is right on gfx11 and wrong on gfx12.

use super::Edit::{Add, Change, Flip, Omit};
use super::Start::Ready;
use super::{Chapter, Damage, Session, Step, cp_dma};
use crate::client::kernels::*;
use crate::client::packets::*;
use crate::client::*;

const GFX1201: super::Start = Ready("chip=gfx1201");
const UNCACHED_ALONE: u32 = 1 << 25;

#[rustfmt::skip]
pub const LAUNCH: Chapter = Chapter { run: launch, start: GFX1201, damages: &[
    Damage("ring flags", Flip(0, UNCACHED_ALONE), "N8", "the ring is cached"),
    Damage("data flags", Flip(0, UNCACHED_ALONE), "N8?", "dispatch 1 … GTT buffer … also reads"),
    Damage("resources", Flip(3, 1 << 6), "N3", "dynamic VGPRs"),
    Damage("resources", Flip(2, 1 << 20), "N3?", "PRIV"),
    Damage("resources", Flip(2, 1 << 23), "N4", "0x800000 of COMPUTE_PGM_RSRC1"),
    Damage("resources", Add(3, 13 << 1), "P6", "USER_DATA_14"),
    Damage("group size", Flip(2, 1 << 13), "N4", "0x2000 of COMPUTE_NUM_THREAD_X"),
    Damage("prefetch", Flip(2, 1 << 12), "N4", "0x1000 of COMPUTE_PGM_RSRC3"),
    Damage("scratch size", Flip(2, 1 << 30), "N4", "0x40000000 of COMPUTE_TMPRING_SIZE"),
    Damage("dispatch", Add(2, 1 << 16), "N5", "[2, 65537, 1]"),
    Damage("dispatch", Add(3, 1 << 16), "N5", "[2, 1, 65537]"),
    Damage("between kernels", Flip(7, 1 << 8), "P24", "dispatch 2 … missing GLV_INV after"),
    Damage("between kernels", Change(|packet| *packet = HDP_FLUSH.into()), "N9?", "all bits"),
    Damage("code", Change(|code| code.retain(|&word| word != 0xBFC7_0000)), "W1", "global_load_b32"),
    Damage("code", Change(|code| code.retain(|&word| word != 0xBFC0_0000)), "W1", "v_add_nc_u32"),
    Damage("signal", Flip(1, 1 << 21), "N8?", "GTT buffer … missing GL2_WB"),
]};

/// Adds to host memory in place, twice, with PAL's cache bits, which leave GL1 out (N6). The
/// prefetch and the wave size have bits that gfx11 lacks.
fn launch(session: &Session) -> Step {
    let ring = session.buffer(4096, session.word("ring flags", GTT));
    let queue = session.create(Plan { ring, ..session.plan(COMPUTE) }).map_err(drop)?;
    let (code, cells) = (session.buffer(64 << 10, GTT), session.buffer(4096, GTT));
    let data = session.buffer(4096, session.word("data flags", GTT & !UNCACHED_ALONE));
    code.set(0, &session.part("code", add_for(session)));
    cells.set(0, &arguments(data.address, data.address, 5));
    let done = cells.address + 64;
    let packets = [
        acquire(0xC181),
        registers_for(session, code.address),
        session.part("resources", set_registers(0x212, &[0, 2 << 1 | 1 << 7])),
        session.part("group size", set_registers(0x207, &[32])),
        session.part("prefetch", set_registers(0x228, &[0xFF << 4])),
        session.part("scratch size", set_registers(0x218, &[1 << 29])),
        user_data(cells.address),
        session.part("dispatch", dispatch(2)),
        PARTIAL_FLUSH.into(),
        session.part("between kernels", acquire(0x180)),
        dispatch(2),
        session.part("signal", pm4(0x49, &[0x70_4514, 0x2300_0000, lo(done), hi(done), 1, 0, 0])),
    ];
    queue.submit(&packets.concat());
    session.until(|| cells.get(64) == 1)?;
    assert_eq!([0, 252, 256].map(|offset| data.get(offset)), [10, 10, 0]);
    Ok(())
}

#[rustfmt::skip]
pub const COPY_ENGINE: Chapter = Chapter { run: |session| super::caches::with_engine(session, 0), start: GFX1201, damages: &[
    Damage("acquire", Flip(7, 1 << 14), "N7", "the transfer … missing GL2_INV after"),
    Damage("signal", Flip(1, 1 << 21), "N7", "stale read: the transfer … missing GL2_WB"),
    Damage("fetch", Flip(0, 1 << 19), "N10", "eighth dword"),
]};

#[rustfmt::skip]
pub const COMMAND_PROCESSOR: Chapter = Chapter { run: |session| cp_dma::replay(session, 0x43F0), start: GFX1201, damages: &[
    Damage("acquire", Flip(7, 1 << 14), "N7", "dispatch 2 … the DMA_DATA … missing GL2_INV after"),
    Damage("drain", Omit, "P26", "missing a DMA_DATA of no bytes"),
]};
