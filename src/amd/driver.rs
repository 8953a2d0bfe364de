//! Finds the AMD GPUs, chooses among them, and opens them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::device::Device;
use super::discovery::topology::{Node, Topology};
use super::discovery::visibility::Visibility;
use super::discovery::{access, choice, facts};
use super::gpu::session::Session;
use super::kfd::Kfd;
use super::kfd::os::Os;
use crate::backend::switches::Switches;
use crate::backend::{self, Check, Listing};
use crate::error::{Error, Obstacle, Result};
use crate::host::files::Files;
use crate::host::sync::lock;
use crate::info::UnlistedGpu;

pub struct Driver {
    /// What its devices' names start with.
    family: &'static str,
    os: Arc<dyn Os>,
    visibility: Visibility,
    session: Mutex<Session>,
}

impl Driver {
    pub fn new(family: &'static str, os: Arc<dyn Os>, visibility: Visibility) -> Self {
        Self { family, os, visibility, session: Mutex::default() }
    }

    fn topology(&self) -> Result<Topology> {
        Topology::read(&*self.os, &self.visibility)
    }

    /// The node with this index, or else the best one, if it is a supported chip.
    fn choose<'a>(
        &self,
        topology: &'a Topology,
        index: Option<usize>,
    ) -> Result<(usize, &'a Node)> {
        if topology.gpus.is_empty() {
            return Err(access::no_gpu(&*self.os, topology));
        }
        let index = index.map_or_else(|| choice::best(&*self.os, topology), Ok)?;
        let node = topology.gpus.get(index).ok_or_else(|| {
            let names: Vec<_> = (0..topology.gpus.len()).map(|index| self.name(index)).collect();
            Error::Unavailable {
                obstacle: Obstacle::Absent,
                cause: format!("there is no {}", self.name(index)),
                remedy: format!("This process sees {}{}", names.join(", "), under(topology)),
            }
        })?;
        node.chip()?;
        Ok((index, node))
    }

    fn name(&self, index: usize) -> String {
        format!("{}:{index}", self.family)
    }

    /// The device files that a GPU needs, as far as the topology tells.
    fn device_files(&self, index: Option<usize>) -> Vec<String> {
        let topology = self.topology().unwrap_or_default();
        let render = self.choose(&topology, index).ok().map(|(_, node)| node.render_node());
        [access::KFD.to_owned()].into_iter().chain(render).collect()
    }

    fn check_groups(&self, index: Option<usize>) -> Result<String> {
        for path in self.device_files(index) {
            // Access lists can stand in for groups, so only trying tells. Other refusals belong to
            // later checks.
            if self.os.open(path.as_ref()).is_err_and(|errno| errno == nix::Error::EACCES) {
                access::open(&*self.os, &path)?;
            }
        }
        Ok("this user may read and write them".into())
    }

    fn check_container(&self, index: Option<usize>) -> Result<String> {
        let topology = self.topology()?;
        let hidden = topology.hidden;
        if topology.gpus.is_empty() && hidden > 0 {
            return Err(access::no_gpu(&*self.os, &topology));
        }
        for path in self.device_files(index) {
            if let Err(error @ Error::Unavailable { obstacle: Obstacle::Denied, .. }) =
                access::open(&*self.os, &path)
            {
                return Err(error);
            }
        }
        let place = if access::in_container(&*self.os) { "in a" } else { "no sign of a" };
        Ok(format!("{place} container; GPUs hidden by a device cgroup: {hidden}"))
    }

    fn check_topology(&self, index: Option<usize>) -> Result<String> {
        let topology = self.topology()?;
        let (index, node) = self.choose(&topology, index)?;
        let (name, target, address) = (self.name(index), node.target(), node.pci_address());
        let found = format!("{name} is the {target} at {address}{}", under(&topology));
        // If KFD does not open, the next step says why.
        let kfd = access::open(&*self.os, access::KFD).and_then(|it| Kfd::new(self.os.clone(), it));
        let cautions = facts::cautions(&*self.os, node, kfd.ok().map(|kfd| kfd.minor_version));
        let unlisted = topology.unlisted(&*self.os).into_iter().map(|gpu| gpu.to_string());
        Ok(cautions.chain(unlisted).fold(found, |text, caution| text + "; " + &caution))
    }
}

/// The end of a sentence about device names, which ROCm's variables may have changed.
fn under(topology: &Topology) -> String {
    topology.selection.as_ref().map(|selection| format!(", under {selection}")).unwrap_or_default()
}

impl backend::Driver for Driver {
    fn list(&self) -> Result<Vec<Listing>> {
        let os = &*self.os;
        let listing = |(index, node): (usize, &Node)| Listing {
            name: self.name(index),
            target: node.target(),
            pci_address: node.pci_address(),
            is_virtual: node.is_virtual(),
            problem: access::problem(os, node),
            has_compute: node.chip().is_ok_and(|chip| chip.generation.compute.is_some()),
            is_integrated: node.chip().is_ok_and(|chip| chip.integrated),
            memory_bytes: node.memory_bytes(os),
            bar_bytes: facts::bar_bytes(os, node),
            link: facts::link(os, node),
            firmware: facts::firmware(os, node),
        };
        Ok(self.topology()?.gpus.iter().enumerate().map(listing).collect())
    }

    fn unlisted(&self) -> Vec<UnlistedGpu> {
        self.topology().map(|topology| topology.unlisted(&*self.os)).unwrap_or_default()
    }

    fn files(&self) -> &dyn Files {
        &*self.os
    }

    fn preferred(&self) -> Result<Option<usize>> {
        let topology = self.topology()?;
        let in_kfd = topology.gpus.len() + topology.excluded.len() + topology.hidden;
        if in_kfd == 0 && topology.unlisted(&*self.os).is_empty() {
            return Ok(None);
        }
        let (index, node) = self.choose(&topology, None)?;
        access::problem(&*self.os, node).map_or(Ok(Some(index)), Err)
    }

    fn checks(&self, index: Option<usize>) -> Vec<Check<'_>> {
        let os = &*self.os;
        let module =
            move || Ok(format!("amdgpu and KFD are loaded in Linux {}", access::module(os)?));
        let device_files = move || {
            let paths = self.device_files(index);
            paths.iter().try_for_each(|path| access::exists(os, path))?;
            Ok(paths.join(" and "))
        };
        vec![
            ("module", Box::new(module)),
            ("device files", Box::new(device_files)),
            ("groups", Box::new(move || self.check_groups(index))),
            ("container", Box::new(move || self.check_container(index))),
            ("topology", Box::new(move || self.check_topology(index))),
        ]
    }

    fn facts(&self, index: Option<usize>) -> BTreeMap<String, String> {
        let topology = self.topology().unwrap_or_default();
        let chosen = || self.choose(&topology, None).map_or(0, |(index, _)| index);
        facts::gather(&*self.os, topology.gpus.get(index.unwrap_or_else(chosen)))
    }

    fn open(&self, index: usize, switches: Switches) -> Result<Box<dyn backend::Device>> {
        let topology = self.topology()?;
        let (_, node) = self.choose(&topology, Some(index))?;
        let name = |index| self.name(index);
        let gpu = lock(&self.session).open(&self.os, &topology, node, name, switches)?;
        Ok(Box::new(Device { gpu, switches, printer: Arc::default() }))
    }
}
