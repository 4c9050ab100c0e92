//! Calls the handler, with messages, completions and events. Each call may panic, so what has to
//! follow it is done by a guard.

use core::mem;

use zerocopy::IntoBytes;

use super::{Context, Handler};
use crate::{
    protocol::active::Origin,
    state::{
        EndpointId, RecordId,
        endpoint::{PendingEvents, State},
    },
    transport::Transport,
    types::{ConnectRequest, Endpoint, Error, Event, EventKind, Message, MessageHeader, Verdict},
    wire::Credit,
};

/// The most completions in one go.
pub(super) const MAX_COMPLETIONS: usize = 64;
/// The most events and held messages in a pass.
const MAX_EVENTS: usize = 64;

/// Ends the active message that the handler has seen, unless it was kept.
struct CurrentMessage<'a, T: Transport>(&'a mut Context<T>);

impl<T: Transport> Drop for CurrentMessage<'_, T> {
    #[inline]
    fn drop(&mut self) {
        let cx = &mut *self.0;
        // The handler may have released the endpoint, and with it the record.
        match cx.active.end() {
            Origin::Frame(source, cost) if cx.endpoints.get(source).is_ok() => {
                cx.return_credit(source.index(), cost)
            }
            Origin::Store(stored) if cx.store.get(stored).is_some() => {
                cx.discard_record(stored.index())
            }
            _ => {}
        }
    }
}

/// Puts back the room in which a held message was put together.
struct Room<'a, T: Transport>(&'a mut Context<T>, &'static mut [u64]);

impl<T: Transport> Drop for Room<'_, T> {
    fn drop(&mut self) {
        *self.0.active.handler_room() = mem::take(&mut self.1);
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
        source: Endpoint,
        message: MessageHeader,
        body: &[u8],
        handler: &mut (impl Handler<T> + ?Sized),
    ) {
        self.counters.traffic_mut(source.index()).count_received(1, body.len() as u64);
        self.active.begin(Origin::Frame(source, Credit::of(body.len())));
        CurrentMessage(self).0.call_with_message(source, message, Some(body), body.len(), handler);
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
        let room = mem::take(self.active.handler_room());
        let Room(cx, room) = &mut Room(self, room);
        let (source, stored) = (cx.endpoints[endpoint].handle(), cx.store[record]);
        let data =
            (!stored.is_rendezvous()).then(|| cx.store.assemble(record, room.as_mut_bytes()));
        cx.active.begin(Origin::Store(cx.store.handle(record)));
        CurrentMessage(cx).0.call_with_message(
            source,
            stored.message(),
            data,
            stored.len(),
            handler,
        );
    }

    fn ask_for_verdict(&mut self, endpoint: Endpoint, handler: &mut (impl Handler<T> + ?Sized)) {
        let wireup = &self.protocols[endpoint.index() as usize].wireup;
        let peer = self.endpoints[endpoint.index()].peer_id();
        let (Some(listener), Some(peer)) = (wireup.listener(), peer) else { return };
        let request = ConnectRequest { endpoint, listener, peer, private_data: wireup.peer_data() };
        let mut pending = PendingVerdict { cx: self, endpoint, verdict: Verdict::Reject };
        pending.verdict = handler.on_request(pending.cx, &request);
    }
}
