//! Reads the fields and operands of one instruction (§4.1).

use half::f16;

use crate::sim::bits::ones;
use crate::sim::isa::float::Float;
use crate::sim::isa::operand::{FIRST_VGPR, Registers, Source, Type};
use crate::sim::isa::set::Dialect;
use crate::sim::isa::stop::Cause;
use crate::sim::isa::wave::sgpr;

/// Reads the dword at an index from the start of an instruction.
pub type Fetch<'a> = &'a mut dyn FnMut(u64) -> Result<u32, Cause>;

pub const LITERAL: u32 = 255;

/// The inline float constants, from code 240 on. The last is the hardware's 1 / 2π.
const FLOATS: [f64; 9] =
    [0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0, f64::from_bits(0x3fc4_5f30_6dc9_c882)];

pub struct Reader<'a> {
    fetch: Fetch<'a>,
    pub dialect: Dialect,
    /// The dwords of the encoding proper.
    bits: u128,
    dwords: u8,
    /// The literal or DPP dword that follows them.
    trailer: Option<u32>,
    /// The registers that the fields name.
    pub named: Registers,
    /// How many vector registers the wave must have.
    pub vgpr_count: u16,
}

impl<'a> Reader<'a> {
    pub fn new(dialect: Dialect, fetch: Fetch<'a>) -> Self {
        let named = Registers::default();
        Self { fetch, dialect, bits: 0, dwords: 1, trailer: None, named, vgpr_count: 0 }
    }

    pub fn is_rdna4(&self) -> bool {
        self.dialect.set.is_rdna4()
    }

    pub fn first_dword(&mut self) -> Result<u32, Cause> {
        self.bits = (self.fetch)(0)?.into();
        Ok(self.bits as u32)
    }

    /// Reads on until the instruction has this many dwords.
    pub fn extend_to(&mut self, dwords: u8) -> Result<(), Cause> {
        while self.dwords < dwords {
            self.bits |= u128::from((self.fetch)(self.dwords.into())?) << (32 * self.dwords);
            self.dwords += 1;
        }
        Ok(())
    }

    pub fn trailer(&mut self) -> Result<u32, Cause> {
        Ok(*self.trailer.insert((self.fetch)(self.dwords.into())?))
    }

    pub fn size(&self) -> u8 {
        4 * (self.dwords + u8::from(self.trailer.is_some()))
    }

    pub fn field(&self, high: u32, low: u32) -> u32 {
        ((self.bits >> low) as u64 & ones(high - low + 1)) as u32
    }

    pub fn bit(&self, index: u32) -> bool {
        self.bits >> index & 1 != 0
    }

    pub fn illegal(&self, reason: &'static str) -> Cause {
        Cause::IllegalInstruction { word: self.bits as u32, reason }
    }

    /// The first of `count` vector registers.
    pub fn vgprs(&mut self, first: u32, count: u32) -> Result<u8, Cause> {
        if first + count > 256 {
            return Err(self.illegal("an operand runs past v255"));
        }
        if count == 0 {
            return Ok(0);
        }
        self.named.insert(FIRST_VGPR + first, count);
        self.vgpr_count = self.vgpr_count.max((first + count) as u16);
        Ok(first as u8)
    }

    /// The same, from an operand code.
    pub fn vgprs_only(&mut self, code: u32, count: u32) -> Result<u8, Cause> {
        let first = code.checked_sub(FIRST_VGPR);
        self.vgprs(first.ok_or_else(|| self.illegal("an operand must be a VGPR"))?, count)
    }

    /// The first of `count` scalar registers; the hardware aligns them (§3.3.1.3).
    pub fn sgprs(&mut self, code: u32, count: u32) -> Result<u8, Cause> {
        let first = code & !(count.next_power_of_two().min(4) - 1);
        if code > 127 || (count > 2 && first + count > sgpr::NULL.into()) {
            return Err(self.illegal("an operand runs past the scalar registers"));
        }
        if first < sgpr::VCC.into() {
            self.named.insert(first, count);
        }
        Ok(first as u8)
    }

    /// The same for registers that are written.
    pub fn sgprs_written(&mut self, code: u32, count: u32) -> Result<u8, Cause> {
        if count == 0 || code == u32::from(sgpr::NULL) {
            return Ok(sgpr::DISCARD);
        }
        let first = self.sgprs(code, count)?;
        Ok(if first == sgpr::NULL { sgpr::DISCARD } else { first })
    }

    /// A lane mask. It takes the next register too in a wave64.
    pub fn mask(&mut self, code: u32) -> Result<Source, Cause> {
        match code {
            ..128 => self.source(code, Type::B32),
            _ => self.scalar_source(code, Type::B64),
        }
    }

    pub fn scalar_source(&mut self, code: u32, of: Type) -> Result<Source, Cause> {
        if code >= FIRST_VGPR {
            return Err(self.illegal("an operand must be scalar"));
        }
        self.source(code, of)
    }

    pub fn source(&mut self, code: u32, of: Type) -> Result<Source, Cause> {
        let constant = |bits: u64| Source::Constant(bits & ones(of.bits().max(32)));
        Ok(match code {
            _ if of == Type::None => Source::Unused,
            _ if code == u32::from(sgpr::NULL) => constant(0),
            ..128 => Source::Sgpr(self.sgprs(code, of.registers())?),
            128..=192 => constant(u64::from(code) - 128),
            193..=208 => constant((192 - i64::from(code)) as u64),
            235..=238 => Source::Sgpr(sgpr::APERTURES + 2 * (code - 235) as u8),
            240..=248 => constant(float_constant(FLOATS[code as usize - 240], of)),
            253 => Source::Sgpr(sgpr::SCC),
            LITERAL => constant(match of {
                Type::F64 => u64::from(self.trailer()?) << 32,
                Type::I64 => self.trailer()? as i32 as u64,
                _ => self.trailer()?.into(),
            }),
            FIRST_VGPR.. => Source::Vgpr(self.vgprs_only(code, of.registers())?),
            _ => return Err(self.illegal("an operand code is reserved")),
        })
    }
}

/// A 16-bit integer operand gets the f32, as LLVM's `getInlineEncodingV216` records.
fn float_constant(value: f64, of: Type) -> u64 {
    match of {
        Type::F16 | Type::F16Pair => f16::narrow(value).to_bits().into(),
        Type::Bf16 | Type::Bf16Pair => ((value as f32).to_bits() >> 16).into(),
        _ if of.is_wide() => value.to_bits(),
        _ => (value as f32).to_bits().into(),
    }
}
