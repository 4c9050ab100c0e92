//! Ends records, and sends the replies that their peers wait for.

use super::Context;
use super::operations::{Dispatch, TURNS};
use crate::arbiter::Answer;
use crate::protocol::{Outcome, Step, reply};
use crate::state::{Arbiters, Content, EndpointId, Record, RecordId, Senders};
use crate::transport::Transport;
use crate::types::Error;

impl<T: Transport> Context<T> {
    #[inline]
    pub(super) fn free_record(&mut self, record: RecordId) {
        let entry = &mut self.endpoints[self.store[record].endpoint];
        self.store.free(record, entry, &mut self.regions);
    }

    /// Ends a message that waits in no queue. If its sender awaits `Done`, that carries `outcome`.
    #[inline]
    pub(super) fn end_message(&mut self, record: RecordId, outcome: Result<u64, Error>) {
        let stored = &self.store[record];
        if stored.reply_to.is_some() && self.endpoints[stored.endpoint].is_open() {
            self.reply(record, Content::Done(outcome));
        } else {
            self.free_record(record);
        }
    }

    /// Ends a message that nobody will receive.
    pub(super) fn decline(&mut self, record: RecordId) {
        self.store.take(record, &mut self.endpoints[self.store[record].endpoint]);
        self.end_message(record, Err(Error::Declined));
    }

    /// Like [`decline`](Self::decline), outside the work on a frame or a request.
    pub(crate) fn discard_record(&mut self, record: RecordId) {
        let endpoint = self.store[record].endpoint;
        self.decline(record);
        self.settle(endpoint);
    }

    /// Declines those of an endpoint's records that are `unwanted`, none of them a queued reply.
    pub(super) fn decline_all(&mut self, endpoint: EndpointId, unwanted: impl Fn(&Record) -> bool) {
        let mut next = self.store.first_of(endpoint);
        while let Some(record) = next {
            next = self.store.after(record);
            if unwanted(&self.store[record]) {
                self.decline(record);
            }
        }
    }

    /// Sends a reply now if it overtakes none, so that the peer need not wait for our next pass.
    pub(super) fn reply(&mut self, record: RecordId, content: Content) {
        let endpoint = self.store[record].endpoint;
        self.store.set_content(record, content);
        if !self.queues.has_replies(endpoint) {
            let outcome = self.step_reply(endpoint, record);
            self.transport.push();
            if outcome == Ok(Step::Finished) {
                return self.free_record(record);
            }
            self.endpoints[endpoint].wake(Senders::REPLIES);
        }
        self.queues.push_reply(&mut self.store, endpoint, record);
    }

    fn step_reply(&mut self, endpoint: EndpointId, record: RecordId) -> Outcome {
        let (mut connection, parts) = self.split(endpoint, Senders::REPLIES);
        let outcome = reply::step(&mut connection, parts.store, parts.regions, record);
        connection.note_turn(outcome);
        outcome
    }

    pub(super) fn dispatch_replies(&mut self) -> usize {
        let (mut dispatch, mut budget) = (Dispatch::default(), self.queues.begin_replies(TURNS));
        while let Some(turn) = self.queues.next_reply(&mut budget) {
            let (endpoint, record) = (turn.group, turn.element);
            let answer = dispatch.answer(self.step_reply(endpoint, record));
            self.environment.trace_step("arbiter", answer.name());
            self.queues.answer_reply(&mut self.store, &mut budget, turn, answer);
            if answer == Answer::Remove {
                self.free_record(record);
                if let Some(close) = &mut self.protocols[endpoint].close {
                    close.on_reply_sent(record);
                }
            }
            self.settle(endpoint);
        }
        self.queues.end_dispatch(Arbiters::REPLIES, dispatch.work != 0, dispatch.is_stopped);
        dispatch.work
    }
}
