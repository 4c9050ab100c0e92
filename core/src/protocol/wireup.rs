//! Wireup, from the side that connects: hello, welcome, ready. Each route is tried in turn.

use arrayvec::ArrayVec;

use crate::{
    Address, Connect, Context, Endpoint, Error, Listener, PassedOver, PrivateData, Resource,
    WorkerId,
    credit::{Allowance, Ledger},
    engine::{
        link::Role,
        more_memory, nanoseconds,
        peer::{News, Owed, Peer, Sizes, State},
        tasks::Task,
    },
    matching::Key,
    transport::{Greeting, Refusal, Target, Transport},
    wire::{Frame, Rejection, Terms, VERSIONS},
};

/// The pause before a route with a full backlog is tried again.
const BACKLOG_RETRY_NS: u64 = 1_000_000;
/// The pause between rounds while nothing answers, and the wait for a crossing request.
const ABSENT_RETRY_NS: u64 = 10_000_000;
/// How often a route is tried again after its link was dropped. A peer drops a link that stays
/// silent, as ours does while the program is not polling.
const REDIALS: u8 = 3;

pub(crate) struct Wireup<Name> {
    /// How we reach the peer, if the program asked us to.
    pub dial: Option<Connect<Name>>,
    route: u8,
    redials: u8,
    /// Whether this round has gone back to the best route, which it does once at most.
    went_back: bool,
    /// Why a peer that was reached could not be used, which says more than any route not tried.
    refusal: Option<Error>,
    pub passed_over: ArrayVec<PassedOver, 8>,
    /// Whether the program has the endpoint's handle.
    pub visible: bool,
    pub listener: Option<Listener>,
    pub version: u8,
    pub peer_data: PrivateData,
}

impl<Name> Default for Wireup<Name> {
    fn default() -> Self {
        let (passed_over, peer_data) = (ArrayVec::new(), PrivateData::EMPTY);
        Self {
            dial: None,
            route: 0,
            redials: 0,
            went_back: false,
            refusal: None,
            passed_over,
            visible: false,
            listener: None,
            version: 0,
            peer_data,
        }
    }
}

fn id_key(id: WorkerId) -> Key {
    Key { word: id.0, scope: 0 }
}

impl<T: Transport> Context<T> {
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
    /// gives the same endpoint.
    pub fn connect_with(&mut self, connect: Connect<T::Name>) -> Result<Endpoint, Error> {
        let known = self.known_peer(&connect.target);
        let peer = known.map_or_else(|| self.open_peer(), Ok)?;
        let state = &mut self.peers[peer];
        state.wireup.visible = true;
        state.wireup.dial.get_or_insert(connect);
        if let Some(timeout) = connect.timeout.filter(|_| !state.is_open()) {
            state.wireup.dial = Some(connect);
            self.defer_for(Task::WireupDeadline.of(peer), nanoseconds(timeout));
        }
        if known.is_none() {
            if let Target::Worker(id, _) = connect.target {
                self.set_peer_id(peer, Some(id));
            }
            self.dial(peer);
        }
        Ok(self.endpoint(peer))
    }

    fn known_peer(&self, target: &Target<T::Name>) -> Option<u32> {
        let usable =
            |peer: &Peer<T::Name>| peer.check_usable().is_ok() && peer.state != State::Asking;
        match target {
            Target::Worker(id, _) => {
                let candidates = self.peers_with_id(*id).filter(|&peer| usable(&self.peers[peer]));
                candidates.min_by_key(|&peer| {
                    (!self.peers[peer].wireup.visible, !self.peers[peer].is_open())
                })
            }
            Target::Listener(_) => {
                let same = |peer: &Peer<T::Name>| {
                    peer.wireup.dial.is_some_and(|dial| dial.target == *target)
                };
                self.peers
                    .iter()
                    .find(|(_, peer)| usable(peer) && same(peer))
                    .map(|(handle, _)| handle.index())
            }
        }
    }

    /// The peers with this identity that have not ended.
    pub(crate) fn peers_with_id(&self, id: WorkerId) -> impl Iterator<Item = u32> {
        self.peers_by_id.all(id_key(id))
    }

    pub(crate) fn set_peer_id(&mut self, peer: u32, id: Option<WorkerId>) {
        if core::mem::replace(&mut self.peers[peer].id, id).is_some() {
            self.peers_by_id.remove(peer);
        }
        if let Some(id) = id {
            self.peers_by_id.insert(peer, id_key(id));
        }
    }

