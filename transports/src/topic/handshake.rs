//! What a publisher and a subscriber on one host say over their socket.
//!
//! A message is five 64-bit words in this host's byte order: the magic number with the version, the
//! kind, and three arguments. A hello adds the private data. A hang-up in place of a welcome means
//! "try again".

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use arrayvec::ArrayVec;
use spinwire_core::broadcast::repair::{Refusal, Request};
use spinwire_core::broadcast::{Mode, Place};
use spinwire_core::{Error, PrivateData};
use spinwire_linux::{Errno, LocalSocket, MAX_DESCRIPTORS, MemoryFile, Received};

use super::watch::Watching;
use crate::common::system;

const MAGIC: u64 = u64::from_be_bytes(*b"SWtopic\x01");
const WORDS_BYTES: usize = 40;
const MAX_BYTES: usize = WORDS_BYTES + PrivateData::MAX_BYTES;

const HELLO: u64 = 0;
const REFUSAL: u64 = 1;
const WELCOME: u64 = 2;
const SUCCESSOR: u64 = 3;
const WAKE: u64 = 4;

const MALFORMED: Error = Error::Protocol("a topic's handshake is malformed");
const NO_DESCRIPTORS: Error =
    Error::System { action: "receive a topic's memory", code: Errno::MFILE.raw_os_error() };

/// A message whose memory files are each an `F`, and whose process descriptor is a `P`.
pub(super) enum Control<F, P> {
    Hello {
        request: Request,
        may_sleep: bool,
        cursor: F,
        process: Option<P>,
    },
    Refusal(Refusal),
    Welcome {
        stream: u64,
        start: Place,
        ring: F,
        sleepers: F,
        process: Option<P>,
    },
    /// The ring in which the stream goes on once the last one has moved.
    Successor(F),
    Wake,
}

pub(super) type Outgoing<'a> = Control<&'a MemoryFile, BorrowedFd<'a>>;
pub(super) type Incoming = Control<MemoryFile, OwnedFd>;

/// One end of the socket. Dropping it hangs up, even if a forked child has a copy.
pub(super) struct Connection(pub Watching<LocalSocket>);

impl Connection {
    pub fn send(&self, message: Outgoing<'_>) -> Result<(), Error> {
        let mut descriptors = ArrayVec::<_, MAX_DESCRIPTORS>::new();
        let mut private_data = PrivateData::EMPTY;
        let [kind, first, second, third] = match message {
            Control::Hello { request, may_sleep, cursor, process } => {
                descriptors.extend([cursor.as_fd()].into_iter().chain(process));
                private_data = request.private_data;
                let flags = request.mode as u64 | u64::from(may_sleep) << 8;
                [HELLO, flags, request.stream, request.sequence]
            }
            Control::Refusal(refusal) => [REFUSAL, refusal as u64, 0, 0],
            Control::Welcome { stream, start, ring, sleepers, process } => {
                descriptors.extend([ring.as_fd(), sleepers.as_fd()].into_iter().chain(process));
                [WELCOME, stream, start.position, start.sequence]
            }
            Control::Successor(ring) => {
                descriptors.push(ring.as_fd());
                [SUCCESSOR, 0, 0, 0]
            }
            Control::Wake => [WAKE, 0, 0, 0],
        };
        let words: [u8; WORDS_BYTES] = zerocopy::transmute!([MAGIC, kind, first, second, third]);
        let bytes: ArrayVec<u8, MAX_BYTES> = words.iter().chain(&*private_data).copied().collect();
        let send = if kind == WELCOME { LocalSocket::send_identified } else { LocalSocket::send };
        send(&self.0, &bytes, &descriptors).map_err(system)
    }

    /// The next message, if one waits. A hang-up is [`Error::PeerLost`].
    pub fn receive(&self) -> Result<Option<Incoming>, Error> {
        let mut bytes = [0; MAX_BYTES];
        let (len, descriptors) = match self.0.receive(&mut bytes) {
            Received::Message { len, descriptors } => (len, descriptors.ok_or(NO_DESCRIPTORS)?),
            Received::Nothing => return Ok(None),
            Received::End => return Err(Error::PeerLost),
        };
        let mut descriptors = descriptors.into_iter();
        let mut file = || descriptors.next().and_then(MemoryFile::adopt).ok_or(MALFORMED);
        let words = bytes[..len].first_chunk::<WORDS_BYTES>().copied().unwrap_or([0; _]);
        let [magic, kind, first, second, third]: [u64; 5] = zerocopy::transmute!(words);
        if magic >> 8 != MAGIC >> 8 {
            return Err(Error::Protocol("the socket is not a topic's"));
        } else if magic != MAGIC {
            return Err(Refusal::Version.error());
        }
        Ok(Some(match kind {
            HELLO => {
                let mode = *Mode::BY_CODE.get(first as usize & 0xff).ok_or(MALFORMED)?;
                let private_data = PrivateData::new(&bytes[WORDS_BYTES..len])?;
                let request = Request { mode, stream: second, sequence: third, private_data };
                let (may_sleep, cursor) = (first >> 8 & 1 != 0, file()?);
                Control::Hello { request, may_sleep, cursor, process: descriptors.next() }
            }
            REFUSAL => Control::Refusal(*Refusal::BY_CODE.get(first as usize).ok_or(MALFORMED)?),
            WELCOME => {
                let (start, ring, sleepers) =
                    (Place { position: second, sequence: third }, file()?, file()?);
                Control::Welcome {
                    stream: first,
                    start,
                    ring,
                    sleepers,
                    process: descriptors.next(),
                }
            }
            SUCCESSOR => Control::Successor(file()?),
            WAKE => Control::Wake,
            _ => return Err(MALFORMED),
        }))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if !self.0.is_forked() {
            self.0.finish();
        }
    }
}
