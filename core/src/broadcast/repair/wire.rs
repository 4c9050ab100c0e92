//! The layout of a topic's datagrams: little-endian 64-bit words, and then bytes.
//!
//! The first word holds the magic byte, the version, the kind, its flags, and the subscriber's slot.
//! The next two are the stream and the session.

use core::net::{IpAddr, Ipv6Addr, SocketAddr};
use core::ops::Range;

use arrayvec::ArrayVec;

use crate::broadcast::{Mode, Place, ring::LINE_BYTES};
use crate::types::{Error, PrivateData};

const MAGIC: u8 = 0xb7;
const VERSION: u8 = 1;
/// The bytes before the lines in a datagram of data.
pub(super) const DATA_HEAD_BYTES: usize = 32;
pub(super) const MAX_HOLES: usize = 12;
/// No datagram without data is longer, and every path must carry this.
pub const MIN_DATAGRAM_BYTES: usize = 256;
/// No stream gets this far, so sums of positions and lengths cannot overflow.
const MAX_POSITION: u64 = 1 << 62;

/// Whom a datagram concerns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Route {
    /// The publisher's random number. In a hello, that of the stream to resume, or zero.
    pub stream: u64,
    /// The subscriber's random number, or zero for the whole group.
    pub session: u64,
    /// The subscriber's place in the publisher's table.
    pub slot: u32,
}

/// What a subscriber asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Request {
    /// What happens when it falls behind.
    pub mode: Mode,
    /// The number of the first message that it wants.
    pub sequence: u64,
    /// The stream to which that number belongs, or zero for any.
    pub stream: u64,
    /// For the publisher's program.
    pub private_data: PrivateData,
}

impl Request {
    /// The first message that it wants of `stream`. All of another stream is new to it.
    pub fn sequence_in(&self, stream: u64) -> u64 {
        if self.stream == 0 || self.stream == stream { self.sequence } else { 0 }
    }
}

/// What a publisher grants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Welcome {
    /// The bytes of its ring.
    pub capacity: u64,
    /// Where the subscriber starts.
    pub start: Place,
    /// The multicast group to join.
    pub group: Option<SocketAddr>,
}

/// Why a publisher does not serve a subscriber, or no longer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The stream has ended.
    Gone,
    /// The subscriber was evicted, or was silent for too long.
    Evicted,
    /// The publisher's program said no.
    Rejected,
    /// The topic has as many subscribers as it allows.
    Full,
    /// The topic allows no reliable subscriber.
    Reliable,
    /// The subscriber runs as another user.
    OtherUser,
    /// The subscriber speaks another version.
    Version,
}

impl Refusal {
    /// Each refusal, at the index that stands for it between processes.
    pub const BY_CODE: [Self; 7] = [
        Self::Gone,
        Self::Evicted,
        Self::Rejected,
        Self::Full,
        Self::Reliable,
        Self::OtherUser,
        Self::Version,
    ];

    /// What the subscriber's program is told.
    pub const fn error(self) -> Error {
        match self {
            Self::Gone => Error::PeerLost,
            Self::Evicted => Error::Evicted,
            Self::Rejected => Error::Rejected,
            Self::Full => Error::PeerFull,
            Self::Reliable => Error::Unavailable("the publisher allows no reliable subscribers"),
            Self::OtherUser => Error::Unavailable(
                "the publisher runs as another user (set `other_users` on both sides)",
            ),
            Self::Version => {
                Error::Unavailable("the publisher speaks another version (upgrade one side)")
            }
        }
    }
}

/// How far the publisher has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Heartbeat {
    /// Everything before this position was sent once.
    pub sent: u64,
    /// Nothing before this record can be repaired.
    pub tail: u64,
    pub newest: u64,
    pub next_sequence: u64,
    /// Where the stream ends, once it is closed.
    pub end: Option<u64>,
}

/// How far a subscriber has come, and what it lacks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Status {
    /// Everything before this position has arrived.
    pub received: u64,
    /// Everything before this position has left its window.
    pub released: u64,
    /// The number of the next message for its program.
    pub sequence: u64,
    pub missed: u64,
    pub hears_group: bool,
    /// Whether the holes were reported before.
    pub is_repeated: bool,
    pub holes: ArrayVec<Range<u64>, MAX_HOLES>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Body<'a> {
    /// The cookie is zero at first, and then the publisher's.
    Hello {
        cookie: u64,
        request: Request,
    },
    /// Makes a subscriber prove that it receives at its address, before a stream is sent there.
    Challenge {
        cookie: u64,
    },
    Welcome(Welcome),
    Refusal(Refusal),
    Data {
        position: u64,
        lines: &'a [u8],
    },
    Heartbeat(Heartbeat),
    Status(Status),
    Leave,
    /// A hello of another version.
    OtherVersion,
}

