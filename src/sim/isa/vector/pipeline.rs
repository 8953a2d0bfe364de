//! Fetches a formula's operands, runs it, and writes its results.

use half::f16;

use super::dpp::Dpp;
use super::formula::{Context, Flushing, Form, Formula, Inputs, Outputs};
use crate::sim::bits::{field, join};
use crate::sim::isa::float::{Float, HalfPair, Lane, Mode};
use crate::sim::isa::host;
use crate::sim::isa::operand::{Part, Source, Type};
use crate::sim::isa::wave::{LANES, Row, Wave};

/// What happens to an operand before the formula sees it, in the order of the fields.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Modifiers {
    /// For the low and the high 16 bits, whether they come from the high ones of the source.
    pub from_high: [bool; 2],
    /// The operand is an f16 that the formula takes as an f32.
    pub widen: bool,
    pub abs: bool,
    /// The second is for the high number of a pair.
    pub neg: [bool; 2],
}

impl Modifiers {
    pub const NONE: Self =
        Self { from_high: [false, true], widen: false, abs: false, neg: [false; 2] };
}

#[derive(Clone, Copy)]
pub struct Operand {
    pub source: Source,
    pub modifiers: Modifiers,
}

impl From<Source> for Operand {
    fn from(source: Source) -> Self {
        Self { source, modifiers: Modifiers::NONE }
    }
}

#[derive(Clone, Copy)]
pub struct VectorOp {
    pub formula: &'static Formula,
    pub operands: [Operand; 3],
    pub destination: u8,
    pub part: Part,
    pub flags_from: Source,
    pub flags_to: u8,
    pub dpp: Option<Dpp>,
    pub signed: [bool; 2],
    pub clamp: bool,
    /// The OMOD field.
    pub output_scale: u8,
    /// On RDNA3 the mode can turn OMOD off and let a NaN through a clamp. On RDNA4 it cannot.
    pub modifiers_heed_mode: bool,
    /// Whether an operand or the result needs more than a copy, whatever the mode.
    modified: bool,
    /// The bits of MODE that must be set for no denormal to be flushed.
    denormal_bits: u32,
    /// The bits of MODE that must be clear for the host's rounding to be right.
    rounding_bits: u32,
}

impl VectorOp {
    /// An operation with no operands yet. Fill in the public fields, then call [`Self::finish`].
    pub fn new(formula: &'static Formula) -> Self {
        Self {
            formula,
            operands: [Source::Unused.into(); 3],
            destination: 0,
            part: Part::Whole,
            flags_from: Source::Unused,
            flags_to: 0,
            dpp: None,
            signed: [false; 2],
            clamp: false,
            output_scale: 0,
            modifiers_heed_mode: false,
            modified: false,
            denormal_bits: 0,
            rounding_bits: Mode::rounding_bits(formula.result),
        }
    }

    /// Works out once what would otherwise be tested at every execution.
    pub fn finish(mut self) -> Self {
        let Formula { sources, result, flushing, .. } = *self.formula;
        self.modified = self.operands.iter().any(|operand| operand.modifiers != Modifiers::NONE)
            || self.dpp.is_some()
            || self.clamp
            || self.part != Part::Whole
            || self.output_scale != 0;
        if flushing != Flushing::Never {
            let inputs = sources.iter().fold(0, |bits, &of| bits | Mode::denormal_input_bit(of));
            self.denormal_bits = inputs | Mode::denormal_input_bit(result) << 1;
        }
        self
    }

    #[inline(always)]
    pub fn takes_addend_from_quad(&self) -> bool {
        matches!(self.formula.form, Form::Interpolate { first_step: true, .. })
    }

    #[inline(always)]
    fn has_float_result(&self) -> bool {
        Mode::denormal_input_bit(self.formula.result) != 0
    }

    /// Whether the formula's fast loop on the bare registers is all there is to do.
    #[inline(always)]
    fn is_plain(&self, mode: Mode) -> bool {
        u32::from(self.modified) | self.denormal_bits & !mode.0 | self.rounding_bits & mode.0 == 0
    }

    /// An operand where it lies, or in `spare` if it is the same in all lanes.
    #[inline(always)]
    fn fetch<'a>(
        &self,
        index: usize,
        wave: &'a Wave,
        half: usize,
        spare: &'a mut [Row; 2],
    ) -> &'a [Row; 2] {
        match self.operands[index].source {
            Source::Vgpr(first) => return wave.vgpr_pair(half, first),
            Source::Unused => {}
            scalar => broadcast(wave, scalar, self.formula.sources[index], spare),
        }
        spare
    }

    #[inline(always)]
    fn inputs<'a>(&self, rows: [&'a [Row; 2]; 3], wave: &Wave, half: usize) -> Inputs<'a> {
        let context = Context {
            mode: wave.mode,
            lane: (LANES * half) as u32,
            flag: false,
            saturate: false,
            exact: false,
            signed: self.signed,
        };
        let flags = match self.flags_from {
            Source::Sgpr(first) => wave.sgpr(first.wrapping_add(half as u8)),
            Source::Constant(mask) => (mask >> (LANES * half)) as u32,
            _ => 0,
        };
        Inputs { rows, flags, context }
    }

    #[inline(always)]
    fn compute_plain(
        &self,
        wave: &Wave,
        half: usize,
        spare: &mut [[Row; 2]; 3],
        outputs: &mut Outputs,
    ) {
        let [a, b, c] = spare;
        let rows = [
            self.fetch(0, wave, half, a),
            self.fetch(1, wave, half, b),
            self.fetch(2, wave, half, c),
        ];
        self.formula.run(&self.inputs(rows, wave, half), outputs);
    }
}

