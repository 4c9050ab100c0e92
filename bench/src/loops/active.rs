//! Active messages.

use std::collections::VecDeque;

use spinwire::{Active, Completion, Context, Handler, Message, Stored};

use super::exchange::Half;
use super::window::Window;
use crate::failure::{Failure, Result};
use crate::plan::Plan;
use crate::side::{Side, Waiting};

const DATA_ID: u16 = 1;

/// `IMMEDIATE` if the messages are short enough to be copied out on the spot.
pub struct Sender<const IMMEDIATE: bool> {
    window: Window,
    batch: usize,
}

impl<const IMMEDIATE: bool> Half for Sender<IMMEDIATE> {
    fn new(side: &mut Side, plan: &Plan) -> Result<Self> {
        Ok(Self { window: Window::new(side, plan)?, batch: plan.hinted_sends() })
    }

    #[inline(always)]
    fn post(&mut self, side: &mut Side) -> Result {
        let id = Active::new(DATA_ID).more(self.window.position() < self.batch);
        if IMMEDIATE {
            let bytes = &*self.window.lend();
            side.insist(
                #[inline(always)]
                |worker, peer| worker.try_send(peer, id, bytes),
            )
        } else {
            self.window.outgoing(side)?.post(
                #[inline(always)]
                |data| side.worker.send(side.peer, id, data),
            )
        }
    }

    #[inline(always)]
    fn drain(&mut self, side: &mut Side) -> Result {
        if IMMEDIATE { Ok(()) } else { self.window.drain(side) }
    }
}

pub struct Receiver {
    window: Window,
    /// Messages that the handler has seen, and the loop has not counted.
    arrived: u64,
    /// Those among them whose data is still to be fetched.
    kept: VecDeque<Stored>,
    completions: Vec<Completion>,
    failure: Option<Failure>,
}

impl Handler for Receiver {
    #[inline(always)]
    fn on_message(&mut self, cx: &mut Context, message: Message<'_>) {
        self.arrived += 1;
        let taken = match message.data() {
            Some(bytes) => self.window.store(bytes),
            None => cx.keep(message).map(|kept| self.kept.push_back(kept)).map_err(Failure::from),
        };
        if let Err(failure) = taken {
            self.failure.get_or_insert(failure);
        }
    }

    fn on_completion(&mut self, _: &mut Context, completion: Completion) {
        self.completions.push(completion);
    }
}

impl Half for Receiver {
    fn new(side: &mut Side, plan: &Plan) -> Result<Self> {
        let (window, kept) = (Window::new(side, plan)?, VecDeque::new());
        Ok(Self { window, arrived: 0, kept, completions: Vec::new(), failure: None })
    }

    #[inline(always)]
    fn post(&mut self, side: &mut Side) -> Result {
        let mut waiting = Waiting::default();
        while self.arrived == 0 {
            side.poll(self, &mut waiting)?;
        }
        self.arrived -= 1;
        if let Some(kept) = self.kept.pop_front() {
            side.handled.append(&mut self.completions);
            self.window.incoming(side)?.post(
                #[inline(always)]
                |buffer| side.worker.fetch(kept, buffer),
            )?;
        }
        self.failure.take().map_or(Ok(()), Err)
    }

    #[inline(always)]
    fn drain(&mut self, side: &mut Side) -> Result {
        if !self.completions.is_empty() {
            side.handled.append(&mut self.completions);
        }
        self.window.drain(side)
    }
}