    /// Takes an endpoint, and backs its credit.
    pub(crate) fn open_peer(&mut self) -> Result<u32, Error> {
        let limits = self.config.limits;
        let (handle, state) = self.peers.take().ok_or(Error::Exhausted(Resource::Endpoint))?;
        *state = Peer { ledger: Ledger::new(limits.credit()), ..Peer::default() };
        let backed = self.store.promise(limits.share(), |bytes| more_memory(self.host, bytes));
        backed.inspect_err(|_| self.peers.free(handle.index())).map(|()| handle.index())
    }

    /// Opens a link by the current route, or by the next that can be tried.
    pub(crate) fn dial(&mut self, peer: u32) {
        let Some(Connect { target, timeout, .. }) = self.peers[peer].wireup.dial else { return };
        while let route = self.peers[peer].wireup.route
            && route != u8::MAX
            && self.transport.route_name(&target, route).is_some()
        {
            let Some(link) = self.open_link(Role::Owned(self.endpoint(peer))) else {
                return self.defer_for(Task::Dial.of(peer), BACKLOG_RETRY_NS);
            };
            match self
                .transport
                .connect(link, &target, route)
                .inspect_err(|_| self.links.free(link.0))
            {
                Ok(()) => return (self.peers[peer].link, self.peers[peer].linked) = (link, true),
                Err(Error::Full) => return self.defer_for(Task::Dial.of(peer), BACKLOG_RETRY_NS),
                Err(reason) => self.pass_over(peer, reason),
            }
        }
        let wireup = &mut self.peers[peer].wireup;
        if timeout.is_some() && !matches!(wireup.refusal, Some(Error::Version { .. })) {
            (wireup.route, wireup.went_back) = (0, false);
            return self.defer_for(Task::Dial.of(peer), ABSENT_RETRY_NS);
        }
        // A route that could be tried says more than one that could not.
        let reasons = wireup.passed_over.iter().map(|passed| passed.reason);
        let reason = reasons.max_by_key(|&reason| match reason {
            _ if wireup.refusal == Some(reason) => 2,
            Error::Unavailable(_) => 0,
            Error::Unreachable => 1,
            _ => 2,
        });
        self.fail(peer, reason.unwrap_or(Error::Unreachable));
    }

    fn pass_over(&mut self, peer: u32, reason: Error) {
        let wireup = &mut self.peers[peer].wireup;
        if wireup.route == 0 {
            wireup.passed_over.clear();
        }
        if let Some(transport) =
            wireup.dial.and_then(|dial| self.transport.route_name(&dial.target, wireup.route))
        {
            wireup.passed_over.truncate(wireup.passed_over.capacity() - 1);
            wireup.passed_over.push(PassedOver { transport, reason });
        }
        wireup.route += 1;
        wireup.redials = 0;
    }

    /// A link that we opened can carry our hello.
    pub(crate) fn on_link_up(&mut self, peer: u32) {
        if !self.go_back_to_best_route(peer) {
            self.owe(peer, Owed::HELLO);
        }
    }

    /// A listener may have started between our try of the best route and the one that succeeded.
    /// It opens the best route first, so a second try tells.
    fn go_back_to_best_route(&mut self, peer: u32) -> bool {
        let wireup = &self.peers[peer].wireup;
        let Some(Connect { target: target @ Target::Listener(_), .. }) = wireup.dial else {
            return false;
        };
        let current = self.transport.route_name(&target, wireup.route);
        let was_absent = |best: &PassedOver| {
            best.reason == Error::Unreachable && Some(best.transport) != current
        };
        if wireup.went_back || !wireup.passed_over.first().is_some_and(was_absent) {
            return false;
        }
        let Some(link) = self.open_link(Role::Owned(self.endpoint(peer))) else { return false };
        if self.transport.connect(link, &target, 0).is_err() {
            self.links.free(link.0);
            return false;
        }
        self.unlink(peer);
        let state = &mut self.peers[peer];
        (state.link, state.linked) = (link, true);
        (state.wireup.route, state.wireup.went_back) = (0, true);
        state.wireup.passed_over.clear();
        true
    }

    /// A link has ended before wireup did.
    pub(crate) fn wireup_failed(&mut self, peer: u32, error: Error) {
        let state = &mut self.peers[peer];
        let Some(dial) = state.wireup.dial else { return self.fail(peer, error) };
        match error {
            // Before our hello, the version is that of one transport, and another may still match.
            Error::Version { .. } if state.state == State::Dialing => {
                state.wireup.refusal = Some(error);
                self.pass_over(peer, error);
            }
            Error::Rejected | Error::PeerFull | Error::Version { .. } => {
                return self.fail(peer, error);
            }
            Error::Full => return self.redial(peer, BACKLOG_RETRY_NS),
            Error::PeerLost if state.wireup.redials < REDIALS => state.wireup.redials += 1,
            Error::Unavailable(_) => {
                state.wireup.refusal = Some(error);
                self.pass_over(peer, error);
            }
            _ => self.pass_over(peer, error),
        }
        if let Target::Listener(_) = dial.target {
            self.set_peer_id(peer, None);
        }
        self.redial(peer, 0);
    }

