//! The small pieces of work that the doctor tries. Each says what it found.

use std::time::Duration;

use crate::probe::kernels;
use crate::{
    Buffer, ComputeList, Device, Error, Grid, Kernel, List, Memory, Queue, QueueOptions, Result,
};

const TIMEOUT: Duration = Duration::from_secs(5);
/// Time for a queue to reach a wait, and to pass it if it wrongly does.
const MOMENT: Duration = Duration::from_millis(20);
/// So many launches do not fit the ring as they are, and have their arguments moved to VRAM.
const LONG_LIST: u32 = 32;

pub fn allocate(device: &Device) -> Result<String> {
    device.alloc(1 << 20, Memory::Device)?;
    device.alloc(1 << 20, Memory::Host)?;
    let info = device.info();
    let bar = match info.bar_bytes {
        _ if info.is_integrated => "it shares the host's memory".into(),
        None => "the size of the BAR is not known".into(),
        Some(bytes) if bytes >= info.memory_bytes => "the BAR covers all device memory".into(),
        Some(bytes) => format!(
            "small BAR of {} MiB: all works but peer access, which needs Resizable BAR turned on \
             in the firmware setup",
            bytes >> 20
        ),
    };
    Ok(format!("{} MiB free; {bar}", device.available_memory()? >> 20))
}

/// Runs a generic trial on each kind of queue that the device has, and says on which.
macro_rules! on_each_queue {
    ($device:ident, $trial:ident) => {{
        let has_compute = $device.info().has_compute;
        if has_compute {
            $trial($device.compute_queue_with(impatient())?, $device.compute_list())?;
        }
        $trial($device.copy_queue_with(impatient())?, $device.copy_list())?;
        if has_compute { "a compute and a copy queue" } else { "a copy queue" }
    }};
}

pub fn create_queues(device: &Device) -> Result<String> {
    fn nothing<K>(_: Queue<K>, _: List<K>) -> Result<()> {
        Ok(())
    }
    Ok(on_each_queue!(device, nothing).into())
}

pub fn signal(device: &Device) -> Result<String> {
    fn trial<K>(mut queue: Queue<K>, list: List<K>) -> Result<()> {
        finish(&mut queue, list)
    }
    Ok(format!("{} can signal the host", on_each_queue!(device, trial)))
}

/// Every other wait also polls, and so would pass with no interrupt at all.
pub fn interrupt(device: &Device) -> Result<String> {
    fn trial<K>(mut queue: Queue<K>, mut list: List<K>) -> Result<()> {
        let done = queue.device().signal(0)?;
        list.signal(&done, 1)?;
        let was_woken = done.interrupts(|| queue.submit(&mut list), TIMEOUT)?;
        done.wait(1, if was_woken { TIMEOUT } else { Duration::ZERO })?;
        ensure(was_woken, || {
            format!("{} set its signal, but no interrupt came in {TIMEOUT:?}", queue.name())
        })
    }
    Ok(format!("{} can wake a sleeping thread", on_each_queue!(device, trial)))
}

pub fn wait(device: &Device) -> Result<String> {
    fn trial<K>(mut queue: Queue<K>, mut list: List<K>) -> Result<()> {
        let (gate, done) = (queue.device().signal(0)?, queue.device().signal(0)?);
        list.wait(&gate, 1)?;
        list.signal(&done, 1)?;
        queue.submit(&mut list)?;
        std::thread::sleep(MOMENT);
        let has_waited = done.value() == 0;
        gate.set(1)?;
        done.wait(1, TIMEOUT)?;
        ensure(has_waited, || format!("{} ran past a wait before its signal was set", queue.name()))
    }
    Ok(format!("{} can wait for the host", on_each_queue!(device, trial)))
}

pub fn timestamp(device: &Device) -> Result<String> {
    fn trial<K>(mut queue: Queue<K>, mut list: List<K>) -> Result<()> {
        let (start, end) = (queue.device().timestamp()?, queue.device().timestamp()?);
        list.timestamp(&start)?;
        list.timestamp(&end)?;
        finish(&mut queue, list)?;
        end.since(&start).map(drop)
    }
    Ok(format!("{} can read the clock", on_each_queue!(device, trial)))
}

