//! The large rings of a busy link: one for long frames and one for staged reads, in each direction.
//!
//! A line comes about half as fast from another processor's private cache as from the shared one.
//! These rings are so large that a line has left the sender's by the time it is used again.
//!
//! A producer moves between its small ring and its large one by a marker in the ring that it
//! leaves, so frames keep their order. Either side can revoke large rings that are not in use,
//! without the other's help.

#![allow(unsafe_code)]

use std::mem;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use spinwire_core::fifo::{Consumer, Corrupt, Geometry, LINE_BYTES, Line, Producer, RingMemory};
use spinwire_linux::Mapping;

use super::pair::{Pair, Role};
use super::staging::{self, Staging};
use crate::common::MAX_BODY_BYTES;

const GEOMETRY: Geometry = match Geometry::new(2 << 20, MAX_BODY_BYTES) {
    Ok(geometry) => geometry,
    Err(_) => unreachable!(),
};

/// The usage word has the memory's first pair of lines to itself.
const USAGE_LINES: usize = 2;
// It counts the users: producers whose frames may be in a large ring, and readers that stage.
const MAPPED_BY_CLIENT: u32 = 1 << 30;
const REVOKED: u32 = 1 << 31;

/// Each `'static` stands for the life of the mapping, or of the pair's.
pub(super) struct LargeRings {
    /// The ends that the pair is not using now: those of the large rings, or of the small ones.
    spare_producer: Producer<RingMemory<'static>>,
    spare_consumer: Consumer<RingMemory<'static>>,
    is_sending: bool,
    is_receiving: bool,
    /// Only between workers that never sleep, since both sides must poll.
    pub(super) staging: Option<Staging>,
    /// Whether this side counts as a user for its staged reads.
    is_staging: bool,
    mapping: Mapping,
}

impl LargeRings {
    pub(super) fn bytes(has_staging: bool) -> usize {
        let staging_lines = if has_staging { staging::GEOMETRY.lines() } else { 0 };
        (USAGE_LINES + 2 * (GEOMETRY.lines() + staging_lines)) * LINE_BYTES
    }

    pub(super) fn new(mapping: Mapping, role: Role, has_staging: bool) -> Box<Self> {
        assert_eq!(mapping.size(), Self::bytes(has_staging), "a file is checked when it comes");
        let rings = |first_line: usize, geometry: Geometry| {
            // SAFETY: the mapping holds both rings, began as zeros, and stays beside its views. The
            // two roles take opposite ends.
            let [first, second] = [0, geometry.lines()].map(|line| unsafe {
                RingMemory::new(mapping.start().cast::<Line>().add(first_line + line), geometry)
            });
            if role == Role::Client { (first, second) } else { (second, first) }
        };
        let (outgoing, incoming) = rings(USAGE_LINES, GEOMETRY);
        let staging =
            has_staging.then(|| rings(USAGE_LINES + 2 * GEOMETRY.lines(), staging::GEOMETRY));
        let large = Box::new(Self {
            spare_producer: Producer::new(outgoing),
            spare_consumer: Consumer::new(incoming),
            is_sending: false,
            is_receiving: false,
            staging: staging.map(|(outgoing, incoming)| Staging::new(outgoing, incoming)),
            is_staging: false,
            mapping,
        });
        if role == Role::Client {
            large.usage().fetch_or(MAPPED_BY_CLIENT, Release);
        }
        large
    }

    fn usage(&self) -> &AtomicU32 {
        // SAFETY: the word is in the mapping, and is only ever accessed atomically.
        unsafe { self.mapping.start().cast().as_ref() }
    }

    fn add_user(&self) -> bool {
        let is_usable = |usage| usage & (MAPPED_BY_CLIENT | REVOKED) == MAPPED_BY_CLIENT;
        is_usable(self.usage().load(Acquire)) && is_usable(self.usage().fetch_add(1, AcqRel))
    }

    fn remove_user(&self) {
        self.usage().fetch_sub(1, AcqRel);
    }

    /// Moves the pair's producer to its large ring, if that is larger and can be used.
    #[inline]
    pub(super) fn start_sending(&mut self, pair: &mut Pair) {
        if !self.is_sending
            && pair.producer.geometry().bytes() < GEOMETRY.bytes()
            && self.add_user()
        {
            self.switch_producer(pair);
            if !self.is_sending {
                self.remove_user();
            }
        }
    }

    /// Moves it back. The consumer ends this use, once it has read all that came before.
    pub(super) fn stop_sending(&mut self, pair: &mut Pair) {
        if self.is_sending {
            self.switch_producer(pair);
        }
    }

    fn switch_producer(&mut self, pair: &mut Pair) {
        if pair.producer.push_marker().is_ok() {
            mem::swap(&mut pair.producer, &mut self.spare_producer);
            self.is_sending ^= true;
        }
    }

    /// Follows the peer's producer, if what has stopped the pair's consumer is a marker.
    pub(super) fn follow_marker(&mut self, pair: &mut Pair) -> Result<(), Corrupt> {
        if !pair.consumer.take_marker() {
            return Err(Corrupt);
        }
        pair.consumer.free();
        mem::swap(&mut pair.consumer, &mut self.spare_consumer);
        self.is_receiving ^= true;
        if !self.is_receiving {
            self.remove_user();
        }
        Ok(())
    }

    /// The staging rings, if this side may ask for reads through them.
    pub(super) fn start_staging(&mut self) -> Option<&mut Staging> {
        self.is_staging = self.is_staging || (self.staging.is_some() && self.add_user());
        self.staging.as_mut().filter(|_| self.is_staging)
    }

    /// Ends that use, unless a read is under way.
    pub(super) fn stop_staging(&mut self) {
        if self.is_staging && !self.staging.as_ref().is_some_and(Staging::is_reading) {
            self.is_staging = false;
            self.remove_user();
        }
    }

    fn is_used_here(&self) -> bool {
        self.is_sending || self.is_receiving || self.is_staging
    }

    /// Takes the rings from the peer, unless either side is using them. Then they may be unmapped.
    pub(super) fn revoke(&self) -> bool {
        let unused = self.usage().load(Relaxed) & MAPPED_BY_CLIENT;
        !self.is_used_here()
            && self.usage().compare_exchange(unused, REVOKED, AcqRel, Relaxed).is_ok()
    }

    /// Whether the peer has done that.
    pub(super) fn is_revoked(&self) -> bool {
        !self.is_used_here() && self.usage().load(Acquire) & REVOKED != 0
    }

    /// The pair must not be used again if it is using one of these rings.
    pub(super) fn into_mapping(self) -> Mapping {
        self.mapping
    }
}
