//! What a driver needs to put a code object on a GPU and launch its kernels.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::Arc;

pub use super::args::{HiddenArg, HiddenKind};
use super::container::{self, Entry};
pub use super::family::{Family, GFX11, GFX12};
use super::image::{Image, PAGE};
pub use super::kernel::{LaunchInfo, Properties};
use super::lines::Lines;
use super::unit::Unit;
use super::{Error, Global, KernelInfo, names, target};

/// How to start `kernel`, for tests outside the crate.
pub fn launch_info(kernel: &KernelInfo) -> &LaunchInfo {
    &kernel.launch
}

/// The offset of `global` from the image's base, for tests outside the crate.
pub fn offset_of(global: &Global) -> u64 {
    global.offset
}

/// The code that a file holds for one GPU, laid out as one image.
///
/// A HIP program holds an ELF object for each translation unit. They are placed one after
/// another, so that every kernel and global of the program is in the image. The driver allocates
/// [`Self::image_bytes`] of executable memory, and fills them with [`Self::link`].
#[derive(Debug)]
pub struct CodeObject {
    image: Image,
    size: usize,
    kernels: Vec<KernelInfo>,
    /// An index into `kernels`, or why the kernel of that name cannot be launched.
    kernels_by_name: HashMap<String, Result<usize, Error>>,
    globals: Vec<Global>,
    contradictions: Vec<Error>,
    pub(crate) printf_formats: Vec<CString>,
    pub(crate) lines: Arc<Lines>,
}

impl CodeObject {
    /// Reads the code for `target`, a processor such as `"gfx1100"`.
    ///
    /// A kernel that cannot be launched does not spoil its neighbours: [`Self::kernel`] gives its
    /// error. Only a file with no other kernel is refused here.
    pub fn parse(bytes: &[u8], target: &str) -> Result<Self, Error> {
        let family = Family::of_processor(target)
            .ok_or_else(|| Error::UnsupportedTarget { target: target.to_owned() })?;
        let mut object = Self {
            image: Image::default(),
            size: 0,
            kernels: Vec::new(),
            kernels_by_name: HashMap::new(),
            globals: Vec::new(),
            contradictions: Vec::new(),
            printf_formats: Vec::new(),
            lines: Arc::default(),
        };
        let mut lines = Lines::default();
        let (mut matched, mut others) = (false, Vec::new());
        container::visit(
            bytes,
            &mut |entries| match target::best_entry(entries, target, family) {
                Some(entry) => {
                    matched = true;
                    object.append(Unit::read(entry.bytes)?, &mut lines)
                }
                None => {
                    others.extend(entries.iter().map(Entry::target));
                    Ok(())
                }
            },
        )?;
        if !matched {
            others.sort();
            others.dedup();
            return Err(Error::WrongTarget { wanted: target.to_owned(), found: others });
        }
        if object.kernels.is_empty()
            && let Some((_, Err(error))) = object.kernels_by_name.iter().min_by_key(|pair| pair.0)
        {
            return Err(error.clone());
        }
        // The GPU fetches ahead of a wave and faults on an unmapped page, so the image covers what
        // each kernel prefetches, and one page more (L10).
        let launches = object.kernels.iter().map(|kernel| &kernel.launch);
        let prefetched = launches.map(|one| family.prefetch_end(one.entry_offset, one.rsrc3));
        let end = prefetched.fold(object.image.size(), u64::max);
        object.size = (end.next_multiple_of(PAGE) + PAGE) as usize;
        Ok(Self { lines: lines.into(), ..object })
    }

    fn append(&mut self, unit: Unit, lines: &mut Lines) -> Result<(), Error> {
        if let Some(name) = unit.undefined_symbol {
            return Err(Error::UndefinedSymbol { name });
        }
        let start = self.image.append(unit.image)?;
        self.contradictions.extend(unit.contradictions);
        self.printf_formats.extend(unit.printf_formats);
        lines.add(start..self.image.size(), unit.debug_sections);
        for (mut name, mut kernel) in unit.kernels {
            // Each unit's constructors have a kernel of the same name, and all of them are needed.
            if let Ok(kernel) = &mut kernel
                && kernel.is_constructor
                && self.kernels_by_name.contains_key(&name)
            {
                name = format!("{name}.{}", self.kernels.len());
                kernel.name.clone_from(&name);
            }
            if let Some(earlier) = self.kernels_by_name.get_mut(&name) {
                // A template is instantiated in each unit that uses it, and any copy will do.
                if names::has_internal_linkage(&name) {
                    *earlier = Err(Error::Ambiguous { name });
                }
                continue;
            }
            let index = kernel.map(|mut kernel| {
                kernel.launch.descriptor_offset += start;
                kernel.launch.entry_offset += start;
                self.kernels.push(kernel);
                self.kernels.len() - 1
            });
            self.kernels_by_name.insert(name, index);
        }
        let moved = |global: Global| Global { offset: global.offset + start, ..global };
        self.globals.extend(unit.globals.into_iter().map(moved));
        Ok(())
    }

    /// The bytes of GPU memory to allocate: whole pages, with a margin for instruction prefetch.
    pub fn image_bytes(&self) -> usize {
        self.size
    }

    /// The alignment that the image's base needs: a power of two from 4 KiB to 2 MiB.
    pub fn alignment(&self) -> usize {
        self.image.alignment() as usize
    }

    /// The image, [`Self::image_bytes`] bytes long, relocated for the GPU address `base`.
    pub fn link(&self, base: u64) -> Result<Vec<u8>, Error> {
        let alignment = self.image.alignment();
        if !base.is_multiple_of(alignment) || base.checked_add(self.size as u64).is_none() {
            return Err(Error::BadBase { base, alignment, size: self.size as u64 });
        }
        let mut bytes = vec![0; self.size];
        self.image.write(base, &mut bytes);
        Ok(bytes)
    }

    /// The kernels that passed their checks, in the order of their descriptors.
    pub fn kernels(&self) -> &[KernelInfo] {
        &self.kernels
    }

    /// What is amiss with kernels that can be launched all the same.
    pub fn contradictions(&self) -> &[Error] {
        &self.contradictions
    }

    /// The kernel whose descriptor is the symbol `name.kd`.
    pub fn kernel(&self, name: &str) -> Result<&KernelInfo, Error> {
        match self.kernels_by_name.get(name) {
            Some(index) => Ok(&self.kernels[index.clone()?]),
            None => {
                let mut available: Vec<_> = self.kernels_by_name.keys().cloned().collect();
                available.sort();
                Err(Error::NoSuchKernel { name: name.to_owned(), available })
            }
        }
    }

    /// The variable whose symbol is `name`.
    pub fn global(&self, name: &str) -> Result<&Global, Error> {
        let mut found = self.globals.iter().filter(|global| global.name == name);
        match (found.next(), found.next()) {
            (Some(global), None) => Ok(global),
            (Some(_), Some(_)) => Err(Error::Ambiguous { name: name.to_owned() }),
            (None, _) => Err(Error::NoSuchGlobal {
                name: name.to_owned(),
                available: self.globals.iter().map(|global| global.name.clone()).collect(),
            }),
        }
    }
}
