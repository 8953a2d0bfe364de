//! The kernels that the conformance suite, the benchmarks and the doctor run.
//!
//! `kernels/suite.cl` describes each one.

use crate::{Device, Program, Result, Vendor};

/// Built for gfx11-generic, so it allows for the errata of every supported chip (L2).
static GFX11: &[u8] = include_bytes!("../../kernels/suite.hsaco");
static PTX: &[u8] = include_bytes!("../../kernels/suite.ptx");

/// Loads the build that suits the device.
pub(crate) fn load(device: &Device) -> Result<Program> {
    device.load(if device.info().vendor == Vendor::Nvidia { PTX } else { GFX11 })
}
