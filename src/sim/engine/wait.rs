//! Waiting for a word in memory, which both kinds of engine do alike (P19, P20, S7).

use super::fields::{Decoded, Fields};
use super::turn::{Outcome, Turn};
use crate::sim::config::Rejected;
use crate::sim::memory::{Use, Width};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Always,
    Less,
    LessOrEqual,
    Equal,
    NotEqual,
    GreaterOrEqual,
    Greater,
}

#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub address: u64,
    pub width: Width,
    pub comparison: Comparison,
    pub reference: u64,
    pub mask: u64,
    /// The rule that keeps this engine's values below the sign bit.
    pub sign_rule: &'static str,
}

impl Comparison {
    pub fn decode(fields: &Fields<'_>, function: u32) -> Decoded<Self> {
        use Comparison::*;
        let all = [Always, Less, LessOrEqual, Equal, NotEqual, GreaterOrEqual, Greater];
        let found = all.get(function as usize).copied();
        found.ok_or_else(|| fields.error(format_args!("has no compare function {function}")))
    }
}

impl Wait {
    /// The checks made once, as the wait begins.
    pub fn begin(&self, turn: &Turn<'_>) -> Outcome {
        turn.hang_if_rejected(Rejected::WAIT)?;
        if !turn.memory.translate(self.address, Use::Read)?.uncached {
            // tinygrad's tests do it on a card, for a value that the same GPU writes.
            turn.warn("P20", format!("a wait on {:#x}, which is cached memory", self.address));
        }
        self.check_sign(turn, self.reference);
        Ok(())
    }

    pub fn is_over(&self, turn: &Turn<'_>) -> Outcome<bool> {
        let value = turn.memory.load(self.address, self.width)? & self.mask;
        let over = match self.comparison {
            Comparison::Always => true,
            Comparison::Less => value < self.reference,
            Comparison::LessOrEqual => value <= self.reference,
            Comparison::Equal => value == self.reference,
            Comparison::NotEqual => value != self.reference,
            Comparison::GreaterOrEqual => value >= self.reference,
            Comparison::Greater => value > self.reference,
        };
        if over && value != self.reference {
            self.check_sign(turn, value);
        }
        if over {
            turn.watch().inspect(|watch| watch.accept_flag(self.address));
            turn.inform();
        }
        Ok(over)
    }

    fn check_sign(&self, turn: &Turn<'_>, value: u64) {
        use Comparison::{Always, Equal, NotEqual};
        let ordered = !matches!(self.comparison, Always | Equal | NotEqual);
        if ordered && value >> (self.width as u32 * 8 - 1) != 0 {
            let message = format!("a wait compares {value:#x}, and the hardware may use its sign");
            turn.warn(self.sign_rule, message);
        }
    }
}
