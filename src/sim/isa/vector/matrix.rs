//! WMMA and SWMMAC: D = A × B + C for matrices that are spread over a wave (§7.9, RDNA4 §7.12).
//!
//! D has 16 rows and 16 columns. In each group of 16 lanes, lane `i` holds elements of row `i` of A
//! and of column `i` of B, C and D. This file sees every operand as a wave32 holds it, in two such
//! groups.
//!
//! - On RDNA3 each group has all of A and B, and the groups take turns with the rows of D.
//! - On RDNA4 each group has half of the terms of every sum, and eight consecutive rows of D.
//!
//! A sparse A leaves out two elements in four, and has two bits of index for each that it keeps.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::dot::element;
use crate::sim::bits::ones;
use crate::sim::isa::float::eight_bit::EightBit;
use crate::sim::isa::float::halves;
use crate::sim::isa::host;
use crate::sim::isa::operand::{Part, Source, Type};
use crate::sim::isa::set::InstructionSet;
use crate::sim::isa::wave::{LANES, Row, Wave, folded, per_lane};

const SIZE: usize = 16;
const A: usize = 0;
const B: usize = 1;

/// For each of a lane's eight elements of C or D, its bits in the low end of a dword.
type Sums = [Row; 8];
/// For each place in a lane's registers, the element that each lane holds there.
type Factor<T, const PLACES: usize> = [[T; LANES]; PLACES];

#[derive(Clone, Copy)]
enum Elements {
    /// `Type::F16` or `Type::Bf16`.
    Sixteen(Type),
    Eight(EightBit),
    Integer {
        bits: usize,
    },
}

impl Elements {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "f16" => Self::Sixteen(Type::F16),
            "bf16" => Self::Sixteen(Type::Bf16),
            "iu8" => Self::Integer { bits: 8 },
            "iu4" => Self::Integer { bits: 4 },
            _ => Self::Eight(EightBit::named(name)?),
        })
    }

    fn bits(self) -> usize {
        match self {
            Self::Sixteen(_) => 16,
            Self::Eight(_) => 8,
            Self::Integer { bits } => bits,
        }
    }
}

#[derive(Clone, Copy)]
pub struct MatrixKind {
    factors: [Elements; 2],
    pub sum: Type,
    /// The elements of A and of B that one lane of a wave32 holds.
    places: [u8; 2],
    /// Whether the groups of lanes share the terms, as on RDNA4.
    pub split: bool,
}

/// The instruction `v_<name>`, such as `wmma_f32_16x16x16_fp8_bf8`.
pub fn find(name: &str, set: InstructionSet) -> Option<MatrixKind> {
    let [family @ ("wmma" | "swmmac"), sum, shape, ref factors @ ..] =
        name.split('_').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let sum = match sum {
        "f32" => Type::F32,
        "f16" => Type::F16,
        "bf16" => Type::Bf16,
        _ => Type::B32,
    };
    let factors = [Elements::named(factors.first()?)?, Elements::named(factors.last()?)?];
    let (depth, split) = (shape.strip_prefix("16x16x")?.parse::<u8>().ok()?, set.is_rdna4());
    let of_b = depth >> u8::from(split);
    Some(MatrixKind { factors, sum, places: [of_b >> u8::from(family == "swmmac"), of_b], split })
}

impl MatrixKind {
    pub fn is_sparse(self) -> bool {
        self.places[A] < self.places[B]
    }

    /// The registers of A or of B.
    pub fn factor_registers(self, operand: usize, wave64: bool) -> u32 {
        let count = u32::from(self.places[operand]) * self.factors[operand].bits() as u32 / 32;
        if wave64 && self.split { count.div_ceil(2) } else { count }
    }

    /// The registers of C, and of D. Only RDNA4 packs 16-bit sums.
    pub fn sum_registers(self, wave64: bool) -> u32 {
        (if self.split { self.sum.bits() / 4 } else { 8 }) >> u32::from(wave64)
    }

    /// The row of D that a group of lanes holds as its `index`th element.
    #[inline(always)]
    fn row(self, group: usize, index: usize) -> usize {
        if self.split { 8 * group + index } else { 2 * index + group }
    }
}

