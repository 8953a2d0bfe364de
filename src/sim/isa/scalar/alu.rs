//! Scalar integer arithmetic (§6).

use crate::sim::bits::{bit, field, ones, sign_extend};
use crate::sim::isa::operand::{Source, Type};
use crate::sim::isa::wave::{Wave, sgpr};

/// The operands, zero-extended.
#[derive(Clone, Copy)]
struct Inputs {
    a: u64,
    b: u64,
    scc: bool,
    /// The width of `a`.
    bits: u32,
}

/// A result and the new SCC.
type Output = (u64, bool);

impl Inputs {
    fn signed(self) -> (i64, i64) {
        (sign_extend(self.a, self.bits), sign_extend(self.b, self.bits))
    }

    /// `b` as a shift count or a bit number.
    fn shift(self) -> u32 {
        self.b as u32 & (self.bits - 1)
    }

    fn keep_scc(self, value: u64) -> Output {
        (value, self.scc)
    }

    fn nonzero(self, value: u64) -> Output {
        (value, value & ones(self.bits) != 0)
    }

    fn pick(self, first: bool) -> Output {
        (if first { self.a } else { self.b }, first)
    }

    /// A bit position, or -1 if the search found none.
    fn position(self, found: u32) -> Output {
        self.keep_scc(if found < self.bits { found.into() } else { u64::MAX })
    }

    fn leading_zeros(self, value: u64) -> Output {
        self.position((value << (64 - self.bits)).leading_zeros())
    }

    /// Sets `pattern << stride * i` for each group `i` of `width` bits in `a` that is not zero.
    fn spread(self, width: u32, stride: u32, pattern: u64) -> u64 {
        (0..self.bits / width)
            .filter(|group| self.a >> (group * width) & ones(width) != 0)
            .fold(0, |result, group| result | pattern << (group * stride))
    }

    fn pack(self, low_from: u32, high_from: u32) -> Output {
        self.keep_scc(self.a >> low_from & 0xffff | self.b >> high_from << 16)
    }
}

fn carry(sum: u64) -> Output {
    (sum, sum >> 32 != 0)
}

fn overflow(sum: i64) -> Output {
    (sum as u64, i32::try_from(sum).is_err())
}

/// Where the second operand comes from and where the result goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Plain,
    /// The second operand is the destination.
    Update,
    /// The second operand and the result are EXEC. The destination gets the old EXEC.
    SaveExec,
    /// The same, but the destination gets the new EXEC.
    WriteExec,
}

#[derive(Clone, Copy)]
pub struct ScalarFormula {
    function: fn(Inputs) -> Output,
    pub sources: [Type; 2],
    pub result: Type,
    pub form: Form,
}

pub struct ScalarOp {
    pub formula: ScalarFormula,
    pub sources: [Source; 2],
    pub destination: u8,
}

impl ScalarOp {
    #[inline(always)]
    pub fn execute(&self, wave: &mut Wave) {
        let ScalarFormula { function, sources, result, form } = self.formula;
        let a = wave.scalar(self.sources[0], sources[0].is_wide());
        let b = wave.scalar(self.sources[1], sources[1].is_wide());
        let bits = if sources[0].is_wide() { 64 } else { 32 };
        let (value, scc) = function(Inputs { a, b, scc: wave.scc(), bits });
        wave.set_scc(scc);
        if matches!(form, Form::SaveExec | Form::WriteExec) {
            wave.set_sgpr(sgpr::EXEC, value, result.is_wide());
        }
        let value = if form == Form::SaveExec { b } else { value };
        wave.set_sgpr(self.destination, value, result.is_wide());
    }
}

