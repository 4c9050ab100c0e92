//! Where messages wait for the program, and replies for their link.
//!
//! Each record is paid for by its peer, with credit or a reply slot. Both are backed by a share of
//! the store that is set aside at wireup.

mod blocks;
mod record;

use core::{mem, ops::Index};

use blocks::Blocks;
pub(crate) use record::{Content, GetReply, Place, Record};

use super::{EndpointEntry, EndpointId, RecordId, Regions};
use crate::matching::{Pattern, UnexpectedQueue, source_in};
use crate::memory::{Arena, Links, List, Nodes, Pool, footprint};
use crate::types::{
    BLOCK_BYTES, Error, Limits, MAX_ENTRIES, MessageHeader, Resource, Stored, Usage,
};
use crate::wire::{Credit, ReceiveLimits, WireRequestId};

/// A record's chain among held messages, or in a queue of replies.
pub(super) const QUEUE_CHAIN: usize = 0;
/// A record's chain among all those of its endpoint.
const ENDPOINT_CHAIN: usize = 1;

#[derive(Default)]
struct EndpointRecords {
    all: List<ENDPOINT_CHAIN>,
    held: List<QUEUE_CHAIN>,
}

pub(crate) struct Store {
    unexpected: UnexpectedQueue,
    records: Pool<Record, 2>,
    blocks: Blocks,
    endpoints: &'static mut [EndpointRecords],
    /// The sum of all endpoints' shares.
    reserved: Credit,
}

/// The records and blocks that are there from the start.
const fn first_capacity(limits: &Limits) -> (usize, usize) {
    let (share, peers) = (ReceiveLimits::of(limits, false).share(), limits.backed_peers());
    (share.messages as usize * peers, share.blocks as usize * peers)
}

/// Capacity.
impl Store {
    pub const fn bytes(limits: &Limits) -> usize {
        let (records, blocks) = first_capacity(limits);
        UnexpectedQueue::bytes(records)
            + Pool::<Record, 2>::bytes(records)
            + Blocks::bytes(blocks)
            + footprint::<EndpointRecords>(limits.peers)
    }

    pub fn new(arena: &mut Arena, limits: &Limits, salt: u64) -> Self {
        let (records, blocks) = first_capacity(limits);
        Self {
            unexpected: UnexpectedQueue::new(arena, records, salt),
            records: Pool::new(arena, records, salt as u32),
            blocks: Blocks::new(arena, blocks, 0),
            endpoints: arena.take(limits.peers, EndpointRecords::default),
            reserved: Credit::default(),
        }
    }

    /// Sets a share aside, with the help of `more_memory` if the store is too small.
    pub fn reserve(
        &mut self,
        share: Credit,
        more_memory: impl FnOnce(usize) -> Result<Arena, Error>,
    ) -> Result<(), Error> {
        let reserved = self.reserved.plus(share);
        let (records, blocks) = (reserved.messages as usize, reserved.blocks as usize);
        if records.max(blocks) > MAX_ENTRIES {
            return Err(Error::Exhausted(Resource::Message));
        }
        if let Some(bytes) = self.bytes_to_reserve(share) {
            let (indexed, arena) = (self.records.capacity_after(records), &mut more_memory(bytes)?);
            self.records.grow_to(arena, records);
            self.blocks.grow_to(arena, blocks);
            self.unexpected.grow_to(arena, indexed);
        }
        self.reserved = reserved;
        Ok(())
    }

    /// The memory that [`Store::reserve`] would ask for, if any.
    pub fn bytes_to_reserve(&self, share: Credit) -> Option<usize> {
        let reserved = self.reserved.plus(share);
        let (records, blocks) = (reserved.messages as usize, reserved.blocks as usize);
        (records > self.records.capacity() || blocks > self.blocks.capacity()).then(|| {
            // The pool rounds its growth up, and the index must know every entry that it can give.
            let index_bytes = self.unexpected.growth_bytes(self.records.capacity_after(records));
            self.records.growth_bytes(records) + self.blocks.growth_bytes(blocks) + index_bytes
        })
    }

