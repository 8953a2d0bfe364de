//! Faults and hangs, made on purpose. Each must end in an error that names it.

use std::time::Duration;

use super::context::{Context, Stop, Verdict, ensure};
use crate::code_object::loader::{Family, GFX12};
use crate::{Args, ComputeQueue, Error, Fault, Grid, Memory, Result, Signal, Vendor};

tests![
    bad_address_faults breaks "K29",
    trap_never_signals breaks "E12",
    endless_kernel_times_out breaks "no rule",
];

const SHORT_WAIT: Duration = Duration::from_millis(100);
/// Where the kernel cannot report a trap, the test lasts this long.
const TRAP_WAIT: Duration = Duration::from_millis(500);
/// Linux keeps the lowest pages of every process unmapped.
const NEVER_MAPPED: u64 = 0x1000;
const CUDA_ILLEGAL_ADDRESS: u32 = 700;
/// `CUDA_ERROR_ILLEGAL_INSTRUCTION` and `CUDA_ERROR_LAUNCH_FAILED`.
const CUDA_TRAPS: [u32; 2] = [715, 719];
/// The drivers that tell a process nothing of its page faults (E9).
const SILENT_ON_FAULTS: [&str; 2] = ["KFD 1.11", "KFD 1.12"];

/// Launches one work-item, followed by a signal.
///
/// # Safety
///
/// The kernel writes to no memory that is mapped.
unsafe fn launch(cx: &Context<'_>, name: &str, args: impl Args) -> Result<(ComputeQueue, Signal)> {
    // It will never be idle, so dropping it should not wait long.
    let mut queue = cx.gpu.compute_queue_with(cx.options().timeout(SHORT_WAIT))?;
    let (done, mut list) = (cx.gpu.signal(0)?, cx.gpu.compute_list());
    // SAFETY: as the caller promises.
    unsafe { list.exec(&cx.kernel(name)?, Grid::linear(1, 1), args) }?;
    list.signal(&done, 1)?;
    queue.submit(&mut list)?;
    Ok((queue, done))
}

fn unexpected(result: Result<()>) -> Stop {
    Stop::Fail(match result {
        Ok(()) => "the signal after the kernel arrived".into(),
        Err(error @ Error::Unsupported(_)) => return error.into(),
        Err(error) => format!("the wrong error came: {error}"),
    })
}

fn bad_address_faults(cx: &Context<'_>) -> Verdict {
    let driver = &cx.gpu.info().driver;
    if SILENT_ON_FAULTS.contains(&driver.as_str()) {
        return Err(Stop::Skip(format!("with {driver}, a page fault shows only in dmesg")));
    }
    cx.gpu.check()?;
    let buffer = cx.gpu.alloc(2 << 20, Memory::Device)?;
    // On AMD a buffer this large is followed by a page that is never mapped. CUDA leaves no gap.
    let is_guarded = cx.gpu.info().vendor == Vendor::Amd;
    let address = if is_guarded { buffer.address() + buffer.len() as u64 } else { NEVER_MAPPED };
    // SAFETY: nothing is mapped there.
    let launched = unsafe { launch(cx, "add_one", (address, address)) };
    // The fault may come before the submission has returned.
    match launched.and_then(|(_queue, done)| done.wait(1, cx.timeout)) {
        // The signal can overtake the interrupt that reports the fault.
        Ok(()) => expect_fault_at(address, cx.gpu.signal(0)?.wait(1, cx.timeout)),
        other => expect_fault_at(address, other),
    }?;
    ensure(matches!(cx.gpu.check(), Err(Error::Fault { .. })), || "the fault did not stick".into())
}

fn expect_fault_at(address: u64, result: Result<()>) -> Verdict {
    match result {
        Err(Error::Fault { fault: Fault::Memory { page, .. }, .. }) if page == address => Ok(()),
        Err(Error::Fault { fault: Fault::Cuda { code: CUDA_ILLEGAL_ADDRESS, .. }, .. }) => Ok(()),
        other => Err(unexpected(other)),
    }
}

fn is_trap(fault: &Fault) -> bool {
    match fault {
        Fault::Cuda { code, .. } => CUDA_TRAPS.contains(code),
        other => matches!(other, Fault::Trap { .. }),
    }
}

fn trap_never_signals(cx: &Context<'_>) -> Verdict {
    if Family::of_processor(&cx.gpu.info().target) == Some(&GFX12) {
        // There is nothing to see, then (N12).
        return Err(Stop::Skip("on RDNA4 Linux steps over a trap, and the kernel runs on".into()));
    }
    // An earlier fault must not pass for this one.
    cx.gpu.check()?;
    // SAFETY: it touches no memory.
    let launched = unsafe { launch(cx, "trap", ()) };
    match launched.and_then(|(_queue, done)| done.wait(1, TRAP_WAIT)) {
        Err(Error::Fault { fault, .. }) if is_trap(&fault) => cx.note("reported as a trap".into()),
        Err(Error::Timeout(_)) => cx.note("a timeout: no report of the trap came".into()),
        other => return Err(unexpected(other)),
    }
    Ok(())
}

fn endless_kernel_times_out(cx: &Context<'_>) -> Verdict {
    let word = cx.buffer(Memory::Host, &[0u32])?;
    // SAFETY: it only reads the word.
    let (queue, done) = unsafe { launch(cx, "spin", (&word,)) }?;
    let timeout = match done.wait(1, SHORT_WAIT) {
        Err(Error::Timeout(timeout)) => timeout,
        other => return Err(unexpected(other)),
    };
    ensure(!timeout.queues.is_empty(), || format!("the timeout shows no queue: {timeout}"))?;
    if cx.gpu.info().vendor != Vendor::Amd {
        word.write(0, &[1u32])?;
        cx.note("its work cannot be cancelled, so it was let go".into());
        return Ok(done.wait(1, cx.timeout)?);
    }
    let shown = timeout.queues.iter().any(|queue| !queue.packets.is_empty());
    ensure(shown, || format!("the timeout shows no packets: {timeout}"))?;
    drop(queue);
    match cx.compute(cx.gpu.compute_list()) {
        Ok(()) => cx.note("its queue was removed, and the GPU went on".into()),
        Err(Error::Fault { fault: Fault::Reset { .. }, .. }) => {
            cx.note("removing its queue reset the GPU".into());
        }
        other => return Err(unexpected(other)),
    }
    Ok(())
}
