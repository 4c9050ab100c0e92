//! What reliable datagrams need of a network.

#![allow(unsafe_code)]

use super::HEAD_BYTES;
use crate::Error;
use crate::transport::{LinkId, Refusal, Routes, Target};

/// Moves single datagrams, with no promise that they arrive, or in what order.
///
/// A method that has a namesake in [`Transport`](crate::transport::Transport) means the same.
///
/// # Safety
///
/// No method unwinds, since each is called by a method of a transport, which must not. What
/// [`retained`](Self::retained) returns is the last datagram from `receive`, at the same address,
/// and no other method moves or changes it.
pub unsafe trait Carrier {
    /// What a listener is called.
    type Name: Copy + PartialEq + Send + 'static;
    /// Where a datagram goes to, or came from.
    type Peer: Copy;

    /// This carrier's part of the worker's address.
    fn routes(&self) -> Routes {
        Routes::NONE
    }

    /// Whether there is a `route`-th way to `target`.
    fn has_route(&self, target: &Target<Self::Name>, route: u8) -> bool;

    /// Where the `route`-th way to `target` leads.
    fn route(&mut self, target: &Target<Self::Name>, route: u8)
    -> Result<Route<Self::Peer>, Error>;

    /// Starts to listen, and returns the name as it was bound.
    fn listen(&mut self, _listener: u32, _name: &Self::Name) -> Result<Self::Name, Error> {
        Err(Error::Unavailable("this transport has no listeners"))
    }

    /// Stops a listener. Links that came through it go on.
    fn unlisten(&mut self, _listener: u32) {}

    /// What a request to connect from `peer` has reached, or `None` to refuse it.
    fn entrance(&self, _peer: &Self::Peer) -> Option<Entrance> {
        Some(Entrance::Address)
    }

    /// Who `peer` is, for the program.
    fn origin(&self, _peer: &Self::Peer) -> crate::types::PeerOrigin {
        crate::types::PeerOrigin::Unknown
    }

    /// Prepares a link, of either side, and returns the longest datagram that its path carries.
    fn open(&mut self, link: LinkId, peer: &Self::Peer) -> Result<usize, Error>;

    /// Ends what `open` began. The link's last datagrams were sent and flushed just before.
    fn close(&mut self, _link: LinkId, _peer: &Self::Peer) {}

    /// Asked before a link takes a frame. With `false` the core gets [`Refusal::Transport`].
    fn admit(&mut self, _link: LinkId) -> bool {
        true
    }

    /// Copies in one datagram, `head` and then `payload`, which may wait for `flush`. Without a
    /// link it is a reset for an unknown sender, and may be dropped.
    ///
    /// After a refusal, links are offered again in turn, from the next pass on.
    fn send(
        &mut self,
        link: Option<LinkId>,
        peer: &Self::Peer,
        head: &[u8; HEAD_BYTES],
        payload: &[u8],
    ) -> Result<(), Refusal>;

    /// Like `send`, for up to [`MAX_BURST`](super::MAX_BURST) whole datagrams of one link, which a
    /// carrier may send at once and without a copy. Returns how many it took before it refused one.
    fn send_burst(&mut self, link: LinkId, peer: &Self::Peer, datagrams: &[&[u8]]) -> usize {
        let parts = datagrams.iter().map_while(|datagram| datagram.split_first_chunk());
        parts
            .take_while(|(head, payload)| self.send(Some(link), peer, head, payload).is_ok())
            .count()
    }

    /// Sends what `send` has gathered.
    fn flush(&mut self) {}

    /// Begins a pass.
    fn poll(&mut self, _now_ns: u64) {}

    /// The next datagram, at any alignment. It is not needed after the next call of any method.
    fn receive(&mut self) -> Option<Received<'_, Self::Peer>>;

    /// The last datagram, or no bytes before the first, if this carrier keeps each one in place
    /// until the next `receive`. Packets that come in order and 8-byte aligned are then not copied.
    fn retained(&self) -> Option<&[u8]> {
        None
    }

    /// Does what needs a system call or a timer.
    fn housekeep(&mut self, _now_ns: u64) {}

    /// Prepares to sleep, unless there is something to receive.
    fn arm(&mut self) -> bool {
        false
    }

    /// Ends what `arm` began.
    fn disarm(&mut self) {}
}

/// One way to a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route<Peer> {
    /// Where to send.
    pub peer: Peer,
    /// How long to wait for an answer.
    pub timeout_ns: u64,
}

/// What a peer connects to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entrance {
    /// The worker's address.
    Address,
    /// The listener with this number.
    Listener(u32),
}

/// What a carrier has received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Received<'a, Peer> {
    /// A datagram, and its sender.
    Datagram(Peer, &'a [u8]),
    /// The start of a datagram of ours, which came back because nobody has its port any more.
    Bounced(&'a [u8]),
    /// The device has failed, and every link with it.
    Broken(Error),
}
