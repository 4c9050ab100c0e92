//! All the links of one worker: their shared state, their failures and their timers.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use spinwire_core::Error;
use spinwire_core::transport::{LinkEvent, LinkId};
use spinwire_linux::Epoll;
use spinwire_linux::verbs::{AsyncEvent, Service};

use super::FRAME_BYTES;
use super::close::Draining;
use super::connection::{Connection, State};
use super::handshake::{GreetingFrame, PendingRequest};
use super::receive::Frame;
use super::send::{INLINE_BYTES, SendBuffer};
use crate::common::{EventQueue, nanoseconds};
use crate::rdma::{
    Acceptor, DEVICE_FAILED, DevicePort, PORT_DOWN, QueueSizes, RdmaCounters, SharedQueues,
    VerbsEvent,
};

pub(super) const RECEIVE_SLOTS: u32 = 256;
pub(super) const SEND_SLOTS: u32 = 128;
/// Every outstanding request counts, since after a failure even an unsignalled one completes.
const SEND_COMPLETIONS: u32 = 2048;
pub(super) struct Links {
    pub(super) connections: Vec<Option<Box<Connection>>>,
    /// Closed links' queue pairs, oldest first.
    pub(super) draining: VecDeque<Draining>,
    pub(super) by_queue_pair: BTreeMap<u32, LinkId>,
    pub(super) requests: VecDeque<PendingRequest>,
    /// The request that the core is deciding on.
    pub(super) reported: Option<PendingRequest>,
    pub(super) acceptor: Acceptor,
    pub(super) shared: SharedQueues,
    pub(super) local: DevicePort,

    pub(super) arrivals: VecDeque<Frame>,
    /// The receive slot that the core is reading.
    pub(super) current_slot: Option<u32>,
    /// The greeting that the core is reading.
    pub(super) current_greeting: Box<GreetingFrame>,
    /// Whether this pass should poll for receive completions again.
    pub(super) may_have_input: bool,

    pub(super) free_slots: Vec<u32>,
    /// Where a frame is built that goes inline.
    pub(super) scratch: Box<[u64; INLINE_BYTES / 8]>,
    pub(super) reserved: SendBuffer,
    /// The sum over all queue pairs.
    pub(super) outstanding: u32,
    /// What the completion queue holds, and so the most that may be outstanding.
    pub(super) max_outstanding: u32,
    /// Whether the whole transport has refused something since it was last armed.
    pub(super) was_full: bool,
    /// Links that had no room for a grant.
    pub(super) pending_grants: VecDeque<LinkId>,

    pub(super) events: EventQueue,
    pub(super) failed: VecDeque<LinkId>,
    pub(super) broken: Option<Error>,
    pub(super) timeout_ns: u64,
    next_keepalive_ns: u64,
    pub(super) counters: RdmaCounters,
}

impl Links {
    pub(super) fn open(
        local: &DevicePort,
        links: usize,
        timeout: Duration,
        epoll: &Epoll,
    ) -> Result<Self, Error> {
        let sizes = QueueSizes {
            slot_bytes: FRAME_BYTES,
            receive_slots: RECEIVE_SLOTS,
            send_slots: SEND_SLOTS,
            send_completions: SEND_COMPLETIONS,
        };
        let opened = Self {
            shared: SharedQueues::open(local, sizes, epoll)?,
            acceptor: Acceptor::new(Service::Reliable, epoll)?,
            connections: std::iter::repeat_with(|| None).take(links).collect(),
            draining: VecDeque::new(),
            by_queue_pair: BTreeMap::new(),
            requests: VecDeque::new(),
            reported: None,
            local: local.clone(),
            arrivals: VecDeque::with_capacity(RECEIVE_SLOTS as usize + links),
            current_slot: None,
            current_greeting: Box::default(),
            may_have_input: false,
            free_slots: (0..SEND_SLOTS).collect(),
            scratch: Box::new([0; _]),
            reserved: SendBuffer::Inline,
            outstanding: 0,
            max_outstanding: SEND_COMPLETIONS,
            was_full: false,
            pending_grants: VecDeque::with_capacity(links),
            events: EventQueue::new(SEND_COMPLETIONS as usize + links),
            failed: VecDeque::new(),
            broken: None,
            timeout_ns: nanoseconds(timeout),
            next_keepalive_ns: 0,
            counters: RdmaCounters::default(),
        };
        opened.shared.watch_device(epoll)?;
        Ok(opened)
    }

