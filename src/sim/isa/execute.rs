//! The loop that runs one wave.

use super::access::{self, MemoryOp};
use super::barrier::Barrier;
use super::code::{Cached, Code};
use super::environment::Environment;
use super::host;
use super::instruction::Op;
use super::lds_check::LdsCheck;
use super::scalar::{Flow, Pause};
use super::stop::{Cause, Executed};
use super::vector;
use super::waits::{Counters, Summary};
use super::wave::Wave;

/// What the waves of a work-group share.
#[derive(Default)]
pub struct Shared {
    pub lds: Vec<u8>,
    pub barrier: Barrier,
    /// `None` unless LDS is checked.
    pub lds_check: Option<Box<LdsCheck>>,
}

/// Room for operands and results, so that no instruction has to clear its own.
#[derive(Default)]
pub struct Workspace {
    vector: vector::Workspace,
    memory: access::Workspace,
}

/// Runs waves on one host thread.
pub struct Unit<'a, 'memory> {
    pub environment: Environment<'a, 'memory>,
    pub workspace: &'a mut Workspace,
    pub instructions: u64,
}

impl Unit<'_, '_> {
    /// Runs `wave` for about `budget` instructions. After an error its pc is the culprit's.
    pub fn run(
        &mut self,
        wave: &mut Wave,
        counters: &mut Counters,
        shared: &mut Shared,
        code: &mut Code,
        budget: u64,
    ) -> Executed<Pause> {
        host::fastest(
            wave,
            #[inline(always)]
            |wave| {
                let (launch, end_of_turn) = (self.environment.launch, self.instructions + budget);
                let checked = launch.registers.check_waits && !launch.finding.exists();
                while self.instructions < end_of_turn {
                    let block = code.block(wave.pc, launch.dialect, self.environment.bus);
                    self.instructions += block.len() as u64;
                    let mut flow = Flow::Next;
                    // Unchecked, the block is one piece, so that it pays nothing for the check.
                    for piece in block.chunks(if checked { 1 } else { usize::MAX }) {
                        if checked {
                            let Cached { instruction, summary } = &piece[0];
                            let summarise = || Summary::of(&instruction.op, wave.wave64);
                            counters.issue(wave, instruction, summary.get_or_init(summarise));
                            if let Some(check) = &mut shared.lds_check {
                                check.issue(instruction, wave, counters, &shared.lds, launch);
                            }
                        }
                        flow = self.execute(piece, wave, shared)?;
                    }
                    match flow {
                        Flow::Next => {}
                        Flow::Jump(target) => wave.pc = target,
                        Flow::Pause(pause) => return Ok(pause),
                        Flow::InvalidateCode => code.clear(),
                    }
                }
                Ok(Pause::TurnOver)
            },
        )
    }

    #[inline(always)]
    fn execute(
        &mut self,
        block: &[Cached],
        wave: &mut Wave,
        shared: &mut Shared,
    ) -> Executed<Flow> {
        let mut flow = Flow::Next;
        let vgprs = self.environment.launch.vgprs;
        for Cached { instruction, .. } in block {
            if instruction.vgprs > vgprs {
                return Err(too_few_vgprs(instruction.vgprs, vgprs).into());
            }
            match &instruction.op {
                Op::Nothing | Op::Wait(_) => {}
                Op::Scalar(op) => op.execute(wave),
                Op::Control(op) => {
                    flow = op.execute(wave, &mut shared.barrier, &mut self.environment)?
                }
                Op::ScalarLoad(op) => op.execute(wave, self.environment.bus)?,
                Op::Vector(op) => vector::execute(op, wave, &mut self.workspace.vector),
                Op::VectorPair(ops) => vector::execute(ops, wave, &mut self.workspace.vector),
                Op::Memory(op) => self.access(op, wave, shared)?,
                Op::MemoryPair(ops) => self.access(ops, wave, shared)?,
                Op::Uniform(op) => vector::execute_uniform(op, wave, &mut self.workspace.vector),
                Op::Lane(op) => op.execute(wave, &mut self.workspace.vector),
                Op::Matrix(op) => op.execute(wave),
                Op::MemoryBlock(op) => {
                    let Environment { bus, launch, .. } = &mut self.environment;
                    access::move_block(op, wave, bus, launch, &mut self.workspace.memory)?;
                }
                Op::TransposedLoad(op) => {
                    access::load_transposed(
                        op,
                        wave,
                        self.environment.bus,
                        self.environment.launch,
                    )?;
                }
                Op::CrossLane(op) => op.execute(wave, &mut shared.lds)?,
                Op::Cache(op) => op.execute(self.environment.bus),
                Op::Invalid(cause) => return Err(Cause::clone(cause).into()),
            }
            wave.pc = wave.pc.wrapping_add(instruction.size.into());
        }
        Ok(flow)
    }

    /// `fastest` makes this a call, which leaves the host's registers to the loop above.
    #[inline(always)]
    fn access<const N: usize>(
        &mut self,
        ops: &[MemoryOp; N],
        wave: &mut Wave,
        shared: &mut Shared,
    ) -> Executed {
        let Self { environment: Environment { bus, launch, .. }, workspace, .. } = self;
        host::fastest(
            wave,
            #[inline(always)]
            |wave| access::execute(ops, wave, &mut shared.lds, bus, launch, &mut workspace.memory),
        )
    }
}

/// The hardware would read v0 instead, or drop the instruction (§3.3.2.2).
#[cold]
fn too_few_vgprs(needed: u16, given: u16) -> Cause {
    let detail = format!("RSRC1 gives the wave {given} VGPRs, but it uses v{}", needed - 1);
    Cause::Rule { rule: "P3", detail }
}
