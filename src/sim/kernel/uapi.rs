//! Linux's user interface, from `kfd_ioctl.h` (1.23) and `amdgpu_drm.h`.

use bitflags::bitflags;
use bytemuck::{Pod, Zeroable};

/// Every KFD ioctl; the first has number 1.
pub const IOCTL_NAMES: [&str; 0x28] = [
    "GET_VERSION",
    "CREATE_QUEUE",
    "DESTROY_QUEUE",
    "SET_MEMORY_POLICY",
    "GET_CLOCK_COUNTERS",
    "GET_PROCESS_APERTURES",
    "UPDATE_QUEUE",
    "CREATE_EVENT",
    "DESTROY_EVENT",
    "SET_EVENT",
    "RESET_EVENT",
    "WAIT_EVENTS",
    "DBG_REGISTER",
    "DBG_UNREGISTER",
    "DBG_ADDRESS_WATCH",
    "DBG_WAVE_CONTROL",
    "SET_SCRATCH_BACKING_VA",
    "GET_TILE_CONFIG",
    "SET_TRAP_HANDLER",
    "GET_PROCESS_APERTURES_NEW",
    "ACQUIRE_VM",
    "ALLOC_MEMORY_OF_GPU",
    "FREE_MEMORY_OF_GPU",
    "MAP_MEMORY_TO_GPU",
    "UNMAP_MEMORY_FROM_GPU",
    "SET_CU_MASK",
    "GET_QUEUE_WAVE_STATE",
    "GET_DMABUF_INFO",
    "IMPORT_DMABUF",
    "ALLOC_QUEUE_GWS",
    "SMI_EVENTS",
    "SVM",
    "SET_XNACK_MODE",
    "CRIU_OP",
    "AVAILABLE_MEMORY",
    "EXPORT_DMABUF",
    "RUNTIME_ENABLE",
    "DBG_TRAP",
    "CREATE_PROCESS",
    "PROFILER",
];

/// The top two bits of an offset into `/dev/kfd` say what is mapped (`kfd_priv.h`).
pub const MMAP_TYPE_MASK: u64 = 3 << 62;
pub const MMAP_TYPE_DOORBELL: u64 = 3 << 62;
pub const MMAP_TYPE_EVENTS: u64 = 2 << 62;
pub const MMAP_TYPE_MMIO: u64 = 0;
pub const MMAP_GPU_ID_SHIFT: u32 = 46;

bitflags! {
    #[derive(Clone, Copy, Debug)]
    pub struct AllocFlags: u32 {
        const VRAM = 1 << 0;
        const GTT = 1 << 1;
        const USERPTR = 1 << 2;
        const DOORBELL = 1 << 3;
        const MMIO_REMAP = 1 << 4;
        const CONTIGUOUS = 1 << 23;
        const EXT_COHERENT = 1 << 24;
        const UNCACHED = 1 << 25;
        const COHERENT = 1 << 26;
        const AQL_QUEUE_MEM = 1 << 27;
        const NO_SUBSTITUTE = 1 << 28;
        const PUBLIC = 1 << 29;
        const EXECUTABLE = 1 << 30;
        const WRITABLE = 1 << 31;
    }
}

macro_rules! plain_structs {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Pod, Zeroable)]
        #[repr(C)]
        pub struct $name { $(pub $field: $type),* }
    )*};
}

