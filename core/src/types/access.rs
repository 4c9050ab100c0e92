//! What a peer may do to a region.

use super::Error;

bitflags::bitflags! {
    /// The rights with which a region is registered.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Access: u8 {
        /// Peers may get.
        const READ = 1;
        /// Peers may put.
        const WRITE = 2;
        /// Peers may use 64-bit add and compare-and-swap. Without [`Access::ATOMIC`], an RDMA
        /// adapter can do these itself.
        const ATOMIC_BASIC = 4;
        /// Peers may use every atomic, of both widths.
        const ATOMIC = 4 | 8;
    }
}

impl Access {
    /// Whether a peer can change the region's bytes.
    pub(crate) fn mutates(self) -> bool {
        self.intersects(Self::WRITE | Self::ATOMIC)
    }

    /// Checks an operation that needs `right` against a region with these rights.
    #[inline]
    pub(crate) fn permits(
        self,
        right: Self,
        region_len: u64,
        offset: u64,
        len: u64,
    ) -> Result<(), Error> {
        if !self.contains(right) {
            Err(Error::AccessDenied)
        } else if offset > region_len || len > region_len - offset {
            Err(Error::OutOfBounds)
        } else if right.intersects(Self::ATOMIC) && !offset.is_multiple_of(len) {
            Err(Error::Misaligned)
        } else {
            Ok(())
        }
    }
}

/// An atomic operation on a word, which is a `u32` or a `u64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Atomic<W = u64> {
    /// Adds, wrapping around.
    Add(W),
    /// Bitwise and.
    And(W),
    /// Bitwise or.
    Or(W),
    /// Bitwise exclusive or.
    Xor(W),
    /// Replaces the word.
    Swap(W),
    /// Replaces the word only if it has the expected value.
    CompareSwap {
        /// The value that the word must have.
        expected: W,
        /// Its replacement.
        new: W,
    },
}

/// The width of an atomic: `u32` or `u64`.
pub trait Word: Into<u64> + sealed::Sealed {}

impl Word for u32 {}
impl Word for u64 {}

mod sealed {
    pub trait Sealed {}
    impl Sealed for u32 {}
    impl Sealed for u64 {}
}

/// A position in a region, which is known by its handle or by its number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RemoteAddress {
    pub region: u64,
    pub offset: u64,
}

/// An atomic of either width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SizedAtomic {
    pub operation: Atomic,
    pub wide: bool,
}

impl<W: Word> From<Atomic<W>> for SizedAtomic {
    #[inline]
    fn from(atomic: Atomic<W>) -> Self {
        let operation = match atomic {
            Atomic::Add(operand) => Atomic::Add(operand.into()),
            Atomic::And(operand) => Atomic::And(operand.into()),
            Atomic::Or(operand) => Atomic::Or(operand.into()),
            Atomic::Xor(operand) => Atomic::Xor(operand.into()),
            Atomic::Swap(operand) => Atomic::Swap(operand.into()),
            Atomic::CompareSwap { expected, new } => {
                Atomic::CompareSwap { expected: expected.into(), new: new.into() }
            }
        };
        Self { operation, wide: size_of::<W>() == 8 }
    }
}

impl SizedAtomic {
    /// The word's size in bytes.
    pub fn len(self) -> usize {
        if self.wide { 8 } else { 4 }
    }

    /// The right that it needs.
    pub fn right(self) -> Access {
        match self.operation {
            Atomic::Add(_) | Atomic::CompareSwap { .. } if self.wide => Access::ATOMIC_BASIC,
            _ => Access::ATOMIC,
        }
    }
}
