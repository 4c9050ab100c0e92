//! The two messages that set a link up: the client's hello, and the server's reply.
//!
//! Each is a [`Message`] in this host's byte order. The sender's doorbell goes with it, in a reply
//! the rings and any large rings too, and last its pidfd if it has one. A hang-up in place of a reply
//! means "try again".
//! A side's process and user are those that it has now, not those that built the worker.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use arrayvec::ArrayVec;
use spinwire_core::Error;
use spinwire_core::fifo::Geometry;
use spinwire_core::transport::LinkId;
use spinwire_linux::{
    Credentials, Errno, LocalSocket, MAX_DESCRIPTORS, MemoryFile, Received, RemoteMemory,
    guard_address, own_pidfd, wait_readable,
};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::large::LargeRings;
use super::pair::{MappedDoorbell, Notification, Pair};
use crate::common::{MAX_BODY_BYTES, Settings, geometry, system};

const MAGIC: u32 = u32::from_be_bytes(*b"SWsm");
/// Of these messages, and of the layout of the shared memory.
const VERSION: u8 = 2;
const MAY_SLEEP: u32 = 1;
/// The sender has a budget for large rings.
const HAS_LARGE_RING_BUDGET: u32 = 2;
/// In a hello, the client has room for large rings now. In a reply, they come with it.
const LARGE_RINGS: u32 = 4;

pub(super) const OTHER_USER: Error = Error::Unavailable(
    "the peer runs as another user (set `other_users` on both sides to share memory with it)",
);
const MALFORMED: Error = Error::Protocol("its shared-memory handshake is malformed");

/// The first three words are the same in every version.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Message {
    magic: u32,
    version: u32,
    status: u32,
    slots: u32,
    ring_bytes: u32,
    /// The sender's number for the link, by which its doorbell is rung.
    link: u32,
    flags: u32,
    unused: u32,
    /// The sender's [`guard_address`], or zero.
    guard: u64,
}

#[derive(Clone, Copy)]
enum Status {
    Accepted,
    OtherUser,
    NoMemory,
    OtherVersion,
}

impl Message {
    fn new(version: u8, status: Status) -> Self {
        Self { magic: MAGIC, version: version.into(), status: status as u32, ..Self::new_zeroed() }
    }

    /// Checks one of which `len` bytes have come.
    fn check(&self, len: usize) -> Result<(), Error> {
        let version = u8::try_from(self.version).unwrap_or(u8::MAX);
        match self.status {
            _ if self.magic != MAGIC => Err(MALFORMED),
            _ if version != VERSION => Err(Error::Version { oldest: version, newest: version }),
            _ if len != size_of::<Self>() => Err(MALFORMED),
            status if status == Status::Accepted as u32 => Ok(()),
            status if status == Status::OtherUser as u32 => Err(OTHER_USER),
            status if status == Status::NoMemory as u32 => Err(Error::PeerFull),
            _ => Err(MALFORMED),
        }
    }
}

/// This worker's side of every handshake.
pub(super) struct Handshake {
    pub(super) geometry: Geometry,
    pub(super) may_sleep: bool,
    /// The settings that `geometry` comes from.
    slots: u32,
    ring_bytes: u32,
    has_large_ring_budget: bool,
    other_users: bool,
    doorbell_file: MemoryFile,
}

/// What a peer has said about itself, and what follows for the link.
pub(super) struct Hello {
    /// The smaller of the two sides' rings.
    pub(super) geometry: Geometry,
    /// Whether the link's large rings would include those for staging, if it can have any.
    pub(super) large_has_staging: Option<bool>,
    pub(super) has_large_rings: bool,
    pub(super) notification: Notification,
    pub(super) process: Process,
}

/// The server's hello, and the link's memory.
pub(super) struct Reply {
    pub(super) peer: Hello,
    pub(super) rings: MemoryFile,
    pub(super) large_rings: Option<MemoryFile>,
}