pub struct MatrixOp {
    pub kind: MatrixKind,
    pub factors: [u8; 2],
    pub addend: Source,
    pub destination: u8,
    /// The register with a sparse A's indices, and which of its sets of them to take.
    pub indices: Option<(u8, u8)>,
    /// Where in its register a sum lies that is not packed.
    pub part: Part,
    /// For floats, negates the low elements of A and B, and C. For integers, they are signed.
    pub neg: [bool; 3],
    /// Negates the high elements of A and B, and takes the magnitude of C.
    pub neg_high: [bool; 3],
    pub saturate: bool,
}

impl MatrixOp {
    /// All lanes take part, whatever EXEC holds.
    #[inline(never)]
    pub fn execute(&self, wave: &mut Wave) {
        host::fastest(
            wave,
            #[inline(always)]
            |wave| {
                let mut sums = Sums::default();
                for (index, sum) in sums.iter_mut().enumerate() {
                    let (half, register, part) = self.sum_place(index, wave.wave64);
                    *sum = match self.addend {
                        Source::Vgpr(first) => {
                            let row = wave.vgpr(half, first + register);
                            Row::from_fn(|lane| row[lane] >> part.shift())
                        }
                        constant => Row([wave.scalar(constant, false) as u32; LANES]),
                    };
                }
                match self.kind.factors[A] {
                    Elements::Integer { bits } => self.integers(bits as u32, wave, &mut sums),
                    _ => self.floats(wave, &mut sums),
                }
                for (index, sum) in sums.iter().enumerate() {
                    let (half, register, part) = self.sum_place(index, wave.wave64);
                    let placed = Row::from_fn(|lane| sum[lane] << part.shift());
                    let destination = wave.vgpr_mut(half, self.destination + register);
                    destination.merge(&placed, u32::MAX, part.mask());
                }
            },
        );
    }

    /// The half of the wave, the register and the part of it that hold a lane's `index`th sum.
    #[inline(always)]
    fn sum_place(&self, index: usize, wave64: bool) -> (usize, u8, Part) {
        let ((half, register), part) = match (self.kind.split, self.kind.sum.bits()) {
            (true, 16) => (folded(index / 2, 4, wave64), Part::half(index % 2 == 1)),
            (true, _) => (folded(index, 8, wave64), Part::Whole),
            (false, _) if wave64 => ((index % 2, index as u8 / 2), self.part),
            (false, _) => ((0, index as u8), self.part),
        };
        (half, register, part)
    }

