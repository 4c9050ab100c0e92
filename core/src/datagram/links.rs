//! Every connection of a worker, and what they share.

use arrayvec::ArrayVec;

use super::connection::{Connection, State};
use super::pool::Pool;
use super::receiver::Incoming;
use super::schedule::Queue;
use super::send_pool::SendPool;
use super::wire::{ConnectionId, DatagramHeader, Kind, MIN_DATAGRAM_BYTES, Parameters};
use super::{Carrier, Config, Counters, Storage};
use crate::Error;
use crate::memory::TimerTree;
use crate::transport::{LinkEvent, LinkId};

/// The most timers that fire, and the most links that send, in one go.
const LINKS_AT_ONCE: usize = 64;
/// Nothing answers a reset, so it goes several times. If all are lost, a keepalive finds out.
const RESETS: usize = 3;
const LINGER_NS: u64 = 250_000_000;

/// A request to connect that the core has not seen yet.
#[derive(Clone, Copy)]
pub(super) struct ConnectRequest<Peer> {
    pub peer: Peer,
    pub hello: DatagramHeader,
    pub offer: Parameters,
}

/// The packet whose frames the core is being given.
#[derive(Clone, Copy)]
pub(super) struct Delivery {
    pub link: LinkId,
    /// Of the next frame.
    pub offset: usize,
    /// Whether it is the carrier's last datagram, or else the link's oldest buffered packet.
    pub is_in_place: bool,
}

pub(super) struct Links<Peer, S: Storage> {
    pub config: Config,
    pub now_ns: u64,
    pub counters: Counters,
    pub connections: S::Array<Option<Connection<Peer>>>,
    /// The peer's id of each accepted link, packed so that a repeated hello is quick to find.
    pub accepted: S::Array<ConnectionId>,
    pub backlog: ArrayVec<ConnectRequest<Peer>, 16>,
    pub outgoing: SendPool<S>,
    pub incoming: Pool<Incoming, S>,
    /// Nothing more is taken from the carrier meanwhile, so there is only one.
    pub delivery: Option<Delivery>,
    pub to_transmit: Queue<S>,
    pub to_report: Queue<S>,
    pub timers: TimerTree<S::Array<u64>>,
    random: u64,
}

impl<Peer: Copy, S: Storage> Links<Peer, S> {
    pub fn new(config: Config, storage: &mut S) -> Result<Self, Error> {
        let Config { links, datagram_bytes, shared_packets, .. } = config;
        config.check()?;
        let packet_bytes = Parameters { datagram_bytes, is_extended: true }.packet_bytes();
        Ok(Self {
            config,
            now_ns: 0,
            counters: Counters::default(),
            connections: storage.array(links, |_| None)?,
            accepted: storage.array(links, |_| ConnectionId::UNKNOWN)?,
            backlog: ArrayVec::new(),
            outgoing: SendPool::new(storage, links, shared_packets, packet_bytes)?,
            incoming: Pool::new(storage, shared_packets, packet_bytes)?,
            delivery: None,
            to_transmit: Queue::new(storage, links)?,
            to_report: Queue::new(storage, links)?,
            timers: TimerTree::new(storage.array(2 * links, |_| 0)?),
            random: config.seed,
        })
    }

