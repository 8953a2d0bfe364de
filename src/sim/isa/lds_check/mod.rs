//! Finds the bugs that LDS hides here and shows on a card: a missing barrier between waves (W3), a
//! store that is not waited for before a barrier (W4), and a use of LDS that nobody wrote (W5).
//!
//! It looks at each instruction before that executes, and leaves the kernel running.

mod garbage;
mod races;

use garbage::{Garbage, Origin};
use races::{Races, Touch};

use super::access::{Direction, MemoryOp};
use super::instruction::{Instruction, Op};
use super::launch::Launch;
use super::scalar::Control;
use super::stop::Cause;
use super::waits::Counters;
use super::wave::{LANES, Wave, each_lane};

/// A broken rule, and the instruction that broke it.
pub struct Found {
    pub pc: u64,
    pub wave: u32,
    pub cause: Cause,
}

/// The check of one work-group.
#[derive(Default)]
pub struct LdsCheck {
    races: Races,
    /// For each byte of LDS, whether it holds what a wave meant to put there.
    written: Vec<bool>,
    /// One for each wave.
    garbage: Vec<Garbage>,
    race: Option<Found>,
    /// Held until the group ends. A missing barrier often shows first as unwritten LDS, and the
    /// race that follows explains it better.
    unwritten: Option<Found>,
}

impl LdsCheck {
    /// Makes ready for a new work-group.
    pub fn start(&mut self, lds_bytes: usize, waves: usize) {
        self.races.start(lds_bytes, waves);
        self.written.clear();
        self.written.resize(lds_bytes, false);
        self.garbage.clear();
        self.garbage.resize_with(waves, Garbage::default);
        (self.race, self.unwritten) = (None, None);
    }

    pub fn take_finding(&mut self, group_has_ended: bool) -> Option<Found> {
        self.race.take().or_else(|| self.unwritten.take_if(|_| group_has_ended))
    }

    /// `counters` have already counted the instruction.
    #[inline(never)]
    pub fn issue(
        &mut self,
        instruction: &Instruction,
        wave: &Wave,
        counters: &Counters,
        lds: &[u8],
        launch: &Launch,
    ) {
        let accesses = match &instruction.op {
            // It will not execute.
            _ if instruction.vgprs > launch.vgprs => return,
            Op::Memory(ops) => &ops[..],
            Op::MemoryPair(ops) => &ops[..],
            Op::Control(op) => {
                match op.control {
                    Control::End => self.races.end(wave.index),
                    // A wave sleeps while it polls a flag.
                    Control::Sleep => self.races.excuse(wave.index),
                    _ => {}
                }
                if op.signals_barrier() {
                    self.races.signal(wave.index, counters.lds_finished());
                }
                if op.waits_at_barrier() {
                    self.races.pass(wave.index);
                }
                return;
            }
            op => return self.garbage[wave.index as usize].compute(op, wave),
        };
        for op in accesses {
            for half in 0..wave.halves() {
                self.check_outflow(op, wave, half, launch);
                self.access(op, wave, half, counters.lds_issued(), lds, launch);
            }
        }
    }

    /// Looks for garbage in what goes to global memory.
    fn check_outflow(&mut self, op: &MemoryOp, wave: &Wave, half: usize, launch: &Launch) {
        let garbage = &self.garbage[wave.index as usize];
        if matches!(op.transfer.direction, Direction::Load) || !garbage.exists() {
            return;
        }
        let lanes = u64::from(op.lanes_in_global_memory(wave, half, launch)) << (LANES * half);
        let mut places =
            (0..op.transfer.bytes.into()).map(|byte| op.register_half(op.data[0], byte));
        if let Some(place) = places.find(|&place| garbage.lanes(place) & lanes != 0) {
            let Origin { pc, address } = garbage.origin(place);
            let detail = format!(
                "v{} goes to memory with what the load at pc {pc:#x} read from LDS that no wave \
                 had written, such as address {address:#x}",
                place / 2
            );
            let cause = Cause::Rule { rule: "W5", detail };
            self.unwritten.get_or_insert(Found { pc: wave.pc, wave: wave.index, cause });
        }
    }

    /// Follows an access by half a wave. `number` counts the wave's LDS instructions.
    fn access(
        &mut self,
        op: &MemoryOp,
        wave: &Wave,
        half: usize,
        number: u32,
        lds: &[u8],
        launch: &Launch,
    ) {
        let (lanes, addresses) = op.lanes_in_lds(wave, half, launch);
        let (transfer, garbage) = (op.transfer, &mut self.garbage[wave.index as usize]);
        let bytes = usize::from(transfer.bytes);
        // For each half of a register, the lanes that load nothing but unwritten bytes into it.
        let (mut unwritten, mut example) = ([0; 8], None);
        each_lane(lanes, |lane| {
            let (first, lane_bit) = (addresses[lane] as usize, 1 << (LANES * half + lane));
            let Some(written) = self.written.get_mut(first..first + bytes) else { return };
            for (pair, lanes) in written.chunks(2).zip(&mut unwritten) {
                if !pair.contains(&true) {
                    *lanes |= lane_bit;
                    example.get_or_insert(first as u32);
                }
            }
            for (byte, written) in written.iter_mut().enumerate() {
                let touch = match transfer.direction {
                    Direction::Load => Touch::Read,
                    Direction::Store => {
                        let place = op.register_half(op.data[0], byte);
                        let dword = wave.vgpr(half, (place / 2) as u8)[lane];
                        let value = dword.to_le_bytes()[place % 2 * 2 + byte % 2];
                        let changes = !*written || value != lds[first + byte];
                        *written = garbage.lanes(place) & lane_bit == 0;
                        Touch::Store { changes }
                    }
                    Direction::Atomic { returns, replaces, .. } => {
                        *written |= replaces;
                        Touch::Atomic { returns }
                    }
                };
                if let Some(cause) = self.races.touch(first + byte, touch, wave, number) {
                    self.race.get_or_insert(Found { pc: wave.pc, wave: wave.index, cause });
                }
            }
        });
        if transfer.writes_registers() {
            let active = u64::from(wave.active(half)) << (LANES * half);
            let origin = example.map(|address| Origin { pc: wave.pc, address });
            garbage.load(op, active, unwritten, origin);
        }
    }
}
