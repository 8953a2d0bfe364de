//! PM4 opcodes, from Linux's `nvd.h`.

pub const NOP: u32 = 0x10;
pub const DISPATCH_DIRECT: u32 = 0x15;
pub const WRITE_DATA: u32 = 0x37;
pub const WAIT_REG_MEM: u32 = 0x3C;
pub const INDIRECT_BUFFER: u32 = 0x3F;
pub const EVENT_WRITE: u32 = 0x46;
pub const RELEASE_MEM: u32 = 0x49;
pub const DMA_DATA: u32 = 0x50;
pub const ACQUIRE_MEM: u32 = 0x58;
pub const SET_SH_REG: u32 = 0x76;
pub const WAIT_REG_MEM64: u32 = 0x93;

/// The name of a real packet that the virtual GPU leaves out.
pub fn unmodelled(opcode: u32) -> Option<&'static str> {
    Some(match opcode {
        0x11 => "SET_BASE",
        0x12 => "CLEAR_STATE",
        0x16 => "DISPATCH_INDIRECT",
        0x1D => "ATOMIC_GDS",
        0x1E => "ATOMIC_MEM",
        0x20 => "SET_PREDICATION",
        0x21 => "REG_RMW",
        0x22 => "COND_EXEC",
        0x23 => "PRED_EXEC",
        0x28 => "CONTEXT_CONTROL",
        0x2D => "DRAW_INDEX_AUTO",
        0x39 => "MEM_SEMAPHORE",
        0x40 => "COPY_DATA",
        0x42 => "PFP_SYNC_ME",
        0x43 => "SURFACE_SYNC",
        0x45 => "COND_WRITE",
        0x47 => "EVENT_WRITE_EOP",
        0x48 => "EVENT_WRITE_EOS",

        0x59 => "REWIND",
        0x5A => "INTERRUPT",
        0x5C => "INDIRECT_BUFFER_PASID",
        0x5D => "PRIME_UTCL2",
        0x5F => "LOAD_SH_REG",
        0x63 => "LOAD_SH_REG_INDEX",
        0x68 => "SET_CONFIG_REG",
        0x69 => "SET_CONTEXT_REG",
        0x77 => "SET_SH_REG_OFFSET",
        0x78 => "SET_QUEUE_REG",
        0x79 => "SET_UCONFIG_REG",
        0x95 => "HDP_FLUSH",
        0x98 => "INVALIDATE_TLBS",
        0x99 => "AQL_PACKET",
        0x9B => "SET_SH_REG_INDEX",
        _ => return None,
    })
}

/// The body of the `EVENT_WRITE` that waits for earlier dispatches (P13).
pub const CS_PARTIAL_FLUSH: u32 = 0x407;
