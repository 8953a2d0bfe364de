//! The check for a missing wait.

use super::dispatches::finish;
use super::machine::{CODE, DATA, Pages, dispatch};
use crate::sim::isa::{Cause, Dispatch, InstructionSet, Interpreter};

/// What the files of cases are promised.
const PROLOGUE: &str = "v_mov_b32 v1, 0; v_mov_b32 v20, s0; v_mov_b32 v21, s1;
    s_mov_b64 s[12:13], s[0:1]; s_mov_b32 s14, 64; s_mov_b32 s15, 0x31004000;
    s_mov_b64 s[16:17], src_shared_base; v_mov_b32 v22, s16; v_mov_b32 v23, s17";
const UNWAITED: &str = "v_mov_b32 v1, 0; global_load_b32 v2, v1, s[0:1];
    global_store_b32 v1, v2, s[0:1] offset:4";

pub fn checked(groups: u32, items: u16) -> Dispatch {
    let plain = dispatch(groups, items);
    Dispatch { rsrc2: plain.rsrc2 | 1, check_waits: true, ..plain }
}

pub fn finding(
    interpreter: &mut Interpreter,
    pages: &Pages,
    registers: &Dispatch,
) -> Option<String> {
    interpreter.start(registers, pages).unwrap();
    finish(interpreter, pages).unwrap();
    take_finding(interpreter)
}

fn take_finding(interpreter: &mut Interpreter) -> Option<String> {
    let finding = interpreter.take_finding()?;
    let Cause::Rule { rule, .. } = finding.cause else { panic!("{finding}") };
    Some(format!("{rule}: {finding}"))
}

#[test]
fn each_case_has_the_finding_that_it_lists() {
    check_cases(InstructionSet::Rdna3, include_str!("cases/waits.txt"));
    check_cases(InstructionSet::Rdna4, include_str!("cases/waits_rdna4.txt"));
}

fn check_cases(set: InstructionSet, file: &str) {
    let cases: Vec<_> = file.lines().filter(|line| line.starts_with(char::is_alphabetic)).collect();
    assert!(cases.len() > 30);
    for case in cases {
        let (source, expected) = case.split_once(" | ").unwrap();
        let wave32 = !expected.starts_with("wave64: ");
        let pages = Pages::with_code_for(set, &format!("{PROLOGUE}; {source}"));
        let registers = Dispatch { wave32, instruction_set: set, ..checked(1, 64) };
        let found = finding(&mut Interpreter::default(), &pages, &registers);
        let found = found.as_deref().unwrap_or("fine");
        assert!(found.starts_with(expected.trim_start_matches("wave64: ")), "{case}\n{found}");
    }
}

#[test]
fn a_finding_names_its_place_once_and_the_kernel_runs_on() {
    let (pages, mut interpreter) = (Pages::with_code(UNWAITED), Interpreter::default());
    pages.write(DATA, &[7]);
    assert_eq!(
        finding(&mut interpreter, &pages, &checked(9, 64)).unwrap(),
        "W1: v2 is read before vmcnt(0) waits for the global_load_b32 at pc 0x1004, \
         in the kernel at 0x1000, pc 0x100c (global_store_b32) at offset +0xc, \
         work-group [0, 0, 0], wave 0"
    );
    assert_eq!(interpreter.take_finding(), None);
    assert_eq!(pages.read(DATA, 2), [7, 7]);
    assert!(finding(&mut interpreter, &pages, &checked(1, 1)).is_some());
}

#[test]
fn a_finding_outlasts_a_fault_in_its_slice() {
    let (pages, mut interpreter) = (Pages::with_code(UNWAITED), Interpreter::default());
    // The load is of the last mapped dword, and the store is beyond it.
    let mut registers = checked(1, 1);
    registers.user_data[0] += 0x4000 - 4;
    interpreter.start(&registers, &pages).unwrap();
    let stop = finish(&mut interpreter, &pages).unwrap_err();
    assert!(matches!(stop.cause, Cause::PageFault { .. }), "{stop}");
    assert!(take_finding(&mut interpreter).unwrap().starts_with("W1: v2 is read"));
}

#[test]
fn a_wait_adds_its_register_in_six_bits() {
    // `s_waitcnt_vmcnt s2, 63`, which LLVM refuses to assemble. s2 is the work-group's id.
    const WAIT: u32 = 0xbc82_003f;
    let source = "v_mov_b32 v1, 0; global_load_b32 v2, v1, s[0:1]; s_branch 0; v_mov_b32 v3, v2";
    let pages = Pages::with_code(source);
    pages.write(CODE + 12, &[WAIT]);
    let found = [0, 1, 2].map(|id| {
        let registers = Dispatch { start: [id, 0, 0], ..checked(1, 1) };
        finding(&mut Interpreter::default(), &pages, &registers).is_some()
    });
    assert_eq!(found, [true, false, true]);
}

#[test]
fn nothing_is_found_with_the_check_off() {
    let pages = Pages::with_code(UNWAITED);
    assert_eq!(finding(&mut Interpreter::default(), &pages, &dispatch(1, 1)), None);
}

#[test]
fn a_wave_inherits_no_load_from_the_one_before() {
    let pages = Pages::with_code("v_mov_b32 v1, 0; global_load_b32 v1, v1, s[0:1]");
    assert_eq!(finding(&mut Interpreter::default(), &pages, &checked(9, 64)), None);
}
