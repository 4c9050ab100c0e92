//! Containers that live in memory which the core is handed.

mod arena;
mod copy;
mod list;
mod pool;
mod ring;
mod table;

pub use arena::{Arena, Memory, footprint};
pub(crate) use copy::{copy_arrived, copy_bytes, prefetch_for_read, prefetch_for_write};
pub use list::{Links, List, Nodes};
pub use pool::{Handle, Pool};
pub(crate) use ring::Ring;
pub use table::Table;

/// The index of no entry.
pub const NONE: u32 = u32::MAX;

/// `index`, unless it is [`NONE`].
#[inline(always)]
pub(crate) fn present(index: u32) -> Option<u32> {
    (index != NONE).then_some(index)
}
