//! CPU affinity and NUMA nodes.

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use serde::Serialize;

use super::gpu::Watch;
use crate::Device;

/// Where a benchmark's threads ran, beside the GPU.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Placement {
    /// The CPUs that this process may use, such as `0-15`.
    pub cpu_affinity: Option<String>,
    /// The NUMA node of the CPU that ran the calling thread.
    pub numa_node: Option<u32>,
    /// The NUMA node of the GPU, if the system tells.
    pub gpu_numa_node: Option<u32>,
}

pub(super) fn placement(device: &Device) -> Placement {
    let cpus = sched_getaffinity(Pid::from_raw(0)).ok().map(|set| {
        (0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true)).collect::<Vec<_>>()
    });
    let (mut cpu, mut node) = (0u32, 0u32);
    // SAFETY: it fills in the two numbers, and ignores its third argument.
    let status = unsafe { libc::syscall(libc::SYS_getcpu, &raw mut cpu, &raw mut node, 0usize) };
    Placement {
        cpu_affinity: cpus.as_deref().map(ranges),
        numa_node: (status == 0).then_some(node),
        gpu_numa_node: Watch::new(device).gpu().numa_node,
    }
}

/// Writes rising numbers as `taskset` does.
pub(super) fn ranges(numbers: &[usize]) -> String {
    let range = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    numbers.chunk_by(|a, b| a + 1 == *b).map(range).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    #[test]
    fn cpus_are_listed_in_ranges() {
        assert_eq!(super::ranges(&[0, 1, 2, 5, 8, 9]), "0-2,5,8-9");
    }
}
