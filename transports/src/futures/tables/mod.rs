//! What the futures keep beside the worker. It is the worker's handler.

mod inbox;
mod orphans;
mod peers;
mod slots;
mod topics;
mod wakers;
mod watchers;

use std::collections::VecDeque;
use std::task::Waker;

use zerocopy::FromZeros;

pub use self::inbox::ActiveMessage;
pub(super) use self::peers::LINGER;
pub(super) use self::slots::{Purpose, SlotId};
pub use self::topics::TopicMessage;
pub(super) use self::topics::{Reader, Topics};
pub(super) use self::watchers::{Interest, Watch};
use self::{orphans::Orphans, peers::Peers, slots::Slots, wakers::Wakers, watchers::Watchers};
use crate::{
    Buffer, Completion, ConnectRequest, Context, Endpoint, Error, Event, EventKind, Handler,
    HeapBuffer, Limits, MemoryLimit, Message, Verdict,
};

pub(super) struct Tables {
    pub slots: Slots,
    pub orphans: Orphans,
    pub peers: Peers,
    pub topics: Topics,
    pub wakers: Wakers,
    watchers: Watchers,
    /// The peers whose inbox may hold a message, in the order of their turns.
    senders: VecDeque<Endpoint>,
}

impl Tables {
    /// With room for a future for each request and two for each peer. More make the tables grow.
    pub fn new(limits: &Limits) -> Self {
        Self {
            slots: Slots::new(limits.requests),
            orphans: Orphans::default(),
            peers: Peers::default(),
            topics: Topics::default(),
            wakers: Wakers::new(limits.requests + 2 * limits.peers),
            watchers: Watchers::new(2 * limits.peers),
            senders: VecDeque::with_capacity(2 * limits.peers),
        }
    }

    #[inline]
    pub fn park(&mut self, slot: &SlotId, waker: &Waker) {
        if let Some(pending) = self.slots.pending_mut(slot) {
            self.wakers.update(&mut pending.waker, waker);
        }
    }

    /// Gives up an operation, and cancels it unless it is too late.
    pub fn cancel(&mut self, cx: &mut Context, slot: SlotId) {
        self.try_cancel(cx, &slot);
        self.slots.give_up(slot, &mut self.wakers);
    }

    /// Cancels an operation unless it is too late. If that ends it, its slot has the completion.
    pub fn try_cancel(&mut self, cx: &mut Context, slot: &SlotId) {
        if let Some(request) = self.slots.request(slot)
            && cx.cancel(request).is_ok()
            && let Ok(Some(completion)) = cx.test(request)
        {
            self.wakers.discard(self.slots.pending_mut(slot).and_then(|it| it.waker.take()));
            self.on_completion(cx, completion);
        }
    }

    pub fn watch(&mut self, watch: &mut Watch, interest: Interest, waker: &Waker) {
        self.watchers.add(watch, interest, waker, &mut self.wakers);
    }

    #[inline]
    pub fn unwatch(&mut self, watch: &mut Watch) {
        self.watchers.remove(watch, &mut self.wakers);
    }

    fn notify(&mut self, is_due: impl FnMut(Interest) -> bool) {
        self.watchers.notify(&mut self.wakers, is_due);
    }

    /// No handler hears of an unexpected message or of room in a topic, so each pass with work is
    /// followed by this.
    #[inline]
    pub fn notify_probes(&mut self, cx: &mut Context) {
        if self.watchers.has_probes() {
            self.notify(|interest| match interest {
                Interest::Unexpected(wanted) => cx.probe(wanted) != Ok(None),
                other => other == Interest::Work,
            });
        }
    }

    pub fn notify_all(&mut self) {
        self.slots.notify(&mut self.wakers, |_| true);
        self.notify(|_| true);
    }
}

impl Handler for Tables {
    fn on_message(&mut self, cx: &mut Context, message: Message<'_>) {
        self.keep_message(cx, message);
    }

    #[inline]
    fn on_completion(&mut self, _: &mut Context, completion: Completion) {
        let mut purpose = Purpose::Plain;
        self.slots.complete(completion, |pending, completion| {
            purpose = pending.purpose;
            self.wakers.wake(pending.waker.take());
            if purpose == Purpose::Orphan {
                orphans::copy_out(completion);
            }
        });
        match purpose {
            Purpose::Fetch(peer) => self.notify_message(peer),
            Purpose::Close => {
                self.peers.closes -= 1;
                self.notify(|it| it == Interest::Closes);
            }
            Purpose::Plain | Purpose::Receive(_) | Purpose::Orphan => {}
        }
    }

    fn on_event(&mut self, _: &mut Context, event: Event) {
        match event.kind {
            EventKind::Connected => {}
            EventKind::Closed => self.peers.note_end(event.endpoint, Error::Closed),
            EventKind::Failed(error) => self.peers.note_end(event.endpoint, error),
            _ => return,
        }
        self.notify(|it| it == Interest::Peer(event.endpoint));
    }

    fn on_request(&mut self, _: &mut Context, request: &ConnectRequest) -> Verdict {
        if !self.peers.queue_caller(request.listener, request.endpoint) {
            return Verdict::Reject;
        }
        self.notify(|it| it == Interest::Caller(request.listener));
        Verdict::Accept
    }
}

/// A buffer whose length a peer chose, so that it may be more than there is. Its pages are not
/// touched, and it is aligned for any number.
pub(super) fn heap_buffer(len: usize) -> Result<Buffer, Error> {
    let shortage =
        Error::OutOfMemory { wanted: len as u64, kind: MemoryLimit::Available, limit: 0 };
    let words = u128::new_vec_zeroed(len.div_ceil(size_of::<u128>())).map_err(|_| shortage)?;
    let mut buffer = Buffer::from_vec(words);
    buffer.set_len(len).map(|()| buffer)
}

/// Takes `spare` if it has room for `len` bytes.
fn spare_or_new(spare: &mut Buffer, len: usize) -> Result<Buffer, Error> {
    spare.set_len(len).map(|()| std::mem::take(spare)).or_else(|_| heap_buffer(len))
}
