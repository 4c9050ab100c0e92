//! Where a peer's messages and unanswered questions wait.
//!
//! Data is kept in chains of equal blocks, so the store cannot fragment, and credit that was
//! granted can always be honoured.

use core::ops::{Index, IndexMut};

use crate::{
    Error,
    credit::Credit,
    limits::MAX_ENTRIES,
    matching::Arrivals,
    memory::{Arena, NONE, Pool},
    transport::Window,
    wire::{Label, Ticket},
};

pub(crate) const BLOCK_BYTES: usize = 256;
/// Data up to this long lives in the record itself.
pub(crate) const INLINE_BYTES: usize = 32;

/// A record's chain in an inbox, or in a queue of replies.
pub(crate) const RECORD_QUEUE: usize = 0;
/// A record's chain among all those of its peer.
pub(crate) const RECORD_PEER: usize = 1;

#[inline(always)]
pub(crate) fn blocks_for(len: usize) -> usize {
    if len <= INLINE_BYTES { 0 } else { (len - 1) / BLOCK_BYTES + 1 }
}

/// A message from a peer, or a reply that it is owed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Record {
    pub peer: u32,
    pub place: Place,
    /// What it costs its peer; `None` if it holds a reply slot instead.
    pub cost: Option<Credit>,
    pub label: Label,
    pub len: usize,
    /// The bytes that have arrived so far, or been sent in reply.
    pub done: usize,
    /// The peer's request, if that waits for an answer.
    pub ticket: Option<Ticket>,
    pub content: Content,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Place {
    /// In no queue: it is still arriving, being lent to a handler, or being fetched.
    #[default]
    Loose,
    Unexpected,
    Inbox,
    /// The program has its handle.
    Kept,
    Replies,
}

#[derive(Clone, Copy, Default)]
pub(crate) enum Content {
    /// The data goes straight to a receive, or nowhere.
    #[default]
    Nothing,
    Inline([u8; INLINE_BYTES]),
    Blocks {
        first: u32,
        last: u32,
    },
    /// The data is still with the sender.
    Offer(Option<Window>),
    /// A reply that ends the peer's request.
    Outcome(Result<u64, Error>),
    /// A reply to a get, and the gathered sends that still read its region.
    Range {
        region: u32,
        offset: usize,
        in_pieces: bool,
        in_flight: u32,
    },
}

impl Content {
    /// Empty room for a message of `len` bytes.
    #[inline]
    pub fn room_for(len: usize) -> Self {
        if len <= INLINE_BYTES {
            Self::Inline([0; INLINE_BYTES])
        } else {
            Self::Blocks { first: NONE, last: NONE }
        }
    }
}

struct Block {
    next: u32,
    bytes: [u8; BLOCK_BYTES],
}

impl Default for Block {
    fn default() -> Self {
        Self { next: NONE, bytes: [0; BLOCK_BYTES] }
    }
}

pub(crate) struct Store {
    pub records: Pool<Record, 2>,
    pub unexpected: Arrivals,
    blocks: Pool<Block, 0>,
    /// The sum of all peers' shares.
    promised: Credit,
}

impl Store {
    pub const fn bytes(share: Credit, peers: usize) -> usize {
        let (records, blocks) = (share.messages as usize * peers, share.blocks as usize * peers);
        Pool::<Record, 2>::bytes(records)
            + Arrivals::bytes(records)
            + Pool::<Block, 0>::bytes(blocks)
    }

    pub fn new(arena: &mut Arena, share: Credit, peers: usize, salt: u64) -> Self {
        let (records, blocks) = (share.messages as usize * peers, share.blocks as usize * peers);
        Self {
            records: Pool::new(arena, records, salt as u32),
            unexpected: Arrivals::new(arena, records, salt),
            blocks: Pool::new(arena, blocks, 0),
            promised: Credit::default(),
        }
    }

