//! Branches, messages, and the other scalar instructions that reach beyond their operands (§5).

use super::hardware_registers;
use crate::sim::bits::{bit, field};
use crate::sim::isa::barrier::Barrier;
use crate::sim::isa::environment::Environment;
use crate::sim::isa::operand::Source;
use crate::sim::isa::stop::{Cause, Executed};
use crate::sim::isa::vector::Indexing;
use crate::sim::isa::wave::{Wave, sgpr};

// Messages (§5.3).
const INTERRUPT: u32 = 0x01;
const DEALLOCATE_VGPRS: u32 = 0x03;
const GET_DOORBELL: u16 = 0x80;
const GET_REAL_TIME: u16 = 0x83;
/// What a trapping wave puts above the ten bits of its doorbell id (E12).
const ABORT_CODE: u32 = 1;
/// The number of the work-group's barrier. RDNA4 ignores a kernel's use of any other.
const GROUP_BARRIER: i32 = -1;

pub const TRAP_HANDLER: &str = "trap handler instructions";

/// Why a wave gives way.
#[derive(Clone, Copy)]
pub enum Pause {
    TurnOver,
    Sleep,
    Barrier,
    End,
}

/// What follows an instruction.
#[derive(Clone, Copy)]
pub enum Flow {
    Next,
    Jump(u64),
    Pause(Pause),
    InvalidateCode,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Always,
    /// The debugger's flags are never set.
    Never,
    Scc(bool),
    VccZero(bool),
    ExecZero(bool),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Control {
    Branch(Condition),
    Call,
    GetPc,
    SetPc,
    SwapPc,
    End,
    Kill,
    Halt,
    Sleep,
    /// Signals the barrier and waits at it.
    Barrier,
    SignalBarrier {
        /// SCC then says whether no other wave has signalled before.
        tells_if_first: bool,
    },
    WaitAtBarrier,
    GetBarrierState,
    /// Fails, since no wave is started with dynamic VGPRs (N3).
    AllocateVgprs,
    InvalidateCode,
    /// Invalidates a data cache that other work-groups share, which only the hazard checks heed.
    Acquire,
    RoundMode,
    DenormalMode,
    GetRegister,
    SetRegister {
        literal: bool,
    },
    Send {
        halt: bool,
    },
    Ask {
        wide: bool,
    },
    /// `s_movrel*`: M0 is added to the number of the source, the destination or both.
    MoveRelative {
        wide: bool,
        indexing: Indexing,
    },
}

impl Control {
    /// Whether anything but the next instruction may follow.
    pub fn ends_block(self) -> bool {
        !matches!(
            self,
            Self::GetPc
                | Self::Acquire
                | Self::SignalBarrier { .. }
                | Self::GetBarrierState
                | Self::AllocateVgprs
                | Self::RoundMode
                | Self::DenormalMode
                | Self::GetRegister
                | Self::SetRegister { .. }
                | Self::Send { .. }
                | Self::Ask { .. }
                | Self::MoveRelative { .. }
        )
    }
}

/// The control instruction `s_<name>`.
pub fn find(name: &str) -> Option<Control> {
    let wide = name.ends_with("_b64");
    let relative = |indexing| Control::MoveRelative { wide, indexing };
    Some(match name {
        "branch" => Control::Branch(Condition::Always),
        "cbranch_scc0" => Control::Branch(Condition::Scc(false)),
        "cbranch_scc1" => Control::Branch(Condition::Scc(true)),
        "cbranch_vccz" => Control::Branch(Condition::VccZero(true)),
        "cbranch_vccnz" => Control::Branch(Condition::VccZero(false)),
        "cbranch_execz" => Control::Branch(Condition::ExecZero(true)),
        "cbranch_execnz" => Control::Branch(Condition::ExecZero(false)),
        _ if name.starts_with("cbranch_cdbg") => Control::Branch(Condition::Never),
        "call_b64" => Control::Call,
        "getpc_b64" => Control::GetPc,
        "setpc_b64" => Control::SetPc,
        "swappc_b64" => Control::SwapPc,
        "endpgm" | "endpgm_ordered_ps_done" => Control::End,
        "setkill" => Control::Kill,
        "sethalt" => Control::Halt,
        "sleep" | "sleep_var" => Control::Sleep,
        "barrier" => Control::Barrier,
        "barrier_signal" => Control::SignalBarrier { tells_if_first: false },
        "barrier_signal_isfirst" => Control::SignalBarrier { tells_if_first: true },
        "barrier_wait" => Control::WaitAtBarrier,
        "get_barrier_state" => Control::GetBarrierState,
        "alloc_vgpr" => Control::AllocateVgprs,
        "icache_inv" => Control::InvalidateCode,
        "gl1_inv" | "dcache_inv" => Control::Acquire,
        "round_mode" => Control::RoundMode,
        "denorm_mode" => Control::DenormalMode,
        "getreg_b32" => Control::GetRegister,
        "setreg_b32" => Control::SetRegister { literal: false },
        "setreg_imm32_b32" => Control::SetRegister { literal: true },
        "sendmsg" => Control::Send { halt: false },
        "sendmsghalt" => Control::Send { halt: true },
        "sendmsg_rtn_b32" | "sendmsg_rtn_b64" => Control::Ask { wide },
        "movrels_b32" | "movrels_b64" => relative(Indexing::Source),
        "movreld_b32" | "movreld_b64" => relative(Indexing::Destination),
        "movrelsd_2_b32" => relative(Indexing::Split),
        _ => return None,
    })
}

pub struct ControlOp {
    pub control: Control,
    pub immediate: u16,
    pub source: Source,
    pub destination: u8,
}

impl ControlOp {
    pub fn deallocates_vgprs(&self) -> bool {
        matches!(self.control, Control::Send { .. })
            && field(self.immediate, 7, 0) == DEALLOCATE_VGPRS
    }