    pub fn unreserve(&mut self, share: Credit) {
        self.reserved = self.reserved.minus(share);
    }

    pub fn record_usage(&self) -> Usage {
        self.records.usage()
    }

    pub fn byte_usage(&self) -> Usage {
        let Usage { used, capacity } = self.blocks.usage();
        Usage { used: used * BLOCK_BYTES, capacity: capacity * BLOCK_BYTES }
    }

    pub fn unexpected_count(&self) -> usize {
        self.unexpected.count()
    }
}

/// A record's life.
impl Store {
    /// Takes a record for a message, and charges it to the peer's credit.
    #[inline]
    pub fn add_message(
        &mut self,
        endpoint: &mut EndpointEntry,
        message: MessageHeader,
        len: usize,
        reply_to: Option<WireRequestId>,
        content: Content,
    ) -> Result<RecordId, Error> {
        let is_eager = !matches!(content, Content::Rendezvous(_));
        let cost = if is_eager { Credit::of(len) } else { Credit::HEADER };
        if !endpoint.receive_credit_mut().hold(cost) {
            return Err(Error::Protocol("it sent more than its credit"));
        }
        let (endpoint, place, cost) = (endpoint.index(), Place::InUse, Some(cost));
        Ok(self.add(Record { endpoint, place, cost, message, len, arrived: 0, reply_to, content }))
    }

    /// Takes a record for the reply to a get or an atomic, in one of the peer's reply slots.
    pub fn add_reply(
        &mut self,
        endpoint: &mut EndpointEntry,
        reply_to: WireRequestId,
    ) -> Result<RecordId, Error> {
        if !endpoint.receive_credit_mut().take_reply_slot() {
            return Err(Error::Protocol("it asked more than its reply slots allow"));
        }
        let (endpoint, reply_to) = (endpoint.index(), Some(reply_to));
        Ok(self.add(Record { endpoint, reply_to, ..Record::default() }))
    }

    fn add(&mut self, record: Record) -> RecordId {
        let (handle, entry) = self.records.take().expect("granted credit is backed by records");
        *entry = record;
        self.endpoints[record.endpoint as usize].all.push(&mut self.records, handle.index());
        handle.index()
    }

    /// Frees a record that is in use and in no queue, and returns its cost to the peer.
    #[inline]
    pub fn free(&mut self, record: RecordId, endpoint: &mut EndpointEntry, regions: &mut Regions) {
        if let Content::GetReply(reply) = self[record].content {
            regions.unpin(reply.region);
        }
        self.set_content(record, Content::Nothing);
        self.endpoints[endpoint.index() as usize].all.remove(&mut self.records, record);
        match self.records.vacate(record).cost {
            Some(cost) => {
                endpoint.receive_credit_mut().end_hold(cost);
                endpoint.return_credit(cost);
            }
            None => endpoint.receive_credit_mut().return_reply_slot(),
        }
    }

    /// Replaces a record's content, and frees its blocks.
    #[inline]
    pub fn set_content(&mut self, record: RecordId, content: Content) {
        if let Content::Blocks(chain) = mem::replace(&mut self.records[record].content, content) {
            chain.free(&mut self.blocks);
        }
    }

    pub fn get_reply_mut(&mut self, record: RecordId) -> Option<&mut GetReply> {
        if let Content::GetReply(it) = &mut self.records[record].content { Some(it) } else { None }
    }

    /// Notes that the peer's request no longer waits for a reply.
    pub fn cancel_reply(&mut self, record: RecordId) {
        self.records[record].reply_to = None;
    }

    /// The oldest of an endpoint's records.
    pub fn first_of(&self, endpoint: EndpointId) -> Option<RecordId> {
        self.endpoints[endpoint as usize].all.first()
    }

    /// The next record of the same endpoint.
    pub fn after(&self, record: RecordId) -> Option<RecordId> {
        self.endpoints[self[record].endpoint as usize].all.after(&self.records, record)
    }
}

