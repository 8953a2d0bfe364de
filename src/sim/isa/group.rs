//! A work-group: its waves, their LDS and their barrier.

use super::barrier::Barrier;
use super::code::Code;
use super::execute::{Shared, Unit};
use super::launch::{Launch, MAX_USER_SGPRS};
use super::lds_check::Found;
use super::scalar::Pause;
use super::stop::{Cause, Site, Stop};
use super::waits::Counters;
use super::wave::{LANES, Row, Wave, sgpr};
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
struct Member {
    wave: Wave,
    /// Kept only if waits are checked.
    counters: Counters,
    ended: bool,
}

#[derive(Default)]
pub struct Group {
    /// Which of the chip's places for a work-group it occupies.
    pub seat: u32,
    id: [u32; 3],
    /// The first `wave_count` are in use; the rest are kept for their memory.
    waves: Vec<Member>,
    wave_count: usize,
    next_wave: usize,
    shared: Shared,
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
        (self.id, self.wave_count, self.next_wave) = (id, wave_count, 0);
        self.shared.barrier = Barrier::new(wave_count as u32);
        self.shared.lds.resize(launch.lds_bytes, 0);
        if registers.check_lds && launch.lds_bytes > 0 {
            self.shared.lds_check.get_or_insert_default().start(launch.lds_bytes, wave_count);
        } else {
            self.shared.lds_check = None;
        }
        if self.waves.len() < wave_count {
            self.waves.resize_with(wave_count, Member::default);
        }
        for (index, Member { wave, counters, ended }) in (0..).zip(&mut self.waves[..wave_count]) {
            *ended = false;
            wave.index = index;
            wave.pc = registers.program;
            wave.mode = launch.mode;
            wave.trap_status = 0;
            if registers.check_waits {
                counters.clear(registers.instruction_set);
            }
            wave.wave64 = !registers.wave32;
            wave.slot = self.seat * launch.group_waves + index;
            wave.set_sgpr(sgpr::EXEC, ones(lanes.min(items - index * lanes)), true);
            // Tests that pass on cards read it without writing it.
            wave.set_scc(false);
            load_sgprs(wave, launch, id, wave_count as u32);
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
        while self.shared.barrier.members() > 0 {
            if unit.instructions >= end_of_turn || sleepers >= self.shared.barrier.unblocked() {
                return Ok(false);
            }
            let index = self.next_wave;
            self.next_wave = if index + 1 == self.wave_count { 0 } else { index + 1 };
            let Member { wave, counters, ended } = &mut self.waves[index];
            if *ended || self.shared.barrier.holds(wave.index) {
                continue;
            }
            let outcome = unit.run(wave, counters, &mut self.shared, code, WAVE_TURN);
            let launch = unit.environment.launch;
            let mut locate = |pc, wave, lane, cause: Cause| {
                let instruction =
                    code.block(pc, launch.dialect, unit.environment.bus)[0].instruction.name;
                let site = Site { pc, instruction, group: self.id, wave, lane };
                Stop { kernel: launch.registers.program, site: Some(site), cause }
            };
            if let Some((pc, cause)) = counters.missing.take() {
                launch.finding.offer(locate(pc, wave.index, None, cause));
            }
            let barrier = &mut self.shared.barrier;
            match outcome.map_err(|fault| locate(wave.pc, wave.index, fault.lane, fault.cause))? {
                Pause::TurnOver | Pause::Barrier => {}
                Pause::Sleep => sleepers += 1,
                Pause::End => {
                    *ended = true;
                    barrier.leave();
                }
            }
            let check = self.shared.lds_check.as_mut();
            if let Some(Found { pc, wave, cause }) =
                check.and_then(|it| it.take_finding(barrier.members() == 0))
            {
                launch.finding.offer(locate(pc, wave, None, cause));
            }
            if barrier.members() > 0 && barrier.unblocked() == 0 {
                let detail = "every wave that is left waits at a barrier that some did not signal";
                let cause = Cause::Rule { rule: "N16", detail: detail.into() };
                return Err(locate(wave.pc.wrapping_sub(4), wave.index, None, cause).into());
            }
        }
        Ok(true)
    }
}

/// The user data, and then what tells a wave where it is (§3.5.3.4, P7).
fn load_sgprs(wave: &mut Wave, launch: &Launch, [x, y, z]: [u32; 3], wave_count: u32) {
    let registers = &launch.registers;
    for index in 0..MAX_USER_SGPRS {
        let loaded = index < launch.user_sgprs;
        wave.sgprs[index] = if loaded { registers.user_data[index] } else { wave.sgprs[index] };
    }
    let [wants_x, wants_y, wants_z, wants_size] = [7, 8, 9, 10].map(|at| bit(registers.rsrc2, at));
    let system = if registers.instruction_set.is_rdna4() {
        // The ids are in the trap handler's registers instead (RDNA4 §3.5.3.4, N5).
        let ttmps = &mut wave.sgprs[sgpr::FIRST_TTMP.into()..];
        if wants_y || wants_z {
            ttmps[7] = if wants_z { z << 16 } else { 0 } | y & 0xffff;
        }
        ttmps[8] = u32::from(wants_y || wants_z) << 30 | wave.index << 25;
        ttmps[9] = x;
        [(false, x), (false, y), (false, z), (wants_size, wave_count)]
    } else {
        let size = u32::from(wave.index == 0) << 31 | wave.index << 20 | wave_count;
        [(wants_x, x), (wants_y, y), (wants_z, z), (wants_size, size)]
    };
    let mut next = launch.user_sgprs;
    for (wanted, value) in system {
        if wanted {
            wave.sgprs[next] = value;
            next += 1;
        }
    }
    for (offset, base) in [(0, registers.shared_aperture), (4, registers.private_aperture)] {
        wave.set_sgpr(sgpr::APERTURES + offset, base, true);
        wave.set_sgpr(sgpr::APERTURES + offset + 2, base | u64::from(u32::MAX), true);
    }
}
