//! Active messages: the one that the handler is looking at, and how it keeps one.

use zerocopy::IntoBytes;

use crate::memory::{Arena, footprint};
use crate::state::{Content, EndpointEntry, RecordId, Store};
use crate::types::{Error, Limits, Message, Resource, Stored};

/// Where the message that a handler is looking at lies.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    Frame,
    Store(Stored),
    /// Nowhere: the handler has kept it.
    Kept,
}

pub(crate) struct ActiveMessages {
    current: Option<Origin>,
    /// Where a stored message is put together: for a handler, and for `stored_data`.
    handler_room: &'static mut [u64],
    program_room: &'static mut [u64],
}

impl ActiveMessages {
    pub const fn bytes(limits: &Limits) -> usize {
        2 * footprint::<u64>(limits.lent_bytes.div_ceil(8))
    }

    pub fn new(arena: &mut Arena, limits: &Limits) -> Self {
        let mut room = || arena.take(limits.lent_bytes.div_ceil(8), || 0);
        Self { current: None, handler_room: room(), program_room: room() }
    }

    pub fn begin(&mut self, origin: Origin) {
        self.current = Some(origin);
    }

    /// Ends the message that the handler has returned from, and says whether it was kept.
    pub fn end(&mut self) -> bool {
        matches!(self.current.take(), Some(Origin::Kept))
    }

    /// Whether a handler is looking at a message, so that a frame may be in use.
    pub fn is_in_handler(&self) -> bool {
        self.current.is_some()
    }

    /// Leaves the current message in the store for the program, at its sender's expense.
    pub fn keep(
        &mut self,
        endpoint: &mut EndpointEntry,
        store: &mut Store,
        message: Message<'_>,
    ) -> Result<Stored, Error> {
        if endpoint.is_closing() {
            return Err(Error::Closed);
        }
        let record = match (self.current, message.data) {
            (Some(Origin::Store(stored)), _) if store.get(stored).is_some() => stored.index(),
            (Some(Origin::Frame), Some(data)) => {
                let room = Content::room_for(data.len());
                let record =
                    store.add_message(endpoint, message.envelope, data.len(), None, room)?;
                store.append(record, data);
                record
            }
            _ => return Err(Error::Stale(Resource::Message)),
        };
        self.current = Some(Origin::Kept);
        Ok(store.keep(record))
    }

    /// The data of a kept or claimed message, in one piece.
    pub fn stored_data(
        &mut self,
        store: &Store,
        record: RecordId,
        limits: &Limits,
    ) -> Result<&[u8], Error> {
        if store[record].len > limits.lent_bytes {
            Err(Error::TooLong { limit: limits.lent_bytes })
        } else if store[record].is_rendezvous() {
            Err(Error::Invalid("the data is still with its sender (fetch it)"))
        } else {
            Ok(store.assemble(record, self.program_room.as_mut_bytes()))
        }
    }

    /// The handlers' room, which is taken out while a handler borrows from it.
    pub fn handler_room(&mut self) -> &mut &'static mut [u64] {
        &mut self.handler_room
    }
}
