//! The scalar unit: arithmetic, branches and messages.

mod alu;
mod control;
mod hardware_registers;

pub use alu::{Form, ScalarFormula, ScalarOp};
pub use control::{Condition, Control, ControlOp};

use super::opcodes::Meaning;
use super::waits::WaitKind;

/// The meaning of the instruction `s_<name>`.
pub fn meaning(name: &str) -> Option<Meaning> {
    match name {
        "nop"
        | "version"
        | "clause"
        | "delay_alu"
        | "set_inst_prefetch_distance"
        | "setprio"
        | "wakeup"
        | "incperflevel"
        | "decperflevel"
        | "ttracedata"
        | "ttracedata_imm"
        | "waitcnt_expcnt"
        | "waitcnt_depctr"
        | "wait_event"
        | "atc_probe"
        | "atc_probe_buffer" => Some(Meaning::Nothing),
        "waitcnt" => Some(Meaning::Wait(WaitKind::Loads)),
        "waitcnt_vmcnt" => Some(Meaning::Wait(WaitKind::Vm)),
        "waitcnt_lgkmcnt" => Some(Meaning::Wait(WaitKind::Lgkm)),
        "waitcnt_vscnt" => Some(Meaning::Wait(WaitKind::Vs)),
        "wait_idle" => Some(Meaning::Wait(WaitKind::Idle)),
        // KFD runs gfx1100 queues with traps off (P4), which makes it a no-op (§3.4.9).
        "trap" => Some(Meaning::Nothing),
        "code_end" => Some(Meaning::Illegal),
        _ => control::find(name)
            .map(Meaning::Control)
            .or_else(|| alu::find(name).map(Meaning::Scalar)),
    }
}
