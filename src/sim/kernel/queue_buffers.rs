//! The demands on a new queue's buffers (Q4 to Q12, `kfd_queue_acquire_buffers`).
//!
//! Every profile reports every broken rule; they differ in which ones they refuse.

use bytemuck::Zeroable;
use nix::errno::Errno;

use super::process::{Device, KfdProcess};
use super::queues::{Kind, TYPE_AQL};
use super::uapi::{CreateQueue, SaveAreaHeader};
use crate::sim::chip::Uncached;
use crate::sim::config::Linux;
use crate::sim::gpu::Gpu;
use crate::sim::memory::{GpuMemory, Mapping, PAGE, PageTable, Placement, Use, Width};

const EOP_BYTES: u64 = 4096;
const CACHE_LINE: u64 = 64;

struct Inspection<'a> {
    process: &'a KfdProcess,
    gpu: &'a Gpu,
    table: &'a PageTable,
    memory: GpuMemory<'a>,
    args: &'a CreateQueue,
    /// Whether this kernel checks buffers at all (Q4).
    strict: bool,
    handles: Vec<u64>,
}

impl KfdProcess {
    /// Checks the buffers, and gives their handles.
    pub(super) fn acquire_buffers(
        &self,
        device: &Device,
        kind: Kind,
        args: &CreateQueue,
    ) -> Result<Vec<u64>, Errno> {
        let table = device.vm.table();
        let mut inspection = Inspection {
            process: self,
            gpu: &device.gpu,
            table: &table,
            memory: GpuMemory::new(&table, &*self.client),
            args,
            strict: self.linux() > Linux::V6_1,
            handles: Vec::new(),
        };
        inspection.pointers()?;
        inspection.ring()?;
        if kind == Kind::Compute {
            inspection.eop_buffer()?;
            inspection.save_area()?;
        } else if args.eop_buffer_address != 0 || args.ctx_save_restore_address != 0 {
            self.kernel.warn("Q8", "an SDMA queue has no use for an EOP buffer or a save area");
        }
        Ok(inspection.handles)
    }
}

impl<'a> Inspection<'a> {
    fn error(&self, rule: &'static str, message: String) {
        self.process.kernel.error(rule, message);
    }

    /// Reports a broken rule, and gives `EINVAL` if this kernel refuses it.
    fn violation(&self, refused: bool, rule: &'static str, message: String) -> Result<(), Errno> {
        if refused {
            return Err(self.process.kernel.refuse(Errno::EINVAL, rule, message));
        }
        self.error(rule, format!("{message}; this kernel lets it pass"));
        Ok(())
    }

