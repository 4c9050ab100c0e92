//! A tagged receive that can be dropped without losing a message.

use std::task::Waker;

use super::Failed;
use super::shared::Wait;
use super::tables::{Interest, Purpose, SlotId, Tables, Watch, heap_buffer};
use crate::{Buffer, Completion, Context, Error, Match, Posted};

pub(super) struct Receive {
    wanted: Match,
    /// The caller's buffer, while no request has it.
    buffer: Option<Buffer>,
    slot: Option<SlotId>,
    serial: u64,
    refusal: Option<Failed>,
    watch: Watch,
}

impl Receive {
    /// Without a buffer, it waits for the message and then allocates one.
    #[inline]
    pub fn new(wanted: Match, buffer: Option<Buffer>) -> Self {
        Self { wanted, buffer, slot: None, serial: 0, refusal: None, watch: Watch::default() }
    }

    /// Takes over a dropped receive's message, unless this one has matched a message itself.
    #[cold]
    fn adopt(&mut self, cx: &mut Context, tables: &mut Tables, position: usize) {
        if let Some(slot) = &self.slot {
            let request = tables.slots.request(slot);
            if !request.is_some_and(|request| cx.matched(request) == Ok(None)) {
                return;
            }
            tables.try_cancel(cx, slot);
            let Some(cancelled) = tables.slots.take(&mut self.slot) else { return };
            self.buffer = Some(cancelled.buffer);
        }
        let (serial, slot) = tables.orphans.adopt(position);
        (self.serial, self.slot) = (serial, Some(slot));
    }

    #[inline]
    fn post(&mut self, cx: &mut Context) -> Result<Option<Posted>, Failed> {
        match self.buffer.take() {
            Some(buffer) => Ok(Some(cx.recv_tagged(self.wanted, buffer)?)),
            None => self.post_if_arrived(cx),
        }
    }

    /// A message for which there is no memory stays, so a short buffer can still take it away.
    fn post_if_arrived(&self, cx: &mut Context) -> Result<Option<Posted>, Failed> {
        let Some(envelope) = cx.probe(self.wanted)? else { return Ok(None) };
        Ok(Some(cx.recv_tagged(self.wanted, heap_buffer(envelope.len)?)?))
    }
}

/// Moves an adopted message into the buffer of the receive that adopted it.
#[cold]
fn copy_into(mut buffer: Buffer, completion: &mut Completion) {
    let len = completion.data().len().min(buffer.len());
    buffer[..len].copy_from_slice(&completion.data()[..len]);
    if completion.status.is_ok() && len < completion.len {
        completion.status = Err(Error::Truncated { len: completion.len });
    }
    completion.buffer = buffer;
}

impl Wait for Receive {
    type Output = Result<Completion, Failed>;

    #[inline]
    fn start(&mut self, cx: &mut Context, tables: &mut Tables) {
        if self.refusal.is_some() {
            return;
        }
        if let Some(position) = tables.orphans.position(self.wanted) {
            self.adopt(cx, tables, position);
        } else if self.slot.is_none() {
            self.serial = tables.orphans.next_serial();
            match self.post(cx) {
                Ok(posted) => {
                    let purpose = Purpose::Receive(self.wanted);
                    self.slot = posted.map(|posted| tables.slots.insert(cx, posted, purpose));
                }
                Err(refusal) => self.refusal = Some(refusal),
            }
        }
    }

    #[inline]
    fn finish(&mut self, _: &mut Context, tables: &mut Tables) -> Option<Self::Output> {
        if self.slot.is_some() || self.refusal.is_some() {
            tables.unwatch(&mut self.watch);
        }
        let Some(mut completion) = tables.slots.take(&mut self.slot) else {
            return self.refusal.take().map(Err);
        };
        if let Some(buffer) = self.buffer.take() {
            copy_into(buffer, &mut completion);
        }
        Some(Failed::check(completion))
    }

    fn park(&mut self, tables: &mut Tables, waker: &Waker) {
        match &self.slot {
            Some(slot) => tables.park(slot, waker),
            None => tables.watch(&mut self.watch, Interest::Unexpected(self.wanted), waker),
        }
    }

    fn abandon(&mut self, cx: &mut Context, tables: &mut Tables) {
        tables.unwatch(&mut self.watch);
        if let Some(slot) = self.slot.take() {
            tables.abandon_receive(cx, self.wanted, self.serial, slot);
        }
    }
}
