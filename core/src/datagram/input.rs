//! From datagrams that arrive to frames for the core.

use core::ptr::NonNull;

use super::{
    Received, Storage,
    connection::State,
    links::{Caller, Links},
    receiver::Verdict,
    wire::{self, ConnectionId, Head, Kind},
};
use crate::{
    Error,
    transport::{Arrival, LinkId},
};

impl<Peer: Copy, S: Storage> Links<Peer, S> {
    /// Takes in what the carrier has received. Returns a reset, if the sender deserves one.
    pub fn input(&mut self, received: Received<'_, Peer>) -> Option<(Peer, Head)> {
        match received {
            Received::Datagram(peer, bytes) => match Head::parse(bytes) {
                Some((head, payload)) => return Some((peer, self.datagram(peer, head, payload)?)),
                None => self.counters.stray += 1,
            },
            Received::Bounced(bytes) => self.peer_is_absent(Head::parse(bytes)?.0.from),
            Received::Broken(error) => {
                (0..self.config.links as u32).for_each(|link| self.fail(LinkId(link), error));
            }
        }
        None
    }

    fn peer_is_absent(&mut self, id: ConnectionId) {
        let connection = self.connections.get(id.link().index()).and_then(Option::as_ref);
        if let Some(connection) = connection.filter(|connection| connection.id == id) {
            self.fail(id.link(), connection.absence());
        }
    }

    fn datagram(&mut self, peer: Peer, head: Head, payload: &[u8]) -> Option<Head> {
        let (link, now_ns) = (head.to.link(), self.now_ns);
        match head.kind {
            Kind::Hello(datagram_bytes) => self.hello(Caller { peer, hello: head, datagram_bytes }),
            // A reset is repeated, so most of them find no connection.
            Kind::Reset => self.peer_is_absent(head.to),
            kind => {
                let known = self.connections.get_mut(link.index()).and_then(Option::as_mut);
                let Some(connection) = known.filter(|connection| {
                    connection.id == head.to
                        && [head.from, ConnectionId::UNKNOWN].contains(&connection.peer_id)
                }) else {
                    self.counters.stray += 1;
                    return Some(head.reset());
                };
                match (connection.state, kind) {
                    (State::Connecting { .. }, Kind::Welcome(datagram_bytes)) => {
                        connection.datagram_bytes = connection.datagram_bytes.min(datagram_bytes);
                        (connection.state, connection.peer_id) = (State::Open, head.from);
                        (connection.owes_up, connection.signal) = (true, None);
                        connection.heard_ns = now_ns;
                        connection.sender.restart_timer(now_ns);
                    }
                    (State::Connecting { .. } | State::Down(_), _) => return None,
                    _ => {
                        if let Err(error) = self.traffic(link, head, payload) {
                            self.fail(link, error);
                        }
                    }
                }
                self.schedule(link);
            }
        }
        None
    }

    fn hello(&mut self, caller: Caller<Peer>) {
        let id = caller.hello.from;
        if let Some(index) = self.accepted.iter().position(|&accepted| accepted == id) {
            if let Some(connection) = &mut self.connections[index] {
                connection.signal = Some(Kind::Welcome(connection.datagram_bytes));
                self.to_transmit.push(connection.link());
            }
        } else if self.callers.iter().all(|waiting| waiting.hello.from != id) {
            // A caller that finds no room says hello again.
            _ = self.callers.try_push(caller);
        }
    }

    /// Handles a datagram of an established connection.
    fn traffic(&mut self, link: LinkId, head: Head, payload: &[u8]) -> Result<(), Error> {
        let Some(connection) = &mut self.connections[link.index()] else { return Ok(()) };
        if !connection.sender.is_plausible(&head.ack) {
            return Err(Error::Protocol("it acknowledged a packet that was never sent"));
        }
        connection.heard_ns = self.now_ns;
        self.counters.retransmitted +=
            connection.sender.acknowledge(&mut self.outgoing, &head.ack, self.now_ns);
        if connection.state != State::Open {
            return if connection.sender.is_idle() { Err(Error::Closed) } else { Ok(()) };
        }
        let part_bytes = connection.part_bytes();
        if connection.has_refused
            && connection.sender.room(&self.outgoing, usize::from(u16::MAX), part_bytes).is_some()
        {
            (connection.has_refused, connection.owes_writable) = (false, true);
        }
        let receiver = &mut connection.receiver;
        match head.kind {
            Kind::Ping => receiver.ack_due_ns = Some(0),
            Kind::Data(part) => {
                match receiver.accept(&mut self.incoming, part, payload, part_bytes, self.now_ns) {
                    Verdict::Kept => self.delivering = Some((link, 0)),
                    Verdict::Duplicate => self.counters.duplicates += 1,
                    Verdict::NoRoom => {}
                    Verdict::Malformed => {
                        return Err(Error::Protocol(
                            "a datagram does not fit its packet or window",
                        ));
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// The next frame among the packets that are here and in order.
    ///
    /// Its body stays in place until the next `input`, the only writer of incoming buffers.
    pub fn next_frame(&mut self) -> Option<Arrival> {
        loop {
            let (link, offset) = self.delivering.take()?;
            let receiver = &mut self.connections[link.index()].as_mut()?.receiver;
            let packet = receiver.front(&self.incoming)?;
            if offset >= packet.len() {
                receiver.pop(&mut self.incoming);
                self.delivering = Some((link, 0));
                continue;
            }
            let Some((header, body)) = wire::parse_frame(&packet[offset..]) else {
                self.fail(link, Error::Protocol("a frame is longer than its packet"));
                return None;
            };
            self.delivering = Some((link, offset + wire::frame_bytes(body.len())));
            let (len, body) = (body.len(), Some(NonNull::from(body).cast()));
            return Some(Arrival { link, header, len, body });
        }
    }
}
