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
    least(folders(address).map_while(|folder| port_link(&folder, "max", &read)))
}

/// The lowest speed and the fewest lanes among `links`.
pub(crate) fn least(links: impl IntoIterator<Item = Link>) -> Option<Link> {
    links.into_iter().reduce(|path, port| Link {
        gigatransfers: path.gigatransfers.min(port.gigatransfers),
        lanes: path.lanes.min(port.lanes),
    })
}

/// The folders of a device and of what lies above it.
pub(crate) fn folders(address: &str) -> impl Iterator<Item = String> {
    (0..MAX_BRIDGES).map(move |up| format!("{DEVICES}/{address}{}", "/..".repeat(up)))
}

/// `state` is `max` or `current`.
pub(crate) fn port_link(
    folder: &str,
    state: &str,
    read: impl Fn(String) -> Option<String>,
) -> Option<Link> {
    // Such as "16.0 GT/s PCIe".
    let speed = read(format!("{folder}/{state}_link_speed"))?;
    let lanes = read(format!("{folder}/{state}_link_width"))?;
    let is_speed = |speed: &f64| speed.is_finite() && *speed > 0.0;
    Some(Link {
        gigatransfers: speed.split(' ').next()?.parse().ok().filter(is_speed)?,
        // A port that has no link shows 0, or all bits set.
        lanes: lanes.trim().parse().ok().filter(|lanes| (1..=32).contains(lanes))?,
    })
}
