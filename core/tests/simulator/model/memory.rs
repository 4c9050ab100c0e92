//! The rules of remote memory. No byte of a region is written twice, so each is old or new.

use spinwire_core::{Access, Key, Region};

use super::{Kind, Model, Operation, Outcome, Span};
use crate::machine::heap::{self, Block};

/// An area starts with a word that everyone adds to.
pub const COUNTER_BYTES: usize = 8;

/// A registered region.
pub struct Area {
    pub region: Region,
    pub key: Key,
    pub block: Block,
    pub old: Vec<u8>,
    /// What it holds once every write has landed. Bytes from `used` on have no write yet.
    pub new: Vec<u8>,
    pub used: usize,
    pub writes: Vec<usize>,
    /// The additions to the counter that were begun, and the values that they fetched.
    pub counts: u64,
    pub fetched: Vec<u64>,
    pub is_stale: bool,
}

impl Area {
    pub fn has_all_rights(&self) -> bool {
        self.key.access() == Access::all()
    }

    fn holds(&self, span: Span, bytes: &[u8]) -> bool {
        heap::with(|heap| span.of(heap.bytes(self.block)) == span.of(bytes))
    }

    pub fn counter(&self) -> u64 {
        heap::with(|heap| word(&heap.bytes(self.block)[..COUNTER_BYTES]))
    }
}

/// The value of a word of 4 or 8 bytes.
pub fn word(bytes: &[u8]) -> u64 {
    match bytes.try_into() {
        Ok(wide) => u64::from_ne_bytes(wide),
        Err(_) => u32::from_ne_bytes(bytes.try_into().unwrap()).into(),
    }
}

impl Span {
    pub fn of(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.offset..][..self.len]
    }

    pub fn word(self, bytes: &[u8]) -> u64 {
        word(self.of(bytes))
    }
}

impl Operation {
    pub fn area(&self) -> Option<usize> {
        match self.kind {
            Kind::Write { span, .. } | Kind::Get(span) => Some(span.area),
            Kind::Count { area, .. } => Some(area),
            _ => None,
        }
    }

    fn written(&self) -> Option<Span> {
        if let Kind::Write { span, .. } = self.kind { Some(span) } else { None }
    }
}

impl Model {
    fn has_landed(&self, span: Span) -> bool {
        self.areas[span.area].holds(span, &self.areas[span.area].new)
    }

    fn is_untouched(&self, span: Span) -> bool {
        self.areas[span.area].holds(span, &self.areas[span.area].old)
    }

    /// Whether a write is bound to land before whatever follows it across a fence.
    fn is_awaited(&self, write: &Operation) -> bool {
        write.is_sure() && write.area().is_some_and(|area| !self.areas[area].is_stale)
    }

    /// The writes that a fence separates from a later operation.
    fn fenced_before(&self, number: usize) -> impl Iterator<Item = (usize, Span)> {
        let Operation { channel, fences, .. } = self.operations[number];
        let earlier = self.channels[channel.unwrap()].operations.iter();
        earlier
            .take_while(move |&&earlier| self.operations[earlier].fences < fences)
            .filter_map(|&earlier| Some((earlier, self.operations[earlier].written()?)))
    }

    /// A message has arrived, so the data that it announces must be there.
    pub(super) fn check_writes_before(&self, message: usize) {
        if let Some(span) = self.operations[message].written() {
            assert!(self.has_landed(span), "the notification of #{message} passes its data");
        }
        for (write, span) in self.fenced_before(message) {
            let is_late = self.is_awaited(&self.operations[write]) && !self.has_landed(span);
            assert!(!is_late, "#{message} passes the fence after #{write}");
        }
    }

    /// Starts to watch that a write does not land before those on the other side of a fence.
    pub fn watch_write(&mut self, later: usize) {
        let pairs = self.fenced_before(later).map(|(earlier, _)| (earlier, later));
        self.fenced_writes.extend(pairs.collect::<Vec<_>>());
    }

