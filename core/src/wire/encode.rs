//! From a [`Frame`] to words.

use arrayvec::ArrayVec;

use super::*;

/// The words of a control frame's body, little-endian. They fit the smallest frame.
pub(crate) type Words = ArrayVec<u64, 5>;

#[inline(always)]
fn header(kind: u8, flags: u8, small: u16, medium: u32, [a, b]: [u64; 2]) -> Header {
    Header([
        u64::from(kind) | u64::from(flags) << 8 | u64::from(small) << 16 | u64::from(medium) << 32,
        a,
        b,
    ])
}

#[inline(always)]
fn ticketed(kind: u8, flags: u8, ticket: Option<Ticket>, words: [u64; 2]) -> Header {
    let Ticket { index, generation } = ticket.unwrap_or_default();
    header(kind, flags | when(ticket.is_some(), flag::TICKET), generation, index, words)
}

#[inline(always)]
fn when(condition: bool, flag: u8) -> u8 {
    if condition { flag } else { 0 }
}

/// An error that has no code of its own crosses as the last one.
fn code(error: Error) -> u8 {
    CODES.iter().position(|&known| known == error).unwrap_or(CODES.len() - 1) as u8 + 1
}

fn terms_header(kind: u8, version: u8, terms: Terms, from: u64) -> Header {
    let Terms { credit: Credit { messages, blocks }, reply_slots, lent_bytes, grows } = terms;
    let room = u64::from(messages) | u64::from(blocks) << 24 | u64::from(reply_slots) << 48;
    header(kind, version, grows.into(), lent_bytes, [from, room])
}

fn versions((oldest, newest): (u8, u8)) -> u32 {
    u32::from(oldest) | u32::from(newest) << 8
}

impl Label {
    /// The header of a whole message.
    #[inline(always)]
    pub fn header(self, ticket: Option<Ticket>) -> Header {
        match self.active {
            None if self.space == 0 => ticketed(kind::TAGGED, 0, ticket, self.words),
            None => {
                let Ticket { index, generation } = ticket.unwrap_or_default();
                let kind = ticket.map_or(kind::TAGGED_IN_SPACE, |_| kind::SYNCHRONOUS_IN_SPACE);
                header(kind, self.space, generation, index, self.words)
            }
            Some((id, header_len)) => header(kind::ACTIVE, header_len, id, 0, self.words),
        }
    }

    fn announcement(self, flags: u8, ticket: Option<Ticket>, len: u64, body: &mut Words) -> Header {
        let (id, header_len) = self.active.unwrap_or_default();
        body.extend([
            len,
            u64::from(id) | u64::from(header_len) << 16 | u64::from(self.space) << 24,
        ]);
        ticketed(
            if self.space == 0 { kind::ANNOUNCE } else { kind::ANNOUNCE_IN_SPACE },
            flags | when(self.active.is_some(), flag::ACTIVE),
            ticket,
            self.words,
        )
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
            Self::Welcome { version, from, terms } => {
                terms_header(kind::WELCOME, version, terms, from.0)
            }
            Self::Ready(terms) => terms_header(kind::READY, 0, terms, 0),
            Self::Close => bare(kind::CLOSE, 0, 0),
            Self::Message { label, ticket } => label.header(ticket),
            Self::Begin { label, len, ticket } => {
                label.announcement(flag::FOLLOWS, ticket, len, body)
            }
            Self::More => bare(kind::MORE, 0, 0),
            Self::Abandon => bare(kind::ABANDON, 0, 0),
            Self::Offer { label, len, ticket, window } => {
                let header = label.announcement(0, Some(ticket), len, body);
                body.extend(window.into_iter().flat_map(Window::words));
                header
            }
            Self::Pull { ticket, reply_to, len, in_pieces } => {
                let reply_to = u64::from(reply_to.index) | u64::from(reply_to.generation) << 32;
                ticketed(
                    kind::PULL,
                    when(in_pieces, flag::IN_PIECES),
                    Some(ticket),
                    [len, reply_to],
                )
            }
            Self::Help { ticket, offset, len, window } => {
                body.extend(window.words());
                ticketed(kind::HELP, 0, Some(ticket), [offset, len])
            }
            Self::Data { ticket } => ticketed(kind::DATA, 0, Some(ticket), [0, 0]),
            Self::Done { ticket, outcome } => ticketed(
                kind::DONE,
                0,
                Some(ticket),
                [outcome.unwrap_or(0), outcome.err().map_or(0, code).into()],
            ),
            Self::Grant(granted) => total(kind::GRANT, granted),
            Self::Starved(seen) => total(kind::STARVED, seen),
            Self::Probe(serial) => bare(kind::PROBE, 0, serial.0),
            Self::Probed(serial, None) => bare(kind::PROBED, 0, serial.0),
            Self::Probed(serial, Some(Fault { error, first, last })) => {
                header(kind::PROBED, code(error), 0, serial.0, [first.0.into(), last.0.into()])
            }
            Self::Put { spot, epoch } => {
                header(kind::PUT, 0, 0, epoch.0, [spot.region, spot.offset])
            }
            Self::Notice(label) => {
                let (id, header_len) = label.active.unwrap_or_default();
                header(kind::NOTICE, header_len, id, 0, label.words)
            }
            Self::Get { ticket, spot, len, in_pieces } => {
                body.push(len);
                ticketed(
                    kind::GET,
                    when(in_pieces, flag::IN_PIECES),
                    Some(ticket),
                    [spot.region, spot.offset],
                )
            }
            Self::Atomic { ticket, spot, update, epoch } => {
                let (number, operand, expected) = match update.operation {
                    Atomic::Add(operand) => (0, operand, 0),
                    Atomic::And(operand) => (1, operand, 0),
                    Atomic::Or(operand) => (2, operand, 0),
                    Atomic::Xor(operand) => (3, operand, 0),
                    Atomic::Swap(operand) => (4, operand, 0),
                    Atomic::CompareSwap { expected, new } => (5, new, expected),
                };
                body.extend([operand, expected, epoch.0.into()]);
                ticketed(
                    kind::ATOMIC,
                    number | when(update.wide, flag::WIDE),
                    ticket,
                    [spot.region, spot.offset],
                )
            }
            Self::Attach { slot, region } => header(kind::ATTACH, slot, 0, 0, [region, 0]),
            Self::Attached { slot, grant: None } => header(kind::ATTACHED, slot, 0, 0, [0, 0]),
            Self::Attached { slot, grant: Some((window, len, access)) } => {
                body.extend(window.words());
                header(kind::ATTACHED, slot, access.bits().into(), 0, [len, 0])
            }
            Self::Recall { slot } => header(kind::RECALL, slot, 0, 0, [0, 0]),
            Self::Detached { slot } => header(kind::DETACHED, slot, 0, 0, [0, 0]),
        }
    }
}