pub fn copy(device: &Device) -> Result<String> {
    let sent: Vec<u32> = (0..1 << 14).collect();
    let bytes = size_of_val(&*sent);
    let (from, back) = (device.alloc(bytes, Memory::Host)?, device.alloc(bytes, Memory::Host)?);
    from.write(0, &sent)?;
    let (there, mut list) = (device.alloc(bytes, Memory::Device)?, device.copy_list());
    list.copy(&there, &from)?;
    list.copy(&back, &there)?;
    finish(&mut device.copy_queue_with(impatient())?, list)?;
    // The second reading goes through staging, which programs need too.
    let is_intact = back.to_vec::<u32>()? == sent && there.to_vec::<u32>()? == sent;
    ensure(is_intact, || "data came back from device memory changed".into())?;
    Ok(format!("{bytes} bytes to device memory and back"))
}

pub fn dispatch(device: &Device) -> Result<String> {
    run_chain(device, 1).map(|()| "a kernel gave the right answer".into())
}

pub fn two_dispatches(device: &Device) -> Result<String> {
    run_chain(device, 2).map(|()| "a kernel saw what the one before it wrote".into())
}

pub fn long_list(device: &Device) -> Result<String> {
    run_chain(device, LONG_LIST)
        .map(|()| format!("a chain of {LONG_LIST} kernels gave the right answer"))
}

pub fn signal_and_dispatch(device: &Device) -> Result<String> {
    signal(device)?;
    if device.info().has_compute {
        dispatch(device)?;
    }
    Ok("queues still work once Linux is asked to report their errors, where it can be".into())
}

/// One queue pauses between two launches of a kernel, and another queue runs a different kernel in
/// the pause. The second launch is not sent its registers again (P27).
pub fn two_queues(device: &Device) -> Result<String> {
    let (paused, resumed) = (device.signal(0)?, device.signal(0)?);
    let (mut chain, mut list) = (Chain::new(device)?, device.compute_list());
    chain.launch(&mut list)?;
    list.signal(&paused, 1)?;
    list.wait(&resumed, 1)?;
    chain.launch(&mut list)?;

    let (churn, state) = (kernels::load(device)?.kernel("churn")?, device.upload(&[0u32])?);
    let mut other = device.compute_list();
    // SAFETY: one work-item touches the buffer's one word.
    unsafe { other.exec(&churn, Grid::linear(1, 1), (&state, 1u32)) }?;
    let mut first = device.compute_queue_with(impatient())?;
    let mut second = device.compute_queue_with(impatient())?;
    first.submit(&mut list)?;
    let interlude = paused.wait(1, TIMEOUT).and_then(|()| finish(&mut second, other));
    resumed.set(1)?;
    interlude?;
    first.synchronize(TIMEOUT)?;
    chain.check().map(|()| "a queue kept its registers while another ran".into())
}

/// Launches that each add one to the same two floats.
struct Chain {
    add_one: Kernel,
    data: Buffer,
    launches: u32,
}

impl Chain {
    fn new(device: &Device) -> Result<Self> {
        let add_one = kernels::load(device)?.kernel("add_one")?;
        Ok(Self { add_one, data: device.upload(&[1f32, 2.0])?, launches: 0 })
    }

    fn launch(&mut self, list: &mut ComputeList) -> Result<()> {
        self.launches += 1;
        // SAFETY: two work-items each touch one of the buffer's two floats.
        unsafe { list.exec(&self.add_one, Grid::linear(1, 2), (&self.data, &self.data)) }.map(drop)
    }

    fn check(&self) -> Result<()> {
        let (found, added) = (self.data.to_vec::<f32>()?, self.launches as f32);
        ensure(found == [1.0 + added, 2.0 + added], || {
            format!("[1, 2] plus {added} came out as {found:?}")
        })
    }
}

fn run_chain(device: &Device, launches: u32) -> Result<()> {
    let (mut chain, mut list) = (Chain::new(device)?, device.compute_list());
    (0..launches).try_for_each(|_| chain.launch(&mut list))?;
    finish(&mut device.compute_queue_with(impatient())?, list)?;
    chain.check()
}

/// A queue that has just missed one deadline is not given another as it is dropped.
fn impatient() -> QueueOptions {
    QueueOptions::default().timeout(Duration::from_millis(100))
}

/// Ends a list with a signal, submits it, and waits for that.
fn finish<K>(queue: &mut Queue<K>, mut list: List<K>) -> Result<()> {
    let done = queue.device().signal(0)?;
    list.signal(&done, 1)?;
    queue.submit(&mut list)?;
    done.wait(1, TIMEOUT)?;
    queue.synchronize(TIMEOUT)
}

fn ensure(holds: bool, complaint: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Unsupported(complaint())) }
}
