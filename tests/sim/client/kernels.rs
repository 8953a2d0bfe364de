//! A kernel that a test can take apart, and the packets that launch it.

use super::packets::{pm4, set_registers};
use super::*;

/// With i = 32 * s2 + v0, each work-item loads dword i of its input.
pub const LOAD: &[u32] = &[
    0xF408_0100, // s_load_b128 s[4:7], s[0:1]
    0xF800_0000,
    0xF400_0200, // s_load_b32 s8, s[0:1], 16
    0xF800_0010,
    0xD646_0000, // v_lshl_add_u32 v0, s2, 5, v0
    0x0401_0A02,
    0x3000_0082, // v_lshlrev_b32 v0, 2, v0
    0xBF89_FC07, // s_waitcnt lgkmcnt(0)
    0xDC52_0000, // global_load_b32 v1, v0, s[6:7]
    0x0106_0000,
    WAIT_FOR_LOADS,
];
/// Where [`LOAD`] has its two waits, and the load between them.
pub const SCALAR_WAIT: usize = 7;
pub const VECTOR_LOAD: usize = 8;
pub const VECTOR_WAIT: usize = 10;

/// v_add_nc_u32 v1, s8, v1
pub const ADD: u32 = 0x4A02_0208;
/// v_subrev_nc_u32 v1, s8, v1
pub const SUBTRACT: u32 = 0x4E02_0208;
/// global_store_b32 v0, v1, s[4:5]
pub const STORE: &[u32] = &[0xDC6A_0000, 0x0004_0100];
/// Passes the value through the 64th byte of scratch.
pub const SPILL: &[u32] = &[0xDC69_003C, 0x007C_0100, 0xDC51_003C, 0x017C_0000, WAIT_FOR_LOADS];
pub const END: u32 = 0xBFB0_0000;
const WAIT_FOR_LOADS: u32 = 0xBF89_03F7;

/// The bytes that a work-group touches in each buffer.
pub const GROUP_BYTES: u64 = 128;

/// Stores its input plus a number.
pub fn add() -> Vec<u32> {
    [LOAD, &[ADD], STORE, &[END]].concat()
}

/// [`add`] for gfx12, where the work-group's id is in ttmp9 (N5).
const ADD_ON_GFX12: &[u32] = &[
    0xF400_4100, // s_load_b128 s[4:7], s[0:1], 0x0
    0xF800_0000,
    0xF400_0200, // s_load_b32 s8, s[0:1], 0x10
    0xF800_0010,
    0xD646_0000, // v_lshl_add_u32 v0, ttmp9, 5, v0
    0x0401_0A75,
    0x3000_0082, // v_lshlrev_b32 v0, 2, v0
    0xBFC7_0000, // s_wait_kmcnt 0x0
    0xEE05_0006, // global_load_b32 v1, v0, s[6:7]
    0x0000_0001,
    0x0000_0000,
    0xBFC0_0000, // s_wait_loadcnt 0x0
    0x4A02_0208, // v_add_nc_u32 v1, s8, v1
    0xEE06_8004, // global_store_b32 v0, v1, s[4:5]
    0x0080_0000,
    0x0000_0000,
    0xBFB0_0000, // s_endpgm
];

fn is_gfx12(client: &Client) -> bool {
    client.gpus[0].chip / 10_000 == 12
}

/// [`add`] for the client's chip.
pub fn add_for(client: &Client) -> Vec<u32> {
    if is_gfx12(client) { ADD_ON_GFX12.into() } else { add() }
}

/// [`registers`] for the client's chip, in one run. gfx12 has neither PRIV nor TRAP_PRESENT (N3).
pub fn registers_for(client: &Client, code: u64) -> Vec<u32> {
    let mut packets = registers(code).map(|(_, packet)| packet).concat();
    if is_gfx12(client) {
        packets.extend(set_registers(0x212, &[0, RESOURCES[1] & !(1 << 6)]));
    }
    packets
}

pub fn arguments(to: u64, from: u64, number: u32) -> [u32; 5] {
    [lo(to), hi(to), lo(from), hi(from), number]
}

/// RSRC1 with PRIV, and RSRC2 with two user SGPRs, TRAP_PRESENT and the work-group's id.
pub const RESOURCES: [u32; 2] = [1 << 20, 2 << 1 | 1 << 6 | 1 << 7];

/// All registers but the user SGPRs, as runs.
pub fn registers(code: u64) -> [(&'static str, Vec<u32>); 7] {
    [
        ("group size", set_registers(0x204, &[0, 0, 0, 32, 1, 1])),
        ("entry", set_registers(0x20C, &[lo(code >> 8), hi(code >> 8)])),
        ("resources", set_registers(0x212, &RESOURCES)),
        ("limits", set_registers(0x215, &[0])),
        ("no scratch", set_registers(0x218, &[0])),
        ("restart", set_registers(0x21B, &[0, 0, 0])),
        ("RSRC3", set_registers(0x228, &[0])),
    ]
}

pub fn user_data(arguments: u64) -> Vec<u32> {
    set_registers(0x240, &[lo(arguments), hi(arguments)])
}

pub fn dispatch(groups: u32) -> Vec<u32> {
    pm4(0x15, &[groups, 1, 1, 0x8005])
}

/// A kernel on the first GPU or the second, with room for the arguments of many launches.
pub struct Program {
    pub code: Buffer,
    pub arguments: Buffer,
    registers: Vec<u32>,
}

impl Program {
    pub fn new(client: &Client, gpu: usize, kernel: &[u32]) -> Program {
        let [code, arguments] = [8192; 2].map(|size| client.buffer_on(gpu, size, GTT));
        code.set(0, kernel);
        Program { registers: registers_for(client, code.address), code, arguments }
    }

    /// Writes the arguments in the `slot`th cache line. No packet orders the dispatch.
    pub fn launch(&self, slot: u64, groups: u32, arguments: [u32; 5]) -> Vec<u32> {
        self.arguments.set(64 * slot, &arguments);
        [self.registers.clone(), user_data(self.arguments.address + 64 * slot), dispatch(groups)]
            .concat()
    }
}
