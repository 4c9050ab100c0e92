//! One connection: its stage of life, its timers, and what it has to say.

use super::{
    Carrier, Config, Storage,
    receiver::Receiver,
    sender::{SendPool, Sender},
    wire::{self, ConnectionId, Head, Kind},
};
use crate::{
    Error,
    transport::{LinkId, Refusal},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    /// Saying hello, for at most `timeout_ns`.
    Connecting {
        timeout_ns: u64,
    },
    Open,
    /// Closed here, but repeating a rejection until it arrives or the time is up.
    Lingering {
        until_ns: u64,
    },
    /// Over. The error is kept until the core has been told.
    Down(Option<Error>),
}

pub(super) struct Connection<Peer> {
    pub peer: Peer,
    pub id: ConnectionId,
    pub peer_id: ConnectionId,
    pub state: State,
    /// The longest datagram that the path and both sides can take.
    pub datagram_bytes: usize,
    pub sender: Sender,
    pub receiver: Receiver,
    /// A `Hello`, `Welcome` or `Ping` that has yet to leave.
    pub signal: Option<Kind>,
    /// When the peer was last heard, moved on by any time that this side was absent.
    pub heard_ns: u64,
    pinged_ns: u64,
    pub has_rejected: bool,
    pub owes_up: bool,
    pub has_refused: bool,
    pub owes_writable: bool,
}

impl<Peer: Copy> Connection<Peer> {
    pub fn new(peer: Peer, id: ConnectionId, datagram_bytes: usize, now_ns: u64) -> Self {
        Self {
            peer,
            id,
            peer_id: ConnectionId::UNKNOWN,
            state: State::Open,
            datagram_bytes,
            sender: Sender::new(now_ns),
            receiver: Receiver::new(),
            signal: None,
            heard_ns: now_ns,
            pinged_ns: now_ns,
            has_rejected: false,
            owes_up: false,
            has_refused: false,
            owes_writable: false,
        }
    }

    pub fn link(&self) -> LinkId {
        self.id.link()
    }

    pub fn part_bytes(&self) -> usize {
        wire::part_bytes(self.datagram_bytes)
    }

    pub fn max_body(&self) -> usize {
        wire::packet_bytes(self.part_bytes()) - wire::FRAME_BYTES
    }

    pub fn head(&self, kind: Kind) -> Head {
        Head { kind, to: self.peer_id, from: self.id, ack: self.receiver.ack }
    }

    /// Whether `transmit` may have something to send.
    pub fn has_output(&self, now_ns: u64) -> bool {
        self.signal.is_some() || self.sender.has_backlog() || self.owes_ack(now_ns)
    }

    fn owes_ack(&self, now_ns: u64) -> bool {
        self.receiver.ack_due_ns.is_some_and(|due_ns| due_ns <= now_ns)
    }

    /// Sends all that is due. Every datagram carries the acknowledgement.
    pub fn transmit<C: Carrier<Peer = Peer>, S: Storage>(
        &mut self,
        carrier: &mut C,
        pool: &mut SendPool<S>,
        now_ns: u64,
    ) -> Result<(), Refusal> {
        let (head, link, peer) = (self.head(Kind::Ack), self.link(), self.peer);
        let (part_bytes, owes_ack) = (self.part_bytes(), self.owes_ack(now_ns));
        let mut has_sent = false;
        let mut send = |kind, payload: &[u8], has_sent: &mut bool| {
            carrier.send(Some(link), &peer, &Head { kind, ..head }.to_bytes(), payload)?;
            self.receiver.ack_due_ns = None;
            *has_sent = true;
            Ok(())
        };
        if let Some(kind) = self.signal {
            send(kind, &[], &mut false)?;
            self.signal = None;
        }
        self.sender.transmit(pool, part_bytes, now_ns, |part, payload| {
            send(Kind::Data(part), payload, &mut has_sent)
        })?;
        if owes_ack && !has_sent { send(Kind::Ack, &[], &mut has_sent) } else { Ok(()) }
    }

    /// When `expire` must next be called.
    pub fn deadline_ns(&self, config: &Config) -> u64 {
        if matches!(self.state, State::Down(_)) {
            return u64::MAX;
        }
        let ack_ns = self.receiver.ack_due_ns.filter(|&due_ns| due_ns != 0).unwrap_or(u64::MAX);
        ack_ns.min(self.probe_due_ns(config)).min(self.give_up_ns(config))
    }

    fn is_connecting(&self) -> bool {
        matches!(self.state, State::Connecting { .. })
    }

    fn probe_due_ns(&self, config: &Config) -> u64 {
        if self.is_connecting() || self.sender.awaits_answer() {
            self.sender.probe_due_ns(config.keepalive_ns())
        } else {
            self.heard_ns.max(self.pinged_ns) + config.keepalive_ns()
        }
    }

    fn give_up_ns(&self, config: &Config) -> u64 {
        match self.state {
            State::Connecting { timeout_ns } => self.heard_ns.saturating_add(timeout_ns),
            State::Lingering { until_ns } => until_ns,
            _ => self.heard_ns.saturating_add(config.silence_timeout_ns.unwrap_or(u64::MAX)),
        }
    }

    /// Acts on a timer that fires `late_ns` after its time. Returns whether a packet goes again,
    /// or why the connection is over.
    pub fn expire<S: Storage>(
        &mut self,
        pool: &mut SendPool<S>,
        config: &Config,
        now_ns: u64,
        late_ns: u64,
    ) -> Result<bool, Error> {
        // A worker that was not listening cannot blame the silence on its peer.
        if late_ns > config.keepalive_ns() {
            self.heard_ns = (self.heard_ns + late_ns).min(now_ns);
        }
        if self.give_up_ns(config) <= now_ns {
            return Err(self.absence());
        }
        if self.owes_ack(now_ns) {
            self.receiver.ack_due_ns = Some(0);
        }
        if self.probe_due_ns(config) > now_ns {
            return Ok(false);
        }
        let repeats = self.sender.awaits_answer();
        if self.is_connecting() {
            self.signal = Some(Kind::Hello(self.datagram_bytes));
        } else if !repeats {
            self.signal.get_or_insert(Kind::Ping);
        }
        if self.is_connecting() || repeats {
            self.sender.probe(pool, now_ns);
        }
        self.pinged_ns = now_ns;
        Ok(repeats)
    }

    /// What the peer's absence means at this stage.
    pub fn absence(&self) -> Error {
        if self.is_connecting() { Error::Unreachable } else { Error::PeerLost }
    }
}
