//! The PCI bus in sysfs: each card, the bridges above it, and the files that amdgpu adds.

use std::sync::Arc;

use super::files::{FileTree, Node};
use super::sysfs::DRM_MAJOR;
use crate::sim::config::Config;
use crate::sim::fabric::Fabric;
use crate::sim::gpu::Gpu;

pub const PCI_DEVICES: &str = "/sys/bus/pci/devices";
const ROOT_BUS: &str = "/sys/devices/pci0000:00";

pub const AMD_GPU_VENDOR: u32 = 0x1002;
const AMD_CPU_VENDOR: u32 = 0x1022;

const CLASS_DISPLAY: u32 = 0x03_0000;
const CLASS_AUDIO: u32 = 0x04_0300;
const CLASS_HOST_BRIDGE: u32 = 0x06_0000;
const CLASS_BRIDGE: u32 = 0x06_0400;
const CLASS_ACCELERATOR: u32 = 0x12_0000;

/// The hardware ids (`soc15_hw_ip.h`) and names of the blocks in [`Gpu::blocks`].
const BLOCKS: [(u32, &str); 3] = [(11, "GC"), (42, "SDMA0"), (108, "NBIF")];

/// A sensor's label, with its reading and its critical value in °C. They are nominal.
const TEMPERATURES: [(&str, u32, u32); 3] =
    [("edge", 45, 100), ("junction", 52, 110), ("mem", 58, 108)];

/// A vendor, a device id and a class.
type Identity = (u32, u32, u32);

/// Which link a PCI function reports.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Hop {
    /// The link through the slot, which can train narrow and have errors.
    Slot,
    /// A link inside the card or the APU, which always shows its full width.
    Internal,
}

/// Writes the files of one card.
struct Card<'a> {
    tree: &'a mut FileTree,
    fabric: &'a Arc<Fabric>,
    gpu: &'a Gpu,
}

pub fn add(tree: &mut FileTree, config: &Config, fabric: &Arc<Fabric>) {
    add_function(tree, ROOT_BUS, "0000:00:00.0", (AMD_CPU_VENDOR, 0x14D8, CLASS_HOST_BRIDGE));
    let mut device = String::new();
    for gpu in &fabric.gpus {
        let mut card = Card { tree, fabric, gpu };
        let is_bound = config.module_loaded && !gpu.lost;
        let partition = gpu.config.partition.unwrap_or(0);
        if partition == 0 {
            device = card.add_functions();
            if is_bound {
                card.add_driver_files(&device);
            }
        }
        if is_bound && partition == 0 {
            card.add_render_node(&device);
        } else if is_bound {
            // The further partitions of a card are no PCI devices (C2).
            card.add_render_node(&format!("/sys/devices/platform/amdgpu_xcp_{}", gpu.index));
        }
    }
}

/// Gives the function's directory.
fn add_function(tree: &mut FileTree, parent: &str, address: &str, identity: Identity) -> String {
    let (directory, (vendor, id, class)) = (format!("{parent}/{address}"), identity);
    tree.insert_line(format!("{directory}/vendor"), format!("{vendor:#06x}"));
    tree.insert_line(format!("{directory}/device"), format!("{id:#06x}"));
    tree.insert_line(format!("{directory}/class"), format!("{class:#08x}"));
    tree.insert_link(format!("{PCI_DEVICES}/{address}"), &directory);
    directory
}

