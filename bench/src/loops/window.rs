//! The buffers of the operations in flight, which are used in turn.

use std::mem;

use spinwire::{Buffer, Posted, Refused, Request};

use crate::failure::Result;
use crate::pattern;
use crate::plan::Plan;
use crate::side::Side;

pub struct Window {
    slots: Box<[Slot]>,
    next: usize,
    /// With `--verify`, how many messages have been started.
    verified: Option<u64>,
}

#[derive(Default)]
pub struct Slot {
    /// Empty while the worker has it.
    pub buffer: Buffer,
    request: Option<Request>,
    /// The message that the buffer must hold once its operation has ended.
    expected: Option<u64>,
}

impl Window {
    pub fn new(side: &mut Side, plan: &Plan) -> Result<Self> {
        let slot = |_| Ok(Slot { buffer: side.buffer(plan, plan.size)?, ..Slot::default() });
        let slots = (0..plan.window()).map(slot).collect::<Result<_>>()?;
        Ok(Self { slots, next: 0, verified: plan.verify.then_some(0) })
    }

    /// The position of the slot whose turn is next.
    #[inline(always)]
    pub fn position(&self) -> usize {
        self.next
    }

    #[inline(always)]
    fn turn(&mut self) -> (&mut Slot, Option<u64>) {
        let at = self.next;
        self.next = if at + 1 == self.slots.len() { 0 } else { at + 1 };
        (&mut self.slots[at], self.verified.as_mut().map(|count| mem::replace(count, *count + 1)))
    }

    /// The next buffer, with its message, of a sender that never gives one to the worker.
    #[inline(always)]
    pub fn lend(&mut self) -> &mut [u8] {
        let (slot, message) = self.turn();
        if let Some(message) = message {
            pattern::fill(&mut slot.buffer, message);
        }
        &mut slot.buffer
    }

    /// Copies an arrived message into the next buffer.
    #[inline(always)]
    pub fn store(&mut self, bytes: &[u8]) -> Result {
        let (slot, message) = self.turn();
        let len = slot.buffer.len();
        slot.buffer.copy_from_slice(bytes.get(..len).ok_or(spinwire::Error::Truncated { len })?);
        message.map_or(Ok(()), |message| pattern::check(&slot.buffer, message))
    }

    /// Waits for the next slot, and puts a message in it.
    #[inline(always)]
    pub fn outgoing(&mut self, side: &mut Side) -> Result<&mut Slot> {
        let (slot, message) = self.turn();
        slot.settle(side)?;
        if let Some(message) = message {
            pattern::fill(&mut slot.buffer, message);
        }
        Ok(slot)
    }

    /// Waits for the next slot, which is to receive a message.
    #[inline(always)]
    pub fn incoming(&mut self, side: &mut Side) -> Result<&mut Slot> {
        let (slot, message) = self.turn();
        slot.settle(side)?;
        if message.is_some() {
            slot.expected = message;
        }
        Ok(slot)
    }

    #[inline(always)]
    pub fn drain(&mut self, side: &mut Side) -> Result {
        for slot in &mut self.slots {
            slot.settle(side)?;
        }
        Ok(())
    }
}

impl Slot {
    /// Gives the buffer to an operation.
    #[inline(always)]
    pub fn post(
        &mut self,
        start: impl FnOnce(Buffer) -> std::result::Result<Posted, Refused>,
    ) -> Result {
        match start(mem::take(&mut self.buffer))? {
            Posted::Pending(request) => self.request = Some(request),
            Posted::Done(completion) => self.restore(completion.checked()?.buffer)?,
        }
        Ok(())
    }

    #[inline(always)]
    pub fn settle(&mut self, side: &mut Side) -> Result {
        match self.request.take() {
            Some(request) => self.restore(side.complete(request, |completion| completion.buffer)?),
            None => Ok(()),
        }
    }

    #[inline(always)]
    fn restore(&mut self, buffer: Buffer) -> Result {
        // What it replaces is empty, and not worth the test that dropping it takes.
        mem::forget(mem::replace(&mut self.buffer, buffer));
        self.expected.map_or(Ok(()), |message| pattern::check(&self.buffer, message))
    }
}
