//! Queues, with their buffers and doorbells.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;

use super::*;

pub const COMPUTE: u32 = 0;
pub const SDMA: u32 = 1;
pub const SDMA_XGMI: u32 = 3;
pub const SDMA_BY_ENGINE: u32 = 4;

/// The sizes of Q9, for 96 compute units.
pub const CONTROL_STACK: u32 = 0xA000;
pub const CONTEXT: u32 = 0x2BE_A000;
pub const DEBUG_AREA: u32 = 0x1_8000;
pub const SAVE_AREA: u64 = 0x2C0_2000;

/// Offsets in a queue's page of cells.
pub const WRITE_POINTER: u64 = 0;
pub const READ_POINTER: u64 = 64;
pub const ERROR_CELL: u64 = 128;
const DONE: u64 = 192;

/// The arguments of `CREATE_QUEUE` (Q1), correct until a test changes them.
pub struct Plan {
    pub gpu: usize,
    pub kind: u32,
    pub ring: Buffer,
    pub ring_offset: u64,
    pub ring_size: u32,
    pub cells: Buffer,
    pub write_pointer: u64,
    pub read_pointer: u64,
    pub percentage: u32,
    pub priority: u32,
    pub eop: Option<Buffer>,
    pub eop_size: u32,
    pub save_area: Option<Buffer>,
    pub context: u32,
    pub control_stack: u32,
    pub engine: u32,
    pub error_event: u32,
    /// Whether the chip's SDMA fences have no memory type (C19).
    pub plain_fences: bool,
}

impl Plan {
    pub fn args(&self, client: &Client) -> [u32; 24] {
        let address = |buffer: &Option<Buffer>| buffer.as_ref().map_or(0, |buffer| buffer.address);
        let (ring, write, read) =
            (self.ring.address + self.ring_offset, self.write_pointer, self.read_pointer);
        let (eop, save) = (address(&self.eop), address(&self.save_area));
        let words: [&[u32]; 4] = [
            &[lo(ring), hi(ring), lo(write), hi(write), lo(read), hi(read), 0, 0],
            &[
                self.ring_size,
                client.gpus[self.gpu].id,
                self.kind,
                self.percentage,
                self.priority,
                0,
            ],
            &[lo(eop), hi(eop), self.eop_size, 0, lo(save), hi(save)],
            &[self.context, self.control_stack, self.engine, 0],
        ];
        words.concat().try_into().unwrap()
    }
}

pub struct Queue {
    pub plan: Plan,
    pub id: u32,
    pub doorbell_offset: u64,
    pub doorbells: Pages,
    /// Dwords written so far.
    pub written: Cell<u64>,
    fences: Cell<u32>,
}

impl Client {
    pub fn plan_on(&self, gpu: usize, kind: u32, ring_size: u32) -> Plan {
        let cells = self.buffer_on(gpu, 4096, GTT);
        let mut plan = Plan {
            gpu,
            kind,
            ring: self.buffer_on(gpu, ring_size.into(), GTT),
            ring_offset: 0,
            ring_size,
            write_pointer: cells.address + WRITE_POINTER,
            read_pointer: cells.address + READ_POINTER,
            cells,
            percentage: 100,
            priority: 7,
            eop: None,
            eop_size: 0,
            save_area: None,
            context: 0,
            control_stack: 0,
            engine: 0,
            error_event: 0,
            plain_fences: self.gpus[gpu].chip < 100_000,
        };
        if kind == COMPUTE {
            let (control_stack, context, debug, dies) = match self.gpus[gpu].chip {
                120_001 => (0x7000, 0x1D4_7000, 0x1_0000, 1),
                90_402 => (0x3000, 0x162_1000, 0xBE00, 8),
                _ => (CONTROL_STACK, CONTEXT, DEBUG_AREA, 1),
            };
            let save_area = self.buffer_on(gpu, ((context + debug) * dies).into(), GTT);
            let cell = plan.cells.address + ERROR_CELL;
            if self.event_page.is_some() {
                plan.error_event = self.create_event(SIGNAL_EVENT, false, 0).unwrap();
            }
            for die in 0..dies {
                let header =
                    [context * (dies - die), debug * dies, lo(cell), hi(cell), plan.error_event];
                save_area.set(u64::from(die * context) + 16, &header);
            }
            (plan.eop, plan.eop_size) = (Some(self.buffer_on(gpu, 4096, VRAM)), 4096);
            plan.save_area = Some(save_area);
            (plan.context, plan.control_stack) = (context, control_stack);
        }
        plan
    }

    pub fn plan(&self, kind: u32) -> Plan {
        self.plan_on(0, kind, 4096)
    }

