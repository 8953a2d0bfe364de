//! The vector ALU formats (§15.3).

use super::format::lookup;
use super::reader::{LITERAL, Reader};
use crate::sim::bits::{bit, field};
use crate::sim::isa::instruction::Op;
use crate::sim::isa::meaning::Meaning;
use crate::sim::isa::opcodes::Encoding;
use crate::sim::isa::operand::{FIRST_VGPR, Part, Source, Type};
use crate::sim::isa::stop::Cause;
use crate::sim::isa::vector::{
    Dpp, Form, Formula, LaneKind, LaneOp, MatrixKind, MatrixOp, Modifiers, Operand, Selects,
    VectorOp,
};
use crate::sim::isa::wave::sgpr;

// Codes of the first operand which say that a DPP dword follows.
const DPP8: u32 = 233;
const DPP8_FETCH_INACTIVE: u32 = 234;
const DPP16: u32 = 250;

/// The fields of any vector ALU format. What a format lacks has its neutral value.
#[derive(Clone, Copy)]
struct Fields {
    encoding: Encoding,
    sources: [u32; 3],
    destination: u32,
    /// For each source and then the destination, whether a 16-bit value is the high one.
    high: [bool; 4],
    /// VOP3P's second OPSEL.
    high_for_high: [bool; 3],
    neg: [bool; 3],
    /// NEG_HI in VOP3P.
    abs: [bool; 3],
    clamp: bool,
    output_scale: u8,
    dpp: Option<Dpp>,
    /// Whether a one-byte operand or result is the high byte of its half.
    high_byte: bool,
    /// Whether the destination is a scalar register.
    uniform: bool,
}

impl Fields {
    /// The fields of a format without modifiers, whose second source is a vector register.
    fn short(encoding: Encoding, first: u32, second: u32, destination: u32) -> Self {
        Self {
            encoding,
            sources: [first, FIRST_VGPR + second, sgpr::VCC.into()],
            destination,
            high: [false; 4],
            high_for_high: [true; 3],
            neg: [false; 3],
            abs: [false; 3],
            clamp: false,
            output_scale: 0,
            dpp: None,
            high_byte: false,
            uniform: false,
        }
    }

    fn read(reader: &mut Reader, encoding: Encoding) -> Result<Self, Cause> {
        let mut fields =
            Self::short(encoding, reader.field(8, 0), reader.field(16, 9), reader.field(24, 17));
        if fields.is_long() {
            fields.sources = [32, 41, 50].map(|low| reader.field(low + 8, low));
            fields.destination = reader.field(7, 0);
            fields.high = [11, 12, 13, 14].map(|index| reader.bit(index));
            fields.neg = [61, 62, 63].map(|index| reader.bit(index));
            fields.abs = [8, 9, 10].map(|index| reader.bit(index));
            fields.clamp = reader.bit(15);
        }
        match encoding {
            Encoding::Vop3 => fields.output_scale = reader.field(60, 59) as u8,
            // WAITEXP takes the place of ABS.
            Encoding::Vinterp => fields.abs = [false; 3],
            Encoding::Vop3p => fields.high_for_high = [59, 60, 14].map(|index| reader.bit(index)),
            _ => {}
        }
        let selector = fields.sources[0];
        if matches!(selector, DPP8 | DPP8_FETCH_INACTIVE | DPP16) {
            let word = reader.trailer()?;
            fields.sources[0] = FIRST_VGPR + field(word, 7, 0);
            fields.dpp = Some(match selector {
                DPP16 => Dpp::sixteen(word).ok_or(reader.illegal("the DPP control is reserved"))?,
                _ => Dpp::eight(word, selector == DPP8_FETCH_INACTIVE),
            });
            if selector == DPP16 && !fields.is_long() {
                fields.neg = [bit(word, 20), bit(word, 22), false];
                fields.abs = [bit(word, 21), bit(word, 23), false];
            }
        }
        Ok(fields)
    }

    fn is_long(&self) -> bool {
        matches!(self.encoding, Encoding::Vop3 | Encoding::Vop3p | Encoding::Vinterp)
    }

