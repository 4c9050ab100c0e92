//! The measured loops. Both sides of a run build the same one, and play their role in it.

mod active;
mod exchange;
mod plain;
mod remote;
mod sink;
mod tagged;
mod topics;
mod window;

use std::time::Duration;

use spinwire::{Buffer, Match};

use self::exchange::{Half, PingPong, Stream};
use self::sink::Sink;
use crate::failure::{Failure, Result};
use crate::plan::{Plan, Test};
use crate::side::{Role, Side};

pub trait Loop {
    /// Does `count` more iterations.
    fn run(&mut self, side: &mut Side, count: u64) -> Result;

    /// Waits until all that was started has arrived.
    fn finish(&mut self, _side: &mut Side) -> Result {
        Ok(())
    }

    /// The time that counts since the last call, if that is only a part of the loop's.
    fn take_own_time(&mut self) -> Option<Duration> {
        None
    }
}

pub fn build(side: &mut Side, plan: &Plan) -> Result<Box<dyn Loop>> {
    const FIRST_UNUSED_TAG: u64 = 1000;
    for tag in (FIRST_UNUSED_TAG..).take(plan.depth) {
        let _ = side.worker.recv_tagged(Match::tag(tag).mask(0xffff_ffff), Buffer::empty())?;
    }
    let immediate = side.fits_immediate(plan.size)? && plan.test != Test::SyncLatency;
    let has_sink = side.role == Role::Follower && !plan.test_requests;
    match (plan.test, immediate) {
        _ if plan.plain => exchange::<plain::Sender, plain::Receiver>(side, plan),
        (Test::TagBandwidth, _) if has_sink && plan.verify => sink::<true>(side, plan),
        (Test::TagBandwidth, _) if has_sink => sink::<false>(side, plan),
        (Test::TagLatency | Test::SyncLatency | Test::TagDepth | Test::TagBandwidth, true) => {
            exchange::<tagged::Sender<true>, tagged::Receiver>(side, plan)
        }
        (Test::TagLatency | Test::SyncLatency | Test::TagDepth | Test::TagBandwidth, false) => {
            exchange::<tagged::Sender<false>, tagged::Receiver>(side, plan)
        }
        (Test::ActiveLatency | Test::ActiveBandwidth, true) => {
            exchange::<active::Sender<true>, active::Receiver>(side, plan)
        }
        (Test::ActiveLatency | Test::ActiveBandwidth, false) => {
            exchange::<active::Sender<false>, active::Receiver>(side, plan)
        }
        (Test::PutLatency, _) => Ok(Box::new(remote::PutPingPong::new(side, plan)?)),
        (Test::AddLatency, _) => Ok(Box::new(remote::FetchAdd::new(side, plan)?)),
        (Test::PutBandwidth | Test::GetBandwidth, _) => {
            Ok(Box::new(remote::Transfers::new(side, plan)?))
        }
        (Test::PublishLatency | Test::PublishBandwidth | Test::PublishFanOut, _) => {
            topics::build(side, plan)
        }
        (Test::LineLatency, _) => Err(Failure::new("line-lat uses no worker")),
    }
}

fn exchange<S: Half, R: Half>(side: &mut Side, plan: &Plan) -> Result<Box<dyn Loop>> {
    Ok(if plan.test.is_stream() {
        Box::new(Stream::<S, R>::new(side, plan)?)
    } else {
        Box::new(PingPong::<S, R>::new(side, plan)?)
    })
}

fn sink<const VERIFY: bool>(side: &mut Side, plan: &Plan) -> Result<Box<dyn Loop>> {
    Ok(Box::new(Stream::<tagged::Sender<true>, Sink<VERIFY>>::new(side, plan)?))
}
