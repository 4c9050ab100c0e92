//! The device's side of `ud`: sending through the pool, and receiving.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Arc;

use log::Level;
use spinwire_core::Error;
use spinwire_core::datagram::{HEAD_BYTES, Received};
use spinwire_core::transport::{LinkId, Refusal};
use spinwire_linux::Epoll;
use spinwire_linux::verbs::{AddressHandle, AsyncEvent, Completion, GRH_BYTES, Path, Status};

use super::lookup::Lookup;
use super::peer::{ADDRESS_SERVICE_ID, Immediate, Peer};
use super::pool::Pool;
use super::send_queue::{DEPTH, SendAddress, SendQueue};
use crate::common::{report, system};
use crate::rdma::{
    Acceptor, Batch, DEVICE_FAILED, DevicePort, PORT_DOWN, QueueSizes, REQUEST_FAILED,
    RdmaCounters, SharedQueues, VerbsEvent,
};

const RECEIVE_SLOTS: u32 = 512;

/// How a link's datagrams find their peer.
pub(super) enum PathState {
    None,
    Resolving(Box<Lookup>),
    Resolved(SendAddress),
}

pub(super) struct Queues {
    /// The pool's queues, and last the one whose number is the worker's address. That one sends
    /// what has no payload, so that acknowledgements and resets do not wait behind others' data.
    send_queues: Vec<SendQueue>,
    pool: Pool,
    pub(super) paths: Vec<PathState>,
    /// Made by the first listener or lookup, so that a fabric without rdma_cm works by addresses.
    pub(super) acceptor: Option<Acceptor>,
    shared: SharedQueues,
    pub(super) local: DevicePort,
    /// Receive completions, newest first.
    batch: Batch,
    may_have_input: bool,
    /// The receive slot of the datagram that was last yielded.
    current_slot: Option<u32>,
    /// The requests to listeners that turned out not to exist.
    pub(super) bounced: VecDeque<[u8; HEAD_BYTES]>,
    current_bounce: [u8; HEAD_BYTES],
    /// What every link has yet to be failed with.
    failure: Option<Error>,
    pub(super) broken: Option<Error>,
    pub(super) counters: RdmaCounters,
}

impl Queues {
    pub(super) fn open(
        local: &DevicePort,
        links: usize,
        pooled: u32,
        epoll: &Epoll,
    ) -> Result<Self, Error> {
        let send_slots = (pooled + 1) * DEPTH;
        let sizes = QueueSizes {
            slot_bytes: GRH_BYTES + local.port.mtu_bytes,
            receive_slots: RECEIVE_SLOTS,
            send_slots,
            send_completions: send_slots,
        };
        let shared = SharedQueues::open(local, sizes, epoll)?;
        let send_queues = (0..=pooled).map(|index| SendQueue::new(&shared, index));
        let send_queues = send_queues.collect::<Result<_, _>>()?;
        shared.watch_device(epoll)?;
        Ok(Self {
            send_queues,
            pool: Pool::new(pooled as usize, links),
            paths: std::iter::repeat_with(|| PathState::None).take(links).collect(),
            acceptor: None,
            shared,
            local: local.clone(),
            batch: Batch::new(),
            may_have_input: false,
            current_slot: None,
            bounced: VecDeque::new(),
            current_bounce: [0; HEAD_BYTES],
            failure: None,
            broken: None,
            counters: RdmaCounters { send_queues: pooled.into(), ..RdmaCounters::default() },
        })
    }

    pub(super) fn counters(&self) -> RdmaCounters {
        let (queue_leases, queue_waits) = (self.pool.leases_given, self.pool.waits);
        RdmaCounters { queue_leases, queue_waits, ..self.counters }
    }

    fn control(&self) -> usize {
        self.send_queues.len() - 1
    }

    /// The number of the queue pair that peers send to.
    pub(super) fn own_number(&self) -> u32 {
        self.send_queues[self.control()].pair.number()
    }

    pub(super) fn send_address(
        &self,
        path: Path,
        queue_pair: u32,
        service_id: u8,
    ) -> Result<SendAddress, Error> {
        let handle = AddressHandle::new(&self.shared.domain, path).map_err(|error| {
            report!(Level::Debug, "no path to an RDMA peer: {}", system(error));
            Error::Unreachable
        })?;
        let immediate = Immediate { queue_pair: self.own_number(), service_id }.bits();
        Ok(SendAddress { handle: Arc::new(handle), queue_pair, immediate })
    }

    pub(super) fn path_back(&self, completion: Completion, grh: &[u8; GRH_BYTES]) -> Option<Path> {
        Path::back(&self.shared.domain, self.local.port.number, completion, grh).ok()
    }

    pub(super) fn reply_address(
        &self,
        completion: Completion,
        grh: &[u8; GRH_BYTES],
    ) -> Result<SendAddress, Error> {
        let (path, immediate) = self
            .path_back(completion, grh)
            .zip(Immediate::of(&completion))
            .ok_or(Error::Unreachable)?;
        self.send_address(path, immediate.queue_pair, ADDRESS_SERVICE_ID)
    }

    pub(super) fn close(&mut self, link: LinkId) {
        self.paths[link.index()] = PathState::None;
        self.pool.leave(link);
    }

