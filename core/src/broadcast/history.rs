//! What a ring holds, as its writer's process sees it.

#![allow(unsafe_code)]

use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use super::ring::{LINE_BYTES, Place, Ring};
use super::word::Word;

/// The records of a ring at one moment. The writer may append meanwhile, but overwrites nothing.
#[derive(Debug)]
pub struct History<'a> {
    ring: &'a Ring,
    pub(super) tail: u64,
    pub(super) newest: u64,
    pub(super) head: Place,
}

impl<'a> History<'a> {
    /// # Safety
    ///
    /// Only a [`Writer`](super::Writer) has written the ring, and it makes no room during `'a`.
    #[inline]
    pub unsafe fn new(ring: &'a Ring) -> Self {
        let newest = ring.newest();
        Self { ring, tail: ring.tail(), newest, head: after(ring, newest).unwrap_or(Place::FIRST) }
    }

    /// The place after the newest record.
    pub fn head(&self) -> Place {
        self.head
    }

    /// The bytes that hold records.
    pub fn capacity(&self) -> u64 {
        self.ring.capacity()
    }

    /// Where a reader begins that asks for `sequence`.
    pub fn seek(&self, sequence: u64) -> Place {
        let Self { ring, tail, head, .. } = *self;
        if sequence >= head.sequence || head == Place::FIRST {
            return head;
        }
        let checkpoints = ring.control().checkpoints.iter().map(|word| word.load(Relaxed));
        let position = checkpoints
            .filter(|&at| (tail..head.position).contains(&at) && ring.mark(at) <= sequence)
            .fold(tail, u64::max);
        let mut place = Place { position, sequence: ring.mark(position) };
        while place.sequence < sequence {
            place = after(ring, place.position).unwrap_or(head);
        }
        place
    }

    /// The lines in `range`, or those before the lap's end. Panics unless the ring holds them.
    pub(super) fn bytes(&self, range: Range<u64>) -> &[u8] {
        assert!(self.tail <= range.start && range.start.is_multiple_of(LINE_BYTES));
        assert!(range.start <= range.end && range.end <= self.head.position);
        let len = (range.end - range.start).min(self.ring.rest_of_lap(range.start));
        // SAFETY: the bytes end with the ring, and the promise made to `new` keeps them unchanged.
        unsafe { Word::lend(self.ring.pointer(range.start), len as usize) }
    }

    /// Copies the records from `position` on to their places in `fresh`, and returns their end.
    ///
    /// # Safety
    ///
    /// `fresh` is writable and has the same capacity, and nobody uses it yet.
    pub unsafe fn copy_to(&self, fresh: &Ring, position: u64) -> u64 {
        let mut position = position.max(self.tail);
        while position < self.head.position {
            let bytes = self.bytes(position..self.head.position);
            let to = fresh.pointer(position).cast::<u8>();
            // SAFETY: the caller's promise; the same range lies in both rings.
            unsafe { to.copy_from_nonoverlapping(NonNull::from(bytes).cast(), bytes.len()) };
            position += bytes.len() as u64;
        }
        self.head.position
    }
}

/// The place after the record at `position`, if there is one.
#[inline]
fn after(ring: &Ring, position: u64) -> Option<Place> {
    let mark = Some(ring.mark(position)).filter(|&mark| mark != 0)?;
    ring.header(position, mark).next(position, ring.capacity())
}
