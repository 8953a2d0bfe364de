//! The host's AMD cards that a driver such as vfio-pci has.
//!
//! The virtual GPUs stand in for the cards that amdgpu has. The others stay on the PCI bus, so that
//! a rehearsal of `hcq doctor` or `hcq check` tells of them as the real run would.

use std::path::Path;

use hcq::Platform;
use hcq::sim::Config;

/// A virtual card and its bridges take up this many bus numbers.
const BUSES_PER_CARD: usize = 4;

pub fn keep_on_the_bus(config: &mut Config) {
    for card in Platform::amd().unlisted() {
        if let Some(driver) = card.driver.filter(|driver| driver != "amdgpu") {
            add(config, &card.pci_address, &driver);
        }
    }
}

/// A card whose address a virtual one may have is left out.
fn add(config: &mut Config, address: &str, driver: &str) {
    let bus = address
        .strip_prefix("0000:")
        .and_then(|rest| usize::from_str_radix(rest.get(..2)?, 16).ok());
    if bus.is_some_and(|bus| bus < BUSES_PER_CARD * config.gpus.len()) {
        return;
    }
    let folder = Path::new("/sys/bus/pci/devices").join(address);
    config.files.insert(folder.join("vendor"), "0x1002\n".into());
    config.files.insert(folder.join("class"), "0x030000\n".into());
    config.links.insert(folder.join("driver"), Path::new("/sys/bus/pci/drivers").join(driver));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn f23_a_card_of_another_driver_is_on_the_bus_and_displaces_no_virtual_one() {
        let mut config = Config::default();
        add(&mut config, "0000:41:00.0", "vfio-pci");
        add(&mut config, "0000:07:00.0", "vfio-pci");
        let platform = Platform::new_sim(config).unwrap();
        let unlisted: Vec<_> = platform.unlisted().iter().map(ToString::to_string).collect();
        assert_eq!(unlisted, ["the GPU at 0000:41:00.0 is bound to vfio-pci"]);
        assert!(platform.open(1).unwrap().info().link.is_some());
    }
}
