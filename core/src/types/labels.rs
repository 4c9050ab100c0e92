//! How a program addresses a message, and picks one.

use super::{Endpoint, Error};

/// What a message carries besides its data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct MessageHeader {
    /// A tag and its extra bits, or an active message's header.
    pub words: [u64; 2],
    /// A tagged message's tag space.
    pub space: u8,
    /// An active message's id, and the length of its header.
    pub active: Option<(u16, u8)>,
}

impl MessageHeader {
    pub fn tag(self) -> u64 {
        self.words[0]
    }
}

/// How a message is sent, apart from what it carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SendOptions {
    pub synchronous: bool,
    pub more: bool,
}

/// How a tagged message is sent. A plain `u64` converts to one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag {
    pub(crate) message: MessageHeader,
    pub(crate) options: SendOptions,
}

impl Tag {
    /// An ordinary send with this tag.
    pub const fn new(tag: u64) -> Self {
        Self {
            message: MessageHeader { words: [tag, 0], space: 0, active: None },
            options: SendOptions { synchronous: false, more: false },
        }
    }

    /// Adds 64 bits that reach the receiver, and take no part in matching.
    pub const fn extra(mut self, extra: u64) -> Self {
        self.message.words[1] = extra;
        self
    }

    /// Sends in another tag space than 0. Only a receive [in that space](Match::space) matches it,
    /// so two libraries can share a worker and each use all 64 bits.
    pub const fn space(self, space: u8) -> Self {
        Self { message: MessageHeader { space, ..self.message }, ..self }
    }

    /// Makes the send complete only once a receive has matched it.
    pub const fn synchronous(self) -> Self {
        Self { options: SendOptions { synchronous: true, ..self.options }, ..self }
    }

    /// Says whether another send follows at once, so that a network transport can pack them
    /// together. The message leaves with the next one without this hint, or in the next pass.
    pub const fn more(self, more: bool) -> Self {
        Self { options: SendOptions { more, ..self.options }, ..self }
    }
}

impl From<u64> for Tag {
    fn from(tag: u64) -> Self {
        Self::new(tag)
    }
}

/// How an active message is sent. A plain `u16` id converts to one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Active {
    pub(crate) message: MessageHeader,
    pub(crate) more: bool,
}

impl Active {
    /// The longest header.
    pub const MAX_HEADER_BYTES: usize = 16;

    /// A message for the handler of `id`.
    pub const fn new(id: u16) -> Self {
        Self {
            message: MessageHeader { words: [0, 0], space: 0, active: Some((id, 0)) },
            more: false,
        }
    }

    /// Adds a header, which the handler sees even when the data has to be fetched.
    #[inline]
    pub fn header(mut self, header: &[u8]) -> Result<Self, Error> {
        let mut bytes = [0; Self::MAX_HEADER_BYTES];
        bytes
            .get_mut(..header.len())
            .ok_or(Error::TooLong { limit: Self::MAX_HEADER_BYTES })?
            .copy_from_slice(header);
        let words: [u64; 2] = zerocopy::transmute!(bytes);
        self.message.words = words.map(u64::from_le);
        self.message.active = self.message.active.map(|(id, _)| (id, header.len() as u8));
        Ok(self)
    }

    /// As [`Tag::more`].
    pub const fn more(self, more: bool) -> Self {
        Self { more, ..self }
    }
}

impl From<u16> for Active {
    fn from(id: u16) -> Self {
        Self::new(id)
    }
}

/// Which tagged messages a receive or a probe accepts. A plain `u64` tag converts to one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Match {
    pub(crate) tag: u64,
    pub(crate) mask: u64,
    pub(crate) source: Option<Endpoint>,
    pub(crate) space: u8,
}

impl Match {
    /// Every message of tag space 0.
    pub const ANY: Self = Self::tag(0).mask(0);

    /// Messages with exactly this tag, from any peer.
    pub const fn tag(tag: u64) -> Self {
        Self { tag, mask: u64::MAX, source: None, space: 0 }
    }

    /// Compares only the bits that are set in `mask`.
    pub const fn mask(self, mask: u64) -> Self {
        Self { mask, ..self }
    }

    /// Accepts the messages of this [tag space](Tag::space), in place of those of space 0.
    pub const fn space(self, space: u8) -> Self {
        Self { space, ..self }
    }

    /// Accepts only this peer's messages, and fails if its endpoint ends.
    pub const fn from(self, source: Endpoint) -> Self {
        Self { source: Some(source), ..self }
    }

    /// Whether a receive with this pattern would take a message from `source` with this tag, if
    /// that was sent in its [tag space](Self::tag_space).
    #[doc(hidden)]
    pub fn accepts(&self, source: Endpoint, tag: u64) -> bool {
        (self.tag ^ tag) & self.mask == 0 && self.source.is_none_or(|wanted| wanted == source)
    }

    /// The tag space whose messages it accepts.
    #[doc(hidden)]
    pub const fn tag_space(&self) -> u8 {
        self.space
    }
}

impl From<u64> for Match {
    fn from(tag: u64) -> Self {
        Self::tag(tag)
    }
}
