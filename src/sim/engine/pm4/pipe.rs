//! The work that the command processor has started and does not wait for: dispatches, and the
//! end-of-pipe events behind them (P13, P18). Only a shuffled queue has more than one at a time.

use std::collections::VecDeque;

use super::packet::{Release, ReleaseData};
use super::waves::Waves;
use crate::sim::engine::turn::{Halt, Outcome, Turn};
use crate::sim::hazard::Time;
use crate::sim::isa::Dispatch;
use crate::sim::memory::Use;
use crate::sim::monitor::Report;

const MAX_DISPATCHES: usize = 4;
const MAX_EVENTS: usize = 8;

#[derive(Default)]
pub struct Pipe {
    /// The first `running` are in use; the rest are kept for their memory and their code.
    waves: Vec<Waves>,
    running: usize,
    /// The number of the latest dispatch.
    latest: u64,
    events: VecDeque<Event>,
    /// Where the latest event writes, if nothing confirms that it has (P17).
    unconfirmed: Option<u64>,
}

struct Event {
    release: Release,
    /// It waits for the dispatches up to this number.
    after: u64,
    sent: Time,
}

impl Pipe {
    pub fn is_empty(&self) -> bool {
        self.running == 0 && self.events.is_empty()
    }

    pub fn has_waves(&self) -> bool {
        self.running > 0
    }

    /// Each interpreter hands out the slots of scratch from the first, so only one may use any.
    pub fn has_room(&self) -> bool {
        self.running < MAX_DISPATCHES
            && self.events.len() < MAX_EVENTS
            && !self.waves[..self.running].iter().any(|waves| waves.uses_scratch)
    }

    pub fn start(&mut self, turn: &Turn<'_>, dispatch: &Dispatch, number: u64) -> Outcome {
        if self.running == self.waves.len() {
            self.waves.push(Waves::default());
        }
        self.waves[self.running].start(turn, dispatch, number)?;
        (self.running, self.latest) = (self.running + 1, number);
        Ok(())
    }

    pub fn release(&mut self, turn: &Turn<'_>, release: Release) -> Outcome {
        self.check_overtaking(turn, &release);
        let sent = turn.watch().map_or(0, |watch| watch.now());
        let event = Event { release, after: self.latest, sent };
        match &turn.queue.shuffle {
            None => return event.fire(turn),
            Some(shuffle) if self.events.is_empty() => shuffle.hesitate(),
            Some(_) => {}
        }
        self.events.push_back(event);
        Ok(())
    }

    /// Warns of a write that may pass an earlier, unconfirmed one (P17). A wake-up is free to, since
    /// the host reads memory again when it wakes (E5).
    fn check_overtaking(&mut self, turn: &Turn<'_>, release: &Release) {
        let Release { address, data, confirmed, interrupt, cache_control } = *release;
        if let Some(earlier) = self.unconfirmed.filter(|&earlier| earlier != address)
            && data.is_some()
            && interrupt.is_none()
            && cache_control == 0
        {
            let passed = format!("the unconfirmed one to {earlier:#x}");
            turn.warn("P17", format!("a RELEASE_MEM to {address:#x} may pass {passed}"));
        }
        let is_wake_up = data.is_some() && interrupt.is_some() && cache_control == 0;
        if !is_wake_up {
            self.unconfirmed = (data.is_some() && !confirmed).then_some(address);
        }
    }

    /// Runs a slice of any dispatch, or fires the oldest event if its dispatches have ended.
    pub fn step(&mut self, turn: &Turn<'_>) -> Outcome {
        let running = &mut self.waves[..self.running];
        let is_due = |event: &Event| running.iter().all(|waves| waves.number > event.after);
        let choices = running.len() + usize::from(self.events.front().is_some_and(is_due));
        let choice = turn.choose(choices);
        if choice == running.len() {
            return self.events.pop_front().map_or(Ok(()), |event| event.fire(turn));
        }
        if running[choice].run(turn)? {
            self.running -= 1;
            running[choice..].rotate_left(1);
        }
        Ok(())
    }
}

impl Event {
    fn fire(self, turn: &Turn<'_>) -> Outcome {
        let Release { address, data, interrupt, cache_control, .. } = self.release;
        // The event passes through the EOP buffer on its way (Q8).
        if let Err(fault) = turn.memory.translate(turn.queue.eop_buffer, Use::Write) {
            let report = Report::error("Q8", format!("RELEASE_MEM has no EOP buffer: {fault}"));
            return Err(Box::new(Halt::Fault(fault, Some(report))));
        }
        if let Some(watch) = turn.watch() {
            watch.announce(self.sent);
            watch.operate_caches(cache_control);
            if matches!(data, Some(ReleaseData::Value(..))) {
                turn.file(watch.check_signal(&turn.memory));
            }
        }
        match data {
            None => {}
            Some(ReleaseData::Value(width, value)) => turn.store(address, width, value)?,
            Some(ReleaseData::Clock) => turn.stamp(address)?,
        }
        if let Some(context) = interrupt {
            turn.interrupt(context);
        }
        Ok(())
    }
}
