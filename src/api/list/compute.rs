//! The commands that only a compute list has.

use std::sync::Arc;

use super::{ComputeList, Place};
use crate::api::args::{self, Arg, Args};
use crate::api::program::{Kernel, check_grid};
use crate::backend::grid::Grid;
use crate::backend::recording::{Command, Dispatch};
use crate::error::{Result, refuse};

/// A recorded launch, for [`ComputeList::patch_grid`] and [`ComputeList::patch_args`].
#[derive(Clone, Copy, Debug)]
pub struct ExecSlot {
    place: Place,
    arg_count: usize,
}

impl ComputeList {
    /// Launches a kernel after all earlier launches on the queue have finished. It sees what they
    /// wrote, and what the host wrote before the submission.
    ///
    /// # Safety
    ///
    /// With this grid and these arguments, the kernel must touch only its program's own memory and
    /// buffers that stay allocated until each submission of the list has finished. The list sees
    /// to that for buffers passed as arguments, but not for those reached by a raw address.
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
        let dispatch = self.dispatch_at(slot)?;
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
        args.with_args(|args| self.replace_args(slot, args))
    }

    /// Inlined, so that the loops over a tuple of arguments are unrolled for their types.
    #[inline(always)]
    fn launch(
        &mut self,
        kernel: &Kernel,
        grid: Grid,
        args: &[Arg<'_>],
        independent: bool,
    ) -> Result<ExecSlot> {
        let signature = &kernel.0.signature;
        let last = self.recording.functions.last();
        let is_repeated = last.is_some_and(|last| Arc::ptr_eq(last, &kernel.0.function));
        if !is_repeated {
            self.device.expect_own(&kernel.0.device, "kernel")?;
        }
        check_grid(signature, grid)?;
        let span = self.recording.reserve(args::check(signature, args, &self.device)?);
        args::pack(signature, args, self.recording.span_mut(span));

        if !is_repeated {
            self.recording.functions.push(kernel.0.function.clone());
            self.holds.push(Some(&kernel.0));
        }
        let function = self.recording.functions.len() - 1;
        let dispatch = Dispatch { function, grid, args: span, independent };
        let place = self.append(Command::Dispatch(dispatch));
        for arg in args {
            self.holds.push(arg.buffer().map(|buffer| &buffer.backing));
        }
        Ok(ExecSlot { place, arg_count: args.len() })
    }

    fn replace_args(&mut self, slot: ExecSlot, args: &[Arg<'_>]) -> Result<()> {
        let dispatch = self.dispatch_at(slot)?;
        let function = self.recording.functions[dispatch.function].clone();
        let signature = function.signature();
        let len = args::check(signature, args, &self.device)?;
        if (args.len(), len) != (slot.arg_count, dispatch.args.len) {
            refuse!(
                "{} was recorded with {} arguments in {} bytes, and cannot take {} in {len}",
                signature.name,
                slot.arg_count,
                dispatch.args.len,
                args.len(),
            );
        }
        args::pack(signature, args, self.recording.span_mut(dispatch.args));
        self.replace(slot.place, Command::Dispatch(dispatch));
        for (hold, arg) in (slot.place.first_hold..).zip(args) {
            self.holds.replace(hold, arg.buffer().map(|buffer| &buffer.backing));
        }
        Ok(())
    }

    fn dispatch_at(&self, slot: ExecSlot) -> Result<Dispatch> {
        self.expect_own(slot.place)?;
        match self.recording.commands[slot.place.command] {
            Command::Dispatch(dispatch) => Ok(dispatch),
            _ => unreachable!("only a launch makes an ExecSlot"),
        }
    }
}
