//! The worker: a context, and the calls that make progress.

use core::ops::{Deref, DerefMut};
use core::time::Duration;

use crate::progress::{self, Context, Handler};
use crate::state::Delivery;
use crate::transport::Transport;
use crate::types::{Completion, Config, Error, Host, Limits, Memory, Posted, Request};

impl Limits {
    /// The memory that a worker with these limits must be handed. It has no meaning for limits
    /// that [`Limits::check`] refuses.
    pub const fn bytes<T: Transport>(&self) -> usize {
        progress::bytes::<T::Name>(self)
    }
}

/// The engine over one [`Transport`]. It dereferences to its [`Context`], which has the operations.
///
/// Dropping it closes every endpoint by force, and frees every buffer except those that a peer is
/// still able to write, which it leaks.
pub struct Worker<T: Transport>(Context<T, [(); 0]>);

impl<T: Transport> Worker<T> {
    /// Builds a worker in `memory`, which needs [`Limits::bytes`](crate::Limits::bytes).
    pub fn new(
        config: Config,
        memory: Memory,
        host: &'static mut dyn Host,
        transport: T,
    ) -> Result<Self, Error> {
        Context::new(config, memory, host, transport).map(Self)
    }

    /// Does a bounded amount of whatever there is to do, and returns how much: zero when idle.
    #[inline]
    pub fn progress(&mut self, handler: &mut (impl Handler<T> + ?Sized)) -> usize {
        self.pass(handler)
    }

    /// Accepts connections and notices deaths now. A worker that was built without timed
    /// housekeeping needs this about each millisecond; the next pass reports what it found.
    pub fn housekeep(&mut self) {
        self.read_clock(true);
    }

    /// Prepares the host's sleep. `false` means that there is work or a signal: make progress and
    /// try again. Any other call on the worker ends the preparation.
    pub fn arm(&mut self) -> Result<bool, Error> {
        if !self.config.may_sleep {
            return Err(Error::Invalid("this worker may not sleep (build it with `may_sleep`)"));
        }
        Ok(!self.take_signal() && self.prepare_sleep(true))
    }

    /// Makes progress until a pass does some work or a signal comes, and says whether that happened
    /// within `timeout`. A worker that may sleep does so meanwhile; any other spins.
    pub fn wait(&mut self, handler: &mut (impl Handler<T> + ?Sized), timeout: Duration) -> bool {
        let deadline_ns = self.deadline_after(timeout);
        self.block_on(handler, deadline_ns, |cx, work| {
            (work != 0 || cx.take_signal()).then_some(())
        })
        .is_ok()
    }

    /// Makes progress until an operation has ended, and returns its completion, successful or not.
    /// After [`Error::Timeout`] the request is still pending.
    pub fn wait_for(
        &mut self,
        handler: &mut (impl Handler<T> + ?Sized),
        operation: impl Into<Posted>,
        timeout: Duration,
    ) -> Result<Completion, Error> {
        let request = match operation.into() {
            Posted::Done(completion) => return Ok(completion),
            Posted::Pending(request) => request,
        };
        if let Some(completion) = self.test(request)? {
            return Ok(completion);
        }
        self.requests.redirect(request.index(), Delivery::Caller);
        let deadline_ns = self.deadline_after(timeout);
        let waiting = Waiting(self, request);
        waiting.0.block_on(handler, deadline_ns, |cx, _| cx.test(request).transpose())?
    }
}

/// Gives a request back to the handler when the wait for it ends early, by timeout or by panic.
struct Waiting<'a, T: Transport>(&'a mut Context<T>, Request);

impl<T: Transport> Drop for Waiting<'_, T> {
    fn drop(&mut self) {
        if self.0.requests.get(self.1).is_ok() {
            self.0.requests.redirect(self.1.index(), Delivery::Handler);
        }
    }
}

impl<T: Transport> Deref for Worker<T> {
    type Target = Context<T>;

    fn deref(&self) -> &Context<T> {
        &self.0
    }
}

impl<T: Transport> DerefMut for Worker<T> {
    fn deref_mut(&mut self) -> &mut Context<T> {
        &mut self.0
    }
}

impl<T: Transport> Drop for Worker<T> {
    fn drop(&mut self) {
        if !self.is_forked_copy() {
            self.shut_down();
        }
    }
}

impl<T: Transport> core::fmt::Debug for Worker<T> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        (**self).fmt(f)
    }
}
