//! One UDP socket, and how it is read.

use std::net::SocketAddr;

use spinwire_core::Error;
use spinwire_core::datagram::{Entrance, HEAD_BYTES, is_hello};
use spinwire_linux::net::{Bounce, ReceiveBatch, UdpSocket};
use spinwire_linux::{Epoll, Interest};

use crate::common::system;

/// A socket that was empty this recently is unlikely to hold a second datagram, and looking for one
/// would delay the first.
const JUST_EMPTY_NS: u64 = 50_000;

pub(super) struct Socket {
    pub(super) udp: UdpSocket,
    pub(super) address: SocketAddr,
    /// `None` refuses new connections, and the socket ends with its last link.
    pub(super) entrance: Option<Entrance>,
    pub(super) is_outgoing: bool,
    pub(super) links: usize,
    pub(super) may_have_data: bool,
    pub(super) may_have_bounces: bool,
    is_watched: bool,
    /// When the last read found nothing, if it did.
    empty_at_ns: Option<u64>,
    /// A datagram that came back. It waits until the socket is drained, because what the peer sent
    /// before it died comes first.
    bounce: Option<[u8; HEAD_BYTES]>,
}

impl Socket {
    pub(super) fn new((udp, address): (UdpSocket, SocketAddr), entrance: Option<Entrance>) -> Self {
        Self {
            udp,
            address,
            entrance,
            is_outgoing: entrance.is_none(),
            links: 0,
            may_have_data: false,
            may_have_bounces: false,
            is_watched: false,
            empty_at_ns: None,
            bounce: None,
        }
    }

    pub(super) fn set_watched(
        &mut self,
        epoll: &Epoll,
        index: usize,
        is_watched: bool,
    ) -> Result<(), Error> {
        match (self.is_watched, is_watched) {
            (false, true) => epoll.add(&self.udp, index as u64, Interest::IN).map_err(system)?,
            (true, false) => epoll.remove(&self.udp),
            _ => {}
        }
        self.is_watched = is_watched;
        Ok(())
    }

    pub(super) fn holds_bounce(&self) -> bool {
        self.bounce.is_some()
    }

    pub(super) fn may_have_input(&self) -> bool {
        self.may_have_data || self.may_have_bounces || self.holds_bounce()
    }

    /// Fills `batch`. Returns the start of a datagram whose link is over, because it came back.
    pub(super) fn read(
        &mut self,
        batch: &mut ReceiveBatch,
        now_ns: u64,
    ) -> Option<[u8; HEAD_BYTES]> {
        if self.bounce.is_none() && self.may_have_bounces {
            let mut start = [0; HEAD_BYTES];
            let report = self.udp.receive_bounce(&mut start);
            self.may_have_bounces = report.is_some();
            // An established link outlives a route that is gone for a moment.
            let is_final = report == Some(Bounce::PortClosed)
                || (report == Some(Bounce::HostUnreachable) && is_hello(&start));
            self.bounce = is_final.then_some(start);
        }
        let was_just_empty =
            self.empty_at_ns.is_some_and(|at_ns| now_ns.wrapping_sub(at_ns) < JUST_EMPTY_NS);
        let count =
            self.udp.receive(batch, if was_just_empty { 1 } else { ReceiveBatch::CAPACITY });
        self.may_have_bounces |= count.is_err();
        self.may_have_data = count == Ok(ReceiveBatch::CAPACITY);
        self.empty_at_ns = (count == Ok(0)).then_some(now_ns);
        self.bounce.take_if(|_| count == Ok(0))
    }
}
