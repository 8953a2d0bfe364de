//! The check of races in LDS and of unwritten LDS.

use super::machine::Pages;
use super::waits::{checked, finding};
use crate::sim::isa::{Dispatch, InstructionSet, Interpreter};

/// What cases/lds.txt promises its cases.
const PROLOGUE: &str = "v_lshlrev_b32 v1, 2, v0; v_xor_b32 v2, 0x1fc, v1; v_mov_b32 v9, 0;
    s_mov_b64 s[16:17], src_shared_base; v_mov_b32 v22, v2; v_mov_b32 v23, s17";

fn found(set: InstructionSet, wave32: bool, source: &str, check_lds: bool) -> Option<String> {
    let translate = |instruction| match (set, instruction) {
        (InstructionSet::Rdna4, "s_barrier") => "s_barrier_signal -1; s_barrier_wait -1",
        (InstructionSet::Rdna4, "s_waitcnt lgkmcnt(0)") => "s_wait_dscnt 0",
        _ => instruction,
    };
    let source = source.split("; ").map(translate).collect::<Vec<_>>().join("; ");
    let pages = Pages::with_code_for(set, &format!("{PROLOGUE}; {source}"));
    // Scratch for four waves.
    let tmpring_size = 16 << 12 | 4;
    let registers =
        Dispatch { instruction_set: set, wave32, check_lds, tmpring_size, ..checked(2, 128) };
    finding(&mut Interpreter::default(), &pages, &registers)
}

#[test]
fn each_case_has_the_finding_that_it_lists_in_both_sets_and_wave_sizes() {
    let lines = include_str!("cases/lds.txt").lines();
    let cases: Vec<_> = lines.filter(|line| line.starts_with(char::is_alphabetic)).collect();
    assert!(cases.len() > 25);
    for (source, expected) in cases.iter().map(|case| case.split_once(" | ").unwrap()) {
        let sets = [InstructionSet::Rdna3, InstructionSet::Rdna4];
        let only_rdna4 = source.contains("s_barrier_signal");
        for (&set, wave32) in
            sets[only_rdna4.into()..].iter().flat_map(|set| [(set, true), (set, false)])
        {
            let text = found(set, wave32, source, true).unwrap_or("fine".into());
            assert!(text.starts_with(expected), "{source}\n{set:?}, wave32 {wave32}: {text}");
            assert_eq!(found(set, wave32, source, false), None, "{source}");
        }
    }
}
