//! The `COMPUTE_*` registers of one queue, and the dispatch that they describe (P3).
//!
//! Offsets and masks are from Linux's `gc_11_0_0` and `gc_12_0_0` headers. The offsets are the
//! same on both.

use crate::sim::bits::field;
use crate::sim::chip::SMALL_VGPR_FILE;
use crate::sim::engine::fields::Decoded;
use crate::sim::engine::turn::Turn;
use crate::sim::engine::{PRIVATE_APERTURE, SHARED_APERTURE};
use crate::sim::gpu::Gpu;
use crate::sim::isa::{Dispatch, GroupSize};
use crate::sim::monitor::Report;

const FIRST: u32 = 0x200;
pub const START_X: u32 = 0x204;
const NUM_THREAD_X: u32 = 0x207;
pub const PGM_LO: u32 = 0x20C;
pub const SCRATCH_BASE_LO: u32 = 0x210;
pub const RSRC1: u32 = 0x212;
const RSRC2: u32 = 0x213;
pub const RESOURCE_LIMITS: u32 = 0x215;
pub const TMPRING_SIZE: u32 = 0x218;
pub const RESTART_X: u32 = 0x21B;
pub const RSRC3: u32 = 0x228;
pub const USER_DATA: u32 = 0x240;
const END: u32 = 0x250;

pub const SHADER_ENABLE: u32 = 1 << 0;
const PARTIAL_GROUPS: u32 = 1 << 1;
pub const START_AT_ZERO: u32 = 1 << 2;
pub const SIZE_IN_ITEMS: u32 = 1 << 5;
const ORDER_MODE: u32 = 1 << 6;
pub const WAVE32: u32 = 1 << 15;
/// The bits of the dispatch initiator that are modelled (P9).
pub const INITIATOR_BITS: u32 =
    SHADER_ENABLE | PARTIAL_GROUPS | START_AT_ZERO | SIZE_IN_ITEMS | ORDER_MODE | WAVE32;

pub const RSRC1_PRIV: u32 = 1 << 20;
pub const RSRC2_SCRATCH: u32 = 1;
/// On gfx12 the same bit turns on dynamic VGPR allocation (N3).
pub const RSRC2_TRAP_PRESENT: u32 = 1 << 6;
/// gfx12 gives a wave its Y and Z work-group ids in 16 bits each (N5).
const GFX12_MOST_GROUPS: u32 = 1 << 16;
/// LLVM pads the user SGPRs of a wave32 kernel to at least this many, and loads none of the
/// padding (P7).
const FEWEST_PADDED_USER_SGPRS: u32 = 12;
/// What a wave finds in a user SGPR that was never written; as a pointer it faults.
const UNWRITTEN: u32 = 0xBAD0_BAD0;

/// The name of a register, and the bits that a client may set in it; `None` if it must leave the
/// register alone.
fn describe(register: u32) -> Option<(String, Option<u32>)> {
    let axis =
        |name, first: u32| format!("{name}_{}", ["X", "Y", "Z"][(register - first) as usize]);
    let (name, writable) = match register {
        0x200 => ("DISPATCH_INITIATOR", None),
        0x201..=0x203 => return Some((axis("DIM", 0x201), None)),
        0x204..=0x206 => return Some((axis("START", START_X), Some(u32::MAX))),
        0x207..=0x209 => return Some((axis("NUM_THREAD", NUM_THREAD_X), Some(u32::MAX))),
        0x20A => ("PIPELINESTAT_ENABLE", Some(0)),
        0x20B => ("PERFCOUNT_ENABLE", Some(0)),
        0x20C => ("PGM_LO", Some(u32::MAX)),
        0x20D => ("PGM_HI", Some(0xFF)),
        0x20E => ("DISPATCH_PKT_ADDR_LO", Some(0)),
        0x20F => ("DISPATCH_PKT_ADDR_HI", Some(0)),
        0x210 => ("DISPATCH_SCRATCH_BASE_LO", Some(u32::MAX)),
        0x211 => ("DISPATCH_SCRATCH_BASE_HI", Some(0xFF)),
        0x212 => ("PGM_RSRC1", Some(0xE5BF_FFFF)),
        0x213 => ("PGM_RSRC2", Some(0x7FFF_FFFF)),
        0x214 => ("VMID", None),
        0x215 => ("RESOURCE_LIMITS", Some(0x07FF_F3FF)),
        0x216 | 0x217 | 0x219 | 0x21A | 0x22B..=0x22E => ("STATIC_THREAD_MGMT", None),
        0x218 => ("TMPRING_SIZE", Some(0x07FF_FFFF)),
        0x21B..=0x21D => return Some((axis("RESTART", RESTART_X), Some(0))),
        0x21E => ("THREAD_TRACE_ENABLE", Some(0)),
        0x228 => ("PGM_RSRC3", Some(0x8000_03FF)),
        USER_DATA..END => {
            return Some((format!("USER_DATA_{}", register - USER_DATA), Some(u32::MAX)));
        }
        _ => return None,
    };
    Some((name.into(), writable))
}

