//! The structures, request codes and constants of `kfd_ioctl.h` and `amdgpu_drm.h`.
//!
//! The tests compare every one with `linux.txt`, which `tools/gen_uapi.py` takes from the headers.

#[cfg(test)]
mod tests;

use std::fmt::Debug;

use bytemuck::{Pod, Zeroable};
use nix::{request_code_read, request_code_readwrite, request_code_write};

/// The argument of an ioctl.
pub trait Request: Pod + Debug {
    const NAME: &'static str;
    const CODE: u32;
}

/// Declares structures under their C names, with the fields named as in C.
macro_rules! structures {
    ($($(#[$doc:meta])* $name:ident = $c_name:literal { $($field:ident: $type:ty),* $(,)? })*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
            #[repr(C)]
            pub struct $name { $(pub $field: $type),* }
        )*

        #[cfg(test)]
        const LAYOUTS: &[(&str, usize, &[(&str, usize)])] = &[$((
            $c_name,
            size_of::<$name>(),
            &[$((stringify!($field), std::mem::offset_of!($name, $field))),*],
        )),*];
    };
}

macro_rules! requests {
    ($($name:ident: $type:ty = $direction:ident($letter:literal, $number:literal);)*) => {
        $(impl Request for $type {
            const NAME: &'static str = stringify!($name);
            const CODE: u32 = $direction!($letter, $number, size_of::<$type>()) as u32;
        })*

        #[cfg(test)]
        const CODES: &[(&str, u32)] = &[$((<$type>::NAME, <$type>::CODE)),*];
    };
}

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(pub const $name: $type = $value;)*

        #[cfg(test)]
        const CONSTANTS: &[(&str, u64)] = &[$((stringify!($name), $name as u64)),*];
    };
}

