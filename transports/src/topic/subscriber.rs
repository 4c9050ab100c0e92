//! The reading end of a topic.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use spinwire_core::Error;
use spinwire_linux::fork_depth;

use super::memory::OwnedReader;
use super::subscription::Subscription;
use super::{Delivery, Mutex, SubscriberStats};
use crate::common::Name;

/// Reads a topic. [`Worker::subscriber`](crate::Worker::subscriber) makes one.
///
/// [`poll`](Self::poll) it, or [`attach`](crate::Worker::attach) it to its worker, whose handler
/// then gets its deliveries. Either way the worker has to make progress, for it finds the
/// publisher and notices its death. Dropping it unsubscribes. In a forked child it fails with
/// [`Error::Forked`].
pub struct Subscriber {
    /// Dropped before the subscription, whose socket tells the publisher that it is gone.
    reader: Option<OwnedReader>,
    fork_depth: u32,
    has_changed_state: Arc<AtomicBool>,
    has_ended: bool,
    pub(super) subscription: Arc<Mutex<Subscription>>,
    name: Name,
}

impl Subscriber {
    pub(super) fn new(subscription: Subscription) -> Self {
        Self {
            reader: None,
            fork_depth: fork_depth(),
            has_changed_state: Arc::clone(&subscription.has_changed_state),
            has_ended: false,
            name: subscription.name(),
            subscription: Arc::new(Mutex::new(subscription)),
        }
    }

    /// Shows `visit` up to `limit` deliveries, and returns how many.
    ///
    /// A reliable subscriber is lent the ring's own bytes, which it gives back when the call ends.
    /// If `visit` panics, what it was shown counts as delivered.
    #[inline(always)]
    pub fn poll(&mut self, limit: usize, mut visit: impl FnMut(Delivery<'_>)) -> usize {
        if let Some(reader) = &mut self.reader
            && self.fork_depth == fork_depth()
        {
            let count = reader.poll(limit, |item| visit(Delivery::of(item)));
            if count > 0 || (reader.stop().is_none() && !self.has_changed_state.load(Relaxed)) {
                return count;
            }
        }
        self.next_event(limit).map(visit).is_some().into()
    }

    #[inline(never)]
    fn next_event(&mut self, limit: usize) -> Option<Delivery<'static>> {
        if self.has_ended || limit == 0 {
            return None;
        }
        if self.is_forked() {
            (self.reader, self.has_ended) = (None, true);
            return Some(Delivery::Failed(Error::Forked));
        }
        if self.reader.is_none() && !self.has_changed_state.load(Relaxed) {
            return None;
        }
        let mut subscription = self.subscription.lock();
        let event = subscription.advance(&mut self.reader);
        self.has_ended = subscription.has_ended();
        event
    }

    /// A child must not even take the lock, which a thread of its parent may have held.
    fn is_forked(&self) -> bool {
        self.fork_depth != fork_depth()
    }

    /// Whether a [`poll`](Self::poll) has something to do, if only to pass over filtered messages.
    pub fn is_readable(&self) -> bool {
        !self.has_ended && (self.is_forked() || self.subscription.lock().is_readable())
    }

    /// Whether it has delivered its end, and will not [rejoin](super::Subscribe::rejoin).
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Whether its worker's [`wait`](crate::Worker::wait) ends and [`arm`](crate::Worker::arm) fails
    /// while it is readable. Turn this off while it is not being polled. Default: yes.
    pub fn wake_worker(&mut self, wakes_worker: bool) {
        if !self.is_forked() {
            self.subscription.lock().wakes_worker = wakes_worker;
        }
    }

    /// The topic's name.
    pub fn name(&self) -> Name {
        self.name
    }

    /// How far it is behind, and what it has missed.
    pub fn stats(&self) -> SubscriberStats {
        if self.is_forked() { SubscriberStats::default() } else { self.subscription.lock().stats() }
    }
}

impl fmt::Debug for Subscriber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscriber").field("name", &self.name).finish_non_exhaustive()
    }
}
