//! What the three processes say to each other: an id, and plain data.

use spinwire::Message;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The tag of each [`Quote`] on the feed's topic: what it is a price of.
pub const INSTRUMENT: u64 = 1;
/// An [`Order`], from a strategy to the gateway.
pub const ORDER: u16 = 2;
/// The same [`Order`], back from the gateway once it is filled.
pub const FILL: u16 = 3;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Quote {
    pub price_cents: u64,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Order {
    pub number: u64,
    pub price_cents: u64,
    /// Negative for a sale.
    pub shares: i64,
}

/// The message's data, if it has this id and the right length.
pub fn read<T: FromBytes>(message: &Message, id: u16) -> Option<T> {
    T::read_from_bytes(message.data().filter(|_| message.id() == id)?).ok()
}
