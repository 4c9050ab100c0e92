//! Memory that peers on this host can map, so that they reach it without the kernel.
//!
//! Buffers are cut from segments, each a memory file. A peer that is lent a segment can reach all
//! of it, not only the buffer at hand.

#![allow(unsafe_code)]

mod free_list;
mod weak;

use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use spinwire_core::{Buffer, Error};
use spinwire_linux::{Mapping, MemoryFile};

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

pub(crate) struct Segment {
    /// Never zero, and never used again by the same allocator.
    pub(crate) id: u64,
    pub(crate) file: MemoryFile,
    mapping: Mapping,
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

/// Keeps a segment mapped while it has buffers, which may outlive their worker.
struct Lease {
    segment: Arc<Segment>,
    free: FreeList,
}

/// Only allocating and freeing take this lock.
fn leases() -> MutexGuard<'static, Vec<Lease>> {
    static LEASES: Mutex<Vec<Lease>> = Mutex::new(Vec::new());
    LEASES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One worker's segments.
#[derive(Default)]
pub(crate) struct Allocator {
    segments: Vec<Arc<Segment>>,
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
        let start = match self.segments.iter().find_map(|segment| cut(segment, len)) {
            Some(start) => {
                // SAFETY: these bytes were just cut from a segment for this buffer alone.
                unsafe { start.write_bytes(0, len) };
                start
            }
            None => cut(self.grow(len)?, len).expect("a new segment holds its first buffer"),
        };
        // SAFETY: the bytes are zero and are this buffer's, and the lease keeps them mapped.
        Ok(unsafe { Buffer::from_raw_parts(start, len, Some(release)) })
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
        Ok(self.segments.push_mut(Arc::new(Segment { id: self.last_id, file, mapping })))
    }

    /// The segment that holds all of `memory`.
    #[inline]
    pub(crate) fn segment_of(&self, memory: NonNull<[u8]>) -> Option<&Segment> {
        let holds = |segment: &&Segment| segment.offset_of(memory.cast(), memory.len()).is_some();
        self.segments.iter().map(Arc::as_ref).find(holds)
    }

    pub(crate) fn has_segment(&self, id: u64) -> bool {
        self.segments.iter().any(|segment| segment.id == id)
    }

    /// Frees one segment that has no buffers, and says whether it did. The smallest kind is kept.
    pub(crate) fn reclaim(&mut self) -> bool {
        let unused = self.segments.iter().position(|segment| {
            Arc::strong_count(segment) == 1 && segment.mapping.size() > SMALLEST_SEGMENT_BYTES
        });
        unused.map(|index| self.segments.remove(index)).is_some()
    }
}

fn cut(segment: &Arc<Segment>, len: usize) -> Option<NonNull<u8>> {
    if len > segment.mapping.size() {
        return None;
    }
    let mut leases = leases();
    let lease = match leases.iter().position(|lease| Arc::ptr_eq(&lease.segment, segment)) {
        Some(index) => &mut leases[index],
        None => {
            let free = FreeList::new(segment.mapping.size());
            leases.push_mut(Lease { segment: segment.clone(), free })
        }
    };
    let alignment = if len >= PAGE_BYTES { PAGE_BYTES } else { GRAIN_BYTES };
    let offset = lease.free.take(len.next_multiple_of(GRAIN_BYTES), alignment)?;
    // SAFETY: the free list holds only ranges of the segment.
    Some(unsafe { segment.mapping.start().add(offset) })
}

/// Changes only private memory, so a forked child may drop its copy of a buffer.
fn release(start: NonNull<u8>, capacity: usize) {
    let mut leases = leases();
    let mut offsets =
        leases.iter().map(|lease| lease.segment.offset_of(start, capacity)).enumerate();
    let Some((index, offset)) = offsets.find_map(|(index, offset)| Some((index, offset?))) else {
        return;
    };
    leases[index].free.give(offset..offset + capacity.next_multiple_of(GRAIN_BYTES));
    if leases[index].free.is_whole() {
        leases.swap_remove(index);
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
