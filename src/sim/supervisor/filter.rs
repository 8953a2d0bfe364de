//! Which system calls are stopped, and what their arguments mean.

use std::mem::offset_of;

use libc::{AT_EMPTY_PATH, AT_FDCWD, c_long, seccomp_data, sock_filter};

use crate::sim::kernel::MapRequest;

/// `AUDIT_ARCH_*`, where the layout of `struct stat` is known to be the C library's.
const ARCHITECTURE: Option<u32> = if cfg!(target_arch = "x86_64") {
    Some(0xC000_003E)
} else if cfg!(target_arch = "aarch64") {
    Some(0xC000_00B7)
} else {
    None
};

/// A file as a call names it: a path from a directory, or with a null path a descriptor.
#[derive(Clone, Copy)]
pub struct Name {
    pub directory: i32,
    pub path: u64,
    /// The `AT_*` flags.
    pub flags: i32,
}

#[derive(Clone, Copy)]
pub enum FileCall {
    Open {
        flags: i32,
    },
    /// `openat2`, whose flags are in memory.
    OpenHow {
        how: u64,
    },
    Stat {
        into: u64,
    },
    Statx {
        into: u64,
    },
    Access {
        mode: i32,
    },
    ReadLink {
        into: u64,
        size: u64,
    },
    List {
        into: u64,
        size: u64,
    },
    GetAttribute,
    ListAttributes,
}

#[derive(Clone, Copy)]
pub enum DeviceCall {
    Ioctl {
        request: u32,
        argument: u64,
    },
    Map(MapRequest),
    /// `dup`, or its close-on-exec form. It stands for the `close` that follows, which is too common
    /// a call to stop.
    Duplicate,
}

#[derive(Clone, Copy)]
pub enum SystemCall {
    File(Name, FileCall),
    Device(i32, DeviceCall),
    /// `rt_sigaction` for SIGCHLD, with the address of the new action.
    ChildAction(u64),
}

type Decoder = fn([u64; 6]) -> (Name, FileCall);

fn at(directory: u64, path: u64, flags: u64) -> Name {
    Name { directory: directory as i32, path, flags: flags as i32 }
}

fn here(path: u64) -> Name {
    Name { directory: AT_FDCWD, path, flags: 0 }
}

fn descriptor(fd: u64) -> Name {
    Name { directory: fd as i32, path: 0, flags: AT_EMPTY_PATH }
}

const FILE_CALLS: &[(c_long, Decoder)] = &[
    (libc::SYS_openat, |a| (at(a[0], a[1], 0), FileCall::Open { flags: a[2] as i32 })),
    (libc::SYS_openat2, |a| (at(a[0], a[1], 0), FileCall::OpenHow { how: a[2] })),
    (libc::SYS_newfstatat, |a| (at(a[0], a[1], a[3]), FileCall::Stat { into: a[2] })),
    (libc::SYS_fstat, |a| (descriptor(a[0]), FileCall::Stat { into: a[1] })),
    (libc::SYS_statx, |a| (at(a[0], a[1], a[2]), FileCall::Statx { into: a[4] })),
    (libc::SYS_faccessat, |a| (at(a[0], a[1], 0), FileCall::Access { mode: a[2] as i32 })),
    (libc::SYS_faccessat2, |a| (at(a[0], a[1], a[3]), FileCall::Access { mode: a[2] as i32 })),
    (libc::SYS_readlinkat, |a| (at(a[0], a[1], 0), FileCall::ReadLink { into: a[2], size: a[3] })),
    (libc::SYS_getdents64, |a| (descriptor(a[0]), FileCall::List { into: a[1], size: a[2] })),
    (libc::SYS_getxattr, |a| (here(a[0]), FileCall::GetAttribute)),
    (libc::SYS_lgetxattr, |a| (here(a[0]), FileCall::GetAttribute)),
    (libc::SYS_listxattr, |a| (here(a[0]), FileCall::ListAttributes)),
    (libc::SYS_llistxattr, |a| (here(a[0]), FileCall::ListAttributes)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, |a| (here(a[0]), FileCall::Open { flags: a[1] as i32 })),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_stat, |a| (here(a[0]), FileCall::Stat { into: a[1] })),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lstat, |a| {
        (Name { flags: libc::AT_SYMLINK_NOFOLLOW, ..here(a[0]) }, FileCall::Stat { into: a[1] })
    }),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_access, |a| (here(a[0]), FileCall::Access { mode: a[1] as i32 })),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_readlink, |a| (here(a[0]), FileCall::ReadLink { into: a[1], size: a[2] })),
];

