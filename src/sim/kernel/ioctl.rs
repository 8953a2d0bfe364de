//! Copies an ioctl's arguments in and out, and finds its handler (`kfd_ioctl`).

use std::fmt::Debug;

use bytemuck::Pod;
use nix::errno::Errno;

use super::files::DeviceKind;
use super::process::KfdProcess;
use super::uapi::IOCTL_NAMES;
use crate::sim::config::Linux;
use crate::sim::memory::FileId;
use crate::sim::monitor::Report;

const KFD_IOCTL_TYPE: u32 = b'K' as u32;
/// `CREATE_QUEUE` before version 1.17 (K14).
const OLD_CREATE_QUEUE: u32 = 0xC058_4B02;

/// The direction bits of a request code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    In = 1,
    Out = 2,
    InOut = 3,
}

/// One ioctl as the client made it.
#[derive(Clone, Copy)]
pub(super) struct Call {
    pub request: u32,
    pub argument: u64,
}

impl Call {
    pub fn number(&self) -> u32 {
        self.request & 0xFF
    }

    fn kfd_name(&self) -> Option<&'static str> {
        IOCTL_NAMES.get((self.number() as usize).wrapping_sub(1)).copied()
    }

    fn size(&self) -> usize {
        (self.request >> 16 & 0x3FFF) as usize
    }
}

/// The name of a KFD ioctl, or `DRM` for any other.
pub fn ioctl_name(request: u32) -> &'static str {
    let name = Call { request, argument: 0 }.kfd_name();
    name.filter(|_| request >> 8 & 0xFF == KFD_IOCTL_TYPE).unwrap_or("DRM")
}

/// Whether an ioctl can wait for an unbounded time.
pub fn may_sleep(request: u32) -> bool {
    Call { request, argument: 0 }.kfd_name() == Some("WAIT_EVENTS")
}

impl KfdProcess {
    /// A call that sleeps asks `interrupted` now and then, and gives `EINTR` if it says so.
    pub fn ioctl(
        &self,
        file: FileId,
        request: u32,
        argument: u64,
        interrupted: &dyn Fn() -> bool,
    ) -> Result<(), Errno> {
        let call = Call { request, argument };
        match self.device_kind(file).ok_or(Errno::ENOTTY)? {
            DeviceKind::Kfd => self.kfd_ioctl(call, interrupted),
            DeviceKind::Render(gpu) => self.drm_ioctl(&self.kernel.fabric.gpus[gpu], file, call),
        }
    }

