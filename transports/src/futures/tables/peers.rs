//! Who holds each endpoint, and when it is closed and released.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::inbox::Inbox;
use super::{Interest, Purpose, SlotId, Tables};
use crate::{Context, Endpoint, EndpointState, Error, Listener, Resource};

/// How long a close that nobody awaits may take.
pub(in crate::futures) const LINGER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Entry {
    /// Its `Peer`s, and its place in a listener's backlog.
    holders: usize,
    /// An endpoint that was made by address is also the other side's, which may have asked for it.
    closes_when_dropped: bool,
    /// `Error::Closed` or the failure, once all of its active messages are in the inbox.
    pub end: Option<Error>,
    pub inbox: Inbox,
}

#[derive(Default)]
pub(in crate::futures) struct Peers {
    /// The endpoints that this side has not closed.
    pub(super) entries: BTreeMap<Endpoint, Entry>,
    /// Those that have ended and have no holder, until their messages have been received.
    lingering: Vec<Endpoint>,
    /// The connections that each listener has not handed out.
    backlogs: BTreeMap<Listener, VecDeque<Endpoint>>,
    /// Closes that are under way.
    pub(super) closes: usize,
}

impl Peers {
    pub fn is_closing(&self) -> bool {
        self.closes != 0
    }

    /// Counts one more holder, unless the endpoint is closed.
    pub fn hold(&mut self, cx: &Context, peer: Endpoint) {
        if let Some(entry) = self.entries.get_mut(&peer) {
            entry.holders += 1;
        } else if let Ok(info) = cx.endpoint_info(peer)
            && info.state != EndpointState::Closing
        {
            // Only the callee of a connection to a listener is unknown at first.
            let closes_when_dropped = info.listener.is_some() || info.peer.is_none();
            self.entries
                .insert(peer, Entry { holders: 1, closes_when_dropped, ..Entry::default() });
        }
    }

    pub(super) fn note_end(&mut self, peer: Endpoint, end: Error) {
        let entry = self.entries.entry(peer).or_default();
        entry.end = Some(end);
        if entry.holders == 0 {
            self.lingering.push(peer);
        }
    }

    /// Releases the endpoints that have ended, and of which nothing is left to receive.
    #[inline]
    pub fn release_ended(&mut self, cx: &mut Context) {
        self.lingering.retain(|&peer| {
            if self.entries.get(&peer).is_none_or(|entry| entry.holders != 0) {
                return false;
            }
            let has_messages = self.entries[&peer].inbox.has_messages()
                || cx.endpoint_info(peer).is_ok_and(|info| info.stored_messages.used != 0);
            if !has_messages {
                self.entries.remove(&peer);
                let _ = cx.release(peer);
            }
            has_messages
        });
    }

    pub fn open_backlog(&mut self, listener: Listener) {
        self.backlogs.insert(listener, VecDeque::new());
    }

    /// Queues a connection for `accept`, and says whether its listener has a backlog.
    pub(super) fn queue_caller(&mut self, listener: Listener, peer: Endpoint) -> bool {
        let Some(backlog) = self.backlogs.get_mut(&listener) else { return false };
        backlog.push_back(peer);
        let entry = Entry { holders: 1, closes_when_dropped: true, ..Entry::default() };
        self.entries.insert(peer, entry);
        true
    }

    /// The oldest connection, of which the caller becomes a holder.
    pub fn next_caller(&mut self, listener: Listener) -> Option<Result<Endpoint, Error>> {
        match self.backlogs.get_mut(&listener) {
            Some(backlog) => backlog.pop_front().map(Ok),
            None => Some(Err(Error::Stale(Resource::Listener))),
        }
    }
}

impl Tables {
    /// Counts one holder less.
    pub fn let_go(&mut self, cx: &mut Context, peer: Endpoint) {
        let Some(entry) = self.peers.entries.get_mut(&peer) else { return };
        entry.holders -= 1;
        if entry.holders == 0 && entry.closes_when_dropped {
            self.close_unseen(cx, peer, LINGER);
        } else if entry.holders == 0 && entry.end.is_some() && !self.peers.lingering.contains(&peer)
        {
            self.peers.lingering.push(peer);
        }
    }

    pub fn close_backlog(&mut self, cx: &mut Context, listener: Listener) {
        for peer in self.peers.backlogs.remove(&listener).unwrap_or_default() {
            self.let_go(cx, peer);
        }
        self.notify(|it| it == Interest::Caller(listener));
    }

    /// Starts a graceful close. There is nothing to wait for if the endpoint is closed already, or
    /// has neither connected nor been given anything to send.
    pub fn close(
        &mut self,
        cx: &mut Context,
        peer: Endpoint,
        timeout: Duration,
    ) -> Result<Option<SlotId>, Error> {
        match cx.endpoint_info(peer).map(|info| (info.state, info.queued, info.listener)) {
            Err(_) | Ok((EndpointState::Closing, ..)) => return Ok(None),
            Ok((EndpointState::Connecting, 0, None)) => {
                self.abort(cx, peer);
                return Ok(None);
            }
            Ok(_) => {}
        }
        let posted = cx.close(peer, timeout)?;
        self.peers.closes += usize::from(posted.request().is_some());
        self.forget_peer(peer);
        Ok(Some(self.slots.insert(cx, posted, Purpose::Close)))
    }

    fn close_unseen(&mut self, cx: &mut Context, peer: Endpoint, timeout: Duration) {
        match self.close(cx, peer, timeout) {
            Ok(Some(slot)) => self.slots.give_up(slot, &mut self.wakers),
            Ok(None) => {}
            Err(_) => self.abort(cx, peer),
        }
    }

    pub fn close_all(&mut self, cx: &mut Context, timeout: Duration) {
        self.close_publishers(|_| true);
        for peer in cx.endpoints().collect::<Vec<_>>() {
            self.close_unseen(cx, peer, timeout);
        }
    }

    pub fn abort(&mut self, cx: &mut Context, peer: Endpoint) {
        // It is stale if it was closed before.
        let _ = cx.release(peer);
        self.forget_peer(peer);
    }

    /// Drops what is kept for an endpoint whose messages the core has discarded.
    fn forget_peer(&mut self, peer: Endpoint) {
        if let Some(slot) = self.peers.entries.remove(&peer).and_then(|it| it.inbox.into_fetch()) {
            self.slots.give_up(slot, &mut self.wakers);
        }
        self.drop_orphans(peer);
        self.notify(|it| it == Interest::Peer(peer) || matches!(it, Interest::Unexpected(_)));
    }
}
