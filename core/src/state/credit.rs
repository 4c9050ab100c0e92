//! The two accounts of flow control. A sender needs credit for each message, so the receiver always
//! has room and never stops reading.

use core::mem;

use crate::wire::{Credit, ReceiveLimits};

/// Where running totals start: just below the wrap, so that every connection crosses it.
const FIRST_TOTAL: Credit = Credit { messages: u32::MAX - 100, blocks: u32::MAX - 100 };

/// The sender's side: what the peer lets us send.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SendCredit {
    available: Credit,
    /// The running total in the peer's last grant.
    granted: Credit,
    /// The messages that all credit so far was for.
    all_messages: u64,
    reply_slots: u32,
    /// We have asked for more since that grant.
    requested: bool,
    wait: GrantWait,
}

/// Whether a message that could use rendezvous waits for a grant instead. One does after each grant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum GrantWait {
    #[default]
    NotBegun,
    UntilNs(u64),
    Over,
}

impl SendCredit {
    pub fn new(limits: ReceiveLimits) -> Self {
        Self {
            available: limits.credit,
            granted: FIRST_TOTAL,
            all_messages: limits.credit.messages.into(),
            reply_slots: limits.reply_slots.into(),
            ..Self::default()
        }
    }

    pub fn available(&self) -> Credit {
        self.available
    }

    pub fn granted(&self) -> Credit {
        self.granted
    }

    pub(super) fn spend(&mut self, cost: Credit) {
        self.available = self.available.minus(cost);
    }

    /// The messages that were paid for, which thus need no counter.
    pub(super) fn spent_messages(&self) -> u64 {
        self.all_messages.wrapping_sub(self.available.messages.into())
    }

    pub fn grant(&mut self, total: Credit) {
        let added = total.minus(self.granted);
        self.available = self.available.plus(added);
        self.all_messages = self.all_messages.wrapping_add(added.messages.into());
        self.granted = total;
        (self.requested, self.wait) = (false, GrantWait::NotBegun);
    }

    /// Says whether this is the first request for more since the last grant.
    pub fn note_request(&mut self) -> bool {
        !mem::replace(&mut self.requested, true)
    }

    pub fn is_requested(&self) -> bool {
        self.requested
    }

    /// Says whether this is the first wait since the last grant.
    pub fn note_wait(&mut self) -> bool {
        mem::replace(&mut self.wait, GrantWait::Over) == GrantWait::NotBegun
    }

    /// Says whether less than `wait_ns` has passed since the first wait after the last grant began.
    pub fn note_timed_wait(&mut self, now_ns: u64, wait_ns: u64) -> bool {
        let end_ns = match self.wait {
            GrantWait::NotBegun => now_ns.saturating_add(wait_ns),
            GrantWait::UntilNs(end_ns) => end_ns,
            GrantWait::Over => return false,
        };
        self.wait = if now_ns < end_ns { GrantWait::UntilNs(end_ns) } else { GrantWait::Over };
        now_ns < end_ns
    }

    pub fn wait_end_ns(&self) -> Option<u64> {
        if let GrantWait::UntilNs(end_ns) = self.wait { Some(end_ns) } else { None }
    }

    pub fn has_reply_slot(&self) -> bool {
        self.reply_slots != 0
    }

    pub fn take_reply_slot(&mut self) {
        self.reply_slots -= 1;
    }

    pub fn return_reply_slot(&mut self) {
        self.reply_slots += 1;
    }
}

/// The receiver's side: what a peer holds of our store, and what we have yet to grant back.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ReceiveCredit {
    /// Freed, and not yet granted again.
    freed: Credit,
    /// A grant is due when either part of `freed` reaches this.
    threshold: Credit,
    share: Credit,
    held: Credit,
    /// The running total in our last grant.
    granted: Credit,
    free_reply_slots: u32,
    /// The program has heard of the present stall.
    reported: bool,
}

impl ReceiveCredit {
    const AT_ONCE: Credit = Credit { messages: 1, blocks: 1 };

    pub fn new(limits: ReceiveLimits) -> Self {
        let mut credit = Self {
            share: limits.credit,
            granted: FIRST_TOTAL,
            free_reply_slots: limits.reply_slots.into(),
            ..Self::default()
        };
        credit.note_grant();
        credit
    }

    pub fn share(&self) -> Credit {
        self.share
    }

    pub fn held(&self) -> Credit {
        self.held
    }

    pub fn granted(&self) -> Credit {
        self.granted
    }

    /// Charges a message that stays in the store, unless the peer has overdrawn its credit.
    pub(super) fn hold(&mut self, cost: Credit) -> bool {
        let covered = self.share.minus(self.held).covers(cost);
        if covered {
            self.held = self.held.plus(cost);
        }
        covered
    }

    pub(super) fn end_hold(&mut self, cost: Credit) {
        self.held = self.held.minus(cost);
    }

    pub(super) fn take_reply_slot(&mut self) -> bool {
        self.free_reply_slots.checked_sub(1).map(|left| self.free_reply_slots = left).is_some()
    }

    pub(super) fn return_reply_slot(&mut self) {
        self.free_reply_slots += 1;
    }

    /// Notes that messages take no room, or no longer do. Says whether a grant is due.
    pub(super) fn free(&mut self, cost: Credit) -> bool {
        self.freed = self.freed.plus(cost);
        self.freed.messages >= self.threshold.messages || self.freed.blocks >= self.threshold.blocks
    }

    /// Whether the peer has said, since our last grant, that it cannot go on.
    pub fn is_stalled(&self) -> bool {
        self.threshold == Self::AT_ONCE
    }

    pub fn has_freed(&self) -> bool {
        self.freed != Credit::default()
    }

    /// A running count of the peer's messages, which wraps.
    pub fn arrived_messages(&self) -> u32 {
        self.total().plus(self.held).minus(self.share).messages
    }

    /// The running total for the next grant.
    pub fn total(&self) -> Credit {
        self.granted.plus(self.freed)
    }

    /// Notes that [`total`](Self::total) has been granted.
    pub fn note_grant(&mut self) {
        self.granted = self.total();
        self.freed = Credit::default();
        let Credit { messages, blocks } = self.share;
        self.threshold = Credit { messages: messages.div_ceil(4), blocks: blocks.div_ceil(4) };
        self.reported &= !self.threshold.covers(self.held);
    }

    /// Makes the next freed message due at once. Says whether the program has yet to hear of it.
    pub fn stall(&mut self) -> bool {
        self.threshold = Self::AT_ONCE;
        !mem::replace(&mut self.reported, true)
    }

    pub fn enlarge(&mut self, extra: Credit) {
        self.share = self.share.plus(extra);
        self.freed = self.freed.plus(extra);
    }
}
