//! Kernel launches.

use std::sync::Arc;

use super::{ComputeList, List, Place};
use crate::api::args::{self, Args, AsArg, Given};
use crate::api::program::{Kernel, Launchable, check_grid};
use crate::backend::grid::Grid;
use crate::backend::recording::{Command, Dispatch, Function, Recording, Signature};
use crate::error::{Result, refuse};

/// A recorded launch, for [`ComputeList::patch_grid`], [`ComputeList::patch_args`] and
/// [`ComputeList::patch_arg`].
#[derive(Clone, Copy, Debug)]
pub struct ExecSlot {
    pub(super) place: Place,
    pub(super) arg_count: usize,
}

impl ComputeList {
    /// Launches a kernel after all earlier launches on the queue have finished. It sees what they
    /// wrote, and what the host wrote before the submission.
    ///
    /// # Safety
    ///
    /// With this grid and these arguments, the kernel must touch only its program's own memory and
    /// buffers that stay allocated until each submission of the list has finished. The list sees
    /// to that for buffers passed as arguments, and for those given to
    /// [`keep_alive`](Self::keep_alive). It must not write to a read-only buffer.
    #[inline]
    pub unsafe fn exec(
        &mut self,
        kernel: &Kernel,
        grid: Grid,
        args: impl Args,
    ) -> Result<ExecSlot> {
        args.with_args(
            #[inline(always)]
            |args| self.launch(kernel, grid, args, false),
        )
    }

    /// Launches a kernel without waiting for the launches before it, so that it can run beside them.
    ///
    /// It may overlap every launch on the queue back to the last [`barrier`](Self::barrier), or back
    /// to and including the last [`exec`](Self::exec), whichever is later.
    ///
    /// # Safety
    ///
    /// As for [`exec`](Self::exec). Besides, it must neither write what those launches touch nor
    /// read what they write.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use hcq::{Device, Grid};
    /// # let gpu = Device::open("sim:0")?;
    /// # let add_one = gpu.load(include_bytes!("../../../kernels/suite.hsaco"))?.kernel("add_one")?;
    /// // `add_one` stores its second argument plus one in its first.
    /// let [a, b, c] = [gpu.upload(&[1f32])?, gpu.upload(&[0f32])?, gpu.upload(&[0f32])?];
    /// let (mut list, one) = (gpu.compute_list(), Grid::linear(1, 1));
    /// unsafe {
    ///     list.exec(&add_one, one, (&b, &a))?;
    ///     // Allowed: both launches read `a`, and each writes a buffer of its own.
    ///     list.exec_independent(&add_one, one, (&c, &a))?;
    ///     // This one reads `c` and writes `a`. Either would rule out `exec_independent`.
    ///     list.exec(&add_one, one, (&a, &c))?;
    /// }
    /// let mut queue = gpu.compute_queue()?;
    /// queue.submit(&mut list)?;
    /// queue.synchronize(Duration::from_secs(60))?;
    /// assert_eq!(a.to_vec::<f32>()?, [3.0]);
    /// # Ok::<(), hcq::Error>(())
    /// ```
    #[inline]
    pub unsafe fn exec_independent(
        &mut self,
        kernel: &Kernel,
        grid: Grid,
        args: impl Args,
    ) -> Result<ExecSlot> {
        args.with_args(
            #[inline(always)]
            |args| self.launch(kernel, grid, args, true),
        )
    }

    /// Lets all earlier launches finish, and flushes every cache, before anything later starts.
    /// Only independent launches and raw packets need it.
    pub fn barrier(&mut self) {
        self.append(Command::Barrier);
    }

    /// Changes the grid of a recorded launch. A new number of groups is patched in place; a new
    /// group size or LDS size has the list encoded afresh.
    ///
    /// # Safety
    ///
    /// The promise made when the launch was recorded must hold for the new grid.
    pub unsafe fn patch_grid(&mut self, slot: ExecSlot, grid: Grid) -> Result<()> {
        let dispatch = self.dispatch_at(slot.place)?;
        check_grid(self.recording.functions[dispatch.function].signature(), grid)?;
        self.replace(slot.place, Command::Dispatch(Dispatch { grid, ..dispatch }));
        Ok(())
    }

    /// Changes the arguments of a recorded launch.
    ///
    /// # Safety
    ///
    /// The promise made when the launch was recorded must hold for the new arguments.
    pub unsafe fn patch_args(&mut self, slot: ExecSlot, args: impl Args) -> Result<()> {
        args.with_args(|args| self.replace_launch(slot, None, args))
    }