    /// In the short formats, the top bit of a 16-bit register's number picks its half (§7.4).
    fn split_halves(&mut self, formula: &Formula) {
        for index in 0..2 {
            if formula.sources[index].bits() == 16 && self.sources[index] >= FIRST_VGPR {
                self.high[index] = bit(self.sources[index], 7);
                self.sources[index] &= !0x80;
            }
        }
        if formula.result.bits() == 16 {
            self.high[3] = bit(self.destination, 7);
            self.destination &= !0x80;
        }
    }

    /// Moves the sources to where the formula expects them.
    fn arrange(&mut self, form: Form) {
        match form {
            Form::Accumulate | Form::WritesByte => {
                let file = if self.uniform { 0 } else { FIRST_VGPR };
                self.high_byte = self.high[2];
                (self.sources[2], self.high[2]) = (file + self.destination, self.high[3]);
            }
            Form::ReadsByte => self.high_byte = self.high[1],
            Form::LiteralFactor => {
                (self.sources[2], self.high[2]) = (self.sources[1], self.high[1]);
                (self.sources[1], self.high[1]) = (LITERAL, false);
            }
            Form::LiteralAddend => self.sources[2] = LITERAL,
            Form::Interpolate { first_step, .. } => {
                self.dpp = Some(Dpp::quad_broadcast(if first_step { 1 } else { 2 }));
            }
            _ => {}
        }
    }

    fn operand(
        &self,
        reader: &mut Reader,
        formula: &Formula,
        index: usize,
    ) -> Result<Operand, Cause> {
        let (code, mut of) = (self.sources[index], formula.sources[index]);
        let (high, neg, abs) = (self.high[index], self.neg[index], self.abs[index]);
        let mut modifiers = Modifiers { neg: [neg, neg && of.is_pair()], abs, ..Modifiers::NONE };
        let packed = self.encoding == Encoding::Vop3p;
        match formula.form {
            Form::SignsInNeg => modifiers = Modifiers::NONE,
            Form::Mixed { .. } if self.high_for_high[index] => {
                (of, modifiers.widen) = (Type::F16, true);
            }
            Form::Interpolate { first_step, halves: true }
                if index == 0 || (index == 2 && first_step) =>
            {
                (of, modifiers.widen) = (Type::F16, true);
            }
            _ if packed && of.is_pair() => {
                let from_high = [high, self.high_for_high[index]];
                modifiers = Modifiers { from_high, neg: [neg, abs], ..Modifiers::NONE };
            }
            _ => {}
        }
        if of.bits() == 16 {
            modifiers.from_high[0] = high;
        }
        // Where no OPSEL can ask for it, an inline constant fills both halves anyway (§7.5.1).
        let inline = (128..LITERAL).contains(&code);
        if inline && (of == Type::Bf16Pair || (of == Type::F16Pair && !packed)) {
            modifiers.from_high = [false; 2];
        }
        Ok(Operand { source: reader.source(code, of)?, modifiers })
    }

    /// The operation, once the fields have been arranged.
    fn build(mut self, reader: &mut Reader, formula: &'static Formula) -> Result<VectorOp, Cause> {
        let mut op = VectorOp::new(formula);
        if formula.writes_flags {
            op.flags_to = match (formula.form, self.encoding, formula.result) {
                (Form::WritesExec, ..) => sgpr::EXEC,
                (_, Encoding::Vop3, Type::None) => reader.sgprs_written(self.destination, 1)?,
                // VOP3SD, whose scalar destination takes the place of ABS and OPSEL.
                (_, Encoding::Vop3, _) => {
                    (self.abs, self.high) = Default::default();
                    reader.sgprs_written(reader.field(14, 8), 1)?
                }
                _ => sgpr::VCC,
            };
        }
        for index in 0..3 {
            if formula.sources[index] != Type::None {
                op.operands[index] = self.operand(reader, formula, index)?;
            }
        }
        match formula.form {
            Form::ReadsMask => op.flags_from = reader.mask(self.sources[2])?,
            Form::ReadsVcc => op.flags_from = Source::Sgpr(sgpr::VCC),
            Form::ReadsByte | Form::WritesByte => {
                op.flags_from = Source::Constant(if self.high_byte { u64::MAX } else { 0 });
            }
            Form::SignsInNeg => op.signed = [self.neg[0], self.neg[1]],
            Form::Mixed { high } => self.high[3] = high,
            _ => {}
        }
        if self.dpp.is_some() && formula.sources[0].is_wide() {
            return Err(reader.illegal("DPP cannot move 64-bit operands"));
        }
        op.destination = match self.uniform {
            true => reader.sgprs_written(self.destination, formula.result.registers())?,
            false => reader.vgprs(self.destination, formula.result.registers())?,
        };
        op.modifiers_heed_mode = !reader.is_rdna4();
        op.part = if formula.result.bits() == 16 { Part::half(self.high[3]) } else { Part::Whole };
        op.dpp = self.dpp;
        // Float dot products ignore the output modifiers (§7.2.3.1).
        if !formula.sources[0].is_pair() {
            (op.clamp, op.output_scale) = (self.clamp, self.output_scale);
        }
        Ok(op.finish())
    }

