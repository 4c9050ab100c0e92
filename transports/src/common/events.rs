//! The link events that wait for the core.

use std::collections::VecDeque;

use spinwire_core::transport::{LinkEvent, LinkId};

/// Events beyond these cost only address space until they are needed.
const RESIDENT_EVENTS: usize = 512;

/// Oldest first. Up to its capacity, it does not allocate.
pub(crate) struct EventQueue(VecDeque<LinkEvent>);

impl EventQueue {
    pub(crate) fn new(capacity: usize) -> Self {
        let mut events = VecDeque::with_capacity(capacity);
        events.resize(capacity.min(RESIDENT_EVENTS), LinkEvent::Up(LinkId(0)));
        std::hint::black_box(&mut events).clear();
        Self(events)
    }

    #[inline]
    pub(crate) fn push(&mut self, event: LinkEvent) {
        self.0.push_back(event);
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<LinkEvent> {
        let event = self.0.pop_front()?;
        if self.0.is_empty() {
            // Back to the start of the ring, whose pages are present.
            self.0.clear();
        }
        Some(event)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Drops the events of a link that is being closed.
    pub(crate) fn purge(&mut self, closed: LinkId) {
        self.0.retain(|event| match *event {
            LinkEvent::Up(link)
            | LinkEvent::Down(link, _)
            | LinkEvent::Writable(link)
            | LinkEvent::Filled(link)
            | LinkEvent::Finished { link, .. } => link != closed,
            _ => true,
        });
    }
}

#[cfg(test)]
mod tests {
    use spinwire_core::Error;
    use spinwire_core::transport::Token;

    use super::*;

    #[test]
    fn purge_drops_every_event_of_its_link_and_keeps_the_others_in_order() {
        let events_of = |link| {
            [
                LinkEvent::Up(link),
                LinkEvent::Writable(link),
                LinkEvent::Filled(link),
                LinkEvent::Finished { link, token: Token(1), fetched: 0 },
                LinkEvent::Down(link, Error::PeerLost),
            ]
        };
        let mut queue = EventQueue::new(4);
        for (closed, open) in events_of(LinkId(1)).into_iter().zip(events_of(LinkId(2))) {
            queue.push(closed);
            queue.push(open);
        }
        queue.purge(LinkId(1));
        assert!(std::iter::from_fn(|| queue.pop()).eq(events_of(LinkId(2))));
    }
}