#[derive(Default)]
pub struct Workspace {
    operands: [[Row; 2]; 3],
    outputs: [Outputs; 2],
}

/// Runs one operation, or two that both read before either writes.
#[inline(always)]
pub fn execute<const N: usize>(ops: &[VectorOp; N], wave: &mut Wave, workspace: &mut Workspace) {
    let (first, last) = (&ops[0], &ops[N - 1]);
    if wave.wave64 || !first.is_plain(wave.mode) || !last.is_plain(wave.mode) {
        return execute_any(ops, wave, workspace);
    }
    // What compilers mostly emit: straight-line code, which does half the work of the loops below.
    let Workspace { operands, outputs: [of_first, of_last] } = workspace;
    let lanes = wave.active(0);
    first.compute_plain(wave, 0, operands, of_first);
    if N == 2 {
        last.compute_plain(wave, 0, operands, of_last);
        write(last, wave, 0, lanes, Part::Whole, of_last);
    }
    write(first, wave, 0, lanes, Part::Whole, of_first);
    if first.formula.writes_flags {
        wave.set_sgpr(first.flags_to, (of_first.flags & lanes).into(), false);
    }
}

#[inline(never)]
fn execute_any(ops: &[VectorOp], wave: &mut Wave, workspace: &mut Workspace) {
    host::fastest(
        workspace,
        #[inline(always)]
        |Workspace { operands, outputs }| {
            let mut flags = 0;
            for half in 0..wave.halves() {
                let mut lanes = wave.active(half);
                if lanes == 0 {
                    continue;
                }
                for (op, outputs) in ops.iter().zip(&mut *outputs) {
                    if op.is_plain(wave.mode) {
                        op.compute_plain(wave, half, operands, outputs);
                    } else {
                        lanes = compute_modified(op, wave, half, operands, outputs);
                    }
                }
                for (op, outputs) in ops.iter().zip(&*outputs) {
                    write(op, wave, half, lanes, op.part, outputs);
                }
                flags |= u64::from(outputs[0].flags & lanes) << (LANES * half);
            }
            // The mask is written last because it may also be an operand of the second half.
            if ops[0].formula.writes_flags {
                wave.set_sgpr(ops[0].flags_to, flags, wave.wave64);
            }
        },
    );
}

/// Runs an operation on scalar registers, whatever EXEC holds. A 16-bit result is zero-extended.
#[inline(never)]
pub fn execute_uniform(op: &VectorOp, wave: &mut Wave, workspace: &mut Workspace) {
    host::fastest(
        workspace,
        #[inline(always)]
        |Workspace { operands, outputs: [outputs, _] }| {
            compute_modified(op, wave, 0, operands, outputs);
            if op.formula.writes_flags {
                wave.set_scc(outputs.flags != 0);
            } else {
                wave.set_sgpr(op.destination, (outputs.rows[0][0] & op.part.mask()).into(), false);
            }
        },
    );
}

/// The long way, with modifiers, DPP or flushing. Returns the lanes that write.
#[inline(always)]
fn compute_modified(
    op: &VectorOp,
    wave: &Wave,
    half: usize,
    operands: &mut [[Row; 2]; 3],
    outputs: &mut Outputs,
) -> u32 {
    let (formula, mode) = (op.formula, wave.mode);
    let mut lanes = wave.active(half);
    for (index, rows) in operands.iter_mut().enumerate() {
        let (Operand { source, modifiers }, of) = (op.operands[index], formula.sources[index]);
        match (source, &op.dpp) {
            (Source::Unused, _) => continue,
            (Source::Vgpr(first), Some(dpp)) if index == 0 => {
                lanes = dpp.gather(wave.vgpr(half, first), half, lanes, &mut rows[0]);
            }
            (Source::Vgpr(first), _) if index == 2 && op.takes_addend_from_quad() => {
                rows[0] = Row::from_fn(|lane| wave.vgpr(half, first)[lane & !3]);
            }
            (Source::Vgpr(first), _) if of.is_wide() => *rows = *wave.vgpr_pair(half, first),
            (Source::Vgpr(first), _) => rows[0] = *wave.vgpr(half, first),
            _ => broadcast(wave, source, of, rows),
        }
        modify(rows, of, modifiers, mode);
        if formula.flushing != Flushing::Never && mode.flushes_inputs(of) {
            flush(rows, of);
        }
    }
    let mut inputs = op.inputs(operands.each_ref(), wave, half);
    inputs.context.saturate = op.clamp && !op.has_float_result();
    inputs.context.exact = op.rounding_bits & mode.0 != 0;
    formula.run(&inputs, outputs);
    if op.has_float_result() {
        finish_float(op, mode, &mut outputs.rows);
    }
    lanes
}

