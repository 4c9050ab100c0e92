//! Wireup, from the side that is asked: by address, or through a listener.

use crate::{
    ConnectRequest, Context, Endpoint, Error, Handler, Listener, PrivateData, Resource, Verdict,
    WorkerId,
    engine::{
        link::Role,
        nanoseconds,
        peer::{News, Owed, State},
        tasks::Task,
    },
    transport::{Greeting, LinkId, Refusal, Transport},
    wire::{Frame, Rejection, VERSIONS},
};

/// Carries out the handler's verdict, which is to reject if the handler panics.
struct Hearing<'a, T: Transport> {
    cx: &'a mut Context<T>,
    endpoint: Endpoint,
    verdict: Verdict,
}

impl<T: Transport> Drop for Hearing<'_, T> {
    fn drop(&mut self) {
        let (cx, peer) = (&mut *self.cx, self.endpoint.0.index());
        let Some(state) = cx.peers.get_mut(self.endpoint.0) else { return };
        if self.verdict == Verdict::Accept {
            state.wireup.visible = true;
            return cx.welcome(peer);
        }
        state.linked = false;
        let link = state.link;
        cx.admit_stranger(link, Role::Rejecting(Rejection::Error(Error::Rejected)));
        cx.fail(peer, Error::Rejected);
        cx.send_rejection(link);
    }
}

impl<T: Transport> Context<T> {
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
        let (handle, _) = self.listeners.take().ok_or(Error::Exhausted(Resource::Listener))?;
        let bound = self
            .transport
            .listen(handle.index(), name)
            .inspect_err(|_| self.listeners.free(handle.index()))?;
        self.listeners[handle.index()] = Some(bound);
        Ok(Listener(handle))
    }

    /// The name under which a listener is bound, which has the real port if it was given port 0.
    pub fn listener_name(&self, listener: Listener) -> Result<T::Name, Error> {
        self.listeners.get(listener.0).copied().flatten().ok_or(Error::Stale(Resource::Listener))
    }

    /// Stops a listener. The endpoints that came through it go on.
    pub fn stop_listening(&mut self, listener: Listener) -> Result<(), Error> {
        self.listener_name(listener)?;
        self.transport.unlisten(listener.0.index());
        self.listeners.free(listener.0.index());
        Ok(())
    }

    pub(crate) fn on_incoming(&mut self, number: Option<u32>) {
        let listener = number.and_then(|number| self.listeners.live(number)).map(Listener);
        let link = (number.is_some() == listener.is_some())
            .then(|| self.open_link(Role::Closed))
            .flatten();
        self.transport.accept(link);
        if let Some(link) = link {
            self.admit_stranger(link, Role::Stranger(listener));
        }
    }

    fn admit_stranger(&mut self, link: LinkId, role: Role) {
        self.set_role(link, role);
        self.strangers.push(&mut self.links, link.0);
        self.defer_for(self.link_task(link), nanoseconds(self.config.greeting_timeout));
    }

    pub(crate) fn on_first_frame(
        &mut self,
        link: LinkId,
        listener: Option<Listener>,
        frame: Frame,
        body: &[u8],
    ) -> Result<(), Error> {
        let Frame::Hello { versions, from, secret } = frame else {
            return Err(Error::Protocol("it did not greet"));
        };
        listener.map(|listener| self.listener_name(listener)).transpose()?;
        let version = versions.1.min(VERSIONS.1);
        let peer = if version < versions.0.max(VERSIONS.0) {
            Err(Rejection::Error(Error::Version { oldest: VERSIONS.0, newest: VERSIONS.1 }))
        } else if listener.is_none() && secret != self.config.seed[1] {
            Err(Rejection::Error(Error::WrongWorker))
        } else {
            self.peer_for(from, listener.is_none())
        };
        match peer {
            Ok(peer) => self.adopt(peer, link, listener, from, version, body),
            Err(rejection) => {
                self.admit_stranger(link, Role::Rejecting(rejection));
                self.send_rejection(link);
                Ok(())
            }
        }
    }

    /// The endpoint for a request: a new one, unless we are connecting to the same worker. If both
    /// hellos are out, both sides keep the link of the worker with the greater identity.
    fn peer_for(&mut self, from: WorkerId, by_address: bool) -> Result<u32, Rejection> {
        let own_id = self.config.worker_id();
        let dialing =
            |&peer: &u32| matches!(self.peers[peer].state, State::Dialing | State::Requested);
        let Some(peer) =
            self.peers_with_id(from).find(dialing).filter(|_| by_address && from != own_id)
        else {
            return self.open_peer().map_err(|_| Rejection::Error(Error::PeerFull));
        };
        if self.peers[peer].state == State::Requested && own_id > from {
            self.trace_step("wireup", "crossed and kept");
            return Err(Rejection::Crossed);
        }
        self.trace_step("wireup", "crossed and yielded");
        self.unlink(peer);
        self.slow_path.remove(Task::Dial.of(peer));
        Ok(peer)
    }

    fn adopt(
        &mut self,
        peer: u32,
        link: LinkId,
        listener: Option<Listener>,
        from: WorkerId,
        version: u8,
        private_data: &[u8],
    ) -> Result<(), Error> {
        self.set_role(link, Role::Owned(self.endpoint(peer)));
        let state = &mut self.peers[peer];
        (state.link, state.linked, state.state) = (link, true, State::Asking);
        state.wireup.listener = listener;
        self.introduce(peer, from, version, private_data)?;
        match listener {
            Some(_) => self.tell(peer, News::REQUEST),
            None => self.welcome(peer),
        }
        Ok(())
    }

    pub(crate) fn show_request(
        &mut self,
        endpoint: Endpoint,
        handler: &mut (impl Handler<T> + ?Sized),
    ) {
        let state = &self.peers[endpoint.0.index()];
        let (Some(listener), Some(peer)) = (state.wireup.listener, state.id) else { return };
        let request =
            ConnectRequest { endpoint, listener, peer, private_data: state.wireup.peer_data };
        let mut hearing = Hearing { cx: self, endpoint, verdict: Verdict::Reject };
        hearing.verdict = handler.on_request(hearing.cx, &request);
    }

    fn welcome(&mut self, peer: u32) {
        self.peers[peer].state = State::Welcomed;
        self.owe(peer, Owed::WELCOME);
    }

    pub(crate) fn send_welcome(&mut self, peer: u32) -> Result<(), Refusal> {
        let state = &self.peers[peer];
        let welcome = Frame::Welcome {
            version: state.wireup.version,
            from: self.config.worker_id(),
            terms: self.terms(),
        };
        self.greet(state.link, Greeting::Accept, welcome, self.config.private_data)
    }

    /// Turns a link down, if that is its role, and closes it once that is said.
    pub(crate) fn send_rejection(&mut self, link: LinkId) {
        let Role::Rejecting(rejection) = self.links[link.0].role else { return };
        match self.greet(link, Greeting::Reject, Frame::Reject(rejection), PrivateData::EMPTY) {
            Ok(()) => self.close_link(link),
            Err(Refusal::Link) => {}
            Err(Refusal::Transport) => self.defer(self.link_task(link)),
        }
    }

    pub(crate) fn greet(
        &mut self,
        link: LinkId,
        role: Greeting,
        frame: Frame,
        private_data: PrivateData,
    ) -> Result<(), Refusal> {
        self.transport.greet(link, role, frame.header(), &private_data)?;
        self.trace_sent(link, frame.header(), private_data.len());
        Ok(())
    }
}
