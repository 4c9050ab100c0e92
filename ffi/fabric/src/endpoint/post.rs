//! Checks each kind of transfer, and divides it into steps.

use spinwire::{Buffer, HeapBuffer, Key, Tag};

use super::shared::{COMPLETION_FLAGS, Shared};
use super::transmit::{Step, Transmitter};
use crate::abi::*;
use crate::atomic::AtomicOp;
use crate::attributes::{DEFAULT_TRANSMIT_FLAGS, INJECT_BYTES, LATE_COMPLETION};
use crate::error::{Result, ensure};
use crate::memory::IoVector;
use crate::resources::Entry;
use crate::wire::{self, AtomicRequest, Notification, ReplyTo};

const TRANSMIT_FLAGS: u64 = DEFAULT_TRANSMIT_FLAGS | FI_REMOTE_CQ_DATA | FI_MORE | FI_FENCE;

/// How a transfer is posted.
#[derive(Clone, Copy)]
pub enum Mode {
    /// With the endpoint's default flags.
    Default,
    Flags(u64),
    /// Its buffer is free at once, and it has no completion entry.
    Inject,
}

/// What every kind of transfer has.
#[derive(Clone, Copy)]
pub struct Header {
    /// An index of the address vector.
    pub to: u64,
    pub context: Opaque,
    pub data: Option<u64>,
    pub mode: Mode,
}

impl Header {
    /// The transfer's flags, with its kind and direction, if it may be posted with `len` bytes.
    fn check(self, shared: &Shared, kind: u64, len: usize) -> Result<u64> {
        let flags = match self.mode {
            Mode::Default => shared.config.transmit.flags(None),
            Mode::Flags(flags) => shared.config.transmit.flags(Some(flags)),
            Mode::Inject => FI_INJECT,
        };
        shared.config.require(kind)?;
        ensure(flags & !TRANSMIT_FLAGS == 0, FI_EBADFLAGS)?;
        ensure(flags & FI_INJECT == 0 || len <= INJECT_BYTES, FI_EMSGSIZE)?;
        Ok(flags | kind)
    }
}

/// `tag` is `None` for an untagged message.
#[inline(always)]
pub fn message_tag(tag: Option<u64>, data: Option<u64>, flags: u64) -> Tag {
    let tag = tag.map_or(Tag::new(0).space(wire::UNTAGGED_SPACE), Tag::new);
    tag.extra(wire::pack_cq_data(data)).more(flags & FI_MORE != 0)
}

#[inline(always)]
pub fn message_kind(tag: Option<u64>) -> u64 {
    if tag.is_some() { FI_TAGGED } else { FI_MSG }
}

pub fn send(
    transmitter: &mut Transmitter,
    shared: &mut Shared,
    header: Header,
    tag: Option<u64>,
    mut buffers: IoVector,
) -> Result {
    let flags = header.check(shared, FI_SEND | message_kind(tag), buffers.len())?;
    let (peer, tag) = (shared.peer(header.to)?, message_tag(tag, header.data, flags));
    let is_immediate =
        flags & (FI_INJECT | LATE_COMPLETION | FI_FENCE) == FI_INJECT && transmitter.is_clear();
    let buffer = match buffers.is_contiguous() && (is_immediate || flags & FI_INJECT == 0) {
        true => buffers.split_off_front(usize::MAX).into(),
        false => buffers.into_copy(),
    };
    if is_immediate {
        // It is refused rather than queued, since the program may make no further call that would send it on.
        shared.cx.try_send_tagged(peer, tag, &buffer)?;
        shared.complete(flags, Entry::new(header.context, flags & COMPLETION_FLAGS), Ok(()));
        return Ok(());
    }
    let tag = if flags & FI_MATCH_COMPLETE != 0 { tag.synchronous() } else { tag };
    let index = transmitter.open(shared, peer, header.context, flags, IoVector::default());
    transmitter.push(shared, index, Step::Send(tag, buffer));
    transmitter.finish_posting(shared, index)
}

