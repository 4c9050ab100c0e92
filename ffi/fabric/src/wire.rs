//! What one provider sends to another, besides the worker's own puts and gets.
//!
//! Both kinds of message are the worker's tagged ones, each in a tag space of its own. The rest are
//! active messages, whose numbers are little-endian.

use spinwire::{Active, Error, MIN_IMMEDIATE_BYTES, Message};

use crate::atomic::AtomicOp;

/// Version 1 sent untagged messages and confirmations as the active messages 0 to 2.
pub const PROTOCOL_VERSION: u32 = 2;

pub const UNTAGGED_SPACE: u8 = 1;

pub mod id {
    /// An endpoint's address, for whoever connects to its service.
    pub const ADDRESS: u16 = 3;
    /// Follows a write or an atomic that has remote CQ data.
    pub const NOTIFICATION: u16 = 4;
    pub const ATOMIC_REQUEST: u16 = 5;
    pub const ATOMIC_REPLY: u16 = 6;
}

const HAS_CQ_DATA: u64 = 1 << 32;

/// Remote CQ data as one word, which is a message's extra bits.
#[inline(always)]
pub fn pack_cq_data(data: Option<u64>) -> u64 {
    data.map_or(0, |data| HAS_CQ_DATA | u64::from(data as u32))
}

#[inline(always)]
pub fn unpack_cq_data(word: u64) -> Option<u64> {
    (word & HAS_CQ_DATA != 0).then_some(word & (HAS_CQ_DATA - 1))
}

fn active(id: u16, header: [u64; 2]) -> Active {
    Active::new(id).header(header.map(u64::to_le_bytes).as_flattened()).expect("two words fit")
}

fn words<const N: usize>(bytes: &[u8]) -> Option<([u64; N], &[u8])> {
    let (words, rest) = bytes.split_at_checked(8 * N)?;
    let words: [[u8; 8]; N] = words.as_chunks().0.try_into().ok()?;
    Some((words.map(u64::from_le_bytes), rest))
}

/// What the target's completion queue shows of a write or an atomic.
#[derive(Clone, Copy)]
pub struct Notification {
    pub data: u64,
    pub len: usize,
}

impl Notification {
    fn to_words(self) -> [u64; 2] {
        [pack_cq_data(Some(self.data)), self.len as u64]
    }

    fn from_words([data, len]: [u64; 2]) -> Option<Self> {
        Some(Self { data: unpack_cq_data(data)?, len: len as usize })
    }

    pub fn encode(self) -> Active {
        active(id::NOTIFICATION, self.to_words())
    }

    pub fn decode(message: &Message) -> Option<Self> {
        Self::from_words(words(message.header())?.0)
    }
}

/// Tells the initiator which of its operations a reply is for, and where in its results.
#[derive(Clone, Copy)]
pub struct ReplyTo {
    pub operation: u32,
    pub result_offset: u32,
}

impl ReplyTo {
    fn to_word(self) -> u64 {
        u64::from(self.operation) | u64::from(self.result_offset) << 32
    }

    fn from_word(word: u64) -> Self {
        Self { operation: word as u32, result_offset: (word >> 32) as u32 }
    }
}

/// An atomic on one run of elements. Its operands follow it, and then its compare values.
#[derive(Clone, Copy)]
pub struct AtomicRequest {
    pub reply_to: ReplyTo,
    pub op: AtomicOp,
    pub key: u64,
    pub offset: u64,
    /// In bytes.
    pub len: usize,
    pub notification: Option<Notification>,
}

impl AtomicRequest {
    const FIXED_BYTES: usize = 32;
    /// The longest run. Every worker's handler is given the data of a request of that length.
    pub const MAX_LEN: usize = (MIN_IMMEDIATE_BYTES - Self::FIXED_BYTES) / 32 * 16;

    pub fn body_len(self) -> usize {
        Self::FIXED_BYTES
            + self.len * (usize::from(self.op.writes()) + usize::from(self.op.compares()))
    }

    pub fn encode(self, body: &mut Vec<u8>) -> Active {
        let [data, len] = self.notification.map_or([0; 2], Notification::to_words);
        body.extend([self.key, self.offset, data, len].map(u64::to_le_bytes).as_flattened());
        let [family, datatype, op] = self.op.to_bytes();
        let op = u32::from_le_bytes([family, datatype, op, 0]);
        active(
            id::ATOMIC_REQUEST,
            [self.reply_to.to_word(), u64::from(op) | (self.len as u64) << 32],
        )
    }

    /// The request, its operands and its compare values.
    pub fn decode<'a>(message: &Message<'a>) -> Option<(Self, &'a [u8], &'a [u8])> {
        let ([reply_to, word], _) = words(message.header())?;
        let ([key, offset, data, total], values) = words(message.data()?)?;
        let [family, datatype, op, ..] = word.to_le_bytes();
        let (op, len) = (AtomicOp::from_bytes([family, datatype, op])?, (word >> 32) as usize);
        let (operands, compares) = values.split_at_checked(if op.writes() { len } else { 0 })?;
        let is_whole =
            len.is_multiple_of(op.size()) && compares.len() == if op.compares() { len } else { 0 };
        let (reply_to, notification) =
            (ReplyTo::from_word(reply_to), Notification::from_words([data, total]));
        let request = Self { reply_to, op, key, offset, len, notification };
        (is_whole && len <= Self::MAX_LEN).then_some((request, operands, compares))
    }
}

/// Its data is the elements' earlier values, if they were asked for.
pub struct AtomicReply {
    pub reply_to: ReplyTo,
    pub status: Result<(), Error>,
}

impl AtomicReply {
    const STATUSES: [Result<(), Error>; 4] =
        [Ok(()), Err(Error::StaleKey), Err(Error::OutOfBounds), Err(Error::AccessDenied)];

    pub fn encode(self) -> Active {
        let status = Self::STATUSES.iter().position(|&known| known == self.status);
        active(
            id::ATOMIC_REPLY,
            [self.reply_to.to_word(), status.expect("a target's only errors") as u64],
        )
    }

    pub fn decode(message: &Message) -> Option<Self> {
        let ([reply_to, status], _) = words(message.header())?;
        let status = *Self::STATUSES.get(usize::try_from(status).ok()?)?;
        Some(Self { reply_to: ReplyTo::from_word(reply_to), status })
    }
}
