//! The render node's version and `AMDGPU_INFO` queries (`amdgpu_info_ioctl`).

use std::mem::offset_of;

use bytemuck::{Zeroable, bytes_of};
use nix::errno::Errno;

use super::GTT_BYTES;
use super::ioctl::{Call, Direction};
use super::process::{GPU_ADDRESSES, KfdProcess};
use super::uapi::{DeviceInfo, DrmInfo, DrmVersion, HeapInfo};
use crate::sim::chip::Block;
use crate::sim::config::Linux;
use crate::sim::gpu::{self, Gpu};
use crate::sim::memory::{FileId, PAGE};
use crate::sim::sync::lock;

const VERSION: u32 = 0xC040_6400;
const AMDGPU_INFO: u32 = 0x4020_6445;
const ACCEL_WORKING: u32 = 0x00;
const HW_IP_INFO: u32 = 0x02;
const HW_IP_COUNT: u32 = 0x03;
const TIMESTAMP: u32 = 0x05;
const READ_MMR_REG: u32 = 0x15;
const DEV_INFO: u32 = 0x16;
const MEMORY: u32 = 0x19;
const GPUVM_FAULT: u32 = 0x23;

/// The one register that libdrm reads.
const GB_ADDR_CONFIG: u32 = 0x263E;

const IDS_FLAGS_FUSION: u64 = 1;
const VRAM_TYPE_GDDR6: u32 = 9;
const VRAM_TYPE_DDR5: u32 = 10;

/// `AMDGPU_VM_RESERVED_VRAM`, kept for page tables.
pub const RESERVED_VRAM: u64 = 8 << 20;

impl KfdProcess {
    pub(super) fn drm_ioctl(&self, gpu: &Gpu, file: FileId, call: Call) -> Result<(), Errno> {
        if call.request == VERSION {
            return self
                .with_arguments("VERSION", call, Direction::InOut, |args| self.version(args));
        }
        if call.request != AMDGPU_INFO {
            let message =
                format!("the virtual GPU does not model DRM ioctl {:#010x}", call.request);
            return Err(self.kernel.refuse(Errno::EINVAL, "K13", message));
        }
        self.with_arguments("AMDGPU_INFO", call, Direction::In, |args: &mut DrmInfo| {
            if args.return_size == 0 || args.return_address == 0 {
                let message = "AMDGPU_INFO has no place for its answer";
                return Err(self.kernel.refuse(Errno::EINVAL, "K14", message));
            }
            let answer = self.answer(gpu, file, args)?;
            let len = answer.len().min(args.return_size as usize);
            self.client.put(args.return_address, &answer[..len])
        })
    }

    /// `drm_version`: each text is cut to the caller's size, which becomes its full length.
    fn version(&self, args: &mut DrmVersion) -> Result<(), Errno> {
        args.version = [3, if self.linux() == Linux::V6_1 { 49 } else { 61 }, 0];
        for ([size, address], text) in args.texts.iter_mut().zip(["amdgpu", "20150101", "AMD GPU"])
        {
            if *size != 0 && *address != 0 {
                self.client.put(*address, &text.as_bytes()[..text.len().min(*size as usize)])?;
            }
            *size = text.len() as u64;
        }
        Ok(())
    }

    fn answer(&self, gpu: &Gpu, file: FileId, args: &DrmInfo) -> Result<Vec<u8>, Errno> {
        let query = args.query;
        match query {
            READ_MMR_REG if args.parameters[..2] == [GB_ADDR_CONFIG, 1] => {
                Ok(bytes_of(&gpu::TILING).into())
            }
            HW_IP_COUNT => engine_kind(gpu, args.parameters[0])
                .map(|(count, _)| bytes_of(&count).into())
                .ok_or(Errno::EINVAL),
            HW_IP_INFO => {
                // A kind of engine that the GPU lacks has a version of 0 and no rings.
                let (rings, [major, minor, revision]) =
                    engine_kind(gpu, args.parameters[0]).unwrap_or_default();
                let version = major << 16 | minor << 8 | revision;
                Ok(bytes_of(&[major, minor, 0, 0, 256, 4, (1 << rings) - 1, version]).into())
            }
            ACCEL_WORKING => Ok(bytes_of(&1u32).into()),
            TIMESTAMP => Ok(bytes_of(&gpu.clock()).into()),
            MEMORY => Ok(bytes_of(&self.heaps(gpu)).into()),
            // A client cannot know beforehand that this kernel lacks the query, so there is no report.
            GPUVM_FAULT if self.linux() == Linux::V6_1 => Err(Errno::EINVAL),
            GPUVM_FAULT => {
                // The fault belongs to the file's address space, so another open of the node has none (E13).
                let state = lock(&self.state);
                let device =
                    state.devices.get(&gpu.index).filter(|device| device.render_id == file);
                let fault = device.map(|device| *lock(&device.vm.last_fault));
                Ok(bytes_of(&fault.unwrap_or_default()).into())
            }
            DEV_INFO => {
                let size = match self.linux() {
                    Linux::V6_1 => offset_of!(DeviceInfo, after_6_1),
                    Linux::V6_12 => offset_of!(DeviceInfo, after_6_12),
                    Linux::V7_2 => size_of::<DeviceInfo>(),
                };
                Ok(bytes_of(&device_info(gpu, self.linux()))[..size].into())
            }
            _ => {
                let message =
                    format!("the virtual GPU does not model AMDGPU_INFO query {query:#x}");
                Err(self.kernel.refuse(Errno::EINVAL, "K13", message))
            }
        }
    }

