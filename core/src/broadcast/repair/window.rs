//! Puts the lines of a stream back in order.

use core::ops::Range;

use zerocopy::IntoBytes;

use crate::broadcast::ring::{HEADER_BYTES, Header, LINE_BYTES};

/// A copy of the part of the publisher's ring that has arrived and was not passed on yet.
#[derive(Debug)]
pub(super) struct Window<M> {
    /// The lines, and then a bit for each that has arrived beyond `received`.
    memory: M,
    capacity: u64,
    /// The first record that was not passed on.
    pub released: u64,
    /// The first line that is missing.
    pub received: u64,
    /// No line from here on has arrived.
    stored: u64,
}

pub(super) const fn words(capacity: u64) -> usize {
    (capacity / 8 + capacity / LINE_BYTES / 64) as usize
}

impl<M: AsMut<[u64]>> Window<M> {
    pub fn new(mut memory: M, capacity: u64, position: u64) -> Self {
        assert_eq!(memory.as_mut().len(), words(capacity));
        Self { memory, capacity, released: position, received: position, stored: position }
    }

    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    fn offset(&self, position: u64) -> usize {
        (position & (self.capacity - 1)) as usize
    }

    fn bit(&mut self, position: u64) -> (&mut u64, u64) {
        let line = self.offset(position) / LINE_BYTES as usize;
        (&mut self.memory.as_mut()[self.capacity as usize / 8 + line / 64], 1 << (line % 64))
    }

    fn has(&mut self, position: u64) -> bool {
        let is_stored = position < self.stored;
        let (word, bit) = self.bit(position);
        is_stored && *word & bit != 0
    }

    /// Keeps those of `lines` that are new, and for which there is room.
    pub fn store(&mut self, position: u64, lines: &[u8]) {
        let wanted = self.received..self.released + self.capacity;
        let positions = (position..).step_by(LINE_BYTES as usize);
        for (position, line) in positions.zip(lines.as_chunks::<{ LINE_BYTES as usize }>().0) {
            if wanted.contains(&position) {
                let offset = self.offset(position);
                self.memory.as_mut().as_mut_bytes()[offset..][..line.len()].copy_from_slice(line);
                let (word, bit) = self.bit(position);
                *word |= bit;
                self.stored = self.stored.max(position + LINE_BYTES);
            }
        }
        self.advance(self.received);
    }

    /// Gives up everything before the record at `position`, which is beyond `received`.
    pub fn skip_to(&mut self, position: u64) {
        self.advance(position);
        self.released = position;
    }

    /// Moves `received` to `position`, and on over what has arrived.
    fn advance(&mut self, position: u64) {
        while self.received < self.stored && (self.received < position || self.has(self.received)) {
            let (word, bit) = self.bit(self.received);
            *word &= !bit;
            self.received += LINE_BYTES;
        }
        self.received = self.received.max(position);
    }

    /// The first run of missing lines in `range`, which starts no earlier than `received`.
    pub fn first_hole(&mut self, range: Range<u64>) -> Option<Range<u64>> {
        let mut positions = range.clone().step_by(LINE_BYTES as usize);
        let start = positions.find(|&position| !self.has(position))?;
        Some(start..positions.find(|&position| self.has(position)).unwrap_or(range.end))
    }

    /// The header of the first record, if its first line has arrived.
    pub fn header(&mut self) -> Option<Header> {
        let index = self.offset(self.released) / 8;
        let [sequence, len, tag] = self.memory.as_mut()[index..].first_chunk()?.map(u64::from_le);
        (self.released < self.received).then_some(Header { sequence, len, tag })
    }

    /// The payload of the first record, whose length was checked.
    pub fn payload(&mut self, len: usize) -> &[u8] {
        let offset = self.offset(self.released) + HEADER_BYTES as usize;
        &self.memory.as_mut().as_bytes()[offset..][..len]
    }
}
