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
    const BLANK: Self = Self::new(0, 0);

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
    entries: VecDeque<Entry>,
    errors: VecDeque<ErrorEntry>,
    wait_object: Arc<WaitObject>,
    signals: u64,
}

impl CompletionQueue {
    pub fn new(wait_object: Arc<WaitObject>) -> Self {
        Self { entries: VecDeque::new(), errors: VecDeque::new(), wait_object, signals: 0 }
    }

    pub fn wait_object(&self) -> &WaitObject {
        &self.wait_object
    }

    pub fn len(&self) -> usize {
        self.entries.len() + self.errors.len()
    }

    #[inline(always)]
    pub fn has_entries(&self) -> bool {
        !self.entries.is_empty()
    }

    #[inline(always)]
    pub fn push(&mut self, entry: Entry) {
        // Written in place, since the queue's own call would take the entry through the stack.
        *self.entries.push_back_mut(Entry::BLANK) = entry;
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
        let mut taken = 0;
        while taken < count
            && let Some(entry) = self.entries.front()
        {
            take(taken, entry);
            self.entries.pop_front();
            taken += 1;
        }
        Ok(taken)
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
