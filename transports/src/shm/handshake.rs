//! The two messages that set a link up: the client's hello, and the server's answer.
//!
//! Each is seven 32-bit words in this host's byte order: magic, version, verdict, slots, payload
//! bytes, doorbell group, and flags. The sender's doorbell goes with it, in
//! an answer the rings too, and last its pidfd if it has one. A hang-up in place of an answer means
//! "try again".

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use arrayvec::ArrayVec;
use log::Level;
use spinwire_core::Error;
use spinwire_core::fifo::{DOORBELL_GROUPS, Geometry};
use spinwire_core::transport::LinkId;
use spinwire_linux::{Errno, LocalSocket, MAX_DESCRIPTORS, MemoryFile, Received, own_pidfd};

use super::pair::{Bell, Calling, Layout, Pair, Role};
use crate::common::{Settings, geometry, report, system};

const MAGIC: u32 = u32::from_be_bytes(*b"SWsm");
const VERSION: u8 = 1;
const WORDS: usize = 7;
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

#[derive(Clone, Copy)]
enum Verdict {
    Welcome,
    OtherUser,
    NoMemory,
    OtherVersion,
}

/// What this worker tells each of its peers.
pub(super) struct Identity {
    pub(super) geometry: Geometry,
    pub(super) may_sleep: bool,
    other_users: bool,
    bell_file: MemoryFile,
    pidfd: Option<OwnedFd>,
}

/// What a peer has said about itself.
pub(super) struct Hello {
    layout: Layout,
    calling: Calling,
    process: Process,
}

/// A peer's process, as far as it can be seen from here.
pub(super) struct Process {
    pub(super) pid: Option<u32>,
    pub(super) pidfd: Option<OwnedFd>,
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

impl Identity {
    pub(super) fn new(settings: &Settings, bell_file: MemoryFile) -> Result<Self, Error> {
        Ok(Self {
            geometry: geometry(settings.ring_slots, settings.ring_bytes)?,
            may_sleep: settings.may_sleep,
            other_users: settings.other_users,
            bell_file,
            pidfd: own_pidfd(),
        })
    }

    /// The client's first step.
    pub(super) fn say_hello(&self, socket: &LocalSocket, link: LinkId) -> Result<(), Error> {
        self.check_user(socket)?;
        self.introduce(socket, link, self.wish(link), None)
    }

    /// The server's first step. `None` if the hello has not come yet.
    pub(super) fn hear_hello(&self, socket: &LocalSocket) -> Result<Option<Hello>, Error> {
        let heard = self.hear(socket, Role::Server);
        match heard {
            Err(OTHER_USER) => refuse(socket, Verdict::OtherUser),
            Err(Error::Version { .. }) => refuse(socket, Verdict::OtherVersion),
            Err(Error::OutOfMemory { .. }) => refuse(socket, Verdict::NoMemory),
            _ => {}
        }
        Ok(heard?.map(|(hello, _)| hello))
    }

    /// The server's second step: makes the rings, as small as either side wishes.
    pub(super) fn answer(
        &self,
        socket: &LocalSocket,
        link: LinkId,
        hello: Hello,
    ) -> Result<(Pair, Process), Error> {
        let layout = self.agree(link, hello.layout)?;
        let (pair, file) = MemoryFile::create(c"spinwire-rings", layout.bytes())
            .map_err(system)
            .and_then(|file| Ok((Pair::map(&file, layout, Role::Server, hello.calling)?, file)))
            .inspect_err(|error| {
                if let Error::OutOfMemory { .. } = error {
                    report!(Level::Warn, "refused a shared-memory connection: {error}");
                    refuse(socket, Verdict::NoMemory);
                }
            })?;
        self.introduce(socket, link, layout, Some(&file))?;
        Ok((pair, hello.process))
    }

    /// The client's second step. `None` if the answer has not come yet.
    pub(super) fn hear_answer(
        &self,
        socket: &LocalSocket,
        link: LinkId,
    ) -> Result<Option<(Pair, Process)>, Error> {
        let Some((hello, rings)) = self.hear(socket, Role::Client)? else { return Ok(None) };
        if self.agree(link, hello.layout)? != hello.layout {
            return Err(Error::Protocol("its rings are larger than was asked"));
        }
        let pair = Pair::map(&rings.ok_or(MALFORMED)?, hello.layout, Role::Client, hello.calling)?;
        Ok(Some((pair, hello.process)))
    }

