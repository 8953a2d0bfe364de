//! `--device` for the commands that take several GPUs.

use hcq::{Device, Listing, Platform};
use serde::Serialize;

use crate::choice;
use crate::output::{self, Failure, Output};

#[derive(clap::Args)]
pub struct DeviceSet {
    /// One GPU or several: amd:0, cuda:0, sim:0, amd:0,2-5, sim:all, all (every real GPU), or a PCI
    /// address
    #[arg(long, value_name = "DEVICES")]
    device: Option<String>,
}

/// A GPU that has not been opened.
#[derive(Clone, PartialEq)]
pub struct Named {
    pub name: String,
    pub platform: Platform,
    pub index: usize,
}

#[derive(Default)]
pub struct Selection {
    pub gpus: Vec<Named>,
    /// The platforms that were asked for as a whole, so that a GPU which they lack counts.
    pub whole: Vec<Platform>,
    /// Whether it was written as a set, even if that has only one member here. It decides the shape
    /// of the JSON, which a script must know beforehand.
    pub is_set: bool,
}

impl DeviceSet {
    pub fn text(&self) -> Option<&str> {
        self.device.as_deref()
    }

    /// `None` without `--device`.
    pub fn select(&self) -> Result<Option<Selection>, Failure> {
        self.text().map(Selection::parse).transpose()
    }

    /// The GPUs to work on: at least one. Without `--device` it is the default one.
    pub fn or_default(&self) -> Result<Selection, Failure> {
        match self.select()? {
            Some(selection) => selection.expect_some(),
            None => {
                let device = Device::open_default()?;
                let (name, platform) = (device.info().name.clone(), device.platform().clone());
                let gpus = vec![Named { name, platform, index: device.index() }];
                Ok(Selection { gpus, ..Selection::default() })
            }
        }
    }

    /// Opens the GPUs. Without `--device`, those are all that can be used of the default one's kind.
    pub fn or_all_of_the_default_kind(&self) -> Result<Vec<Device>, Failure> {
        if self.device.is_some() {
            return self.or_default()?.gpus.iter().map(Named::open).collect();
        }
        let platform = Device::open_default()?.platform().clone();
        let mut devices = Vec::new();
        for (index, listing) in platform.devices()?.into_iter().enumerate() {
            match listing.problem {
                Some(problem) => {
                    output::warn(format_args!("{} is left out: {problem}", listing.name))
                }
                None => devices.push(platform.open(index)?),
            }
        }
        Ok(devices)
    }
}

impl Named {
    pub fn listing(&self) -> Result<Listing, Failure> {
        let listing = self.platform.devices()?.into_iter().nth(self.index);
        listing.ok_or_else(|| {
            // Opening it gives the error that says which GPUs there are.
            self.open().err().unwrap_or(Failure::Error(format!("there is no {}", self.name)))
        })
    }

    pub fn open(&self) -> Result<Device, Failure> {
        Ok(self.platform.open(self.index)?)
    }
}

pub fn real_platforms() -> Vec<Platform> {
    vec![
        Platform::amd(),
        #[cfg(feature = "cuda")]
        Platform::cuda(),
    ]
}

impl Selection {
    pub fn parse(text: &str) -> Result<Self, Failure> {
        let lowered = text.trim().to_ascii_lowercase();
        let mut selection = Self { is_set: lowered.contains(','), ..Self::default() };
        let mut family = "";
        for item in lowered.split(',').map(str::trim) {
            let numbers = match item.split_once(':') {
                _ if item == "all" => {
                    real_platforms().into_iter().for_each(|platform| selection.add_all(platform));
                    continue;
                }
                Some(_) if item.contains('.') => {
                    selection.add_address(item)?;
                    continue;
                }
                Some((kind, numbers)) => {
                    family = kind;
                    numbers
                }
                None if item.starts_with(char::is_alphabetic) => {
                    family = item;
                    "0"
                }
                None => item,
            };
            selection.add_numbers(family, numbers, text)?;
        }
        Ok(selection)
    }

