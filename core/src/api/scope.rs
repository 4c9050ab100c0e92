//! Operations on borrowed memory.
//!
//! A scope ends every one of its requests before it returns or unwinds, and the program never owns
//! the scope, so it cannot skip that by forgetting something. Borrowed memory is never offered for a
//! peer to write, so closing a link always takes it back at once.

#![allow(unsafe_code)]

use core::{fmt, marker::PhantomData, time::Duration};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{
    Access, Active, Completion, Context, Endpoint, Error, Handler, Hold, Key, Match, Pack,
    Resource, Stored, Tag, Unpack, Worker,
    data::Data,
    engine::operation::{Delivery, NOTICE, Phase, Stage},
    memory::{Handle, List},
    transport::Transport,
    wire::Label,
};

/// Borrowed data to send: a slice or array of plain data, or a [`Pack`].
pub struct Source<'data>(Data, PhantomData<&'data mut ()>);

/// Borrowed room to receive into: a slice or array of plain data, or an [`Unpack`].
pub struct Sink<'data>(Data, PhantomData<&'data mut ()>);

impl<'data, D: IntoBytes + Immutable + ?Sized> From<&'data D> for Source<'data> {
    fn from(data: &'data D) -> Self {
        // SAFETY: the borrow outlives the scope, which finishes the data.
        Self(unsafe { Data::source(data.as_bytes()) }, PhantomData)
    }
}

impl<'data, P: Pack> From<&'data mut P> for Source<'data> {
    fn from(object: &'data mut P) -> Self {
        // SAFETY: the borrow outlives the scope, which finishes the data.
        Self(unsafe { Data::packed(object) }, PhantomData)
    }
}

impl<'data, E: FromBytes + IntoBytes> From<&'data mut [E]> for Sink<'data> {
    fn from(elements: &'data mut [E]) -> Self {
        // SAFETY: the borrow outlives the scope, which finishes the data.
        Self(unsafe { Data::sink(elements.as_mut_bytes()) }, PhantomData)
    }
}

impl<'data, U: Unpack> From<&'data mut U> for Sink<'data> {
    fn from(object: &'data mut U) -> Self {
        // SAFETY: the borrow outlives the scope, which finishes the data.
        Self(unsafe { Data::unpacked(object) }, PhantomData)
    }
}

impl<'data, E: FromBytes + IntoBytes, const N: usize> From<&'data mut [E; N]> for Sink<'data> {
    fn from(elements: &'data mut [E; N]) -> Self {
        elements.as_mut_slice().into()
    }
}

/// An operation of a [`Scope`]. Unless it is waited for, it is cancelled when the scope ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scoped(Handle);

/// Starts operations on memory that is borrowed for `'data`. See [`Worker::scope`].
pub struct Scope<'scope, 'data, T: Transport> {
    cx: &'scope mut Context<T>,
    handler: &'scope mut dyn Handler<T>,
    deadline_ns: u64,
    requests: List<NOTICE>,
    /// Invariant, so that `'data` cannot shrink to a borrow that ends inside the scope.
    data: PhantomData<fn(&'data ()) -> &'data ()>,
}

impl<T: Transport> Worker<T> {
    /// Runs `body` with a scope, whose operations borrow their memory, and whose waits make
    /// progress with `handler` for at most `timeout` in all.
    ///
    /// On leaving, by panic too, it cancels what it can and waits for the rest. At the deadline it
    /// fails the endpoints that still use its memory with [`Error::Timeout`]. It returns the body's
    /// error, or else the first of an operation that was not waited for, other than a receive that
    /// never matched.
    pub fn scope<'data, R>(
        &mut self,
        handler: &mut impl Handler<T>,
        timeout: Duration,
        body: impl FnOnce(&mut Scope<'_, 'data, T>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let deadline_ns = self.deadline_after(timeout);
        let mut scope =
            Scope { cx: self, handler, deadline_ns, requests: List::default(), data: PhantomData };
        let result = body(&mut scope);
        let leftovers = scope.leave(false);
        result.and_then(|value| leftovers.map(|()| value))
    }
}

impl<'data, T: Transport> Scope<'_, 'data, T> {
    /// As [`Context::send`].
    pub fn send(
        &mut self,
        peer: Endpoint,
        id: impl Into<Active>,
        data: impl Into<Source<'data>>,
    ) -> Result<Scoped, Error> {
        let (Active { label, more }, data) = (id.into(), data.into().0);
        self.start(self.cx.usable(peer), data, |cx, _, data| {
            cx.start_send(peer, label, false, more, data)
        })
    }

    /// As [`Context::send_tagged`].
    pub fn send_tagged(
        &mut self,
        peer: Endpoint,
        tag: impl Into<Tag>,
        data: impl Into<Source<'data>>,
    ) -> Result<Scoped, Error> {
        let (tag, data) = (tag.into(), data.into().0);
        self.start(self.cx.usable(peer), data, |cx, _, data| {
            cx.start_send(peer, tag.label(), tag.synchronous, tag.more, data)
        })
    }

    /// As [`Context::recv_tagged`].
    pub fn recv_tagged(
        &mut self,
        wanted: impl Into<Match>,
        room: impl Into<Sink<'data>>,
    ) -> Result<Scoped, Error> {
        let (wanted, data) = (wanted.into(), room.into().0);
        let found = self.cx.look_for(wanted);
        self.start(found, data, |cx, found, data| cx.start_receive(wanted, found, data))
    }

    /// As [`Context::fetch`].
    pub fn fetch(
        &mut self,
        message: Stored,
        room: impl Into<Sink<'data>>,
    ) -> Result<Scoped, Error> {
        self.start(self.cx.kept(message), room.into().0, Context::start_fetch)
    }

