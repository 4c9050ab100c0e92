//! One datagram queue pair, with its ring of send slots.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Arc;

use spinwire_core::Error;
use spinwire_linux::verbs::{AddressHandle, Capacity, Operation, QueuePair, Work};

use crate::common::system;
use crate::rdma::{Buffers, Fabric};

pub(super) const DEPTH: u32 = 32;
const CAPACITY: Capacity = Capacity { depth: DEPTH, segments: 1, inline_bytes: 128 };
const FIRST: u32 = u32::MAX - 20;

/// What a datagram is sent to, and with.
#[derive(Clone)]
pub(super) struct Envelope {
    /// Shared, because the device needs it until the send completes, and a link may close sooner.
    pub(super) address: Arc<AddressHandle>,
    pub(super) queue_pair: u32,
    pub(super) label: u32,
}

pub(super) struct SendQueue {
    pub(super) pair: QueuePair,
    /// Its place among the transport's queues, which picks its slots.
    index: u32,
    /// The datagrams that are not known to have left, oldest first.
    envelopes: VecDeque<Envelope>,
    /// The number of the next datagram.
    next: u32,
    /// The length of the newest, while it is held back. Only the last of a burst is signalled.
    staged: Option<usize>,
}

impl SendQueue {
    pub(super) fn new(fabric: &Fabric, port: u8, index: u32) -> Result<Self, Error> {
        let pair = fabric.datagram_pair(CAPACITY, port)?;
        let envelopes = VecDeque::with_capacity(DEPTH as usize);
        Ok(Self { pair, index, envelopes, next: FIRST, staged: None })
    }

    pub(super) fn is_idle(&self) -> bool {
        self.envelopes.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.envelopes.len() >= self.pair.capacity().depth as usize
    }

    pub(super) fn is_inline(&self, len: usize) -> bool {
        len <= self.pair.capacity().inline_bytes as usize
    }

    fn slot(&self, number: u32) -> u32 {
        self.index * DEPTH + number % DEPTH
    }

    /// Copies in a datagram, which leaves with the next one or at `flush`.
    pub(super) fn stage(
        &mut self,
        slots: &Buffers,
        envelope: Envelope,
        head: &[u8],
        payload: &[u8],
    ) -> Result<(), Error> {
        assert!(!self.is_full());
        self.post(slots, false)?;
        let len = head.len() + payload.len();
        // SAFETY: fewer than `DEPTH` datagrams are under way, so the device is done with this slot.
        let bytes = unsafe { slots.bytes(self.slot(self.next), len).as_mut() };
        bytes[..head.len()].copy_from_slice(head);
        bytes[head.len()..].copy_from_slice(payload);
        self.envelopes.push_back(envelope);
        (self.next, self.staged) = (self.next.wrapping_add(1), Some(len));
        Ok(())
    }

    pub(super) fn flush(&mut self, slots: &Buffers) -> Result<(), Error> {
        self.post(slots, true)
    }

    fn post(&mut self, slots: &Buffers, signalled: bool) -> Result<(), Error> {
        let Some((len, to)) = self.staged.take().zip(self.envelopes.back()) else { return Ok(()) };
        let (address, queue_pair) = (&*to.address, to.queue_pair);
        let work = Work {
            id: u64::from(self.index) << 32 | u64::from(self.next),
            operation: Operation::SendTo { address, queue_pair, immediate: to.label },
            segments: &[slots.segment(self.slot(self.next.wrapping_sub(1)), len)],
            signalled,
            inline: self.is_inline(len),
        };
        // SAFETY: the slot and the address are kept until `complete` covers this datagram.
        unsafe { self.pair.post(&work) }.map_err(system)
    }

    /// The index of the queue that a completion's number belongs to.
    pub(super) fn index_of(id: u64) -> usize {
        (id >> 32) as usize
    }

    /// Frees what was posted up to the request with this number.
    pub(super) fn complete(&mut self, id: u64) {
        let later = self.next.wrapping_sub(id as u32) as usize;
        self.envelopes.drain(..self.envelopes.len().saturating_sub(later));
    }
}