    /// `kfd_queue_buffer_get`: a mapped buffer that starts in the page of `address` and has
    /// exactly `size` bytes. A size under a page is not compared.
    fn buffer(
        &mut self,
        name: &str,
        (address, size): (u64, u64),
        size_rule: &'static str,
        refused: bool,
    ) -> Result<Option<&'a Mapping>, Errno> {
        let Some(mapping) = self.table.find(address) else {
            let message = format!("the {name} at {address:#x} is not mapped on this GPU");
            return self.violation(refused, "Q5", message).map(|()| None);
        };
        self.handles.push(mapping.handle);
        if address - mapping.start >= PAGE || (size >= PAGE && mapping.size != size) {
            let message = format!(
                "the {name} at {address:#x} needs a buffer of its own of exactly {size:#x} bytes, \
                 and lies in one of {:#x} at {:#x}",
                mapping.size, mapping.start
            );
            self.violation(refused, size_rule, message)?;
        }
        Ok(Some(mapping))
    }

    /// A buffer that the command processor uses from its first byte.
    fn whole_buffer(
        &mut self,
        name: &str,
        (address, size): (u64, u64),
        size_rule: &'static str,
    ) -> Result<Option<&'a Mapping>, Errno> {
        let mapping = self.buffer(name, (address, size), size_rule, self.strict)?;
        if !address.is_multiple_of(PAGE) {
            self.error("Q5", format!("the {name} at {address:#x} does not start its page"));
        }
        if mapping.is_some_and(|mapping| !mapping.executable) {
            self.process.kernel.warn("Q12", format!("the {name} is not EXECUTABLE"));
        }
        Ok(mapping)
    }

    fn require_uncached(&self, name: &str, mapping: Option<&Mapping>) {
        if mapping.is_some_and(|mapping| !mapping.uncached) {
            let rule =
                if let Uncached::OwnFlag(rule) = self.gpu.chip.uncached { rule } else { "K23" };
            self.error(rule, format!("the {name} is cached, so not coherent with the CPU"));
        }
    }

    fn require_writable(&self, name: &str, mapping: Option<&Mapping>) {
        if mapping.is_some_and(|mapping| !mapping.writable) {
            self.error("K22", format!("the {name} is not WRITABLE"));
        }
    }

    fn pointers(&mut self) -> Result<(), Errno> {
        let (write, read) = (self.args.write_pointer_address, self.args.read_pointer_address);
        // Every kernel pins the write pointer's page for the scheduler firmware (Q7).
        let write_page = self.buffer("write pointer", (write, PAGE), "Q6", true)?;
        let read_page = self.buffer("read pointer", (read, PAGE), "Q6", self.strict)?;
        if let Some(page) = write_page {
            if page.owner != self.gpu.index {
                let message = "the write pointer was allocated on another GPU".into();
                self.violation(self.strict, "Q7", message)?;
            }
            let message = || format!("the write pointer is in {:?}, not GTT", page.placement);
            match page.placement {
                Placement::Gtt => {}
                Placement::Userptr => {
                    return Err(self.process.kernel.refuse(Errno::EPERM, "Q7", message()));
                }
                _ => self.error("Q7", message()),
            }
        }
        self.require_writable("read pointer", read_page);
        for (name, address, page) in
            [("write pointer", write, write_page), ("read pointer", read, read_page)]
        {
            self.require_uncached(name, page);
            if !address.is_multiple_of(8) {
                self.error("Q6", format!("the {name} at {address:#x} is not 8-aligned"));
            } else if let Ok(value @ 1..) = self.memory.load(address, Width::Qword) {
                self.error("Q6", format!("the {name} starts at {value:#x}, not 0"));
            }
        }
        if write / CACHE_LINE == read / CACHE_LINE {
            // ROCr's SDMA queues have them side by side.
            self.process.kernel.warn("Q6", "the read and write pointers share a cache line");
        }
        Ok(())
    }

    fn ring(&mut self) -> Result<(), Errno> {
        let ring = (self.args.ring_base_address, self.args.ring_size.into());
        let mapping = self.whole_buffer("ring", ring, "Q5")?;
        self.require_uncached("ring", mapping);
        Ok(())
    }

    /// Whether this kernel refuses a size that differs from the one it computes (Q10).
    fn refuses_size(&self, given: u64, needed: u64) -> bool {
        self.process.linux() == Linux::V6_12 || (self.strict && given < needed)
    }

    fn eop_buffer(&mut self) -> Result<(), Errno> {
        // Linux keeps the size in 32 bits.
        let (address, size) = (self.args.eop_buffer_address, self.args.eop_buffer_size as u32);
        let size = u64::from(size);
        // ROCr gives a gfx942's AQL queues none (C7).
        if address == 0 && self.gpu.chip.version == 90_402 && self.args.queue_type == TYPE_AQL {
            return Ok(());
        }
        if address == 0 {
            return self.violation(false, "Q8", "a compute queue has no EOP buffer".into());
        }
        if size != EOP_BYTES {
            let message = format!("eop_buffer_size is {size}, not {EOP_BYTES}");
            self.violation(self.refuses_size(size, EOP_BYTES), "Q8", message)?;
        }
        let mapping =
            self.whole_buffer("EOP buffer", (address, size.next_multiple_of(PAGE)), "Q8")?;
        self.require_writable("EOP buffer", mapping);
        if mapping.is_some_and(|mapping| mapping.placement != Placement::Vram) {
            self.process.kernel.warn("Q8", "the EOP buffer is not in VRAM");
        }
        Ok(())
    }

    fn save_area(&mut self) -> Result<(), Errno> {
        let needed = self.gpu.save_area();
        let (stack, context) = (self.args.ctl_stack_size, self.args.ctx_save_restore_size);
        if stack != needed.control_stack {
            let message = format!("ctl_stack_size is {stack:#x}, not {:#x}", needed.control_stack);
            self.violation(self.strict, "Q9", message)?;
        }
        if context != needed.context {
            // The client cannot know that this kernel refuses the true size (Q22).
            if context == self.gpu.save_area_with(self.gpu.chip.vgpr_bytes).context {
                return Err(Errno::EINVAL);
            }
            let message =
                format!("ctx_save_restore_size is {context:#x}, not {:#x}", needed.context);
            let rule = if context < needed.context { "Q9" } else { "Q10" };
            self.violation(
                self.refuses_size(context.into(), needed.context.into()),
                rule,
                message,
            )?;
        }
        let address = self.args.ctx_save_restore_address;
        // The ioctl has the sizes for one compute die, and the buffer has room for all (C5).
        let dies = self.gpu.dies();
        let size = ((u64::from(context) + u64::from(needed.debug)) * u64::from(dies))
            .next_multiple_of(PAGE);
        let mapping =
            self.whole_buffer("save area", (address, size), if dies > 1 { "C5" } else { "Q9" })?;
        self.require_writable("save area", mapping);
        if mapping.is_some_and(|mapping| mapping.placement != Placement::Vram) {
            // Each die has a header, and the debug area follows the last die's part (C6).
            for die in 0..dies {
                let header = address + u64::from(die) * u64::from(context);
                self.save_area_header(
                    header,
                    context.wrapping_mul(dies - die),
                    needed.debug * dies,
                );
            }
        }
        Ok(())
    }

    /// A blank header only loses the queue's errors; a wrong one sends them astray (Q11).
    fn save_area_header(&self, address: u64, debug_offset: u32, debug_size: u32) {
        let mut header = SaveAreaHeader::zeroed();
        let bytes = bytemuck::bytes_of_mut(&mut header);
        if self.memory.read(address, bytes, Use::Read).is_err() || bytes.iter().all(|b| *b == 0) {
            return;
        }
        let layout = (header.wave_state, header.debug_offset, header.debug_size, header.reserved);
        if layout != ([0; 4], debug_offset, debug_size, 0) {
            let expected = format!("debug_offset {debug_offset:#x} and debug_size {debug_size:#x}");
            let rule = if self.gpu.dies() > 1 { "C6" } else { "Q11" };
            self.error(rule, format!("the save area needs {expected}, and has {header:x?}"));
        }
        let client = &self.process.client;
        let cell = header.error_cell_address;
        if cell != 0 && (!cell.is_multiple_of(8) || client.check_writable(cell, 8).is_err()) {
            self.error("Q11", format!("the error cell {cell:#x} is not aligned CPU memory"));
        }
        let seen_by_cpu = client.get::<SaveAreaHeader>(address);
        if cell != 0 && !seen_by_cpu.is_ok_and(|seen| seen.error_cell_address == cell) {
            self.error("Q11", format!("Linux cannot read the header at CPU address {address:#x}"));
        }
    }
}