/// The formula of `s_<name>`.
pub fn find(name: &str) -> Option<ScalarFormula> {
    let (stem, suffix) = name.rsplit_once('_')?;
    let own = match suffix {
        "i64" => Type::I64,
        "b64" | "u64" => Type::B64,
        _ => Type::B32,
    };
    let signed = suffix.starts_with('i');
    let formula =
        |function, sources, result, form| ScalarFormula { function, sources, result, form };
    if let Some(condition) = stem.strip_prefix("cmp_").or(stem.strip_prefix("cmpk_")) {
        return Some(formula(comparison(condition, signed)?, [own; 2], Type::None, Form::Plain));
    }
    for (ending, form) in [("_saveexec", Form::SaveExec), ("_wrexec", Form::WriteExec)] {
        if let Some(operation) = stem.strip_suffix(ending) {
            return Some(formula(logic(operation)?, [own; 2], own, form));
        }
    }
    let (sources, result, form) = match stem {
        "cmov" | "cmovk" => ([own; 2], own, Form::Update),
        "bitset0" | "bitset1" => ([Type::B32, own], own, Form::Update),
        "bitcmp0" | "bitcmp1" => ([own, Type::B32], Type::None, Form::Plain),
        "lshl" | "lshr" | "ashr" | "bfe" => ([own, Type::B32], own, Form::Plain),
        "bfm" => ([Type::B32; 2], own, Form::Plain),
        "bitreplicate_b64" => ([Type::B32, Type::None], Type::B64, Form::Plain),
        _ if stem.ends_with("_i32") => ([own, Type::None], Type::B32, Form::Plain),
        _ => ([own; 2], own, Form::Plain),
    };
    let function = logic(stem).or_else(|| arithmetic(stem, signed)).or_else(|| bitwise(name))?;
    Some(formula(function, sources, result, form))
}

type Function = fn(Inputs) -> Output;

fn comparison(condition: &str, signed: bool) -> Option<Function> {
    Some(match (condition, signed) {
        ("eq", _) => |i| (0, i.a == i.b),
        ("lg", _) => |i| (0, i.a != i.b),
        ("gt", false) => |i| (0, i.a > i.b),
        ("ge", false) => |i| (0, i.a >= i.b),
        ("lt", false) => |i| (0, i.a < i.b),
        ("le", false) => |i| (0, i.a <= i.b),
        ("gt", true) => |i| (0, i.a as i32 > i.b as i32),
        ("ge", true) => |i| (0, i.a as i32 >= i.b as i32),
        ("lt", true) => |i| (0, (i.a as i32) < i.b as i32),
        ("le", true) => |i| (0, i.a as i32 <= i.b as i32),
        _ => return None,
    })
}

fn logic(operation: &str) -> Option<Function> {
    Some(match operation {
        "not" => |i| i.nonzero(!i.a),
        "and" => |i| i.nonzero(i.a & i.b),
        "or" => |i| i.nonzero(i.a | i.b),
        "xor" => |i| i.nonzero(i.a ^ i.b),
        "nand" => |i| i.nonzero(!(i.a & i.b)),
        "nor" => |i| i.nonzero(!(i.a | i.b)),
        "xnor" => |i| i.nonzero(!(i.a ^ i.b)),
        "and_not0" => |i| i.nonzero(!i.a & i.b),
        "and_not1" => |i| i.nonzero(i.a & !i.b),
        "or_not0" => |i| i.nonzero(!i.a | i.b),
        "or_not1" => |i| i.nonzero(i.a | !i.b),
        _ => return None,
    })
}

