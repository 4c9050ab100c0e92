//! A subscriber's connection to a publisher on this host.

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use spinwire_core::Error;
use spinwire_core::broadcast::repair::{Refusal, Request};
use spinwire_core::broadcast::{Cursor, Mode, Sleepers};
use spinwire_linux::{LocalSocket, own_pidfd, wait_readable};

use super::Setup;
use super::handshake::{Connection, Control};
use super::memory::{MappedRing, Page, Source, WRONG_MEMORY};
use super::subscription::Joined;
use super::watch::{Watched, Watcher, Watching};
use crate::common::system;

/// More messages than a socket's buffer holds, so that one round reads all that were sent before
/// it.
const MESSAGES_PER_ROUND: usize = 512;

pub(super) struct LocalLink {
    connection: Connection,
    watcher: Watcher,
    cursor: Arc<Page<Cursor>>,
    other_users: bool,
    /// What came with the welcome.
    publisher: Option<Publisher>,
    /// The rings to which the stream moves, in order.
    pub successors: VecDeque<Arc<MappedRing>>,
}

struct Publisher {
    capacity: u64,
    sleepers: Page<Sleepers>,
    process: Option<Watching<OwnedFd>>,
}

impl LocalLink {
    /// Says hello. `None` if that is to be tried again.
    pub fn greet(
        socket: LocalSocket,
        request: Request,
        watcher: &Watcher,
        setup: &Setup,
    ) -> Result<Option<Self>, Error> {
        // A listener that root bound may run as our user by now, so its answer is checked instead.
        let (listener, other_users) = (socket.credentials().map_err(system)?, setup.other_users);
        if !(listener.same_user || listener.is_root || other_users) {
            return Err(Refusal::OtherUser.error());
        }
        socket.expect_sender().map_err(system)?;
        let connection = Connection(watcher.watch(socket, Watched::Socket(0))?);
        let (cursor, file) = Page::create(c"spinwire-cursor")?;
        // Only a reliable subscriber's death matters to anyone else.
        let process = (request.mode == Mode::Reliable).then(own_pidfd).flatten();
        let hello = Control::Hello {
            request,
            may_sleep: setup.may_sleep,
            cursor: &file,
            process: process.as_ref().map(AsFd::as_fd),
        };
        Ok(connection.send(hello).ok().map(|()| Self {
            connection,
            watcher: watcher.clone(),
            cursor: Arc::new(cursor),
            other_users,
            publisher: None,
            successors: VecDeque::new(),
        }))
    }

    /// Serves a descriptor that is ready. It returns after a welcome, and has to be called again.
    pub fn serve(&mut self, watched: Watched) -> Result<Option<Joined>, Error> {
        let mut is_trusted = self.other_users;
        if self.publisher.is_none() {
            if !wait_readable(&*self.connection.0, Some(Duration::ZERO)) {
                return Ok(None);
            }
            is_trusted |= self.connection.0.take_sender().map_err(system)?.same_user;
        }
        for _ in 0..MESSAGES_PER_ROUND {
            match (self.connection.receive()?, &self.publisher) {
                (None, _) if matches!(watched, Watched::Process(_)) => return Err(Error::PeerLost),
                (None, _) => break,
                (Some(Control::Wake), Some(_)) => {}
                (Some(Control::Successor(file)), Some(publisher)) => {
                    let ring = MappedRing::map(&file)?;
                    if ring.capacity() != publisher.capacity {
                        return Err(WRONG_MEMORY);
                    }
                    self.successors.push_back(ring);
                }
                (Some(Control::Refusal(refusal)), None) => return Err(refusal.error()),
                (Some(Control::Welcome { stream, start, ring, sleepers, process }), None) => {
                    if !is_trusted {
                        return Err(Refusal::OtherUser.error());
                    }
                    let (ring, sleepers) = (MappedRing::map(&ring)?, Page::map(&sleepers)?);
                    let process =
                        process.and_then(|it| self.watcher.watch(it, Watched::Process(0)).ok());
                    self.publisher =
                        Some(Publisher { capacity: ring.capacity(), sleepers, process });
                    let source = Source { ring, cursor: Arc::clone(&self.cursor) };
                    return Ok(Some(Joined { stream, start, source }));
                }
                _ => return Err(Error::Protocol("a topic's publisher has spoken out of turn")),
            }
        }
        Ok(None)
    }

    /// Asks to be woken for the next message.
    pub fn arm(&self) {
        if let Some(publisher) = &self.publisher {
            self.cursor.arm(&publisher.sleepers);
        }
    }

    /// Stops listening, but keeps the socket open: it holds the subscriber's right to the ring.
    pub fn unwatch(&self) {
        self.connection.0.unwatch();
        self.publisher.iter().flat_map(|it| &it.process).for_each(Watching::unwatch);
    }
}
