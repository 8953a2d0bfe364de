//! How a failure reaches C: as a number, and as the thread's last message.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use hcq::ErrorKind;

/// How a call ended. Later versions may add values.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum hcq_status {
    /// It succeeded.
    HCQ_OK = 0,
    /// An argument was refused.
    HCQ_INVALID = 1,
    /// The device cannot be opened.
    HCQ_UNAVAILABLE = 2,
    /// The device cannot do that.
    HCQ_UNSUPPORTED = 3,
    /// There is too little device or host memory.
    HCQ_OUT_OF_MEMORY = 4,
    /// A program has no kernel or variable of that name.
    HCQ_NOT_FOUND = 5,
    /// The device has no more hardware queues.
    HCQ_OUT_OF_QUEUES = 6,
    /// Linux or CUDA refused a call.
    HCQ_SYSTEM = 7,
    /// A file could not be read.
    HCQ_READ = 8,
    /// A deadline passed. Nothing was freed, and you can wait again.
    HCQ_TIMEOUT = 9,
    /// The device has stopped, for the rest of the process.
    HCQ_FAULT = 10,
    /// A submission was cut short, and its queue takes no more.
    HCQ_QUEUE_FAILED = 11,
    /// The handle belongs to the process that forked this one.
    HCQ_FORKED = 12,
    /// A code object was refused.
    HCQ_CODE_OBJECT = 13,
    /// A checkpoint was refused.
    HCQ_CHECKPOINT = 14,
    /// Under HCQ_GUARD=1, something wrote outside a buffer.
    HCQ_OVERRUN = 15,
    /// hcq has a bug. Please report it, with the message.
    HCQ_INTERNAL = 16,
}

pub(crate) struct Failure {
    status: hcq_status,
    pub message: String,
}

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

impl From<hcq::Error> for Failure {
    fn from(error: hcq::Error) -> Self {
        use hcq_status::*;
        let status = match error.kind() {
            ErrorKind::Invalid => HCQ_INVALID,
            ErrorKind::Unavailable => HCQ_UNAVAILABLE,
            ErrorKind::Unsupported => HCQ_UNSUPPORTED,
            ErrorKind::OutOfMemory => HCQ_OUT_OF_MEMORY,
            ErrorKind::NotFound => HCQ_NOT_FOUND,
            ErrorKind::OutOfQueues => HCQ_OUT_OF_QUEUES,
            ErrorKind::System => HCQ_SYSTEM,
            ErrorKind::Read => HCQ_READ,
            ErrorKind::Timeout => HCQ_TIMEOUT,
            ErrorKind::Fault => HCQ_FAULT,
            ErrorKind::QueueFailed => HCQ_QUEUE_FAILED,
            ErrorKind::Forked => HCQ_FORKED,
            ErrorKind::CodeObject => HCQ_CODE_OBJECT,
            ErrorKind::Checkpoint => HCQ_CHECKPOINT,
            ErrorKind::Overrun => HCQ_OVERRUN,
            _ => HCQ_INTERNAL,
        };
        Self { status, message: error.to_string() }
    }
}

pub(crate) fn invalid(message: impl Into<String>) -> Failure {
    Failure { status: hcq_status::HCQ_INVALID, message: message.into() }
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Runs the body of an exported function. No panic gets past it.
pub(crate) fn guard(body: impl FnOnce() -> Result) -> hcq_status {
    let failure = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return hcq_status::HCQ_OK,
        Ok(Err(failure)) => failure,
        Err(panic) => {
            let formatted = panic.downcast_ref::<String>().map(String::as_str);
            let text = formatted.or(panic.downcast_ref().copied()).unwrap_or_default();
            Failure { status: hcq_status::HCQ_INTERNAL, message: format!("hcq panicked: {text}") }
        }
    };
    // A thread that is ending may have lost its variables already.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_string(&failure.message)));
    failure.status
}

/// A zero within the text would end it early, so it is spelled `\0`.
pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// The message of this thread's last failed call, or "". It lasts until the thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn hcq_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}