fn arithmetic(stem: &str, signed: bool) -> Option<Function> {
    Some(match (stem, signed) {
        ("mov" | "movk", _) => |i| i.keep_scc(i.a),
        ("cmov" | "cmovk" | "cselect", _) => |i| i.pick(i.scc),
        ("add_nc", _) => |i| i.keep_scc(i.a.wrapping_add(i.b)),
        ("sub_nc", _) => |i| i.keep_scc(i.a.wrapping_sub(i.b)),
        ("add" | "add_co", false) => |i| carry(i.a + i.b),
        ("sub" | "sub_co", false) => |i| carry(i.a.wrapping_sub(i.b)),
        ("addc" | "add_co_ci", _) => |i| carry(i.a + i.b + u64::from(i.scc)),
        ("subb" | "sub_co_ci", _) => |i| carry(i.a.wrapping_sub(i.b + u64::from(i.scc))),
        ("add" | "add_co" | "addk" | "addk_co", true) => |i| overflow(i.signed().0 + i.signed().1),
        ("sub" | "sub_co", true) => |i| overflow(i.signed().0 - i.signed().1),
        ("lshl1_add", _) => |i| carry((i.a << 1) + i.b),
        ("lshl2_add", _) => |i| carry((i.a << 2) + i.b),
        ("lshl3_add", _) => |i| carry((i.a << 3) + i.b),
        ("lshl4_add", _) => |i| carry((i.a << 4) + i.b),
        ("mul" | "mulk", _) => |i| i.keep_scc(i.a.wrapping_mul(i.b)),
        ("mul_hi", false) => |i| i.keep_scc((i.a * i.b) >> 32),
        ("mul_hi", true) => |i| i.keep_scc((i.signed().0 * i.signed().1) as u64 >> 32),
        ("abs", _) => |i| i.nonzero(i.signed().0.unsigned_abs()),
        ("absdiff", _) => |i| i.nonzero((i.a.wrapping_sub(i.b) as i32).unsigned_abs().into()),
        ("min", false) => |i| i.pick(i.a < i.b),
        ("max", false) => |i| i.pick(i.a >= i.b),
        ("min", true) => |i| i.pick(i.signed().0 < i.signed().1),
        ("max", true) => |i| i.pick(i.signed().0 >= i.signed().1),
        ("lshl", _) => |i| i.nonzero(i.a << i.shift()),
        ("lshr", _) => |i| i.nonzero(i.a >> i.shift()),
        ("ashr", _) => |i| i.nonzero((i.signed().0 >> i.shift()) as u64),
        ("bfe", false) => |i| i.nonzero(i.a >> i.shift() & ones(field(i.b, 22, 16))),
        ("bfe", true) => |i| {
            let shifted = (i.signed().0 >> i.shift()) as u64;
            i.nonzero(sign_extend(shifted, field(i.b, 22, 16).min(64)) as u64)
        },
        _ => return None,
    })
}

fn bitwise(name: &str) -> Option<Function> {
    Some(match name {
        "brev_b32" | "brev_b64" => |i| i.keep_scc(i.a.reverse_bits() >> (64 - i.bits)),
        "ctz_i32_b32" | "ctz_i32_b64" => |i| i.position(i.a.trailing_zeros()),
        "clz_i32_u32" | "clz_i32_u64" => |i| i.leading_zeros(i.a),
        "cls_i32" | "cls_i32_i64" => |i| i.leading_zeros(if i.signed().0 < 0 { !i.a } else { i.a }),
        "bcnt0_i32_b32" | "bcnt0_i32_b64" => |i| i.nonzero((i.bits - i.a.count_ones()).into()),
        "bcnt1_i32_b32" | "bcnt1_i32_b64" => |i| i.nonzero(i.a.count_ones().into()),
        "sext_i32_i8" => |i| i.keep_scc(sign_extend(i.a, 8) as u64),
        "sext_i32_i16" => |i| i.keep_scc(sign_extend(i.a, 16) as u64),
        "bitset0_b32" => |i| i.keep_scc(i.b & !(1 << (i.a % 32))),
        "bitset0_b64" => |i| i.keep_scc(i.b & !(1 << (i.a % 64))),
        "bitset1_b32" => |i| i.keep_scc(i.b | 1 << (i.a % 32)),
        "bitset1_b64" => |i| i.keep_scc(i.b | 1 << (i.a % 64)),
        "bitcmp0_b32" | "bitcmp0_b64" => |i| (0, !bit(i.a, i.shift())),
        "bitcmp1_b32" | "bitcmp1_b64" => |i| (0, bit(i.a, i.shift())),
        "bfm_b32" => |i| i.keep_scc(ones(i.a as u32 % 32) << (i.b % 32)),
        "bfm_b64" => |i| i.keep_scc(ones(i.a as u32 % 64) << (i.b % 64)),
        "bitreplicate_b64_b32" => |i| i.keep_scc(i.spread(1, 2, 0b11)),
        "quadmask_b32" | "quadmask_b64" => |i| i.nonzero(i.spread(4, 1, 1)),
        "wqm_b32" | "wqm_b64" => |i| i.nonzero(i.spread(4, 4, 0b1111)),
        "pack_ll_b32_b16" => |i| i.pack(0, 0),
        "pack_lh_b32_b16" => |i| i.pack(0, 16),
        "pack_hl_b32_b16" => |i| i.pack(16, 0),
        "pack_hh_b32_b16" => |i| i.pack(16, 16),
        _ => return None,
    })
}
