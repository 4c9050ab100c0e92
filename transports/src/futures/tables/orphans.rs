//! Messages that a receive had matched when its future was dropped.

use super::heap_buffer;
use super::slots::{Purpose, SlotId};
use super::{Interest, Tables};
use crate::{Buffer, Completion, Context, Endpoint, Match};

/// What decides which receives want a message.
#[derive(Clone, Copy)]
struct Label {
    source: Endpoint,
    tag: u64,
    space: u8,
}

impl Label {
    fn matches(self, wanted: Match) -> bool {
        wanted.tag_space() == self.space && wanted.accepts(self.source, self.tag)
    }
}

struct Orphan {
    label: Label,
    /// The serial number of the receive that matched it. Of two receives that could both have had
    /// a message, the earlier has the earlier message.
    serial: u64,
    slot: SlotId,
}

/// In the order of their serial numbers.
#[derive(Default)]
pub(in crate::futures) struct Orphans {
    waiting: Vec<Orphan>,
    next_serial: u64,
}

impl Orphans {
    #[inline]
    pub fn next_serial(&mut self) -> u64 {
        self.next_serial += 1;
        self.next_serial
    }

    #[inline]
    pub fn position(&self, wanted: Match) -> Option<usize> {
        self.waiting.iter().position(|orphan| orphan.label.matches(wanted))
    }

    /// The orphan's serial number, and the slot that completes with its message.
    pub fn adopt(&mut self, position: usize) -> (u64, SlotId) {
        let Orphan { serial, slot, .. } = self.waiting.remove(position);
        (serial, slot)
    }
}

/// Moves a message out of the dropped receive's buffer, which may be long, or lent by its owner.
pub(super) fn copy_out(completion: &mut Completion) {
    let copy = heap_buffer(completion.data().len()).map(|mut copy| {
        copy.copy_from_slice(completion.data());
        copy
    });
    completion.buffer = copy.unwrap_or_else(|error| {
        completion.status = Err(error);
        Buffer::empty()
    });
}

impl Tables {
    /// Ends a receive whose future was dropped. Its message, if it has one, waits for another.
    pub fn abandon_receive(&mut self, cx: &mut Context, wanted: Match, serial: u64, slot: SlotId) {
        let matched = match self.slots.request(&slot) {
            Some(request) => cx.matched(request).ok().flatten().map(|it| (it.source, it.tag)),
            None => self.slots.completion_mut(&slot).and_then(|completion| {
                let has_message = completion.status.is_ok() || completion.len != 0;
                completion.endpoint.filter(|_| has_message).map(|source| (source, completion.tag))
            }),
        };
        let Some((source, tag)) = matched else { return self.cancel(cx, slot) };
        if let Some(pending) = self.slots.pending_mut(&slot) {
            pending.purpose = Purpose::Orphan;
            self.wakers.discard(pending.waker.take());
        }
        self.slots.completion_mut(&slot).map(copy_out);
        let label = Label { source, tag, space: wanted.tag_space() };
        let position = self.orphans.waiting.partition_point(|orphan| orphan.serial < serial);
        self.orphans.waiting.insert(position, Orphan { label, serial, slot });

        self.slots.notify(
            &mut self.wakers,
            |purpose| matches!(purpose, Purpose::Receive(wanted) if label.matches(wanted)),
        );
        self.notify(|it| matches!(it, Interest::Unexpected(wanted) if label.matches(wanted)));
    }

    pub(super) fn drop_orphans(&mut self, source: Endpoint) {
        for orphan in self.orphans.waiting.extract_if(.., |orphan| orphan.label.source == source) {
            self.slots.give_up(orphan.slot, &mut self.wakers);
        }
    }
}
