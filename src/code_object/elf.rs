//! One AMDGPU ELF object: its header (L1), and where its contents and symbols go (L3, L9).

use object::elf::{self, FileHeader64, SectionHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym};
use object::{LittleEndian as LE, SectionIndex};

use super::image::{Image, Value};
use super::kernel::ENTRY_ALIGNMENT;
use super::limits::Budget;
use super::{Error, foreign, target};

type Header = FileHeader64<LE>;
pub(super) type Section = SectionHeader64<LE>;

/// The only ABI whose kernels have descriptors (L1).
const OS_ABI_AMDHSA: u8 = 64;
/// Of the note that describes the kernels (L11).
const METADATA_OWNER: &[u8] = b"AMDGPU";
const METADATA_NOTE: u32 = 32;
/// Names share their tails in a string table, so together they can be longer than the file.
const NAME_BYTES_PER_FILE_BYTE: usize = 8;

/// How an object was linked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkKind {
    /// With `-shared`, as compilers do.
    Shared,
    /// With `--pie`.
    Pie,
    /// Not at all: a relocatable object.
    Unlinked,
}

impl std::fmt::Display for LinkKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Shared => "shared",
            Self::Pie => "pie",
            Self::Unlinked => "unlinked",
        })
    }
}

/// The header of an ELF file for any machine.
pub(super) fn header(bytes: &[u8]) -> Result<&Header, Error> {
    const CLASS_64_LITTLE_ENDIAN: [u8; 2] = [2, 1];
    match bytes.strip_prefix(&elf::ELFMAG).map(<[u8]>::first_chunk) {
        None => Err(foreign::identify(bytes)),
        Some(Some(class)) if *class != CLASS_64_LITTLE_ENDIAN => Err(foreign::other_elf_class()),
        Some(_) => Header::parse(bytes).map_err(Error::damaged),
    }
}

pub(super) fn target_of(header: &Header) -> String {
    target::name(header.e_flags(LE).0 as u8)
}

/// The code object version, if it is one that loads (L1, L2).
fn version_of(header: &Header) -> Result<u8, Error> {
    let ident = header.e_ident();
    if ident.os_abi.0 != OS_ABI_AMDHSA {
        let found = format!("is built for OS ABI {}, not amdhsa ({OS_ABI_AMDHSA})", ident.os_abi.0);
        return Err(Error::unsupported(found, "build it for the triple amdgcn-amd-amdhsa"));
    }
    let version = ident.abi_version.saturating_add(2);
    if !(4..=6).contains(&version) {
        let remedy = "build it with -mcode-object-version=4, 5 or 6";
        return Err(Error::unsupported(format!("is of version {version}"), remedy));
    }
    let generic_version = header.e_flags(LE).0 >> 24;
    if target::is_generic(&target_of(header)) && (version < 6 || generic_version == 0) {
        let found = "is for a generic target but has no generic version";
        return Err(Error::unsupported(found, "build it with -mcode-object-version=6"));
    }
    Ok(version)
}

pub(super) fn is_loaded(section: &Section) -> bool {
    section.sh_flags(LE).contains(elf::SHF_ALLOC)
}

pub(super) struct Symbol<'a> {
    pub name: &'a [u8],
    /// `None` if the symbol is undefined, or in a section that is not loaded.
    pub value: Option<Value>,
    pub size: u64,
    /// An object or, as in assembly without `.type`, of no type.
    pub is_data: bool,
}

pub(super) struct SymbolTable<'a> {
    pub section: SectionIndex,
    pub symbols: Vec<Symbol<'a>>,
}

pub(super) struct Elf<'a> {
    pub bytes: &'a [u8],
    pub header: &'a Header,
    pub sections: SectionTable<'a, Header>,
    pub version: u8,
    pub link: LinkKind,
}

/// Where an unlinked object's sections went, by section index. Empty for a linked object.
pub(super) type SectionOffsets = Vec<Option<u64>>;

