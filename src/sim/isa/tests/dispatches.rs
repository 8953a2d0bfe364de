//! Whole dispatches, through the interface that the command processor uses.

use std::time::{Duration, Instant};

use super::machine::{CLOCK, CODE, DATA, Pages, assemble, dispatch};
use crate::sim::isa::stop::Site;
use crate::sim::isa::{
    Access, Cause, Dispatch, GroupSize, InstructionSet, Interpreter, PageFault, Progress, Stop,
};

fn slice(interpreter: &mut Interpreter, pages: &Pages) -> Result<Progress, Box<Stop>> {
    interpreter.run(pages, &|| CLOCK)
}

pub fn finish(interpreter: &mut Interpreter, pages: &Pages) -> Result<(), Box<Stop>> {
    let deadline = Instant::now() + Duration::from_secs(60);
    while slice(interpreter, pages)? != Progress::Finished {
        assert!(Instant::now() < deadline, "the dispatch does not end");
    }
    Ok(())
}

fn run(source: &str, registers: &Dispatch) -> Result<Pages, Box<Stop>> {
    let (pages, mut interpreter) =
        (Pages::with_code_for(registers.instruction_set, source), Interpreter::default());
    interpreter.start(registers, &pages)?;
    finish(&mut interpreter, &pages)?;
    Ok(pages)
}

fn broken_rule(source: &str, registers: &Dispatch) -> &'static str {
    match run(source, registers).err().map(|stop| stop.cause) {
        Some(Cause::Rule { rule, .. }) => rule,
        other => panic!("no rule was broken: {other:?}"),
    }
}

#[test]
fn every_item_of_a_grid_with_partial_groups_runs_once_with_its_ids() {
    // Takes a ticket, and stores the ids of the item and of its group there.
    let source = "v_mov_b32 v1, 0; v_mov_b32 v2, 16;
        global_atomic_add_u32 v1, v1, v2, s[0:1] glc;
        v_mov_b32 v4, v0; v_mov_b32 v5, s2; v_mov_b32 v6, s3; v_mov_b32 v7, s4;
        global_store_b128 v1, v[4:7], s[0:1] offset:16";
    let group_size = [(7, 3), (3, 0), (4, 1)].map(|(full, partial)| GroupSize { full, partial });
    let mut expected = Vec::new();
    for (x, y, z) in (0..10 * 6 * 9).map(|i| (i % 10, i / 10 % 6, i / 60)) {
        expected.push([x % 7 + ((y % 3) << 10) + ((z % 4) << 20), 5 + x / 7, y / 3, 9 + z / 4]);
    }
    expected.sort();
    for wave32 in [true, false] {
        let (start, groups) = ([5, 0, 9], [2, 2, 3]);
        let registers = Dispatch { group_size, start, groups, wave32, ..dispatch(0, 0) };
        let pages = run(source, &registers).unwrap();
        assert_eq!(pages.read(DATA, 1), [16 * expected.len() as u32]);
        let mut found = pages.read(DATA + 16, 4 * expected.len()).as_chunks().0.to_vec();
        found.sort();
        assert_eq!(found, expected);
    }
}

#[test]
fn system_sgprs_follow_the_declared_user_count() {
    let source = "v_dual_mov_b32 v1, 0 :: v_dual_mov_b32 v2, s15; v_mov_b32 v3, s16;
        global_store_b64 v1, v[2:3], s[0:1]";
    let only_y_and_size = 1 << 8 | 1 << 10 | 15 << 1;
    let registers = Dispatch { rsrc2: only_y_and_size, start: [1, 2, 3], ..dispatch(1, 96) };
    assert_eq!(run(source, &registers).unwrap().read(DATA, 2), [2, 2 << 20 | 3]);
}

fn on_rdna4(registers: Dispatch) -> Dispatch {
    Dispatch { instruction_set: InstructionSet::Rdna4, ..registers }
}

