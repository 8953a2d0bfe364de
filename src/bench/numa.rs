//! Pinned host memory on a chosen NUMA node.

use std::collections::BTreeSet;
use std::ptr::{self, NonNull};

use memmap2::{Advice, MmapMut};
use serde::Serialize;

use crate::host::procfs;
use crate::{Buffer, Device, Error, Memory, Result};

/// The most nodes that Linux can have.
const MAX_NODES: usize = 1024;
/// A multiple of every page size.
const ALIGNMENT: usize = 64 << 10;
const PAGE: usize = 4096;
/// How many of a buffer's pages are looked up.
const PAGES_ASKED: usize = 256;

/// Where a row's host memory was.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HostMemory {
    /// The NUMA node that was asked for.
    pub numa_wanted: Option<u32>,
    /// The nodes on which Linux says that the pages are. It is empty if Linux does not tell.
    pub numa_found: BTreeSet<u32>,
}

impl HostMemory {
    /// Whether all of it is known to be where it was asked for.
    pub fn is_as_wanted(&self) -> bool {
        self.numa_wanted.is_some_and(|node| self.numa_found.iter().eq([&node]))
    }
}

/// The nodes that have memory. A virtual machine's are those of the host that runs it.
pub(crate) fn nodes() -> BTreeSet<u32> {
    let listed = std::fs::read_to_string("/sys/devices/system/node/has_memory");
    let range = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse::<u32>().ok()?..=last.parse().ok()?)
    };
    listed.unwrap_or_default().trim().split(',').filter_map(range).flatten().collect()
}

/// Pins `len` bytes for `device`, on `node` if Linux agrees.
pub(crate) fn pinned(
    device: &Device,
    len: usize,
    node: Option<u32>,
) -> Result<(Buffer, HostMemory)> {
    let too_much = || Error::out_of(Memory::Host, len);
    if procfs::spare_bytes().is_some_and(|spare| spare < len as u64) {
        return Err(too_much());
    }
    let whole = len.checked_next_multiple_of(ALIGNMENT).ok_or_else(too_much)?;
    let mut pages = MmapMut::map_anon(whole).map_err(|_| too_much())?;
    // Without huge pages an IOMMU makes copies slower, but they still work.
    let _ = pages.advise(Advice::HugePage);
    node.inspect(|&node| prefer(&pages, node));
    pages.iter_mut().step_by(PAGE).for_each(|byte| *byte = 1);
    let place = HostMemory { numa_wanted: node, numa_found: locate(&pages) };
    let span = NonNull::from(&mut pages[..]);
    // SAFETY: the mapping is its own owner, and no reference into it is left.
    let buffer = unsafe { device.import(span, pages) }?;
    Ok((buffer.slice(..len)?, place))
}

/// A container may forbid this, and a full node gives way to another; [`locate`] tells the result.
fn prefer(pages: &[u8], node: u32) {
    let mut mask = [0u64; MAX_NODES / 64];
    let Some(word) = mask.get_mut(node as usize / 64) else { return };
    *word = 1 << (node % 64);
    let (start, len, policy) = (pages.as_ptr(), pages.len(), libc::MPOL_PREFERRED);
    // SAFETY: it reads the mask, and changes no byte of the pages.
    unsafe { libc::syscall(libc::SYS_mbind, start, len, policy, mask.as_ptr(), MAX_NODES, 0) };
}

fn locate(pages: &[u8]) -> BTreeSet<u32> {
    let step = (pages.len() / PAGES_ASKED).next_multiple_of(PAGE).max(PAGE);
    let asked: Vec<_> = pages.chunks(step).map(<[u8]>::as_ptr).collect();
    let mut nodes = vec![-1; asked.len()];
    let (count, stay, answers) = (asked.len(), ptr::null::<i32>(), nodes.as_mut_ptr());
    // SAFETY: without target nodes it moves nothing, and writes one number for each page.
    unsafe { libc::syscall(libc::SYS_move_pages, 0, count, asked.as_ptr(), stay, answers, 0) };
    nodes.into_iter().filter_map(|node: i32| node.try_into().ok()).collect()
}
