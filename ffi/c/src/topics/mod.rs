//! Topics. A worker's publishers and subscribers live beside it, so that its callbacks can use them.

mod publishers;
mod subscribers;

use std::sync::atomic::{AtomicU64, Ordering};

use spinwire::Error;
use spinwire::topic::{Mode, NetworkCounters};

pub(crate) use self::subscribers::deliver;
use crate::handles::Worker;
use crate::slots::Slot;
use crate::status::{STALE_TOPIC, Status, Success, guarded};

/// A subscriber that falls a ring behind hears of the gap, and goes on.
pub const SPINWIRE_MODE_LOSSY: u32 = 0;
/// A subscriber that falls a ring behind holds up the publisher.
pub const SPINWIRE_MODE_RELIABLE: u32 = 1;
/// A subscriber gets only the newest message.
pub const SPINWIRE_MODE_LATEST: u32 = 2;

const MODES: [(u32, Mode); 3] = [
    (SPINWIRE_MODE_LOSSY, Mode::Lossy),
    (SPINWIRE_MODE_RELIABLE, Mode::Reliable),
    (SPINWIRE_MODE_LATEST, Mode::Latest),
];

/// The counters of a publisher, or of a subscriber.
#[derive(Default)]
#[repr(C)]
pub struct TopicStats {
    /// `sizeof` this struct.
    size: usize,
    /// For a publisher: the random number by which subscribers tell it from any other.
    stream: u64,
    /// For a publisher: its messages so far, which is also the number of the last.
    published: u64,
    /// For a publisher: the subscribers that it has now.
    subscribers: usize,
    /// For a publisher: the longest message.
    max_message_bytes: usize,
    /// For a publisher: how often it has answered `SPINWIRE_ERR_FULL`.
    refusals: u64,
    /// For a publisher: subscribers that were evicted.
    evictions: u64,
    /// For a subscriber: messages that have reached this host, and that it has yet to read.
    lag: u64,
    /// For a subscriber: messages that it has missed or skipped.
    missed: u64,
    /// Datagrams with messages that were sent for the first time, or received.
    datagrams: u64,
    /// Datagrams that a publisher sent again.
    repairs: u64,
    /// Holes that a subscriber reported.
    holes: u64,
    /// Datagrams that were dropped because they belong to another stream.
    foreign: u64,
}

// SAFETY: it starts with its size, and has only integers.
unsafe impl crate::arguments::Growable for TopicStats {}

impl From<NetworkCounters> for TopicStats {
    fn from(NetworkCounters { datagrams, repairs, holes, foreign, .. }: NetworkCounters) -> Self {
        Self { datagrams, repairs, holes, foreign, ..Self::default() }
    }
}

/// Values by handle. A handle's low bits are an index, and the others are never used again.
struct Table<V>(Vec<Option<(u64, V)>>);

const INDEX_BITS: u32 = 20;

impl<V> Table<V> {
    fn insert(&mut self, make: impl FnOnce(u64) -> Result<V, Error>) -> Result<u64, Error> {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        let index = self.0.iter().position(Option::is_none).unwrap_or(self.0.len());
        if index >> INDEX_BITS != 0 {
            return Err(Error::Invalid("the worker has too many publishers or subscribers"));
        }
        let bits = SERIAL.fetch_add(1, Ordering::Relaxed) << INDEX_BITS | index as u64;
        self.0.resize_with(self.0.len().max(index + 1), || None);
        self.0[index] = Some((bits, make(bits)?));
        Ok(bits)
    }

    #[inline(always)]
    fn get(&mut self, bits: u64) -> Result<&mut V, Error> {
        match self.0.get_mut(bits as usize % (1 << INDEX_BITS)) {
            Some(Some((own, value))) if *own == bits => Ok(value),
            _ => Err(STALE_TOPIC),
        }
    }

    fn remove(&mut self, bits: u64) -> Result<(), Error> {
        self.get(bits)?;
        self.0[bits as usize % (1 << INDEX_BITS)] = None;
        Ok(())
    }
}

pub(crate) struct Topics {
    publishers: Table<publishers::Entry>,
    subscribers: Table<subscribers::Entry>,
}

impl Topics {
    pub const fn new() -> Self {
        Self { publishers: Table(Vec::new()), subscribers: Table(Vec::new()) }
    }
}

/// The body of a call that a callback may make too, and that runs none.
#[inline(always)]
fn with_topics<S: Success>(
    worker: Worker,
    body: impl FnOnce(&mut Topics) -> Result<S, Error>,
) -> Status {
    guarded(|| body(&mut Slot::of(worker)?.topics.borrow_mut()))
}