impl Card<'_> {
    /// Adds the path from the root port to the GPU, and gives the GPU's directory.
    ///
    /// A card has a PCIe switch on board. So the slot's link is the one between the root port and
    /// that switch, and the GPU's own says nothing about it.
    fn add_functions(&mut self) -> String {
        let Gpu { card, chip, config, .. } = self.gpu;
        let on_bus =
            |up: u32, function| format!("0000:{:02x}:00.{function}", self.gpu.pci_bus() - up);
        let port = format!("0000:00:{:02x}.{}", 1 + card / 4, 1 + card % 4);
        let root_port = (AMD_CPU_VENDOR, 0x14DB, CLASS_BRIDGE);
        let path = match config.integrated {
            true => vec![(port, root_port, Hop::Internal)],
            false => vec![
                (port, root_port, Hop::Slot),
                (on_bus(2, 0), (AMD_GPU_VENDOR, 0x1478, CLASS_BRIDGE), Hop::Slot),
                (on_bus(1, 0), (AMD_GPU_VENDOR, 0x1479, CLASS_BRIDGE), Hop::Internal),
            ],
        };
        let (device, audio) = (on_bus(0, 0), on_bus(0, 1));
        let mut parent = String::from(ROOT_BUS);
        for (address, identity, hop) in path {
            parent = self.add_hop(&parent, &address, identity, hop);
            self.bind(&parent, "pcieport");
        }
        let has_display = chip.xgmi_rate.is_none();
        if has_display {
            let identity = (AMD_GPU_VENDOR, 0xAB30, CLASS_AUDIO);
            let audio = self.add_hop(&parent, &audio, identity, Hop::Internal);
            self.bind(&audio, "snd_hda_intel");
        }
        let class = if has_display { CLASS_DISPLAY } else { CLASS_ACCELERATOR };
        self.add_hop(&parent, &device, (AMD_GPU_VENDOR, chip.pci_device_id, class), Hop::Internal)
    }

    fn add_hop(&mut self, parent: &str, address: &str, identity: Identity, hop: Hop) -> String {
        let Self { tree, gpu, .. } = self;
        let directory = add_function(tree, parent, address, identity);
        tree.claim(&directory);
        tree.insert_line(format!("{directory}/numa_node"), gpu.numa_node);
        let (speed, widest) = gpu.chip.pcie;
        let trained = if hop == Hop::Slot { gpu.lanes } else { widest };
        for (state, lanes) in [("current", trained), ("max", widest)] {
            tree.insert_line(
                format!("{directory}/{state}_link_speed"),
                format!("{speed}.0 GT/s PCIe"),
            );
            tree.insert_line(format!("{directory}/{state}_link_width"), lanes);
        }
        for (file, total) in [("fatal", "FATAL"), ("nonfatal", "NONFATAL")] {
            let text = format!("Undefined 0\nDLP 0\nTLP 0\nCmpltTO 0\nTOTAL_ERR_{total} 0");
            tree.insert_line(format!("{directory}/aer_dev_{file}"), text);
        }
        self.add_error_count(format!("{directory}/aer_dev_correctable"), hop, |count| {
            format!("RxErr 0\nBadTLP {count}\nBadDLLP 0\nRollover 0\nTOTAL_ERR_COR {count}\n")
        });
        directory
    }

    fn add_error_count(&mut self, path: String, hop: Hop, text: fn(u64) -> String) {
        let (fabric, gpu) = (self.fabric.clone(), self.gpu.index);
        let read = move || text(if hop == Hop::Slot { fabric.link_errors(gpu) } else { 0 });
        self.tree.insert(path, Node::Live(Box::new(read)));
    }

    fn bind(&mut self, device: &str, driver: &str) {
        let driver = format!("/sys/bus/pci/drivers/{driver}");
        self.tree.insert(&driver, Node::Directory);
        self.tree.insert_link(format!("{device}/driver"), driver);
    }

    fn add_driver_files(&mut self, device: &str) {
        let gpu = self.gpu;
        self.bind(device, "amdgpu");
        if !gpu.config.integrated {
            let path = format!("{device}/pcie_replay_count");
            self.add_error_count(path, Hop::Slot, |count| format!("{count}\n"));
        }
        let mut line = |name: &str, value: &dyn std::fmt::Display| {
            self.tree.insert_line(format!("{device}/{name}"), value);
        };
        if !gpu.config.integrated {
            let (speed, lanes) = (gpu.chip.pcie.0, gpu.lanes);
            let slow = format!("0: 2.5GT/s, x1 78Mhz \n1: 5.0GT/s, x{} 156Mhz ", lanes.min(4));
            line("pp_dpm_pcie", &format!("{slow}\n2: {speed}.0GT/s, x{lanes} 623Mhz *"));
        }
        let partitions = u64::from(gpu.partitions());
        line("mem_info_vram_total", &(gpu.config.vram_bytes * partitions));
        line("mem_info_vis_vram_total", &(gpu.visible_vram_bytes() * partitions));
        if gpu.chip.dies > 1 {
            line("current_compute_partition", &if partitions > 1 { "CPX" } else { "SPX" });
        }
        if gpu.chip.generation.has_mes {
            line("fw_version/mes_fw_version", &"0x00000080");
        }

        let hwmon = format!("hwmon/hwmon{}", gpu.card);
        line(&format!("{hwmon}/name"), &"amdgpu");
        // An APU has only the first sensor, and a chip of several dies all but that one.
        let has_sensor = |number| match number {
            1 => gpu.chip.dies == 1,
            _ => !gpu.config.integrated,
        };
        for (number, (label, now, critical)) in (1..).zip(TEMPERATURES) {
            if has_sensor(number) {
                line(&format!("{hwmon}/temp{number}_label"), &label);
                line(&format!("{hwmon}/temp{number}_input"), &(now * 1000));
                line(&format!("{hwmon}/temp{number}_crit"), &(critical * 1000));
            }
        }

        // Each block is listed by its id, with a link that has its name (K43).
        let die = format!("{device}/ip_discovery/die/0");
        for ((id, name), version) in BLOCKS.into_iter().zip(gpu.blocks()).filter(|_| gpu.is_known())
        {
            for (part, number) in ["major", "minor", "revision"].into_iter().zip(version) {
                self.tree.insert_line(format!("{die}/{id}/0/{part}"), number);
            }
            self.tree.insert_link(format!("{die}/{name}"), format!("{die}/{id}"));
        }
    }

    fn add_render_node(&mut self, device: &str) {
        let (tree, minor) = (&mut *self.tree, self.gpu.render_minor);
        tree.claim(device);
        // libdrm tells GPUs apart by the name of the primary node beside the render node.
        tree.insert(format!("{device}/drm/card{}", self.gpu.index), Node::Directory);
        let node = format!("{device}/drm/renderD{minor}");
        tree.insert_link(format!("{node}/device"), device);
        tree.insert_link(format!("/sys/class/drm/renderD{minor}"), &node);
        tree.insert_link(format!("/sys/dev/char/{DRM_MAJOR}:{minor}"), node);
    }
}