    pub fn expect_some(self) -> Result<Self, Failure> {
        if self.gpus.is_empty() {
            // An AMD card that KFD lacks, or a driver that does not start, is the likely cause.
            for platform in &self.whole {
                platform.devices().and_then(|_| platform.preferred())?;
            }
            let hint = "`hcq doctor` looks for the cause, and sim:all names the virtual ones";
            return Err(Failure::Error(format!("--device names no GPU on this machine; {hint}")));
        }
        Ok(self)
    }

    fn add(&mut self, name: String, platform: &Platform, index: usize) {
        let gpu = Named { name, platform: platform.clone(), index };
        if !self.gpus.contains(&gpu) {
            self.gpus.push(gpu);
        }
    }

    /// One vendor's broken driver must not hide the other's cards.
    fn add_all(&mut self, platform: Platform) {
        let listed = platform.devices().inspect_err(|error| output::warn(error));
        for (index, listing) in listed.into_iter().flatten().enumerate() {
            self.add(listing.name, &platform, index);
        }
        self.whole.extend((!self.whole.contains(&platform)).then_some(platform));
        self.is_set = true;
    }

    /// As `lspci` does, this lets the domain 0000 be left out.
    fn add_address(&mut self, address: &str) -> Result<(), Failure> {
        let whole = format!("0000:{address}");
        let mut found = 0;
        for platform in real_platforms() {
            for (index, listing) in platform.devices().into_iter().flatten().enumerate() {
                if [address, &whole].contains(&&*listing.pci_address) {
                    self.add(listing.name, &platform, index);
                    found += 1;
                }
            }
        }
        // The partitions of a card share its address.
        self.is_set |= found > 1;
        let absent = || format!("no driver lists a GPU at {address:?}; `hcq info` shows them");
        if found > 0 { Ok(()) } else { Err(Failure::Error(absent())) }
    }

    fn add_numbers(&mut self, family: &str, numbers: &str, text: &str) -> Result<(), Failure> {
        let malformed = || {
            Failure::Usage(format!(
                "{text:?} is not a device name or a set of them; they look like amd:0, cuda:0,2-5, \
                 sim:all, all or 0000:0f:00.0"
            ))
        };
        if !["amd", "cuda", "sim"].contains(&family) {
            return Err(malformed());
        }
        let (platform, _) = choice::locate(family)?;
        if numbers == "all" {
            self.add_all(platform);
            return Ok(());
        }
        self.is_set |= numbers.contains('-');
        let (first, last) = numbers.split_once('-').unwrap_or((numbers, numbers));
        let range = first.parse::<usize>().ok().zip(last.parse::<usize>().ok());
        let (first, last) = range.filter(|(first, last)| first <= last).ok_or_else(malformed)?;
        if self.is_set && last >= platform.devices()?.len() {
            // Its error says which GPUs there are.
            platform.open(last)?;
        }
        (first..=last).for_each(|index| self.add(format!("{family}:{index}"), &platform, index));
        Ok(())
    }
}

/// One GPU's part of the JSON.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Part<T> {
    Report(T),
    Failed { device: String, error: String },
}

impl<T> Part<T> {
    pub fn report(&self) -> Option<&T> {
        if let Self::Report(report) = self { Some(report) } else { None }
    }
}

impl Selection {
    /// Prints the JSON: the one GPU's own object, or for a set `{"ok": …, "reports": […]}`.
    pub fn print<T: Serialize>(
        &self,
        ok: bool,
        reports: &[T],
        output: &Output,
    ) -> Result<(), Failure> {
        #[derive(Serialize)]
        struct Several<'a, T> {
            ok: bool,
            reports: &'a [T],
        }
        match reports {
            [only] if !self.is_set => output.object(only),
            _ => output.object(&Several { ok, reports }),
        }
    }

    /// Lets a set go on after one GPU's error, which is printed and becomes that GPU's part.
    pub fn tolerate<T>(&self, gpu: &Named, failure: Failure) -> Result<Part<T>, Failure> {
        match failure {
            Failure::Error(error) if self.is_set => {
                output::error(format_args!("{}: {error}", gpu.name));
                Ok(Part::Failed { device: gpu.name.clone(), error })
            }
            other => Err(other),
        }
    }
}