    /// As [`Context::put`].
    pub fn put(
        &mut self,
        peer: Endpoint,
        key: &Key,
        offset: u64,
        data: impl Into<Source<'data>>,
    ) -> Result<Scoped, Error> {
        self.remote(peer, key, offset, data.into().0, Phase::Put, Label::default())
    }

    /// As [`Context::put_notify`].
    pub fn put_notify(
        &mut self,
        peer: Endpoint,
        key: &Key,
        offset: u64,
        data: impl Into<Source<'data>>,
        notification: impl Into<Active>,
    ) -> Result<Scoped, Error> {
        self.remote(peer, key, offset, data.into().0, Phase::Put, notification.into().label)
    }

    /// As [`Context::get`].
    pub fn get(
        &mut self,
        peer: Endpoint,
        key: &Key,
        offset: u64,
        room: impl Into<Sink<'data>>,
    ) -> Result<Scoped, Error> {
        self.remote(peer, key, offset, room.into().0, Phase::Get, Label::default())
    }

    /// Makes progress until an operation has ended. Its failure is an error, as is the deadline.
    ///
    /// There is no buffer to give back, so a failure comes without its completion. For the tag and
    /// source of a truncated message, use [`test`](Self::test).
    pub fn wait(&mut self, operation: Scoped) -> Result<Completion, Error> {
        let request = self.index(operation)?;
        let complete =
            |cx: &mut Context<T>, _| (cx.requests[request].stage == Stage::Complete).then_some(());
        if complete(self.cx, 0).is_none() {
            self.cx.block_on(self.handler, self.deadline_ns, complete)?;
        }
        self.take(request).checked()
    }

    /// Waits for every operation that has been started, up to the first error.
    pub fn wait_all(&mut self) -> Result<(), Error> {
        while let Some(request) = self.requests.first() {
            self.wait(Scoped(self.cx.requests.handle(request)))?;
        }
        Ok(())
    }

    /// As [`Context::test`].
    pub fn test(&mut self, operation: Scoped) -> Result<Option<Completion>, Error> {
        let request = self.index(operation)?;
        Ok((self.cx.requests[request].stage == Stage::Complete).then(|| self.take(request)))
    }

    /// As [`Context::cancel`].
    pub fn cancel(&mut self, operation: Scoped) -> Result<(), Error> {
        self.cx.cancel_request(self.index(operation)?)
    }

    /// As [`Worker::progress`], with the scope's handler.
    pub fn progress(&mut self) -> usize {
        self.cx.pass(self.handler)
    }

    /// The operations that borrow nothing.
    pub fn context(&mut self) -> &mut Context<T> {
        self.cx
    }

    fn remote(
        &mut self,
        peer: Endpoint,
        key: &Key,
        offset: u64,
        data: Data,
        phase: Phase,
        label: Label,
    ) -> Result<Scoped, Error> {
        let right = if phase == Phase::Get { Access::READ } else { Access::WRITE };
        self.start(self.cx.aim(peer, key, offset, data.len(), right), data, |cx, aim, data| {
            cx.start_remote(aim, phase, label, data)
        })
    }

    fn start<Checked>(
        &mut self,
        checked: Result<Checked, Error>,
        data: Data,
        start: impl FnOnce(&mut Context<T>, Checked, Data) -> Handle,
    ) -> Result<Scoped, Error> {
        let handle = self.cx.start(checked, data, start)?;
        self.cx.requests[handle.index()].delivery = Delivery::Scope;
        self.requests.push(&mut self.cx.requests, handle.index());
        Ok(Scoped(handle))
    }

    fn index(&self, Scoped(handle): Scoped) -> Result<u32, Error> {
        let operation =
            self.cx.requests.get(handle).filter(|operation| operation.delivery == Delivery::Scope);
        operation.map(|_| handle.index()).ok_or(Error::Stale(Resource::Request))
    }

    fn take(&mut self, request: u32) -> Completion {
        self.requests.remove(&mut self.cx.requests, request);
        Completion { request: None, ..self.cx.take_completion(self.cx.requests.handle(request)) }
    }

    /// Ends every request. While unwinding it shows the handler nothing, lest that panic again.
    fn leave(&mut self, unwinding: bool) -> Result<(), Error> {
        let mut next = self.requests.first();
        while let Some(request) = next {
            next = self.requests.after(&self.cx.requests, request);
            let unmatched = self.cx.requests[request].stage == Stage::Unmatched;
            if self.cx.cancel_request(request).is_ok() && unmatched {
                self.take(request);
            }
        }
        let mut result = Ok(());
        while let Some(request) = self.requests.first() {
            let complete = |cx: &mut Context<T>, _| {
                (cx.requests[request].stage == Stage::Complete).then_some(())
            };
            let handler = if unwinding { &mut Hold } else { &mut *self.handler };
            if complete(self.cx, 0).is_none()
                && self.cx.block_on(handler, self.deadline_ns, complete).is_err()
            {
                self.cx.trace_step("scope", "forced a close");
                self.cx.fail(self.cx.requests[request].peer(), Error::Timeout);
            }
            result = result.and(self.take(request).status);
        }
        result
    }
}

impl<T: Transport> Drop for Scope<'_, '_, T> {
    fn drop(&mut self) {
        // Anything is left only if the body or the handler panicked, which says more than this.
        let _ = self.leave(true);
    }
}

impl<T: Transport> fmt::Debug for Scope<'_, '_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

impl fmt::Debug for Source<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").field("len", &self.0.len()).finish_non_exhaustive()
    }
}

impl fmt::Debug for Sink<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sink").field("len", &self.0.len()).finish_non_exhaustive()
    }
}
