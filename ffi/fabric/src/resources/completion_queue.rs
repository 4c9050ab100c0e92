//! The completion queue, which grows as it fills.

use std::collections::VecDeque;
use std::sync::Arc;

use spinwire::Error;

use super::wait::WaitObject;
use crate::abi::*;
use crate::error::{Result, ensure};

#[derive(Clone, Copy)]
pub struct Entry {
    /// Every shorter format is a prefix of this one.
    pub fields: fi_cq_tagged_entry,
    pub source: u64,
}

impl Entry {
    #[inline(always)]
    pub const fn new(op_context: Opaque, flags: u64) -> Self {
        let fields = fi_cq_tagged_entry { op_context, flags, len: 0, buf: 0, data: 0, tag: 0 };
        Self { fields, source: FI_ADDR_NOTAVAIL }
    }
}

pub struct ErrorEntry {
    pub entry: Entry,
    /// `None` for a peek that found nothing.
    pub error: Option<Error>,
}

pub struct CompletionQueue {
    /// Those from `head` on are unread. It starts again once all are read, so it stays in the cache.
    entries: Vec<Entry>,
    head: usize,
    /// The last read made progress, and took what that brought with room to spare.
    is_drained: bool,
    errors: VecDeque<ErrorEntry>,
    wait_object: Arc<WaitObject>,
    signals: u64,
}

impl CompletionQueue {
    pub fn new(wait_object: Arc<WaitObject>) -> Self {
        let (entries, errors) = (Vec::new(), VecDeque::new());
        Self { entries, head: 0, is_drained: false, errors, wait_object, signals: 0 }
    }

    pub fn wait_object(&self) -> &WaitObject {
        &self.wait_object
    }

    pub fn len(&self) -> usize {
        self.entries.len() - self.head + self.errors.len()
    }

    #[inline(always)]
    pub fn has_entries(&self) -> bool {
        !self.entries.is_empty()
    }

    #[inline(always)]
    pub fn push(&mut self, entry: Entry) {
        if self.entries.len() == self.entries.capacity() {
            self.make_room();
        }
        self.entries.push(entry);
    }

    /// Drops the entries that were read, and leaves room for as many as remain.
    #[cold]
    fn make_room(&mut self) {
        self.entries.drain(..std::mem::take(&mut self.head));
        self.entries.reserve(self.entries.len() + 1);
    }

    #[cold]
    pub fn push_error(&mut self, entry: ErrorEntry) {
        self.errors.push_back(entry);
    }

    pub fn pop_error(&mut self) -> Option<ErrorEntry> {
        self.errors.pop_front()
    }

    /// Gives `take` up to `count` entries with their positions, and says how many.
    #[inline(always)]
    pub fn read(&mut self, count: usize, mut take: impl FnMut(usize, &Entry)) -> Result<usize> {
        ensure(self.errors.is_empty(), FI_EAVAIL)?;
        ensure(!self.entries.is_empty(), FI_EAGAIN)?;
        let unread = &self.entries[self.head..];
        let taken = count.min(unread.len());
        for (position, entry) in unread[..taken].iter().enumerate() {
            take(position, entry);
        }
        self.head += taken;
        if self.head == self.entries.len() {
            self.entries.clear();
            self.head = 0;
        }
        Ok(taken)
    }

    #[inline(always)]
    pub fn set_drained(&mut self, is_drained: bool) {
        self.is_drained = is_drained;
    }

    /// Whether the last read has drained the queue, and nothing has come since. It says so once.
    #[inline(always)]
    pub fn take_drained(&mut self) -> bool {
        std::mem::take(&mut self.is_drained) && self.errors.is_empty()
    }

    /// How many signals have been taken. Each ends the wait of every thread that was waiting.
    pub fn signals(&self) -> u64 {
        self.signals
    }

    pub fn take_signal(&mut self) -> bool {
        let signalled = self.wait_object.take_signal();
        self.signals += u64::from(signalled);
        signalled
    }
}
