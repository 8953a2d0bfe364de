//! A work-group: its waves, their LDS and their barrier.

use super::code::Code;
use super::execute::{Pause, Unit};
use super::launch::{Launch, MAX_USER_SGPRS};
use super::stop::{Cause, Site, Stop};
use super::wave::{LANES, Row, State, Wave, sgpr};
use crate::sim::bits::{bit, field, ones};

/// Instructions that a wave may run before the next one of its group does, since one may be
/// spinning on a flag that another sets.
const WAVE_TURN: u64 = 2048;
/// The same for a whole work-group.
const GROUP_TURN: u64 = 16384;

/// The packed work-item ids (P8) of a work-group, kept because most groups have the same.
#[derive(Default)]
pub struct ItemIds {
    /// The group's size and how many axes get an id.
    shape: ([u32; 3], u32),
    rows: Vec<Row>,
}

impl ItemIds {
    fn of(&mut self, size: [u32; 3], axes: u32) -> &[Row] {
        if self.shape != (size, axes) {
            self.shape = (size, axes);
            let [width, height, depth] = size;
            let packed = |item: u32| {
                let (x, y, z) = (item % width, item / width % height, item / width / height);
                (x | y << 10 | z << 20) & ones(10 * axes) as u32
            };
            let items = (width * height * depth).next_multiple_of(2 * LANES as u32);
            self.rows.clear();
            self.rows.extend(
                (0..items).step_by(LANES).map(|first| Row::from_fn(|i| packed(first + i as u32))),
            );
        }
        &self.rows
    }
}

#[derive(Default)]
pub struct Group {
    /// Which of the chip's places for a work-group it occupies.
    pub seat: u32,
    id: [u32; 3],
    /// The first `wave_count` are in use; the rest are kept for their memory.
    waves: Vec<Wave>,
    wave_count: usize,
    next_wave: usize,
    running: usize,
    at_barrier: usize,
    lds: Vec<u8>,
}

impl Group {
    /// Becomes the `index`th work-group of the dispatch.
    pub fn start(&mut self, launch: &Launch, index: u64, ids: &mut ItemIds) {
        let registers = &launch.registers;
        let (id, size) = launch.group(index);
        let ids = ids.of(size, field(registers.rsrc2, 12, 11) + 1);
        let halves = if registers.wave32 { 1 } else { 2 };
        let lanes = (halves * LANES) as u32;
        let items: u32 = size.iter().product();
        let wave_count = items.div_ceil(lanes) as usize;
        (self.id, self.wave_count, self.running) = (id, wave_count, wave_count);
        (self.next_wave, self.at_barrier) = (0, 0);
        self.lds.resize(launch.lds_bytes, 0);
        if self.waves.len() < wave_count {
            self.waves.resize_with(wave_count, Wave::default);
        }
        for (index, wave) in (0..).zip(&mut self.waves[..wave_count]) {
            wave.state = State::Ready;
            wave.pc = registers.program;
            wave.mode = launch.mode;
            wave.trap_status = 0;
            if registers.check_waits {
                wave.counters.clear();
            }
            wave.wave64 = !registers.wave32;
            wave.slot = self.seat * launch.group_waves + index;
            wave.set_sgpr(sgpr::EXEC, ones(lanes.min(items - index * lanes)), true);
            // Tests that pass on cards read it without writing it.
            wave.set_scc(false);
            let wave_info = u32::from(index == 0) << 31 | index << 20 | wave_count as u32;
            load_sgprs(wave, launch, [id[0], id[1], id[2], wave_info]);
            wave.allocate_vgprs(launch.vgprs);
            for half in 0..halves {
                wave.vgprs[half][0] = ids[index as usize * halves + half];
            }
        }
    }

    /// Runs the waves for one turn, and says whether all have ended.
    pub fn run(&mut self, unit: &mut Unit, code: &mut Code) -> Result<bool, Box<Stop>> {
        let end_of_turn = unit.instructions + GROUP_TURN;
        let mut sleepers = 0;
        while self.running > 0 {
            if unit.instructions >= end_of_turn || sleepers >= self.running - self.at_barrier {
                return Ok(false);
            }
            let index = self.next_wave;
            self.next_wave = if index + 1 == self.wave_count { 0 } else { index + 1 };
            let wave = &mut self.waves[index];
            if wave.state != State::Ready {
                continue;
            }
            let outcome = unit.run(wave, &mut self.lds, code, WAVE_TURN);
            let launch = unit.launch;
            let mut locate = |pc, lane, cause: Cause| {
                let instruction = code.block(pc, unit.bus)[0].name;
                let site = Site { pc, instruction, group: self.id, wave: index as u32, lane };
                Stop { kernel: launch.registers.program, site: Some(site), cause }
            };
            if let Some((pc, cause)) = wave.counters.missing.take() {
                launch.finding.offer(locate(pc, None, cause));
            }
            let pause = outcome.map_err(|fault| locate(wave.pc, fault.lane, fault.cause))?;
            match pause {
                Pause::TurnOver => {}
                Pause::Sleep => sleepers += 1,
                Pause::Barrier => {
                    wave.state = State::AtBarrier;
                    self.at_barrier += 1;
                }
                Pause::End => {
                    wave.state = State::Ended;
                    self.running -= 1;
                }
            }
            // A wave that has ended counts as having arrived (§5.5).
            if self.at_barrier > 0 && self.at_barrier == self.running {
                self.open_barrier();
            }
        }
        Ok(true)
    }

    fn open_barrier(&mut self) {
        self.at_barrier = 0;
        for wave in &mut self.waves[..self.wave_count] {
            if wave.state == State::AtBarrier {
                wave.state = State::Ready;
            }
        }
    }
}

/// The user data, then those of the `system` values that RSRC2 enables (§3.5.3.4, P7).
fn load_sgprs(wave: &mut Wave, launch: &Launch, system: [u32; 4]) {
    let registers = &launch.registers;
    for index in 0..MAX_USER_SGPRS {
        let loaded = index < launch.user_sgprs;
        wave.sgprs[index] = if loaded { registers.user_data[index] } else { wave.sgprs[index] };
    }
    let mut next = launch.user_sgprs;
    for (enable, value) in (7..).zip(system) {
        if bit(registers.rsrc2, enable) {
            wave.sgprs[next] = value;
            next += 1;
        }
    }
    for (offset, base) in [(0, registers.shared_aperture), (4, registers.private_aperture)] {
        wave.set_sgpr(sgpr::APERTURES + offset, base, true);
        wave.set_sgpr(sgpr::APERTURES + offset + 2, base | u64::from(u32::MAX), true);
    }
}
