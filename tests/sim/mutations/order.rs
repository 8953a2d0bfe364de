//! Work that may overlap: on one queue, and on two.

use super::Edit::{Add, Change, Flip, Omit};
use super::Start::Ready;
use super::{Chapter, Damage, Session, Step};
use crate::client::kernels::*;
use crate::client::packets::*;
use crate::client::*;

#[rustfmt::skip]
pub const CHAIN: Chapter = Chapter { run: chain, start: Ready(""), damages: &[
    Damage("before a read", Omit, "P13", "dispatch 2 … reads … VRAM buffer … dispatch 1 … writes; missing CS_PARTIAL_FLUSH"),
    Damage("before a read", Change(|flush| *flush = pm4(0x49, &[0x70_F514, 0, 0, 0, 0, 0, 0])), "P18", "RELEASE_MEM holds nothing back"),
    Damage("before an overwrite", Omit, "P13", "dispatch 3 … writes … dispatch 2 … reads"),
    Damage("before a second read", Change(|packets| packets.truncate(2)), "P24", "dispatch 4 … reads … dispatch 3 … wrote; missing GLV_INV and GL1_INV"),
    Damage("before a second read", Flip(9, 1 << 8), "P24", "missing GLV_INV after"),
    Damage("before a second read", Flip(9, 1 << 9), "P24", "missing GL1_INV after"),
    Damage("before a second read", Change(|packets| packets.rotate_left(2)), "P24", "missing GLV_INV and GL1_INV"),
    Damage("before a second write", Omit, "P13", "dispatch 5 … writes … dispatch 4 … writes"),
]};

/// Each kernel depends on the one before it in a different way.
fn chain(session: &Session) -> Step {
    let (queue, program) = (session.queue(COMPUTE), Program::new(session, 0, &add()));
    let (host, middle) = (session.buffer(4096, GTT), session.buffer(4096, VRAM));
    let [input, first, second] = [0, 1, 2].map(|index| host.address + index * GROUP_BYTES);
    let launch = |slot, to, from| program.launch(slot, 1, arguments(to, from, 1 << slot));
    let packets = [
        launch(0, middle.address, input),
        session.part("before a read", PARTIAL_FLUSH),
        launch(1, first, middle.address),
        session.part("before an overwrite", PARTIAL_FLUSH),
        launch(2, middle.address, input),
        session.part("before a second read", [PARTIAL_FLUSH.into(), acquire(0x3F0)].concat()),
        launch(3, second, middle.address),
        session.part("before a second write", PARTIAL_FLUSH),
        launch(4, second, input),
    ];
    session.run(&queue, &packets)?;
    assert_eq!([host.get(GROUP_BYTES), host.get(2 * GROUP_BYTES)], [1 + 2, 16]);
    Ok(())
}

/// Puts a write that waits for nothing before the gate, in place of the signal after it.
fn write_at_once(packets: &mut Vec<u32>) {
    const GATE_DWORDS: usize = 7;
    let signal = packets.split_off(GATE_DWORDS);
    packets.splice(..0, write_data(qword(&signal, 3), &[signal[5]]));
}

fn sdma_write(packets: &mut Vec<u32>) {
    const GATE_DWORDS: usize = 6;
    let signal = packets.split_off(GATE_DWORDS);
    packets.splice(..0, [2, signal[1], signal[2], 0, signal[3]]);
}

#[rustfmt::skip]
pub const FROM_KERNEL: Chapter = Chapter { run: |session| hand_over(session, COMPUTE), start: Ready(""), damages: &[
    Damage("kernel's wait", Omit, "P24", "a race: dispatch … VRAM buffer … which dispatch … missing a wait"),
    Damage("copy's wait", Omit, "P24", "a race … the transfer of 128 bytes … dispatch 1"),
    Damage("copy's wait", Add(3, -1), "P24", "missing a wait"),
    Damage("signal", Change(write_at_once), "P18", "WRITE_DATA does not wait"),
    Damage("unmaps early", Add(0, 1), "K32", "VRAM buffer … before any signal that follows dispatch 1"),
]};

#[rustfmt::skip]
pub const FROM_COPY: Chapter = Chapter { run: |session| hand_over(session, SDMA), start: Ready(""), damages: &[
    Damage("kernel's wait", Omit, "P24", "a race … the transfer of 128 bytes … dispatch 1"),
    Damage("kernel's wait", Flip(1, 4), "P24", "missing a wait"),
    Damage("copy's wait", Omit, "P24", "a race: the transfer … which the transfer"),
    Damage("signal", Change(sdma_write), "S5", "WRITE can overtake"),
    Damage("unmaps early", Add(0, 1), "K32", "before any signal that follows the transfer"),
]};

/// A kernel and a copy read what a third queue has written. A gate holds back that one's signal,
/// as slow work would.
fn hand_over(session: &Session, kind: u32) -> Step {
    let [producer, compute, dma] = [kind, COMPUTE, SDMA].map(|kind| session.queue(kind));
    let program = Program::new(session, 0, &add());
    let (host, shared) = (session.buffer(4096, GTT), session.buffer(4096, VRAM));
    let [input, computed, copied, gate, ready] =
        [0, 1, 2, 3, 4].map(|index| host.address + index * GROUP_BYTES);
    host.set(0, &[7]);
    let work = match kind {
        COMPUTE => program.launch(0, 1, arguments(shared.address, input, 0)),
        _ => copy(shared.address, input, GROUP_BYTES),
    };
    let signal = [producer.wait(gate, 1), producer.signal(ready, 1)].concat();
    producer.start(&[work, session.part("signal", signal)].concat());
    // The work is done once the gate has been read and the engine's turn is over.
    session.until(|| producer.unread() <= 2 * producer.signal(0, 0).len() as u64)?;
    drop(session.machine.hold_engines());
    if session.word("unmaps early", 0) != 0 {
        session.unmap(shared.handle, 0).unwrap();
    }

    let launch = program.launch(1, 1, arguments(computed, shared.address, 1));
    compute.start(&[session.part("kernel's wait", compute.wait(ready, 1)), launch].concat());
    let transfer = copy(copied, shared.address, GROUP_BYTES);
    dma.start(&[session.part("copy's wait", dma.wait(ready, 1)), transfer].concat());
    // Any damage here must be found before the signal.
    session.until(|| !session.damaged.get())?;
    host.set(3 * GROUP_BYTES, &[1]);
    session.until(|| compute.is_done() && dma.is_done())?;
    assert_eq!([host.get(GROUP_BYTES), host.get(2 * GROUP_BYTES)], [8, 7]);
    session.unmap(shared.handle, 0).unwrap();
    session.until(|| true)
}
