//! Handles as C sees them: a number in a struct of its own, so that one cannot pass for another.

use spinwire::{Error, Resource};

/// A worker. Like every handle it is opaque, may be copied and compared, and is null when zeroed.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Worker {
    pub(crate) bits: u64,
}

/// A connection to one peer.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Endpoint {
    bits: u64,
}

/// An operation under way.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Request {
    bits: u64,
}

/// A name under which a worker takes requests to connect.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Listener {
    bits: u64,
}

/// Memory that is registered for peers to reach.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Region {
    bits: u64,
}

/// A message that was kept or claimed.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Stored {
    bits: u64,
}

macro_rules! conversions {
    ($($name:ident: $resource:ident),*) => {$(
        impl $name {
            pub(crate) fn get(self) -> Result<spinwire::$name, Error> {
                spinwire::$name::from_bits(self.bits).ok_or(Error::Stale(Resource::$resource))
            }
        }

        impl From<spinwire::$name> for $name {
            #[inline]
            fn from(handle: spinwire::$name) -> Self {
                Self { bits: handle.to_bits() }
            }
        }
    )*};
}

conversions!(Endpoint: Endpoint, Request: Request, Listener: Listener, Region: Region, Stored: Message);

impl Endpoint {
    pub(crate) fn unless_null(self) -> Result<Option<spinwire::Endpoint>, Error> {
        (self.bits != 0).then(|| self.get()).transpose()
    }
}
