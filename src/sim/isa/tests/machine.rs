//! Memory, an assembler and a single wave for the tests.

use std::collections::{HashMap, VecDeque};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use crate::sim::isa::access::Bus;
use crate::sim::isa::barrier::Barrier;
use crate::sim::isa::code::Code;
use crate::sim::isa::environment::Environment;
use crate::sim::isa::execute::{Shared, Unit, Workspace};
use crate::sim::isa::launch::Launch;
use crate::sim::isa::lds_check::LdsCheck;
use crate::sim::isa::scalar::Pause;
use crate::sim::isa::stop::Executed;
use crate::sim::isa::waits::Counters;
use crate::sim::isa::wave::{LANES, Row, Wave, sgpr};
use crate::sim::isa::{Access, Dispatch, GroupSize, InstructionSet, Memory, PageFault, Window};

/// One page that can be read and executed.
pub const CODE: u64 = 0x1000;
/// Four pages that can be read and written, each its own window.
pub const DATA: u64 = 0x1_0000;
/// The same, for two waves of 8192 bytes.
pub const SCRATCH: u64 = 0x10_0000;
pub const CLOCK: u64 = 0x12_3456_789a;
/// What a register holds if the test does not set it.
const UNSET: u32 = 0xcccc_cccc;

#[repr(align(4096))]
struct Page([AtomicU32; 1024]);

pub struct Pages(HashMap<u64, Box<Page>>);

impl Pages {
    pub fn with_code(source: &str) -> Self {
        Self::with_code_for(InstructionSet::Rdna3, source)
    }

    pub fn with_code_for(set: InstructionSet, source: &str) -> Self {
        let starts = [DATA, SCRATCH].into_iter().flat_map(|at| (at..at + 0x4000).step_by(4096));
        let blank = |start| (start, Box::new(Page([const { AtomicU32::new(0) }; 1024])));
        let pages = Self(starts.chain([CODE]).map(blank).collect());
        pages.write(CODE, &assemble(set, source));
        pages
    }

    fn cell(&self, address: u64) -> &AtomicU32 {
        &self.0[&(address & !4095)].0[address as usize % 4096 / 4]
    }

    pub fn write(&self, address: u64, dwords: &[u32]) {
        (address..).step_by(4).zip(dwords).for_each(|(at, &v)| self.cell(at).store(v, SeqCst));
    }

    pub fn read(&self, address: u64, dwords: usize) -> Vec<u32> {
        (address..).step_by(4).take(dwords).map(|at| self.cell(at).load(SeqCst)).collect()
    }
}

// SAFETY: a window is one page of atomics, which lives as long as `self`.
unsafe impl Memory for Pages {
    fn translate(&self, address: u64, access: Access) -> Result<Window, PageFault> {
        let start = address & !4095;
        let page = self.0.get(&start).ok_or(PageFault::NotPresent)?;
        if access == if start == CODE { Access::Write } else { Access::Fetch } {
            return Err(PageFault::Denied);
        }
        Ok(Window { start, len: 4096, host: page.0.as_ptr().cast_mut().cast() })
    }
}

/// The lines of a generated file: machine code, then its assembly.
pub fn listing(file: &str) -> impl Iterator<Item = (Vec<u32>, &str)> {
    file.lines().skip(1).map(|line| {
        let (hex, text) = line.split_once(' ').unwrap();
        let dword = |at: usize| u32::from_str_radix(&hex[at..at + 8], 16).unwrap().swap_bytes();
        ((0..hex.len()).step_by(8).map(dword).collect(), text)
    })
}

/// The machine code of instructions that are separated by semicolons, and of `s_endpgm`.
pub fn assemble(set: InstructionSet, source: &str) -> Vec<u32> {
    static KNOWN: LazyLock<[HashMap<&str, Vec<u32>>; 2]> = LazyLock::new(|| {
        let files = [include_str!("encodings/gfx11.txt"), include_str!("encodings/gfx12.txt")];
        files.map(|file| listing(file).map(|(code, text)| (text, code)).collect())
    });
    let lookup = |text: &str| match KNOWN[usize::from(set.is_rdna4())].get(text.trim()) {
        Some(code) => code.clone(),
        None => panic!("run tools/assemble_isa_tests.py to assemble `{text}`"),
    };
    source.split(';').chain(["s_endpgm"]).flat_map(lookup).collect()
}

