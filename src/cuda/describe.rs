//! What the driver and sysfs say about a GPU. None of it needs a context.

use std::ffi::{CStr, c_int};

use cudarc::driver::sys::{CUmemAllocationType, CUmemLocationType};

use super::api::{Api, CUmemAllocationProp, Outcome, fetch};
use crate::backend::Listing;
use crate::error::{Error, Obstacle};
use crate::host::pci;
use crate::info::{Attribute, DeviceInfo};

// Values of `CUdevice_attribute`.
const MAX_THREADS_PER_BLOCK: u32 = 1;
const MAX_BLOCK_DIM: [u32; 3] = [2, 3, 4];
const MAX_GRID_DIM: [u32; 3] = [5, 6, 7];
const WARP_SIZE: u32 = 10;
const CLOCK_RATE_KHZ: u32 = 13;
const MULTIPROCESSOR_COUNT: u32 = 16;
const INTEGRATED: u32 = 18;
const PCI_DOMAIN_BUS_DEVICE: [u32; 3] = [50, 33, 34];
const UNIFIED_ADDRESSING: u32 = 41;
const COMPUTE_CAPABILITY: [u32; 2] = [75, 76];
const MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: u32 = 97;
const CAN_USE_64_BIT_STREAM_MEM_OPS: u32 = 122;

/// The attributes that are passed on to the user.
const ATTRIBUTES: [(u32, &str, &str); 9] = [
    (INTEGRATED, "integrated", "the GPU shares the host's memory"),
    (88, "pageable_memory_access", "kernels reach ordinary host memory (HMM or ATS)"),
    (100, "pageable_memory_access_uses_host_page_tables", "they do so by the host's page tables"),
    (89, "concurrent_managed_access", "host and GPU may use managed memory at the same time"),
    (86, "host_native_atomic_supported", "the link carries atomics between host and GPU"),
    (102, "virtual_memory_management_supported", "cuMemCreate and cuMemMap work"),
    (132, "multicast_supported", "one store can reach several GPUs, through NVSwitch"),
    (116, "gpu_direct_rdma_supported", "a network card can reach device memory"),
    (40, "async_engine_count", "the copy engines among which CUDA chooses"),
];

/// By `CUmemAllocationGranularity_flags`.
const GRANULARITIES: [(u32, &str, &str); 2] = [
    (0, "allocation_granularity_minimum", "the bytes to which cuMemCreate rounds"),
    (1, "allocation_granularity_recommended", "the multiple of bytes that it is fastest with"),
];

/// What a launch may ask of a device.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub groups: [u32; 3],
    pub group_extent: [u32; 3],
    pub shared_bytes: u32,
}

pub(super) struct Card {
    pub device: c_int,
    api: &'static Api,
    index: usize,
}

impl Card {
    pub fn all(api: &'static Api) -> Outcome<Vec<Self>> {
        // SAFETY: each fills in one number.
        let count = fetch(|count| unsafe { api.cuDeviceGetCount(count) })?;
        let card = |ordinal| {
            // SAFETY: as above.
            let device = fetch(|device| unsafe { api.cuDeviceGet(device, ordinal) })?;
            Ok(Self { device, api, index: ordinal as usize })
        };
        (0..count).map(card).collect()
    }

    pub fn listing(&self) -> Outcome<Listing> {
        let name = format!("cuda:{}", self.index);
        let [major, minor] = self.attributes(COMPUTE_CAPABILITY)?;
        let [domain, bus, device] = self.attributes(PCI_DOMAIN_BUS_DEVICE)?;
        let needed = self.attributes([UNIFIED_ADDRESSING, CAN_USE_64_BIT_STREAM_MEM_OPS])?;
        let problem = needed.contains(&0).then(|| Error::Unavailable {
            obstacle: Obstacle::Unsupported,
            cause: format!("{name} lacks unified addressing or 64-bit stream memory operations"),
            remedy: "Use a GPU of the Volta generation or later".into(),
        });
        let pci_address = format!("{domain:04x}:{bus:02x}:{device:02x}.0");
        // SAFETY: it fills in one number.
        let memory_bytes =
            fetch(|bytes| unsafe { self.api.cuDeviceTotalMem_v2(bytes, self.device) })?;
        Ok(Listing {
            name,
            target: format!("sm_{major}{minor}"),
            is_virtual: false,
            problem,
            has_compute: true,
            is_integrated: self.attribute(INTEGRATED)? != 0,
            memory_bytes: Some(memory_bytes as u64),
            bar_bytes: largest_bar(&pci_address),
            link: pci::link(&pci_address, |path| std::fs::read_to_string(path).ok()),
            firmware: Vec::new(),
            pci_address,
        })
    }