    fn kfd_ioctl(&self, call: Call, interrupted: &dyn Fn() -> bool) -> Result<(), Errno> {
        use Direction::{In, InOut, Out};
        let known = match self.linux() {
            Linux::V6_1 => 0x23,
            Linux::V6_12 => 0x26,
            Linux::V7_2 => 0x28,
        };
        let refuse = |message| Err(self.kernel.refuse(Errno::ENOTTY, "K13", message));
        let Some(name) = call.kfd_name() else {
            return refuse(format!("no KFD ioctl has the request code {:#010x}", call.request));
        };
        if call.number() > known {
            return refuse(format!("{name} is newer than this kernel"));
        }
        match name {
            "GET_VERSION" => self.serve(call, Out, Self::get_version),
            "CREATE_QUEUE" => self.serve(call, InOut, Self::create_queue),
            "DESTROY_QUEUE" => self.serve(call, InOut, Self::destroy_queue),
            "UPDATE_QUEUE" => self.serve(call, In, Self::update_queue),
            "SET_CU_MASK" => self.serve(call, In, Self::set_cu_mask),
            "SET_MEMORY_POLICY" => self.serve(call, In, Self::set_memory_policy),
            "GET_CLOCK_COUNTERS" => self.serve(call, InOut, Self::get_clock_counters),
            "CREATE_EVENT" => self.serve(call, InOut, Self::create_event),
            "DESTROY_EVENT" => self.serve(call, In, Self::destroy_event),
            "SET_EVENT" => self.serve(call, In, Self::set_event),
            "RESET_EVENT" => self.serve(call, In, Self::reset_event),
            "WAIT_EVENTS" => {
                self.serve(call, InOut, |process, args| process.wait_events(args, interrupted))
            }
            "GET_PROCESS_APERTURES_NEW" => self.serve(call, InOut, Self::get_apertures),
            "ACQUIRE_VM" => self.serve(call, In, Self::acquire_vm),
            "ALLOC_MEMORY_OF_GPU" => self.serve(call, InOut, Self::alloc_memory),
            "FREE_MEMORY_OF_GPU" => self.serve(call, In, Self::free_memory),
            "MAP_MEMORY_TO_GPU" => self.serve(call, InOut, Self::map_memory),
            "UNMAP_MEMORY_FROM_GPU" => self.serve(call, InOut, Self::unmap_memory),
            "AVAILABLE_MEMORY" => self.serve(call, InOut, Self::available_memory),
            "RUNTIME_ENABLE" => self.serve(call, InOut, Self::runtime_enable),
            "SET_SCRATCH_BACKING_VA" => self.serve(call, InOut, Self::set_scratch_backing),
            "GET_TILE_CONFIG" => self.serve(call, InOut, Self::get_tile_config),
            "ALLOC_QUEUE_GWS" => self.serve(call, InOut, Self::alloc_queue_gws),
            "SET_TRAP_HANDLER" => self.serve(call, In, Self::set_trap_handler),
            // As a kernel without CONFIG_HSA_AMD_SVM answers.
            "SVM" | "SET_XNACK_MODE" => Err(Errno::EPERM),
            // ROCm can hang when one of these fails. It does without the rest.
            "EXPORT_DMABUF" | "IMPORT_DMABUF" | "GET_DMABUF_INFO" => {
                let message = format!("the virtual GPU does not model {name} (dma-buf)");
                self.kernel.monitor.report(Report::error("K13", message).unmodelled());
                Err(Errno::ENOTTY)
            }
            _ => refuse(format!("the virtual GPU does not model {name}")),
        }
    }

    /// Runs a KFD handler. Linux looks at the number alone (K14), so a wrong code still works.
    fn serve<T: Pod + Debug>(
        &self,
        call: Call,
        direction: Direction,
        handler: impl FnOnce(&Self, &mut T) -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        let size = size_of::<T>() as u32;
        let expected = (direction as u32) << 30 | size << 16 | KFD_IOCTL_TYPE << 8 | call.number();
        let name = call.kfd_name().unwrap_or_default();
        if call.request != expected && call.request != OLD_CREATE_QUEUE {
            let request = call.request;
            self.kernel.error("K15", format!("{name} is {expected:#010x}, not {request:#010x}"));
        }
        self.with_arguments(name, call, direction, |args| handler(self, args))
    }

    /// Zero-fills a short struct, and copies the caller's size back even on failure (K12, K14).
    pub(super) fn with_arguments<T: Pod + Debug>(
        &self,
        name: &str,
        call: Call,
        direction: Direction,
        handler: impl FnOnce(&mut T) -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        let mut args = T::zeroed();
        let size = call.size().min(size_of::<T>());
        if direction != Direction::Out {
            let bytes = &mut bytemuck::bytes_of_mut(&mut args)[..size];
            self.client.read(call.argument, bytes.into())?;
        }
        let result = handler(&mut args);
        let pid = self.client.pid();
        self.kernel.monitor.trace(format_args!("pid {pid} ioctl {name} {args:x?} {result:?}"));
        if direction != Direction::In {
            self.client.put(call.argument, &bytemuck::bytes_of(&args)[..size])?;
        }
        result
    }

    /// Padding becomes a field in a later kernel, so it must be zero now (K14).
    pub(super) fn check_padding(&self, ioctl: &str, pad: u32) {
        if pad != 0 {
            self.kernel.error("K14", format!("the padding of {ioctl} is {pad:#x}, not 0"));
        }
    }
}
