//! The two plain kinds of wait: for a request, and for a condition.

use std::task::Waker;

use super::Failed;
use super::shared::{Shared, Wait};
use super::tables::{Interest, SlotId, Tables, Watch};
use crate::{Completion, Context, Error};

struct Operation<Start> {
    start: Option<Start>,
    slot: Option<SlotId>,
    refusal: Option<Failed>,
}

impl<Start> Wait for Operation<Start>
where
    Start: FnOnce(&mut Context, &mut Tables) -> Result<Option<SlotId>, Failed>,
{
    type Output = Result<Option<Completion>, Failed>;

    #[inline]
    fn start(&mut self, cx: &mut Context, tables: &mut Tables) {
        match self.start.take().map(|start| start(cx, tables)) {
            Some(Ok(slot)) => self.slot = slot,
            Some(Err(refusal)) => self.refusal = Some(refusal),
            None => {}
        }
    }

    #[inline]
    fn finish(&mut self, _: &mut Context, tables: &mut Tables) -> Option<Self::Output> {
        if self.slot.is_none() {
            return Some(self.refusal.take().map_or(Ok(None), Err));
        }
        tables.slots.take(&mut self.slot).map(|completion| Failed::check(completion).map(Some))
    }

    fn park(&mut self, tables: &mut Tables, waker: &Waker) {
        if let Some(slot) = &self.slot {
            tables.park(slot, waker);
        }
    }

    fn abandon(&mut self, cx: &mut Context, tables: &mut Tables) {
        if let Some(slot) = self.slot.take() {
            tables.cancel(cx, slot);
        }
    }
}

struct Condition<Check> {
    interest: Interest,
    check: Check,
    watch: Watch,
}

impl<R, Check: FnMut(&mut Context, &mut Tables) -> Option<R>> Wait for Condition<Check> {
    type Output = R;

    fn finish(&mut self, cx: &mut Context, tables: &mut Tables) -> Option<R> {
        (self.check)(cx, tables).inspect(|_| tables.unwatch(&mut self.watch))
    }

    fn park(&mut self, tables: &mut Tables, waker: &Waker) {
        tables.watch(&mut self.watch, self.interest, waker);
    }

    fn abandon(&mut self, _: &mut Context, tables: &mut Tables) {
        tables.unwatch(&mut self.watch);
    }
}

impl Shared {
    /// Starts an operation and waits for it, unless `start` finds that there is nothing to do.
    #[inline]
    pub(super) fn operate(
        &self,
        start: impl FnOnce(&mut Context, &mut Tables) -> Result<Option<SlotId>, Failed>,
    ) -> impl Future<Output = Result<Result<Option<Completion>, Failed>, Error>> {
        self.wait(Operation { start: Some(start), slot: None, refusal: None })
    }

    /// Waits until `check`, which is tried whenever `interest` is notified, has an answer.
    pub(super) fn until<R>(
        &self,
        interest: Interest,
        check: impl FnMut(&mut Context, &mut Tables) -> Option<R>,
    ) -> impl Future<Output = Result<R, Error>> {
        self.wait(Condition { interest, check, watch: Watch::default() })
    }
}
