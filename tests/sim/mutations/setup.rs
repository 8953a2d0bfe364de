//! The ioctls.

use std::os::fd::AsRawFd;

use super::Edit::{Add, Change, Flip, Omit};
use super::Start::{Bare, Ready};
use super::{Chapter, Damage, Session, Step};
use crate::client::packets::*;
use crate::client::*;

#[rustfmt::skip]
pub const MEMORY: Chapter = Chapter { run: memory, start: Bare, damages: &[
    Damage("ACQUIRE_VM", Omit, "K8", "before ACQUIRE_VM"),
    Damage("ACQUIRE_VM", Change(|args| args[1] = 1), "K2", "gpu_id 1"),
    Damage("SET_MEMORY_POLICY", Omit, "K16?", "may be suspended"),
    Damage("RUNTIME_ENABLE", Flip(2, 1), "K17?", "mode_mask 0"),
    Damage("event page size", Change(|size| size[0] = 4096), "E2", "32768"),
    Damage("memory event", Omit, "E9?", "before the memory"),
    Damage("ALLOC", Flip(9, 2), "K21", "no type bit"),
    Damage("ALLOC", Flip(9, 1 << 27), "K21", "AQL_QUEUE_MEM"),
    Damage("ALLOC", Flip(9, WRITABLE), "K22", "not WRITABLE"),
    Damage("ALLOC", Add(0, 256), "K27", "page-aligned"),
    Damage("ALLOC", Add(2, -4096), "K29", "nothing is mapped"),
    Damage("MAP", Omit, "K29", "nothing is mapped"),
    Damage("MAP", Add(0, 1), "K31", "no allocation"),
    Damage("UNMAP", Add(5, 1), "K30", "nothing is done"),
    Damage("UNMAP", Omit, "K32", "freed while a GPU maps it"),
    Damage("DESTROY_QUEUE", Omit, "Q21", "under live queue"),
]};

/// From opening the GPU to freeing a buffer that it has filled.
fn memory(session: &Session) -> Step {
    for Gpu { id, render, .. } in &session.gpus {
        session.request("ACQUIRE_VM", ACQUIRE_VM, [render.as_raw_fd() as u32, *id])?;
        session.request("SET_MEMORY_POLICY", SET_MEMORY_POLICY, [0, 0, 0, 0, *id, 1, 0, 0])?;
    }
    let Gpu { id, render, .. } = &session.gpus[0];
    session.request("RUNTIME_ENABLE", RUNTIME_ENABLE, [0, 0, 1, 0])?;
    let event_page = session.buffer(session.word("event page size", 32768).into(), GTT);
    for (name, kind, page) in [
        ("signal event", SIGNAL_EVENT, event_page.handle),
        ("memory event", MEMORY_EVENT, 0),
        ("hardware event", HARDWARE_EVENT, 0),
    ] {
        session.request(name, CREATE_EVENT, [lo(page), hi(page), 0, kind, 0, 0, 0, 0])?;
    }
    let queue = session.queue(SDMA);

    let pages = Pages::anonymous(8192, libc::PROT_NONE);
    let at = pages.address;
    let reply = session.request("ALLOC", ALLOC, [lo(at), hi(at), 8192, 0, 0, 0, 0, 0, *id, GTT])?;
    let mut ids = [*id];
    let ids = address_of(&mut ids);
    let mapping = |handle| [lo(handle), hi(handle), lo(ids), hi(ids), 1, 0];
    let handle = qword(&reply, 4);
    session.request("MAP", MAP, mapping(handle))?;
    session.run(&queue, &[fill(at, 7, 8192 - 4)])?;
    session.mmap(&pages, render, qword(&reply, 6), libc::MAP_SHARED).unwrap();
    assert_eq!(pages.get(8188), 7);

    session.request("UNMAP", UNMAP, mapping(handle))?;
    session.request("FREE", FREE, [lo(handle), hi(handle)])?;
    session.request("DESTROY_QUEUE", DESTROY_QUEUE, [queue.id, 0])?;
    session.request("UNMAP of the ring", UNMAP, mapping(queue.plan.ring.handle)).map(drop)
}

#[rustfmt::skip]
pub const QUEUE: Chapter = Chapter { run: queue, start: Ready(""), damages: &[
    Damage("CREATE_QUEUE", Add(12, 9), "Q2", "priority 16"),
    Damage("CREATE_QUEUE", Add(8, -1), "Q3", "no power of two"),
    Damage("CREATE_QUEUE", Change(|args| args[8] /= 4), "Q5", "exactly 0x1000 bytes"),
    Damage("CREATE_QUEUE", Add(2, 4), "Q6", "8-aligned"),
    Damage("CREATE_QUEUE", Change(|args| args[14..18].fill(0)), "Q8", "no EOP buffer"),
    Damage("CREATE_QUEUE", Add(20, -4096), "Q9", "ctx_save_restore_size is 0x2be9000"),
    Damage("CREATE_QUEUE", Add(20, DEBUG_AREA as i32), "Q10", "ctx_save_restore_size"),
    Damage("CREATE_QUEUE", Add(21, 4096), "Q9", "ctl_stack_size is 0xb000"),
    Damage("CREATE_QUEUE", Add(23, 1), "K14", "padding"),
    Damage("save area size", Add(0, -4096), "Q9", "exactly 0x2c02000 bytes"),
    Damage("save area size", Add(0, 4096), "Q9", "exactly 0x2c02000 bytes"),
    Damage("save area header", Change(|header| header.swap(0, 1)), "Q11", "debug_offset"),
    Damage("ring flags", Flip(0, UNCACHED), "K23", "the ring is cached"),
    Damage("ring flags", Flip(0, EXECUTABLE), "Q12?", "not EXECUTABLE"),
    Damage("doorbell pages", Add(0, -4096), "Q13", "0x2000 long"),
]};

fn queue(session: &Session) -> Step {
    const RING_BYTES: u32 = 16384;
    let save_area = session.buffer(session.word("save area size", SAVE_AREA as u32).into(), GTT);
    save_area.set(16, &session.part("save area header", [CONTEXT, DEBUG_AREA]));
    let plan = Plan {
        ring: session.buffer(RING_BYTES.into(), session.word("ring flags", GTT)),
        ring_size: RING_BYTES,
        save_area: Some(save_area),
        ..session.plan(COMPUTE)
    };
    let reply = session.request("CREATE_QUEUE", CREATE_QUEUE, plan.args(session))?;
    let pages = Pages::anonymous(session.word("doorbell pages", 0x2000).into(), libc::PROT_NONE);
    session.mmap(&pages, &session.kfd, qword(&reply, 6) & !0x1FFF, libc::MAP_SHARED).map_err(drop)
}