    pub fn check_fenced_writes(&mut self) {
        let mut pairs = std::mem::take(&mut self.fenced_writes);
        pairs.retain(|&(earlier, later)| {
            let [first, second] = [earlier, later].map(|number| &self.operations[number]);
            let is_open = self.is_awaited(first) && !self.has_landed(first.written().unwrap());
            let has_passed = is_open && !self.is_untouched(second.written().unwrap());
            assert!(!has_passed, "#{later} passes the fence after #{earlier}");
            is_open
        });
        self.fenced_writes = pairs;
    }

    /// Checks what a successful operation says about memory.
    pub(super) fn check_memory(&mut self, number: usize, fetched: u64) {
        match self.operations[number].kind {
            Kind::Write { span, fetches: true } => {
                assert_eq!(fetched, span.word(&self.areas[span.area].old));
                assert!(self.has_landed(span), "#{number} has not changed its word");
            }
            Kind::Count { area, fetches: true } => self.counted(area, fetched),
            Kind::Get(span) => self.check_get(number, span),
            Kind::Flush => self.check_flush(number),
            _ => {}
        }
    }

    pub fn counted(&mut self, area: usize, fetched: u64) {
        let area = &mut self.areas[area];
        assert!(fetched < area.counter() && !area.fetched.contains(&fetched), "a count is wrong");
        area.fetched.push(fetched);
    }

    fn check_flush(&self, flush: usize) {
        for (number, write) in self.operations[..flush].iter().enumerate() {
            if write.flush == Some(flush)
                && let Some(span) = write.written().filter(|_| write.is_sure())
            {
                assert!(self.has_landed(span), "flush #{flush} ends before #{number} has landed");
            }
        }
    }

    fn check_get(&self, number: usize, span: Span) {
        let (get, area) = (&self.operations[number], &self.areas[span.area]);
        let (mut earliest, mut latest) = (area.old.clone(), area.new.clone());
        for write in area.writes.iter().map(|&write| &self.operations[write]) {
            let written = write.written().unwrap();
            let range = written.offset..written.offset + written.len;
            let flush = write.flush.map(|flush| &self.operations[flush]);
            let is_flushed = flush.is_some_and(|flush| {
                matches!(flush.kind, Kind::Flush) && flush.succeeded() && flush.ended_at <= number
            });
            let is_near = write.channel == get.channel;
            if (is_flushed && write.is_sure())
                || (is_near && write.fences < get.fences && self.is_awaited(write))
            {
                earliest[range].copy_from_slice(written.of(&area.new));
            } else if is_near && write.fences > get.fences {
                latest[range].copy_from_slice(written.of(&area.old));
            }
        }
        let bounds = span.of(&earliest).iter().zip(span.of(&latest));
        let is_right = heap::with(|heap| {
            let mut bytes = heap.bytes(get.block.unwrap()).iter().zip(bounds);
            bytes.all(|(byte, (earliest, latest))| byte == earliest || byte == latest)
        });
        assert!(is_right, "get #{number} has wrong bytes");
    }

    /// Checks at the end that each area holds its writes and nothing else.
    pub(super) fn audit_areas(&self) {
        for (index, area) in self.areas.iter().enumerate() {
            let is_explained = heap::with(|heap| {
                let bytes = heap.bytes(area.block).iter().zip(area.old.iter().zip(&area.new));
                bytes.skip(COUNTER_BYTES).all(|(byte, (old, new))| byte == old || byte == new)
            });
            assert!(is_explained, "area {index} has bytes that nobody wrote");
            for write in area.writes.iter().map(|&write| &self.operations[write]) {
                let is_void = write.outcome == Outcome::Void;
                assert!(
                    !is_void || self.is_untouched(write.written().unwrap()),
                    "{write:?} landed"
                );
            }
            let counts = self.operations.iter().filter(|operation| {
                matches!(operation.kind, Kind::Count { area, .. } if area == index)
                    && operation.succeeded()
                    && operation
                        .flush
                        .map(|flush| &self.operations[flush])
                        .is_some_and(|flush| matches!(flush.kind, Kind::Flush) && flush.succeeded())
            });
            let least = counts.count() as u64;
            assert!((least..=area.counts).contains(&area.counter()), "area {index} miscounts");
        }
    }
}
