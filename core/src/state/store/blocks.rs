//! The data of stored messages: chains of equal blocks, so that the store cannot fragment, and
//! credit that was granted can always be honoured.

use crate::{
    memory::{Arena, NONE, Pool},
    types::{BLOCK_BYTES, Usage},
};

struct Block {
    next: u32,
    bytes: [u8; BLOCK_BYTES],
}

impl Default for Block {
    fn default() -> Self {
        Self { next: NONE, bytes: [0; BLOCK_BYTES] }
    }
}

/// The blocks of one message.
#[derive(Clone, Copy)]
pub(crate) struct Chain {
    first: u32,
    last: u32,
}

impl Chain {
    pub const EMPTY: Self = Self { first: NONE, last: NONE };
}

pub(super) struct Blocks(Pool<Block, 0>);

impl Blocks {
    pub const fn bytes(capacity: usize) -> usize {
        Pool::<Block, 0>::bytes(capacity)
    }

    pub fn new(arena: &mut Arena, capacity: usize) -> Self {
        Self(Pool::new(arena, capacity, 0))
    }

    pub fn capacity(&self) -> usize {
        self.0.capacity()
    }

    pub fn growth_bytes(&self, capacity: usize) -> usize {
        self.0.growth_bytes(capacity)
    }

    pub fn grow_to(&mut self, arena: &mut Arena, capacity: usize) {
        self.0.grow_to(arena, capacity);
    }

    /// In bytes.
    pub fn usage(&self) -> Usage {
        Usage { used: self.0.used() * BLOCK_BYTES, capacity: self.capacity() * BLOCK_BYTES }
    }

    /// Adds `bytes` to a chain that holds `len` bytes.
    pub fn append(&mut self, chain: &mut Chain, len: usize, mut bytes: &[u8]) {
        let mut at = len % BLOCK_BYTES;
        while !bytes.is_empty() {
            if at == 0 {
                let (block, _) = self.0.take().expect("granted credit is backed by blocks");
                match core::mem::replace(&mut chain.last, block.index()) {
                    NONE => chain.first = chain.last,
                    before => self.0[before].next = chain.last,
                }
            }
            let part;
            (part, bytes) = bytes.split_at(bytes.len().min(BLOCK_BYTES - at));
            self.0[chain.last].bytes[at..][..part.len()].copy_from_slice(part);
            at = 0;
        }
    }

    /// Shows `visit` each part of a chain of `len` bytes, with its offset.
    #[inline]
    pub fn read(&self, chain: Chain, len: usize, mut visit: impl FnMut(usize, &[u8])) {
        let (mut block, mut offset) = (chain.first, 0);
        while offset < len {
            let Block { next, bytes } = &self.0[block];
            visit(offset, &bytes[..BLOCK_BYTES.min(len - offset)]);
            (block, offset) = (*next, offset + BLOCK_BYTES);
        }
    }

    pub fn free(&mut self, Chain { mut first, last }: Chain) {
        while first != NONE {
            self.0.free(first);
            first = if first == last { NONE } else { self.0[first].next };
        }
    }
}
