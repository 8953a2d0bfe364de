//! The conformance suite on each profile of the virtual machine, and shuffled by a few seeds.

use hcq::conformance::{self, Setup, Status, Test};
use hcq::{Platform, sim};
use libtest_mimic::{Arguments, Completion, Failed, Trial};

const PROFILES: [(&str, &str); 7] = [
    ("latest", ""),
    ("linux_6_12", "kernel=6.12"),
    ("linux_6_1", "kernel=6.1"),
    ("small_bar", "small-bar,cus=84"),
    ("shuffle_1", "shuffle=1"),
    ("shuffle_2", "shuffle=2"),
    ("shuffle_3", "shuffle=3,kernel=6.1"),
];

/// Linux 6.1 gives an APU only its carve-out, and 6.12 mistakes the gfx1151's save area.
const OTHER_CHIPS: [(&str, &str); 5] = [
    ("gfx1101", "chip=gfx1101"),
    ("gfx1102", "chip=gfx1102"),
    ("gfx1103", "chip=gfx1103,kernel=6.1"),
    ("gfx1150", "chip=gfx1150"),
    ("gfx1151", "chip=gfx1151,kernel=6.12"),
];

fn main() {
    let trials = PROFILES.into_iter().chain(OTHER_CHIPS).flat_map(|(profile, spec)| {
        conformance::tests().map(move |test| {
            Trial::ignorable_test(format!("{profile}::{}", test.name()), move || run(test, spec))
        })
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit();
}

/// Each test has a machine of its own, so a fault spoils no other, and a leak has one suspect.
fn run(test: &Test, spec: &str) -> Result<Completion, Failed> {
    let platform = Platform::new_sim(sim::Config::from_spec(spec)?)?;
    let mut setup = Setup::new(platform.open(0)?);
    setup.peer = Some(platform.open(1)?);
    setup.timeout *= 6;
    let outcome = test.run(&setup);

    let machine = platform.machine().ok_or("the platform is not virtual")?.clone();
    drop((setup, platform));
    let (left, reports) = (machine.counters(), machine.reports());
    match outcome.status {
        // Only the event page stays (E2).
        Status::Pass if (left.live_allocations, left.live_queues, reports.len()) != (1, 0, 0) => {
            Err(format!("afterwards: {left:?}, {reports:?}").into())
        }
        Status::Pass => Ok(Completion::Completed),
        Status::Skip => Ok(Completion::ignored_with(outcome.detail)),
        _ => Err(outcome.detail.into()),
    }
}