/// A write or a read, by `direction`. Each pair of a buffer and a remote range is one put or get.
pub fn rma(
    transmitter: &mut Transmitter,
    shared: &mut Shared,
    header: Header,
    direction: u64,
    mut buffers: IoVector,
    ranges: &[fi_rma_iov],
) -> Result {
    let (len, writes) = (buffers.len(), direction == FI_WRITE);
    let flags = header.check(shared, FI_RMA | direction, if writes { len } else { 0 })?;
    // As in other providers, the ranges may have more room than the buffers need.
    let room = ranges.iter().fold(0, |room: usize, range| room.saturating_add(range.len));
    ensure(!ranges.is_empty() && len <= room, FI_EINVAL)?;
    let peer = shared.peer(header.to)?;
    let owner = shared.cx.endpoint_info(peer)?.peer.ok_or(spinwire::Error::NotConnected)?;
    let addressing = shared.resources.regions.addressing();
    let index = transmitter.open(shared, peer, header.context, flags, IoVector::default());
    let (mut ranges, mut range) = (ranges.iter(), fi_rma_iov { len: 0, ..ranges[0] });
    loop {
        while range.len == 0
            && buffers.len() != 0
            && let Some(&next) = ranges.next()
        {
            range = next;
        }
        let part = buffers.split_off_front(range.len);
        let (key, offset) =
            (Key::numbered(owner, range.key), addressing.offset(range.key, range.addr));
        (range.addr, range.len) =
            (range.addr.wrapping_add(part.len() as u64), range.len - part.len());
        let (is_last, is_whole) = (buffers.len() == 0, part.len() == len);
        let step = if writes {
            let notification =
                header.data.filter(|_| is_last).map(|data| Notification { data, len }.encode());
            if notification.is_some() && !is_whole {
                transmitter.push(shared, index, Step::OrderAfterRma);
            }
            let buffer = if flags & FI_INJECT != 0 { Buffer::copy_of(&*part) } else { part.into() };
            Step::Write(key, offset, buffer, notification)
        } else {
            Step::Read(key, offset, part.into())
        };
        transmitter.push(shared, index, step);
        if is_last {
            break;
        }
    }
    if writes {
        // Whatever the completion level, since only the target knows whether the key is good.
        transmitter.push(shared, index, Step::Confirm);
    }
    transmitter.finish_posting(shared, index)
}

/// An atomic's local elements. Those that its operation does not use are empty.
#[derive(Default)]
pub struct AtomicBuffers {
    pub operands: IoVector,
    pub compares: IoVector,
    pub results: IoVector,
}

/// The target's endpoint carries atomics out, a run of elements at a time. The worker's own atomics
/// are for single integer words, and would not be atomic with respect to the rest.
pub fn atomic(
    transmitter: &mut Transmitter,
    shared: &mut Shared,
    header: Header,
    op: AtomicOp,
    buffers: AtomicBuffers,
    ranges: &[fi_rma_ioc],
) -> Result {
    let AtomicBuffers { mut operands, mut compares, results } = buffers;
    let len = if op.writes() { operands.len() } else { results.len() };
    let direction = if op.fetches() { FI_READ } else { FI_WRITE };
    let flags = header.check(shared, FI_ATOMIC | direction, operands.len())?;
    ensure(len / op.size() <= op.max_count(), FI_EMSGSIZE)?;
    let room = ranges.iter().fold(0, |room: usize, range| room.saturating_add(range.count));
    let has_all =
        (!op.fetches() || results.len() >= len) && (!op.compares() || compares.len() >= len);
    ensure(len != 0 && len / op.size() <= room && has_all, FI_EINVAL)?;
    let (peer, addressing) = (shared.peer(header.to)?, shared.resources.regions.addressing());
    let index = transmitter.open(shared, peer, header.context, flags, results);
    let mut done = 0;
    for &fi_rma_ioc { addr, count, key } in ranges {
        let (start, end) = (done, done + (len - done).min(count.saturating_mul(op.size())));
        while done < end {
            let run = (end - done).min(AtomicRequest::MAX_LEN);
            let request = AtomicRequest {
                reply_to: ReplyTo { operation: index as u32, result_offset: done as u32 },
                op,
                key,
                offset: addressing.offset(key, addr).saturating_add((done - start) as u64),
                len: run,
                notification: header
                    .data
                    .filter(|_| done + run == len)
                    .map(|data| Notification { data, len }),
            };
            let mut body = Vec::with_capacity(request.body_len());
            let active = request.encode(&mut body);
            operands.gather(run, &mut body);
            compares.gather(run, &mut body);
            transmitter.push(shared, index, Step::Atomic(active, Buffer::from_vec(body)));
            done += run;
        }
    }
    transmitter.finish_posting(shared, index)
}
