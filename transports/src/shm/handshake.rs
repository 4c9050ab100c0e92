//! The two messages that set a link up: the client's hello, and the server's reply.
//!
//! Each is a [`Message`] in this host's byte order. The sender's doorbell goes with it, in a reply
//! the rings too, and last its pidfd if it has one. A hang-up in place of a reply means "try again".
//! A side's process and user are those that it has now, not those that built the worker.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use arrayvec::ArrayVec;
use log::Level;
use spinwire_core::Error;
use spinwire_core::fifo::{DOORBELL_GROUPS, Geometry};
use spinwire_core::transport::LinkId;
use spinwire_linux::{
    Credentials, Errno, LocalSocket, MAX_DESCRIPTORS, MemoryFile, Received, RemoteMemory,
    guard_address, own_pidfd, wait_readable,
};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::pair::{Layout, MappedDoorbell, Notification, Pair, Role};
use crate::common::{Settings, geometry, report, system};

const MAGIC: u32 = u32::from_be_bytes(*b"SWsm");
/// Of these messages, and of the layout of the shared memory.
const VERSION: u8 = 2;
const MAY_SLEEP: u32 = 1;
const STAGING: u32 = 2;

/// Staging rings take over 2 MiB, so only this many links have them, and they count as the worker's
/// own memory. A worker whose rings were made smaller than the default has none.
const STAGING_LINKS: usize = 4;
const STAGING_FROM_RING_BYTES: usize = 128 * 1024;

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
    payload_bytes: u32,
    doorbell_group: u32,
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
    other_users: bool,
    doorbell_file: MemoryFile,
}

/// What a peer has said about itself.
pub(super) struct Hello {
    layout: Layout,
    notification: Notification,
    process: Process,
}

/// A peer's process, as far as it can be seen from here.
pub(super) struct Process {
    pub(super) memory: Option<RemoteMemory>,
    pub(super) pidfd: Option<OwnedFd>,
    pub(super) same_user: bool,
}

