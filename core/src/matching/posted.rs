//! Receives that wait for a message.

use arrayvec::ArrayVec;

use super::{Class, Index, Pattern, SPACE_BITS};
use crate::memory::{Arena, FlatTable, Links, List, Ring, footprint};

/// The most receives that wait outside the index, and so the most that one arrival has to index.
const RECENT: usize = 128;
const CLASSES: usize = 8;

#[derive(Clone, Copy, Default)]
struct Indexed {
    pattern: Pattern,
    order: u64,
    /// `None` if it is in the scanned list.
    class: Option<u8>,
}

/// A receive and its pattern, laid out so that two masked comparisons decide a match.
#[derive(Clone, Copy, Default)]
struct Recent {
    tag: u64,
    mask: u64,
    source: u32,
    source_mask: u32,
    receive: u32,
}

impl Recent {
    fn new(receive: u32, pattern: Pattern) -> Self {
        let Pattern { tag, mask, source } = pattern;
        match pattern.endpoint() {
            Some(_) => Self { tag, mask, source, source_mask: u32::MAX, receive },
            None => Self { tag, mask, source: !source, source_mask: SPACE_BITS, receive },
        }
    }

    fn accepts(&self, tag: u64, source: u32) -> bool {
        (self.tag ^ tag) & self.mask == 0 && source & self.source_mask == self.source
    }

    fn pattern(&self) -> Pattern {
        let source = if self.source_mask == SPACE_BITS { !self.source } else { self.source };
        Pattern { tag: self.tag, mask: self.mask, source }
    }
}

/// Posted receives, known by numbers below the capacity.
pub struct Receives {
    /// The newest receives, all younger than every indexed one.
    recent: Ring<Recent, RECENT>,
    indexed_count: usize,
    indexed: FlatTable<Indexed>,
    next_order: u64,
    /// Each class, and how many receives it has; one with none is free for another.
    classes: ArrayVec<(Class, u32), CLASSES>,
    index: Index,
    /// The indexed receives that name a source, by its endpoint.
    by_endpoint: &'static mut [List],
    endpoint_links: FlatTable<Links>,
    scanned: List,
    links: FlatTable<Links>,
}

impl Receives {
    /// The memory that [`Receives::new`] takes.
    pub const fn bytes(capacity: usize, endpoints: usize) -> usize {
        FlatTable::<Indexed>::bytes(capacity)
            + Index::bytes(capacity)
            + 2 * FlatTable::<Links>::bytes(capacity)
            + footprint::<List>(endpoints)
    }

    /// Room for `capacity` receives, whose sources are numbered below `endpoints`.
    pub fn new(arena: &mut Arena, capacity: usize, endpoints: usize, salt: u64) -> Self {
        Self {
            recent: Ring::default(),
            indexed_count: 0,
            indexed: FlatTable::new(arena, capacity),
            next_order: 0,
            classes: Default::default(),
            index: Index::new(arena, capacity, salt),
            by_endpoint: arena.take(endpoints, List::default),
            endpoint_links: FlatTable::new(arena, capacity),
            scanned: List::default(),
            links: FlatTable::new(arena, capacity),
        }
    }

    pub(crate) fn growth_bytes(&self, capacity: usize) -> usize {
        self.indexed.growth_bytes(capacity)
            + self.index.growth_bytes(capacity)
            + self.endpoint_links.growth_bytes(capacity)
            + self.links.growth_bytes(capacity)
    }

    pub(crate) fn grow_to(&mut self, arena: &mut Arena, capacity: usize) {
        self.indexed.grow_to(arena, capacity);
        self.index.grow_to(arena, capacity);
        self.endpoint_links.grow_to(arena, capacity);
        self.links.grow_to(arena, capacity);
    }

    /// The number of receives.
    pub fn count(&self) -> usize {
        self.recent.len() + self.indexed_count
    }

