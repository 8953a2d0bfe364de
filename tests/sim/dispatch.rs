//! Dispatches: their registers, and how their endings reach the client.

use crate::client::packets::*;
use crate::client::*;

/// With i = 32 * s3 + v0, stores i + s2 in dword i of the buffer at s[0:1].
const STORE: &[u32] = &[
    0xD646_0000, // v_lshl_add_u32 v0, s3, 5, v0
    0x0401_0A03,
    0x3002_0082, // v_lshlrev_b32 v1, 2, v0
    0x4A00_0002, // v_add_nc_u32 v0, s2, v0
    0xDC6A_0000, // global_store_b32 v1, v0, s[0:1]
    0x0000_0001,
    END,
];
const END: u32 = 0xBFB0_0000;
/// s_branch to itself.
pub const ENDLESS: &[u32] = &[0xBFA0_FFFF];
/// What LLVM makes of a trap (E12).
const TRAP: &[u32] = &[
    0xBF90_0002, // s_trap 2
    0xBE80_4C80, // s_sendmsg_rtn_b32 s0, sendmsg(MSG_RTN_GET_DOORBELL)
    0xBF89_FC07, // s_waitcnt lgkmcnt(0)
    0xBE80_128A, // s_bitset1_b32 s0, 10
    0xBEFD_0000, // s_mov_b32 m0, s0
    0xBFB6_0001, // s_sendmsg sendmsg(MSG_INTERRUPT)
    0xBF82_0005, // s_sethalt 5
    0xBFA0_FFFE, // s_branch -2
];

const RSRC1: u32 = 0x212;
const RSRC2: u32 = 0x213;
const USER_DATA: u32 = 0x240;
const PRIV: u32 = 1 << 20;
/// Three user SGPRs, then the work-group's id; and TRAP_PRESENT.
const SGPRS: u32 = 3 << 1 | 1 << 7 | 1 << 6;

pub struct Bench {
    pub client: Client,
    pub queue: Queue,
    code: Buffer,
    out: Buffer,
}

impl Bench {
    pub fn new(spec: &str, kernel: &[u32]) -> Bench {
        let client = Client::ready(spec);
        let (code, out) = (client.buffer(8192, GTT), client.buffer(4096, GTT));
        code.set(0, kernel);
        Bench { queue: client.queue(COMPUTE), client, code, out }
    }

    /// Writes every register but `skipped`.
    fn registers_without(&self, skipped: u32) -> Vec<u32> {
        let (entry, out) = (self.code.address >> 8, self.out.address);
        let runs: [(u32, &[u32]); 8] = [
            (0x204, &[0, 0, 0, 32, 1, 1]),
            (0x20C, &[lo(entry), hi(entry)]),
            (RSRC1, &[PRIV, SGPRS]),
            (0x215, &[0]),
            (0x218, &[0]),
            (0x21B, &[0, 0, 0]),
            (0x228, &[0]),
            (USER_DATA, &[lo(out), hi(out), 100]),
        ];
        let each = runs.into_iter().flat_map(|(first, values)| (first..).zip(values));
        let kept = each.filter(|(register, _)| *register != skipped);
        kept.flat_map(|(register, &value)| set_registers(register, &[value])).collect()
    }

    /// A dispatch of two groups, after these changes to the registers.
    pub fn launch(&self, changes: &[u32]) -> Vec<u32> {
        [&self.registers_without(0), changes, &grid(2, 0x8005)].concat()
    }

    fn outputs(&self) -> Vec<u32> {
        (0..128).map(|index| self.out.get(4 * index)).filter(|&value| value != 0).collect()
    }
}

fn grid(x: u32, initiator: u32) -> Vec<u32> {
    [pm4(0x15, &[x, 1, 1, initiator]), PARTIAL_FLUSH.into()].concat()
}

/// tinygrad's instruction tests, which pass on cards, rely on it.
#[test]
fn a_wave_starts_with_scc_clear() {
    const SELECT: u32 = 0x9802_8082; // s_cselect_b32 s2, 2, 0
    const SET_SCC: u32 = 0xBF06_8080; // s_cmp_eq_u32 0, 0
    let bench = Bench::new("", &[&[SELECT, SET_SCC], STORE].concat());
    for _ in 0..2 {
        bench.queue.run(&bench.launch(&[]));
        assert_eq!(bench.outputs(), Vec::from_iter(1..64));
    }
}