    pub fn create(&self, plan: Plan) -> Result<Queue, Errno> {
        let args = self.call(CREATE_QUEUE, plan.args(self))?;
        let (doorbell_offset, id) = (qword(&args, 6), args[13]);
        let doorbells = Pages::anonymous(0x2000, libc::PROT_NONE);
        self.mmap(&doorbells, &self.kfd, doorbell_offset & !0x1FFF, libc::MAP_SHARED)?;
        Ok(Queue { plan, id, doorbell_offset, doorbells, written: 0.into(), fences: 0.into() })
    }

    pub fn queue(&self, kind: u32) -> Queue {
        self.create(self.plan(kind)).unwrap()
    }

    pub fn set_percentage(&self, queue: &Queue, percentage: u32) -> Result<(), Errno> {
        let Plan { ring, ring_size, .. } = &queue.plan;
        self.call(
            UPDATE_QUEUE,
            [lo(ring.address), hi(ring.address), queue.id, *ring_size, percentage, 7],
        )
        .map(drop)
    }

    pub fn destroy(&self, queue: &Queue) -> Result<(), Errno> {
        self.call(DESTROY_QUEUE, [queue.id, 0]).map(drop)
    }
}

impl Queue {
    fn is_compute(&self) -> bool {
        self.plan.kind == COMPUTE
    }

    pub fn ring_dwords(&self) -> u64 {
        u64::from(self.plan.ring_size / 4)
    }

    /// The write pointer for what has been written (Q15).
    pub fn pointer(&self) -> u64 {
        self.written.get() * if self.is_compute() { 1 } else { 4 }
    }

    pub fn read_pointer(&self) -> u64 {
        self.plan.cells.get64(READ_POINTER)
    }

    /// Dwords that the engine has yet to read (Q16, Q17).
    pub fn unread(&self) -> u64 {
        match self.is_compute() {
            true => self.written.get().wrapping_sub(self.read_pointer()) & (self.ring_dwords() - 1),
            false => self.written.get() - self.read_pointer() / 4,
        }
    }

    /// Puts dwords in the ring, with no regard for room or for its end.
    pub fn write(&self, dwords: &[u32]) {
        for &dword in dwords {
            let position = self.written.replace(self.written.get() + 1);
            self.plan.ring.set(position % self.ring_dwords() * 4, &[dword]);
        }
    }

    pub fn set_write_pointer(&self, value: u64) {
        self.plan.cells.qword(WRITE_POINTER).store(value, SeqCst);
    }

    pub fn ring(&self, value: u64) {
        self.doorbells.qword(self.doorbell_offset & 0x1FFF).store(value, SeqCst);
    }

    pub fn publish(&self) {
        self.set_write_pointer(self.pointer());
        self.ring(self.pointer());
    }

    /// Submits packets by the rules: it waits for room, and pads an SDMA ring's tail (S13).
    pub fn submit(&self, dwords: &[u32]) {
        let tail = self.ring_dwords() - self.written.get() % self.ring_dwords();
        let len = dwords.len() as u64;
        let padding = if !self.is_compute() && len > tail { tail } else { 0 };
        eventually(|| self.unread() + padding + len < self.ring_dwords());
        self.write(&vec![0; padding as usize]);
        self.write(dwords);
        self.publish();
    }

    /// Submits packets and then a fence.
    pub fn start(&self, dwords: &[u32]) {
        self.fences.set(self.fences.get() + 1);
        let signal = self.signal(self.plan.cells.address + DONE, self.fences.get());
        self.submit(&[dwords, &signal].concat());
    }

    pub fn is_done(&self) -> bool {
        self.plan.cells.get(DONE) == self.fences.get()
    }

    #[track_caller]
    pub fn run(&self, dwords: &[u32]) {
        self.start(dwords);
        eventually(|| self.is_done());
    }

    pub fn signal(&self, address: u64, value: u32) -> Vec<u32> {
        if self.is_compute() {
            packets::release(address, value)
        } else if self.plan.plain_fences {
            packets::plain_fence(address, value)
        } else {
            packets::fence(address, value)
        }
    }

    /// Waits for at least `value`.
    pub fn wait(&self, address: u64, value: u32) -> Vec<u32> {
        let wait = if self.is_compute() { packets::wait } else { packets::poll };
        wait(packets::AT_LEAST, address, value)
    }

    /// Writes an event's mailbox and interrupts (E4).
    pub fn wake(&self, mailbox: u64, event: u32) -> Vec<u32> {
        match self.is_compute() {
            true => {
                vec![0xC006_4900, 0x514, 0x2200_0000, lo(mailbox), hi(mailbox), event, 0, event]
            }
            false => [packets::fence(mailbox, event), vec![6, event]].concat(),
        }
    }
}
