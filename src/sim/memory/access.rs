//! The one way by which engines and waves reach memory: by GPU address, with permissions.

use std::cell::Cell;
use std::fmt;
use std::ops::Range;

use super::PAGE;
use super::client::Client;
use super::loan::Loan;
use super::page_table::{Mapping, PageTable, Pages};
use super::span::{Sink, Width};
use crate::sim::monitor::Report;

/// What an access needs of a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Read,
    Write,
    /// The fetch of an instruction.
    Execute,
    /// The fetch of a packet, which by policy needs an executable page too (Q12).
    Command,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cause {
    Unmapped,
    Forbidden,
    /// The client took the pages of a userptr away.
    PagesGone,
}

/// The part of a GPU that made an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Requester {
    /// The command processor or the SDMA engine that runs the queue.
    Engine,
    VectorCache,
    ScalarCache,
    InstructionCache,
}

/// A GPU page fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub address: u64,
    pub usage: Use,
    pub requester: Requester,
    cause: Cause,
}

impl Fault {
    fn new(address: u64, usage: Use, cause: Cause) -> Self {
        Self { address, usage, requester: Requester::Engine, cause }
    }

    pub fn unmapped(address: u64, usage: Use) -> Self {
        Self::new(address, usage, Cause::Unmapped)
    }

    pub fn by(self, requester: Requester) -> Self {
        Self { requester, ..self }
    }

    pub fn page_present(&self) -> bool {
        self.cause == Cause::Forbidden
    }

    /// Names the rule that most likely led here.
    pub fn explain(&self, table: &PageTable) -> Report {
        let buffer = |range: Range<u64>| format!("the buffer {:#x}..{:#x}", range.start, range.end);
        let nearest = table.at_or_below(self.address).map(|found| buffer(found.range()));
        let nearest = nearest.unwrap_or_else(|| "no buffer".into());
        match (self.cause, self.usage) {
            (Cause::Forbidden, Use::Write) => {
                Report::error("K22", format!("{self}: {nearest} is not WRITABLE"))
            }
            (Cause::Forbidden, Use::Command) => {
                Report::warning("Q12", format!("{self}: {nearest} is not EXECUTABLE"))
            }
            (Cause::Forbidden, _) => {
                Report::error("K22", format!("{self}: {nearest} is not EXECUTABLE"))
            }
            (Cause::PagesGone, _) => {
                Report::error("K36", format!("{self}: the host pages behind {nearest} are gone"))
            }
            (Cause::Unmapped, _) => match table.recently_unmapped(self.address) {
                Some(range) => {
                    Report::error("K32", format!("{self}: {} was unmapped", buffer(range)))
                }
                None => Report::error(
                    "K29",
                    format!("{self}: nothing is mapped there; below it lies {nearest}"),
                ),
            },
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.usage {
            Use::Read => "reading",
            Use::Write => "writing",
            Use::Execute => "fetching an instruction at",
            Use::Command => "fetching a packet at",
        };
        write!(f, "page fault {verb} {:#x}", self.address)
    }
}

const TLB_ENTRIES: usize = 4;

/// A GPU's view of one address space, for the length of one turn.
pub struct GpuMemory<'a> {
    table: &'a PageTable,
    client: &'a dyn Client,
    tlb: [Cell<Option<&'a Mapping>>; TLB_ENTRIES],
    next_victim: Cell<usize>,
}

/// The part of an access that lies within one mapping.
struct Piece<'a> {
    pages: &'a Pages,
    offset: u64,
    len: usize,
    /// What to raise if the client's pages turn out to be gone.
    gone: Fault,
}

impl<'a> GpuMemory<'a> {
    pub fn new(table: &'a PageTable, client: &'a dyn Client) -> Self {
        Self { table, client, tlb: Default::default(), next_victim: Cell::new(0) }
    }

