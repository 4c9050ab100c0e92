//! Rings and readers on the heap, and messages that check themselves. The fuzz targets share this.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::rc::Rc;

use spinwire_core::broadcast::{Cursor, Filter, Item, Mode, Place, Reader, Ring, Writer};

/// Gives a number below the one that it is given, which is at most 65,536.
pub type Choose<'a> = &'a mut dyn FnMut(usize) -> usize;

#[derive(Clone)]
#[repr(align(128))]
struct Lines(#[allow(dead_code)] [u8; 128]);

pub struct HeapRing {
    memory: NonNull<[Lines]>,
    pub ring: Ring,
}

impl HeapRing {
    pub fn new(capacity: usize) -> Rc<Self> {
        let bytes = Ring::CONTROL_BYTES + capacity;
        let memory =
            NonNull::from(Box::leak(vec![Lines([0; 128]); bytes / 128].into_boxed_slice()));
        // SAFETY: the memory is zeroed and aligned, and each user of the ring keeps this value.
        let ring = unsafe { Ring::in_memory(NonNull::slice_from_raw_parts(memory.cast(), bytes)) };
        Rc::new(Self { memory, ring: ring.unwrap() })
    }

    /// Overwrites one word, counted from the start of the control block.
    #[allow(dead_code, reason = "only a fuzz target corrupts a ring")]
    pub fn corrupt(&self, index: usize, value: u64) {
        // SAFETY: the word is in the memory, and nothing is lent between calls.
        unsafe { self.memory.cast::<u64>().add(index % (self.memory.len() * 16)).write(value) };
    }
}

impl Drop for HeapRing {
    fn drop(&mut self) {
        // SAFETY: it was leaked from a box, and its users are gone.
        drop(unsafe { Box::from_raw(self.memory.as_ptr()) });
    }
}

pub struct HeapWriter {
    pub writer: Writer,
    pub memory: Rc<HeapRing>,
}

impl HeapWriter {
    pub fn new(capacity: usize, sequence: u64) -> Self {
        let memory = HeapRing::new(capacity);
        // SAFETY: the ring is new.
        Self { writer: unsafe { Writer::new(&memory.ring, sequence) }, memory }
    }

    /// Publishes `len` bytes, unless that would overwrite what is at `gate` or later.
    pub fn publish(&mut self, len: usize, gate: u64) -> bool {
        let writer = &mut self.writer;
        let has_room = writer.has_room(len) || writer.make_room(len, |tail| tail <= gate).is_ok();
        if has_room {
            let sequence = writer.head().sequence;
            assert_eq!(writer.write(len as u64, &payload(sequence, len)), sequence);
        }
        has_room
    }
}

/// Each line of it starts with the number of a later message, as a mark would.
pub fn payload(sequence: u64, len: usize) -> Vec<u8> {
    let words = (0..len.div_ceil(8) as u64).map(|index| sequence.wrapping_add(1 + index / 8 % 80));
    words.flat_map(u64::to_le_bytes).take(len).collect()
}

/// A reader, and the sum of what it was shown.
pub struct Subscriber {
    pub reader: Reader,
    pub cursor: Rc<Cursor>,
    #[allow(dead_code, reason = "it keeps the ring alive")]
    pub memory: Rc<HeapRing>,
    pub mode: Mode,
    pub next: u64,
    pub received: u64,
    pub missed: u64,
    _scratch: Vec<u64>,
}

impl Subscriber {
    /// The caller keeps the writer from the cursor of a reliable one.
    pub fn new(memory: &Rc<HeapRing>, start: Place, mode: Mode, filter: Filter) -> Self {
        let (cursor, ring) = (Rc::new(Cursor::default()), &memory.ring);
        let mut scratch = vec![0; ring.max_message_bytes() / 8];
        cursor.advance(start);
        let words = NonNull::slice_from_raw_parts(
            NonNull::new(scratch.as_mut_ptr()).unwrap(),
            scratch.len(),
        );
        // SAFETY: the three memories are kept beside the reader.
        let reader =
            unsafe { Reader::new(ring, NonNull::from(&*cursor), start, mode, filter, words) };
        let (memory, next) = (Rc::clone(memory), start.sequence);
        Self { reader, cursor, memory, mode, next, received: 0, missed: 0, _scratch: scratch }
    }

    /// The first byte that the writer must not overwrite.
    pub fn gate(&self) -> u64 {
        if self.mode == Mode::Reliable { self.cursor.place().position } else { u64::MAX }
    }

    /// Checks up to `limit` items of an unfiltered stream, and calls `meanwhile` during each.
    pub fn poll(&mut self, limit: usize, mut meanwhile: impl FnMut()) -> usize {
        let count = self.reader.poll(limit, |item| {
            meanwhile();
            match item {
                Item::Message { sequence, tag, skipped, data } => {
                    assert_eq!((sequence, data.len() as u64), (self.next + skipped, tag));
                    assert!(data == payload(sequence, data.len()), "message {sequence} is torn");
                    assert!(skipped == 0 || self.mode == Mode::Latest);
                    (self.next, self.received) = (sequence + 1, self.received + 1);
                    self.missed += skipped;
                }
                Item::Gap { first, count } => {
                    assert!(first == self.next && count > 0 && self.mode != Mode::Latest);
                    self.next += count;
                    self.missed += count;
                }
            }
        });
        assert!(count <= limit);
        assert_eq!(self.cursor.missed(), self.missed);
        count
    }
}
