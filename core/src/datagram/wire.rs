//! The layout of datagrams, and of the frames inside a packet. Numbers are little-endian.

use zerocopy::{
    FromBytes, Immutable, IntoBytes,
    little_endian::{U16, U32, U64},
};

use crate::transport::{Header, LinkId};

/// The bytes before a datagram's payload.
pub const HEAD_BYTES: usize = 40;
/// The shortest datagram that a path must carry.
pub const MIN_DATAGRAM_BYTES: usize = 256;
/// Every link takes a body this long: 1 KiB of data, and room for what protocols put before it.
pub const MIN_BODY: usize = 1024 + 128;
pub(super) const MAX_DATAGRAM_BYTES: usize = 65_000;
/// A frame's header, then the length of its body as a 64-bit word.
pub(super) const FRAME_BYTES: usize = Header::BYTES + 8;
/// The most packets between the oldest unacknowledged one and the newest: a bit each in [`Ack`].
pub(super) const WINDOW: u32 = u64::BITS;
/// Just below the wrap, so that every connection crosses it early. Connection ids, not sequence
/// numbers, keep connections apart.
pub(super) const FIRST_SEQUENCE: u32 = u32::MAX - 20;
pub(super) const FIRST_STAMP: u16 = u16::MAX - 20;
/// The first byte of every datagram. Another layout would get another value.
const MAGIC: u8 = 0xd1;

/// Names one side of one connection: its link in the low bits, and chance in the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct ConnectionId(u64);

impl ConnectionId {
    /// The id of a side that has not answered yet.
    pub const UNKNOWN: Self = Self(0);
    pub const MAX_LINKS: usize = 1 << 24;

    pub fn new(link: LinkId, random: u64) -> Self {
        Self((random | 1) << Self::MAX_LINKS.ilog2() | u64::from(link.0))
    }

    pub fn link(self) -> LinkId {
        LinkId((self.0 % Self::MAX_LINKS as u64) as u32)
    }
}

/// What one side has received.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Ack {
    /// The oldest packet that is missing.
    pub next: u32,
    /// Bit `n` says that packet `next + n` is here.
    pub beyond: u64,
    /// The newest stamp that has arrived.
    pub echo: u16,
}

impl Ack {
    pub fn covers(&self, sequence: u32) -> bool {
        let ahead = sequence.wrapping_sub(self.next);
        (ahead as i32) < 0 || (ahead < WINDOW && self.beyond >> ahead & 1 == 1)
    }
}

/// Which part of which packet a datagram holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Part {
    pub sequence: u32,
    /// Counts transmissions, so that an acknowledgement tells a packet from its repetition.
    pub stamp: u16,
    pub index: u8,
    /// From 1 to 8.
    pub count: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// Asks for a connection, with datagrams up to this long.
    Hello(usize),
    /// Grants it, with datagrams up to this long.
    Welcome(usize),
    Data(Part),
    Ack,
    /// Asks for an `Ack`.
    Ping,
    /// Says that the connection does not exist, or no longer.
    Reset,
}

/// The start of a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Head {
    pub kind: Kind,
    pub to: ConnectionId,
    pub from: ConnectionId,
    pub ack: Ack,
}

#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct RawHead {
    magic: u8,
    kind: u8,
    index: u8,
    count: u8,
    stamp: U16,
    echo: U16,
    /// A sequence number in `Data`, and a length in `Hello` and `Welcome`.
    number: U32,
    next: U32,
    beyond: U64,
    to: U64,
    from: U64,
}

impl Head {
    /// The answer to a datagram that no connection wants.
    pub fn reset(&self) -> Self {
        Self { kind: Kind::Reset, to: self.from, from: self.to, ack: Ack::default() }
    }

    pub fn to_bytes(self) -> [u8; HEAD_BYTES] {
        let length = |bytes: usize| Part { sequence: bytes as u32, ..Part::default() };
        let (kind, part) = match self.kind {
            Kind::Hello(bytes) => (1, length(bytes)),
            Kind::Welcome(bytes) => (2, length(bytes)),
            Kind::Data(part) => (3, part),
            Kind::Ack => (4, Part::default()),
            Kind::Ping => (5, Part::default()),
            Kind::Reset => (6, Part::default()),
        };
        zerocopy::transmute!(RawHead {
            magic: MAGIC,
            kind,
            index: part.index,
            count: part.count,
            stamp: part.stamp.into(),
            echo: self.ack.echo.into(),
            number: part.sequence.into(),
            next: self.ack.next.into(),
            beyond: self.ack.beyond.into(),
            to: self.to.0.into(),
            from: self.from.0.into(),
        })
    }

    /// Splits a datagram into its head and payload, unless it is malformed.
    pub fn parse(datagram: &[u8]) -> Option<(Self, &[u8])> {
        let (raw, payload) = RawHead::read_from_prefix(datagram).ok()?;
        let (sequence, stamp) = (raw.number.get(), raw.stamp.get());
        let length = Some(sequence as usize).filter(|&bytes| bytes >= MIN_DATAGRAM_BYTES);
        let kind = match (raw.magic, raw.kind) {
            (MAGIC, 1) if raw.from != 0 => Kind::Hello(length?),
            (MAGIC, 2) if raw.from != 0 => Kind::Welcome(length?),
            (MAGIC, 3) if raw.index < raw.count && raw.count <= 8 => {
                Kind::Data(Part { sequence, stamp, index: raw.index, count: raw.count })
            }
            (MAGIC, 4) => Kind::Ack,
            (MAGIC, 5) => Kind::Ping,
            (MAGIC, 6) => Kind::Reset,
            _ => return None,
        };
        let ack = Ack { next: raw.next.get(), beyond: raw.beyond.get(), echo: raw.echo.get() };
        let (to, from) = (ConnectionId(raw.to.get()), ConnectionId(raw.from.get()));
        Some((Self { kind, to, from, ack }, payload))
    }
}

/// The payload of a full datagram: whole words, so that frames stay aligned.
pub(super) const fn part_bytes(datagram_bytes: usize) -> usize {
    (datagram_bytes - HEAD_BYTES) & !7
}

/// The longest packet on a path whose datagrams carry `part_bytes`.
pub(super) fn packet_bytes(part_bytes: usize) -> usize {
    part_bytes.max(FRAME_BYTES + MIN_BODY)
}

static_assertions::const_assert!(8 * part_bytes(MIN_DATAGRAM_BYTES) >= FRAME_BYTES + MIN_BODY);

/// The room that a frame takes in a packet.
pub(super) const fn frame_bytes(body_len: usize) -> usize {
    FRAME_BYTES + body_len.next_multiple_of(8)
}

/// Completes a frame whose body is in place.
pub(super) fn seal_frame(frame: &mut [u8], header: Header, body_len: usize) {
    frame[..Header::BYTES].copy_from_slice(&header.to_bytes());
    frame[Header::BYTES..FRAME_BYTES].copy_from_slice(&(body_len as u64).to_le_bytes());
    // The buffer's last user may have been another peer.
    frame[FRAME_BYTES + body_len..frame_bytes(body_len)].fill(0);
}

/// The header and body of the frame that `bytes` start with, unless it is cut short.
pub(super) fn parse_frame(bytes: &[u8]) -> Option<(Header, &[u8])> {
    let (header, rest) = bytes.split_first_chunk()?;
    let (len, rest) = rest.split_first_chunk()?;
    let body = rest.get(..usize::try_from(u64::from_le_bytes(*len)).ok()?)?;
    Some((Header::from_bytes(*header), body))
}
