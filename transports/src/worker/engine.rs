//! The calls that make progress, and Linux's own services.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use spinwire_core::transport::Transport;
use spinwire_core::{Buffer, Completion, Error, Posted};
use spinwire_linux::monotonic_ns;

use super::extras::Extras;
use super::handler::Adapter;
use super::host::Hosted;
use super::poster::PostQueue;
use crate::topic::{Pass, Setup};
use crate::{Builder, Context, Handler, Poster, Scope, Transports, Waker};

/// The engine. It does nothing between calls, and belongs to one thread at a time.
///
/// It dereferences to its [`Context`](spinwire_core::Context), which has the operations. Dropping
/// it closes every endpoint by force; [`close`](spinwire_core::Context::close) them first, so that
/// their peers see a close and not a crash.
///
/// After `fork`, a worker that has endpoints stays with the parent, and one that has none goes to
/// the first child that uses it. In every other process its operations fail with
/// [`Error::Forked`], and it may be dropped.
pub struct Worker<T: Transport = Transports> {
    pub(super) hosted: Hosted<T>,
    pub(super) extras: Option<Box<Extras<T>>>,
    pub(super) topic_setup: Setup,
    posts: usize,
}

impl Worker {
    /// A builder with the defaults, as the `SPINWIRE_*` environment variables have changed them.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use spinwire::*;
    /// let worker = Worker::builder().peers(8).transports([TransportKind::Shm]).build()?;
    /// assert_eq!(worker.limits().peers, 8);
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    pub fn builder() -> Builder {
        Builder::from_environment()
    }

    /// A worker with the defaults.
    pub fn new() -> Result<Self, crate::SetupError> {
        Self::builder().build()
    }

    /// `len` zero bytes that peers on this host reach directly: a long message from them is one
    /// plain copy, and a put, get or atomic on them is a plain store or load.
    ///
    /// The buffer may outlive the worker. It is not private: a local peer that was sent one such
    /// buffer, or its key, can map the others beside it.
    #[allow(unsafe_code)]
    pub fn allocate_shared(&mut self, len: usize) -> Result<Buffer, Error> {
        // SAFETY: allocating is no method of the `Transport` trait, and touches no link's frames.
        unsafe { self.transport_mut() }.allocate_shared(len)
    }
}

impl<T: Transport> Worker<T> {
    pub(super) fn from_parts(hosted: Hosted<T>, topic_setup: Setup, posts: usize) -> Self {
        Self { hosted, extras: None, topic_setup, posts }
    }

