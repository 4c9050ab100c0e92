//! Tag matching. Both sides look at their oldest entry first, since traffic mostly comes in the
//! order in which it was expected, and build an index only when that fails.

mod index;
mod posted;
mod unexpected;

pub(crate) use index::{Index, Key};
pub use posted::Receives;
pub use unexpected::Arrivals;

use crate::memory::NONE;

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
    #[inline(always)]
    pub fn accepts(&self, tag: u64, source: u32) -> bool {
        (self.tag ^ tag) & self.mask == 0 && (self.source == NONE || self.source == source)
    }

    fn class(&self) -> Class {
        Class { mask: self.mask, directed: self.source != NONE }
    }
}

/// Patterns of one class look at the same bits, so one hash lookup serves them all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Class {
    mask: u64,
    directed: bool,
}

impl Class {
    /// The key of a message or pattern, when this is the `number`-th class of its index.
    #[inline]
    fn key(self, number: usize, tag: u64, source: u32) -> Key {
        let source = if self.directed { source } else { 0 };
        Key { word: tag & self.mask, scope: source << 3 | number as u32 }
    }
}

#[cfg(test)]
mod tests;
