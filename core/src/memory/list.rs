//! Doubly linked lists of indices, whose links live in the entries.

use super::{NONE, Table, present};

/// An entry's neighbours in one list.
#[derive(Clone, Copy, Debug, Default)]
pub struct Links {
    pub(super) previous: u32,
    pub(super) next: u32,
}

/// Entries that can be in a [`List`]. One with several chains can be in a list of each at once.
pub trait Nodes<const CHAIN: usize> {
    /// The links of the entry at `index`.
    fn links(&self, index: u32) -> &Links;
    /// The same, for writing.
    fn links_mut(&mut self, index: u32) -> &mut Links;
}

impl Nodes<0> for [Links] {
    #[inline]
    fn links(&self, index: u32) -> &Links {
        &self[index as usize]
    }

    #[inline]
    fn links_mut(&mut self, index: u32) -> &mut Links {
        &mut self[index as usize]
    }
}

impl<const FLAT: bool> Nodes<0> for Table<Links, FLAT> {
    #[inline]
    fn links(&self, index: u32) -> &Links {
        &self[index]
    }

    #[inline]
    fn links_mut(&mut self, index: u32) -> &mut Links {
        &mut self[index]
    }
}

/// A FIFO from which any entry can be removed in constant time.
#[derive(Clone, Copy, Debug)]
pub struct List<const CHAIN: usize = 0> {
    head: u32,
    tail: u32,
}

impl<const CHAIN: usize> Default for List<CHAIN> {
    fn default() -> Self {
        Self { head: NONE, tail: NONE }
    }
}

impl<const CHAIN: usize> List<CHAIN> {
    /// Whether there is no entry.
    pub fn is_empty(&self) -> bool {
        self.head == NONE
    }

    /// The oldest entry.
    pub fn first(&self) -> Option<u32> {
        present(self.head)
    }

    /// The newest entry.
    pub fn last(&self) -> Option<u32> {
        present(self.tail)
    }

    /// The entry after `index`. Read it before removing `index`, to walk a list that changes.
    #[inline]
    pub fn after(&self, nodes: &(impl Nodes<CHAIN> + ?Sized), index: u32) -> Option<u32> {
        present(nodes.links(index).next)
    }

    /// The entries, oldest first.
    pub fn iter<N: Nodes<CHAIN> + ?Sized>(self, nodes: &N) -> impl Iterator<Item = u32> {
        core::iter::successors(self.first(), move |&index| self.after(nodes, index))
    }

    /// Appends an entry that is in no list of this chain.
    #[inline]
    pub fn push(&mut self, nodes: &mut (impl Nodes<CHAIN> + ?Sized), index: u32) {
        *nodes.links_mut(index) = Links { previous: self.tail, next: NONE };
        match self.tail {
            NONE => self.head = index,
            tail => nodes.links_mut(tail).next = index,
        }
        self.tail = index;
    }

    /// Removes an entry that is in this list.
    #[inline]
    pub fn remove(&mut self, nodes: &mut (impl Nodes<CHAIN> + ?Sized), index: u32) {
        let Links { previous, next } = *nodes.links(index);
        debug_assert_eq!(
            (previous == NONE, next == NONE),
            (self.head == index, self.tail == index)
        );
        match previous {
            NONE => self.head = next,
            _ => nodes.links_mut(previous).next = next,
        }
        match next {
            NONE => self.tail = previous,
            _ => nodes.links_mut(next).previous = previous,
        }
    }

    /// Removes the oldest entry.
    #[inline]
    pub fn pop(&mut self, nodes: &mut (impl Nodes<CHAIN> + ?Sized)) -> Option<u32> {
        self.first().inspect(|&index| self.remove(nodes, index))
    }
}
