//! Vector instructions that are not a function of one lane's operands.

use super::Formula;
use super::dpp::Dpp;
use super::media::byte_differences;
use super::pipeline::{VectorOp, Workspace, execute};
use crate::sim::bits::{field, join};
use crate::sim::isa::operand::Source;
use crate::sim::isa::wave::{LANES, Row, Wave, sgpr};

/// Which register numbers M0 is added to (§7.8).
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Indexing {
    Source,
    Destination,
    Both,
    /// Each has its own field of M0.
    Split,
}

impl Indexing {
    pub fn offsets(self, m0: u32) -> [u32; 2] {
        match self {
            Self::Source => [m0, 0],
            Self::Destination => [0, m0],
            Self::Both => [m0, m0],
            Self::Split => [field(m0, 9, 0), field(m0, 25, 16)],
        }
    }
}

pub enum LaneKind {
    ReadFirst,
    Read,
    Write,
    Permute16 {
        across: bool,
        per_lane: bool,
    },
    Permute64,
    /// The formula is `v_mov_b32`.
    MoveRelative(Indexing, Formula),
    SwapRelative,
    FourMaskedSums,
}

/// The instruction `v_<name>`.
pub fn find(name: &str) -> Option<LaneKind> {
    let relative = |indexing| Some(LaneKind::MoveRelative(indexing, super::find("mov_b32")?));
    Some(match name {
        "readfirstlane_b32" => LaneKind::ReadFirst,
        "readlane_b32" => LaneKind::Read,
        "writelane_b32" => LaneKind::Write,
        "permlane16_b32" | "permlanex16_b32" | "permlane16_var_b32" | "permlanex16_var_b32" => {
            LaneKind::Permute16 { across: name.contains("x16"), per_lane: name.contains("var") }
        }
        "permlane64_b32" => LaneKind::Permute64,
        "movrels_b32" => relative(Indexing::Source)?,
        "movreld_b32" => relative(Indexing::Destination)?,
        "movrelsd_b32" => relative(Indexing::Both)?,
        "movrelsd_2_b32" => relative(Indexing::Split)?,
        "swaprel_b32" => LaneKind::SwapRelative,
        "mqsad_u32_u8" => LaneKind::FourMaskedSums,
        _ => return None,
    })
}

/// Which lane of a row of 16 each lane reads.
#[derive(Clone, Copy)]
pub enum Selects {
    /// Two dwords with four bits for each lane, the same in every row.
    Uniform([Source; 2]),
    /// A vector register.
    PerLane(u8),
}

/// `to` is a scalar register for `Read`, and a vector register otherwise.
pub enum LaneOp {
    /// With no `lane`, reads the first active one.
    Read {
        to: u8,
        from: Source,
        lane: Source,
    },
    Write {
        to: u8,
        from: Source,
        lane: Source,
    },
    /// `selects` take the place of those of `pattern`.
    Permute16 {
        to: u8,
        from: Source,
        selects: Selects,
        pattern: Dpp,
        across: bool,
    },
    Permute64 {
        to: u8,
        from: Source,
    },
    MoveRelative(Indexing, VectorOp),
    SwapRelative([u8; 2]),
    /// `v_mqsad_u32_u8`, whose sums take four registers.
    FourMaskedSums {
        to: u8,
        bytes: Source,
        reference: Source,
        sums: u8,
        saturate: bool,
    },
}

/// Dword `dword` of an operand of any kind, in every lane of `half`.
fn row_of(wave: &Wave, half: usize, source: Source, dword: u8) -> Row {
    match source {
        Source::Vgpr(first) => *wave.vgpr(half, first + dword),
        scalar => Row([(wave.scalar(scalar, true) >> (32 * dword)) as u32; LANES]),
    }
}

/// The register `offset` after `base`, if the wave has it.
fn indexed(wave: &Wave, base: u8, offset: u32) -> Option<u8> {
    let index = base.checked_add(offset.try_into().ok()?)?;
    wave.has_vgpr(index).then_some(index)
}

