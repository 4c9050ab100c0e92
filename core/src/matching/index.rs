//! A hash table of FIFOs. A bucket chains one node for each distinct key, so a long queue under one
//! key never slows the lookup of another.

use crate::memory::{Arena, NONE, Table, footprint, present};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C, packed(4))]
pub(crate) struct Key {
    pub word: u64,
    pub scope: u32,
}

impl Key {
    /// The key of a plain number.
    pub fn of(word: u64) -> Self {
        Self { word, scope: 0 }
    }
}

#[derive(Clone, Copy, Default)]
struct Node {
    key: Key,
    /// The ring of nodes with this key.
    previous: u32,
    next: u32,
    /// In the oldest node of a key: the oldest node of the bucket's next key.
    next_key: u32,
}

/// Queues the numbers `0..capacity` by key.
pub(crate) struct Index {
    nodes: Table<Node>,
    buckets: &'static mut [u32],
    /// Random, so that no fixed set of tags collides in every worker.
    salt: u64,
}

const fn buckets_for(capacity: usize) -> usize {
    (capacity / 2).next_power_of_two()
}

impl Index {
    pub const fn bytes(capacity: usize) -> usize {
        Table::<Node>::bytes(capacity) + footprint::<u32>(buckets_for(capacity))
    }

    pub fn new(arena: &mut Arena, capacity: usize, salt: u64) -> Self {
        let nodes = Table::new(arena, capacity);
        Self { nodes, buckets: arena.take(buckets_for(capacity), || NONE), salt }
    }

    pub fn growth_bytes(&self, capacity: usize) -> usize {
        let buckets = Some(buckets_for(capacity)).filter(|&buckets| buckets > self.buckets.len());
        self.nodes.growth_bytes(capacity) + buckets.map_or(0, footprint::<u32>)
    }

    pub fn grow_to(&mut self, arena: &mut Arena, capacity: usize) {
        self.nodes.grow_to(arena, capacity);
        if buckets_for(capacity) <= self.buckets.len() {
            return;
        }
        for &mut mut head in
            core::mem::replace(&mut self.buckets, arena.take(buckets_for(capacity), || NONE))
        {
            while head != NONE {
                let bucket = self.bucket(self.nodes[head].key);
                let rest = core::mem::replace(&mut self.buckets[bucket], head);
                head = core::mem::replace(&mut self.nodes[head].next_key, rest);
            }
        }
    }

    /// The oldest node under `key`.
    #[inline]
    pub fn first(&self, key: Key) -> Option<u32> {
        present(self.find(self.bucket(key), key).1)
    }

    /// The nodes under `key`, oldest first.
    pub fn all(&self, key: Key) -> impl Iterator<Item = u32> {
        let first = self.first(key);
        core::iter::successors(first, move |&node| {
            Some(self.nodes[node].next).filter(|&next| Some(next) != first)
        })
    }

    pub fn insert(&mut self, node: u32, key: Key) {
        let bucket = self.bucket(key);
        match self.find(bucket, key) {
            (before, NONE) => {
                self.nodes[node] = Node { key, previous: node, next: node, next_key: NONE };
                self.chain(bucket, before, node);
            }
            (_, head) => {
                let previous = core::mem::replace(&mut self.nodes[head].previous, node);
                self.nodes[previous].next = node;
                self.nodes[node] = Node { key, previous, next: head, next_key: NONE };
            }
        }
    }

    pub fn remove(&mut self, node: u32) {
        let Node { key, previous, next, next_key } = self.nodes[node];
        let bucket = self.bucket(key);
        let (before, head) = self.find(bucket, key);
        if next == node {
            return self.chain(bucket, before, next_key);
        }
        self.nodes[previous].next = next;
        self.nodes[next].previous = previous;
        if head == node {
            self.nodes[next].next_key = next_key;
            self.chain(bucket, before, next);
        }
    }

    /// The head that precedes `key` in its bucket, and the head of `key`.
    #[inline(always)]
    fn find(&self, bucket: usize, key: Key) -> (u32, u32) {
        let (mut before, mut head) = (NONE, self.buckets[bucket]);
        while let Some(node) =
            present(head).map(|head| &self.nodes[head]).filter(|node| node.key != key)
        {
            (before, head) = (head, node.next_key);
        }
        (before, head)
    }

    /// Makes `head` follow `before` in a bucket.
    #[inline(always)]
    fn chain(&mut self, bucket: usize, before: u32, head: u32) {
        match before {
            NONE => self.buckets[bucket] = head,
            _ => self.nodes[before].next_key = head,
        }
    }

    fn bucket(&self, key: Key) -> usize {
        const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
        let mix = |word: u64| (word ^ word >> 32).wrapping_mul(GOLDEN);
        (mix(mix(key.word ^ self.salt) ^ u64::from(key.scope)) >> 32) as usize
            & (self.buckets.len() - 1)
    }
}
