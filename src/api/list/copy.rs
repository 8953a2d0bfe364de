//! The commands that only a copy list has.

use super::{CopyList, Place};
use crate::api::buffer::Buffer;
use crate::backend::recording::Command;
use crate::error::{Result, refuse};
use crate::info::Memory;

/// A recorded copy, for [`CopyList::patch_copy`].
#[derive(Clone, Copy, Debug)]
pub struct CopySlot(Place);

/// A recorded fill, for [`CopyList::patch_fill`].
#[derive(Clone, Copy, Debug)]
pub struct FillSlot(Place);

impl CopyList {
    /// Copies `from` to `to`, after all earlier commands of the queue.
    ///
    /// The two have the same length and do not overlap; [`Buffer::slice`] picks a part. Any
    /// alignment works, and multiples of 4 are fastest.
    pub fn copy(&mut self, to: &Buffer, from: &Buffer) -> Result<CopySlot> {
        let place = self.append(self.copy_command(to, from)?);
        self.holds.push(Some(&to.backing));
        self.holds.push(Some(&from.backing));
        Ok(CopySlot(place))
    }

    /// Makes a recorded copy one between other buffers, of any length.
    pub fn patch_copy(
        &mut self,
        CopySlot(place): CopySlot,
        to: &Buffer,
        from: &Buffer,
    ) -> Result<()> {
        self.expect_own(place)?;
        self.replace(place, self.copy_command(to, from)?);
        self.holds.replace(place.first_hold, Some(&to.backing));
        self.holds.replace(place.first_hold + 1, Some(&from.backing));
        Ok(())
    }

    /// Fills `to` with a repeated word. Its address and length are multiples of 4.
    pub fn fill(&mut self, to: &Buffer, pattern: u32) -> Result<FillSlot> {
        let place = self.append(self.fill_command(to, pattern)?);
        self.holds.push(Some(&to.backing));
        Ok(FillSlot(place))
    }

    /// Gives a recorded fill another buffer and word.
    pub fn patch_fill(
        &mut self,
        FillSlot(place): FillSlot,
        to: &Buffer,
        pattern: u32,
    ) -> Result<()> {
        self.expect_own(place)?;
        self.replace(place, self.fill_command(to, pattern)?);
        self.holds.replace(place.first_hold, Some(&to.backing));
        Ok(())
    }

    fn copy_command(&self, to: &Buffer, from: &Buffer) -> Result<Command> {
        to.expect_reachable(&self.device)?;
        from.expect_reachable(&self.device)?;
        let len = from.len();
        if to.len() != len {
            refuse!("cannot copy {len} bytes to a buffer of {}; slice the longer one", to.len());
        }
        let within_host = to.memory() == Memory::Host && from.memory() == Memory::Host;
        let imported = [to, from].map(Buffer::is_imported);
        let (to, from) = (to.address(), from.address());
        if to.abs_diff(from) < len as u64 {
            refuse!("the {len} bytes at {from:#x} overlap their destination at {to:#x}");
        }
        Ok(Command::Copy { to, from, len, within_host, imported })
    }

    fn fill_command(&self, to: &Buffer, pattern: u32) -> Result<Command> {
        to.expect_reachable(&self.device)?;
        let (to, len, imported) = (to.address(), to.len(), to.is_imported());
        if !to.is_multiple_of(4) || !len.is_multiple_of(4) {
            refuse!("a fill covers whole 4-byte words, not {len} bytes at {to:#x}");
        }
        Ok(Command::Fill { to, len, pattern, imported })
    }
}
