//! Serves the machine to other programs, through seccomp user notification.
//!
//! A filter stops the program's calls that might concern the GPU. A thread here looks at each,
//! and either answers it or lets the host's kernel go on with it.

mod caller;
mod devices;
mod filter;
mod listener;
mod overlay;
mod paths;
mod remote;
mod server;
mod status;

use std::io::{self, PipeWriter};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use nix::errno::Errno;
use nix::sys::signal::Signal;

use super::kernel::Kernel;
use super::sync::thread_refused;
use listener::Listener;
use server::Server;

/// Why a program could not be started on a machine.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SpawnError {
    /// The host does not allow one process to answer the system calls of another.
    #[error("this system does not let a program be run on the virtual GPU: {0}")]
    Forbidden(String),
    /// The program itself did not start.
    #[error(transparent)]
    Program(io::Error),
    /// The host ran short of threads or descriptors.
    #[error("cannot serve the virtual GPU: {0}")]
    Host(#[from] io::Error),
}

/// Answers the system calls of a program and its descendants. See [`Machine::spawn`].
///
/// Dropping it kills the program. Descendants that outlive it can no longer open any file.
///
/// [`Machine::spawn`]: super::Machine::spawn
#[derive(Debug)]
#[must_use = "the program is killed when its supervisor is dropped"]
pub struct Supervisor {
    /// Closing it ends both threads.
    running: Option<PipeWriter>,
    threads: Vec<JoinHandle<()>>,
}

impl Supervisor {
    pub(super) fn spawn(
        kernel: Arc<Kernel>,
        mut command: Command,
    ) -> Result<(Child, Supervisor), SpawnError> {
        remote::check_permitted().map_err(SpawnError::Forbidden)?;
        // SAFETY: the closure makes one system call, and allocates nothing.
        unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)) };
        let (stopped, running) = io::pipe()?;
        let mut supervisor = Supervisor { running: Some(running), threads: Vec::new() };
        let (send_listener, listener) = mpsc::channel();
        let (send_child, child) = mpsc::channel();

        // The server starts first, since the filtered thread can do nothing without it.
        let (send_verdict, verdict) = mpsc::channel();
        let server_stopped = stopped.try_clone()?;
        supervisor.start("hcq-sim-server", move || {
            if let Ok(listener) = listener.recv() {
                Server::new(kernel, listener).run(&server_stopped);
            }
        })?;
        // A filter belongs to one thread and its offspring. The thread stays, because its end
        // is what sends the program its death signal.
        supervisor.start("hcq-sim-parent", move || {
            let installed = Listener::install().map(|listener| drop(send_listener.send(listener)));
            if send_verdict.send(installed).is_ok() && installed.is_ok() {
                let _ = send_child.send(command.spawn());
                drop(command);
                let _ = io::copy(&mut &stopped, &mut io::sink());
            }
        })?;
        verdict.recv().map_err(io::Error::other)?.map_err(explain_refusal)?;
        let child = child.recv().map_err(io::Error::other)?.map_err(SpawnError::Program)?;
        Ok((child, supervisor))
    }

    fn start(&mut self, name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let thread = thread::Builder::new().name(name.into()).spawn(work);
        self.threads.push(thread.map_err(|error| thread_refused(&error))?);
        Ok(())
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.running = None;
        for thread in self.threads.drain(..) {
            // A panic has been printed already.
            let _ = thread.join();
        }
    }
}

fn explain_refusal(errno: Errno) -> SpawnError {
    let cause = match errno {
        Errno::EBUSY => "another supervisor, such as an outer `hcq sim`, has this process",
        Errno::EINVAL | Errno::ENOSYS => "it needs Linux 5.19 or later on x86-64 or AArch64",
        _ => "a sandbox forbids it",
    };
    SpawnError::Forbidden(format!("seccomp user notification gives {errno:?}: {cause}"))
}
