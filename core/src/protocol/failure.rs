//! The end of an endpoint, for whatever reason.

use crate::{
    Context, Error,
    credit::Credit,
    engine::{
        operation::{Phase, Roll, Stage},
        peer::{Filling, News, State},
        tasks::Task,
    },
    store::{Content, Place, Record},
    transport::{LinkId, Transport},
};

impl<T: Transport> Context<T> {
    /// Ends a peer. The program hears of it, unless it does not know the endpoint or is closing it.
    #[cold]
    pub(crate) fn fail(&mut self, peer: u32, error: Error) {
        let closing = self.peers[peer].closing;
        if !matches!(self.peers[peer].state, State::Ended(_)) {
            closing.into_iter().for_each(|closing| self.unroll(closing.request));
            self.sever(peer, error);
            closing.into_iter().for_each(|closing| self.finish_close(peer, closing, error));
        }
        if self.peers[peer].wireup.visible && closing.is_none() {
            self.peers[peer].news -= News::STALLED | News::WRITABLE;
            self.tell(peer, News::ENDED);
        } else {
            self.dispose(peer);
        }
    }

    /// Fails every endpoint and every posted receive, for a worker that has lost its transport.
    #[doc(hidden)]
    #[cold]
    pub fn fail_all(&mut self, error: Error) {
        for peer in 0..self.peers.capacity() as u32 {
            if self.peers.live(peer).is_some() && !matches!(self.peers[peer].state, State::Ended(_))
            {
                self.fail(peer, error);
            }
        }
        for request in 0..self.requests.capacity() as u32 {
            if self.receives.count() == 0 {
                break;
            }
            if self.requests.live(request).is_some()
                && self.requests[request].stage == Stage::Unmatched
            {
                self.abort(request, None, error);
            }
        }
    }

    /// Closes the link, fails every request that needs it, and drops the messages that do.
    fn sever(&mut self, peer: u32, error: Error) {
        let state = &mut self.peers[peer];
        if error != Error::Closed && state.needs_flush() {
            state.flushes.note_error(error, state.flushes.epoch);
        }
        let before = core::mem::replace(&mut state.state, State::Ended(error));
        state.refresh();
        state.assembly = None;
        let (id, filling) = (state.id, state.filling.take());
        self.trace_step("failure in state", before.name());
        // The identity leaves the index, and stays on show.
        self.set_peer_id(peer, None);
        self.peers[peer].id = id;
        Task::ALL.into_iter().for_each(|task| self.slow_path.remove(task.of(peer)));

        if error == Error::Timeout {
            self.discard_unsent(peer);
        }
        // Only now has the transport stopped using the memory that the rest gives back.
        let link = self.unlink(peer);
        if let Some(Filling::Region(region)) = filling {
            self.trace_step("failure", "region is filling");
            self.let_go(region);
        }
        for roll in Roll::ALL {
            while let Some(request) = self.peers[peer].rolls[roll as usize].first() {
                self.abort(request, link, error);
            }
        }
        self.sweep_records(peer, |record| match record.place {
            Place::Kept => false,
            Place::Unexpected | Place::Inbox => matches!(record.content, Content::Offer(_)),
            Place::Loose | Place::Replies => true,
        });
    }

    /// Keeps what is still on this host from reaching a peer that the program has given up on.
    pub(crate) fn discard_unsent(&mut self, peer: u32) {
        if self.peers[peer].linked {
            self.transport.discard_unsent(self.peers[peer].link);
        }
    }

    fn abort(&mut self, request: u32, link: Option<LinkId>, error: Error) {
        let operation = &mut self.requests[request];
        if matches!(operation.error, None | Some(Error::Truncated { .. })) {
            operation.error = Some(error);
        }
        if operation.stage == Stage::Unmatched {
            self.receives.cancel(request);
            return self.complete(request);
        }
        let (peer, phase, epoch) = (operation.peer(), operation.work.phase, operation.work.epoch);
        if operation.roll == Some(Roll::Outstanding) && phase != Phase::Flush {
            self.peers[peer].flushes.note_error(error, epoch);
        }
        self.trace_step("failure in phase", phase.name());
        self.trace_step("failure expecting", self.requests[request].work.expects.name());
        self.dequeue(request);
        self.unroll(request);
        if link.is_none_or(|link| self.take_back(link, request)) {
            self.complete(request);
        }
    }

    /// Declines those of a peer's records that `unwanted` picks.
    pub(crate) fn sweep_records(&mut self, peer: u32, unwanted: impl Fn(&Record) -> bool) {
        let records = self.peers[peer].records;
        let mut next = records.first();
        while let Some(record) = next {
            next = records.after(&self.store.records, record);
            if unwanted(&self.store[record]) {
                self.decline(record);
            }
        }
    }

    /// Makes an ended peer's handle stale. Its entry is destroyed from the slow path, since the
    /// handler that asked for this may be in the middle of one of its frames.
    pub(crate) fn dispose(&mut self, peer: u32) {
        self.sweep_records(peer, |_| true);
        let state = &mut self.peers[peer];
        let reply_slots = Credit { messages: self.config.limits.reply_slots as u32, blocks: 0 };
        self.store.withdraw(state.ledger.share.plus(reply_slots));
        self.past_traffic.add(&state.traffic);
        state.news = News::empty();
        if core::mem::take(&mut state.attended) {
            self.attention.remove(&mut self.peers, peer);
        }
        self.peers.retire(peer);
        self.defer(Task::Destroy.of(peer));
    }

    /// Gives back all memory that no peer can write any more, and leaks the rest.
    pub(crate) fn shut_down(&mut self) {
        for peer in 0..self.peers.capacity() as u32 {
            if self.peers.live(peer).is_some() {
                self.peers[peer].wireup.visible = false;
                self.fail(peer, Error::Cancelled);
            }
        }
        while let Some(link) = self.strangers.first() {
            self.close_link(LinkId(link));
        }
        for link in 0..self.links.capacity() as u32 {
            if self.links.live(link).is_some() {
                self.release_link(LinkId(link));
            }
        }
        self.drop_regions();
        for request in 0..self.requests.capacity() as u32 {
            if let Some(handle) =
                self.requests.live(request).filter(|_| self.requests[request].stage != Stage::Held)
            {
                self.take_completion(handle);
            }
        }
    }
}
