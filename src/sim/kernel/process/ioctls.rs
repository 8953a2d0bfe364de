//! The ioctls that concern a process as a whole.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use nix::errno::Errno;

use super::{Device, GPU_ADDRESSES, KfdProcess, host_errno};
use crate::sim::config::Linux;
use crate::sim::engine::{DOORBELL_BYTES, PRIVATE_APERTURE, SHARED_APERTURE};
use crate::sim::gpu::{self, Gpu};
use crate::sim::hazard::take_hdp_flush;
use crate::sim::kernel::files::DeviceKind;
use crate::sim::kernel::uapi;
use crate::sim::memory::{FileId, PAGE, SparseFile, Vm};
use crate::sim::sync::lock;

/// Where DRM starts the offsets of buffers (`DRM_FILE_PAGE_OFFSET_START`).
const FIRST_BUFFER_OFFSET: u64 = 1 << 32;

/// The shortest pause that has been seen to work on a card.
const TIME_TO_CLEAR: Duration = Duration::from_millis(1);

impl KfdProcess {
    pub fn get_version(&self, args: &mut uapi::Version) -> Result<(), Errno> {
        let minor = match self.linux() {
            Linux::V6_1 => 11,
            Linux::V6_12 => 17,
            Linux::V7_2 => 23,
        };
        *args = uapi::Version { major: 1, minor };
        Ok(())
    }

    pub fn acquire_vm(&self, args: &mut uapi::AcquireVm) -> Result<(), Errno> {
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
        self.check_cleared(gpu, render_id);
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
        self.kernel.monitor.acquisitions_by_gpu[gpu.index].add(1);
        state.devices.insert(gpu.index, device);
        Ok(())
    }

    /// Opening a render node queues a job that clears the root page table. Where the CPU writes
    /// page tables, the latest Linux does not wait for that job, which can then wipe the first
    /// mappings (K42). ROCr and tinygrad run this risk, so it is only a warning.
    fn check_cleared(&self, gpu: &Gpu, render_file: FileId) {
        let flushed = lock(&self.flushed_files).get(&render_file).copied();
        let is_cleared = flushed.is_some_and(|time| time.elapsed() >= TIME_TO_CLEAR);
        if self.linux() == Linux::V7_2 && gpu.large_bar() && !is_cleared {
            let missing = if flushed.is_some() {
                "a pause of 1 ms after the flush"
            } else {
                "a dup and close of the render node"
            };
            self.kernel.warn("K42", format!("ACQUIRE_VM races with the clearing of gpu_id {}'s page table; missing {missing}", gpu.id));
        }
    }

    pub fn runtime_enable(&self, args: &mut uapi::RuntimeEnable) -> Result<(), Errno> {
        const MODE_ENABLE: u32 = 1;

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
            gpu.chip.generation.has_mes && !bound
        }) {
            let message = format!("RUNTIME_ENABLE while gpu_id {} may be suspended", gpu.id);
            self.kernel.warn("K16", message);
        }
        enabled.store(true, Ordering::SeqCst);
        Ok(())
    }

    /// Only checks its arguments: on gfx11 the policy never reaches the hardware (K18).
    pub fn set_memory_policy(&self, args: &mut uapi::MemoryPolicy) -> Result<(), Errno> {
        if args.default_policy > 1 || args.alternate_policy > 1 {
            return Err(self.kernel.refuse(Errno::EINVAL, "K18", "a cache policy is not 0 or 1"));
        }
        self.device(&mut lock(&self.state), self.gpu(args.gpu_id)?, Errno::ESRCH).map(drop)
    }

    /// Only checks its arguments: on gfx11 a dispatch names its own scratch (P11).
    pub fn set_scratch_backing(&self, args: &mut uapi::ScratchBacking) -> Result<(), Errno> {
        self.device(&mut lock(&self.state), self.gpu(args.gpu_id)?, Errno::ENODEV).map(drop)
    }

    /// Only checks its arguments: traps are off (P4).
    pub fn set_trap_handler(&self, args: &mut uapi::TrapHandler) -> Result<(), Errno> {
        self.device(&mut lock(&self.state), self.gpu(args.gpu_id)?, Errno::ESRCH).map(drop)
    }

    /// Since gfx9 the tables hold only zeros (`amdgpu_amdkfd_get_tile_config`).
    pub fn get_tile_config(&self, args: &mut uapi::TileConfig) -> Result<(), Errno> {
        const TABLE_LENGTHS: [u32; 2] = [32, 16];
        self.gpu(args.gpu_id)?;
        (args.gb_addr_config, args.banks_and_ranks) = (gpu::TILING, [0; 2]);
        for (table, length) in args.table_lengths.iter_mut().enumerate() {
            *length = TABLE_LENGTHS[table].min(*length);
            self.client.put(args.table_addresses[table], &vec![0; *length as usize * 4])?;
        }
        Ok(())
    }

    pub fn get_clock_counters(&self, args: &mut uapi::ClockCounters) -> Result<(), Errno> {
        args.gpu = self.gpu(args.gpu_id).map_or(0, |gpu| gpu.clock());
        args.cpu = host_nanoseconds(libc::CLOCK_MONOTONIC_RAW);
        args.system = host_nanoseconds(libc::CLOCK_BOOTTIME);
        args.system_frequency = 1_000_000_000;
        Ok(())
    }

    pub fn get_apertures(&self, args: &mut uapi::GetApertures) -> Result<(), Errno> {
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
        if args.num_of_nodes > self.kernel.config.cpu_nodes + self.kernel.gpus().count() as u32 {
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
