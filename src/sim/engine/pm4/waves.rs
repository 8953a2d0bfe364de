//! Runs a queue's dispatches on the interpreter, and turns their endings into the hardware's.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::peer_traffic::PeerTraffic;
use super::registers::{RSRC1_PRIV, RSRC2_SCRATCH};
use super::symbols;
use crate::sim::engine::QueueError;
use crate::sim::engine::turn::{Halt, Outcome, Turn};
use crate::sim::hazard::{FetchedCode, Operation, Work};
use crate::sim::isa::{
    Access, Cause, Dispatch, Interpreter, Memory, Options, PageFault, Progress, Stop, Window,
};
use crate::sim::memory::{
    Client, Fault, GpuMemory, Loan, PAGE, PageBytes, PageTable, Requester, Use,
};
use crate::sim::monitor::Report;

#[derive(Default)]
pub struct Waves {
    interpreter: Interpreter,
    /// The address space's count of instruction-cache invalidates at the last dispatch.
    code_generation: u64,
    /// Of the current dispatch.
    pub number: u64,
    pub uses_scratch: bool,
    privileged: bool,
    entry: u64,
    /// `None` if hazards are not checked.
    operation: Option<Arc<Operation>>,
    code: FetchedCode,
    /// `None` if no other GPU's memory is mapped.
    peer_traffic: Option<PeerTraffic>,
}

impl Waves {
    pub fn start(&mut self, turn: &Turn<'_>, dispatch: &Dispatch, number: u64) -> Outcome {
        if turn.queue.gpu.compute().is_none() {
            return Err(Halt::stuck(Report::error(
                "K5",
                "only a virtual gfx11 or gfx12 chip runs kernels",
            )));
        }
        let generation = turn.queue.vm.code_generation.get();
        if std::mem::replace(&mut self.code_generation, generation) != generation {
            self.interpreter.invalidate_code();
            self.code.clear();
        }
        let entry = dispatch.program;
        (self.number, self.entry) = (number, entry);
        self.uses_scratch = dispatch.rsrc2 & RSRC2_SCRATCH != 0;
        self.privileged = dispatch.rsrc1 & RSRC1_PRIV != 0;
        if let Some(watch) = turn.watch() {
            let operation = self.operation.insert(watch.begin(Work::Kernel { number, entry }));
            if let Some(address) = self.code.first_change(entry, &turn.memory) {
                turn.file(watch.stale_code(operation, address, &turn.memory));
            }
        }
        self.peer_traffic =
            turn.queue.vm.maps_peers.load(Ordering::Relaxed).then(PeerTraffic::default);
        self.interpreter.options = Options {
            footprints: self.operation.is_some() || self.peer_traffic.is_some(),
            group_order: turn.queue.shuffle.as_ref().map(|shuffle| shuffle.below(u64::MAX)),
        };
        self.interpreter
            .start(dispatch, &WaveMemory::of(turn))
            .map_err(|stop| halt(turn, &stop, self.privileged))
    }

    /// Runs one slice, and says whether the dispatch has ended.
    pub fn run(&mut self, turn: &Turn<'_>) -> Outcome<bool> {
        let gpu = &turn.queue.gpu;
        let before = self.interpreter.instructions();
        let progress = self.interpreter.run(&WaveMemory::of(turn), &|| gpu.clock());
        turn.queue.monitor.wave_instructions.add(self.interpreter.instructions() - before);
        if let Some(finding @ Stop { cause: Cause::Rule { rule, .. }, .. }) =
            self.interpreter.take_finding()
        {
            turn.error(rule, describe(turn, &finding));
        }
        let progress = progress.map_err(|stop| halt(turn, &stop, self.privileged))?;
        if let Some(traffic) = &mut self.peer_traffic {
            traffic.add(turn, self.interpreter.footprints())?;
        }
        self.check_hazards(turn);
        match progress {
            Progress::Finished => {
                if !self.peer_traffic.as_ref().is_some_and(|traffic| traffic.has_crossed) {
                    turn.queue.clock.follow_host();
                }
                return Ok(true);
            }
            Progress::Interrupt(context) => turn.interrupt(context),
            Progress::Running => {}
        }
        Ok(false)
    }

