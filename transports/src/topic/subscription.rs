//! What a subscriber shares with its worker: its link to a publisher, and that link's end.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use spinwire_core::Error;
use spinwire_core::broadcast::{Place, Stop};
use spinwire_linux::monotonic_ns;

use super::local_link::LocalLink;
use super::memory::{MappedRing, OwnedReader, Source};
use super::port::ReceiveBuffer;
use super::remote_link::RemoteLink;
use super::search::{Search, SubscriberSetup};
use super::watch::Watched;
use super::{Delivery, Subscribe, SubscriberStats};
use crate::common::Name;

const WORKER_GONE: Error = Error::Invalid("the subscriber's worker was dropped");

/// What a publisher has granted.
pub(super) struct Joined {
    pub stream: u64,
    pub start: Place,
    pub source: Source,
}

pub(super) enum Link {
    Searching(Box<Search>),
    Local(LocalLink),
    Remote(Box<RemoteLink>),
    None,
}

impl Link {
    fn take_successor(&mut self) -> Option<Arc<MappedRing>> {
        if let Self::Local(local) = self { local.successors.pop_front() } else { None }
    }
}

pub(super) struct Subscription {
    own: SubscriberSetup,
    /// Set while [`advance`](Self::advance) has something to do that the ring does not show.
    pub has_changed_state: Arc<AtomicBool>,
    pub wakes_worker: bool,
    link: Link,
    joined: Option<Joined>,
    /// Why the link has ended, until the program is told.
    ending: Option<Error>,
    last_stats: SubscriberStats,
}

impl Subscription {
    pub fn new(own: SubscriberSetup) -> Self {
        Self {
            link: Link::Searching(Box::new(Search::new(&own, monotonic_ns()))),
            own,
            has_changed_state: Arc::default(),
            wakes_worker: true,
            joined: None,
            ending: None,
            last_stats: SubscriberStats::default(),
        }
    }

    pub fn name(&self) -> Name {
        self.own.options.name
    }

    /// Serves a descriptor that is ready. Returns how much there is for the program.
    pub fn serve(&mut self, watched: Watched, buffer: &mut ReceiveBuffer, now_ns: u64) -> usize {
        let found = match &mut self.link {
            Link::Searching(search) if watched == Watched::Datagrams => {
                search.serve_remote(&self.own, buffer.batch(), now_ns)
            }
            Link::Searching(search) => search.serve_local(&self.own, watched),
            Link::Local(local) if self.ending.is_none() => local.serve(watched).map(|_| None),
            _ => return self.pass(buffer, true, now_ns),
        };
        match found {
            Ok(Some((link, joined))) => {
                (self.link, self.joined) = (link, Some(joined));
                self.last_stats = SubscriberStats::default();
                self.has_changed_state.store(true, Relaxed);
                1
            }
            Ok(None) => 0,
            Err(cause) => self.end(cause),
        }
    }

    /// Whether [`pass`](Self::pass) has anything to look at.
    pub fn needs_passes(&self) -> bool {
        matches!(self.link, Link::Remote(_))
    }

    /// Moves datagrams. Returns how much there is for the program.
    pub fn pass(&mut self, buffer: &mut ReceiveBuffer, is_ready: bool, now_ns: u64) -> usize {
        let Link::Remote(remote) = &mut self.link else { return 0 };
        remote.pass(buffer.batch(), is_ready, now_ns).unwrap_or_else(|cause| self.end(cause))
    }

    /// Returns 1: the end is something for the program.
    fn end(&mut self, cause: Error) -> usize {
        if let Link::Local(local) = &self.link {
            local.unwatch();
        } else {
            (self.last_stats, self.link) = (self.stats(), Link::None);
        }
        self.ending.get_or_insert(cause);
        self.has_changed_state.store(true, Relaxed);
        1
    }

    /// Nobody will notice a death from now on, so the subscriber must not wait for more.
    pub fn lose_worker(&mut self) {
        self.own.options.rejoins = false;
        if !self.has_ended() {
            self.end(WORKER_GONE);
        }
    }

