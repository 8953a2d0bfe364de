//! A card's error counters and temperatures. Any user can read them.

use serde::Serialize;

use super::evidence::Gpu;
use super::nvml;
use crate::host::files::Files;
use crate::host::pci::DEVICES;
use crate::probe::slot::{Hop, Slot};
use crate::{Device, Vendor};

/// What a PCIe link has counted. A counter that cannot be read is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Errors {
    /// Errors that the link mended by itself, by Advanced Error Reporting (AER).
    pub correctable: Option<u64>,
    /// Errors that it could not mend.
    pub uncorrectable: Option<u64>,
    /// The packets that the card had to send again.
    pub replays: Option<u64>,
}

/// A sensor's highest reading.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Temperature {
    /// Such as `junction`.
    pub sensor: String,
    /// The reading.
    pub celsius: f64,
    /// Where the card starts to protect itself.
    pub critical_celsius: Option<f64>,
}

impl Errors {
    /// A replay and a correctable error are often one event, so the larger count stands for both.
    pub fn mended(&self) -> Option<u64> {
        self.correctable.max(self.replays)
    }

    pub(super) fn total(&self) -> Option<u64> {
        self.mended().into_iter().chain(self.uncorrectable).reduce(u64::saturating_add)
    }

    fn since(self, start: Self) -> Self {
        let new = |now: Option<u64>, then: Option<u64>| Some(now?.saturating_sub(then?));
        Self {
            correctable: new(self.correctable, start.correctable),
            uncorrectable: new(self.uncorrectable, start.uncorrectable),
            replays: new(self.replays, start.replays),
        }
    }
}

pub(super) struct Sensors {
    device: Device,
    slot: Slot,
    nvml: Option<nvml::Card>,
    at_start: Vec<Errors>,
}

impl Sensors {
    pub fn new(device: &Device, slot: Slot) -> Self {
        let is_nvidia = device.info().vendor == Vendor::Nvidia;
        let nvml = is_nvidia.then(|| nvml::Card::at(&slot.address)).flatten();
        let sensors = Self { device: device.clone(), slot, nvml, at_start: Vec::new() };
        Self { at_start: sensors.errors(), ..sensors }
    }

    /// Reads them all. The closure then takes no time, so it can run under a lock.
    pub fn read(&self) -> impl FnOnce(&mut Gpu) + use<> {
        let errors = self.errors().into_iter().zip(&self.at_start);
        let errors = errors.map(|(now, &start)| now.since(start)).collect();
        let temperatures = self.temperatures();
        move |gpu| {
            gpu.new_errors = errors;
            for now in temperatures {
                match gpu.temperatures.iter_mut().find(|known| known.sensor == now.sensor) {
                    Some(known) => known.celsius = known.celsius.max(now.celsius),
                    None => gpu.temperatures.push(now),
                }
            }
        }
    }

    fn files(&self) -> &dyn Files {
        self.device.platform().files()
    }

    /// One for each hop, or one for the card if no hop can be seen.
    fn errors(&self) -> Vec<Errors> {
        let total = |hop: &Hop, kinds: &[(&str, &str)]| {
            let count = |folder: &str, (file, label): (&str, &str)| {
                let text = self.files().read_text(&format!("{folder}/aer_dev_{file}")).ok()?;
                text.lines().find_map(|line| line.strip_prefix(label)?.trim().parse::<u64>().ok())
            };
            let of_ports =
                hop.ports().flat_map(|port| kinds.iter().map(|&it| count(&port.folder, it)));
            of_ports.flatten().reduce(u64::saturating_add)
        };
        let of_hop = |hop| Errors {
            correctable: total(hop, &[("correctable", "TOTAL_ERR_COR")]),
            uncorrectable: total(
                hop,
                &[("nonfatal", "TOTAL_ERR_NONFATAL"), ("fatal", "TOTAL_ERR_FATAL")],
            ),
            replays: None,
        };
        let mut all: Vec<_> = self.slot.hops.iter().map(of_hop).collect();
        all.resize(all.len().max(1), Errors::default());
        let replays =
            self.files().read_text(&format!("{DEVICES}/{}/pcie_replay_count", self.slot.address));
        let replays = replays.ok().and_then(|text| text.parse().ok());
        all[self.slot_hop()].replays = replays.or_else(|| self.nvml?.replays().map(u64::from));
        all
    }

    /// Which hop goes through the slot. Most AMD cards have a switch on board, and the slot is then
    /// above that.
    fn slot_hop(&self) -> usize {
        let vendor = |folder: &str| self.files().read_text(&format!("{folder}/vendor")).ok();
        let own = vendor(&format!("{DEVICES}/{}", self.slot.address));
        let leaves_card = |hop: &Hop| hop.upper.as_ref().is_none_or(|up| vendor(&up.folder) != own);
        self.slot.hops.iter().position(leaves_card).unwrap_or(0)
    }

    fn temperatures(&self) -> Vec<Temperature> {
        if let Some(card) = self.nvml {
            let critical_celsius = card.critical_celsius().map(f64::from);
            let reading = |celsius: u32| Temperature {
                sensor: "gpu".into(),
                celsius: celsius.into(),
                critical_celsius,
            };
            return card.celsius().map(reading).into_iter().collect();
        }
        let parent = format!("{DEVICES}/{}/hwmon", self.slot.address);
        let list = |folder: &str| self.files().list_dir(folder.as_ref()).unwrap_or_default();
        let mut all = Vec::new();
        for folder in list(&parent).into_iter().map(|name| format!("{parent}/{name}")) {
            let mut files = list(&folder);
            files.sort();
            let sensors = files.iter().filter_map(|file| file.strip_suffix("_input"));
            for sensor in sensors.filter(|name| name.starts_with("temp")) {
                let read = |part| self.files().read_text(&format!("{folder}/{sensor}_{part}")).ok();
                // The files are in thousandths of a degree.
                let degrees = |part| Some(f64::from(read(part)?.parse::<i32>().ok()?) / 1000.0);
                all.extend(degrees("input").map(|celsius| Temperature {
                    sensor: read("label").unwrap_or(sensor.into()),
                    celsius,
                    critical_celsius: degrees("crit").filter(|&limit| limit > 0.0),
                }));
            }
        }
        all
    }
}
