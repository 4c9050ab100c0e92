//! A set of transports, in one byte.

use crate::common::TransportKind;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Kinds(u8);

impl Kinds {
    pub(super) fn only(kind: TransportKind) -> Self {
        Self(1 << kind as u8)
    }

    #[inline(always)]
    pub(super) fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub(super) fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(super) fn with(self, kind: TransportKind) -> Self {
        self.union(Self::only(kind))
    }

    pub(super) fn without(self, kind: TransportKind) -> Self {
        Self(self.0 & !Self::only(kind).0)
    }

    /// The first member at or after `kind`, going round.
    pub(super) fn first_from(self, kind: TransportKind) -> Option<TransportKind> {
        let later = Self(self.0 & u8::MAX << kind as u8);
        if later.is_empty() { self } else { later }.next()
    }

    /// The first member after `kind`, going round; `kind` itself if there is no other.
    pub(super) fn next_after(self, kind: TransportKind) -> TransportKind {
        self.without(kind).first_from(kind).unwrap_or(kind)
    }
}

/// From the most preferred to the least.
impl Iterator for Kinds {
    type Item = TransportKind;

    fn next(&mut self) -> Option<TransportKind> {
        let kind = *TransportKind::ALL.get(self.0.trailing_zeros() as usize)?;
        *self = self.without(kind);
        Some(kind)
    }
}
