//! What a peer may do to a region.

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
