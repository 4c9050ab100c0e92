//! The two shapes of a test of messages, over any kind of sender and receiver.

use super::Loop;
use crate::failure::Result;
use crate::plan::Plan;
use crate::side::{Role, Side};

/// The sending or the receiving half of an exchange.
pub trait Half: Sized + 'static {
    fn new(side: &mut Side, plan: &Plan) -> Result<Self>;

    /// Starts on the next message, as soon as a buffer is free for it.
    fn post(&mut self, side: &mut Side) -> Result;

    /// Starts on the next `count` messages.
    fn post_many(&mut self, side: &mut Side, count: u64) -> Result {
        repeat(count, || self.post(side))
    }

    /// Waits for all that were started.
    fn drain(&mut self, side: &mut Side) -> Result;

    /// Does one whole message, while no other is under way.
    #[inline(always)]
    fn once(&mut self, side: &mut Side) -> Result {
        self.post(side)?;
        self.drain(side)
    }
}

pub struct PingPong<S, R>(S, R);

impl<S: Half, R: Half> PingPong<S, R> {
    pub fn new(side: &mut Side, plan: &Plan) -> Result<Self> {
        Ok(Self(S::new(side, plan)?, R::new(side, plan)?))
    }
}

impl<S: Half, R: Half> Loop for PingPong<S, R> {
    fn run(&mut self, side: &mut Side, count: u64) -> Result {
        let Self(sender, receiver) = self;
        match side.role {
            Role::Leader => repeat(count, || {
                sender.once(side)?;
                receiver.once(side)
            }),
            Role::Follower => repeat(count, || {
                receiver.once(side)?;
                sender.once(side)
            }),
            Role::Both => repeat(count, || {
                sender.post(side)?;
                receiver.once(side)?;
                sender.drain(side)
            }),
        }
    }
}

pub enum Stream<S, R> {
    Sending(S),
    Receiving(R),
    Both(S, R),
}

impl<S: Half, R: Half> Stream<S, R> {
    pub fn new(side: &mut Side, plan: &Plan) -> Result<Self> {
        Ok(match side.role {
            Role::Leader => Self::Sending(S::new(side, plan)?),
            Role::Follower => Self::Receiving(R::new(side, plan)?),
            Role::Both => Self::Both(S::new(side, plan)?, R::new(side, plan)?),
        })
    }
}

impl<S: Half, R: Half> Loop for Stream<S, R> {
    fn run(&mut self, side: &mut Side, count: u64) -> Result {
        match self {
            Self::Sending(sender) => sender.post_many(side, count),
            Self::Receiving(receiver) => receiver.post_many(side, count),
            Self::Both(sender, receiver) => repeat(count, || {
                sender.post(side)?;
                receiver.post(side)
            }),
        }
    }

    fn finish(&mut self, side: &mut Side) -> Result {
        match self {
            Self::Sending(sender) => sender.drain(side).and_then(|()| side.hear(0).map(drop)),
            Self::Receiving(receiver) => receiver.drain(side).and_then(|()| side.tell(&[])),
            Self::Both(sender, receiver) => receiver.drain(side).and_then(|()| sender.drain(side)),
        }
    }
}

/// Never inlined, so that each loop has the registers to itself, and its own name in a profile.
#[inline(never)]
pub fn repeat(count: u64, mut iteration: impl FnMut() -> Result) -> Result {
    for _ in 0..count {
        iteration()?;
    }
    Ok(())
}
