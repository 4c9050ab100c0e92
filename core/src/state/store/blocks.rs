//! The data of stored messages: chains of equal blocks, so that the store cannot fragment, and
//! credit that was granted can always be honoured.

use crate::memory::{NONE, Pool};
use crate::types::BLOCK_BYTES;

pub(super) type Blocks = Pool<Block, 0>;

pub(super) struct Block {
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

    /// Adds `bytes` to a chain that holds `len` bytes.
    pub(super) fn append(&mut self, blocks: &mut Blocks, len: usize, mut bytes: &[u8]) {
        let mut at = len % BLOCK_BYTES;
        while !bytes.is_empty() {
            if at == 0 {
                let (block, _) = blocks.take().expect("granted credit is backed by blocks");
                match core::mem::replace(&mut self.last, block.index()) {
                    NONE => self.first = self.last,
                    before => blocks[before].next = self.last,
                }
            }
            let part;
            (part, bytes) = bytes.split_at(bytes.len().min(BLOCK_BYTES - at));
            blocks[self.last].bytes[at..][..part.len()].copy_from_slice(part);
            at = 0;
        }
    }

    /// Shows `visit` each part of a chain of `len` bytes, with its offset.
    #[inline]
    pub(super) fn read(self, blocks: &Blocks, len: usize, mut visit: impl FnMut(usize, &[u8])) {
        let (mut block, mut offset) = (self.first, 0);
        while offset < len {
            let Block { next, bytes } = &blocks[block];
            visit(offset, &bytes[..BLOCK_BYTES.min(len - offset)]);
            (block, offset) = (*next, offset + BLOCK_BYTES);
        }
    }

    pub(super) fn free(self, blocks: &mut Blocks) {
        let Self { mut first, last } = self;
        while first != NONE {
            blocks.free(first);
            first = if first == last { NONE } else { blocks[first].next };
        }
    }
}
