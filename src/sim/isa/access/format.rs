//! The data formats of buffers (§9.3, §10.7).

use std::array;

use half::f16;

use super::request::Loaded;
use crate::sim::bits::{field, ones, sign_extend};
use crate::sim::isa::float::{Float, Mode, exact};
use crate::sim::isa::wave::{LANES, Row};

/// What a format instruction has in its registers.
#[derive(Clone, Copy)]
pub struct Components {
    pub count: u8,
    /// Each takes 16 bits instead of 32.
    pub d16: bool,
}

impl Components {
    /// The register and the first bit of a component.
    fn place(self, component: usize) -> (usize, u32) {
        if self.d16 { (component / 2, component as u32 % 2 * 16) } else { (component, 0) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Number {
    Unorm,
    Snorm,
    Uscaled,
    Sscaled,
    Uint,
    Sint,
    Float,
}
use Number::{Sint, Snorm, Sscaled, Uint, Unorm, Uscaled};

const FIXED: &[Number] = &[Unorm, Snorm, Uscaled, Sscaled, Uint, Sint];
const ANY: &[Number] = &[Unorm, Snorm, Uscaled, Sscaled, Uint, Sint, Number::Float];
const DWORD: &[Number] = &[Uint, Sint, Number::Float];

/// The formats from number 1 on: the bits of each channel, lowest first, and what they may hold.
const FORMATS: [(&[u32], &[Number]); 14] = [
    (&[8], FIXED),
    (&[16], ANY),
    (&[8, 8], FIXED),
    (&[32], DWORD),
    (&[16, 16], ANY),
    (&[11, 11, 10], &[Number::Float]),
    (&[10, 11, 11], &[Number::Float]),
    (&[2, 10, 10, 10], &[Unorm, Snorm, Uint, Sint]),
    (&[10, 10, 10, 2], FIXED),
    (&[8, 8, 8, 8], FIXED),
    (&[32, 32], DWORD),
    (&[16, 16, 16, 16], ANY),
    (&[32, 32, 32], DWORD),
    (&[32, 32, 32, 32], DWORD),
];

// Values of a destination select.
const SELECT_ONE: usize = 1;
const SELECT_FIRST_CHANNEL: usize = 4;

pub struct Format {
    channels: &'static [u32],
    number: Number,
    selects: [usize; 4],
}

impl Format {
    /// `None` if no buffer can have the format. Without `selects`, channels keep their order.
    pub fn new(index: u32, selects: Option<u32>) -> Option<Self> {
        let (channels, number) = FORMATS
            .iter()
            .flat_map(|&(channels, numbers)| numbers.iter().map(move |&number| (channels, number)))
            .nth((index as usize).checked_sub(1)?)?;
        let selects = array::from_fn(|component| match selects {
            Some(selects) => field(selects >> (3 * component), 2, 0) as usize,
            None => SELECT_FIRST_CHANNEL + component,
        });
        Some(Self { channels, number, selects })
    }

    pub fn bytes(&self) -> usize {
        self.channels.iter().sum::<u32>() as usize / 8
    }

    /// The dword, the first bit and the width of the channel that a component is tied to.
    fn channel(&self, component: usize) -> Option<(usize, u32, u32)> {
        let channel = self.selects[component].checked_sub(SELECT_FIRST_CHANNEL)?;
        let width = *self.channels.get(channel)?;
        let first: u32 = self.channels[..channel].iter().sum();
        Some((first as usize / 32, first % 32, width))
    }

    /// From memory's bytes to registers.
    pub fn decode(&self, components: Components, raw: &Loaded) -> Loaded {
        let mut registers = Loaded::default();
        for component in 0..components.count.into() {
            let (register, shift) = components.place(component);
            for lane in 0..LANES {
                let value = match self.channel(component) {
                    Some((dword, first, width)) => {
                        let bits = raw[dword][lane] >> first & ones(width) as u32;
                        self.load(bits, width, components.d16)
                    }
                    None => {
                        let constant = u8::from(self.selects[component] == SELECT_ONE);
                        self.to_register(constant.into(), components.d16)
                    }
                };
                registers[register][lane] |= value << shift;
            }
        }
        registers
    }

    /// From registers to memory's bytes. Channels that get no component are zero.
    pub fn encode(&self, components: Components, registers: &[Row]) -> Loaded {
        let mut raw = Loaded::default();
        for component in 0..components.count.into() {
            let Some((dword, first, width)) = self.channel(component) else { continue };
            let (register, shift) = components.place(component);
            for lane in 0..LANES {
                let bits = self.store(registers[register][lane] >> shift, width, components.d16);
                raw[dword][lane] |= (bits & ones(width) as u32) << first;
            }
        }
        raw
    }

    fn is_signed(&self) -> bool {
        matches!(self.number, Snorm | Sscaled | Sint)
    }

    /// The largest integer that a channel holds.
    fn largest(&self, width: u32) -> f64 {
        ones(width - u32::from(self.is_signed())) as f64
    }

    fn load(&self, bits: u32, width: u32, d16: bool) -> u32 {
        let integer = if self.is_signed() { sign_extend(bits, width) as f64 } else { bits.into() };
        let value = match (self.number, width) {
            (Number::Float, 32) if d16 => {
                let half: f16 = exact::scaled(f32::from_bits(bits).into(), 0, Mode::TOWARD_ZERO);
                half.widen()
            }
            (Number::Float, 32) => return bits,
            // The 10- and 11-bit floats are an f16 without its sign and its last bits.
            (Number::Float, _) => {
                f16::from_bits((bits << 15u32.saturating_sub(width)) as u16).widen()
            }
            (Unorm | Snorm, _) => (integer / self.largest(width)).max(-1.0),
            _ => integer,
        };
        self.to_register(value, d16)
    }

    fn to_register(&self, value: f64, d16: bool) -> u32 {
        match (self.number, d16) {
            (Uint | Sint, true) => u32::from(value as i64 as u16),
            (Uint | Sint, false) => value as i64 as u32,
            (_, true) => f16::narrow(value).to_bits().into(),
            (_, false) => (value as f32).to_bits(),
        }
    }

    fn store(&self, bits: u32, width: u32, d16: bool) -> u32 {
        let register_width = if d16 { 16 } else { 32 };
        let value = match self.number {
            Number::Float if width == register_width => return bits,
            Uint => (u64::from(bits) & ones(register_width)) as f64,
            Sint => sign_extend(bits, register_width) as f64,
            _ if d16 => f16::from_bits(bits as u16).widen(),
            _ => f32::from_bits(bits).into(),
        };
        let largest = self.largest(width);
        let smallest = if self.is_signed() { -largest - 1.0 } else { 0.0 };
        match (self.number, width) {
            (Number::Float, 32) => (value as f32).to_bits(),
            (Number::Float, 16) => f16::narrow(value).to_bits().into(),
            (Number::Float, _) if value <= 0.0 => 0,
            (Number::Float, _) => {
                let half: f16 = exact::scaled(value, 0, Mode::TOWARD_ZERO);
                half.magnitude() as u32 >> (15 - width)
            }
            (Unorm | Snorm, _) => {
                (value.clamp(smallest.max(-1.0), 1.0) * largest).round_ties_even() as i64 as u32
            }
            _ => value.clamp(smallest, largest) as i64 as u32,
        }
    }
}