    /// The mapping at `address`, if it allows this use.
    pub fn translate(&self, address: u64, usage: Use) -> Result<&'a Mapping, Fault> {
        let cached = self.tlb.iter().filter_map(Cell::get).find(|entry| entry.contains(address));
        let mapping = match cached {
            Some(mapping) => mapping,
            None => {
                let mapping = self.table.find(address).ok_or(Fault::unmapped(address, usage))?;
                let victim = self.next_victim.get();
                self.tlb[victim].set(Some(mapping));
                self.next_victim.set((victim + 1) % TLB_ENTRIES);
                mapping
            }
        };
        let allowed = match usage {
            Use::Read => true,
            Use::Write => mapping.writable,
            Use::Execute | Use::Command => mapping.executable,
        };
        if allowed { Ok(mapping) } else { Err(Fault::new(address, usage, Cause::Forbidden)) }
    }

    /// The GPU addresses around `address` that are contiguous in this process, and where they
    /// start in it. This is how waves reach memory without a call for each lane.
    pub fn window(
        &self,
        address: u64,
        usage: Use,
        loan: &Loan<'_>,
    ) -> Result<(Range<u64>, *mut u8), Fault> {
        let mapping = self.translate(address, usage)?;
        match &mapping.pages {
            Pages::Device(region) => Ok((mapping.range(), region.start())),
            Pages::Client(base) => {
                let page = address - address % PAGE;
                let host = loan.page(base + (page - mapping.start));
                let gone = Fault::new(address, usage, Cause::PagesGone);
                Ok((page..page + PAGE, host.map_err(|_| gone)?))
            }
        }
    }

    fn piece(&self, address: u64, len: usize, usage: Use) -> Result<Piece<'a>, Fault> {
        let mapping = self.translate(address, usage)?;
        Ok(Piece {
            pages: &mapping.pages,
            offset: address - mapping.start,
            len: (mapping.end() - address).min(len as u64) as usize,
            gone: Fault::new(address, usage, Cause::PagesGone),
        })
    }

    fn read_piece(&self, piece: &Piece<'_>, into: Sink<'_>) -> Result<(), Fault> {
        match piece.pages {
            Pages::Device(region) => into.copy_from(region.source(piece.offset, piece.len)),
            Pages::Client(base) => {
                self.client.read(base + piece.offset, into).map_err(|_| piece.gone)?;
            }
        }
        Ok(())
    }

    pub fn read(&self, mut address: u64, mut into: &mut [u8], usage: Use) -> Result<(), Fault> {
        while !into.is_empty() {
            let piece = self.piece(address, into.len(), usage)?;
            let (head, tail) = into.split_at_mut(piece.len);
            self.read_piece(&piece, head.into())?;
            (address, into) = (address + piece.len as u64, tail);
        }
        Ok(())
    }

    pub fn write(&self, mut address: u64, mut from: &[u8]) -> Result<(), Fault> {
        while !from.is_empty() {
            let piece = self.piece(address, from.len(), Use::Write)?;
            let (head, tail) = from.split_at(piece.len);
            match piece.pages {
                Pages::Device(region) => region.write(piece.offset, head),
                Pages::Client(base) => {
                    self.client.put(base + piece.offset, head).map_err(|_| piece.gone)?;
                }
            }
            (address, from) = (address + piece.len as u64, tail);
        }
        Ok(())
    }

    /// Loads a word, as one access if it is aligned.
    pub fn load(&self, address: u64, width: Width) -> Result<u64, Fault> {
        // A client's page is read through the host's kernel, whose copy may tear a word that the
        // CPU is storing. An update that changes nothing reads it atomically.
        let piece = self.piece(address, width as usize, Use::Read)?;
        if let Pages::Client(base) = piece.pages
            && address.is_multiple_of(width as u64)
        {
            let old = self.client.update(base + piece.offset, width, &mut |old| old);
            return old.map_err(|_| piece.gone);
        }
        let mut value = 0u64;
        self.read(address, &mut bytemuck::bytes_of_mut(&mut value)[..width as usize], Use::Read)?;
        Ok(u64::from_le(value))
    }

    /// Stores a word, as one access if it is aligned, after all earlier writes.
    pub fn store(&self, address: u64, width: Width, value: u64) -> Result<(), Fault> {
        let in_client = matches!(self.translate(address, Use::Write)?.pages, Pages::Client(_));
        if in_client && address.is_multiple_of(width as u64) {
            return self.update(address, width, &mut |_| value).map(drop);
        }
        self.write(address, &bytemuck::bytes_of(&value.to_le())[..width as usize])
    }

    /// Atomically replaces a word by `change` of it, and gives the old value. As on the
    /// hardware, the address is rounded down to the word's alignment.
    pub fn update(
        &self,
        address: u64,
        width: Width,
        change: &mut dyn FnMut(u64) -> u64,
    ) -> Result<u64, Fault> {
        let piece = self.piece(address - address % width as u64, width as usize, Use::Write)?;
        match piece.pages {
            Pages::Device(region) => Ok(region.sink(piece.offset, piece.len).update(change)),
            Pages::Client(base) => {
                self.client.update(base + piece.offset, width, change).map_err(|_| piece.gone)
            }
        }
    }

    /// Inverts one bit of a byte, as a bad link would. `random` chooses which.
    pub fn flip_bit(&self, address: u64, random: u64) -> Result<(), Fault> {
        let bit = 1 << (address % 4 * 8 + (random >> 61));
        self.update(address, Width::Dword, &mut |old| old ^ bit).map(drop)
    }

    /// Copies up to `len` bytes, as far as both mappings reach, and says how many.
    pub fn copy_some(&self, to: u64, from: u64, len: usize) -> Result<usize, Fault> {
        let source = self.piece(from, len, Use::Read)?;
        let target = self.piece(to, source.len, Use::Write)?;
        let source = Piece { len: target.len, ..source };
        match (target.pages, source.pages) {
            (Pages::Device(region), _) => {
                self.read_piece(&source, region.sink(target.offset, target.len))?;
            }
            (Pages::Client(base), Pages::Device(region)) => {
                let bytes = region.source(source.offset, source.len);
                self.client.write(base + target.offset, bytes).map_err(|_| target.gone)?;
            }
            (Pages::Client(_), Pages::Client(_)) => {
                let mut bytes = vec![0; source.len];
                self.read_piece(&source, bytes.as_mut_slice().into())?;
                self.write(to, &bytes)?;
            }
        }
        Ok(target.len)
    }
}
