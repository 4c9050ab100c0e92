//! Messages that cannot be delivered straight from their frame. Each takes a record in the store,
//! and goes to its receive, to the handler's queue or to the unexpected queue.

use super::Context;
use crate::protocol::admission::{Announcement, DataPath, admit};
use crate::protocol::eager::Incoming;
use crate::protocol::{RequestState, rendezvous, tag};
use crate::state::{
    Content, Data, Delivery, EndpointId, RecordId, RequestId, RequestList, SendQueue, Senders,
    State,
};
use crate::transport::Transport;
use crate::types::{Error, Handle, Match, MessageHeader, Window};

/// Arrivals.
impl<T: Transport> Context<T> {
    /// Stores a whole tagged message that no receive has matched.
    #[inline]
    pub(super) fn store_unexpected(
        &mut self,
        endpoint: EndpointId,
        message: MessageHeader,
        body: &[u8],
    ) -> Result<(), Error> {
        let (len, data) = (body.len() as u64, DataPath::Eager);
        let announcement = Announcement { message, len, reply_to: None, data };
        let record =
            admit(&mut self.endpoints[endpoint], &mut self.store, &self.config, announcement)?;
        self.store.append(record, body);
        self.store.push_unexpected(record);
        Ok(())
    }

    /// Takes the first frame of a message, and its data if that came `whole` with it.
    pub(super) fn on_message(
        &mut self,
        endpoint: EndpointId,
        announcement: Announcement,
        whole: Option<&[u8]>,
    ) -> Result<(), Error> {
        let record =
            admit(&mut self.endpoints[endpoint], &mut self.store, &self.config, announcement)?;
        if let DataPath::Rendezvous(_) = announcement.data {
            self.match_or_store(record);
            return Ok(());
        }
        let entry = &self.endpoints[endpoint];
        let receive = tag::take_receive(&mut self.receives, entry, announcement.message);
        if let Some(receive) = receive {
            self.store.set_content(record, Content::Nothing);
            self.begin_receive(receive, record);
            self.states[receive] = RequestState::EagerReceive(record);
        }
        let incoming = Incoming { record, receive };
        match whole {
            Some(body) => {
                incoming.append(&mut self.store, &mut self.requests, body);
                self.end_eager(incoming);
            }
            None => {
                let assembly = &mut self.protocols[endpoint].assembly;
                assembly.begin(&mut self.endpoints[endpoint], incoming);
            }
        }
        Ok(())
    }

    pub(super) fn on_fragment(&mut self, endpoint: EndpointId, body: &[u8]) -> Result<(), Error> {
        let (entry, assembly) =
            (&mut self.endpoints[endpoint], &mut self.protocols[endpoint].assembly);
        if let Some(whole) =
            assembly.on_fragment(entry, &mut self.store, &mut self.requests, body)?
        {
            self.end_eager(whole);
        }
        Ok(())
    }

    pub(super) fn on_abort_fragments(&mut self, endpoint: EndpointId) -> Result<(), Error> {
        let (entry, assembly) =
            (&mut self.endpoints[endpoint], &mut self.protocols[endpoint].assembly);
        match assembly.on_abort(entry, &mut self.store, &mut self.requests)? {
            Incoming { receive: Some(receive), .. } => self.release_request(receive),
            Incoming { record, .. } => self.free_record(record),
        }
        Ok(())
    }

    fn end_eager(&mut self, Incoming { record, receive }: Incoming) {
        match receive {
            Some(receive) => self.release_request(receive),
            None => self.match_or_store(record),
        }
    }

    /// Gives a whole message or a rendezvous request to the receive that matches it. Without one it
    /// waits in the store: for the handler if it is active, and as unexpected if it is tagged.
    fn match_or_store(&mut self, record: RecordId) {
        let (message, entry) =
            (self.store[record].message, &mut self.endpoints[self.store[record].endpoint]);
        if !entry.is_receiving() {
            self.decline(record);
        } else if message.active.is_some() {
            self.store.push_held(record, entry);
        } else if let Some(receive) = tag::take_receive(&mut self.receives, entry, message) {
            self.receive_stored(receive, record);
        } else {
            self.store.push_unexpected(record);
        }
    }
}

/// Receives.
impl<T: Transport> Context<T> {
    /// Posts a receive, for which a request was reserved and no message is waiting.
    #[inline]
    pub(crate) fn post_receive(&mut self, wanted: Match, data: Data, delivery: Delivery) -> Handle {
        let handle = self.requests.open(wanted.source, data, delivery);
        self.receives.post(handle.index(), tag::pattern(wanted));
        handle
    }

    /// Receives a message that is in the store, for which a request was reserved.
    pub(crate) fn start_fetch(
        &mut self,
        record: RecordId,
        data: Data,
        delivery: Delivery,
    ) -> Handle {
        let (handle, endpoint) =
            (self.requests.open(None, data, delivery), self.store[record].endpoint);
        self.store.take(record, &mut self.endpoints[endpoint]);
        let has_reply = self.store[record].reply_to.is_some();
        self.receive_stored(handle.index(), record);
        if has_reply || self.endpoints[endpoint].next_control().is_some() {
            self.settle(endpoint);
        }
        handle
    }

    /// Gives a receive the message in `record`, which waits in no queue. Stored data is copied now,
    /// and a rendezvous request is taken up.
    fn receive_stored(&mut self, receive: RequestId, record: RecordId) {
        let (stored, request) = (&self.store[record], &mut self.requests[receive]);
        let entry = &self.endpoints[stored.endpoint];
        request.matched(entry.handle(), stored.message, stored.len);
        match (stored.content, entry.state()) {
            (Content::Rendezvous(_), State::Ended(error)) => request.note(Err(error)),
            (Content::Rendezvous(window), _) => {
                return self.start_rendezvous(receive, record, window);
            }
            _ => self.store.read(record, |offset, part| request.receive(offset, part)),
        }
        self.complete(receive);
        self.end_message(record, Ok(0));
    }

    /// Makes a receive active, for a message whose data is still to come.
    fn begin_receive(&mut self, receive: RequestId, record: RecordId) {
        let stored = &self.store[record];
        let request = self.requests.activate(receive, stored.len);
        request.matched(self.endpoints[stored.endpoint].handle(), stored.message, stored.len);
        self.requests.link(receive, RequestList::Other);
    }

    /// Begins to get the data of a rendezvous. `window` is where the sender has exposed it, if it
    /// has.
    fn start_rendezvous(&mut self, receive: RequestId, record: RecordId, window: Option<Window>) {
        self.begin_receive(receive, record);
        let (endpoint, sender) = (self.store[record].endpoint, self.store[record].reply_to);
        let is_stream = self.queues.first(endpoint, SendQueue::Copies).is_some();
        let (mut connection, parts) = self.split(endpoint, Senders::CONTROL);
        let (link, request) =
            (&connection.endpoint.thresholds().link, &mut parts.requests[receive]);
        let receiver =
            rendezvous::Receiver::new(link, request, record, sender.unwrap_or_default(), window);
        let (queue, is_empty) = (receiver.queue(), request.remaining().is_empty());
        if queue == SendQueue::Copies && !is_empty {
            let balance = &mut parts.protocols.copy_balance;
            receiver.share_copy(&mut connection, balance, request, is_stream);
        }
        self.states[receive] = RequestState::RendezvousReceive(receiver);
        if is_empty {
            self.release_request(receive);
        } else if queue == SendQueue::Copies {
            self.enqueue_and_wake(receive, queue);
        } else {
            self.step_or_enqueue(receive, queue);
            self.transport.push();
        }
    }
}
