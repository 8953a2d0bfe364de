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

/// The tests in which one GPU reaches another's VRAM.
const PEER_ACCESS: [&str; 4] =
    ["cross_device_copy_bandwidth", "peer_copy", "peer_copy_to_kernel", "peer_kernel"];

/// The tests that must be skipped on a machine; no other may be.
fn skips(spec: &str) -> Vec<&'static str> {
    let mut names = vec!["copy_past_4_gib"];
    if spec.split(',').any(|setting| setting == "kernel=6.1") {
        names.push("bad_address_faults");
    }
    // Later kernels serve an APU's device memory from the host's, which a peer can reach.
    if spec.contains("small-bar") || spec == "chip=gfx1103,kernel=6.1" {
        names.extend(PEER_ACCESS);
    }
    names
}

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
    let wanted = if skips(spec).contains(&test.name()) { Status::Skip } else { Status::Pass };
    if outcome.status != wanted {
        return Err(format!("{:?}, not {wanted:?}: {}", outcome.status, outcome.detail).into());
    }
    // Only the event page stays (E2).
    if (left.live_allocations, left.live_queues, reports.len()) != (1, 0, 0) {
        return Err(format!("afterwards: {left:?}, {reports:?}").into());
    }
    Ok(match wanted {
        Status::Skip => Completion::ignored_with(outcome.detail),
        _ => Completion::Completed,
    })
}
