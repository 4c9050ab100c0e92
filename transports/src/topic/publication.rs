//! What a publisher shares with its worker: the ring's owner, and everyone who reads it.

use log::Level;
use spinwire_core::broadcast::Mode;
use spinwire_core::broadcast::repair::Refusal;
use spinwire_core::{Error, Verdict};
use spinwire_linux::{monotonic_ns, random_bytes};

use super::acceptor::{Acceptor, LocalJoin};
use super::handshake::Control;
use super::locals::Locals;
use super::memory::{Appender, RingOwner, create_ring};
use super::port::ReceiveBuffer;
use super::remotes::Remotes;
use super::watch::{Watched, Watcher};
use super::{NetworkCounters, Publish, PublisherStats, Setup, SubscriberId, SubscriberInfo};
use crate::common::{Name, nanoseconds, report, system};

/// The bounds of the interval at which a refused publisher that sleeps looks for room.
const ROOM_CHECK_NS: (u64, u64) = (100_000, 10_000_000);

/// A message that was refused for lack of room, with none accepted since.
#[derive(Clone, Copy)]
struct Blocked {
    /// The position that the reliable subscribers have to reach.
    needed: u64,
    /// When housekeeping first saw it.
    since_ns: Option<u64>,
}

pub(super) struct Publication {
    options: Publish,
    stream: u64,
    ring: RingOwner,
    /// `None` once the topic is closed.
    acceptor: Option<Acceptor>,
    locals: Locals,
    /// The subscribers on other hosts, if the name is a network one. A closed topic keeps this
    /// until the last of them has left.
    remotes: Option<Remotes>,
    /// The counters of `remotes`, once that is gone.
    past_traffic: NetworkCounters,
    watcher: Watcher,
    last_id: u64,
    /// No reliable subscriber needs anything before this position.
    gate: u64,
    blocked: Option<Blocked>,
    refusals: u64,
    evictions: u64,
}

/// The first byte that a reliable subscriber still needs.
fn gate(locals: &Locals, remotes: &Option<Remotes>) -> u64 {
    let remote = remotes.as_ref().and_then(Remotes::gate);
    locals.gate().into_iter().chain(remote).min().unwrap_or(u64::MAX)
}

impl Publication {
    pub fn open(
        mut options: Publish,
        watcher: Watcher,
        setup: &Setup,
    ) -> Result<(Appender, Self), Error> {
        if !(1..=1 << 16).contains(&options.max_subscribers) {
            return Err(Error::Invalid("a topic's `max_subscribers` must be from 1 to 65,536"));
        }
        let is_networked = options.name.socket_addr().is_some();
        if options.group.is_some_and(|group| !group.ip().is_multicast() || group.port() == 0) {
            return Err(Error::Invalid(
                "a topic's `multicast` needs a group's address and a port, as in `239.1.1.1:9001`",
            ));
        } else if options.group.is_some() && !is_networked {
            return Err(Error::Invalid("a topic with `multicast` needs a `host:port` as its name"));
        }
        let (appender, ring) = create_ring(options.ring_bytes, 1)?;
        let stream = u64::from_ne_bytes(random_bytes().map_err(system)?).max(1);
        let locals = Locals::new(stream, watcher.clone(), options.wakes_sleepers)?;
        let mut remotes = None;
        if is_networked {
            let (opened, name) = Remotes::open(&options, stream, watcher.clone(), setup)?;
            (remotes, options.name) = (Some(opened), name);
        }
        let acceptor = Some(Acceptor::open(&options.name, watcher.clone(), setup)?);
        let publication = Self {
            options,
            stream,
            ring,
            acceptor,
            locals,
            remotes,
            past_traffic: NetworkCounters::default(),
            watcher,
            last_id: 0,
            gate: 0,
            blocked: None,
            refusals: 0,
            evictions: 0,
        };
        Ok((appender, publication))
    }

    pub fn name(&self) -> Name {
        self.options.name
    }

    pub fn stream(&self) -> u64 {
        self.stream
    }

    fn next_sequence(&self) -> u64 {
        self.ring.history().head().sequence
    }

    fn count(&self) -> usize {
        self.locals.count() + self.remotes.as_ref().map_or(0, Remotes::count)
    }

