//! A subscriber's search for its publisher: on this host first, and else over the network.

use spinwire_core::Error;
use spinwire_core::broadcast::repair::{Answer, Refusal};
use spinwire_linux::net::ReceiveBatch;

use super::local_link::LocalLink;
use super::remote_link::{Connector, RemoteLink};
use super::subscription::{Joined, Link};
use super::watch::{Watched, Watcher};
use super::{Setup, Subscribe, address};
use crate::common::nanoseconds;

/// The bounds of the interval between tries.
const RETRY_NS: (u64, u64) = (1_000_000, 50_000_000);

/// What a subscriber keeps from one publisher to the next.
pub(super) struct SubscriberSetup {
    pub options: Subscribe,
    pub watcher: Watcher,
    pub setup: Setup,
}

pub(super) struct Search {
    due_ns: u64,
    interval_ns: u64,
    deadline_ns: Option<u64>,
    may_share_memory: bool,
    /// A connection whose hello is unanswered.
    local: Option<LocalLink>,
    connector: Option<Connector>,
}

impl Search {
    pub fn new(SubscriberSetup { options, setup, .. }: &SubscriberSetup, now_ns: u64) -> Self {
        Self {
            due_ns: now_ns,
            interval_ns: RETRY_NS.0,
            deadline_ns: options.timeout.map(|it| now_ns.saturating_add(nanoseconds(it))),
            may_share_memory: options.name.socket_addr().is_none() || setup.may_share_memory,
            local: None,
            connector: None,
        }
    }

    /// Says hello to a publisher on this host, and returns whether there is one.
    fn try_this_host(&mut self, own: &SubscriberSetup) -> Result<bool, Error> {
        if self.may_share_memory
            && let Some(socket) = address::connect(&own.options.name)?
        {
            match LocalLink::greet(socket, own.options.request, &own.watcher, &own.setup) {
                Ok(local) => (self.local, self.connector) = (local, None),
                Err(cause) => self.fall_back(own, cause)?,
            }
            return Ok(self.may_share_memory);
        }
        Ok(false)
    }

    /// Another user's topic can still be reached through the network, if it has a port.
    fn fall_back(&mut self, own: &SubscriberSetup, cause: Error) -> Result<(), Error> {
        if cause != Refusal::OtherUser.error() || own.options.name.socket_addr().is_none() {
            return Err(cause);
        }
        self.may_share_memory = false;
        Ok(())
    }

    pub fn housekeep(&mut self, own: &SubscriberSetup, now_ns: u64) -> Result<(), Error> {
        if self.deadline_ns.is_some_and(|deadline_ns| now_ns >= deadline_ns) {
            return Err(Error::Timeout);
        }
        if self.local.is_some() || now_ns < self.due_ns {
            return Ok(());
        }
        self.due_ns = now_ns + self.interval_ns;
        self.interval_ns = (2 * self.interval_ns).min(RETRY_NS.1);
        let Subscribe { name, request, .. } = &own.options;
        if !self.try_this_host(own)? && name.socket_addr().is_some() {
            let connector = self
                .connector
                .take()
                .map_or_else(|| Connector::open(name, *request, &own.watcher), Ok);
            self.connector.insert(connector?).send_hellos(name);
        }
        Ok(())
    }

    pub fn deadline_ns(&self) -> Option<u64> {
        self.local.is_none().then_some(self.due_ns).into_iter().chain(self.deadline_ns).min()
    }

    /// Reads the answer of the publisher on this host.
    pub fn serve_local(
        &mut self,
        own: &SubscriberSetup,
        watched: Watched,
    ) -> Result<Option<(Link, Joined)>, Error> {
        let Some(mut local) = self.local.take() else { return Ok(None) };
        match local.serve(watched) {
            Ok(Some(joined)) => return Ok(Some((Link::Local(local), joined))),
            Ok(None) => self.local = Some(local),
            Err(Error::PeerLost) => {}
            Err(cause) => self.fall_back(own, cause)?,
        }
        Ok(None)
    }

    /// Reads the answers of publishers on the network.
    pub fn serve_remote(
        &mut self,
        own: &SubscriberSetup,
        batch: &mut ReceiveBatch,
        now_ns: u64,
    ) -> Result<Option<(Link, Joined)>, Error> {
        match self.connector.as_mut().and_then(|connector| connector.receive(batch)) {
            // It may be one on this host, which started just after we had looked there.
            Some((path, Answer::Challenge(cookie))) if !self.try_this_host(own)? => {
                if let Some(connector) = &mut self.connector {
                    connector.answer(path, cookie);
                }
            }
            Some((path, Answer::Welcome(welcome))) => {
                let begin =
                    |it| RemoteLink::begin(it, (path, welcome), &own.watcher, &own.setup, now_ns);
                let begun = self.connector.take().map(begin).transpose()?;
                return Ok(begun.map(|(link, joined)| (Link::Remote(Box::new(link)), joined)));
            }
            Some((_, Answer::Refusal(cause))) => return Err(cause),
            Some((_, Answer::Challenge(_))) | None => {}
        }
        Ok(None)
    }
}
