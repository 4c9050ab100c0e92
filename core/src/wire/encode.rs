//! From a [`Frame`] to words.

use arrayvec::ArrayVec;

use super::*;

/// The words of a control frame's body, little-endian. They fit the smallest frame.
pub(crate) type Words = ArrayVec<u64, 5>;

#[inline]
pub(super) fn header(kind: u8, flags: u8, small: u16, medium: u32, [a, b]: [u64; 2]) -> Header {
    let low = u64::from(kind) | u64::from(flags) << 8 | u64::from(small) << 16;
    Header([low | u64::from(medium) << 32, a, b])
}

#[inline]
fn with_request(kind: u8, flags: u8, request: Option<WireRequestId>, words: [u64; 2]) -> Header {
    let WireRequestId { index, generation } = request.unwrap_or_default();
    header(kind, flags | when(request.is_some(), flag::REQUEST), generation, index, words)
}

fn when(condition: bool, flag: u8) -> u8 {
    if condition { flag } else { 0 }
}

/// An error that has no code of its own crosses as the last one.
pub(super) fn code(error: Error) -> u8 {
    CODES.iter().position(|&known| known == error).unwrap_or(CODES.len() - 1) as u8 + 1
}

fn limits_header(kind: u8, version: u8, limits: ReceiveLimits, from: u64) -> Header {
    let ReceiveLimits { credit: Credit { messages, blocks }, reply_slots, lent_bytes, .. } = limits;
    let room = u64::from(messages) | u64::from(blocks) << 24 | u64::from(reply_slots) << 48;
    let features = u16::from(limits.grows)
        | u16::from(limits.is_extended) << 1
        | u16::from(limits.lanes - 1) << 2;
    header(kind, version, features, lent_bytes, [from, room])
}

fn versions((oldest, newest): (u8, u8)) -> u32 {
    u32::from(oldest) | u32::from(newest) << 8
}

impl MessageHeader {
    /// The header of a whole message.
    #[inline]
    pub fn frame_header(self, request: Option<WireRequestId>) -> Header {
        match self.active {
            None if self.space == 0 => with_request(kind::TAGGED, 0, request, self.words),
            None => {
                let WireRequestId { index, generation } = request.unwrap_or_default();
                let kind = request.map_or(kind::TAGGED_IN_SPACE, |_| kind::SYNCHRONOUS_IN_SPACE);
                header(kind, self.space, generation, index, self.words)
            }
            Some((id, header_len)) => header(kind::ACTIVE, header_len, id, 0, self.words),
        }
    }

    fn announcement(
        self,
        flags: u8,
        request: Option<WireRequestId>,
        len: u64,
        body: &mut Words,
    ) -> Header {
        let (id, header_len) = self.active.unwrap_or_default();
        let label = u64::from(id) | u64::from(header_len) << 16 | u64::from(self.space) << 24;
        body.extend([len, label]);
        let kind = if self.space == 0 { kind::ANNOUNCE } else { kind::ANNOUNCE_IN_SPACE };
        with_request(kind, flags | when(self.active.is_some(), flag::ACTIVE), request, self.words)
    }
}

impl Window {
    fn words(self) -> [u64; 3] {
        [self.address, self.key[0], self.key[1]]
    }
}

impl Frame {
    /// The header of a frame whose body, if any, is data.
    #[inline]
    pub fn header(self) -> Header {
        self.encode().0
    }

    pub fn encode(self) -> (Header, Words) {
        let mut body = Words::new();
        let header = self.encode_into(&mut body);
        body.iter_mut().for_each(|word| *word = word.to_le());
        (header, body)
    }

