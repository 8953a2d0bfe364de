//! Loaded code, and what a launch must satisfy.

use std::fmt;
use std::sync::Arc;

use crate::api::buffer::{Buffer, Origin};
use crate::api::device::Device;
use crate::api::names::{self, Name};
use crate::backend::grid::Grid;
use crate::backend::recording::{Function, Parameter, Signature};
use crate::backend::{self, Module};
use crate::error::{Error, Result};
use crate::info::Memory;

/// A code object in a device's memory. Clones refer to the same one.
#[derive(Clone)]
pub struct Program {
    module: Arc<dyn Module>,
    device: Device,
}

impl Program {
    /// The stack that each work-item gets when its kernel recurses or calls through pointers, on
    /// top of what the compiler could count. On CUDA it gets the context's own limit instead.
    pub const DEFAULT_STACK_BYTES: u32 = backend::DEFAULT_STACK_BYTES;

    pub(crate) fn new(device: Device, module: Box<dyn Module>) -> Self {
        Self { module: module.into(), device }
    }

    /// Finds a kernel by name.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        self.find(name, None)
    }

    /// Finds a kernel by name, and gives it `stack_bytes` in place of
    /// [`DEFAULT_STACK_BYTES`](Self::DEFAULT_STACK_BYTES).
    pub fn kernel_with_stack(&self, name: &str, stack_bytes: u32) -> Result<Kernel> {
        self.find(name, Some(stack_bytes))
    }

    fn find(&self, name: &str, stack_bytes: Option<u32>) -> Result<Kernel> {
        let function = self.device.reclaiming(|| self.module.function(name, stack_bytes))?;
        let signature = function.signature().clone();
        let _name = function.entry().map(|entry| {
            self.device
                .platform()
                .names()
                .add(entry..entry + 1, names::labelled("kernel", name))
                .with_lines(function.lines())
        });
        Ok(Kernel(Arc::new(Launchable { function, signature, _name, device: self.device.clone() })))
    }

    /// The names of its kernels, in alphabetical order.
    pub fn kernel_names(&self) -> Result<Vec<String>> {
        let mut names = self.module.kernel_names()?;
        names.sort_unstable();
        Ok(names)
    }

    pub(crate) fn function(&self, name: &str) -> Result<Arc<dyn Function>> {
        self.module.function(name, None)
    }

    /// The memory of a global variable.
    pub fn global(&self, name: &str) -> Result<Buffer> {
        let (allocation, range) = self.module.global(name)?;
        Ok(Buffer::new(self.device.clone(), allocation, range, Memory::Device, Origin::Driver))
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program").field("device", &self.device).finish_non_exhaustive()
    }
}

/// A kernel of a [`Program`], which it keeps loaded. Clones refer to the same one.
#[derive(Clone)]
pub struct Kernel(pub(crate) Arc<Launchable>);

pub(crate) struct Launchable {
    pub function: Arc<dyn Function>,
    pub signature: Signature,
    _name: Option<Name>,
    pub device: Device,
}

impl Kernel {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.signature.name
    }

    /// The most work-items that a group may have.
    pub fn max_group_size(&self) -> u32 {
        self.0.signature.max_group_size
    }

    /// The bytes of LDS that it declares. A grid's dynamic LDS starts after them.
    pub fn static_lds_bytes(&self) -> u32 {
        self.0.signature.static_lds_bytes
    }

    /// The work-items of one of its waves.
    pub fn wave_size(&self) -> u32 {
        self.0.signature.wave_size
    }

    /// The 32-bit registers that each work-item uses.
    pub fn registers(&self) -> u32 {
        self.0.signature.registers
    }

    /// The private memory of each work-item, for spills, arrays and its stack.
    pub fn scratch_bytes(&self) -> u32 {
        self.0.signature.scratch_bytes
    }

    /// Its explicit arguments in order, or `None` if its code object does not describe them.
    pub fn parameters(&self) -> Option<&[Parameter]> {
        self.0.signature.parameters.as_deref()
    }

    /// How many groups of the grid's size and LDS the whole device can run at once.
    pub fn occupancy(&self, grid: Grid) -> Result<u32> {
        check_grid(&self.0.signature, grid)?;
        self.0.function.occupancy(grid)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.name()).finish()
    }
}

/// What is wrong with a grid.
enum Misfit {
    NotRequired([u32; 3]),
    GroupSize,
    Extent,
    WorkItems,
    Lds,
}

/// Refuses a grid that the kernel was not built for (L17, P5).
#[inline(always)]
pub(crate) fn check_grid(signature: &Signature, grid: Grid) -> Result<()> {
    let Signature { max_groups, max_group_extent, .. } = signature;
    let Grid { groups, group_size: size, dynamic_lds_bytes } = grid;
    let items = size[0].saturating_mul(size[1]).saturating_mul(size[2]);
    let misfit = if let Some(required) = signature.required_group_size.filter(|&it| it != size) {
        Misfit::NotRequired(required)
    } else if items == 0 || items > signature.max_group_size {
        Misfit::GroupSize
    } else if (0..3)
        .any(|axis| groups[axis] > max_groups[axis] || size[axis] > max_group_extent[axis])
    {
        Misfit::Extent
    } else if (0..3).any(|axis| groups[axis].checked_mul(size[axis]).is_none()) {
        Misfit::WorkItems
    } else if signature.static_lds_bytes.saturating_add(dynamic_lds_bytes) > signature.max_lds_bytes
    {
        Misfit::Lds
    } else {
        return Ok(());
    };
    Err(Error::Invalid(explain(misfit, signature, grid)))
}

#[cold]
fn explain(misfit: Misfit, signature: &Signature, grid: Grid) -> String {
    let Signature {
        name,
        max_groups,
        max_group_extent,
        max_group_size,
        static_lds_bytes,
        max_lds_bytes,
        ..
    } = signature;
    let Grid { groups, group_size: size, dynamic_lds_bytes } = grid;
    match misfit {
        Misfit::NotRequired(required) => {
            format!("{name} was compiled for groups of exactly {required:?}, not {size:?}")
        }
        Misfit::GroupSize => {
            format!("{name} takes groups of 1 to {max_group_size} work-items, not {size:?}")
        }
        Misfit::Extent => format!(
            "{name} takes at most {max_groups:?} groups of {max_group_extent:?} along the axes, \
             not {groups:?} of {size:?}"
        ),
        Misfit::WorkItems => {
            format!("{groups:?} groups of {size:?} exceed {} work-items along an axis", u32::MAX)
        }
        Misfit::Lds => format!(
            "{name} declares {static_lds_bytes} bytes of LDS and the grid adds {dynamic_lds_bytes}, \
             but a group has at most {max_lds_bytes}"
        ),
    }
}
