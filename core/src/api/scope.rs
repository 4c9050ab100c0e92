//! Operations on borrowed memory.
//!
//! A scope ends every one of its requests before it returns or unwinds, and the program never owns
//! the scope, so it cannot skip that by forgetting something. Borrowed memory is never exposed for a
//! peer to write, so closing a link always takes it back at once.

#![allow(unsafe_code)]

use core::{fmt, marker::PhantomData, time::Duration};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{rma::RmaTarget, worker::Worker};
use crate::progress::{Context, Handler, Hold};
use crate::protocol::rma::Kind;
use crate::state::{Data, Delivery, RequestId, Stage};
use crate::transport::Transport;
use crate::types::{
    Active, Completion, Endpoint, Error, Handle, Key, Match, MessageHeader, Pack, SendOptions,
    Stored, Tag, Unpack,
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
        let mut scope = Scope { cx: self, handler, deadline_ns, data: PhantomData };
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
        let Active { message, more } = id.into();
        self.post_send(peer, message, SendOptions { synchronous: false, more }, data.into().0)
    }

    /// As [`Context::send_tagged`].
    pub fn send_tagged(
        &mut self,
        peer: Endpoint,
        tag: impl Into<Tag>,
        data: impl Into<Source<'data>>,
    ) -> Result<Scoped, Error> {
        let Tag { message, options } = tag.into();
        self.post_send(peer, message, options, data.into().0)
    }

    /// As [`Context::recv_tagged`].
    pub fn recv_tagged(
        &mut self,
        wanted: impl Into<Match>,
        room: impl Into<Sink<'data>>,
    ) -> Result<Scoped, Error> {
        Ok(Scoped(self.cx.start_receive(wanted.into(), room.into().0, Delivery::Scope)?))
    }

    /// As [`Context::fetch`].
    pub fn fetch(
        &mut self,
        message: Stored,
        room: impl Into<Sink<'data>>,
    ) -> Result<Scoped, Error> {
        Ok(Scoped(self.cx.post_fetch(message, room.into().0, Delivery::Scope)?))
    }

    /// As [`Context::put`].
    pub fn put(
        &mut self,
        peer: Endpoint,
        key: &Key,
        offset: u64,
        data: impl Into<Source<'data>>,
    ) -> Result<Scoped, Error> {
        self.post_rma(RmaTarget { peer, key, offset }, Kind::Put(None), data.into().0)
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
        let kind = Kind::Put(Some(notification.into().message));
        self.post_rma(RmaTarget { peer, key, offset }, kind, data.into().0)
    }

    /// As [`Context::get`].
    pub fn get(
        &mut self,
        peer: Endpoint,
        key: &Key,
        offset: u64,
        room: impl Into<Sink<'data>>,
    ) -> Result<Scoped, Error> {
        self.post_rma(RmaTarget { peer, key, offset }, Kind::Get, room.into().0)
    }

    /// Makes progress until an operation has ended. Its failure is an error, as is the deadline.
    ///
    /// There is no buffer to give back, so a failure comes without its completion. For the tag and
    /// source of a truncated message, use [`test`](Self::test).
    pub fn wait(&mut self, operation: Scoped) -> Result<Completion, Error> {
        self.wait_for(self.cx.requests.scoped(operation.0)?)
    }

    /// Waits for every operation that has been started, up to the first error.
    pub fn wait_all(&mut self) -> Result<(), Error> {
        while let Some(request) = self.cx.requests.first_scoped() {
            self.wait_for(request)?;
        }
        Ok(())
    }

    /// As [`Context::test`].
    pub fn test(&mut self, operation: Scoped) -> Result<Option<Completion>, Error> {
        let request = self.cx.requests.scoped(operation.0)?;
        Ok(is_complete(self.cx, request).then(|| self.cx.requests.take_scoped(request)))
    }

    /// As [`Context::cancel`].
    pub fn cancel(&mut self, operation: Scoped) -> Result<(), Error> {
        self.cx.cancel_request(self.cx.requests.scoped(operation.0)?)
    }

    /// As [`Worker::progress`], with the scope's handler.
    pub fn progress(&mut self) -> usize {
        self.cx.pass(self.handler)
    }

    /// The operations that borrow nothing.
    pub fn context(&mut self) -> &mut Context<T> {
        self.cx
    }

    #[inline]
    fn post_send(
        &mut self,
        peer: Endpoint,
        message: MessageHeader,
        options: SendOptions,
        data: Data,
    ) -> Result<Scoped, Error> {
        if let Some(bytes) = data.bytes(0, data.len())
            && !options.synchronous
            && self.cx.requests.is_within_limit(1)
            && self.cx.send_at_once(peer, message.frame_header(None), bytes, options.more)
        {
            return Ok(Scoped(self.cx.requests.open_sent(peer, bytes.len())));
        }
        Ok(Scoped(self.cx.post_send(peer, message, options, data, Delivery::Scope)?))
    }

    fn post_rma(&mut self, target: RmaTarget, kind: Kind, data: Data) -> Result<Scoped, Error> {
        Ok(Scoped(self.cx.post_rma(target, kind, data, Delivery::Scope)?))
    }

    fn wait_for(&mut self, request: RequestId) -> Result<Completion, Error> {
        block_until_complete(self.cx, self.handler, self.deadline_ns, request)?;
        self.cx.requests.take_scoped(request).checked()
    }

    /// Ends every request. While unwinding it shows the handler nothing, lest that panic again.
    fn leave(&mut self, unwinding: bool) -> Result<(), Error> {
        let mut next = self.cx.requests.first_scoped();
        while let Some(request) = next {
            next = self.cx.requests.next_scoped(request);
            let is_unmatched = self.cx.requests[request].stage() == Stage::Unmatched;
            if self.cx.cancel_request(request).is_ok() && is_unmatched {
                self.cx.requests.take_scoped(request);
            }
        }
        let mut result = Ok(());
        while let Some(request) = self.cx.requests.first_scoped() {
            let handler = if unwinding { &mut Hold } else { &mut *self.handler };
            if block_until_complete(self.cx, handler, self.deadline_ns, request).is_err() {
                self.cx.environment.trace_step("scope", "forced a close");
                self.cx.fail(self.cx.requests[request].endpoint(), Error::Timeout);
            }
            result = result.and(self.cx.requests.take_scoped(request).status);
        }
        result
    }
}

fn is_complete<T: Transport>(cx: &Context<T>, request: RequestId) -> bool {
    cx.requests[request].stage() == Stage::Complete
}

#[inline]
fn block_until_complete<T: Transport>(
    cx: &mut Context<T>,
    handler: &mut dyn Handler<T>,
    deadline_ns: u64,
    request: RequestId,
) -> Result<(), Error> {
    if is_complete(cx, request) {
        return Ok(());
    }
    cx.block_on(handler, deadline_ns, |cx, _| is_complete(cx, request).then_some(()))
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
