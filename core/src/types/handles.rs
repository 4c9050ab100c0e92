//! The names by which a program knows a worker's objects.

use core::{fmt, num::NonZeroU64};

/// An entry's index, and its generation at the time. A live entry's generation is odd.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Handle(NonZeroU64);

/// Names no entry of any pool.
impl Default for Handle {
    fn default() -> Self {
        Self(NonZeroU64::MAX)
    }
}

impl Handle {
    pub(crate) fn new(index: u32, generation: u32) -> Self {
        const ODD: NonZeroU64 = NonZeroU64::new(1 << 32).unwrap();
        Self(ODD | (u64::from(generation) << 32 | u64::from(index)))
    }

    /// Reads what [`Handle::to_bits`] wrote. Bits that no live entry could have give `None`.
    #[inline]
    pub fn from_bits(bits: u64) -> Option<Self> {
        NonZeroU64::new(bits).filter(|_| bits >> 32 & 1 == 1).map(Self)
    }

    /// The handle as a number, which is never zero.
    pub fn to_bits(self) -> u64 {
        self.0.get()
    }

    /// The entry's position in its pool.
    pub fn index(self) -> u32 {
        self.0.get() as u32
    }

    /// How the handle tells this use of the entry from others.
    pub fn generation(self) -> u32 {
        (self.0.get() >> 32) as u32
    }
}

macro_rules! handle {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        ///
        /// A handle whose object is gone is stale, and using it is an error.
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub(crate) Handle);

        impl $name {
            /// The handle as a number, which is never zero.
            pub fn to_bits(self) -> u64 {
                self.0.to_bits()
            }

            /// Reads what `to_bits` wrote. Any other number gives `None` or a stale handle.
            #[inline]
            pub fn from_bits(bits: u64) -> Option<Self> {
                Handle::from_bits(bits).map(Self)
            }

            pub(crate) fn index(self) -> u32 {
                self.0.index()
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({}.{:x})", stringify!($name), self.0.index(), self.0.generation())
            }
        }
    };
}

handle! {
    /// A connection to one peer, from `connect` or an accepted request until it is released.
    Endpoint
}
handle! {
    /// An operation under way, until its completion is taken.
    Request
}
handle! {
    /// A name under which a worker takes requests to connect.
    Listener
}
handle! {
    /// Memory that is registered for peers to reach.
    Region
}
handle! {
    /// A message that was kept or claimed, until it is fetched or discarded, or its endpoint closed.
    Stored
}
