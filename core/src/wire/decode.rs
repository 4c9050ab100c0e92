//! From a peer's words to a [`Frame`].

use super::*;
use crate::Active;

const MALFORMED: Error = Error::Protocol("a frame is malformed");

/// The first word of a header, taken apart.
#[derive(Clone, Copy)]
struct Fields {
    kind: u8,
    flags: u8,
    small: u16,
    medium: u32,
}

impl Fields {
    #[inline(always)]
    fn of(Header([word, ..]): Header) -> Self {
        Self {
            kind: word as u8,
            flags: (word >> 8) as u8,
            small: (word >> 16) as u16,
            medium: (word >> 32) as u32,
        }
    }

    fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    fn ticket(self) -> Option<Ticket> {
        self.has(flag::TICKET).then_some(Ticket { index: self.medium, generation: self.small })
    }

    fn versions(self) -> Result<(u8, u8), Error> {
        match self.small {
            MAGIC => Ok((self.medium as u8, (self.medium >> 8) as u8)),
            _ => Err(Error::Protocol("it does not speak Spinwire")),
        }
    }

    fn terms(self, room: u64) -> Result<Terms, Error> {
        let credit =
            Credit { messages: room as u32 & 0xff_ffff, blocks: (room >> 24) as u32 & 0xff_ffff };
        let terms = Terms {
            credit,
            reply_slots: (room >> 48) as u16,
            lent_bytes: self.medium,
            grows: self.small & 1 != 0,
        };
        let usable = terms.reply_slots != 0 && credit.covers(Credit::of(terms.lent_bytes as usize));
        usable.then_some(terms).ok_or(Error::Protocol("its credit could never carry a message"))
    }
}

/// The `N` words that must make up `body`.
fn words<const N: usize>(body: &[u8]) -> Result<[u64; N], Error> {
    match body.as_chunks() {
        (words, []) => {
            Ok(<[[u8; 8]; N]>::try_from(words).map_err(|_| MALFORMED)?.map(u64::from_le_bytes))
        }
        _ => Err(MALFORMED),
    }
}

/// A window, or nothing.
fn window(body: &[u8]) -> Result<Option<Window>, Error> {
    (!body.is_empty())
        .then(|| words(body).map(|[address, a, b]| Window { address, key: [a, b] }))
        .transpose()
}

fn error(code: u64) -> Result<Option<Error>, Error> {
    let known = |index| CODES.get(usize::try_from(index).ok()?).copied();
    code.checked_sub(1).map(|index| known(index).ok_or(MALFORMED)).transpose()
}

#[inline(always)]
fn active_label(id: u16, header_len: u8, words: [u64; 2]) -> Option<Label> {
    (usize::from(header_len) <= Active::MAX_HEADER_BYTES).then_some(Label {
        words,
        space: 0,
        active: Some((id, header_len)),
    })
}

impl Label {
    /// The label of a whole tagged message that needs no answer.
    #[inline(always)]
    pub fn of_plain_tagged(header: Header) -> Option<Self> {
        let Header([word, a, b]) = header;
        // The kind and the flags, in one comparison.
        (word as u16 == kind::TAGGED.into()).then_some(Self {
            words: [a, b],
            space: 0,
            active: None,
        })
    }

    /// Like [`of_plain_tagged`](Self::of_plain_tagged), for the other tag spaces.
    #[inline(always)]
    pub fn of_plain_in_space(header: Header) -> Option<Self> {
        let (Fields { kind, flags: space, .. }, Header([_, a, b])) = (Fields::of(header), header);
        (kind == kind::TAGGED_IN_SPACE).then_some(Self { words: [a, b], space, active: None })
    }

    /// The label of a whole active message.
    #[inline(always)]
    pub fn of_plain_active(header: Header) -> Option<Self> {
        let (Fields { kind, flags, small, .. }, Header([_, a, b])) = (Fields::of(header), header);
        if kind == kind::ACTIVE { active_label(small, flags, [a, b]) } else { None }
    }

    /// See [`Header::rebuilt`].
    #[inline(always)]
    pub fn rebuilt(self) -> Self {
        let Self { words: [a, b], space, active } = self;
        Self { words: [a, b], space, active }
    }
}

