//! What a link knows of the other process, and the notes that pass over their socket.

use std::os::fd::{AsFd, OwnedFd};

use spinwire_core::Error;
use spinwire_core::transport::LinkId;
use spinwire_linux::{Epoll, Interest, LocalSocket, MemoryFile, Received, has_ended};

use super::handshake::Process;
use super::segments::{Borrowed, Lent};
use super::watch::Watched;
use crate::common::{Exposures, system};
use crate::shareable::{Allocator, Segment};

// A note is three 64-bit words: one of these, a segment's number, and its address.
const WAKE: u64 = 0;
const LEND: u64 = 1;
const WITHDRAW: u64 = 2;

/// More notes than a socket's buffer holds, so that one round reads all that were sent before it.
const NOTES_PER_ROUND: usize = 512;

pub(super) struct Peer {
    socket: LocalSocket,
    pidfd: Option<OwnedFd>,
    /// `None` if copies between the processes are impossible from this side.
    pub(super) pid: Option<u32>,
    /// Whether the peer is known to have closed its side, or died.
    pub(super) has_left: bool,
    /// Whether a region was ever shared. Even one that is only read must not be reused under the
    /// peer, whose gets would succeed with other bytes.
    pub(super) may_hold_region: bool,
    pub(super) exposures: Exposures,
    pub(super) borrowed: Borrowed,
    lent: Lent,
}

impl Peer {
    /// Takes over a socket that is not in `epoll`.
    pub(super) fn watch(
        epoll: &Epoll,
        link: LinkId,
        socket: LocalSocket,
        process: Process,
    ) -> Result<Box<Self>, Error> {
        epoll.add(&socket, Watched::Socket(link).token(), Interest::IN).map_err(system)?;
        // Without a pidfd, the hang-up alone tells of death.
        let token = Watched::Process(link).token();
        let pidfd = process.pidfd.filter(|pidfd| epoll.add(pidfd, token, Interest::IN).is_ok());
        Ok(Box::new(Self {
            socket,
            pidfd,
            pid: process.pid,
            has_left: false,
            may_hold_region: false,
            exposures: Exposures::new(),
            borrowed: Borrowed::default(),
            lent: Lent::default(),
        }))
    }

    pub(super) fn unwatch(&self, epoll: &Epoll) {
        epoll.remove(&self.socket);
        self.pidfd.iter().for_each(|pidfd| epoll.remove(pidfd));
    }

    /// Asks the kernel whether the peer is there this instant. `None` if it would not say.
    pub(super) fn is_present(&self) -> Option<bool> {
        if self.has_left {
            return Some(false);
        }
        has_ended(self.socket.as_fd(), self.pidfd.as_ref().map(AsFd::as_fd)).map(|ended| !ended)
    }

    /// Tells the peer that this side has closed, and will touch none of its memory again.
    pub(super) fn say_goodbye(&self) {
        self.socket.finish();
    }

    #[cold]
    pub(super) fn wake(&self) {
        // A socket that is too full for this is readable already.
        self.note([WAKE, 0, 0], None);
    }

    fn note(&self, words: [u64; 3], file: Option<&MemoryFile>) -> bool {
        let bytes: [u8; 24] = zerocopy::transmute!(words);
        self.socket.send(&bytes, file.map(AsFd::as_fd).as_slice()).is_ok()
    }

    /// Acts on the notes that wait. `false` if the peer has hung up.
    pub(super) fn read_notes(&mut self) -> bool {
        for _ in 0..NOTES_PER_ROUND {
            let mut bytes = [0; 24];
            let descriptors = match self.socket.receive(&mut bytes) {
                Received::Message { descriptors, .. } => descriptors,
                Received::Nothing => break,
                Received::End => return false,
            };
            let [kind, id, address]: [u64; 3] = zerocopy::transmute!(bytes);
            let file = descriptors.and_then(|mut all| all.pop()).and_then(MemoryFile::adopt);
            match (kind, file) {
                (LEND, Some(file)) => self.borrowed.insert(id, address, &file),
                (WITHDRAW, _) => self.borrowed.withdraw(id),
                _ => {}
            }
        }
        true
    }

    /// Passes a segment to the peer unless it has it already, and says whether it has it now.
    pub(super) fn lend(&mut self, segment: &Segment) -> bool {
        if self.lent.touch(segment.id) {
            return true;
        }
        let has_room = self.lent.to_evict().is_none_or(|oldest| self.withdraw(oldest));
        let lent =
            has_room && self.note([LEND, segment.id, segment.address()], Some(&segment.file));
        if lent {
            self.lent.insert(segment.id);
        }
        lent
    }

    fn withdraw(&mut self, id: u64) -> bool {
        let told = self.note([WITHDRAW, id, 0], None);
        if told {
            self.lent.remove(id);
        }
        told
    }

    /// Tells the peer to unmap what `allocator` has freed. `false` if that must be tried again.
    pub(super) fn withdraw_freed(&mut self, allocator: &Allocator) -> bool {
        while let Some(id) = self.lent.find(|id| !allocator.has_segment(id)) {
            if !self.withdraw(id) {
                return false;
            }
        }
        true
    }
}