structures! {
    GetVersion = "kfd_ioctl_get_version_args" { major_version: u32, minor_version: u32 }

    /// This is the current, 96-byte form. Older kernels ignore the fields that they lack (K14).
    CreateQueue = "kfd_ioctl_create_queue_args" {
        ring_base_address: u64,
        write_pointer_address: u64,
        read_pointer_address: u64,
        doorbell_offset: u64,
        ring_size: u32,
        gpu_id: u32,
        queue_type: u32,
        queue_percentage: u32,
        queue_priority: u32,
        queue_id: u32,
        eop_buffer_address: u64,
        eop_buffer_size: u64,
        ctx_save_restore_address: u64,
        ctx_save_restore_size: u32,
        ctl_stack_size: u32,
        sdma_engine_id: u32,
        metadata_ring_size: u32,
    }

    UpdateQueue = "kfd_ioctl_update_queue_args" {
        ring_base_address: u64,
        queue_id: u32,
        ring_size: u32,
        queue_percentage: u32,
        queue_priority: u32,
    }

    DestroyQueue = "kfd_ioctl_destroy_queue_args" { queue_id: u32, pad: u32 }

    SaveAreaHeader = "kfd_context_save_area_header" {
        wave_state: [u32; 4],
        debug_offset: u32,
        debug_size: u32,
        err_payload_addr: u64,
        err_event_id: u32,
        reserved1: u32,
    }

    CreateEvent = "kfd_ioctl_create_event_args" {
        event_page_offset: u64,
        event_trigger_data: u32,
        event_type: u32,
        auto_reset: u32,
        node_id: u32,
        event_id: u32,
        event_slot_index: u32,
    }

    DestroyEvent = "kfd_ioctl_destroy_event_args" { event_id: u32, pad: u32 }

    SetEvent = "kfd_ioctl_set_event_args" { event_id: u32, pad: u32 }

    WaitEvents = "kfd_ioctl_wait_events_args" {
        events_ptr: u64,
        num_events: u32,
        wait_for_all: u32,
        timeout: u32,
        wait_result: u32,
    }

    /// The first field is a union: a signal event's age, or one of the exceptions below (E7).
    EventData = "kfd_event_data" {
        memory_exception_data: [u64; 4],
        kfd_event_data_ext: u64,
        event_id: u32,
        pad: u32,
    }

    MemoryFailure = "kfd_memory_exception_failure" {
        not_present: u32,
        read_only: u32,
        no_execute: u32,
        imprecise: u32,
    }

    MemoryException = "kfd_hsa_memory_exception_data" {
        failure: MemoryFailure,
        va: u64,
        gpu_id: u32,
        error_type: u32,
    }

    HardwareException = "kfd_hsa_hw_exception_data" {
        reset_type: u32,
        reset_cause: u32,
        memory_lost: u32,
        gpu_id: u32,
    }

    GetApertures = "kfd_ioctl_get_process_apertures_new_args" {
        kfd_process_device_apertures_ptr: u64,
        num_of_nodes: u32,
        pad: u32,
    }

    Apertures = "kfd_process_device_apertures" {
        lds_base: u64,
        lds_limit: u64,
        scratch_base: u64,
        scratch_limit: u64,
        gpuvm_base: u64,
        gpuvm_limit: u64,
        gpu_id: u32,
        pad: u32,
    }

    AcquireVm = "kfd_ioctl_acquire_vm_args" { drm_fd: u32, gpu_id: u32 }

    AllocMemory = "kfd_ioctl_alloc_memory_of_gpu_args" {
        va_addr: u64,
        size: u64,
        handle: u64,
        mmap_offset: u64,
        gpu_id: u32,
        flags: u32,
    }

    FreeMemory = "kfd_ioctl_free_memory_of_gpu_args" { handle: u64 }

    MapMemory = "kfd_ioctl_map_memory_to_gpu_args" {
        handle: u64,
        device_ids_array_ptr: u64,
        n_devices: u32,
        n_success: u32,
    }

    UnmapMemory = "kfd_ioctl_unmap_memory_from_gpu_args" {
        handle: u64,
        device_ids_array_ptr: u64,
        n_devices: u32,
        n_success: u32,
    }

    AvailableMemory = "kfd_ioctl_get_available_memory_args" { available: u64, gpu_id: u32, pad: u32 }

    RuntimeEnable = "kfd_ioctl_runtime_enable_args" {
        r_debug: u64,
        mode_mask: u32,
        capabilities_mask: u32,
    }

    /// The last field is a union of parameters, which our queries do not take.
    DrmInfo = "drm_amdgpu_info" {
        return_pointer: u64,
        return_size: u32,
        query: u32,
        mode_crtc: [u32; 4],
    }

    /// Only the start: the kernel copies as much as the caller has room for.
    DrmDevice = "drm_amdgpu_info_device" {
        device_id: u32,
        chip_rev: u32,
        external_rev: u32,
        pci_rev: u32,
        family: u32,
        num_shader_engines: u32,
        num_shader_arrays_per_engine: u32,
        gpu_counter_freq: u32,
        max_engine_clock: u64,
    }

    DrmHeap = "drm_amdgpu_heap_info" {
        total_heap_size: u64,
        usable_heap_size: u64,
        heap_usage: u64,
        max_allocation: u64,
    }

    DrmMemory = "drm_amdgpu_memory_info" { vram: DrmHeap, cpu_accessible_vram: DrmHeap, gtt: DrmHeap }

    DrmPageFault = "drm_amdgpu_info_gpuvm_fault" { addr: u64, status: u32, vmhub: u32 }
}

