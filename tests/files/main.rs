//! Files to the virtual GPU, by each route.

#[path = "../common/mod.rs"]
mod common;
mod refusing;

use std::fs::{File, OpenOptions};
use std::io::{Seek, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use common::{Rig, assert_refused};
use hcq::internal::{bench, page_cache};
use hcq::{LoadReport, Memory};
use libtest_mimic::{Arguments, Trial};
use refusing::Refusal;
use tempfile::NamedTempFile;

const MIB: usize = 1 << 20;
const GUARD: usize = 64;

macro_rules! trials {
    ($ignored:expr; $($test:ident),* $(,)?) => {
        [$(Trial::test(stringify!($test), || { $test(); Ok(()) }).with_ignored_flag($ignored)),*]
    };
}

fn main() {
    let anywhere = trials![false;
        a_cached_range_arrives_at_any_offset,
        host_memory_takes_a_file_too,
        a_file_system_that_cannot_reach_the_slots_is_read_through_other_memory,
        a_bad_range_or_file_is_refused_before_any_copy,
        f17_markers_around_2_and_4_gib_arrive,
    ];
    let on_a_disk = trials![!is_on_a_disk();
        a_cold_range_is_read_directly_and_stays_cold,
        each_part_of_a_half_cached_file_takes_its_own_route,
        a_file_that_is_open_for_direct_io_loads,
        f16_a_refused_open_falls_back,
        f16_a_refused_read_falls_back,
        the_benchmark_verifies_every_strategy_cold_and_warm,
        a_mapped_file_is_never_called_cold,
    ];
    let on_a_disk = on_a_disk.map(|trial| trial.with_kind("needs eviction and O_DIRECT"));
    let trials = anywhere.into_iter().chain(on_a_disk).collect();
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

struct Sample {
    file: NamedTempFile,
    bytes: Vec<u8>,
}

impl Sample {
    /// No byte is zero, and no two pages are alike.
    fn new(len: usize) -> Self {
        let byte = |index: usize| (index.wrapping_mul(0x9E37_79B1) >> 24) as u8 | 1;
        let bytes: Vec<u8> = (0..len).map(byte).collect();
        let mut file = NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        file.write_all(&bytes).unwrap();
        Self { file, bytes }
    }

    fn evict(&self) {
        assert_eq!(page_cache::evict(self.file.as_file()).unwrap(), 0);
    }

    fn open_direct(&self) -> std::io::Result<File> {
        OpenOptions::new().read(true).custom_flags(libc::O_DIRECT).open(self.file.path())
    }

    fn load(&self, rig: &Rig, range: Range<usize>) -> LoadReport {
        self.load_through(self.file.as_file(), rig, Memory::Device, range)
    }

    /// Checks that exactly the range arrives.
    fn load_through(
        &self,
        file: &File,
        rig: &Rig,
        memory: Memory,
        range: Range<usize>,
    ) -> LoadReport {
        let mut wanted = vec![0u8; range.len() + 2 * GUARD];
        let buffer = rig.buffer(memory, &wanted);
        let in_file = range.start as u64..range.end as u64;
        let report = buffer.slice(3..).unwrap().write_from_file(GUARD - 3, file, in_file).unwrap();
        wanted[GUARD..][..range.len()].copy_from_slice(&self.bytes[range.clone()]);
        assert!(buffer.to_vec::<u8>().unwrap() == wanted, "{range:?}");
        assert_eq!([report.wanted_bytes, report.read_bytes()], [range.len() as u64; 2]);
        report
    }
}

fn is_on_a_disk() -> bool {
    let sample = Sample::new(MIB);
    page_cache::evict(sample.file.as_file()).is_ok_and(|left| left == 0)
        && sample.open_direct().is_ok()
}

const LEN: usize = 9 * MIB + 5;
const RANGES: [Range<usize>; 7] =
    [0..LEN, 0..0, LEN..LEN, 4095..4097, LEN - 1..LEN, 4096..3 * MIB, 777..LEN - 3];

fn a_cached_range_arrives_at_any_offset() {
    let (rig, mut sample) = (Rig::new(""), Sample::new(LEN));
    for range in RANGES {
        assert_eq!(sample.load(&rig, range).direct_bytes, 0);
    }
    assert_eq!(sample.file.stream_position().unwrap(), LEN as u64);
}

fn host_memory_takes_a_file_too() {
    let (rig, sample) = (Rig::new(""), Sample::new(LEN));
    sample.load_through(sample.file.as_file(), &rig, Memory::Host, 1..LEN);
}

fn a_cold_range_is_read_directly_and_stays_cold() {
    let (rig, sample) = (Rig::new(""), Sample::new(LEN));
    sample.evict();
    for range in RANGES {
        assert_eq!(sample.load(&rig, range.clone()).direct_bytes, range.len() as u64);
    }
    assert_eq!(page_cache::resident_bytes(sample.file.as_file()).unwrap(), 0);
}

fn each_part_of_a_half_cached_file_takes_its_own_route() {
    let (rig, sample) = (Rig::new(""), Sample::new(16 * MIB));
    sample.evict();
    // A write, unlike a read, brings in nothing beyond itself.
    sample.file.as_file().write_all_at(&sample.bytes[..4 * MIB], 0).unwrap();
    let LoadReport { cached_bytes: cached, direct_bytes: direct, .. } =
        sample.load(&rig, 0..16 * MIB);
    assert_eq!((cached, direct), (4 << 20, 12 << 20));
}

fn a_file_that_is_open_for_direct_io_loads() {
    let (rig, sample) = (Rig::new(""), Sample::new(MIB));
    let report = sample.load_through(&sample.open_direct().unwrap(), &rig, Memory::Device, 1..MIB);
    assert_eq!(report.direct_bytes, 0);
}

fn falls_back(refusal: Refusal) {
    let (rig, sample) = (Rig::new(""), Sample::new(LEN));
    sample.evict();
    let report = refusal.during(|| sample.load(&rig, 1..LEN));
    assert!(report.direct_bytes == 0 && report.buffered_bytes > 0, "{report:?}");
}

fn f16_a_refused_open_falls_back() {
    falls_back(Refusal::OpenDirect);
}

fn f16_a_refused_read_falls_back() {
    falls_back(Refusal::Pread);
}

fn a_file_system_that_cannot_reach_the_slots_is_read_through_other_memory() {
    let (rig, sample) = (Rig::new(""), Sample::new(LEN));
    Refusal::Unpinnable.during(|| sample.load(&rig, 1..LEN));
}

fn f17_markers_around_2_and_4_gib_arrive() {
    let (rig, sample) = (Rig::new(""), Sample::new(0));
    let marker: Vec<u8> = (1..=200).collect();
    for middle in [1u64 << 31, 1 << 32, 5 << 30] {
        sample.file.as_file().write_all_at(&marker, middle - 100).unwrap();
        let buffer = rig.gpu.alloc(MIB + 100, Memory::Device).unwrap();
        buffer
            .write_from_file(0, sample.file.as_file(), middle - MIB as u64..middle + 100)
            .unwrap();
        assert!(buffer.to_vec::<u8>().unwrap() == [&[0; MIB - 100][..], &marker].concat());
    }
}

fn a_bad_range_or_file_is_refused_before_any_copy() {
    let (rig, sample) = (Rig::new(""), Sample::new(100));
    let (buffer, file) = (rig.buffer(Memory::Device, &[0u8; 200]), sample.file.as_file());
    let name = sample.file.path().file_name().unwrap().to_str().unwrap();
    assert_refused(buffer.write_from_file(0, file, 50..101), &["50..101", name, "has 100 bytes"]);
    assert_refused(buffer.write_from_file(0, file, Range { start: 9, end: 8 }), &["9..8"]);
    assert_refused(buffer.write_from_file(101, file, 0..100), &["do not fit"]);
    let write_only = OpenOptions::new().write(true).open(sample.file.path()).unwrap();
    assert_refused(buffer.write_from_file(0, &write_only, 0..1), &["not open for reading"]);
    let folder = File::open(env!("CARGO_TARGET_TMPDIR")).unwrap();
    assert_refused(buffer.write_from_file(0, &folder, 0..1), &["not a regular file"]);
    assert_eq!(buffer.to_vec::<u8>().unwrap(), [0; 200]);
}

fn the_benchmark_verifies_every_strategy_cold_and_warm() {
    let (rig, sample) = (Rig::new(""), Sample::new(3 * MIB + 7));
    let report = bench::Recorder::collect(|to| {
        bench::load(&rig.gpu, sample.file.path(), bench::Options::new(2), to)
    })
    .unwrap();
    let strategies = ["read", "mmap", "mmap_copy", "pinned", "ping_pong", "pipeline"];
    let wanted = ["cold", "warm"].map(|cache| strategies.map(|name| format!("{name}_{cache}")));
    let names: Vec<_> = report.results.iter().map(|row| row.name.clone()).collect();
    assert_eq!(names, wanted.concat());
    assert!(report.results.iter().all(|row| row.verified && !row.stages.is_empty()));
    let routes = [5, 11].map(|row| report.results[row].engine.as_deref().unwrap());
    assert_eq!(routes, ["direct I/O", "page cache"]);
}

fn a_mapped_file_is_never_called_cold() {
    let (rig, sample) = (Rig::new(""), Sample::new(MIB));
    // SAFETY: nothing changes the file.
    let mapping = unsafe { memmap2::Mmap::map(sample.file.as_file()) }.unwrap();
    assert!(*mapping == sample.bytes);
    let report = bench::Recorder::collect(|to| {
        bench::load(&rig.gpu, sample.file.path(), bench::Options::new(1), to)
    })
    .unwrap();
    assert!(report.results.iter().all(|row| row.name.ends_with("_warm")));
    assert_eq!(report.skipped.len(), 6);
    assert!(report.skipped[0].reason.contains("stay in the page cache"));
}
