//! One address space's KFD state, and the calls that concern it as a whole.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::{io, mem};

use nix::errno::Errno;

use super::Kernel;
use super::allocation::Allocation;
use super::events::Events;
use super::files::{DeviceKind, memfd_for};
use super::interrupts::InterruptHandler;
use super::queues::QueueRecord;
use super::uapi;
use crate::sim::config::Linux;
use crate::sim::engine::{DOORBELL_BYTES, Interrupts, PRIVATE_APERTURE, SHARED_APERTURE};
use crate::sim::gpu::{self, Gpu};
use crate::sim::hazard::{Hazards, take_hdp_flush};
use crate::sim::memory::{Client, FileId, PAGE, Region, SparseFile, Vm};
use crate::sim::monitor::Counters;
use crate::sim::sync::lock;

/// The addresses that a process may give to a GPU (K26).
pub const GPU_ADDRESSES: std::ops::Range<u64> = 0x1_0000..1 << 47;
/// Where DRM starts the offsets of buffers (`DRM_FILE_PAGE_OFFSET_START`).
const FIRST_BUFFER_OFFSET: u64 = 1 << 32;

/// Like Linux's `kfd_process`, it lives as long as the address space, not a descriptor (K9).
pub struct KfdProcess {
    pub(super) kernel: Arc<Kernel>,
    pub(super) client: Arc<dyn Client>,
    /// What `/dev/kfd` opens. It holds the doorbells and the register pages.
    pub(super) kfd_file: SparseFile,
    pub(super) open_files: Mutex<BTreeMap<FileId, DeviceKind>>,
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
        let interrupts = InterruptHandler::new(kernel.config.linux, events.clone(), client.clone());
        Ok(KfdProcess {
            interrupts: Arc::new(interrupts),
            open_files: Mutex::new(open_files),
            hazards: kernel.config.hazards.then(|| Arc::new(Hazards::new(kernel.gpus.len()))),
            state: Mutex::default(),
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
                // Q23. Without /proc the client keeps its doorbells, as on an older Linux.
                let _ = device.doorbells.revoke(file);
            }
        }
        self.interrupts.reset(gpu);
    }

    pub(super) fn linux(&self) -> Linux {
        self.kernel.config.linux
    }

    fn visible_gpus(&self) -> impl Iterator<Item = &Arc<Gpu>> {
        self.kernel.gpus.iter().filter(|gpu| !gpu.config.hidden)
    }

    /// The GPU that an ioctl names.
    pub(super) fn gpu(&self, gpu_id: u32) -> Result<&Arc<Gpu>, Errno> {
        match self.kernel.gpus.iter().find(|gpu| gpu.id == gpu_id) {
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

    pub(super) fn get_version(&self, args: &mut uapi::Version) -> Result<(), Errno> {
        let minor = match self.linux() {
            Linux::V6_1 => 11,
            Linux::V6_12 => 17,
            Linux::V7_2 => 23,
        };
        *args = uapi::Version { major: 1, minor };
        Ok(())
    }

    pub(super) fn acquire_vm(&self, args: &mut uapi::AcquireVm) -> Result<(), Errno> {
        let wrong_file = || {
            let (fd, gpu_id) = (args.drm_fd, args.gpu_id);
            let message = format!("descriptor {fd} is not the render node of gpu_id {gpu_id}");
            self.kernel.refuse(Errno::EINVAL, "K7", message)
        };
        let file = self.client.file(args.drm_fd as i32).map_err(|_| wrong_file())?;
        let render_id = FileId::of(file.as_fd())?;
        let gpu = self.gpu(args.gpu_id)?;
        let mut state = lock(&self.state);
        match state.devices.get(&gpu.index) {
            Some(device) if device.render_id == render_id => return Ok(()),
            Some(_) => {
                let message = format!("gpu_id {} was acquired through another file", gpu.id);
                return Err(self.kernel.refuse(Errno::EBUSY, "K8", message));
            }
            None => {}
        }
        if lock(&self.open_files).get(&render_id) != Some(&DeviceKind::Render(gpu.index)) {
            return Err(wrong_file());
        }
        // Its length marks the file as acquired, for every process that shares it.
        let file = File::from(file);
        if file.metadata().map_err(host_errno)?.len() != 0 {
            let message = format!("another process has acquired descriptor {}", args.drm_fd);
            return Err(self.kernel.refuse(Errno::EINVAL, "K7", message));
        }
        file.set_len(FIRST_BUFFER_OFFSET).map_err(host_errno)?;
        let device = Device {
            gpu: gpu.clone(),
            vm: Arc::new(Vm::new(self.client.clone())),
            render_file: SparseFile::new(file.into(), FIRST_BUFFER_OFFSET),
            render_id,
            bound: false,
            doorbells: Arc::new(self.kfd_file.append(DOORBELL_BYTES).map_err(host_errno)?),
            register_page: Arc::new(self.kfd_file.append(PAGE).map_err(host_errno)?),
            allocations: BTreeMap::new(),
        };
        take_hdp_flush(&device.register_page);
        state.devices.insert(gpu.index, device);
        Ok(())
    }

    pub(super) fn runtime_enable(&self, args: &mut uapi::RuntimeEnable) -> Result<(), Errno> {
        const MODE_ENABLE: u32 = 1;
        const FIRST_WITH_MES: u32 = 110_000;
        let state = lock(&self.state);
        if let Some(gpu) = self.visible_gpus().find(|gpu| !gpu.config.debug_firmware) {
            let message = format!("RUNTIME_ENABLE, but gpu_id {} lacks capability bit 29", gpu.id);
            self.kernel.error("K16", message);
        }
        let enabled = &self.interrupts.runtime_enabled;
        if args.mode_mask & MODE_ENABLE == 0 {
            if !enabled.swap(false, Ordering::SeqCst) {
                self.kernel.warn("K17", "mode_mask 0 disables the runtime, which was not enabled");
            }
            return Ok(());
        }
        if enabled.load(Ordering::SeqCst) {
            return Err(self.kernel.refuse(Errno::EBUSY, "K16", "a second RUNTIME_ENABLE"));
        }
        if !state.queues.is_empty() {
            return Err(self.kernel.refuse(Errno::EEXIST, "K16", "RUNTIME_ENABLE after a queue"));
        }
        if state.devices.is_empty() {
            self.kernel.error("K16", "RUNTIME_ENABLE before any ACQUIRE_VM");
        } else if let Some(gpu) = self.visible_gpus().find(|gpu| {
            let bound = state.devices.get(&gpu.index).is_some_and(|device| device.bound);
            gpu.config.gfx_target_version >= FIRST_WITH_MES && !bound
        }) {
            let message = format!("RUNTIME_ENABLE while gpu_id {} may be suspended", gpu.id);
            self.kernel.warn("K16", message);
        }
        enabled.store(true, Ordering::SeqCst);
        Ok(())
    }

    /// Only checks its arguments: on gfx11 the policy never reaches the hardware (K18).
    pub(super) fn set_memory_policy(&self, args: &mut uapi::MemoryPolicy) -> Result<(), Errno> {
        if args.default_policy > 1 || args.alternate_policy > 1 {
            return Err(self.kernel.refuse(Errno::EINVAL, "K18", "a cache policy is not 0 or 1"));
        }
        self.device(&mut lock(&self.state), self.gpu(args.gpu_id)?, Errno::ESRCH).map(drop)
    }

    /// Only checks its arguments: on gfx11 a dispatch names its own scratch (P11).
    pub(super) fn set_scratch_backing(&self, args: &mut uapi::ScratchBacking) -> Result<(), Errno> {
        self.device(&mut lock(&self.state), self.gpu(args.gpu_id)?, Errno::ENODEV).map(drop)
    }

    /// Only checks its arguments: traps are off (P4).
    pub(super) fn set_trap_handler(&self, args: &mut uapi::TrapHandler) -> Result<(), Errno> {
        self.device(&mut lock(&self.state), self.gpu(args.gpu_id)?, Errno::ESRCH).map(drop)
    }

    /// Since gfx9 the tables hold only zeros (`amdgpu_amdkfd_get_tile_config`).
    pub(super) fn get_tile_config(&self, args: &mut uapi::TileConfig) -> Result<(), Errno> {
        const TABLE_LENGTHS: [u32; 2] = [32, 16];
        self.gpu(args.gpu_id)?;
        (args.gb_addr_config, args.banks_and_ranks) = (gpu::TILING, [0; 2]);
        for (table, length) in args.table_lengths.iter_mut().enumerate() {
            *length = TABLE_LENGTHS[table].min(*length);
            self.client.put(args.table_addresses[table], &vec![0; *length as usize * 4])?;
        }
        Ok(())
    }

    pub(super) fn get_clock_counters(&self, args: &mut uapi::ClockCounters) -> Result<(), Errno> {
        args.gpu = self.gpu(args.gpu_id).map_or(0, |gpu| gpu.clock());
        args.cpu = host_nanoseconds(libc::CLOCK_MONOTONIC_RAW);
        args.system = host_nanoseconds(libc::CLOCK_BOOTTIME);
        args.system_frequency = 1_000_000_000;
        Ok(())
    }

    pub(super) fn get_apertures(&self, args: &mut uapi::GetApertures) -> Result<(), Errno> {
        let all = self.visible_gpus().map(|gpu| uapi::Apertures {
            lds_base: SHARED_APERTURE,
            lds_limit: SHARED_APERTURE | u64::from(u32::MAX),
            scratch_base: PRIVATE_APERTURE,
            scratch_limit: PRIVATE_APERTURE | u64::from(u32::MAX),
            gpuvm_base: GPU_ADDRESSES.start,
            gpuvm_limit: GPU_ADDRESSES.end - 1,
            gpu_id: gpu.id,
            pad: 0,
        });
        if args.num_of_nodes == 0 {
            args.num_of_nodes = all.count() as u32;
            return Ok(());
        }
        if args.num_of_nodes > self.kernel.config.cpu_nodes + self.kernel.gpus.len() as u32 {
            let message = format!("apertures of {} nodes, more than exist", args.num_of_nodes);
            return Err(self.kernel.refuse(Errno::EINVAL, "K1", message));
        }
        let apertures: Vec<_> = all.take(args.num_of_nodes as usize).collect();
        args.num_of_nodes = apertures.len() as u32;
        self.client.put(args.array_address, bytemuck::cast_slice(&apertures))
    }
}

fn host_nanoseconds(clock: libc::clockid_t) -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is a valid place for the result.
    unsafe { libc::clock_gettime(clock, &mut now) };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}
