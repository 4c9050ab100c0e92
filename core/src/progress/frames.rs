//! Takes frames from the transport, and hands each to its protocol.

#![allow(unsafe_code)]

use core::{ptr::NonNull, slice};

use super::{Context, Handler, delivery::MAX_COMPLETIONS};
use crate::protocol::admission::{Announcement, DataPath};
use crate::protocol::lanes::FIRST;
use crate::protocol::reply::{self, Filling};
use crate::protocol::rma::target;
use crate::protocol::send::Send;
use crate::protocol::{RequestState, credit, rendezvous, tag};
use crate::state::{
    Awaited, Content, EndpointId, RequestEntry, RequestId, Role, SendQueue, Senders,
};
use crate::transport::Transport;
use crate::types::{Arrival, Endpoint, Error, Finish, Header, LinkId, MessageHeader};
use crate::wire::{Credit, Frame, WireRequestId};

/// Frames that arrive whole.
impl<T: Transport> Context<T> {
    /// Ends a frame, and perhaps some that follow it. Returns the amount of work done.
    #[inline]
    pub(super) fn take_frame(
        &mut self,
        Arrival { link, header, len, body }: Arrival,
        holds: bool,
        handler: &mut (impl Handler<T> + ?Sized),
    ) -> usize {
        let source = self.links.role(link).endpoint();
        self.environment.trace_received(source, header, len);
        let Some(body) = body else {
            self.take_long_frame(link, header.rebuilt(), len);
            return 1;
        };
        // SAFETY: the body stays as it is until `consume`, after which it is not used. No handler can
        // make progress, release the link, or move the transport.
        let body = unsafe { slice::from_raw_parts(body.as_ptr(), len) };
        if let Some(source) = source {
            let entry = &self.endpoints[source.index()];
            if let Some(message) = MessageHeader::of_whole_tagged(header)
                && entry.takes_tagged_at_once()
            {
                let work = self.take_tagged(link, source, message, body);
                return work + if holds { 0 } else { self.deliver_completions(handler) };
            }
            if let Some(message) = MessageHeader::of_whole_active(header)
                && entry.takes_active_at_once()
                && len <= self.config.limits.lent_bytes
                && !holds
            {
                self.deliver_frame(link, source, message, body, handler);
                return 1;
            }
        }
        self.take_other_frame(link, header.rebuilt(), body);
        1
    }

    /// Takes a whole tagged message, and if that has a receive, a burst of those behind it.
    #[inline(always)]
    fn take_tagged(
        &mut self,
        link: LinkId,
        source: Endpoint,
        message: MessageHeader,
        body: &[u8],
    ) -> usize {
        if !tag::receive_whole(&mut self.receives, &mut self.requests, source, message, body) {
            self.take_unexpected(link, source.index(), message, body);
            return 1;
        }
        self.transport.consume(link);
        self.note_received(source.index(), Credit::of(body.len()), body.len() as u64);
        if self.receives.is_empty() {
            // What follows can wait in the link until the program has posted more.
            self.transport.receive_burst(link, 0, |_, _| false);
            return 1;
        }
        1 + self.take_burst(link, source)
    }

    /// Takes the whole tagged messages that are next on a link, for as long as they have receives.
    #[inline(never)]
    fn take_burst(&mut self, link: LinkId, source: Endpoint) -> usize {
        let (receives, requests) = (&mut self.receives, &mut self.requests);
        let (mut blocks, mut bytes) = (0, 0);
        let count = self.transport.receive_burst(link, MAX_COMPLETIONS - 1, |header, body| {
            let Some(message) = MessageHeader::of_whole_tagged(header) else { return false };
            let is_taken = tag::receive_whole(receives, requests, source, message, body);
            if is_taken {
                self.environment.trace_received(Some(source), header, body.len());
                blocks += Credit::of(body.len()).blocks;
                bytes += body.len() as u64;
            }
            is_taken
        });
        self.note_received(source.index(), Credit { messages: count as u32, blocks }, bytes);
        count
    }

