//! A code object in VRAM.

use std::ops::Range;
use std::sync::Arc;

use super::allocation::Allocation;
use super::device::Device;
use super::encode::kernel::{Code, DispatchEnvironment, Kernel};
use super::gpu::Gpu;
use super::memory::bo::{Bo, Heap};
use super::printf::{Printer, ProgramOutput};
use crate::backend::recording::Function;
use crate::backend::switches::Switches;
use crate::backend::{self, Upload};
use crate::code_object::loader::CodeObject;
use crate::error::Result;
use crate::host::unwind::log;

pub struct Program {
    gpu: Arc<Gpu>,
    switches: Switches,
    object: CodeObject,
    code: Code,
    printer: Arc<Printer>,
    output: ProgramOutput,
}

impl Program {
    /// The instruction cache is not invalidated here, since every list does that before its first
    /// launch (P24).
    pub fn load(
        Device { gpu, switches, printer }: &Device,
        bytes: &[u8],
        upload: Upload<'_>,
    ) -> Result<Self> {
        gpu.compute()?;
        let object = CodeObject::parse(bytes, &gpu.info.target)?;
        for kernel in object.kernels().iter().filter(|kernel| kernel.is_constructor) {
            let name = kernel.name.escape_debug();
            log!(warn, "loading runs no constructors: launch `{name}` once, with one work-item");
        }
        let bo = Bo::aligned(&gpu.vm, Heap::Vram, object.image_bytes(), object.alignment())?;
        let linked = object.link(bo.address())?;
        let image = Arc::new(Allocation { block: bo.into(), gpu: gpu.clone() }) as _;
        upload(&image, &linked)?;
        let environment = Arc::new(DispatchEnvironment::new(gpu)?);
        Ok(Self {
            gpu: gpu.clone(),
            switches: *switches,
            code: Code { image, environment, lines: object.lines.clone() },
            printer: printer.clone(),
            output: ProgramOutput::new(&object.printf_formats),
            object,
        })
    }
}

impl backend::Module for Program {
    fn kernel_names(&self) -> Result<Vec<String>> {
        Ok(self.object.kernels().iter().map(|kernel| kernel.name.clone()).collect())
    }

    fn function(&self, name: &str, stack_bytes: Option<u32>) -> Result<Arc<dyn Function>> {
        let info = self.object.kernel(name)?;
        let stack_bytes = stack_bytes.unwrap_or(backend::DEFAULT_STACK_BYTES);
        let services = self.printer.serve(&self.gpu, info, &self.output)?;
        Ok(Arc::new(Kernel::new(
            &self.gpu,
            self.switches,
            info,
            &self.code,
            services,
            stack_bytes,
        )?))
    }

    fn global(&self, name: &str) -> Result<(Arc<dyn backend::Allocation>, Range<usize>)> {
        let global = self.object.global(name)?;
        let start = global.offset as usize;
        Ok((self.code.image.clone(), start..start + global.bytes as usize))
    }
}
