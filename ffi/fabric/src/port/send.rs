//! Sends of both kinds.

use spinwire::{Active, Buffer, Endpoint, Error, HeapBuffer, Tag};

use super::books::Operation;
use super::confirm::headed;
use super::{HAS_DATA, Port, id};
use crate::abi::*;
use crate::offer::{INJECT_BYTES, LATE_COMPLETION, SEND_FLAGS};
use crate::status::{Result, ensure};

/// Where a message goes, and what goes with it.
#[derive(Clone, Copy)]
pub struct Outgoing {
    pub to: u64,
    /// `None` for an untagged message.
    pub tag: Option<u64>,
    pub data: Option<u64>,
}

impl Outgoing {
    #[inline(always)]
    fn kind(self) -> u64 {
        FI_SEND | if self.tag.is_some() { FI_TAGGED } else { FI_MSG }
    }

    #[inline(always)]
    fn label(self, flags: u64, token: u64) -> Result<Label> {
        let extra = self.data.map_or(0, |data| HAS_DATA | u64::from(data as u32));
        let more = flags & FI_MORE != 0;
        Ok(match self.tag.map(|tag| Tag::new(tag).extra(extra).more(more)) {
            Some(tag) if flags & FI_MATCH_COMPLETE != 0 => Label::Tagged(tag.synchronous()),
            Some(tag) => Label::Tagged(tag),
            None => Label::Untagged(headed(id::UNTAGGED, [extra, token])?.more(more)),
        })
    }
}

enum Label {
    Tagged(Tag),
    Untagged(Active),
}

impl Port {
    #[inline(always)]
    fn destination(&mut self, outgoing: Outgoing) -> Result<Endpoint> {
        ensure(outgoing.kind() & !self.books.capabilities == 0, FI_EOPNOTSUPP)?;
        self.books.peers.endpoint(&mut self.worker, outgoing.to)
    }

    /// Copies a short message out now, or refuses it. It is never queued, since the program may
    /// make no further call that would send it on.
    #[inline(always)]
    pub fn inject(&mut self, outgoing: Outgoing, bytes: &[u8]) -> Result {
        ensure(bytes.len() <= INJECT_BYTES, FI_EMSGSIZE)?;
        let peer = self.destination(outgoing)?;
        let sent = match outgoing.label(0, 0)? {
            Label::Tagged(tag) => self.worker.try_send_tagged(peer, tag, bytes),
            Label::Untagged(active) => self.worker.try_send(peer, active, bytes),
        };
        sent.map_err(|error| self.refuse(error).into())
    }

    /// Makes progress, so that a program that only tries again gets through.
    #[cold]
    fn refuse(&mut self, error: Error) -> Error {
        self.progress();
        error
    }

    /// Sends with these flags, or else with the endpoint's default ones.
    #[inline(always)]
    pub fn send(
        &mut self,
        outgoing: Outgoing,
        buffer: Buffer,
        context: Opaque,
        flags: Option<u64>,
    ) -> Result {
        let flags = self.books.transmit.flags(flags);
        let operation = Operation::new(context, outgoing.kind() | flags);
        if flags & !(FI_COMPLETION | FI_INJECT_COMPLETE | FI_REMOTE_CQ_DATA | FI_MORE) != 0 {
            return self.send_with_care(outgoing, buffer, operation, flags);
        }
        let peer = self.destination(outgoing)?;
        self.post(peer, outgoing, buffer, operation)
    }

    #[inline(always)]
    fn post(
        &mut self,
        peer: Endpoint,
        outgoing: Outgoing,
        buffer: Buffer,
        operation: Operation,
    ) -> Result {
        let posted = match outgoing.label(operation.flags, operation.token)? {
            Label::Tagged(tag) => self.worker.send_tagged(peer, tag, buffer)?,
            Label::Untagged(active) => self.worker.send(peer, active, buffer)?,
        };
        self.books.track(&mut self.worker, operation, posted);
        Ok(())
    }

    /// A send whose buffer is free at once, or whose completion comes late.
    #[inline(never)]
    fn send_with_care(
        &mut self,
        outgoing: Outgoing,
        mut buffer: Buffer,
        mut operation: Operation,
        flags: u64,
    ) -> Result {
        ensure(flags & !SEND_FLAGS == 0, FI_EBADFLAGS)?;
        let peer = self.destination(outgoing)?;
        if flags & FI_INJECT != 0 {
            if flags & LATE_COMPLETION == 0 {
                self.inject(outgoing, &buffer)?;
                self.books.report_send(operation, Ok(()));
                return Ok(());
            }
            ensure(buffer.len() <= INJECT_BYTES, FI_EMSGSIZE)?;
            buffer = Buffer::copy_of(&buffer[..]);
        }
        if flags & FI_MATCH_COMPLETE != 0 && outgoing.tag.is_none() {
            operation.token = self.books.unconfirmed.expect(peer);
        }
        self.post(peer, outgoing, buffer, operation)
            .inspect_err(|_| self.books.unconfirmed.abandon(peer, operation.token))
    }
}
