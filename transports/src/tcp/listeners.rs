//! The sockets that accept connections, for the worker's address and for its listeners.

use spinwire_core::Error;
use spinwire_linux::net::{TcpListener, TcpStream};
use spinwire_linux::{Epoll, Errno};

use crate::common::{ListenSocket, ListenSockets};

/// The epoll token of every listening socket; the others are link numbers.
pub(super) const TOKEN: u64 = u64::MAX;

#[derive(Default)]
pub(super) struct Listeners {
    pub(super) sockets: ListenSockets<TcpListener>,
    /// The socket that is asked next.
    next: usize,
    /// How many sockets must be found empty before all are.
    unpolled: usize,
}

impl Listeners {
    pub(super) fn add(
        &mut self,
        epoll: &Epoll,
        socket: TcpListener,
        listener: Option<u32>,
    ) -> Result<(), Error> {
        self.sockets.add(epoll, ListenSocket { socket, listener, token: TOKEN })
    }

    pub(super) fn remove(&mut self, epoll: &Epoll, listener: u32) {
        for socket in self.sockets.remove(epoll, listener) {
            socket.shut_down();
        }
        self.unpolled = self.unpolled.min(self.sockets.len());
    }

    pub(super) fn mark_ready(&mut self) {
        self.unpolled = self.sockets.len();
    }

    pub(super) fn is_ready(&self) -> bool {
        self.unpolled > 0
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
            let ListenSocket { socket, listener, .. } = &self.sockets[self.next];
            match socket.accept() {
                Ok(stream) => {
                    let listener = *listener;
                    self.mark_ready();
                    return Some((stream, listener));
                }
                Err(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM) => {
                    self.sockets.back_off(epoll, now_ns);
                    self.unpolled = 0;
                }
                Err(_) => self.unpolled -= 1,
            }
        }
        None
    }
}
