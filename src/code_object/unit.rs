//! One ELF object, read in full: its image, kernels and globals.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CString;

use super::elf::{self, Elf, LinkKind, SymbolTable};
use super::family::Family;
use super::image::{Image, Value};
use super::lines::DebugSections;
use super::metadata::{self, KernelMetadata};
use super::{Error, KernelInfo, relocation};

/// After a kernel's name, in its descriptor's symbol (L4).
const DESCRIPTOR_SUFFIX: &str = ".kd";

/// A variable in the image.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Global {
    /// Its symbol.
    pub name: String,
    /// Its offset from the image's base.
    pub(crate) offset: u64,
    /// Its size. All of it is inside the image.
    pub bytes: u64,
}

/// A kernel's name, with the kernel or the reason why it cannot be launched.
type NamedKernel = (String, Result<KernelInfo, Error>);

pub(super) struct Unit {
    pub version: u8,
    pub link: LinkKind,
    pub image: Image,
    pub kernels: Vec<NamedKernel>,
    pub globals: Vec<Global>,
    /// With one, the object can be listed but not run.
    pub undefined_symbol: Option<String>,
    /// What is amiss with kernels that load all the same.
    pub contradictions: Vec<Error>,
    pub printf_formats: Vec<CString>,
    pub debug_sections: DebugSections,
}

impl Unit {
    pub fn read(bytes: &[u8]) -> Result<Self, Error> {
        let elf = Elf::parse(bytes)?;
        let mut image = Image::default();
        let offsets = elf.lay_out(&mut image)?;
        let tables = elf.symbol_tables(&offsets, &mut image)?;
        let undefined_symbol = relocation::apply(&elf, &offsets, &tables, &mut image)?;

        let (descriptors, mut globals): (Vec<_>, Vec<_>) = data_symbols(&tables, &image)?
            .into_iter()
            .partition(|symbol| symbol.name.ends_with(DESCRIPTOR_SUFFIX));
        // Labels and the linker's markers have no size.
        globals.retain(|global| global.bytes > 0);
        let (mut described, mut printf_formats) = (BTreeMap::new(), Vec::new());
        for note in elf.metadata_notes()? {
            let metadata = metadata::parse(note)?;
            printf_formats.extend(metadata.printf_formats);
            for kernel in metadata.kernels {
                // Of several weak definitions, the linker keeps the first.
                described.entry(kernel.symbol.clone()).or_insert(kernel);
            }
        }
        let (kernels, contradictions) = read_kernels(&elf, &image, descriptors, described);
        let (debug_sections, Elf { version, link, .. }) = (DebugSections::of(&elf), elf);
        Ok(Self {
            version,
            link,
            image,
            kernels,
            globals,
            undefined_symbol,
            contradictions,
            printf_formats,
            debug_sections,
        })
    }
}

/// The data symbols of both tables, each once, by name.
fn data_symbols(tables: &[SymbolTable<'_>], image: &Image) -> Result<BTreeSet<Global>, Error> {
    let mut found = BTreeSet::new();
    for symbol in tables.iter().flat_map(|table| &table.symbols) {
        let (true, Some(Value::InImage(offset))) = (symbol.is_data, symbol.value) else { continue };
        let (name, size) = (String::from_utf8_lossy(symbol.name).into_owned(), symbol.size);
        if size > image.size().saturating_sub(offset) {
            return Err(Error::damaged(format!("symbol {name:?} is outside the image")));
        }
        found.insert(Global { name, offset, bytes: size });
    }
    Ok(found)
}

fn read_kernels(
    elf: &Elf<'_>,
    image: &Image,
    mut descriptors: Vec<Global>,
    mut described: BTreeMap<String, KernelMetadata>,
) -> (Vec<NamedKernel>, Vec<Error>) {
    let family = Family::of_code(&elf::target_of(elf.header));
    descriptors.sort_by_key(|descriptor| descriptor.offset);
    let (mut kernels, mut contradictions) = (Vec::new(), Vec::new());
    for Global { name: symbol, offset, .. } in &descriptors {
        let metadata = described.remove(symbol).unwrap_or_default();
        let stated_lanes = metadata.wave_size;
        let (name, kernel) =
            named(symbol, |name| KernelInfo::read(name, image, *offset, metadata, family));
        if let (Ok(lanes), Some(stated)) =
            (kernel.as_ref().map(KernelInfo::wave_size), stated_lanes)
            && lanes != stated
        {
            let reason = format!(
                "its descriptor says wave{lanes} and its metadata wave{stated}; it will be run as \
                 wave{lanes}"
            );
            contradictions.push(Error::Contradiction { name: name.clone(), reason });
        }
        kernels.push((name, kernel));
    }
    // L8: these steps drop the kernels of a --pie link and leave their metadata.
    let dropped = "the metadata lists it but its descriptor is gone; link with -shared, or \
                   without --gc-sections and stripping";
    kernels.extend(described.keys().map(|symbol| named(symbol, |_| Err(dropped.to_owned()))));
    (kernels, contradictions)
}

fn named(symbol: &str, read: impl FnOnce(&str) -> Result<KernelInfo, String>) -> NamedKernel {
    let name = symbol.strip_suffix(DESCRIPTOR_SUFFIX).unwrap_or(symbol);
    let kernel = read(name).map_err(|reason| Error::BadKernel { name: name.to_owned(), reason });
    (name.to_owned(), kernel)
}
