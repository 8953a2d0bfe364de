//! The switches of `HCQ_AMD`.
//!
//! By default the AMD backend makes a few choices that sources support, but that no client proven on
//! hardware makes in just this way. Each switch takes one of them back.

use bitflags::bitflags;

use crate::error::{Result, refuse};

bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct Switches: u8 {
        /// Sends every register with each launch, and waits for the launch just after it.
        const ALL_REGISTERS = 1 << 0;
        /// A waiting compute queue keeps its engine to itself.
        const NO_OFFLOAD = 1 << 1;
        /// Sends no cache packets around copies.
        const NO_SDMA_GCR = 1 << 2;
        /// Runs gfx11 waves privileged and without a trap handler.
        const TINYGRAD_WAVES = 1 << 3;
        /// Does not ask Linux to report bad packets and traps.
        const RUNTIME_MODE_0 = 1 << 4;
        /// Kernels read their arguments from host memory, however long the list.
        const HOST_ARGUMENTS = 1 << 5;
    }
}

impl Switches {
    pub fn from_environment() -> Result<Self> {
        Self::parse(&std::env::var_os("HCQ_AMD").unwrap_or_default().to_string_lossy())
    }

    /// Takes names that are separated by commas. `plain` stands for all.
    pub fn parse(text: &str) -> Result<Self> {
        let names = text.split(',').map(str::trim).filter(|name| !name.is_empty());
        let switch = |name: &str| match Self::all().iter().find(|switch| switch.names() == name) {
            Some(switch) => Ok(switch),
            None if name == "plain" => Ok(Self::all()),
            None => {
                refuse!("HCQ_AMD: {name:?} is neither plain nor one of {}", Self::all().names())
            }
        };
        names.map(switch).collect()
    }

    /// The text that [`parse`](Self::parse) reads as these.
    pub fn names(self) -> String {
        let names: Vec<_> = self.iter_names().map(|(name, _)| name).collect();
        names.join(",").to_lowercase().replace('_', "-")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_switch_has_its_documented_name() {
        let all =
            "all-registers,no-offload,no-sdma-gcr,tinygrad-waves,runtime-mode-0,host-arguments";
        assert_eq!(Switches::parse("plain").unwrap().names(), all);
        assert_eq!(Switches::parse(all).unwrap(), Switches::all());
        assert_eq!(Switches::parse(" no-offload, ").unwrap(), Switches::NO_OFFLOAD);
        assert_eq!(Switches::parse("").unwrap(), Switches::empty());
        let complaint = Switches::parse("plain,fast").unwrap_err().to_string();
        assert!(complaint.contains("\"fast\"") && complaint.contains(all), "{complaint}");
    }
}
