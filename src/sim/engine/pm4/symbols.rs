//! Finds a kernel's name in GPU memory, for reports.
//!
//! Loaders copy a linked code object's segments whole. The first holds the ELF header and the dynamic
//! symbols, though no section headers.

use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, Sym64};
use object::{LittleEndian as LE, Pod};

use crate::sim::memory::{GpuMemory, PAGE, Use};

/// How far before a kernel its object's header is looked for.
const MAX_PAGES: usize = 1 << 16;
const MAX_ELEMENTS: u64 = 1 << 20;
const MAX_NAME_BYTES: usize = 1024;

pub fn kernel_at(memory: &GpuMemory<'_>, entry: u64) -> Option<String> {
    let pages = (0..=entry / PAGE).rev().take(MAX_PAGES).map(|page| page * PAGE);
    let mut headers = pages.map_while(|at| Some((at, read::<FileHeader64<LE>>(memory, at)?)));
    let (base, header) = headers.find(|(_, header)| header.e_ident.magic == elf::ELFMAG)?;
    let at = |offset: u64| base.wrapping_add(offset);

    let segments = array::<ProgramHeader64<LE>>(memory, at(header.e_phoff.get(LE)));
    let mut segments = segments.take(header.e_phnum.get(LE).into());
    let dynamic = segments.find(|segment| segment.p_type.get(LE) == elf::PT_DYNAMIC)?;
    let table = |tag| {
        let entries = array::<Dyn64<LE>>(memory, at(dynamic.p_vaddr.get(LE)));
        let mut entries = entries.take_while(|it| it.d_tag.get(LE) != elf::DT_NULL);
        entries.find(|it| it.d_tag.get(LE) == tag).map(|it| at(it.d_val.get(LE)))
    };

    let mut symbols = array::<Sym64<LE>>(memory, table(elf::DT_SYMTAB)?);
    let symbol =
        symbols.find(|it| at(it.st_value.get(LE)) == entry && it.st_type() == elf::STT_FUNC)?;
    let name = table(elf::DT_STRTAB)?.wrapping_add(symbol.st_name.get(LE).into());
    let name = array::<u8>(memory, name).take_while(|&byte| byte != 0).take(MAX_NAME_BYTES);
    String::from_utf8(name.collect()).ok()
}

/// The elements from `address` on, as far as they are mapped.
fn array<T: Pod>(memory: &GpuMemory<'_>, address: u64) -> impl Iterator<Item = T> {
    let addresses =
        (0..MAX_ELEMENTS).map(move |it| address.wrapping_add(it * size_of::<T>() as u64));
    addresses.map_while(|address| read(memory, address))
}

fn read<T: Pod>(memory: &GpuMemory<'_>, address: u64) -> Option<T> {
    let mut bytes = vec![0; size_of::<T>()];
    memory.read(address, &mut bytes, Use::Read).ok()?;
    object::from_bytes(&bytes).ok().map(|(value, _)| *value)
}