    /// Staging needs both sides to poll.
    fn wish(&self, link: LinkId) -> Layout {
        let roomy = self.geometry.payload_bytes() >= STAGING_FROM_RING_BYTES;
        let staging = roomy && !self.may_sleep && link.index() < STAGING_LINKS;
        Layout { geometry: self.geometry, staging }
    }

    fn agree(&self, link: LinkId, theirs: Layout) -> Result<Layout, Error> {
        let slots = self.geometry.slots().min(theirs.geometry.slots());
        let bytes = self.geometry.payload_bytes().min(theirs.geometry.payload_bytes());
        Ok(Layout {
            geometry: geometry(slots, bytes)?,
            staging: self.wish(link).staging && theirs.staging,
        })
    }

    /// The peer's process number, if its user is welcome.
    fn check_user(&self, socket: &LocalSocket) -> Result<Option<u32>, Error> {
        let peer = socket.credentials().map_err(system)?;
        if peer.same_user || self.other_users { Ok(peer.pid) } else { Err(OTHER_USER) }
    }

    fn introduce(
        &self,
        socket: &LocalSocket,
        link: LinkId,
        Layout { geometry, staging }: Layout,
        rings: Option<&MemoryFile>,
    ) -> Result<(), Error> {
        let (slots, bytes) = (geometry.slots() as u32, geometry.payload_bytes() as u32);
        let flags = u32::from(self.may_sleep) * MAY_SLEEP + u32::from(staging) * STAGING;
        let terms = [slots, bytes, group_of(link) as u32, flags];
        let descriptors: ArrayVec<BorrowedFd<'_>, MAX_DESCRIPTORS> = [
            Some(self.bell_file.as_fd()),
            rings.map(AsFd::as_fd),
            self.pidfd.as_ref().map(AsFd::as_fd),
        ]
        .into_iter()
        .flatten()
        .collect();
        socket.send(&encode(Verdict::Welcome, terms), &descriptors).map_err(connection_error)
    }

    fn hear(
        &self,
        socket: &LocalSocket,
        role: Role,
    ) -> Result<Option<(Hello, Option<MemoryFile>)>, Error> {
        let mut bytes = [0; 4 * WORDS];
        let (len, descriptors) = match socket.receive(&mut bytes) {
            Received::Message { len, descriptors } => (len, descriptors),
            Received::Nothing => return Ok(None),
            Received::End => return Err(Error::Full),
        };
        let [slots, payload_bytes, group, flags] = decode(bytes, len)?;
        let pid = self.check_user(socket)?;
        let geometry = geometry(slots as usize, payload_bytes as usize).or(Err(MALFORMED))?;

        let no_room = Error::System {
            action: "receive a peer's shared memory",
            code: Errno::MFILE.raw_os_error(),
        };
        let mut descriptors = descriptors.ok_or(no_room)?.into_iter();
        let mut sealed_file = || descriptors.next().and_then(MemoryFile::adopt).ok_or(MALFORMED);
        let bell = Bell::map(&sealed_file()?)?;
        let rings = matches!(role, Role::Client).then(sealed_file).transpose()?;
        let calling = Calling { bell, group: group as usize, may_sleep: flags & MAY_SLEEP != 0 };
        let process = Process { pid, pidfd: descriptors.next() };
        let layout = Layout { geometry, staging: flags & STAGING != 0 };
        Ok(Some((Hello { layout, calling, process }, rings)))
    }
}

fn refuse(socket: &LocalSocket, verdict: Verdict) {
    // If this fails the client sees a hang-up, and asks again.
    let _ = socket.send(&encode(verdict, [0; 4]), &[]);
}

fn encode(verdict: Verdict, [slots, bytes, group, flags]: [u32; 4]) -> [u8; 4 * WORDS] {
    zerocopy::transmute!([MAGIC, VERSION.into(), verdict as u32, slots, bytes, group, flags])
}

fn decode(bytes: [u8; 4 * WORDS], len: usize) -> Result<[u32; 4], Error> {
    let [magic, version, verdict, terms @ ..]: [u32; WORDS] = zerocopy::transmute!(bytes);
    let version = u8::try_from(version).unwrap_or(u8::MAX);
    match verdict {
        _ if magic != MAGIC => Err(MALFORMED),
        _ if version != VERSION => Err(Error::Version { oldest: version, newest: version }),
        _ if len != bytes.len() => Err(MALFORMED),
        _ if verdict == Verdict::Welcome as u32 => Ok(terms),
        _ if verdict == Verdict::OtherUser as u32 => Err(OTHER_USER),
        _ if verdict == Verdict::NoMemory as u32 => Err(Error::PeerFull),
        _ => Err(MALFORMED),
    }
}