    fn redial(&mut self, peer: u32, delay_ns: u64) {
        self.trace_step("wireup", "redial");
        self.unlink(peer);
        self.peers[peer].state = State::Dialing;
        self.defer_for(Task::Dial.of(peer), delay_ns);
    }

    pub(crate) fn terms(&self) -> Terms {
        let (limits, grows) = (&self.config.limits, self.config.grows);
        Terms {
            credit: limits.credit(),
            reply_slots: limits.reply_slots as u16,
            lent_bytes: limits.lent_bytes as u32,
            grows,
        }
    }

    pub(crate) fn send_hello(&mut self, peer: u32) -> Result<(), Refusal> {
        let Some(dial) = self.peers[peer].wireup.dial else { return Ok(()) };
        let hello =
            Frame::Hello { versions: VERSIONS, from: self.config.worker_id(), secret: dial.secret };
        self.greet(
            self.peers[peer].link,
            Greeting::Request,
            hello,
            dial.private_data.unwrap_or(self.config.private_data),
        )?;
        self.peers[peer].state = State::Requested;
        Ok(())
    }

    pub(crate) fn send_ready(&mut self, peer: u32) -> Result<(), Refusal> {
        self.send_frame(peer, Frame::Ready(self.terms()), false)?;
        self.open(peer);
        Ok(())
    }

    pub(crate) fn on_wireup_frame(
        &mut self,
        peer: u32,
        frame: Frame,
        body: &[u8],
    ) -> Result<(), Error> {
        let own_id = self.config.worker_id();
        let wanted = self.peers[peer].id;
        match (self.peers[peer].state, frame) {
            (State::Requested, Frame::Welcome { version, from, terms }) => {
                if !(VERSIONS.0..=VERSIONS.1).contains(&version) {
                    return Err(Error::Version { oldest: version, newest: version });
                }
                if wanted.is_some_and(|wanted| wanted != from) {
                    return Err(Error::WrongWorker);
                }
                self.introduce(peer, from, version, body)?;
                self.agree(peer, terms);
                self.peers[peer].state = State::Confirming;
                self.owe(peer, Owed::READY);
            }
            (State::Requested, Frame::Reject(Rejection::Crossed)) => {
                self.redial(peer, ABSENT_RETRY_NS)
            }
            (State::Requested, Frame::Reject(Rejection::Error(error))) => return Err(error),
            // On a link that loops back, our own hello is the whole wireup.
            (State::Requested, Frame::Hello { from, secret, .. }) if from == own_id => {
                if wanted != Some(own_id) || secret != self.config.seed[1] {
                    return Err(Error::WrongWorker);
                }
                self.introduce(peer, from, VERSIONS.1, body)?;
                self.agree(peer, self.terms());
                self.open(peer);
            }
            (State::Welcomed, Frame::Ready(terms)) if self.peers[peer].owed.is_empty() => {
                self.agree(peer, terms);
                self.open(peer);
            }
            _ => return Err(Error::Protocol("a frame came out of turn during wireup")),
        }
        Ok(())
    }

    /// Notes who the peer says it is.
    pub(crate) fn introduce(
        &mut self,
        peer: u32,
        id: WorkerId,
        version: u8,
        private_data: &[u8],
    ) -> Result<(), Error> {
        let wireup = &mut self.peers[peer].wireup;
        wireup.peer_data = PrivateData::new(private_data)
            .map_err(|_| Error::Protocol("its private data is too long"))?;
        wireup.version = version;
        self.set_peer_id(peer, Some(id));
        Ok(())
    }

    fn agree(&mut self, peer: u32, terms: Terms) {
        let state = &mut self.peers[peer];
        state.sizes = Sizes::new(self.transport.properties(state.link), terms);
        state.allowance = Allowance::new(terms.credit, terms.reply_slots.into());
    }

    fn open(&mut self, peer: u32) {
        let state = &mut self.peers[peer];
        state.state = State::Open;
        state.wireup.visible = true;
        state.refresh();
        if state.closing.is_none() {
            self.tell(peer, News::CONNECTED);
        }
        self.slow_path.remove(Task::WireupDeadline.of(peer));
        self.unblock_sends(peer);
        self.ripen_flushes(peer);
    }
}