/// Where a message waits.
impl Store {
    #[inline]
    pub fn push_unexpected(&mut self, record: RecordId) {
        let Record { endpoint, message, place, .. } = &mut self.records[record];
        *place = Place::Unexpected;
        self.unexpected.push(record, message.tag(), source_in(message.space, *endpoint));
    }

    /// The earliest unexpected message that matches.
    #[inline]
    pub fn find_unexpected(&mut self, pattern: Pattern) -> Option<RecordId> {
        self.unexpected.find(pattern)
    }

    pub fn push_held(&mut self, record: RecordId, endpoint: &mut EndpointEntry) {
        self.records[record].place = Place::Held;
        self.endpoints[endpoint.index() as usize].held.push(&mut self.records, record);
        endpoint.set_holds_active_messages(true);
    }

    pub fn first_held(&self, endpoint: EndpointId) -> Option<RecordId> {
        self.endpoints[endpoint as usize].held.first()
    }

    /// Hands a message that is in use to the program.
    pub fn keep(&mut self, record: RecordId) -> Stored {
        self.records[record].place = Place::Kept;
        self.handle(record)
    }

    /// The message that the program has kept or claimed.
    pub fn kept(&self, message: Stored) -> Result<RecordId, Error> {
        let record = self.get(message).filter(|record| record.place == Place::Kept);
        record.map(|_| message.index()).ok_or(Error::Stale(Resource::Message))
    }

    pub fn handle(&self, record: RecordId) -> Stored {
        Stored(self.records.handle(record))
    }

    pub fn get(&self, message: Stored) -> Option<&Record> {
        self.records.get(message.0)
    }

    /// Takes a message from wherever it waits, and into use.
    #[inline]
    pub fn take(&mut self, record: RecordId, endpoint: &mut EndpointEntry) {
        match mem::take(&mut self.records[record].place) {
            Place::InUse | Place::Kept => {}
            Place::Unexpected => self.unexpected.remove(record),
            Place::Held => {
                let held = &mut self.endpoints[endpoint.index() as usize].held;
                held.remove(&mut self.records, record);
                endpoint.set_holds_active_messages(!held.is_empty());
            }
        }
    }
}

/// A message's data.
impl Store {
    /// Adds the next part of a message's data, which its cost covers.
    #[inline]
    pub fn append(&mut self, record: RecordId, bytes: &[u8]) {
        let Record { arrived, content, .. } = &mut self.records[record];
        match content {
            Content::Inline(room) => room[*arrived..][..bytes.len()].copy_from_slice(bytes),
            Content::Blocks(chain) => chain.append(&mut self.blocks, *arrived, bytes),
            _ => {}
        }
        *arrived += bytes.len();
    }

    /// Shows `visit` each part of a whole message's data, with its offset.
    #[inline]
    pub fn read(&self, record: RecordId, mut visit: impl FnMut(usize, &[u8])) {
        let Record { len, content, .. } = &self[record];
        match content {
            Content::Inline(room) => visit(0, &room[..*len]),
            Content::Blocks(chain) => chain.read(&self.blocks, *len, visit),
            _ => {}
        }
    }

    /// Copies a whole message's data into one piece, at the start of `room`.
    pub fn assemble<'a>(&self, record: RecordId, room: &'a mut [u8]) -> &'a [u8] {
        self.read(record, |offset, part| room[offset..][..part.len()].copy_from_slice(part));
        &room[..self[record].len]
    }
}

impl Index<RecordId> for Store {
    type Output = Record;

    #[inline]
    fn index(&self, record: RecordId) -> &Record {
        &self.records[record]
    }
}

impl Nodes<QUEUE_CHAIN> for Store {
    fn links(&self, record: RecordId) -> &Links {
        Nodes::<QUEUE_CHAIN>::links(&self.records, record)
    }

    fn links_mut(&mut self, record: RecordId) -> &mut Links {
        Nodes::<QUEUE_CHAIN>::links_mut(&mut self.records, record)
    }
}
