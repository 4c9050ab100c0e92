//! The queues and buffers that all of a transport's links share.

#![allow(unsafe_code)]

use std::iter;
use std::os::fd::AsFd;
use std::sync::Arc;

use arrayvec::ArrayVec;
use spinwire_core::Error;
use spinwire_linux::verbs::{
    AsyncEvent, Capacity, Completion, CompletionQueue, ProtectionDomain, QueuePair, Segment,
    SharedReceiveQueue,
};
use spinwire_linux::{Epoll, Interest};

use super::{Buffers, DevicePort};
use crate::common::system;

/// Completions that are polled, or buffers that are posted, in one call.
const BATCH: usize = 16;

pub(crate) type Batch = ArrayVec<Completion, BATCH>;

/// What a descriptor in a transport's epoll set belongs to.
#[derive(Clone, Copy)]
pub(super) enum EventSource {
    Completions,
    Device,
    Manager,
}

impl EventSource {
    const ALL: [Self; 3] = [Self::Completions, Self::Device, Self::Manager];

    pub(super) fn watch(self, epoll: &Epoll, descriptor: impl AsFd) -> Result<(), Error> {
        epoll.add(descriptor, self as u64, Interest::IN).map_err(system)
    }
}

/// What a transport has to act on when its descriptor is readable.
pub(crate) enum VerbsEvent {
    /// The rdma_cm channel has events.
    Manager,
    /// The worker's port has lost its link.
    PortDown,
    /// Any other asynchronous event of the device.
    Device(AsyncEvent),
}

/// The sizes of a [`SharedQueues`].
pub(crate) struct QueueSizes {
    pub(crate) slot_bytes: usize,
    pub(crate) receive_slots: u32,
    pub(crate) send_slots: u32,
    pub(crate) send_completions: u32,
}

pub(crate) struct SharedQueues {
    pub(crate) domain: Arc<ProtectionDomain>,
    pub(crate) sent: Arc<CompletionQueue>,
    /// A completion's number is its slot of `incoming`, which is the device's again after `recycle`.
    pub(crate) received: Arc<CompletionQueue>,
    pub(crate) receive_queue: Arc<SharedReceiveQueue>,
    pub(crate) incoming: Buffers,
    pub(crate) outgoing: Buffers,
    recycled: ArrayVec<(u64, Segment), BATCH>,
    slot_bytes: usize,
    port_number: u8,
}

impl SharedQueues {
    pub(crate) fn open(
        local: &DevicePort,
        sizes: QueueSizes,
        epoll: &Epoll,
    ) -> Result<Self, Error> {
        let (device, limits) = (&local.device, local.device.limits());
        let slots = sizes.receive_slots.min(limits.shared_receive_depth);
        if limits.completion_depth < sizes.send_completions.max(slots) || slots < 2 * BATCH as u32 {
            return Err(Error::Unavailable("the RDMA device's queues are too short"));
        }
        let domain = ProtectionDomain::new(device).map_err(system)?;
        // Both sets of buffers count towards one limit, so a shortage names their sum.
        let in_all = |error| match error {
            Error::OutOfMemory { kind, limit, .. } => {
                let wanted = u64::from(slots + sizes.send_slots) * sizes.slot_bytes as u64;
                Error::OutOfMemory { wanted, kind, limit }
            }
            other => other,
        };
        let mut shared = Self {
            incoming: Buffers::new(&domain, slots, sizes.slot_bytes).map_err(in_all)?,
            outgoing: Buffers::new(&domain, sizes.send_slots, sizes.slot_bytes).map_err(in_all)?,
            sent: CompletionQueue::new(device, sizes.send_completions).map_err(system)?,
            received: CompletionQueue::new(device, slots).map_err(system)?,
            receive_queue: SharedReceiveQueue::new(&domain, slots).map_err(system)?,
            domain,
            recycled: ArrayVec::new(),
            slot_bytes: sizes.slot_bytes,
            port_number: local.port.number,
        };
        // SAFETY: nothing refers to the slots yet.
        (0..slots).try_for_each(|slot| unsafe { shared.recycle(slot) })?;
        EventSource::Completions.watch(epoll, &*shared.sent)?;
        EventSource::Completions.watch(epoll, &*shared.received)?;
        Ok(shared)
    }

    /// Gives a receive slot back to the device, once there is a batch of them.
    ///
    /// # Safety
    ///
    /// The device does not have the slot, and nothing reads it before its next completion.
    pub(crate) unsafe fn recycle(&mut self, slot: u32) -> Result<(), Error> {
        self.recycled.push((slot.into(), self.incoming.segment(slot, self.slot_bytes)));
        if !self.recycled.is_full() {
            return Ok(());
        }
        // SAFETY: the caller's promise, and `incoming` deregisters before it unmaps.
        let posted = unsafe { self.receive_queue.post(&self.recycled) };
        self.recycled.clear();
        posted.map_err(system)
    }

    pub(crate) fn reliable_pair(&self, wanted: Capacity) -> Result<QueuePair, Error> {
        let completions = [&self.sent, &self.received];
        QueuePair::reliable(&self.receive_queue, completions, self.fit(wanted)).map_err(system)
    }

    pub(crate) fn datagram_pair(&self, wanted: Capacity) -> Result<QueuePair, Error> {
        let completions = [&self.sent, &self.received];
        QueuePair::datagram(&self.receive_queue, completions, self.fit(wanted), self.port_number)
            .map_err(system)
    }

    fn fit(&self, wanted: Capacity) -> Capacity {
        let limits = self.domain.device().limits();
        let depth = wanted.depth.min(limits.send_depth);
        Capacity { depth, segments: wanted.segments.min(limits.segments), ..wanted }
    }

    /// Asks for a wakeup at the next completion. The caller polls both queues once more afterwards.
    pub(crate) fn notify(&self) -> Result<(), Error> {
        self.sent.notify().and_then(|()| self.received.notify()).map_err(system)
    }

    /// Adds the device's events to `epoll`. The device outlives a failed start, so this comes last.
    pub(crate) fn watch_device(&self, epoll: &Epoll) -> Result<(), Error> {
        EventSource::Device.watch(epoll, &**self.domain.device())
    }

    /// Reads whatever has made `epoll` readable. A mere wakeup gives no event, and allocates nothing.
    pub(crate) fn take_events(&self, epoll: &Epoll, is_broken: bool) -> Vec<VerbsEvent> {
        let (device, mut events) = (self.domain.device(), Vec::new());
        for ready in epoll.ready::<4>() {
            match EventSource::ALL[ready.token as usize] {
                EventSource::Completions => {
                    self.sent.clear_notifications();
                    self.received.clear_notifications();
                }
                EventSource::Manager => events.push(VerbsEvent::Manager),
                EventSource::Device => {
                    events.extend(iter::from_fn(|| device.next_event()).map(|event| match event {
                        AsyncEvent::PortDown(it) if it == self.port_number => VerbsEvent::PortDown,
                        other => VerbsEvent::Device(other),
                    }));
                    if is_broken {
                        // A removed device's descriptor stays readable.
                        epoll.remove(&**device);
                    }
                }
            }
        }
        events
    }
}
