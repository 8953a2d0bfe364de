//! Calls from a running wave to the host, by the protocol of ROCm's device library (L20).
//!
//! A wave pops a packet from the free stack, fills it, pushes it on the ready stack and raises an
//! interrupt. Then it spins until the host clears the packet's ready flag, reads the answer, and
//! pushes the packet back on the free stack. The host only ever takes the whole ready stack.
//!
//! A faulty kernel can write anything here, so the host masks every index and bounds every walk.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::format::{self, Arguments, Words};
use super::transcript::Transcript;
use crate::amd::gpu::Gpu;
use crate::amd::gpu::events::Interrupt;
use crate::amd::memory::bo::{Bo, Heap};
use crate::error::{Error, Fault, Result};

// The buffer's fields. Two point to the arrays of headers and of payloads.
const HEADERS_POINTER: usize = 0;
const PAYLOADS_POINTER: usize = 8;
const DOORBELL_POINTER: usize = 16;
const FREE_STACK: usize = 24;
const READY_STACK: usize = 32;
const INDEX_MASK: usize = 40;
// The doorbell is an HSA signal. These are the fields by which a wave raises its interrupt (E4).
const DOORBELL: usize = 64;
const DOORBELL_MAILBOX: usize = DOORBELL + 16;
const DOORBELL_EVENT: usize = DOORBELL + 24;
const HEADERS: usize = 128;
// A header's fields.
const NEXT: usize = 0;
const ACTIVE_LANES: usize = 8;
const SERVICE: usize = 16;
const READY: usize = 20;
const HEADER_BYTES: usize = 24;
/// A payload has eight words for each of 64 lanes.
const LANE_BYTES: usize = 64;
const PAYLOAD_BYTES: usize = 64 * LANE_BYTES;

const PRINTF_SERVICE: u32 = 2;
const MALLOC_SERVICE: u32 = 3;

// A message comes in pieces of up to seven words, each after a descriptor with these fields.
const FIRST_PIECE: u64 = 1;
const LAST_PIECE: u64 = 2;
const LENGTH_SHIFT: u32 = 5;
const ID_SHIFT: u32 = 8;
/// In a message's first word.
const TO_STANDARD_ERROR: u64 = 1;
/// The most that unfinished messages hold together: 64 MiB.
const MAX_UNFINISHED_WORDS: usize = 8 << 20;
/// What keeping a message takes, besides its words.
const ENTRY_WORDS: usize = 8;

/// One `printf` is several calls in a row, so the listener stays awake this long after each.
const AWAKE: Duration = Duration::from_micros(200);
/// It looks at least this often, in case interrupts do not arrive.
const LONGEST_SLEEP: Duration = Duration::from_millis(250);

/// The buffer, and the thread that answers it until this is dropped.
pub struct Hostcall {
    channel: Arc<Channel>,
    listener: Option<JoinHandle<()>>,
}

struct Channel {
    memory: Bo,
    packets: usize,
    interrupt: Interrupt,
    is_closing: AtomicBool,
    gpu: Arc<Gpu>,
}

impl Hostcall {
    pub fn start(gpu: &Arc<Gpu>, transcript: &Arc<Transcript>) -> Result<Self> {
        let channel = Arc::new(Channel::new(gpu).map_err(|error| error.needed_for("printf"))?);
        let listener = Listener {
            channel: channel.clone(),
            transcript: transcript.clone(),
            unfinished: HashMap::new(),
            unfinished_words: 0,
            last_id: 0,
        };
        let thread = std::thread::Builder::new().name("hcq-printf".into());
        let listener = thread.spawn(|| listener.run()).map_err(|error| Error::no_thread(&error))?;
        Ok(Self { channel, listener: Some(listener) })
    }

    pub fn address(&self) -> u64 {
        self.channel.memory.address()
    }
}

impl Drop for Hostcall {
    fn drop(&mut self) {
        let Some(listener) = self.listener.take() else { return };
        if !self.channel.memory.fork_guard().is_same_process() {
            return std::mem::forget(listener);
        }
        self.channel.is_closing.store(true, Release);
        self.channel.interrupt.raise();
        let _ = listener.join();
    }
}

impl Channel {
    fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        // A wave does not check whether the free stack is empty, so there is a packet for every wave
        // that the GPU can hold.
        let waves = gpu.info.compute_units * gpu.compute()?.wave_state.waves;
        let packets = (waves as usize).next_power_of_two();
        let channel = Self {
            memory: Bo::new(&gpu.vm, Heap::Gtt, payloads(packets) + packets * PAYLOAD_BYTES)?,
            packets,
            interrupt: gpu.monitor.events.new_interrupt()?,
            is_closing: AtomicBool::new(false),
            gpu: gpu.clone(),
        };
        let (base, mailbox) = (channel.memory.address(), channel.interrupt.mailbox);
        // A link is a packet's index, with a count of its uses above that. 0 ends a stack, so packet 0
        // starts with a count of 1.
        let link = |index: usize| if index == 0 { packets } else { index } as u64;
        let fields = [
            (HEADERS_POINTER, base + HEADERS as u64),
            (PAYLOADS_POINTER, base + payloads(packets) as u64),
            (DOORBELL_POINTER, base + DOORBELL as u64),
            (FREE_STACK, link(packets - 1)),
            (READY_STACK, 0),
            (INDEX_MASK, packets as u64 - 1),
            (DOORBELL_MAILBOX, mailbox.address),
            (DOORBELL_EVENT, mailbox.event_id.into()),
        ];
        let links =
            (0..packets).map(|index| (header(index) + NEXT, index.checked_sub(1).map_or(0, link)));
        for (offset, value) in fields.into_iter().chain(links) {
            channel.word(offset).store(value, Release);
        }
        Ok(channel)
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        self.memory.double_word(offset)
    }

    /// The indices of the packets that are ready, oldest first.
    fn take_ready(&self) -> Vec<usize> {
        let index = |link: u64| (link != 0).then_some(link as usize % self.packets);
        let top = index(self.word(READY_STACK).swap(0, Acquire));
        let below = |&packet: &usize| index(self.word(header(packet) + NEXT).load(Relaxed));
        let mut ready: Vec<_> = std::iter::successors(top, below).take(self.packets).collect();
        ready.reverse();
        ready
    }
}

