//! Opening a GPU, and asking it about itself.

use std::cell::RefCell;
use std::ffi::{CString, c_char};

use hcq::Vendor;

use crate::handle::{create, get};
use crate::pointer::{fill, output, text};
use crate::status::{c_string, guard, hcq_status};

/// An open GPU, from which everything else is made.
pub struct hcq_device;

pub(crate) struct Device {
    pub gpu: hcq::Device,
    name: CString,
    target: CString,
    pci_address: CString,
}

/// What a device is. The strings last as long as its handle.
#[repr(C)]
pub struct hcq_device_info {
    size: usize,
    /// The name that opens it, such as "amd:0".
    name: *const c_char,
    /// Its instruction set, such as "gfx1100" or "sm_90".
    target: *const c_char,
    /// Its place on the PCI bus, such as "0000:03:00.0".
    pci_address: *const c_char,
    memory_bytes: u64,
    /// How much of that can still be allocated.
    available_bytes: u64,
    compute_units: u32,
    wave_size: u32,
    max_lds_bytes: u32,
    max_group_size: u32,
    max_groups: [u32; 3],
    copy_engines: u32,
    /// Whether it loads PTX and cubins, and not AMD's code objects.
    is_nvidia: bool,
    /// Whether it is simulated. No time from such a device describes a card.
    is_virtual: bool,
    /// Whether it runs kernels. Otherwise it only copies.
    has_compute: bool,
}

/// Keeps hcq from installing its SIGBUS handler. Call it before opening a device. Without the
/// handler, a submission just after Linux has reset an AMD GPU raises SIGBUS instead of failing.
#[unsafe(no_mangle)]
pub extern "C" fn hcq_decline_sigbus_handler() -> hcq_status {
    guard(|| Ok(hcq::decline_sigbus_handler()?))
}

/// Opens "amd:N", "cuda:N" or "sim:N". A null name opens the machine's best GPU, or the virtual one
/// if it has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_open(name: *const c_char, device: *mut *mut hcq_device) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    unsafe {
        create(device, || {
            let gpu = match name.is_null() {
                true => hcq::Device::open_default()?,
                false => hcq::Device::open(text(name, "the name")?)?,
            };
            let info = gpu.info();
            let [name, target, pci_address] =
                [&info.name, &info.target, &info.pci_address].map(|text| c_string(text));
            Ok(Device { gpu, name, target, pci_address })
        })
    }
}

/// Describes a device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_device_describe(
    device: *const hcq_device,
    info: *mut hcq_device_info,
) -> hcq_status {
    // SAFETY: the pointers are as hcq.h asks.
    guard(|| unsafe {
        let Device { gpu, name, target, pci_address } = get(device)?;
        let facts = gpu.info();
        fill(info, |size| {
            Ok(hcq_device_info {
                size,
                name: name.as_ptr(),
                target: target.as_ptr(),
                pci_address: pci_address.as_ptr(),
                memory_bytes: facts.memory_bytes,
                available_bytes: gpu.available_memory()?,
                compute_units: facts.compute_units,
                wave_size: facts.wave_size,
                max_lds_bytes: facts.max_lds_bytes,
                max_group_size: facts.max_group_size,
                max_groups: facts.max_groups,
                copy_engines: facts.copy_engines,
                is_nvidia: facts.vendor == Vendor::Nvidia,
                is_virtual: facts.is_virtual,
                has_compute: facts.has_compute,
            })
        })
    })
}

/// Gives HCQ_FAULT if the device has stopped. A ticket can be reached before the fault of its work
/// is known, so call this before you trust final results.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_device_check(device: *const hcq_device) -> hcq_status {
    // SAFETY: the pointer is as hcq.h asks.
    guard(|| Ok(unsafe { get(device) }?.gpu.check()?))
}

/// Gives back the memory of released buffers, which is otherwise kept for the next ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_device_trim(device: *const hcq_device) -> hcq_status {
    // SAFETY: the pointer is as hcq.h asks.
    guard(|| unsafe { get(device) }.map(|device| device.gpu.trim()))
}

/// Gives what an AMD device's kernels have printed since the last call, and whether some of it was
/// lost. The text lasts until this thread calls this again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hcq_device_take_printed(
    device: *const hcq_device,
    text: *mut *const c_char,
    is_truncated: *mut bool,
) -> hcq_status {
    thread_local! {
        static TEXT: RefCell<CString> = RefCell::default();
    }
    // SAFETY: the pointers are as hcq.h asks.
    guard(|| unsafe {
        let (text, is_truncated) = (output(text)?, output(is_truncated)?);
        let printed = get(device)?.gpu.take_printed()?;
        TEXT.set(c_string(&printed.text));
        text.write(TEXT.with_borrow(|kept| kept.as_ptr()));
        is_truncated.write(printed.is_truncated);
        Ok(())
    })
}
