//! Who has touched each byte of LDS since the barrier (W3, W4).
//!
//! A wave's phase is the number of times that it has signalled the barrier. An access is over for
//! every wave that has passed the barrier more often than the phase in which it was made.

use crate::sim::isa::stop::Cause;
use crate::sim::isa::wave::Wave;

#[derive(Clone, Copy)]
pub enum Touch {
    Read,
    /// A store that leaves the byte as it is races with nothing. Compilers have several waves
    /// store the same value on purpose.
    Store {
        changes: bool,
    },
    Atomic {
        returns: bool,
    },
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Who {
    #[default]
    Nobody,
    Wave(u8),
    Several,
}

impl Who {
    fn and(self, wave: Self) -> Self {
        if self.is_other_than(wave) { Self::Several } else { wave }
    }

    fn is_other_than(self, wave: Self) -> bool {
        self != Self::Nobody && self != wave
    }
}

/// The accesses to one byte that may not be over.
#[derive(Clone, Copy, Default)]
struct Byte {
    phase: u32,
    reader: Who,
    writer: Who,
    /// Whether all the writes were atomics.
    atomic: bool,
    /// Which of its wave's LDS instructions the last write was.
    write_number: u32,
    /// The low dwords of their pcs.
    read_pc: u32,
    write_pc: u32,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    signals: u32,
    passes: u32,
    /// How many of its LDS instructions had finished at the end of its last even and odd phase.
    finished: [u32; 2],
}

#[derive(Default)]
pub struct Races {
    bytes: Vec<Byte>,
    waves: Vec<Progress>,
    /// In the phases below this one, the waves may have kept order with a lock or a flag of their
    /// own, which the check cannot follow.
    excused_below: u32,
}

impl Races {
    pub fn start(&mut self, lds_bytes: usize, waves: usize) {
        self.bytes.clear();
        // One wave cannot race.
        self.bytes.resize(if waves > 1 { lds_bytes } else { 0 }, Byte::default());
        self.waves.clear();
        self.waves.resize(waves, Progress::default());
        self.excused_below = 0;
    }

    pub fn signal(&mut self, wave: u32, finished: u32) {
        let wave = &mut self.waves[wave as usize];
        wave.finished[wave.signals as usize % 2] = finished;
        wave.signals = wave.signals.wrapping_add(1);
    }

    pub fn pass(&mut self, wave: u32) {
        let wave = &mut self.waves[wave as usize];
        wave.passes = wave.signals;
    }

    /// A wave waits for all its accesses before it ends.
    pub fn end(&mut self, wave: u32) {
        self.signal(wave, u32::MAX);
    }

    pub fn excuse(&mut self, wave: u32) {
        self.excused_below = self.waves[wave as usize].signals.wrapping_add(1);
    }

    /// Records an access by the wave's `number`th LDS instruction, and tells what rule it breaks.
    #[inline(always)]
    pub fn touch(
        &mut self,
        address: usize,
        touch: Touch,
        wave: &Wave,
        number: u32,
    ) -> Option<Cause> {
        let mut byte = *self.bytes.get(address)?;
        let (me, pc) = (Who::Wave(wave.index as u8), wave.pc as u32);
        let Progress { signals, passes, .. } = self.waves[wave.index as usize];
        let mut clash = None;
        if byte.phase < passes {
            if let Who::Wave(writer) = byte.writer
                && byte.writer != me
                && byte.phase + 1 == passes
                && byte.write_number
                    > self.waves[usize::from(writer)].finished[byte.phase as usize % 2]
                && !matches!(touch, Touch::Store { changes: false })
                && !(byte.atomic && matches!(touch, Touch::Atomic { .. }))
            {
                clash = Some(Clash::Unfinished(byte.writer, byte.write_pc));
            }
            byte = Byte { phase: signals, ..Byte::default() };
        }
        let other_reads =
            byte.reader.is_other_than(me).then_some(Clash::Read(byte.reader, byte.read_pc));
        let other_writes =
            byte.writer.is_other_than(me).then_some(Clash::Write(byte.writer, byte.write_pc));
        let phase = byte.phase;
        let write = Byte {
            phase: signals,
            writer: me,
            write_number: number,
            write_pc: pc,
            ..Byte::default()
        };
        match touch {
            Touch::Read => {
                match byte.writer {
                    // A plain load is also how a wave reads an atomic.
                    _ if byte.atomic && other_writes.is_some() => self.excuse(wave.index),
                    // They all stored the same, and this wave may be one of them.
                    Who::Several => {}
                    _ => clash = clash.or(other_writes),
                }
                // The pc is that of another wave's read, if there has been one.
                if other_reads.is_none() {
                    byte.read_pc = pc;
                }
                byte.reader = byte.reader.and(me);
            }
            Touch::Store { changes: false } if other_writes.is_some() => byte.writer = Who::Several,
            Touch::Store { changes: false } => {}
            Touch::Store { changes: true } => {
                clash = clash.or(other_writes).or(other_reads);
                byte = write;
            }
            Touch::Atomic { returns } => {
                if returns || other_reads.is_some() {
                    self.excuse(wave.index);
                }
                clash =
                    clash.or(other_writes.filter(|_| !byte.atomic && byte.writer != Who::Several));
                let atomic = byte.atomic || byte.writer == Who::Nobody;
                byte = Byte { writer: byte.writer.and(me), atomic, ..write };
            }
        }
        self.bytes[address] = byte;
        let clash = clash
            .filter(|it| matches!(it, Clash::Unfinished(..)) || phase >= self.excused_below)?;
        Some(clash.describe(touch, address, wave.pc))
    }
}

/// An earlier access that is not over: who made it, and the low dword of its pc.
#[derive(Clone, Copy)]
enum Clash {
    Read(Who, u32),
    Write(Who, u32),
    /// A write that was still in flight when its wave signalled the barrier.
    Unfinished(Who, u32),
}

impl Clash {
    #[cold]
    fn describe(self, touch: Touch, address: usize, pc: u64) -> Cause {
        let (Self::Read(who, at) | Self::Write(who, at) | Self::Unfinished(who, at)) = self;
        let at = pc.wrapping_add_signed((at.wrapping_sub(pc as u32) as i32).into());
        let who =
            if let Who::Wave(index) = who { format!("wave {index}") } else { "other waves".into() };
        let verb = if matches!(touch, Touch::Read) { "read" } else { "written" };
        let access = format!("LDS address {address:#x} is {verb}");
        let race =
            |did| format!("a race: {access} with no barrier since {who} {did} it at pc {at:#x}");
        match self {
            Self::Read(..) => Cause::Rule { rule: "W3", detail: race("read") },
            Self::Write(..) => Cause::Rule { rule: "W3", detail: race("wrote") },
            Self::Unfinished(..) => {
                let detail = format!(
                    "{access} after a barrier that {who} reached without a wait for its write at \
                     pc {at:#x}"
                );
                Cause::Rule { rule: "W4", detail }
            }
        }
    }
}
