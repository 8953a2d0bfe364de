//! The decoder against LLVM, opcode by opcode.

use super::machine::{CODE, DATA, Machine, listing};
use crate::sim::isa::Cause;
use crate::sim::isa::InstructionSet::{self, Rdna3, Rdna4, Rdna35};
use crate::sim::isa::decode::decode;
use crate::sim::isa::instruction::{Instruction, Op};
use crate::sim::isa::opcodes;
use crate::sim::isa::operand::{FIRST_VGPR, Registers};
use crate::sim::isa::set::Dialect;
use crate::sim::isa::waits::each_use;
use crate::sim::isa::wave::{Row, sgpr};
use crate::sim::random::Random;

const RDNA3: &str = include_str!("disassembly/rdna3.txt");
const RDNA35: &str = include_str!("disassembly/rdna35.txt");
const RDNA4: &str = include_str!("disassembly/rdna4.txt");

/// What may be refused. Everything else that LLVM knows must be implemented.
const MAY_BE_REFUSED: [&str; 14] = [
    "image_",
    "exp ",
    "export ",
    "ds_param_load",
    "ds_direct_load",
    " gds",
    "_gs_reg_rtn",
    "ds_bvh_stack",
    "s_rfe_b64",
    "s_endpgm_saved",
    "s_subvector_loop",
    "s_barrier_init",
    "s_barrier_join",
    "s_barrier_leave",
];

/// One instruction of each opcode of each set: its machine code and LLVM's text for it.
fn every_opcode() -> impl Iterator<Item = (InstructionSet, Vec<u32>, &'static str)> {
    let files = [(Rdna3, RDNA3), (Rdna35, RDNA3), (Rdna35, RDNA35), (Rdna4, RDNA4)];
    files
        .into_iter()
        .flat_map(|(set, file)| listing(file).map(move |(code, text)| (set, code, text)))
}

fn decoded(set: InstructionSet, code: &[u32]) -> (Instruction, Registers) {
    decode(Dialect { set, wave64: false }, &mut |index| Ok(code[index as usize]))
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
            named.insert(first + if file == "v" { 256 } else { 0 }, last + 1 - first);
        }
    }
    named
}

#[test]
fn every_opcode_of_llvm_is_implemented_or_refused_by_name() {
    for set in [Rdna3, Rdna35, Rdna4] {
        let listed = opcodes::listings(set).iter().flat_map(|file| file.lines().skip(1));
        assert_eq!(every_opcode().filter(|opcode| opcode.0 == set).count(), listed.count());
    }
    for (set, code, text) in every_opcode() {
        let (instruction, _) = decoded(set, &code);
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
    let wrong: Vec<_> = every_opcode()
        .filter(|(set, code, text)| {
            let (instruction, named) = decoded(*set, code);
            let reads_operands = !matches!(instruction.op, Op::Invalid(_) | Op::Nothing);
            usize::from(instruction.size) != 4 * code.len()
                || (reads_operands && named != registers_in(text))
        })
        .map(|(set, _, text)| (set, text))
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn the_check_of_waits_sees_the_registers_that_llvm_gives_every_opcode() {
    let wrong: Vec<_> = every_opcode()
        .filter(|(set, code, text)| {
            let (op, mut used) = (decoded(*set, code).0.op, Registers::default());
            let whole_block = if text.contains("_block") { u32::MAX } else { 0 };
            each_use(&op, false, whole_block, &mut |operand| {
                if !(sgpr::VCC.into()..FIRST_VGPR).contains(&operand.first) {
                    used.insert(operand.first, operand.count);
                }
            });
            !matches!(op, Op::Invalid(_) | Op::Nothing) && used != registers_in(text)
        })
        .map(|(set, _, text)| (set, text))
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_chip_has_no_opcode_of_a_later_one() {
    for (code, text) in listing(RDNA35) {
        let Op::Invalid(cause) = decoded(Rdna3, &code).0.op else { panic!("{text}") };
        assert!(matches!(*cause, Cause::IllegalInstruction { .. }), "{text}: {cause:?}");
    }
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
    // RDNA3.5 has all of RDNA3.
    for (set, code, _) in every_opcode().filter(|opcode| opcode.0 != Rdna3) {
        for round in 0..16 {
            let mut machine =
                Machine::new(set, "s_endpgm; s_endpgm; s_endpgm; s_endpgm", round % 2 == 1);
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
