//! What one wave may still have in flight.

use std::collections::VecDeque;

use super::summary::{Event, Summary};
use super::uses::{Use, each_use};
use crate::sim::bits::join;
use crate::sim::isa::access::{Address, MemoryOp};
use crate::sim::isa::instruction::{Instruction, Op};
use crate::sim::isa::operand::{FIRST_VGPR, Registers};
use crate::sim::isa::scalar::{Limits, MAX_COUNT};
use crate::sim::isa::set::InstructionSet;
use crate::sim::isa::stop::Cause;
use crate::sim::isa::wave::{Wave, lanes_where, sgpr};

/// An instruction that has been issued and not yet waited for.
#[derive(Clone, Copy)]
struct Access {
    pc: u64,
    name: &'static str,
    lanes: u64,
    loaded: Registers,
    /// The one register, if any, of which it loads only some bits, and those bits.
    partly_loaded: (u32, u32),
}

impl Access {
    /// The first register of which it loads bits that `used` names.
    fn shared_with(&self, used: &Use) -> Option<u32> {
        let (partial, bits) = self.partly_loaded;
        let bits = |code| if code == partial { bits } else { u32::MAX };
        used.codes()
            .find(|&code| self.loaded.contains(code) && bits(code) & used.bits_of(code) != 0)
    }
}

/// What an instruction set calls its counters.
struct Names {
    loads: &'static str,
    stores: &'static str,
    lds: &'static str,
    scalar: &'static str,
}

impl Names {
    fn of(set: InstructionSet) -> Self {
        match set.is_rdna4() {
            true => Self { loads: "loadcnt", stores: "storecnt", lds: "dscnt", scalar: "kmcnt" },
            false => Self { loads: "vmcnt", stores: "vscnt", lds: "lgkmcnt", scalar: "lgkmcnt" },
        }
    }
}

/// The lanes of a load whose data comes from vector memory, and those whose data comes from LDS.
#[derive(Clone, Copy)]
struct Paths {
    vector: u64,
    lds: u64,
}

impl Paths {
    /// A FLAT load counts on both counters, but each lane takes one path (§11.1.1). ROCr's copy
    /// kernels rely on that: they wait for vmcnt alone.
    fn of(wave: &Wave, op: &Op, event: Event) -> Self {
        let exec = wave.mask(sgpr::EXEC);
        match (event, op) {
            (Event::FlatLoad, &Op::Memory([MemoryOp { address: Address::Flat { vgpr }, .. }])) => {
                let lds = exec & lanes_in_lds(wave, vgpr + 1);
                Self { vector: exec & !lds, lds }
            }
            (Event::VectorLoad, _) => Self { vector: exec, lds: 0 },
            (Event::Lds, _) => Self { vector: 0, lds: exec },
            _ => Self { vector: 0, lds: 0 },
        }
    }
}

/// The lanes whose flat address, with its top half in `high`, is in the shared aperture.
fn lanes_in_lds(wave: &Wave, high: u8) -> u64 {
    let aperture = wave.sgpr(sgpr::APERTURES + 1);
    if aperture == 0 || !wave.has_vgpr(high) {
        return 0;
    }
    let in_half = |half| lanes_where(|lane| wave.vgpr(half, high)[lane] == aperture);
    join(in_half(0), if wave.wave64 { in_half(1) } else { 0 })
}

#[derive(Default)]
pub struct Counters {
    set: InstructionSet,
    /// The destinations of all the accesses below.
    pending: Registers,
    /// These two finish in order; the oldest is first.
    vector_loads: VecDeque<Access>,
    lds: VecDeque<Access>,
    scalar_loads: Vec<Access>,
    /// How many instructions have ever joined `lds`.
    lds_issued: u32,
    /// The last scratch store, and how many stores have followed it.
    scratch_store: Option<(Access, u32)>,
    /// The first instruction that lacked a wait: its pc, and the rule that it breaks.
    pub missing: Option<(u64, Cause)>,
}

impl Counters {
    /// Makes ready for a new wave.
    pub fn clear(&mut self, set: InstructionSet) {
        self.retire(Limits::IDLE);
        (self.set, self.missing, self.lds_issued) = (set, None, 0);
    }

    pub fn lds_issued(&self) -> u32 {
        self.lds_issued
    }

    /// How many of those are sure to have finished.
    pub fn lds_finished(&self) -> u32 {
        self.lds_issued.wrapping_sub(self.lds.len() as u32)
    }

    /// Checks and counts the instruction that `wave` is about to execute.
    #[inline(always)]
    pub fn issue(&mut self, wave: &Wave, instruction: &Instruction, summary: &Summary) {
        if self.pending.intersects(&summary.registers) {
            self.check(wave, &instruction.op, summary.event);
        }
        if summary.event != Event::None {
            self.count(wave, instruction, summary);
        }
    }

    #[inline(never)]
    fn count(&mut self, wave: &Wave, instruction: &Instruction, summary: &Summary) {
        let Summary { event, destination, mut loaded, .. } = *summary;
        match &instruction.op {
            Op::Wait(wait) => {
                return self.retire(wait.limits(wave.scalar(wait.register, false) as u32));
            }
            // Only now is it known which registers it loads.
            op @ Op::MemoryBlock(_) => {
                each_use(op, wave.wave64, wave.sgpr(sgpr::M0), &mut |used| {
                    if used.written {
                        loaded.insert(used.first, used.count);
                    }
                })
            }
            _ => {}
        }
        let (pc, name) = (wave.pc, instruction.name.unwrap_or_default());
        let partly_loaded = (destination.codes().end.wrapping_sub(1), destination.last_part.mask());
        let paths = Paths::of(wave, &instruction.op, event);
        self.add(event, paths, Access { pc, name, lanes: u64::MAX, loaded, partly_loaded });
    }

