//! Which devices a command runs on, and how they are labelled.

use hcq::{Device, Error, Platform};
use serde::Serialize;

use crate::invocation::Environment;
use crate::output::Failure;

#[derive(clap::Args)]
pub struct DeviceChoice {
    /// Such as amd:0, cuda:0 or sim:0 [default: a real GPU or, if there is none, the virtual one]
    #[arg(long)]
    pub device: Option<String>,
}

#[derive(clap::Args)]
pub struct PeerChoice {
    /// The second GPU [default: the next one of the same kind]
    #[arg(long, value_name = "DEVICE")]
    peer: Option<String>,
}

impl DeviceChoice {
    pub fn open(&self) -> Result<Device, Failure> {
        match &self.device {
            Some(name) => open(name),
            None => Ok(Device::open_default()?),
        }
    }
}

impl PeerChoice {
    pub fn open(&self, device: &Device) -> Result<Option<Device>, Failure> {
        let Some(name) = &self.peer else { return Ok(device.next_peer()?) };
        let (peer, first) = (open(name)?, &device.info().name);
        if peer == *device || peer.platform() != device.platform() {
            let complaint =
                format!("the peer of {first} must be another GPU of its kind, not {name}");
            return Err(Failure::Usage(complaint));
        }
        Ok(Some(peer))
    }
}

/// A name that makes no sense is wrong usage; a device that is not there is a failure.
pub fn locate(name: &str) -> Result<(Platform, usize), Failure> {
    Platform::locate(name).map_err(|error| match error {
        Error::Invalid(complaint) => Failure::Usage(complaint),
        other => other.into(),
    })
}

fn open(name: &str) -> Result<Device, Failure> {
    let (platform, index) = locate(name)?;
    Ok(platform.open(index)?)
}

/// Whether a hang or a fault can make Linux reset the whole GPU, under every program that uses it.
/// NVIDIA's driver ends only the context of the process that caused it. A GPU under `hcq sim`
/// counts, so that a rehearsal goes as the real run would.
pub fn can_be_reset(device: &Device) -> bool {
    *device.platform() == Platform::amd()
}

/// The start of a report: the device, and any environment variables that bear on it.
pub fn heading(device: &Device) -> String {
    title(device) + &Environment::read().lines()
}

pub fn title(device: &Device) -> String {
    let info = device.info();
    if info.is_virtual {
        format!("{}: virtual {} (a simulator, not hardware)", info.name, info.target)
    } else {
        let product = info.product.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
        format!("{}: {}{product} at {}", info.name, info.target, info.pci_address)
    }
}

/// A JSON report: the device's labels, then the members of `body`.
#[derive(Serialize)]
pub struct Labelled<T> {
    pub device: String,
    #[serde(rename = "virtual")]
    pub is_virtual: bool,
    #[serde(flatten)]
    pub body: T,
    #[serde(skip_serializing_if = "Environment::is_empty")]
    environment: Environment,
}

impl<T> Labelled<T> {
    pub fn new(device: &str, is_virtual: bool, body: T) -> Self {
        Self { device: device.into(), is_virtual, body, environment: Environment::read() }
    }
}

pub fn labelled<T>(device: &Device, body: T) -> Labelled<T> {
    Labelled::new(&device.info().name, device.info().is_virtual, body)
}

pub fn failure_of(device: &Device, error: &impl ToString) -> Failure {
    Failure::Error(explain(device, error))
}

/// A failure of a device, with the hardware rules that a virtual GPU saw broken.
#[cfg_attr(not(feature = "sim"), expect(unused_variables, unused_mut))]
pub fn explain(device: &Device, error: &impl ToString) -> String {
    let mut message = error.to_string();
    #[cfg(feature = "sim")]
    for report in device.platform().machine().iter().flat_map(|machine| machine.reports()) {
        message += &format!("\nthe virtual GPU reports: {report}");
    }
    message
}
