//! Kernels that are built into hcq, and the choice among their builds.

use crate::code_object::loader::{Family, GFX11, GFX12};
use crate::info::{DeviceInfo, Vendor};

/// One set of kernels, built for each kind of GPU. The AMD builds are for a family's generic
/// target, so they allow for the errata of all its chips.
pub(crate) struct Builds {
    pub gfx11: &'static [u8],
    pub gfx12: &'static [u8],
    /// `None` for kernels that exist only for AMD GPUs.
    pub ptx: Option<&'static [u8]>,
}

/// The [`Builds`] that tools/build_kernels.sh and tools/build_ptx.sh make of `kernels/NAME.cl` and
/// `kernels/NAME.cu`.
macro_rules! builds {
    ($name:literal) => {
        $crate::backend::builds::Builds {
            gfx11: $crate::backend::builds::builds!(@file $name, ".hsaco"),
            gfx12: $crate::backend::builds::builds!(@file $name, ".gfx12.hsaco"),
            ptx: Some($crate::backend::builds::builds!(@file $name, ".ptx")),
        }
    };
    (@file $name:literal, $ending:literal) => {
        include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/", $name, $ending))
    };
}
pub(crate) use builds;

impl Builds {
    /// The build that runs on a device, if there is one.
    pub fn for_device(&self, info: &DeviceInfo) -> Option<&'static [u8]> {
        if info.vendor == Vendor::Nvidia {
            return self.ptx;
        }
        let family = Family::of_processor(&info.target)?;
        let by_family = [(&GFX11, self.gfx11), (&GFX12, self.gfx12)];
        by_family.into_iter().find_map(|(known, build)| (known == family).then_some(build))
    }
}