    /// The register that holds one of A's or B's places.
    ///
    /// A wave64 on RDNA3 reads only its lower 32 lanes. The manual asks for copies in the others,
    /// but AMD's own Winograd kernels in MIOpen leave them unset.
    #[inline(always)]
    fn factor_register<'a>(&self, wave: &'a Wave, operand: usize, place: usize) -> &'a Row {
        let index = place * self.kind.factors[operand].bits() / 32;
        let count = self.kind.factor_registers(operand, false) as usize;
        let (half, register) = folded(index, count, wave.wave64 && self.kind.split);
        wave.vgpr(half, self.factors[operand] + register)
    }

    /// Two bits for each of A's places. They lie in the same half of the wave as those places.
    #[inline(always)]
    fn sparse_indices(&self, wave: &Wave) -> Option<Row> {
        let (register, set) = self.indices?;
        let in_both_halves = wave.wave64 && self.kind.factor_registers(A, false) > 1;
        let bits = u32::from(self.kind.places[A]) * if in_both_halves { 1 } else { 2 };
        let of = |half, lane: usize| {
            wave.vgpr(half, register)[lane] >> (u32::from(set) * bits % 32) & ones(bits) as u32
        };
        Some(Row::from_fn(|lane| {
            of(0, lane) | if in_both_halves { of(1, lane) << bits } else { 0 }
        }))
    }

    #[inline(always)]
    fn floats(&self, wave: &Wave, sums: &mut Sums) {
        let mut signs =
            [A, B].map(|i| u32::from(self.neg[i]) << 15 | u32::from(self.neg_high[i]) << 31);
        if self.kind.is_sparse() {
            // B's signs change after its elements have been picked to meet A's.
            signs = [signs[A] ^ signs[B], 0];
        }
        let mut factors: [Factor<f32, 16>; 2] = Default::default();
        for (operand, factor) in factors.iter_mut().enumerate() {
            for (place, elements) in
                factor[..self.kind.places[operand].into()].iter_mut().enumerate()
            {
                let row = self.factor_register(wave, operand, place);
                *elements = match self.kind.factors[operand] {
                    Elements::Sixteen(of) => widen(
                        &Row::from_fn(|lane| (row[lane] ^ signs[operand]) >> (16 * (place % 2))),
                        of,
                    ),
                    Elements::Eight(of) => {
                        per_lane(|lane| of.widen((row[lane] >> (8 * (place % 4))) as u8))
                    }
                    Elements::Integer { .. } => continue,
                };
            }
        }
        let has_modifiers = matches!(self.kind.factors[A], Elements::Sixteen(_));
        let (abs, neg) = (has_modifiers && self.neg_high[2], has_modifiers && self.neg[2]);
        let indices = self.sparse_indices(wave);
        for (index, sum) in sums.iter_mut().enumerate() {
            let mut values = widen(sum, self.kind.sum);
            for value in &mut values {
                *value = if abs { value.abs() } else { *value };
                *value = if neg { -*value } else { *value };
            }
            for &from in self.passes() {
                self.accumulate(&mut values, index, &factors, from, indices.as_ref(), f32::mul_add);
            }
            *sum = match self.kind.sum {
                Type::F16 => Row::from_fn(|lane| f16::from_f32(values[lane]).to_bits().into()),
                Type::Bf16 => Row::from_fn(|lane| bf16::from_f32(values[lane]).to_bits().into()),
                _ => Row::from_fn(|lane| values[lane].to_bits()),
            };
        }
    }

    #[inline(always)]
    fn integers(&self, bits: u32, wave: &Wave, sums: &mut Sums) {
        let mut factors: [Factor<i32, 32>; 2] = Default::default();
        for (operand, factor) in factors.iter_mut().enumerate() {
            for (place, elements) in
                factor[..self.kind.places[operand].into()].iter_mut().enumerate()
            {
                let (row, index) =
                    (self.factor_register(wave, operand, place), place as u32 % (32 / bits));
                *elements = per_lane(|lane| element(row[lane], index, bits, self.neg[operand]));
            }
        }
        let add = if self.saturate { i32::saturating_add } else { i32::wrapping_add };
        let indices = self.sparse_indices(wave);
        for (index, sum) in sums.iter_mut().enumerate() {
            for &from in self.passes() {
                let mut products = [0; LANES];
                self.accumulate(
                    &mut products,
                    index,
                    &factors,
                    from,
                    indices.as_ref(),
                    |a, b, c| a * b + c,
                );
                *sum = Row::from_fn(|lane| add(sum[lane] as i32, products[lane]) as u32);
            }
        }
    }

    /// In each pass over the terms, the group of lanes from which each group takes its factors.
    #[inline(always)]
    fn passes(&self) -> &'static [[usize; 2]] {
        if self.kind.split { &[[0, 0], [1, 1]] } else { &[[0, 1]] }
    }

    /// Adds one pass of terms to each lane's `index`th sum.
    #[inline(always)]
    fn accumulate<T: Copy, const PLACES: usize>(
        &self,
        sums: &mut [T; LANES],
        index: usize,
        [a, b]: &[Factor<T, PLACES>; 2],
        from: [usize; 2],
        indices: Option<&Row>,
        multiply_add: impl Fn(T, T, T) -> T,
    ) {
        let holders =
            [0, 1].map(|group| (SIZE * from[group] + self.kind.row(group, index)) % LANES);
        for (place, a) in a[..self.kind.places[A].into()].iter().enumerate() {
            for (group, sums) in sums.as_chunks_mut::<SIZE>().0.iter_mut().enumerate() {
                let holder = holders[group];
                let partner = indices.map_or(place, |indices| {
                    place / 2 * 4 + (indices[holder] >> (2 * place)) as usize % 4
                });
                let b = &b[partner % PLACES].as_chunks::<SIZE>().0[from[group] % 2];
                for column in 0..SIZE {
                    sums[column] = multiply_add(a[holder], b[column], sums[column]);
                }
            }
        }
    }
}

#[inline(always)]
fn widen(bits: &Row, of: Type) -> [f32; LANES] {
    let mut values = [0.0; LANES];
    match of {
        Type::F16 => {
            let narrow: [f16; LANES] = per_lane(|lane| f16::from_bits(halves(bits[lane])[0]));
            narrow.convert_to_f32_slice(&mut values);
        }
        Type::Bf16 => values = per_lane(|lane| f32::from_bits(bits[lane] << 16)),
        _ => values = bits.map(f32::from_bits),
    }
    values
}
