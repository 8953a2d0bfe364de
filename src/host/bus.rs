//! The GPUs on the PCI bus, whether or not a driver has them.

use super::files::Files;
use super::pci::DEVICES;
use crate::info::{UnlistedGpu, Vendor};

/// Display controllers, and the processing accelerators that have no display.
const GPU_CLASSES: [&str; 2] = ["0x03", "0x12"];

/// All of one vendor's, in the order of their addresses. The caller takes out those that its driver
/// lists.
pub(crate) fn gpus(files: &dyn Files, vendor: Vendor) -> Vec<UnlistedGpu> {
    let vendor_id = match vendor {
        Vendor::Amd => "0x1002",
        Vendor::Nvidia => "0x10de",
    };
    let mut addresses = files.list_dir(DEVICES.as_ref()).unwrap_or_default();
    addresses.retain(|address| {
        let read =
            |file| files.read_text(&format!("{DEVICES}/{address}/{file}")).unwrap_or_default();
        read("vendor") == vendor_id && GPU_CLASSES.iter().any(|gpu| read("class").starts_with(gpu))
    });
    addresses.sort();
    let describe = |pci_address| {
        let link = files.read_link(format!("{DEVICES}/{pci_address}/driver").as_ref());
        let driver = link.ok().and_then(|path| Some(path.file_name()?.to_string_lossy().into()));
        UnlistedGpu { pci_address, driver }
    };
    addresses.into_iter().map(describe).collect()
}
