//! The address space of another process.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::sync::Mutex;

use nix::errno::Errno;

use crate::sim::kernel::host_errno;
use crate::sim::memory::{Client, Sink, Source, Width};
use crate::sim::sync::lock;

/// `/proc/PID/mem` stays with the address space that it was opened on. So no write can reach
/// what comes after an `exec`, or another process that gets the same id. That is worth
/// more than page protections, which it ignores and `process_vm_writev` would heed.
pub struct RemoteClient {
    pid: u32,
    memory: File,
    /// Makes updates atomic among the engines. They are not so against the client's own stores.
    updating: Mutex<()>,
}

/// Says why the memory of child processes is out of reach, if it is.
pub fn check_permitted() -> Result<(), String> {
    const YAMA: &str = "/proc/sys/kernel/yama/ptrace_scope";
    open_for_update("/proc/self/mem").map_err(|errno| format!("/proc/self/mem gives {errno}"))?;
    match fs::read_to_string(YAMA).unwrap_or_default().trim() {
        "2" if nix::unistd::geteuid().is_root() => Ok(()),
        scope @ ("2" | "3") => Err(format!("{YAMA} is {scope}, which hides a child's memory")),
        _ => Ok(()),
    }
}

pub fn open_for_update(path: &str) -> Result<File, Errno> {
    File::options().read(true).write(true).open(path).map_err(host_errno)
}

impl RemoteClient {
    pub fn open(pid: u32) -> Result<Self, Errno> {
        let memory = open_for_update(&format!("/proc/{pid}/mem"))?;
        Ok(Self { pid, memory, updating: Mutex::default() })
    }

    /// Reads as far as the memory is mapped, and says how far.
    pub fn read_some(&self, address: u64, into: &mut [u8]) -> usize {
        self.memory.read_at(into, address).unwrap_or(0)
    }
}

/// Repeats a `pread` or `pwrite` until the whole span has moved.
fn transfer(
    address: u64,
    span: libc::iovec,
    call: impl Fn(*mut libc::c_void, usize, libc::off_t) -> isize,
) -> Result<(), Errno> {
    let mut done = 0;
    while done < span.iov_len {
        let offset = address.wrapping_add(done as u64) as libc::off_t;
        match call(span.iov_base.wrapping_byte_add(done), span.iov_len - done, offset) {
            moved @ 1.. => done += moved as usize,
            _ => return Err(Errno::EFAULT),
        }
    }
    Ok(())
}

impl Client for RemoteClient {
    fn pid(&self) -> u32 {
        self.pid
    }

    fn is_remote(&self) -> bool {
        true
    }

    /// A live address space gives a byte or an error, and one that is gone the end of the file.
    fn has_ended(&self) -> bool {
        matches!(self.memory.read_at(&mut [0], 0), Ok(0))
    }

    fn read(&self, address: u64, into: Sink<'_>) -> Result<(), Errno> {
        // SAFETY: the range is part of a live span that may be written.
        transfer(address, into.iovec(), |start, len, offset| unsafe {
            libc::pread(self.memory.as_raw_fd(), start, len, offset)
        })
    }

    fn write(&self, address: u64, from: Source<'_>) -> Result<(), Errno> {
        // SAFETY: the range is part of a live span.
        transfer(address, from.iovec(), |start, len, offset| unsafe {
            libc::pwrite(self.memory.as_raw_fd(), start, len, offset)
        })
    }

    fn update(
        &self,
        address: u64,
        width: Width,
        change: &mut dyn FnMut(u64) -> u64,
    ) -> Result<u64, Errno> {
        let _updating = lock(&self.updating);
        let mut bytes = [0; 8];
        self.read(address, (&mut bytes[..width as usize]).into())?;
        let old = u64::from_le_bytes(bytes);
        let new = change(old);
        if new != old {
            self.write(address, new.to_le_bytes()[..width as usize].into())?;
        }
        Ok(old)
    }

    fn check_writable(&self, address: u64, len: u64) -> Result<(), Errno> {
        let maps = fs::read(format!("/proc/{}/maps", self.pid)).map_err(|_| Errno::EFAULT)?;
        let maps = String::from_utf8_lossy(&maps);
        let (mut next, end) = (address, address.checked_add(len).ok_or(Errno::EFAULT)?);
        let mut writable = true;
        for line in maps.lines() {
            let mut fields = line.split([' ', '-']);
            let mut bound = || u64::from_str_radix(fields.next()?, 16).ok();
            if let (Some(low), Some(high)) = (bound(), bound())
                && (low..high).contains(&next)
            {
                writable &= fields.next().is_some_and(|rights| rights.starts_with("rw"));
                next = high;
                if next >= end {
                    return if writable { Ok(()) } else { Err(Errno::EPERM) };
                }
            }
        }
        Err(Errno::EFAULT)
    }

    fn lend_page(&self, _: u64) -> Result<Option<*mut u8>, Errno> {
        Ok(None)
    }

    fn file(&self, fd: RawFd) -> Result<OwnedFd, Errno> {
        let path = format!("/proc/{}/fd/{fd}", self.pid);
        // Opening anything else anew, such as a terminal, might have an effect.
        if !fs::read_link(&path).is_ok_and(|file| file.to_string_lossy().starts_with("/memfd:")) {
            return Err(Errno::EBADF);
        }
        open_for_update(&path).map(OwnedFd::from)
    }
}
