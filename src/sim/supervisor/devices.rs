//! The KFD processes of the programs that are served, and their calls on device files.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use nix::errno::Errno;

use super::caller::Caller;
use super::filter::DeviceCall;
use super::listener::Reply;
use super::remote::RemoteClient;
use crate::sim::kernel::{Kernel, KfdProcess, Node, host_errno};
use crate::sim::memory::FileId;
use crate::sim::sync::lock;

pub struct Devices {
    kernel: Arc<Kernel>,
    /// By process id.
    processes: Mutex<BTreeMap<u32, Arc<KfdProcess>>>,
}

impl Devices {
    pub fn new(kernel: Arc<Kernel>) -> Self {
        Self { kernel, processes: Mutex::default() }
    }

    /// Frees what belonged to the address spaces that an exit or an `exec` has ended (K9).
    pub fn sweep(&self) {
        lock(&self.processes).retain(|_, process| {
            let ended = process.client().has_ended();
            if ended {
                process.release();
            }
            !ended
        });
    }

    /// It sweeps first, so that a program finds all that its predecessor had.
    pub fn process_of(&self, caller: &Caller<'_>) -> Result<Arc<KfdProcess>, Errno> {
        self.sweep();
        let pid = caller.process()?;
        let mut processes = lock(&self.processes);
        if let Some(process) = processes.get(&pid) {
            return Ok(process.clone());
        }
        let client = Arc::new(RemoteClient::open(pid)?);
        let process = Arc::new(KfdProcess::new(self.kernel.clone(), client).map_err(host_errno)?);
        processes.insert(pid, process.clone());
        Ok(process)
    }

    pub fn serve(
        &self,
        caller: &Caller<'_>,
        fd: i32,
        call: DeviceCall,
        interrupted: &dyn Fn() -> bool,
    ) -> Result<Reply, Errno> {
        let path = caller.virtual_file(fd);
        let Some(Ok(Node::Device { kind, .. })) = path.map(|path| self.kernel.files.node(&path))
        else {
            return Ok(Reply::Continue);
        };
        let file = FileId::at(Path::new(&caller.link_to(fd)))?;
        let process = self.process_of(caller)?;
        if !matches!(call, DeviceCall::Duplicate) {
            process.adopt(file, *kind)?;
        }
        match call {
            DeviceCall::Ioctl { request, argument } => {
                process.ioctl(file, request, argument, interrupted).map(|()| Reply::Value(0))
            }
            DeviceCall::Duplicate => {
                process.flush(file);
                Ok(Reply::Continue)
            }
            // Once the request has passed, the host maps the memfd.
            DeviceCall::Map(request) => process.locate(file, &request).map(|_| Reply::Continue),
        }
    }
}

impl Drop for Devices {
    fn drop(&mut self) {
        lock(&self.processes).values().for_each(|process| process.release());
    }
}
