//! Connecting by rdma_cm, with the greetings as its private data.

use std::net::SocketAddr;

use spinwire_core::Error;
use spinwire_core::transport::{Greeting, Header, LinkEvent, LinkId};
use spinwire_linux::verbs::{ConnectionId, Happening, Offer, Parameters, Tuning};
use zerocopy::IntoBytes;

use super::connection::{Connection, State};
use super::links::Links;
use super::receive::Frame;
use super::send::SEND_QUEUE;
use crate::common::system;
use crate::rdma::{ConnectRequest, DEVICE_FAILED};

const GREETING_BYTES: usize = 56;
/// The core leaves this byte of a greeting zero. It carries the length, which rdma_cm does not.
const LENGTH_BYTE: usize = 7;
/// Reads and atomics under way in each direction, if both devices allow as many.
const READS: u32 = 16;

/// A greeting, aligned as a frame must be.
#[derive(Clone, Copy, Default)]
pub(super) struct GreetingFrame {
    pub(super) words: [u64; GREETING_BYTES / 8],
    pub(super) len: usize,
}

impl GreetingFrame {
    fn encode(header: Header, body: &[u8]) -> Option<[u8; GREETING_BYTES]> {
        let mut bytes = [0; GREETING_BYTES];
        bytes[..Header::BYTES].copy_from_slice(&header.to_bytes());
        bytes[Header::BYTES..].get_mut(..body.len())?.copy_from_slice(body);
        let length = (Header::BYTES + body.len()) as u8;
        (std::mem::replace(&mut bytes[LENGTH_BYTE], length) == 0).then_some(bytes)
    }

    fn decode(private_data: &[u8]) -> Option<Self> {
        let len = usize::from(*private_data.get(LENGTH_BYTE)?);
        let mut greeting = Self { len, ..Self::default() };
        let bytes = greeting.words.as_mut_bytes();
        bytes.get_mut(..len)?.copy_from_slice(private_data.get(..len)?);
        bytes[LENGTH_BYTE] = 0;
        (len >= Header::BYTES).then_some(greeting)
    }
}

/// A well-formed request that the core has not answered.
pub(super) struct PendingRequest {
    request: ConnectRequest,
    greeting: GreetingFrame,
}

/// Lowers this side's limits to what the peer's device can match.
fn negotiate(tuning: Tuning, offer: &Offer) -> Tuning {
    Tuning {
        reads_initiated: tuning.reads_initiated.min(offer.reads_initiated),
        reads_served: tuning.reads_served.min(offer.reads_served),
        ..tuning
    }
}

impl Links {
    pub(super) fn tuning(&self) -> Tuning {
        let limits = self.local.device.limits();
        // Seven tries take up to half the timeout, and keepalives are due within the other half.
        let exponent = (self.timeout_ns / 2 / 7 / 4096).max(1).ilog2();
        Tuning {
            reads_initiated: limits.reads_initiated.min(READS) as u8,
            reads_served: limits.reads_served.min(READS) as u8,
            ack_timeout_exponent: exponent.clamp(14, 20) as u8,
        }
    }

    pub(super) fn listen(
        &mut self,
        listener: Option<u32>,
        name: SocketAddr,
    ) -> Result<SocketAddr, Error> {
        self.acceptor.listen(&self.local, listener, name)
    }

    pub(super) fn connect(&mut self, link: LinkId, peer: SocketAddr) -> Result<(), Error> {
        let id = self.acceptor.resolve(&self.local, link, peer)?;
        self.insert(link, id, State::Resolving, self.tuning());
        Ok(())
    }

    fn insert(&mut self, link: LinkId, id: ConnectionId, state: State, tuning: Tuning) {
        self.connections[link.index()] = Some(Box::new(Connection::new(id, state, tuning)));
    }

    pub(super) fn next_request(&mut self) -> Option<LinkEvent> {
        while let Some(pending) = self.requests.pop_front() {
            let ConnectRequest { service_id, id, .. } = &pending.request;
            if let Some(listener) = self.acceptor.admit(&self.local, *service_id, || id.path().ok())
            {
                self.reported = Some(pending);
                return Some(LinkEvent::Incoming { listener });
            }
        }
        None
    }

    pub(super) fn accept(&mut self, link: Option<LinkId>) {
        let Some((PendingRequest { mut request, greeting }, link)) = self.reported.take().zip(link)
        else {
            return;
        };
        request.id.set_token(link.index());
        self.insert(link, request.id, State::Greeting, negotiate(self.tuning(), &request.offer));
        self.deliver_greeting(link, greeting);
    }

    fn deliver_greeting(&mut self, link: LinkId, greeting: GreetingFrame) {
        if let Some(connection) = self.connection(link) {
            connection.greeting = Some(greeting);
            connection.arrivals += 1;
            self.arrivals.push_back(Frame { link, slot: None, len: greeting.len });
        }
    }

