//! The scalar unit: integer arithmetic, branches, waits and messages.

mod alu;
mod control;
mod hardware_registers;
mod wait;

pub use alu::{Form, ScalarFormula, ScalarOp, find as find_formula};
pub use control::{Condition, Control, ControlOp, Flow, Pause, TRAP_HANDLER, find as find_control};
pub use wait::{Limits, MAX_COUNT, Wait, WaitKind, find as find_wait};
