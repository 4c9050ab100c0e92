//! Calls the handler, with messages, completions and events. Each call may panic, so what has to
//! follow it is done by a guard.

use core::mem::{self, ManuallyDrop};

use zerocopy::IntoBytes;

use super::{Context, Handler};
use crate::protocol::active::Origin;
use crate::state::{EndpointId, PendingEvents, RecordId, State};
use crate::transport::Transport;
use crate::types::{
    ConnectRequest, Endpoint, Error, Event, EventKind, LinkId, Message, MessageHeader, Stored,
    Verdict,
};
use crate::wire::Credit;

/// The most completions in one go.
pub(super) const MAX_COMPLETIONS: usize = 64;
/// The most events and held messages in a pass.
const MAX_EVENTS: usize = 64;

/// Ends the frame of an active message, and returns its credit unless it was kept.
struct FrameMessage<'a, T: Transport> {
    cx: &'a mut Context<T>,
    link: LinkId,
    source: Endpoint,
    len: usize,
}

impl<T: Transport> Drop for FrameMessage<'_, T> {
    fn drop(&mut self) {
        self.end();
    }
}

impl<T: Transport> FrameMessage<'_, T> {
    #[inline(always)]
    fn end(&mut self) {
        let cx = &mut *self.cx;
        cx.transport.consume(self.link);
        // The handler may have released the endpoint.
        if !cx.active.end()
            && let Ok(entry) = cx.endpoints.get_mut(self.source)
            && entry.return_credit(Credit::of(self.len))
        {
            cx.settle(self.source.index());
        }
    }
}

/// Puts back the room in which a held message was put together, and ends that unless it was kept.
struct HeldMessage<'a, T: Transport> {
    cx: &'a mut Context<T>,
    stored: Stored,
    room: &'static mut [u64],
}

impl<T: Transport> Drop for HeldMessage<'_, T> {
    fn drop(&mut self) {
        *self.cx.active.handler_room() = mem::take(&mut self.room);
        if !self.cx.active.end() && self.cx.store.get(self.stored).is_some() {
            self.cx.discard_record(self.stored.index());
        }
    }
}

/// Carries out the handler's verdict on a caller, which is to reject if the handler panics.
struct PendingVerdict<'a, T: Transport> {
    cx: &'a mut Context<T>,
    endpoint: Endpoint,
    verdict: Verdict,
}

impl<T: Transport> Drop for PendingVerdict<'_, T> {
    fn drop(&mut self) {
        if self.cx.endpoints.get(self.endpoint).is_ok() {
            self.cx.on_verdict(self.endpoint.index(), self.verdict);
        }
    }
}

impl<T: Transport> Context<T> {
    #[inline]
    pub(super) fn deliver_completions(
        &mut self,
        handler: &mut (impl Handler<T> + ?Sized),
    ) -> usize {
        let mut count = 0;
        while count < MAX_COMPLETIONS
            && let Some(completion) = self.requests.next_completion()
        {
            count += 1;
            handler.on_completion(self, completion);
        }
        count
    }

    /// Shows the handler an active message that is still in its frame.
    #[inline]
    pub(super) fn deliver_frame(
        &mut self,
        link: LinkId,
        source: Endpoint,
        message: MessageHeader,
        body: &[u8],
        handler: &mut (impl Handler<T> + ?Sized),
    ) {
        self.endpoints[source.index()].traffic_mut().count_received(1, body.len() as u64);
        self.active.begin(Origin::Frame);
        let frame = FrameMessage { cx: self, link, source, len: body.len() };
        frame.cx.call_with_message(source, message, Some(body), body.len(), handler);
        // The compiler never inlines a drop that unwinding needs too.
        ManuallyDrop::new(frame).end();
    }

