//! One process's end of a run: its worker, its peer, and how it waits.

use std::thread;
use std::time::{Duration, Instant};

use spinwire::{
    Buffer, Completion, Endpoint, EndpointState, Error, Handler, HeapBuffer, Hold, Posted, Request,
    Resource, Worker,
};

use crate::control::{Control, check_patience};
use crate::failure::{Failure, Result};
use crate::plan::{Memory, Plan, Wait};

/// The tag of the messages that keep the two sides in step.
const STEP_TAG: u64 = 2;
/// How often a side that waits asks whether its peer is still there.
pub const CHECK_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Starts each exchange, and keeps the time.
    Leader,
    Follower,
    /// The worker is its own peer.
    Both,
}

pub struct Side {
    pub worker: Worker,
    pub peer: Endpoint,
    pub role: Role,
    pub wait: Wait,
    pub control: Option<Control>,
    /// Completions that a handler took while a loop still held their requests.
    pub handled: Vec<Completion>,
}

/// One wait, however many passes it takes.
#[derive(Default)]
pub struct Waiting {
    empty_passes: u32,
    /// When it first looked at the clock, and when it last checked the peer.
    times: Option<(Instant, Instant)>,
}

impl Side {
    /// One pass of a wait.
    #[inline(always)]
    pub fn poll(&mut self, handler: &mut impl Handler, waiting: &mut Waiting) -> Result {
        if self.worker.progress(handler) == 0 {
            waiting.empty_passes = waiting.empty_passes.wrapping_add(1);
            if self.wait != Wait::Spin || waiting.empty_passes.is_multiple_of(1 << 16) {
                return self.rest(handler, waiting);
            }
        }
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn rest(&mut self, handler: &mut impl Handler, waiting: &mut Waiting) -> Result {
        match self.wait {
            Wait::Spin => {}
            Wait::Yield => thread::yield_now(),
            Wait::Sleep if self.worker.wait(handler, CHECK_INTERVAL) => return Ok(()),
            Wait::Sleep => {}
        }
        let now = Instant::now();
        let (since, checked) = waiting.times.get_or_insert((now, now));
        if now - *checked >= CHECK_INTERVAL {
            *checked = now;
            check_patience(*since)?;
            self.check_peer()?;
        }
        Ok(())
    }

    pub fn check_peer(&mut self) -> Result {
        match self.worker.endpoint_info(self.peer)?.state {
            EndpointState::Failed(error) => Err(error.into()),
            _ => self.control.as_mut().map_or(Ok(()), |control| control.listen(Duration::ZERO)),
        }
    }

    /// Makes progress until a request has ended, and returns the `part` that is wanted. A whole
    /// completion would come back through the stack, since it may come from the cold path.
    #[inline(always)]
    pub fn complete<P>(&mut self, request: Request, part: impl Fn(Completion) -> P) -> Result<P> {
        let mut waiting = Waiting::default();
        loop {
            match self.worker.test(request) {
                Ok(Some(completion)) => return Ok(part(completion.checked()?)),
                Ok(None) => self.poll(&mut Hold, &mut waiting)?,
                Err(_) => return Ok(part(self.take_handled(request)?)),
            }
        }
    }

    #[cold]
    fn take_handled(&mut self, request: Request) -> Result<Completion> {
        let at = self.handled.iter().position(|it| it.request == Some(request));
        let at = at.ok_or(Error::Stale(Resource::Request))?;
        Ok(self.handled.swap_remove(at).checked()?)
    }

    #[inline]
    pub fn finish(&mut self, posted: Posted) -> Result<Completion> {
        match posted {
            Posted::Done(completion) => Ok(completion.checked()?),
            Posted::Pending(request) => self.complete(request, |completion| completion),
        }
    }

    /// Repeats an immediate operation until there is room for it.
    #[inline(always)]
    pub fn insist(
        &mut self,
        attempt: impl Fn(&mut Worker, Endpoint) -> std::result::Result<(), Error>,
    ) -> Result {
        let mut waiting = Waiting::default();
        loop {
            match attempt(&mut self.worker, self.peer) {
                Ok(()) => return Ok(()),
                Err(Error::Full) => self.await_room(&mut waiting)?,
                Err(error) => return Err(error.into()),
            }
        }
    }

    #[inline(never)]
    pub fn await_room(&mut self, waiting: &mut Waiting) -> Result {
        self.poll(&mut Hold, waiting)
    }

    /// Sends a message that is no part of the measured traffic.
    pub fn tell(&mut self, bytes: &[u8]) -> Result {
        let posted = self.worker.send_tagged(self.peer, STEP_TAG, Buffer::copy_of(bytes))?;
        self.finish(posted).map(drop)
    }

    /// Waits for what the peer [`tell`](Self::tell)s.
    pub fn hear(&mut self, len: usize) -> Result<Buffer> {
        let posted = self.worker.recv_tagged(STEP_TAG, Buffer::zeroed(len))?;
        Ok(self.finish(posted)?.buffer)
    }

    /// A buffer whose every page has been written.
    pub fn buffer(&mut self, plan: &Plan, len: usize) -> Result<Buffer> {
        let mut buffer = match plan.memory {
            Memory::Heap => Buffer::zeroed(len),
            Memory::Shared => self.worker.allocate_shared(len)?,
        };
        buffer.fill(0);
        Ok(buffer)
    }

    pub fn fits_immediate(&self, len: usize) -> Result<bool> {
        Ok(len <= self.worker.endpoint_info(self.peer)?.immediate_limit)
    }

    /// The peer's own account of a failure says more than what came of it here.
    pub fn explain(&mut self, failure: Failure) -> Failure {
        let account = self.control.as_mut().map(|control| control.listen(CHECK_INTERVAL));
        account.and_then(Result::err).unwrap_or(failure)
    }
}