    pub fn signals_barrier(&self) -> bool {
        match self.control {
            Control::SignalBarrier { .. } => self.names_group_barrier(),
            control => control == Control::Barrier,
        }
    }

    pub fn waits_at_barrier(&self) -> bool {
        match self.control {
            Control::WaitAtBarrier => i32::from(self.immediate as i16) == GROUP_BARRIER,
            control => control == Control::Barrier,
        }
    }

    /// Only a constant can name it (RDNA4 §5.6.2).
    fn names_group_barrier(&self) -> bool {
        matches!(self.source, Source::Constant(number) if number as i32 == GROUP_BARRIER)
    }

    #[inline(always)]
    pub fn execute(
        &self,
        wave: &mut Wave,
        barrier: &mut Barrier,
        environment: &mut Environment,
    ) -> Executed<Flow> {
        let immediate = u32::from(self.immediate);
        let next = wave.pc.wrapping_add(4);
        let target = Flow::Jump(next.wrapping_add_signed(4 * i64::from(self.immediate as i16)));
        let indirect = |wave: &Wave| Flow::Jump(wave.scalar(self.source, true) & !3);
        match self.control {
            Control::Branch(condition) if holds(condition, wave) => return Ok(target),
            Control::SetPc => return Ok(indirect(wave)),
            Control::Call | Control::SwapPc => {
                let callee = if self.control == Control::Call { target } else { indirect(wave) };
                wave.set_sgpr(self.destination, next, true);
                return Ok(callee);
            }
            Control::End => return Ok(Flow::Pause(Pause::End)),
            Control::Kill if bit(immediate, 0) => return Ok(Flow::Pause(Pause::End)),
            Control::Halt if bit(immediate, 0) => return Err(Cause::Halted.into()),
            Control::Sleep => return Ok(Flow::Pause(Pause::Sleep)),
            Control::Barrier | Control::WaitAtBarrier if self.waits_at_barrier() => {
                if self.signals_barrier() {
                    barrier.signal();
                }
                barrier.wait(wave.index);
                return Ok(Flow::Pause(Pause::Barrier));
            }
            Control::SignalBarrier { tells_if_first } => {
                let first = self.names_group_barrier() && barrier.signal();
                if tells_if_first {
                    wave.set_scc(first);
                }
            }
            Control::GetBarrierState => {
                let state = if self.names_group_barrier() { barrier.state() } else { 0 };
                wave.set_sgpr(self.destination, state.into(), false);
            }
            Control::AllocateVgprs => wave.set_scc(false),
            Control::InvalidateCode => return Ok(Flow::InvalidateCode),
            Control::Branch(_) | Control::Kill | Control::Halt => {}
            Control::Barrier | Control::WaitAtBarrier => {}
            Control::Acquire => environment.bus.note_fence(),
            Control::GetPc => wave.set_sgpr(self.destination, next, true),
            Control::RoundMode => wave.mode.0 = wave.mode.0 & !0xf | immediate & 0xf,
            Control::DenormalMode => wave.mode.0 = wave.mode.0 & !0xf0 | (immediate & 0xf) << 4,
            Control::GetRegister => {
                let value = hardware_registers::read(self.immediate, wave, environment);
                wave.set_sgpr(self.destination, value.into(), false);
            }
            Control::SetRegister { .. } => {
                let value = wave.scalar(self.source, false) as u32;
                hardware_registers::write(
                    self.immediate,
                    value,
                    wave,
                    environment.launch.dialect.set,
                );
            }
            Control::Send { halt } => {
                if !self.deallocates_vgprs() {
                    send(field(immediate, 7, 0), wave, environment)?;
                }
                if halt {
                    return Err(Cause::Halted.into());
                }
            }
            Control::Ask { wide } => {
                wave.set_sgpr(self.destination, answer(self.immediate, environment)?, wide);
            }
            Control::MoveRelative { wide, indexing } => self.move_relative(wave, wide, indexing),
        }
        Ok(Flow::Next)
    }

