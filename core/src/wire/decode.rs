//! From a peer's words to a [`Frame`].

use super::*;
use crate::types::Active;

pub(super) const MALFORMED: Error = Error::Protocol("a frame is malformed");

/// The first word of a header, taken apart.
#[derive(Clone, Copy)]
pub(super) struct Fields {
    pub kind: u8,
    pub flags: u8,
    pub small: u16,
    pub medium: u32,
}

impl Fields {
    fn of(Header([word, ..]): Header) -> Self {
        let (kind, flags) = (word as u8, (word >> 8) as u8);
        Self { kind, flags, small: (word >> 16) as u16, medium: (word >> 32) as u32 }
    }

    fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    fn request(self) -> Option<WireRequestId> {
        self.has(flag::REQUEST)
            .then_some(WireRequestId { index: self.medium, generation: self.small })
    }

    fn versions(self) -> Result<(u8, u8), Error> {
        match self.small {
            MAGIC => Ok((self.medium as u8, (self.medium >> 8) as u8)),
            _ => Err(Error::Protocol("it does not speak Spinwire")),
        }
    }

    fn limits(self, room: u64) -> Result<ReceiveLimits, Error> {
        let credit =
            Credit { messages: room as u32 & 0xff_ffff, blocks: (room >> 24) as u32 & 0xff_ffff };
        let limits = ReceiveLimits {
            credit,
            reply_slots: (room >> 48) as u16,
            lent_bytes: self.medium,
            grows: self.small & 1 != 0,
            is_extended: self.small & 2 != 0,
            lanes: (self.small >> 2 & 7) as u8 + 1,
        };
        let usable =
            limits.reply_slots != 0 && credit.covers(Credit::of(limits.lent_bytes as usize));
        usable.then_some(limits).ok_or(Error::Protocol("its credit could never carry a message"))
    }
}

/// The `N` words that must make up `body`.
fn words<const N: usize>(body: &[u8]) -> Result<[u64; N], Error> {
    let (words, []) = body.as_chunks() else { return Err(MALFORMED) };
    Ok(<[[u8; 8]; N]>::try_from(words).map_err(|_| MALFORMED)?.map(u64::from_le_bytes))
}

/// A window, or nothing.
fn window(body: &[u8]) -> Result<Option<Window>, Error> {
    (!body.is_empty())
        .then(|| words(body).map(|[address, a, b]| Window { address, key: [a, b] }))
        .transpose()
}

pub(super) fn error(code: u64) -> Result<Option<Error>, Error> {
    let known = |index| CODES.get(usize::try_from(index).ok()?).copied();
    code.checked_sub(1).map(|index| known(index).ok_or(MALFORMED)).transpose()
}

#[inline]
fn active_header(id: u16, header_len: u8, words: [u64; 2]) -> Option<MessageHeader> {
    let fits = usize::from(header_len) <= Active::MAX_HEADER_BYTES;
    fits.then_some(MessageHeader { words, space: 0, active: Some((id, header_len)) })
}

impl MessageHeader {
    /// What a frame carries, if it is a whole tagged message that needs no reply.
    pub fn of_whole_tagged(header: Header) -> Option<Self> {
        let (Fields { kind, flags, .. }, Header([word, a, b])) = (Fields::of(header), header);
        // In space 0 the flags are zero, and in the others they are the space.
        let is_whole = word as u16 == kind::TAGGED.into() || kind == kind::TAGGED_IN_SPACE;
        is_whole.then_some(Self { words: [a, b], space: flags, active: None })
    }

    /// What a frame carries, if it is a whole active message.
    pub fn of_whole_active(header: Header) -> Option<Self> {
        let (Fields { kind, flags, small, .. }, Header([_, a, b])) = (Fields::of(header), header);
        if kind == kind::ACTIVE { active_header(small, flags, [a, b]) } else { None }
    }
}

impl Credit {
    /// The running total in a frame, if it is a grant.
    pub fn of_grant(header: Header) -> Option<Self> {
        (Fields::of(header).kind == kind::GRANT).then(|| Self::in_words(header))
    }

    fn in_words(Header([_, messages, blocks]): Header) -> Self {
        Self { messages: messages as u32, blocks: blocks as u32 }
    }
}

