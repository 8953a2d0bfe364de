//! What submitted work still needs, until its queue's fence has passed.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use crate::backend::{Fence, Hold, HoldSet};
use crate::host::sync::lock;

/// The unfinished submissions of one queue.
pub(crate) struct InFlight {
    pub fence: Arc<dyn Fence>,
    submissions: VecDeque<Submission>,
    /// The emptied sets of finished submissions. A list whose own set is still in flight takes one
    /// of these, which saves an allocation. When a list goes to two queues, one of them can collect
    /// sets without ever handing any out, so their number is bounded.
    spares: Vec<HoldSet>,
}

struct Submission {
    /// It has finished when the fence counts this many.
    count: u64,
    /// The buffers, signals and kernels that the list names.
    named: HoldSet,
    /// The memory from which the GPU reads the list itself.
    commands: Option<Hold>,
}

impl InFlight {
    pub fn new(fence: Arc<dyn Fence>) -> Self {
        Self { fence, submissions: VecDeque::new(), spares: Vec::new() }
    }

    pub fn push(&mut self, count: u64, named: &HoldSet, commands: Option<&Hold>) {
        let address = |hold: Option<&Hold>| hold.map(|hold| Arc::as_ptr(hold).addr());
        match self.submissions.back_mut() {
            // The same list again needs nothing more, only for longer.
            Some(last)
                if Arc::ptr_eq(&last.named, named)
                    && address(last.commands.as_ref()) == address(commands) =>
            {
                last.count = count;
            }
            _ => self.submissions.push_back(Submission {
                count,
                named: named.clone(),
                commands: commands.cloned(),
            }),
        }
    }

    /// Releases the objects that only finished submissions needed.
    pub fn retire(&mut self) {
        let completed = self.fence.completed();
        while self.submissions.front().is_some_and(|oldest| oldest.count <= completed) {
            let Some(Submission { mut named, .. }) = self.submissions.pop_front() else { break };
            if let Some(set) = Arc::get_mut(&mut named) {
                set.clear();
                if self.spares.len() < self.submissions.capacity() {
                    self.spares.push(named);
                }
            }
        }
    }

    pub fn spare(&mut self) -> HoldSet {
        self.spares.pop().unwrap_or_default()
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

    /// Retires on every queue, after giving them `grace` in all to finish.
    pub fn retire(&self, grace: Duration) {
        let queues: Vec<_> = lock(&self.0).iter().filter_map(Weak::upgrade).collect();
        let start = (!grace.is_zero()).then(Instant::now);
        for queue in queues {
            // A queue that is locked is submitting, and retires by itself.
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
    fn a_queue_that_is_given_sets_and_asked_for_none_keeps_few() {
        let mut queue = InFlight::new(Arc::new(Finished));
        for count in 1..=1000 {
            queue.push(count, &HoldSet::default(), None);
            queue.retire();
        }
        assert!((1..10).contains(&queue.spares.len()), "{}", queue.spares.len());
    }
}
