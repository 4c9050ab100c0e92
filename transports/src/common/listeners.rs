//! A transport's listening sockets, and backing off when a connection cannot be accepted.

use std::ops::Deref;
use std::os::fd::AsFd;

use spinwire_core::Error;
use spinwire_linux::{Epoll, Interest};

use super::system;

/// How long nothing is accepted after the process has run out of descriptors or memory.
const BACK_OFF_NS: u64 = 50_000_000;

pub(crate) struct ListenSocket<S> {
    pub(crate) socket: S,
    /// `None` for the worker's own address.
    pub(crate) listener: Option<u32>,
    /// What epoll reports it as.
    pub(crate) token: u64,
}

/// Listening sockets, each watched by the transport's epoll set. Dereferences to their list.
pub(crate) struct ListenSockets<S> {
    sockets: Vec<ListenSocket<S>>,
    resume_ns: Option<u64>,
}

impl<S: AsFd> ListenSockets<S> {
    pub(crate) fn add(&mut self, epoll: &Epoll, added: ListenSocket<S>) -> Result<(), Error> {
        epoll.add(&added.socket, added.token, Interest::IN).map_err(system)?;
        self.sockets.push(added);
        Ok(())
    }

    /// Takes out a listener's sockets.
    pub(crate) fn remove(&mut self, epoll: &Epoll, listener: u32) -> Vec<S> {
        let removed = self.sockets.extract_if(.., |it| it.listener == Some(listener));
        removed.map(|it| it.socket).inspect(|socket| epoll.remove(socket)).collect()
    }

    /// Stops watching for a while. A connection that cannot be accepted stays in the backlog, and
    /// would keep its socket readable.
    pub(crate) fn back_off(&mut self, epoll: &Epoll, now_ns: u64) {
        self.resume_ns = Some(now_ns.saturating_add(BACK_OFF_NS));
        self.watch(epoll, Interest::empty());
    }

    pub(crate) fn housekeep(&mut self, epoll: &Epoll, now_ns: u64) {
        if self.resume_ns.take_if(|resume_ns| *resume_ns <= now_ns).is_some() {
            self.watch(epoll, Interest::IN);
        }
    }

    /// When `housekeep` will end a back-off.
    pub(crate) fn deadline_ns(&self) -> Option<u64> {
        self.resume_ns
    }

    fn watch(&self, epoll: &Epoll, interest: Interest) {
        for ListenSocket { socket, token, .. } in &self.sockets {
            // Changing an interest allocates nothing, and so cannot fail.
            let _ = epoll.modify(socket, *token, interest);
        }
    }
}

impl<S> Default for ListenSockets<S> {
    fn default() -> Self {
        Self { sockets: Vec::new(), resume_ns: None }
    }
}

impl<S> Deref for ListenSockets<S> {
    type Target = [ListenSocket<S>];

    fn deref(&self) -> &Self::Target {
        &self.sockets
    }
}
