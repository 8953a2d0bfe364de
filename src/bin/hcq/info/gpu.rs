//! One GPU's part of `hcq info`.

use hcq::internal::bench::trained_link;
use hcq::{Attribute, Device, Link, Listing, Platform};
use serde::{Serialize, Serializer};

use crate::choice;
use crate::output::Members;

/// What the system tells of any GPU, and what an open one adds.
#[derive(Serialize)]
pub struct Gpu {
    #[serde(skip)]
    title: String,
    device: String,
    #[serde(rename = "virtual")]
    is_virtual: bool,
    target: String,
    pci_address: String,
    usable: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<String>,
    has_compute: bool,
    memory_bytes: Option<u64>,
    bar_bytes: Option<u64>,
    large_bar: Option<bool>,
    link: Option<Link>,
    link_now: Option<Link>,
    firmware: Members<&'static str, u64>,
    #[serde(flatten)]
    open: Option<Open>,
}

#[derive(Serialize)]
struct Open {
    integrated: bool,
    compute_units: u32,
    max_clock_mhz: u32,
    available_bytes: u64,
    copy_engines: u32,
    driver: String,
    product: Option<String>,
    #[serde(serialize_with = "by_name")]
    attributes: Vec<Attribute>,
}

fn by_name<S: Serializer>(attributes: &[Attribute], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(attributes.iter().map(|one| (one.name, one.value)))
}

impl Gpu {
    pub fn open(device: &Device) -> hcq::Result<Self> {
        let info = device.info().clone();
        let open = Open {
            integrated: info.is_integrated,
            compute_units: info.compute_units,
            max_clock_mhz: info.max_clock_mhz,
            available_bytes: device.available_memory()?,
            copy_engines: info.copy_engines,
            driver: info.driver,
            product: info.product,
            attributes: info.attributes,
        };
        Ok(Self {
            title: choice::title(device),
            link_now: info.link.and_then(|_| trained_link(device.platform(), &info.pci_address)),
            device: info.name,
            is_virtual: info.is_virtual,
            target: info.target,
            pci_address: info.pci_address,
            usable: true,
            problem: None,
            has_compute: info.has_compute,
            memory_bytes: Some(info.memory_bytes),
            bar_bytes: info.bar_bytes,
            large_bar: info.bar_bytes.map(|bar| bar >= info.memory_bytes),
            link: info.link,
            firmware: Members(info.firmware),
            open: Some(open),
        })
    }

    /// Opens it if it can.
    pub fn listed(platform: &Platform, index: usize, listing: &Listing) -> Self {
        let Listing { name, target, pci_address, is_virtual, problem, .. } = listing.clone();
        let opened = problem.map_or_else(|| Self::open(&platform.open(index)?), Err);
        opened.unwrap_or_else(|problem| Self {
            title: format!(
                "{name}: {}{target} at {pci_address}",
                if is_virtual { "virtual " } else { "" }
            ),
            link_now: listing.link.and_then(|_| trained_link(platform, &pci_address)),
            device: name,
            is_virtual,
            target,
            pci_address,
            usable: false,
            problem: Some(problem.to_string()),
            has_compute: listing.has_compute,
            memory_bytes: listing.memory_bytes,
            bar_bytes: listing.bar_bytes,
            large_bar: listing.bar_bytes.zip(listing.memory_bytes).map(|(bar, all)| bar >= all),
            link: listing.link,
            firmware: Members(listing.firmware.clone()),
            open: None,
        })
    }

    pub fn is_usable(&self) -> bool {
        self.usable
    }

    pub fn text(&self) -> String {
        let (open, unknown) = (self.open.as_ref(), || Some("unknown".to_owned()));
        let available = open.map(|it| format!(", {} MiB available", it.available_bytes >> 20));
        let memory = self
            .memory_bytes
            .map(|bytes| format!("{} MiB{}", bytes >> 20, available.unwrap_or_default()));
        let bar = self.bar_bytes.zip(self.large_bar).map(|(bytes, is_large)| {
            format!("{} MiB ({})", bytes >> 20, if is_large { "large" } else { "small" })
        });
        let words = |link: Link| {
            let rate = link.gigabytes_per_second();
            format!("PCIe {} GT/s x{}, {rate:.1} GB/s each way", link.gigatransfers, link.lanes)
        };
        let link_now = self.link_now.filter(|&now| Some(now) != self.link).map(|now| {
            format!("{}; if the card is idle, `hcq check` looks under load", words(now))
        });
        let firmware = self.firmware.0.iter().map(|(name, version)| format!("{name} {version}"));
        let compute = if self.has_compute {
            "yes"
        } else {
            "no: hcq copies on this chip, but runs no kernels"
        };
        let rows = [
            ("not usable:", self.problem.clone()),
            ("compute", open.map(|_| compute.into())),
            (
                "compute units",
                open.map(|it| format!("{} at up to {} MHz", it.compute_units, it.max_clock_mhz)),
            ),
            ("memory", memory.or_else(unknown)),
            ("BAR", bar.or_else(unknown)),
            ("copy engines", open.map(|it| it.copy_engines.to_string())),
            ("link", self.link.map(words).or_else(unknown)),
            ("link now", link_now),
            ("driver", open.map(|it| it.driver.clone())),
            ("firmware", firmware.reduce(|all, next| format!("{all}, {next}"))),
        ];
        let rows =
            rows.into_iter().filter_map(|(name, value)| Some(format!("\n  {name:<14} {}", value?)));
        let attributes = open.iter().flat_map(|it| &it.attributes);
        let attributes =
            attributes.map(|it| format!("\n  {:<44} {:>7}  {}", it.name, it.value, it.meaning));
        [self.title.clone()].into_iter().chain(rows).chain(attributes).collect()
    }
}