impl Frame {
    pub fn decode(header: Header, body: &[u8]) -> Result<Self, Error> {
        let (fields, Header([_, a, b])) = (Fields::of(header), header);
        let Fields { flags, small, medium, .. } = fields;
        let request = || fields.request().ok_or(MALFORMED);
        let (address, total) = (RemoteAddress { region: a, offset: b }, Credit::in_words(header));
        let short_frames = fields.has(flag::SHORT_FRAMES);
        Ok(match fields.kind {
            kind::HELLO => {
                Self::Hello { versions: fields.versions()?, from: WorkerId(a), secret: b }
            }
            kind::REJECT => {
                let (oldest, newest) = fields.versions()?;
                Self::Reject(match flags {
                    0 => Rejection::Error(Error::Version { oldest, newest }),
                    u8::MAX => Rejection::Crossed,
                    code => Rejection::Error(
                        error(code.into()).ok().flatten().unwrap_or(Error::Rejected),
                    ),
                })
            }
            kind::WELCOME => {
                Self::Welcome { version: flags, from: WorkerId(a), limits: fields.limits(b)? }
            }
            kind::READY => Self::Ready(fields.limits(b)?),
            kind::CLOSE => Self::Close,
            kind::HEARTBEAT => Self::Heartbeat { period_ns: a },
            kind::DRAIN => Self::Drain,
            kind::DRAINED => Self::Drained,
            kind::TAGGED => Self::Message {
                message: MessageHeader { words: [a, b], space: 0, active: None },
                request: fields.request(),
            },
            kind::TAGGED_IN_SPACE | kind::SYNCHRONOUS_IN_SPACE => Self::Message {
                message: MessageHeader { words: [a, b], space: flags, active: None },
                request: (fields.kind == kind::SYNCHRONOUS_IN_SPACE)
                    .then_some(WireRequestId { index: medium, generation: small }),
            },
            kind::ACTIVE => Self::Message {
                message: active_header(small, flags, [a, b]).ok_or(MALFORMED)?,
                request: None,
            },
            kind::ANNOUNCE | kind::ANNOUNCE_IN_SPACE => announcement(fields, [a, b], body)?,
            kind::FRAGMENT => Self::Fragment,
            kind::ABORT_FRAGMENTS => Self::AbortFragments,
            kind::CLEAR_TO_SEND => {
                let reply_to = WireRequestId::from_word(b);
                Self::ClearToSend { request: request()?, reply_to, len: a, short_frames }
            }
            kind::WRITE_REQUEST => Self::WriteRequest {
                request: request()?,
                offset: a,
                len: b,
                window: window(body)?.ok_or(MALFORMED)?,
            },
            kind::DATA => Self::Data { request: request()? },
            kind::DONE => Self::Done { request: request()?, outcome: error(b)?.map_or(Ok(a), Err) },
            kind::GRANT => Self::Grant(total),
            kind::CREDIT_REQUEST => Self::CreditRequest(total),
            kind::FLUSH_REQUEST => Self::FlushRequest(Serial(medium)),
            kind::FLUSH_ACK => {
                let failure =
                    |error| FlushError { error, first: Serial(a as u32), last: Serial(b as u32) };
                Self::FlushAck(Serial(medium), error(flags.into())?.map(failure))
            }
            kind::PUT => Self::Put { address, epoch: Serial(medium) },
            kind::PUT_NOTIFICATION => {
                Self::PutNotification(active_header(small, flags, [a, b]).ok_or(MALFORMED)?)
            }
            kind::GET => {
                Self::Get { request: request()?, address, len: words::<1>(body)?[0], short_frames }
            }
            kind::ATOMIC => atomic(fields, address, body)?,
            kind::ATTACH => Self::Attach { slot: flags, region: a },
            kind::ATTACHED => {
                let access = Access::from_bits_truncate(small as u8);
                Self::Attached { slot: flags, grant: window(body)?.map(|it| (it, a, access)) }
            }
            kind::DETACH_REQUEST => Self::DetachRequest { slot: flags },
            kind::DETACHED => Self::Detached { slot: flags },
            kind::LANE_OFFER..=kind::PIECE_DONE => Self::Lane(LaneFrame::decode(fields, a, b)?),
            _ => return Err(Error::Protocol("a frame is of an unknown kind")),
        })
    }
}

fn announcement(fields: Fields, message_words: [u64; 2], body: &[u8]) -> Result<Frame, Error> {
    let (fixed, rest) = body.split_at_checked(16).ok_or(MALFORMED)?;
    let [len, active] = words(fixed)?;
    let space = if fields.kind == kind::ANNOUNCE { 0 } else { (active >> 24) as u8 };
    let message = match fields.has(flag::ACTIVE) {
        true => {
            active_header(active as u16, (active >> 16) as u8, message_words).ok_or(MALFORMED)?
        }
        false => MessageHeader { words: message_words, space, active: None },
    };
    Ok(match fields.has(flag::EAGER) {
        true => Frame::BeginFragments { message, len, request: fields.request() },
        false => Frame::RendezvousRequest {
            message,
            len,
            request: fields.request().ok_or(MALFORMED)?,
            window: window(rest)?,
        },
    })
}

fn atomic(fields: Fields, address: RemoteAddress, body: &[u8]) -> Result<Frame, Error> {
    let [operand, expected, epoch] = words(body)?;
    let operation = match fields.flags & 7 {
        0 => Atomic::Add(operand),
        1 => Atomic::And(operand),
        2 => Atomic::Or(operand),
        3 => Atomic::Xor(operand),
        4 => Atomic::Swap(operand),
        5 => Atomic::CompareSwap { expected, new: operand },
        _ => return Err(MALFORMED),
    };
    let atomic = SizedAtomic { operation, wide: fields.has(flag::WIDE) };
    Ok(Frame::Atomic { request: fields.request(), address, atomic, epoch: Serial(epoch as u32) })
}
