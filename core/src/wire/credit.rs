//! The amounts in which peers speak of each other's stores.

use core::hint::select_unpredictable;

use crate::types::{BLOCK_BYTES, INLINE_BYTES, Limits};

/// An amount of the store. As a running total, it wraps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Credit {
    pub messages: u32,
    pub blocks: u32,
}

impl Credit {
    /// The cost of a message that leaves its data with the sender.
    pub const HEADER: Self = Self { messages: 1, blocks: 0 };

    /// The cost of an eager message of `len` bytes.
    #[inline]
    pub fn of(len: usize) -> Self {
        let blocks =
            ((len as u64).wrapping_add(BLOCK_BYTES as u64 - 1) / BLOCK_BYTES as u64) as u32;
        Self { messages: 1, blocks: select_unpredictable(len <= INLINE_BYTES, 0, blocks) }
    }

    pub const fn plus(self, other: Self) -> Self {
        Self {
            messages: self.messages.wrapping_add(other.messages),
            blocks: self.blocks.wrapping_add(other.blocks),
        }
    }

    pub fn minus(self, other: Self) -> Self {
        Self {
            messages: self.messages.wrapping_sub(other.messages),
            blocks: self.blocks.wrapping_sub(other.blocks),
        }
    }

    pub fn covers(self, cost: Self) -> bool {
        self.messages >= cost.messages && self.blocks >= cost.blocks
    }
}

/// What a worker promises to take from a peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ReceiveLimits {
    pub credit: Credit,
    pub reply_slots: u16,
    pub lent_bytes: u32,
    /// Its store grows, so a sender that lacks credit waits for more instead of using rendezvous.
    pub grows: bool,
    /// It knows the frames of heartbeats and draining.
    pub is_extended: bool,
    /// The most lanes that it wants: 1 to 8.
    pub lanes: u8,
}

impl ReceiveLimits {
    pub const fn of(limits: &Limits, grows: bool) -> Self {
        let (messages, blocks) = (limits.credit_messages, limits.credit_bytes / BLOCK_BYTES);
        Self {
            credit: Credit { messages: messages as u32, blocks: blocks as u32 },
            reply_slots: limits.reply_slots as u16,
            lent_bytes: limits.lent_bytes as u32,
            grows,
            is_extended: true,
            lanes: limits.lanes as u8,
        }
    }

    /// The part of the store that backs these promises.
    pub const fn share(self) -> Credit {
        self.credit.plus(Credit { messages: self.reply_slots as u32, blocks: 0 })
    }
}
