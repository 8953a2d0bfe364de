//! The decoder against LLVM, opcode by opcode.

use super::machine::{CODE, DATA, Machine, listing};
use crate::sim::isa::Cause;
use crate::sim::isa::decode::{FIRST_VGPR, Registers, decode};
use crate::sim::isa::instruction::{Instruction, Op};
use crate::sim::isa::waits::each_use;
use crate::sim::isa::wave::{Row, sgpr};
use crate::sim::random::Random;

const DISASSEMBLY: &str = include_str!("disassembly.txt");

/// What may be refused. Everything else that LLVM knows for gfx1100 must be implemented.
const MAY_BE_REFUSED: [&str; 10] = [
    "image_",
    "exp ",
    "lds_param_load",
    "lds_direct_load",
    " gds",
    "_gs_reg_rtn",
    "ds_bvh_stack",
    "s_rfe_b64",
    "s_endpgm_saved",
    "s_subvector_loop",
];

fn decoded(code: &[u32]) -> (Instruction, Registers) {
    decode(&mut |index| Ok(code[index as usize]))
}

/// The numbered registers in LLVM's text.
fn registers_in(text: &str) -> Registers {
    let mut named = Registers::default();
    for operand in text.split([' ', ',', '.']) {
        let Some((file, range)) = operand.split_at_checked(1) else { continue };
        let range = range.trim_matches(['[', ']']);
        let (first, last) = range.split_once(':').unwrap_or((range, range));
        if let ("s" | "v", Ok(first), Ok(last)) = (file, first.parse::<u32>(), last.parse::<u32>())
        {
            // The decoder counts the sums of a matrix product as a wave64 has them.
            let sums = text.starts_with("v_wmma") && matches!(first, 8 | 48);
            let count = if sums { 4 } else { last + 1 - first };
            named.insert(first + if file == "v" { 256 } else { 0 }, count);
        }
    }
    named
}

#[test]
fn every_opcode_of_llvm_is_implemented_or_refused_by_name() {
    assert_eq!(DISASSEMBLY.lines().count(), include_str!("../opcodes.txt").lines().count());
    for (code, text) in listing(DISASSEMBLY) {
        let (instruction, _) = decoded(&code);
        let mnemonic = text.rsplit(":: ").next().unwrap().split(' ').next().unwrap();
        let mnemonic = mnemonic.trim_end_matches("_e32").trim_end_matches("_e64");
        assert_eq!(instruction.name, Some(mnemonic), "{text}");
        let cause = if let Op::Invalid(cause) = instruction.op { Some(*cause) } else { None };
        if MAY_BE_REFUSED.iter().any(|part| text.contains(part)) {
            assert!(matches!(cause, Some(Cause::Refused { .. })), "{text}: {cause:?}");
        } else if matches!(mnemonic, "s_code_end" | "v_illegal") {
            assert!(matches!(cause, Some(Cause::IllegalInstruction { .. })), "{text}: {cause:?}");
        } else {
            assert_eq!(cause, None, "{text}");
        }
    }
}

#[test]
fn every_opcode_has_the_size_and_the_registers_that_llvm_gives_it() {
    let wrong: Vec<_> = listing(DISASSEMBLY)
        .filter(|(code, text)| {
            let (instruction, named) = decoded(code);
            let reads_operands = !matches!(instruction.op, Op::Invalid(_) | Op::Nothing);
            usize::from(instruction.size) != 4 * code.len()
                || (reads_operands && named != registers_in(text))
        })
        .map(|(_, text)| text)
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn the_check_of_waits_sees_the_registers_that_llvm_gives_every_opcode() {
    let wrong: Vec<_> = listing(DISASSEMBLY)
        .filter(|(code, text)| {
            let (op, mut used) = (decoded(code).0.op, Registers::default());
            each_use(&op, text.starts_with("v_wmma"), 0, &mut |operand| {
                if !(sgpr::VCC.into()..FIRST_VGPR).contains(&operand.first) {
                    used.insert(operand.first, operand.count);
                }
            });
            !matches!(op, Op::Invalid(_) | Op::Nothing) && used != registers_in(text)
        })
        .map(|(_, text)| text)
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// Runs every opcode with random bits flipped, on random registers.
#[test]
fn damaged_code_ends_or_stops_but_never_panics() {
    let mut random = Random(1);
    let (mut ended, mut stopped) = (0, 0);
    let value = |random: &mut Random| match random.next() % 8 {
        0 => DATA as u32,
        1 | 2 => 0,
        3 => random.next() as u32 % 1024,
        4 => [u32::MAX, 1 << 31, i32::MAX as u32, 0x7f80_0000][random.next() as usize % 4],
        _ => random.next() as u32,
    };
    for (code, _) in listing(DISASSEMBLY) {
        for round in 0..16 {
            let mut machine = Machine::new("s_endpgm; s_endpgm; s_endpgm", round % 2 == 1);
            let mut code = code.clone();
            for _ in 0..round / 2 {
                let index = random.next() as usize % (32 * code.len());
                code[index / 32] ^= 1 << (index % 32);
            }
            machine.pages.write(CODE, &code);
            machine.wave.mode.0 = random.next() as u32;
            machine.wave.sgprs[..108].fill_with(|| value(&mut random));
            for half in &mut machine.wave.vgprs {
                half[8..52].fill_with(|| Row::from_fn(|_| value(&mut random)));
            }
            *if machine.run().is_ok() { &mut ended } else { &mut stopped } += 1;
        }
    }
    assert!(ended > 5000 && stopped > 5000, "{ended} ended, {stopped} stopped");
}