/// The bits that a client may set on gfx12, where they differ from gfx11's (N4).
fn writable_on_gfx12(register: u32) -> Option<u32> {
    Some(match register {
        0x207..=0x209 => 0xFFFF_1FFF,
        RSRC1 => 0xE53F_FFFF,
        TMPRING_SIZE => 0x3FFF_FFFF,
        RSRC3 => 0x8000_2FFF,
        _ => return None,
    })
}

pub struct Registers {
    is_gfx12: bool,
    values: [Option<u32>; (END - FIRST) as usize],
    /// From [`describe`], looked up once.
    writable: [Option<u32>; (END - FIRST) as usize],
}

impl Registers {
    pub fn new(gpu: &Gpu) -> Self {
        let is_gfx12 = gpu.is_gfx12();
        let writable = std::array::from_fn(|index| {
            let register = FIRST + index as u32;
            writable_on_gfx12(register).filter(|_| is_gfx12).or_else(|| describe(register)?.1)
        });
        Self { is_gfx12, values: [None; _], writable }
    }

    pub fn forget(&mut self) {
        self.values.fill(None);
    }

    pub fn set(&mut self, first: u32, values: &[u32]) -> Decoded {
        for (register, &value) in (first..).zip(values) {
            let index = register.wrapping_sub(FIRST) as usize;
            match self.writable.get(index) {
                Some(Some(writable)) if value & !writable == 0 => self.values[index] = Some(value),
                _ => return Err(self.refusal(register, value)),
            }
        }
        Ok(())
    }

    fn value(&self, register: u32) -> Option<u32> {
        self.values[(register - FIRST) as usize]
    }

    fn get(&self, register: u32) -> u32 {
        self.value(register).unwrap_or_default()
    }

    /// An address that is kept, shifted by 8, in a pair of registers.
    fn address(&self, low: u32) -> u64 {
        u64::from(self.get(low + 1)) << 40 | u64::from(self.get(low)) << 8
    }

    /// Says which of the registers were never written, if any.
    fn unwritten(&self, registers: impl IntoIterator<Item = u32>) -> Option<String> {
        let missing = registers.into_iter().filter(|&register| self.value(register).is_none());
        let names: Vec<_> = missing.filter_map(describe).map(|(name, _)| name).collect();
        (!names.is_empty()).then(|| format!("a dispatch without COMPUTE_{}", names.join(", ")))
    }

    /// Whether every register that a dispatch uses has been written.
    pub fn is_complete(&self, initiator: u32) -> bool {
        self.check_complete(initiator) == Ok(None)
    }

    /// Refuses a dispatch that lacks a register that it needs. Otherwise says which others it lacks.
    fn check_complete(&self, initiator: u32) -> Decoded<Option<String>> {
        let xyz = |first: u32| first..first + 3;
        let require = |rule, missing: Option<String>| {
            missing.map_or(Ok(()), |message| Err(Report::error(rule, message)))
        };
        let program = [PGM_LO, PGM_LO + 1, RSRC1, RSRC2];
        require("P3", self.unwritten(xyz(NUM_THREAD_X).chain(program)))?;
        if initiator & START_AT_ZERO == 0 {
            require("P3", self.unwritten(xyz(START_X)))?;
        }
        if self.get(RSRC2) & RSRC2_SCRATCH != 0 {
            require("P11", self.unwritten([SCRATCH_BASE_LO, SCRATCH_BASE_LO + 1, TMPRING_SIZE]))?;
        }
        let user_sgprs = field(self.get(RSRC2), 5, 1);
        if user_sgprs < FEWEST_PADDED_USER_SGPRS || self.is_gfx12 {
            require("P6", self.unwritten(USER_DATA..END.min(USER_DATA + user_sgprs)))?;
        }
        // Most clients write these too, so their reset values are little tried. kfdtest omits RSRC3.
        let others = [RESOURCE_LIMITS, TMPRING_SIZE, RSRC3];
        Ok(self.unwritten(xyz(START_X).chain(xyz(RESTART_X)).chain(others)))
    }