/// Encodes a datagram, and hands `send` its two parts.
pub(super) fn encode(route: Route, body: &Body<'_>, send: impl FnOnce(&[u8], &[u8])) {
    let mut words = ArrayVec::<u64, { MIN_DATAGRAM_BYTES / 8 }>::new();
    words.extend([0, route.stream, route.session]);
    let mut bytes: &[u8] = &[];
    let (kind, flags) = match body {
        Body::Hello { cookie, request } => {
            words.extend([*cookie, request.sequence]);
            bytes = &request.private_data;
            (0, request.mode as u8)
        }
        Body::Refusal(refusal) => (1, *refusal as u8),
        Body::Challenge { cookie } => {
            words.push(*cookie);
            (2, 0)
        }
        Body::Welcome(Welcome { capacity, start, group }) => {
            words.extend([*capacity, start.position, start.sequence]);
            words.extend(group.iter().flat_map(|group| {
                let bits = match group.ip() {
                    IpAddr::V4(ip) => ip.to_ipv6_mapped().to_bits(),
                    IpAddr::V6(ip) => ip.to_bits(),
                };
                [(bits >> 64) as u64, bits as u64, group.port().into()]
            }));
            (3, group.is_some().into())
        }
        Body::Data { position, lines } => {
            words.push(*position);
            bytes = lines;
            (4, 0)
        }
        Body::Heartbeat(it) => {
            words.extend([it.sent, it.tail, it.newest, it.next_sequence]);
            words.extend(it.end);
            (5, it.end.is_some().into())
        }
        Body::Status(it) => {
            words.extend([it.received, it.released, it.sequence, it.missed]);
            words.extend(it.holes.iter().flat_map(|hole| [hole.start, hole.end]));
            (6, u8::from(it.hears_group) | u8::from(it.is_repeated) << 1)
        }
        Body::Leave | Body::OtherVersion => (7, 0),
    };
    words[0] =
        u64::from(route.slot) << 32 | u64::from(u32::from_le_bytes([MAGIC, VERSION, kind, flags]));
    words.iter_mut().for_each(|word| *word = word.to_le());
    send(zerocopy::IntoBytes::as_bytes(&words[..]), bytes);
}

/// What is still to be read of a datagram.
struct Words<'a>(&'a [u8]);

impl Words<'_> {
    fn next(&mut self) -> Option<u64> {
        let (word, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(u64::from_le_bytes(*word))
    }

    fn position(&mut self) -> Option<u64> {
        self.next().filter(|&position| position < MAX_POSITION && position % LINE_BYTES == 0)
    }
}

/// The route of a datagram, of which the start is enough.
pub(super) fn decode_route(datagram: &[u8]) -> Option<Route> {
    let mut words = Words(datagram);
    let first = words.next().filter(|&word| word as u8 == MAGIC)?;
    Some(Route { slot: (first >> 32) as u32, stream: words.next()?, session: words.next()? })
}

/// `None` for anything that no publisher or subscriber sends.
pub(super) fn decode(datagram: &[u8]) -> Option<(Route, Body<'_>)> {
    let route = decode_route(datagram)?;
    let (&[_, version, kind, flags], _) = datagram.split_first_chunk()?;
    let mut words = Words(&datagram[24..]);
    let body = match kind {
        // These two keep their numbers and their routes in every version.
        0 if version != VERSION => Body::OtherVersion,
        1 if version != VERSION => Body::Refusal(Refusal::Version),
        _ if version != VERSION => return None,
        0 => {
            let (cookie, sequence) = (words.next()?, words.next()?);
            let mode = *Mode::BY_CODE.get(usize::from(flags))?;
            let private_data = PrivateData::new(words.0).ok()?;
            let request = Request { mode, sequence, stream: route.stream, private_data };
            Body::Hello { cookie, request }
        }
        1 => Body::Refusal(*Refusal::BY_CODE.get(usize::from(flags))?),
        2 => Body::Challenge { cookie: words.next()? },
        3 => {
            let (capacity, position) = (words.next()?, words.position()?);
            let sequence = words.next().filter(|number| (1..MAX_POSITION).contains(number))?;
            let group = if flags == 0 { None } else { Some(decode_group(&mut words)?) };
            Body::Welcome(Welcome { capacity, start: Place { position, sequence }, group })
        }
        4 => {
            let position = words.position()?;
            let is_whole = words.0.len().is_multiple_of(LINE_BYTES as usize);
            Body::Data { position, lines: is_whole.then_some(words.0)? }
        }
        5 => Body::Heartbeat(Heartbeat {
            sent: words.position()?,
            tail: words.position()?,
            newest: words.position()?,
            next_sequence: words.next()?,
            end: if flags == 0 { None } else { Some(words.position()?) },
        }),
        6 => {
            let (received, released) = (words.position()?, words.position()?);
            let (sequence, missed) = (words.next()?, words.next()?);
            let mut holes = ArrayVec::new();
            while !words.0.is_empty() {
                holes.try_push(words.position()?..words.position()?).ok()?;
            }
            let (hears_group, is_repeated) = (flags & 1 != 0, flags & 2 != 0);
            Body::Status(Status {
                received,
                released,
                sequence,
                missed,
                hears_group,
                is_repeated,
                holes,
            })
        }
        7 => Body::Leave,
        _ => return None,
    };
    Some((route, body))
}

fn decode_group(words: &mut Words<'_>) -> Option<SocketAddr> {
    let bits = u128::from(words.next()?) << 64 | u128::from(words.next()?);
    let ip = Some(Ipv6Addr::from_bits(bits).to_canonical()).filter(IpAddr::is_multicast)?;
    Some(SocketAddr::new(ip, words.next()?.try_into().ok()?))
}
