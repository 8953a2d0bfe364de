//! The commands of a list, in a form that every backend understands.

use std::any::Any;
use std::sync::Arc;

use crate::backend::grid::Grid;

/// Most kernels' arguments fit in this many bytes.
const SHORT_SPAN: usize = 64;

/// A value in a signal's word.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mark {
    pub address: u64,
    /// How the backend wakes a host thread that sleeps on the word.
    pub wake: u32,
    pub value: u32,
}

/// A run of [`Recording::bytes`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub start: usize,
    pub len: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Dispatch {
    /// An index into [`Recording::functions`].
    pub function: usize,
    pub grid: Grid,
    /// The explicit arguments, laid out as the kernel expects them.
    pub args: Span,
    /// Whether it may overlap the dispatches before it.
    pub independent: bool,
}

/// A copy of `count` rows of `len` bytes each from host memory to device memory. A pitch is the
/// distance between the starts of two rows, and is at least `len`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rows {
    pub to: u64,
    pub to_pitch: usize,
    pub from: u64,
    pub from_pitch: usize,
    pub len: usize,
    pub count: usize,
}

impl Rows {
    /// Where each row goes, and where it comes from.
    pub fn addresses(self) -> impl Iterator<Item = (u64, u64)> {
        (0..self.count).map(move |row| {
            (self.to + (row * self.to_pitch) as u64, self.from + (row * self.from_pitch) as u64)
        })
    }
}

#[derive(Clone, Copy, Debug)]
// Otherwise the compiler packs the variant's tag into a spare field, which is slower to branch on.
#[repr(u8)]
pub(crate) enum Command {
    Wait(Mark),
    /// Stores the first mark, then the second.
    Signal(Mark, Option<Mark>),
    Timestamp(u64),
    Barrier,
    Dispatch(Dispatch),
    Copy {
        to: u64,
        from: u64,
        len: usize,
        /// Whether both ranges are host memory.
        #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
        within_host: bool,
        /// Whether `to`, and whether `from`, is imported memory. The same pages can be imported
        /// twice, so such ranges may overlap although their addresses differ.
        imported: [bool; 2],
    },
    CopyRows(Rows),
    Fill {
        to: u64,
        len: usize,
        pattern: u32,
        imported: bool,
    },
    /// Raw packets, as little-endian words.
    Packets(Span),
}

#[derive(Default)]
pub(crate) struct Recording {
    pub commands: Vec<Command>,
    pub functions: Vec<Arc<dyn Function>>,
    pub bytes: Vec<u8>,
}

impl Recording {
    pub fn clear(&mut self) {
        self.commands.clear();
        self.functions.clear();
        self.bytes.clear();
    }

    pub fn span(&self, span: Span) -> &[u8] {
        &self.bytes[span.start..][..span.len]
    }

    #[inline]
    pub fn span_mut(&mut self, span: Span) -> &mut [u8] {
        &mut self.bytes[span.start..][..span.len]
    }

    /// Appends `len` zero bytes.
    #[inline]
    pub fn reserve(&mut self, len: usize) -> Span {
        let start = self.bytes.len();
        if len <= SHORT_SPAN {
            // Appending a fixed length compiles to a few stores, where `resize` calls memset.
            self.bytes.extend_from_slice(&[0; SHORT_SPAN]);
            self.bytes.truncate(start + len);
        } else {
            self.bytes.resize(start + len, 0);
        }
        Span { start, len }
    }
}

/// A kernel, ready to launch.
pub(crate) trait Function: Any + Send + Sync {
    fn signature(&self) -> &Signature;
}

/// What a kernel demands of a launch.
#[derive(Clone, Debug)]
pub(crate) struct Signature {
    pub name: String,
    /// `None` if the code object does not describe them.
    pub parameters: Option<Vec<Parameter>>,
    /// The bytes that the parameters span, or the most that undescribed ones may.
    pub parameter_bytes: usize,
    /// The most groups along each axis.
    pub max_groups: [u32; 3],
    /// The most work-items of a group along each axis.
    pub max_group_extent: [u32; 3],
    pub max_group_size: u32,
    pub required_group_size: Option<[u32; 3]>,
    pub static_lds_bytes: u32,
    pub max_lds_bytes: u32,
}

#[derive(Clone, Debug)]
pub(crate) struct Parameter {
    pub offset: usize,
    pub size: usize,
    /// Its type and name, as far as they are known.
    pub label: String,
}
