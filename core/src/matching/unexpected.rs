//! Messages that wait for a receive.

use arrayvec::ArrayVec;

use super::{Class, Index, Pattern};
use crate::memory::{Arena, Links, List, Nodes, Table};

const CLASSES: usize = 2;
/// So few messages are scanned, which saves the indices for classes that need them.
const FEW: usize = 8;
/// About how many scans of all messages cost as much as indexing them.
const SCANS_PER_INDEXING: usize = 8;

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Entry {
    tag: u64,
    links: Links,
    source: u32,
}

impl Nodes<0> for Table<Entry> {
    #[inline]
    fn links(&self, index: u32) -> &Links {
        &self[index].links
    }

    #[inline]
    fn links_mut(&mut self, index: u32) -> &mut Links {
        &mut self[index].links
    }
}

/// Unexpected messages, known by numbers below the capacity.
pub struct UnexpectedQueue {
    order: List,
    count: usize,
    entries: Table<Entry>,
    /// Every message is indexed under each of these, until there is no message left.
    classes: ArrayVec<Class, CLASSES>,
    index: Index,
    /// The class that was searched last, and so is the last to give up its index.
    last_used: usize,
    /// The messages that scans have passed since a class was last indexed.
    scanned: usize,
}

/// A message's node in the index for one class.
fn node(message: u32, class: usize) -> u32 {
    message * CLASSES as u32 + class as u32
}

impl UnexpectedQueue {
    /// The memory that [`UnexpectedQueue::new`] takes.
    pub const fn bytes(capacity: usize) -> usize {
        Table::<Entry>::bytes(capacity) + Index::bytes(capacity * CLASSES)
    }

    /// Room for `capacity` messages.
    pub fn new(arena: &mut Arena, capacity: usize, salt: u64) -> Self {
        Self {
            order: List::default(),
            count: 0,
            entries: Table::new(arena, capacity),
            classes: ArrayVec::new(),
            index: Index::new(arena, capacity * CLASSES, salt),
            last_used: 0,
            scanned: 0,
        }
    }

    pub(crate) fn growth_bytes(&self, capacity: usize) -> usize {
        self.entries.growth_bytes(capacity) + self.index.growth_bytes(capacity * CLASSES)
    }

    pub(crate) fn grow_to(&mut self, arena: &mut Arena, capacity: usize) {
        self.entries.grow_to(arena, capacity);
        self.index.grow_to(arena, capacity * CLASSES);
    }

    /// The number of messages.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Adds a message, after all the others.
    #[inline]
    pub fn push(&mut self, message: u32, tag: u64, source: u32) {
        self.entries[message] = Entry { tag, source, links: Links::default() };
        self.order.push(&mut self.entries, message);
        self.count += 1;
        for (number, class) in self.classes.iter().enumerate() {
            self.index.insert(node(message, number), class.key(number, tag, source));
        }
    }

    /// Takes out a message that was pushed.
    #[inline]
    pub fn remove(&mut self, message: u32) {
        self.order.remove(&mut self.entries, message);
        self.count -= 1;
        (0..self.classes.len()).for_each(|number| self.index.remove(node(message, number)));
        if self.count == 0 {
            self.classes.clear();
        }
    }

    /// The earliest message that `pattern` accepts.
    #[inline]
    pub fn find(&mut self, pattern: Pattern) -> Option<u32> {
        let oldest = self.order.first()?;
        if self.accepts(pattern, oldest) { Some(oldest) } else { self.search(pattern) }
    }

    #[inline]
    fn accepts(&self, pattern: Pattern, message: u32) -> bool {
        let Entry { tag, source, .. } = self.entries[message];
        pattern.accepts(tag, source)
    }

    #[inline(never)]
    fn search(&mut self, pattern: Pattern) -> Option<u32> {
        let class = pattern.class();
        let indexed = self.classes.iter().position(|&other| other == class);
        if let Some(number) = indexed.or_else(|| self.index_by(class)) {
            self.last_used = number;
            return Some(self.index.first(pattern.key(number))? / CLASSES as u32);
        }
        let mut passed = 0;
        let mut messages = self.order.iter(&self.entries).inspect(|_| passed += 1);
        let found = messages.find(|&message| self.accepts(pattern, message));
        drop(messages);
        self.scanned = self.scanned.saturating_add(passed);
        found
    }

    /// Indexes every message under a new class, if that is worth it. It replaces another class only
    /// once scans have cost as much as that does, so classes that take turns cost no more than scans.
    fn index_by(&mut self, class: Class) -> Option<usize> {
        if self.count <= FEW {
            return None;
        }
        let number = match self.classes.try_push(class) {
            Ok(()) => self.classes.len() - 1,
            Err(_) if self.scanned / SCANS_PER_INDEXING < self.count => return None,
            Err(_) => {
                let number = (self.last_used + 1) % CLASSES;
                self.classes[number] = class;
                for message in self.order.iter(&self.entries) {
                    self.index.remove(node(message, number));
                }
                number
            }
        };
        for message in self.order.iter(&self.entries) {
            let Entry { tag, source, .. } = self.entries[message];
            self.index.insert(node(message, number), class.key(number, tag, source));
        }
        self.scanned = 0;
        Some(number)
    }
}
