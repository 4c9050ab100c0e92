//! A publisher's listening socket, and connections that have not sent their hello.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;

use log::Level;
use spinwire_core::broadcast::repair::{Refusal, Request};
use spinwire_core::{Error, PeerOrigin};
use spinwire_linux::{LocalListener, MemoryFile};

use super::handshake::{Connection, Control};
use super::watch::{Watched, Watcher};
use super::{Setup, address};
use crate::common::{ListenSocket, ListenSockets, Name, report, system};

/// The most connections that one housekeeping accepts.
const ACCEPTS_PER_ROUND: usize = 16;
/// Beyond this, the oldest silent connection is dropped. A real subscriber then connects again.
const MAX_AWAITING_HELLO: usize = 64;

struct AwaitingHello {
    serial: u32,
    connection: Connection,
    expires_ns: u64,
}

/// A subscriber on this host that has said hello.
pub(super) struct LocalJoin {
    pub serial: u32,
    pub connection: Connection,
    pub request: Request,
    pub may_sleep: bool,
    pub cursor: MemoryFile,
    pub process: Option<OwnedFd>,
    pub origin: PeerOrigin,
}

pub(super) struct Acceptor {
    watcher: Watcher,
    sockets: ListenSockets<LocalListener>,
    /// Oldest first.
    awaiting: VecDeque<AwaitingHello>,
    last_serial: u32,
    timeout_ns: u64,
    other_users: bool,
}

impl Acceptor {
    pub fn open(name: &Name, watcher: Watcher, setup: &Setup) -> Result<Self, Error> {
        let (mut sockets, token) = (ListenSockets::default(), watcher.token(Watched::Listener));
        for socket in address::listen(name)? {
            sockets.add(&watcher.epoll, ListenSocket { socket, listener: Some(0), token })?;
        }
        Ok(Self {
            watcher,
            sockets,
            awaiting: VecDeque::new(),
            last_serial: 0,
            timeout_ns: setup.greeting_timeout_ns,
            other_users: setup.other_users,
        })
    }

    /// Accepts some connections. `is_taken` says which serial numbers subscribers have.
    pub fn accept(&mut self, now_ns: u64, is_taken: impl Fn(u32) -> bool) {
        for _ in 0..ACCEPTS_PER_ROUND {
            let mut serials = (1..).map(|step| (self.last_serial + step) % Watched::SERIALS);
            let serial = serials.find(|&serial| !is_taken(serial)).unwrap_or_default();
            let accepted = self.sockets.iter().find_map(|it| it.socket.accept().transpose());
            let Some(accepted) = accepted else { return };
            let watch = |socket| self.watcher.watch(socket, Watched::Socket(serial));
            let watched = accepted.map_err(system).and_then(watch);
            let connection = match watched {
                Ok(socket) => Connection(socket),
                Err(error) => return self.back_off(error, now_ns),
            };
            if self.awaiting.len() == MAX_AWAITING_HELLO {
                self.awaiting.pop_front();
            }
            let expires_ns = now_ns.saturating_add(self.timeout_ns);
            self.awaiting.push_back(AwaitingHello { serial, connection, expires_ns });
            self.last_serial = serial;
        }
    }

    /// Reads the hello of a connection, if that is one of these and has sent it.
    pub fn read_hello(&mut self, serial: u32, now_ns: u64) -> Option<LocalJoin> {
        let index = self.awaiting.iter().position(|it| it.serial == serial)?;
        let hello = self.awaiting[index].connection.receive().transpose()?;
        let connection = self.awaiting.remove(index)?.connection;
        let peer = connection.0.credentials().ok()?;
        let refusal = match hello {
            Ok(Control::Hello { .. }) if !peer.same_user && !self.other_users => Refusal::OtherUser,
            Ok(Control::Hello { request, may_sleep, cursor, process }) => {
                let origin = PeerOrigin::Process { pid: peer.pid, uid: peer.uid };
                return Some(LocalJoin {
                    serial,
                    connection,
                    request,
                    may_sleep,
                    cursor,
                    process,
                    origin,
                });
            }
            Err(error @ Error::System { .. }) => {
                self.back_off(error, now_ns);
                return None;
            }
            _ => Refusal::Version,
        };
        let _ = connection.send(Control::Refusal(refusal));
        None
    }

    /// Leaves connections in the backlog for a while, because a resource is short.
    pub fn back_off(&mut self, cause: Error, now_ns: u64) {
        report!(Level::Debug, "not accepting subscribers for a moment: {cause}");
        self.sockets.back_off(&self.watcher.epoll, now_ns);
    }

    pub fn housekeep(&mut self, now_ns: u64) {
        self.sockets.housekeep(&self.watcher.epoll, now_ns);
        while self.awaiting.pop_front_if(|it| it.expires_ns <= now_ns).is_some() {}
    }

    pub fn deadline_ns(&self) -> Option<u64> {
        let expiry_ns = self.awaiting.front().map(|it| it.expires_ns);
        expiry_ns.into_iter().chain(self.sockets.deadline_ns()).min()
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        if !self.watcher.is_forked() {
            // A forked child may hold the sockets too, and would leave subscribers waiting.
            self.sockets.remove(&self.watcher.epoll, 0).iter().for_each(LocalListener::stop);
        }
    }
}
