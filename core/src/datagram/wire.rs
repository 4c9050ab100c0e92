//! The layout of datagrams, and of the frames inside a packet. Numbers are little-endian.
//!
//! The handshake agrees on one extension, which brings a window of [`MAX_WINDOW`] packets, a longer
//! selective acknowledgement as the payload of [`Kind::Ack`], and the [`Fallback`] sizes.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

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
/// The most packets from the oldest unacknowledged one to the newest, without the extension: a bit
/// each in [`Ack`].
pub(super) const BASE_WINDOW: u32 = u64::BITS;
/// The same with the extension.
pub(super) const MAX_WINDOW: u32 = 1024;
/// Just below the wrap, so that every connection crosses it early. Connection ids, not sequence
/// numbers, keep connections apart.
pub(super) const FIRST_SEQUENCE: u32 = u32::MAX - 20;
pub(super) const FIRST_TRANSMISSION: u16 = u16::MAX - 20;
/// The first byte of every datagram. Another layout would get another value.
const MAGIC: u8 = 0xd1;

/// Names one side of one connection: its link in the low bits, and random ones above.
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

/// What one side has received, as every datagram tells it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Ack {
    /// The oldest packet that is missing.
    pub next: u32,
    /// Bit `n` says that packet `next + n` is here.
    pub selective: u64,
    /// The newest transmission that has arrived.
    pub echo: u16,
}

/// An [`Ack`], and the rest of its bitmap if the datagram has that.
#[derive(Clone, Copy)]
pub(super) struct SelectiveAck<'a> {
    pub ack: Ack,
    /// The bits from [`BASE_WINDOW`] on. Those after its end are zero.
    pub rest: Option<&'a [u8]>,
}

impl SelectiveAck<'_> {
    /// Whether a packet has arrived, unless the datagram does not say.
    pub fn covers(&self, sequence: u32) -> Option<bool> {
        match sequence.wrapping_sub(self.ack.next) {
            ahead if (ahead as i32) < 0 => Some(true),
            ahead @ ..BASE_WINDOW => Some(self.ack.selective >> ahead & 1 == 1),
            ahead => {
                let byte = self.rest?.get((ahead - BASE_WINDOW) as usize / 8);
                Some(byte.is_some_and(|byte| byte >> (ahead % 8) & 1 == 1))
            }
        }
    }

    /// The sequence after the newest packet that has arrived.
    pub fn end(&self) -> u32 {
        let rest = self.rest.unwrap_or_default();
        let bits = match rest.iter().rposition(|&byte| byte != 0) {
            Some(last) => BASE_WINDOW + 8 * (last as u32 + 1) - rest[last].leading_zeros(),
            None => BASE_WINDOW - self.ack.selective.leading_zeros(),
        };
        self.ack.next.wrapping_add(bits)
    }
}

/// How far a sender has shortened its datagrams, because the path drops longer ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fallback {
    #[default]
    None,
    /// Fits the least MTU of IPv6.
    To1200,
    /// Fits the least MTU in use with IPv4.
    To512,
}

/// What one side offers in the handshake, and then what both have agreed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Parameters {
    pub datagram_bytes: usize,
    pub is_extended: bool,
}

impl Parameters {
    pub fn common(self, other: Self) -> Self {
        Self {
            datagram_bytes: self.datagram_bytes.min(other.datagram_bytes),
            is_extended: self.is_extended && other.is_extended,
        }
    }

    pub fn max_window(self) -> u32 {
        if self.is_extended { MAX_WINDOW } else { BASE_WINDOW }
    }

    /// The payload of a full datagram: whole words, so that frames stay aligned.
    pub fn fragment_bytes(self, fallback: Fallback) -> usize {
        let limit = match fallback {
            Fallback::None => MAX_DATAGRAM_BYTES,
            Fallback::To1200 => 1200,
            Fallback::To512 => 512,
        };
        (self.datagram_bytes.min(limit) - HEAD_BYTES) & !7
    }

    /// The longest packet.
    pub fn packet_bytes(self) -> usize {
        self.fragment_bytes(Fallback::None).max(FRAME_BYTES + MIN_BODY)
    }
}

static_assertions::const_assert!(8 * (MIN_DATAGRAM_BYTES - HEAD_BYTES) >= FRAME_BYTES + MIN_BODY);
static_assertions::const_assert!(u8::MAX as usize * (512 - HEAD_BYTES) >= MAX_DATAGRAM_BYTES);
static_assertions::const_assert!(MAX_WINDOW as usize / 8 <= MIN_DATAGRAM_BYTES - HEAD_BYTES);

/// Which fragment of which packet a datagram holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Fragment {
    pub sequence: u32,
    /// Counts transmissions, so that an acknowledgement tells a packet from its retransmission.
    pub transmission: u16,
    pub index: u8,
    /// From 1 to 8, or more with a fallback.
    pub count: u8,
    pub fallback: Fallback,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// Asks for a connection.
    Hello(Parameters),
    /// Grants it.
    Welcome(Parameters),
    Data(Fragment),
    Ack,
    /// Asks for an `Ack`.
    Ping,
    /// Says that the connection does not exist, or no longer.
    Reset,
}

