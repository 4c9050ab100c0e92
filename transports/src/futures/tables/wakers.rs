//! Wakers that wait for the lock to be free.

use std::collections::VecDeque;
use std::task::Waker;

use arrayvec::ArrayVec;

enum Deferred {
    Wake(Waker),
    Drop(#[expect(dead_code, reason = "it is only dropped")] Waker),
}

pub(in crate::futures) struct Wakers(VecDeque<Deferred>);

pub(in crate::futures) struct Batch(ArrayVec<Deferred, 8>);

impl Wakers {
    pub(super) fn new(capacity: usize) -> Self {
        Self(VecDeque::with_capacity(capacity))
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn wake(&mut self, waker: Option<Waker>) {
        if let Some(waker) = waker {
            self.0.push_back(Deferred::Wake(waker));
        }
    }

    #[inline]
    pub fn discard(&mut self, waker: Option<Waker>) {
        if let Some(waker) = waker {
            self.0.push_back(Deferred::Drop(waker));
        }
    }

    /// Makes `place` wake what `waker` does.
    #[inline]
    pub fn update(&mut self, place: &mut Option<Waker>, waker: &Waker) {
        if !place.as_ref().is_some_and(|present| present.will_wake(waker)) {
            self.discard(place.replace(waker.clone()));
        }
    }

    pub fn take_batch(&mut self) -> Batch {
        let mut batch = ArrayVec::new();
        batch.extend(self.0.drain(..self.0.len().min(batch.capacity())));
        Batch(batch)
    }
}

impl Batch {
    pub fn deliver(self) {
        for deferred in self.0 {
            if let Deferred::Wake(waker) = deferred {
                waker.wake();
            }
        }
    }
}
