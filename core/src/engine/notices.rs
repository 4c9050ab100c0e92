//! Shows the handler what has waited for it: completions, events and held messages.

use zerocopy::IntoBytes;

use super::{
    Context,
    peer::{News, State},
};
use crate::{
    Endpoint, Error, Event, EventKind, Handler, Message,
    callbacks::Pollers,
    credit::Credit,
    memory::Handle,
    store::{Content, Record},
    transport::Transport,
    wire::Label,
};

/// The most completions in a pass, and the most events and held messages.
const BUDGET: usize = 64;

/// Where the active message that a handler sees is charged.
#[derive(Clone, Copy)]
pub(crate) enum Lent {
    /// It is still in its frame.
    Frame {
        peer: u32,
        cost: Credit,
    },
    Record(Handle),
}

/// Ends the loan of a message that was not kept, even if the handler panics.
struct Loan<'a, T: Transport>(&'a mut Context<T>);

impl<T: Transport> Drop for Loan<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.0.lent.take() {
            Some(Lent::Frame { peer, cost }) => self.0.return_credit(peer, cost),
            Some(Lent::Record(handle)) => self.0.end_loan(handle),
            None => {}
        }
    }
}

/// Puts the handlers' scratch memory back, even if the handler panics.
struct Scratch<'a, T: Transport>(&'a mut Context<T>, &'static mut [u64]);

impl<T: Transport> Drop for Scratch<'_, T> {
    fn drop(&mut self) {
        self.0.scratch[0] = core::mem::take(&mut self.1);
    }
}

impl<T: Transport> Context<T> {
    pub(crate) fn tell(&mut self, peer: u32, news: News) {
        self.peers[peer].news |= news;
        self.attend(peer);
    }

    /// Queues a peer for the handler's attention, if it has something that can be shown.
    pub(crate) fn attend(&mut self, peer: u32) {
        let state = &mut self.peers[peer];
        let showable = !(state.news - News::ENDED).is_empty()
            || if state.inbox.is_empty() { !state.news.is_empty() } else { !state.paused };
        if showable && !core::mem::replace(&mut state.attended, true) {
            self.attention.push(&mut self.peers, peer);
            self.pollers |= Pollers::NOTICES;
        }
    }

    #[inline]
    pub(super) fn show_completions(&mut self, handler: &mut (impl Handler<T> + ?Sized)) -> usize {
        for shown in 0..BUDGET {
            let Some(request) = self.completed.pop(&mut self.requests) else {
                self.pollers -= Pollers::COMPLETIONS;
                return shown;
            };
            let completion = self.take_completion(self.requests.handle(request));
            handler.on_completion(self, completion);
        }
        BUDGET
    }

    #[inline(never)]
    pub(super) fn show_notices(&mut self, handler: &mut (impl Handler<T> + ?Sized)) -> usize {
        for shown in 0..BUDGET {
            let Some(peer) = self.attention.pop(&mut self.peers) else {
                self.pollers -= Pollers::NOTICES;
                return shown;
            };
            self.peers[peer].attended = false;
            self.show_next(peer, handler);
        }
        BUDGET
    }

    /// Shows one thing, having queued the peer for the rest, which a panic must not strand.
    fn show_next(&mut self, peer: u32, handler: &mut (impl Handler<T> + ?Sized)) {
        let endpoint = self.endpoint(peer);
        let state = &mut self.peers[peer];
        let news =
            state.news.iter().next().filter(|&news| news != News::ENDED || state.inbox.is_empty());
        let Some(news) = news else {
            if let Some(record) = state.inbox.first().filter(|_| !state.paused) {
                self.loosen(record);
                self.attend(peer);
                self.lend_record(endpoint, record, handler);
            }
            return;
        };
        state.news -= news;
        let (user_data, ended) = (state.user_data, state.state);
        self.attend(peer);
        let kind = match (news, ended) {
            (News::REQUEST, _) => return self.show_request(endpoint, handler),
            (News::CONNECTED, _) => EventKind::Connected,
            (News::STALLED, _) => EventKind::Stalled,
            (News::ENDED, State::Ended(Error::Closed)) => EventKind::Closed,
            (News::ENDED, State::Ended(error)) => EventKind::Failed(error),
            _ => EventKind::Writable,
        };
        handler.on_event(self, Event { endpoint, user_data, kind });
    }

    #[inline(never)]
    fn end_loan(&mut self, record: Handle) {
        if self.store.records.get(record).is_some() {
            self.decline(record.index());
        }
    }

    fn lend_record(
        &mut self,
        endpoint: Endpoint,
        record: u32,
        handler: &mut (impl Handler<T> + ?Sized),
    ) {
        let room = core::mem::take(&mut self.scratch[0]);
        let Scratch(cx, room) = &mut Scratch(self, room);
        let Record { label, len, content, .. } = cx.store[record];
        let data = (!matches!(content, Content::Offer(_)))
            .then(|| cx.store.assemble(record, room.as_mut_bytes()));
        cx.lend(Lent::Record(cx.store.records.handle(record)), endpoint, label, data, len, handler);
    }

    #[inline(always)]
    pub(crate) fn lend(
        &mut self,
        lent: Lent,
        endpoint: Endpoint,
        label: Label,
        data: Option<&[u8]>,
        len: usize,
        handler: &mut (impl Handler<T> + ?Sized),
    ) {
        let words = label.words.map(u64::to_le);
        let header = &words.as_bytes()[..label.active.unwrap_or_default().1.into()];
        let (worker, user_data) =
            (self.config.worker_id(), self.peers[endpoint.0.index()].user_data);
        self.lent = Some(lent);
        let loan = Loan(self);
        handler
            .on_message(loan.0, Message { worker, endpoint, user_data, label, header, data, len });
    }
}
