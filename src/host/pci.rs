//! What sysfs says about a card's PCIe link.

use crate::info::Link;

pub(crate) const DEVICES: &str = "/sys/bus/pci/devices";
/// More bridges than any machine has between a card and its root port.
const MAX_BRIDGES: usize = 16;

/// The best that the path from a device to its root port can do. `read` gives a file's text.
///
/// A Navi card has a PCIe switch on board, so the GPU's own link says nothing about the slot, and
/// the current speed drops when the card is idle. Hence the least of the maximums along the path.
pub(crate) fn link(address: &str, read: impl Fn(String) -> Option<String>) -> Option<Link> {
    (0..MAX_BRIDGES)
        .map_while(|up| port_limit(&format!("{DEVICES}/{address}{}", "/..".repeat(up)), &read))
        .reduce(|path, port| Link {
            gigatransfers: path.gigatransfers.min(port.gigatransfers),
            lanes: path.lanes.min(port.lanes),
        })
}

fn port_limit(folder: &str, read: impl Fn(String) -> Option<String>) -> Option<Link> {
    // Such as "16.0 GT/s PCIe".
    let speed = read(format!("{folder}/max_link_speed"))?;
    let lanes = read(format!("{folder}/max_link_width"))?;
    Some(Link {
        gigatransfers: speed.split(' ').next()?.parse().ok()?,
        lanes: lanes.trim().parse().ok().filter(|&lanes| lanes > 0)?,
    })
}
