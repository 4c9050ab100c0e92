//! An array that can grow.

use core::ops::{Index, IndexMut};

use super::{Arena, footprint};

/// Entries in each piece of a table's growth.
const CHUNK: usize = 64;

/// A table that grows by moving to a larger array, and leaves the old one unused. That suits growth
/// by doubling, and makes every lookup direct.
pub type FlatTable<T> = Table<T, true>;

/// An array whose entries never move: its first part is indexed directly, and its growth through a
/// directory. With `FLAT`, see [`FlatTable`].
pub struct Table<T: 'static, const FLAT: bool = false> {
    first: &'static mut [T],
    directory: &'static mut [&'static mut [T]],
    chunks: usize,
}

impl<T: Default, const FLAT: bool> Table<T, FLAT> {
    /// The memory that [`Table::new`] takes.
    pub const fn bytes(len: usize) -> usize {
        footprint::<T>(len)
    }

    /// A table of `len` default entries.
    pub fn new(arena: &mut Arena, len: usize) -> Self {
        Self { first: arena.take(len, T::default), directory: &mut [], chunks: 0 }
    }

    /// The memory that [`Table::grow_to`] takes.
    pub fn growth_bytes(&self, len: usize) -> usize {
        if FLAT {
            return if len > self.len() { footprint::<T>(len) } else { 0 };
        }
        let (chunks, directory) = self.growth(len);
        footprint::<T>(chunks * CHUNK) + footprint::<&mut [T]>(directory.unwrap_or(0))
    }

    /// The length that [`Table::grow_to`] leads to.
    pub fn len_after(&self, len: usize) -> usize {
        if FLAT { len.max(self.len()) } else { self.len() + self.growth(len).0 * CHUNK }
    }

    /// Adds default entries until there are at least `len`.
    pub fn grow_to(&mut self, arena: &mut Arena, len: usize) {
        if len <= self.len() {
            return;
        }
        if FLAT {
            let larger = arena.take(len, T::default);
            larger[..self.first.len()].swap_with_slice(self.first);
            self.first = larger;
            return;
        }
        let (chunks, directory) = self.growth(len);
        if let Some(size) = directory {
            let larger = arena.take(size, Default::default);
            larger[..self.chunks].swap_with_slice(&mut self.directory[..self.chunks]);
            self.directory = larger;
        }
        for chunk in arena.take(chunks * CHUNK, T::default).chunks_exact_mut(CHUNK) {
            self.directory[self.chunks] = chunk;
            self.chunks += 1;
        }
    }

    /// The chunks to add, and the size of a new directory if the present one is too small.
    fn growth(&self, len: usize) -> (usize, Option<usize>) {
        let added = len.saturating_sub(self.len()).div_ceil(CHUNK);
        let total = self.chunks + added;
        (added, (total > self.directory.len()).then_some(total * 2))
    }
}

impl<T, const FLAT: bool> Table<T, FLAT> {
    /// The number of entries.
    #[expect(clippy::len_without_is_empty, reason = "a table's length is a capacity")]
    pub fn len(&self) -> usize {
        self.first.len() + self.chunks * CHUNK
    }

    /// Whether there is an entry at `index`.
    pub fn contains(&self, index: u32) -> bool {
        (index as usize) < self.first.len() || (!FLAT && (index as usize) < self.len())
    }
}

impl<T, const FLAT: bool> Index<u32> for Table<T, FLAT> {
    type Output = T;

    #[inline]
    fn index(&self, index: u32) -> &T {
        let index = index as usize;
        if FLAT || index < self.first.len() {
            return &self.first[index];
        }
        let index = index - self.first.len();
        &self.directory[index / CHUNK][index % CHUNK]
    }
}

impl<T, const FLAT: bool> IndexMut<u32> for Table<T, FLAT> {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut T {
        let index = index as usize;
        if FLAT || index < self.first.len() {
            return &mut self.first[index];
        }
        let index = index - self.first.len();
        &mut self.directory[index / CHUNK][index % CHUNK]
    }
}