impl<'a> Elf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let header = header(bytes)?;
        if header.e_machine(LE) != elf::EM_AMDGPU {
            return Err(foreign::identify_elf(header.e_machine(LE), |_| false));
        }
        let version = version_of(header)?;
        let sections = header.sections(LE, bytes).map_err(|why| {
            Error::damaged(format!("{why}; it has {} bytes and may be cut short", bytes.len()))
        })?;
        if sections.is_empty() {
            return Err(Error::unsupported("has no section headers", "do not strip them"));
        }
        let mut budget = Budget::new("sections", bytes.len());
        for section in sections.iter().skip(1) {
            budget.spend(section.data(LE, bytes).map_err(Error::damaged)?.len())?;
        }
        let link = match header.e_type(LE) {
            elf::ET_REL => LinkKind::Unlinked,
            elf::ET_DYN if is_pie(&sections, bytes)? => LinkKind::Pie,
            elf::ET_DYN => LinkKind::Shared,
            other => {
                let found = format!("has ELF type {}, which cannot be relocated", other.0);
                return Err(Error::unsupported(found, "link it with -shared"));
            }
        };
        Ok(Self { bytes, header, sections, version, link })
    }

    pub fn lay_out(&self, image: &mut Image) -> Result<SectionOffsets, Error> {
        match self.link {
            LinkKind::Unlinked => self.sections.iter().map(|s| self.place(s, image)).collect(),
            _ => self.place_segments(image).map(|()| Vec::new()),
        }
    }

    fn place(&self, section: &Section, image: &mut Image) -> Result<Option<u64>, Error> {
        if !is_loaded(section) {
            return Ok(None);
        }
        let executable = section.sh_flags(LE).contains(elf::SHF_EXECINSTR);
        // Assembly without `.p2align 8` still has a kernel at the start of its section.
        let least = if executable { ENTRY_ALIGNMENT } else { 1 };
        let offset = image.next_offset(section.sh_addralign(LE).max(least))?;
        let bytes = section.data(LE, self.bytes).map_err(Error::damaged)?;
        image.place(offset, bytes, section.sh_size(LE), executable)?;
        Ok(Some(offset))
    }

    fn place_segments(&self, image: &mut Image) -> Result<(), Error> {
        let segments = self.header.program_headers(LE, self.bytes).map_err(Error::damaged)?;
        let mut budget = Budget::new("segments", self.bytes.len());
        for segment in segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD) {
            let bytes = segment
                .data(LE, self.bytes)
                .map_err(|_| Error::damaged("a segment lies beyond the end of the file"))?;
            budget.spend(bytes.len())?;
            image.require_alignment(segment.p_align(LE))?;
            let executable = segment.p_flags(LE).contains(elf::PF_X);
            image.place(segment.p_vaddr(LE), bytes, segment.p_memsz(LE), executable)?;
        }
        // The sections give the size a second time, so one bad field cannot claim a gigabyte.
        let loaded = self.sections.iter().filter(|section| is_loaded(section));
        let end = loaded.map(|s| s.sh_addr(LE).saturating_add(s.sh_size(LE))).max().unwrap_or(0);
        if image.size().abs_diff(end) > image.alignment() {
            let size = image.size();
            return Err(Error::damaged(format!(
                "its segments end at {size}, its sections at {end}"
            )));
        }
        Ok(())
    }

    /// `.symtab` and `.dynsym` (L8). Common symbols get their space in `image` here.
    pub fn symbol_tables(
        &self,
        offsets: &SectionOffsets,
        image: &mut Image,
    ) -> Result<Vec<SymbolTable<'a>>, Error> {
        let name_bytes = self.bytes.len().saturating_mul(NAME_BYTES_PER_FILE_BYTE);
        let mut budget = Budget::new("symbol names", name_bytes);
        let mut tables = Vec::new();
        for kind in [elf::SHT_SYMTAB, elf::SHT_DYNSYM] {
            let table = self.sections.symbols(LE, self.bytes, kind).map_err(Error::damaged)?;
            let mut symbols = Vec::with_capacity(table.len());
            for (index, symbol) in table.enumerate() {
                let name = table.symbol_name(LE, symbol).map_err(Error::damaged)?;
                budget.spend(name.len())?;
                let (value, size) = (symbol.st_value(LE), symbol.st_size(LE));
                let value = match table.symbol_section(LE, symbol, index).map_err(Error::damaged)? {
                    Some(section) => self.locate(section, value, offsets)?.map(Value::InImage),
                    None if symbol.is_absolute(LE) => Some(Value::Fixed(value)),
                    // The value of a common symbol is its alignment.
                    None if symbol.is_common(LE) => {
                        Some(Value::InImage(image.reserve(size, value)?))
                    }
                    None if index.0 == 0 || symbol.is_undefined(LE) && symbol.is_weak() => {
                        Some(Value::Fixed(0))
                    }
                    None => None,
                };
                let data_types = [elf::STT_OBJECT, elf::STT_COMMON, elf::STT_NOTYPE];
                let is_data = data_types.contains(&symbol.st_type());
                symbols.push(Symbol { name, value, size, is_data });
            }
            tables.push(SymbolTable { section: table.section(), symbols });
        }
        Ok(tables)
    }

    /// The image offset for a symbol's value in `section`, if that section is loaded.
    fn locate(
        &self,
        section: SectionIndex,
        value: u64,
        offsets: &SectionOffsets,
    ) -> Result<Option<u64>, Error> {
        let header = self.sections.section(section).map_err(Error::damaged)?;
        Ok(match self.link {
            LinkKind::Unlinked => offsets[section.0].map(|start| start.wrapping_add(value)),
            _ => is_loaded(header).then_some(value),
        })
    }

    /// The MessagePack of each metadata note. Linking several objects leaves one for each.
    pub fn metadata_notes(&self) -> Result<Vec<&'a [u8]>, Error> {
        let mut found = Vec::new();
        for section in self.sections.iter() {
            let notes = section.notes(LE, self.bytes).map_err(Error::damaged)?;
            for note in notes.into_iter().flatten() {
                let note = note.map_err(Error::damaged)?;
                if note.name() == METADATA_OWNER && note.n_type(LE).0 == METADATA_NOTE {
                    found.push(note.desc());
                }
            }
        }
        Ok(found)
    }
}

fn is_pie(sections: &SectionTable<'_, Header>, bytes: &[u8]) -> Result<bool, Error> {
    let dynamic = sections.dynamic(LE, bytes).map_err(Error::damaged)?;
    let mut entries = dynamic.into_iter().flat_map(|(entries, _)| entries);
    Ok(entries.any(|e| e.d_tag(LE) == elf::DT_FLAGS_1 && e.d_val(LE) & elf::DF_1_PIE.0 != 0))
}