requests! {
    AMDKFD_IOC_GET_VERSION: GetVersion = request_code_read(b'K', 0x01);
    AMDKFD_IOC_CREATE_QUEUE: CreateQueue = request_code_readwrite(b'K', 0x02);
    AMDKFD_IOC_DESTROY_QUEUE: DestroyQueue = request_code_readwrite(b'K', 0x03);
    AMDKFD_IOC_UPDATE_QUEUE: UpdateQueue = request_code_write(b'K', 0x07);
    AMDKFD_IOC_CREATE_EVENT: CreateEvent = request_code_readwrite(b'K', 0x08);
    AMDKFD_IOC_DESTROY_EVENT: DestroyEvent = request_code_write(b'K', 0x09);
    AMDKFD_IOC_SET_EVENT: SetEvent = request_code_write(b'K', 0x0A);
    AMDKFD_IOC_WAIT_EVENTS: WaitEvents = request_code_readwrite(b'K', 0x0C);
    AMDKFD_IOC_GET_PROCESS_APERTURES_NEW: GetApertures = request_code_readwrite(b'K', 0x14);
    AMDKFD_IOC_ACQUIRE_VM: AcquireVm = request_code_write(b'K', 0x15);
    AMDKFD_IOC_ALLOC_MEMORY_OF_GPU: AllocMemory = request_code_readwrite(b'K', 0x16);
    AMDKFD_IOC_FREE_MEMORY_OF_GPU: FreeMemory = request_code_write(b'K', 0x17);
    AMDKFD_IOC_MAP_MEMORY_TO_GPU: MapMemory = request_code_readwrite(b'K', 0x18);
    AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU: UnmapMemory = request_code_readwrite(b'K', 0x19);
    AMDKFD_IOC_AVAILABLE_MEMORY: AvailableMemory = request_code_readwrite(b'K', 0x23);
    AMDKFD_IOC_RUNTIME_ENABLE: RuntimeEnable = request_code_readwrite(b'K', 0x25);
    DRM_IOCTL_AMDGPU_INFO: DrmInfo = request_code_write(b'd', 0x45);
}

constants! {
    KFD_IOC_QUEUE_TYPE_COMPUTE: u32 = 0;
    KFD_IOC_QUEUE_TYPE_SDMA: u32 = 1;
    KFD_IOC_QUEUE_TYPE_SDMA_XGMI: u32 = 3;
    KFD_IOC_QUEUE_TYPE_SDMA_BY_ENG_ID: u32 = 4;
    KFD_MAX_QUEUE_PERCENTAGE: u32 = 100;

    KFD_IOC_EVENT_SIGNAL: u32 = 0;
    KFD_IOC_EVENT_HW_EXCEPTION: u32 = 3;
    KFD_IOC_EVENT_MEMORY: u32 = 8;
    KFD_IOC_WAIT_RESULT_COMPLETE: u32 = 0;
    KFD_SIGNAL_EVENT_LIMIT: usize = 4096;

    KFD_IOC_ALLOC_MEM_FLAGS_VRAM: u32 = 1 << 0;
    KFD_IOC_ALLOC_MEM_FLAGS_GTT: u32 = 1 << 1;
    KFD_IOC_ALLOC_MEM_FLAGS_USERPTR: u32 = 1 << 2;
    KFD_IOC_ALLOC_MEM_FLAGS_UNCACHED: u32 = 1 << 25;
    KFD_IOC_ALLOC_MEM_FLAGS_COHERENT: u32 = 1 << 26;
    KFD_IOC_ALLOC_MEM_FLAGS_NO_SUBSTITUTE: u32 = 1 << 28;
    KFD_IOC_ALLOC_MEM_FLAGS_EXECUTABLE: u32 = 1 << 30;
    KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE: u32 = 1 << 31;

    HSA_IOLINK_TYPE_XGMI: u64 = 11;
    HSA_IOLINK_FLAGS_NO_ATOMICS_64_BIT: u64 = 1 << 3;
    KFD_RUNTIME_ENABLE_MODE_ENABLE_MASK: u32 = 1;
    EC_QUEUE_WAVE_ABORT: u32 = 1;
    HSA_CAP_TRAP_DEBUG_FIRMWARE_SUPPORTED: u64 = 1 << 29;

    AMDGPU_INFO_DEV_INFO: u32 = 0x16;
    AMDGPU_INFO_MEMORY: u32 = 0x19;
    AMDGPU_INFO_GPUVM_FAULT: u32 = 0x23;
    AMDGPU_VMHUB_TYPE_MASK: u32 = 0xFF;
    AMDGPU_VMHUB_TYPE_GFX: u32 = 0;
}
