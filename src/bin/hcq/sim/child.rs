//! The program as a child process: its signals, its end, and its descendants.
//!
//! `hcq sim` is two processes, because one that is killed cannot clean up. The caller's child only
//! passes signals on. Its own child serves the GPU and starts the program. Each adopts orphans, and
//! kills all its descendants when the other ends.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{self, SigHandler, SigSet, SigmaskHow, Signal};
use nix::unistd::{ForkResult, Pid, fork, getpid, getppid};

pub enum Ending {
    Exited(i32),
    Killed(i32),
}

/// Blocks the signals to pass on, in this thread and those to come, and adopts orphans.
pub fn take_over_signals(command: &mut Command) -> Result<SigSet, Errno> {
    use Signal::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
    let signals: SigSet =
        [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH]
            .into_iter()
            .collect();
    // SAFETY: no handler is installed. If the signal were ignored, the exit status would be lost.
    unsafe { signal::signal(SIGCHLD, SigHandler::SigDfl) }?;
    let original = signals.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // SAFETY: the closure makes one system call, and allocates nothing.
    unsafe { command.pre_exec(move || Ok(original.thread_set_mask()?)) };
    prctl::set_child_subreaper(true)?;
    Ok(signals)
}

/// Which of the two processes this is.
pub enum Role {
    Front { server: Pid },
    Server { front: Pid },
}

/// # Safety
/// The process has one thread.
pub unsafe fn split() -> Result<Role, Errno> {
    let front = getpid();
    // SAFETY: with one thread, the child inherits no lock that is held.
    if let ForkResult::Parent { child } = unsafe { fork() }? {
        return Ok(Role::Front { server: child });
    }
    prctl::set_child_subreaper(true)?;
    // It only has to wake `wait_for`, which then finds its parent gone.
    prctl::set_pdeathsig(Signal::SIGCHLD)?;
    Ok(Role::Server { front })
}

/// Gives a child that has ended, and how. nix's `waitpid` cannot name a real-time signal.
fn reap(flags: i32) -> Option<(Pid, Ending)> {
    let mut status = 0;
    // SAFETY: `status` is a valid place for the result.
    let pid = unsafe { libc::waitpid(-1, &mut status, flags) };
    let ending = match libc::WIFSIGNALED(status) {
        true => Ending::Killed(libc::WTERMSIG(status)),
        false => Ending::Exited(libc::WEXITSTATUS(status)),
    };
    (pid > 0).then_some((Pid::from_raw(pid), ending))
}

/// Passes signals on to a child until it ends. The server also stops waiting if its `front` ends, or
/// if it is woken and finds the child `is_hopeless`.
pub fn wait_for(
    program: Pid,
    signals: &SigSet,
    front: Option<Pid>,
    is_hopeless: impl Fn() -> bool,
) -> Ending {
    loop {
        while let Some((pid, ending)) = reap(libc::WNOHANG) {
            if pid == program {
                return ending;
            }
        }
        if front.is_some_and(|front| getppid() != front) || is_hopeless() {
            return Ending::Killed(libc::SIGKILL);
        }
        // SAFETY: the structure is all integers.
        let mut details: libc::siginfo_t = unsafe { std::mem::zeroed() };
        // SAFETY: both pointers are valid for the call.
        let number = unsafe { libc::sigwaitinfo(signals.as_ref(), &mut details) };
        // The terminal has sent its keys to the program too, but a hang-up perhaps not.
        let is_from_terminal = details.si_code == libc::SI_KERNEL && number != libc::SIGHUP;
        // SAFETY: the field is an integer, whichever kind of signal this is.
        let sender = Pid::from_raw(unsafe { details.si_pid() });
        // A signal to the whole group reaches both of our processes, and is passed on once.
        let has_it =
            is_from_terminal || front.is_some_and(|front| sender != front && sender != program);
        if let Ok(signal) = Signal::try_from(number)
            && signal != Signal::SIGCHLD
            && !has_it
        {
            // If it has just ended, the next round finds that.
            let _ = signal::kill(program, signal);
        }
    }
}

/// Without a supervisor they could not open a file. Each death hands us that one's children.
pub fn kill_descendants() {
    loop {
        let killed = children().filter(|child| signal::kill(*child, Signal::SIGKILL).is_ok());
        if killed.count() == 0 || reap(0).is_none() {
            return;
        }
    }
}

fn children() -> impl Iterator<Item = Pid> {
    let parent_line = format!("\nPPid:\t{}\n", std::process::id());
    fs::read_dir("/proc").into_iter().flatten().filter_map(move |entry| {
        let entry = entry.ok()?;
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        let status = fs::read(entry.path().join("status")).ok()?;
        String::from_utf8_lossy(&status).contains(&parent_line).then_some(pid)
    })
}

/// Shows the caller the signal that killed the program, without a second core dump.
pub fn die_of(signal: i32) -> ! {
    let _ = prctl::set_dumpable(false);
    // SAFETY: no handler is installed.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
    let _ = SigSet::all().thread_unblock();
    // SAFETY: raising a signal touches no memory.
    unsafe { libc::raise(signal) };
    std::process::exit(128 + signal)
}
