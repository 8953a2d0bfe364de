//! The waits and signals that are given with one submission, and go before and after its list.

use crate::api::device::Device;
use crate::api::list::{Holds, SignalRef, TimelineSteps};
use crate::api::ticket::Ticket;
use crate::api::timeline::Timeline;
use crate::backend::recording::{Command, Mark};
use crate::error::Result;

/// A queue keeps one, for the capacity of its vectors.
#[derive(Default)]
pub(super) struct Frame {
    pub waits: Vec<Mark>,
    pub signals: Vec<Mark>,
    pub holds: Holds,
    pub steps: TimelineSteps,
    /// Counts the submissions that gave a ticket. It is made for the first of them.
    tickets: Option<Timeline>,
    tickets_given: u64,
}

impl Frame {
    /// Returns the ticket that the submission reaches.
    pub fn fill(
        &mut self,
        device: &Device,
        waits: &[Ticket],
        signals: &[Ticket],
    ) -> Result<Ticket> {
        for ticket in waits {
            let (Command::Wait(mark), signal) = ticket.target().wait(ticket.value, device)? else {
                unreachable!("not a wait")
            };
            self.waits.push(mark);
            self.holds.push(Some(&signal.0));
        }
        for (index, ticket) in signals.iter().enumerate() {
            self.add_signal(device, ticket.target_to_signal()?, ticket.value)?;
            self.steps.set(index, ticket.target(), ticket.value);
        }
        let tickets = match &self.tickets {
            Some(tickets) => tickets,
            None => self.tickets.insert(device.timeline(0)?),
        };
        let own = Ticket::of_submission(tickets, self.tickets_given + 1);
        self.add_signal(device, own.target(), own.value).map(|()| own)
    }

    pub fn clear(&mut self, was_submitted: bool) {
        self.tickets_given += u64::from(was_submitted);
        self.waits.clear();
        self.signals.clear();
        self.holds.clear();
        self.steps.clear();
    }

    fn add_signal(&mut self, device: &Device, target: SignalRef<'_>, value: u64) -> Result<()> {
        let (Command::Signal(first, second), signals) = target.signal(value, device)? else {
            unreachable!("not a signal")
        };
        self.signals.extend([first].into_iter().chain(second));
        signals.iter().flatten().for_each(|signal| self.holds.push(Some(&signal.0)));
        Ok(())
    }
}
