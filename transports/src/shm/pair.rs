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

use super::staging::{self, Staging};
use crate::common::{Claims, system};

/// What one side of a pair shows the other. Its incoming ring follows it in memory.
#[repr(C)]
pub(super) struct Side {
    pub(super) attention: Attention,
    /// Set once the kernel has refused this side a copy between processes.
    pub(super) cannot_copy: AtomicU32,
    pub(super) claims: Claims,
}

fn side_bytes(geometry: Geometry) -> usize {
    (size_of::<Side>() + geometry.lines() * LINE_BYTES).next_multiple_of(align_of::<Side>())
}

/// What a pair's memory holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Layout {
    pub(super) geometry: Geometry,
    /// Whether a ring for staged reads in each direction follows the two sides.
    pub(super) staging: bool,
}

impl Layout {
    pub(super) fn bytes(self) -> usize {
        let staging_lines = if self.staging { staging::GEOMETRY.lines() } else { 0 };
        2 * (side_bytes(self.geometry) + staging_lines * LINE_BYTES)
    }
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

    #[inline]
    fn deref(&self) -> &Doorbell {
        // SAFETY: the mapping has a doorbell's size, and any bytes are valid for its atomics.
        unsafe { self.0.start().cast().as_ref() }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Role {
    Client,
    Server,
}

/// How a peer wants to be called.
pub(super) struct Notification {
    pub(super) doorbell: MappedDoorbell,
    pub(super) group: usize,
    pub(super) may_sleep: bool,
}

/// One side's view of a pair. Each `'static` stands for the life of the mappings beside it, so
/// these fields must not be moved out.
#[repr(C)]
pub(super) struct Pair {
    pub(super) producer: Producer<RingMemory<'static>>,
    pub(super) ringer: Ringer<'static>,
    pub(super) consumer: Consumer<RingMemory<'static>>,
    pub(super) staging: Option<Box<Staging>>,
    own: NonNull<Side>,
    theirs: NonNull<Side>,
    _mappings: (Mapping, MappedDoorbell),
}

impl Pair {
    pub(super) fn map(
        file: &MemoryFile,
        layout: Layout,
        role: Role,
        peer: Notification,
    ) -> Result<Self, Error> {
        if file.size() != layout.bytes() {
            return Err(Error::Protocol("its rings have the wrong size"));
        }
        let (mapping, geometry) = (Mapping::shared(file).map_err(system)?, layout.geometry);
        // SAFETY: the mapping holds what the layout says. It began as zeros, and
        // any bytes are valid for a side's atomics. The two roles take opposite ends of each ring.
        // Both mappings move into the value that holds the views, and mapped memory does not move.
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
            let staging = layout.staging.then(|| {
                let start = second.byte_add(side_bytes(geometry)).cast::<Line>();
                let ring_to = |side| {
                    let lines = usize::from(side == second) * staging::GEOMETRY.lines();
                    RingMemory::new(start.add(lines), staging::GEOMETRY)
                };
                Box::new(Staging::new(ring_to(theirs), ring_to(own)))
            });
            Ok(Self {
                staging,
                producer: Producer::new(ring(theirs)),
                ringer: Ringer::new(doorbell.as_ref(), attention, peer.group, peer.may_sleep),
                consumer: Consumer::new(ring(own)),
                own,
                theirs,
                _mappings: (mapping, peer.doorbell),
            })
        }
    }

    /// Both sides, beside the staging rings.
    pub(super) fn split(&mut self) -> (&Side, &Side, Option<&mut Staging>) {
        // SAFETY: as in `own`.
        unsafe { (self.own.as_ref(), self.theirs.as_ref(), self.staging.as_deref_mut()) }
    }

    pub(super) fn own(&self) -> &Side {
        // SAFETY: the side is in this value's mapping.
        unsafe { self.own.as_ref() }
    }

    pub(super) fn theirs(&self) -> &Side {
        // SAFETY: as in `own`.
        unsafe { self.theirs.as_ref() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::common::geometry;

    #[test]
    fn pair_fits_the_memory_that_the_manual_states() {
        let kib = |slots, bytes, staging| {
            Layout { geometry: geometry(slots, bytes).unwrap(), staging }.bytes().div_ceil(4096) * 4
        };
        assert_eq!([kib(512, 128 << 10, false), kib(512, 128 << 10, true)], [364, 2476]);
        assert_eq!(kib(32, 8 << 10, false), 36);
        assert!(geometry(8, 4 << 10).unwrap().max_body() >= 1024);
    }
}
