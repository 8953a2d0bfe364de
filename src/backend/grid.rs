//! The shape of a launch.

/// The shape of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Grid {
    /// The number of work-groups along x, y and z. A grid with none runs nothing.
    pub groups: [u32; 3],
    /// The number of work-items in a group along x, y and z.
    pub group_size: [u32; 3],
    /// Bytes of group-shared memory (LDS) beyond those that the kernel declares.
    pub dynamic_lds_bytes: u32,
}

impl Grid {
    /// A three-dimensional grid.
    pub const fn new(groups: [u32; 3], group_size: [u32; 3]) -> Self {
        Self { groups, group_size, dynamic_lds_bytes: 0 }
    }

    /// A one-dimensional grid.
    pub const fn linear(groups: u32, group_size: u32) -> Self {
        Self::new([groups, 1, 1], [group_size, 1, 1])
    }

    /// A one-dimensional grid of as few groups as have `items` work-items. The kernel must allow
    /// for those beyond.
    pub const fn covering(items: u32, group_size: u32) -> Self {
        // A launch refuses an empty group.
        Self::linear(if group_size == 0 { 0 } else { items.div_ceil(group_size) }, group_size)
    }

    /// The same grid with `bytes` of dynamic LDS for each group.
    pub const fn with_dynamic_lds(mut self, bytes: u32) -> Self {
        self.dynamic_lds_bytes = bytes;
        self
    }
}