    fn add(&mut self, event: Event, paths: Paths, access: Access) {
        self.pending |= access.loaded;
        if matches!(event, Event::VectorLoad | Event::FlatLoad) {
            push(&mut self.vector_loads, Access { lanes: paths.vector, ..access });
        }
        if matches!(event, Event::Lds | Event::FlatLoad | Event::FlatStore) {
            push(&mut self.lds, Access { lanes: paths.lds, ..access });
            self.lds_issued = self.lds_issued.wrapping_add(1);
        }
        match (event, &mut self.scratch_store) {
            // More than a wave has registers would have been a finding already.
            (Event::ScalarLoad, _) if self.scalar_loads.len() < sgpr::DISCARD.into() => {
                self.scalar_loads
                    .extend(Some(access).filter(|load| load.loaded != Registers::default()));
            }
            (Event::ScratchStore, last) => *last = Some((access, 0)),
            (Event::VectorStore | Event::FlatStore, Some((_, later))) => {
                *later = MAX_COUNT.min(*later + 1);
            }
            (Event::DeallocateVgprs, &mut Some((store, later))) if later < MAX_COUNT => {
                let wait = before(Names::of(self.set).stores, later, &store);
                let detail = format!("the VGPRs are given up {wait}");
                self.missing.get_or_insert((access.pc, Cause::Rule { rule: "W2", detail }));
            }
            _ => {}
        }
    }

    /// On RDNA3 scalar loads share lgkmcnt with LDS, but they may have finished first: they tell
    /// nothing of how far LDS has got.
    fn retire(&mut self, limits: Limits) {
        for (queue, limit) in [(&mut self.vector_loads, limits.loads), (&mut self.lds, limits.lds)]
        {
            queue.drain(..queue.len().saturating_sub(limit as usize));
        }
        if limits.scalar == 0 {
            self.scalar_loads.clear();
        }
        self.scratch_store.take_if(|(_, later)| *later >= limits.stores);
        let mut pending = Registers::default();
        let outstanding = self.vector_loads.iter().chain(&self.lds).chain(&self.scalar_loads);
        outstanding.for_each(|access| pending |= access.loaded);
        self.pending = pending;
    }

    /// Looks closely at an instruction that names a pending register.
    #[inline(never)]
    fn check(&mut self, wave: &Wave, op: &Op, event: Event) {
        if self.missing.is_some() {
            return;
        }
        let (exec, paths, mut found) = (wave.mask(sgpr::EXEC), Paths::of(wave, op, event), None);
        each_use(op, wave.wave64, wave.sgpr(sgpr::M0), &mut |used| {
            found = found.take().or_else(|| self.conflict(&used, exec, paths));
        });
        self.missing = found.map(|detail| (wave.pc, Cause::Rule { rule: "W1", detail }));
    }

    /// Describes the newest load that may still change what `used` names.
    fn conflict(&self, used: &Use, exec: u64, paths: Paths) -> Option<String> {
        let lanes = if used.ignores_exec { u64::MAX } else { exec };
        let describe = |counter, later: usize, load: &Access, lanes: u64| {
            let code = load.shared_with(used).filter(|_| load.lanes & lanes != 0)?;
            let verb = if used.written { "written" } else { "read" };
            Some(format!("{} is {verb} {}", register(code), before(counter, later as u32, load)))
        };
        // A load cannot overtake one on its own path.
        let in_order = |queue: &VecDeque<Access>, same_path: u64, counter| {
            let lanes = if used.written { lanes & !same_path } else { lanes };
            let mut newest_first = queue.iter().rev().enumerate();
            newest_first.find_map(|(later, load)| describe(counter, later, load, lanes))
        };
        // On RDNA4 vector loads are counted in order, but write in any (RDNA4 §5.7.1).
        let same_vector_path = if self.set.is_rdna4() { 0 } else { paths.vector };
        let names = Names::of(self.set);
        in_order(&self.vector_loads, same_vector_path, names.loads)
            .or_else(|| in_order(&self.lds, paths.lds, names.lds))
            .or_else(|| {
                self.scalar_loads.iter().find_map(|load| describe(names.scalar, 0, load, lanes))
            })
    }
}

/// A full counter holds the wave up until its oldest access has finished.
fn push(queue: &mut VecDeque<Access>, access: Access) {
    if queue.len() == MAX_COUNT as usize {
        queue.pop_front();
    }
    queue.push_back(access);
}

fn before(counter: &str, limit: u32, access: &Access) -> String {
    format!("before {counter}({limit}) waits for the {} at pc {:#x}", access.name, access.pc)
}

fn register(code: u32) -> String {
    match u8::try_from(code) {
        Err(_) => format!("v{}", code - FIRST_VGPR),
        Ok(index @ ..sgpr::VCC) => format!("s{index}"),
        Ok(sgpr::VCC) => "vcc_lo".into(),
        Ok(..sgpr::FIRST_TTMP) => "vcc_hi".into(),
        Ok(index @ ..sgpr::NULL) => format!("ttmp{}", index - sgpr::FIRST_TTMP),
        Ok(..sgpr::EXEC) => "m0".into(),
        Ok(_) => "exec".into(),
    }
}
