//! The scalar ALU and control formats (§15.1).

use super::reader::{LITERAL, Reader};
use crate::sim::isa::instruction::Op;
use crate::sim::isa::opcodes::Encoding;
use crate::sim::isa::operand::{Source, Type};
use crate::sim::isa::scalar::{Control, ControlOp, Form, ScalarFormula, ScalarOp, Wait, WaitKind};
use crate::sim::isa::stop::Cause;
use crate::sim::isa::wave::sgpr;

pub fn arithmetic(
    reader: &mut Reader,
    encoding: Encoding,
    formula: ScalarFormula,
    name: &str,
) -> Result<Op, Cause> {
    let target = reader.field(22, 16);
    let [first, second] = formula.sources;
    let sources = if encoding == Encoding::Sopk {
        let immediate = reader.field(15, 0);
        let extended = if name.ends_with("u32") { immediate } else { immediate as i16 as u32 };
        let (constant, register) =
            (Source::Constant(extended.into()), reader.source(target, first)?);
        match name {
            "s_movk_i32" => [constant, Source::Unused],
            "s_cmovk_i32" => [constant, register],
            _ => [register, constant],
        }
    } else {
        let second = match (formula.form, encoding) {
            (Form::Update, _) => reader.source(target, second)?,
            (Form::SaveExec | Form::WriteExec, _) => Source::Sgpr(sgpr::EXEC),
            (Form::Plain, Encoding::Sop1) => Source::Unused,
            (Form::Plain, _) => reader.source(reader.field(15, 8), second)?,
        };
        [reader.source(reader.field(7, 0), first)?, second]
    };
    let destination = reader.sgprs_written(target, formula.result.registers())?;
    Ok(Op::Scalar(ScalarOp { formula, sources, destination }))
}

pub fn wait(reader: &mut Reader, encoding: Encoding, kind: WaitKind) -> Result<Op, Cause> {
    let of = if encoding == Encoding::Sopk { Type::B32 } else { Type::None };
    let register = reader.source(reader.field(22, 16), of)?;
    Ok(Op::Wait(Wait { kind, immediate: reader.field(15, 0) as u16, register }))
}

pub fn control(reader: &mut Reader, encoding: Encoding, control: Control) -> Result<Op, Cause> {
    let (target, low_byte) = (reader.field(22, 16), reader.field(7, 0));
    let width = |wide| if wide { Type::B64 } else { Type::B32 };
    let (source, result) = match control {
        Control::Call | Control::GetPc => (None, Type::B64),
        Control::SetPc => (Some((low_byte, Type::B64)), Type::None),
        Control::SwapPc => (Some((low_byte, Type::B64)), Type::B64),
        Control::GetRegister => (None, Type::B32),
        Control::SetRegister { literal: true } => (Some((LITERAL, Type::B32)), Type::None),
        Control::SetRegister { literal: false } => (Some((target, Type::B32)), Type::None),
        Control::GetBarrierState => (Some((low_byte, Type::B32)), Type::B32),
        Control::SignalBarrier { .. } | Control::AllocateVgprs | Control::Sleep
            if encoding == Encoding::Sop1 =>
        {
            (Some((low_byte, Type::B32)), Type::None)
        }
        Control::Ask { wide } => (None, width(wide)),
        Control::MoveRelative { wide, .. } => (Some((low_byte, width(wide))), width(wide)),
        _ => (None, Type::None),
    };
    Ok(Op::Control(ControlOp {
        control,
        immediate: if encoding == Encoding::Sop1 { low_byte } else { reader.field(15, 0) } as u16,
        source: source.map_or(Ok(Source::Unused), |(code, of)| reader.source(code, of))?,
        destination: reader.sgprs_written(target, result.registers())?,
    }))
}
