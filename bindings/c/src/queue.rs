//! Hardware queues, which run lists.

use std::ffi::c_void;
use std::sync::Mutex;
use std::time::Duration;

use hcq::{ComputeQueue, CopyQueue, Priority, QueueOptions};

use crate::buffer::hcq_buffer;
use crate::device::hcq_device;
use crate::handle::{create, get, lock, new_handle};
use crate::list::patch::hcq_patch;
use crate::list::{
    Commands, HCQ_ENGINE_COMPUTE, HCQ_ENGINE_COPY, hcq_engine, hcq_list, unknown_engine,
};
use crate::pointer::{element, slice, structure};
use crate::signal::{hcq_ticket, tickets};
use crate::status::{guard, hcq_status, invalid};

/// Runs lists in the order of their submission. Queues run side by side, and only signals and tickets
/// order them. A queue is costly to make.
pub struct hcq_queue;

pub(crate) enum Queue {
    Compute(ComputeQueue),
    Copy(CopyQueue),
}

macro_rules! on_either_engine {
    ($handle:expr, $name:ident => $body:expr) => {
        match &mut *lock(get($handle)?) {
            Queue::Compute($name) => $body,
            Queue::Copy($name) => $body,
        }
    };
}

/// How to make a queue. A zero asks for the default.
#[repr(C)]
pub struct hcq_queue_options {
    size: usize,
    /// A power of two from 4 KiB to 1 GiB; by default 1 MiB.
    ring_bytes: usize,
    /// How long a submission waits for room, and a release for unfinished work; by default 10 s.
    timeout_ns: u64,
    /// Above 0 to go before other queues, and below 0 to go after them.
    priority: i32,
    /// The one copy engine to use, if `has_copy_engine`.
    copy_engine: u32,
    has_copy_engine: bool,
}

/// What goes with one submission of a list.
#[repr(C)]
pub struct hcq_submission {
    size: usize,
    /// Applied to the list first, in order and for good. If one is refused, those before it stay
    /// applied, and nothing is submitted.
    patches: *const hcq_patch,
    patch_count: usize,
    /// The list starts once these are reached.
    waits: *const *mut hcq_ticket,
    wait_count: usize,
    /// Tickets of hcq_signal_at(), which are reached when the list has finished.
    signals: *const *mut hcq_ticket,
    signal_count: usize,
}

impl hcq_queue_options {
    fn read(&self) -> QueueOptions {
        let mut options = QueueOptions::default().priority(match self.priority {
            ..0 => Priority::Low,
            0 => Priority::Normal,
            1.. => Priority::High,
        });
        if self.ring_bytes != 0 {
            options = options.ring_bytes(self.ring_bytes);
        }
        if self.timeout_ns != 0 {
            options = options.timeout(Duration::from_nanos(self.timeout_ns));
        }
        if self.has_copy_engine { options.engine(self.copy_engine) } else { options }
    }
}

/// Makes a queue. `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_queue_create(
    device: *const hcq_device,
    engine: hcq_engine,
    options: *const hcq_queue_options,
    queue: *mut *mut hcq_queue,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    unsafe {
        create(queue, || {
            let options = match options.is_null() {
                true => QueueOptions::default(),
                false => structure(options, "the hcq_queue_options")?.read(),
            };
            Ok(Mutex::new(match engine {
                HCQ_ENGINE_COMPUTE => Queue::Compute(get(device)?.gpu.compute_queue_with(options)?),
                HCQ_ENGINE_COPY => Queue::Copy(get(device)?.gpu.copy_queue_with(options)?),
                _ => return Err(unknown_engine(engine)),
            }))
        })
    }
}

/// Patches a list and hands it to a queue, without waiting for it to run. `ticket` gets the moment at
/// which it has finished. `submission` and `ticket` may each be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_queue_submit(
    queue: *mut hcq_queue,
    list: *mut hcq_list,
    submission: *const hcq_submission,
    ticket: *mut *mut hcq_ticket,
) -> hcq_status {
    fn submit<K>(
        queue: &mut hcq::Queue<K>,
        list: &mut hcq::List<K>,
        [waits, signals]: &[Vec<hcq::Ticket>; 2],
        wants_ticket: bool,
    ) -> hcq::Result<Option<hcq::Ticket>> {
        if waits.is_empty() && signals.is_empty() && !wants_ticket {
            return queue.submit(list).map(|()| None);
        }
        Ok(Some(queue.submit_with(list, waits, signals)?).filter(|_| wants_ticket))
    }

    // SAFETY: the pointers are as hcq.h asks, and the caller vouches for the patched launches.
    guard(|| unsafe {
        let (mut queue, mut list) = (lock(get(queue)?), lock(get(list)?));
        let mut order = [Vec::new(), Vec::new()];
        if !submission.is_null() {
            let given = structure(submission, "the hcq_submission")?;
            order = [
                tickets(given.waits, given.wait_count)?,
                tickets(given.signals, given.signal_count)?,
            ];
            for index in 0..given.patch_count {
                let patch = element(given.patches, index, "the hcq_patch");
                patch.and_then(|patch| patch.apply(&mut list)).map_err(|mut failure| {
                    failure.message.insert_str(0, &format!("patch {index}: "));
                    failure
                })?;
            }
        }
        let wants_ticket = !ticket.is_null();
        let finished = match (&mut *queue, &mut list.commands) {
            (Queue::Compute(queue), Commands::Compute(list)) => {
                submit(queue, list, &order, wants_ticket)
            }
            (Queue::Copy(queue), Commands::Copy(list)) => submit(queue, list, &order, wants_ticket),
            _ => return Err(invalid("the list and the queue are of different engines")),
        };
        if let Some(finished) = finished? {
            ticket.write(new_handle(finished));
        }
        Ok(())
    })
}

/// Writes to a buffer after the work that a queue has, and before any that it is given later. It
/// returns once it has taken the data, without waiting for the queue.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_queue_write(
    queue: *mut hcq_queue,
    buffer: *const hcq_buffer,
    offset: usize,
    data: *const c_void,
    bytes: usize,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    guard(|| unsafe {
        let data = slice(data.cast::<u8>(), bytes, "the data")?;
        Ok(on_either_engine!(queue, queue => queue.write(get(buffer)?, offset, data))?)
    })
}

/// Waits until all that a queue was given has finished. A timeout of 0 only asks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_queue_synchronize(
    queue: *mut hcq_queue,
    timeout_ns: u64,
) -> hcq_status {
    let timeout = Duration::from_nanos(timeout_ns);
    // SAFETY: the pointer is as hcq.h asks.
    guard(|| unsafe { Ok(on_either_engine!(queue, queue => queue.synchronize(timeout))?) })
}

/// Holds back a queue's later work until a cudaStream_t of the same GPU has finished what it has now.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_queue_wait_for_stream(
    queue: *mut hcq_queue,
    stream: *mut c_void,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    guard(|| unsafe { Ok(on_either_engine!(queue, queue => queue.wait_for_stream(stream))?) })
}

/// Holds back a cudaStream_t's later work until a queue has finished what it has now. hcq does not see
/// that work, so keep the buffers that it uses until it is done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_queue_make_stream_wait(
    queue: *mut hcq_queue,
    stream: *mut c_void,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    guard(|| unsafe { Ok(on_either_engine!(queue, queue => queue.make_stream_wait(stream))?) })
}