    pub fn info(&self) -> Outcome<DeviceInfo> {
        let Listing { name, target, pci_address, memory_bytes, bar_bytes, link, firmware, .. } =
            self.listing()?;
        let [compute_units, clock_khz] = self.attributes([MULTIPROCESSOR_COUNT, CLOCK_RATE_KHZ])?;
        let limits = self.limits()?;
        Ok(DeviceInfo {
            name,
            target,
            is_virtual: false,
            is_integrated: self.attribute(INTEGRATED)? != 0,
            has_compute: true,
            resident_compute_queues: None,
            compute_units,
            wave_size: self.attribute(WARP_SIZE)?,
            max_lds_bytes: limits.shared_bytes,
            max_group_size: self.attribute(MAX_THREADS_PER_BLOCK)?,
            max_groups: limits.groups,
            max_clock_mhz: clock_khz / 1000,
            memory_bytes: memory_bytes.unwrap_or(0),
            bar_bytes,
            copy_engines: 1,
            link,
            driver: driver_version(self.api)?,
            firmware,
            product: Some(self.product()?),
            attributes: self.passed_on(),
            vendor: crate::info::Vendor::Nvidia,
            pci_address,
        })
    }

    pub fn limits(&self) -> Outcome<Limits> {
        Ok(Limits {
            groups: self.attributes(MAX_GRID_DIM)?,
            group_extent: self.attributes(MAX_BLOCK_DIM)?,
            shared_bytes: self.attribute(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
        })
    }

    pub fn product(&self) -> Outcome<String> {
        let mut name = [0u8; 256];
        // SAFETY: it writes no more than the length that it is given.
        unsafe { self.api.cuDeviceGetName(name.as_mut_ptr().cast(), 255, self.device) }?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into())
    }

    /// What the driver will not tell is left out.
    fn passed_on(&self) -> Vec<Attribute> {
        let plain = ATTRIBUTES.iter().filter_map(|&(number, name, meaning)| {
            Some(Attribute { name, value: self.attribute(number).ok()?.into(), meaning })
        });
        let granularities = GRANULARITIES.iter().filter_map(|&(kind, name, meaning)| {
            Some(Attribute { name, value: self.granularity(kind).ok()? as u64, meaning })
        });
        plain.chain(granularities).collect()
    }

    fn granularity(&self, kind: u32) -> Outcome<usize> {
        // SAFETY: every field has a meaning at zero.
        let mut memory: CUmemAllocationProp = unsafe { std::mem::zeroed() };
        memory.type_ = CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        memory.location.type_ = CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
        // SAFETY: the device is the location's second word, whose name differs between versions.
        unsafe { (&raw mut memory.location).cast::<c_int>().add(1).write(self.device) };
        // SAFETY: it reads the description and fills in one number.
        fetch(|bytes| unsafe { self.api.cuMemGetAllocationGranularity(bytes, &memory, kind) })
    }

    fn attribute(&self, number: u32) -> Outcome<u32> {
        // SAFETY: it fills in one number.
        let value =
            fetch(|value| unsafe { self.api.cuDeviceGetAttribute(value, number, self.device) });
        value.map(c_int::unsigned_abs)
    }

    fn attributes<const N: usize>(&self, mut numbers: [u32; N]) -> Outcome<[u32; N]> {
        for number in &mut numbers {
            *number = self.attribute(*number)?;
        }
        Ok(numbers)
    }
}

pub(super) fn driver_version(api: &Api) -> Outcome<String> {
    // SAFETY: it fills in one number.
    let version = fetch(|version| unsafe { api.cuDriverGetVersion(version) })?;
    Ok(format!("CUDA {}.{}", version / 1000, version % 1000 / 10))
}

/// Each line of the file is a region's first address, last address and flags.
fn largest_bar(address: &str) -> Option<u64> {
    let regions = std::fs::read_to_string(format!("{}/{address}/resource", pci::DEVICES)).ok()?;
    let size = |line: &str| {
        let mut numbers = line.split(' ').map(|hex| u64::from_str_radix(hex.get(2..)?, 16).ok());
        let (first, last) = (numbers.next()??, numbers.next()??);
        (last > first).then(|| last - first + 1)
    };
    regions.lines().filter_map(size).max()
}
