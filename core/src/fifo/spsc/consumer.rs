//! The reading side of a ring.

use core::hint::cold_path;
use core::ptr::NonNull;
use core::slice;
use core::sync::atomic::Ordering::{Acquire, Release};

use super::{
    Corrupt, Cursor, FULL, FULL_PREFIX_BYTES, MARKER, NEXT_LAP, PREFETCH_BYTES, SHORT_PREFIX_BYTES,
    WRAP, frame_bytes, take_lines,
};
use crate::fifo::{LINE_BYTES, Shared, Storage};
use crate::memory::{is_copied_by_string, only_stores_take_lines, prefetch_for_read};
use crate::types::Header;

/// A batch ends when its frames have cost this much, or half the ring: so the producer refills the
/// ring while the consumer works through the rest, and other rings get their turn.
const BATCH_COST: i32 = 32 * 1024;
/// What a frame costs besides its bytes. It makes a batch 64 of the shortest.
const FRAME_COST: i32 = 448;

/// A frame that was taken from a ring.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    /// A private copy of its header.
    pub header: Header,
    /// The length of its body.
    pub len: usize,
    /// The body, 8-byte aligned. It stays in the ring until its room is freed.
    pub body: NonNull<u8>,
}

impl Frame {
    /// Starts to fetch the further lines of a body, while its header is being looked at.
    #[inline]
    pub fn prefetch(&self) {
        let prefetch_up_to = |end: usize| {
            let mut offset = LINE_BYTES - SHORT_PREFIX_BYTES;
            while offset < end {
                prefetch_for_read(self.body.as_ptr().wrapping_add(offset));
                offset += LINE_BYTES;
            }
        };
        // With a constant end, the loop is unrolled.
        const MOST: usize = 2 * PREFETCH_BYTES;
        if self.len < MOST { prefetch_up_to(self.len) } else { prefetch_up_to(MOST) }
    }
}

/// The reading side of a ring.
#[derive(Debug)]
pub struct Consumer<S> {
    storage: S,
    next: Cursor,
    /// What the rest of this batch may cost, and what a whole one may.
    budget: i32,
    full_budget: i32,
    /// The size of the last frame.
    last_bytes: u32,
    /// The offset up to which it has taken the lines that it frees; `None` if there is no need to.
    pub(super) taken_end: Option<u32>,
}

impl<S: Storage> Consumer<S> {
    /// The reading side of an empty ring.
    pub fn new(storage: S) -> Self {
        let geometry = storage.geometry();
        let budget = BATCH_COST.min(geometry.bytes as i32 / 2);
        let (next, taken_end) = (Cursor::start(geometry), only_stores_take_lines().then_some(0));
        Self { storage, next, budget, full_budget: budget, last_bytes: 0, taken_end }
    }

    /// A number that changes with each frame taken.
    pub fn position(&self) -> u32 {
        self.next.position()
    }

