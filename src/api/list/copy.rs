//! A copy engine's copies and fills.

use super::{CopyList, List, Place};
use crate::api::buffer::Buffer;
use crate::api::device::Device;
use crate::backend::Kind;
use crate::backend::recording::{Command, Fill};
use crate::error::{Result, refuse};
use crate::info::Memory;

/// A recorded copy, for `patch_copy` of the list that has it.
#[derive(Clone, Copy, Debug)]
pub struct CopySlot(pub(super) Place);

/// A recorded fill, for `patch_fill` of the list that has it.
#[derive(Clone, Copy, Debug)]
pub struct FillSlot(pub(super) Place);

impl CopyList {
    /// Copies `from` to `to`, after all earlier commands of the queue.
    ///
    /// The two have the same length and do not overlap; [`Buffer::slice`] picks a part. Any
    /// alignment works, and multiples of 4 are fastest.
    pub fn copy(&mut self, to: &Buffer, from: &Buffer) -> Result<CopySlot> {
        self.copy_on_any_engine(to, from)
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

    /// Fills `to` with the four little-endian bytes of `pattern`, over and over from its start. It
    /// may have any address and length.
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

    fn fill_command(&self, to: &Buffer, pattern: u32) -> Result<Command> {
        check_target(&self.device, to)?;
        let (imported, len, to) = (to.is_imported(), to.len(), to.address());
        let is_whole_words = to.is_multiple_of(4) && len.is_multiple_of(4);
        let byte_table = if is_whole_words { 0 } else { self.device.byte_table()? };
        Ok(Command::Fill(Fill { to, len, pattern, imported, byte_table }))
    }
}

impl<K> List<K> {
    /// Records a copy in a list of either kind.
    pub(crate) fn copy_on_any_engine(&mut self, to: &Buffer, from: &Buffer) -> Result<CopySlot> {
        if self.kind == Kind::Compute {
            return self.copy_by_kernel(None, to, from).map(CopySlot);
        }
        let place = self.append(self.copy_command(to, from)?);
        self.holds.push(Some(&to.backing));
        self.holds.push(Some(&from.backing));
        Ok(CopySlot(place))
    }

    fn copy_command(&self, to: &Buffer, from: &Buffer) -> Result<Command> {
        check_copy(&self.device, to, from)?;
        let within_host = to.memory() == Memory::Host && from.memory() == Memory::Host;
        let imported = [to, from].map(Buffer::is_imported);
        Ok(Command::Copy {
            to: to.address(),
            from: from.address(),
            len: to.len(),
            within_host,
            imported,
        })
    }
}

/// Refuses a buffer that `device` may not write.
pub(crate) fn check_target(device: &Device, to: &Buffer) -> Result<()> {
    to.expect_reachable(device)?;
    to.expect_writable()
}

pub(super) fn check_copy(device: &Device, to: &Buffer, from: &Buffer) -> Result<()> {
    check_target(device, to)?;
    from.expect_reachable(device)?;
    let len = from.len();
    if to.len() != len {
        refuse!("cannot copy {len} bytes to a buffer of {}; slice the longer one", to.len());
    }
    let (to, from) = (to.address(), from.address());
    if to.abs_diff(from) < len as u64 {
        refuse!("the {len} bytes at {from:#x} overlap their destination at {to:#x}");
    }
    Ok(())
}