/// A peer's process, as far as it can be seen from here.
pub(super) struct Process {
    pub(super) memory: Option<RemoteMemory>,
    pub(super) pidfd: Option<OwnedFd>,
    pub(super) same_user: bool,
}

/// A shortage that passes, such as a full backlog or too many descriptors in flight, is `Full`.
pub(super) fn connection_error(error: spinwire_linux::Error) -> Error {
    match error.errno() {
        Errno::AGAIN | Errno::TOOMANYREFS | Errno::PIPE | Errno::CONNRESET => Error::Full,
        Errno::CONNREFUSED | Errno::NOENT => Error::Unreachable,
        Errno::PROTOTYPE => Error::Protocol("the socket is not a Spinwire listener"),
        _ => system(error),
    }
}

impl Handshake {
    pub(super) fn new(
        settings: &Settings,
        has_large_ring_budget: bool,
        doorbell_file: MemoryFile,
    ) -> Result<Self, Error> {
        Ok(Self {
            geometry: geometry(settings.ring_slots, settings.ring_bytes)?,
            may_sleep: settings.may_sleep,
            slots: settings.ring_slots as u32,
            ring_bytes: settings.ring_bytes as u32,
            has_large_ring_budget,
            other_users: settings.other_users,
            doorbell_file,
        })
    }

    /// The client's first step.
    pub(super) fn send_hello(
        &self,
        socket: &LocalSocket,
        link: LinkId,
        with_large_rings: bool,
    ) -> Result<(), Error> {
        // A listener that root bound may run as our user by now, so its reply is checked instead.
        let listener = socket.credentials().map_err(system)?;
        if !listener.is_root {
            self.check_user(listener)?;
        }
        socket.expect_sender().map_err(system)?;
        self.send(socket, link, with_large_rings, [None, None])
    }

    /// The server's first step. `None` if the hello has not come yet. With `has_fallback`, the
    /// client could also reach this listener through the network.
    pub(super) fn receive_hello(
        &self,
        socket: &LocalSocket,
        has_fallback: bool,
    ) -> Result<Option<Hello>, Error> {
        let hello = self.receive(socket, socket.credentials().map_err(system)?, false);
        match hello {
            Err(OTHER_USER) => refuse(socket, VERSION, Status::OtherUser),
            // Version 1 gives up at a version error, but tries its next transport after a reply of
            // its own version that it cannot read.
            Err(Error::Version { newest: 1, .. }) if has_fallback => {
                refuse(socket, 1, Status::OtherVersion);
            }
            Err(Error::Version { .. }) => refuse(socket, VERSION, Status::OtherVersion),
            Err(Error::OutOfMemory { .. }) => refuse_for_memory(socket),
            _ => {}
        }
        Ok(hello?.map(|(hello, _)| hello))
    }

    /// The server's second step.
    pub(super) fn send_reply(
        &self,
        socket: &LocalSocket,
        link: LinkId,
        rings: &MemoryFile,
        large_rings: Option<&MemoryFile>,
    ) -> Result<(), Error> {
        self.send(socket, link, large_rings.is_some(), [Some(rings), large_rings])
    }

    /// The client's second step. `None` if the reply has not come yet.
    pub(super) fn receive_reply(&self, socket: &LocalSocket) -> Result<Option<Reply>, Error> {
        if !wait_readable(socket, Some(std::time::Duration::ZERO)) {
            return Ok(None);
        }
        let sender = socket.take_sender().map_err(system)?;
        let (peer, [rings, large_rings]) =
            self.receive(socket, sender, true)?.ok_or(Error::Full)?;
        let (rings, large_bytes) =
            (rings.ok_or(MALFORMED)?, peer.large_has_staging.map(LargeRings::bytes));
        if rings.size() != Pair::bytes(peer.geometry)
            || large_rings.as_ref().is_some_and(|file| Some(file.size()) != large_bytes)
        {
            return Err(Error::Protocol("its rings have the wrong size"));
        }
        Ok(Some(Reply { peer, rings, large_rings }))
    }

