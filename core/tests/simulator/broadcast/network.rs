//! One publisher and its subscribers on other hosts, with the network between them.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use spinwire_core::Error;
use spinwire_core::broadcast::repair::{
    Answer, Join, Receiver, Remote, Request, Sender, SenderConfig,
};
use spinwire_core::broadcast::{Filter, Mode, Place};

use super::parts::{Choose, HeapWriter, Subscriber};

pub const MS: u64 = 1_000_000;
const STEP_NS: u64 = 50_000;
/// Addresses, beside those of the subscribers, which are their indices.
const PUBLISHER: usize = 100;
const GROUP: usize = 101;

/// What the network does to each datagram.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    pub loss_percent: usize,
    pub duplicate_percent: usize,
    /// Each is delayed by up to this many steps, which reorders them.
    pub jitter: usize,
    /// Longer ones are dropped, unless this is zero.
    pub mtu: usize,
    /// A bit for each subscriber that is cut off, and for each that the group does not reach.
    pub cut_off: u8,
    pub without_multicast: u8,
    /// Whether this loses what the publisher sends to the group, for all at once.
    pub loses_group: bool,
}

pub struct Session {
    pub receiver: Receiver<Vec<u64>>,
    replica: HeapWriter,
    pub subscriber: Subscriber,
    pub is_in_group: bool,
    pub end: Option<Error>,
}

pub struct Host {
    join: Join,
    mode: Mode,
    pub session: Option<Session>,
    /// Its program does not poll.
    pub is_stalled: bool,
}

pub struct Topic {
    pub now_ns: u64,
    pub faults: Faults,
    pub ring: HeapWriter,
    pub sender: Sender<usize, Vec<Option<Remote<usize>>>>,
    pub hosts: Vec<Host>,
    uses_group: bool,
    /// By time of arrival and order of sending: the sender, the receiver and the bytes.
    pub in_flight: BTreeMap<(u64, u64), (usize, usize, Vec<u8>)>,
    sent: u64,
}

impl Topic {
    pub fn new(capacity: usize, uses_group: bool) -> Self {
        let config = SenderConfig { stream: 7, datagram_bytes: 1472, timeout_ns: None };
        Self {
            now_ns: 0,
            faults: Faults::default(),
            ring: HeapWriter::new(capacity, 1),
            sender: Sender::new(config, vec![None; 8], 0),
            hosts: Vec::new(),
            uses_group,
            in_flight: BTreeMap::new(),
            sent: 0,
        }
    }

    pub fn subscribe(&mut self, mode: Mode, sequence: u64) {
        let request = Request { mode, sequence, ..Request::default() };
        let join = Join::new(request, (self.hosts.len() as u64 + 1) << 8);
        self.hosts.push(Host { join, mode, session: None, is_stalled: false });
    }

    pub fn publish(&mut self, len: usize) -> bool {
        self.ring.publish(len, self.sender.gate().unwrap_or(u64::MAX))
    }

    pub fn next_sequence(&self) -> u64 {
        self.ring.writer.head().sequence
    }

    /// Whether each subscriber has been shown, or told that it missed, all that was published.
    pub fn is_caught_up(&self) -> bool {
        let next = |host: &Host| host.session.as_ref().map(|it| it.subscriber.next);
        self.hosts.iter().all(|host| next(host) == Some(self.next_sequence()))
    }

