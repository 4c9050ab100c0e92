//! Takes frames and events from the transport, and hands each to its protocol.

#![allow(unsafe_code)]

use core::slice;

use super::{Context, Lane, RECORD_TOKEN, link::Role, operation::Phase, peer::Filling};
use crate::{
    Endpoint, Error, Handler,
    transport::{Arrival, Finish, Header, LinkEvent, LinkId, Token, Transport},
    wire::Frame,
};

/// Ends the current frame, even if the handler that it is lent to panics.
struct Borrowed<'a, T: Transport> {
    cx: &'a mut Context<T>,
    link: LinkId,
}

impl<T: Transport> Drop for Borrowed<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.cx.transport.consume(self.link);
    }
}

impl<T: Transport> Context<T> {
    #[inline(always)]
    pub(super) fn take_frame(
        &mut self,
        arrival: Arrival,
        holds: bool,
        handler: &mut (impl Handler<T> + ?Sized),
    ) {
        let Arrival { link, header, len, body } = arrival;
        self.trace_received(link, header, len);
        let Some(body) = body else { return self.take_bulk(link, header.rebuilt(), len) };
        // SAFETY: the body stays as it is until `consume`, which only the guard calls. No handler
        // can make progress, release the link, or move the transport.
        let body = unsafe { slice::from_raw_parts(body.as_ptr(), len) };
        let frame = Borrowed { cx: self, link };
        let cx = &mut *frame.cx;
        if let Role::Owned(endpoint) = cx.links[link.0].role
            && cx.take_plain_message(endpoint, header, body, holds, handler)
        {
            return;
        }
        cx.take_other(link, header.rebuilt(), body);
    }

    #[cold]
    #[inline(never)]
    fn take_other(&mut self, link: LinkId, header: Header, body: &[u8]) {
        let result = Frame::decode(header, body).and_then(|frame| match self.links[link.0].role {
            Role::Owned(endpoint) if self.peers[endpoint.0.index()].is_open() => {
                self.on_frame(endpoint, frame, body)
            }
            Role::Owned(endpoint) => self.on_wireup_frame(endpoint.0.index(), frame, body),
            Role::Stranger(listener) => self.on_first_frame(link, listener, frame, body),
            Role::Rejecting(_) | Role::Closed => Ok(()),
        });
        if let Err(error) = result {
            self.link_down(link, error);
        }
    }

    fn on_frame(&mut self, endpoint: Endpoint, frame: Frame, body: &[u8]) -> Result<(), Error> {
        let peer = endpoint.0.index();
        match frame {
            Frame::Message { label, ticket } => self
                .on_begin(peer, label, body.len() as u64, ticket)
                .and_then(|()| self.on_more(peer, body)),
            Frame::Begin { label, len, ticket } => self.on_begin(peer, label, len, ticket),
            Frame::More => self.on_more(peer, body),
            Frame::Abandon => self.on_abandon(peer),
            Frame::Offer { label, len, ticket, window } => {
                self.on_offer(peer, label, len, ticket, window)
            }
            Frame::Pull { ticket, reply_to, len, in_pieces } => {
                self.on_pull(peer, ticket, reply_to, len, in_pieces)
            }
            Frame::Help { ticket, offset, len, window } => {
                self.on_help(peer, ticket, offset, len, window)
            }
            Frame::Data { ticket } => self.on_data(peer, ticket, body),
            Frame::Done { ticket, outcome } => self.on_done(peer, ticket, outcome),
            Frame::Grant(total) => self.on_grant(peer, total),
            Frame::Starved(seen) => self.on_starved(peer, seen),
            Frame::Probe(serial) => self.on_probe(peer, serial),
            Frame::Probed(serial, fault) => self.on_probed(peer, serial, fault),
            Frame::Put { spot, epoch } => self.on_put(peer, spot, epoch, body),
            Frame::Notice(label) => self.on_notice(peer, label),
            Frame::Get { ticket, spot, len, in_pieces } => {
                self.on_get(peer, ticket, spot, len, in_pieces)
            }
            Frame::Atomic { ticket, spot, update, epoch } => {
                self.on_atomic(peer, ticket, spot, update, epoch)
            }
            Frame::Attach { slot, region } => self.on_attach(peer, slot, region),
            Frame::Attached { slot, grant } => self.on_attached(peer, slot, grant),
            Frame::Recall { slot } => self.on_recall(peer, slot),
            Frame::Detached { slot } => self.on_detached(peer, slot),
            Frame::Close => Err(Error::Closed),
            Frame::Hello { .. } | Frame::Reject(_) | Frame::Welcome { .. } | Frame::Ready(_) => {
                Err(Error::Protocol("a greeting came after wireup"))
            }
        }
    }

    /// Names the destination of a body that has not arrived whole.
    #[cold]
    #[inline(never)]
    fn take_bulk(&mut self, link: LinkId, header: Header, len: usize) {
        let peer = self.owner(link).filter(|&peer| self.peers[peer].is_open());
        let destination = match (peer, Frame::decode(header, &[])) {
            (Some(peer), Ok(Frame::Data { ticket })) => {
                self.data_destination(peer, ticket, len).map(Some)
            }
            (Some(peer), Ok(Frame::Put { spot, epoch })) => {
                Ok(self.put_destination(peer, spot, epoch, len))
            }
            (Some(peer), Ok(Frame::More)) if self.peers[peer].sizes.link.splits => {
                return self.transport.split(link);
            }
            _ => Err(Error::Protocol("a frame is too long for its kind")),
        };
        let (Some(peer), Ok(Some((filling, range)))) = (peer, destination) else {
            self.transport.consume(link);
            return destination.err().into_iter().for_each(|error| self.link_down(link, error));
        };
        self.peers[peer].filling = Some(filling);
        // SAFETY: the request expects this data, or the region is held, until `filled` or until the
        // link is closed.
        if unsafe { self.transport.receive_into(link, range) } == Finish::Now {
            self.filled(peer);
        }
    }

    fn filled(&mut self, peer: u32) {
        match self.peers[peer].filling.take() {
            Some(Filling::Request { request, len }) => self.data_arrived(request, len),
            Some(Filling::Region(region)) => self.let_go(region),
            None => {}
        }
    }

    #[inline(never)]
    pub(super) fn take_event(&mut self, event: LinkEvent) {
        match event {
            LinkEvent::Incoming { listener } => self.on_incoming(listener),
            LinkEvent::Down(link, error) => self.link_down(link, error),
            LinkEvent::Up(link) => {
                if let Some(peer) = self.owner(link) {
                    self.on_link_up(peer);
                }
            }
            LinkEvent::Writable(link) => match self.owner(link) {
                Some(peer) => self.unblock_link(peer),
                None => self.send_rejection(link),
            },
            LinkEvent::Filled(link) => {
                self.owner(link).into_iter().for_each(|peer| self.filled(peer))
            }
            LinkEvent::Finished { link, token, fetched } if self.owner(link).is_some() => {
                self.finished(token, fetched)
            }
            LinkEvent::Finished { .. } => {}
        }
    }

    fn finished(&mut self, Token(token): Token, fetched: u64) {
        if token & RECORD_TOKEN != 0 {
            return self.range_sent(token & !RECORD_TOKEN);
        }
        let operation = &mut self.requests[token];
        let peer = operation.peer();
        match operation.work.phase {
            Phase::Atomic { fetch: true, .. } => operation.fetched = fetched,
            Phase::Notify => self.schedule(peer, Lane::Sends),
            Phase::Copy => self.schedule(peer, Lane::Copies),
            _ => {}
        }
        self.end_part(token);
    }
}