    /// Returns how much there is for the program.
    pub fn housekeep(&mut self, now_ns: u64) -> usize {
        let Link::Searching(search) = &mut self.link else { return 0 };
        search.housekeep(&self.own, now_ns).map_or_else(|cause| self.end(cause), |()| 0)
    }

    pub fn deadline_ns(&self) -> Option<u64> {
        match &self.link {
            Link::Searching(search) => search.deadline_ns(),
            Link::Remote(remote) => remote.deadline_ns(),
            Link::Local(_) | Link::None => None,
        }
    }

    /// Whether a poll would find anything.
    pub fn is_readable(&self) -> bool {
        let can_move = matches!(&self.link, Link::Local(local) if !local.successors.is_empty());
        self.has_changed_state.load(Relaxed)
            || self.joined.as_ref().is_some_and(
                |Joined { source: Source { ring, cursor }, .. }| {
                    cursor.has_undelivered()
                        || cursor.is_evicted()
                        || ring.is_readable_at(cursor.place())
                        || (can_move && ring.has_moved())
                },
            )
    }

    /// Prepares to sleep. `false` if there is something to read.
    pub fn arm(&self) -> bool {
        if let Link::Local(local) = &self.link {
            local.arm();
        }
        !self.is_readable()
    }

    pub fn stats(&self) -> SubscriberStats {
        let Some(Joined { source: Source { ring, cursor }, .. }) = &self.joined else {
            return self.last_stats;
        };
        let lag = ring.next_sequence().saturating_sub(cursor.place().sequence);
        let network = match &self.link {
            Link::Remote(remote) => remote.counters(),
            _ => self.last_stats.network,
        };
        SubscriberStats { lag, missed: cursor.missed(), network }
    }

    /// Whether nothing more will ever be delivered.
    pub fn has_ended(&self) -> bool {
        matches!(self.link, Link::None) && self.ending.is_none()
    }

    /// Starts, moves or ends the subscriber's `reader`, which has just found nothing.
    pub fn advance(&mut self, reader: &mut Option<OwnedReader>) -> Option<Delivery<'static>> {
        let cause = match (&mut *reader, &mut self.joined) {
            (None, None) => self.ending?,
            (None, Some(Joined { stream, start, source })) => {
                let Subscribe { request, filter, .. } = self.own.options;
                match OwnedReader::new(source.clone(), *start, request.mode, filter) {
                    Ok(started) => {
                        *reader = Some(started);
                        self.has_changed_state.store(self.ending.is_some(), Relaxed);
                        return Some(Delivery::Started {
                            stream: *stream,
                            sequence: start.sequence,
                        });
                    }
                    Err(cause) => cause,
                }
            }
            (Some(reader), joined) => match reader.stop() {
                Some(Stop::Closed) => Error::Closed,
                Some(Stop::Evicted) => Error::Evicted,
                Some(Stop::Corrupt) => Error::Protocol("a topic's ring is corrupt"),
                Some(Stop::Moved) => match self.link.take_successor() {
                    Some(ring) => {
                        joined.as_mut()?.source.ring = Arc::clone(&ring);
                        reader.move_to(ring);
                        return None;
                    }
                    None => self.ending?,
                },
                None => self.ending.filter(|_| reader.is_drained())?,
            },
        };
        // The reader goes first, since closing the link gives up the right to the ring.
        let next_sequence = reader.take().map(|reader| reader.next_sequence());
        self.finish(cause, next_sequence);
        Some(if cause == Error::Closed { Delivery::Closed } else { Delivery::Failed(cause) })
    }

    fn finish(&mut self, cause: Error, next_sequence: Option<u64>) {
        self.last_stats = self.stats();
        let stream = self.joined.take().map(|joined| joined.stream);
        (self.link, self.ending) = (Link::None, None);
        self.has_changed_state.store(false, Relaxed);
        if self.own.options.rejoins
            && matches!(cause, Error::Closed | Error::PeerLost)
            && let Some(resumed) = stream.zip(next_sequence)
        {
            (self.own.options.request.stream, self.own.options.request.sequence) = resumed;
            self.link = Link::Searching(Box::new(Search::new(&self.own, monotonic_ns())));
        }
    }
}
