//! The PCIe links between a GPU and the host, as sysfs shows them.

use std::path::Path;

use serde::Serialize;

use crate::Link;
use crate::host::files::Files;
use crate::host::pci::{DEVICES, folders, least, port_link};

/// A card in sysfs, and the links between it and its root port.
#[derive(Clone, Debug, Default)]
pub(crate) struct Slot {
    /// The card's. Its partitions share it.
    pub address: String,
    /// From the GPU upward.
    pub hops: Vec<Hop>,
}

/// One PCIe link.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Hop {
    /// The end that is nearer to the GPU.
    pub lower: Port,
    /// The bridge at the other end. A virtual machine may not show it.
    pub upper: Option<Port>,
    /// The highest speed and width at which it has been seen.
    pub trained: Option<Link>,
}

/// One end of a link.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Port {
    /// Its place on the bus.
    pub address: String,
    /// What it can do.
    pub max: Link,
    #[serde(skip)]
    pub(crate) folder: String,
}

impl Hop {
    /// What both ends can do.
    pub fn possible(&self) -> Link {
        least(self.ports().map(|port| port.max)).unwrap_or(self.lower.max)
    }

    pub(crate) fn ports(&self) -> impl Iterator<Item = &Port> {
        [&self.lower].into_iter().chain(&self.upper)
    }
}

impl Slot {
    pub fn find(files: &dyn Files, address: &str) -> Self {
        let read = |path: String| files.read_text(&path).ok();
        let place = files.read_link(&Path::new(DEVICES).join(address));
        let place = place.unwrap_or_else(|_| address.into());
        let names = place.iter().rev().map(|name| name.to_string_lossy().into_owned());
        let port = |(folder, address): (String, String)| {
            Some(Port { max: port_link(&folder, "max", read)?, address, folder })
        };
        let ports: Vec<_> = folders(address).zip(names).map_while(port).collect();
        // Each link joins a device to the port above it. The next two ports are those of a switch,
        // with no link between them.
        let hop = |lower: usize| {
            let lower = if lower + 1 == ports.len() { lower.saturating_sub(1) } else { lower };
            Hop { lower: ports[lower].clone(), upper: ports.get(lower + 1).cloned(), trained: None }
        };
        Self { hops: (0..ports.len()).step_by(2).map(hop).collect(), address: address.into() }
    }

    /// Looks at every link. An idle card saves power with a slow or narrow one, so the best that
    /// is ever seen counts.
    pub fn sample(&mut self, files: &dyn Files) {
        for hop in &mut self.hops {
            let read = |path: String| files.read_text(&path).ok();
            let now =
                least(hop.ports().filter_map(|port| port_link(&port.folder, "current", read)));
            hop.trained = now.into_iter().chain(hop.trained).reduce(|one, other| Link {
                gigatransfers: one.gigatransfers.max(other.gigatransfers),
                lanes: one.lanes.max(other.lanes),
            });
        }
    }

    /// What the whole path has trained at, by the samples so far.
    pub fn trained(&self) -> Option<Link> {
        least(self.hops.iter().filter_map(|hop| hop.trained))
    }

    pub fn numa_node(&self, files: &dyn Files) -> Option<u32> {
        // The file holds -1 if the firmware does not say.
        files.read_text(&format!("{DEVICES}/{}/numa_node", self.address)).ok()?.parse().ok()
    }
}