#[test]
fn a_kernel_runs_and_registers_persist() {
    let bench = Bench::new("", STORE);
    bench.queue.run(&bench.launch(&[]));
    assert_eq!(bench.outputs(), Vec::from_iter(100..164));
    bench.queue.run(&[set_registers(USER_DATA + 2, &[500]), grid(3, 0x8005)].concat());
    assert_eq!(bench.outputs(), Vec::from_iter(500..596));
    assert_eq!(bench.client.machine.counters().dispatches, 2);
    bench.client.expect(&[]);
}

#[test]
fn the_initiator_shapes_the_grid() {
    let cases = [
        (vec![], grid(40, 0x8025), 100..140),
        (set_registers(0x207, &[5 << 16 | 32]), grid(2, 0x8007), 100..137),
        (set_registers(0x204, &[1]), grid(3, 0x8001), 132..196),
        (set_registers(0x207, &[64]), grid(1, 0x5), 100..164),
    ];
    for (changes, grid, expected) in cases {
        let bench = Bench::new("", STORE);
        bench.queue.run(&[bench.registers_without(0), changes, grid].concat());
        assert_eq!(bench.outputs(), Vec::from_iter(expected));
        bench.client.expect(&[]);
    }
}

#[test]
fn an_unwritten_register_is_named() {
    for (register, rule, name) in [
        (0x208, "P3", "NUM_THREAD_Y"),
        (0x20D, "P3", "PGM_HI"),
        (0x228, "P3?", "PGM_RSRC3"),
        (0x242, "P6", "USER_DATA_2"),
        (0x215, "P3?", "RESOURCE_LIMITS"),
    ] {
        let bench = Bench::new("", STORE);
        bench.queue.start(&[bench.registers_without(register), grid(1, 0x8005)].concat());
        assert!(bench.client.expect_soon(&[rule]).ends_with(name));
    }
}

#[test]
fn a_bad_launch_is_named() {
    let scratch = |tmpring| {
        let registers = [(RSRC2, SGPRS | 1), (0x210, 0x1000), (0x211, 0), (0x218, tmpring)];
        registers.map(|(register, value)| set_registers(register, &[value])).concat()
    };
    for (rule, changes) in [
        ("P4?", set_registers(RSRC1, &[0])),
        ("P5", set_registers(RSRC2, &[SGPRS | 129 << 15])),
        ("P7", set_registers(RSRC2, &[SGPRS & !(31 << 1) | 17 << 1])),
        ("P9", grid(1, 0x8004)),
        ("P9?", grid(0, 0x8005)),
        ("P10", scratch(0x1_0000)),
        ("P11", set_registers(RSRC2, &[SGPRS | 1])),
        ("P11", scratch(0x1_0200)),
        ("L17", set_registers(0x207, &[1025])),
    ] {
        let bench = Bench::new("", STORE);
        bench.queue.start(&bench.launch(&changes));
        bench.client.expect_soon(&[rule]);
    }
}

#[test]
fn the_scratch_stride_changes_only_between_waves() {
    let bench = Bench::new("", &[END]);
    let scratch = bench.client.buffer(24 << 20, VRAM);
    let base = scratch.address >> 8;
    let changes = [set_registers(RSRC2, &[SGPRS | 1]), set_registers(0x210, &[lo(base), hi(base)])];
    let with_stride = |units: u32| {
        [set_registers(0x218, &[units << 12 | 512]), pm4(0x15, &[1, 1, 1, 0x8005])].concat()
    };
    bench.queue.run(&[bench.registers_without(0), changes.concat(), with_stride(16)].concat());
    bench
        .queue
        .run(&[with_stride(32), PARTIAL_FLUSH.into(), with_stride(16), with_stride(16)].concat());
    bench.client.expect(&[]);
    bench.queue.run(&[with_stride(16), with_stride(32)].concat());
    bench.client.expect(&["P12"]);
}

#[test]
fn new_code_runs_after_an_invalidate_from_any_queue() {
    let bench = Bench::new("", &[END]);
    bench.queue.run(&bench.launch(&[]));
    bench.code.set(0, STORE);
    bench.client.queue(COMPUTE).run(&acquire(0xC3F1));
    bench.queue.run(&grid(1, 0x8005));
    assert_eq!(bench.outputs(), Vec::from_iter(100..132));
}

