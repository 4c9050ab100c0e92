//! One datagram queue pair, with its ring of send slots.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Arc;

use spinwire_core::Error;
use spinwire_linux::verbs::{AddressHandle, Capacity, Operation, QueuePair, Work};

use crate::common::system;
use crate::rdma::{Buffers, SharedQueues};

pub(super) const DEPTH: u32 = 32;
const CAPACITY: Capacity = Capacity { depth: DEPTH, segments: 1, inline_bytes: 128 };
const FIRST: u32 = u32::MAX - 20;

/// What a datagram is sent to, and with.
#[derive(Clone)]
pub(super) struct SendAddress {
    /// Shared, because the device needs it until the send completes, and a link may close sooner.
    pub(super) handle: Arc<AddressHandle>,
    pub(super) queue_pair: u32,
    pub(super) immediate: u32,
}

pub(super) struct SendQueue {
    pub(super) pair: QueuePair,
    /// Its place among the transport's queues, which picks its slots.
    index: u32,
    /// The datagrams that are not known to have left, oldest first.
    addresses: VecDeque<SendAddress>,
    /// The number of the next datagram.
    next: u32,
    /// The length of the newest, while it is held back. Only the last of a burst is signalled.
    staged: Option<usize>,
}

impl SendQueue {
    pub(super) fn new(shared: &SharedQueues, index: u32) -> Result<Self, Error> {
        let pair = shared.datagram_pair(CAPACITY)?;
        let addresses = VecDeque::with_capacity(DEPTH as usize);
        Ok(Self { pair, index, addresses, next: FIRST, staged: None })
    }

    pub(super) fn is_idle(&self) -> bool {
        self.addresses.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.addresses.len() >= self.pair.capacity().depth as usize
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
        address: SendAddress,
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
        self.addresses.push_back(address);
        (self.next, self.staged) = (self.next.wrapping_add(1), Some(len));
        Ok(())
    }

    pub(super) fn flush(&mut self, slots: &Buffers) -> Result<(), Error> {
        self.post(slots, true)
    }

    fn post(&mut self, slots: &Buffers, signalled: bool) -> Result<(), Error> {
        let Some((len, to)) = self.staged.take().zip(self.addresses.back()) else { return Ok(()) };
        let (address, queue_pair) = (&*to.handle, to.queue_pair);
        let work = Work {
            id: u64::from(self.index) << 32 | u64::from(self.next),
            operation: Operation::SendTo { address, queue_pair, immediate: to.immediate },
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
        self.addresses.drain(..self.addresses.len().saturating_sub(later));
    }
}
