//! Memory that peers on this host can map, so that they reach it without the kernel.
//!
//! Buffers are cut from segments, each a memory file. A peer that was passed a segment can reach
//! all of it, not only the buffer at hand.

#![allow(unsafe_code)]

mod free_list;
mod weak;

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use spinwire_core::{Buffer, Error};
use spinwire_linux::{Mapping, MemoryFile, fork_depth};

use self::free_list::FreeList;
pub(crate) use self::weak::WeakSegment;
use crate::common::system;

/// A new segment is as large as all the others together, within these bounds, so that a program's
/// many buffers take few descriptors. A larger buffer gets a segment of its own.
const SMALLEST_SEGMENT_BYTES: usize = 1 << 20;
const LARGEST_SEGMENT_BYTES: usize = 64 << 20;
const PAGE_BYTES: usize = 4096;
/// No two buffers share a pair of cache lines.
const GRAIN_BYTES: usize = 128;
/// How many segments one call of `reclaim` looks at.
const RECLAIM_SCAN: usize = 16;

pub(crate) struct Segment {
    /// Never zero, and never used again by the same allocator.
    pub(crate) id: u64,
    pub(crate) file: MemoryFile,
    mapping: Mapping,
    /// A forked child shares the memory but not the free list, so it must not allocate here.
    fork_depth: u32,
}

impl Segment {
    pub(crate) fn address(&self) -> u64 {
        self.mapping.start().addr().get() as u64
    }

    /// How far into the segment `len` bytes at `start` lie, if they all do.
    fn offset_of(&self, start: NonNull<u8>, len: usize) -> Option<usize> {
        let offset = start.addr().get().checked_sub(self.mapping.start().addr().get())?;
        (len.max(1) <= self.mapping.size().checked_sub(offset)?).then_some(offset)
    }
}

/// A segment that has buffers. They may outlive their worker, so this keeps it mapped.
struct UsedSegment {
    segment: Arc<Segment>,
    free: FreeList,
}

/// By address. Only allocating and freeing take this lock.
fn used_segments() -> MutexGuard<'static, BTreeMap<u64, UsedSegment>> {
    static USED: Mutex<BTreeMap<u64, UsedSegment>> = Mutex::new(BTreeMap::new());
    USED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One worker's segments.
#[derive(Default)]
pub(crate) struct Allocator {
    /// In the order of their addresses.
    segments: Vec<Arc<Segment>>,
    /// Where the search for room starts: at the segment that last had some.
    current: usize,
    /// The segment that `reclaim` looked at last.
    scanned: usize,
    last_id: u64,
}

impl Allocator {
    /// `len` zero bytes, whose pages are all present.
    pub(crate) fn allocate(&mut self, len: usize) -> Result<Buffer, Error> {
        if len == 0 {
            return Ok(Buffer::empty());
        }
        if len > isize::MAX as usize - PAGE_BYTES {
            return Err(Error::TooLong { limit: isize::MAX as usize - PAGE_BYTES });
        }
        let count = self.segments.len();
        let mut indices = (0..count).map(|step| (self.current + step) % count);
        let start = match indices.find_map(|at| Some((at, cut(&self.segments[at], len)?))) {
            Some((index, start)) => {
                self.current = index;
                // SAFETY: these bytes were just cut from a segment for this buffer alone.
                unsafe { start.write_bytes(0, len) };
                start
            }
            None => cut(self.grow(len)?, len).expect("a new segment holds its first buffer"),
        };
        // SAFETY: the bytes are zero and are this buffer's, and stay mapped until `release`.
        Ok(unsafe { Buffer::from_raw_parts(start, len, Some(release)) })
    }

    /// Gives the next segment this number.
    #[cfg(test)]
    pub(crate) fn skip_to_id(&mut self, id: u64) {
        self.last_id = id - 1;
    }

    fn grow(&mut self, len: usize) -> Result<&Arc<Segment>, Error> {
        let total: usize = self.segments.iter().map(|segment| segment.mapping.size()).sum();
        let needed = len.next_multiple_of(PAGE_BYTES);
        let generous = needed.max(total.clamp(SMALLEST_SEGMENT_BYTES, LARGEST_SEGMENT_BYTES));
        let map = |bytes| {
            let file = MemoryFile::create(c"spinwire-shareable", bytes)?;
            Mapping::shared(&file).map(|mapping| (file, mapping))
        };
        let (file, mapping) = map(generous).or_else(|_| map(needed)).map_err(system)?;
        self.last_id += 1;
        let segment = Segment { id: self.last_id, file, mapping, fork_depth: fork_depth() };
        self.current = self.segments.partition_point(|it| it.address() < segment.address());
        self.segments.insert(self.current, Arc::new(segment));
        Ok(&self.segments[self.current])
    }