    pub(super) fn send(
        &mut self,
        link: Option<LinkId>,
        peer: &Peer,
        head: &[u8; HEAD_BYTES],
        payload: &[u8],
    ) -> Result<(), Refusal> {
        let address = match (link.map(|link| &mut self.paths[link.index()]), peer) {
            _ if self.broken.is_some() => None,
            (Some(PathState::Resolved(address)), _) => Some(address.clone()),
            (Some(PathState::Resolving(lookup)), _) => {
                lookup.request = Some(*head);
                None
            }
            (None, Peer::Sender(completion, grh)) => self.reply_address(*completion, grh).ok(),
            _ => None,
        };
        let Some(address) = address else { return Ok(()) };
        let index = match link {
            Some(link) if !payload.is_empty() => self.pool.request(link).ok_or(Refusal::Link)?,
            // A reset must not overtake its link's data.
            _ => link.and_then(|link| self.pool.held_by(link)).unwrap_or(self.control()),
        };
        if self.send_queues[index].is_full() {
            self.flush();
            self.poll_sends();
        }
        let queue = &mut self.send_queues[index];
        if queue.is_full() {
            return Err(Refusal::Link);
        }
        match queue.is_inline(HEAD_BYTES + payload.len()) {
            true => self.counters.inline_sends += 1,
            false => self.counters.copied_sends += 1,
        }
        let staged = queue.stage(&self.shared.outgoing, address, head, payload);
        self.check(staged);
        Ok(())
    }

    pub(super) fn flush(&mut self) {
        let slots = &self.shared.outgoing;
        let flushed = self.send_queues.iter_mut().try_for_each(|queue| queue.flush(slots));
        self.check(flushed);
    }

    /// A datagram queue pair serves every link, so its failure is theirs.
    pub(super) fn check(&mut self, result: Result<(), Error>) {
        if let (Err(error), None) = (result, self.broken) {
            (self.broken, self.failure) = (Some(error), Some(error));
        }
    }

    fn poll_sends(&mut self) {
        let mut batch = Batch::new();
        let polled = self.shared.sent.poll(&mut batch);
        self.check(polled.map_err(system));
        for completion in batch {
            self.send_queues[SendQueue::index_of(completion.id())].complete(completion.id());
            if completion.status() != Status::Success && self.broken.is_none() {
                report!(Level::Warn, "an RDMA datagram ended with {:?}", completion.status());
                self.check(Err(REQUEST_FAILED));
            }
        }
    }

    pub(super) fn poll(&mut self) {
        self.may_have_input = true;
        if !self.send_queues.iter().all(SendQueue::is_idle) {
            self.poll_sends();
        }
        self.pool.rotate(|queue| self.send_queues[queue].is_idle());
    }

    fn poll_receives(&mut self) {
        let polled = self.shared.received.poll(&mut self.batch);
        self.check(polled.map_err(system));
        self.may_have_input = self.batch.is_full();
        self.batch.reverse();
    }

    pub(super) fn receive(&mut self) -> Option<Received<'_, Peer>> {
        if let Some(slot) = self.current_slot.take() {
            // SAFETY: the borrow of the last datagram has ended, and `current_slot` was its only owner.
            let recycled = unsafe { self.shared.recycle(slot) };
            self.check(recycled);
        }
        if self.batch.is_empty() && self.may_have_input {
            self.poll_receives();
        }
        let Some(completion) = self.batch.pop() else {
            if let Some(request) = self.bounced.pop_front() {
                self.current_bounce = request;
                return Some(Received::Bounced(&self.current_bounce));
            }
            return self.failure.take().map(Received::Broken);
        };
        let slot = *self.current_slot.insert(completion.id() as u32);
        let is_ours = completion.status() == Status::Success && completion.immediate().is_some();
        let len = if is_ours { completion.received_bytes().max(GRH_BYTES) } else { GRH_BYTES };
        // SAFETY: the device has finished with the slot, and gets it back only in the next call.
        let bytes = unsafe { self.shared.incoming.bytes(slot, len).as_ref() };
        // What is not ours is yielded empty, and so counted as stray.
        let (grh, datagram) = bytes.split_first_chunk()?;
        Some(Received::Datagram(Peer::Sender(completion, *grh), datagram))
    }

    pub(super) fn serve(&mut self, epoll: &Epoll) {
        for event in self.shared.take_events(epoll, self.broken.is_some()) {
            match event {
                VerbsEvent::Manager => self.serve_manager(),
                VerbsEvent::PortDown => self.failure = Some(PORT_DOWN),
                VerbsEvent::Device(AsyncEvent::Fatal | AsyncEvent::QueuePairFailed(_)) => {
                    self.check(Err(DEVICE_FAILED));
                }
                VerbsEvent::Device(_) => {}
            }
        }
    }

    /// Sends need no wakeup: a link that waits for a queue keeps the worker from arming at all.
    pub(super) fn arm(&mut self) -> bool {
        let armed = self.shared.received.notify();
        self.check(armed.map_err(system));
        if self.batch.is_empty() {
            self.poll_receives();
        }
        self.batch.is_empty() && self.bounced.is_empty() && self.failure.is_none()
    }
}