#[test]
fn rdna4_has_the_ids_in_the_trap_registers() {
    let source = "v_mov_b32 v1, 0; v_mov_b32 v4, ttmp9; v_mov_b32 v5, ttmp7; v_mov_b32 v6, ttmp8;
        v_mov_b32 v7, s2; global_store_b128 v1, v[4:7], s[0:1]";
    let stored = |enabled: u32| {
        let rsrc2 = enabled << 7 | 2 << 1;
        let registers = Dispatch { rsrc2, start: [70_000, 2, 3], ..dispatch(1, 96) };
        run(source, &on_rdna4(registers)).unwrap().read(DATA, 4)
    };
    assert_eq!(stored(0b1111), [70_000, 3 << 16 | 2, 1 << 30 | 2 << 25, 3]);
    assert_eq!(stored(0b0011), [70_000, 2, 1 << 30 | 2 << 25, 0]);
    assert_eq!(stored(0b0000), [70_000, 0, 2 << 25, 0]);
}

#[test]
fn flat_apertures_come_from_the_dispatch() {
    let source = "s_mov_b64 s[4:5], src_shared_base; s_mov_b64 s[6:7], src_private_limit;
        v_mov_b32 v1, 0; v_mov_b32 v4, s4; v_mov_b32 v5, s5; v_mov_b32 v6, s6; v_mov_b32 v7, s7;
        global_store_b128 v1, v[4:7], s[0:1]";
    let pages = run(source, &dispatch(1, 1)).unwrap();
    assert_eq!(pages.read(DATA, 4), [0, 0x1_0000, u32::MAX, 0x2_0000]);
}

#[test]
fn a_barrier_holds_waves_until_the_others_arrive_or_end() {
    // The third wave leaves at once; the first two exchange their ids through LDS.
    let source = "v_cmp_gt_u32 vcc_lo, 64, v0; s_cbranch_vccnz 1; s_endpgm;
        v_lshlrev_b32 v1, 2, v0; ds_store_b32 v1, v0; s_barrier;
        v_xor_b32 v2, 0xfc, v1; ds_load_b32 v2, v2; global_store_b32 v1, v2, s[0:1]";
    let reversed: Vec<u32> = (0..64).rev().collect();
    assert_eq!(run(source, &dispatch(1, 96)).unwrap().read(DATA, 64), reversed);
}

#[test]
fn a_split_barrier_holds_a_wave_at_its_wait_until_the_others_have_signalled() {
    // As above, but twice, so that each wave gets its own ids back.
    let source = "v_cmp_gt_u32 vcc_lo, 64, v0; s_cbranch_vccnz 1; s_endpgm;
        v_lshlrev_b32 v1, 2, v0; ds_store_b32 v1, v0; s_barrier_signal -1;
        v_xor_b32 v2, 0xfc, v1; s_barrier_wait -1; ds_load_b32 v3, v2;
        ds_store_b32 v1, v3 offset:256; s_barrier_signal -1; s_barrier_wait -1;
        ds_load_b32 v3, v2 offset:256; global_store_b32 v1, v3, s[0:1]";
    let pages = run(source, &on_rdna4(dispatch(1, 96))).unwrap();
    assert_eq!(pages.read(DATA, 64), (0..64).collect::<Vec<_>>());
}

#[test]
fn a_signal_does_not_wait_and_tells_who_was_first() {
    let source = "s_barrier_signal_isfirst -1; s_get_barrier_state s4, -1; s_barrier_wait -1;
        v_mov_b32 v2, src_scc; v_mov_b32 v3, s4; v_lshrrev_b32 v1, 5, v0; v_lshlrev_b32 v1, 3, v1;
        global_store_b64 v1, v[2:3], s[0:1]";
    let pages = run(source, &on_rdna4(dispatch(1, 96))).unwrap();
    assert_eq!(pages.read(DATA, 6), [1, 0x1_0031, 0, 0x2_0031, 0, 0x31]);
}

#[test]
fn a_wait_at_a_barrier_that_nobody_signals_is_named() {
    assert_eq!(broken_rule("s_barrier_wait -1", &on_rdna4(dispatch(1, 64))), "N16");
    assert!(run("s_barrier_wait -1", &on_rdna4(dispatch(1, 32))).is_ok());
}

