//! Runs of launches, replayed as CUDA graphs.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::{Arc, Mutex};

use super::api::{
    Api, CUDA_KERNEL_NODE_PARAMS, CUgraph, CUgraphExec, CUgraphNode, CUstream, Handle, Outcome,
    fetch,
};
use super::context::Context;
use super::plan::{Launch, Plan};
use crate::backend::grid::Grid;
use crate::backend::patch_log::PatchLog;
use crate::error::Result;
use crate::host::sync::lock;

// The keys of a launch's `extra` list, which a null ends.
const BUFFER_POINTER: *mut c_void = without_provenance_mut(1);
const BUFFER_SIZE: *mut c_void = without_provenance_mut(2);
/// Independent launches are dealt out to this many chains. With a branch for each, a graph is
/// slower than with none.
const BRANCHES: usize = 4;

/// Steps of a plan that are launches or nothing. All versions of a list share one graph for them.
#[derive(Clone)]
pub(super) struct Run {
    pub steps: Range<usize>,
    /// The patches to these steps, which count from the first. The latest names the version.
    pub patches: PatchLog,
    graph: Arc<Mutex<Graph>>,
}

struct Graph {
    /// Kept, since its nodes name those of the instance.
    template: Handle<CUgraph>,
    instance: Option<Handle<CUgraphExec>>,
    /// One for each step, if that is a launch.
    nodes: Vec<Option<Node>>,
    /// The version that the instance launches; `None` after an update that failed midway.
    version: Option<u64>,
    context: Arc<Context>,
}

/// A launch as the instance has it.
struct Node {
    handle: Handle<CUgraphNode>,
    grid: Grid,
    arguments: Box<[u8]>,
}

impl Run {
    pub fn new(context: &Arc<Context>, plan: &Plan, steps: Range<usize>) -> Result<Self> {
        // SAFETY: it fills in the handle.
        let template = context.call(|api| fetch(|graph| unsafe { api.cuGraphCreate(graph, 0) }))?;
        let mut graph = Graph {
            template: Handle(template),
            instance: None,
            nodes: Vec::new(),
            version: Some(0),
            context: context.clone(),
        };
        context.call(|api| graph.build(api, plan, steps.clone()))?;
        Ok(Self { steps, patches: PatchLog::default(), graph: Arc::new(Mutex::new(graph)) })
    }

    /// Launches `plan`'s version. Changing an instance leaves its earlier launches as they were.
    pub fn launch(&self, plan: &Plan, stream: CUstream) -> Result<()> {
        let Graph { instance, nodes, version, context, .. } = &mut *lock(&self.graph);
        let Handle(instance) = instance.expect("a run is made only of a finished graph");
        context.call(|api| {
            let steps = &plan.steps[self.steps.clone()];
            let mut update = |index: usize| match (&mut nodes[index], steps[index].launch()) {
                (Some(node), Some(launch)) => node.update(api, instance, plan, launch),
                _ => Ok(()),
            };
            let latest = self.patches.latest();
            match version.take() {
                Some(seen) if seen <= latest => self.patches.since(seen).try_for_each(update)?,
                // A newer version has overtaken this one on another queue, or an update failed.
                _ => (0..steps.len()).try_for_each(&mut update)?,
            }
            *version = Some(latest);
            // SAFETY: whoever recorded the launches has vouched for them.
            unsafe { api.cuGraphLaunch(instance, stream) }
        })
    }
}

impl Graph {
    fn build(&mut self, api: &Api, plan: &Plan, steps: Range<usize>) -> Outcome {
        let template = self.template.0;
        // The launches that may overlap are a stage. It starts when the one before has ended.
        let (mut stage, mut stage_before) = (Vec::new(), Vec::new());
        for step in &plan.steps[steps] {
            if !stage.is_empty() && !step.launch().is_some_and(|launch| launch.independent) {
                stage_before = stage.split_off(stage.len().saturating_sub(BRANCHES));
                stage.clear();
            }
            let Some(launch) = step.launch() else {
                self.nodes.push(None);
                continue;
            };
            let needs = match stage.len().checked_sub(BRANCHES) {
                Some(on_same_branch) => &stage[on_same_branch..][..1],
                None => &stage_before[..],
            };
            let after = if needs.is_empty() { std::ptr::null() } else { needs.as_ptr() };
            let handle = launch.with_parameters(plan, |parameters| {
                // SAFETY: it copies what it is given, and fills in the handle.
                fetch(|node| unsafe {
                    api.cuGraphAddKernelNode(node, template, after, needs.len(), parameters)
                })
            })?;
            stage.push(handle);
            let arguments = plan.arguments_of(launch).into();
            self.nodes.push(Some(Node { handle: Handle(handle), grid: launch.grid, arguments }));
        }
        // SAFETY: it fills in the handle.
        let instance = fetch(|out| unsafe { api.cuGraphInstantiateWithFlags(out, template, 0) })?;
        self.instance = Some(Handle(instance));
        Ok(())
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: this is their last use. CUDA lets launches finish, without waiting for that.
        self.context.release(|api| unsafe {
            self.instance.map_or(Ok(()), |Handle(instance)| api.cuGraphExecDestroy(instance))?;
            api.cuGraphDestroy(self.template.0)
        });
    }
}

impl Node {
    fn update(
        &mut self,
        api: &Api,
        instance: CUgraphExec,
        plan: &Plan,
        launch: &Launch,
    ) -> Outcome {
        let arguments = plan.arguments_of(launch);
        if self.grid != launch.grid || *self.arguments != *arguments {
            // SAFETY: the node is of this instance, and the call copies what it is given.
            launch.with_parameters(plan, |parameters| unsafe {
                api.cuGraphExecKernelNodeSetParams(instance, self.handle.0, parameters)
            })?;
            self.grid = launch.grid;
            self.arguments.copy_from_slice(arguments);
        }
        Ok(())
    }
}

impl Launch {
    /// Calls `use_them` with this launch in CUDA's terms. The pointers last only that long.
    #[inline]
    pub fn with_parameters<R>(
        &self,
        plan: &Plan,
        use_them: impl FnOnce(&CUDA_KERNEL_NODE_PARAMS) -> R,
    ) -> R {
        let arguments = plan.arguments_of(self);
        let mut size = arguments.len();
        let buffer = arguments.as_ptr().cast_mut().cast();
        let mut extra = [BUFFER_POINTER, buffer, BUFFER_SIZE, (&raw mut size).cast(), null_mut()];
        // SAFETY: its fields are numbers and pointers.
        let mut node: CUDA_KERNEL_NODE_PARAMS = unsafe { std::mem::zeroed() };
        node.func = self.entry.0;
        [node.gridDimX, node.gridDimY, node.gridDimZ] = self.grid.groups;
        [node.blockDimX, node.blockDimY, node.blockDimZ] = self.grid.group_size;
        node.sharedMemBytes = self.grid.dynamic_lds_bytes;
        if !arguments.is_empty() {
            node.extra = extra.as_mut_ptr();
        }
        use_them(&node)
    }
}
