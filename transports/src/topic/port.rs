//! A topic's UDP socket, with the datagrams that wait to leave by it.

use spinwire_core::Error;
use spinwire_linux::net::{Bounce, Path, ReceiveBatch, SendBatch, UdpSocket};

use super::watch::{Watched, Watcher, Watching};
use crate::common::{Name, system};

/// The start of a datagram, which says whom it concerned.
const ROUTE_BYTES: usize = 24;
/// The most reports of undelivered datagrams that one call reads.
const BOUNCES_PER_ROUND: usize = 64;

/// The one buffer into which all of a worker's topics receive. It is large, so it is only made for
/// the first that uses the network.
#[derive(Default)]
pub(super) struct ReceiveBuffer(Option<ReceiveBatch>);

impl ReceiveBuffer {
    pub fn prepare_for(&mut self, name: &Name) -> Result<(), Error> {
        if self.0.is_none() && name.socket_addr().is_some() {
            self.0 = Some(ReceiveBatch::new().map_err(system)?);
        }
        Ok(())
    }

    pub fn batch(&mut self) -> &mut ReceiveBatch {
        self.0.as_mut().expect("only a topic with a network name has a port")
    }
}

pub(super) struct Port {
    socket: Watching<UdpSocket>,
    outgoing: SendBatch,
    may_have_bounces: bool,
}

impl Port {
    pub fn new(socket: UdpSocket, datagram_bytes: usize, watcher: &Watcher) -> Result<Self, Error> {
        let socket = watcher.watch(socket, Watched::Datagrams)?;
        Ok(Self {
            socket,
            outgoing: SendBatch::new(datagram_bytes).map_err(system)?,
            may_have_bounces: false,
        })
    }

    pub fn is_forked(&self) -> bool {
        self.socket.is_forked()
    }

    /// Queues a datagram until the next [`flush`](Self::flush) at the latest.
    pub fn push(&mut self, path: &Path, head: &[u8], rest: &[u8]) {
        if self.outgoing.is_full() {
            self.flush();
        }
        self.outgoing.push(path, head, rest);
    }

    pub fn flush(&mut self) {
        if !self.outgoing.is_empty() {
            self.may_have_bounces |= !self.socket.send(&mut self.outgoing);
        }
    }

    /// Replaces `batch` by what has arrived, and says how many messages that was.
    pub fn receive(&mut self, batch: &mut ReceiveBatch) -> usize {
        let received = self.socket.receive(batch, ReceiveBatch::CAPACITY);
        self.may_have_bounces |= received.is_err();
        received.unwrap_or(0)
    }

    /// Shows `visit` the start of each datagram that found its port closed. Unless the socket
    /// `is_ready`, it only looks after an error.
    pub fn take_bounces(&mut self, is_ready: bool, mut visit: impl FnMut(&[u8])) {
        if !(std::mem::take(&mut self.may_have_bounces) || is_ready) {
            return;
        }
        let mut start = [0; ROUTE_BYTES];
        for _ in 0..BOUNCES_PER_ROUND {
            match self.socket.receive_bounce(&mut start) {
                Some(Bounce::PortClosed) => visit(&start),
                Some(_) => {}
                None => return,
            }
        }
        self.may_have_bounces = true;
    }
}
