//! Tag matching. Both sides look at their oldest entry first, since traffic mostly comes in the
//! order in which it was expected, and build an index only when that fails.

mod index;
mod posted;
mod unexpected;

pub(crate) use index::{Index, Key};
pub use posted::Receives;
pub use unexpected::UnexpectedQueue;

use crate::memory::NONE;

/// A source is an endpoint's index in its low 20 bits, and a tag space in the 8 above them.
const SPACE_SHIFT: u32 = 20;
const SPACE_BITS: u32 = 0xff << SPACE_SHIFT;

/// The source of the messages that the endpoint with this index sends in a tag space.
pub(crate) fn source_in(space: u8, peer: u32) -> u32 {
    u32::from(space) << SPACE_SHIFT | peer & !SPACE_BITS
}

/// The wildcard that accepts every source in the tag space of `source`: [`NONE`] in space 0.
pub(crate) fn any_source_like(source: u32) -> u32 {
    NONE ^ source & SPACE_BITS
}

/// What a receive accepts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pattern {
    /// The tag, of which only the bits in `mask` count.
    pub tag: u64,
    /// The bits that must be equal.
    pub mask: u64,
    /// The endpoint's index, or [`NONE`] for any.
    pub source: u32,
}

impl Pattern {
    /// Whether a message with this tag and source matches.
    pub fn accepts(&self, tag: u64, source: u32) -> bool {
        (self.tag ^ tag) & self.mask == 0
            && (self.source == source || self.source == any_source_like(source))
    }

    fn class(&self) -> Class {
        Class { mask: self.mask, directed: self.endpoint().is_some() }
    }

    /// The index of the endpoint that it names as its source.
    fn endpoint(&self) -> Option<u32> {
        (self.source | SPACE_BITS != NONE).then_some(self.source & !SPACE_BITS)
    }

    /// The key under which it finds its messages, when its class is the `number`-th of its index.
    fn key(&self, number: usize) -> Key {
        let class = self.class();
        class.key(number, self.tag, if class.directed { self.source } else { !self.source })
    }
}

/// Patterns of one class look at the same bits, so one hash lookup serves them all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Class {
    mask: u64,
    directed: bool,
}

impl Class {
    /// The key of a message, when this is the `number`-th class of its index.
    fn key(self, number: usize, tag: u64, source: u32) -> Key {
        let source = if self.directed { source } else { source & SPACE_BITS };
        Key { word: tag & self.mask, scope: source << 3 | number as u32 }
    }
}

#[cfg(test)]
mod tests;
