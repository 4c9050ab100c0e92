//! The memory that two workers share, and each side's view of it.

#![allow(unsafe_code)]

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;

use spinwire_core::Error;
use spinwire_core::fifo::{
    Attention, Consumer, Doorbell, Geometry, LINE_BYTES, Line, Producer, RingMemory, Ringer,
};
use spinwire_linux::{Mapping, MemoryFile};

use crate::common::{Claims, system};

/// What one side of a pair shows the other. Its incoming ring follows it in memory.
#[repr(C)]
pub(super) struct Side {
    pub(super) attention: Attention,
    /// Set once the kernel has refused this side a copy between processes.
    pub(super) cannot_copy: AtomicU32,
    /// Set by a client whose link is busy, and cleared by the server.
    pub(super) wants_large_rings: AtomicU32,
    /// Set from this side's `close` to its `release`, while a handler may still be reading a frame.
    pub(super) is_closing: AtomicU32,
    pub(super) claims: Claims,
}

fn side_bytes(geometry: Geometry) -> usize {
    (size_of::<Side>() + geometry.lines() * LINE_BYTES).next_multiple_of(align_of::<Side>())
}

/// A mapped doorbell: this worker's, or a peer's.
pub(super) struct MappedDoorbell(Mapping);

impl MappedDoorbell {
    pub(super) fn create() -> Result<(Self, MemoryFile), Error> {
        let file =
            MemoryFile::create(c"spinwire-doorbell", size_of::<Doorbell>()).map_err(system)?;
        Ok((Self::map(&file)?, file))
    }

    pub(super) fn map(file: &MemoryFile) -> Result<Self, Error> {
        if file.size() != size_of::<Doorbell>() {
            return Err(Error::Protocol("its doorbell has the wrong size"));
        }
        Mapping::shared(file).map(Self).map_err(system)
    }
}

impl Deref for MappedDoorbell {
    type Target = Doorbell;

    fn deref(&self) -> &Doorbell {
        // SAFETY: the mapping has a doorbell's size, and any bytes are valid for its atomics.
        unsafe { self.0.start().cast().as_ref() }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Client,
    Server,
}

/// How a peer wants to hear of frames and of room.
pub(super) struct Notification {
    pub(super) doorbell: MappedDoorbell,
    /// The peer's number for the link.
    pub(super) link: u32,
    pub(super) may_sleep: bool,
}

/// One side's view of a pair. Each `'static` stands for the life of a mapping that the link owns.
#[repr(C)]
pub(super) struct Pair {
    /// The ring in use. While that is a large one, the pair's own waits beside the large rings.
    pub(super) producer: Producer<RingMemory<'static>>,
    pub(super) ringer: Ringer<'static>,
    pub(super) consumer: Consumer<RingMemory<'static>>,
    own: NonNull<Side>,
    theirs: NonNull<Side>,
    mapping: Mapping,
    doorbell: MappedDoorbell,
}

impl Pair {
    pub(super) fn bytes(geometry: Geometry) -> usize {
        2 * side_bytes(geometry)
    }

    pub(super) fn new(
        mapping: Mapping,
        geometry: Geometry,
        role: Role,
        peer: Notification,
    ) -> Self {
        assert_eq!(mapping.size(), Self::bytes(geometry), "the handshake checks the size");
        // SAFETY: the mapping holds two sides and their rings. It began as zeros, and any bytes are
        // valid for a side's atomics. The two roles take opposite ends of each ring. Both mappings
        // move into the value that holds the views, and mapped memory does not move.
        unsafe {
            let first = mapping.start().cast::<Side>();
            let second = first.byte_add(side_bytes(geometry));
            let (own, theirs) = match role {
                Role::Client => (first, second),
                Role::Server => (second, first),
            };
            let ring = |side: NonNull<Side>| RingMemory::new(side.add(1).cast::<Line>(), geometry);
            let (doorbell, attention) =
                (NonNull::from(&*peer.doorbell), &theirs.as_ref().attention);
            Self {
                producer: Producer::new(ring(theirs)),
                ringer: Ringer::new(doorbell.as_ref(), attention, peer.link, peer.may_sleep),
                consumer: Consumer::new(ring(own)),
                own,
                theirs,
                mapping,
                doorbell: peer.doorbell,
            }
        }
    }

    pub(super) fn own(&self) -> &Side {
        // SAFETY: the side is in this value's mapping.
        unsafe { self.own.as_ref() }
    }

    pub(super) fn theirs(&self) -> &Side {
        // SAFETY: as in `own`.
        unsafe { self.theirs.as_ref() }
    }

    /// The mappings of the rings, and of the peer's doorbell.
    pub(super) fn into_mappings(self) -> (Mapping, Mapping) {
        (self.mapping, self.doorbell.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::common::geometry;

    #[test]
    fn pair_fits_the_memory_that_the_manual_states() {
        let kib = |slots, bytes| Pair::bytes(geometry(slots, bytes).unwrap()).div_ceil(4096) * 4;
        assert_eq!([kib(512, 128 << 10), kib(32, 8 << 10)], [332, 32]);
        assert!(geometry(8, 4 << 10).unwrap().max_body() >= 1024);
    }
}