#[test]
fn rdna4_has_wider_fields_for_the_prefetch_and_the_scratch_of_a_wave() {
    let prefetch = Dispatch { rsrc3: 64 << 4, ..dispatch(1, 1) };
    let scratch = Dispatch { rsrc2: 1, tmpring_size: 1 << 27 | 32 << 12 | 2, ..dispatch(1, 1) };
    for (rule, registers) in [("L10", prefetch), ("P11", scratch)] {
        assert!(run("s_endpgm", &registers).is_ok());
        assert_eq!(broken_rule("s_endpgm", &on_rdna4(registers)), rule);
    }
}

#[test]
fn waves_and_groups_that_wait_for_later_ones_finish() {
    // Each wave counts itself, then spins until all 80 have.
    let source = "s_mov_b32 exec_lo, 1; v_mov_b32 v1, 0; v_mov_b32 v2, 1;
        global_atomic_add_u32 v1, v2, s[0:1];
        global_load_b32 v3, v1, s[0:1] glc; v_cmp_ne_u32 vcc_lo, 80, v3; s_cbranch_vccnz -5";
    assert_eq!(run(source, &dispatch(40, 64)).unwrap().read(DATA, 1), [80]);
}

#[test]
fn a_long_dispatch_loses_no_group_and_no_atomic() {
    let source = "v_mov_b32 v1, 0; v_mov_b32 v2, 1; global_atomic_add_u32 v1, v2, s[0:1]";
    let (pages, mut interpreter) = (Pages::with_code(source), Interpreter::default());
    interpreter.start(&dispatch(50_000, 33), &pages).unwrap();
    assert_eq!(slice(&mut interpreter, &pages), Ok(Progress::Running));
    finish(&mut interpreter, &pages).unwrap();
    assert_eq!(pages.read(DATA, 1), [50_000 * 33]);
    assert_eq!(interpreter.instructions(), 50_000 * 2 * 4);
}

#[test]
fn resident_waves_never_share_scratch() {
    // Keeps the group's id in scratch over many turns, and counts the lanes that get it back.
    let source = "v_mov_b32 v1, s2; scratch_store_b32 off, v1, off offset:8; s_movk_i32 s8, 20000;
        s_sub_u32 s8, s8, 1; s_cbranch_scc0 -2;
        scratch_load_b32 v3, off, off offset:8; v_cmpx_eq_u32 s2, v3;
        v_mov_b32 v1, 0; v_mov_b32 v2, 1; global_atomic_add_u32 v1, v2, s[0:1]";
    let mut registers = dispatch(24, 32);
    registers.rsrc2 |= 1;
    assert_eq!(run(source, &registers).unwrap().read(DATA, 1), [24 * 32]);
}

#[test]
fn an_endless_kernel_yields_and_can_be_given_up() {
    let (pages, mut interpreter) = (Pages::with_code("s_branch -1"), Interpreter::default());
    interpreter.start(&dispatch(1000, 64), &pages).unwrap();
    for _ in 0..5 {
        assert_eq!(slice(&mut interpreter, &pages), Ok(Progress::Running));
    }
    interpreter.start(&dispatch(0, 64), &pages).unwrap();
    assert_eq!(slice(&mut interpreter, &pages), Ok(Progress::Finished));
}

#[test]
fn changed_code_runs_only_after_an_invalidate() {
    let old = "v_mov_b32 v2, 1; global_store_b32 v0, v2, s[0:1]";
    let (pages, mut interpreter) = (Pages::with_code(old), Interpreter::default());
    let result = |interpreter: &mut Interpreter| {
        interpreter.start(&dispatch(1, 1), &pages).unwrap();
        finish(interpreter, &pages).unwrap();
        pages.read(DATA, 1)[0]
    };
    assert_eq!(result(&mut interpreter), 1);
    pages.write(CODE, &assemble(InstructionSet::Rdna3, "v_mov_b32 v2, 16")[..1]);
    assert_eq!(result(&mut interpreter), 1);
    interpreter.invalidate_code();
    assert_eq!(result(&mut interpreter), 16);
}

