//! What Linux tells about memory.

use std::fs;
use std::path::Path;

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

fn number(path: &Path, label: &str) -> Option<u64> {
    let text = fs::read_to_string(path).ok()?;
    let line = text.lines().find_map(|line| line.strip_prefix(label))?;
    line.split_whitespace().next()?.parse().ok()
}
