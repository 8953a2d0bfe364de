//! Refuses a submission that would lower a timeline.
//!
//! An engine stores the value that it was given, whatever the word holds by then. So the check is
//! made here: against the timeline's value, and against what the same queue has yet to store.

use super::SignalRef;
use crate::api::timeline::Timeline;
use crate::backend::Fence;
use crate::error::{Result, refuse};

/// A list's commands that signal a timeline, in their order.
#[derive(Default)]
pub(crate) struct TimelineSteps(Vec<Step>);

struct Step {
    command: usize,
    timeline: Timeline,
    value: u64,
}

impl TimelineSteps {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Notes what the command with this index now signals.
    #[inline]
    pub fn set(&mut self, command: usize, target: SignalRef<'_>, value: u64) {
        match (self.0.binary_search_by_key(&command, |step| step.command), target) {
            (Ok(index), SignalRef::Timeline(timeline)) => {
                let step = &mut self.0[index];
                if step.timeline.id() != timeline.id() {
                    step.timeline = timeline.clone();
                }
                step.value = value;
            }
            (Ok(index), SignalRef::Signal(_)) => drop(self.0.remove(index)),
            (Err(index), SignalRef::Timeline(timeline)) => {
                self.0.insert(index, Step { command, timeline: timeline.clone(), value });
            }
            (Err(_), SignalRef::Signal(_)) => {}
        }
    }
}

/// The last value that one queue's unfinished submissions store to each timeline.
#[derive(Default)]
pub(crate) struct PendingSteps {
    submitted: Vec<Pending>,
    /// What `submitted` becomes once the list that was last checked has been submitted.
    checked: Vec<Pending>,
}

#[derive(Clone, Copy)]
struct Pending {
    timeline: u64,
    value: u64,
    submission: u64,
}

impl PendingSteps {
    /// Checks a list's steps, and then those that were given with its submission. Returns whether
    /// there are any. If so, [`accept`](Self::accept) must follow a submission.
    #[inline]
    pub fn check(&mut self, steps: [&TimelineSteps; 2], queue: &dyn Fence) -> Result<bool> {
        if steps.iter().all(|steps| steps.0.is_empty()) {
            return Ok(false);
        }
        self.check_each(steps.into_iter().flat_map(|steps| &steps.0), queue).map(|()| true)
    }

    /// Notes that what was last checked has been submitted.
    pub fn accept(&mut self) {
        std::mem::swap(&mut self.submitted, &mut self.checked);
    }

    fn check_each<'a>(
        &mut self,
        steps: impl Iterator<Item = &'a Step>,
        queue: &dyn Fence,
    ) -> Result<()> {
        let (completed, submission) = (queue.completed(), queue.submitted() + 1);
        self.checked.clear();
        self.checked.extend(self.submitted.iter().filter(|earlier| earlier.submission > completed));
        for &Step { ref timeline, value, .. } in steps {
            let step = Pending { timeline: timeline.id(), value, submission };
            let earlier = match self.checked.iter_mut().find(|it| it.timeline == step.timeline) {
                Some(pending) => std::mem::replace(pending, step).value,
                None => {
                    self.checked.push(step);
                    0
                }
            };
            let floor = earlier.max(timeline.value());
            if value < floor {
                refuse!(
                    "a timeline only rises: the list signals {value} to one that will be at {floor} \
                     by then; patch that signal first"
                );
            }
        }
        Ok(())
    }
}
