//! Flow control: a peer sends only what the receiver's store has room for.

use crate::store::blocks_for;

/// An amount of the store. As a running total, it wraps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Credit {
    pub messages: u32,
    pub blocks: u32,
}

impl Credit {
    /// Where running totals start: just below the wrap, so that every connection crosses it.
    const START: Self = Self { messages: u32::MAX - 100, blocks: u32::MAX - 100 };
    /// The cost of a message that leaves its data with the sender.
    pub const HEADER: Self = Self { messages: 1, blocks: 0 };

    /// The cost of a message that brings `len` bytes along, which is at most an eager limit.
    #[inline(always)]
    pub fn of(len: usize) -> Self {
        Self { messages: 1, blocks: blocks_for(len) as u32 }
    }

    #[inline(always)]
    pub fn plus(self, other: Self) -> Self {
        Self {
            messages: self.messages.wrapping_add(other.messages),
            blocks: self.blocks.wrapping_add(other.blocks),
        }
    }

    #[inline(always)]
    pub fn minus(self, other: Self) -> Self {
        Self {
            messages: self.messages.wrapping_sub(other.messages),
            blocks: self.blocks.wrapping_sub(other.blocks),
        }
    }

    #[inline(always)]
    pub fn covers(self, cost: Self) -> bool {
        self.messages >= cost.messages && self.blocks >= cost.blocks
    }
}

/// The sender's side: what the peer lets us send.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Allowance {
    pub available: Credit,
    /// The running total in the peer's last grant.
    pub granted: Credit,
    pub reply_slots: u32,
    /// Whether we have said, since that grant, that we are starved.
    pub complained: bool,
    /// Whether a send has waited a pass, since that grant, for the next one.
    pub paused: bool,
}

impl Allowance {
    pub fn new(available: Credit, reply_slots: u32) -> Self {
        Self { available, granted: Credit::START, reply_slots, complained: false, paused: false }
    }

    #[inline(always)]
    pub fn spend(&mut self, cost: Credit) {
        self.available = self.available.minus(cost);
    }

    pub fn grant(&mut self, total: Credit) {
        self.available = self.available.plus(total.minus(self.granted));
        self.granted = total;
        (self.complained, self.paused) = (false, false);
    }
}

/// The receiver's side: what a peer holds of our store, and what we owe it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Ledger {
    /// Freed, and not yet granted again.
    unreturned: Credit,
    /// A grant is due when either part of `unreturned` reaches this.
    threshold: Credit,
    pub share: Credit,
    pub held: Credit,
    /// The running total in our last grant.
    pub granted: Credit,
    pub replies_held: u32,
    /// Whether the program has heard of the present stall.
    reported: bool,
}

impl Ledger {
    const AT_ONCE: Credit = Credit { messages: 1, blocks: 1 };

    pub fn new(share: Credit) -> Self {
        let mut ledger = Self { share, granted: Credit::START, ..Self::default() };
        ledger.settle();
        ledger
    }

    /// Charges a message that stays in the store, unless the peer has overdrawn its credit.
    #[inline]
    pub fn hold(&mut self, cost: Credit) -> bool {
        let covered = self.share.minus(self.held).covers(cost);
        if covered {
            self.held = self.held.plus(cost);
        }
        covered
    }

    /// Notes that a message takes no room, or no longer does. Says whether a grant is due.
    #[inline(always)]
    pub fn free(&mut self, cost: Credit) -> bool {
        self.unreturned.messages = self.unreturned.messages.wrapping_add(cost.messages);
        // Tested apart, so that a short message skips the blocks altogether.
        if cost.blocks != 0 {
            self.unreturned.blocks = self.unreturned.blocks.wrapping_add(cost.blocks);
            if self.unreturned.blocks >= self.threshold.blocks {
                return true;
            }
        }
        self.unreturned.messages >= self.threshold.messages
    }

    /// Whether the peer has said, since our last grant, that it cannot go on.
    pub fn is_stalled(&self) -> bool {
        self.threshold == Self::AT_ONCE
    }

    pub fn owes(&self) -> bool {
        self.unreturned != Credit::default()
    }

    /// The running total for the next grant.
    pub fn total(&self) -> Credit {
        self.granted.plus(self.unreturned)
    }

    /// Notes that [`Ledger::total`] has been granted.
    pub fn settle(&mut self) {
        self.granted = self.total();
        self.unreturned = Credit::default();
        self.threshold = Credit {
            messages: self.share.messages.div_ceil(4),
            blocks: self.share.blocks.div_ceil(4),
        };
        self.reported &= !self.threshold.covers(self.held);
    }

    /// Makes the next freed message due at once. Says whether this stall is news.
    pub fn stall(&mut self) -> bool {
        self.threshold = Self::AT_ONCE;
        !core::mem::replace(&mut self.reported, true)
    }

    pub fn enlarge(&mut self, extra: Credit) {
        self.share = self.share.plus(extra);
        self.unreturned = self.unreturned.plus(extra);
    }
}