    /// Whether there is no receive.
    pub fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.indexed_count == 0
    }

    /// Adds a receive, after all the others.
    #[inline]
    pub fn post(&mut self, receive: u32, pattern: Pattern) {
        if self.recent.is_full() {
            self.index_oldest();
        }
        self.recent.push(Recent::new(receive, pattern));
    }

    /// Takes the earliest receive that accepts a message.
    #[inline(always)]
    pub fn take(&mut self, tag: u64, source: u32) -> Option<u32> {
        if self.indexed_count == 0 {
            let oldest = self.take_oldest_recent(tag, source);
            if oldest.is_some() || self.recent.is_empty() {
                return oldest;
            }
        }
        self.search(tag, source)
    }

    #[inline]
    fn take_oldest_recent(&mut self, tag: u64, source: u32) -> Option<u32> {
        self.recent.pop_if(|it| it.accepts(tag, source)).map(|it| it.receive)
    }

    #[inline(never)]
    fn search(&mut self, tag: u64, source: u32) -> Option<u32> {
        if self.indexed_count != 0
            && let Some(receive) = self.take_indexed(tag, source)
        {
            return Some(receive);
        }
        while !self.recent.is_empty() {
            match self.take_oldest_recent(tag, source) {
                None => self.index_oldest(),
                taken => return taken,
            }
        }
        None
    }

    /// Takes out a receive that was posted.
    pub fn cancel(&mut self, receive: u32) {
        self.index_all();
        self.remove_indexed(receive);
    }

    /// Takes out the earliest receive that names the endpoint with this index as its source.
    pub fn take_from(&mut self, endpoint: u32) -> Option<u32> {
        self.index_all();
        self.by_endpoint[endpoint as usize].first().inspect(|&receive| self.remove_indexed(receive))
    }

    fn index_all(&mut self) {
        while !self.recent.is_empty() {
            self.index_oldest();
        }
    }

    #[cold]
    fn index_oldest(&mut self) {
        let Some(oldest) = self.recent.pop() else { return };
        let (pattern, receive) = (oldest.pattern(), oldest.receive);
        let class = pattern.class();
        let known = self.classes.iter().position(|&(other, _)| other == class);
        let number = known.or_else(|| self.free_class());
        match number {
            Some(number) => {
                self.classes[number] = (class, self.classes[number].1 + 1);
                self.index.insert(receive, pattern.key(number));
            }
            None => self.scanned.push(&mut self.links, receive),
        }
        if let Some(endpoint) = pattern.endpoint() {
            self.by_endpoint[endpoint as usize].push(&mut self.endpoint_links, receive);
        }
        self.indexed[receive] =
            Indexed { pattern, order: self.next_order, class: number.map(|number| number as u8) };
        self.next_order += 1;
        self.indexed_count += 1;
    }

    fn free_class(&mut self) -> Option<usize> {
        let unused = self.classes.iter().position(|&(_, count)| count == 0);
        unused.or_else(|| {
            self.classes.try_push(Default::default()).ok().map(|()| self.classes.len() - 1)
        })
    }

    fn take_indexed(&mut self, tag: u64, source: u32) -> Option<u32> {
        let mut earliest = self
            .scanned
            .iter(&self.links)
            .find(|&it| self.indexed[it].pattern.accepts(tag, source));
        for (number, &(class, count)) in self.classes.iter().enumerate() {
            if count != 0
                && let Some(receive) = self.index.first(class.key(number, tag, source))
                && earliest
                    .is_none_or(|other| self.indexed[receive].order < self.indexed[other].order)
            {
                earliest = Some(receive);
            }
        }
        earliest.inspect(|&receive| self.remove_indexed(receive))
    }

    #[inline(always)]
    fn remove_indexed(&mut self, receive: u32) {
        self.indexed_count -= 1;
        if let Some(endpoint) = self.indexed[receive].pattern.endpoint() {
            self.by_endpoint[endpoint as usize].remove(&mut self.endpoint_links, receive);
        }
        match self.indexed[receive].class {
            Some(number) => {
                self.classes[usize::from(number)].1 -= 1;
                self.index.remove(receive);
            }
            None => self.scanned.remove(&mut self.links, receive),
        }
    }
}
