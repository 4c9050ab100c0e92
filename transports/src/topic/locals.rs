//! A publisher's subscribers on this host: their cursors, their sleep and their eviction.

use std::os::fd::{AsFd, OwnedFd};

use spinwire_core::Error;
use spinwire_core::broadcast::{Cursor, Mode, Sleepers};
use spinwire_linux::{MemoryFile, own_pidfd};

use super::SubscriberInfo;
use super::acceptor::LocalJoin;
use super::handshake::{Connection, Control};
use super::memory::{Page, RingOwner};
use super::watch::{Watched, Watcher, Watching};

struct Local {
    info: SubscriberInfo,
    serial: u32,
    connection: Connection,
    /// Tells of its death even if a child of its own keeps the socket open.
    _process: Option<Watching<OwnedFd>>,
    cursor: Page<Cursor>,
    may_sleep: bool,
    /// The message for which it was last woken.
    woken_for: u64,
    /// It was evicted inside a batch, and holds the ring until there is a successor.
    is_evicted: bool,
}

impl Local {
    fn gate(&self) -> Option<u64> {
        (self.info.mode == Mode::Reliable).then(|| self.cursor.place().position)
    }
}

pub(super) struct Locals {
    all: Vec<Local>,
    stream: u64,
    watcher: Watcher,
    process: Option<OwnedFd>,
    sleepers: (Page<Sleepers>, MemoryFile),
    wakes_sleepers: bool,
    /// Whether one of them may have to be woken.
    may_sleep: bool,
    /// Whether one was found asleep for a message that was still to come.
    has_sleepers: bool,
    /// The next message's number at the last look at the hint, and at every cursor.
    hinted: u64,
    scanned: u64,
}

impl Locals {
    pub fn new(stream: u64, watcher: Watcher, wakes_sleepers: bool) -> Result<Self, Error> {
        Ok(Self {
            all: Vec::new(),
            stream,
            watcher,
            process: own_pidfd(),
            sleepers: Page::create(c"spinwire-sleepers")?,
            wakes_sleepers,
            may_sleep: false,
            has_sleepers: false,
            hinted: 0,
            scanned: 0,
        })
    }

    pub fn count(&self) -> usize {
        self.all.iter().filter(|local| !local.is_evicted).count()
    }

    pub fn has(&self, serial: u32) -> bool {
        self.all.iter().any(|local| local.serial == serial)
    }

    /// Whether each pass has to look for sleepers.
    pub fn may_sleep(&self) -> bool {
        self.may_sleep
    }

    /// The first byte that a reliable one still needs.
    pub fn gate(&self) -> Option<u64> {
        self.all.iter().filter_map(Local::gate).min()
    }

    /// Each one, and the first byte that it holds.
    pub fn list(&self, next_sequence: u64) -> impl Iterator<Item = (SubscriberInfo, Option<u64>)> {
        self.all.iter().filter(|local| !local.is_evicted).map(move |local| {
            let lag = next_sequence.saturating_sub(local.cursor.place().sequence);
            (SubscriberInfo { lag, missed: local.cursor.missed(), ..local.info }, local.gate())
        })
    }

    pub fn admit(
        &mut self,
        join: LocalJoin,
        info: SubscriberInfo,
        ring: &RingOwner,
    ) -> Result<(), Error> {
        let LocalJoin { serial, connection, request, may_sleep, .. } = join;
        let cursor = Page::<Cursor>::map(&join.cursor)?;
        let start = ring.history().seek(request.sequence_in(self.stream));
        cursor.advance(start);
        let watch = |process| self.watcher.watch(process, Watched::Process(serial)).ok();
        let _process = join.process.and_then(watch);
        connection.send(Control::Welcome {
            stream: self.stream,
            start,
            ring: ring.file(),
            sleepers: &self.sleepers.1,
            process: self.process.as_ref().map(AsFd::as_fd),
        })?;
        let (may_sleep, woken_for, is_evicted) = (may_sleep && self.wakes_sleepers, 0, false);
        self.may_sleep |= may_sleep;
        let local =
            Local { info, serial, connection, _process, cursor, may_sleep, woken_for, is_evicted };
        if ring.successor().is_none_or(|successor| local.send_successor(successor)) {
            self.all.push(local);
        }
        Ok(())
    }

    /// Serves a descriptor that is ready. Returns whether a subscriber has left.
    pub fn serve(&mut self, watched: Watched) -> bool {
        // A subscriber keeps its socket open for as long as it may read the ring.
        let has_left = |local: &Local| match watched {
            Watched::Process(serial) => serial == local.serial,
            Watched::Socket(serial) if serial == local.serial => {
                matches!(local.connection.receive(), Err(Error::PeerLost))
            }
            _ => false,
        };
        let Some(index) = self.all.iter().position(has_left) else { return false };
        self.all.remove(index);
        self.may_sleep = self.all.iter().any(|local| local.may_sleep);
        true
    }

    /// Evicts one. `false` if it is none of these. [`release_evicted`](Self::release_evicted)
    /// must follow.
    pub fn evict(&mut self, id: super::SubscriberId) -> bool {
        let found = self.all.iter_mut().find(|local| local.info.id == id && !local.is_evicted);
        found.map(|local| local.is_evicted = true).is_some()
    }

    /// Lets go of those that were evicted. If one is inside a batch, what it was lent must stay as
    /// it is, so the publisher and the others get a copy of the ring to go on in.
    pub fn release_evicted(&mut self, ring: &mut RingOwner) -> Result<(), Error> {
        self.all.retain(|local| !(local.is_evicted && local.cursor.evict()));
        if ring.successor().is_none()
            && self.all.iter().any(|it| it.is_evicted && it.gate().is_some())
        {
            let successor = ring.prepare_successor()?;
            self.all.retain(|local| local.is_evicted || local.send_successor(successor));
        }
        self.all.retain(|local| !local.is_evicted);
        Ok(())
    }

    /// Wakes those that sleep for a message before `next_sequence`, if the hint says that any do.
    #[inline]
    pub fn wake(&mut self, next_sequence: u64) {
        if self.may_sleep && next_sequence != self.hinted {
            self.hinted = next_sequence;
            if self.sleepers.0.take() || self.has_sleepers {
                self.scan(next_sequence);
            }
        }
    }

    /// Like [`wake`](Self::wake), without relying on the hint.
    pub fn wake_by_scan(&mut self, next_sequence: u64) {
        self.wake(next_sequence);
        if self.may_sleep && next_sequence != self.scanned {
            self.scan(next_sequence);
        }
    }

    fn scan(&mut self, next_sequence: u64) {
        (self.scanned, self.has_sleepers) = (next_sequence, false);
        for local in self.all.iter_mut().filter(|local| local.may_sleep) {
            match local.cursor.awaited() {
                Some(awaited) if awaited >= next_sequence => self.has_sleepers = true,
                Some(awaited) if awaited != local.woken_for => {
                    local.woken_for = awaited;
                    // A socket that is too full for this is readable already.
                    let _ = local.connection.send(Control::Wake);
                }
                _ => {}
            }
        }
    }

    /// Hangs up on all, who go on to read the ring by themselves. It must not be overwritten.
    pub fn clear(&mut self) {
        self.all.clear();
        self.may_sleep = false;
    }
}

impl Local {
    /// Hands it the next ring. One that cannot be told is evicted, which is safe even inside a
    /// batch, since the present ring is not overwritten again.
    fn send_successor(&self, successor: &MemoryFile) -> bool {
        let is_sent = self.connection.send(Control::Successor(successor)).is_ok();
        if !is_sent {
            let _ = self.cursor.evict();
        }
        is_sent
    }
}