    fn encode_into(self, body: &mut Words) -> Header {
        let bare = |kind, small, medium| header(kind, 0, small, medium, [0, 0]);
        let naming = |request, kind, flags, words| with_request(kind, flags, Some(request), words);
        let short = |short_frames| when(short_frames, flag::SHORT_FRAMES);
        let total = |kind, total: Credit| {
            header(kind, 0, 0, 0, [total.messages.into(), total.blocks.into()])
        };
        match self {
            Self::Hello { versions: range, from, secret } => {
                header(kind::HELLO, 0, MAGIC, versions(range), [from.0, secret])
            }
            Self::Reject(rejection) => {
                let (code, range) = match rejection {
                    Rejection::Crossed => (u8::MAX, VERSIONS),
                    Rejection::Error(Error::Version { oldest, newest }) => (0, (oldest, newest)),
                    Rejection::Error(error) => (code(error), VERSIONS),
                };
                header(kind::REJECT, code, MAGIC, versions(range), [0, 0])
            }
            Self::Welcome { version, from, limits } => {
                limits_header(kind::WELCOME, version, limits, from.0)
            }
            Self::Ready(limits) => limits_header(kind::READY, 0, limits, 0),
            Self::Close => bare(kind::CLOSE, 0, 0),
            Self::Heartbeat { period_ns } => header(kind::HEARTBEAT, 0, 0, 0, [period_ns, 0]),
            Self::Drain => bare(kind::DRAIN, 0, 0),
            Self::Drained => bare(kind::DRAINED, 0, 0),
            Self::Message { message, request } => message.frame_header(request),
            Self::BeginFragments { message, len, request } => {
                message.announcement(flag::EAGER, request, len, body)
            }
            Self::Fragment => bare(kind::FRAGMENT, 0, 0),
            Self::AbortFragments => bare(kind::ABORT_FRAGMENTS, 0, 0),
            Self::RendezvousRequest { message, len, request, window } => {
                let header = message.announcement(0, Some(request), len, body);
                body.extend(window.into_iter().flat_map(Window::words));
                header
            }
            Self::ClearToSend { request, reply_to, len, short_frames } => {
                naming(request, kind::CLEAR_TO_SEND, short(short_frames), [len, reply_to.to_word()])
            }
            Self::WriteRequest { request, offset, len, window } => {
                body.extend(window.words());
                naming(request, kind::WRITE_REQUEST, 0, [offset, len])
            }
            Self::Data { request } => naming(request, kind::DATA, 0, [0, 0]),
            Self::Done { request, outcome } => {
                let words = [outcome.unwrap_or(0), outcome.err().map_or(0, code).into()];
                naming(request, kind::DONE, 0, words)
            }
            Self::Grant(granted) => total(kind::GRANT, granted),
            Self::CreditRequest(seen) => total(kind::CREDIT_REQUEST, seen),
            Self::FlushRequest(serial) => bare(kind::FLUSH_REQUEST, 0, serial.0),
            Self::FlushAck(serial, None) => bare(kind::FLUSH_ACK, 0, serial.0),
            Self::FlushAck(serial, Some(FlushError { error, first, last })) => {
                header(kind::FLUSH_ACK, code(error), 0, serial.0, [first.0.into(), last.0.into()])
            }
            Self::Put { address, epoch } => {
                header(kind::PUT, 0, 0, epoch.0, [address.region, address.offset])
            }
            Self::PutNotification(message) => {
                let (id, header_len) = message.active.unwrap_or_default();
                header(kind::PUT_NOTIFICATION, header_len, id, 0, message.words)
            }
            Self::Get { request, address, len, short_frames } => {
                body.push(len);
                naming(request, kind::GET, short(short_frames), [address.region, address.offset])
            }
            Self::Atomic { request, address, atomic, epoch } => {
                let (number, operand, expected) = match atomic.operation {
                    Atomic::Add(operand) => (0, operand, 0),
                    Atomic::And(operand) => (1, operand, 0),
                    Atomic::Or(operand) => (2, operand, 0),
                    Atomic::Xor(operand) => (3, operand, 0),
                    Atomic::Swap(operand) => (4, operand, 0),
                    Atomic::CompareSwap { expected, new } => (5, new, expected),
                };
                body.extend([operand, expected, epoch.0.into()]);
                let flags = number | when(atomic.wide, flag::WIDE);
                with_request(kind::ATOMIC, flags, request, [address.region, address.offset])
            }
            Self::Attach { slot, region } => header(kind::ATTACH, slot, 0, 0, [region, 0]),
            Self::Attached { slot, grant: None } => header(kind::ATTACHED, slot, 0, 0, [0, 0]),
            Self::Attached { slot, grant: Some((window, len, access)) } => {
                body.extend(window.words());
                header(kind::ATTACHED, slot, access.bits().into(), 0, [len, 0])
            }
            Self::DetachRequest { slot } => header(kind::DETACH_REQUEST, slot, 0, 0, [0, 0]),
            Self::Detached { slot } => header(kind::DETACHED, slot, 0, 0, [0, 0]),
            Self::Lane(frame) => frame.header(),
        }
    }
}
