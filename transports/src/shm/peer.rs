//! What a link knows of the other process, and the control messages on their socket.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};

use spinwire_core::Error;
use spinwire_core::transport::{LinkId, PeerOrigin};
use spinwire_linux::{Epoll, Interest, LocalSocket, MemoryFile, Received, RemoteMemory, has_ended};

use super::handshake::Process;
use super::large::LargeRings;
use super::pair::Role;
use super::segments::{Imported, MAX_EXPORTED};
use super::token::Watched;
use crate::common::{Exposures, system};
use crate::shareable::{Allocator, Segment};

// A control message is three 64-bit words: one of these, a segment's number, and its address.
const WAKE: u64 = 0;
const EXPORT: u64 = 1;
const WITHDRAW: u64 = 2;
const LARGE_RINGS: u64 = 3;

/// More than a socket's buffer holds, so that one round reads all that were sent before it.
const MESSAGES_PER_ROUND: usize = 512;

pub(super) struct Peer {
    /// This side's role, not the peer's.
    pub(super) role: Role,
    /// Whether the link's large rings would include those for staging, if it can have any.
    pub(super) large_has_staging: Option<bool>,
    /// Large rings that the server has made, and that this client has yet to map.
    pub(super) offered_large_rings: Option<MemoryFile>,
    socket: LocalSocket,
    pidfd: Option<OwnedFd>,
    /// `None` if copies between the processes are impossible from this side.
    pub(super) memory: Option<RemoteMemory>,
    same_user: bool,
    /// Whether the peer is known to have closed its side, or died.
    pub(super) is_gone: bool,
    /// Whether a region was ever shared. Even one that is only read must not be reused under the
    /// peer, whose gets would succeed with other bytes.
    pub(super) may_hold_region: bool,
    pub(super) exposures: Exposures,
    pub(super) imported: Imported,
    /// The address of each of our segments that the peer has, by its number.
    exported: BTreeMap<u64, u64>,
}

impl Peer {
    /// Takes over a socket that is not in `epoll`.
    pub(super) fn watch(
        epoll: &Epoll,
        link: LinkId,
        role: Role,
        socket: LocalSocket,
        process: Process,
        large_has_staging: Option<bool>,
    ) -> Result<Box<Self>, Error> {
        epoll.add(&socket, Watched::Socket(link).token(), Interest::IN).map_err(system)?;
        // Without a pidfd, only the socket's hang-up shows that the peer has died.
        let token = Watched::Process(link).token();
        let pidfd = process.pidfd.filter(|pidfd| epoll.add(pidfd, token, Interest::IN).is_ok());
        Ok(Box::new(Self {
            role,
            large_has_staging,
            offered_large_rings: None,
            socket,
            pidfd,
            memory: process.memory,
            same_user: process.same_user,
            is_gone: false,
            may_hold_region: false,
            exposures: Exposures::new(),
            imported: Imported::default(),
            exported: BTreeMap::new(),
        }))
    }

    pub(super) fn unwatch(&self, epoll: &Epoll) {
        epoll.remove(&self.socket);
        if let Some(pidfd) = &self.pidfd {
            epoll.remove(pidfd);
        }
    }

    /// The socket remembers who listened, which may have been the parent of the present owner.
    pub(super) fn origin(&self) -> PeerOrigin {
        self.socket.credentials().map_or(PeerOrigin::Unknown, |it| PeerOrigin::Process {
            pid: self.memory.map(|memory| memory.pid).or(it.pid),
            uid: it.uid,
        })
    }

    /// Asks the kernel whether the peer is there this instant. `None` if it would not say.
    pub(super) fn is_present(&self) -> Option<bool> {
        if self.is_gone {
            return Some(false);
        }
        has_ended(self.socket.as_fd(), self.pidfd.as_ref().map(AsFd::as_fd)).map(|ended| !ended)
    }

    /// The peer's memory, for one copy. The guard keeps the copy from a process that has inherited
    /// the peer's number, but another user could have named a false one.
    pub(super) fn memory_to_copy(&self) -> Option<RemoteMemory> {
        self.memory.filter(|_| !self.is_gone && (self.same_user || self.is_present() == Some(true)))
    }

    /// Tells the peer that this side has closed, and will touch none of its memory again.
    pub(super) fn shut_down(&self) {
        self.socket.finish();
    }

    #[cold]
    pub(super) fn wake(&self) {
        // A socket that is too full for this is readable already.
        send_control(&self.socket, [WAKE, 0, 0], None);
    }

    /// Acts on the control messages that wait. `false` if the peer has hung up.
    pub(super) fn read_control(&mut self) -> bool {
        for _ in 0..MESSAGES_PER_ROUND {
            let mut bytes = [0; 24];
            let descriptors = match self.socket.receive(&mut bytes) {
                Received::Message { descriptors, .. } => descriptors,
                Received::Nothing => break,
                Received::End => return false,
            };
            let [kind, id, address]: [u64; 3] = zerocopy::transmute!(bytes);
            let file = descriptors.and_then(|mut all| all.pop()).and_then(MemoryFile::adopt);
            match (kind, file) {
                (EXPORT, Some(file)) => self.imported.insert(id, address, &file),
                (WITHDRAW, _) => self.imported.withdraw(id),
                (LARGE_RINGS, Some(file)) if self.role == Role::Client => {
                    let fits = Some(file.size()) == self.large_has_staging.map(LargeRings::bytes);
                    self.offered_large_rings = fits.then_some(file);
                }
                _ => {}
            }
        }
        true
    }

    pub(super) fn offer_large_rings(&self, file: &MemoryFile) -> bool {
        send_control(&self.socket, [LARGE_RINGS, 0, 0], Some(file))
    }

    /// Passes a segment to the peer unless it has it already, and says whether it has it now.
    pub(super) fn export(&mut self, segment: &Segment) -> bool {
        if self.exported.contains_key(&segment.id) {
            return true;
        }
        let message = [EXPORT, segment.id, segment.address()];
        let sent = self.exported.len() < MAX_EXPORTED
            && send_control(&self.socket, message, Some(&segment.file));
        if sent {
            self.exported.insert(segment.id, segment.address());
        }
        sent
    }

    /// Tells the peer to unmap what `allocator` has freed. `false` if that must be tried again.
    pub(super) fn withdraw_freed(&mut self, allocator: &Allocator) -> bool {
        let mut has_room = true;
        self.exported.retain(|&id, &mut address| {
            if allocator.has_segment(id, address) {
                return true;
            }
            has_room = has_room && send_control(&self.socket, [WITHDRAW, id, 0], None);
            !has_room
        });
        has_room
    }
}

fn send_control(socket: &LocalSocket, words: [u64; 3], file: Option<&MemoryFile>) -> bool {
    let bytes: [u8; 24] = zerocopy::transmute!(words);
    socket.send(&bytes, file.map(AsFd::as_fd).as_slice()).is_ok()
}
