//! What the registers of a dispatch mean for its waves.

use super::dispatch::Dispatch;
use super::float::Mode;
use super::memory::{Access, Memory};
use super::set::Dialect;
use super::stop::{Cause, Finding};
use crate::sim::bits::{bit, field};

const MAX_GROUP_ITEMS: u64 = 1024;
pub const MAX_LDS_BYTES: u32 = 65536;
const WAVES_PER_COMPUTE_UNIT: u32 = 32;
pub const MAX_USER_SGPRS: usize = 16;

/// A dispatch whose registers have been checked.
#[derive(Default)]
pub struct Launch {
    pub registers: Dispatch,
    pub dialect: Dialect,
    pub mode: Mode,
    pub user_sgprs: usize,
    pub vgprs: u16,
    pub lds_bytes: usize,
    /// The scratch of one wave; 0 if the kernel has none.
    pub scratch_bytes: u64,
    /// Waves in a full work-group.
    pub group_waves: u32,
    pub group_count: u64,
    /// How many work-groups fit on the chip at once.
    pub seats: u32,
    pub finding: Finding,
}

fn broken(rule: &'static str, detail: String) -> Cause {
    Cause::Rule { rule, detail }
}

/// The hardware fetches the start of a kernel ahead, whether or not it is all code (L10).
fn check_prefetch(registers: &Dispatch, memory: &dyn Memory) -> Result<(), Cause> {
    let top_bit = if registers.instruction_set.is_rdna4() { 11 } else { 9 };
    let bytes = u64::from(field(registers.rsrc3, top_bit, 4)) * 128;
    let last = registers.program + bytes.saturating_sub(1);
    let crosses_a_page = last / 4096 != registers.program / 4096;
    if crosses_a_page && memory.translate(last, Access::Fetch).is_err() {
        return Err(broken("L10", format!("RSRC3 prefetches up to {last:#x}, which is not code")));
    }
    Ok(())
}

impl Launch {
    pub fn new(registers: &Dispatch, memory: &dyn Memory) -> Result<Self, Cause> {
        let Dispatch { rsrc1, rsrc2, instruction_set: set, .. } = *registers;
        let size = registers.group_size.map(|axis| axis.full);
        let items: u64 = size.iter().map(|&items| u64::from(items)).product();
        if !(1..=MAX_GROUP_ITEMS).contains(&items) {
            return Err(broken("L17", format!("a work-group of {size:?} is not 1 to 1024 items")));
        }
        if registers.group_size.iter().any(|axis| axis.partial > axis.full) {
            return Err(broken("P3", "a partial work-group is larger than a full one".into()));
        }
        let user_sgprs = field(rsrc2, 5, 1) as usize;
        if user_sgprs > MAX_USER_SGPRS {
            return Err(broken("P7", format!("RSRC2 asks for {user_sgprs} user SGPRs, of 16")));
        }
        // LDS is asked for in 512 bytes and handed out in 1024 (P5).
        let lds_bytes = (field(rsrc2, 23, 15) * 512).next_multiple_of(1024);
        if lds_bytes > MAX_LDS_BYTES {
            return Err(broken("P5", format!("RSRC2 asks for {lds_bytes} bytes of LDS, of 65536")));
        }
        check_prefetch(registers, memory)?;
        // A chip hands out two or three of RSRC1's blocks of registers at a time (§3.3.2.1).
        let blocks = if registers.small_vgpr_file { 2 } else { 3 };
        let (lanes, vgpr_block) = if registers.wave32 { (32, 8) } else { (64, 4) };
        let vgprs = ((field(rsrc1, 5, 0) + 1).next_multiple_of(blocks) * vgpr_block).min(256);
        let group_waves = items.div_ceil(lanes) as u32;
        let compute_units = registers.compute_units;
        let seats = (compute_units * WAVES_PER_COMPUTE_UNIT / group_waves)
            .min(compute_units * (MAX_LDS_BYTES / lds_bytes.max(1024)));
        let mut launch = Self {
            registers: registers.clone(),
            dialect: Dialect { set, wave64: !registers.wave32 },
            mode: Mode::from_rsrc1(rsrc1, set),
            user_sgprs,
            vgprs: vgprs as u16,
            lds_bytes: lds_bytes as usize,
            scratch_bytes: 0,
            group_waves,
            group_count: registers.groups.iter().fold(1, |all, &n| all.saturating_mul(n.into())),
            seats: seats.max(1),
            finding: Finding::default(),
        };
        if bit(rsrc2, 0) {
            launch.reserve_scratch(memory)?;
        }
        Ok(launch)
    }

    /// The hardware may put a wave in any slot, so all of them need memory (P11).
    fn reserve_scratch(&mut self, memory: &dyn Memory) -> Result<(), Cause> {
        let Dispatch { tmpring_size, scratch_base, shader_engines, .. } = self.registers;
        let top_bit = if self.dialect.set.is_rdna4() { 29 } else { 26 };
        self.scratch_bytes = u64::from(field(tmpring_size, top_bit, 12)) * 256;
        if self.scratch_bytes == 0 {
            return Ok(());
        }
        let per_engine = field(tmpring_size, 11, 0);
        if per_engine < self.group_waves {
            let waves = self.group_waves;
            let detail = format!("scratch for {per_engine} waves cannot start a group of {waves}");
            return Err(broken("P10", detail));
        }
        self.seats = self.seats.min(per_engine / self.group_waves * shader_engines);
        let needed = u64::from(per_engine * shader_engines) * self.scratch_bytes;
        let mut found = 0;
        while found < needed {
            let Ok(window) = memory.translate(scratch_base + found, Access::Write) else {
                let detail = format!(
                    "TMPRING_SIZE needs {needed} bytes of scratch at {scratch_base:#x}, \
                     but only {found} are writable"
                );
                return Err(broken("P11", detail));
            };
            found = window.start + window.len - scratch_base;
        }
        Ok(())
    }

    /// Where the scratch of the wave in `slot` starts; 0 if it has none (§3.4.7).
    pub fn scratch_of(&self, slot: u32) -> u64 {
        if self.scratch_bytes == 0 {
            return 0;
        }
        self.registers.scratch_base + u64::from(slot) * self.scratch_bytes
    }

    /// The id and the size of the work-group that is `index`th in dispatch order.
    pub fn group(&self, mut index: u64) -> ([u32; 3], [u32; 3]) {
        let (mut id, mut size) = ([0; 3], [0; 3]);
        for axis in 0..3 {
            let count = self.registers.groups[axis];
            let position = (index % u64::from(count)) as u32;
            index /= u64::from(count);
            id[axis] = self.registers.start[axis].wrapping_add(position);
            let items = self.registers.group_size[axis];
            let partial = items.partial != 0 && position == count - 1;
            size[axis] = if partial { items.partial } else { items.full }.into();
        }
        (id, size)
    }
}
