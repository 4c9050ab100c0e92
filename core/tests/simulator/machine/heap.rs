//! Buffers that notice any use after they were handed back.
//!
//! No address is used twice in a run. A buffer is poisoned when it is dropped, so that a late read
//! gives wrong bytes and a late write shows at the end.

#![allow(unsafe_code)]

use std::{ptr::NonNull, slice};

use spinwire_core::Buffer;

use crate::random::{below, singleton};

const ARENA_BYTES: usize = 16 << 20;
const GUARD_BYTES: usize = 16;
const POISON: u8 = 0xdd;

singleton!(Heap);

#[derive(Clone, Copy, Debug)]
pub struct Block(usize);

struct Entry {
    offset: usize,
    len: usize,
    /// What it held when it was dropped.
    remains: Option<Vec<u8>>,
}

pub struct Heap {
    arena: NonNull<[u64]>,
    entries: Vec<Entry>,
    used: usize,
}

impl Default for Heap {
    fn default() -> Self {
        let arena = Box::leak(vec![0u64; ARENA_BYTES / 8].into_boxed_slice()).into();
        Self { arena, entries: Vec::new(), used: 0 }
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        // SAFETY: the arena was leaked from a box, and its thread has ended every run.
        drop(unsafe { Box::from_raw(self.arena.as_ptr()) });
    }
}

impl Heap {
    pub fn reset(&mut self) {
        self.entries.clear();
        self.used = 0;
    }

    fn range(&mut self, offset: usize, len: usize) -> &mut [u8] {
        assert!(offset + len <= ARENA_BYTES, "the simulator's heap is too small");
        // SAFETY: the range is inside the arena, and no worker runs while the heap is borrowed.
        unsafe { slice::from_raw_parts_mut(self.arena.cast::<u8>().as_ptr().add(offset), len) }
    }

    /// A buffer with these bytes, at any alignment unless it must be `aligned`.
    pub fn allocate(&mut self, bytes: &[u8], aligned: bool) -> (Block, Buffer) {
        let (start, len) = (self.used, bytes.len());
        let offset = start.next_multiple_of(8) + GUARD_BYTES + if aligned { 0 } else { below(8) };
        self.used = offset + len + GUARD_BYTES;
        self.range(start, self.used - start).fill(POISON);
        self.range(offset, len).copy_from_slice(bytes);
        self.entries.push(Entry { offset, len, remains: None });
        // SAFETY: the range is initialised, and belongs to this buffer for the rest of the run.
        let buffer = unsafe {
            Buffer::from_raw_parts(self.arena.cast::<u8>().add(offset), len, Some(release))
        };
        (Block(self.entries.len() - 1), buffer)
    }

    /// What a block holds, or held when it was dropped.
    pub fn bytes(&mut self, Block(index): Block) -> &[u8] {
        match self.entries[index] {
            Entry { offset, len, remains: None } => self.range(offset, len),
            _ => self.entries[index].remains.as_deref().unwrap(),
        }
    }

    pub fn is_dropped(&self, Block(index): Block) -> bool {
        self.entries[index].remains.is_some()
    }

    fn entry_at(&mut self, start: NonNull<u8>) -> Option<(&mut Entry, usize)> {
        let offset = start.addr().get().wrapping_sub(self.arena.addr().get());
        let after = self.entries.partition_point(|entry| entry.offset <= offset);
        (offset < ARENA_BYTES).then(|| (&mut self.entries[after - 1], offset))
    }

    /// Checks that a transport may touch a range. A worker's own memory always passes.
    pub fn check_lent(&mut self, range: NonNull<[u8]>) {
        if let Some((entry, offset)) = self.entry_at(range.cast()) {
            assert!(entry.remains.is_none(), "a buffer is in use after it was handed back");
            assert!(offset + range.len() <= entry.offset + entry.len, "a range passes its buffer");
        }
    }

    /// Checks that nothing outside the live buffers has been written.
    pub fn check_poison(&mut self) {
        let live = self.entries.iter().filter(|entry| entry.remains.is_none());
        let mut live: Vec<_> = live.map(|entry| (entry.offset, entry.len)).collect();
        live.push((self.used, 0));
        let mut start = 0;
        for (offset, len) in live {
            let intact = self
                .range(start, offset - start)
                .chunks(256)
                .all(|chunk| chunk == &[POISON; 256][..chunk.len()]);
            assert!(intact, "memory was written outside a buffer, or after it was handed back");
            start = offset + len;
        }
    }
}

unsafe fn release(start: NonNull<u8>, len: usize) {
    with(|heap| {
        let offset = heap.entry_at(start).unwrap().1;
        let remains = heap.range(offset, len).to_vec();
        heap.range(offset, len).fill(POISON);
        let earlier = heap.entry_at(start).unwrap().0.remains.replace(remains);
        assert!(earlier.is_none(), "a buffer was freed twice");
    });
}

/// Copies between ranges that a worker has given to its transport.
pub fn copy(from: NonNull<[u8]>, to: NonNull<[u8]>) {
    assert_eq!(from.len(), to.len());
    with(|heap| [from, to].map(|range| heap.check_lent(range)));
    // SAFETY: the transport's contract keeps both valid, and for buffers that was just checked.
    unsafe { from.cast::<u8>().copy_to(to.cast(), to.len()) }
}
