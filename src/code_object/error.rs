//! Why a file, a kernel or a global cannot be used.

use super::names;

/// Why a file, a kernel or a global cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes are something else.
    #[error("expected an AMDGPU code object or offload bundle, but found {found}; {remedy}")]
    #[non_exhaustive]
    NotACodeObject {
        /// What they are.
        found: String,
        /// How to get a code object.
        remedy: &'static str,
    },
    /// The file holds code for other GPUs only.
    #[error(
        "the code object is built for {}, but the GPU is {wanted}; rebuild it with \
         --offload-arch={wanted} (HIP) or -mcpu={wanted}",
        names::list(found)
    )]
    #[non_exhaustive]
    WrongTarget {
        /// The GPU's target.
        wanted: String,
        /// The targets in the file.
        found: Vec<String>,
    },
    /// The target that was asked for is neither an RDNA3 nor an RDNA4 processor.
    #[error(
        "cannot load code for {target:?}; only gfx11 processors such as gfx1100 are supported, \
         and gfx1200 and gfx1201"
    )]
    #[non_exhaustive]
    UnsupportedTarget {
        /// The target that was asked for.
        target: String,
    },
    /// A well-formed code object of a kind that is not loaded.
    #[error("the code object {found}; {remedy}")]
    #[non_exhaustive]
    Unsupported {
        /// What sets it apart.
        found: String,
        /// How to build one that loads.
        remedy: &'static str,
    },
    /// The file is cut short or contradicts itself.
    #[error("the code object is damaged: {reason}")]
    #[non_exhaustive]
    Damaged {
        /// The first fault that was found.
        reason: String,
    },
    /// The file asks for more than the reader allows.
    #[error("the code object is damaged or too large: {what} is {bytes} bytes, the limit {limit}")]
    #[non_exhaustive]
    TooLarge {
        /// The quantity.
        what: &'static str,
        /// Its value.
        bytes: u64,
        /// The most that is accepted.
        limit: u64,
    },
    /// A relocation names a symbol that the object does not define.
    #[error(
        "the code object uses `{}` but does not define it; link in the object or device library \
         that does",
        name.escape_debug()
    )]
    #[non_exhaustive]
    UndefinedSymbol {
        /// The symbol.
        name: String,
    },
    /// A kernel's descriptor or metadata describes something that cannot be launched.
    #[error("kernel `{}` cannot be launched: {reason}", name.escape_debug())]
    #[non_exhaustive]
    BadKernel {
        /// The kernel.
        name: String,
        /// What is wrong with it.
        reason: String,
    },
    /// No kernel has that name.
    #[error("{}", names::not_found("kernel", name, available))]
    #[non_exhaustive]
    NoSuchKernel {
        /// The name that was asked for.
        name: String,
        /// The names that exist.
        available: Vec<String>,
    },
    /// No global has that name.
    #[error("{}", names::not_found("global", name, available))]
    #[non_exhaustive]
    NoSuchGlobal {
        /// The name that was asked for.
        name: String,
        /// The names that exist.
        available: Vec<String>,
    },
    /// Several translation units each have a kernel or global of their own by that name.
    #[error("several translation units each define their own `{name}`; rename the one you need")]
    #[non_exhaustive]
    Ambiguous {
        /// The name.
        name: String,
    },
    /// The image cannot be placed at that address.
    #[error("an image of {size} bytes, aligned to {alignment}, cannot be placed at {base:#x}")]
    #[doc(hidden)]
    #[non_exhaustive]
    BadBase {
        /// The address.
        base: u64,
        /// The alignment that the image needs.
        alignment: u64,
        /// The image's size.
        size: u64,
    },
    /// A kernel's descriptor and its metadata disagree. It loads, and the descriptor counts.
    #[error("kernel `{}` contradicts itself: {reason}", name.escape_debug())]
    #[non_exhaustive]
    Contradiction {
        /// The kernel.
        name: String,
        /// What each of the two says.
        reason: String,
    },
}

impl Error {
    pub(super) fn damaged(reason: impl ToString) -> Self {
        Self::Damaged { reason: reason.to_string() }
    }

    pub(super) fn unsupported(found: impl Into<String>, remedy: &'static str) -> Self {
        Self::Unsupported { found: found.into(), remedy }
    }
}
