//! Futures that wait for something other than a request.

use std::task::Waker;

use super::wakers::Wakers;
use crate::{Endpoint, Listener, Match};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::futures) enum Interest {
    /// An event or an active message of this peer.
    Peer(Endpoint),
    /// An active message of any peer.
    AnyMessage,
    /// A connection to this listener.
    Caller(Listener),
    /// A tagged message that no posted receive takes.
    Unexpected(Match),
    /// The end of the last close.
    Closes,
}

/// A future's place among the watchers.
#[derive(Debug, Default)]
pub(in crate::futures) struct Watch(Option<u64>);

struct Watcher {
    serial: u64,
    interest: Interest,
    waker: Option<Waker>,
}

pub(in crate::futures) struct Watchers {
    /// Oldest first. One leaves when it is woken.
    waiting: Vec<Watcher>,
    next_serial: u64,
    /// How many of them are `Interest::Unexpected`.
    probes: usize,
}

impl Watchers {
    pub(super) fn new(capacity: usize) -> Self {
        Self { waiting: Vec::with_capacity(capacity), next_serial: 0, probes: 0 }
    }

    fn position(&self, watch: &Watch) -> Option<usize> {
        let serial = watch.0?;
        self.waiting.binary_search_by_key(&serial, |watcher| watcher.serial).ok()
    }

    pub(super) fn add(
        &mut self,
        watch: &mut Watch,
        interest: Interest,
        waker: &Waker,
        wakers: &mut Wakers,
    ) {
        if let Some(position) = self.position(watch) {
            return wakers.update(&mut self.waiting[position].waker, waker);
        }
        let serial = *watch.0.insert(self.next_serial);
        self.next_serial += 1;
        self.probes += usize::from(matches!(interest, Interest::Unexpected(_)));
        self.waiting.push(Watcher { serial, interest, waker: Some(waker.clone()) });
    }

    #[inline]
    pub(super) fn remove(&mut self, watch: &mut Watch, wakers: &mut Wakers) {
        if let Some(position) = self.position(watch) {
            let watcher = self.waiting.remove(position);
            self.probes -= usize::from(matches!(watcher.interest, Interest::Unexpected(_)));
            wakers.discard(watcher.waker);
        }
        watch.0 = None;
    }

    #[inline]
    pub(super) fn has_probes(&self) -> bool {
        self.probes != 0
    }

    pub(super) fn notify(&mut self, wakers: &mut Wakers, mut is_due: impl FnMut(Interest) -> bool) {
        for watcher in self.waiting.extract_if(.., |watcher| is_due(watcher.interest)) {
            self.probes -= usize::from(matches!(watcher.interest, Interest::Unexpected(_)));
            wakers.wake(watcher.waker);
        }
    }
}
