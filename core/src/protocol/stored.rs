//! Messages in the store, and how a receive gets one.

use zerocopy::IntoBytes;

use crate::{
    Buffer, Context, Error, Posted, Refused, Resource, Stored,
    data::Data,
    engine::{
        operation::{Phase, Roll},
        peer::State,
    },
    memory::Handle,
    store::{Content, Place, Record},
    transport::Transport,
};

impl<T: Transport> Context<T> {
    /// Receives a kept or claimed message into `buffer`, which ends its handle.
    pub fn fetch(&mut self, message: Stored, buffer: Buffer) -> Result<Posted, Refused> {
        self.post(self.kept(message), buffer, Self::start_fetch)
    }

    /// Ends a kept or claimed message without receiving it. A sender that still waits for that
    /// gets [`Error::Declined`].
    pub fn discard(&mut self, message: Stored) -> Result<(), Error> {
        self.kept(message).map(|record| self.decline(record))
    }

    /// Lends the data of a kept or claimed message, if it is here and within the `lent_bytes` limit.
    pub fn stored_data(&mut self, message: Stored) -> Result<&[u8], Error> {
        let (record, limit) = (self.kept(message)?, self.config.limits.lent_bytes);
        match self.store[record] {
            Record { len, .. } if len > limit => Err(Error::TooLong { limit }),
            Record { content: Content::Offer(_), .. } => {
                Err(Error::Invalid("the data is still with its sender (fetch it)"))
            }
            _ => Ok(self.store.assemble(record, self.scratch[1].as_mut_bytes())),
        }
    }

    pub(crate) fn kept(&self, message: Stored) -> Result<u32, Error> {
        let record = self.store.records.get(message.0).filter(|record| record.place == Place::Kept);
        record.map(|_| message.0.index()).ok_or(Error::Stale(Resource::Message))
    }

    /// Finds a place for a message that has arrived, whole or as an offer.
    pub(crate) fn file(&mut self, record: u32) {
        let Record { peer, label, .. } = self.store[record];
        if !self.peers[peer].receiving {
            self.decline(record);
        } else if label.active.is_some() {
            self.await_handler(record);
        } else if let Some(request) = self.find_receive(record) {
            self.deliver(record, request);
        } else {
            self.await_receive(record);
        }
    }

    #[inline(never)]
    pub(crate) fn start_fetch(&mut self, record: u32, data: Data) -> Handle {
        let (handle, _) = self.open_request(None, data);
        self.loosen(record);
        self.deliver(record, handle.index());
        handle
    }

    /// Gives a loose record's message to a receive.
    #[inline]
    fn deliver(&mut self, record: u32, request: u32) {
        let Record { peer, label, len, content, .. } = self.store[record];
        let source = self.endpoint(peer);
        let operation = &mut self.requests[request];
        operation.matched(source, label, len);
        match (content, self.peers[peer].state) {
            (Content::Offer(_), State::Ended(error)) => operation.error = Some(error),
            (Content::Offer(window), _) => return self.start_transfer(request, record, window),
            _ => self.store.read(record, |offset, part| operation.receive(offset, part)),
        }
        self.complete(request);
        self.answer(record, Ok(0));
    }

    /// Ties a receive to a message whose data is still to come. It answers the record when it ends.
    pub(crate) fn bind(&mut self, request: u32, record: u32, phase: Phase) {
        let Record { peer, label, len, .. } = self.store[record];
        let source = self.endpoint(peer);
        let operation = &mut self.requests[request];
        operation.matched(source, label, len);
        operation.begin(phase);
        operation.work.record = Some(record);
        operation.work.end = len.min(operation.data.len());
        operation.work.started = true;
        self.enroll(request, Roll::Tied);
    }
}