    /// Sets a share aside, with the help of `more_memory` if the store is too small.
    pub fn promise(
        &mut self,
        share: Credit,
        more_memory: impl FnOnce(usize) -> Result<Arena, Error>,
    ) -> Result<(), Error> {
        let promised = self.promised.plus(share);
        let (records, blocks) = (promised.messages as usize, promised.blocks as usize);
        if records.max(blocks) > MAX_ENTRIES {
            return Err(Error::Exhausted(crate::Resource::Message));
        }
        if records > self.records.capacity() || blocks > self.blocks.capacity() {
            // The pool rounds its growth up, and the index must know every entry that it can give.
            let indexed = self.records.capacity_after(records);
            let bytes = self.records.growth_bytes(records) + self.blocks.growth_bytes(blocks);
            let arena = &mut more_memory(bytes + self.unexpected.growth_bytes(indexed))?;
            self.records.grow_to(arena, records);
            self.blocks.grow_to(arena, blocks);
            self.unexpected.grow_to(arena, indexed);
        }
        self.promised = promised;
        Ok(())
    }

    pub fn withdraw(&mut self, share: Credit) {
        self.promised = self.promised.minus(share);
    }

    /// The bytes of blocks in use, and of all blocks.
    pub fn block_bytes(&self) -> (usize, usize) {
        (self.blocks.used() * BLOCK_BYTES, self.blocks.capacity() * BLOCK_BYTES)
    }

    /// Adds the next part of a record's data, which its cost covers.
    #[inline]
    pub fn append(&mut self, record: u32, mut bytes: &[u8]) {
        let Record { done, content, .. } = &mut self.records[record];
        match content {
            Content::Inline(room) => room[*done..][..bytes.len()].copy_from_slice(bytes),
            Content::Blocks { first, last } => {
                while !bytes.is_empty() {
                    let at = *done % BLOCK_BYTES;
                    if at == 0 {
                        let (block, _) =
                            self.blocks.take().expect("granted credit is backed by blocks");
                        match core::mem::replace(last, block.index()) {
                            NONE => *first = *last,
                            before => self.blocks[before].next = *last,
                        }
                    }
                    let part;
                    (part, bytes) = bytes.split_at(bytes.len().min(BLOCK_BYTES - at));
                    self.blocks[*last].bytes[at..][..part.len()].copy_from_slice(part);
                    *done += part.len();
                }
            }
            _ => {}
        }
        *done += bytes.len();
    }

    /// Shows `visit` each part of a whole record's data, with its offset.
    #[inline]
    pub fn read(&self, record: u32, mut visit: impl FnMut(usize, &[u8])) {
        let Record { len, ref content, .. } = self.records[record];
        match *content {
            Content::Inline(ref room) => visit(0, &room[..len]),
            Content::Blocks { first: mut block, .. } => {
                for offset in (0..len).step_by(BLOCK_BYTES) {
                    let Block { next, bytes } = &self.blocks[block];
                    visit(offset, &bytes[..BLOCK_BYTES.min(len - offset)]);
                    block = *next;
                }
            }
            _ => {}
        }
    }

    /// Copies a whole record's data into one piece, at the start of `room`.
    pub fn assemble<'a>(&self, record: u32, room: &'a mut [u8]) -> &'a [u8] {
        self.read(record, |offset, part| room[offset..][..part.len()].copy_from_slice(part));
        &room[..self.records[record].len]
    }

    /// Replaces a record's content, and frees its blocks.
    #[inline]
    pub fn replace(&mut self, record: u32, content: Content) {
        if let Content::Blocks { mut first, last } =
            core::mem::replace(&mut self.records[record].content, content)
        {
            while first != NONE {
                self.blocks.free(first);
                first = if first == last { NONE } else { self.blocks[first].next };
            }
        }
    }
}

impl Index<u32> for Store {
    type Output = Record;

    #[inline(always)]
    fn index(&self, record: u32) -> &Record {
        &self.records[record]
    }
}

impl IndexMut<u32> for Store {
    #[inline(always)]
    fn index_mut(&mut self, record: u32) -> &mut Record {
        &mut self.records[record]
    }
}
