//! The conformance suite on each profile of the virtual machine, and shuffled by a few seeds.

use hcq::conformance::{self, Setup, Status, Test};
use hcq::sim;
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
const OTHER_CHIPS: [(&str, &str); 12] = [
    ("gfx1101", "chip=gfx1101"),
    ("gfx1102", "chip=gfx1102"),
    ("gfx1103", "chip=gfx1103,kernel=6.1"),
    ("gfx1150", "chip=gfx1150"),
    ("gfx1151", "chip=gfx1151,kernel=6.12"),
    ("gfx1152", "chip=gfx1152"),
    ("gfx1201", "chip=gfx1201,shuffle=4"),
    ("gfx942", "chip=gfx942,shuffle=5"),
    ("gfx90a", "chip=gfx90a,kernel=6.1"),
    ("gfx1030", "chip=gfx1030"),
    ("gfx1036", "chip=gfx1036"),
    ("mixed", "chip=gfx1200+gfx1100"),
];

/// The profile that runs as with `HCQ_AMD=plain`.
const PLAIN: (&str, &str) = ("plain", "shuffle=6");

/// The tests in which one GPU reaches another's VRAM.
const PEER_ACCESS: [&str; 4] =
    ["cross_device_copy_bandwidth", "peer_copy", "peer_copy_to_kernel", "peer_kernel"];

/// The tests that need a compute queue.
const COMPUTE: &str = "
    run_1000_times_one_submit run_1000_times run_to_3 wait_signal run_normal signal run_signal
    interleave_compute_and_copy timestamps_in_order hidden_arguments three_dimensional_grid
    group_shared_memory scratch_grows alternating_kernels independent_launches patch_grid
    patch_arguments patch_in_flight patch_long_list_in_flight record_again_in_flight
    compute_ring_wraps compute_list_longer_than_ring two_compute_queues drop_in_flight
    load_while_waiting chain_of_4_queues_in_reverse chain_of_32_queues_in_reverse
    wait_behind_long_kernel host_to_compute copy_to_compute compute_to_host compute_to_copy
    compute_to_compute peer_copy_to_kernel peer_kernel registers_persist_for_each_queue
    preempted_chain_resumes bad_address_faults trap_never_signals endless_kernel_times_out
    compute_copy_any_alignment transfers_among_launches patch_one_argument packed_arguments
    kernel_facts";

/// The tests that must be skipped on a machine; no other may be.
fn skips(spec: &str) -> Vec<&'static str> {
    let mut names = vec!["copy_past_4_gib"];
    if spec.split(',').any(|setting| setting == "kernel=6.1") {
        names.push("bad_address_faults");
    }
    if spec.starts_with("chip=gfx9") || spec.starts_with("chip=gfx10") {
        names.extend(COMPUTE.split_whitespace());
    }
    // It has one engine, with two queues.
    if spec == "chip=gfx1036" {
        names.extend([
            "copy_engines_overlap",
            "free_while_waiting",
            "create_queues_while_waiting",
            "copy_to_copy",
        ]);
    }
    if spec.starts_with("chip=gfx12") {
        names.push("trap_never_signals");
    }
    if spec.contains("gfx1103") || spec.contains("gfx115") {
        names.push("copy_engines_overlap");
    }
    // Later kernels serve an APU's device memory from the host's, which a peer can reach.
    if spec.contains("small-bar") || spec == "chip=gfx1103,kernel=6.1" {
        names.extend(PEER_ACCESS);
    }
    names
}

fn main() {
    let trials =
        PROFILES.into_iter().chain(OTHER_CHIPS).chain([PLAIN]).flat_map(|(profile, spec)| {
            conformance::tests().map(move |test| {
                Trial::ignorable_test(format!("{profile}::{}", test.name()), move || {
                    run(test, spec)
                })
            })
        });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit();
}

/// Each test has a machine of its own, so a fault spoils no other, and a leak has one suspect.
fn run(test: &Test, spec: &str) -> Result<Completion, Failed> {
    let switches = if spec == PLAIN.1 { "plain" } else { "" };
    let platform = hcq::internal::sim_with_switches(sim::Config::from_spec(spec)?, switches)?;
    let mut setup = Setup::new(platform.open(0)?);
    setup.peer = Some(platform.open(1)?);
    setup.timeout *= 6;
    let outcome = test.run(&setup);

    let machine = platform.machine().ok_or("the platform is not virtual")?.clone();
    drop((setup, platform));
    let (left, mut reports) = (machine.counters(), machine.reports());
    // Those that the switches ask for.
    reports.retain(|report| switches.is_empty() || !["K17", "P25"].contains(&report.rule));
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
