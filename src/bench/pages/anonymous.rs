//! New memory, with and without transparent huge pages.

use memmap2::{Advice, MmapMut};

use super::{Paging, Sample, new_memory, observe, page_bytes};
use crate::host::procfs;
use crate::{Error, Memory, Result};

const RANDOM_READS: usize = 4_000_000;

/// Takes the memory's size, and whether to ask for huge pages.
type Trial = fn(usize, bool) -> Result<Sample>;

pub(super) const TRIALS: [(&str, &str, Trial); 2] =
    [("first_touch", "GB/s", first_touch), ("random_access", "ns", random_access)];

/// New memory in which each page starts with its number, counted from 1, and the cost of that.
fn touched(bytes: usize, huge: bool) -> Result<(MmapMut, Paging)> {
    let page = page_bytes()?;
    // Touching more than the host has would have Linux kill a process.
    if procfs::spare_bytes().is_some_and(|spare| spare < bytes as u64) {
        return Err(Error::out_of(Memory::Host, bytes));
    }
    let mut memory = new_memory(bytes.div_ceil(page).saturating_mul(page))?;
    // A kernel without huge pages refuses both kinds of advice, and then gives none.
    let _ = memory.advise(if huge { Advice::HugePage } else { Advice::NoHugePage });
    let in_huge_pages = || procfs::bytes("/proc/self/smaps_rollup", "AnonHugePages:");
    let before = in_huge_pages();
    let ((), paging) = observe(|| {
        let firsts = words(&mut memory).iter_mut().step_by(page / size_of::<u64>());
        firsts.zip(1..).for_each(|(word, number)| *word = number);
        Ok(())
    })?;
    let gained = before.zip(in_huge_pages()).map(|(before, after)| after.saturating_sub(before));
    if huge && gained.unwrap_or(0) == 0 {
        let reason = "Linux gave no huge pages; `hcq info` shows whether THP is enabled";
        return Err(Error::Unsupported(reason.into()));
    }
    Ok((memory, Paging { huge_page_bytes: gained, ..paging }))
}

fn first_touch(bytes: usize, huge: bool) -> Result<Sample> {
    let (mut memory, paging) = touched(bytes, huge)?;
    let firsts = words(&mut memory).iter().step_by(page_bytes()? / size_of::<u64>());
    let verified = firsts.zip(1..).all(|(&word, number)| word == number);
    Ok(Sample::rate(memory.len(), paging, verified))
}

fn random_access(bytes: usize, huge: bool) -> Result<Sample> {
    let (mut memory, Paging { huge_page_bytes, .. }) = touched(bytes, huge)?;
    let bytes = memory.len();
    let words = words(&mut memory);
    words.iter_mut().zip(0..).for_each(|(word, index)| *word = index);
    let mut random = fastrand::Rng::with_seed(0);
    let indices: Vec<usize> = (0..RANDOM_READS).map(|_| random.usize(..words.len())).collect();
    let (sum, paging) = observe(|| Ok(indices.iter().map(|&index| words[index]).sum::<u64>()))?;
    Ok(Sample {
        value: paging.time_ns / RANDOM_READS as f64,
        bytes,
        paging: Paging { huge_page_bytes, ..paging },
        verified: sum == indices.iter().sum::<usize>() as u64,
    })
}

fn words(pages: &mut [u8]) -> &mut [u64] {
    bytemuck::cast_slice_mut(pages)
}
