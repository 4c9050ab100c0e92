//! Reusable entries, named by handles that notice reuse.

use core::ops::{Index, IndexMut};

use super::{Arena, Links, NONE, Nodes, Table};
use crate::types::{Handle, Usage};

#[repr(C)]
struct Slot<T, const CHAINS: usize> {
    generation: u32,
    next_free: u32,
    value: T,
    links: [Links; CHAINS],
}

impl<T: Default, const CHAINS: usize> Default for Slot<T, CHAINS> {
    fn default() -> Self {
        let (value, links) = (T::default(), [Links::default(); CHAINS]);
        Self { generation: 0, next_free: NONE, value, links }
    }
}

/// A pool in a [`FlatTable`](super::FlatTable), whose entries move when it grows.
pub type FlatPool<T, const CHAINS: usize> = Pool<T, CHAINS, true>;

/// A pool whose entries can each be in `CHAINS` lists. Values outlast their use: whoever takes an
/// entry sets the fields that matter to it.
pub struct Pool<T: 'static, const CHAINS: usize, const FLAT: bool = false> {
    slots: Table<Slot<T, CHAINS>, FLAT>,
    free: u32,
    used: u32,
    first_generation: u32,
}

impl<T: Default, const CHAINS: usize, const FLAT: bool> Pool<T, CHAINS, FLAT> {
    /// The memory that [`Pool::new`] takes.
    pub const fn bytes(capacity: usize) -> usize {
        Table::<Slot<T, CHAINS>>::bytes(capacity)
    }

    /// A pool of free entries. `salt` keeps one pool from accepting the handles of another.
    pub fn new(arena: &mut Arena, capacity: usize, salt: u32) -> Self {
        let slots = Table::new(arena, capacity);
        let mut pool = Self { slots, free: NONE, used: 0, first_generation: salt & !1 };
        pool.free_from(0);
        pool
    }

    /// The memory that [`Pool::grow_to`] takes.
    pub fn growth_bytes(&self, capacity: usize) -> usize {
        self.slots.growth_bytes(capacity)
    }

    /// The capacity that [`Pool::grow_to`] leads to, for sizing the tables beside a pool.
    pub fn capacity_after(&self, capacity: usize) -> usize {
        self.slots.len_after(capacity)
    }

    /// Adds free entries until there are at least `capacity`.
    pub fn grow_to(&mut self, arena: &mut Arena, capacity: usize) {
        let before = self.capacity();
        self.slots.grow_to(arena, capacity);
        self.free_from(before);
    }

    fn free_from(&mut self, first: usize) {
        for index in (first as u32..self.capacity() as u32).rev() {
            let slot = &mut self.slots[index];
            slot.generation = self.first_generation;
            slot.next_free = core::mem::replace(&mut self.free, index);
        }
    }
}

impl<T, const CHAINS: usize, const FLAT: bool> Pool<T, CHAINS, FLAT> {
    /// The number of entries, free or not.
    pub fn capacity(&self) -> usize {
        self.slots.len()
    }

    /// The number of entries that are not free.
    pub fn used(&self) -> usize {
        self.used as usize
    }

    /// Both of those.
    pub fn usage(&self) -> Usage {
        Usage { used: self.used(), capacity: self.capacity() }
    }

    /// Takes the entry that was freed last, which is likely to be in the cache.
    #[inline]
    pub fn take(&mut self) -> Option<(Handle, &mut T)> {
        let index = self.free;
        if !self.slots.contains(index) {
            return None;
        }
        let slot = &mut self.slots[index];
        self.free = slot.next_free;
        self.used += 1;
        slot.generation = slot.generation.wrapping_add(1);
        Some((Handle::new(index, slot.generation), &mut slot.value))
    }

    /// Makes an entry's handles stale, but keeps the entry from reuse until [`Pool::free`].
    pub fn retire(&mut self, index: u32) {
        let slot = &mut self.slots[index];
        slot.generation = slot.generation.wrapping_add(1) & !1;
    }

    /// Gives an entry back.
    pub fn free(&mut self, index: u32) {
        self.vacate(index);
    }

    /// Gives an entry back, with a last look at its value.
    #[inline]
    pub fn vacate(&mut self, index: u32) -> &mut T {
        let slot = &mut self.slots[index];
        slot.generation = slot.generation.wrapping_add(1) & !1;
        slot.next_free = core::mem::replace(&mut self.free, index);
        self.used -= 1;
        &mut slot.value
    }

