//! Matching for untagged messages: the earliest receive takes the earliest message, by source alone.

use std::collections::VecDeque;

use spinwire::{Buffer, Context, Endpoint, Error, Message, Stored};

use super::books::{Arrival, Books, Operation};
use super::confirm::answer;
use crate::abi::Opaque;
use crate::status::{Result, report};

#[derive(Default)]
pub struct Untagged {
    posted: VecDeque<Receive>,
    unexpected: VecDeque<Kept>,
}

struct Receive {
    source: Option<Endpoint>,
    buffer: Buffer,
    operation: Operation,
}

#[derive(Clone, Copy)]
struct Kept {
    message: Stored,
    source: Endpoint,
    extra: u64,
    token: u64,
}

fn accepts(wanted: Option<Endpoint>, source: Endpoint) -> bool {
    wanted.is_none_or(|wanted| wanted == source)
}

impl Untagged {
    pub fn withdraw(&mut self, context: Opaque) -> Option<Operation> {
        let position =
            self.posted.iter().position(|receive| receive.operation.context == context)?;
        self.posted.remove(position).map(|receive| receive.operation)
    }
}

impl Books {
    #[inline(never)]
    pub fn receive_untagged(
        &mut self,
        cx: &mut Context,
        source: Option<Endpoint>,
        buffer: Buffer,
        operation: Operation,
    ) -> Result {
        let unexpected = &self.untagged.unexpected;
        if let Some(position) = unexpected.iter().position(|kept| accepts(source, kept.source)) {
            self.fetch(cx, unexpected[position], buffer, operation)?;
            self.untagged.unexpected.remove(position);
        } else if let Some(error) = source.and_then(|source| self.peers.end_of(source)) {
            return Err(error.into());
        } else {
            self.untagged.posted.push_back(Receive { source, buffer, operation });
        }
        Ok(())
    }

    fn fetch(
        &mut self,
        cx: &mut Context,
        kept: Kept,
        buffer: Buffer,
        operation: Operation,
    ) -> std::result::Result<(), Error> {
        let posted = cx.fetch(kept.message, buffer)?;
        self.track(cx, Operation { extra: kept.extra, ..operation }, posted);
        confirm_match(cx, kept.source, kept.token);
        Ok(())
    }

    pub fn on_untagged(
        &mut self,
        cx: &mut Context,
        message: Message<'_>,
        [extra, token]: [u64; 2],
    ) {
        let source = message.endpoint();
        let posted = &mut self.untagged.posted;
        let position = posted.iter().position(|receive| accepts(receive.source, source));
        let receive = position.and_then(|position| posted.remove(position));
        let keep = |cx: &mut Context, message| {
            cx.keep(message).map(|message| Kept { message, source, extra, token })
        };
        let Some(Receive { mut buffer, operation, .. }) = receive else {
            return match keep(cx, message) {
                Ok(kept) => self.untagged.unexpected.push_back(kept),
                Err(error) => report(format_args!("cannot keep a message: {error}")),
            };
        };
        let mut arrival = Arrival { source: Some(source), tag: 0, extra, len: 0 };
        if let Some(data) = message.data() {
            arrival.len = data.len().min(buffer.len());
            buffer[..arrival.len].copy_from_slice(&data[..arrival.len]);
            let status = if arrival.len == data.len() {
                Ok(())
            } else {
                Err(Error::Truncated { len: data.len() })
            };
            self.report_receive(cx, operation, arrival, status);
            confirm_match(cx, source, token);
        } else if let Err(error) =
            keep(cx, message).and_then(|kept| self.fetch(cx, kept, buffer, operation))
        {
            self.report_receive(cx, operation, arrival, Err(error));
        }
    }

    /// Fails the receives that wait for a peer that has ended.
    pub fn fail_untagged(&mut self, cx: &mut Context, peer: Endpoint, error: Error) {
        for receive in std::mem::take(&mut self.untagged.posted) {
            if receive.source == Some(peer) {
                self.report_receive(cx, receive.operation, Arrival::default(), Err(error));
            } else {
                self.untagged.posted.push_back(receive);
            }
        }
    }
}

fn confirm_match(cx: &mut Context, source: Endpoint, token: u64) {
    if token != 0 {
        answer(cx, source, token);
    }
}
