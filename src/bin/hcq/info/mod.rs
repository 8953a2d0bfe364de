//! `hcq info`

mod gpu;
mod host;

use hcq::{Device, Platform, UnlistedGpu};
use serde::Serialize;

pub use gpu::Gpu;

use crate::devices::{self, DeviceSet};
use crate::invocation::Environment;
use crate::output::{Failure, Output};

#[derive(clap::Args)]
#[command(mut_arg("device", |arg| arg.help("Only these, such as amd:0,2-5, sim:all or a PCI address")))]
pub struct Options {
    #[command(flatten)]
    only: DeviceSet,
}

#[derive(Serialize)]
struct Report {
    devices: Vec<Gpu>,
    unlisted: Vec<Unlisted>,
    listing_errors: Vec<String>,
    default: Option<String>,
    problem: Option<String>,
    host: host::Host,
    #[serde(skip_serializing_if = "Environment::is_empty")]
    environment: Environment,
}

/// A GPU on the PCI bus that its driver does not list.
#[derive(Serialize)]
pub struct Unlisted {
    pci_address: String,
    driver: Option<String>,
}

impl From<&UnlistedGpu> for Unlisted {
    fn from(gpu: &UnlistedGpu) -> Self {
        Self { pci_address: gpu.pci_address.clone(), driver: gpu.driver.clone() }
    }
}

pub fn run(options: &Options, output: &Output) -> Result<(), Failure> {
    let (mut devices, mut listing_errors) = (Vec::new(), Vec::new());
    let whole = match options.only.select()? {
        Some(selection) => {
            for gpu in &selection.gpus {
                devices.push(match selection.is_set {
                    true => Gpu::listed(&gpu.platform, gpu.index, &gpu.listing()?),
                    false => Gpu::open(&gpu.open()?)?,
                });
            }
            selection.whole
        }
        None => {
            let platforms = platforms()?;
            for platform in &platforms {
                // A broken driver of one vendor must not hide the other's cards.
                let listed =
                    platform.devices().map_err(|error| listing_errors.push(error.to_string()));
                let listed = listed.iter().flatten().enumerate();
                devices
                    .extend(listed.map(|(index, listing)| Gpu::listed(platform, index, listing)));
            }
            platforms
        }
    };
    let unlisted: Vec<_> = whole.iter().flat_map(Platform::unlisted).collect();
    let default = Device::open_default().map(|device| device.info().name.clone());

    let mut blocks: Vec<_> = devices.iter().map(Gpu::text).collect();
    blocks.extend(unlisted.iter().map(|gpu| format!("on the PCI bus, but not usable: {gpu}")));
    blocks.extend(
        listing_errors.iter().map(|error| format!("some devices cannot be listed: {error}")),
    );
    let environment = Environment::read();
    blocks.push(match &default {
        Ok(name) => format!("default device: {name}{}", environment.lines()),
        Err(error) => format!("no default device: {error}{}", environment.lines()),
    });
    output.text(blocks.join("\n\n") + "\n")?;
    let is_whole = options.only.text().is_none() || devices.iter().all(Gpu::is_usable);
    output.object(&Report {
        devices,
        unlisted: unlisted.iter().map(Unlisted::from).collect(),
        listing_errors,
        problem: default.as_ref().err().map(ToString::to_string),
        default: default.ok(),
        host: host::describe(output)?,
        environment,
    })?;
    if is_whole { Ok(()) } else { Err(Failure::Reported) }
}

fn platforms() -> Result<Vec<Platform>, Failure> {
    #[cfg(feature = "sim")]
    let simulated = Some(Platform::sim()?);
    #[cfg(not(feature = "sim"))]
    let simulated = None;
    Ok(devices::real_platforms().into_iter().chain(simulated).collect())
}
