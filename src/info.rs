//! Plain descriptions of devices, shared by the API and the backends.

use std::fmt;

/// What an open device is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The name that opens it, such as `amd:0`.
    pub name: String,
    /// Its instruction set, such as `gfx1100`.
    pub target: String,
    /// Its place on the PCI bus, such as `0000:03:00.0`.
    pub pci_address: String,
    /// Whether it is simulated. No time or rate from such a device describes a card.
    pub is_virtual: bool,
    /// Whose it is, which decides the kind of code that it loads.
    pub vendor: Vendor,
    /// Whether it shares the host's memory, as the GPU of an APU does.
    pub is_integrated: bool,
    /// Whether hcq launches kernels on it. A device without compute has memory, copy queues,
    /// signals and timestamps, and gives [`Error::Unsupported`](crate::Error::Unsupported) for a
    /// program or a compute queue.
    pub has_compute: bool,
    /// How many compute queues, of all processes, it runs at once, if the driver tells. With more
    /// than that, its scheduler must swap queues in and out.
    pub resident_compute_queues: Option<u32>,
    /// The number of compute units.
    pub compute_units: u32,
    /// The work-items of a wave, or of a warp on NVIDIA. An AMD kernel can be built for 64 instead.
    pub wave_size: u32,
    /// The most LDS, or shared memory, that a group can have. This and the next two are 0 on a device
    /// without compute.
    pub max_lds_bytes: u32,
    /// The most work-items of a group. A kernel may allow fewer.
    pub max_group_size: u32,
    /// The most groups along each axis.
    pub max_groups: [u32; 3],
    /// The highest clock rate of the compute units.
    pub max_clock_mhz: u32,
    /// The size of device memory.
    pub memory_bytes: u64,
    /// How much of device memory the PCI BAR covers, if the system tells. Peers need all of it.
    pub bar_bytes: Option<u64>,
    /// The number of copy engines that a queue can be given. CUDA chooses among its own, so they
    /// count as one. [`Device::copy_engines_for`](crate::Device::copy_engines_for) tells which suit
    /// a copy.
    pub copy_engines: u32,
    /// The narrowest and slowest PCIe link on the way to the host, at its best.
    pub link: Option<Link>,
    /// The kernel driver's interface, such as `KFD 1.17`.
    pub driver: String,
    /// Firmware versions, by engine.
    pub firmware: Vec<(&'static str, u64)>,
    /// The name under which it is sold, if its driver tells.
    pub product: Option<String>,
    /// What else its driver says about it.
    pub attributes: Vec<Attribute>,
}

/// A GPU that is on the PCI bus, but that its vendor's compute driver does not list.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnlistedGpu {
    /// Its place on the bus, such as `0000:41:00.0`.
    pub pci_address: String,
    /// The kernel driver that has it, such as `vfio-pci`, if any does.
    pub driver: Option<String>,
}

impl fmt::Display for UnlistedGpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the GPU at {} ", self.pci_address)?;
        match self.driver.as_deref() {
            None => write!(f, "has no driver"),
            Some("amdgpu") => write!(f, "is bound to amdgpu, but KFD does not list it"),
            Some(other) => write!(f, "is bound to {}", other.escape_debug()),
        }
    }
}

/// The maker of a GPU, or of the one that a virtual GPU stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Vendor {
    /// It loads AMDGPU code objects.
    Amd,
    /// It loads PTX, cubins and fatbins.
    Nvidia,
}

/// A fact that only one backend knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attribute {
    /// The driver's name for it, such as `pageable_memory_access`.
    pub name: &'static str,
    /// A number, or 1 for yes and 0 for no.
    pub value: u64,
    /// What it tells, in a few words.
    pub meaning: &'static str,
}

/// A PCIe link.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Link {
    /// Transfers a second on each lane, in units of 10⁹.
    pub gigatransfers: f64,
    /// The number of lanes.
    pub lanes: u32,
}

impl Link {
    /// The rate in one direction, in 10⁹ bytes a second, after line coding and before packet
    /// headers.
    pub fn gigabytes_per_second(&self) -> f64 {
        // PCIe 1 and 2 use 8b/10b coding; from 8 GT/s it is 128b/130b.
        let payload = if self.gigatransfers < 8.0 { 0.8 } else { 128.0 / 130.0 };
        self.gigatransfers * payload * f64::from(self.lanes) / 8.0
    }
}

/// Which queue's work a GPU starts first when several have some. It interrupts no running kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Priority {
    /// On CUDA this is the same as `Normal`, which is its lowest.
    Low,
    /// That of other programs' queues.
    #[default]
    Normal,
    /// For work whose latency matters.
    High,
}

/// What kernels have printed. See [`Device::take_printed`](crate::Device::take_printed).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Printed {
    /// The text. Bytes that are not UTF-8 are replaced.
    pub text: String,
    /// Whether they printed more, which was dropped for want of room.
    pub is_truncated: bool,
}

impl Printed {
    /// The most that a device keeps of what has not been taken.
    pub const MAX_BYTES: usize = 1 << 20;
}

/// Where a buffer lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Memory {
    /// The GPU's own memory. The host reaches it through a copy engine.
    Device,
    /// Pinned host memory, which the host and the GPU both reach directly.
    Host,
}

impl Memory {
    pub(crate) fn noun(self) -> &'static str {
        match self {
            Self::Device => "device memory",
            Self::Host => "host memory",
        }
    }
}
