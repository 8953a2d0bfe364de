//! Device `printf` and `assert`.
//!
//! Compiled kernels have two ways to print. HIP and Triton call the host and wait for its answer
//! ([`hostcall`]). OpenCL appends to a buffer that the host reads afterwards ([`buffer`]). Both are
//! set up only for a kernel whose metadata asks for them, and both end in one [`Transcript`].

mod buffer;
mod format;
mod hostcall;
mod transcript;

use std::collections::BTreeSet;
use std::ffi::CString;
use std::sync::{Arc, Mutex, Weak};

use super::gpu::Gpu;
use crate::code_object::{KernelInfo, Service};
use crate::error::{Fault, Result};
use crate::host::sync::lock;
use crate::info::Printed;
use buffer::PrintfBuffer;
use hostcall::Hostcall;
use transcript::Transcript;

/// A fault below this address went through a null pointer. No service's structure is larger.
const NULL_REACH: u64 = 1 << 20;

/// The printing of all programs of one device.
#[derive(Default)]
pub struct Printer {
    transcript: Arc<Transcript>,
    hostcall: Mutex<Weak<Hostcall>>,
    buffers: Mutex<Vec<Weak<PrintfBuffer>>>,
    /// The services that some kernel asked for, and got a null pointer for.
    withheld: Mutex<BTreeSet<Service>>,
}

/// The formats of a program's `printf` calls, and the buffer that its kernels share.
pub struct ProgramOutput {
    formats: Vec<CString>,
    buffer: Mutex<Weak<PrintfBuffer>>,
}

impl ProgramOutput {
    pub fn new(formats: &[CString]) -> Self {
        Self { formats: formats.into(), buffer: Mutex::default() }
    }
}

/// What one kernel prints through. Each lasts as long as any kernel that uses it.
#[derive(Default)]
pub struct Services {
    hostcall: Option<Arc<Hostcall>>,
    buffer: Option<Arc<PrintfBuffer>>,
}

impl Services {
    /// The value of the hidden argument. Unoptimised kernels ask for every service and use none, so
    /// one that is lacking is a null pointer, not an error (L15).
    pub fn address(&self, service: Service) -> u64 {
        match (service, &self.hostcall, &self.buffer) {
            (Service::Hostcall, Some(hostcall), _) => hostcall.address(),
            (Service::PrintfBuffer, _, Some(buffer)) => buffer.address(),
            _ => 0,
        }
    }
}

impl Printer {
    pub fn serve(
        &self,
        gpu: &Arc<Gpu>,
        kernel: &KernelInfo,
        program: &ProgramOutput,
    ) -> Result<Services> {
        let mut services = Services::default();
        for service in kernel.services() {
            // Both ways have the kernel run atomic instructions on host memory (K19, L20).
            match (service, gpu.links.has_host_atomics) {
                (Service::Hostcall, true) => {
                    let start = || Hostcall::start(gpu, &self.transcript).map(Arc::new);
                    services.hostcall = Some(shared(&self.hostcall, start)?);
                }
                (Service::PrintfBuffer, true) => {
                    let make = || self.add_buffer(gpu, &program.formats);
                    services.buffer = Some(shared(&program.buffer, make)?);
                }
                _ => _ = lock(&self.withheld).insert(service),
            }
        }
        Ok(services)
    }

    fn add_buffer(&self, gpu: &Arc<Gpu>, formats: &[CString]) -> Result<Arc<PrintfBuffer>> {
        let buffer = Arc::new(PrintfBuffer::new(gpu, formats, &self.transcript)?);
        let mut buffers = lock(&self.buffers);
        buffers.retain(|buffer| buffer.strong_count() > 0);
        buffers.push(Arc::downgrade(&buffer));
        Ok(buffer)
    }

    pub fn take(&self) -> Printed {
        let buffers: Vec<_> = lock(&self.buffers).iter().filter_map(Weak::upgrade).collect();
        buffers.iter().for_each(|buffer| buffer.read_if_idle());
        self.transcript.take()
    }

    /// Names the services that may be behind a fault on a null pointer.
    pub fn explain(&self, fault: &Fault) -> Option<String> {
        if !matches!(fault, Fault::Memory { page: ..NULL_REACH, .. }) {
            return None;
        }
        let name = |service: &Service| match service {
            Service::Hostcall | Service::PrintfBuffer => {
                format!("{service}, which needs the PCIe atomics that this machine lacks")
            }
            _ => format!("{service}, which hcq does not provide"),
        };
        let names: Vec<_> = lock(&self.withheld).iter().map(name).collect();
        (!names.is_empty())
            .then(|| format!("a kernel was given a null pointer for {}", names.join(", and for ")))
    }
}

/// The value that `slot` still refers to, or else a new one.
fn shared<T>(slot: &Mutex<Weak<T>>, make: impl FnOnce() -> Result<Arc<T>>) -> Result<Arc<T>> {
    let mut slot = lock(slot);
    let value = slot.upgrade().map_or_else(make, Ok)?;
    *slot = Arc::downgrade(&value);
    Ok(value)
}