#[inline(always)]
fn broadcast(wave: &Wave, source: Source, of: Type, rows: &mut [Row; 2]) {
    rows[0] = Row([wave.scalar(source, false) as u32; LANES]);
    if of.is_wide() {
        rows[1] = Row([field(wave.scalar(source, true), 63, 32); LANES]);
    }
}

#[inline(always)]
fn write(op: &VectorOp, wave: &mut Wave, half: usize, lanes: u32, part: Part, outputs: &Outputs) {
    let [low, high] = &outputs.rows;
    if op.formula.result == Type::None {
        return;
    }
    let destination = wave.vgpr_mut(half, op.destination);
    if part == Part::High {
        destination.merge(&Row::from_fn(|lane| low[lane] << 16), lanes, part.mask());
    } else {
        destination.merge(low, lanes, part.mask());
    }
    if op.formula.result.is_wide() {
        wave.vgpr_mut(half, op.destination + 1).merge(high, lanes, u32::MAX);
    }
}

#[inline(always)]
fn modify(rows: &mut [Row; 2], of: Type, modifiers: Modifiers, mode: Mode) {
    let Modifiers { from_high, widen, abs, neg } = modifiers;
    if from_high != Modifiers::NONE.from_high {
        let [low, high] = from_high.map(|high| 16 * u32::from(high));
        rows[0] = Row::from_fn(|lane| rows[0][lane] >> low & 0xffff | rows[0][lane] >> high << 16);
    }
    if widen {
        widen_halves(rows, mode);
    }
    if abs || neg != [false; 2] {
        let signs = if of.is_pair() {
            [1 << 15, 1 << 31]
        } else {
            [if of.bits() == 16 { 1 << 15 } else { 1 << 31 }, 0]
        };
        let cleared = u32::from(abs) * (signs[0] | signs[1]);
        let flipped = (u32::from(neg[0]) * signs[0]) | (u32::from(neg[1]) * signs[1]);
        let row = &mut rows[usize::from(of.is_wide())];
        *row = Row::from_fn(|lane| row[lane] & !cleared ^ flipped);
    }
}

#[inline(never)]
fn widen_halves(rows: &mut [Row; 2], mode: Mode) {
    if mode.flushes_inputs(Type::F16) {
        flush(rows, Type::F16);
    }
    map(rows, f16::to_f32);
}

/// Replaces the value of each lane.
#[inline(always)]
fn map<T: Lane, U: Lane>([low, high]: &mut [Row; 2], function: impl Fn(T) -> U) {
    for lane in 0..LANES {
        let value = function(T::from_raw(join(low[lane], high[lane]))).raw();
        low[lane] = value as u32;
        if U::TYPE.is_wide() {
            high[lane] = (value >> 32) as u32;
        }
    }
}

#[inline(always)]
fn flush(rows: &mut [Row; 2], of: Type) {
    match of {
        Type::F32 => map(rows, f32::flushed),
        Type::F64 => map(rows, f64::flushed),
        _ => map(rows, |[low, high]: HalfPair| [low.flushed(), high.flushed()]),
    }
}

/// Applies the output modifiers (§7.2.3.1) and the denormal mode.
#[inline(always)]
fn finish_float(op: &VectorOp, mode: Mode, rows: &mut [Row; 2]) {
    let Formula { result, flushing, .. } = *op.formula;
    if op.clamp || op.output_scale != 0 {
        match result {
            Type::F16 => scale_and_clamp::<f16>(op, mode, rows),
            Type::F32 => scale_and_clamp::<f32>(op, mode, rows),
            Type::F64 => scale_and_clamp::<f64>(op, mode, rows),
            _ if op.clamp => map(rows, |pair: HalfPair| pair.map(|value| clamp(value, op, mode))),
            _ => {}
        }
    }
    if flushing == Flushing::InputsAndResult && mode.flushes_results(result) {
        flush(rows, result);
    }
}

#[inline(never)]
fn scale_and_clamp<T: Float>(op: &VectorOp, mode: Mode, rows: &mut [Row; 2]) {
    let turned_off = op.modifiers_heed_mode && (mode.is_ieee() || !mode.flushes_results(T::TYPE));
    if op.output_scale != 0 && !turned_off {
        let factor = T::narrow([2.0, 4.0, 0.5][usize::from(op.output_scale - 1)]);
        // Adding zero turns -0 into +0.
        map(rows, |value: T| value.flushed().times(factor).flushed().plus(T::from_raw(0)));
    }
    if op.clamp {
        map(rows, |value: T| clamp(value, op, mode));
    }
}

/// To [0, 1].
#[inline(always)]
fn clamp<T: Float>(value: T, op: &VectorOp, mode: Mode) -> T {
    let (zero, one) = (T::from_raw(0), T::narrow(1.0));
    match value {
        _ if value.not_a_number() && op.modifiers_heed_mode && !mode.clamps_nan_to_zero() => value,
        _ if value > one => one,
        _ if value > zero => value,
        _ => zero,
    }
}
