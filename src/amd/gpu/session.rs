//! What KFD sets up once in a process.
//!
//! Every usable GPU is acquired at the start, as ROCr does, so that signals and the event page can
//! be mapped on all of them from the moment that they are allocated (E2).
//!
//! KFD undoes none of this, and refuses to do it twice (K9). So each step is kept as soon as it has
//! succeeded. After a failure, the next attempt goes on from there.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use nix::unistd::{SysconfVar, sysconf};

use super::events::{EventPage, Events};
use super::monitor::Monitor;
use super::{Gpu, Neighbours};
use crate::amd::discovery::access;
use crate::amd::discovery::topology::{Node, Topology};
use crate::amd::kfd::os::Os;
use crate::amd::kfd::{Kfd, Vm, errno_of, failure, since, uapi};
use crate::amd::memory::address_range::PAGE;
use crate::amd::memory::bo::Heap;
use crate::backend::switches::Switches;
use crate::error::{Error, Obstacle, Result};
use crate::host::unwind::log;

/// The oldest chip whose scheduler RUNTIME_ENABLE commands (K16).
const FIRST_WITH_MES: u64 = 110_000;
/// Time for a copy engine to clear a new page table. The one driver known to wait gives it 1 ms.
const PAGE_TABLE_CLEARING: Duration = Duration::from_millis(5);

/// The fields are filled in this order. The maps go by `gpu_id`.
#[derive(Default)]
pub struct Session {
    kfd: Option<Arc<Kfd>>,
    acquired: BTreeMap<u32, Acquired>,
    /// Why the other GPUs were left out.
    refusals: BTreeMap<u32, Error>,
    /// Once this exists, no more GPUs can join.
    event_page: Option<Arc<EventPage>>,
    monitor: Option<Arc<Monitor>>,
    /// The last mode that RUNTIME_ENABLE was given.
    runtime_mode: Option<u32>,
    gpus: BTreeMap<u32, Arc<Gpu>>,
}

struct Acquired {
    name: String,
    node: Node,
    vm: Arc<Vm>,
}

impl Session {
    /// Opens the GPU `wanted`. `name` gives the name of the GPU with an index.
    pub fn open(
        &mut self,
        os: &Arc<dyn Os>,
        topology: &Topology,
        wanted: &Node,
        name: impl Fn(usize) -> String,
        switches: Switches,
    ) -> Result<Arc<Gpu>> {
        let kfd = keep(&mut self.kfd, || {
            expect_small_pages()?;
            Kfd::new(os.clone(), access::open(&**os, access::KFD)?)
        })?;
        if self.event_page.is_none() {
            self.acquire_all(&kfd, &topology.gpus, wanted, name)?;
        }
        let Some(Acquired { name, vm, .. }) = self.acquired.get(&wanted.gpu_id) else {
            return Err(self.refusal_of(wanted));
        };
        let gpu_ids: Vec<u32> = self.acquired.keys().copied().collect();
        let page = keep(&mut self.event_page, || EventPage::create(vm, &gpu_ids))?;
        let monitor = keep(&mut self.monitor, || {
            let gpus = self.acquired.values().map(|gpu| (gpu.name.clone(), gpu.vm.clone()));
            Ok(Monitor::new(Events::create(&page)?, gpus))
        })?;

        let mode = if switches.contains(Switches::RUNTIME_MODE_0) {
            0
        } else {
            uapi::KFD_RUNTIME_ENABLE_MODE_ENABLE_MASK
        };
        // Mode 0 turns the reports off, so it is never sent once they are on.
        if self.runtime_mode < Some(mode) {
            match enable_runtime(&kfd, topology, &gpu_ids, mode) {
                Ok(()) => self.runtime_mode = Some(mode),
                Err(error) => log!(warn, "queue errors will show as timeouts: {error}"),
            }
        }

        if let Some(gpu) = self.gpus.get(&wanted.gpu_id) {
            return Ok(gpu.clone());
        }
        let neighbours = Neighbours { gpu_ids, host_heap: self.host_heap(), monitor };
        let gpu = Arc::new(Gpu::new(&**os, name.clone(), wanted, vm.clone(), neighbours)?);
        self.gpus.insert(wanted.gpu_id, gpu.clone());
        Ok(gpu)
    }