    fn check_hazards(&mut self, turn: &Turn<'_>) {
        let (Some(watch), Some(operation)) = (turn.watch(), &self.operation) else { return };
        let footprints = self.interpreter.footprints();
        turn.file(watch.ran(operation, footprints, &turn.memory));
        for footprint in footprints {
            self.code.extend(self.entry, footprint.code_end, &turn.memory);
        }
    }
}

/// hcq's driver names its own kernels. For any other client, the name is looked up in GPU memory.
fn describe(turn: &Turn<'_>, stop: &Stop) -> String {
    let is_foreign = !turn.queue.monitor.has_annotator();
    match is_foreign.then(|| symbols::kernel_at(&turn.memory, stop.kernel)).flatten() {
        Some(name) => format!("{stop} ({:#x} is the kernel {name:?})", stop.kernel),
        None => stop.to_string(),
    }
}

fn halt(turn: &Turn<'_>, stop: &Stop, privileged: bool) -> Box<Halt> {
    let report = |rule| Report::error(rule, describe(turn, stop));
    Box::new(match stop.cause {
        Cause::PageFault { address, access, .. } => {
            let usage = usage(access);
            let fault =
                turn.memory.window(address, usage, &Loan::new(&*turn.queue.vm.client)).err();
            let instruction = stop.site.as_ref().and_then(|site| site.instruction);
            let requester = match access {
                Access::Fetch => Requester::InstructionCache,
                _ if instruction.is_some_and(|name| name.starts_with("s_")) => {
                    Requester::ScalarCache
                }
                _ => Requester::VectorCache,
            };
            let fault = fault.unwrap_or(Fault::unmapped(address, usage)).by(requester);
            let Report { rule, message, .. } = fault.explain(turn.table);
            Halt::Fault(
                fault,
                Some(Report::error(rule, format!("{message}; {}", describe(turn, stop)))),
            )
        }
        // Linux heeds the message only from a privileged wave.
        Cause::Abort { .. } if privileged => Halt::Error(QueueError::WaveAbort, report("E12")),
        Cause::Abort { .. } | Cause::Halted => Halt::Stuck(report("E12")),
        Cause::Rule { rule, .. } if stop.site.is_none() => {
            Halt::Error(QueueError::InvalidDispatch, report(rule))
        }
        Cause::Rule { rule, .. } => Halt::Stuck(report(rule)),
        Cause::Refused { .. } => Halt::Stuck(report("E11").unmodelled()),
        _ => Halt::Stuck(report("E11")),
    })
}

fn usage(access: Access) -> Use {
    match access {
        Access::Read => Use::Read,
        Access::Write => Use::Write,
        Access::Fetch => Use::Execute,
    }
}

/// The turn's memory, in a form that the interpreter's threads can share.
struct WaveMemory<'a> {
    table: &'a PageTable,
    client: &'a dyn Client,
    loan: Loan<'a>,
}

impl<'a> WaveMemory<'a> {
    fn of(turn: &Turn<'a>) -> Self {
        let client = &*turn.queue.vm.client;
        Self { table: turn.table, client, loan: Loan::new(client) }
    }
}

// SAFETY: a window lies in a mapping of the borrowed page table, which keeps device pages alive.
// The client promised to keep userptr pages for as long as they are in that table, and the loan
// keeps its copies of them.
unsafe impl Memory for WaveMemory<'_> {
    fn translate(&self, address: u64, access: Access) -> Result<Window, PageFault> {
        match GpuMemory::new(self.table, self.client).window(address, usage(access), &self.loan) {
            Ok((range, host)) => {
                Ok(Window { start: range.start, len: range.end - range.start, host })
            }
            Err(fault) if fault.page_present() => Err(PageFault::Denied),
            Err(_) => Err(PageFault::NotPresent),
        }
    }

    fn copy_cpu_page(&self, address: u64, into: &mut Option<Box<PageBytes>>) -> bool {
        let memory = GpuMemory::new(self.table, self.client);
        let blank = || Box::new([0; PAGE as usize]);
        memory.translate(address, Use::Read).is_ok_and(|buffer| buffer.cpu_access)
            && memory.read(address, &mut **into.get_or_insert_with(blank), Use::Read).is_ok()
    }
}
