//! Ends a program that would wait for ever for the virtual GPU.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use hcq::sim::Report;
use nix::sys::signal::{Signal, kill};
use nix::unistd::getpid;

/// The program has this long to end by itself, with its own words and status.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Watchdog {
    /// Whether a hang that a card would have too ends the program.
    is_strict: bool,
    /// The first report after which the program may hang, and when it came.
    cause: Arc<OnceLock<(Report, Instant)>>,
}

impl Watchdog {
    pub fn new(is_strict: bool) -> Self {
        Self { is_strict, cause: Arc::default() }
    }

    pub fn hear(&self, report: &Report) {
        let may_hang = report.is_unmodelled || self.is_strict && report.is_hang;
        if may_hang && self.cause.set((report.clone(), Instant::now())).is_ok() {
            // The signal only wakes the thread that waits for the program, which then asks `verdict`.
            let _ = std::thread::Builder::new().spawn(|| {
                std::thread::sleep(GRACE);
                kill(getpid(), Signal::SIGCHLD)
            });
        }
    }

    /// The report for which the program must be ended now.
    pub fn verdict(&self) -> Option<&Report> {
        self.cause.get().filter(|(_, time)| time.elapsed() >= GRACE).map(|(report, _)| report)
    }
}
