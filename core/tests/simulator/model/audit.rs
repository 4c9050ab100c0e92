//! The rules that only a whole history can show: order of matching, no loss, and honest flushes.

use spinwire_core::Error;

use super::{Channel, Kind, Message, Model, Operation, Outcome, Sight, Sort};
use crate::machine::heap;

impl Model {
    pub fn audit(&self) {
        for channel in &self.channels {
            for (place, &number) in channel.operations.iter().enumerate() {
                let (earlier, operation) = (&channel.operations[..place], &self.operations[number]);
                if let Some(message) = &operation.message {
                    self.audit_order(earlier, number, message);
                    self.audit_fate(channel, number, message);
                }
                if let Kind::Flush | Kind::Close = operation.kind {
                    self.audit_complaint(earlier, number);
                } else {
                    self.audit_report(number);
                }
            }
        }
        self.audit_areas();
        heap::with(|heap| {
            heap.check_poison();
            for (number, operation) in self.operations.iter().enumerate() {
                let is_back = operation.block.is_none_or(|block| heap.is_dropped(block));
                let is_alive = self.processes[operation.process].is_alive;
                assert!(is_back || !is_alive, "the buffer of #{number} never came back");
            }
        });
    }

    /// Whether a message was sent whole, and no receive whose end is unknown can have taken it.
    fn must_be_seen(&self, number: usize, channel: usize) -> bool {
        let operation = &self.operations[number];
        let may_have_taken = |receive: &Operation| {
            receive.outcome == Outcome::Unknown
                && receive.process == self.channels[channel].process
                && matches!(receive.kind, Kind::Receive(wanted)
                    if wanted.matches(&operation.message.unwrap(), channel))
        };
        operation.succeeded()
            && operation.area().is_none_or(|area| !self.areas[area].is_stale)
            && !self.operations.iter().any(may_have_taken)
    }

    /// An earlier message of the same channel must have had its turn first.
    fn audit_order(&self, earlier: &[usize], number: usize, message: &Message) {
        let Some(Sight { channel, taker, .. }) = message.sight else { return };
        for &first in earlier {
            let Some(other) = &self.operations[first].message else { continue };
            let competes = match taker.map(|taker| self.operations[taker].kind) {
                Some(Kind::Receive(wanted)) => wanted.matches(other, channel),
                _ => matches!(other.sort, Sort::Active { .. }),
            };
            let is_overtaken = competes
                && match other.sight {
                    Some(sight) => sight.taker > taker,
                    None => self.must_be_seen(first, channel),
                };
            assert!(!is_overtaken, "#{number} overtakes #{first}");
        }
    }

    fn audit_fate(&self, channel: &Channel, number: usize, message: &Message) {
        let operation = &self.operations[number];
        let is_matched =
            operation.succeeded() && matches!(message.sort, Sort::Tagged { synchronous: true, .. });
        if let Some(Sight { reader, .. }) = message.sight {
            assert_ne!(operation.outcome, Outcome::Void, "#{number} arrives all the same");
            let is_early = is_matched && reader.is_none_or(|reader| reader >= operation.ended_at);
            assert!(!is_early, "synchronous #{number} ends before its match");
        } else if let Some(twin) = channel.twin {
            let receiver = &self.channels[twin];
            let is_flushed =
                operation.flush.is_some_and(|flush| self.operations[flush].succeeded());
            let is_wanted = !receiver.discards && self.processes[receiver.process].is_alive;
            let is_due = is_matched || (is_flushed && is_wanted);
            assert!(!(is_due && self.must_be_seen(number, twin)), "#{number} is lost");
        }
    }

    /// The next flush reports an operation's error. None waits for a synchronous send's match.
    fn audit_report(&self, number: usize) {
        let Operation { outcome, flush, message, .. } = self.operations[number];
        let sort = message.map(|message| message.sort);
        if let (Outcome::Ended(Err(error)), Some(flush)) = (outcome, flush)
            && !matches!(sort, Some(Sort::Tagged { synchronous: true, .. }))
        {
            assert!(!self.operations[flush].succeeded(), "#{flush} hides {error:?} of #{number}");
        }
    }

    /// A flush reports no error that none of the operations before it can have had.
    fn audit_complaint(&self, earlier: &[usize], flush: usize) {
        let Outcome::Ended(Err(error @ (Error::StaleKey | Error::Declined | Error::Packing))) =
            self.operations[flush].outcome
        else {
            return;
        };
        let has_cause = earlier.iter().map(|&number| &self.operations[number]).any(|operation| {
            matches!(operation.outcome, Outcome::Unknown | Outcome::Ended(Err(_)))
                || operation.area().is_some_and(|area| self.areas[area].is_stale)
        });
        assert!(has_cause, "#{flush} makes up {error:?}");
    }
}
