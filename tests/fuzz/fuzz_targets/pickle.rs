//! Feeds arbitrary bytes to the checkpoint reader, as an archive's pickle and as a whole file.
//! docs/checkpoints.md has the command.

#![no_main]

#[path = "../../checkpoint/invariants.rs"]
mod invariants;
#[path = "../../checkpoint/writers.rs"]
mod writers;

use std::os::fd::AsRawFd;
use std::path::PathBuf;

use nix::sys::memfd::{MFdFlags, memfd_create};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = memfd_create("checkpoint", MFdFlags::empty()).unwrap();
    let path = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
    invariants::check_pickle(&path, bytes);
    invariants::check_file(&path, bytes);
});
