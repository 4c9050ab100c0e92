//! Broadcast: one writer, and any number of readers that it never waits for unless they ask.
//!
//! | Part | Job |
//! |---|---|
//! | [`Ring`] | The layout of the shared memory, which readers only read |
//! | [`Writer`] | Appends records, and gives up the oldest ones a segment at a time |
//! | [`Reader`] | Lends or copies messages, and counts the ones that it missed |
//! | [`Cursor`] | One reader's position, in memory of its own; eviction and sleep |
//! | [`History`] | What the ring holds, for those who join and for repairs |
//! | [`repair`] | The protocol between hosts |
//!
//! Nothing here knows of workers, endpoints or transports.

mod cursor;
mod history;
mod reader;
pub mod repair;
mod ring;
mod word;
mod writer;

pub use cursor::{Cursor, Sleepers};
pub use history::History;
pub use reader::{Filter, Item, Mode, Reader, Stop};
pub use ring::{Control, Place, Ring, Start};
pub use word::Word;
pub use writer::Writer;
