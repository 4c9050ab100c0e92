//! The queues and buffers that all of a transport's links share.

#![allow(unsafe_code)]

use std::os::fd::AsFd;
use std::sync::Arc;

use arrayvec::ArrayVec;
use spinwire_core::Error;
use spinwire_linux::verbs::{
    Capacity, Completion, CompletionQueue, ProtectionDomain, QueuePair, Segment, SharedReceiveQueue,
};
use spinwire_linux::{Epoll, Interest};

use super::{Buffers, Site};
use crate::common::system;

/// Completions that are polled, or buffers that are posted, in one call.
const BATCH: usize = 16;

pub(crate) type Batch = ArrayVec<Completion, BATCH>;

/// What a descriptor in a transport's epoll set belongs to.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    Completions,
    Device,
    Manager,
}

impl Source {
    pub(crate) fn watch(self, epoll: &Epoll, descriptor: impl AsFd) -> Result<(), Error> {
        epoll.add(descriptor, self as u64, Interest::IN).map_err(system)
    }

    /// Those that have something to say.
    pub(crate) fn ready(epoll: &Epoll) -> impl Iterator<Item = Self> + use<> {
        let all = [Self::Completions, Self::Device, Self::Manager];
        epoll.ready::<4>().into_iter().map(move |ready| all[ready.token as usize])
    }
}

/// The sizes of a [`Fabric`].
pub(crate) struct Shape {
    pub(crate) slot_bytes: usize,
    pub(crate) receive_slots: u32,
    pub(crate) send_slots: u32,
    pub(crate) send_completions: u32,
}

pub(crate) struct Fabric {
    pub(crate) domain: Arc<ProtectionDomain>,
    pub(crate) sent: Arc<CompletionQueue>,
    /// A completion's number is its slot of `incoming`, which is the device's again after `recycle`.
    pub(crate) received: Arc<CompletionQueue>,
    pub(crate) receive_queue: Arc<SharedReceiveQueue>,
    pub(crate) incoming: Buffers,
    pub(crate) outgoing: Buffers,
    recycled: ArrayVec<(u64, Segment), BATCH>,
    slot_bytes: usize,
}

impl Fabric {
    pub(crate) fn open(site: &Site, shape: Shape, epoll: &Epoll) -> Result<Self, Error> {
        let (device, limits) = (&site.device, site.device.limits());
        let slots = shape.receive_slots.min(limits.shared_receive_depth);
        if limits.completion_depth < shape.send_completions.max(slots) || slots < 2 * BATCH as u32 {
            return Err(Error::Unavailable("the RDMA device's queues are too short"));
        }
        let domain = ProtectionDomain::new(device).map_err(system)?;
        // Both sets of buffers count towards one limit, so a shortage names their sum.
        let in_all = |error| match error {
            Error::OutOfMemory { kind, limit, .. } => {
                let wanted = u64::from(slots + shape.send_slots) * shape.slot_bytes as u64;
                Error::OutOfMemory { wanted, kind, limit }
            }
            other => other,
        };
        let mut fabric = Self {
            incoming: Buffers::new(&domain, slots, shape.slot_bytes).map_err(in_all)?,
            outgoing: Buffers::new(&domain, shape.send_slots, shape.slot_bytes).map_err(in_all)?,
            sent: CompletionQueue::new(device, shape.send_completions).map_err(system)?,
            received: CompletionQueue::new(device, slots).map_err(system)?,
            receive_queue: SharedReceiveQueue::new(&domain, slots).map_err(system)?,
            domain,
            recycled: ArrayVec::new(),
            slot_bytes: shape.slot_bytes,
        };
        // SAFETY: nothing refers to the slots yet.
        (0..slots).try_for_each(|slot| unsafe { fabric.recycle(slot) })?;
        Source::Completions.watch(epoll, &*fabric.sent)?;
        Source::Completions.watch(epoll, &*fabric.received)?;
        Ok(fabric)
    }

    /// Gives a receive slot back to the device, once a batch has gathered.
    ///
    /// # Safety
    ///
    /// The device does not have the slot, and nothing reads it before its next completion.
    #[inline]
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

    pub(crate) fn datagram_pair(&self, wanted: Capacity, port: u8) -> Result<QueuePair, Error> {
        let completions = [&self.sent, &self.received];
        QueuePair::datagram(&self.receive_queue, completions, self.fit(wanted), port)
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

    pub(crate) fn clear_notifications(&self) {
        self.sent.clear_notifications();
        self.received.clear_notifications();
    }
}