    fn single(mut self, reader: &mut Reader, formula: &'static Formula) -> Result<VectorOp, Cause> {
        if !self.is_long() && formula.form != Form::ReadsByte {
            self.split_halves(formula);
        }
        self.arrange(formula.form);
        self.build(reader, formula)
    }
}

pub fn single(
    reader: &mut Reader,
    encoding: Encoding,
    formula: &'static Formula,
) -> Result<VectorOp, Cause> {
    Fields::read(reader, encoding)?.single(reader, formula)
}

/// Scalar floating point, in a scalar format or in VOP3.
pub fn uniform(
    reader: &mut Reader,
    encoding: Encoding,
    formula: &'static Formula,
    name: &str,
) -> Result<Op, Cause> {
    let mut fields = match encoding {
        Encoding::Vop3 => Fields::read(reader, encoding)?,
        _ => Fields {
            sources: [reader.field(7, 0), reader.field(15, 8), 0],
            ..Fields::short(encoding, 0, 0, reader.field(22, 16))
        },
    };
    if fields.sources[0] >= FIRST_VGPR {
        return Err(reader.illegal("an operand must be scalar"));
    }
    (fields.uniform, fields.high) = (true, [name == "s_cvt_hi_f32_f16", false, false, false]);
    fields.arrange(formula.form);
    Ok(Op::Uniform(Box::new(fields.build(reader, formula)?)))
}

/// VOPD, where `y` is the formula of the second operation.
pub fn dual(reader: &mut Reader, y: &'static Formula) -> Result<Op, Cause> {
    let Some(Meaning::Vector(x)) = lookup(reader, Encoding::Vopd, reader.field(25, 22))?.meaning()
    else {
        return Err(reader.illegal("its first half cannot be dual-issued"));
    };
    if reader.dialect.wave64 {
        // The hardware would skip the instruction (§7.6).
        let detail = "a dual-issue kernel was dispatched as wave64".into();
        return Err(Cause::Rule { rule: "P9", detail });
    }
    let x_destination = reader.field(63, 56);
    let y_destination = reader.field(55, 49) << 1 | !x_destination & 1;
    let mut half = |formula, low: u32, destination| {
        let sources = (reader.field(low + 8, low), reader.field(low + 16, low + 9));
        Fields::short(Encoding::Vopd, sources.0, sources.1, destination).single(reader, formula)
    };
    Ok(Op::VectorPair(Box::new([half(x, 0, x_destination)?, half(y, 32, y_destination)?])))
}

/// Packed math: one 16-bit operation for each half of the destination.
pub fn packed(
    reader: &mut Reader,
    encoding: Encoding,
    formula: &'static Formula,
) -> Result<Op, Cause> {
    let mut fields = Fields::read(reader, encoding)?;
    fields.arrange(formula.form);
    let ([a, b, c, _], [d, e, f]) = (fields.high, fields.high_for_high);
    let mut low = Fields { high: [a, b, c, false], ..fields };
    let mut high = Fields { high: [d, e, f, true], ..fields };
    if encoding == Encoding::Vop3p {
        (low.abs, high.abs, high.neg) = ([false; 3], [false; 3], fields.abs);
    } else if (128..LITERAL).contains(&fields.sources[0]) {
        // `v_pk_fmac_f16` has no OPSEL, and uses an inline constant for both halves.
        high.high[0] = false;
    }
    Ok(Op::VectorPair(Box::new([low.build(reader, formula)?, high.build(reader, formula)?])))
}

