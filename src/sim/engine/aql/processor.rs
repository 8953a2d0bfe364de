//! Carries out the AQL packets of one queue, each to its end before the next. For the hazard
//! checks, one without the barrier bit overlaps those before it.

use super::microcode::Microcode;
use super::packet::{self, Body, INVALID, Launch, PACKET_DWORDS, Packet};
use super::shared::{KernelDescriptor, QueueDescriptor, Signal};
use crate::sim::engine::QueueError;
use crate::sim::engine::packet_source::PacketSource;
use crate::sim::engine::pm4::CommandProcessor;
use crate::sim::engine::turn::{Halt, Outcome, Step, Turn};
use crate::sim::gpu::Gpu;
use crate::sim::memory::{Use, Width};
use crate::sim::monitor::Report;

const PACKET_BYTES: u64 = PACKET_DWORDS as u64 * 4;

/// What the firmware asks of the client (ROCr's `DynamicQueueEventsHandler`).
const NEEDS_SCRATCH_FOR_WAVE64: u64 = 0x1;
const NEEDS_SCRATCH_FOR_WAVE32: u64 = 0x401;
const TAKE_SCRATCH_BACK: u64 = 0x200;

pub struct AqlProcessor {
    /// The write pointer when it was last read. It counts packets and never wraps.
    written: u64,
    /// The packets before this one were seen to be valid when the queue was last informed.
    seen: u64,
    stage: Stage,
    microcode: Microcode,
    pm4: CommandProcessor,
}

#[derive(Clone, Copy, Default)]
enum Stage {
    #[default]
    Fetching,
    /// The packet waits for its signals.
    Held(Packet),
    Running {
        packet: Packet,
        start: u64,
    },
    /// The client is to provide scratch, and then zero this signal.
    AwaitingScratch(Signal),
    /// The client is to free scratch that was lent for one dispatch.
    ReturningScratch,
}

impl AqlProcessor {
    pub fn new(gpu: &Gpu) -> Self {
        let (written, seen, stage, microcode) = Default::default();
        Self { written, seen, stage, microcode, pm4: CommandProcessor::new(gpu) }
    }

    /// The doorbell holds the index of a packet, not the position after it (Q15). Several
    /// producers may ring in any order.
    pub fn poll(&mut self, turn: &Turn<'_>) -> Outcome {
        let doorbell = turn.queue.doorbell.take().map_err(Halt::stuck)?;
        if doorbell.is_some() || self.microcode.index < self.written {
            self.written = turn.memory.load(turn.queue.write_pointer, Width::Qword)?;
        }
        match doorbell {
            Some(index) if index >= self.written => {
                let message = format!("the doorbell names AQL packet {index} of {}", self.written);
                Err(Halt::stuck(Report::error("Q15", message)))
            }
            _ => Ok(()),
        }
    }

    pub fn step(&mut self, turn: &Turn<'_>) -> Outcome<Step> {
        let next = match self.stage {
            Stage::Fetching => self.fetch(turn)?.map(Stage::Held),
            Stage::Held(packet) if is_held(turn, &packet.body)? => None,
            Stage::Held(packet) => {
                if matches!(packet.body, Body::Barrier { .. } | Body::BarrierValue { .. }) {
                    turn.inform();
                }
                Some(self.launch(turn, packet)?)
            }
            Stage::Running { .. } if self.microcode.available() > 0 || self.pm4.is_busy() => {
                return self.pm4.advance(turn, &mut self.microcode);
            }
            Stage::Running { packet, start } => Some(self.complete(turn, &packet, start)?),
            Stage::AwaitingScratch(signal) => (signal.value(turn)? == 0).then_some(Stage::Fetching),
            Stage::ReturningScratch => {
                (!QueueDescriptor::read(turn)?.uses_scratch_once()).then_some(Stage::Fetching)
            }
        };
        self.stage = next.unwrap_or(self.stage);
        Ok(if next.is_some() { Step::Advanced } else { Step::Blocked })
    }