    /// Counts messages that went from their frames to their receives, and gives back their credit.
    #[inline(always)]
    fn note_received(&mut self, endpoint: EndpointId, cost: Credit, bytes: u64) {
        self.endpoints[endpoint].traffic_mut().count_received(cost.messages, bytes);
        self.return_credit(endpoint, cost);
    }

    #[inline(never)]
    fn take_unexpected(
        &mut self,
        link: LinkId,
        endpoint: EndpointId,
        message: MessageHeader,
        body: &[u8],
    ) {
        let stored = self.store_unexpected(endpoint, message, body);
        self.transport.consume(link);
        if let Err(error) = stored {
            self.on_link_down(link, error);
        }
    }

    /// Gives back the credit of messages that were delivered from their frames.
    #[inline]
    pub(super) fn return_credit(&mut self, endpoint: EndpointId, cost: Credit) {
        if self.endpoints[endpoint].return_credit(cost) {
            self.settle(endpoint);
        }
    }

    #[inline(never)]
    fn take_other_frame(&mut self, link: LinkId, header: Header, body: &[u8]) {
        let result = Frame::decode(header, body).and_then(|frame| match self.links.role(link) {
            Role::Owned(endpoint) if self.endpoints[endpoint.index()].is_open() => {
                self.on_frame(endpoint, frame, body)
            }
            Role::Owned(endpoint) => self.on_wireup_frame(endpoint.index(), frame, body),
            Role::Lane(endpoint, lane) => self.on_lane_frame(endpoint, lane.into(), frame, body),
            Role::AwaitingHello(listener) => self.on_first_frame(link, listener, frame, body),
            Role::Rejecting(_) | Role::Closed => Ok(()),
        });
        self.transport.consume(link);
        self.end_frame(link, result);
    }

    fn end_frame(&mut self, link: LinkId, result: Result<(), Error>) {
        match (result, self.links.lane(link)) {
            (Err(error), _) => self.on_link_down(link, error),
            (Ok(()), Some((endpoint, _))) => {
                self.protocols[endpoint].heartbeats.note_frame();
                self.settle(endpoint);
            }
            (Ok(()), None) => {}
        }
    }

    /// Hands a frame of an open endpoint to its protocol.
    fn on_frame(&mut self, source: Endpoint, frame: Frame, body: &[u8]) -> Result<(), Error> {
        let endpoint = source.index();
        let eager =
            |message, len, reply_to| Announcement { message, len, reply_to, data: DataPath::Eager };
        match frame {
            Frame::Message { message, request } => {
                self.on_message(endpoint, eager(message, body.len() as u64, request), Some(body))
            }
            Frame::BeginFragments { message, len, request } => {
                self.on_message(endpoint, eager(message, len, request), None)
            }
            Frame::Fragment => self.on_fragment(endpoint, body),
            Frame::AbortFragments => self.on_abort_fragments(endpoint),
            Frame::RendezvousRequest { message, len, request, window } => {
                let (reply_to, data) = (Some(request), DataPath::Rendezvous(window));
                self.on_message(endpoint, Announcement { message, len, reply_to, data }, None)
            }
            Frame::PutNotification(message) => {
                if self.protocols[endpoint].flushes.has_peer_put_failed() {
                    self.return_credit(endpoint, Credit::HEADER);
                    return Ok(());
                }
                self.on_message(endpoint, eager(message, 0, None), Some(&[]))
            }
            Frame::ClearToSend { .. }
            | Frame::WriteRequest { .. }
            | Frame::Data { .. }
            | Frame::Done { .. } => self.on_reply(source, frame, body),
            Frame::Put { .. } | Frame::Get { .. } | Frame::Atomic { .. } => {
                self.on_rma(endpoint, frame, body)
            }
            Frame::Lane(_) => self.on_lane_frame(endpoint, FIRST, frame, body),
            _ => self.on_control(endpoint, frame),
        }
    }

