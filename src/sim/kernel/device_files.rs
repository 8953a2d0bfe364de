//! Opening and mapping the device files, each of which is a memfd.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::Instant;

use nix::errno::Errno;

use super::files::{DeviceKind, Node, memfd_for};
use super::process::{Device, KfdProcess, host_errno};
use super::uapi::{self, AllocFlags};
use crate::sim::engine::DOORBELL_BYTES;
use crate::sim::memory::{FileId, PAGE, Placement};
use crate::sim::sync::lock;

/// The arguments of an `mmap`, apart from the address and the file.
#[derive(Clone, Copy, Debug)]
pub struct MapRequest {
    pub len: u64,
    pub prot: i32,
    pub flags: i32,
    pub offset: u64,
}

/// Where in its memfd the requested pages lie.
#[derive(Clone, Copy, Debug)]
pub struct MapTarget {
    pub file_offset: u64,
    /// Whether a forked child keeps the mapping (K10).
    pub inherited: bool,
}

impl MapRequest {
    fn is_shared(&self) -> bool {
        self.flags & libc::MAP_SHARED != 0
    }
}

impl KfdProcess {
    pub fn open(&self, path: &Path) -> Result<OwnedFd, Errno> {
        match self.kernel.files.node(path)? {
            Node::Device { refusal: Some(errno), .. } => Err(*errno),
            // KFD has no device to serve (K11).
            Node::Device { kind: DeviceKind::Kfd, .. } if self.kernel.gpus().count() == 0 => {
                Err(Errno::EINVAL)
            }
            Node::Device { kind: DeviceKind::Kfd, .. } => {
                self.kfd_file.as_fd().try_clone_to_owned().map_err(host_errno)
            }
            Node::Device { kind, .. } => {
                let fd = memfd_for(&self.kernel.files.resolve(path))?;
                lock(&self.open_files).insert(FileId::of(fd.as_fd())?, *kind);
                if let DeviceKind::Render(gpu) = kind {
                    self.kernel.monitor.render_opens_by_gpu[*gpu].add(1);
                }
                Ok(fd)
            }
            _ => self.kernel.files.open_text(path),
        }
    }

    /// Notes that a duplicate of a file was closed, which runs `amdgpu_flush` on a render node.
    pub fn flush(&self, id: FileId) {
        lock(&self.flushed_files).entry(id).or_insert_with(Instant::now);
    }

    /// Takes in a device file that another process may have opened. KFD refuses such a one (K10).
    pub fn adopt(&self, id: FileId, kind: DeviceKind) -> Result<(), Errno> {
        let mut open_files = lock(&self.open_files);
        if kind == DeviceKind::Kfd && !open_files.contains_key(&id) {
            return Err(Errno::EBADF);
        }
        open_files.insert(id, kind);
        Ok(())
    }

    /// The offset in `/dev/kfd` at which the client is told to map a GPU's doorbells or register
    /// page. Another process maps the memfd itself, which cannot be as long as Linux's offsets.
    pub(super) fn kfd_offset(&self, device: &Device, mmap_type: u64) -> u64 {
        match (self.client.is_remote(), mmap_type) {
            (false, _) => mmap_type | u64::from(device.gpu.id) << uapi::MMAP_GPU_ID_SHIFT,
            (true, uapi::MMAP_TYPE_DOORBELL) => device.doorbells.file_offset(),
            (true, _) => device.register_page.file_offset(),
        }
    }

    /// The reverse of [`Self::kfd_offset`]. An offset that was never given out names no GPU.
    fn linux_offset(&self, offset: u64) -> u64 {
        if !self.client.is_remote() {
            return offset;
        }
        let state = lock(&self.state);
        let types = [(uapi::MMAP_TYPE_DOORBELL, DOORBELL_BYTES), (uapi::MMAP_TYPE_MMIO, PAGE)];
        let found = state.devices.values().find_map(|device| {
            types.into_iter().find_map(|(mmap_type, size)| {
                let within = offset.wrapping_sub(self.kfd_offset(device, mmap_type));
                let gpu = u64::from(device.gpu.id) << uapi::MMAP_GPU_ID_SHIFT;
                (within < size).then_some(mmap_type | gpu | within)
            })
        });
        found.unwrap_or(offset % (1 << uapi::MMAP_GPU_ID_SHIFT))
    }

    /// Which device a descriptor refers to, if any.
    pub(super) fn device_kind(&self, id: FileId) -> Option<DeviceKind> {
        lock(&self.open_files).get(&id).copied()
    }

