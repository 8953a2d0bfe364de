//! What submitted work still needs, until its queue's fence has passed.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use crate::api::list::Lease;
use crate::backend::recording::{Function, Recording};
use crate::backend::{Fence, Hold};
use crate::host::sync::lock;

/// The unfinished submissions of one queue.
pub(crate) struct InFlight {
    pub fence: Arc<dyn Fence>,
    queue_name: Arc<str>,
    submissions: VecDeque<Submission>,
    /// The leases of finished submissions, which save later ones an allocation. When a list goes to
    /// two queues, one of them can collect leases and never be asked for any, so they are bounded.
    spares: Vec<Lease>,
}

struct Submission {
    /// It has finished when the fence counts this many.
    count: u64,
    /// Keeps the buffers, signals and kernels that it names.
    lease: Lease,
    /// The memory from which the GPU reads the list itself.
    commands: Option<Hold>,
    /// Its first kernel and its first label, by which an error can tell which list it is.
    kernel: Option<Arc<dyn Function>>,
    label: Option<Arc<str>>,
}

impl InFlight {
    pub fn new(fence: Arc<dyn Fence>, queue_name: Arc<str>) -> Self {
        Self { fence, queue_name, submissions: VecDeque::new(), spares: Vec::new() }
    }

    pub fn push(
        &mut self,
        count: u64,
        lease: &Lease,
        commands: Option<&Hold>,
        recording: Option<&Recording>,
    ) {
        let address = |hold: Option<&Hold>| hold.map(|hold| Arc::as_ptr(hold).addr());
        match self.submissions.back_mut() {
            // A list that is submitted again needs the same objects, only until a later count.
            Some(last)
                if last.lease.is(lease) && address(last.commands.as_ref()) == address(commands) =>
            {
                last.count = count;
            }
            _ => self.submissions.push_back(Submission {
                count,
                lease: lease.clone(),
                commands: commands.cloned(),
                kernel: recording.and_then(|recording| recording.functions.first().cloned()),
                label: recording.and_then(|recording| Some(recording.labels.first()?.1.clone())),
            }),
        }
    }

    /// Releases the objects that only finished submissions needed.
    pub fn retire(&mut self) {
        let completed = self.fence.completed();
        while self.submissions.front().is_some_and(|oldest| oldest.count <= completed) {
            let Some(Submission { mut lease, .. }) = self.submissions.pop_front() else { break };
            if lease.recycle() && self.spares.len() < self.submissions.capacity() {
                self.spares.push(lease);
            }
        }
    }

    pub fn spare(&mut self) -> Lease {
        self.spares.pop().unwrap_or_default()
    }

    /// The oldest unfinished list, if it has anything to be known by.
    fn describe(&self) -> Option<String> {
        let completed = self.fence.completed();
        let Submission { kernel, label, .. } =
            self.submissions.iter().find(|it| it.count > completed)?;
        let label = label.as_ref().map(|label| format!("first label is {label:?}"));
        let kernel =
            kernel.as_ref().map(|kernel| format!("first kernel is {:?}", kernel.signature().name));
        let known =
            label.into_iter().chain(kernel).reduce(|text, more| text + " and whose " + &more)?;
        Some(format!("a list whose {known}"))
    }

    /// Lets go of everything, for a queue that has stopped.
    pub fn release(&mut self) {
        self.submissions.clear();
    }

    /// Keeps everything for good, for a queue that could not be stopped.
    pub fn leak(&mut self) {
        std::mem::forget(std::mem::take(&mut self.submissions));
    }
}

/// The live queues of a platform, so that an allocation can reclaim what idle ones still hold.
#[derive(Default)]
pub(crate) struct Registry(Mutex<Vec<Weak<Mutex<InFlight>>>>);

impl Registry {
    pub fn add(&self, queue: &Arc<Mutex<InFlight>>) {
        let mut queues = lock(&self.0);
        queues.retain(|queue| queue.strong_count() > 0);
        queues.push(Arc::downgrade(queue));
    }

    /// The name of each busy queue, and what it is working on.
    pub fn unfinished(&self) -> Vec<(Arc<str>, String)> {
        let describe = |queue: Arc<Mutex<InFlight>>| {
            let queue = queue.try_lock().ok()?;
            Some((queue.queue_name.clone(), queue.describe()?))
        };
        self.live().into_iter().filter_map(describe).collect()
    }

    fn live(&self) -> Vec<Arc<Mutex<InFlight>>> {
        lock(&self.0).iter().filter_map(Weak::upgrade).collect()
    }

    /// Retires on every queue, after giving them `grace` in all to finish.
    pub fn retire(&self, grace: Duration) {
        let start = (!grace.is_zero()).then(Instant::now);
        for queue in self.live() {
            // A queue that is locked is retiring already, perhaps on this very thread.
            let Ok(fence) = queue.try_lock().map(|queue| queue.fence.clone()) else { continue };
            if let Some(left) = start.and_then(|start| grace.checked_sub(start.elapsed())) {
                // A queue that is still busy simply keeps what it has.
                let _ = fence.wait(fence.submitted(), left);
            }
            if let Ok(mut queue) = queue.try_lock() {
                queue.retire();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Finished;

    impl Fence for Finished {
        fn submitted(&self) -> u64 {
            u64::MAX
        }

        fn completed(&self) -> u64 {
            u64::MAX
        }

        fn wait(&self, _: u64, _: Duration) -> crate::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn a_queue_that_is_given_leases_and_asked_for_none_keeps_few() {
        let mut queue = InFlight::new(Arc::new(Finished), "".into());
        for count in 1..=1000 {
            queue.push(count, &Lease::default(), None, None);
            queue.retire();
        }
        assert!((1..10).contains(&queue.spares.len()), "{}", queue.spares.len());
    }
}
