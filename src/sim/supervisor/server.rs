//! The loop that takes each stopped call to its handler.

use std::io::PipeReader;
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use libc::seccomp_notif;
use nix::errno::Errno;

use super::caller::Caller;
use super::devices::Devices;
use super::filter::{self, DeviceCall, SystemCall};
use super::listener::{Arrival, Listener, Reply};
use super::overlay::Overlay;
use crate::sim::kernel::{Kernel, may_sleep};
use crate::sim::memory::Client;
use crate::sim::monitor::Report;
use crate::sim::sync::thread_refused;

/// How long the queues of a process can outlive it.
const SWEEP_PERIOD: Duration = Duration::from_millis(50);

pub struct Server {
    kernel: Arc<Kernel>,
    listener: Listener,
    devices: Devices,
    stopping: AtomicBool,
}

impl Server {
    pub fn new(kernel: Arc<Kernel>, listener: Listener) -> Self {
        Self { devices: Devices::new(kernel.clone()), kernel, listener, stopping: false.into() }
    }

    /// Serves until the other end of `stop` is closed.
    pub fn run(&self, stop: &PipeReader) {
        thread::scope(|scope| {
            // The scope waits for the sleepers, after a panic too.
            let _stopping = SetOnDrop(&self.stopping);
            let mut swept = Instant::now();
            loop {
                match self.listener.receive(stop.as_fd(), SWEEP_PERIOD) {
                    Arrival::Call(call) if sleeps(&call) => {
                        let sleeper = thread::Builder::new().name("hcq-sim-sleeper".into());
                        if let Err(error) = sleeper.spawn_scoped(scope, move || self.answer(&call))
                        {
                            self.kernel
                                .monitor
                                .report(Report::error("E6", thread_refused(&error).to_string()));
                            self.listener.reply(call.id, Err(Errno::ENOMEM));
                        }
                    }
                    Arrival::Call(call) => self.answer(&call),
                    Arrival::Nothing => {}
                    Arrival::End => break,
                }
                if swept.elapsed() >= SWEEP_PERIOD {
                    self.devices.sweep();
                    swept = Instant::now();
                }
            }
        });
    }

    /// A panic, which has been printed, fails the call. Its caller would otherwise wait for ever.
    fn answer(&self, call: &seccomp_notif) {
        let reply = catch_unwind(AssertUnwindSafe(|| self.handle(call)));
        self.listener.reply(call.id, reply.unwrap_or(Err(Errno::EIO)));
    }

    fn handle(&self, call: &seccomp_notif) -> Result<Reply, Errno> {
        let caller = &Caller { listener: &self.listener, id: call.id, thread: call.pid };
        let interrupted = || self.stopping.load(Ordering::SeqCst) || caller.is_interrupted();
        match filter::decode(&call.data) {
            Some(SystemCall::File(name, call)) => {
                let (files, devices) = (&self.kernel.files, &self.devices);
                Overlay { files, devices, caller }.serve(name, call)
            }
            Some(SystemCall::Device(fd, call)) => {
                self.devices.serve(caller, fd, call, &interrupted)
            }
            Some(SystemCall::ChildAction(action)) => {
                // A bad address is for the host to refuse.
                let _ = add_restart(caller, action);
                Ok(Reply::Continue)
            }
            None => Ok(Reply::Continue),
        }
    }
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::SeqCst);
    }
}

/// Until it is received, a stopped `stat` or `open` can be interrupted, which no program expects.
/// dash catches SIGCHLD without `SA_RESTART`, and would take a file for missing.
fn add_restart(caller: &Caller<'_>, action: u64) -> Result<(), Errno> {
    let memory: &dyn Client = &caller.memory()?;
    let [handler, flags] = memory.get::<[usize; 2]>(action)?;
    if [libc::SIG_DFL, libc::SIG_IGN].contains(&handler) {
        return Ok(());
    }
    memory.put(action, bytemuck::bytes_of(&[handler, flags | libc::SA_RESTART as usize]))
}

fn sleeps(call: &seccomp_notif) -> bool {
    matches!(
        filter::decode(&call.data),
        Some(SystemCall::Device(_, DeviceCall::Ioctl { request, .. })) if may_sleep(request)
    )
}
