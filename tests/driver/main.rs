//! The driver on virtual machines that are odd, short of something, or broken.
//!
//! A name that starts with `f` and a number is that row of the table in `docs/testing.md`.

mod arguments;
#[cfg(feature = "cli")]
mod benchmarks;
mod chips;
#[path = "../common/command.rs"]
mod command;
#[path = "../common/mod.rs"]
mod common;
mod discovery;
mod doctor;
mod drops;
mod failing_calls;
mod families;
mod faults;
mod first_run;
mod forks;
mod guard;
mod limits;
mod memory;
mod names;
mod printing;
mod queues;
mod reclaiming;
mod refusals;
mod unwinding;
mod visibility;

/// Runs the one test whose name starts so in a process of its own, and asserts that it passed.
/// Returns false in that process, where the test then goes on.
fn ran_alone(name: &str) -> bool {
    const ALONE: &str = "HCQ_TEST_ALONE";
    if std::env::var_os(ALONE).is_some() {
        return false;
    }
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    let output = command.arg(name).env(ALONE, "1").output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
    true
}
