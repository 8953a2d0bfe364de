//! The memory behind a user's buffer.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use nix::errno::Errno;

use super::device::Device;
use super::gpu::Gpu;
use super::kfd::errno_of;
use super::memory::pool::Block;
use crate::backend;
use crate::error::{Error, Result, refuse};

pub struct Allocation {
    pub block: Block,
    pub gpu: Arc<Gpu>,
}

impl backend::Allocation for Allocation {
    fn address(&self) -> u64 {
        self.block.address()
    }

    fn host(&self) -> Result<Option<NonNull<u8>>> {
        self.block.bo.fork_guard().check()?;
        // SAFETY: a block lies within its object.
        Ok(self.block.bo.host().map(|host| unsafe { host.add(self.block.offset) }))
    }

    fn share(&self, peer: &dyn backend::Device) -> Result<()> {
        let Some(peer) = Device::gpu_of(peer) else {
            refuse!("{} is not an AMD device", peer.info().name);
        };
        let is_vram = self.block.bo.host().is_none();
        // For an APU, Linux skips its check that the peer can reach VRAM, and may then move the
        // buffer to host memory (K33).
        if is_vram && peer.chip.integrated && !self.gpu.chip.integrated {
            return Err(self.unreachable_from(peer));
        }
        // An APU's memory is the host's, and a GPU that reaches the host by xGMI has no HDP in the
        // way. Neither needs a flush (S12).
        let is_behind_hdp = is_vram && !self.gpu.chip.integrated && !self.gpu.links.host_is_on_xgmi;
        match self.block.bo.map_on(&[peer.vm.gpu_id]) {
            Ok(()) if is_behind_hdp => self.gpu.written_by_peers.store(true, Ordering::Release),
            Err(error) if is_vram && errno_of(&error) == Some(Errno::EINVAL) => {
                return Err(self.unreachable_from(peer));
            }
            other => other?,
        }
        Ok(())
    }
}

impl Allocation {
    /// Peer access needs a large BAR, a chipset that routes it and a kernel built for it. Linux does
    /// not say which is missing, but the size of the BAR is known (K33).
    fn unreachable_from(&self, peer: &Gpu) -> Error {
        let owner = &self.gpu.info;
        let reason = if peer.chip.integrated {
            "an APU is given only host memory"
        } else if owner.bar_bytes.is_some_and(|bar| bar < owner.memory_bytes) {
            "its BAR does not cover its memory (turn on Resizable BAR in the firmware setup)"
        } else {
            "the chipset does not route peer traffic, or the kernel lacks CONFIG_HSA_AMD_P2P"
        };
        let (peer, owner) = (&peer.info.name, &owner.name);
        Error::Unsupported(format!("{peer} has no peer access to the memory of {owner}: {reason}"))
    }
}
