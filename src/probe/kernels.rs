//! Loads the kernels with which the suite, the benchmarks and the doctor try a device.

pub(crate) use crate::backend::builds::{Builds, builds};
use crate::{Device, Error, Program, Result};

impl Builds {
    /// Loads the build that suits the device, or gives [`Error::Unsupported`].
    pub fn load(&self, device: &Device) -> Result<Program> {
        let unsupported = || Error::no_compute(device.info());
        device.load(self.for_device(device.info()).ok_or_else(unsupported)?)
    }
}

/// Loads the kernels of the conformance suite, the benchmarks and the doctor. `kernels/suite.cl`
/// describes each one.
pub(crate) fn load(device: &Device) -> Result<Program> {
    static SUITE: Builds = builds!("suite");
    SUITE.load(device)
}