    /// Lets 50 µs pass, in which each party makes progress once. A `check` of the streams makes
    /// sense unless datagrams are corrupted.
    pub fn step(&mut self, choose: Choose<'_>, check: bool) {
        self.now_ns += STEP_NS;
        let (now_ns, mut sent) = (self.now_ns, Vec::new());
        let history = self.ring.writer.history();
        let group = self.uses_group.then(|| (SocketAddr::from(([239, 0, 0, 1], 1)), GROUP));
        while let Some(entry) = self.in_flight.first_entry().filter(|it| it.key().0 <= now_ns) {
            let (from, to, bytes) = entry.remove();
            if to != PUBLISHER {
                self.hosts[to].receive(&bytes, now_ns, |head, rest| {
                    sent.push((to, PUBLISHER, [head, rest].concat()))
                });
                continue;
            }
            let send = &mut |to, head: &[u8], rest: &[u8]| {
                sent.push((PUBLISHER, to, [head, rest].concat()))
            };
            if let Some(it) =
                self.sender.receive(&history, (from, &bytes), || from as u64, now_ns, send)
            {
                self.sender.admit(&history, (from as u64, it), group, now_ns, send);
            }
        }
        // Like a worker that sleeps, it is only called when it has said that it must be.
        if self.sender.deadline_ns(&history).is_some_and(|due_ns| due_ns <= now_ns) {
            let send = &mut |to, head: &[u8], rest: &[u8]| {
                sent.push((PUBLISHER, to, [head, rest].concat()))
            };
            self.sender.transmit(&history, now_ns, send);
        }
        for (index, host) in self.hosts.iter_mut().enumerate() {
            host.progress(now_ns, check, |head, rest| {
                sent.push((index, PUBLISHER, [head, rest].concat()))
            });
        }
        for (from, to, bytes) in sent {
            assert!(bytes.len() <= 1472);
            if to != GROUP {
                self.carry(choose, from, to, &bytes);
                continue;
            }
            for index in (0..self.hosts.len()).filter({
                let faults = self.faults;
                move |index| !faults.loses_group && faults.without_multicast >> index & 1 == 0
            }) {
                if self.hosts[index].session.as_ref().is_some_and(|it| it.is_in_group) {
                    self.carry(choose, from, index, &bytes);
                }
            }
        }
    }

    fn carry(&mut self, choose: Choose<'_>, from: usize, to: usize, bytes: &[u8]) {
        let Faults { loss_percent, duplicate_percent, jitter, mtu, cut_off, .. } = self.faults;
        let mut happens = |percent| percent > 0 && 99 - choose(100) < percent;
        if cut_off >> from.min(to) & 1 == 1
            || (1..bytes.len()).contains(&mtu)
            || happens(loss_percent)
        {
            return;
        }
        for _ in 0..1 + usize::from(happens(duplicate_percent)) {
            let steps = 1 + if jitter > 0 { choose(jitter + 1) } else { 0 };
            self.sent += 1;
            let key = (self.now_ns + steps as u64 * STEP_NS, self.sent);
            self.in_flight.insert(key, (from, to, bytes.to_vec()));
        }
    }
}

impl Host {
    fn receive(&mut self, datagram: &[u8], now_ns: u64, send: impl FnOnce(&[u8], &[u8])) {
        if let Some(session) = &mut self.session {
            return session.receiver.receive(datagram, now_ns);
        }
        match self.join.receive(datagram) {
            Some(Answer::Challenge(cookie)) => self.join.hello(cookie, send),
            Some(Answer::Welcome(welcome)) if welcome.capacity <= 1 << 20 => {
                let start = Place { position: 0, sequence: welcome.start.sequence };
                let replica = HeapWriter::new(welcome.capacity as usize, start.sequence);
                let memory = vec![0; Receiver::words(welcome.capacity)];
                self.session = Some(Session {
                    receiver: self.join.begin(welcome, memory, None, now_ns),
                    subscriber: Subscriber::new(
                        &replica.memory,
                        start,
                        self.mode,
                        Filter::default(),
                    ),
                    replica,
                    is_in_group: welcome.group.is_some(),
                    end: None,
                });
            }
            _ => {}
        }
    }

    fn progress(&mut self, now_ns: u64, check: bool, send: impl FnOnce(&[u8], &[u8])) {
        let Some(Session { receiver, replica, subscriber, end, .. }) = &mut self.session else {
            if now_ns.is_multiple_of(MS) {
                self.join.hello(0, send);
            }
            return;
        };
        if end.is_none() {
            *end = receiver.forward(&mut replica.writer, |tail| tail <= subscriber.gate()).err();
            receiver.transmit(&subscriber.cursor, now_ns, send);
        }
        match (self.is_stalled, check) {
            (true, _) => 0,
            (false, true) => subscriber.poll(256, || {}),
            (false, false) => subscriber.reader.poll(256, |_| {}),
        };
    }
}