    #[inline]
    fn call_with_message(
        &mut self,
        endpoint: Endpoint,
        envelope: MessageHeader,
        data: Option<&[u8]>,
        len: usize,
        handler: &mut (impl Handler<T> + ?Sized),
    ) {
        let words = envelope.words.map(u64::to_le);
        let header = &words.as_bytes()[..envelope.active.unwrap_or_default().1.into()];
        let (worker, user_data) =
            (self.config.worker_id(), self.endpoints[endpoint.index()].user_data());
        handler
            .on_message(self, Message { worker, endpoint, user_data, envelope, header, data, len });
    }

    /// Shows the handler events and held messages. Endpoints take turns.
    #[inline(never)]
    pub(super) fn deliver_events(&mut self, handler: &mut (impl Handler<T> + ?Sized)) -> usize {
        let mut count = 0;
        while count < MAX_EVENTS
            && let Some(endpoint) = self.endpoints.next_for_handler()
        {
            count += 1;
            let entry = &self.endpoints[endpoint];
            if let Some(event) = entry.next_event() {
                self.deliver_event(endpoint, event, handler);
            } else if let Some(record) = self.store.first_held(endpoint)
                && entry.has_deliverable_message()
            {
                self.deliver_held(endpoint, record, handler);
            }
        }
        count
    }

    fn deliver_event(
        &mut self,
        index: EndpointId,
        event: PendingEvents,
        handler: &mut (impl Handler<T> + ?Sized),
    ) {
        self.endpoints[index].clear_events(event);
        // Before the call, so that a panic strands nothing.
        self.endpoints.queue_for_handler(index);
        let entry = &self.endpoints[index];
        let (endpoint, user_data) = (entry.handle(), entry.user_data());
        let kind = match (event, entry.state()) {
            (PendingEvents::CONNECT_REQUEST, _) => return self.ask_for_verdict(endpoint, handler),
            (PendingEvents::CONNECTED, _) => EventKind::Connected,
            (PendingEvents::STALLED, _) => EventKind::Stalled,
            (PendingEvents::SILENT, _) => EventKind::Silent,
            (PendingEvents::RESPONSIVE, _) => EventKind::Responsive,
            (PendingEvents::DRAINING, _) => EventKind::Draining,
            (PendingEvents::ENDED, State::Ended(Error::Closed)) => EventKind::Closed,
            (PendingEvents::ENDED, State::Ended(error)) => EventKind::Failed(error),
            _ => EventKind::Writable,
        };
        handler.on_event(self, Event { endpoint, user_data, kind });
    }

    fn deliver_held(
        &mut self,
        endpoint: EndpointId,
        record: RecordId,
        handler: &mut (impl Handler<T> + ?Sized),
    ) {
        self.store.take(record, &mut self.endpoints[endpoint]);
        self.endpoints.queue_for_handler(endpoint);
        let (stored, room) = (self.store.handle(record), mem::take(self.active.handler_room()));
        let (source, held) = (self.endpoints[endpoint].handle(), self.store[record]);
        self.active.begin(Origin::Store(stored));
        let HeldMessage { cx, room, .. } = &mut HeldMessage { cx: self, stored, room };
        let data = (!held.is_rendezvous()).then(|| cx.store.assemble(record, room.as_mut_bytes()));
        cx.call_with_message(source, held.message, data, held.len, handler);
    }

    fn ask_for_verdict(&mut self, endpoint: Endpoint, handler: &mut (impl Handler<T> + ?Sized)) {
        let wireup = &self.protocols[endpoint.index()].wireup;
        let peer = self.endpoints[endpoint.index()].peer_id();
        let (Some(listener), Some(peer)) = (wireup.listener(), peer) else { return };
        let (private_data, origin) = (wireup.peer_data(), wireup.origin());
        let request = ConnectRequest { endpoint, listener, peer, private_data, origin };
        let mut pending = PendingVerdict { cx: self, endpoint, verdict: Verdict::Reject };
        pending.verdict = handler.on_request(pending.cx, &request);
    }
}