    /// Checks an `mmap` as the device's driver would, and finds the pages.
    pub fn locate(&self, id: FileId, request: &MapRequest) -> Result<MapTarget, Errno> {
        let len = request.len.checked_next_multiple_of(PAGE).ok_or(Errno::ENOMEM)?;
        let request = &MapRequest { len, ..*request };
        match self.device_kind(id).ok_or(Errno::ENODEV)? {
            DeviceKind::Kfd => self.locate_in_kfd(request),
            DeviceKind::Render(gpu) => self.locate_buffer(gpu, id, request),
        }
    }

    fn locate_in_kfd(&self, request: &MapRequest) -> Result<MapTarget, Errno> {
        let (len, offset) = (request.len, self.linux_offset(request.offset));
        let (rule, what, size) = match offset & uapi::MMAP_TYPE_MASK {
            uapi::MMAP_TYPE_DOORBELL => ("Q13", "the doorbells", DOORBELL_BYTES),
            uapi::MMAP_TYPE_MMIO => ("K39", "the register page", PAGE),
            _ => {
                let message = format!("mmap of /dev/kfd at {offset:#x} is not modelled");
                return Err(self.kernel.refuse(Errno::EINVAL, "K28", message));
            }
        };
        if !offset.is_multiple_of(PAGE) {
            let message = format!("mmap of {what} at the unaligned offset {offset:#x}");
            return Err(self.kernel.refuse(Errno::EINVAL, rule, message));
        }
        let gpu_id = (offset >> uapi::MMAP_GPU_ID_SHIFT) as u16;
        if gpu_id == 0 {
            let message = format!("offset {offset:#x} of /dev/kfd names no GPU");
            return Err(self.kernel.refuse(Errno::ENODEV, "K28", message));
        }
        let gpu = self.gpu(gpu_id.into()).map_err(|_| Errno::ENODEV)?;
        if len != size || !request.is_shared() {
            let message = format!("mmap of {what} must be shared and {size:#x} long, not {len:#x}");
            return Err(self.kernel.refuse(Errno::EINVAL, rule, message));
        }
        // Linux ignores the low bits and maps from the start all the same.
        if !offset.is_multiple_of(size) {
            self.kernel.error(rule, format!("offset {offset:#x} is not the start of {what}"));
        }
        let mut state = lock(&self.state);
        let device = self.device(&mut state, gpu, Errno::ENOMEM)?;
        let region = if size == DOORBELL_BYTES { &device.doorbells } else { &device.register_page };
        Ok(MapTarget { file_offset: region.file_offset(), inherited: false })
    }

    fn locate_buffer(
        &self,
        gpu: usize,
        file: FileId,
        request: &MapRequest,
    ) -> Result<MapTarget, Errno> {
        let MapRequest { len, offset, prot, .. } = *request;
        let refuse = |errno, problem: &str| {
            let message = format!("mmap of {len:#x} bytes at offset {offset:#x}: {problem}");
            Err(self.kernel.refuse(errno, "K28", message))
        };
        let state = lock(&self.state);
        let found = state.devices.get(&gpu).and_then(|device| {
            let mut allocations = device.allocations.values();
            Some((device, allocations.find(|buffer| buffer.mmap_offset == offset)?))
        });
        let Some((device, buffer)) = found else {
            return refuse(Errno::EINVAL, "no buffer of this GPU starts there");
        };
        if len > buffer.mapping.size {
            return refuse(Errno::EINVAL, "the buffer is shorter");
        }
        if device.render_id != file {
            return refuse(Errno::EACCES, "this is not the file that ACQUIRE_VM was given");
        }
        match buffer.mapping.placement {
            Placement::Userptr => return refuse(Errno::EPERM, "it is a userptr"),
            Placement::Doorbell | Placement::Mmio => {
                return refuse(Errno::EINVAL, "it is mapped through /dev/kfd");
            }
            Placement::Vram | Placement::Gtt => {}
        }
        let accessible = prot != libc::PROT_NONE;
        if accessible && !request.is_shared() {
            return refuse(Errno::EINVAL, "it must be MAP_SHARED");
        }
        let private = !buffer.flags.contains(AllocFlags::PUBLIC);
        if accessible && private && buffer.mapping.placement == Placement::Vram {
            let address = buffer.mapping.start;
            self.kernel.warn("K25", format!("the CPU maps VRAM at {address:#x} that lacks PUBLIC"));
        }
        Ok(MapTarget { file_offset: offset, inherited: true })
    }
}