pub fn decode(call: &seccomp_data) -> Option<SystemCall> {
    let a = call.args;
    match c_long::from(call.nr) {
        libc::SYS_ioctl => {
            let ioctl = DeviceCall::Ioctl { request: a[1] as u32, argument: a[2] };
            Some(SystemCall::Device(a[0] as i32, ioctl))
        }
        libc::SYS_mmap => {
            let map = MapRequest { len: a[1], prot: a[2] as i32, flags: a[3] as i32, offset: a[5] };
            Some(SystemCall::Device(a[4] as i32, DeviceCall::Map(map)))
        }
        libc::SYS_dup | libc::SYS_fcntl => {
            Some(SystemCall::Device(a[0] as i32, DeviceCall::Duplicate))
        }
        libc::SYS_rt_sigaction => Some(SystemCall::ChildAction(a[1])),
        number => {
            let (name, call) = FILE_CALLS.iter().find(|(known, _)| *known == number)?.1(a);
            Some(SystemCall::File(name, call))
        }
    }
}

/// The filter, in classic BPF; `None` on an architecture that is not served.
pub fn program() -> Option<Vec<sock_filter>> {
    use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W};
    let op = |code: u32, k: u32, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset: usize| op(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0);
    let argument = |index: usize| offset_of!(seccomp_data, args) + 8 * index;
    let notify = op(BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0, 0);
    let allow = op(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0);
    let when = |test: u32, value: u32, then: &[sock_filter]| {
        [&[op(BPF_JMP | test, value, 0, then.len() as u8)], then].concat()
    };

    // Only the ioctls of KFD and DRM.
    let ioctl = [
        vec![load(argument(1)), op(BPF_ALU | BPF_AND, 0xFF00, 0, 0)],
        when(BPF_JEQ, u32::from(b'K') << 8, &[notify]),
        when(BPF_JEQ, u32::from(b'd') << 8, &[notify]),
        vec![allow],
    ];
    // Only a file that is shared, or mapped beyond 4 GiB, where buffers lie.
    let mmap = [
        vec![load(argument(3))],
        when(BPF_JSET, libc::MAP_ANONYMOUS as u32, &[allow]),
        when(BPF_JSET, libc::MAP_SHARED as u32, &[notify]),
        vec![load(argument(5) + 4)],
        when(BPF_JEQ, 0, &[allow]),
        vec![notify],
    ];
    let sigaction =
        [vec![load(argument(0))], when(BPF_JEQ, libc::SIGCHLD as u32, &[notify]), vec![allow]];
    let fcntl = [
        vec![load(argument(1))],
        when(BPF_JEQ, libc::F_DUPFD_CLOEXEC as u32, &[notify]),
        vec![allow],
    ];
    let mut native = vec![load(offset_of!(seccomp_data, nr))];
    native.extend(FILE_CALLS.iter().flat_map(|(call, _)| when(BPF_JEQ, *call as u32, &[notify])));
    native.extend(when(BPF_JEQ, libc::SYS_ioctl as u32, &ioctl.concat()));
    native.extend(when(BPF_JEQ, libc::SYS_mmap as u32, &mmap.concat()));
    native.extend(when(BPF_JEQ, libc::SYS_rt_sigaction as u32, &sigaction.concat()));
    native.extend(when(BPF_JEQ, libc::SYS_dup as u32, &[notify]));
    native.extend(when(BPF_JEQ, libc::SYS_fcntl as u32, &fcntl.concat()));
    let architecture = load(offset_of!(seccomp_data, arch));
    Some([vec![architecture], when(BPF_JEQ, ARCHITECTURE?, &native), vec![allow]].concat())
}