    /// Changes one argument of a recorded launch. `index` counts from 0.
    ///
    /// # Safety
    ///
    /// The promise made when the launch was recorded must hold for the new argument.
    pub unsafe fn patch_arg(
        &mut self,
        slot: ExecSlot,
        index: usize,
        value: impl AsArg,
    ) -> Result<()> {
        let (dispatch, arg) = (self.dispatch_at(slot.place)?, value.as_arg());
        let Signature { name, parameters, .. } =
            self.recording.functions[dispatch.function].signature();
        let Some(parameters) = parameters else {
            refuse!(
                "the code object does not say where the arguments of {name} lie; patch them all at once"
            );
        };
        let Some(parameter) = parameters.get(index) else {
            refuse!("{name} has no argument {index}: it has {}, counted from 0", parameters.len());
        };
        args::check_one(name, index, parameter, &arg, value.is_float())?;
        arg.buffer().map_or(Ok(()), |buffer| buffer.expect_reachable(&self.device))?;
        let offset = parameter.offset;
        arg.store(&mut self.recording.span_mut(dispatch.args)[offset..]);
        self.replace(slot.place, Command::Dispatch(dispatch));
        self.holds
            .replace(slot.place.first_hold + index, arg.buffer().map(|buffer| &buffer.backing));
        Ok(())
    }

    /// Inlined, so that the loops over a tuple of arguments are unrolled for their types.
    #[inline(always)]
    fn launch(
        &mut self,
        kernel: &Kernel,
        grid: Grid,
        args: Given<'_>,
        independent: bool,
    ) -> Result<ExecSlot> {
        let Launchable { function, signature, device, .. } = &*kernel.0;
        let is_repeated = self.is_last_function(function);
        if !is_repeated {
            self.device.expect_own(device, "kernel")?;
        }
        check_grid(signature, grid)?;
        let len = args.check(signature, &self.device)?;
        if !is_repeated {
            self.holds.push(Some(&kernel.0));
        }
        Ok(self.append_launch(function, signature, grid, (args, len), independent))
    }
}

impl<K> List<K> {
    #[inline(always)]
    fn is_last_function(&self, function: &Arc<dyn Function>) -> bool {
        self.recording.functions.last().is_some_and(|last| Arc::ptr_eq(last, function))
    }

    /// Adds a launch whose grid and arguments have been checked. `len` is what that check gave.
    #[inline(always)]
    pub(super) fn append_launch(
        &mut self,
        function: &Arc<dyn Function>,
        signature: &Signature,
        grid: Grid,
        (args, len): (Given<'_>, usize),
        independent: bool,
    ) -> ExecSlot {
        let span = self.recording.reserve(len);
        args.pack(signature, self.recording.span_mut(span));
        if !self.is_last_function(function) {
            self.recording.functions.push(function.clone());
        }
        let function = self.recording.functions.len() - 1;
        let place =
            self.append(Command::Dispatch(Dispatch { function, grid, args: span, independent }));
        let buffers = args.buffers(signature);
        let arg_count = buffers.len();
        for buffer in buffers {
            self.holds.push(buffer.map(|buffer| &buffer.backing));
        }
        ExecSlot { place, arg_count }
    }

    /// Without a `grid`, the launch keeps its own.
    pub(super) fn replace_launch(
        &mut self,
        slot: ExecSlot,
        grid: Option<Grid>,
        args: Given<'_>,
    ) -> Result<()> {
        let dispatch = self.dispatch_at(slot.place)?;
        let Recording { functions, bytes, .. } = &mut self.recording;
        let signature = functions[dispatch.function].signature();
        let (len, buffers) = (args.check(signature, &self.device)?, args.buffers(signature));
        if (buffers.len(), len) != (slot.arg_count, dispatch.args.len) {
            refuse!(
                "{} was recorded with {} arguments in {} bytes, and cannot take {} in {len}",
                signature.name,
                slot.arg_count,
                dispatch.args.len,
                buffers.len(),
            );
        }
        args.pack(signature, &mut bytes[dispatch.args.start..][..len]);
        self.replace(
            slot.place,
            Command::Dispatch(Dispatch { grid: grid.unwrap_or(dispatch.grid), ..dispatch }),
        );
        for (hold, buffer) in (slot.place.first_hold..).zip(buffers) {
            self.holds.replace(hold, buffer.map(|buffer| &buffer.backing));
        }
        Ok(())
    }

    fn dispatch_at(&self, place: Place) -> Result<Dispatch> {
        self.expect_own(place)?;
        match self.recording.commands[place.command] {
            Command::Dispatch(dispatch) => Ok(dispatch),
            _ => unreachable!("in a compute list, only a launch makes this kind of slot"),
        }
    }
}
