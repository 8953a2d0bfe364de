//! Timed launches that end as soon as anything is known to be wrong.

use std::time::{Duration, Instant};

use hcq::{Arg, ComputeQueue, Device, Error, Grid, Kernel, QueueOptions, Signal};

use super::kernel_text::KernelText;
use crate::choice;
use crate::output::{Failure, Output, printable};

/// How often a virtual GPU is asked for its reports. Also what a kernel is given to end by itself
/// once its queue is dropped.
const GLANCE: Duration = Duration::from_millis(50);

pub struct Launcher<'a> {
    printed: KernelText<'a>,
    device: Device,
    queue: ComputeQueue,
    timeout: Duration,
}

impl<'a> Launcher<'a> {
    pub fn new(device: &Device, timeout: Duration, output: &'a Output) -> hcq::Result<Self> {
        let queue = device.compute_queue_with(QueueOptions::default().timeout(GLANCE))?;
        Ok(Self { printed: KernelText::new(output), device: device.clone(), queue, timeout })
    }

    /// Runs the kernel to its end, and returns the GPU's time.
    pub fn launch(
        &mut self,
        kernel: &Kernel,
        grid: Grid,
        args: &[Arg<'_>],
    ) -> Result<Duration, Failure> {
        let (start, end) = (self.device.timestamp()?, self.device.timestamp()?);
        let (done, mut list) = (self.device.signal(0)?, self.device.compute_list());
        // Left to the launch, the cache flush would fall between the timestamps.
        list.barrier();
        list.timestamp(&start)?;
        // SAFETY: the kernel is the user's, who vouches for it as for any program that they run.
        // The GPU can reach none of this process's Rust objects.
        unsafe { list.exec(kernel, grid, args) }
            .map_err(|error| Failure::Error(printable(&error.to_string())))?;
        list.timestamp(&end)?;
        list.signal(&done, 1)?;
        self.queue.submit(&mut list)?;
        self.wait(&done)?;
        Ok(end.since(&start)?)
    }

    /// After an illegal instruction a GPU just hangs (E11), but a virtual one says why.
    fn wait(&mut self, done: &Signal) -> Result<(), Failure> {
        let began = Instant::now();
        loop {
            let outcome = done.wait(1, GLANCE.min(self.timeout));
            self.printed.follow(&self.device);
            match outcome {
                Ok(()) => return Ok(()),
                Err(Error::Timeout(_)) => self.expect_no_broken_rule()?,
                Err(error) => return Err(choice::failure_of(&self.device, &error)),
            }
            if began.elapsed() >= self.timeout {
                let complaint = format!(
                    "timed out: the kernel has not finished after {:?}; --timeout gives it longer",
                    self.timeout
                );
                return Err(choice::failure_of(&self.device, &complaint));
            }
        }
    }

    /// Fails if a virtual GPU saw what a card would not survive. Returns what the kernels printed,
    /// and any warnings.
    pub fn finish(mut self) -> Result<(String, Vec<String>), Failure> {
        self.queue.synchronize(self.timeout.max(Duration::from_secs(10)))?;
        self.expect_no_broken_rule()?;
        self.printed.follow(&self.device);
        let mut warnings: Vec<_> = reports(&self.device).into_iter().map(|it| it.1).collect();
        if self.printed.is_truncated {
            warnings.push(
                "the kernel printed more than there is room for; the rest is left out".into(),
            );
        }
        Ok((self.printed.text().into(), warnings))
    }

    fn expect_no_broken_rule(&self) -> Result<(), Failure> {
        if reports(&self.device).iter().any(|&(is_error, _)| is_error) {
            self.device.check().map_err(|error| choice::failure_of(&self.device, &error))?;
            return Err(choice::failure_of(&self.device, &"the kernel failed"));
        }
        Ok(())
    }
}

/// Whether each is an error, and its text.
#[cfg(feature = "sim")]
fn reports(device: &Device) -> Vec<(bool, String)> {
    use hcq::sim::{Report, Severity};
    let reports = device.platform().machine().into_iter().flat_map(|machine| machine.reports());
    let line = |Report { rule, severity, message, .. }| {
        (severity == Severity::Error, format!("the virtual GPU reports {rule}: {message}"))
    };
    reports.map(line).collect()
}

#[cfg(not(feature = "sim"))]
fn reports(_: &Device) -> Vec<(bool, String)> {
    Vec::new()
}
