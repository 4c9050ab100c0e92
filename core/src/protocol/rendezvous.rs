//! Messages whose data waits with the sender until a receive wants it.
//!
//! The sender offers. The receiver either copies the data itself and says `Done` (see `copy`), or
//! pulls it through the link in `Data` frames.

use core::ptr::NonNull;

use crate::{
    Context, Error,
    credit::Credit,
    engine::{
        Flow, Lane, Step,
        operation::{Expects, Phase},
        peer::Filling,
    },
    store::Content,
    transport::{Transport, Window},
    wire::{Frame, Label, Ticket},
};

pub(super) const UNEXPECTED: Error = Error::Protocol("a frame names no request that expects it");
pub(super) const OVERLONG: Error = Error::Protocol("a transfer is longer than its request");

/// The sender.
impl<T: Transport> Context<T> {
    pub(crate) fn send_offer(&mut self, request: u32) -> Step {
        let operation = &self.requests[request];
        let (peer, label, len) = (operation.peer(), operation.work.label, operation.len);
        let window = (len >= self.peers[peer].sizes.link.expose_from)
            .then(|| self.expose(request, 0, len, false))
            .flatten();
        self.send_frame(
            peer,
            Frame::Offer { label, len: len as u64, ticket: self.ticket(request), window },
            true,
        )?;
        self.peers[peer].count_sent(Credit::HEADER, len);
        let operation = &mut self.requests[request];
        operation.expect(Expects::Fetch);
        operation.work.started = true;
        Ok(Flow::Done)
    }

    pub(crate) fn on_pull(
        &mut self,
        peer: u32,
        ticket: Ticket,
        reply_to: Ticket,
        len: u64,
        in_pieces: bool,
    ) -> Result<(), Error> {
        let (request, Expects::Fetch) = self.redeem(peer, ticket) else { return Err(UNEXPECTED) };
        if len == 0 || len > self.requests[request].len as u64 {
            return Err(OVERLONG);
        }
        self.stop_assisting(request);
        // The part that was the answer goes on as the steps of the stream.
        let work = &mut self.requests[request].work;
        (work.phase, work.expects) = (Phase::Stream, Expects::Nothing);
        (work.done, work.end) = (0, len as usize);
        (work.reply_to, work.in_pieces) = (reply_to, in_pieces);
        self.enqueue(request, Lane::Streams);
        self.schedule(peer, Lane::Streams);
        Ok(())
    }

    pub(crate) fn step_stream(&mut self, request: u32) -> Step {
        let work = &self.requests[request].work;
        self.send_part(request, Frame::Data { ticket: work.reply_to }.header(), work.in_pieces)?;
        Ok(self.requests[request].work.flow())
    }

    /// The end of a synchronous send, an offer, a get or a fetching atomic.
    pub(crate) fn on_done(
        &mut self,
        peer: u32,
        ticket: Ticket,
        outcome: Result<u64, Error>,
    ) -> Result<(), Error> {
        let (request, expects) = self.redeem(peer, ticket);
        match expects {
            Expects::Match => {}
            Expects::Fetch => self.stop_assisting(request),
            Expects::Word => self.requests[request].fetched = outcome.unwrap_or(0),
            Expects::Data
                if outcome.is_err() || self.requests[request].work.flow() == Flow::Done =>
            {
                self.requests[request].error = None
            }
            Expects::Data | Expects::Nothing => return Err(UNEXPECTED),
        }
        self.answered(request, outcome.map(drop));
        Ok(())
    }
}

/// The receiver.
impl<T: Transport> Context<T> {
    pub(crate) fn on_offer(
        &mut self,
        peer: u32,
        label: Label,
        len: u64,
        ticket: Ticket,
        window: Option<Window>,
    ) -> Result<(), Error> {
        let len = self.count_arrival(peer, len)?;
        self.admit_message(peer, label, len, Some(ticket), Content::Offer(window))
            .map(|record| self.file(record))
    }

    pub(crate) fn start_transfer(&mut self, request: u32, record: u32, window: Option<Window>) {
        self.bind(request, record, Phase::Pull);
        let operation = &self.requests[request];
        let reads_any_range = self.peers[operation.peer()].sizes.link.read_alignment == 1;
        match window {
            _ if operation.work.end == 0 => self.end_part(request),
            Some(window) if reads_any_range && operation.data.is_contiguous() => {
                self.start_copy(request, window)
            }
            _ => {
                self.attempt(request, Lane::Streams);
                self.transport.push();
            }
        }
    }

    pub(crate) fn step_pull(&mut self, request: u32) -> Step {
        let operation = &self.requests[request];
        let (Some(record), len) = (operation.work.record, operation.len.min(operation.data.len()))
        else {
            return Ok(Flow::Done);
        };
        let (ticket, in_pieces) =
            (self.store[record].ticket.unwrap_or_default(), !operation.data.is_contiguous());
        self.send_frame(
            operation.peer(),
            Frame::Pull { ticket, reply_to: self.ticket(request), len: len as u64, in_pieces },
            true,
        )?;
        let operation = &mut self.requests[request];
        operation.expect(Expects::Data);
        (operation.work.done, operation.work.end, operation.work.record) = (0, len, None);
        self.free_record(record);
        Ok(Flow::Done)
    }

    /// The receive or get that the next `len` bytes are for.
    fn expecting(&self, peer: u32, ticket: Ticket, len: usize) -> Result<u32, Error> {
        let (request, Expects::Data) = self.redeem(peer, ticket) else { return Err(UNEXPECTED) };
        let work = &self.requests[request].work;
        if len <= work.end - work.done { Ok(request) } else { Err(OVERLONG) }
    }

    pub(crate) fn on_data(&mut self, peer: u32, ticket: Ticket, body: &[u8]) -> Result<(), Error> {
        let request = self.expecting(peer, ticket, body.len())?;
        let operation = &mut self.requests[request];
        operation.receive(operation.work.done, body);
        self.data_arrived(request, body.len());
        Ok(())
    }

    pub(crate) fn data_destination(
        &self,
        peer: u32,
        ticket: Ticket,
        len: usize,
    ) -> Result<(Filling, NonNull<[u8]>), Error> {
        let request = self.expecting(peer, ticket, len)?;
        let operation = &self.requests[request];
        let range = operation
            .data
            .writable(operation.work.done, len)
            .ok_or(Error::Protocol("data came in too large a piece"))?;
        Ok((Filling::Request { request, len }, range))
    }

    pub(crate) fn data_arrived(&mut self, request: u32, len: usize) {
        let work = &mut self.requests[request].work;
        work.done += len;
        if work.flow() == Flow::Done {
            self.answered(request, Ok(()));
        }
    }
}
