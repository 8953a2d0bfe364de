//! Threads and panics: locks that ignore poisoning, so that one panic does not spread through
//! drops, and the guard around a caller's code.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn wait_while<'a, T>(
    changed: &Condvar,
    guard: MutexGuard<'a, T>,
    condition: impl FnMut(&mut T) -> bool,
) -> MutexGuard<'a, T> {
    changed.wait_while(guard, condition).unwrap_or_else(PoisonError::into_inner)
}

/// Names the likely limits behind the host's refusal to start a thread.
pub fn thread_refused(error: &io::Error) -> io::Error {
    let message = format!(
        "the virtual GPU cannot start a thread: the host's limit on processes (ulimit -u, or a \
         cgroup's pids.max) or on address space (ulimit -v) is reached: {error}"
    );
    io::Error::new(error.kind(), message)
}

/// Runs a caller's code, such as a callback or a `tracing` subscriber. Its panic, which has been
/// printed, must not unwind through a call that has half taken effect.
pub fn contain<T>(callback: impl FnOnce() -> T) -> Option<T> {
    // Dropping the payload could panic again.
    catch_unwind(AssertUnwindSafe(callback)).map_err(std::mem::forget).ok()
}
