//! One connection: its state, its timers, and what it has to send.

use zerocopy::IntoBytes;

use super::receiver::Receiver;
use super::send_pool::SendPool;
use super::sender::Sender;
use super::wire::{ConnectionId, DatagramHeader, FRAME_BYTES, HEAD_BYTES, Kind, Parameters};
use super::{Carrier, Config, Storage};
use crate::Error;
use crate::transport::Refusal;

const BLACK_HOLE: Error =
    Error::Unavailable("the peer answers, but the path drops long datagrams (check its MTU)");

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    /// Sending `Hello`, for at most `timeout_ns`.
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
    /// What the path and both sides can take.
    pub parameters: Parameters,
    pub sender: Sender,
    pub receiver: Receiver,
    /// A `Hello`, `Welcome`, `Ping`, or the `Ack` that answers a ping, which has yet to leave.
    pub pending_control: Option<Kind>,
    /// When the last datagram came, moved on by any time that this side was absent.
    pub last_received_ns: u64,
    last_probe_ns: u64,
    pub has_rejected: bool,
    pub is_up_pending: bool,
    pub is_writable_pending: bool,
}

/// Hands one connection's datagrams to the carrier.
pub(super) struct Output<'a, C: Carrier> {
    carrier: &'a mut C,
    peer: C::Peer,
    header: DatagramHeader,
    has_sent: bool,
}

impl<C: Carrier> Output<'_, C> {
    pub fn header(&self, kind: Kind) -> [u8; HEAD_BYTES] {
        DatagramHeader { kind, ..self.header }.to_bytes()
    }

    pub fn send(&mut self, kind: Kind, payload: &[u8]) -> Result<(), Refusal> {
        let (link, header) = (self.header.from.link(), self.header(kind));
        self.carrier.send(Some(link), &self.peer, &header, payload)?;
        self.has_sent = true;
        Ok(())
    }

    /// Returns how many of them the carrier took.
    pub fn send_burst(&mut self, datagrams: &[&[u8]]) -> usize {
        let sent = self.carrier.send_burst(self.header.from.link(), &self.peer, datagrams);
        self.has_sent |= sent > 0;
        sent
    }
}

impl<Peer: Copy> Connection<Peer> {
    pub fn new(peer: Peer, id: ConnectionId, parameters: Parameters, now_ns: u64) -> Self {
        Self {
            peer,
            id,
            peer_id: ConnectionId::UNKNOWN,
            state: State::Open,
            parameters,
            sender: Sender::new(now_ns),
            receiver: Receiver::new(),
            pending_control: None,
            last_received_ns: now_ns,
            last_probe_ns: now_ns,
            has_rejected: false,
            is_up_pending: false,
            is_writable_pending: false,
        }
    }

    pub fn max_body(&self) -> usize {
        self.parameters.packet_bytes() - FRAME_BYTES
    }

    pub fn header(&self, kind: Kind) -> DatagramHeader {
        DatagramHeader { kind, to: self.peer_id, from: self.id, ack: self.receiver.ack() }
    }

    /// Whether `transmit` may have something to send.
    pub fn has_output(&self, now_ns: u64) -> bool {
        self.pending_control.is_some() || self.sender.has_backlog() || self.is_ack_due(now_ns)
    }

    fn is_ack_due(&self, now_ns: u64) -> bool {
        self.receiver.ack_due_ns.is_some_and(|due_ns| due_ns <= now_ns)
    }

    /// Sends all that is due. Every datagram carries the acknowledgement, but only an `Ack` has
    /// room for a long bitmap.
    pub fn transmit<C: Carrier<Peer = Peer>, S: Storage>(
        &mut self,
        carrier: &mut C,
        pool: &mut SendPool<S>,
        now_ns: u64,
    ) -> Result<(), Refusal> {
        let header = self.header(Kind::Ack);
        let mut output = Output { carrier, peer: self.peer, header, has_sent: false };
        if let Some(kind) = self.pending_control.filter(|&kind| kind != Kind::Ack) {
            output.send(kind, &[])?;
            (self.pending_control, output.has_sent) = (None, false);
        }
        let outcome = self.sender.transmit(pool, &mut output, self.parameters, now_ns);
        if output.has_sent && !self.receiver.exceeds_ack() {
            self.receiver.ack_due_ns = None;
        }
        outcome?;
        if self.pending_control.is_some() || self.is_ack_due(now_ns) {
            output.send(Kind::Ack, self.receiver.rest_of_ack().as_bytes())?;
            (self.pending_control, self.receiver.ack_due_ns) = (None, None);
        }
        Ok(())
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
            self.last_received_ns.max(self.last_probe_ns).saturating_add(config.keepalive_ns())
        }
    }

    fn give_up_ns(&self, config: &Config) -> u64 {
        let timeout_ns = match self.state {
            State::Connecting { timeout_ns } => timeout_ns,
            State::Lingering { until_ns } => return until_ns,
            _ => config.silence_timeout_ns.unwrap_or(u64::MAX),
        };
        self.last_received_ns.saturating_add(timeout_ns)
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
            self.last_received_ns = self.last_received_ns.saturating_add(late_ns).min(now_ns);
        }
        if self.give_up_ns(config) <= now_ns {
            return Err(self.silence_error());
        }
        if self.is_ack_due(now_ns) {
            self.receiver.ack_due_ns = Some(0);
        }
        let is_probe_due = self.probe_due_ns(config) <= now_ns;
        let retransmits = is_probe_due && self.sender.awaits_answer();
        if is_probe_due {
            self.probe(pool, now_ns);
        }
        let has_failed = self.sender.black_hole.has_failed(config.black_hole_timeout_ns());
        if has_failed { Err(BLACK_HOLE) } else { Ok(retransmits) }
    }

    /// Repeats the `Hello` or the oldest packet, or else sends a keepalive.
    fn probe<S: Storage>(&mut self, pool: &mut SendPool<S>, now_ns: u64) {
        if self.is_connecting() {
            self.pending_control = Some(Kind::Hello(self.parameters));
        } else if !self.sender.awaits_answer() || self.sender.has_probed() {
            // Beside a packet, a ping tells a path that drops it from a peer that is not polling.
            self.pending_control.get_or_insert(Kind::Ping);
        }
        if self.is_connecting() || self.sender.awaits_answer() {
            self.sender.probe(pool, self.parameters, now_ns);
        }
        self.last_probe_ns = now_ns;
    }

    /// What the peer's absence means in this state.
    pub fn silence_error(&self) -> Error {
        if self.is_connecting() { Error::Unreachable } else { Error::PeerLost }
    }
}