pub fn swap(reader: &mut Reader, formula: &'static Formula) -> Result<Op, Cause> {
    let (a, b) = (reader.field(24, 17), reader.field(7, 0));
    let mut copy =
        |from, to| Fields::short(Encoding::Vop1, FIRST_VGPR + from, 0, to).single(reader, formula);
    Ok(Op::VectorPair(Box::new([copy(a, b)?, copy(b, a)?])))
}

pub fn lane(
    reader: &mut Reader,
    encoding: Encoding,
    kind: &'static LaneKind,
) -> Result<LaneOp, Cause> {
    let fields = Fields::read(reader, encoding)?;
    let Fields { sources: [a, b, c], destination, .. } = fields;
    Ok(match *kind {
        LaneKind::MoveRelative(indexing, ref formula) => {
            LaneOp::MoveRelative(indexing, fields.single(reader, formula)?)
        }
        _ if fields.dpp.is_some() => return Err(reader.illegal("it cannot use DPP")),
        LaneKind::ReadFirst | LaneKind::Read => LaneOp::Read {
            to: reader.sgprs_written(destination, 1)?,
            from: reader.source(a, Type::B32)?,
            lane: match kind {
                LaneKind::Read => reader.scalar_source(b, Type::B32)?,
                _ => Source::Unused,
            },
        },
        LaneKind::Write => LaneOp::Write {
            to: reader.vgprs(destination, 1)?,
            from: reader.scalar_source(a, Type::B32)?,
            lane: reader.scalar_source(b, Type::B32)?,
        },
        LaneKind::Permute16 { across, per_lane } => LaneOp::Permute16 {
            to: reader.vgprs(destination, 1)?,
            from: reader.source(a, Type::B32)?,
            selects: match per_lane {
                true => Selects::PerLane(reader.vgprs_only(b, 1)?),
                false => Selects::Uniform([
                    reader.scalar_source(b, Type::B32)?,
                    reader.scalar_source(c, Type::B32)?,
                ]),
            },
            pattern: Dpp::selecting(0, fields.high[0], fields.high[1]),
            across,
        },
        LaneKind::Permute64 => LaneOp::Permute64 {
            to: reader.vgprs(destination, 1)?,
            from: reader.source(a, Type::B32)?,
        },
        LaneKind::SwapRelative => {
            LaneOp::SwapRelative([reader.vgprs_only(a, 1)?, reader.vgprs(destination, 1)?])
        }
        LaneKind::FourMaskedSums => LaneOp::FourMaskedSums {
            to: reader.vgprs(destination, 4)?,
            bytes: reader.source(a, Type::B64)?,
            reference: reader.source(b, Type::B32)?,
            sums: reader.vgprs_only(c, 4)?,
            saturate: fields.clamp,
        },
    })
}

pub fn matrix(reader: &mut Reader, kind: MatrixKind) -> Result<Op, Cause> {
    let Fields { sources: [a, b, c], destination, high, neg, abs, clamp, .. } =
        Fields::read(reader, Encoding::Vop3p)?;
    let wave64 = reader.dialect.wave64;
    let sums = kind.sum_registers(wave64);
    // A sparse product adds to D, and has its indices in the place of C.
    let (addend, indices) = match kind.is_sparse() {
        true => {
            (FIRST_VGPR + destination, Some((reader.vgprs_only(c, 1)?, reader.field(12, 11) as u8)))
        }
        false => (c, None),
    };
    Ok(Op::Matrix(MatrixOp {
        kind,
        factors: [
            reader.vgprs_only(a, kind.factor_registers(0, wave64))?,
            reader.vgprs_only(b, kind.factor_registers(1, wave64))?,
        ],
        addend: match addend {
            FIRST_VGPR.. => Source::Vgpr(reader.vgprs_only(addend, sums)?),
            _ => reader.source(addend, kind.sum)?,
        },
        destination: reader.vgprs(destination, sums)?,
        indices,
        part: if kind.sum.bits() == 16 { Part::half(high[2]) } else { Part::Whole },
        neg,
        neg_high: abs,
        saturate: clamp,
    }))
}