    /// An index that leaves its range of registers reads s0 and writes nothing (§3.3.1.4).
    fn move_relative(&self, wave: &mut Wave, wide: bool, indexing: Indexing) {
        let offsets = indexing.offsets(wave.sgpr(sgpr::M0));
        let indexed = |base: u8, offset: u32| {
            let offset = offset & !u32::from(wide);
            let end = if base < sgpr::FIRST_TTMP { sgpr::FIRST_TTMP } else { sgpr::NULL };
            let index = base.checked_add(offset.try_into().ok()?)?;
            (offset == 0 || index < end).then_some(index)
        };
        let from = match self.source {
            Source::Sgpr(base) => Source::Sgpr(indexed(base, offsets[0]).unwrap_or(0)),
            other => other,
        };
        if let Some(to) = indexed(self.destination, offsets[1]) {
            wave.set_sgpr(to, wave.scalar(from, wide), wide);
        }
    }
}

#[inline(always)]
fn holds(condition: Condition, wave: &Wave) -> bool {
    match condition {
        Condition::Always => true,
        Condition::Never => false,
        Condition::Scc(set) => wave.scc() == set,
        Condition::VccZero(zero) => (wave.mask(sgpr::VCC) == 0) == zero,
        Condition::ExecZero(zero) => (wave.mask(sgpr::EXEC) == 0) == zero,
    }
}

fn send(message: u32, wave: &Wave, environment: &mut Environment) -> Result<(), Cause> {
    if message != INTERRUPT {
        return Err(Cause::Refused { family: "graphics messages" });
    }
    let message = field(wave.sgpr(sgpr::M0), 23, 0);
    if message >> 10 == ABORT_CODE {
        return Err(Cause::Abort { message });
    }
    environment.interrupts.push_back(message);
    Ok(())
}

fn answer(message: u16, environment: &Environment) -> Result<u64, Cause> {
    match message {
        GET_DOORBELL => Ok(environment.launch.registers.doorbell_id.into()),
        GET_REAL_TIME => Ok((environment.clock)()),
        _ => Err(Cause::Refused { family: TRAP_HANDLER }),
    }
}
