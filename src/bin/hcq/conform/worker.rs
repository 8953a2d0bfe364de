//! The child process that runs the tests, and sends a line of JSON for each.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use hcq::conformance::{Setup, Status, Test};
use hcq::profile::{Profile, Profiler};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::unistd::{getpid, getppid};
use serde::{Deserialize, Serialize};

use super::Options;
use super::results::Record;
use crate::output::{self, Failure};

/// A test may take this many times as long as one wait.
const WAITS_PER_TEST: u32 = 6;
/// A process that is stuck in the kernel cannot be killed, and must not stop the report.
const TIME_TO_EXIT: Duration = Duration::from_secs(5);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

/// What the child sends for each test.
#[derive(Serialize, Deserialize)]
pub struct Message {
    pub record: Record,
    pub hung_or_faulted: bool,
    pub profile: Option<Profile>,
}

/// The child's side. It stops after the first failure, or test that leaves the device unusable.
pub fn serve<'a>(
    tests: impl Iterator<Item = &'a Test>,
    setup: &Setup,
    profiles: bool,
) -> Result<(), Failure> {
    for test in tests {
        let devices = [&setup.device].into_iter().chain(&setup.peer);
        let profiler = profiles.then(|| Profiler::start(devices)).transpose()?;
        let start = Instant::now();
        let outcome = test.run(setup);
        let (name, seconds) = (test.name().into(), start.elapsed().as_secs_f64());
        let profile = profiler.map(Profiler::finish);
        let (status, hung_or_faulted) = (outcome.status, outcome.hung_or_faulted);
        let record = Record { name, status, detail: outcome.detail, seconds };
        let line = serde_json::to_string(&Message { record, hung_or_faulted, profile });
        let sent = line.map_err(io::Error::from).and_then(|line| writeln!(io::stdout(), "{line}"));
        if sent.is_err() || status == Status::Fail {
            return Err(Failure::Reported);
        }
        if test.stops_the_device(setup) {
            break;
        }
    }
    Ok(())
}

/// The parent's side.
pub struct Worker {
    child: Child,
    messages: Receiver<Message>,
    goes_on: bool,
}

impl Worker {
    pub fn start(options: &Options, setup: &Setup, first: usize) -> Result<Self, Failure> {
        let failed =
            |error| Failure::Error(format!("cannot start a process for the tests: {error}"));
        let mut command = Command::new(std::env::current_exe().map_err(failed)?);
        command
            .args(["conform", "--device", &setup.device.info().name])
            .args(["--worker", &first.to_string()])
            .args(["--timeout", &setup.timeout.as_secs_f64().to_string()])
            .args(setup.peer.iter().flat_map(|peer| ["--peer", &peer.info().name]))
            .args(setup.large.then_some("--large"))
            .args(setup.destructive.then_some("--destructive"))
            .args(options.exact.then_some("--exact"))
            .args(setup.stress.map(|time| format!("--stress={}", time.as_secs_f64())))
            .arg(format!("--seed={}", setup.seed))
            // The child sends its profile through the pipe, and never opens this file.
            .args(options.profile.is_wanted().then_some("--profile=unused"))
            .args(&options.filter);
        let parent = getpid();
        // However this process ends, the child must not go on using the GPU. The second call covers
        // an end that came before the first.
        let follow_parent = move || {
            set_pdeathsig(Signal::SIGKILL)?;
            if getppid() == parent { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
        };
        // SAFETY: the closure only makes system calls, which is allowed between `fork` and `exec`.
        unsafe { command.pre_exec(follow_parent) };
        let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().map_err(failed)?;
        let (sender, messages) = mpsc::channel();
        let mut worker = Self { child, messages, goes_on: true };
        if let Some(pipe) = worker.child.stdout.take() {
            let forward = move || {
                let lines = BufReader::new(pipe).lines().map_while(Result::ok);
                let mut sent = lines.filter_map(|line| serde_json::from_str(&line).ok());
                let _ = sent.try_for_each(|message| sender.send(message));
            };
            std::thread::Builder::new().spawn(forward).map_err(failed)?;
        }
        Ok(worker)
    }

    /// Whether the child has gone on to the next test.
    pub fn goes_on(&self) -> bool {
        self.goes_on
    }

    /// The result of `test`, which the child is running. A child that dies or falls silent counts
    /// as a hang, since nothing is known about the state in which it left the GPU.
    pub fn next_result(&mut self, test: &Test, setup: &Setup) -> Message {
        let start = Instant::now();
        let deadline = setup.timeout * WAITS_PER_TEST + setup.stress.unwrap_or_default();
        let detail = loop {
            let elapsed = start.elapsed();
            let of = setup.stress.map(|time| format!(" of {time:?}, seed {}", setup.seed));
            let (name, seconds) = (test.name(), elapsed.as_secs());
            output::progress(format_args!("running {name}: {seconds}s{}", of.unwrap_or_default()));
            let left = deadline.saturating_sub(elapsed);
            match self.messages.recv_timeout(left.min(PROGRESS_INTERVAL)) {
                Ok(message) => {
                    self.goes_on =
                        message.record.status != Status::Fail && !test.stops_the_device(setup);
                    return message;
                }
                Err(RecvTimeoutError::Timeout) if left > PROGRESS_INTERVAL => {}
                Err(RecvTimeoutError::Timeout) => {
                    let _ = self.child.kill();
                    break format!("it passed its deadline of {deadline:?}, and was killed");
                }
                Err(RecvTimeoutError::Disconnected) => match self.exit_status() {
                    Some(status) => break format!("its process ended without a result ({status})"),
                    None => break "its process is stuck".into(),
                },
            }
        };
        self.goes_on = false;
        let seconds = start.elapsed().as_secs_f64();
        let record = Record { name: test.name().into(), status: Status::Fail, detail, seconds };
        Message { record, hung_or_faulted: true, profile: None }
    }

    fn exit_status(&mut self) -> Option<ExitStatus> {
        let start = Instant::now();
        loop {
            match self.child.try_wait() {
                Ok(None) if start.elapsed() < TIME_TO_EXIT => {
                    std::thread::sleep(Duration::from_millis(1))
                }
                ended => return ended.ok().flatten(),
            }
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if self.exit_status().is_none() {
            let _ = self.child.kill();
            self.exit_status();
        }
    }
}