#[test]
fn a_page_fault_names_its_place() {
    // The data ends at 0x4000, which item 100 is the first to reach.
    let source = "v_mul_u32_u24 v1, 164, v0; global_store_b32 v1, v0, s[0:1]";
    let registers = Dispatch { wave32: false, start: [3, 4, 5], ..dispatch(1, 128) };
    let stop = *run(source, &registers).err().unwrap();
    let instruction = Some("global_store_b32");
    let site = Site { pc: CODE + 8, instruction, group: [3, 4, 5], wave: 1, lane: Some(36) };
    let (address, access, fault) = (DATA + 16400, Access::Write, PageFault::NotPresent);
    let cause = Cause::PageFault { address, access, fault };
    assert_eq!(stop, Stop { kernel: CODE, site: Some(site), cause });
    assert_eq!(
        stop.to_string(),
        "page fault (NotPresent) on Write of 0x14010, in the kernel at 0x1000, \
         pc 0x1008 (global_store_b32) at offset +0x8, work-group [3, 4, 5], wave 1, lane 36"
    );
}

#[test]
fn the_trap_sequence_aborts_with_the_doorbell_id() {
    let source = "s_trap 2; s_sendmsg_rtn_b32 s0, sendmsg(MSG_RTN_GET_DOORBELL);
        s_mov_b32 ttmp2, m0; s_and_b32 s0, s0, 0x3ff; s_bitset1_b32 s0, 10; s_mov_b32 m0, s0;
        s_sendmsg sendmsg(MSG_INTERRUPT); s_mov_b32 m0, ttmp2; s_sethalt 5; s_branch -2";
    let stop = run(source, &dispatch(1, 1)).err().unwrap();
    assert_eq!(stop.cause, Cause::Abort { message: 0x405 });
}

#[test]
fn other_interrupts_are_delivered_and_the_kernel_goes_on() {
    let pages = Pages::with_code("s_mov_b32 m0, s2; s_sendmsg sendmsg(MSG_INTERRUPT)");
    let mut interpreter = Interpreter::default();
    interpreter.start(&Dispatch { start: [7, 0, 0], ..dispatch(1, 64) }, &pages).unwrap();
    let progress = [(); 3].map(|()| slice(&mut interpreter, &pages).unwrap());
    assert_eq!(progress, [Progress::Interrupt(7), Progress::Interrupt(7), Progress::Finished]);
}

#[test]
fn registers_that_the_hardware_would_misread_break_a_rule() {
    let good = dispatch(1, 64);
    let with_scratch = Dispatch { rsrc2: good.rsrc2 | 1, ..good.clone() };
    let store = "scratch_store_b32 off, v1, off offset:8";
    assert!(run(store, &with_scratch).is_ok());
    for (rule, registers) in [
        ("L17", dispatch(1, 0)),
        ("L17", dispatch(1, 1025)),
        ("L10", Dispatch { rsrc3: 33 << 4, ..good.clone() }),
        ("P5", Dispatch { rsrc2: 129 << 15, ..good.clone() }),
        ("P7", Dispatch { rsrc2: 17 << 1, ..good.clone() }),
        ("P10", good.clone()),
        ("P10", Dispatch { tmpring_size: 32 << 12 | 1, ..with_scratch.clone() }),
        ("P10", Dispatch { tmpring_size: 1 << 12 | 2, ..with_scratch.clone() }),
        ("P11", Dispatch { shader_engines: 2, ..with_scratch.clone() }),
    ] {
        assert_eq!(broken_rule(store, &registers), rule, "{registers:?}");
    }
    let one_block = Dispatch { rsrc1: 0, ..good.clone() };
    assert!(run("v_mov_b32 v23, 0", &one_block).is_ok());
    assert_eq!(broken_rule("v_mov_b32 v24, 0", &one_block), "P3");
    let dual = "v_dual_mov_b32 v1, 0 :: v_dual_mov_b32 v2, s15";
    assert_eq!(broken_rule(dual, &Dispatch { wave32: false, ..good }), "P9");
}
