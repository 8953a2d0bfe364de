//! The commands of a list, in a form that every backend understands.

use std::any::Any;
use std::sync::Arc;

use crate::backend::grid::Grid;
use crate::code_object::lines::Lines;
use crate::error::Result;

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

/// Byte `i` of the range gets byte `i % 4` of the pattern.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fill {
    pub to: u64,
    pub len: usize,
    pub pattern: u32,
    /// As in [`Command::Copy`].
    pub imported: bool,
    /// Unless the range is made of whole words: the address of 256 bytes that count from 0 to 255.
    /// An engine that fills only whole words can copy the odd bytes from there.
    pub byte_table: u64,
}

impl Fill {
    /// The address of the whole words in the range, their length in bytes, and their value.
    pub fn words(self) -> (u64, usize, u32) {
        let head = self.head();
        (
            self.to + head as u64,
            (self.len - head) / 4 * 4,
            self.pattern.rotate_right(head as u32 * 8),
        )
    }

    /// The address and the value of each byte before and after those words.
    pub fn odd_bytes(self) -> impl Iterator<Item = (u64, u8)> {
        let offsets = (0..self.head()).chain(self.head() + self.words().1..self.len);
        offsets.map(move |offset| (self.to + offset as u64, self.pattern.to_le_bytes()[offset % 4]))
    }

    fn head(self) -> usize {
        self.len.min(self.to.wrapping_neg() as usize % 4)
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
    Fill(Fill),
    /// Raw packets, as little-endian words.
    Packets(Span),
}

#[derive(Default)]
pub(crate) struct Recording {
    pub commands: Vec<Command>,
    pub functions: Vec<Arc<dyn Function>>,
    pub bytes: Vec<u8>,
    /// The commands that the user has named, in order.
    pub labels: Vec<(usize, Arc<str>)>,
}

impl Recording {
    pub fn clear(&mut self) {
        self.commands.clear();
        self.functions.clear();
        self.bytes.clear();
        self.labels.clear();
    }

    pub fn label_of(&self, command: usize) -> Option<&str> {
        let index = self.labels.binary_search_by_key(&command, |label| label.0).ok()?;
        Some(&self.labels[index].1)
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
    /// The address of its first instruction, where packets and reports show one.
    fn entry(&self) -> Option<u64> {
        None
    }
    /// The address of its program, and that program's line tables.
    fn lines(&self) -> Option<(u64, Arc<Lines>)> {
        None
    }
    /// How many groups of this shape the whole device runs at once.
    fn occupancy(&self, grid: Grid) -> Result<u32>;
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
    pub wave_size: u32,
    /// The vector registers of a work-item.
    pub registers: u32,
    /// The scratch of a work-item.
    pub scratch_bytes: u32,
}

/// One of a kernel's explicit arguments.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parameter {
    /// Where it lies in the [packed](crate::Packed) block of arguments.
    pub offset: usize,
    /// Its size in bytes.
    pub size: usize,
    /// Its type and name as far as they are known, for people to read.
    pub label: String,
    /// Whether it is known to be a pointer. CUDA does not tell.
    pub is_pointer: bool,
    /// The kind of number that it is, if the code object tells. Only OpenCL C's name the type.
    pub number: Option<Number>,
}

/// A kind of scalar. With a [`Parameter`]'s size, it gives the type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Number {
    /// An integer in two's complement.
    Signed,
    /// An integer that is never negative.
    Unsigned,
    /// An IEEE binary floating-point number.
    Float,
}
