//! The source line of an instruction, from an object that was built with `-g`.
//!
//! Only the virtual GPU tells where a wave was, so without it nothing is kept.

use std::collections::HashMap;
use std::ops::Range;

use object::LittleEndian as LE;
use object::read::elf::SectionHeader;

use super::elf::{Elf, LinkKind};

/// The DWARF sections of one ELF object, by name.
#[derive(Debug, Default)]
pub(super) struct DebugSections(HashMap<Vec<u8>, Vec<u8>>);

impl DebugSections {
    /// An unlinked object counts as having none, since its sections still need relocating.
    pub fn of(elf: &Elf<'_>) -> Self {
        let is_wanted = cfg!(feature = "sim") && elf.link != LinkKind::Unlinked;
        let sections = elf.sections.iter().filter(|_| is_wanted).filter_map(|section| {
            let name = elf.sections.section_name(LE, section).ok()?;
            let bytes = section.data(LE, elf.bytes).ok()?;
            name.starts_with(b".debug_").then(|| (name.into(), bytes.into()))
        });
        Self(sections.collect())
    }

    #[cfg(feature = "sim")]
    fn find(&self, address: u64) -> Option<String> {
        use addr2line::gimli::{Dwarf, EndianSlice, LittleEndian};
        let dwarf = Dwarf::load(|id| {
            let bytes = self.0.get(id.name().as_bytes()).map_or(&[][..], Vec::as_slice);
            Ok::<_, ()>(EndianSlice::new(bytes, LittleEndian))
        });
        let context = addr2line::Context::from_dwarf(dwarf.ok()?).ok()?;
        let location = context.find_location(address).ok()??;
        Some(format!("{}:{}", location.file?.escape_debug(), location.line?))
    }

    #[cfg(not(feature = "sim"))]
    fn find(&self, _: u64) -> Option<String> {
        None
    }
}

/// The line tables of a whole image.
#[derive(Debug, Default)]
pub struct Lines {
    /// Each object that has any, after the offsets at which it starts and ends.
    units: Vec<(Range<u64>, DebugSections)>,
}

impl Lines {
    pub(super) fn add(&mut self, offsets: Range<u64>, sections: DebugSections) {
        if !sections.0.is_empty() {
            self.units.push((offsets, sections));
        }
    }

    /// The file and line of the instruction at this offset of the image, such as `scale.cl:3`.
    pub fn find(&self, offset: u64) -> Option<String> {
        let (offsets, sections) = self.units.iter().find(|unit| unit.0.contains(&offset))?;
        sections.find(offset - offsets.start)
    }
}
