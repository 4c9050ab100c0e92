//! UCX's loops of tagged messages, as a user would first write them.
//!
//! Every operation takes an owned buffer and is tested in turn, and nothing here has an inlining
//! hint. The sender writes each cache line of a message, and the receiver reads each.

use std::hint::black_box;

use spinwire::{Buffer, Hold, Posted};

use super::exchange::Half;
use super::tagged::DATA_TAG;
use crate::failure::Result;
use crate::plan::Plan;
use crate::side::{Side, Waiting};

const LINE_BYTES: usize = 64;

pub type Sender = Operations<true>;
pub type Receiver = Operations<false>;

/// The sends or the receives in flight.
pub struct Operations<const SENDS: bool> {
    pending: Vec<Option<Posted>>,
    idle: Vec<Buffer>,
    next: usize,
    round: u8,
}

impl<const SENDS: bool> Operations<SENDS> {
    fn finish(side: &mut Side, posted: Posted) -> Result<Buffer> {
        let mut waiting = Waiting::default();
        let completion = match posted {
            Posted::Done(completion) => completion,
            Posted::Pending(request) => loop {
                if let Some(completion) = side.worker.test(request)? {
                    break completion;
                }
                side.poll(&mut Hold, &mut waiting)?;
            },
        };
        let buffer = completion.checked()?.buffer;
        if !SENDS {
            black_box(buffer.iter().step_by(LINE_BYTES).fold(0, |sum, byte| sum ^ byte));
        }
        Ok(buffer)
    }
}

impl<const SENDS: bool> Half for Operations<SENDS> {
    fn new(side: &mut Side, plan: &Plan) -> Result<Self> {
        let window = 0..plan.window();
        let idle = window.clone().map(|_| side.buffer(plan, plan.size)).collect::<Result<_>>()?;
        Ok(Self { pending: window.map(|_| None).collect(), idle, next: 0, round: 0 })
    }

    fn post(&mut self, side: &mut Side) -> Result {
        let mut buffer = match self.pending[self.next].take() {
            Some(posted) => Self::finish(side, posted)?,
            None => self.idle.pop().expect("a slot that is not pending has an idle buffer"),
        };
        self.pending[self.next] = Some(if SENDS {
            self.round = self.round.wrapping_add(1);
            buffer.iter_mut().step_by(LINE_BYTES).for_each(|byte| *byte = self.round);
            side.worker.send_tagged(side.peer, DATA_TAG, buffer)?
        } else {
            side.worker.recv_tagged(DATA_TAG, buffer)?
        });
        self.next = if self.next + 1 == self.pending.len() { 0 } else { self.next + 1 };
        Ok(())
    }

    fn drain(&mut self, side: &mut Side) -> Result {
        for posted in self.pending.iter_mut().filter_map(Option::take) {
            self.idle.push(Self::finish(side, posted)?);
        }
        Ok(())
    }
}
