//! All the links of one worker: how they fail and close, and what they do on the clock.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use spinwire_core::Error;
use spinwire_core::transport::{LinkEvent, LinkId};
use spinwire_linux::Epoll;
use spinwire_linux::verbs::{AsyncEvent, QueuePair, Service};

use super::FRAME_BYTES;
use super::connection::{Connection, Pin, State};
use super::handshake::{Caller, Greeted};
use super::receive::Frame;
use super::send::{INLINE_BYTES, Room};
use crate::common::EventQueue;
use crate::rdma::{DEVICE_FAILED, Doors, Fabric, PORT_DOWN, RdmaCounters, Shape, Site, Source};

pub(super) const RECEIVE_SLOTS: u32 = 256;
pub(super) const SEND_SLOTS: u32 = 128;
/// Every outstanding request counts, since after a failure even an unsignalled one completes.
pub(super) const SEND_COMPLETIONS: u32 = 2048;
/// How long a stopped queue pair is kept if its device does not say that it has drained.
const DRAIN_NS: u64 = 10_000_000;

/// A closed link's queue pair. Destroyed at once, it would take along any receive buffer that it
/// had drawn and not yet completed.
struct Retired {
    pair: QueuePair,
    outstanding: u32,
    slots: Vec<u32>,
    until_ns: u64,
}

pub(super) struct Links {
    pub(super) connections: Vec<Option<Box<Connection>>>,
    retired: VecDeque<Retired>,
    pub(super) by_queue_pair: BTreeMap<u32, LinkId>,
    pub(super) callers: VecDeque<Caller>,
    /// The request that the core is deciding on.
    pub(super) caller: Option<Caller>,
    pub(super) doors: Doors,
    pub(super) fabric: Fabric,
    pub(super) site: Site,

    pub(super) arrivals: VecDeque<Frame>,
    /// The receive slot that the core is reading.
    pub(super) lent: Option<u32>,
    /// Where a greeting is lent from.
    pub(super) lent_greeting: Box<Greeted>,
    /// Whether this pass should poll for receive completions again.
    pub(super) may_have_input: bool,

    pub(super) free_slots: Vec<u32>,
    /// Where a frame is built that goes inline.
    pub(super) scratch: Box<[u64; INLINE_BYTES / 8]>,
    pub(super) reserved: Room,
    /// The sum over all queue pairs.
    pub(super) outstanding: u32,
    /// Whether the whole transport has refused something since it was last armed.
    pub(super) was_full: bool,
    /// Links that had no room for a grant.
    pub(super) owing: VecDeque<LinkId>,

    pub(super) events: EventQueue,
    failed: VecDeque<LinkId>,
    pub(super) broken: Option<Error>,
    pub(super) timeout_ns: u64,
    now_ns: u64,
    next_probe_ns: u64,
    pub(super) counters: RdmaCounters,
}

impl Links {
    pub(super) fn open(
        site: &Site,
        links: usize,
        timeout: Duration,
        epoll: &Epoll,
    ) -> Result<Self, Error> {
        let shape = Shape {
            slot_bytes: FRAME_BYTES,
            receive_slots: RECEIVE_SLOTS,
            send_slots: SEND_SLOTS,
            send_completions: SEND_COMPLETIONS,
        };
        let opened = Self {
            fabric: Fabric::open(site, shape, epoll)?,
            doors: Doors::new(Service::Reliable, epoll)?,
            connections: std::iter::repeat_with(|| None).take(links).collect(),
            retired: VecDeque::new(),
            by_queue_pair: BTreeMap::new(),
            callers: VecDeque::new(),
            caller: None,
            site: site.clone(),
            arrivals: VecDeque::with_capacity(RECEIVE_SLOTS as usize + links),
            lent: None,
            lent_greeting: Box::default(),
            may_have_input: false,
            free_slots: (0..SEND_SLOTS).collect(),
            scratch: Box::new([0; _]),
            reserved: Room::Inline,
            outstanding: 0,
            was_full: false,
            owing: VecDeque::with_capacity(links),
            events: EventQueue::new(SEND_COMPLETIONS as usize + links),
            failed: VecDeque::new(),
            broken: None,
            timeout_ns: timeout.as_nanos().try_into().unwrap_or(u64::MAX),
            now_ns: 0,
            next_probe_ns: 0,
            counters: RdmaCounters::default(),
        };
        Source::Device.watch(epoll, &*site.device)?;
        Ok(opened)
    }

    #[inline]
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
    pub(super) fn break_down(&mut self, error: Error) {
        if self.broken.is_none() {
            self.broken = Some(error);
            self.fail_all(error);
        }
    }

