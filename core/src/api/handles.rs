//! The names by which a program knows a worker's objects.

use core::fmt;

use crate::memory::Handle;

macro_rules! handle {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        ///
        /// A handle whose object is gone is stale, and using it is an error.
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub(crate) Handle);

        impl $name {
            /// The handle as a number, which is never zero.
            #[inline]
            pub fn to_bits(self) -> u64 {
                self.0.to_bits()
            }

            /// Reads what `to_bits` wrote. Any other number gives `None` or a stale handle.
            #[inline]
            pub fn from_bits(bits: u64) -> Option<Self> {
                Handle::from_bits(bits).map(Self)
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
