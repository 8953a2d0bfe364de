//! Finds the GPU objects in a file: bare, in offload bundles (L18), or in a host binary.

use object::elf::{ELFMAG, EM_AMDGPU};
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as LE, ReadRef};

use super::limits::{self, Budget};
use super::{Error, compressed, elf, foreign, target};

const BUNDLE_MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";

/// The outermost form of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Container {
    /// One AMDGPU ELF object.
    Elf,
    /// A clang offload bundle, with an object for each target.
    Bundle,
    /// An offload bundle compressed with zlib or zstd.
    CompressedBundle,
    /// A host program, library or object with bundles in its `.hip_fatbin` section.
    HostBinary,
}

impl std::fmt::Display for Container {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Elf => "ELF object",
            Self::Bundle => "offload bundle",
            Self::CompressedBundle => "compressed offload bundle",
            Self::HostBinary => "host binary",
        })
    }
}

/// One translation unit's code for one target.
pub(super) struct Entry<'a> {
    /// Empty outside a bundle.
    id: &'a str,
    pub bytes: &'a [u8],
}

impl Entry<'_> {
    /// The ELF header outranks the bundle's label, which serves for bitcode and the like.
    pub fn target(&self) -> String {
        match elf::header(self.bytes) {
            Ok(header) if header.e_machine(LE) == EM_AMDGPU => elf::target_of(header),
            _ => target::of_bundle_id(self.id).to_owned(),
        }
    }
}

type Visitor<'v> = dyn FnMut(&[Entry<'_>]) -> Result<(), Error> + 'v;

/// Calls `visitor` with the entries of each translation unit. Only one decompressed bundle is in
/// memory at a time.
pub(super) fn visit(bytes: &[u8], visitor: &mut Visitor<'_>) -> Result<Container, Error> {
    if bytes.starts_with(BUNDLE_MAGIC) {
        visit_bundles(bytes, visitor).map(|()| Container::Bundle)
    } else if bytes.starts_with(compressed::MAGIC) {
        visit_bundles(bytes, visitor).map(|()| Container::CompressedBundle)
    } else if !bytes.starts_with(&ELFMAG) {
        Err(foreign::identify(bytes))
    } else if elf::header(bytes)?.e_machine(LE) == EM_AMDGPU {
        visitor(&[Entry { id: "", bytes }]).map(|()| Container::Elf)
    } else {
        visit_bundles(fatbin_section(bytes)?, visitor).map(|()| Container::HostBinary)
    }
}

fn fatbin_section(bytes: &[u8]) -> Result<&[u8], Error> {
    let header = elf::header(bytes)?;
    let sections = header.sections(LE, bytes).map_err(Error::damaged)?;
    let find = |prefix: &str| {
        let matches = |name: &[u8]| name.starts_with(prefix.as_bytes());
        sections.iter().find(|section| sections.section_name(LE, section).is_ok_and(matches))
    };
    let code =
        sections.section_by_name(LE, b".hip_fatbin").map(|(_, section)| section.data(LE, bytes));
    // Tools that take the code out of a file leave its section behind, empty or zeroed.
    match code.transpose().map_err(Error::damaged)? {
        Some(code) if code.iter().any(|&byte| byte != 0) => Ok(code),
        _ => Err(foreign::identify_elf(header.e_machine(LE), |name| find(name).is_some())),
    }
}

/// The linker joins the bundles of all translation units, with zeros between them.
fn visit_bundles(mut rest: &[u8], visitor: &mut Visitor<'_>) -> Result<(), Error> {
    let mut decompressed = 0;
    loop {
        let length = if rest.starts_with(compressed::MAGIC) {
            let (bundle, length) = compressed::decompress(rest)?;
            decompressed = limits::ALL_BUNDLES.check(decompressed + bundle.len() as u64)?;
            visitor(&read_bundle(&bundle)?.0)?;
            length
        } else {
            let (entries, length) = read_bundle(rest)?;
            visitor(&entries)?;
            length
        };
        match rest[length..].iter().position(|&byte| byte != 0) {
            Some(padding) => rest = &rest[length + padding..],
            None => return Ok(()),
        }
    }
}

/// The GPU entries of the bundle at the start of `bytes`, and the bundle's length.
fn read_bundle(bytes: &[u8]) -> Result<(Vec<Entry<'_>>, usize), Error> {
    let Some(table) = bytes.strip_prefix(BUNDLE_MAGIC) else {
        return Err(Error::damaged("there is other data where an offload bundle should start"));
    };
    let mut table = Fields::new(table, "the bundle's table of entries");
    let mut budget = Budget::new("bundle entries", bytes.len());
    let (mut entries, mut end) = (Vec::new(), 0);
    for _ in 0..table.u64()? {
        let (offset, size, id_length) = (table.u64()?, table.u64()?, table.u64()?);
        let id = str::from_utf8(table.bytes(id_length)?)
            .map_err(|_| Error::damaged("the id of a bundle entry is not text"))?;
        if size == 0 {
            continue;
        }
        let contents = bytes.read_bytes_at(offset, size).map_err(|()| {
            Error::damaged(format!(
                "it is cut short: entry {id:?} has {size} bytes at {offset}, in a bundle of {}",
                bytes.len()
            ))
        })?;
        budget.spend(contents.len())?;
        end = end.max(offset as usize + contents.len());
        if !id.starts_with("host-") {
            entries.push(Entry { id, bytes: contents });
        }
    }
    if entries.is_empty() {
        return Err(Error::unsupported(
            "is a bundle without GPU code",
            "build it with --offload-arch=gfx1100",
        ));
    }
    Ok((entries, end.max(bytes.len() - table.rest.len())))
}

/// Reads the little-endian fields of a bundle's header.
pub(super) struct Fields<'a> {
    pub rest: &'a [u8],
    what: &'static str,
}

impl<'a> Fields<'a> {
    pub fn new(bytes: &'a [u8], what: &'static str) -> Self {
        Self { rest: bytes, what }
    }

    pub fn bytes(&mut self, count: u64) -> Result<&'a [u8], Error> {
        let taken = usize::try_from(count).ok().and_then(|count| self.rest.split_off(..count));
        taken.ok_or_else(|| Error::damaged(format!("{} is cut short", self.what)))
    }

    pub fn unsigned(&mut self, width: u64) -> Result<u64, Error> {
        Ok(self.bytes(width)?.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    fn u64(&mut self) -> Result<u64, Error> {
        self.unsigned(8)
    }
}
