//! Runs the cases in cases/*.txt, each a line of `code | inputs | expected`.
//!
//! Inputs and expectations are `place=values`, and a line that starts with `|` continues a case.
//!
//! - Places: `v3`, `v[2:3]`, `s3`, `s[2:3]`, `vcc`, `exec`, `m0`, `scc`, `mode`, `[address]` and
//!   `lds[address]`. `v3@17` starts at lane 17.
//! - Values: integers, `1.5` (f32), `1.5h` (f16), `1.5d` (f64), and `high:low` for two halves.
//!   `a,b,c` fills successive lanes or dwords. One value fills all lanes, and `a+b` does so with
//!   a step of `b`.
//! - `wave64` among the inputs sets the wave's size. `!text` expects an error that says so.
//! - A case runs on RDNA3 and on RDNA4, unless its inputs name the instruction sets: `rdna3`,
//!   `rdna35` or `rdna4`.

use half::f16;

use super::machine::Machine;
use crate::sim::bits::ones;
use crate::sim::isa::InstructionSet::{self, Rdna3, Rdna4, Rdna35};
use crate::sim::isa::wave::{LANES, sgpr};

fn number(text: &str) -> u64 {
    if let Some((high, low)) = text.split_once(':') {
        return (number(high) & 0xffff) << 16 | number(low) & 0xffff;
    }
    if let Some(hex) = text.strip_prefix("0x") {
        return u64::from_str_radix(hex, 16).unwrap();
    }
    if let Ok(integer) = text.parse::<i64>() {
        return integer as u64;
    }
    match text.split_at(text.len() - 1) {
        (float, "h") => f16::from_f32(float.parse().unwrap()).to_bits().into(),
        (float, "d") => float.parse::<f64>().unwrap().to_bits(),
        _ => text.parse::<f32>().expect(text).to_bits().into(),
    }
}

#[derive(Clone, Copy, Debug)]
enum Place {
    Vgpr { first: u8, dwords: u8, lane: usize },
    Sgpr { first: u8, wide: bool },
    Mode,
    Memory(u64),
    Lds(usize),
}

impl Place {
    /// The place that is `index` lanes or dwords after the one that `text` names.
    fn parse(text: &str, index: usize, wave64: bool) -> Self {
        let (name, lane) = text.split_once('@').unwrap_or((text, "0"));
        let inner = name.trim_start_matches(char::is_alphabetic).trim_matches(['[', ']']);
        let first = || number(inner.split(':').next().unwrap());
        let wide = inner.contains(':');
        match (name, &name[..1]) {
            ("vcc", _) => Self::Sgpr { first: sgpr::VCC, wide: wave64 },
            ("exec", _) => Self::Sgpr { first: sgpr::EXEC, wide: wave64 },
            ("m0", _) => Self::Sgpr { first: sgpr::M0, wide: false },
            ("scc", _) => Self::Sgpr { first: sgpr::SCC, wide: false },
            ("mode", _) => Self::Mode,
            (_, "s") => Self::Sgpr { first: first() as u8 + index as u8, wide },
            (_, "[") => Self::Memory(first() + 4 * index as u64),
            (_, "l") => Self::Lds(first() as usize + 4 * index),
            _ => {
                let lane = number(lane) as usize + index;
                Self::Vgpr { first: first() as u8, dwords: 1 + u8::from(wide), lane }
            }
        }
    }

    fn bits(self) -> u32 {
        let wide = matches!(self, Self::Vgpr { dwords: 2, .. } | Self::Sgpr { wide: true, .. });
        if wide { 64 } else { 32 }
    }

    fn set(self, machine: &mut Machine, value: u64) {
        match self {
            Self::Vgpr { first, dwords, lane } => machine.set(first, dwords, lane, value),
            Self::Sgpr { first, wide } => machine.wave.set_sgpr(first, value, wide),
            Self::Mode => machine.wave.mode.0 = value as u32,
            Self::Memory(address) => machine.pages.write(address, &[value as u32]),
            Self::Lds(at) => {
                machine.shared.lds[at..at + 4].copy_from_slice(&value.to_le_bytes()[..4])
            }
        }
    }