    /// A producer moves the write pointer first, and writes the header last.
    fn fetch(&mut self, turn: &Turn<'_>) -> Outcome<Option<Packet>> {
        let index = self.microcode.index;
        let slots = u64::from(turn.queue.ring_bytes) / PACKET_BYTES;
        let slot_of = |index| turn.queue.ring.wrapping_add(index % slots * PACKET_BYTES);
        let kind = |index| turn.memory.load(slot_of(index), Width::Dword).map(|at| at as u8);
        if index == self.seen {
            while self.seen < self.written.min(index + slots) && kind(self.seen)? != INVALID as u8 {
                self.seen += 1;
            }
            if index == self.seen {
                return Ok(None);
            }
            turn.inform();
        }
        let slot = slot_of(index);
        let mut dwords = [0; PACKET_DWORDS];
        turn.memory.read(slot, bytemuck::cast_slice_mut(&mut dwords), Use::Command)?;
        let packet = packet::decode(&dwords);
        let packet = packet.map_err(|report| self.microcode.reject(report, &dwords))?;
        turn.trace("aql", &dwords, &packet);
        self.microcode.slot = slot;
        Ok(Some(packet))
    }

    fn launch(&mut self, turn: &Turn<'_>, packet: Packet) -> Outcome<Stage> {
        let mut dispatch = None;
        if let Body::Dispatch(launch) = &packet.body {
            let queue = QueueDescriptor::read(turn)?;
            let kernel = KernelDescriptor::read(turn, launch.descriptor)?;
            if let Some(stage) = ask_for_scratch(turn, launch, &kernel, &queue)? {
                self.pm4.drain(turn);
                return Ok(stage);
            }
            dispatch = Some((launch, kernel, queue));
        }
        if packet.barrier {
            self.microcode.barrier();
        }
        self.microcode.acquire(packet.acquire);
        if let Some((launch, kernel, queue)) = dispatch {
            self.microcode.dispatch(turn, launch, &kernel, &queue);
        } else if let Body::Pm4(jump) = &packet.body {
            self.microcode.append(jump);
        }
        self.microcode.release(packet.release);
        Ok(Stage::Running { packet, start: turn.queue.gpu.clock() })
    }

    /// The slot is freed only now, since a kernel may read its packet.
    fn complete(&mut self, turn: &Turn<'_>, packet: &Packet, start: u64) -> Outcome<Stage> {
        let queue = QueueDescriptor::read(turn)?;
        if packet.completion != 0 {
            turn.watch().inspect(|watch| watch.announce(watch.now()));
        }
        self.microcode.index += 1;
        turn.memory.store(self.microcode.slot, Width::Dword, INVALID.into())?;
        turn.memory.store(turn.queue.read_pointer, Width::Qword, self.microcode.index)?;
        if packet.completion != 0 {
            let signal = Signal(packet.completion);
            if queue.profiles() {
                signal.stamp(turn, start)?;
            }
            signal.change(turn, |value| value.wrapping_sub(1))?;
        }
        if queue.uses_scratch_once() && matches!(packet.body, Body::Dispatch(_)) {
            self.pm4.drain(turn);
            queue.inactive_signal.change(turn, |_| TAKE_SCRATCH_BACK)?;
            return Ok(Stage::ReturningScratch);
        }
        Ok(Stage::Fetching)
    }
}

fn is_held(turn: &Turn<'_>, body: &Body) -> Outcome<bool> {
    Ok(match *body {
        Body::Barrier { all, signals } => {
            let used = signals.into_iter().filter(|&address| address != 0);
            let values = used.map(|address| Signal(address).value(turn));
            let values = values.collect::<Outcome<Vec<_>>>()?;
            if all { values.iter().any(|&value| value != 0) } else { !values.contains(&0) }
        }
        Body::BarrierValue { signal, mask, condition, value } => {
            signal != 0 && !condition.holds(Signal(signal).value(turn)? & mask, value)
        }
        Body::Dispatch(_) | Body::Pm4(_) => false,
    })
}

/// Gives the stage in which to wait, if the queue has too little.
fn ask_for_scratch(
    turn: &Turn<'_>,
    launch: &Launch,
    kernel: &KernelDescriptor,
    queue: &QueueDescriptor,
) -> Outcome<Option<Stage>> {
    let (lanes, request) = match kernel.is_wave32() {
        true => (32, NEEDS_SCRATCH_FOR_WAVE32),
        false => (64, NEEDS_SCRATCH_FOR_WAVE64),
    };
    let (needed, present) = (u64::from(launch.private_bytes) * lanes, queue.scratch_per_wave());
    if needed <= present {
        return Ok(None);
    }
    if queue.inactive_signal.0 == 0 {
        let message = format!(
            "a wave needs {needed} bytes of scratch, and the AQL queue has {present} and no signal \
             to ask with"
        );
        return Err(Box::new(Halt::Error(
            QueueError::InvalidDispatch,
            Report::error("P11", message),
        )));
    }
    queue.inactive_signal.change(turn, |_| request)?;
    Ok(Some(Stage::AwaitingScratch(queue.inactive_signal)))
}