    pub(super) fn connection(&mut self, link: LinkId) -> Option<&mut Connection> {
        self.connections.get_mut(link.index())?.as_deref_mut()
    }

    #[cold]
    pub(super) fn fail(&mut self, link: LinkId, error: Error) {
        if let Some(connection) = self.connection(link).filter(|it| !it.has_ended()) {
            connection.state = State::Failed(error);
            self.failed.push_back(link);
        }
    }

    #[cold]
    pub(super) fn fail_all(&mut self, error: Error) {
        (0..self.connections.len()).for_each(|index| self.fail(LinkId(index as u32), error));
    }

    #[cold]
    pub(super) fn fail_device(&mut self, error: Error) {
        if self.broken.is_none() {
            self.broken = Some(error);
            self.fail_all(error);
        }
    }

    pub(super) fn event(&mut self) -> Option<LinkEvent> {
        if self.events.is_empty() && self.failed.is_empty() && self.requests.is_empty() {
            return None;
        }
        self.events.pop().or_else(|| self.report_failure()).or_else(|| self.next_request())
    }

    /// A failure may be known before the completions that came ahead of it have been polled.
    fn report_failure(&mut self) -> Option<LinkEvent> {
        let link = *self.failed.front()?;
        self.drain_completions();
        if let Some(event) = self.events.pop() {
            return Some(event);
        }
        let connection = self.connection(link).filter(|it| it.arrivals == 0)?;
        let State::Failed(error) = connection.state else { return None };
        connection.state = State::Down;
        self.failed.pop_front();
        Some(LinkEvent::Down(link, error))
    }

    pub(super) fn drain_completions(&mut self) {
        let (mut received, mut sent) = (0, 0);
        while received < RECEIVE_SLOTS as usize
            && let taken @ 1.. = self.poll_receives()
        {
            received += taken;
        }
        while sent < SEND_COMPLETIONS as usize
            && let taken @ 1.. = self.poll_sends()
        {
            sent += taken;
        }
    }

    pub(super) fn serve(&mut self, epoll: &Epoll) {
        for event in self.shared.take_events(epoll, self.broken.is_some()) {
            match event {
                VerbsEvent::Manager => self.serve_manager(),
                VerbsEvent::PortDown => self.fail_all(PORT_DOWN),
                VerbsEvent::Device(event) => self.device_event(event),
            }
        }
    }

    fn device_event(&mut self, event: AsyncEvent) {
        let (number, error) = match event {
            AsyncEvent::QueuePairFailed(number) => (number, crate::rdma::REQUEST_FAILED),
            AsyncEvent::QueuePairViolated(number) => {
                (number, Error::Protocol("it asked the RDMA device for a forbidden access"))
            }
            AsyncEvent::QueuePairDrained(number) => return self.on_last_wqe(number),
            AsyncEvent::Fatal => return self.fail_device(DEVICE_FAILED),
            AsyncEvent::PortDown(_) | AsyncEvent::Other => return,
        };
        if let Some(&link) = self.by_queue_pair.get(&number) {
            self.fail(link, error);
        }
    }

    pub(super) fn housekeep(&mut self, now_ns: u64) {
        self.expire_draining(now_ns);
        if self.by_queue_pair.is_empty() || now_ns >= self.next_keepalive_ns {
            self.next_keepalive_ns = now_ns.saturating_add(self.timeout_ns / 4);
            let mut next = 0;
            while let Some((&number, &link)) = self.by_queue_pair.range(next..).next() {
                self.send_keepalive(link);
                next = number + 1;
            }
        }
    }

    pub(super) fn deadline_ns(&self) -> Option<u64> {
        let keepalive_ns = (!self.by_queue_pair.is_empty()).then_some(self.next_keepalive_ns);
        let drained_ns = self.draining.front().map(|draining| draining.until_ns);
        drained_ns.into_iter().chain(keepalive_ns).min()
    }

    pub(super) fn arm(&mut self) -> bool {
        if let Err(error) = self.shared.notify() {
            self.fail_device(error);
        }
        let completions = self.poll_receives() + self.poll_sends();
        self.send_pending_grants();
        let has_room_again = self.was_full && self.has_shared_room();
        self.was_full &= !has_room_again;
        completions + self.arrivals.len() + self.events.len() == 0
            && self.failed.is_empty()
            && self.requests.is_empty()
            && !has_room_again
    }
}
