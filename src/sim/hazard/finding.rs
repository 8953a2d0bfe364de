//! Names the rule, the buffer, the other party and the missing operation of each hazard.

use super::caches::{Level, Stale};
use super::history::{Conflict, Kind};
use super::operation::Operation;
use crate::sim::memory::{GpuMemory, Mapping, Placement, Use};
use crate::sim::monitor::{Report, Severity};

pub struct Finding {
    rule: &'static str,
    severity: Severity,
    /// "a race" or "a stale read".
    hazard: &'static str,
    /// What the operation at fault does, and where.
    kind: Kind,
    address: u64,
    /// Continues "which ...".
    other: String,
    missing: String,
}

pub fn describe(buffer: &Mapping) -> String {
    let placement = match buffer.placement {
        Placement::Vram => "VRAM",
        Placement::Gtt => "GTT",
        Placement::Userptr => "userptr",
        Placement::Doorbell => "doorbell",
        Placement::Mmio => "register",
    };
    format!("the {placement} buffer {:#x}..{:#x}", buffer.start, buffer.end())
}

fn place(address: u64, memory: &GpuMemory<'_>) -> String {
    match memory.translate(address, Use::Read) {
        Ok(buffer) => format!("{address:#x} in {}", describe(buffer)),
        Err(_) => format!("{address:#x}"),
    }
}

fn verb(kind: Kind) -> &'static str {
    match kind {
        Kind::Read => "reads",
        Kind::Store => "writes",
        Kind::Atomic => "updates",
    }
}

fn cure(level: &Level) -> &'static str {
    match level {
        Level::Scalar => "GLK_INV",
        Level::Vector => "GLV_INV",
        Level::Gl1 => "GL1_INV",
        Level::Gl2 => "GL2_INV",
        Level::Hdp => "an HDP flush",
    }
}

impl Finding {
    pub fn race(operation: &Operation, kind: Kind, earlier: &Conflict<'_>) -> Self {
        let other = earlier.operation;
        let same_queue = operation.queue == other.queue;
        let (rule, missing) = match (same_queue, other.is_announced(), other.is_overtaken()) {
            _ if other.is_cp_dma() && !other.has_ended() || same_queue && other.is_cp_dma() => {
                ("P26", "a DMA_DATA of no bytes after that, as nothing else waits for it")
            }
            (true, _, _) if operation.is_cp_dma() => ("P26", "CS_PARTIAL_FLUSH between them"),
            (true, true, _) => ("P18", "CS_PARTIAL_FLUSH, as RELEASE_MEM holds nothing back"),
            (true, false, _) => ("P13", "CS_PARTIAL_FLUSH between them"),
            (false, _, true) if other.is_kernel() => {
                ("P18", "a wait for a RELEASE_MEM after that, as WRITE_DATA does not wait")
            }
            (false, _, true) => ("S5", "a wait for a fence after that, as WRITE can overtake it"),
            (false, _, false) => ("P24", "a wait for a signal that follows one of them"),
        };
        Self {
            rule,
            severity: Severity::Error,
            hazard: "a race",
            kind,
            address: earlier.address,
            other: format!("{other} {}", verb(earlier.kind)),
            missing: missing.into(),
        }
    }

    /// An access from outside a GL2 to bytes that a kernel has left in it.
    pub fn dirty(operation: &Operation, kind: Kind, earlier: &Conflict<'_>) -> Self {
        let (rule, severity) = gl2_rule(operation, earlier.operation.queue.gpu);
        Self {
            rule,
            severity,
            hazard: if kind == Kind::Read { "a stale read" } else { "a race" },
            kind,
            address: earlier.address,
            other: format!("{} wrote into GL2", earlier.operation),
            missing: "GL2_WB after that".into(),
        }
    }

    pub fn stale(reader: &Operation, stale: &Stale, buffer: &Mapping) -> Self {
        let (rule, severity) = match (stale.levels.first(), &stale.writer) {
            // HDP seems to drain by itself, or when the CPU reads back, which cannot be seen.
            (Some(Level::Hdp), _) => ("K38", Severity::Warning),
            (Some(Level::Gl2), Some(writer)) => gl2_rule(writer, reader.queue.gpu),
            (Some(Level::Gl2), None) => (cpu_rule(buffer), Severity::Error),
            _ => ("P24", Severity::Error),
        };
        let writer = stale.writer.as_ref().map_or("the CPU".into(), ToString::to_string);
        Self {
            rule,
            severity,
            hazard: "a stale read",
            kind: Kind::Read,
            address: stale.address,
            other: format!("{writer} wrote"),
            missing: stale.levels.iter().map(cure).collect::<Vec<_>>().join(" and ")
                + " after that",
        }
    }

    /// A kernel that reads and stores the same uncached bytes on gfx12.
    pub fn unordered(address: u64) -> Self {
        Self {
            rule: "N8",
            severity: Severity::Warning,
            hazard: "uncached accesses can pass each other",
            kind: Kind::Store,
            address,
            other: "it also reads".into(),
            missing: "a buffer that is COHERENT and not UNCACHED".into(),
        }
    }

    pub fn stale_code(address: u64, writer: Option<String>) -> Self {
        Self {
            rule: "P24",
            severity: Severity::Error,
            hazard: "stale code",
            kind: Kind::Read,
            address,
            other: format!("{} wrote", writer.as_deref().unwrap_or("the CPU or some earlier work")),
            missing: "GLI_INV after that".into(),
        }
    }

    /// Gives nothing if the operation has had its report.
    pub fn report(self, operation: &Operation, memory: &GpuMemory<'_>) -> Option<Report> {
        let Self { rule, severity, hazard, kind, address, other, missing } = self;
        operation.claim_report().then(|| {
            let (work, verb, place) = (operation.work, verb(kind), place(address, memory));
            let message =
                format!("{hazard}: {work} {verb} {place}, which {other}; missing {missing}");
            Report { severity, ..Report::error(rule, message) }
        })
    }
}

/// A GPU's own engines bypass its GL2 on gfx12 (N7). On gfx11 that is unconfirmed (S11).
fn gl2_rule(outsider: &Operation, gpu: usize) -> (&'static str, Severity) {
    match outsider.queue {
        queue if queue.gpu != gpu => ("P24", Severity::Error),
        queue if queue.engines_bypass_gl2 => ("N7", Severity::Error),
        _ => ("S11", Severity::Warning),
    }
}

fn cpu_rule(buffer: &Mapping) -> &'static str {
    if buffer.placement == Placement::Vram { "K38" } else { "K23" }
}

/// Only a warning, as the signal may be meant for a kernel.
pub fn unseen_by_cpu(writer: &Operation, address: u64, memory: &GpuMemory<'_>) -> Option<Report> {
    let in_vram = memory.translate(address, Use::Read).ok()?.placement == Placement::Vram;
    let message = format!(
        "a stale read if the CPU trusts this signal: {} wrote {} into GL2; \
         missing GL2_WB after that",
        writer.work,
        place(address, memory)
    );
    let host_rule = if writer.queue.engines_bypass_gl2 { "N8" } else { "K23" };
    Some(Report::warning(if in_vram { "P24" } else { host_rule }, message))
}