    pub fn stats(&self) -> PublisherStats {
        PublisherStats {
            published: self.next_sequence() - 1,
            subscribers: self.count(),
            refusals: self.refusals,
            evictions: self.evictions,
            network: self.remotes.as_ref().map_or(self.past_traffic, Remotes::counters),
        }
    }

    /// In the order in which they joined.
    pub fn subscribers(&self) -> Vec<SubscriberInfo> {
        let mut all: Vec<_> = self.each_subscriber().collect();
        all.sort_unstable_by_key(|info| info.id);
        all
    }

    pub fn each_subscriber(&self) -> impl Iterator<Item = SubscriberInfo> {
        let needed = self.blocked.map_or(0, |blocked| blocked.needed);
        let describe = move |(info, gate): (SubscriberInfo, Option<u64>)| SubscriberInfo {
            is_blocking: gate.is_some_and(|gate| gate < needed),
            ..info
        };
        let next_sequence = self.next_sequence();
        let remotes = self.remotes.iter().flat_map(move |remotes| remotes.list(next_sequence));
        self.locals.list(next_sequence).chain(remotes).map(describe)
    }

    /// Reads the cursors only if the last reading does not allow enough.
    pub fn make_room(&mut self, appender: &mut Appender, len: usize) -> Result<(), Error> {
        if self.acceptor.is_none() {
            return Err(Error::Closed);
        }
        let mut needed = 0;
        let made = appender.make_room(&mut self.ring, len, |position| {
            if position > self.gate {
                self.gate = gate(&self.locals, &self.remotes);
            }
            needed = position;
            position <= self.gate
        });
        match made {
            Ok(()) => self.blocked = None,
            Err(Error::Full) => {
                self.refusals += 1;
                self.blocked =
                    Some(Blocked { needed, since_ns: self.blocked.and_then(|it| it.since_ns) });
            }
            Err(_) => {}
        }
        made
    }

    pub fn evict(&mut self, id: SubscriberId) -> Result<bool, Error> {
        let disconnect =
            |it: &mut Remotes| it.disconnect(&self.ring.history(), Some(id), Refusal::Evicted);
        let is_found = self.locals.evict(id) || self.remotes.as_mut().is_some_and(disconnect);
        self.evictions += u64::from(is_found);
        self.locals.release_evicted(&mut self.ring).map(|()| is_found)
    }

    /// Closes the topic. Call it after the writer has closed the ring.
    pub fn close(&mut self) {
        self.close_local();
        if let Some(remotes) = &mut self.remotes {
            remotes.close(&self.ring.history());
        }
        self.release_ports();
    }

    /// Ends everything now. Unless the topic was closed, that looks like a crash.
    pub fn abandon(&mut self) {
        self.close_local();
        if let Some(remotes) = &mut self.remotes {
            remotes.transmit(&self.ring.history(), monotonic_ns());
            remotes.disconnect(&self.ring.history(), None, Refusal::Gone);
        }
        self.release_ports();
    }

    fn close_local(&mut self) {
        (self.acceptor, self.blocked) = (None, None);
        self.locals.clear();
    }

    fn release_ports(&mut self) {
        if let Some(remotes) = self.remotes.take_if(|it| self.acceptor.is_none() && it.count() == 0)
        {
            self.past_traffic = remotes.counters();
        }
    }

    /// Whether the program lets this subscriber in.
    fn check_admission(&mut self, info: &SubscriberInfo) -> Result<(), Refusal> {
        if info.mode == Mode::Reliable && !self.options.allows_reliable {
            return Err(Refusal::Reliable);
        }
        if self.count() >= self.options.max_subscribers {
            return Err(Refusal::Full);
        }
        self.last_id = info.id.0;
        if self.options.admission.as_mut().is_some_and(|decide| decide(info) != Verdict::Accept) {
            return Err(Refusal::Rejected);
        }
        self.gate = 0;
        Ok(())
    }

    fn admit_local(&mut self, join: LocalJoin, now_ns: u64) {
        let info = SubscriberInfo::new(self.last_id + 1, &join.request, join.origin);
        if let Err(refusal) = self.check_admission(&info) {
            let _ = join.connection.send(Control::Refusal(refusal));
        } else if let Err(error @ Error::OutOfMemory { .. }) =
            self.locals.admit(join, info, &self.ring)
            && let Some(acceptor) = &mut self.acceptor
        {
            acceptor.back_off(error, now_ns);
        }
    }