    /// A frame that names one of our requests.
    fn on_reply(&mut self, source: Endpoint, frame: Frame, body: &[u8]) -> Result<(), Error> {
        match frame {
            Frame::ClearToSend { request, reply_to, len, short_frames } => {
                let (request, sender, entry) = self.rendezvous_sender(source, request)?;
                sender.on_clear_to_send(entry, reply_to, len, short_frames)?;
                self.stop_writing(request);
                self.enqueue_and_wake(request, SendQueue::RendezvousData);
            }
            Frame::WriteRequest { request, offset, len, window } => {
                let (request, sender, entry) = self.rendezvous_sender(source, request)?;
                if sender.on_write_request(entry, offset, len, window)? {
                    self.enqueue_and_wake(request, SendQueue::Copies);
                }
            }
            Frame::Data { request } => {
                let request =
                    reply::lookup_destination(&self.requests, source, request, body.len())?;
                let offset = self.requests[request].remaining().start;
                self.requests[request].receive(offset, body);
                self.on_data_arrived(request, body.len());
            }
            Frame::Done { request, outcome } => {
                let (request, awaited) =
                    reply::on_done(&mut self.requests, source, request, outcome)?;
                if awaited == Awaited::Receiver {
                    self.stop_writing(request);
                }
                self.release_request(request);
            }
            _ => {}
        }
        Ok(())
    }

    fn rendezvous_sender(
        &mut self,
        source: Endpoint,
        id: WireRequestId,
    ) -> Result<(RequestId, &mut rendezvous::Sender, &mut RequestEntry), Error> {
        let request = reply::lookup_request(&self.requests, source, id, Awaited::Receiver)?;
        let RequestState::Send(Send::Rendezvous(sender)) = &mut self.states[request] else {
            return Err(reply::UNEXPECTED);
        };
        Ok((request, sender, &mut self.requests[request]))
    }

    /// Drops the steps of a rendezvous sender whose receiver has no more use for its writes.
    fn stop_writing(&mut self, request: RequestId) {
        if self.dequeue(request) {
            self.release_request(request);
        }
    }

    fn on_data_arrived(&mut self, request: RequestId, len: usize) {
        if reply::note_data(&mut self.requests[request], len) {
            self.release_request(request);
        }
    }

