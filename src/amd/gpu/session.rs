//! What KFD sets up once in a process.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::unistd::{SysconfVar, sysconf};

use super::Gpu;
use super::events::Events;
use super::monitor::Monitor;
use crate::amd::discovery::access;
use crate::amd::discovery::topology::Node;
use crate::amd::kfd::os::Os;
use crate::amd::kfd::uapi;
use crate::amd::kfd::{Kfd, Vm, since};
use crate::amd::memory::address_range::PAGE;
use crate::error::{Error, Obstacle, Result};

/// The oldest chip whose scheduler RUNTIME_ENABLE commands (K16).
const FIRST_WITH_MES: u64 = 110_000;

/// Every supported GPU is acquired at the start, as ROCr does, so that signals and the event page
/// can be mapped on all of them from the moment that they are allocated (E2).
pub struct Session {
    /// By `gpu_id`. One GPU's failure does not keep the others from working.
    gpus: BTreeMap<u32, Result<Arc<Gpu>>>,
}

impl Session {
    pub fn start(os: &Arc<dyn Os>, file: OwnedFd, nodes: &[Node], family: &str) -> Result<Self> {
        expect_small_pages()?;
        let kfd = Arc::new(Kfd::new(os.clone(), file)?);
        let acquire = |node: &Node| {
            node.chip()?;
            let render = access::open(&**os, &node.render_node())?;
            Vm::acquire(&kfd, node.gpu_id, render).map(Arc::new)
        };
        let mut gpus = BTreeMap::new();
        let mut acquired = Vec::new();
        for (index, node) in nodes.iter().enumerate() {
            match acquire(node) {
                Ok(vm) => acquired.push((format!("{family}:{index}"), node, vm)),
                Err(error) => _ = gpus.insert(node.gpu_id, Err(error)),
            }
        }
        let Some((_, _, first)) = acquired.first() else { return Ok(Self { gpus }) };

        let all: Vec<u32> = acquired.iter().map(|(_, _, vm)| vm.gpu_id).collect();
        let names = acquired.iter().map(|(name, _, vm)| (vm.gpu_id, name.clone()));
        let monitor = Arc::new(Monitor::new(Events::create(first, &all)?, names));
        // Mapping the event page has woken each of them.
        enable_queue_errors(&kfd, nodes, &all);
        for (name, node, vm) in acquired {
            let gpu = Gpu::new(&**os, name, node, vm, &all, &monitor);
            gpus.insert(node.gpu_id, gpu.map(Arc::new));
        }
        Ok(Self { gpus })
    }

    pub fn gpu(&self, node: &Node) -> Result<Arc<Gpu>> {
        self.gpus.get(&node.gpu_id).cloned().unwrap_or_else(|| {
            Err(Error::Unavailable {
                obstacle: Obstacle::Absent,
                cause: format!("the GPU at {} appeared after KFD was opened", node.pci_address()),
                remedy: "Start the program again".into(),
            })
        })
    }
}

/// KFD sizes queue buffers by the host's page, and the rules were read for the GPU's (Q6).
fn expect_small_pages() -> Result<()> {
    match sysconf(SysconfVar::PAGE_SIZE) {
        Ok(Some(bytes)) if bytes as usize != PAGE => Err(Error::Unavailable {
            obstacle: Obstacle::Unsupported,
            cause: format!("this kernel has pages of {bytes} bytes"),
            remedy: format!("hcq needs a kernel with pages of {PAGE} bytes"),
        }),
        _ => Ok(()),
    }
}

/// Has the kernel report bad packets and traps, where every GPU can take that (K16, K17).
fn enable_queue_errors(kfd: &Kfd, nodes: &[Node], awake: &[u32]) {
    let capable = |node: &Node| {
        node.optional("capability").unwrap_or(0) & uapi::HSA_CAP_TRAP_DEBUG_FIRMWARE_SUPPORTED != 0
    };
    let may_be_suspended = |node: &Node| {
        node.optional("gfx_target_version") >= Some(FIRST_WITH_MES) && !awake.contains(&node.gpu_id)
    };
    if kfd.minor_version < since::RUNTIME_ENABLE
        || !nodes.iter().all(capable)
        || nodes.iter().any(may_be_suspended)
    {
        return;
    }
    let mode_mask = uapi::KFD_RUNTIME_ENABLE_MODE_ENABLE_MASK;
    if let Err(error) = kfd.call(uapi::RuntimeEnable { mode_mask, ..Default::default() }) {
        tracing::warn!("queue errors will show as timeouts: {error}");
    }
}
