//! What every example starts with.

use std::time::Duration;

use hcq::{Device, Kernel, Result, Vendor};

pub const TIMEOUT: Duration = Duration::from_secs(30);

/// The GPU that the first argument names, such as `cuda:0`, or else the default one.
pub fn open() -> Result<Device> {
    let gpu =
        std::env::args().nth(1).map_or_else(Device::open_default, |name| Device::open(&name))?;
    let info = gpu.info();
    println!(
        "on {}, a {}{}",
        info.name,
        if info.is_virtual { "virtual " } else { "" },
        info.target
    );
    Ok(gpu)
}

/// A kernel of `kernels/examples.cu`.
pub fn kernel(gpu: &Device, name: &str) -> Result<Kernel> {
    let object: &[u8] = match gpu.info().vendor {
        Vendor::Nvidia => include_bytes!("../../kernels/examples.ptx"),
        _ if gpu.info().target.starts_with("gfx12") => {
            include_bytes!("../../kernels/examples.gfx12.hsaco")
        }
        _ => include_bytes!("../../kernels/examples.hsaco"),
    };
    gpu.load(object)?.kernel(name)
}
