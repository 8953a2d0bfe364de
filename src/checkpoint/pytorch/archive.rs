//! The zip archive that `torch.save` writes: `FOLDER/data.pkl`, and each storage as
//! `FOLDER/data/KEY`.

use std::collections::HashMap;
use std::sync::Arc;

use zip::read::{ArchiveOffset, Config, ZipFileEntry};
use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

use super::storage::StorageId;
use super::window::Window;
use crate::checkpoint::error::{Cause, Result, damaged, list, quote};
use crate::checkpoint::limits::{self, Limit};
use crate::checkpoint::memory;
use crate::checkpoint::pickle::Pickle;
use crate::checkpoint::source::Source;
use crate::checkpoint::tensor::Contents;
use crate::checkpoint::view::{Cursors, Deflated, Medium, Storage};

// The layout is that of PKWARE's APPNOTE, section 4.3.
const LOCAL_MAGIC: &[u8] = b"PK\x03\x04";
const LOCAL_HEADER_BYTES: u64 = 30;
/// Where a local header has the lengths of the name and of the extra field, which follow it.
const LOCAL_LENGTHS: usize = 26;
/// The sizes of the descriptor after an entry's data, without and with ZIP64.
const DESCRIPTOR_BYTES: [u64; 2] = [16, 24];
/// PyTorch pads each local header so that the data is aligned to this.
const ALIGNMENT: u64 = 64;
/// The most memory that a byte of the directory takes in the zip reader's tables and ours.
const DIRECTORY_COST: usize = 12;

pub(in crate::checkpoint) struct Entry {
    /// Quoted for messages.
    pub name: String,
    /// Where its bytes are, unless they are deflated.
    pub start: Option<u64>,
    pub bytes: u64,
    pub crc32: u32,
}

struct Archive<'a> {
    source: &'a Source,
    zip: ZipArchive<Window<'a>>,
    /// With its slash.
    folder: String,
    /// Where each entry must end by: at the next one's header, or at the directory.
    bounds: Vec<u64>,
    /// Whether [`Self::predict`] holds for every storage.
    is_predictable: bool,
    deflated: HashMap<usize, Arc<Deflated>>,
}

pub(in crate::checkpoint) fn read(source: &Source) -> Result<Contents> {
    let mut archive = Archive::open(source)?;
    let big_endian = match archive.read_record("byteorder", limits::HEADER)?.as_deref() {
        None | Some(b"little") => false,
        Some(b"big") => true,
        Some(_) => return Err(damaged!("its byte order is neither little nor big")),
    };
    let bytes = archive.read_record("data.pkl", limits::PICKLE)?.unwrap_or_default();
    let pickle = Pickle::read(&bytes)?;
    let mut name = format!("{}data/", archive.folder);
    let prefix = name.len();
    let mut contents = super::contents(&pickle, &mut |id| {
        name.truncate(prefix);
        name.push_str(&String::from_utf8_lossy(id.key));
        Ok(Storage { big_endian, ..archive.locate(&name, id)? })
    })?;
    // Tracing and freezing turn tensors into constants, which TorchScript pickles apart.
    if let Some(constants) = archive.read_record("constants.pkl", limits::PICKLE)?
        && !Pickle::read(&constants)?.persistent_ids.is_empty()
    {
        let reason = "they are constants of TorchScript's code; save the module's state_dict() before tracing or freezing it";
        contents.skip("CONSTANTS", reason)?;
    }
    super::require_some(contents)
}

/// The entries that have data. A deflated one is checked on the way.
pub(in crate::checkpoint) fn entries(source: &Source) -> Result<Vec<Entry>> {
    let mut archive = Archive::open(source)?;
    let (prefix, mut entries) = (format!("{}data/", archive.folder), Vec::new());
    for index in 0..archive.zip.len() {
        let entry = archive.entry(index)?;
        let (name, bytes, crc32) = (quoted_name(&entry), entry.size(), entry.crc32());
        // The bytes that are checked must be those that a load would read.
        let is_predictable =
            archive.is_predictable && entry.name_raw().starts_with(prefix.as_bytes());
        if bytes > 0 {
            let storage = archive.place(index, is_predictable)?;
            let start = matches!(storage.medium, Medium::File).then_some(storage.start);
            memory::require(name.len())?;
            memory::push(&mut entries, Entry { name, start, bytes, crc32 })?;
        }
    }
    Ok(entries)
}

