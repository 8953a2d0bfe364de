//! The registers and packets of a launch with scratch, from an indirect buffer.

use super::Edit::{Add, Change, Flip, Omit};
use super::Start::Ready;
use super::{Chapter, Damage, Session, Step};
use crate::client::kernels::*;
use crate::client::packets::*;
use crate::client::*;

#[rustfmt::skip]
pub const LAUNCH: Chapter = Chapter { run: launch, start: Ready(""), damages: &[
    Damage("entry", Change(|packet| *packet = set_registers(0x20C, &packet[2..3])), "P3", "PGM_HI"),
    Damage("RSRC3", Omit, "P3?", "PGM_RSRC3"),
    Damage("RSRC3", Add(1, -0x14), "P3", "COMPUTE_VMID"),
    Damage("resources", Add(0, 1 << 16), "P3", "COMPUTE_VMID"),
    Damage("resources", Flip(2, 1 << 20), "P4?", "PRIV"),
    Damage("scratch enable", Flip(2, 1 << 6), "P25?", "TRAP_PRESENT"),
    Damage("group size", Change(|packet| packet[5] = 1025), "L17", "1024"),
    Damage("scratch enable", Flip(2, 129 << 15), "P5", "LDS"),
    Damage("user data", Omit, "P6", "USER_DATA_0"),
    Damage("dispatch", Flip(4, 1), "P9", "enable bit"),
    Damage("dispatch", Add(0, -(1 << 16)), "P9", "4 dwords"),
    Damage("scratch size", Add(2, -(1 << 12)), "P10", "56 bytes of scratch"),
    Damage("scratch size", Add(2, 1), "P11", "only 6291456 are writable"),
    Damage("scratch bytes", Add(0, -4096), "P11", "needs 6291456 bytes"),
    Damage("scratch base", Omit, "P11", "SCRATCH_BASE_LO"),
    Damage("before a new stride", Omit, "P12", "WAVESIZE"),
    Damage("code flags", Flip(0, EXECUTABLE), "K22", "not EXECUTABLE"),
    Damage("code", Change(|code| _ = code.remove(SCALAR_WAIT)), "W1", "global_load_b32"),
    Damage("code", Change(|code| _ = code.remove(VECTOR_WAIT)), "W1", "v_add_nc_u32"),
    Damage("acquire", Flip(7, 1 << 13), "P15", "0x2000 of dw7"),
    Damage("signal", Change(|packet| packet[1] = 0xC3F1 << 12 | 0x514), "P16", "of dw1"),
    Damage("signal", Add(3, 2), "P17", "4-aligned"),
    Damage("wait", Change(|packet| packet[4] = 1 << 31), "P19?", "sign"),
    Damage("signal flags", Flip(0, UNCACHED), "P20?", "cached memory"),
    Damage("call", Flip(3, 1 << 23), "P22", "valid bit"),
    Damage("call", Add(3, -1), "P22", "runs past"),
]};

fn launch(session: &Session) -> Step {
    // 512 waves on each of six engines, with 64 bytes a lane (P10). No buffer follows it.
    const SCRATCH: u64 = 0x1000_0000;
    const WAVES: u32 = 512;
    let scratch_bytes = session.word("scratch bytes", 6 * WAVES * 32 * 64).into();
    session.map(session.alloc_at(0, SCRATCH, scratch_bytes, VRAM, 0).unwrap().0, 0).unwrap();

    let code = session.buffer(8192, session.word("code flags", GTT));
    code.set(0, &session.part("code", [LOAD, &[ADD], SPILL, STORE, &[END]].concat()));
    let [data, commands] = [4096; 2].map(|size| session.buffer(size, GTT));
    let cell = session.buffer(4096, session.word("signal flags", GTT));
    data.set(0, &arguments(data.address + 1024, data.address + 2048, 5));
    let mut packets = vec![
        session.part("wait", wait(AT_LEAST, cell.address, 0)),
        session.part("acquire", acquire(0xC3F1)),
    ];
    packets.extend(registers(code.address).map(|(name, packet)| session.part(name, packet)));
    let scratch_size = |waves: u32, units: u32| set_registers(0x218, &[units << 12 | waves]);
    packets.extend([
        session.part("scratch enable", set_registers(0x213, &[RESOURCES[1] | 1])),
        session.part("scratch base", set_registers(0x210, &[lo(SCRATCH >> 8), 0])),
        session.part("scratch size", scratch_size(WAVES, 8)),
        session.part("user data", user_data(data.address)),
        session.part("dispatch", dispatch(2)),
        session.part("before a new stride", PARTIAL_FLUSH),
        scratch_size(WAVES / 2, 16),
        dispatch(2),
        session.part("signal", release(cell.address, 1)),
    ]);
    let packets = packets.concat();
    commands.set(0, &packets);
    let call = session.part("call", indirect(commands.address, packets.len()));
    session.run(&session.queue(COMPUTE), &[call])?;
    assert_eq!([1024, 1276, 1280].map(|offset| data.get(offset)), [5, 5, 0]);
    Ok(())
}
