//! An array that can grow without moving its entries.

use core::ops::{Index, IndexMut};

use super::{Arena, footprint};

/// Entries in each piece of a table's growth.
const CHUNK: usize = 64;

/// An array whose first part is indexed directly, and whose growth through a directory.
pub struct Table<T: 'static> {
    first: &'static mut [T],
    directory: &'static mut [&'static mut [T]],
    chunks: usize,
}

impl<T: Default> Table<T> {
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
        let (chunks, directory) = self.growth(len);
        footprint::<T>(chunks * CHUNK) + footprint::<&mut [T]>(directory.unwrap_or(0))
    }

    /// The length that [`Table::grow_to`] leads to.
    pub fn len_after(&self, len: usize) -> usize {
        self.len() + self.growth(len).0 * CHUNK
    }

    /// Adds default entries until there are at least `len`.
    pub fn grow_to(&mut self, arena: &mut Arena, len: usize) {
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

impl<T> Table<T> {
    /// The number of entries.
    #[expect(clippy::len_without_is_empty, reason = "a table's length is a capacity")]
    pub fn len(&self) -> usize {
        self.first.len() + self.chunks * CHUNK
    }

    /// The entry at `index`, if there is one.
    #[inline]
    pub fn get(&self, index: u32) -> Option<&T> {
        let index = index as usize;
        if index < self.first.len() {
            return Some(&self.first[index]);
        }
        core::hint::cold_path();
        let index = index - self.first.len();
        self.directory.get(index / CHUNK)?.get(index % CHUNK)
    }

    /// Like [`Table::get`], for writing.
    #[inline]
    pub fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        let index = index as usize;
        if index < self.first.len() {
            return Some(&mut self.first[index]);
        }
        core::hint::cold_path();
        let index = index - self.first.len();
        self.directory.get_mut(index / CHUNK)?.get_mut(index % CHUNK)
    }
}

impl<T> Index<u32> for Table<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: u32) -> &T {
        self.get(index).expect("an index of our own is in its table")
    }
}

impl<T> IndexMut<u32> for Table<T> {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut T {
        self.get_mut(index).expect("an index of our own is in its table")
    }
}
