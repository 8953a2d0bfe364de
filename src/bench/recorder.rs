//! Collects a benchmark's rows as they are finished, so that a fault or Ctrl-C loses none.

use std::sync::Mutex;

use super::gpu::Watch;
use super::{Report, Row, Skipped};
use crate::host::sync::lock;
use crate::{Device, Error, Result};

/// Is told a row's name as it starts, and its size if it has one.
type Progress = fn(&str, Option<usize>);

/// Where a benchmark puts its results. Another thread can read them meanwhile.
#[derive(Default)]
pub struct Recorder {
    report: Mutex<Report>,
    progress: Option<Progress>,
}

impl Recorder {
    /// One that tells `progress` of each row as it starts.
    pub fn with_progress(progress: Progress) -> Self {
        Self { progress: Some(progress), ..Self::default() }
    }

    /// Runs a benchmark to its end, and gives its results.
    pub fn collect(benchmark: impl FnOnce(&Self) -> Result<()>) -> Result<Report> {
        let recorder = Self::default();
        benchmark(&recorder).map(|()| recorder.report())
    }

    /// Names the GPUs that take part. A benchmark that loads their links adds what they train at.
    pub fn introduce(&self, devices: &[Device]) {
        self.describe(&Vec::from_iter(devices.iter().map(Watch::new)));
    }

    /// The results so far.
    pub fn report(&self) -> Report {
        lock(&self.report).clone()
    }

    /// Records the row that `measure` gives, or skips it if the device cannot do that work or has
    /// too little memory for it.
    pub(super) fn measure(
        &self,
        name: &str,
        bytes: Option<usize>,
        measure: impl FnOnce() -> Result<Row>,
    ) -> Result<()> {
        self.starting(name, bytes);
        match measure() {
            Ok(row) => self.update(|report| report.results.push(row)),
            Err(error) if is_reason_to_skip(&error) => self.skip(name, bytes, error),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    pub(super) fn starting(&self, name: &str, bytes: Option<usize>) {
        self.progress.inspect(|progress| progress(name, bytes));
    }

    pub(super) fn skip(&self, name: &str, bytes: Option<usize>, reason: impl ToString) {
        self.update(|report| report.skipped.push(Skipped::new(name, bytes, reason)));
    }

    pub(super) fn note(&self, text: impl Into<String>) {
        self.update(|report| report.notes.push(text.into()));
    }

    /// Lists these GPUs, with their links as they have been seen so far.
    pub(super) fn describe(&self, watches: &[Watch]) {
        self.update(|report| report.gpus = watches.iter().map(Watch::gpu).collect());
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut Report)) {
        change(&mut lock(&self.report));
    }
}

pub(crate) fn is_reason_to_skip(error: &Error) -> bool {
    matches!(error, Error::Unsupported(_) | Error::OutOfMemory { .. })
}
