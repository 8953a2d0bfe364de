//! Takes the GPUs through the stages, and notes what happens.

mod copies;
mod opening;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};
use std::thread::Builder;
use std::time::{Duration, Instant};

use super::heat::Heater;
use super::station::Station;
use super::{Check, Code, Evidence, Key, Measure, Progress, Stage, Stop, vram};
use crate::bench::Row;
use crate::host::sync::lock;
use crate::{Error, QueueState, Result};

/// In each round of the repeated load, all GPUs copy at once for this long.
const TOGETHER_PER_ROUND: Duration = Duration::from_secs(10);
/// A memory test without kernels keeps a CPU busy for each GPU.
const MEMORY_TESTS_AT_ONCE: usize = 8;

pub(super) struct Run<'a> {
    check: &'a Check,
    progress: &'a (dyn Fn(Progress<'_>) + Sync),
    start: Instant,
    stations: Vec<Station>,
}

impl<'a> Run<'a> {
    /// Runs the doctor on each GPU, and opens those that pass.
    pub fn start(check: &'a Check, progress: &'a (dyn Fn(Progress<'_>) + Sync)) -> Self {
        let run = Self { check, progress, start: Instant::now(), stations: Vec::new() };
        // The doctor's last step needs a process that has no queue, so no GPU is kept open before.
        let healthy: Vec<_> = (0..check.options.gpus.len()).filter(|&it| run.examine(it)).collect();
        let stations = healthy.into_iter().filter_map(|place| run.open(place)).collect();
        Self { stations, ..run }
    }

    pub fn finish(&self) {
        self.each_alone();
        self.all_together(false);
        self.every_pair(None);
        self.memory();
        if let Some(time) = self.check.options.soak {
            self.soak(Instant::now() + time);
        }
        self.note_what_was_unreadable();
    }

    fn memory(&self) {
        for stations in self.working().chunks(MEMORY_TESTS_AT_ONCE) {
            self.starting(format!("testing the memory of {}", names(stations)));
            side_by_side(stations, |&station| {
                let Some(row) = self.attempt(Stage::Vram, &[station], || vram::test(station))
                else {
                    return;
                };
                self.add_own(station, Measure::Vram, row);
                self.finished(Stage::Vram, station);
            });
        }
    }

    /// Repeats the copies beside arithmetic, and then the memory test, until `end`.
    fn soak(&self, end: Instant) {
        let (able, unable): (Vec<_>, Vec<_>) =
            self.working().into_iter().partition(|it| it.device.info().has_compute);
        for station in unable {
            self.not_checked(station.place, "arithmetic for heat, since hcq runs no kernels on it");
        }
        let start = |station| self.attempt(Stage::Heat, &[station], || Heater::new(station));
        let heaters: Vec<_> = able.into_iter().filter_map(start).collect();
        // The copies come first, since they end the round.
        let jobs: Vec<_> = [None].into_iter().chain(heaters.iter().map(Some)).collect();
        while Instant::now() < end && !self.working().is_empty() {
            let is_over = AtomicBool::new(false);
            side_by_side(&jobs, |job| match job {
                Some(heater) => self.heat(heater, &is_over),
                None => {
                    let _ends_the_round = SetOnDrop(&is_over);
                    let until = end.min(Instant::now() + TOGETHER_PER_ROUND);
                    while self.all_together(true) && Instant::now() < until {}
                    self.every_pair(Some(end));
                }
            });
            if Instant::now() < end {
                self.memory();
            }
            self.evidence().rounds += 1;
            (self.progress)(Progress::Round);
        }
    }

    fn heat(&self, heater: &Heater<'_>, is_over: &AtomicBool) {
        let (station, mut rates, mut is_right) = (heater.station, Vec::new(), true);
        while self.is_working(station) && (rates.is_empty() || !is_over.load(Relaxed)) {
            let Some(burst) = self.attempt(Stage::Heat, &[station], || heater.burst()) else {
                break;
            };
            rates.push(burst.gigaflops);
            is_right = burst.is_right;
        }
        if !rates.is_empty() {
            self.add_own(station, Measure::Heat, Row::new("heat", "GFLOPS", rates, is_right));
            self.finished(Stage::Heat, station);
        }
    }

    fn note_what_was_unreadable(&self) {
        for station in &self.stations {
            let gpu = &mut self.evidence().gpus[station.place];
            let has_aer = gpu.new_errors.iter().any(|errors| errors.correctable.is_some());
            let has_replays = gpu.new_errors.iter().any(|errors| errors.replays.is_some());
            let has_link = gpu.about.link_now.is_some() || gpu.stopped.is_some();
            let sees_slot =
                gpu.about.link_now.is_none() || gpu.hops.iter().any(|it| it.upper.is_some());
            let unread = [
                (has_link || gpu.integrated, "the PCIe link, which sysfs does not show"),
                (sees_slot, "the slot's end of the PCIe link, which sysfs does not show"),
                (has_aer || gpu.integrated, "AER counters, which sysfs does not show"),
                (has_replays || gpu.integrated, "PCIe replays, which the driver does not count"),
                (!gpu.temperatures.is_empty(), "the temperature, which the driver does not tell"),
            ];
            let unread = unread.into_iter().filter(|(is_known, _)| !is_known);
            gpu.not_checked.extend(unread.map(|(_, what)| what.into()));
        }
    }

    /// Does some work on these GPUs, and then reads their sensors. If it fails, the GPU that is to
    /// blame takes no further part; that is the first one, unless the error names another.
    fn attempt<T>(
        &self,
        stage: Stage,
        stations: &[&Station],
        work: impl FnOnce() -> Result<T>,
    ) -> Option<T> {
        let result = work();
        for station in stations {
            let (record, about, slot) =
                (station.sensors.read(), station.watch.gpu(), station.watch.slot());
            let gpu = &mut self.evidence().gpus[station.place];
            record(gpu);
            (gpu.about, gpu.hops) = (about, slot.hops);
        }
        let error = match result {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        let mut culprits: Vec<_> = stations.iter().filter(|it| blames(&error, it)).collect();
        culprits.extend(stations.first().filter(|_| culprits.is_empty()));
        culprits.iter().for_each(|station| self.stop(station.place, stop_for(stage, &error)));
        None
    }

    fn stop(&self, place: usize, stop: Stop) {
        self.evidence().gpus[place].stopped.get_or_insert(stop);
    }

    fn add_own(&self, station: &Station, measure: Measure, row: Row) {
        let (gpu, rate) = (Some(station.place), row.median);
        self.evidence().add(Key::new(measure, gpu, gpu), row, vec![rate]);
    }

    fn finished(&self, stage: Stage, station: &Station) {
        let gpu = &mut self.evidence().gpus[station.place];
        gpu.finished.extend(gpu.stopped.is_none().then_some(stage));
    }

    fn not_checked(&self, place: usize, what: &str) {
        self.evidence().gpus[place].not_checked.insert(what.into());
    }

    fn is_working(&self, station: &Station) -> bool {
        self.evidence().gpus[station.place].stopped.is_none()
    }

    fn working(&self) -> Vec<&Station> {
        self.stations.iter().filter(|station| self.is_working(station)).collect()
    }

    fn starting(&self, work: String) {
        (self.progress)(Progress::Starting(&work));
    }

    fn evidence(&self) -> MutexGuard<'_, Evidence> {
        let mut evidence = lock(&self.check.evidence);
        evidence.seconds = self.start.elapsed().as_secs_f64();
        evidence
    }
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn blames(error: &Error, station: &Station) -> bool {
    let is_stuck = |queue: &QueueState| {
        queue.name.split(' ').next() == Some(station.name())
            && station.heat_queue.get() != Some(&queue.name)
    };
    match error {
        Error::Fault { device, .. } => device == station.name(),
        Error::Timeout(timeout) => timeout.queues.iter().any(is_stuck),
        Error::QueueFailed(cause) => blames(cause, station),
        _ => false,
    }
}

fn stop_for(stage: Stage, error: &Error) -> Stop {
    let in_log = "Look in `dmesg` for the driver's lines, and check the card's power cables.";
    let (code, remedy) = match error {
        Error::Fault { .. } => (Code::GpuFault, in_log),
        _ if error.is_hang_or_fault() => (Code::GpuHung, in_log),
        _ => (Code::GpuError, "Stop other programs that use the GPU, and check again."),
    };
    Stop { stage, code, cause: error.to_string(), remedy: remedy.into() }
}

fn names(stations: &[&Station]) -> String {
    match stations {
        [first, .., last] => format!("{} to {}", first.name(), last.name()),
        _ => stations.iter().map(|station| station.name()).collect(),
    }
}

/// Gives each item a thread. If no more can be started, those that are running take the rest in order.
fn side_by_side<T: Sync>(items: &[T], work: impl Fn(&T) + Sync) {
    let rest = Mutex::new(items.iter());
    let next = || lock(&rest).next();
    let drain = || std::iter::from_fn(next).for_each(&work);
    std::thread::scope(|scope| {
        for _ in 1..items.len() {
            let _ = Builder::new().spawn_scoped(scope, drain);
        }
        drain();
    });
}