    /// Whether nothing waits. A wrap or a marker counts as something.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.mark(self.next.offset) >= NEXT_LAP
    }

    /// The mark at a cursor's offset, less this lap: at least `NEXT_LAP` if it is not of this lap.
    #[inline]
    fn mark(&self, offset: usize) -> u32 {
        // SAFETY: a cursor is always at a line of the ring.
        // Acquire: pairs with `Producer::advance`.
        unsafe { self.storage.mark(offset) }.load(Acquire) ^ self.next.lap
    }

    /// The frame that `mark` at `offset` stands for, and its size; unless it stands for none.
    #[inline(always)]
    fn frame(&self, offset: usize, mark: u32) -> Option<(Frame, usize)> {
        let (geometry, len) = (self.storage.geometry(), mark as usize / 2);
        let prefix =
            SHORT_PREFIX_BYTES + (mark & FULL) as usize * (FULL_PREFIX_BYTES - SHORT_PREFIX_BYTES);
        let bytes = frame_bytes(prefix, len);
        if len > geometry.max_body() || offset + bytes >= geometry.bytes() {
            return None;
        }
        // SAFETY: the lines are in the ring, and the mark has handed them over. Volatile, so that
        // what is checked later is a copy.
        unsafe {
            let start = self.storage.lines(offset, bytes);
            let half = |at| u64::from(start.add(at).cast::<u32>().read_volatile());
            let word = |at| start.add(at).cast::<u64>().read_volatile();
            let (mut first, second, mut third) = (half(4), word(8), 0);
            if prefix == FULL_PREFIX_BYTES {
                (first, third) = (first | half(16) << 32, word(24));
            }
            let header = Header([first, second, third]);
            Some((Frame { header, len, body: start.add(prefix) }, bytes))
        }
    }

    /// The next frame; or `None` if there is none, or if the batch is over and must be freed. A
    /// marker gives [`Corrupt`], after which a user of markers calls [`Consumer::take_marker`].
    #[inline(always)]
    pub fn take(&mut self) -> Result<Option<Frame>, Corrupt> {
        loop {
            let mark = self.mark(self.next.offset);
            if mark >= NEXT_LAP {
                return Ok(None);
            }
            if self.budget <= 0 {
                cold_path();
                return Ok(None);
            }
            if let Some((frame, bytes)) = self.frame(self.next.offset, mark) {
                self.next.offset += bytes;
                self.budget -= bytes as i32 + FRAME_COST;
                self.last_bytes = bytes as u32;
                return Ok(Some(frame));
            }
            cold_path();
            self.wrap(mark)?;
        }
    }

    /// No lap is empty, so this cannot happen twice in a row.
    fn wrap(&mut self, mark: u32) -> Result<(), Corrupt> {
        if mark != WRAP || self.next.offset == 0 {
            return Err(Corrupt);
        }
        self.next.wrap(self.storage.geometry());
        self.budget = self.budget.min(self.full_budget - 1);
        Ok(())
    }

    /// Passes the marker that is next, and says whether there was one.
    pub fn take_marker(&mut self) -> bool {
        let following = self.next.offset + LINE_BYTES;
        let is_marker =
            self.mark(self.next.offset) == MARKER && following < self.storage.geometry().bytes();
        if is_marker {
            self.next.offset = following;
            self.budget = self.budget.saturating_sub(FRAME_COST);
        }
        is_marker
    }

    /// Shows `take` the next frames, at most `limit`, until it declines one or the batch is over.
    /// Frees all that was taken, before this call too, and returns how many `take` has accepted.
    ///
    /// It looks at one frame even if the batch is over, and does not begin the next batch.
    #[inline]
    pub fn take_burst(
        &mut self,
        limit: usize,
        mut take: impl FnMut(Header, &[u8]) -> bool,
    ) -> usize {
        if limit != 0 && self.mark(self.next.offset) == WRAP {
            cold_path();
            let _ = self.wrap(WRAP);
        }
        // The cost of the shortest frames stands in for their count, which saves a register.
        let most = limit.min(BATCH_COST as usize) as i32 * (LINE_BYTES as i32 + FRAME_COST);
        let (start, budget) = (self.next.offset, self.budget.max(1));
        let (mut offset, mut left) = (start, budget.min(most));
        while left > 0
            && let Some((frame, bytes)) = self.frame(offset, self.mark(offset))
            // SAFETY: the body is inside the ring, and is not freed while `take` runs.
            && take(frame.header, unsafe { slice::from_raw_parts(frame.body.as_ptr(), frame.len) })
        {
            (offset, left) = (offset + bytes, left - (bytes as i32 + FRAME_COST));
        }
        let cost = budget.min(most) - left;
        if cost != 0 {
            (self.budget, self.next.offset) = (budget - cost, offset);
            self.publish_limit();
        }
        (cost as usize - (offset - start)) / FRAME_COST as usize
    }

    /// Gives the room of every frame taken back to the producer, and begins the next batch. Says
    /// whether the last one had anything in it.
    #[inline]
    pub fn free(&mut self) -> bool {
        if self.budget == self.full_budget {
            return false;
        }
        self.budget = self.full_budget;
        self.publish_limit();
        true
    }

    #[inline]
    fn publish_limit(&mut self) {
        if self.taken_end.is_some() {
            self.take_lines_to_free();
        }
        let limit = self.position().wrapping_add(self.storage.geometry().bytes);
        // Release: pairs with `Producer::make_room`.
        self.storage.limit().store(limit, Release);
    }

    /// Ends the producer's shared copies of the lines that were read, so that it can prefetch them.
    /// Otherwise it would wait for each in turn, at a quarter of the speed or less.
    #[inline(never)]
    fn take_lines_to_free(&mut self) {
        let end = self.next.offset;
        let mut start = self.taken_end.replace(end as u32).unwrap_or(0) as usize;
        // After a lone short frame, the stores would only delay the program's answer.
        let is_lone = end.wrapping_sub(start) <= PREFETCH_BYTES.min(self.last_bytes as usize);
        if is_lone || is_copied_by_string((self.last_bytes as usize).saturating_sub(LINE_BYTES)) {
            return;
        }
        // SAFETY: these lines have been passed, their frames are done with, and the published
        // limit still keeps the producer out of them.
        unsafe {
            if start > end {
                take_lines(&self.storage, start..self.storage.geometry().bytes());
                start = 0;
            }
            take_lines(&self.storage, start..end);
        }
    }

    /// For a consumer that polls: keeps fetching the further lines of a next frame as long as the
    /// last, so that they cross together with its mark. A long frame would only be slowed by that.
    #[inline]
    pub fn read_ahead(&self) {
        if (LINE_BYTES + 1..=PREFETCH_BYTES).contains(&(self.last_bytes as usize)) {
            let mut offset = LINE_BYTES;
            while offset < self.last_bytes as usize {
                prefetch_for_read(self.storage.start().wrapping_add(self.next.offset + offset));
                offset += LINE_BYTES;
            }
        }
    }

    /// Lends the next frame to `read`. Room is freed after each batch, and when no frame waits.
    #[inline]
    pub fn pop_with<R>(
        &mut self,
        read: impl FnOnce(Header, &[u8]) -> R,
    ) -> Result<Option<R>, Corrupt> {
        let result = self.take()?.map(|frame| {
            // SAFETY: the body is inside the ring, and is not freed while `read` runs.
            read(frame.header, unsafe { slice::from_raw_parts(frame.body.as_ptr(), frame.len) })
        });
        if result.is_none() || self.budget <= 0 {
            self.free();
        }
        Ok(result)
    }
}
