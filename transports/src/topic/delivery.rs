//! What a subscriber tells its program.

use spinwire_core::Error;
use spinwire_core::broadcast::Item;

/// One thing that has happened on a topic, in the order in which it did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delivery<'call> {
    /// The subscriber has joined a publisher. This comes before anything else of its stream.
    #[non_exhaustive]
    Started {
        /// A random number, which no other publisher has, nor the same one after a restart.
        stream: u64,
        /// The number of the message from which the subscriber starts.
        sequence: u64,
    },
    /// A message.
    Message(Message<'call>),
    /// Messages that the subscriber will never get.
    #[non_exhaustive]
    Gap {
        /// The number of the first.
        first: u64,
        /// How many.
        count: u64,
    },
    /// The publisher has closed the topic, and every message was delivered or was in a gap.
    Closed,
    /// The subscriber could not join, was evicted, or has lost its publisher, of whose messages it
    /// has delivered what it could still reach.
    Failed(Error),
}

/// A topic's message, lent for one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<'call> {
    sequence: u64,
    tag: u64,
    skipped: u64,
    data: &'call [u8],
}

impl<'call> Message<'call> {
    /// Its number. A stream's first message has 1.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// The 64 bits that the publisher gave it.
    pub fn tag(&self) -> u64 {
        self.tag
    }

    /// The data, 8-byte aligned.
    pub fn data(&self) -> &'call [u8] {
        self.data
    }

    /// How many messages a [latest](super::Mode::Latest) subscriber has passed over to get to this
    /// one. Any other is told by [`Delivery::Gap`], and finds zero here.
    pub fn skipped(&self) -> u64 {
        self.skipped
    }
}

impl<'call> Delivery<'call> {
    #[inline(always)]
    pub(super) fn of(item: Item<'call>) -> Self {
        match item {
            Item::Message { sequence, tag, skipped, data } => {
                Self::Message(Message { sequence, tag, skipped, data })
            }
            Item::Gap { first, count } => Self::Gap { first, count },
        }
    }
}
