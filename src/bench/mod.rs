//! Measurements of a device. They drive it through the public API, and verify what they move.

mod copy;
mod flops;
pub(crate) mod gpu;
mod host_copy;
mod latency;
mod load;
mod matrix;
pub(crate) mod numa;
mod pages;
mod placement;
mod recorder;
mod subject;
pub(crate) mod trial;

use serde::{Serialize, Serializer};

pub use crate::probe::pattern::Mismatch;
pub use copy::{COPY_ROWS, CopyOptions, copy};
pub use flops::flops;
pub use gpu::{Gpu, trained_link};
pub use host_copy::{Caller, HostCopyOptions, host_copy};
pub use latency::latency;
pub use load::load;
pub use matrix::{By, MatrixOptions, Numa, matrix};
pub use numa::HostMemory;
pub use pages::pages;
pub use placement::Placement;
pub use recorder::Recorder;
pub use trial::{Sampling, Verify};

/// What a row's `from` or `to` says for host memory.
pub const HOST: &str = "host";

/// How to measure, for a benchmark that sweeps no sizes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The samples for each row: at least one.
    pub iterations: usize,
}

impl Options {
    /// With that many samples for each row.
    pub fn new(iterations: usize) -> Self {
        Self { iterations }
    }

    fn checked_iterations(self) -> crate::Result<usize> {
        if self.iterations == 0 {
            crate::error::refuse!("a benchmark needs at least one iteration");
        }
        Ok(self.iterations)
    }
}

/// The results of one benchmark.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The GPUs that took part.
    pub gpus: Vec<Gpu>,
    /// What was measured.
    pub results: Vec<Row>,
    /// What could not be.
    pub skipped: Vec<Skipped>,
    /// How to read the figures.
    pub notes: Vec<String>,
    /// Where it ran, if that bears on the figures.
    #[serde(flatten)]
    pub placement: Option<Placement>,
}

/// One measurement, over several samples.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Row {
    /// What was measured, such as `h2d`.
    pub name: String,
    /// Where the data comes from and goes to.
    #[serde(flatten)]
    pub ends: Option<Ends>,
    /// The bytes that one operation moves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// What did the work, such as `engine 0` or `shader`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine: Option<String>,
    /// The median sample.
    pub median: f64,
    /// The least sample.
    pub min: f64,
    /// The greatest sample.
    pub max: f64,
    /// The samples' unit, such as `GB/s` or `ns`.
    pub unit: &'static str,
    /// The number of samples.
    pub samples: usize,
    /// The time of one copy at the median rate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy_ns: Option<f64>,
    /// Whether its buffers were so small that the GPU's last cache may have served them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub may_be_cached: bool,
    /// Where its host memory was.
    #[serde(flatten)]
    pub host_memory: Option<HostMemory>,
    /// The median as a share of the PCIe link's rate in the directions that are used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link_share: Option<f64>,
    /// The median as a share of the device's theoretical peak.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_share: Option<f64>,
    /// What it cost the calling thread.
    #[serde(flatten)]
    pub caller: Option<Caller>,
    /// The median nanoseconds of each stage, by name.
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "as_map")]
    pub stages: Vec<(&'static str, f64)>,
    /// Its time and page faults.
    #[serde(flatten)]
    pub paging: Option<Paging>,
    /// Whether the work's result was right.
    pub verified: bool,
    /// How many of the timed copies were checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checked: Option<u64>,
    /// What was wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mismatch: Option<Mismatch>,
}

/// The two ends of a copy: each is a device's name, or [`HOST`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Ends {
    /// The source.
    pub from: String,
    /// The destination.
    pub to: String,
}

/// The medians of what one sample cost.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Paging {
    /// Its time.
    pub time_ns: f64,
    /// Faults that needed no disk.
    pub minor_faults: u64,
    /// Faults that waited for the disk.
    pub major_faults: u64,
    /// How much of the memory was in huge pages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub huge_page_bytes: Option<u64>,
}

/// A measurement that could not be made.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Skipped {
    /// What would have been measured.
    pub name: String,
    /// Where the data would have come from and gone to.
    #[serde(flatten)]
    pub ends: Option<Ends>,
    /// The bytes that it would have moved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// Why it was not.
    pub reason: String,
}

impl Skipped {
    fn new(name: &str, bytes: Option<usize>, reason: impl ToString) -> Self {
        Self {
            name: name.into(),
            bytes: bytes.map(|bytes| bytes as u64),
            reason: reason.to_string(),
            ends: None,
        }
    }
}

impl Row {
    /// Summarises at least one sample.
    pub(crate) fn new(
        name: &str,
        unit: &'static str,
        mut samples: Vec<f64>,
        verified: bool,
    ) -> Self {
        samples.sort_by(f64::total_cmp);
        let last = samples.len() - 1;
        Self {
            name: name.into(),
            ends: None,
            copy_ns: None,
            may_be_cached: false,
            host_memory: None,
            checked: None,
            mismatch: None,
            bytes: None,
            engine: None,
            median: samples[last / 2].midpoint(samples[last.div_ceil(2)]),
            min: samples[0],
            max: samples[last],
            unit,
            samples: samples.len(),
            link_share: None,
            peak_share: None,
            caller: None,
            paging: None,
            stages: Vec::new(),
            verified,
        }
    }
}

fn as_map<S: Serializer>(pairs: &[(&str, f64)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().copied())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_has_the_median_and_the_extremes() {
        let summary = |samples: &[f64]| {
            let row = Row::new("row", "ns", samples.to_vec(), true);
            (row.min, row.median, row.max)
        };
        assert_eq!(summary(&[4.0]), (4.0, 4.0, 4.0));
        assert_eq!(summary(&[9.0, 1.0, 2.0]), (1.0, 2.0, 9.0));
        assert_eq!(summary(&[9.0, 1.0, 2.0, 3.0]), (1.0, 2.5, 9.0));
    }
}
