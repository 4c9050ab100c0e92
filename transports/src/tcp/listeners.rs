//! The sockets that accept connections, for the worker's address and for its listeners.

use spinwire_core::Error;
use spinwire_linux::net::{TcpListener, TcpStream};
use spinwire_linux::{Epoll, Errno, Interest};

use crate::common::system;

/// The epoll token of every listening socket; the others are link numbers.
pub(super) const TOKEN: u64 = u64::MAX;
/// How long accepting rests when the process has no descriptor or memory left.
const REST_NS: u64 = 50_000_000;

#[derive(Default)]
pub(super) struct Listeners {
    /// Each with its listener's number, or none for the worker's address.
    sockets: Vec<(TcpListener, Option<u32>)>,
    /// The socket that is asked next.
    next: usize,
    /// How many sockets must be found empty before all are.
    unasked: usize,
    pub(super) resting_until_ns: Option<u64>,
}

impl Listeners {
    pub(super) fn add(
        &mut self,
        epoll: &Epoll,
        socket: TcpListener,
        listener: Option<u32>,
    ) -> Result<(), Error> {
        epoll.add(&socket, TOKEN, Interest::IN).map_err(system)?;
        self.sockets.push((socket, listener));
        Ok(())
    }

    pub(super) fn remove(&mut self, epoll: &Epoll, listener: u32) {
        for (socket, _) in self.sockets.extract_if(.., |(_, owner)| *owner == Some(listener)) {
            epoll.remove(&socket);
            socket.shut_down();
        }
        self.unasked = self.unasked.min(self.sockets.len());
    }

    pub(super) fn mark_ready(&mut self) {
        self.unasked = self.sockets.len();
    }

    #[inline]
    pub(super) fn is_ready(&self) -> bool {
        self.unasked > 0
    }

    /// The next connection, and the listener that it came to.
    #[cold]
    pub(super) fn accept(
        &mut self,
        epoll: &Epoll,
        now_ns: u64,
    ) -> Option<(TcpStream, Option<u32>)> {
        while self.is_ready() {
            self.next = (self.next + 1) % self.sockets.len();
            let (socket, listener) = &self.sockets[self.next];
            match socket.accept() {
                Ok(stream) => {
                    let listener = *listener;
                    self.mark_ready();
                    return Some((stream, listener));
                }
                Err(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM) => {
                    // The connection stays in the backlog, and would keep the socket readable.
                    self.watch(epoll, Interest::empty());
                    (self.unasked, self.resting_until_ns) = (0, Some(now_ns + REST_NS));
                }
                Err(_) => self.unasked -= 1,
            }
        }
        None
    }

    pub(super) fn housekeep(&mut self, epoll: &Epoll, now_ns: u64) {
        if self.resting_until_ns.take_if(|until_ns| *until_ns <= now_ns).is_some() {
            self.watch(epoll, Interest::IN);
        }
    }

    fn watch(&self, epoll: &Epoll, interest: Interest) {
        for (socket, _) in &self.sockets {
            // Changing a member allocates nothing, so it cannot fail.
            let _ = epoll.modify(socket, TOKEN, interest);
        }
    }
}
