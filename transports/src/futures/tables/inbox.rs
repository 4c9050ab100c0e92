//! Active messages that wait for a stream.
//!
//! Their data stays in the core's store, at the sender's expense. A peer with a full inbox is
//! paused, so that completions and other peers' messages pass.

use std::collections::VecDeque;

use arrayvec::ArrayVec;

use super::{Interest, Purpose, SlotId, Tables, spare_or_new};
use crate::{Active, Buffer, Context, Endpoint, Error, Message, Stored};

const CAPACITY: usize = 32;

type Header = ArrayVec<u8, { Active::MAX_HEADER_BYTES }>;

struct Kept {
    id: u16,
    header: Header,
    len: usize,
    stored: Stored,
}

/// An active message with all of its data.
#[derive(Debug)]
pub struct ActiveMessage {
    source: Endpoint,
    id: u16,
    header: Header,
    data: Buffer,
}

impl ActiveMessage {
    /// The sender, for [`AsyncWorker::peer`](crate::futures::AsyncWorker::peer).
    pub fn endpoint(&self) -> Endpoint {
        self.source
    }

    /// The id that the sender chose.
    pub fn id(&self) -> u16 {
        self.id
    }

    /// The header, which may be empty.
    pub fn header(&self) -> &[u8] {
        &self.header
    }

    /// The data.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// The buffer that holds the data, and nothing more.
    pub fn into_buffer(self) -> Buffer {
        self.data
    }
}

pub(super) struct Inbox {
    kept: VecDeque<Kept>,
    /// The fetch of the oldest. It belongs to no future, so dropping one loses nothing.
    fetch: Option<SlotId>,
    /// The peer is in `Tables::senders`.
    is_listed: bool,
}

impl Default for Inbox {
    fn default() -> Self {
        Self { kept: VecDeque::with_capacity(CAPACITY), fetch: None, is_listed: false }
    }
}

impl Inbox {
    pub fn has_messages(&self) -> bool {
        !self.kept.is_empty()
    }

    pub fn into_fetch(self) -> Option<SlotId> {
        self.fetch
    }
}

impl Tables {
    pub(super) fn keep_message(&mut self, cx: &mut Context, message: Message<'_>) {
        let (peer, id, len) = (message.endpoint(), message.id(), message.data_len());
        let header = message.header().iter().copied().collect();
        // Only an endpoint that is being closed refuses.
        let Ok(stored) = cx.keep(message) else { return };
        let inbox = &mut self.peers.entries.entry(peer).or_default().inbox;
        inbox.kept.push_back(Kept { id, header, len, stored });
        if inbox.kept.len() == CAPACITY {
            let _ = cx.pause(peer);
        }
        if !std::mem::replace(&mut inbox.is_listed, true) {
            if self.senders.len() == self.senders.capacity() {
                self.senders.retain(|peer| self.peers.entries.contains_key(peer));
            }
            self.senders.push_back(peer);
        }
        self.notify_message(peer);
    }

    pub(super) fn notify_message(&mut self, peer: Endpoint) {
        self.notify(|it| it == Interest::Peer(peer) || it == Interest::AnyMessage);
    }

    /// Takes a peer's oldest message, once its data is here. That goes to `spare` if it fits.
    pub fn next_message(
        &mut self,
        cx: &mut Context,
        peer: Endpoint,
        spare: &mut Buffer,
    ) -> Option<Result<ActiveMessage, Error>> {
        let inbox = &mut self.peers.entries.get_mut(&peer)?.inbox;
        let &Kept { len, stored, .. } = inbox.kept.front()?;
        let mut data = None;
        if inbox.fetch.is_none() {
            match spare_or_new(spare, len).map(|room| cx.fetch(stored, room)) {
                Ok(Ok(posted)) => {
                    inbox.fetch = Some(self.slots.insert(cx, posted, Purpose::Fetch(peer)));
                }
                // The message stays for another try.
                Ok(Err(refused)) => return Some(Err(refused.error)),
                Err(no_memory) => data = Some(cx.discard(stored).and(Err(no_memory))),
            }
        }
        let data = data.or_else(|| {
            self.slots.take(&mut inbox.fetch).map(|fetched| fetched.status.map(|()| fetched.buffer))
        })?;
        if inbox.kept.len() == CAPACITY {
            let _ = cx.resume(peer);
        }
        let Kept { id, header, .. } = inbox.kept.pop_front()?;
        Some(data.map(|data| ActiveMessage { source: peer, id, header, data }))
    }

    /// Like `next_message`, from each peer in turn.
    pub fn next_message_of_any(
        &mut self,
        cx: &mut Context,
        spare: &mut Buffer,
    ) -> Option<Result<ActiveMessage, Error>> {
        (0..self.senders.len()).find_map(|_| {
            let peer = self.senders.pop_front()?;
            let message = self.next_message(cx, peer, spare);
            if let Some(entry) = self.peers.entries.get_mut(&peer) {
                entry.inbox.is_listed = entry.inbox.has_messages();
                self.senders.extend(entry.inbox.is_listed.then_some(peer));
            }
            message
        })
    }

    /// Why a peer will send no further active message, once all of them have been taken.
    pub fn end_of_messages(&self, peer: Endpoint) -> Option<Error> {
        match self.peers.entries.get(&peer) {
            Some(entry) => entry.end.filter(|_| !entry.inbox.has_messages()),
            None => Some(Error::Closed),
        }
    }
}
