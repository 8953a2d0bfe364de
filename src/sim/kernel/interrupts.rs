//! What Linux does when a GPU interrupts (`kfd_int_process_v11.c`).

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytemuck::{Zeroable, bytes_of};

use super::events::{self, Events};
use super::uapi::{HardwareException, MemoryException, SaveAreaHeader};
use crate::sim::config::{Config, Linux, Rejected};
use crate::sim::engine::{EngineId, Interrupts, QueueError};
use crate::sim::gpu::Gpu;
use crate::sim::memory::{Client, Fault, FaultRecord, PAGE, Requester, Use, Vm};
use crate::sim::sync::lock;

/// How long after the reset event the memory event fires, when a faulting queue has to be reset.
/// It is long enough for a client that the first wakes to look before the second.
const RESET_DURATION: Duration = Duration::from_millis(20);

pub struct InterruptHandler {
    linux: Linux,
    fault_resets: bool,
    /// Whether the machine was configured never to deliver a signal's interrupt.
    is_deaf: bool,
    events: Arc<Events>,
    client: Arc<dyn Client>,
    pub losing: AtomicBool,
    /// Whether `RUNTIME_ENABLE` is in force (K16).
    pub runtime_enabled: AtomicBool,
}

impl InterruptHandler {
    pub fn new(config: &Config, events: Arc<Events>, client: Arc<dyn Client>) -> Self {
        Self {
            linux: config.linux,
            fault_resets: config.flaws.fault_resets,
            is_deaf: config.flaws.rejected.contains(Rejected::INTERRUPTS),
            events,
            client,
            losing: false.into(),
            runtime_enabled: false.into(),
        }
    }

    /// `send_exception_work_handler`, which reads the header through its CPU address (E11).
    fn send_exception(&self, save_area: u64, error: QueueError) {
        if !self.runtime_enabled.load(Ordering::SeqCst) {
            return;
        }
        let Ok(header) = self.client.get::<SaveAreaHeader>(save_area) else { return };
        // Like Linux it copies in and out, ignores a bad cell, and still sets the event. An atomic
        // update would crash if the client unmapped the cell just then.
        let cell = header.error_cell_address;
        if let Ok(codes) = self.client.get::<u64>(cell) {
            let _ = self.client.put(cell, bytes_of(&(codes | 1 << (error as u32 - 1))));
        }
        self.events.set(header.error_event_id);
    }
}

impl Interrupts for InterruptHandler {
    fn signal(&self, context: u32) {
        if !self.is_deaf && !self.losing.load(Ordering::SeqCst) {
            self.events.interrupt(context);
        }
    }

    /// `ReadOnly` means just a write, and `NoExecute` is never set (E10).
    fn page_fault(&self, gpu: &Gpu, engine: EngineId, vm: &Vm, fault: &Fault) {
        // Linux 6.1 only logs the fault (E9).
        if self.linux == Linux::V6_1 {
            return;
        }
        *lock(&vm.last_fault) = record(gpu, engine, fault);
        vm.evict();
        // Linux evicts before it fires the memory event, and resets a queue that does not leave (E14).
        if self.fault_resets {
            self.reset(gpu);
            std::thread::sleep(RESET_DURATION);
        }
        let details = MemoryException {
            not_present: (!fault.page_present()).into(),
            read_only: (fault.usage == Use::Write).into(),
            va: fault.address - fault.address % PAGE,
            gpu_id: gpu.id,
            ..Zeroable::zeroed()
        };
        self.events.raise(events::MEMORY, bytes_of(&details));
    }

    fn queue_error(&self, gpu: &Gpu, save_area: u64, error: QueueError) {
        self.send_exception(save_area, error);
        // `kfd_dqm_suspend_bad_queue_mes` follows, and may have to reset the queue (E14).
        if self.fault_resets && error != QueueError::WaveAbort {
            self.reset(gpu);
        }
    }

    /// `kfd_signal_reset_event`.
    fn reset(&self, gpu: &Gpu) {
        let details = HardwareException { memory_lost: 1, gpu_id: gpu.id, ..Zeroable::zeroed() };
        self.events.raise(events::HARDWARE_EXCEPTION, bytes_of(&details));
    }
}

/// What the interrupt handler keeps for `AMDGPU_INFO_GPUVM_FAULT` (E13). The status is the
/// register `VM_L2_PROTECTION_FAULT_STATUS`, and the ids are those of `gfxhub_client_ids`.
fn record(gpu: &Gpu, engine: EngineId, fault: &Fault) -> FaultRecord {
    const GRAPHICS_HUB: u32 = 0;
    const MULTIMEDIA_HUB: u32 = 1;
    /// The first of the VMIDs that Linux gives to KFD.
    const VMID: u32 = 8;
    let (hub, client) = match (fault.requester, engine) {
        (Requester::VectorCache, _) => (GRAPHICS_HUB, 8),
        (Requester::InstructionCache, _) => (GRAPHICS_HUB, 9),
        (Requester::ScalarCache, _) => (GRAPHICS_HUB, 10),
        // The command processor's fetcher (CPF), and the rest of it (CPC).
        (_, EngineId::Compute) if fault.usage == Use::Command => (GRAPHICS_HUB, 4),
        (_, EngineId::Compute) => (GRAPHICS_HUB, 5),
        // SDMA 4 lies behind the other hub (`mmhub_client_ids_aldebaran`).
        (_, EngineId::Sdma(number)) if gpu.chip.generation.has_sdma_4 => {
            (MULTIMEDIA_HUB, 256 + number % 5)
        }
        (_, EngineId::Sdma(number)) => (GRAPHICS_HUB, 13 + number),
    };
    // One bit for each thing that the page lacks: being valid, readable, writable or executable.
    let lacking = u32::from(!fault.page_present())
        | match fault.usage {
            Use::Read => 2,
            Use::Write => 4,
            Use::Execute | Use::Command => 8,
        };
    let is_write = u32::from(fault.usage == Use::Write);
    let status = lacking << 4 | client << 9 | is_write << 18 | VMID << 20;
    FaultRecord { page: fault.address - fault.address % PAGE, status, hub }
}
