//! Finds the AMD GPUs, chooses among them, and opens them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::device::Device;
use super::discovery::topology::{Node, Topology};
use super::discovery::{access, facts, pci};
use super::gpu::session::Session;
use super::kfd::Kfd;
use super::kfd::os::Os;
use crate::backend::Listing;
use crate::backend::{self, Check};
use crate::error::{Error, Obstacle, Result};
use crate::host::sync::lock;

pub struct Driver {
    /// What its devices' names start with.
    family: &'static str,
    os: Arc<dyn Os>,
    /// A failure is kept too: what KFD has set up by then cannot be set up again (K9).
    session: Mutex<Option<Result<Arc<Session>>>>,
}

impl Driver {
    pub fn new(family: &'static str, os: Arc<dyn Os>) -> Self {
        Self { family, os, session: Mutex::default() }
    }

    fn session(&self, nodes: &[Node]) -> Result<Arc<Session>> {
        let mut kept = lock(&self.session);
        if let Some(session) = &*kept {
            return session.clone();
        }
        let file = access::open(&*self.os, access::KFD)?;
        kept.insert(Session::start(&self.os, file, nodes, self.family).map(Arc::new)).clone()
    }

    /// The node with this index, or else the best one, if it is a supported chip.
    fn choose<'a>(
        &self,
        topology: &'a Topology,
        index: Option<usize>,
    ) -> Result<(usize, &'a Node)> {
        let Topology { gpus, hidden } = topology;
        if gpus.is_empty() {
            return Err(access::no_gpu(&*self.os, *hidden));
        }
        // A discrete GPU that cannot be opened is worth an error; an APU must not stand in unasked.
        let rank = |node: &Node| match node.chip() {
            Ok(chip) => (false, chip.integrated, self.problem(node).is_some()),
            Err(_) => (true, true, true),
        };
        let best = || (0..gpus.len()).min_by_key(|&index| rank(&gpus[index]));
        let index = index.or_else(best).unwrap_or(0);
        let node = gpus.get(index).ok_or_else(|| {
            let names: Vec<_> = (0..gpus.len()).map(|index| self.name(index)).collect();
            Error::Unavailable {
                obstacle: Obstacle::Absent,
                cause: format!("there is no {}", self.name(index)),
                remedy: format!("This process sees {}", names.join(", ")),
            }
        })?;
        node.chip()?;
        Ok((index, node))
    }

    fn problem(&self, node: &Node) -> Option<Error> {
        let open = |path: &str| access::open(&*self.os, path).err();
        let unsupported = node.chip().err();
        unsupported.or_else(|| open(access::KFD)).or_else(|| open(&node.render_node()))
    }

    fn name(&self, index: usize) -> String {
        format!("{}:{index}", self.family)
    }

    /// The device files that a GPU needs, as far as the topology tells.
    fn device_files(&self, index: Option<usize>) -> Vec<String> {
        let topology = Topology::read(&*self.os).unwrap_or_default();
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
        let Topology { gpus, hidden } = Topology::read(&*self.os)?;
        if gpus.is_empty() && hidden > 0 {
            return Err(access::no_gpu(&*self.os, hidden));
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
        let topology = Topology::read(&*self.os)?;
        let (index, node) = self.choose(&topology, index)?;
        let found =
            format!("{} is the {} at {}", self.name(index), node.target(), node.pci_address());
        // If KFD does not open, the next step says why.
        let kfd = access::open(&*self.os, access::KFD).and_then(|it| Kfd::new(self.os.clone(), it));
        let cautions = facts::cautions(&*self.os, node, kfd.ok().map(|kfd| kfd.minor_version));
        Ok(cautions.fold(found, |text, caution| text + "; " + &caution))
    }
}

impl backend::Driver for Driver {
    fn list(&self) -> Result<Vec<Listing>> {
        let listing = |(index, node): (usize, &Node)| Listing {
            name: self.name(index),
            target: node.target(),
            pci_address: node.pci_address(),
            is_virtual: node.is_virtual(),
            problem: self.problem(node),
        };
        Ok(Topology::read(&*self.os)?.gpus.iter().enumerate().map(listing).collect())
    }

    fn preferred(&self) -> Result<Option<usize>> {
        let topology = Topology::read(&*self.os)?;
        if topology.gpus.len() + topology.hidden + pci::amd_gpus(&*self.os).len() == 0 {
            return Ok(None);
        }
        let (index, node) = self.choose(&topology, None)?;
        self.problem(node).map_or(Ok(Some(index)), Err)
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
        let topology = Topology::read(&*self.os).unwrap_or_default();
        let chosen = || self.choose(&topology, None).map_or(0, |(index, _)| index);
        facts::gather(&*self.os, topology.gpus.get(index.unwrap_or_else(chosen)))
    }

    fn open(&self, index: usize) -> Result<Box<dyn backend::Device>> {
        let topology = Topology::read(&*self.os)?;
        let (_, node) = self.choose(&topology, Some(index))?;
        Ok(Box::new(Device(self.session(&topology.gpus)?.gpu(node)?)))
    }
}
