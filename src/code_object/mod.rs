//! What a file of AMDGPU code holds, and why one cannot be loaded. It needs no device.
//!
//! [`inspect`] reads an ELF file, an offload bundle or a HIP program.
//! [`Device::load`](crate::Device::load) takes the same bytes.
//!
//! ```
//! let bytes = std::fs::read("tests/data/kernel-cases/01-f32-blend/kernel.hsaco")?;
//! let entry = hcq::code_object::inspect(&bytes)?.entries.remove(0);
//! assert_eq!(entry.target, "gfx1100");
//! assert_eq!(entry.contents?.kernels[0].name, "blend");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod args;
mod compressed;
mod container;
mod elf;
mod error;
mod family;
mod foreign;
mod image;
mod inventory;
mod kernel;
mod limits;
pub(crate) mod lines;
pub(crate) mod loader;
mod metadata;
mod names;
mod relocation;
mod target;
mod unit;

pub use args::{ArgInfo, ArgKind, Service};
pub use container::Container;
pub use elf::LinkKind;
pub use error::Error;
pub use inventory::{Contents, Inventory, InventoryEntry, inspect};
pub use kernel::KernelInfo;
pub use unit::Global;