/// A wave32 dispatch as compilers set it up, with all VGPRs, 1024 bytes of LDS, the address of
/// [`DATA`] in s0 and s1, and the ids of the work-group in s2 to s4.
pub fn dispatch(groups: u32, items: u16) -> Dispatch {
    let full = |full| GroupSize { full, partial: 0 };
    let mut user_data = [0; 16];
    user_data[0] = DATA as u32;
    Dispatch {
        program: CODE,
        rsrc1: 0x00bf_001f,
        rsrc2: 2 << 15 | 2 << 11 | 7 << 7 | 2 << 1,
        user_data,
        groups: [groups, 1, 1],
        group_size: [full(items), full(1), full(1)],
        wave32: true,
        scratch_base: SCRATCH,
        tmpring_size: 32 << 12 | 2,
        shader_engines: 1,
        compute_units: 96,
        doorbell_id: 5,
        shared_aperture: 1 << 48,
        private_aperture: 2 << 48,
        ..Dispatch::default()
    }
}

/// One wave with scratch, whose registers a test sets and reads directly.
pub struct Machine {
    pub wave: Wave,
    pub shared: Shared,
    counters: Counters,
    pub pages: Pages,
    launch: Launch,
    code: Code,
}

impl Machine {
    pub fn new(set: InstructionSet, source: &str, wave64: bool) -> Self {
        let pages = Pages::with_code_for(set, source);
        let mut registers = Dispatch { instruction_set: set, wave32: !wave64, ..dispatch(1, 32) };
        // All 256 registers, in either size of wave.
        registers.rsrc1 |= 0x3f;
        registers.rsrc2 |= 1;
        registers.check_waits = true;
        let launch = Launch::new(&registers, &pages).unwrap();
        let vgprs = [(); 2].map(|()| vec![Row([UNSET; LANES]); 257]);
        let mut wave = Wave { mode: launch.mode, wave64, vgprs, ..Wave::default() };
        wave.sgprs[..sgpr::NULL.into()].fill(UNSET);
        wave.set_sgpr(sgpr::EXEC, u64::MAX, wave64);
        let (lds, mut check) = (vec![0; launch.lds_bytes], Box::<LdsCheck>::default());
        // Told of a second wave, the check follows races too.
        check.start(lds.len(), 2);
        let shared = Shared { lds, barrier: Barrier::new(1), lds_check: Some(check) };
        Self { wave, shared, counters: Counters::default(), pages, launch, code: Code::default() }
    }

    /// Runs the code from its start, and says whether it ended within a turn.
    pub fn run(&mut self) -> Executed<bool> {
        let mut unit = Unit {
            environment: Environment {
                launch: &self.launch,
                bus: &mut Bus::new(&self.pages),
                clock: &|| CLOCK,
                interrupts: &mut VecDeque::new(),
            },
            workspace: &mut Workspace::default(),
            instructions: 0,
        };
        self.wave.pc = CODE;
        let Self { wave, counters, shared, code, .. } = self;
        Ok(matches!(unit.run(wave, counters, shared, code, 1000)?, Pause::End))
    }

    /// One lane of `dwords` consecutive vector registers.
    pub fn get(&self, first: u8, dwords: u8, lane: usize) -> u64 {
        let dword = |i: u8| u64::from(self.wave.vgpr(lane / LANES, first + i)[lane % LANES]);
        (0..dwords).map(|i| dword(i) << (32 * i)).sum()
    }

    pub fn set(&mut self, first: u8, dwords: u8, lane: usize, value: u64) {
        for i in 0..dwords {
            self.wave.vgpr_mut(lane / LANES, first + i)[lane % LANES] = (value >> (32 * i)) as u32;
        }
    }
}
