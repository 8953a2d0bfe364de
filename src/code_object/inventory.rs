//! Lists what a file holds for every target, whether or not it can be run.

use super::container::{self, Container};
use super::unit::Unit;
use super::{Error, Global, KernelInfo, LinkKind};

/// Everything in a file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Inventory {
    /// The file's outermost form.
    pub container: Container,
    /// One entry for each target of each translation unit, in the file's order.
    pub entries: Vec<InventoryEntry>,
}

/// One translation unit's code for one target.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct InventoryEntry {
    /// The number of its translation unit, from 0.
    pub unit: usize,
    /// The processor, such as `gfx1100` or `gfx11-generic`.
    pub target: String,
    /// What it holds, or why that cannot be read.
    pub contents: Result<Contents, Error>,
}

/// What one ELF object holds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Contents {
    /// The code object version: 4, 5 or 6.
    pub version: u8,
    /// How it was linked.
    pub link: LinkKind,
    /// The bytes that its code and data span in memory.
    pub loaded_bytes: u64,
    /// Its kernels, in the order of their descriptors.
    pub kernels: Vec<KernelInfo>,
    /// Its variables, by name.
    pub globals: Vec<Global>,
    /// An undefined symbol, and the kernels that failed their checks or contradict themselves.
    pub problems: Vec<Error>,
}

/// Lists the targets, kernels and globals of any file that
/// [`Device::load`](crate::Device::load) takes on AMD, and of those for other AMD GPUs.
pub fn inspect(bytes: &[u8]) -> Result<Inventory, Error> {
    let (mut entries, mut unit) = (Vec::new(), 0);
    let container = container::visit(bytes, &mut |found| {
        entries.extend(found.iter().map(|entry| InventoryEntry {
            unit,
            target: entry.target(),
            contents: Unit::read(entry.bytes).map(contents),
        }));
        unit += 1;
        Ok(())
    })?;
    // A bare object is the whole file, so its failure is the file's.
    if let (Container::Elf, [InventoryEntry { contents: Err(error), .. }]) = (container, &*entries)
    {
        return Err(error.clone());
    }
    Ok(Inventory { container, entries })
}

fn contents(unit: Unit) -> Contents {
    let mut problems =
        Vec::from_iter(unit.undefined_symbol.map(|name| Error::UndefinedSymbol { name }));
    let mut kernels = Vec::new();
    for (_, kernel) in unit.kernels {
        match kernel {
            Ok(kernel) => kernels.push(kernel),
            Err(error) => problems.push(error),
        }
    }
    problems.extend(unit.contradictions);
    let (version, link, loaded_bytes) = (unit.version, unit.link, unit.image.size());
    Contents { version, link, loaded_bytes, kernels, globals: unit.globals, problems }
}
