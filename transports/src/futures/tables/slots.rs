//! The table of wakers, keyed by request.

use std::task::Waker;

use super::wakers::Wakers;
use crate::{Completion, Context, Endpoint, Match, Posted, Request};

/// What a request is for, where that matters to more than its own future.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::futures) enum Purpose {
    Plain,
    Receive(Match),
    /// A receive that has matched a message, and whose future was dropped.
    Orphan,
    /// Fetches the oldest active message of this peer.
    Fetch(Endpoint),
    Close,
}

/// The right to one operation's completion. It is taken, or else given up.
#[derive(Debug)]
pub(in crate::futures) struct SlotId(usize);

pub(super) struct Pending {
    request: Request,
    pub purpose: Purpose,
    pub waker: Option<Waker>,
    /// Someone has its `SlotId`.
    is_wanted: bool,
}

enum Slot {
    Free,
    Pending(Pending),
    Done(Completion),
}

pub(in crate::futures) struct Slots {
    slots: Vec<Slot>,
    free: Vec<usize>,
}

impl Slots {
    pub(super) fn new(capacity: usize) -> Self {
        Self { slots: Vec::with_capacity(capacity), free: Vec::with_capacity(capacity) }
    }

    #[inline]
    pub fn insert(&mut self, cx: &mut Context, posted: Posted, purpose: Purpose) -> SlotId {
        let index = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Slot::Free);
            self.slots.len() - 1
        });
        self.slots[index] = match posted {
            Posted::Done(completion) => Slot::Done(completion),
            Posted::Pending(request) => {
                // A stale request, which only `submit` can be given, never completes.
                let _ = cx.set_request_data(request, index as u64);
                Slot::Pending(Pending { request, purpose, waker: None, is_wanted: true })
            }
        };
        SlotId(index)
    }

    /// The slot's request, while it is pending.
    #[inline]
    pub fn request(&self, slot: &SlotId) -> Option<Request> {
        if let Slot::Pending(pending) = &self.slots[slot.0] { Some(pending.request) } else { None }
    }

    pub fn completion_mut(&mut self, slot: &SlotId) -> Option<&mut Completion> {
        if let Slot::Done(completion) = &mut self.slots[slot.0] { Some(completion) } else { None }
    }

    #[inline]
    pub(super) fn pending_mut(&mut self, slot: &SlotId) -> Option<&mut Pending> {
        if let Slot::Pending(pending) = &mut self.slots[slot.0] { Some(pending) } else { None }
    }

    /// Takes the completion, and with it the slot, if the operation has ended.
    #[inline]
    pub fn take(&mut self, slot: &mut Option<SlotId>) -> Option<Completion> {
        let SlotId(index) = slot.take_if(|slot| self.request(slot).is_none())?;
        self.free.push(index);
        match std::mem::replace(&mut self.slots[index], Slot::Free) {
            Slot::Done(completion) => Some(completion),
            Slot::Free | Slot::Pending(_) => None,
        }
    }

    /// Drops the completion, now or when it comes.
    pub(super) fn give_up(&mut self, slot: SlotId, wakers: &mut Wakers) {
        match self.pending_mut(&slot) {
            Some(pending) => {
                pending.is_wanted = false;
                wakers.discard(pending.waker.take());
            }
            None => drop(self.take(&mut Some(slot))),
        }
    }

    /// Files a completion, after `prepare` has seen it. One that has no slot is dropped.
    #[inline]
    pub(super) fn complete(
        &mut self,
        mut completion: Completion,
        prepare: impl FnOnce(&mut Pending, &mut Completion),
    ) {
        let index = completion.user_data as usize;
        let Some(Slot::Pending(pending)) = self.slots.get_mut(index) else { return };
        if completion.request != Some(pending.request) {
            return;
        }
        prepare(pending, &mut completion);
        if pending.is_wanted {
            completion.user_data = 0;
            self.slots[index] = Slot::Done(completion);
        } else {
            self.slots[index] = Slot::Free;
            self.free.push(index);
        }
    }

    pub(super) fn notify(&mut self, wakers: &mut Wakers, is_due: impl Fn(Purpose) -> bool) {
        for slot in &mut self.slots {
            if let Slot::Pending(pending) = slot
                && is_due(pending.purpose)
            {
                wakers.wake(pending.waker.take());
            }
        }
    }
}
