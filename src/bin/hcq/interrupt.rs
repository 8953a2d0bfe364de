//! Lets a command print what it has found before Ctrl-C or SIGTERM ends it.
//!
//! The work is not asked to stop, since it may be stuck in a driver. It runs on a thread of its own,
//! and ends with the process.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::Builder;

use nix::sys::signal::{SigSet, Signal, raise};

use crate::output::{self, Failure};

pub struct Interrupt {
    /// A signal, or `None` when the work has ended.
    events: (Sender<Option<Signal>>, Receiver<Option<Signal>>),
}

/// Tells of the work's end when it is dropped, so also after a panic.
struct Ending(Sender<Option<Signal>>);

impl Drop for Ending {
    fn drop(&mut self) {
        let _ = self.0.send(None);
    }
}

impl Interrupt {
    /// Call this before a GPU is opened: a thread that is already running would take the signal.
    pub fn catch() -> Result<Self, Failure> {
        let signals = Signal::SIGINT | Signal::SIGTERM;
        let events = mpsc::channel();
        let sender = events.0.clone();
        let watch = move || {
            let Ok(signal) = signals.wait() else { return };
            if sender.send(Some(signal)).is_err() {
                die(signal);
            }
            // A second signal ends the process at once.
            let _ = signals.thread_unblock();
            loop {
                std::thread::park();
            }
        };
        signals.thread_block().map_err(no_thread)?;
        Builder::new().spawn(watch).map_err(no_thread)?;
        Ok(Self { events })
    }

    /// Gives the result of `work`. If a signal comes first, `report` is given a sentence that says
    /// so, and the process then dies of that signal, as a shell expects.
    pub fn during<T: Send>(
        self,
        work: impl FnOnce() -> T + Send,
        report: impl FnOnce(String) -> Result<(), Failure>,
    ) -> Result<T, Failure> {
        let (sender, events) = self.events;
        std::thread::scope(|scope| {
            let work = move || {
                let _ending = Ending(sender);
                work()
            };
            let worker = Builder::new().spawn_scoped(scope, work).map_err(no_thread)?;
            if let Ok(Some(signal)) = events.recv() {
                output::end_progress();
                if let Err(Failure::Error(error)) = report(format!("interrupted by {signal}")) {
                    output::error(error);
                }
                die(signal);
            }
            Ok(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    }
}

fn die(signal: Signal) -> ! {
    let _ = SigSet::from(signal).thread_unblock().and_then(|()| raise(signal));
    // The signal is ignored, as SIGINT is in a script's background job.
    // SAFETY: it ends the process without running the exit handlers of a driver that may be stuck.
    unsafe { libc::_exit(128 + signal as i32) }
}

fn no_thread(error: impl ToString) -> Failure {
    Failure::Error(format!("cannot start a thread: {}", error.to_string()))
}