/// Which group of this worker's doorbell a link rings.
pub(super) fn group_of(link: LinkId) -> usize {
    link.index() % DOORBELL_GROUPS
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
    pub(super) fn new(settings: &Settings, doorbell_file: MemoryFile) -> Result<Self, Error> {
        Ok(Self {
            geometry: geometry(settings.ring_slots, settings.ring_bytes)?,
            may_sleep: settings.may_sleep,
            other_users: settings.other_users,
            doorbell_file,
        })
    }

    /// The client's first step.
    pub(super) fn send_hello(&self, socket: &LocalSocket, link: LinkId) -> Result<(), Error> {
        // Root may have become our user since it began to listen. Its reply will tell.
        let listener = socket.credentials().map_err(system)?;
        if !listener.is_root {
            self.check_user(listener)?;
        }
        socket.expect_sender().map_err(system)?;
        self.send(socket, link, self.preferred_layout(link), None)
    }

    /// The server's first step. `None` if the hello has not come yet. With `has_fallback`, the
    /// client could also reach this listener through the network.
    pub(super) fn receive_hello(
        &self,
        socket: &LocalSocket,
        has_fallback: bool,
    ) -> Result<Option<Hello>, Error> {
        let hello = self.receive(socket, socket.credentials().map_err(system)?, Role::Server);
        match hello {
            Err(OTHER_USER) => refuse(socket, VERSION, Status::OtherUser),
            // Version 1 gives up at a version error, but tries its next transport after a reply of
            // its own version that it cannot read.
            Err(Error::Version { newest: 1, .. }) if has_fallback => {
                refuse(socket, 1, Status::OtherVersion);
            }
            Err(Error::Version { .. }) => refuse(socket, VERSION, Status::OtherVersion),
            Err(Error::OutOfMemory { .. }) => refuse(socket, VERSION, Status::NoMemory),
            _ => {}
        }
        Ok(hello?.map(|(hello, _)| hello))
    }

    /// The server's second step: makes the rings, as small as either side wishes.
    pub(super) fn send_reply(
        &self,
        socket: &LocalSocket,
        link: LinkId,
        hello: Hello,
    ) -> Result<(Pair, Process), Error> {
        let layout = self.agree(link, hello.layout)?;
        let map = |file| Ok((Pair::map(&file, layout, Role::Server, hello.notification)?, file));
        let (pair, file) = MemoryFile::create(c"spinwire-rings", layout.bytes())
            .map_err(system)
            .and_then(map)
            .inspect_err(|error| {
                if let Error::OutOfMemory { .. } = error {
                    report!(Level::Warn, "refused a shared-memory connection: {error}");
                    refuse(socket, VERSION, Status::NoMemory);
                }
            })?;
        self.send(socket, link, layout, Some(&file))?;
        Ok((pair, hello.process))
    }

    /// The client's second step. `None` if the reply has not come yet.
    pub(super) fn receive_reply(
        &self,
        socket: &LocalSocket,
        link: LinkId,
    ) -> Result<Option<(Pair, Process)>, Error> {
        if !wait_readable(socket, Some(std::time::Duration::ZERO)) {
            return Ok(None);
        }
        let sender = socket.take_sender().map_err(system)?;
        let (reply, rings) = self.receive(socket, sender, Role::Client)?.ok_or(Error::Full)?;
        if self.agree(link, reply.layout)? != reply.layout {
            return Err(Error::Protocol("its rings are larger than was asked"));
        }
        let rings = rings.ok_or(MALFORMED)?;
        Ok(Some((
            Pair::map(&rings, reply.layout, Role::Client, reply.notification)?,
            reply.process,
        )))
    }

    /// Staging needs both sides to poll.
    fn preferred_layout(&self, link: LinkId) -> Layout {
        let roomy = self.geometry.payload_bytes() >= STAGING_FROM_RING_BYTES;
        let staging = roomy && !self.may_sleep && link.index() < STAGING_LINKS;
        Layout { geometry: self.geometry, staging }
    }

    fn agree(&self, link: LinkId, theirs: Layout) -> Result<Layout, Error> {
        let slots = self.geometry.slots().min(theirs.geometry.slots());
        let bytes = self.geometry.payload_bytes().min(theirs.geometry.payload_bytes());
        Ok(Layout {
            geometry: geometry(slots, bytes)?,
            staging: self.preferred_layout(link).staging && theirs.staging,
        })
    }

    fn check_user(&self, peer: Credentials) -> Result<(), Error> {
        if peer.same_user || self.other_users { Ok(()) } else { Err(OTHER_USER) }
    }

    fn send(
        &self,
        socket: &LocalSocket,
        link: LinkId,
        Layout { geometry, staging }: Layout,
        rings: Option<&MemoryFile>,
    ) -> Result<(), Error> {
        let message = Message {
            slots: geometry.slots() as u32,
            payload_bytes: geometry.payload_bytes() as u32,
            doorbell_group: group_of(link) as u32,
            flags: u32::from(self.may_sleep) * MAY_SLEEP + u32::from(staging) * STAGING,
            guard: guard_address().unwrap_or(0),
            ..Message::new(VERSION, Status::Accepted)
        };
        let pidfd = own_pidfd();
        let descriptors: ArrayVec<BorrowedFd<'_>, MAX_DESCRIPTORS> = [
            Some(self.doorbell_file.as_fd()),
            rings.map(AsFd::as_fd),
            pidfd.as_ref().map(AsFd::as_fd),
        ]
        .into_iter()
        .flatten()
        .collect();
        socket.send_identified(message.as_bytes(), &descriptors).map_err(connection_error)
    }

    fn receive(
        &self,
        socket: &LocalSocket,
        sender: Credentials,
        role: Role,
    ) -> Result<Option<(Hello, Option<MemoryFile>)>, Error> {
        let mut message = Message::new_zeroed();
        let (len, descriptors) = match socket.receive(message.as_mut_bytes()) {
            Received::Message { len, descriptors } => (len, descriptors),
            Received::Nothing => return Ok(None),
            Received::End => return Err(Error::Full),
        };
        message.check(len)?;
        self.check_user(sender)?;
        let Message { slots, payload_bytes, doorbell_group, flags, guard, .. } = message;
        let geometry = geometry(slots as usize, payload_bytes as usize).or(Err(MALFORMED))?;

        let no_room = Error::System {
            action: "receive a peer's shared memory",
            code: Errno::MFILE.raw_os_error(),
        };
        let mut descriptors = descriptors.ok_or(no_room)?.into_iter();
        let mut sealed_file = || descriptors.next().and_then(MemoryFile::adopt).ok_or(MALFORMED);
        let doorbell = MappedDoorbell::map(&sealed_file()?)?;
        let rings = matches!(role, Role::Client).then(sealed_file).transpose()?;
        let (group, may_sleep) = (doorbell_group as usize, flags & MAY_SLEEP != 0);
        let memory = sender.pid.filter(|_| guard != 0).map(|pid| RemoteMemory { pid, guard });
        let hello = Hello {
            layout: Layout { geometry, staging: flags & STAGING != 0 },
            notification: Notification { doorbell, group, may_sleep },
            process: Process { memory, pidfd: descriptors.next(), same_user: sender.same_user },
        };
        Ok(Some((hello, rings)))
    }
}

fn refuse(socket: &LocalSocket, version: u8, status: Status) {
    // If this fails the client sees a hang-up, and asks again.
    let _ = socket.send(Message::new(version, status).as_bytes(), &[]);
}