    /// Acquires the GPUs that are not yet acquired.
    fn acquire_all(
        &mut self,
        kfd: &Arc<Kfd>,
        nodes: &[Node],
        wanted: &Node,
        name: impl Fn(usize) -> String,
    ) -> Result<()> {
        // Going on without a GPU loses it for the rest of the process. That is right only if it is
        // not the one that was asked for, and if the error is permanent.
        let mut leave_out = |node: &Node, error: Error| {
            let is_temporary = matches!(
                errno_of(&error),
                Some(Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM | Errno::EINTR | Errno::EAGAIN)
            );
            if is_temporary || node.gpu_id == wanted.gpu_id {
                return Err(error);
            }
            self.refusals.insert(node.gpu_id, error);
            Ok(())
        };
        // Opening a render node queues a job that clears its new page table. Some versions of Linux
        // do not wait for that job, which then wipes the first mappings. A flush hands the job to
        // the engine, and the pause lets it finish (K42).
        let open = |node: &Node| {
            node.chip()?;
            let render = access::open(&*kfd.os, &node.render_node())?;
            kfd.os
                .flush(render.as_fd())
                .map_err(|errno| failure("dup", node.render_node(), errno))?;
            Ok(render)
        };
        let mut opened = Vec::new();
        for (index, node) in nodes.iter().enumerate() {
            if !self.acquired.contains_key(&node.gpu_id) {
                match open(node) {
                    Ok(render) => opened.push((index, node, render)),
                    Err(error) => leave_out(node, error)?,
                }
            }
        }
        std::thread::sleep(PAGE_TABLE_CLEARING);
        for (index, node, render) in opened {
            match Vm::acquire(kfd, node.gpu_id, render) {
                Ok(vm) => {
                    let gpu = Acquired { name: name(index), node: node.clone(), vm: Arc::new(vm) };
                    self.acquired.insert(node.gpu_id, gpu);
                }
                Err(error) => leave_out(node, error)?,
            }
        }
        Ok(())
    }

    fn refusal_of(&self, node: &Node) -> Error {
        self.refusals.get(&node.gpu_id).cloned().unwrap_or_else(|| Error::Unavailable {
            obstacle: Obstacle::Absent,
            cause: format!("the GPU at {} appeared after KFD was opened", node.pci_address()),
            remedy: "Start the program again".into(),
        })
    }

    /// Where users' host buffers go. A buffer can be shared with any GPU, and its flags hold on all,
    /// so one GPU that needs cached memory decides it (N8).
    fn host_heap(&self) -> Heap {
        let chips = self.acquired.values().filter_map(|gpu| gpu.node.chip().ok());
        let mut engines = chips.filter_map(|chip| chip.generation.compute.as_ref());
        if engines.all(|compute| compute.orders_uncached_accesses) {
            Heap::Gtt
        } else {
            Heap::CachedGtt
        }
    }
}

/// The result of a step, which is taken only if it has not succeeded before.
fn keep<T>(kept: &mut Option<Arc<T>>, step: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
    match kept {
        Some(done) => Ok(done.clone()),
        None => Ok(kept.insert(Arc::new(step()?)).clone()),
    }
}

/// KFD sizes queue buffers by the host's page, and the driver's sizes assume 4 KiB (Q6).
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

/// In mode 1, this has Linux report bad packets and traps (K16, K17).
///
/// The call commands the scheduler of every GPU, even of one that is suspended or that belongs to
/// another job. So it is made only if each such GPU is one of `acquired`, which mapping the event
/// page has woken.
fn enable_runtime(kfd: &Kfd, topology: &Topology, acquired: &[u32], mode_mask: u32) -> Result<()> {
    let can_take_it = |node: &Node| {
        let capabilities = node.optional("capability").unwrap_or(0);
        let has_mes = node.optional("gfx_target_version") >= Some(FIRST_WITH_MES);
        capabilities & uapi::HSA_CAP_TRAP_DEBUG_FIRMWARE_SUPPORTED != 0
            && (!has_mes || acquired.contains(&node.gpu_id))
    };
    if kfd.minor_version >= since::RUNTIME_ENABLE
        && topology.gpus.iter().chain(&topology.excluded).all(can_take_it)
    {
        kfd.call(uapi::RuntimeEnable { mode_mask, ..Default::default() })?;
    }
    Ok(())
}
