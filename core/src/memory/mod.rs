//! Containers that live in memory which the core is handed.

mod arena;
mod copy;
mod list;
mod pool;
mod processor;
mod ring;
mod table;
mod timer_tree;

pub use arena::{Arena, footprint};
pub(crate) use copy::{
    LINE_BYTES, copy_arrived, copy_bytes, copy_words, is_copied_by_string, prefetch_for_read,
    prefetch_for_write, prefetch_for_write_at,
};
pub use copy::{SHORT_COPY_BYTES, copy_long};
pub use list::{Links, List, Nodes};
pub use pool::{FlatPool, Pool};
pub(crate) use processor::{gains_by_early_stores, only_stores_take_lines};
pub(crate) use ring::Ring;
pub use table::{FlatTable, Table};
pub(crate) use timer_tree::TimerTree;

/// The index of no entry.
pub const NONE: u32 = u32::MAX;

/// `index`, unless it is [`NONE`].
#[inline]
pub(crate) fn present(index: u32) -> Option<u32> {
    (index != NONE).then_some(index)
}