    #[inline(always)]
    fn split<'a, H: ?Sized>(
        &'a mut self,
        handler: &'a mut H,
        pass: Pass,
    ) -> (&'a mut spinwire_core::Worker<T>, Adapter<'a, H, T>) {
        (self.hosted.core_mut(), Adapter { handler, extras: self.extras.as_deref_mut(), pass })
    }

    /// Does a bounded amount of whatever there is to do, and returns how much: zero when idle.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use spinwire::*;
    /// struct Watcher(Option<EventKind>);
    /// impl Handler for Watcher {
    ///     fn on_event(&mut self, _: &mut Context, event: Event) {
    ///         self.0 = Some(event.kind);
    ///     }
    /// }
    /// let (mut worker, mut watcher) = (Worker::new()?, Watcher(None));
    /// let address = worker.address();
    /// worker.connect(&address)?;
    /// while watcher.0.is_none() {
    ///     worker.progress(&mut watcher);
    /// }
    /// assert_eq!(watcher.0, Some(EventKind::Connected));
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    #[inline]
    pub fn progress(&mut self, handler: &mut (impl Handler<T> + ?Sized)) -> usize {
        let (core, mut handler) = self.split(handler, Pass::Single);
        core.progress(&mut handler)
    }

    /// Makes progress until a pass does some work or a [`Waker`] signals, and says whether that
    /// happened within `timeout`. A worker that [may sleep](Builder::may_sleep) does so meanwhile;
    /// any other spins. A [`Subscriber`](crate::topic::Subscriber) that is readable counts as work.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use spinwire::*;
    /// let mut worker = Worker::builder().may_sleep(true).build()?;
    /// let waker = worker.waker();
    /// std::thread::spawn(move || waker.wake());
    /// assert!(worker.wait(&mut Hold, Duration::from_secs(60)));
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    pub fn wait(&mut self, handler: &mut (impl Handler<T> + ?Sized), timeout: Duration) -> bool {
        let (core, mut handler) = self.split(handler, Pass::AnyWork);
        core.wait(&mut handler, timeout)
    }

    /// Makes progress until an operation has ended, and returns its completion, successful or not.
    /// After [`Error::Timeout`] the request is still pending.
    pub fn wait_for(
        &mut self,
        handler: &mut (impl Handler<T> + ?Sized),
        operation: impl Into<Posted>,
        timeout: Duration,
    ) -> Result<Completion, Error> {
        let (core, mut handler) = self.split(handler, Pass::Requests);
        core.wait_for(&mut handler, operation, timeout)
    }

    /// Runs `body` with a scope, whose operations borrow their memory, and whose waits make
    /// progress with `handler` for at most `timeout` in all.
    ///
    /// On leaving, by panic too, it cancels what it can and waits for the rest. At the deadline it
    /// fails the endpoints that still use its memory with [`Error::Timeout`]. It returns the body's
    /// error, or else the first of an operation that was not waited for, other than a receive that
    /// never matched.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use spinwire::*;
    /// let mut worker = Worker::new()?;
    /// let address = worker.address();
    /// let peer = worker.connect(&address)?;
    ///
    /// let mut joined = [0u8; 9];
    /// let mut parts: [&[u8]; 2] = [b"head ", b"tail"];
    /// let mut list = Slices::new(&mut parts);
    /// let received = worker.scope(&mut Hold, Duration::from_secs(60), |scope| {
    ///     scope.send_tagged(peer, 7, &mut list)?;
    ///     let receive = scope.recv_tagged(7, &mut joined)?;
    ///     scope.wait(receive)
    /// })?;
    /// assert_eq!(&joined[..received.len], b"head tail");
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    pub fn scope<'data, R>(
        &mut self,
        handler: &mut (impl Handler<T> + ?Sized),
        timeout: Duration,
        body: impl FnOnce(&mut Scope<'_, 'data, T>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let (core, mut handler) = self.split(handler, Pass::Requests);
        core.scope(&mut handler, timeout, body)
    }

    /// Accepts connections and notices deaths now; the next pass reports what it found. A worker
    /// without [timed housekeeping](Builder::housekeeping) needs this about each millisecond.
    pub fn housekeep(&mut self) {
        self.hosted.core_mut().housekeep();
        if let Some(topics) = self.extras.as_mut().and_then(|extras| extras.topics.as_mut()) {
            topics.housekeep(monotonic_ns());
        }
    }

    /// The descriptor to sleep on in the program's own `poll` or `epoll`, after [`arm`](Self::arm).
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>, Error> {
        let descriptor = self.hosted.descriptor.as_deref();
        descriptor
            .map(AsFd::as_fd)
            .ok_or(Error::Invalid("this worker has no descriptor (build it with `may_sleep`)"))
    }

    /// Makes the [`descriptor`](Self::descriptor) become readable on the next message, completion,
    /// room to send, connection, death, due timer or signal.
    ///
    /// `false` means that there is one already: make progress and try again. Arm again after any
    /// other call on the worker.
    pub fn arm(&mut self) -> Result<bool, Error> {
        self.hosted.check_owner()?;
        Ok(self.hosted.core_mut().arm()? && self.extras.as_mut().is_none_or(|it| it.arm()))
    }

    /// A handle by which other threads signal this worker.
    pub fn waker(&self) -> Waker {
        self.hosted.waker.clone()
    }

    /// A handle by which other threads post work to this worker. The first call allocates the queue.
    pub fn poster(&mut self) -> Poster<T> {
        let waker = self.hosted.descriptor.is_some().then(|| self.waker());
        let post_queue = &mut self.extras.get_or_insert_default().post_queue;
        post_queue.get_or_insert_with(|| PostQueue::new(self.posts, waker)).poster()
    }
}

impl<T: Transport> Deref for Worker<T> {
    type Target = spinwire_core::Context<T>;

    #[inline(always)]
    fn deref(&self) -> &Context<T> {
        self.hosted.core()
    }
}

impl<T: Transport> DerefMut for Worker<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Context<T> {
        self.hosted.core_mut()
    }
}

impl<T: Transport> fmt::Debug for Worker<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.hosted.core().fmt(f)
    }
}
