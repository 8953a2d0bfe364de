//! Vector memory instructions: from registers to a request, and back.

use super::atomic::{Denormals, Function};
use super::buffer::BufferAddress;
use super::bus::{Addresses, Bus};
use super::format::Components;
use super::lds;
use super::request::{Action, AtomicAction, Loaded, Request};
use super::scratch::Scratch;
use crate::sim::bits::{field, join};
use crate::sim::isa::host;
use crate::sim::isa::launch::Launch;
use crate::sim::isa::operand::{Part, Source};
use crate::sim::isa::stop::Executed;
use crate::sim::isa::wave::{LANES, Row, Wave, lanes_where, per_lane, sgpr};

#[derive(Clone, Copy)]
pub enum Direction {
    Load,
    Store,
    Atomic {
        function: Function,
        operands: u8,
        returns: bool,
        /// It is an exchange, whose result owes nothing to the old value.
        replaces: bool,
        denormals: Denormals,
    },
}

/// What moves for each lane.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub direction: Direction,
    /// In memory, unless a format decides.
    pub bytes: u8,
    /// Of one operand or of the result.
    pub registers: u8,
    pub signed: bool,
    /// A load with GLC or a wide scope, which takes nothing from the caches above GL2.
    pub coherent: bool,
    /// How much of the last register takes part.
    pub last_part: Part,
    pub format: Option<Components>,
}

impl Transfer {
    #[inline(always)]
    pub fn writes_registers(self) -> bool {
        matches!(self.direction, Direction::Load | Direction::Atomic { returns: true, .. })
    }
}

/// How the addresses are formed (§11.2). An absent `vgpr` stands for four times the lane's number,
/// except in scratch.
#[derive(Clone, Copy)]
pub enum Address {
    /// A pair of vector registers.
    Global {
        vgpr: u8,
    },
    /// A pair of scalar registers and an unsigned offset in a vector register.
    GlobalOffset {
        base: u8,
        vgpr: Option<u8>,
    },
    Flat {
        vgpr: u8,
    },
    Scratch {
        base: Source,
        vgpr: Option<u8>,
    },
    /// Without `vgpr`, M0 is added.
    Lds {
        vgpr: Option<u8>,
    },
    Buffer(BufferAddress),
}

#[derive(Clone, Copy)]
pub struct MemoryOp {
    pub transfer: Transfer,
    pub address: Address,
    pub offset: i32,
    /// The first register of each operand.
    pub data: [u8; 2],
    pub destination: u8,
}

#[derive(Default)]
pub struct Workspace {
    loaded: [Loaded; 2],
}

/// Runs one access, or two that both read their registers before either writes.
#[inline(always)]
pub fn execute(
    ops: &[MemoryOp],
    wave: &mut Wave,
    lds: &mut [u8],
    bus: &mut Bus,
    launch: &Launch,
    workspace: &mut Workspace,
) -> Executed {
    for half in 0..wave.halves() {
        if wave.active(half) == 0 {
            continue;
        }
        for (op, loaded) in ops.iter().zip(&mut workspace.loaded) {
            let access = op.access(wave, half, lds, bus, launch, loaded);
            access.map_err(|mut fault| {
                fault.lane = fault.lane.map(|lane| lane + (LANES * half) as u32);
                fault
            })?;
        }
        for (op, loaded) in ops.iter().zip(&mut workspace.loaded) {
            if op.transfer.writes_registers() {
                op.write_back(wave, half, loaded);
            }
        }
    }
    Ok(())
}

impl MemoryOp {
    #[inline(always)]
    pub(super) fn access(
        &self,
        wave: &Wave,
        half: usize,
        lds: &mut [u8],
        bus: &mut Bus,
        launch: &Launch,
        loaded: &mut Loaded,
    ) -> Executed {
        let Transfer { direction, bytes, last_part, .. } = self.transfer;
        let operand = |index: usize| wave.vgprs_from(half, self.data[index]);
        let high_halves;
        let action = match direction {
            Direction::Load => Action::Load,
            Direction::Store if last_part == Part::High => {
                high_halves = [Row::from_fn(|lane| operand(0)[0][lane] >> 16)];
                Action::Store(&high_halves)
            }
            Direction::Store => Action::Store(operand(0)),
            Direction::Atomic { function, denormals, .. } => {
                let (data, second, mode) = (operand(0), operand(1), wave.mode);
                Action::Atomic(AtomicAction { function, data, second, mode, denormals })
            }
        };
        let request = Request { action, bytes: bytes.into(), watched: !self.transfer.coherent };
        let lanes = wave.active(half);
        match self.address {
            Address::Global { vgpr } => {
                bus.transfer(request, &self.pointers(wave, half, vgpr), 4, lanes, loaded)
            }
            Address::GlobalOffset { base, vgpr } => {
                let base = wave.sgpr_pair(base).wrapping_add_signed(self.offset.into());
                let offsets = vgpr.map_or_else(|| by_lane(half), |vgpr| *wave.vgpr(half, vgpr));
                let addresses = per_lane(|lane| base.wrapping_add(offsets[lane].into()));
                bus.transfer(request, &addresses, 4, lanes, loaded)
            }
            Address::Lds { vgpr } => {
                lds::transfer(lds, request, &self.lds_addresses(vgpr, wave, half), lanes, loaded)
            }
            Address::Scratch { base, vgpr } => {
                let offsets = vgpr.map_or_else(Row::default, |vgpr| *wave.vgpr(half, vgpr));
                let offsets = self.offset_from(&offsets, wave.scalar(base, false) as u32);
                Scratch::new(launch, wave, half).transfer(bus, request, &offsets, lanes, loaded)
            }
            Address::Flat { vgpr } => {
                Route::new(self, vgpr, wave, half, launch).transfer(request, lds, bus, loaded)
            }
            Address::Buffer(buffer) => buffer.transfer(self, request, wave, half, bus, loaded),
        }
    }

