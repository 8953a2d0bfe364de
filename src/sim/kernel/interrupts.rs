//! What Linux does when a GPU interrupts (`kfd_int_process_v11.c`).

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytemuck::{Zeroable, bytes_of};

use super::events::{self, Events};
use super::uapi::{HardwareException, MemoryException, SaveAreaHeader};
use crate::sim::config::Linux;
use crate::sim::engine::{Interrupts, QueueError};
use crate::sim::gpu::Gpu;
use crate::sim::memory::{Client, Fault, PAGE, Use, Vm};

pub struct InterruptHandler {
    linux: Linux,
    events: Arc<Events>,
    client: Arc<dyn Client>,
    pub losing: AtomicBool,
    /// Whether `RUNTIME_ENABLE` is in force (K16).
    pub runtime_enabled: AtomicBool,
}

impl InterruptHandler {
    pub fn new(linux: Linux, events: Arc<Events>, client: Arc<dyn Client>) -> Self {
        Self { linux, events, client, losing: false.into(), runtime_enabled: false.into() }
    }
}

impl Interrupts for InterruptHandler {
    fn signal(&self, context: u32) {
        if !self.losing.load(Ordering::SeqCst) {
            self.events.interrupt(context);
        }
    }

    /// `ReadOnly` means just a write, and `NoExecute` is never set (E10).
    fn page_fault(&self, gpu: &Gpu, vm: &Vm, fault: &Fault) {
        // It only logs the fault (E9).
        if self.linux == Linux::V6_1 {
            return;
        }
        vm.evict();
        let details = MemoryException {
            not_present: (!fault.page_present()).into(),
            read_only: (fault.usage == Use::Write).into(),
            va: fault.address - fault.address % PAGE,
            gpu_id: gpu.id,
            ..Zeroable::zeroed()
        };
        self.events.raise(events::MEMORY, bytes_of(&details));
    }

    /// `send_exception_work_handler`, which reads the header through its CPU address (E11).
    fn queue_error(&self, save_area: u64, error: QueueError) {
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

    /// `kfd_signal_reset_event`.
    fn reset(&self, gpu: &Gpu) {
        let details = HardwareException { memory_lost: 1, gpu_id: gpu.id, ..Zeroable::zeroed() };
        self.events.raise(events::HARDWARE_EXCEPTION, bytes_of(&details));
    }
}