plain_structs! {
    Version { major: u32, minor: u32 }

    CreateQueue {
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

    UpdateQueue {
        ring_base_address: u64,
        queue_id: u32,
        ring_size: u32,
        queue_percentage: u32,
        queue_priority: u32,
    }

    ComputeUnitMask { queue_id: u32, bits: u32, address: u64 }

    /// The arguments of the calls that name one queue or one event.
    ObjectId { id: u32, pad: u32 }

    SaveAreaHeader {
        wave_state: [u32; 4],
        debug_offset: u32,
        debug_size: u32,
        error_cell_address: u64,
        error_event_id: u32,
        reserved: u32,
    }

    MemoryPolicy {
        alternate_aperture_base: u64,
        alternate_aperture_size: u64,
        gpu_id: u32,
        default_policy: u32,
        alternate_policy: u32,
        misc_process_flag: u32,
    }

    ScratchBacking { va_addr: u64, gpu_id: u32, pad: u32 }

    /// The tables are those of tile modes and of macro-tile modes.
    TileConfig {
        table_addresses: [u64; 2],
        table_lengths: [u32; 2],
        gpu_id: u32,
        gb_addr_config: u32,
        banks_and_ranks: [u32; 2],
    }

    QueueGws { queue_id: u32, num_gws: u32, first_gws: u32, pad: u32 }

    TrapHandler { tba_addr: u64, tma_addr: u64, gpu_id: u32, pad: u32 }

    ClockCounters { gpu: u64, cpu: u64, system: u64, system_frequency: u64, gpu_id: u32, pad: u32 }

    GetApertures { array_address: u64, num_of_nodes: u32, pad: u32 }

    Apertures {
        lds_base: u64,
        lds_limit: u64,
        scratch_base: u64,
        scratch_limit: u64,
        gpuvm_base: u64,
        gpuvm_limit: u64,
        gpu_id: u32,
        pad: u32,
    }

    AcquireVm { drm_fd: u32, gpu_id: u32 }

    AllocMemory { va_addr: u64, size: u64, handle: u64, mmap_offset: u64, gpu_id: u32, flags: u32 }

    FreeMemory { handle: u64 }

    MapMemory { handle: u64, device_ids_address: u64, n_devices: u32, n_success: u32 }

    AvailableMemory { available: u64, gpu_id: u32, pad: u32 }

    RuntimeEnable { r_debug: u64, mode_mask: u32, capabilities_mask: u32 }

    CreateEvent {
        event_page_offset: u64,
        event_trigger_data: u32,
        event_type: u32,
        auto_reset: u32,
        node_id: u32,
        event_id: u32,
        event_slot_index: u32,
    }

    WaitEvents {
        events_address: u64,
        num_events: u32,
        wait_for_all: u32,
        timeout: u32,
        wait_result: u32,
    }

    /// `data` holds the age of a signal event, or one of the two kinds of exception.
    EventEntry { data: [u64; 4], extension: u64, event_id: u32, pad: u32 }

    MemoryException {
        not_present: u32,
        read_only: u32,
        no_execute: u32,
        imprecise: u32,
        va: u64,
        gpu_id: u32,
        error_type: u32,
    }

    HardwareException { reset_type: u32, reset_cause: u32, memory_lost: u32, gpu_id: u32 }

    DrmInfo { return_address: u64, return_size: u32, query: u32, parameters: [u32; 4] }

    /// `texts` has the size and the address of the driver's name, date and description.
    DrmVersion { version: [u32; 3], pad: u32, texts: [[u64; 2]; 3] }

    HeapInfo { total: u64, usable: u64, usage: u64, max_allocation: u64 }

    /// `drm_amdgpu_info_device`. Fields that only graphics uses are lumped together.
    DeviceInfo {
        device_id: u32,
        chip_rev: u32,
        external_rev: u32,
        pci_rev: u32,
        family: u32,
        num_shader_engines: u32,
        num_shader_arrays_per_engine: u32,
        gpu_counter_freq: u32,
        max_engine_clock: u64,
        max_memory_clock: u64,
        cu_active_number: u32,
        cu_ao_mask: u32,
        cu_bitmap: [[u32; 4]; 4],
        render_backends: [u32; 3],
        pcie_gen: u32,
        ids_flags: u64,
        virtual_address_offset: u64,
        virtual_address_max: u64,
        virtual_address_alignment: u32,
        pte_fragment_size: u32,
        gart_page_size: u32,
        ce_ram_size: u32,
        vram_type: u32,
        vram_bit_width: u32,
        graphics_buffers: [u32; 14],
        wave_front_size: u32,
        num_shader_visible_vgprs: u32,
        num_cu_per_sh: u32,
        geometry: [u32; 4],
        pcie_num_lanes: u32,
        cu_ao_bitmap: [[u32; 4]; 4],
        high_va_offset: u64,
        high_va_max: u64,
        tiling: [u64; 2],
        after_6_1: [u64; 9],
        after_6_12: u64,
    }
}
