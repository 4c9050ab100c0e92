//! Listening sockets, and connections that are not links yet.

use std::collections::VecDeque;

use log::Level;
use spinwire_core::Error;
use spinwire_linux::{Epoll, Interest, LocalAddress, LocalListener, LocalSocket};

use super::handshake::{Handshake, Hello};
use super::token::Watched;
use crate::common::{ListenSocket, ListenSockets, report, system};

/// Each connection costs a mapping, so this bounds the work of one housekeeping.
const MAX_INCOMING: usize = 8;
/// Beyond this, the oldest silent connection is dropped. A real client then connects again.
const MAX_AWAITING_HELLO: usize = 32;

struct AwaitingHello {
    serial: u32,
    listener: Option<u32>,
    socket: LocalSocket,
    expires_ns: u64,
}

/// A connection whose hello has come, and which the core has yet to accept or refuse.
pub(super) struct Incoming {
    pub(super) listener: Option<u32>,
    pub(super) socket: LocalSocket,
    pub(super) hello: Hello,
}

pub(super) struct Acceptor {
    listeners: ListenSockets<LocalListener>,
    /// Oldest first.
    awaiting: VecDeque<AwaitingHello>,
    pub(super) incoming: VecDeque<Incoming>,
    last_serial: u32,
    timeout_ns: u64,
    /// The listeners that the network reaches too.
    with_fallback: Vec<Option<u32>>,
}

impl Acceptor {
    pub(super) fn new(timeout_ns: u64) -> Self {
        Self {
            listeners: ListenSockets::default(),
            awaiting: VecDeque::with_capacity(MAX_AWAITING_HELLO),
            incoming: VecDeque::with_capacity(MAX_INCOMING + MAX_AWAITING_HELLO),
            last_serial: u32::MAX - 1,
            timeout_ns,
            with_fallback: Vec::new(),
        }
    }

    fn next_serial(&mut self) -> u32 {
        self.last_serial = self.last_serial.wrapping_add(1);
        self.last_serial
    }

    pub(super) fn listen(
        &mut self,
        epoll: &Epoll,
        listener: Option<u32>,
        address: LocalAddress<'_>,
    ) -> Result<(), Error> {
        let (socket, serial) = (LocalListener::bind(address).map_err(system)?, self.next_serial());
        self.listeners
            .add(epoll, ListenSocket { socket, listener, token: Watched::Listener(serial).token() })
    }

    /// Notes that a client which cannot use shared memory can reach a listener through the network.
    pub(super) fn set_fallback(&mut self, listener: Option<u32>) {
        self.with_fallback.push(listener);
    }

    /// Drops the listener, and whatever came through it but is not a link yet.
    pub(super) fn unlisten(&mut self, epoll: &Epoll, listener: u32) {
        self.listeners.remove(epoll, listener).iter().for_each(LocalListener::stop);
        let listener = Some(listener);
        self.with_fallback.retain(|it| *it != listener);
        while let Some(index) = self.awaiting.iter().position(|it| it.listener == listener) {
            self.remove_awaiting(epoll, index);
        }
        self.incoming.retain(|it| it.listener != listener);
    }

    pub(super) fn serve_listener(
        &mut self,
        epoll: &Epoll,
        own: &Handshake,
        serial: u32,
        now_ns: u64,
    ) {
        let token = Watched::Listener(serial).token();
        let Some(listening) = self.listeners.iter().position(|listening| listening.token == token)
        else {
            return;
        };
        for _ in self.incoming.len()..MAX_INCOMING {
            let socket = match self.listeners[listening].socket.accept() {
                Ok(Some(socket)) => socket,
                Ok(None) => return,
                Err(error) => return self.back_off(epoll, system(error), now_ns),
            };
            let (serial, listener) = (self.next_serial(), self.listeners[listening].listener);
            if let Err(error) =
                epoll.add(&socket, Watched::AwaitingHello(serial).token(), Interest::IN)
            {
                return self.back_off(epoll, system(error), now_ns);
            }
            if self.awaiting.len() == MAX_AWAITING_HELLO {
                self.remove_awaiting(epoll, 0);
            }
            let expires_ns = now_ns.saturating_add(self.timeout_ns);
            self.awaiting.push_back(AwaitingHello { serial, listener, socket, expires_ns });
            // The hello is usually there already.
            self.read_hello(epoll, own, serial, now_ns);
        }
    }

    pub(super) fn read_hello(&mut self, epoll: &Epoll, own: &Handshake, serial: u32, now_ns: u64) {
        let Some(index) = self.awaiting.iter().position(|it| it.serial == serial) else {
            return;
        };
        let AwaitingHello { socket, listener, .. } = &self.awaiting[index];
        let hello = own.receive_hello(socket, self.with_fallback.contains(listener));
        let Some(hello) = hello.transpose() else { return };
        match (hello, self.remove_awaiting(epoll, index)) {
            (Ok(hello), Some(AwaitingHello { listener, socket, .. })) => {
                self.incoming.push_back(Incoming { listener, socket, hello });
            }
            (Err(error @ Error::System { .. }), _) => self.back_off(epoll, error, now_ns),
            (Err(error), _) => report!(Level::Debug, "dropped a shared-memory connection: {error}"),
            (Ok(_), None) => {}
        }
    }

    fn remove_awaiting(&mut self, epoll: &Epoll, index: usize) -> Option<AwaitingHello> {
        self.awaiting.remove(index).inspect(|it| epoll.remove(&it.socket))
    }

    fn back_off(&mut self, epoll: &Epoll, cause: Error, now_ns: u64) {
        report!(Level::Debug, "not accepting shared-memory connections for a moment: {cause}");
        self.listeners.back_off(epoll, now_ns);
    }

    pub(super) fn housekeep(&mut self, epoll: &Epoll, now_ns: u64) {
        self.listeners.housekeep(epoll, now_ns);
        while self.awaiting.front().is_some_and(|it| it.expires_ns <= now_ns) {
            self.remove_awaiting(epoll, 0);
        }
    }

    pub(super) fn deadline_ns(&self) -> Option<u64> {
        let expiry_ns = self.awaiting.front().map(|it| it.expires_ns);
        expiry_ns.into_iter().chain(self.listeners.deadline_ns()).min()
    }
}
