//! Listening sockets, and connections that are not links yet.

use std::collections::VecDeque;

use log::Level;
use spinwire_core::Error;
use spinwire_linux::{Epoll, Interest, LocalAddress, LocalListener, LocalSocket};

use super::handshake::{Hello, Identity};
use super::watch::Watched;
use crate::common::{ListenSocket, ListenSockets, report, system};

/// Each offer costs the core a mapping, so this bounds the work of one housekeeping.
const MAX_OFFERS: usize = 8;
/// Beyond this, the oldest silent caller is dropped. A real client then calls again.
const MAX_CALLERS: usize = 32;

struct Caller {
    serial: u32,
    listener: Option<u32>,
    socket: LocalSocket,
    expires_ns: u64,
}

/// A connection that has said hello, and waits for the core's word.
pub(super) struct Offer {
    pub(super) listener: Option<u32>,
    pub(super) socket: LocalSocket,
    pub(super) hello: Hello,
}

pub(super) struct Lobby {
    doors: ListenSockets<LocalListener>,
    /// Oldest first.
    callers: VecDeque<Caller>,
    pub(super) offers: VecDeque<Offer>,
    last_serial: u32,
    timeout_ns: u64,
}

impl Lobby {
    pub(super) fn new(timeout_ns: u64) -> Self {
        Self {
            doors: ListenSockets::default(),
            callers: VecDeque::with_capacity(MAX_CALLERS),
            offers: VecDeque::with_capacity(MAX_OFFERS + MAX_CALLERS),
            last_serial: u32::MAX - 1,
            timeout_ns,
        }
    }

    fn next_serial(&mut self) -> u32 {
        self.last_serial = self.last_serial.wrapping_add(1);
        self.last_serial
    }

    pub(super) fn open_door(
        &mut self,
        epoll: &Epoll,
        listener: Option<u32>,
        address: LocalAddress<'_>,
    ) -> Result<(), Error> {
        let (socket, serial) = (LocalListener::bind(address).map_err(system)?, self.next_serial());
        self.doors
            .add(epoll, ListenSocket { socket, listener, token: Watched::Door(serial).token() })
    }

    /// Drops the listener, and whatever came through it but is not a link yet.
    pub(super) fn close_door(&mut self, epoll: &Epoll, listener: u32) {
        self.doors.remove(epoll, listener);
        let listener = Some(listener);
        while let Some(index) = self.callers.iter().position(|caller| caller.listener == listener) {
            self.take_caller(epoll, index);
        }
        self.offers.retain(|offer| offer.listener != listener);
    }

    pub(super) fn serve_door(&mut self, epoll: &Epoll, own: &Identity, serial: u32, now_ns: u64) {
        let token = Watched::Door(serial).token();
        let Some(door) = self.doors.iter().position(|door| door.token == token) else { return };
        for _ in self.offers.len()..MAX_OFFERS {
            let socket = match self.doors[door].socket.accept() {
                Ok(Some(socket)) => socket,
                Ok(None) => return,
                Err(error) => return self.back_off(epoll, system(error), now_ns),
            };
            let (serial, listener) = (self.next_serial(), self.doors[door].listener);
            if let Err(error) = epoll.add(&socket, Watched::Caller(serial).token(), Interest::IN) {
                return self.back_off(epoll, system(error), now_ns);
            }
            if self.callers.len() == MAX_CALLERS {
                self.take_caller(epoll, 0);
            }
            let expires_ns = now_ns.saturating_add(self.timeout_ns);
            self.callers.push_back(Caller { serial, listener, socket, expires_ns });
            // The hello is usually there already.
            self.serve_caller(epoll, own, serial, now_ns);
        }
    }

    pub(super) fn serve_caller(&mut self, epoll: &Epoll, own: &Identity, serial: u32, now_ns: u64) {
        let Some(index) = self.callers.iter().position(|caller| caller.serial == serial) else {
            return;
        };
        let Some(heard) = own.hear_hello(&self.callers[index].socket).transpose() else { return };
        match (heard, self.take_caller(epoll, index)) {
            (Ok(hello), Some(Caller { listener, socket, .. })) => {
                self.offers.push_back(Offer { listener, socket, hello });
            }
            (Err(error @ Error::System { .. }), _) => self.back_off(epoll, error, now_ns),
            (Err(error), _) => report!(Level::Debug, "dropped a shared-memory connection: {error}"),
            (Ok(_), None) => {}
        }
    }

    fn take_caller(&mut self, epoll: &Epoll, index: usize) -> Option<Caller> {
        self.callers.remove(index).inspect(|caller| epoll.remove(&caller.socket))
    }

    fn back_off(&mut self, epoll: &Epoll, cause: Error, now_ns: u64) {
        report!(Level::Debug, "not accepting shared-memory connections for a moment: {cause}");
        self.doors.back_off(epoll, now_ns);
    }

    pub(super) fn housekeep(&mut self, epoll: &Epoll, now_ns: u64) {
        self.doors.housekeep(epoll, now_ns);
        while self.callers.front().is_some_and(|caller| caller.expires_ns <= now_ns) {
            self.take_caller(epoll, 0);
        }
    }

    pub(super) fn deadline_ns(&self) -> Option<u64> {
        let expiry_ns = self.callers.front().map(|caller| caller.expires_ns);
        expiry_ns.into_iter().chain(self.doors.deadline_ns()).min()
    }
}
