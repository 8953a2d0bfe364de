//! The AMD GPUs on the PCI bus.

use std::path::Path;

use crate::amd::kfd::os::Os;
use crate::host::pci::DEVICES;

const AMD_VENDOR: &str = "0x1002";
/// Display controllers, and the processing accelerators that have no display.
const GPU_CLASSES: [&str; 2] = ["0x03", "0x12"];

/// The addresses of the AMD GPUs on the bus, whether or not a driver has them.
pub fn amd_gpus(os: &dyn Os) -> Vec<String> {
    let mut addresses = os.list_dir(Path::new(DEVICES)).unwrap_or_default();
    addresses.retain(|address| {
        let read = |file| os.read_text(format!("{DEVICES}/{address}/{file}")).unwrap_or_default();
        read("vendor") == AMD_VENDOR && GPU_CLASSES.iter().any(|gpu| read("class").starts_with(gpu))
    });
    addresses.sort();
    addresses
}
