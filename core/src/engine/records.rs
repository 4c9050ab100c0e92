//! A record's way through the store: charged, queued, answered, freed.

use super::{Context, Flow, Step};
use crate::{
    Error,
    callbacks::Pollers,
    credit::Credit,
    store::{Content, Place, Record},
    transport::Transport,
    wire::{Frame, Label, Ticket},
};

impl<T: Transport> Context<T> {
    /// Takes a record for a message, at the peer's expense.
    #[inline]
    pub(crate) fn admit_message(
        &mut self,
        peer: u32,
        label: Label,
        len: usize,
        ticket: Option<Ticket>,
        content: Content,
    ) -> Result<u32, Error> {
        let cost = if let Content::Offer(_) = content { Credit::HEADER } else { Credit::of(len) };
        if !self.peers[peer].ledger.hold(cost) {
            return Err(Error::Protocol("it sent more than its credit"));
        }
        Ok(self.admit(Record {
            peer,
            place: Place::Loose,
            cost: Some(cost),
            label,
            len,
            done: 0,
            ticket,
            content,
        }))
    }

    /// Takes a record for the answer to a question, in one of the peer's reply slots.
    pub(crate) fn admit_question(&mut self, peer: u32, ticket: Ticket) -> Result<u32, Error> {
        let held = &mut self.peers[peer].ledger.replies_held;
        if *held as usize == self.config.limits.reply_slots {
            return Err(Error::Protocol("it asked more than its reply slots allow"));
        }
        *held += 1;
        Ok(self.admit(Record { peer, ticket: Some(ticket), ..Record::default() }))
    }

    #[inline(always)]
    fn admit(&mut self, record: Record) -> u32 {
        let (handle, entry) =
            self.store.records.take().expect("granted credit is backed by records");
        *entry = record;
        self.peers[record.peer].records.push(&mut self.store.records, handle.index());
        handle.index()
    }

    /// Takes a record out of whichever queue it is in.
    #[inline]
    pub(crate) fn loosen(&mut self, record: u32) {
        let peer = self.store[record].peer;
        match core::mem::take(&mut self.store[record].place) {
            Place::Loose | Place::Kept => {}
            Place::Unexpected => self.store.unexpected.remove(record),
            Place::Inbox => self.peers[peer].inbox.remove(&mut self.store.records, record),
            Place::Replies => {
                self.stopped -= Pollers::REPLIES;
                self.replies.remove(&mut self.store.records, peer, record)
            }
        }
    }

    /// Frees a record that is in no queue, and returns its cost to the peer.
    #[inline]
    pub(crate) fn free_record(&mut self, record: u32) {
        let Record { peer, cost, .. } = self.store[record];
        if let Content::Range { region, .. } = self.store[record].content {
            self.let_go(region);
        }
        self.store.replace(record, Content::Nothing);
        let state = &mut self.peers[peer];
        state.records.remove(&mut self.store.records, record);
        self.store.records.free(record);
        match cost {
            Some(cost) => {
                state.ledger.held = state.ledger.held.minus(cost);
                self.return_credit(peer, cost);
            }
            None => state.ledger.replies_held -= 1,
        }
    }

    /// Ends a loose record, and tells the peer how if it waits to hear.
    #[inline]
    pub(crate) fn answer(&mut self, record: u32, outcome: Result<u64, Error>) {
        let Record { peer, ticket, .. } = self.store[record];
        if ticket.is_none() || !self.peers[peer].is_open() {
            return self.free_record(record);
        }
        self.store.replace(record, Content::Outcome(outcome));
        self.reply(record);
    }

    /// Ends a message that nobody will receive.
    pub(crate) fn decline(&mut self, record: u32) {
        self.loosen(record);
        self.answer(record, Err(Error::Declined));
    }

    /// Sends a loose record's reply now, so that the peer need not wait for our next pass, or queues it.
    pub(crate) fn reply(&mut self, record: u32) {
        let peer = self.store[record].peer;
        let step = self.step_reply(record);
        self.transport.push();
        if step == Ok(Flow::Done) {
            return self.free_record(record);
        }
        self.store[record].place = Place::Replies;
        self.replies.push(&mut self.store.records, peer, record);
        self.schedule_replies(peer);
    }

    pub(super) fn step_reply(&mut self, record: u32) -> Step {
        let Record { peer, ticket, content, .. } = self.store[record];
        let ticket = ticket.unwrap_or_default();
        match content {
            Content::Outcome(outcome) => {
                self.send_frame(peer, Frame::Done { ticket, outcome }, true)?
            }
            _ => return self.step_range(record, ticket),
        }
        Ok(Flow::Done)
    }
}