    /// Checks the two bits that decide how waves are saved, which differ by chip.
    fn check_wave_saving(&self, turn: &Turn<'_>) -> Decoded {
        let is_privileged = self.get(RSRC1) & RSRC1_PRIV != 0;
        let has_bit_6 = self.get(RSRC2) & RSRC2_TRAP_PRESENT != 0;
        if self.is_gfx12 {
            if has_bit_6 {
                return Err(Report::error(
                    "N3",
                    "bit 6 of RSRC2 turns on dynamic VGPRs on gfx12, not TRAP_PRESENT",
                ));
            }
            if is_privileged {
                turn.warn("N3", "a dispatch with PRIV in RSRC1, which no client sets on gfx12");
            }
            return Ok(());
        }
        if turn.queue.gpu.needs_priv() && !is_privileged {
            turn.warn("P4", "a dispatch without PRIV in RSRC1");
        }
        if !has_bit_6 {
            turn.warn("P25", "a dispatch without TRAP_PRESENT in RSRC2");
        }
        Ok(())
    }

    /// The dispatch that a `DISPATCH_DIRECT` with this size and initiator starts.
    pub fn dispatch(&self, turn: &Turn<'_>, size: [u32; 3], initiator: u32) -> Decoded<Dispatch> {
        if initiator & SHADER_ENABLE == 0 {
            return Err(Report::error("P9", "the dispatch initiator lacks the enable bit"));
        }
        if let Some(message) = self.check_complete(initiator)? {
            turn.warn("P3", message);
        }
        self.check_wave_saving(turn)?;
        let gpu = &turn.queue.gpu;
        let axes = [0, 1, 2].map(|axis| self.axis(axis, size[axis as usize], initiator));
        let ends = axes.map(|(start, groups, _)| start + groups);
        if self.is_gfx12 && ends[1].max(ends[2]) > GFX12_MOST_GROUPS {
            return Err(Report::error(
                "N5",
                format!("a grid of {ends:?} work-groups, whose Y and Z ids must fit in 16 bits"),
            ));
        }
        Ok(Dispatch {
            instruction_set: gpu.compute().map(|it| it.instruction_set).unwrap_or_default(),
            program: self.address(PGM_LO),
            rsrc1: self.get(RSRC1),
            rsrc2: self.get(RSRC2),
            rsrc3: self.get(RSRC3),
            user_data: std::array::from_fn(|n| {
                self.value(USER_DATA + n as u32).unwrap_or(UNWRITTEN)
            }),
            start: axes.map(|(start, _, _)| start),
            groups: axes.map(|(_, groups, _)| groups),
            group_size: axes.map(|(_, _, group_size)| group_size),
            wave32: initiator & WAVE32 != 0,
            scratch_base: self.address(SCRATCH_BASE_LO),
            tmpring_size: self.get(TMPRING_SIZE),
            shader_engines: gpu.shader_engines(),
            compute_units: gpu.config.compute_units,
            small_vgpr_file: gpu.chip.vgpr_bytes == SMALL_VGPR_FILE,
            doorbell_id: turn.queue.doorbell.id(),
            shared_aperture: SHARED_APERTURE,
            private_aperture: PRIVATE_APERTURE,
            check_waits: turn.watch().is_some(),
            check_lds: turn.queue.check_lds,
        })
    }

    /// The first group, the number of groups and their size along one axis. The packet's size is
    /// where the grid ends, not how long it is.
    fn axis(&self, axis: u32, size: u32, initiator: u32) -> (u32, u32, GroupSize) {
        let threads = self.get(NUM_THREAD_X + axis);
        let full = field(threads, 15, 0);
        let (end, partial) = if initiator & SIZE_IN_ITEMS != 0 {
            (size.div_ceil(full.max(1)), size % full.max(1))
        } else {
            (size, if initiator & PARTIAL_GROUPS != 0 { field(threads, 31, 16) } else { 0 })
        };
        let start = if initiator & START_AT_ZERO != 0 { 0 } else { self.get(START_X + axis) };
        (start, end.saturating_sub(start), GroupSize { full: full as u16, partial: partial as u16 })
    }

    fn refusal(&self, register: u32, value: u32) -> Report {
        let on_gfx12 = writable_on_gfx12(register).filter(|_| self.is_gfx12);
        let message = match describe(register) {
            None => format!("SET_SH_REG writes the unknown or unmodelled register {register:#x}"),
            Some((name, None)) => {
                format!("SET_SH_REG writes COMPUTE_{name}, which is not the client's")
            }
            Some((name, Some(writable))) => {
                format!(
                    "SET_SH_REG sets the bits {:#x} of COMPUTE_{name}",
                    value & !on_gfx12.unwrap_or(writable)
                )
            }
        };
        let report = Report::error(if on_gfx12.is_some() { "N4" } else { "P3" }, message);
        Report { is_unmodelled: describe(register).is_none(), ..report }
    }
}
