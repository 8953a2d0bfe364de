//! What is wrong with a machine.

use serde::Serialize;

use super::Stage;

/// One thing that is wrong, and the fewest GPUs that explain it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// Whether it rejects the machine.
    pub severity: Severity,
    /// Its kind.
    pub code: Code,
    /// Where those GPUs are. The partitions of a card share one address.
    pub pci_addresses: Vec<String>,
    /// Their names. A GPU that no driver lists has none.
    pub devices: Vec<String>,
    /// What was seen.
    pub message: String,
    /// What to do about it.
    pub remedy: String,
    /// The part of the check that it belongs to.
    pub stage: Stage,
}

/// How much a finding counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// It rejects the machine.
    Fail,
    /// It may be by design.
    Warn,
}

/// The kinds of finding. Their names are part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "docs/accepting.md describes each")]
pub enum Code {
    NoGpu,
    DriverFailed,
    GpuMissing,
    GpuCount,
    GpuChanged,
    GpuUnsupported,
    DoctorFailed,
    GpuHung,
    GpuFault,
    GpuError,
    LinkNarrow,
    LinkSlow,
    LinkErrors,
    LinkBelowExpected,
    SlotNarrow,
    CopySlow,
    CopyCorrupt,
    SharedUplink,
    SlowTogether,
    NoPeerAccess,
    PeerSlow,
    PeerCorrupt,
    VramCorrupt,
    VramSlow,
    VramInUse,
    ComputeWrong,
    ComputeSlow,
    TooHot,
}

impl Code {
    /// Where it usually shows. A GPU can stop in any stage.
    pub(super) fn stage(self) -> Stage {
        use Code::*;
        match self {
            NoGpu | DriverFailed | GpuMissing | GpuCount | GpuChanged => Stage::Inventory,
            GpuUnsupported | DoctorFailed | GpuHung | GpuFault | GpuError => Stage::Doctor,
            LinkNarrow | LinkSlow | LinkErrors | LinkBelowExpected | SlotNarrow | CopySlow
            | CopyCorrupt => Stage::Link,
            SharedUplink | SlowTogether => Stage::Together,
            NoPeerAccess | PeerSlow | PeerCorrupt => Stage::Peers,
            VramCorrupt | VramSlow | VramInUse => Stage::Vram,
            ComputeWrong | ComputeSlow | TooHot => Stage::Heat,
        }
    }
}
