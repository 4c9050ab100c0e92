//! RDMA writes, reads and atomics on a peer's memory.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use spinwire_core::Atomic;
use spinwire_core::transport::{Finish, LinkId, Obstacle, Token, Window};
use spinwire_linux::verbs::{Operation, Remote, Rights, Segment};

use super::FRAME_BYTES;
use super::connection::{Fetch, InFlight};
use super::links::Links;
use super::regions::Regions;

pub(super) fn remote(window: &Window, offset: u64) -> Remote {
    Remote { address: window.address.wrapping_add(offset), key: window.key[0] as u32 }
}

/// The two atomics that devices have.
pub(super) fn native(at: Remote, operation: Atomic) -> Option<Operation<'static>> {
    match operation {
        Atomic::Add(addend) => Some(Operation::FetchAdd(at, addend)),
        Atomic::CompareSwap { expected, new } => Some(Operation::CompareSwap(at, expected, new)),
        _ => None,
    }
}

impl Links {
    pub(super) fn can_read(&mut self, link: LinkId) -> bool {
        self.connection(link).is_some_and(|connection| connection.tuning.reads_initiated > 0)
    }

    /// Finds the cheapest way for the device to reach the caller's memory: a lasting registration,
    /// a slot to copy through, or a registration of its own.
    fn local_segment(
        &mut self,
        link: LinkId,
        regions: &mut Regions,
        memory: NonNull<[u8]>,
        rights: Rights,
    ) -> Result<(Segment, InFlight), Obstacle> {
        let registration = match regions.local_registration(self, memory) {
            Some(registration) => registration,
            None if memory.len() <= FRAME_BYTES => {
                let slot = self.find_slot(link).map_err(Obstacle::Refused)?;
                let in_flight = InFlight { slot: Some(slot), ..InFlight::default() };
                return Ok((self.shared.outgoing.segment(slot, memory.len()), in_flight));
            }
            None => {
                // SAFETY: no peer gets any right.
                unsafe { self.register_for_transfer(memory, rights) }.ok_or(Obstacle::Unable)?
            }
        };
        let segment = registration.region().segment(memory);
        Ok((segment, InFlight { registration: Some(registration), ..InFlight::default() }))
    }

    /// # Safety
    ///
    /// As for `Transport::write`.
    pub(super) unsafe fn write(
        &mut self,
        link: LinkId,
        regions: &mut Regions,
        (at, source): (Remote, NonNull<[u8]>),
        token: Token,
    ) -> Result<Finish, Obstacle> {
        if source.is_empty() {
            return Ok(Finish::Now);
        }
        self.check_queue_room(link).map_err(Obstacle::Refused)?;
        let (segment, in_flight) = match self.connection(link) {
            Some(it) if source.len() <= it.inline_bytes() => {
                (Segment::inline(source), InFlight::default())
            }
            _ => self.local_segment(link, regions, source, Rights::empty())?,
        };
        self.counters.writes += 1;
        // SAFETY: a free slot is nobody's, and the rest is the caller's promise.
        unsafe {
            if let Some(slot) = in_flight.slot {
                let to = self.shared.outgoing.bytes(slot, source.len());
                source.cast::<u8>().copy_to_nonoverlapping(to.cast(), source.len());
            }
            let in_flight = InFlight { token: Some(token), ..in_flight };
            self.post(link, Operation::Write(at), &[segment], in_flight);
        }
        Ok(Finish::Later)
    }

    /// # Safety
    ///
    /// As for `Transport::read`.
    pub(super) unsafe fn read(
        &mut self,
        link: LinkId,
        regions: &mut Regions,
        (at, destination): (Remote, NonNull<[u8]>),
        token: Token,
    ) -> Result<Finish, Obstacle> {
        if destination.is_empty() {
            return Ok(Finish::Now);
        }
        self.check_queue_room(link).map_err(Obstacle::Refused)?;
        if !self.can_read(link) {
            return Err(Obstacle::Unable);
        }
        let (segment, in_flight) =
            self.local_segment(link, regions, destination, Rights::LOCAL_WRITE)?;
        let in_flight =
            InFlight { token: Some(token), fetch: Fetch::Bytes(destination), ..in_flight };
        self.counters.reads += 1;
        self.counters.read_bytes = self.counters.read_bytes.wrapping_add(destination.len() as u64);
        // SAFETY: the caller's promise.
        unsafe { self.post(link, Operation::Read(at), &[segment], in_flight) };
        Ok(Finish::Later)
    }

    pub(super) fn atomic(
        &mut self,
        link: LinkId,
        at: Remote,
        operation: Atomic,
        token: Token,
    ) -> Result<(), Obstacle> {
        let operation = native(at, operation).ok_or(Obstacle::Unable)?;
        let slot = self.check_queue_room(link).and_then(|()| self.find_slot(link));
        let slot = slot.map_err(Obstacle::Refused)?;
        let (token, fetch) = (Some(token), Fetch::Word);
        let in_flight = InFlight { slot: Some(slot), registration: None, token, fetch };
        self.counters.atomics += 1;
        // SAFETY: the slot is held.
        unsafe { self.post(link, operation, &[self.shared.outgoing.segment(slot, 8)], in_flight) };
        Ok(())
    }
}