    /// The lanes of a half that reach LDS, and their addresses there.
    pub fn lanes_in_lds(&self, wave: &Wave, half: usize, launch: &Launch) -> (u32, Row) {
        match self.address {
            Address::Lds { vgpr } => (wave.active(half), self.lds_addresses(vgpr, wave, half)),
            Address::Flat { vgpr } => {
                let route = Route::new(self, vgpr, wave, half, launch);
                (route.shared, route.offsets())
            }
            _ => (0, Row::default()),
        }
    }

    /// The lanes of a half that reach neither LDS nor scratch, nor beyond a buffer's range.
    pub fn lanes_in_global_memory(&self, wave: &Wave, half: usize, launch: &Launch) -> u32 {
        match self.address {
            Address::Global { .. } | Address::GlobalOffset { .. } => wave.active(half),
            Address::Flat { vgpr } => Route::new(self, vgpr, wave, half, launch).global,
            Address::Buffer(buffer) => buffer.lanes_in_range(self, wave, half),
            Address::Scratch { .. } | Address::Lds { .. } => 0,
        }
    }

    /// Which half of a register a byte of the operand at `first` lies in. v0's low half is 0.
    pub fn register_half(&self, first: u8, byte: usize) -> usize {
        2 * usize::from(first) + byte / 2 + usize::from(self.transfer.last_part == Part::High)
    }

    #[inline(always)]
    fn lds_addresses(&self, vgpr: Option<u8>, wave: &Wave, half: usize) -> Row {
        match vgpr {
            Some(vgpr) => self.offset_from(wave.vgpr(half, vgpr), 0),
            None => self.offset_from(&by_lane(half), field(wave.sgpr(sgpr::M0), 15, 0)),
        }
    }

    /// Adds `base` and the offset to each lane.
    #[inline(always)]
    fn offset_from(&self, row: &Row, base: u32) -> Row {
        let (mut sums, offset) = (Row::default(), base.wrapping_add_signed(self.offset));
        // Inlined here, the loop would not be vectorised.
        host::fastest(
            &mut sums,
            #[inline(always)]
            move |sums| {
                for lane in 0..LANES {
                    sums[lane] = row[lane].wrapping_add(offset);
                }
            },
        );
        sums
    }

    /// The addresses in a pair of vector registers, plus the offset.
    #[inline(always)]
    fn pointers(&self, wave: &Wave, half: usize, vgpr: u8) -> Addresses {
        let (low, high) = (wave.vgpr(half, vgpr), wave.vgpr(half, vgpr + 1));
        per_lane(|lane| join(low[lane], high[lane]).wrapping_add_signed(self.offset.into()))
    }

    #[inline(always)]
    fn write_back(&self, wave: &mut Wave, half: usize, loaded: &mut Loaded) {
        let Transfer { bytes, registers, signed, last_part, .. } = self.transfer;
        if signed && bytes < 4 {
            let unused = 32 - 8 * u32::from(bytes);
            loaded[0] = Row::from_fn(|lane| ((loaded[0][lane] << unused) as i32 >> unused) as u32);
        }
        if last_part == Part::High {
            loaded[0] = Row::from_fn(|lane| loaded[0][lane] << 16);
        }
        let lanes = wave.active(half);
        let last = registers - 1;
        wave.vgpr_mut(half, self.destination + last).merge(
            &loaded[usize::from(last)],
            lanes,
            last_part.mask(),
        );
        for index in 0..last {
            wave.vgpr_mut(half, self.destination + index).merge(
                &loaded[usize::from(index)],
                lanes,
                u32::MAX,
            );
        }
    }
}

/// Four times the number of each lane.
#[inline(always)]
fn by_lane(half: usize) -> Row {
    Row::from_fn(|lane| 4 * (LANES * half + lane) as u32)
}

/// The address space of each lane of a flat access.
struct Route {
    addresses: Addresses,
    scratch: Scratch,
    shared: u32,
    private: u32,
    global: u32,
}

impl Route {
    /// The aperture is chosen before the offset is added (§11.3); a base of zero disables it.
    #[inline(always)]
    fn new(op: &MemoryOp, vgpr: u8, wave: &Wave, half: usize, launch: &Launch) -> Self {
        let (high, active) = (wave.vgpr(half, vgpr + 1), wave.active(half));
        let inside = |base: u64| match field(base, 63, 32) {
            0 => 0,
            aperture => active & lanes_where(|lane| high[lane] == aperture),
        };
        let shared = inside(launch.registers.shared_aperture);
        let private = inside(launch.registers.private_aperture);
        let (addresses, scratch) =
            (op.pointers(wave, half, vgpr), Scratch::new(launch, wave, half));
        Self { addresses, scratch, shared, private, global: active & !shared & !private }
    }

    /// The addresses within an aperture.
    #[inline(always)]
    fn offsets(&self) -> Row {
        Row::from_fn(|lane| self.addresses[lane] as u32)
    }

    #[inline(never)]
    fn transfer(
        &self,
        request: Request,
        lds: &mut [u8],
        bus: &mut Bus,
        loaded: &mut Loaded,
    ) -> Executed {
        let offsets = self.offsets();
        if self.shared != 0 {
            lds::transfer(lds, request, &offsets, self.shared, loaded)?;
        }
        if self.private != 0 {
            self.scratch.transfer(bus, request, &offsets, self.private, loaded)?;
        }
        bus.transfer(request, &self.addresses, 4, self.global, loaded)
    }
}
