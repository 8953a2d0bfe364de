//! One address space's KFD state.

mod ioctls;

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Instant;
use std::{io, mem};

use nix::errno::Errno;

use super::Kernel;
use super::allocation::Allocation;
use super::events::Events;
use super::files::{DeviceKind, memfd_for};
use super::interrupts::InterruptHandler;
use super::queues::QueueRecord;
use crate::sim::config::Linux;
use crate::sim::engine::Interrupts;
use crate::sim::gpu::Gpu;
use crate::sim::hazard::Hazards;
use crate::sim::memory::{Client, FileId, Region, SparseFile, Vm};
use crate::sim::monitor::Counters;
use crate::sim::sync::lock;

/// The addresses that a process may give to a GPU (K26).
pub const GPU_ADDRESSES: std::ops::Range<u64> = 0x1_0000..1 << 47;

/// Like Linux's `kfd_process`, it lives as long as the address space, not a descriptor (K9).
pub struct KfdProcess {
    pub(super) kernel: Arc<Kernel>,
    pub(super) client: Arc<dyn Client>,
    /// What `/dev/kfd` opens. It holds the doorbells and the register pages.
    pub(super) kfd_file: SparseFile,
    pub(super) open_files: Mutex<BTreeMap<FileId, DeviceKind>>,
    /// When a duplicate of each render file was first closed (K42).
    pub(super) flushed_files: Mutex<BTreeMap<FileId, Instant>>,
    pub(super) events: Arc<Events>,
    pub(super) interrupts: Arc<InterruptHandler>,
    /// `None` if the checks are off.
    pub(super) hazards: Option<Arc<Hazards>>,
    /// Engines never take this lock, so a call may wait for them while it holds it.
    pub(super) state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// The GPUs whose VM has been acquired, by index.
    pub devices: BTreeMap<usize, Device>,
    pub queues: BTreeMap<u32, QueueRecord>,
    /// The handle of the event page.
    pub event_page: Option<u64>,
}

/// What a process has on one GPU once `ACQUIRE_VM` has succeeded.
pub(super) struct Device {
    pub gpu: Arc<Gpu>,
    pub vm: Arc<Vm>,
    /// Whether a later call keeps the GPU from being suspended (`kfd_bind_process_to_device`).
    pub bound: bool,
    /// The acquired render file, which holds this GPU's allocations.
    pub render_file: SparseFile,
    pub render_id: FileId,
    pub doorbells: Arc<Region>,
    pub register_page: Arc<Region>,
    /// By the low half of their handles.
    pub allocations: BTreeMap<u32, Allocation>,
}

/// Keeps the host's errno when the host itself runs short.
pub fn host_errno(error: io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::ENOMEM, Errno::from_raw)
}

impl KfdProcess {
    pub fn new(kernel: Arc<Kernel>, client: Arc<dyn Client>) -> io::Result<KfdProcess> {
        let kfd_file = SparseFile::new(memfd_for("/dev/kfd".as_ref())?, 0);
        let open_files = BTreeMap::from([(FileId::of(kfd_file.as_fd())?, DeviceKind::Kfd)]);
        let events = Arc::new(Events::default());
        let interrupts = InterruptHandler::new(&kernel.config, events.clone(), client.clone());
        Ok(KfdProcess {
            interrupts: Arc::new(interrupts),
            open_files: Mutex::new(open_files),
            hazards: kernel.config.hazards.then(|| Arc::new(Hazards::new(&kernel.fabric.gpus))),
            state: Mutex::default(),
            flushed_files: Mutex::default(),
            kernel,
            client,
            kfd_file,
            events,
        })
    }

    pub fn kernel(&self) -> &Arc<Kernel> {
        &self.kernel
    }

    pub fn client(&self) -> &dyn Client {
        &*self.client
    }

    /// Stops the queues and gives back all that other processes compete for, as when the address
    /// space ends (`kfd_process_notifier_release`).
    pub fn release(&self) {
        let State { devices, queues, .. } = mem::take(&mut *lock(&self.state));
        devices.values().for_each(|device| device.vm.evict());
        queues.values().for_each(|queue| self.retire(queue));
        let mut usage = lock(&self.kernel.usage);
        for device in devices.values() {
            for Allocation { mapping, .. } in device.allocations.values() {
                usage.refund(&device.gpu, mapping.placement, mapping.size);
            }
        }
    }

    pub fn counters(&self) -> Counters {
        let state = lock(&self.state);
        let allocations = state.devices.values().map(|device| device.allocations.len() as u64);
        Counters {
            live_allocations: allocations.sum(),
            live_queues: state.queues.len() as u64,
            live_events: self.events.count() as u64,
            ..self.kernel.monitor.totals()
        }
    }

    pub fn lose_interrupts(&self, lose: bool) {
        self.interrupts.losing.store(lose, Ordering::SeqCst);
    }

    pub fn reset_gpu(&self, index: usize) {
        let Some(gpu) = self.visible_gpus().find(|gpu| gpu.index == index) else { return };
        if let Some(device) = lock(&self.state).devices.get(&index) {
            device.vm.evict();
            if self.linux() == Linux::V7_2
                && let Ok(file) = FileId::of(self.kfd_file.as_fd())
            {
                // A reset unmaps the doorbells (Q23). If /proc is missing this fails, and the
                // client keeps them, as on an older Linux.
                let _ = device.doorbells.revoke(file);
            }
        }
        self.interrupts.reset(gpu);
    }

    pub(super) fn linux(&self) -> Linux {
        self.kernel.config.linux
    }

    fn visible_gpus(&self) -> impl Iterator<Item = &Arc<Gpu>> {
        self.kernel.gpus().filter(|gpu| !gpu.config.hidden)
    }

    /// The GPU that an ioctl names.
    pub(super) fn gpu(&self, gpu_id: u32) -> Result<&Arc<Gpu>, Errno> {
        match self.kernel.gpus().find(|gpu| gpu.id == gpu_id) {
            Some(gpu) if gpu.config.hidden => Err(Errno::EINVAL),
            Some(gpu) => Ok(gpu),
            None => {
                Err(self.kernel.refuse(Errno::EINVAL, "K2", format!("no GPU has gpu_id {gpu_id}")))
            }
        }
    }

    /// The process's state on a GPU. Calls differ in the errno for a VM not yet acquired.
    pub(super) fn device<'a>(
        &self,
        state: &'a mut State,
        gpu: &Gpu,
        errno: Errno,
    ) -> Result<&'a mut Device, Errno> {
        let device = state.devices.get_mut(&gpu.index).ok_or_else(|| {
            self.kernel.refuse(errno, "K8", format!("gpu_id {} is used before ACQUIRE_VM", gpu.id))
        })?;
        device.bound = true;
        Ok(device)
    }
}
