//! Connecting, listening and closing.

use core::time::Duration;

use crate::progress::Context;
use crate::protocol::close::{CANNOT_DRAIN, status_after_end};
use crate::state::State;
use crate::transport::Transport;
use crate::types::{Address, Buffer, Completion, Connect, Endpoint, Error, Listener, Posted};

impl<T: Transport> Context<T> {
    /// What a peer needs to connect to this worker. Whoever has it may connect.
    pub fn address(&self) -> Address {
        let (id, secret) = (self.config.worker_id(), self.config.secret());
        Address { id, secret, routes: self.transport.routes() }
    }

    /// Connects to the worker at `address`, and returns at once.
    ///
    /// Sends that queue may follow immediately. [`Connected`](crate::EventKind::Connected) or
    /// [`Failed`](crate::EventKind::Failed) follows as an event. Connecting again, or from both
    /// sides at once, gives the same endpoint.
    ///
    /// ```
    #[doc = connected!()]
    /// let text = worker.address().to_string();
    /// assert_eq!(worker.connect(&text.parse()?)?, peer);
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    pub fn connect(&mut self, address: &Address) -> Result<Endpoint, Error> {
        self.connect_with(Connect::address(address))
    }

    /// Like [`connect`](Self::connect), to a listener or with options.
    ///
    /// A listener's worker is unknown until it answers, so only connecting to the same name again
    /// gives the same endpoint. Connecting again with other private data gives another one.
    pub fn connect_with(&mut self, connect: Connect<T::Name>) -> Result<Endpoint, Error> {
        self.start_connect(connect)
    }

    /// Takes requests to connect under `name`, and shows each to the handler.
    ///
    /// ```
    #[doc = connected!()]
    /// let name = format!("orders-{}", std::process::id()).parse()?;
    /// let listener = worker.listen(&name)?;
    /// assert_eq!(worker.listener_name(listener)?, name);
    ///
    /// let mut client = Worker::new()?;
    /// client.connect_with(Connect::listener(name).retry_for(patience))?;
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    pub fn listen(&mut self, name: &T::Name) -> Result<Listener, Error> {
        self.listeners.open(|number| self.transport.listen(number, name))
    }

    /// The name under which a listener is bound, which has the real port if it was given port 0.
    pub fn listener_name(&self, listener: Listener) -> Result<T::Name, Error> {
        self.listeners.name(listener)
    }

    /// Stops a listener. The endpoints that came through it go on.
    pub fn stop_listening(&mut self, listener: Listener) -> Result<(), Error> {
        self.listeners.close(listener).map(|number| self.transport.unlisten(number))
    }

    /// Flushes, tells the peer, and releases the endpoint. Success means that the peer can receive
    /// everything that was sent; otherwise it completes with an error within `timeout`, and what
    /// is still on this host is discarded.
    ///
    /// From now on the endpoint takes no operation and gives no event, and its messages are
    /// discarded, whether they are stored or still to come.
    ///
    /// ```
    #[doc = connected!()]
    /// let closing = worker.close(peer, patience)?;
    /// worker.wait_for(&mut Hold, closing, Duration::MAX)?.checked()?;
    /// assert!(worker.endpoint_info(peer).is_err());
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    pub fn close(&mut self, peer: Endpoint, timeout: Duration) -> Result<Posted, Error> {
        if let State::Ended(error) = self.endpoints.get(peer)?.state() {
            let status = status_after_end(&self.protocols[peer.index()].flushes, error);
            self.release_endpoint(peer.index());
            let completion = Completion::immediate(peer, 0, Buffer::empty());
            return Ok(Posted::Done(Completion { status, ..completion }));
        }
        self.endpoints.usable(peer)?;
        self.reserve_close()?;
        let handle = self.start_close(peer, timeout);
        Ok(self.posted(handle))
    }

    /// Like [`close`](Self::close), but first takes all that the peer has accepted for sending.
    ///
    /// The peer gets [`Draining`](crate::EventKind::Draining), and its new sends fail with
    /// [`Error::Closed`]. The endpoint works as before, so each message can still be answered. The
    /// close begins once the peer's last message has been handled, received or discarded, and the
    /// worker has no completion left to hand out. So a message that is kept holds it off.
    ///
    /// `timeout` covers both parts. If the endpoint ends before the close has begun, it gives its
    /// event and must be released, as any other. A peer of release 0.1 cannot be drained, which is
    /// [`Error::Unavailable`].
    pub fn drain(&mut self, peer: Endpoint, timeout: Duration) -> Result<Posted, Error> {
        let entry = self.endpoints.get(peer)?;
        if let State::Ended(_) = entry.state() {
            return self.close(peer, timeout);
        }
        if self.protocols[peer.index()].close.is_some() {
            return Err(Error::Closed);
        }
        if entry.is_open() && !entry.thresholds().peer_is_extended {
            return Err(CANNOT_DRAIN);
        }
        self.reserve_close()?;
        let handle = self.start_drain(peer, timeout);
        Ok(self.posted(handle))
    }

    /// The pool keeps a request for each endpoint's close, beyond the limit.
    fn reserve_close(&mut self) -> Result<(), Error> {
        if self.requests.has_free(1) { Ok(()) } else { self.reserve_requests(None, 1) }
    }

    /// Releases an endpoint at once, with its stored messages. Do this once it has failed or closed.
    ///
    /// If it is still connected, this is a forced close: what is outstanding completes with
    /// [`Error::Cancelled`], and the peer sees a failure.
    pub fn release(&mut self, peer: Endpoint) -> Result<(), Error> {
        self.endpoints.get(peer)?;
        self.release_endpoint(peer.index());
        Ok(())
    }

    /// Cancels every queued operation of which nothing has left, in order, and says how many.
    pub fn purge(&mut self, peer: Endpoint) -> Result<usize, Error> {
        self.endpoints.get(peer)?;
        Ok(self.cancel_queued(peer))
    }

    /// Attaches a number that comes back with each of the endpoint's messages and events.
    pub fn set_endpoint_data(&mut self, peer: Endpoint, user_data: u64) -> Result<(), Error> {
        self.endpoints.get_mut(peer).map(|entry| entry.set_user_data(user_data))
    }

    /// What [`set_endpoint_data`](Self::set_endpoint_data) attached, or zero.
    #[inline]
    pub fn endpoint_data(&self, peer: Endpoint) -> Result<u64, Error> {
        self.endpoints.get(peer).map(|entry| entry.user_data())
    }
}
