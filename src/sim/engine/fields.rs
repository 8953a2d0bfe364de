//! Checks on the fields of a packet, shared by the PM4, AQL and SDMA decoders.

use crate::sim::monitor::Report;

/// The dwords of one packet, with the name and the rule under which faults in it are reported.
#[derive(Clone, Copy)]
pub struct Fields<'a> {
    pub name: &'static str,
    pub rule: &'static str,
    pub dwords: &'a [u32],
}

pub type Decoded<T = ()> = Result<T, Report>;

impl Fields<'_> {
    pub fn error(&self, problem: impl std::fmt::Display) -> Report {
        Report::error(self.rule, format!("{} {problem}", self.name))
    }

    pub fn unmodelled(&self, problem: impl std::fmt::Display) -> Report {
        self.error(problem).unmodelled()
    }

    pub fn warning(&self, problem: impl std::fmt::Display) -> Report {
        Report::warning(self.rule, format!("{} {problem}", self.name))
    }

    pub fn exactly(&self, len: usize) -> Decoded {
        match self.dwords.len() {
            found if found == len => Ok(()),
            found => Err(self.error(format_args!("has {found} dwords, not {len}"))),
        }
    }

    pub fn at_least(&self, len: usize) -> Decoded {
        self.exactly(self.dwords.len().max(len))
    }

    /// A dword in which only the `known` bits may be set.
    pub fn dword(&self, index: usize, known: u32) -> Decoded<u32> {
        match self.dwords[index] & !known {
            0 => Ok(self.dwords[index]),
            stray => Err(self.unmodelled(format_args!(
                "sets the reserved or unmodelled bits {stray:#x} of dw{index}"
            ))),
        }
    }

    pub fn qword(&self, index: usize) -> u64 {
        u64::from(self.dwords[index + 1]) << 32 | u64::from(self.dwords[index])
    }

    pub fn address(&self, index: usize, alignment: u64) -> Decoded<u64> {
        let address = self.qword(index);
        if !address.is_multiple_of(alignment) {
            return Err(self.error(format_args!("needs {address:#x} to be {alignment}-aligned")));
        }
        Ok(address)
    }
}

/// The bits of a cache operation (P15) that a user queue may set: all but `GL2_DISCARD`, the
/// ranged forms and physical addresses.
pub const CACHE_CONTROL_BITS: u32 = 0x3_C3F1;
/// `GLI_INV`, for the whole instruction cache.
pub const INVALIDATE_INSTRUCTIONS: u32 = 1;
