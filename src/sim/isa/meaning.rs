//! What each mnemonic means. The instruction sets share these, whatever numbers they give them.

use super::access::{self, MemoryMeaning};
use super::scalar::{self, Control, ScalarFormula, TRAP_HANDLER, WaitKind};
use super::set::InstructionSet;
use super::vector::{self, Formula, LaneKind, MatrixKind};

/// What an opcode does, whichever encoding carries it.
pub enum Meaning {
    /// A hint, a prefetch, or a cache operation that no check heeds.
    Nothing,
    /// Every access ends at once, so only the check of waits heeds it.
    Wait(WaitKind),
    Scalar(ScalarFormula),
    Control(Control),
    Vector(Formula),
    /// The formula runs once, on scalar registers.
    Uniform(Formula),
    /// The formula runs on the low halves and on the high halves.
    Packed(Formula),
    /// The formula, a move, runs in both directions.
    Swap(Formula),
    Lane(LaneKind),
    Matrix(MatrixKind),
    Memory(MemoryMeaning),
    /// An opcode that exists to be illegal.
    Illegal,
    Refused(&'static str),
}

pub const GDS: &str = "GDS instructions";
const PARAMETER_LOADS: &str = "parameter loads";
const NAMED_BARRIERS: &str = "named barriers, which the RDNA4 manual does not define";

/// Prefixes of the instructions that are left out, and the family to name in the error.
const REFUSED: [(&str, &str); 17] = [
    ("image_", "image instructions"),
    ("exp", "export instructions"),
    ("lds_param_load", PARAMETER_LOADS),
    ("lds_direct_load", PARAMETER_LOADS),
    ("ds_param_load", PARAMETER_LOADS),
    ("ds_direct_load", PARAMETER_LOADS),
    ("ds_gws_", GDS),
    ("ds_ordered_count", GDS),
    ("ds_add_gs_reg_rtn", GDS),
    ("ds_sub_gs_reg_rtn", GDS),
    ("ds_bvh_stack_", "ray tracing instructions"),
    ("s_rfe_b64", TRAP_HANDLER),
    ("s_endpgm_saved", TRAP_HANDLER),
    ("s_subvector_loop_", "sub-vector loops, which the RDNA3 manual does not define"),
    ("s_barrier_init", NAMED_BARRIERS),
    ("s_barrier_join", NAMED_BARRIERS),
    ("s_barrier_leave", NAMED_BARRIERS),
];

/// Instructions that change only how fast a card runs, or wait for what never happens here.
#[rustfmt::skip]
const IGNORED: [&str; 29] = [
    "s_nop", "v_nop", "ds_nop", "v_pipeflush", "s_version", "s_clause", "s_delay_alu", "s_setprio",
    "s_wakeup", "s_incperflevel", "s_decperflevel", "s_ttracedata", "s_ttracedata_imm",
    "s_waitcnt_expcnt", "s_waitcnt_depctr", "s_wait_event", "s_wait_alu", "s_wait_expcnt",
    "s_wait_samplecnt", "s_wait_bvhcnt", "s_atc_probe", "s_atc_probe_buffer", "buffer_gl0_inv",
    "s_set_inst_prefetch_distance", "s_prefetch_inst", "s_prefetch_inst_pc_rel", "s_prefetch_data",
    "s_prefetch_data_pc_rel", "s_buffer_prefetch_data",
];

impl Meaning {
    /// `None` would be a gap in the interpreter, which a test rules out.
    pub fn of(mnemonic: &str, set: InstructionSet) -> Option<Self> {
        if let Some((_, family)) = REFUSED.iter().find(|(prefix, _)| mnemonic.starts_with(prefix)) {
            return Some(Self::Refused(family));
        }
        match mnemonic {
            _ if IGNORED.contains(&mnemonic) => Some(Self::Nothing),
            // KFD runs gfx11 queues with traps off (P4), which makes it a no-op (§3.4.9). On gfx12
            // Linux's handler steps over it (N12).
            "s_trap" => Some(Self::Nothing),
            "s_code_end" | "v_illegal" => Some(Self::Illegal),
            // RDNA4 keeps the opcode for old code, and ignores its operand.
            "s_waitcnt" if set.is_rdna4() => Some(Self::Wait(WaitKind::All)),
            "buffer_gl1_inv" => Some(Self::Control(Control::Acquire)),
            _ => match mnemonic.split_once('_')? {
                ("s", name) => Self::scalar(name),
                ("v", name) => Self::vector(name.strip_prefix("dual_").unwrap_or(name), set),
                (family, name) => access::find(family, name).map(Self::Memory),
            },
        }
    }

    fn scalar(name: &str) -> Option<Self> {
        if name.contains("_f32") || name.contains("_f16") {
            // Scalar floats are computed as the vector instruction of the same name computes them.
            return vector::find(&name.replace("cvt_hi_", "cvt_")).map(Self::Uniform);
        }
        (scalar::find_wait(name).map(Self::Wait))
            .or_else(|| scalar::find_control(name).map(Self::Control))
            .or_else(|| access::find("s", name).map(Self::Memory))
            .or_else(|| scalar::find_formula(name).map(Self::Scalar))
    }

    fn vector(name: &str, set: InstructionSet) -> Option<Self> {
        match name.split_once('_')? {
            ("swap", width) => vector::find(&format!("mov_{width}")).map(Self::Swap),
            ("pk", name) => vector::find(name).map(Self::Packed),
            ("s", name) => vector::find(name).map(Self::Uniform),
            _ => (vector::find(name).map(Self::Vector))
                .or_else(|| vector::find_lane(name).map(Self::Lane))
                .or_else(|| vector::find_matrix(name, set).map(Self::Matrix)),
        }
    }
}