/// The start of a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct DatagramHeader {
    pub kind: Kind,
    pub to: ConnectionId,
    pub from: ConnectionId,
    pub ack: Ack,
}

#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct RawHeader {
    magic: u8,
    kind: u8,
    /// A fragment's index in `Data`. In `Hello` and `Welcome`, bit 0 stands for the extension.
    index: u8,
    count: u8,
    transmission: U16,
    echo: U16,
    /// A sequence number in `Data`, and the longest datagram in `Hello` and `Welcome`.
    number: U32,
    next: U32,
    selective: U64,
    to: U64,
    from: U64,
}

impl DatagramHeader {
    /// The answer to a datagram that no connection wants.
    pub fn reset(&self) -> Self {
        Self { kind: Kind::Reset, to: self.from, from: self.to, ack: Ack::default() }
    }

    #[inline]
    pub fn to_bytes(self) -> [u8; HEAD_BYTES] {
        let offer = |parameters: Parameters| Fragment {
            sequence: parameters.datagram_bytes as u32,
            index: parameters.is_extended.into(),
            ..Fragment::default()
        };
        let (kind, fragment) = match self.kind {
            Kind::Hello(parameters) => (1, offer(parameters)),
            Kind::Welcome(parameters) => (2, offer(parameters)),
            Kind::Data(fragment) => ([3, 7, 8][fragment.fallback as usize], fragment),
            Kind::Ack => (4, Fragment::default()),
            Kind::Ping => (5, Fragment::default()),
            Kind::Reset => (6, Fragment::default()),
        };
        zerocopy::transmute!(RawHeader {
            magic: MAGIC,
            kind,
            index: fragment.index,
            count: fragment.count,
            transmission: fragment.transmission.into(),
            echo: self.ack.echo.into(),
            number: fragment.sequence.into(),
            next: self.ack.next.into(),
            selective: self.ack.selective.into(),
            to: self.to.0.into(),
            from: self.from.0.into(),
        })
    }

    /// Splits a datagram into its header and payload, unless it is malformed.
    #[inline]
    pub fn parse(datagram: &[u8]) -> Option<(Self, &[u8])> {
        let (raw, payload) = RawHeader::read_from_prefix(datagram).ok()?;
        let RawHeader { index, count, .. } = raw;
        let (sequence, transmission) = (raw.number.get(), raw.transmission.get());
        let offer = || {
            let (datagram_bytes, is_extended) = (sequence as usize, index & 1 == 1);
            let is_valid = raw.from != 0 && datagram_bytes >= MIN_DATAGRAM_BYTES;
            is_valid.then_some(Parameters { datagram_bytes, is_extended })
        };
        let data = |fallback| {
            let fragment = Fragment { sequence, transmission, index, count, fallback };
            (index < count).then_some(Kind::Data(fragment))
        };
        let kind = match (raw.magic, raw.kind) {
            (MAGIC, 1) => Kind::Hello(offer()?),
            (MAGIC, 2) => Kind::Welcome(offer()?),
            (MAGIC, 3) if count <= 8 => data(Fallback::None)?,
            (MAGIC, 4) => Kind::Ack,
            (MAGIC, 5) => Kind::Ping,
            (MAGIC, 6) => Kind::Reset,
            (MAGIC, 7) => data(Fallback::To1200)?,
            (MAGIC, 8) => data(Fallback::To512)?,
            _ => return None,
        };
        let ack =
            Ack { next: raw.next.get(), selective: raw.selective.get(), echo: raw.echo.get() };
        let (to, from) = (ConnectionId(raw.to.get()), ConnectionId(raw.from.get()));
        Some((Self { kind, to, from, ack }, payload))
    }
}

/// Whether a datagram asks for a connection. A carrier may report that one as
/// [`Bounced`](super::Received::Bounced) for reasons that an established link should outlive.
pub fn is_hello(datagram: &[u8]) -> bool {
    DatagramHeader::parse(datagram).is_some_and(|(header, _)| matches!(header.kind, Kind::Hello(_)))
}

/// The room that a frame takes in a packet.
pub(super) const fn frame_bytes(body_len: usize) -> usize {
    FRAME_BYTES + body_len.next_multiple_of(8)
}

/// Completes a frame whose body is in place.
#[inline]
pub(super) fn finish_frame(frame: &mut [u8], header: Header, body_len: usize) {
    frame[..Header::BYTES].copy_from_slice(&header.to_bytes());
    frame[Header::BYTES..FRAME_BYTES].copy_from_slice(&(body_len as u64).to_le_bytes());
    if !body_len.is_multiple_of(8) {
        // The buffer's last user may have been another peer.
        frame[FRAME_BYTES + body_len..frame_bytes(body_len)].fill(0);
    }
}

/// The header and body of the frame that `bytes` start with, unless it is cut short.
#[inline]
pub(super) fn parse_frame(bytes: &[u8]) -> Option<(Header, &[u8])> {
    let (header, rest) = bytes.split_first_chunk()?;
    let (len, rest) = rest.split_first_chunk()?;
    let body = rest.get(..usize::try_from(u64::from_le_bytes(*len)).ok()?)?;
    Some((Header::from_bytes(*header), body))
}