fn header(packet: usize) -> usize {
    HEADERS + packet * HEADER_BYTES
}

/// Where the payloads start.
fn payloads(packets: usize) -> usize {
    header(packets).next_multiple_of(PAYLOAD_BYTES)
}

struct Listener {
    channel: Arc<Channel>,
    transcript: Arc<Transcript>,
    /// The messages whose last piece has not come, by the id that each was given.
    unfinished: HashMap<u64, Vec<u64>>,
    unfinished_words: usize,
    last_id: u64,
}

impl Listener {
    fn run(mut self) {
        let channel = self.channel.clone();
        let mut last_call = Instant::now();
        while !channel.is_closing.load(Acquire) {
            for packet in channel.take_ready() {
                // On RDNA4 Linux steps over the trap that follows a failed assertion, and the wave
                // would run on into whatever code comes next (N12). So it never gets its answer, and
                // waits until its queue is destroyed.
                match self.answer(packet) {
                    Ok(()) => channel.memory.word(header(packet) + READY).store(0, Release),
                    Err(fault) => channel.gpu.health.stop(fault),
                }
                last_call = Instant::now();
            }
            match last_call.elapsed() {
                quiet if quiet < AWAKE => std::thread::yield_now(),
                quiet => channel.interrupt.sleep(quiet.min(LONGEST_SLEEP)),
            }
        }
    }

    fn answer(&mut self, packet: usize) -> Result<(), Fault> {
        let channel = self.channel.clone();
        let service = channel.memory.word(header(packet) + SERVICE).load(Relaxed);
        let active = channel.word(header(packet) + ACTIVE_LANES).load(Relaxed);
        for lane in (0..64).filter(|lane| active >> lane & 1 != 0) {
            let slot = payloads(channel.packets) + packet * PAYLOAD_BYTES + lane * LANE_BYTES;
            let words = std::array::from_fn(|index| channel.word(slot + 8 * index).load(Relaxed));
            let answer = match service {
                PRINTF_SERVICE => self.take_piece(words)?,
                MALLOC_SERVICE => return Err(Fault::Unserved { service: "device malloc".into() }),
                _ => {
                    return Err(Fault::Unserved { service: format!("hostcall service {service}") });
                }
            };
            channel.word(slot).store(answer, Relaxed);
        }
        Ok(())
    }

    /// Returns the descriptor for the next piece, or after the last what `printf` returns.
    fn take_piece(&mut self, [mut descriptor, words @ ..]: [u64; 8]) -> Result<u64, Fault> {
        let piece = &words[..(descriptor >> LENGTH_SHIFT & 7) as usize];
        let earlier = if descriptor & FIRST_PIECE != 0 {
            self.last_id += 1;
            descriptor = (descriptor % (1 << ID_SHIFT)) & !FIRST_PIECE | self.last_id << ID_SHIFT;
            Some(Vec::new())
        } else {
            let earlier = self.unfinished.remove(&(descriptor >> ID_SHIFT));
            earlier.inspect(|words| self.unfinished_words -= words.len() + ENTRY_WORDS)
        };
        let Some(mut message) = earlier.filter(|_| self.unfinished_words < MAX_UNFINISHED_WORDS)
        else {
            self.transcript.note_loss();
            return Ok(descriptor);
        };
        message.extend(piece);
        if descriptor & LAST_PIECE != 0 {
            return self.print(&message);
        }
        self.unfinished_words += message.len() + ENTRY_WORDS;
        self.unfinished.insert(descriptor >> ID_SHIFT, message);
        Ok(descriptor)
    }

    fn print(&self, message: &[u64]) -> Result<u64, Fault> {
        let Some((control, rest)) = message.split_first() else { return Ok(0) };
        let mut words = Words(bytemuck::cast_slice(rest));
        let text = format::render(words.string().unwrap_or_default(), &mut words);
        // No other sign tells an assertion from a `printf`. HIP and Triton both word it so.
        let message = String::from_utf8_lossy(&text);
        if control & TO_STANDARD_ERROR != 0 && message.contains("assertion") {
            return Err(Fault::Assertion { message: message.trim_end().into() });
        }
        self.transcript.append(&text);
        Ok(text.len() as u64)
    }
}
