//! A compute list as PM4 words.
//!
//! Under PM4 launches overlap and no cache is flushed unless a packet says so (P13, P24). So each
//! launch is preceded by a wait for the earlier ones and by an invalidation of the caches that may
//! be stale, and each signal writes the caches back. A list assumes nothing about what ran before
//! it. Within a list, a register is sent only when its value changes, since each queue keeps its
//! own registers (P27).

use std::any::Any;
use std::ops::Range;

use super::kernel::Kernel;
use crate::amd::discovery::generation::Compute;
use crate::amd::gpu::events::Events;
use crate::amd::packets::halves;
use crate::amd::packets::pm4::{self, ScratchRegisters, register};
use crate::backend::recording::{Command, Dispatch, Mark, Recording};
use crate::backend::switches::Switches;

/// A long list is cut into indirect buffers of this length, which keeps each aligned (P22).
pub const PIECE_WORDS: usize = pm4::MAX_INDIRECT_WORDS.next_power_of_two() / 2;
/// An upper bound on the words of one command.
const COMMAND_WORDS: usize = 512;

pub struct Pm4Words {
    pub compute: &'static Compute,
    switches: Switches,
    /// `Some` under the switch `all-registers`, where each launch sends the queue's scratch registers
    /// along with all the others.
    resent_scratch: Option<ScratchRegisters>,
    pub words: Vec<u32>,
    /// One for each command.
    pub placed: Vec<Placed>,
    pub state: State,
}

/// Where a command ended up.
#[derive(Clone, Default)]
pub struct Placed {
    pub words: Range<usize>,
    /// A dispatch's user SGPRs, in `Pm4Words::words`. Their addresses are filled in at submission.
    /// Its DISPATCH_DIRECT packet comes right after them.
    pub user_data: Range<usize>,
    /// A dispatch's argument block, as bytes of the command buffer.
    pub block: Range<usize>,
    pub dispatch_id: u32,
}

/// The state in which the words so far leave the GPU.
#[derive(Clone, Copy, Default)]
pub struct State {
    pub dispatches: u32,
    pub argument_bytes: usize,
    /// The most scratch that a wave of any dispatch needs.
    pub scratch_bytes: u32,
    /// Whether a kernel's writes may still be in a cache.
    pub unreleased: bool,
    /// Whether every earlier dispatch is known to have ended.
    drained: bool,
    /// Whether the caches hold nothing stale that another engine or the host wrote.
    coherent: bool,
    sent: Option<Registers>,
}

#[derive(Clone, Copy)]
struct Registers {
    /// An index into the recording's functions.
    function: usize,
    entry: u64,
    resources: [u32; 3],
    group_size: [u32; 3],
}

pub fn kernel_of<'a>(recording: &'a Recording, dispatch: &Dispatch) -> &'a Kernel {
    let function: &dyn Any = &*recording.functions[dispatch.function];
    function.downcast_ref().expect("the API admits only kernels of the list's own device")
}

pub fn wait(words: &mut Vec<u32>, mark: Mark, switches: Switches) {
    let offload = !switches.contains(Switches::NO_OFFLOAD);
    words.extend_from_slice(&pm4::wait_at_least(mark.address, mark.value, offload));
}

/// Writes the caches back, stores the value, and wakes the host.
pub fn signal(words: &mut Vec<u32>, mark: Mark, compute: &Compute, events: &Events) {
    words.extend_from_slice(&pm4::store(mark.address, mark.value, compute.release));
    words.extend_from_slice(&pm4::wake(events.mailbox(mark.wake)));
}

impl Pm4Words {
    pub fn new(compute: &'static Compute, switches: Switches) -> Self {
        let resent_scratch = switches.contains(Switches::ALL_REGISTERS).then(Default::default);
        let (words, placed, state) = Default::default();
        Self { compute, switches, resent_scratch, words, placed, state }
    }

    pub fn clear(&mut self) {
        self.words.clear();
        self.placed.clear();
        self.state = State::default();
    }

    /// Returns whether the words name another scratch, and so must be encoded afresh.
    #[inline]
    pub fn set_scratch(&mut self, scratch: ScratchRegisters) -> bool {
        self.resent_scratch
            .as_mut()
            .is_some_and(|named| std::mem::replace(named, scratch) != scratch)
    }

