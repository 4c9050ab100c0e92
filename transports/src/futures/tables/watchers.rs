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
    /// Any pass with work, after which a publisher may have room or fewer subscribers.
    Work,
    /// Something to read for the subscriber with this number.
    Topic(u64),
}

/// How many watchers have an interest of which no handler hears, and that the driver must check.
#[derive(Default)]
struct Checked {
    after_work: usize,
    after_each_pass: usize,
}

impl Checked {
    fn add(&mut self, interest: Interest, change: isize) {
        let count = match interest {
            Interest::Unexpected(_) | Interest::Work => &mut self.after_work,
            Interest::Topic(_) => &mut self.after_each_pass,
            _ => return,
        };
        *count = count.wrapping_add_signed(change);
    }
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
    checked: Checked,
}

impl Watchers {
    pub(super) fn new(capacity: usize) -> Self {
        Self { waiting: Vec::with_capacity(capacity), next_serial: 0, checked: Checked::default() }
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
        self.checked.add(interest, 1);
        self.waiting.push(Watcher { serial, interest, waker: Some(waker.clone()) });
    }

    #[inline]
    pub(super) fn remove(&mut self, watch: &mut Watch, wakers: &mut Wakers) {
        if let Some(position) = self.position(watch) {
            let watcher = self.waiting.remove(position);
            self.checked.add(watcher.interest, -1);
            wakers.discard(watcher.waker);
        }
        watch.0 = None;
    }

    #[inline]
    pub(super) fn has_probes(&self) -> bool {
        self.checked.after_work != 0
    }

    #[inline]
    pub(super) fn has_readers(&self) -> bool {
        self.checked.after_each_pass != 0
    }

    pub(super) fn has(&self, interest: Interest) -> bool {
        self.waiting.iter().any(|watcher| watcher.interest == interest)
    }

    pub(super) fn notify(&mut self, wakers: &mut Wakers, mut is_due: impl FnMut(Interest) -> bool) {
        for watcher in self.waiting.extract_if(.., |watcher| is_due(watcher.interest)) {
            self.checked.add(watcher.interest, -1);
            wakers.wake(watcher.waker);
        }
    }
}
