//! What Linux tells about memory.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

/// The bytes in a line such as "MemAvailable: 1024 kB".
pub(crate) fn bytes(path: &str, label: &str) -> Option<u64> {
    Some(number(Path::new(path), label)? << 10)
}

/// What this process can take before Linux kills one: the least that the host and any of its
/// control groups has left.
#[cfg(feature = "cli")]
pub(crate) fn spare_bytes() -> Option<u64> {
    const CGROUPS: &str = "/sys/fs/cgroup";
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = groups.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or("/");
    let left = |group: &Path| {
        let folder = Path::new(CGROUPS).join(group.strip_prefix("/").ok()?);
        let used = number(&folder.join("memory.stat"), "anon ")?;
        Some(number(&folder.join("memory.max"), "")?.saturating_sub(used))
    };
    Path::new(own).ancestors().filter_map(left).chain(bytes("/proc/meminfo", "MemAvailable:")).min()
}

/// The limit of this process that keeps it from mapping `len` more bytes, if one does. `mmap` then
/// fails just as it does when memory is short.
pub(crate) fn limit_in_the_way_of(len: usize) -> Option<&'static str> {
    let most = getrlimit(Resource::RLIMIT_AS).map_or(RLIM_INFINITY, |(soft, _)| soft);
    let used = bytes("/proc/self/status", "VmSize:").unwrap_or(0);
    // Twice the length allows for alignment, and for the virtual GPU's own view of the memory.
    if most != RLIM_INFINITY && used.saturating_add((len as u64).saturating_mul(2)) > most {
        return Some("out of address space (`ulimit -v`)");
    }
    is_out_of_mappings().then_some("this process has as many mappings as vm.max_map_count allows")
}

fn is_out_of_mappings() -> bool {
    /// A failed allocation has given back the few mappings that it had made.
    const MARGIN: u64 = 8;
    let maps = fs::File::open("/proc/self/maps").map(BufReader::new);
    let count = maps.map_or(0, |maps| maps.split(b'\n').map_while(Result::ok).count()) as u64;
    number(Path::new("/proc/sys/vm/max_map_count"), "").is_some_and(|most| count + MARGIN >= most)
}

fn number(path: &Path, label: &str) -> Option<u64> {
    let text = fs::read_to_string(path).ok()?;
    let line = text.lines().find_map(|line| line.strip_prefix(label))?;
    line.split_whitespace().next()?.parse().ok()
}
