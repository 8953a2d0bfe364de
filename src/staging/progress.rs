//! What a load has read so far, and how.

use std::sync::Mutex;
use std::time::Duration;

use crate::host::sync::lock;

/// How a load from files went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadReport {
    /// The bytes that it set out to read.
    pub wanted_bytes: u64,
    /// The bytes that were in the page cache.
    pub cached_bytes: u64,
    /// The bytes that came from the disk by direct I/O, which leaves the page cache as it was.
    pub direct_bytes: u64,
    /// The bytes that came through the page cache because the file system refuses direct I/O, or
    /// does not say what is cached.
    pub buffered_bytes: u64,
    /// The bytes that had to be rearranged or decompressed.
    pub converted_bytes: u64,
    /// The time that its threads together spent reading.
    pub reading: Duration,
    /// The time that they spent submitting copies, and waiting for them or for each other.
    pub copying: Duration,
}

impl LoadReport {
    /// The bytes that were read, by any route.
    pub fn read_bytes(&self) -> u64 {
        self.cached_bytes + self.direct_bytes + self.buffered_bytes + self.converted_bytes
    }

    #[cfg(feature = "checkpoint")]
    pub(crate) fn add(&mut self, other: Self) {
        self.wanted_bytes += other.wanted_bytes;
        self.cached_bytes += other.cached_bytes;
        self.direct_bytes += other.direct_bytes;
        self.buffered_bytes += other.buffered_bytes;
        self.converted_bytes += other.converted_bytes;
        self.reading += other.reading;
        self.copying += other.copying;
    }
}

/// Lets another thread watch a load. If it is used for several, it adds them up.
#[derive(Debug, Default)]
pub struct Progress(Mutex<LoadReport>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    Cached,
    Direct,
    Buffered,
    Converted,
}

impl Progress {
    /// The state so far.
    pub fn report(&self) -> LoadReport {
        *lock(&self.0)
    }
}

/// Counts one load, and keeps its watcher up to date.
pub(crate) struct Tally<'a> {
    own: Progress,
    watcher: Option<&'a Progress>,
}

impl<'a> Tally<'a> {
    pub fn new(watcher: Option<&'a Progress>) -> Self {
        Self { own: Progress::default(), watcher }
    }

    pub fn report(&self) -> LoadReport {
        self.own.report()
    }

    pub(super) fn expect(&self, bytes: usize) {
        self.update(|report| report.wanted_bytes += bytes as u64);
    }

    pub(super) fn count(&self, route: Route, bytes: usize) {
        self.update(|report| {
            *match route {
                Route::Cached => &mut report.cached_bytes,
                Route::Direct => &mut report.direct_bytes,
                Route::Buffered => &mut report.buffered_bytes,
                Route::Converted => &mut report.converted_bytes,
            } += bytes as u64;
        });
    }

    pub(super) fn count_thread(&self, reading: Duration, in_all: Duration) {
        self.update(|report| {
            report.reading += reading;
            report.copying += in_all.saturating_sub(reading);
        });
    }

    fn update(&self, change: impl Fn(&mut LoadReport)) {
        self.watcher.into_iter().chain([&self.own]).for_each(|it| change(&mut lock(&it.0)));
    }
}