    fn get(self, machine: &Machine) -> u64 {
        match self {
            Self::Vgpr { first, dwords, lane } => machine.get(first, dwords, lane),
            Self::Sgpr { first, .. } => machine.wave.sgpr_pair(first) & ones(self.bits()),
            Self::Mode => machine.wave.mode.0.into(),
            Self::Memory(address) => machine.pages.read(address, 1)[0].into(),
            Self::Lds(at) => {
                u32::from_le_bytes(*machine.shared.lds[at..].first_chunk().unwrap()).into()
            }
        }
    }
}

/// Every place that a list of assignments names, with its value.
fn assignments(list: &str, wave64: bool) -> Vec<(Place, u64)> {
    let mut all = Vec::new();
    for (name, values) in list.split_whitespace().filter_map(|item| item.split_once('=')) {
        let first = Place::parse(name, 0, wave64);
        let values: Vec<u64> = if values.contains(',') || name.contains('@') {
            values.split(',').map(number).collect()
        } else {
            let (start, step) = values.split_once('+').unwrap_or((values, "0"));
            let each_lane = matches!(first, Place::Vgpr { .. }) || values.contains('+');
            let count = if each_lane { LANES << u32::from(wave64) } else { 1 };
            (0..count as u64).map(|i| number(start).wrapping_add(i * number(step))).collect()
        };
        let places = (0..).map(|index| Place::parse(name, index, wave64));
        all.extend(values.iter().zip(places).map(|(v, place)| (place, v & ones(first.bits()))));
    }
    all
}

fn instruction_sets(case: &str) -> Vec<InstructionSet> {
    let named = case.split(' ').filter_map(|word| match word {
        "rdna3" => Some(Rdna3),
        "rdna35" => Some(Rdna35),
        "rdna4" => Some(Rdna4),
        _ => None,
    });
    Some(named.collect::<Vec<_>>()).filter(|sets| !sets.is_empty()).unwrap_or(vec![Rdna3, Rdna4])
}

fn check(case: &str, set: InstructionSet) -> Result<(), String> {
    let [code, inputs, expected] = case.split(" | ").collect::<Vec<_>>()[..] else {
        return Err("a case has three parts".into());
    };
    let wave64 = inputs.contains("wave64");
    let mut machine = Machine::new(set, code, wave64);
    for (place, value) in assignments(inputs, wave64) {
        place.set(&mut machine, value);
    }
    match (machine.run(), expected.strip_prefix('!')) {
        (Ok(true), None) => {}
        (Ok(_), _) => return Err("it did not end as expected".into()),
        (Err(fault), wanted) => {
            let mut found = format!("{}, lane {:?}", fault.cause, fault.lane);
            if let crate::sim::isa::Cause::Rule { rule, .. } = fault.cause {
                found = format!("rule {rule}: {found}");
            }
            return if wanted.is_some_and(|text| found.contains(text)) {
                Ok(())
            } else {
                Err(found)
            };
        }
    }
    let expected = assignments(expected, wave64);
    match expected.iter().find(|(place, value)| place.get(&machine) != *value) {
        Some((place, value)) => {
            Err(format!("{place:?} is {:#x}, not {value:#x}", place.get(&machine)))
        }
        None if expected.is_empty() => Err("it expects nothing".into()),
        None => Ok(()),
    }
}

fn check_all(file: &str) {
    let file = file.replace("\n|", " |");
    let cases = file.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let failures: Vec<_> = cases
        .flat_map(|case| instruction_sets(case).into_iter().map(move |set| (case, set)))
        .filter_map(|(case, set)| {
            check(case, set).err().map(|why| format!("{case}\n    {set:?}: {why}"))
        })
        .collect();
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}

#[test]
fn scalar_instructions() {
    check_all(include_str!("cases/scalar.txt"));
}

#[test]
fn integer_instructions() {
    check_all(include_str!("cases/integer.txt"));
}

#[test]
fn float_instructions() {
    check_all(include_str!("cases/float.txt"));
}

#[test]
fn packed_and_cross_lane_instructions() {
    check_all(include_str!("cases/lanes.txt"));
}

#[test]
fn memory_instructions() {
    check_all(include_str!("cases/memory.txt"));
}

#[test]
fn scalar_float_instructions() {
    check_all(include_str!("cases/scalar_float.txt"));
}

#[test]
fn eight_bit_float_instructions() {
    check_all(include_str!("cases/eight_bit.txt"));
}