    /// Moves datagrams. Returns how many carried new data, and how many subscribers came or went.
    fn serve_remotes(&mut self, buffer: &mut ReceiveBuffer, is_ready: bool, now_ns: u64) -> usize {
        let Some(remotes) = &mut self.remotes else { return 0 };
        let count = remotes.count();
        remotes.receive(&self.ring.history(), buffer.batch(), is_ready, now_ns);
        while let Some(join) = self.remotes.as_mut().and_then(Remotes::next_join) {
            let info = join.address.describe(self.last_id + 1, &join.request);
            match (self.check_admission(&info), &mut self.remotes) {
                (Ok(()), Some(it)) => it.admit(&self.ring.history(), info.id, join, now_ns),
                (Err(refusal), Some(it)) => it.refuse(join, refusal),
                (_, None) => {}
            }
        }
        let transmit = |it: &mut Remotes| {
            it.transmit(&self.ring.history(), now_ns) + it.count().abs_diff(count)
        };
        self.remotes.as_mut().map_or(0, transmit)
    }

    /// Serves a descriptor that is ready. Returns how much work that was.
    pub fn serve(&mut self, watched: Watched, buffer: &mut ReceiveBuffer, now_ns: u64) -> usize {
        if watched == Watched::Datagrams {
            return self.serve_remotes(buffer, true, now_ns);
        }
        let Some(acceptor) = &mut self.acceptor else { return 0 };
        if watched == Watched::Listener {
            acceptor.accept(now_ns, |serial| self.locals.has(serial));
        } else if let Watched::Socket(serial) = watched
            && let Some(join) = acceptor.read_hello(serial, now_ns)
        {
            self.admit_local(join, now_ns);
            return 1;
        }
        self.locals.serve(watched).into()
    }

    /// Whether [`pass`](Self::pass) has anything to look at.
    pub fn needs_passes(&self) -> bool {
        self.locals.may_sleep() || self.remotes.as_ref().is_some_and(|it| it.count() > 0)
    }

    #[inline]
    pub fn pass(&mut self, buffer: &mut ReceiveBuffer, now_ns: u64) -> usize {
        self.locals.wake(self.next_sequence());
        self.serve_remotes(buffer, false, now_ns)
    }

    /// Returns 1 if a message that was refused would now be accepted.
    pub fn housekeep(&mut self, now_ns: u64) -> usize {
        if let Some(acceptor) = &mut self.acceptor {
            acceptor.housekeep(now_ns);
        }
        self.ring.drop_predecessor();
        self.release_ports();
        self.locals.wake_by_scan(self.next_sequence());
        let Some(blocked) = &mut self.blocked else { return 0 };
        let (needed, since_ns) = (blocked.needed, *blocked.since_ns.get_or_insert(now_ns));
        let waited_ns = now_ns.saturating_sub(since_ns);
        if self.options.evict_after.is_some_and(|timeout| waited_ns >= nanoseconds(timeout)) {
            for info in self.subscribers().iter().filter(|info| info.is_blocking) {
                report!(
                    Level::Warn,
                    "evicted subscriber {} of {}, which was too slow",
                    info.id,
                    self.name()
                );
                let _ = self.evict(info.id);
            }
        }
        if let Err(error) = self.locals.release_evicted(&mut self.ring) {
            report!(Level::Debug, "cannot leave an evicted subscriber's ring yet: {error}");
        }
        let has_room = gate(&self.locals, &self.remotes) >= needed;
        self.blocked.take_if(|_| has_room).is_some().into()
    }

    pub fn deadline_ns(&self, now_ns: u64) -> Option<u64> {
        // Subscribers do not say when they have made room, so a refused publisher polls.
        let check_ns = self.blocked.map(|blocked| {
            let waited_ns = now_ns.saturating_sub(blocked.since_ns.unwrap_or(now_ns));
            now_ns + (waited_ns / 4).clamp(ROOM_CHECK_NS.0, ROOM_CHECK_NS.1)
        });
        let accept_ns = self.acceptor.as_ref().and_then(Acceptor::deadline_ns);
        let send_ns = self.remotes.as_ref().and_then(|it| it.deadline_ns(&self.ring.history()));
        [check_ns, accept_ns, send_ns].into_iter().flatten().min()
    }
}

impl Drop for Publication {
    fn drop(&mut self) {
        if !self.watcher.is_forked() {
            self.abandon();
        }
    }
}
