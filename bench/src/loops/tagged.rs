//! Tagged messages.

use spinwire::Tag;

use super::exchange::Half;
use super::window::Window;
use crate::failure::Result;
use crate::plan::{Plan, Test};
use crate::side::Side;

pub const DATA_TAG: u64 = 1;

/// `IMMEDIATE` if the messages are short enough to be copied out on the spot.
pub struct Sender<const IMMEDIATE: bool> {
    window: Window,
    batch: usize,
    synchronous: bool,
}

impl<const IMMEDIATE: bool> Half for Sender<IMMEDIATE> {
    fn new(side: &mut Side, plan: &Plan) -> Result<Self> {
        let synchronous = plan.test == Test::SyncLatency;
        Ok(Self { window: Window::new(side, plan)?, batch: plan.hinted_sends(), synchronous })
    }

    #[inline(always)]
    fn post(&mut self, side: &mut Side) -> Result {
        let tag = Tag::new(DATA_TAG).more(self.window.position() < self.batch);
        if IMMEDIATE {
            let bytes = &*self.window.lend();
            side.insist(
                #[inline(always)]
                |worker, peer| worker.try_send_tagged(peer, tag, bytes),
            )
        } else {
            let tag = if self.synchronous { tag.synchronous() } else { tag };
            self.window.outgoing(side)?.post(
                #[inline(always)]
                |data| side.worker.send_tagged(side.peer, tag, data),
            )
        }
    }

    #[inline(always)]
    fn drain(&mut self, side: &mut Side) -> Result {
        if IMMEDIATE { Ok(()) } else { self.window.drain(side) }
    }
}

pub struct Receiver(Window);

impl Half for Receiver {
    fn new(side: &mut Side, plan: &Plan) -> Result<Self> {
        Window::new(side, plan).map(Self)
    }

    #[inline(always)]
    fn post(&mut self, side: &mut Side) -> Result {
        self.0.incoming(side)?.post(
            #[inline(always)]
            |buffer| side.worker.recv_tagged(DATA_TAG, buffer),
        )
    }

    #[inline(always)]
    fn drain(&mut self, side: &mut Side) -> Result {
        self.0.drain(side)
    }
}
