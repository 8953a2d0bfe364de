//! Linux's record of this process's last page fault on a GPU.
//!
//! The interrupt handler writes it at once. So it is there even when no fault event ever comes, or
//! when a reset is reported first (E13).

use crate::amd::kfd::{Vm, since, uapi};
use crate::error::PageFault;

// The fields of the memory hub's fault status register.
const CLIENT_SHIFT: u32 = 9;
const CLIENT_MASK: u32 = 0x1FF;
const WRITE: u32 = 1 << 18;

pub fn last(vm: &Vm) -> Option<PageFault> {
    if vm.kfd.minor_version < since::FAULT_QUERY {
        return None;
    }
    let uapi::DrmPageFault { addr, status, vmhub } =
        vm.query(uapi::AMDGPU_INFO_GPUVM_FAULT).ok()?;
    let is_graphics_hub = vmhub & uapi::AMDGPU_VMHUB_TYPE_MASK == uapi::AMDGPU_VMHUB_TYPE_GFX;
    // The numbers are those of Linux's `gfxhub_client_ids`, which gfx10.3 to gfx12 share.
    let engine = match status >> CLIENT_SHIFT & CLIENT_MASK {
        // Of all that hcq uses, only an Instinct GPU's copy engines are behind another hub.
        _ if !is_graphics_hub => "a copy engine (SDMA)",
        4 => "the command processor, fetching packets (CPF)",
        5 => "the command processor, running a packet (CPC)",
        8 => "a kernel's vector memory access (TCP)",
        9 => "a kernel's instruction fetch (SQC)",
        10 => "a kernel's scalar load (SQC)",
        13 | 14 | 16 | 17 => "a copy engine (SDMA)",
        15 => "a cache operation (GCR)",
        _ => "another part of the GPU, which `dmesg` names",
    };
    (status != 0).then_some(PageFault { page: addr, write: status & WRITE != 0, engine })
}