    fn check_user(&self, peer: Credentials) -> Result<(), Error> {
        if peer.same_user || self.other_users { Ok(()) } else { Err(OTHER_USER) }
    }

    fn send(
        &self,
        socket: &LocalSocket,
        link: LinkId,
        with_large_rings: bool,
        memory: [Option<&MemoryFile>; 2],
    ) -> Result<(), Error> {
        let message = Message {
            slots: self.slots,
            ring_bytes: self.ring_bytes,
            link: link.0,
            flags: u32::from(self.may_sleep) * MAY_SLEEP
                + u32::from(self.has_large_ring_budget) * HAS_LARGE_RING_BUDGET
                + u32::from(with_large_rings) * LARGE_RINGS,
            guard: guard_address().unwrap_or(0),
            ..Message::new(VERSION, Status::Accepted)
        };
        let pidfd = own_pidfd();
        let files = [&self.doorbell_file].into_iter().chain(memory.into_iter().flatten());
        let descriptors: ArrayVec<BorrowedFd<'_>, MAX_DESCRIPTORS> =
            files.map(AsFd::as_fd).chain(pidfd.as_ref().map(AsFd::as_fd)).collect();
        socket.send_identified(message.as_bytes(), &descriptors).map_err(connection_error)
    }

    /// The peer's message, and in a reply the rings and the large rings.
    fn receive(
        &self,
        socket: &LocalSocket,
        sender: Credentials,
        is_reply: bool,
    ) -> Result<Option<(Hello, Memory)>, Error> {
        let mut message = Message::new_zeroed();
        let (len, descriptors) = match socket.receive(message.as_mut_bytes()) {
            Received::Message { len, descriptors } => (len, descriptors),
            Received::Nothing => return Ok(None),
            Received::End => return Err(Error::Full),
        };
        message.check(len)?;
        self.check_user(sender)?;
        let Message { slots, ring_bytes, link, flags, guard, .. } = message;
        let (slots, ring_bytes) = (slots.min(self.slots), ring_bytes.min(self.ring_bytes));
        let geometry = geometry(slots as usize, ring_bytes as usize).or(Err(MALFORMED))?;
        let [may_sleep, has_large_ring_budget, has_large_rings] =
            [MAY_SLEEP, HAS_LARGE_RING_BUDGET, LARGE_RINGS].map(|flag| flags & flag != 0);
        let has_large_ring_budget = has_large_ring_budget
            && self.has_large_ring_budget
            && geometry.max_body() == MAX_BODY_BYTES;

        let no_room = Error::System {
            action: "receive a peer's shared memory",
            code: Errno::MFILE.raw_os_error(),
        };
        let mut descriptors = descriptors.ok_or(no_room)?.into_iter();
        let mut sealed_file = || descriptors.next().and_then(MemoryFile::adopt).ok_or(MALFORMED);
        let doorbell = MappedDoorbell::map(&sealed_file()?)?;
        let rings = is_reply.then(&mut sealed_file).transpose()?;
        let large_rings = (is_reply && has_large_rings).then(sealed_file).transpose()?;
        let memory = sender.pid.filter(|_| guard != 0).map(|pid| RemoteMemory { pid, guard });
        let hello = Hello {
            geometry,
            large_has_staging: has_large_ring_budget.then_some(!may_sleep && !self.may_sleep),
            has_large_rings,
            notification: Notification { doorbell, link, may_sleep },
            process: Process { memory, pidfd: descriptors.next(), same_user: sender.same_user },
        };
        Ok(Some((hello, [rings, large_rings])))
    }
}

type Memory = [Option<MemoryFile>; 2];

pub(super) fn refuse_for_memory(socket: &LocalSocket) {
    refuse(socket, VERSION, Status::NoMemory);
}

fn refuse(socket: &LocalSocket, version: u8, status: Status) {
    // If this fails the client sees a hang-up, and asks again.
    let _ = socket.send(Message::new(version, status).as_bytes(), &[]);
}
