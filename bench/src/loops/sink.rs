//! The receiver of a tagged stream, whose handler posts each buffer again as soon as it is filled.

use spinwire::{Buffer, Completion, Context, Handler, Posted};

use super::exchange::Half;
use super::tagged::DATA_TAG;
use crate::failure::{Failure, Result};
use crate::pattern;
use crate::plan::Plan;
use crate::side::{Side, Waiting};

pub struct Sink<const VERIFY: bool> {
    window: usize,
    /// The buffers that are not posted.
    idle: Vec<Buffer>,
    /// The receives that are still to be posted.
    wanted: u64,
    /// If messages are verified, the number of the one that the next receive gets.
    next_number: u64,
    failure: Option<Failure>,
}

impl<const VERIFY: bool> Sink<VERIFY> {
    /// Posts a buffer until it finds no message waiting, or no more are wanted.
    #[inline(always)]
    fn offer(&mut self, cx: &mut Context, mut buffer: Buffer) -> Result {
        while self.wanted != 0 {
            let number = self.next_number;
            self.wanted -= 1;
            self.next_number += u64::from(VERIFY);
            buffer = match cx.recv_tagged(DATA_TAG, buffer)? {
                Posted::Done(completion) => Self::checked(completion, number)?,
                Posted::Pending(request) if VERIFY => {
                    return Ok(cx.set_request_data(request, number)?);
                }
                Posted::Pending(_) => return Ok(()),
            };
        }
        self.idle.push(buffer);
        Ok(())
    }

    #[inline(always)]
    fn checked(completion: Completion, number: u64) -> Result<Buffer> {
        let buffer = completion.checked()?.buffer;
        if VERIFY {
            pattern::check(&buffer, number)?;
        }
        Ok(buffer)
    }

    fn poll_until(&mut self, side: &mut Side, is_done: impl Fn(&Self) -> bool) -> Result {
        let (mut waiting, mut wanted) = (Waiting::default(), self.wanted);
        while !is_done(self) && self.failure.is_none() {
            side.poll(self, &mut waiting)?;
            if std::mem::replace(&mut wanted, self.wanted) != self.wanted {
                waiting = Waiting::default();
            }
        }
        self.failure.take().map_or(Ok(()), Err)
    }
}

impl<const VERIFY: bool> Handler for Sink<VERIFY> {
    #[inline(always)]
    fn on_completion(&mut self, cx: &mut Context, completion: Completion) {
        let number = completion.user_data;
        let outcome = match Self::checked(completion, number) {
            Ok(buffer) => self.offer(cx, buffer),
            Err(failure) => Err(failure),
        };
        if let Err(failure) = outcome {
            self.failure.get_or_insert(failure);
        }
    }
}

impl<const VERIFY: bool> Half for Sink<VERIFY> {
    fn new(side: &mut Side, plan: &Plan) -> Result<Self> {
        let window = plan.window();
        let idle = (0..window).map(|_| side.buffer(plan, plan.size)).collect::<Result<_>>()?;
        Ok(Self { window, idle, wanted: 0, next_number: 0, failure: None })
    }

    fn post(&mut self, side: &mut Side) -> Result {
        self.post_many(side, 1)
    }

    fn post_many(&mut self, side: &mut Side, count: u64) -> Result {
        self.wanted += count;
        while self.wanted != 0
            && let Some(buffer) = self.idle.pop()
        {
            self.offer(&mut side.worker, buffer)?;
        }
        self.poll_until(side, |sink| sink.wanted == 0)
    }

    fn drain(&mut self, side: &mut Side) -> Result {
        self.poll_until(side, |sink| sink.idle.len() == sink.window)
    }
}