    /// The last segment that starts at or before `address`.
    fn segment_at(&self, address: u64) -> Option<&Segment> {
        let after = self.segments.partition_point(|segment| segment.address() <= address);
        self.segments[..after].last().map(Arc::as_ref)
    }

    /// The segment that holds all of `memory`.
    pub(crate) fn segment_of(&self, memory: NonNull<[u8]>) -> Option<&Segment> {
        self.segment_at(memory.addr().get() as u64)
            .filter(|segment| segment.offset_of(memory.cast(), memory.len()).is_some())
    }

    pub(crate) fn has_segment(&self, id: u64, address: u64) -> bool {
        self.segment_at(address).is_some_and(|segment| segment.id == id)
    }

    /// Looks at a few segments, frees the first that has no buffers, and says whether there was
    /// one. The smallest kind is kept.
    pub(crate) fn reclaim(&mut self) -> bool {
        for _ in 0..self.segments.len().min(RECLAIM_SCAN) {
            self.scanned = (self.scanned + 1) % self.segments.len();
            let segment = &self.segments[self.scanned];
            if Arc::strong_count(segment) == 1 && segment.mapping.size() > SMALLEST_SEGMENT_BYTES {
                self.segments.remove(self.scanned);
                return true;
            }
        }
        false
    }
}

fn cut(segment: &Arc<Segment>, len: usize) -> Option<NonNull<u8>> {
    if len > segment.mapping.size() || segment.fork_depth != fork_depth() {
        return None;
    }
    let mut used = used_segments();
    let UsedSegment { free, .. } = used.entry(segment.address()).or_insert_with(|| UsedSegment {
        segment: Arc::clone(segment),
        free: FreeList::new(segment.mapping.size()),
    });
    let alignment = if len >= PAGE_BYTES { PAGE_BYTES } else { GRAIN_BYTES };
    let offset = free.take(len.next_multiple_of(GRAIN_BYTES), alignment)?;
    // SAFETY: the free list holds only ranges of the segment.
    Some(unsafe { segment.mapping.start().add(offset) })
}

/// Changes only private memory, so a forked child may drop its copy of a buffer.
fn release(start: NonNull<u8>, capacity: usize) {
    let mut used = used_segments();
    if let Some((&address, UsedSegment { segment, free })) =
        used.range_mut(..=start.addr().get() as u64).next_back()
        && let Some(offset) = segment.offset_of(start, capacity)
    {
        free.give(offset..offset + capacity.next_multiple_of(GRAIN_BYTES));
        if free.is_whole() {
            used.remove(&address);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffer_outlives_its_allocator() {
        let mut buffer = Allocator::default().allocate(5000).unwrap();
        buffer.fill(7);
        assert_eq!(buffer[4999], 7);
    }

    #[test]
    fn freed_memory_is_used_again_and_is_zero() {
        let mut allocator = Allocator::default();
        let mut first = allocator.allocate(100).unwrap();
        let (_second, address) = (allocator.allocate(100).unwrap(), first.as_ptr());
        first.fill(7);
        drop(first);
        let third = allocator.allocate(100).unwrap();
        assert_eq!((third.as_ptr(), &third[..]), (address, &[0; 100][..]));
    }

    #[test]
    fn large_segment_is_reclaimed_only_after_its_last_buffer() {
        let mut allocator = Allocator::default();
        let buffer = allocator.allocate(3 << 20).unwrap();
        assert!(!allocator.reclaim());
        drop(buffer);
        assert!(allocator.reclaim() && allocator.segments.is_empty());
    }

    #[test]
    fn impossible_length_is_an_error() {
        let mut allocator = Allocator::default();
        assert!(matches!(allocator.allocate(1 << 50), Err(Error::OutOfMemory { .. })));
        assert!(matches!(allocator.allocate(usize::MAX), Err(Error::TooLong { .. })));
    }
}
