//! From datagrams that arrive to frames for the core.

use core::ptr::NonNull;

use super::connection::State;
use super::links::{ConnectRequest, Delivery, Links};
use super::receiver::Outcome;
use super::wire::{self, ConnectionId, DatagramHeader, Kind, SelectiveAck};
use super::{HEAD_BYTES, Received, Storage};
use crate::Error;
use crate::transport::{Arrival, LinkId};

impl<Peer: Copy, S: Storage> Links<Peer, S> {
    /// Takes in what the carrier has received, and perhaps retains. Returns a reset to send, if the
    /// datagram is for no connection.
    pub fn input(
        &mut self,
        received: Received<'_, Peer>,
        is_retained: bool,
    ) -> Option<(Peer, DatagramHeader)> {
        match received {
            Received::Datagram(peer, bytes) => match DatagramHeader::parse(bytes) {
                Some((header, payload)) => {
                    let is_retained = is_retained && payload.as_ptr().addr().is_multiple_of(8);
                    return Some((peer, self.on_datagram(peer, header, payload, is_retained)?));
                }
                None => self.counters.stray = self.counters.stray.wrapping_add(1),
            },
            Received::Bounced(bytes) => self.on_reset(DatagramHeader::parse(bytes)?.0.from),
            Received::Broken(error) => {
                for link in 0..self.config.links as u32 {
                    self.fail(LinkId(link), error);
                }
            }
        }
        None
    }

    fn on_reset(&mut self, id: ConnectionId) {
        let connection = self.connections.get(id.link().index()).and_then(Option::as_ref);
        if let Some(connection) = connection.filter(|connection| connection.id == id) {
            self.fail(id.link(), connection.silence_error());
        }
    }

    fn on_datagram(
        &mut self,
        peer: Peer,
        header: DatagramHeader,
        payload: &[u8],
        is_retained: bool,
    ) -> Option<DatagramHeader> {
        let (link, now_ns) = (header.to.link(), self.now_ns);
        match header.kind {
            Kind::Hello(offer) => self.on_hello(ConnectRequest { peer, hello: header, offer }),
            // A reset is repeated, so most of them find no connection.
            Kind::Reset => self.on_reset(header.to),
            kind => {
                let known = self.connections.get_mut(link.index()).and_then(Option::as_mut);
                let Some(connection) = known.filter(|connection| {
                    connection.id == header.to
                        && [header.from, ConnectionId::UNKNOWN].contains(&connection.peer_id)
                }) else {
                    self.counters.stray = self.counters.stray.wrapping_add(1);
                    return Some(header.reset());
                };
                match (connection.state, kind) {
                    (State::Connecting { .. }, Kind::Welcome(offer)) => {
                        connection.parameters = connection.parameters.common(offer);
                        (connection.state, connection.peer_id) = (State::Open, header.from);
                        (connection.is_up_pending, connection.pending_control) = (true, None);
                        connection.last_received_ns = now_ns;
                        connection.sender.restart_timer(now_ns);
                    }
                    (State::Connecting { .. } | State::Down(_), _) => return None,
                    _ => {
                        if let Err(error) = self.on_traffic(link, header, payload, is_retained) {
                            self.fail(link, error);
                        }
                    }
                }
                self.schedule(link);
            }
        }
        None
    }

    fn on_hello(&mut self, request: ConnectRequest<Peer>) {
        let id = request.hello.from;
        if let Some(index) = self.accepted.iter().position(|&accepted| accepted == id) {
            if let Some(connection) = &mut self.connections[index] {
                connection.pending_control = Some(Kind::Welcome(connection.parameters));
                self.to_transmit.push(connection.id.link());
            }
        } else if self.backlog.iter().all(|waiting| waiting.hello.from != id) {
            // A hello that finds no room is repeated.
            _ = self.backlog.try_push(request);
        }
    }

    /// Handles a datagram of an established connection.
    fn on_traffic(
        &mut self,
        link: LinkId,
        DatagramHeader { kind, ack, .. }: DatagramHeader,
        payload: &[u8],
        is_retained: bool,
    ) -> Result<(), Error> {
        let Some(connection) = &mut self.connections[link.index()] else { return Ok(()) };
        let (sender, parameters) = (&mut connection.sender, connection.parameters);
        let (pool, now_ns) = (&mut self.outgoing, self.now_ns);
        let sack = SelectiveAck { ack, rest: (kind == Kind::Ack).then_some(payload) };
        if !sender.is_plausible(&sack) {
            return Err(Error::Protocol("it acknowledged a packet that was never sent"));
        }
        connection.last_received_ns = now_ns;
        if matches!(kind, Kind::Ack | Kind::Ping) {
            sender.black_hole.on_answer();
        }
        if !sender.is_idle() {
            let lost = sender.acknowledge(pool, &sack, parameters, now_ns);
            self.counters.retransmitted = self.counters.retransmitted.wrapping_add(lost);
        }
        if connection.state != State::Open {
            return if sender.is_idle() { Err(Error::Closed) } else { Ok(()) };
        }
        if sender.has_refused
            && sender.room(pool, parameters.packet_bytes(), parameters, now_ns).is_some()
        {
            (sender.has_refused, connection.is_writable_pending) = (false, true);
        }
        let Kind::Data(fragment) = kind else {
            if kind == Kind::Ping {
                connection.pending_control = Some(Kind::Ack);
            }
            return Ok(());
        };
        let (receiver, pool) = (&mut connection.receiver, &mut self.incoming);
        match receiver.accept(pool, (fragment, payload), is_retained, parameters, now_ns) {
            outcome @ (Outcome::InPlace | Outcome::Buffered) => {
                let is_in_place = outcome == Outcome::InPlace;
                self.delivery = Some(Delivery { link, offset: 0, is_in_place });
            }
            Outcome::Duplicate => {
                self.counters.duplicates = self.counters.duplicates.wrapping_add(1)
            }
            Outcome::NoRoom => {}
            Outcome::Malformed => {
                return Err(Error::Protocol("a datagram does not fit its packet or window"));
            }
        }
        Ok(())
    }

    /// The next frame among the packets that are here and in order. `retained` is the carrier's
    /// last datagram.
    ///
    /// Its body stays in place until the next `input`, the only writer of incoming buffers.
    pub fn next_frame(&mut self, retained: Option<&[u8]>) -> Option<Arrival> {
        loop {
            let delivery @ Delivery { link, offset, is_in_place } = self.delivery.take()?;
            let receiver = &mut self.connections[link.index()].as_mut()?.receiver;
            let packet = match is_in_place {
                true => retained?.get(HEAD_BYTES..)?,
                false => receiver.front(&self.incoming)?,
            };
            if offset >= packet.len() {
                if !is_in_place {
                    receiver.pop(&mut self.incoming);
                    self.delivery = Some(Delivery { offset: 0, ..delivery });
                }
                continue;
            }
            let Some((header, body)) = wire::parse_frame(&packet[offset..]) else {
                self.fail(link, Error::Protocol("a frame is longer than its packet"));
                return None;
            };
            let offset = offset + wire::frame_bytes(body.len());
            self.delivery = Some(Delivery { offset, ..delivery });
            let (len, body) = (body.len(), Some(NonNull::from(body).cast()));
            return Some(Arrival { link, header, len, body });
        }
    }
}