    /// Whether `handle` names an entry, and is not stale.
    #[inline]
    pub fn is_current(&self, handle: Handle) -> bool {
        self.slots.contains(handle.index())
            && self.slots[handle.index()].generation == handle.generation()
    }

    /// The entry that `handle` names, unless it is stale.
    pub fn get(&self, handle: Handle) -> Option<&T> {
        self.is_current(handle).then(|| &self[handle.index()])
    }

    /// The handle of a live entry.
    pub fn handle(&self, index: u32) -> Handle {
        Handle::new(index, self.slots[index].generation)
    }

    /// The handle at `index`, if that is a live entry.
    pub fn live(&self, index: u32) -> Option<Handle> {
        (self.slots.contains(index) && self.slots[index].generation & 1 == 1)
            .then(|| self.handle(index))
    }

    /// The first live entry from index `first` on.
    pub fn next_live(&self, first: u32) -> Option<u32> {
        (first..self.capacity() as u32).find(|&index| self.live(index).is_some())
    }

    /// Every live entry.
    pub fn iter(&self) -> impl Iterator<Item = (Handle, &T)> {
        (0..self.capacity() as u32).filter_map(|index| Some((self.live(index)?, &self[index])))
    }
}

impl<T, const CHAINS: usize, const FLAT: bool> Index<u32> for Pool<T, CHAINS, FLAT> {
    type Output = T;

    #[inline]
    fn index(&self, index: u32) -> &T {
        &self.slots[index].value
    }
}

impl<T, const CHAINS: usize, const FLAT: bool> IndexMut<u32> for Pool<T, CHAINS, FLAT> {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut T {
        &mut self.slots[index].value
    }
}

impl<T, const CHAINS: usize, const CHAIN: usize, const FLAT: bool> Nodes<CHAIN>
    for Pool<T, CHAINS, FLAT>
{
    fn links(&self, index: u32) -> &Links {
        &self.slots[index].links[CHAIN]
    }

    fn links_mut(&mut self, index: u32) -> &mut Links {
        &mut self.slots[index].links[CHAIN]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn handle_goes_stale_on_reuse_across_the_wrap() {
        let mut pool = Pool::<u8, 0>::new(&mut Arena::leaked(256), 1, u32::MAX - 5);
        let mut earlier = Vec::new();
        for _ in 0..8 {
            let (handle, _) = pool.take().unwrap();
            assert!(pool.take().is_none());
            assert!(pool.get(handle).is_some());
            assert!(earlier.iter().all(|&old| pool.get(old).is_none()));
            pool.free(handle.index());
            assert!(pool.get(handle).is_none());
            earlier.push(handle);
        }
    }

    #[test]
    fn flat_pool_keeps_its_entries_as_it_grows() {
        let mut pool = FlatPool::<u64, 0>::new(&mut Arena::leaked(256), 1, 0);
        let mut handles = Vec::new();
        for value in 0..20 {
            let wanted = pool.used() + 1;
            pool.grow_to(&mut Arena::leaked(pool.growth_bytes(wanted)), wanted);
            let (handle, entry) = pool.take().unwrap();
            *entry = value;
            handles.push(handle);
        }
        assert!(handles.into_iter().map(|handle| *pool.get(handle).unwrap()).eq(0..20));
    }

    #[test]
    fn growth_moves_no_entry_and_fits_its_stated_memory() {
        let mut pool = Pool::<u64, 1>::new(&mut Arena::leaked(Pool::<u64, 1>::bytes(3)), 3, 0);
        let mut taken = Vec::new();
        for value in 0..1000 {
            if pool.used() == pool.capacity() {
                let wanted = pool.capacity() + 70;
                pool.grow_to(&mut Arena::leaked(pool.growth_bytes(wanted)), wanted);
            }
            let (handle, entry) = pool.take().unwrap();
            *entry = value;
            taken.push((handle, entry as *const u64));
        }
        for (value, (handle, address)) in (0..).zip(taken) {
            assert_eq!(pool.get(handle), Some(&value));
            assert!(core::ptr::eq(&pool[handle.index()], address));
        }
    }
}
