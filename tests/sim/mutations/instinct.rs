//! The queues of the Instinct chips, which run copies and no kernels.

use super::Edit::{Add, Change, Flip};
use super::Start::Ready;
use super::{Chapter, Damage, Session, Step};
use crate::client::packets::*;
use crate::client::*;

#[rustfmt::skip]
pub const COPIES: Chapter = Chapter { run: |session| to_peer(session, 15), start: Ready("chip=gfx950,small-bar"), damages: &[
    Damage("ring flags", Flip(0, 1 << 25), "C17", "the ring is cached"),
    Damage("engine", Add(0, 1), "C20", "no SDMA engine 16"),
    Damage("fence", Flip(0, 3 << 16), "C19", "0x30000 of dw0"),
    Damage("copy", Change(|packet| packet.extend(SDMA_CACHES)), "C19", "GCR_REQ does not exist"),
    Damage("copy", Add(1, 1), "C19?", "0x400001 bytes"),
]};

#[rustfmt::skip]
pub const PARTITION: Chapter = Chapter { run: |session| to_peer(session, 1), start: Ready("chip=gfx942,gpus=1,partitions=cpx"), damages: &[
    Damage("engine", Add(0, 1), "C20", "no SDMA engine 2"),
    Damage("type", Change(|kind| kind[0] = SDMA_XGMI), "C20", "no xGMI engines"),
]};

#[rustfmt::skip]
pub const MI200: Chapter = Chapter { run: there_and_back, start: Ready("chip=gfx90a"), damages: &[
    Damage("download engine", Add(0, -1), "C20?", "engine 0 copies out of the GPU"),
]};

fn there_and_back(session: &Session) -> Step {
    let [host, vram] = [GTT, VRAM].map(|flags| session.buffer(4096, flags));
    host.set(0, &[7]);
    let copies = [
        (0, vram.address, host.address),
        (session.word("download engine", 1), host.address + 64, vram.address),
    ];
    for (engine, to, from) in copies {
        let queue = session.create(Plan { engine, ..session.plan(SDMA_BY_ENGINE) }).unwrap();
        session.run(&queue, &[copy(to, from, 4)])?;
    }
    assert_eq!(host.get(64), 7);
    Ok(())
}

/// The last engine copies to a peer in the hive, which needs no large BAR (C3).
fn to_peer(session: &Session, engine: u32) -> Step {
    const BYTES: u64 = 1 << 22;
    let plan = Plan {
        ring: session.buffer(4096, session.word("ring flags", GTT)),
        engine: session.word("engine", engine),
        ..session.plan(session.word("type", SDMA_BY_ENGINE))
    };
    let queue = session.create(plan).map_err(drop)?;
    let (host, theirs) = (session.buffer(2 * BYTES, GTT), session.buffer_on(1, 2 * BYTES, VRAM));
    session.map(theirs.handle, 0).unwrap();
    host.set(BYTES - 4, &[7]);
    let packets = [
        session.part("copy", copy(theirs.address, host.address, BYTES)),
        session.part("fence", plain_fence(host.address + BYTES + 64, 1)),
        copy(host.address, theirs.address + BYTES - 4, 4),
    ];
    session.run(&queue, &packets)?;
    assert_eq!(host.get(0), 7);
    assert_eq!(session.machine.counters().sdma_bytes_by_engine[engine as usize], BYTES + 4);
    Ok(())
}

#[rustfmt::skip]
pub const QUEUE: Chapter = Chapter { run: compute_queue, start: Ready("chip=gfx942"), damages: &[
    Damage("save area size", Change(|size| size[0] = 0x162_D000), "C5", "exactly 0xb167000 bytes"),
    Damage("CREATE_QUEUE", Add(21, 0x2000), "Q9", "not 0x3000"),
    Damage("last header", Change(|header| header[0] *= 8), "C6", "debug_offset 0x1621000"),
    Damage("last header", Change(|header| header[1] /= 8), "C6", "debug_size 0x5f000"),
]};

/// ROCr makes one before it copies anything.
fn compute_queue(session: &Session) -> Step {
    let save_area = session.buffer(session.word("save area size", 0xB16_7000).into(), GTT);
    let last_die = (7 * 0x162_1000 + 16).min(save_area.size - 8);
    save_area.set(last_die, &session.part("last header", [0x162_1000, 8 * 0xBE00]));
    let plan = Plan { save_area: Some(save_area), ..session.plan(COMPUTE) };
    session.request("CREATE_QUEUE", CREATE_QUEUE, plan.args(session)).map(drop)
}