    /// VRAM, the part of it that the CPU reaches, and GTT.
    fn heaps(&self, gpu: &Gpu) -> [HeapInfo; 3] {
        let heap = |total: u64, usable: u64, usage: u64| HeapInfo {
            total,
            usable,
            usage: usage.min(total),
            max_allocation: usable * 3 / 4,
        };
        let usage = lock(&self.kernel.usage);
        let (vram, used) = (gpu.config.vram_bytes, usage.vram[gpu.index]);
        let usable = vram - RESERVED_VRAM;
        let visible = gpu.visible_vram_bytes();
        [
            heap(vram, usable, used),
            heap(visible, visible.min(usable), used),
            heap(GTT_BYTES, GTT_BYTES, usage.gtt),
        ]
    }
}

/// How many engines of an `AMDGPU_HW_IP_*` kind a GPU has, and their version. It has no video engine.
fn engine_kind(gpu: &Gpu, kind: u32) -> Option<(u32, Block)> {
    const GRAPHICS: u32 = 0;
    const COMPUTE: u32 = 1;
    const DMA: u32 = 2;
    let [core, sdma, _] = gpu.blocks();
    match kind {
        GRAPHICS | COMPUTE => Some((1, core)),
        DMA => Some((gpu.sdma_engines(), sdma)),
        _ => None,
    }
}

/// Deals the pairs of compute units out over the shader arrays, laid out as `gfx_v11_0.c` does.
fn compute_unit_bitmap(gpu: &Gpu) -> [[u32; 4]; 4] {
    let arrays = gpu.shader_engines() * gpu.arrays_per_engine();
    let mut bitmap = [[0; 4]; 4];
    if gpu.chip.generation.simds_per_unit == 4 {
        // CDNA has no pairs, and only the first die is listed.
        let arrays = arrays / gpu.dies();
        for unit in 0..gpu.config.compute_units / gpu.dies() {
            let array = (unit % arrays) as usize;
            bitmap[array % 4][array / 4] |= 1u32.wrapping_shl(unit / arrays);
        }
        return bitmap;
    }
    for unit in 0..gpu.config.compute_units {
        let (array, bit) = (unit / 2 % arrays, unit / 2 / arrays * 2 + unit % 2);
        let (engine, side) = (array as usize / 2, array as usize % 2);
        bitmap[engine % 4][(side + engine / 4 * 2) % 4] |= 1u32.wrapping_shl(bit);
    }
    bitmap
}

fn device_info(gpu: &Gpu, linux: Linux) -> DeviceInfo {
    let integrated = gpu.config.integrated;
    // 16 GT/s is the fourth generation, and 32 the fifth.
    let (speed, lanes) = gpu.chip.pcie;
    let (pcie_gen, pcie_num_lanes) =
        if linux == Linux::V6_1 { (0, 0) } else { (speed.ilog2(), lanes) };
    DeviceInfo {
        device_id: gpu.chip.pci_device_id,
        external_rev: 1,
        pci_rev: 0xC8,
        family: gpu.chip.family,
        num_shader_engines: gpu.shader_engines(),
        num_shader_arrays_per_engine: gpu.arrays_per_engine(),
        gpu_counter_freq: gpu::CLOCK_KHZ,
        max_engine_clock: u64::from(gpu::ENGINE_MHZ) * 1000,
        max_memory_clock: u64::from(gpu::MEMORY_MHZ) * 1000,
        cu_active_number: gpu.config.compute_units,
        cu_bitmap: compute_unit_bitmap(gpu),
        pcie_gen,
        ids_flags: if integrated { IDS_FLAGS_FUSION } else { 0 },
        virtual_address_offset: GPU_ADDRESSES.start,
        virtual_address_max: GPU_ADDRESSES.end,
        virtual_address_alignment: PAGE as u32,
        pte_fragment_size: 2 << 20,
        gart_page_size: PAGE as u32,
        vram_type: if integrated { VRAM_TYPE_DDR5 } else { VRAM_TYPE_GDDR6 },
        vram_bit_width: gpu::VRAM_BUS_BITS,
        wave_front_size: gpu.chip.generation.wave_size,
        num_shader_visible_vgprs: gpu.chip.vgpr_bytes / 256,
        num_cu_per_sh: gpu.compute_units_per_array(),
        pcie_num_lanes,
        ..DeviceInfo::zeroed()
    }
}
