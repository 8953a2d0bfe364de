//! The register state from which the waves of a dispatch start.

use super::set::InstructionSet;

/// One `COMPUTE_NUM_THREAD_*` register.
#[derive(Clone, Copy, Debug, Default)]
pub struct GroupSize {
    /// Work-items in a work-group.
    pub full: u16,
    /// Work-items in the last work-group along this axis, or 0 if that one is full too. Leave it 0
    /// unless the dispatch initiator enables partial groups or counts in work-items.
    pub partial: u16,
}

/// What the command processor knows when it launches a dispatch.
#[derive(Clone, Debug, Default)]
pub struct Dispatch {
    /// The chip's.
    pub instruction_set: InstructionSet,
    /// The entry point in bytes: `COMPUTE_PGM_HI:LO << 8`.
    pub program: u64,
    /// `COMPUTE_PGM_RSRC1`.
    pub rsrc1: u32,
    /// `COMPUTE_PGM_RSRC2`.
    pub rsrc2: u32,
    /// `COMPUTE_PGM_RSRC3`.
    pub rsrc3: u32,
    /// `COMPUTE_USER_DATA_0` to `_15`.
    pub user_data: [u32; 16],
    /// The id of the first work-group along each axis.
    pub start: [u32; 3],
    /// How many work-groups run along each axis, a partial one included.
    pub groups: [u32; 3],
    /// `COMPUTE_NUM_THREAD_X`, `_Y` and `_Z`.
    pub group_size: [GroupSize; 3],
    /// The initiator's `CS_W32_EN`: 32 lanes to a wave instead of 64.
    pub wave32: bool,
    /// The scratch buffer in bytes: `COMPUTE_DISPATCH_SCRATCH_BASE_HI:LO << 8`.
    pub scratch_base: u64,
    /// `COMPUTE_TMPRING_SIZE`.
    pub tmpring_size: u32,
    /// Shader engines of the chip.
    pub shader_engines: u32,
    /// Compute units of the chip.
    pub compute_units: u32,
    /// Whether a SIMD has 1024 vector registers instead of 1536.
    pub small_vgpr_file: bool,
    /// The queue's doorbell id, which a trapping wave asks for (E12).
    pub doorbell_id: u32,
    /// Where flat addresses reach LDS; Linux uses `1 << 48`.
    pub shared_aperture: u64,
    /// Where flat addresses reach scratch; Linux uses `2 << 48`.
    pub private_aperture: u64,
    /// Whether to look for a missing wait (W1, W2).
    pub check_waits: bool,
    /// Whether that check also looks for races in LDS and for unwritten LDS (W3 to W5).
    pub check_lds: bool,
}
