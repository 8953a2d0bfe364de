//! Pointers, doorbells and SDMA packets.

use std::sync::atomic::Ordering::SeqCst;

use super::Edit::{Add, Change, Flip, Omit};
use super::Start::Ready;
use super::{Chapter, Damage, Session, Step};
use crate::client::packets::*;
use crate::client::*;

#[rustfmt::skip]
pub const PM4: Chapter = Chapter { run: |session| publish(session, COMPUTE), start: Ready(""), damages: &[
    Damage("doorbell", Change(|halves| halves.truncate(1)), "Q14", "less than 64 bits"),
    Damage("doorbell", Omit, "Q19", "no doorbell"),
    Damage("doorbell", Add(0, -1), "Q15", "points into a packet"),
    Damage("doorbell offset", Add(0, 8), "Q14", "instead of"),
    Damage("write pointer", Omit, "Q19", "ahead of the write pointer"),
    Damage("position", Change(|position| position[0] *= 4), "Q15", "counts bytes"),
    Damage("position", Add(0, -1), "Q19", "7 of a packet's 8 dwords"),
    Damage("position", Add(0, 1), "P2", "zero dword"),
    Damage("position", Add(0, 1024), "Q16", "overrun"),
    Damage("position after a lap", Change(|position| position[0] %= 1024), "Q15", "never wrap"),
]};

#[rustfmt::skip]
pub const COPY: Chapter = Chapter { run: |session| publish(session, SDMA), start: Ready(""), damages: &[
    Damage("doorbell", Change(|halves| halves.truncate(1)), "Q14", "less than 64 bits"),
    Damage("position", Change(|position| position[0] /= 4), "Q15", "byte count"),
    Damage("position", Add(0, 4096), "Q17", "overrun"),
    Damage("padding", Omit, "S13?", "straddles"),
]};

/// Submits a signal at the start of the ring, and one where its end is too near.
fn publish(session: &Session, kind: u32) -> Step {
    let (queue, cell) = (session.queue(kind), session.buffer(4096, GTT));
    let nop = if kind == COMPUTE { NOP } else { 0 };
    queue.write(&[vec![nop], queue.signal(cell.address, 1)].concat());
    let position = [session.word("position", lo(queue.pointer())), 0];
    queue.plan.cells.set(WRITE_POINTER, &session.part("write pointer", position));
    let offset = session.word("doorbell offset", lo(queue.doorbell_offset) & 0x1FFF).into();
    match session.part("doorbell", position)[..] {
        [low, high] => queue.doorbells.qword(offset).store(qword(&[low, high], 0), SeqCst),
        ref halves => queue.doorbells.set(offset, halves),
    }
    // A doorbell that is missing shows only when the queue goes.
    if is_lost(session) {
        return session.request("DESTROY_QUEUE", DESTROY_QUEUE, [queue.id, 0]).map(drop);
    }
    session.until(|| cell.get(0) == 1 && !session.damaged.get())?;

    queue.submit(&vec![nop; (queue.ring_dwords() - queue.written.get() - 2) as usize]);
    session.until(|| queue.unread() == 0)?;
    queue.write(&[session.part("padding", [nop; 2]), queue.signal(cell.address, 2)].concat());
    let position = session.word("position after a lap", lo(queue.pointer())).into();
    queue.set_write_pointer(position);
    queue.ring(position);
    session.until(|| cell.get(0) == 2)
}

fn is_lost(session: &Session) -> bool {
    matches!(session.damage, Some(Damage("doorbell", Omit, ..) | Damage("doorbell offset", ..)))
}

#[rustfmt::skip]
pub const TRANSFERS: Chapter = Chapter { run: transfers, start: Ready(""), damages: &[
    Damage("copy", Add(1, 1), "K29", "page fault"),
    Damage("copy", Change(|packet| packet[1] = u32::MAX), "S3", "of dw1"),
    Damage("fill", Add(4, 1), "S10", "not whole dwords"),
    Damage("between transfers", Omit, "S4?", "no NOP or fence"),
    Damage("cache control", Flip(0, 0x100), "S11", "GCR_REQ"),
    Damage("cache control", Flip(2, 1 << 29), "S11", "0x20000000 of dw2"),
    Damage("HDP flush", Flip(2, 1 << 31), "S12", "not the HDP flush"),
    Damage("poll", Flip(5, 0xF00 << 16), "S7?", "gives up"),
    Damage("timestamp", Add(1, 4), "S9", "8-aligned"),
    Damage("fence", Flip(0, 3 << 16), "S5", "uncached"),
]};

fn transfers(session: &Session) -> Step {
    // Far from any other buffer, so that an overrun faults.
    const LONE_PAGE: u64 = 0x10_0000;
    let (queue, host) = (session.queue(SDMA), session.buffer(8192, GTT));
    session.map(session.alloc_at(0, LONE_PAGE, 4096, VRAM, 0).unwrap().0, 0).unwrap();
    let cell = host.address + 8128;
    let packets = [
        session.part("poll", poll(AT_LEAST, cell, 0)),
        session.part("HDP flush", [8, 0, 1 << 31, 0, 0, 0]),
        session.part("cache control", [0x111, 0, 0xC3C0 << 16, 0, 0]),
        session.part("fill", fill(LONE_PAGE, 7, 4096 - 4)),
        session.part("between transfers", [0]),
        session.part("copy", copy(host.address, LONE_PAGE, 4096)),
        session.part("timestamp", [0x20D, lo(cell + 32), hi(cell + 32)]),
        session.part("fence", fence(cell, 1)),
    ];
    session.run(&queue, &packets)?;
    assert_eq!((host.get(0), host.get(4092), host.get(4096)), (7, 7, 0));
    Ok(())
}
