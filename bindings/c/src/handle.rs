//! Handles. Every kind points to the same counted enum, so a call can tell when it has the wrong one.

use std::ffi::{c_char, c_void};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::checkpoint::Checkpoint;
use crate::device::Device;
use crate::kernel::Kernel;
use crate::list::List;
use crate::pointer::{non_null, output, text};
use crate::queue::Queue;
use crate::signal::Signal;
use crate::status::{Result, guard, hcq_status, invalid};

/// The opaque type that C sees for one kind of object.
pub(crate) trait Handle: Sized {
    type Target;
    const KIND: &str;
    fn wrap(target: Self::Target) -> Object;
    fn unwrap(object: &Object) -> Option<&Self::Target>;
}

macro_rules! objects {
    ($($variant:ident($target:ty) $module:ident::$handle:ident,)*) => {
        #[allow(clippy::large_enum_variant, reason = "each is made once, and then lives on the heap")]
        pub(crate) enum Object {
            $($variant($target),)*
        }

        impl Object {
            fn kind(&self) -> &str {
                match self {
                    $(Self::$variant(_) => stringify!($handle),)*
                }
            }
        }

        $(impl Handle for crate::$module::$handle {
            type Target = $target;
            const KIND: &str = stringify!($handle);

            fn wrap(target: $target) -> Object {
                Object::$variant(target)
            }

            fn unwrap(object: &Object) -> Option<&$target> {
                if let Object::$variant(target) = object { Some(target) } else { None }
            }
        })*
    };
}

objects! {
    Device(Device) device::hcq_device,
    Buffer(hcq::Buffer) buffer::hcq_buffer,
    Program(hcq::Program) kernel::hcq_program,
    Kernel(Kernel) kernel::hcq_kernel,
    List(Mutex<List>) list::hcq_list,
    Queue(Mutex<Queue>) queue::hcq_queue,
    Signal(Signal) signal::hcq_signal,
    Ticket(hcq::Ticket) signal::hcq_ticket,
    Timestamp(hcq::Timestamp) signal::hcq_timestamp,
    Checkpoint(Checkpoint) checkpoint::hcq_checkpoint,
}

/// Borrows what a handle refers to. It must be null, or a handle of any kind that is not released.
pub(crate) unsafe fn get<'a, H: Handle>(handle: *const H) -> Result<&'a H::Target> {
    // SAFETY: every handle comes from `new_handle`.
    let object = unsafe { non_null(handle, H::KIND)?.cast::<Object>().as_ref() };
    H::unwrap(object)
        .ok_or_else(|| invalid(format!("an {} was given for an {}", object.kind(), H::KIND)))
}

pub(crate) fn new_handle<H: Handle>(target: H::Target) -> *mut H {
    Arc::into_raw(Arc::new(H::wrap(target))).cast_mut().cast()
}

/// The body of a function whose one result is a handle. `out` must be null or writable.
pub(crate) unsafe fn create<H: Handle>(
    out: *mut *mut H,
    make: impl FnOnce() -> Result<H::Target>,
) -> hcq_status {
    guard(|| {
        // SAFETY: as the caller promises.
        unsafe { output(out) }?.write(new_handle(make()?));
        Ok(())
    })
}

/// A panic has been reported as HCQ_INTERNAL, so it need not fail later calls too.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Adds a reference to a handle of any kind. Null is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_retain(handle: *const c_void) {
    if !handle.is_null() {
        // SAFETY: every handle comes from `new_handle`.
        unsafe { Arc::increment_strong_count(handle.cast::<Object>()) };
    }
}

/// Ends a reference to a handle of any kind. Null is ignored. Ending a queue's last reference waits
/// up to its timeout for its work, and then cancels the rest.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_release(handle: *const c_void) {
    guard(|| {
        if !handle.is_null() {
            // SAFETY: every handle comes from `new_handle`, and the caller gives up this reference.
            unsafe { Arc::decrement_strong_count(handle.cast::<Object>()) };
        }
        Ok(())
    });
}

/// Names a buffer, a signal, or the last command of a list, in faults and timeouts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_set_label(handle: *const c_void, label: *const c_char) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    guard(|| unsafe {
        let label = text(label, "the label")?;
        match non_null(handle, "the handle")?.cast::<Object>().as_ref() {
            Object::Buffer(buffer) => buffer.set_label(label),
            Object::Signal(signal) => signal.set_label(label),
            Object::List(list) => lock(list).label(label)?,
            other => return Err(invalid(format!("an {} takes no label", other.kind()))),
        }
        Ok(())
    })
}