    /// A step of SplitMix64.
    fn next_random(&mut self) -> u64 {
        self.random = self.random.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.random ^ self.random >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    /// Makes the connection of either side, with datagrams of at most `datagram_bytes`.
    pub fn open(
        &mut self,
        link: LinkId,
        peer: Peer,
        datagram_bytes: usize,
    ) -> &mut Connection<Peer> {
        let id = ConnectionId::new(link, self.next_random());
        let datagram_bytes = datagram_bytes.clamp(MIN_DATAGRAM_BYTES, self.config.datagram_bytes);
        let parameters = Parameters { datagram_bytes, is_extended: true };
        self.to_transmit.push(link);
        self.outgoing.add_link();
        self.connections[link.index()].insert(Connection::new(peer, id, parameters, self.now_ns))
    }

    /// Lets links that have something to send do so, in turn.
    pub fn transmit(&mut self, carrier: &mut impl Carrier<Peer = Peer>) {
        for _ in 0..self.to_transmit.len().min(LINKS_AT_ONCE) {
            let Some(link) = self.to_transmit.pop() else { break };
            let Some(connection) = &mut self.connections[link.index()] else { continue };
            if matches!(connection.state, State::Down(_)) {
                continue;
            }
            if connection.transmit(carrier, &mut self.outgoing, self.now_ns).is_err() {
                self.to_transmit.push(link);
            }
            self.timers.set_if_sooner(link.index(), connection.deadline_ns(&self.config));
        }
        carrier.flush();
    }

    pub fn fire_timers(&mut self) {
        for _ in 0..LINKS_AT_ONCE {
            let Some((timer, due_ns)) = self.timers.pop(self.now_ns) else { break };
            let link = LinkId(timer as u32);
            let Some(connection) = &mut self.connections[link.index()] else { continue };
            let late_ns = self.now_ns - due_ns;
            match connection.expire(&mut self.outgoing, &self.config, self.now_ns, late_ns) {
                Ok(retransmits) => {
                    let count = &mut self.counters.retransmitted;
                    *count = count.wrapping_add(retransmits.into());
                    self.schedule(link);
                }
                Err(error) => self.fail(link, error),
            }
        }
    }

    /// Queues whatever a change to a connection has made necessary.
    pub fn schedule(&mut self, link: LinkId) {
        let Some(connection) = &self.connections[link.index()] else { return };
        if connection.has_output(self.now_ns) {
            self.to_transmit.push(link);
        }
        if connection.is_up_pending || connection.is_writable_pending {
            self.to_report.push(link);
        }
        self.timers.set_if_sooner(link.index(), connection.deadline_ns(&self.config));
    }

    /// Takes a link down. What has arrived in order is still delivered.
    #[cold]
    pub fn fail(&mut self, link: LinkId, error: Error) {
        let Some(connection) = &mut self.connections[link.index()] else { return };
        connection.state = match connection.state {
            State::Down(_) => return,
            State::Lingering { .. } => State::Down(None),
            State::Connecting { .. } | State::Open => State::Down(Some(error)),
        };
        connection.sender.clear(&mut self.outgoing);
        self.timers.clear(link.index());
        self.to_report.push(link);
    }

    /// The next event of a link that exists.
    pub fn next_event(&mut self) -> Option<LinkEvent> {
        for _ in 0..self.to_report.len() {
            let link = self.to_report.pop()?;
            let Some(connection) = &mut self.connections[link.index()] else { continue };
            let has_frames = self.delivery.is_some_and(|delivery| delivery.link == link);
            if core::mem::take(&mut connection.is_up_pending) {
                self.to_report.push(link);
                return Some(LinkEvent::Up(link));
            }
            match &mut connection.state {
                State::Down(Some(_)) if has_frames => self.to_report.push(link),
                State::Down(error @ Some(_)) => return Some(LinkEvent::Down(link, error.take()?)),
                State::Open if core::mem::take(&mut connection.is_writable_pending) => {
                    return Some(LinkEvent::Writable(link));
                }
                _ => {}
            }
        }
        None
    }

    pub fn close(&mut self, carrier: &mut impl Carrier<Peer = Peer>, link: LinkId) {
        let Some(connection) = &mut self.connections[link.index()] else { return };
        self.delivery.take_if(|delivery| delivery.link == link);
        connection.receiver.clear(&mut self.incoming);
        (connection.is_up_pending, connection.is_writable_pending) = (false, false);
        if connection.state == State::Open {
            connection.sender.congestion.lift_window();
            // What the carrier refuses now is aborted, like what the network loses.
            _ = connection.transmit(carrier, &mut self.outgoing, self.now_ns);
            if connection.has_rejected && !connection.sender.is_idle() {
                connection.state =
                    State::Lingering { until_ns: self.now_ns.saturating_add(LINGER_NS) };
                carrier.flush();
                return self.schedule(link);
            }
        }
        self.remove(carrier, link);
    }

    /// Forgets a connection, and tells the peer.
    pub fn remove(&mut self, carrier: &mut impl Carrier<Peer = Peer>, link: LinkId) {
        let Some(mut connection) = self.connections[link.index()].take() else { return };
        if connection.peer_id != ConnectionId::UNKNOWN {
            let reset = connection.header(Kind::Reset).to_bytes();
            for _ in 0..RESETS {
                _ = carrier.send(Some(link), &connection.peer, &reset, &[]);
            }
        }
        carrier.flush();
        carrier.close(link, &connection.peer);
        connection.sender.clear(&mut self.outgoing);
        self.outgoing.remove_link();
        self.accepted[link.index()] = ConnectionId::UNKNOWN;
        self.timers.clear(link.index());
    }
}