    #[inline]
    pub(super) fn event(&mut self) -> Option<LinkEvent> {
        if self.events.is_empty() && self.failed.is_empty() && self.callers.is_empty() {
            return None;
        }
        self.events.pop().or_else(|| self.report_failure()).or_else(|| self.next_caller())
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

    fn drain_completions(&mut self) {
        let (mut received, mut sent) = (0, 0);
        while received < RECEIVE_SLOTS as usize
            && let taken @ 1.. = self.gather()
        {
            received += taken;
        }
        while sent < SEND_COMPLETIONS as usize
            && let taken @ 1.. = self.reap()
        {
            sent += taken;
        }
    }

    pub(super) fn close(&mut self, link: LinkId) {
        let Some(connection) = self.connections[link.index()].take() else { return };
        let Connection { pair, signalled, outstanding, id, .. } = *connection;
        self.discard_arrivals(link);
        self.failed.retain(|&other| other != link);
        self.owing.retain(|&other| other != link);
        self.events.purge(link);
        let Some(pair) = pair else { return };
        self.by_queue_pair.remove(&pair.number());
        let has_stopped = pair.stop().is_ok();
        drop(id);
        let slots = signalled.iter().filter_map(|(_, hold)| hold.slot).collect();
        let until_ns = self.now_ns + DRAIN_NS;
        let retired = Retired { pair, outstanding, slots, until_ns };
        // The device lets go of the caller's memory when its registration ends, with `signalled`.
        // A region's registration goes on, so there the queue pair has to end instead.
        let uses_region =
            signalled.iter().any(|(_, hold)| matches!(hold.pin, Some(Pin::Region(_))));
        if has_stopped && !uses_region {
            self.retired.push_back(retired);
        } else {
            self.destroy(retired);
        }
    }

    fn destroy(&mut self, Retired { pair, outstanding, slots, .. }: Retired) {
        // Some providers remove a pair's completions with it, and others leave them behind.
        self.drain_completions();
        drop(pair);
        self.drain_completions();
        self.outstanding -= outstanding;
        self.free_slots.extend(slots);
    }

    pub(super) fn serve(&mut self, epoll: &Epoll) {
        for source in Source::ready(epoll) {
            match source {
                Source::Completions => self.fabric.clear_notifications(),
                Source::Manager => self.serve_manager(),
                Source::Device => {
                    while let Some(event) = self.site.device.next_event() {
                        self.device_event(event);
                    }
                    if self.broken.is_some() {
                        // A removed device's descriptor stays readable.
                        epoll.remove(&*self.site.device);
                    }
                }
            }
        }
    }

    fn device_event(&mut self, event: AsyncEvent) {
        let (number, error) = match event {
            AsyncEvent::QueuePairFailed(number) => (number, crate::rdma::REQUEST_FAILED),
            AsyncEvent::QueuePairViolated(number) => {
                (number, Error::Protocol("it asked the RDMA device for a forbidden access"))
            }
            AsyncEvent::QueuePairDrained(number) => {
                let place = self.retired.iter().position(|it| it.pair.number() == number);
                if let Some(retired) = place.and_then(|place| self.retired.remove(place)) {
                    self.destroy(retired);
                }
                return;
            }
            AsyncEvent::PortDown(port) if port == self.site.port.number => {
                return self.fail_all(PORT_DOWN);
            }
            AsyncEvent::Fatal => return self.break_down(DEVICE_FAILED),
            AsyncEvent::PortDown(_) | AsyncEvent::Other => return,
        };
        if let Some(&link) = self.by_queue_pair.get(&number) {
            self.fail(link, error);
        }
    }

    pub(super) fn housekeep(&mut self, now_ns: u64) {
        self.now_ns = now_ns;
        if let Some(retired) = self.retired.pop_front_if(|retired| retired.until_ns <= now_ns) {
            self.destroy(retired);
        }
        if self.by_queue_pair.is_empty() || now_ns >= self.next_probe_ns {
            self.next_probe_ns = now_ns.saturating_add(self.timeout_ns / 4);
            let mut next = 0;
            while let Some((&number, &link)) = self.by_queue_pair.range(next..).next() {
                self.probe(link);
                next = number + 1;
            }
        }
    }

    pub(super) fn deadline_ns(&self) -> Option<u64> {
        let probe_ns = (!self.by_queue_pair.is_empty()).then_some(self.next_probe_ns);
        self.retired.front().map(|retired| retired.until_ns).into_iter().chain(probe_ns).min()
    }

    pub(super) fn arm(&mut self) -> bool {
        if let Err(error) = self.fabric.notify() {
            self.break_down(error);
        }
        let completions = self.gather() + self.reap();
        self.pay_grants();
        let has_room_again = self.was_full && self.has_shared_room();
        self.was_full &= !has_room_again;
        completions + self.arrivals.len() + self.events.len() == 0
            && self.failed.is_empty()
            && self.callers.is_empty()
            && !has_room_again
    }
}