impl LaneOp {
    #[inline(never)]
    pub fn execute(&self, wave: &mut Wave, workspace: &mut Workspace) {
        let locate = |wave: &Wave, lane| {
            let lane = match lane {
                Source::Unused => wave.mask(sgpr::EXEC).trailing_zeros() as usize,
                lane => wave.scalar(lane, false) as usize,
            };
            (lane / LANES % wave.halves(), lane % LANES)
        };
        match *self {
            Self::Read { to, from, lane } => {
                let (half, lane) = locate(wave, lane);
                wave.set_sgpr(to, row_of(wave, half, from, 0)[lane].into(), false);
            }
            Self::Write { to, from, lane } => {
                let (half, lane) = locate(wave, lane);
                wave.vgpr_mut(half, to)[lane] = wave.scalar(from, false) as u32;
            }
            Self::Permute16 { to, from, selects, pattern, across } => {
                for half in 0..wave.halves() {
                    let selects = match selects {
                        Selects::PerLane(vgpr) => *wave.vgpr(half, vgpr),
                        Selects::Uniform(dwords) => {
                            let [low, high] = dwords.map(|it| wave.scalar(it, false) as u32);
                            let pattern = Dpp { selects: join(low, high), ..pattern };
                            Row::from_fn(|lane| pattern.select(lane) as u32)
                        }
                    };
                    let (from, mut row) = (row_of(wave, half, from, 0), Row::default());
                    let (across, active) = (16 * usize::from(across), wave.active(half));
                    let select = |lane: usize| selects[lane] as usize;
                    let lanes =
                        pattern.gather_selected(select, across, &from, half, active, &mut row);
                    wave.vgpr_mut(half, to).merge(&row, lanes, u32::MAX);
                }
            }
            Self::Permute64 { to, from } if wave.wave64 => {
                let swapped = [1, 0].map(|other| row_of(wave, other, from, 0));
                for (half, row) in swapped.iter().enumerate() {
                    write(wave, half, to, row);
                }
            }
            Self::Permute64 { .. } => {}
            Self::MoveRelative(indexing, op) => move_relative(indexing, op, wave, workspace),
            Self::SwapRelative(bases) => swap_relative(bases, wave),
            Self::FourMaskedSums { to, bytes, reference, sums, saturate } => {
                for half in 0..wave.halves() {
                    let [low, high] = [0, 1].map(|dword| row_of(wave, half, bytes, dword));
                    let reference = row_of(wave, half, reference, 0);
                    let add = if saturate { u32::saturating_add } else { u32::wrapping_add };
                    let rows = [0, 1, 2, 3].map(|index: u8| {
                        Row::from_fn(|lane| {
                            let bytes = (join(low[lane], high[lane]) >> (8 * index)) as u32;
                            let sum = wave.vgpr(half, sums + index)[lane];
                            add(sum, byte_differences(bytes, reference[lane], true))
                        })
                    });
                    (0..4).for_each(|index| write(wave, half, to + index, &rows[index as usize]));
                }
            }
        }
    }
}

fn write(wave: &mut Wave, half: usize, to: u8, row: &Row) {
    let lanes = wave.active(half);
    wave.vgpr_mut(half, to).merge(row, lanes, u32::MAX);
}

/// Beyond the wave's registers it reads v0 and writes nothing (§3.3.2.2).
fn move_relative(indexing: Indexing, mut op: VectorOp, wave: &mut Wave, workspace: &mut Workspace) {
    let [source, destination] = indexing.offsets(wave.sgpr(sgpr::M0));
    if let Source::Vgpr(base) = &mut op.operands[0].source {
        *base = indexed(wave, *base, source).unwrap_or(0);
    }
    if let Some(index) = indexed(wave, op.destination, destination) {
        op.destination = index;
        execute(&[op], wave, workspace);
    }
}

fn swap_relative(bases: [u8; 2], wave: &mut Wave) {
    let offsets = Indexing::Split.offsets(wave.sgpr(sgpr::M0));
    let [Some(a), Some(b)] = [0, 1].map(|i| indexed(wave, bases[i], offsets[i])) else { return };
    for half in 0..wave.halves() {
        let rows = [*wave.vgpr(half, a), *wave.vgpr(half, b)];
        write(wave, half, a, &rows[1]);
        write(wave, half, b, &rows[0]);
    }
}