impl Frame {
    pub fn decode(header: Header, body: &[u8]) -> Result<Self, Error> {
        let (fields, Header([_, a, b])) = (Fields::of(header), header);
        let Fields { flags, small, medium, .. } = fields;
        let ticket = || fields.ticket().ok_or(MALFORMED);
        let (spot, total) =
            (Spot { region: a, offset: b }, Credit { messages: a as u32, blocks: b as u32 });
        let in_pieces = fields.has(flag::IN_PIECES);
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
                Self::Welcome { version: flags, from: WorkerId(a), terms: fields.terms(b)? }
            }
            kind::READY => Self::Ready(fields.terms(b)?),
            kind::CLOSE => Self::Close,
            kind::TAGGED => Self::Message {
                label: Label { words: [a, b], space: 0, active: None },
                ticket: fields.ticket(),
            },
            kind::TAGGED_IN_SPACE | kind::SYNCHRONOUS_IN_SPACE => Self::Message {
                label: Label { words: [a, b], space: flags, active: None },
                ticket: (fields.kind == kind::SYNCHRONOUS_IN_SPACE)
                    .then_some(Ticket { index: medium, generation: small }),
            },
            kind::ACTIVE => Self::Message {
                label: active_label(small, flags, [a, b]).ok_or(MALFORMED)?,
                ticket: None,
            },
            kind::ANNOUNCE | kind::ANNOUNCE_IN_SPACE => announcement(fields, [a, b], body)?,
            kind::MORE => Self::More,
            kind::ABANDON => Self::Abandon,
            kind::PULL => {
                let reply_to = Ticket { index: b as u32, generation: (b >> 32) as u16 };
                Self::Pull { ticket: ticket()?, reply_to, len: a, in_pieces }
            }
            kind::HELP => Self::Help {
                ticket: ticket()?,
                offset: a,
                len: b,
                window: window(body)?.ok_or(MALFORMED)?,
            },
            kind::DATA => Self::Data { ticket: ticket()? },
            kind::DONE => Self::Done { ticket: ticket()?, outcome: error(b)?.map_or(Ok(a), Err) },
            kind::GRANT => Self::Grant(total),
            kind::STARVED => Self::Starved(total),
            kind::PROBE => Self::Probe(Serial(medium)),
            kind::PROBED => {
                let fault =
                    |error| Fault { error, first: Serial(a as u32), last: Serial(b as u32) };
                Self::Probed(Serial(medium), error(flags.into())?.map(fault))
            }
            kind::PUT => Self::Put { spot, epoch: Serial(medium) },
            kind::NOTICE => Self::Notice(active_label(small, flags, [a, b]).ok_or(MALFORMED)?),
            kind::GET => {
                Self::Get { ticket: ticket()?, spot, len: words::<1>(body)?[0], in_pieces }
            }
            kind::ATOMIC => atomic(fields, spot, body)?,
            kind::ATTACH => Self::Attach { slot: flags, region: a },
            kind::ATTACHED => {
                let access = Access::from_bits_truncate(small as u8);
                Self::Attached {
                    slot: flags,
                    grant: window(body)?.map(|window| (window, a, access)),
                }
            }
            kind::RECALL => Self::Recall { slot: flags },
            kind::DETACHED => Self::Detached { slot: flags },
            _ => return Err(Error::Protocol("a frame is of an unknown kind")),
        })
    }
}

fn announcement(fields: Fields, label_words: [u64; 2], body: &[u8]) -> Result<Frame, Error> {
    let (fixed, rest) = body.split_at_checked(16).ok_or(MALFORMED)?;
    let [len, active] = words(fixed)?;
    let space = if fields.kind == kind::ANNOUNCE { 0 } else { (active >> 24) as u8 };
    let label = match fields.has(flag::ACTIVE) {
        true => active_label(active as u16, (active >> 16) as u8, label_words).ok_or(MALFORMED)?,
        false => Label { words: label_words, space, active: None },
    };
    Ok(match fields.has(flag::FOLLOWS) {
        true => Frame::Begin { label, len, ticket: fields.ticket() },
        false => Frame::Offer {
            label,
            len,
            ticket: fields.ticket().ok_or(MALFORMED)?,
            window: window(rest)?,
        },
    })
}

fn atomic(fields: Fields, spot: Spot, body: &[u8]) -> Result<Frame, Error> {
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
    let update = Update { operation, wide: fields.has(flag::WIDE) };
    Ok(Frame::Atomic { ticket: fields.ticket(), spot, update, epoch: Serial(epoch as u32) })
}