    #[inline]
    pub fn push(&mut self, recording: &Recording, command: &Command, events: &Events) {
        self.stay_within_piece();
        let start = self.words.len();
        let placed = if let Command::Dispatch(dispatch) = command {
            self.dispatch(recording, dispatch)
        } else {
            self.push_other(recording, command, events);
            Placed::default()
        };
        self.placed.push(Placed { words: start..self.words.len(), ..placed });
    }

    /// Pads to the end of the indirect buffer if the next command might cross it, as no packet may.
    #[inline]
    fn stay_within_piece(&mut self) {
        let room = PIECE_WORDS - self.words.len() % PIECE_WORDS;
        if room < COMMAND_WORDS {
            self.words.resize(self.words.len() + room, pm4::ONE_WORD_NOP);
        }
    }

    /// Copies with the command processor's DMA engine, which is slow but needs no kernel (P26).
    /// Staging falls back on this when the GPU has no copy queue left.
    fn copy(&mut self, ranges: impl Iterator<Item = (u64, u64)>, len: usize) {
        if !self.state.coherent {
            self.invalidate_everything();
        }
        for (to, from) in ranges {
            for offset in (0..len).step_by(pm4::MAX_DMA_BYTES) {
                self.stay_within_piece();
                let len = pm4::MAX_DMA_BYTES.min(len - offset);
                self.words.extend_from_slice(&pm4::dma(
                    to + offset as u64,
                    from + offset as u64,
                    len,
                ));
            }
        }
        self.words.extend_from_slice(&pm4::dma_wait());
        self.state.unreleased = true;
    }

    /// Not inlined, which keeps the code for recording a dispatch small and quick.
    #[inline(never)]
    fn push_other(&mut self, recording: &Recording, command: &Command, events: &Events) {
        match *command {
            Command::Wait(_) => {
                self.push_stateless(command, events);
                // A wait invalidates nothing by itself (P24).
                self.state.coherent = false;
            }
            Command::Signal(..) => {
                self.push_stateless(command, events);
                self.state.unreleased = false;
            }
            Command::Timestamp(_) => self.push_stateless(command, events),
            Command::Barrier => {
                self.words.extend_from_slice(&pm4::partial_flush());
                self.state.drained = true;
                self.invalidate_everything();
            }
            Command::Packets(span) => {
                let (words, _) = recording.span(span).as_chunks();
                self.words.extend(words.iter().copied().map(u32::from_le_bytes));
                let State { drained, coherent, sent, .. } = State::default();
                self.state = State { drained, coherent, sent, unreleased: true, ..self.state };
            }
            Command::Copy { to, from, len, .. } => self.copy([(to, from)].into_iter(), len),
            Command::CopyRows(rows) => self.copy(rows.addresses(), rows.len),
            Command::Dispatch(_) | Command::Fill(_) => unreachable!("not such a command"),
        }
    }

    /// Rewrites a command where it stands. Returns false if it no longer has the same shape.
    pub fn overwrite(
        &mut self,
        recording: &Recording,
        index: usize,
        before: &Command,
        events: &Events,
    ) -> bool {
        let place = self.placed[index].words.clone();
        let end = self.words.len();
        match (before, &recording.commands[index]) {
            (Command::Dispatch(old), Command::Dispatch(new)) => {
                let packet = pm4::dispatch(new.grid.groups, kernel_of(recording, new).is_wave32());
                let start = self.placed[index].user_data.end;
                self.words[start..][..packet.len()].copy_from_slice(&packet);
                // Later dispatches may rely on the registers that these two set.
                (old.grid.group_size, old.grid.dynamic_lds_bytes)
                    == (new.grid.group_size, new.grid.dynamic_lds_bytes)
            }
            (_, command) => {
                self.push_stateless(command, events);
                let fits = self.words.len() - end == place.len();
                if fits {
                    self.words.copy_within(end.., place.start);
                }
                self.words.truncate(end);
                fits
            }
        }
    }

    /// Appends a command whose words depend on nothing before it.
    fn push_stateless(&mut self, command: &Command, events: &Events) {
        match *command {
            Command::Wait(mark) => wait(&mut self.words, mark, self.switches),
            Command::Signal(first, second) => {
                for mark in [Some(first), second].into_iter().flatten() {
                    signal(&mut self.words, mark, self.compute, events);
                }
            }
            Command::Timestamp(address) => self.words.extend_from_slice(&pm4::timestamp(address)),
            _ => unreachable!("only waits, signals, timestamps and dispatches are patched"),
        }
    }

