//! Why a checkpoint cannot be read.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A message shows this many names of a list, and this many characters of a name.
const MAX_LISTED: usize = 12;
const MAX_QUOTED: usize = 300;

pub(super) type Result<T, E = Cause> = std::result::Result<T, E>;

/// Why a checkpoint cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("{path:?}: {cause}{}", suggest(alternatives))]
#[non_exhaustive]
pub struct Error {
    /// The file or folder at fault.
    pub path: PathBuf,
    /// What is wrong with it.
    pub cause: Cause,
    /// Other weights in the same folder, which might be opened instead.
    pub alternatives: Vec<PathBuf>,
}

/// What is wrong with a file or folder. Text from the file is escaped when this is displayed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// The operating system refused to open or read it.
    #[error("cannot read it: {0}")]
    Io(#[from] io::Error),
    /// It is something else.
    #[error("expected a safetensors or PyTorch checkpoint, but found {found}; {remedy}")]
    #[non_exhaustive]
    NotACheckpoint {
        /// What it is.
        found: String,
        /// How to get a checkpoint.
        remedy: &'static str,
    },
    /// It ends too soon.
    #[error("the file is truncated: {0}")]
    Truncated(String),
    /// It contradicts itself or its format.
    #[error("the checkpoint is damaged: {0}")]
    Damaged(String),
    /// It is well-formed, but uses something that is not read.
    #[error("{0}")]
    Unsupported(String),
    /// It asks for more than the reader allows.
    #[error("the checkpoint is damaged or too large: {what} is over the limit of {limit}")]
    #[non_exhaustive]
    TooLarge {
        /// The quantity.
        what: &'static str,
        /// The most that is accepted.
        limit: u64,
    },
    /// Shards with these names are not in the folder.
    #[error("missing shards: {}; download them into the same folder", list(.0))]
    MissingShards(Vec<String>),
    /// Several tensors have this name.
    #[error("two tensors have the same name, {}", quote(.0))]
    DuplicateName(String),
    /// A folder holds these checkpoints, and no rule chooses among them.
    #[error("the folder holds several checkpoints; name one of them: {}", list(.0))]
    Ambiguous(Vec<String>),
    /// It was written to after it was opened. One that has shrunk is [`Truncated`](Self::Truncated).
    #[error("the file changed after it was opened; open it again when its writer has finished")]
    Changed,
    /// The system refused the host memory for reading it.
    #[error("out of memory: reading it needs up to {bytes} more bytes; check `ulimit -v`")]
    #[non_exhaustive]
    OutOfMemory {
        /// The size that was asked for.
        bytes: usize,
    },
}

impl Cause {
    /// The crate's error for this fault in the file at `path`.
    pub(crate) fn at(self, path: &Path) -> crate::Error {
        crate::Error::Checkpoint(Arc::new(Error {
            path: path.into(),
            cause: self,
            alternatives: Vec::new(),
        }))
    }

    pub(super) fn found(found: impl Into<String>, remedy: &'static str) -> Self {
        Self::NotACheckpoint { found: found.into(), remedy }
    }

    pub(super) fn ends_before(what: &str, end: u64, file_bytes: u64) -> Self {
        Self::Truncated(format!(
            "{what} should end at byte {end}, but there are only {file_bytes}; download or copy \
             it again"
        ))
    }
}

fn suggest(alternatives: &[PathBuf]) -> String {
    let name = |path: &PathBuf| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    match &alternatives.iter().map(name).collect::<Vec<_>>()[..] {
        [] => String::new(),
        names => format!(
            ". The folder also holds {}: to load a file of those, name it; for numbered shards, \
             move the other weights and their index away",
            list(names)
        ),
    }
}

/// Why a tensor is skipped whose `what`, such as its dtype, has a name that is not known.
pub(super) fn unknown_type(what: &str, name: &str) -> String {
    format!("it has the unknown {what} {}; save it as uint8, or use a newer hcq", quote(name))
}

/// Makes [`Cause::Damaged`] with a formatted reason.
macro_rules! damaged {
    ($($reason:tt)*) => {
        $crate::checkpoint::Cause::Damaged(format!($($reason)*))
    };
}
pub(super) use damaged;

/// Text from a file, made safe and short enough for a terminal.
pub(super) fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars().take(MAX_QUOTED) {
        match character {
            '"' | '\'' => escaped.push(character),
            _ => escaped.extend(character.escape_debug()),
        }
    }
    if text.chars().nth(MAX_QUOTED).is_some() { escaped + "…" } else { escaped }
}

pub(super) fn quote(name: &str) -> String {
    format!("`{}`", escape(name))
}

pub(super) fn list(names: &[String]) -> String {
    let shown: Vec<_> = names.iter().take(MAX_LISTED).map(|name| quote(name)).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        rest => format!("{} and {rest} more", shown.join(", ")),
    }
}
