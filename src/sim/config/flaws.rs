//! What is wrong with a machine that is meant to be a bad one.

use std::collections::{BTreeMap, BTreeSet};

use bitflags::bitflags;

use super::{Config, ConfigError};
use crate::sim::chip::Chip;

/// GPUs are named by their positions in [`Config::gpus`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Flaws {
    /// The lanes at which a GPU's slot has trained.
    pub narrow_links: BTreeMap<usize, u32>,
    /// The GPUs that are on the PCI bus and not in KFD.
    pub lost: BTreeSet<usize>,
    /// The source and the destination of copies that are sometimes wrong.
    pub bad_peers: BTreeSet<(usize, usize)>,
    /// The GPUs whose memory has a stuck bit.
    pub bad_vram: BTreeSet<usize>,
    /// Whether a queue that faults or meets a bad packet has to be reset (E14).
    pub fault_resets: bool,
    pub rejected: Rejected,
}

bitflags! {
    /// The choices of a driver on which the GPUs hang without a report, as an untried card might.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Rejected: u32 {
        const INTERRUPTS = 1 << 0;
        const WAIT = 1 << 1;
        const INDIRECT_BUFFER = 1 << 2;
        const TIMESTAMP = 1 << 3;
        const SDMA_GCR = 1 << 4;
        const OFFLOAD = 1 << 5;
        const TRAP_PRESENT = 1 << 6;
        const KEPT_REGISTERS = 1 << 7;
        const RUNTIME_ENABLE = 1 << 8;
        const DMA_DATA = 1 << 9;
        /// A compute queue that waits while the GPU has more than it has slots for. This one
        /// resets the GPU, with a report.
        const OVERSUBSCRIPTION = 1 << 10;
    }
}

impl Rejected {
    /// Takes a flag's name as a setting spells it, such as `sdma-gcr`.
    pub(super) fn parse(setting: &str, name: &str) -> Result<Self, ConfigError> {
        let spell = |(name, flag): (&str, Self)| (name.to_lowercase().replace('_', "-"), flag);
        let all = || Self::all().iter_names().map(spell);
        all().find(|(known, _)| known == name).map(|(_, flag)| flag).ok_or_else(|| {
            let names: Vec<_> = all().map(|(name, _)| name).collect();
            ConfigError::new(setting, &format!("one of {}", names.join(", ")))
        })
    }
}

impl Flaws {
    /// Refuses a flaw that could have no effect, which would pass for a healthy machine.
    pub(super) fn validate(&self, config: &Config) -> Result<(), ConfigError> {
        let gpu = |setting: &str, index: usize| {
            config.gpus.get(index).ok_or_else(|| {
                let count = config.gpus.len();
                ConfigError::new(setting, &format!("one of the {count} GPUs, counted from 0"))
            })
        };
        for (&index, &lanes) in &self.narrow_links {
            let setting = format!("link={index}:x{lanes}");
            let gpu = gpu(&setting, index)?;
            let (_, most) = Chip::nearest(gpu.gfx_target_version).pcie;
            if gpu.integrated {
                return Err(ConfigError::new(&setting, "a card, since an APU has no slot"));
            } else if !lanes.is_power_of_two() || lanes > most {
                return Err(ConfigError::new(&setting, "a width of x1, x2, x4, x8 or x16"));
            }
        }
        for (key, indices) in [("lost", &self.lost), ("bad-vram", &self.bad_vram)] {
            for &index in indices {
                gpu(&format!("{key}={index}"), index)?;
            }
        }
        for &(from, to) in &self.bad_peers {
            let setting = format!("bad-peer={from}:{to}");
            gpu(&setting, from.max(to))?;
            if from == to {
                return Err(ConfigError::new(&setting, "two different GPUs"));
            }
        }
        Ok(())
    }
}