    #[inline]
    fn dispatch(&mut self, recording: &Recording, dispatch: &Dispatch) -> Placed {
        let kernel = kernel_of(recording, dispatch);
        match self.resent_scratch {
            None => self.order_after_earlier_work(dispatch.independent),
            Some(scratch) => self.start_from_nothing(scratch),
        }

        let before = self.state.sent;
        self.set_changed_registers(Registers {
            function: dispatch.function,
            entry: kernel.entry,
            resources: kernel.resources(&dispatch.grid),
            group_size: dispatch.grid.group_size,
        });
        let dispatch_id = self.state.dispatches;
        let user_data = kernel.user_data(0, dispatch.args.len, dispatch_id);
        let repeated = before.is_some_and(|before| before.function == dispatch.function);
        let values = if repeated { user_data.varying() } else { user_data.all() };
        match *values {
            [] => {}
            // Most kernels take just the pointer to their arguments, and a known length is quicker.
            [low, high] => pm4::set_registers(&mut self.words, register::USER_DATA_0, &[low, high]),
            _ => pm4::set_registers(&mut self.words, register::USER_DATA_0, values),
        }
        let user_data = self.words.len() - values.len()..self.words.len();
        self.words.extend_from_slice(&pm4::dispatch(dispatch.grid.groups, kernel.is_wave32()));
        if self.resent_scratch.is_some() {
            self.words.extend_from_slice(&pm4::partial_flush());
        }

        let state = &mut self.state;
        let alignment = kernel.block.alignment();
        let block = (state.argument_bytes + alignment - 1) & !(alignment - 1);
        // The pool aligns each block to its size. Making the list's arguments at least as long as
        // this alignment therefore aligns the command buffer enough.
        state.argument_bytes = alignment.max(block + kernel.block.len(dispatch.args.len));
        state.dispatches += 1;
        state.scratch_bytes = state.scratch_bytes.max(kernel.scratch_bytes);
        state.drained = false;
        state.unreleased = true;
        Placed { words: 0..0, user_data, block: block..state.argument_bytes, dispatch_id }
    }

    /// Waits for earlier launches unless this one is independent, and invalidates the caches that
    /// may hold stale data (P24).
    #[inline]
    fn order_after_earlier_work(&mut self, independent: bool) {
        let waits = !independent && !self.state.drained;
        if waits {
            self.words.extend_from_slice(&pm4::partial_flush());
        }
        if !self.state.coherent {
            self.invalidate_everything();
        } else if waits {
            self.words.extend_from_slice(&pm4::acquire(self.compute.acquire_between_kernels));
        }
    }

    /// Begins a launch that relies on nothing that an earlier one set, as tinygrad's do. Each such
    /// launch is followed by a wait for it, so none is needed before.
    #[cold]
    fn start_from_nothing(&mut self, scratch: ScratchRegisters) {
        if self.state.coherent {
            self.words.extend_from_slice(&pm4::acquire(self.compute.acquire_between_kernels));
        } else {
            self.invalidate_everything();
        }
        pm4::set_scratch(&mut self.words, scratch);
        self.state.sent = None;
    }

    fn invalidate_everything(&mut self) {
        self.words.extend_from_slice(&pm4::acquire(self.compute.acquire_all));
        self.state.coherent = true;
    }

    #[inline]
    fn set_changed_registers(&mut self, wanted: Registers) {
        let words = &mut self.words;
        let sent = self.state.sent.replace(wanted);
        if sent.is_none() {
            pm4::set_registers(words, register::START_X, &[0; 3]);
            pm4::set_registers(words, register::RESTART_X, &[0; 3]);
            pm4::set_registers(words, register::RESOURCE_LIMITS, &[0]);
        }
        if sent.is_none_or(|sent| sent.entry != wanted.entry) {
            pm4::set_registers(words, register::PGM_LO, &halves(wanted.entry >> 8));
        }
        if sent.is_none_or(|sent| sent.resources[..2] != wanted.resources[..2]) {
            pm4::set_registers(words, register::PGM_RSRC1, &wanted.resources[..2]);
        }
        if sent.is_none_or(|sent| sent.resources[2] != wanted.resources[2]) {
            pm4::set_registers(words, register::PGM_RSRC3, &wanted.resources[2..]);
        }
        if sent.is_none_or(|sent| sent.group_size != wanted.group_size) {
            pm4::set_registers(words, register::NUM_THREAD_X, &wanted.group_size);
        }
    }
}