    pub(super) fn greet(
        &mut self,
        link: LinkId,
        role: Greeting,
        header: Header,
        body: &[u8],
    ) -> Result<(), Error> {
        let private_data = &GreetingFrame::encode(header, body)
            .ok_or(Error::Invalid("the greeting does not fit rdma_cm's private data"))?;
        let connection = self.connections[link.index()].as_deref_mut();
        let connection =
            connection.filter(|it| it.state == State::Greeting).ok_or(Error::PeerLost)?;
        if role == Greeting::Reject {
            connection.id.reject(private_data).map_err(system)?;
            self.counters.rejected += 1;
            return Ok(());
        }
        let pair = connection.pair.insert(self.shared.reliable_pair(SEND_QUEUE)?);
        connection.signalled.reserve_exact(pair.capacity().depth as usize);
        self.by_queue_pair.insert(pair.number(), link);
        let Tuning { reads_initiated, reads_served, .. } = connection.tuning;
        let parameters =
            Parameters { private_data, queue_pair: pair.number(), reads_initiated, reads_served };
        if role == Greeting::Request {
            connection.state = State::Requested;
            return connection.id.connect(parameters).map_err(system);
        }
        connection.state = State::Accepted;
        // Either call fails if the peer has given up meanwhile.
        pair.connect(&connection.id, connection.tuning).map_err(system)?;
        connection.id.accept(parameters).map_err(system)?;
        self.counters.accepted += 1;
        Ok(())
    }

    pub(super) fn serve_manager(&mut self) {
        let events = self.acceptor.serve(&self.local, |request| {
            let greeting = GreetingFrame::decode(&request.offer.private_data);
            self.requests.extend(greeting.map(|greeting| PendingRequest { request, greeting }));
        });
        for (link, happening) in events {
            if let Err(error) = self.advance(link, happening) {
                self.fail(link, error);
            }
        }
    }

    fn advance(&mut self, link: LinkId, happening: Happening) -> Result<(), Error> {
        let Some(connection) = self.connections[link.index()].as_deref_mut() else { return Ok(()) };
        match (connection.state, happening) {
            (State::Resolving, Happening::AddressResolved) if self.local.serves(&connection.id) => {
                connection.id.resolve_route().map_err(|_| Error::Unreachable)?;
            }
            (State::Resolving, Happening::AddressResolved) => return Err(Error::Unreachable),
            (State::Resolving, Happening::RouteResolved) => {
                connection.state = State::Greeting;
                self.events.push(LinkEvent::Up(link));
            }
            (State::Requested, Happening::Response(offer)) => {
                let greeting = GreetingFrame::decode(&offer.private_data)
                    .ok_or(Error::Protocol("its answer to the request is no greeting"))?;
                connection.tuning = negotiate(connection.tuning, &offer);
                let pair = connection.pair.as_ref().ok_or(Error::PeerLost)?;
                let connected = pair.connect(&connection.id, connection.tuning);
                // Both calls fail if the peer has gone since it answered.
                connected.and_then(|()| connection.id.establish()).map_err(|_| Error::PeerLost)?;
                self.deliver_greeting(link, greeting);
                self.establish(link);
            }
            (State::Accepted, Happening::Established) => self.establish(link),
            (State::Requested, Happening::Rejected(offer)) => {
                // Without a greeting the rejection is the peer kernel's: nobody has that port.
                let greeting =
                    GreetingFrame::decode(&offer.private_data).ok_or(Error::Unreachable)?;
                self.deliver_greeting(link, greeting);
                return Err(Error::Rejected);
            }
            (State::Resolving | State::Requested, Happening::Unreachable) => {
                return Err(Error::Unreachable);
            }
            (_, Happening::Rejected(_) | Happening::Unreachable | Happening::Disconnected) => {
                // A denied request explains more than the disconnection that it caused.
                self.poll_sends();
                return Err(Error::PeerLost);
            }
            (_, Happening::DeviceRemoved) => self.fail_device(DEVICE_FAILED),
            _ => {}
        }
        Ok(())
    }

    pub(super) fn establish(&mut self, link: LinkId) {
        if let Some(connection) = self.connection(link) {
            connection.state = State::Open;
            self.notify_writable(link);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn greeting_keeps_its_exact_length_through_padding() {
        let header = Header([0x00ff_ffff_ffff_ffff, 2, 3]);
        for len in 0..=GREETING_BYTES - Header::BYTES {
            let body = vec![0xab; len];
            let padded = [&GreetingFrame::encode(header, &body).unwrap()[..], &[0; 140]].concat();
            let greeting = GreetingFrame::decode(&padded).unwrap();
            let expected = [&header.to_bytes()[..], &body].concat();
            assert_eq!(greeting.words.as_bytes()[..greeting.len], expected);
        }
        assert!(GreetingFrame::encode(header, &[0; 33]).is_none());
    }

    #[test]
    fn foreign_private_data_is_no_greeting() {
        for foreign in [&[][..], &[0; 56], &[23; 56], &[57; 196], &[40; 30]] {
            assert!(GreetingFrame::decode(foreign).is_none());
        }
    }
}
