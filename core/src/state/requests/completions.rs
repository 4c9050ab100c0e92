//! The complete requests that the handler has yet to see, oldest first.

use super::DELIVERY_CHAIN;
use crate::memory::{List, Nodes, Ring};

const RECENT: usize = 128;

/// Most leave in the order in which they came, and for those a ring costs a third of what a list
/// does. The others move to the list, from which any can be removed.
#[derive(Default)]
pub(super) struct CompletionQueue {
    older: List<DELIVERY_CHAIN>,
    recent: Ring<u32, RECENT>,
}

impl CompletionQueue {
    pub fn is_empty(&self) -> bool {
        self.older.is_empty() && self.recent.is_empty()
    }

    #[inline]
    pub fn push(&mut self, requests: &mut impl Nodes<DELIVERY_CHAIN>, request: u32) {
        if self.recent.is_full() {
            self.age(requests);
        }
        self.recent.push(request);
    }

    #[inline]
    pub fn pop(&mut self, requests: &mut impl Nodes<DELIVERY_CHAIN>) -> Option<u32> {
        if self.older.is_empty() { self.recent.pop() } else { self.older.pop(requests) }
    }

    /// Removes a request that is here.
    #[inline]
    pub fn remove(&mut self, requests: &mut impl Nodes<DELIVERY_CHAIN>, request: u32) {
        if self.recent.pop_if(|&oldest| oldest == request).is_none() {
            self.remove_out_of_turn(requests, request);
        }
    }

    #[cold]
    fn remove_out_of_turn(&mut self, requests: &mut impl Nodes<DELIVERY_CHAIN>, request: u32) {
        self.age(requests);
        self.older.remove(requests, request);
    }

    #[cold]
    fn age(&mut self, requests: &mut impl Nodes<DELIVERY_CHAIN>) {
        while let Some(request) = self.recent.pop() {
            self.older.push(requests, request);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::{Arena, Links, Table};

    #[test]
    fn order_survives_overflow_and_removal_from_anywhere() {
        let mut links = Table::<Links>::new(&mut Arena::leaked(Table::<Links>::bytes(400)), 400);
        let mut completed = CompletionQueue::default();
        (0..300).for_each(|request| completed.push(&mut links, request));
        for request in [256, 5, 299] {
            completed.remove(&mut links, request);
        }
        (300..400).for_each(|request| completed.push(&mut links, request));
        let expected = (0..400).filter(|request| ![256, 5, 299].contains(request));
        assert!(core::iter::from_fn(|| completed.pop(&mut links)).eq(expected));
        assert!(completed.is_empty());
    }
}