impl<'a> Archive<'a> {
    fn open(source: &'a Source) -> Result<Self> {
        let directory_bytes = super::ending::check(source)?.min(source.bytes);
        limits::DIRECTORY.check(directory_bytes)?;
        memory::require(DIRECTORY_COST * directory_bytes as usize)?;
        let config = Config { archive_offset: ArchiveOffset::Known(0) };
        let zip = ZipArchive::with_config(config, Window::new(source)).map_err(zip_fault)?;
        let mut archive = Self {
            source,
            folder: find_folder(&zip)?,
            bounds: bounds(&zip)?,
            zip,
            is_predictable: false,
            deflated: HashMap::new(),
        };
        archive.is_predictable = archive.check_predictions()?;
        Ok(archive)
    }

    fn entry(&self, index: usize) -> Result<ZipFileEntry<'_>> {
        self.zip.by_index_data(index).map_err(zip_fault)
    }

    /// Where an entry's data starts if PyTorch's writer placed it: aligned, after padding of the
    /// usual length, and with only a descriptor between it and the next entry.
    fn predict(&self, index: usize, entry: &ZipFileEntry<'_>) -> Option<u64> {
        let is_wide = entry.size().max(entry.header_start()) >= u32::MAX.into();
        let end = self.bounds[index].checked_sub(DESCRIPTOR_BYTES[usize::from(is_wide)])?;
        let start = end.checked_sub(entry.compressed_size())?;
        let name_end = LOCAL_HEADER_BYTES + entry.name_raw().len() as u64;
        let padding = start.checked_sub(entry.header_start())?.checked_sub(name_end)?;
        let fits = start.is_multiple_of(ALIGNMENT) && padding < 2 * ALIGNMENT;
        (fits && entry.compression() == CompressionMethod::STORE).then_some(start)
    }

    /// Only a local header says where its data starts, and reading each would cost a cold file a
    /// seek for every tensor. They are not needed if every storage fits PyTorch's layout, and the
    /// headers of the first and the last bear it out.
    fn check_predictions(&self) -> Result<bool> {
        let prefix = format!("{}data/", self.folder);
        let mut samples = [None; 2];
        for index in 0..self.zip.len() {
            let entry = self.entry(index)?;
            if entry.size() > 0 && entry.name_raw().starts_with(prefix.as_bytes()) {
                let Some(start) = self.predict(index, &entry) else { return Ok(false) };
                samples = [samples[0].or(Some((index, start))), Some((index, start))];
            }
        }
        for (index, start) in samples.into_iter().flatten() {
            if self.data_start(index, &self.entry(index)?)? != start {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Where an entry's local header says that its data starts.
    fn data_start(&self, index: usize, entry: &ZipFileEntry<'_>) -> Result<u64> {
        let header = self.source.read_up_to(entry.header_start(), LOCAL_HEADER_BYTES)?;
        let (true, Some(&[a, b, c, d])) =
            (header.starts_with(LOCAL_MAGIC), header.get(LOCAL_LENGTHS..))
        else {
            return Err(damaged!("the zip entry {} has no header", quoted_name(entry)));
        };
        let lengths = u64::from(u16::from_le_bytes([a, b])) + u64::from(u16::from_le_bytes([c, d]));
        let start = entry.header_start() + LOCAL_HEADER_BYTES + lengths;
        if start.saturating_add(entry.compressed_size()) > self.bounds[index] {
            return Err(damaged!("the zip entry {} overlaps the next", quoted_name(entry)));
        }
        Ok(start)
    }

    /// Where an entry's bytes are. A deflated one is inflated once, which checks it.
    fn place(&mut self, index: usize, is_predictable: bool) -> Result<Storage> {
        let entry = self.zip.by_index_data(index).map_err(zip_fault)?;
        let unsupported = |what: &str| {
            let name = quoted_name(&entry);
            Err(Cause::Unsupported(format!("the zip entry {name} is {what}, which is not read")))
        };
        if entry.encrypted() {
            return unsupported("encrypted");
        }
        let predicted = is_predictable.then(|| self.predict(index, &entry)).flatten();
        let start = predicted.map_or_else(|| self.data_start(index, &entry), Ok)?;
        let (packed, size) = (start..start + entry.compressed_size(), entry.size());
        if entry.compression() == CompressionMethod::STORE {
            if entry.compressed_size() != size {
                return Err(damaged!("the zip entry {} has two sizes", quoted_name(&entry)));
            }
            return Ok(Storage::in_file(start));
        }
        if entry.compression() != CompressionMethod::DEFLATE {
            return unsupported("compressed by another method than deflate");
        }
        if !self.deflated.contains_key(&index) {
            let deflated = Deflated::scan(self.source, packed, size, entry.crc32())?;
            memory::require_for_map(&self.deflated, 1)?;
            self.deflated.insert(index, Arc::new(deflated));
        }
        let medium = Medium::Deflated(self.deflated[&index].clone());
        Ok(Storage { medium, start: 0, big_endian: false })
    }

    fn locate(&mut self, name: &str, id: &StorageId<'_>) -> Result<Storage> {
        let key = || id.quoted_key();
        let index = self.zip.index_for_name(name);
        let index = index.ok_or_else(|| damaged!("the storage {} is missing from it", key()))?;
        match (self.entry(index)?.size(), id.bytes()) {
            (size, needed) if size < needed => {
                Err(Cause::Truncated(format!("the storage {} has {size} of {needed} bytes", key())))
            }
            (0, _) => Ok(Storage::in_file(0)),
            _ => self.place(index, self.is_predictable),
        }
    }

    fn read_record(&mut self, name: &str, limit: Limit) -> Result<Option<Vec<u8>>> {
        let name = format!("{}{name}", self.folder);
        let Some(index) = self.zip.index_for_name(&name) else { return Ok(None) };
        let size = self.entry(index)?.size();
        limit.check(size)?;
        let storage = self.place(index, false)?;
        let mut bytes = memory::zeros(size as usize)?;
        storage.read(self.source, &Cursors::default(), 0, &mut bytes)?;
        Ok(Some(bytes))
    }
}

fn zip_fault(error: ZipError) -> Cause {
    let fault = |error: &dyn std::fmt::Display| damaged!("its zip directory is not valid: {error}");
    match error {
        ZipError::Io(error) => error.downcast().unwrap_or_else(|error| fault(&error)),
        other => fault(&other),
    }
}

fn quoted_name(entry: &ZipFileEntry<'_>) -> String {
    quote(&String::from_utf8_lossy(entry.name_raw()))
}

/// The folder is named after the file as it was first saved.
fn find_folder(zip: &ZipArchive<Window<'_>>) -> Result<String> {
    let names = || zip.file_names().flatten();
    let folder = names().find_map(|name| {
        let folder = name.strip_suffix("data.pkl")?;
        (folder.find('/').map_or(0, |slash| slash + 1) == folder.len()).then(|| folder.to_owned())
    });
    folder.ok_or_else(|| {
        let names: Vec<String> = names().map(Into::into).collect();
        if names.iter().any(|name| name.ends_with(".npy")) {
            return Cause::found("NumPy arrays in a zip archive", "convert them to safetensors");
        }
        Cause::found(format!("a zip archive of {}", list(&names)), "unpack it first")
    })
}

fn bounds(zip: &ZipArchive<Window<'_>>) -> Result<Vec<u64>> {
    let start = |index| Ok((zip.by_index_data(index).map_err(zip_fault)?.header_start(), index));
    let mut starts = (0..zip.len()).map(start).collect::<Result<Vec<_>>>()?;
    starts.sort_unstable();
    let directory = zip.central_directory_start();
    let mut bounds = vec![directory; starts.len()];
    for pair in starts.windows(2) {
        bounds[pair[0].1] = pair[1].0.min(directory);
    }
    Ok(bounds)
}