    /// A put, a get or an atomic of which we are the target.
    fn on_rma(&mut self, endpoint: EndpointId, frame: Frame, body: &[u8]) -> Result<(), Error> {
        let (entry, flushes) =
            (&mut self.endpoints[endpoint], &mut self.protocols[endpoint].flushes);
        let (transport, regions) = (&mut self.transport, &mut self.regions);
        match frame {
            Frame::Put { address, epoch } => {
                if let Some((_, span)) =
                    target::admit_put(regions, flushes, address, epoch, body.len())
                {
                    span.write(body);
                }
            }
            Frame::Get { request, address, len, short_frames } => {
                let record = self.store.add_reply(entry, request)?;
                let reply = target::admit_get(regions, address, len, short_frames);
                self.reply(record, reply);
            }
            Frame::Atomic { request: Some(request), address, atomic, .. } => {
                let record = self.store.add_reply(entry, request)?;
                let outcome = target::apply_atomic(transport, regions, address, atomic);
                self.reply(record, Content::Done(outcome));
            }
            Frame::Atomic { request: None, address, atomic, epoch } => {
                if let Err(error) = target::apply_atomic(transport, regions, address, atomic) {
                    flushes.note_peer_error(error, epoch);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn on_control(&mut self, endpoint: EndpointId, frame: Frame) -> Result<(), Error> {
        let (mut connection, parts) = self.split(endpoint, Senders::CONTROL);
        let (flushes, attachments) =
            (&mut parts.protocols.flushes, &mut parts.protocols.attachments);
        let exports = &mut parts.exports[connection.endpoint.link().index()];
        match frame {
            Frame::Grant(total) => credit::on_grant(connection.endpoint, total),
            Frame::CreditRequest(seen) => {
                credit::on_request(&mut connection, parts.store, parts.config.grows, seen);
                // The peer waits, so no grant may stay behind for a frame to leave with.
                self.settle(endpoint);
                self.transport.push();
            }
            Frame::FlushRequest(serial) => flushes.on_request(connection.endpoint, serial),
            Frame::FlushAck(serial, error) => flushes.on_ack(connection.endpoint, serial, error)?,
            Frame::Attach { slot, region } => {
                exports.on_attach(connection.endpoint, slot, region)?
            }
            Frame::Attached { slot, grant } => {
                attachments.on_attached(&mut connection, slot, grant)?
            }
            Frame::DetachRequest { slot } => {
                attachments.on_detach_request(connection.endpoint, slot)?
            }
            Frame::Detached { slot } => exports.on_detached(parts.regions, slot)?,
            Frame::Heartbeat { period_ns } => self.on_heartbeat(endpoint, period_ns),
            Frame::Drain => self.on_drain(endpoint),
            Frame::Drained => self.on_drained(endpoint),
            Frame::Close => return Err(Error::Closed),
            _ => return Err(Error::Protocol("a greeting came after wireup")),
        }
        Ok(())
    }
}

/// Frames whose body the transport puts in place.
impl<T: Transport> Context<T> {
    #[inline(never)]
    fn take_long_frame(&mut self, link: LinkId, header: Header, len: usize) {
        const TOO_LONG: Error = Error::Protocol("a frame is too long for its kind");
        let frame = Frame::decode(header, &[]);
        if let (Ok(Frame::Lane(frame)), Some(lane)) = (frame, self.links.lane(link)) {
            let result = self.take_long_piece(link, lane, frame, len);
            return self.end_frame(link, result);
        }
        let source =
            self.links.role(link).endpoint().filter(|it| self.endpoints[it.index()].is_open());
        let (Some(source), Ok(frame)) = (source, frame) else {
            self.transport.consume(link);
            return self.on_link_down(link, TOO_LONG);
        };
        let endpoint = source.index();
        let destination = match frame {
            Frame::Fragment if self.endpoints[endpoint].thresholds().link.splits => {
                return self.transport.split(link);
            }
            Frame::Data { request } => self.data_destination(source, request, len).map(Some),
            Frame::Put { address, epoch } => {
                let flushes = &mut self.protocols[endpoint].flushes;
                let admitted = target::admit_put(&self.regions, flushes, address, epoch, len);
                Ok(admitted.map(|(region, span)| {
                    self.regions.pin(region);
                    (Filling::Region(region), span.raw())
                }))
            }
            _ => Err(TOO_LONG),
        };
        if let Ok(Some((filling, range))) = destination {
            self.protocols[endpoint].filling = Some(filling);
            // SAFETY: the request awaits this data, or the region is pinned, until `on_filled` or
            // until the link is closed.
            if unsafe { self.transport.receive_into(link, range) } == Finish::Now {
                self.on_filled(endpoint);
            }
        } else {
            self.transport.consume(link);
        }
        self.end_frame(link, destination.map(drop));
    }

    fn data_destination(
        &self,
        source: Endpoint,
        id: WireRequestId,
        len: usize,
    ) -> Result<(Filling, NonNull<[u8]>), Error> {
        let request = reply::lookup_destination(&self.requests, source, id, len)?;
        Ok((Filling::Request { request, len }, reply::destination(&self.requests[request], len)?))
    }

    pub(super) fn on_filled(&mut self, endpoint: EndpointId) {
        match self.protocols[endpoint].filling.take() {
            Some(Filling::Request { request, len }) => self.on_data_arrived(request, len),
            Some(Filling::Region(region)) => self.regions.unpin(region),
            None => self.on_lane_filled(endpoint, FIRST),
        }
    }
}
