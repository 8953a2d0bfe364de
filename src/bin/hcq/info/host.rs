//! The host's part of `hcq info`: its kernel and its pages.

use std::fs;
use std::path::{Path, PathBuf};

use nix::unistd::{SysconfVar, sysconf};
use serde::Serialize;

use crate::output::{Failure, Members, Output};
use crate::size;

const THP: &str = "/sys/kernel/mm/transparent_hugepage";
const POOLS: &str = "/sys/kernel/mm/hugepages";

#[derive(Serialize)]
pub struct Host {
    kernel: Option<String>,
    page_bytes: Option<libc::c_long>,
    thp: Option<String>,
    thp_defrag: Option<String>,
    thp_bytes: Option<u64>,
    mthp: Members<u64, String>,
    huge_pages: Option<u64>,
    huge_page_pools: Vec<Pool>,
}

#[derive(Serialize)]
struct Pool {
    page_bytes: u64,
    total: u64,
    free: u64,
}

pub fn describe(output: &Output) -> Result<Host, Failure> {
    let kernel = read("/proc/sys/kernel/osrelease");
    let page_bytes = sysconf(SysconfVar::PAGE_SIZE).ok().flatten();
    let [thp, defrag] = ["enabled", "defrag"].map(|name| choice(&Path::new(THP).join(name)));
    let thp_bytes = number(format!("{THP}/hpage_pmd_size"));
    let mthp = by_size(THP, |folder| choice(&folder.join("enabled")));
    let pools = by_size(POOLS, |folder| {
        number(folder.join("nr_hugepages")).zip(number(folder.join("free_hugepages")))
    });

    let pool = |(total, free): &(u64, u64)| format!("{total} ({free} free)");
    output.text("host")?;
    for (name, value) in [
        ("Linux", kernel.clone()),
        ("page size", page_bytes.map(|bytes| size::exact(bytes as u64))),
        ("THP", thp.clone()),
        ("THP defrag", defrag.clone()),
        ("THP size", thp_bytes.map(size::exact)),
        ("mTHP", Some(listed(&mthp, String::clone))),
        ("huge pages", Some(listed(&pools, pool))),
    ] {
        output.text(format_args!("  {name:<14} {}", value.as_deref().unwrap_or("unknown")))?;
    }
    let pool = |(page_bytes, (total, free))| Pool { page_bytes, total, free };
    Ok(Host {
        kernel,
        page_bytes,
        thp,
        thp_defrag: defrag,
        thp_bytes,
        mthp: Members(mthp),
        huge_pages: number("/proc/sys/vm/nr_hugepages"),
        huge_page_pools: pools.into_iter().map(pool).collect(),
    })
}

fn read(path: impl AsRef<Path>) -> Option<String> {
    fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}

fn number(path: impl AsRef<Path>) -> Option<u64> {
    read(path)?.parse().ok()
}

/// From a setting such as "always [madvise] never".
fn choice(path: &Path) -> Option<String> {
    Some(read(path)?.split_once('[')?.1.split_once(']')?.0.to_owned())
}

/// What each of the folders such as `hugepages-2048kB` says, by its page size in bytes.
fn by_size<T>(parent: &str, setting: impl Fn(PathBuf) -> Option<T>) -> Vec<(u64, T)> {
    let sized = |entry: fs::DirEntry| {
        let name = entry.file_name();
        let kibibytes = name.to_str()?.strip_prefix("hugepages-")?.strip_suffix("kB")?;
        Some((kibibytes.parse::<u64>().ok()? << 10, setting(entry.path())?))
    };
    let mut all: Vec<_> =
        fs::read_dir(parent).into_iter().flatten().flatten().filter_map(sized).collect();
    all.sort_by_key(|&(bytes, _)| bytes);
    all
}

fn listed<T>(settings: &[(u64, T)], show: impl Fn(&T) -> String) -> String {
    let one = |(bytes, setting): &(u64, T)| format!("{}: {}", size::exact(*bytes), show(setting));
    let shown: Vec<_> = settings.iter().map(one).collect();
    if shown.is_empty() { "none".into() } else { shown.join(", ") }
}
