//! Receives, peeks, claims and cancellation.

use spinwire::{Buffer, Endpoint, Error, Match};

use super::Port;
use super::books::Operation;
use crate::abi::*;
use crate::queue::{Entry, Failure};
use crate::status::{Code, Result, ensure};

/// Which messages a receive accepts.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub from: u64,
    /// The tag and the bits to ignore; `None` for untagged messages.
    pub tag: Option<(u64, u64)>,
}

const PROBING: u64 = FI_PEEK | FI_CLAIM | FI_DISCARD;

#[inline(always)]
fn pattern((tag, ignore): (u64, u64), source: Option<Endpoint>) -> Match {
    let pattern = Match::tag(tag & !ignore).mask(!ignore);
    source.map_or(pattern, |source| pattern.from(source))
}

impl Port {
    /// Receives with these flags, or else with the endpoint's default ones.
    #[inline(always)]
    pub fn receive(
        &mut self,
        wanted: Wanted,
        buffer: Buffer,
        context: Opaque,
        flags: Option<u64>,
    ) -> Result {
        let flags = self.books.receive.flags(flags);
        let kind = FI_RECV | if wanted.tag.is_some() { FI_TAGGED } else { FI_MSG };
        ensure(kind & !self.books.capabilities == 0, FI_EOPNOTSUPP)?;
        let operation = Operation::new(context, kind | flags & FI_COMPLETION);
        // Open MPI passes the flag for remote data to receives too.
        let special = flags & !(FI_COMPLETION | FI_MORE | FI_REMOTE_CQ_DATA);
        if special != 0 {
            return self.probe(wanted, buffer, operation, special);
        }
        let source = self.source(wanted)?;
        let Some(tag) = wanted.tag else {
            return self.books.receive_untagged(&mut self.worker, source, buffer, operation);
        };
        let posted = self.worker.recv_tagged(pattern(tag, source), buffer)?;
        self.books.track(&mut self.worker, operation, posted);
        Ok(())
    }

    #[inline(always)]
    fn source(&mut self, wanted: Wanted) -> Result<Option<Endpoint>> {
        if wanted.from == FI_ADDR_UNSPEC || self.books.capabilities & FI_DIRECTED_RECV == 0 {
            return Ok(None);
        }
        self.books.peers.endpoint(&mut self.worker, wanted.from).map(Some)
    }

    #[inline(never)]
    fn probe(
        &mut self,
        wanted: Wanted,
        buffer: Buffer,
        operation: Operation,
        flags: u64,
    ) -> Result {
        let tag = wanted.tag.ok_or(Code(FI_EBADFLAGS))?;
        ensure(flags & !PROBING == 0 && flags != PROBING && flags != FI_DISCARD, FI_EBADFLAGS)?;
        if flags & FI_PEEK == 0 {
            return self.redeem(operation, (flags & FI_DISCARD == 0).then_some(buffer));
        }
        if flags & FI_CLAIM != 0 {
            let context = operation.context;
            ensure(!context.is_null() && !self.books.claimed.contains_key(&context), FI_EINVAL)?;
        }
        // A program that only peeks always has an entry to read, so its reads make no progress.
        self.progress();
        let pattern = pattern(tag, self.source(wanted)?);
        let found = if flags == FI_PEEK {
            self.worker.probe(pattern)?
        } else if let Some((message, envelope)) = self.worker.claim(pattern)? {
            if flags & FI_CLAIM != 0 {
                self.books.claimed.insert(operation.context, (message, envelope));
            } else {
                self.worker.discard(message)?;
            }
            Some(envelope)
        } else {
            None
        };
        match found {
            Some(envelope) => {
                // The answer is all that a peek is for, so it is never suppressed.
                let operation = Operation { flags: operation.flags | FI_COMPLETION, ..operation };
                self.books.report_receive(&mut self.worker, operation, envelope.into(), Ok(()));
            }
            None => {
                let mut entry = Entry::new(operation.context, FI_TAGGED | FI_RECV);
                entry.fields.tag = tag.0;
                self.books.receive.queue.fail(Failure { entry, error: None });
            }
        }
        Ok(())
    }

    /// Receives a claimed message, or with no buffer discards it.
    fn redeem(&mut self, operation: Operation, buffer: Option<Buffer>) -> Result {
        let &(message, envelope) =
            self.books.claimed.get(&operation.context).ok_or(Code(FI_EINVAL))?;
        if let Some(buffer) = buffer {
            let posted = self.worker.fetch(message, buffer)?;
            self.books.track(&mut self.worker, operation, posted);
        } else {
            self.worker.discard(message)?;
            self.books.report_receive(&mut self.worker, operation, envelope.into(), Ok(()));
        }
        self.books.claimed.remove(&operation.context);
        Ok(())
    }

    /// Cancels one operation with this context, if there is one that has not gone too far.
    pub fn cancel(&mut self, context: Opaque) {
        if context.is_null() {
            return;
        }
        if let Some(operation) = self.books.untagged.withdraw(context) {
            let cancelled = Err(Error::Cancelled);
            return self.books.report_receive(
                &mut self.worker,
                operation,
                Default::default(),
                cancelled,
            );
        }
        let candidates =
            self.books.pending.iter().filter(|(_, operation)| operation.context == context);
        for &(request, _) in candidates {
            if self.worker.cancel(request).is_ok() {
                break;
            }
        }
        self.progress();
    }
}