#[test]
fn waves_reach_a_userptr_while_it_has_pages() {
    let bench = Bench::new("", STORE);
    let host = Pages::anonymous(8192, READ_WRITE);
    let user = bench.client.import(&host).address + 4000;
    bench.queue.run(&bench.launch(&set_registers(USER_DATA, &[lo(user), hi(user)])));
    assert!((0..64).all(|index| host.get(4000 + 4 * u64::from(index)) == 100 + index));
    host.revoke();
    bench.queue.start(&grid(1, 0x8005));
    bench.client.await_event(bench.client.memory_event);
    bench.client.expect(&["K36"]);
}

#[test]
fn a_missing_wait_is_reported_and_the_kernel_runs_on() {
    const LOAD: [u32; 2] = [0xF400_0080, 0xF800_0000]; // s_load_b32 s2, s[0:1], 0
    const WAIT: u32 = 0xBF89_FC07; // s_waitcnt lgkmcnt(0)
    let bench = Bench::new("", &[&LOAD[..], &[WAIT], STORE].concat());
    bench.queue.run(&bench.launch(&[]));
    bench.client.expect(&[]);

    let bench = Bench::new("", &[&LOAD, STORE].concat());
    bench.queue.run(&bench.launch(&[]));
    assert!(bench.client.expect_soon(&["W1"]).contains("s2 is read before lgkmcnt(0)"));
    assert_eq!(bench.outputs(), Vec::from_iter(1..64));
}

#[test]
fn a_wave_faults_with_its_place() {
    let bench = Bench::new("", STORE);
    bench.queue.start(&bench.launch(&set_registers(USER_DATA, &[0x7_0010, 0])));
    assert_eq!(bench.client.await_event(bench.client.memory_event)[..6], [1, 1, 0, 0, 0x7_0000, 0]);
    assert!(bench.client.expect_soon(&["K29"]).contains("global_store_b32"));

    let bench = Bench::new("", STORE);
    let entry = bench.client.buffer(8192, GTT & !EXECUTABLE).address >> 8;
    bench.queue.start(&bench.launch(&set_registers(0x20C, &[lo(entry), hi(entry)])));
    assert_eq!(bench.client.await_event(bench.client.memory_event)[..4], [0; 4]);
    bench.client.expect(&["K22"]);
}

#[test]
fn a_trap_reaches_the_error_cell_and_an_illegal_instruction_does_not() {
    let bench = Bench::new("", TRAP);
    bench.queue.start(&bench.launch(&[]));
    bench.client.await_event(bench.queue.plan.error_event);
    assert_eq!((bench.queue.plan.cells.get64(ERROR_CELL), bench.queue.is_done()), (1, false));
    bench.client.expect(&["E12"]);

    let bench = Bench::new("", &[u32::MAX]);
    bench.queue.start(&bench.launch(&[]));
    bench.client.expect_soon(&["E11"]);
    linger();
    assert_eq!((bench.queue.plan.cells.get64(ERROR_CELL), bench.queue.is_done()), (0, false));
}

#[test]
fn an_endless_kernel_starves_nothing_and_ends_with_its_queue() {
    let bench = Bench::new("", ENDLESS);
    let client = &bench.client;
    bench.queue.start(&bench.launch(&[]));
    eventually(|| client.machine.counters().dispatches == 1);
    for kind in [COMPUTE, SDMA] {
        client.queue(kind).run(&[]);
    }
    drop(client.machine.hold_engines());
    assert_eq!(client.destroy(&bench.queue), Ok(()));
    assert!(!bench.queue.is_done());
    client.expect(&[]);
}

#[test]
fn the_nth_dispatch_can_fault_or_hang() {
    for (spec, rules) in [("fault=2", &["E9"][..]), ("hang=2", &[])] {
        let bench = Bench::new(spec, STORE);
        let client = &bench.client;
        bench.queue.run(&bench.launch(&[]));
        bench.queue.start(&grid(1, 0x8005));
        eventually(|| client.machine.counters().dispatches == 2);
        if spec == "fault=2" {
            client.await_event(client.memory_event);
        } else {
            client.queue(COMPUTE).run(&bench.launch(&[]));
        }
        assert!(!bench.queue.is_done());
        client.expect(rules);
    }
}
