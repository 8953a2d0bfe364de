//! What a report says about each GPU, and about its link under load.

use std::collections::BTreeMap;
use std::sync::Mutex;

use serde::Serialize;

use crate::host::pci;
use crate::host::sync::lock;
use crate::probe::slot::Slot;
use crate::{Device, Link, Platform, Route};

/// A GPU in a report.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Gpu {
    /// The name that opens it.
    pub device: String,
    /// Its place on the PCI bus.
    pub pci_address: String,
    /// Its instruction set.
    pub target: String,
    /// The NUMA node that its slot belongs to.
    pub numa_node: Option<u32>,
    /// The best that its path to the host can do.
    pub link: Option<Link>,
    /// What that path ran at under load. It is `None` if there was none.
    pub link_now: Option<Link>,
    /// Firmware versions, by engine.
    pub firmware: BTreeMap<&'static str, u64>,
}

impl Gpu {
    /// The link whose rate a copy cannot pass: the lanes that trained, at their best speed. The
    /// current speed is no limit, since it rises with the load.
    pub fn ceiling(&self) -> Option<Link> {
        let link = self.link?;
        Some(Link { lanes: self.link_now.map_or(link.lanes, |now| now.lanes), ..link })
    }
}

/// What the path from a GPU to the host runs at now. An idle card may have slowed it down.
pub fn trained_link(platform: &Platform, pci_address: &str) -> Option<Link> {
    let mut slot = Slot::find(platform.files(), pci_address);
    slot.sample(platform.files());
    slot.trained()
}

/// Looks at a GPU's links while it works.
pub(crate) struct Watch {
    pub device: Device,
    numa_node: Option<u32>,
    slot: Mutex<Slot>,
}

impl Watch {
    pub fn new(device: &Device) -> Self {
        let files = device.platform().files();
        let mut slot = Slot::find(files, &device.info().pci_address);
        // An APU shows links, but its data does not cross them.
        if device.info().is_integrated {
            slot.hops.clear();
        }
        Self { device: device.clone(), numa_node: slot.numa_node(files), slot: Mutex::new(slot) }
    }

    pub fn sample(&self) {
        lock(&self.slot).sample(self.device.platform().files());
    }

    pub fn slot(&self) -> Slot {
        lock(&self.slot).clone()
    }

    pub fn gpu(&self) -> Gpu {
        let (info, slot) = (self.device.info(), lock(&self.slot));
        Gpu {
            device: info.name.clone(),
            pci_address: info.pci_address.clone(),
            target: info.target.clone(),
            numa_node: self.numa_node,
            link: pci::least(slot.hops.iter().map(|hop| hop.possible())).or(info.link),
            link_now: slot.trained(),
            firmware: info.firmware.iter().copied().collect(),
        }
    }

    /// The GB/s that its link carries each way.
    pub fn ceiling(&self) -> Option<f64> {
        self.gpu().ceiling().map(|link| link.gigabytes_per_second())
    }

    /// The same for the narrower link of two GPUs. It is `None` if their data does not go by PCIe.
    pub fn ceiling_to(&self, peer: &Self, rate: f64) -> Option<f64> {
        let engines = |route| self.device.copy_engines_for(route);
        let (by_pcie, to_peer) = (engines(Route::ToHost), engines(Route::ToPeer(&peer.device)));
        let has_own_engine = !to_peer.iter().any(|engine| by_pcie.contains(engine));
        let is_one_card = self.device.info().pci_address == peer.device.info().pci_address;
        let ceiling = self.ceiling()?.min(peer.ceiling()?);
        // CUDA does not say whether there is an NVLink, but the rate does.
        (!has_own_engine && !is_one_card && rate <= ceiling).then_some(ceiling)
    }

    /// A sentence about its link, for a report's notes.
    pub fn note(&self) -> Option<String> {
        let gpu = self.gpu();
        let (link, rate) = (gpu.link?, self.ceiling()?);
        let words = |link: Link| format!("{} GT/s x{}", link.gigatransfers, link.lanes);
        let state = match gpu.link_now.filter(|now| *now != link) {
            Some(now) => format!("{} under load, of a possible {}", words(now), words(link)),
            None => words(link),
        };
        Some(format!(
            "The PCIe link of {} ({state}) carries up to {rate:.1} GB/s each way, packet headers \
             included.",
            gpu.device
        ))
    }
}
