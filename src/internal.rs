//! What only the `hcq` command and this package's tests need. None of it is part of the API, and
//! any of it may change.

pub use crate::host::headroom::has_room_for;

/// The benchmarks.
#[cfg(feature = "cli")]
pub mod bench {
    pub use crate::bench::*;
}

/// Accepts or rejects a whole machine.
#[cfg(feature = "cli")]
pub mod check {
    pub use crate::check::*;
}

/// The loader's own view of a code object.
pub mod loader {
    pub use crate::code_object::loader::*;
}

/// How much of a file is cached, and how to drop it from the cache.
pub mod page_cache {
    pub use crate::host::headroom::has_room_for;
    pub use crate::host::page_cache::{evict, resident_bytes};
}

/// A new virtual machine, whose driver behaves as if `HCQ_AMD` were set to `switches`.
#[cfg(feature = "sim")]
pub fn sim_with_switches(
    config: crate::sim::Config,
    switches: &str,
) -> crate::Result<crate::Platform> {
    crate::Platform::new_sim_with(config, crate::backend::switches::Switches::parse(switches))
}
