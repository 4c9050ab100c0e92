//! What a worker does for its publishers and subscribers: in each pass, in housekeeping, and before
//! it sleeps.

use std::sync::{Arc, Weak};

use spinwire_core::Error;
use spinwire_linux::{Epoll, Interest, TimerFd, fork_depth, monotonic_ns, watch_forks};

use super::counters::TopicBlock;
use super::port::ReceiveBuffer;
use super::publication::Publication;
use super::search::SubscriberSetup;
use super::subscription::Subscription;
use super::watch::{Watched, Watcher};
use super::{Delivery, Mutex, Publish, Publisher, Setup, Subscribe, Subscriber};
use crate::common::system;

/// The most descriptors that one housekeeping serves.
const READY_PER_ROUND: usize = 64;
/// The most deliveries of one attached subscriber in a pass.
const BATCH: usize = 64;
/// The most deliveries in a pass, beyond those of the subscriber that reaches this number.
const BUDGET: usize = 256;
/// How often a wait does the housekeeping that the program has taken upon itself.
const WAITING_INTERVAL_NS: u64 = 1_000_000;
/// How often the block of counters is written.
const SAMPLE_INTERVAL_NS: u64 = 50_000_000;

/// What the program has called.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pass {
    /// `progress`.
    Single,
    /// `wait`, which also ends when a subscriber that the program polls is readable.
    AnyWork,
    /// A wait for certain requests.
    Requests,
}

enum Shared {
    Publication(Weak<Mutex<Publication>>),
    Subscription(Weak<Mutex<Subscription>>),
}

enum End<'a> {
    Publisher(&'a mut Publication),
    Subscriber(&'a mut Subscription),
}

struct Entry {
    owner: u32,
    shared: Shared,
    needs_passes: bool,
    is_attached: bool,
}

impl Entry {
    /// Calls `act`, unless the program has dropped its end.
    #[inline]
    fn with<R>(&self, act: impl FnOnce(End<'_>) -> R) -> Option<R> {
        match &self.shared {
            Shared::Publication(it) => it.upgrade().map(|it| act(End::Publisher(&mut it.lock()))),
            Shared::Subscription(it) => it.upgrade().map(|it| act(End::Subscriber(&mut it.lock()))),
        }
    }

    fn is_for(&self, subscriber: &Subscriber) -> bool {
        matches!(&self.shared, Shared::Subscription(it) if it.as_ptr() == Arc::as_ptr(&subscriber.subscription))
    }
}

/// One worker's publishers and subscribers.
pub(crate) struct Topics {
    setup: Setup,
    epoll: Arc<Epoll>,
    fork_depth: u32,
    /// In the order of their owner numbers.
    entries: Vec<Entry>,
    last_owner: u32,
    needs_passes: bool,
    buffer: ReceiveBuffer,
    attached: Vec<(u64, Subscriber)>,
    /// The attached subscriber that is polled first next time.
    turn: usize,
    housekept_ns: u64,
    must_housekeep: bool,
    /// What housekeeping found outside a pass.
    unreported_work: usize,
    timer: TimerFd,
    alarm_ns: Option<u64>,
    block: Option<TopicBlock>,
    next_sample_ns: u64,
}

impl Topics {
    pub fn new(setup: Setup) -> Result<Self, Error> {
        watch_forks();
        let (epoll, timer) = (Epoll::new().map_err(system)?, TimerFd::new().map_err(system)?);
        // No entry has the owner number zero.
        epoll.add(&timer, 0, Interest::IN).map_err(system)?;
        Ok(Self {
            setup,
            epoll: Arc::new(epoll),
            fork_depth: fork_depth(),
            entries: Vec::new(),
            last_owner: 0,
            needs_passes: false,
            buffer: ReceiveBuffer::default(),
            attached: Vec::new(),
            turn: 0,
            housekept_ns: 0,
            must_housekeep: false,
            unreported_work: 0,
            timer,
            alarm_ns: None,
            block: TopicBlock::new(),
            next_sample_ns: 0,
        })
    }

    /// Readable while there is something to do, once [`arm`](Self::arm) has agreed.
    pub fn epoll(&self) -> &Epoll {
        &self.epoll
    }

    /// Whether these are a parent's, of which this process has only a copy.
    #[inline]
    pub fn is_forked(&self) -> bool {
        self.fork_depth != fork_depth()
    }

    fn next_watcher(&mut self) -> Result<Watcher, Error> {
        let exhausted = Error::Unavailable("a worker makes at most 4,294,967,295 topics' ends");
        self.last_owner = self.last_owner.checked_add(1).ok_or(exhausted)?;
        let epoll = Arc::clone(&self.epoll);
        Ok(Watcher { epoll, owner: self.last_owner, fork_depth: self.fork_depth })
    }

    fn add(&mut self, shared: Shared) {
        let owner = self.last_owner;
        self.entries.push(Entry { owner, shared, needs_passes: false, is_attached: false });
    }

    pub fn publisher(&mut self, options: Publish) -> Result<Publisher, Error> {
        self.buffer.prepare_for(&options.name)?;
        let (appender, publication) =
            Publication::open(options, self.next_watcher()?, &self.setup)?;
        let publication = Arc::new(Mutex::new(publication));
        self.add(Shared::Publication(Arc::downgrade(&publication)));
        Ok(Publisher::new(appender, publication))
    }

    pub fn subscriber(&mut self, options: Subscribe) -> Result<Subscriber, Error> {
        self.buffer.prepare_for(&options.name)?;
        let (watcher, setup) = (self.next_watcher()?, self.setup);
        let mut subscription = Subscription::new(SubscriberSetup { options, watcher, setup });
        subscription.housekeep(monotonic_ns());
        let subscriber = Subscriber::new(subscription);
        self.add(Shared::Subscription(Arc::downgrade(&subscriber.subscription)));
        Ok(subscriber)
    }

    pub fn attach(&mut self, key: u64, subscriber: Subscriber) -> Result<(), Error> {
        if self.attached.iter().any(|(taken, _)| *taken == key) {
            return Err(Error::Invalid("another subscriber is attached with this key"));
        }
        let entry = self.entries.iter_mut().find(|entry| entry.is_for(&subscriber));
        entry.ok_or(Error::Invalid("the subscriber belongs to another worker"))?.is_attached = true;
        self.attached.push((key, subscriber));
        Ok(())
    }

    pub fn detach(&mut self, key: u64) -> Option<Subscriber> {
        let index = self.attached.iter().position(|(taken, _)| *taken == key)?;
        let (_, subscriber) = self.attached.remove(index);
        self.entries.iter_mut().find(|entry| entry.is_for(&subscriber))?.is_attached = false;
        Some(subscriber)
    }

    /// Does what is due, and returns how much that was.
    #[inline]
    pub fn pass(&mut self, now_ns: u64, pass: Pass) -> usize {
        if self.is_forked() {
            return 0;
        }
        let waiting_interval_ns = (pass != Pass::Single).then_some(WAITING_INTERVAL_NS);
        let elapsed_ns = now_ns.saturating_sub(self.housekept_ns);
        if self.must_housekeep
            || self
                .setup
                .housekeeping_ns
                .or(waiting_interval_ns)
                .is_some_and(|every| elapsed_ns >= every)
        {
            self.housekeep(now_ns);
        }
        let mut work = std::mem::take(&mut self.unreported_work);
        if self.needs_passes {
            work += self.serve_active(now_ns);
        }
        if pass == Pass::AnyWork && work == 0 {
            work += usize::from(self.is_any_polled_readable());
        }
        work
    }

    #[inline(never)]
    fn serve_active(&mut self, now_ns: u64) -> usize {
        let active = self.entries.iter().filter(|entry| entry.needs_passes);
        let mut pass = |end: End<'_>| match end {
            End::Publisher(it) => it.pass(&mut self.buffer, now_ns),
            End::Subscriber(it) => it.pass(&mut self.buffer, false, now_ns),
        };
        active.filter_map(|entry| entry.with(&mut pass)).sum()
    }

    #[inline(never)]
    fn is_any_polled_readable(&self) -> bool {
        let mut polled = self.entries.iter().filter(|entry| !entry.is_attached);
        let wakes = |end: End<'_>| matches!(end, End::Subscriber(it) if it.wakes_worker && it.is_readable());
        polled.any(|entry| entry.with(wakes) == Some(true))
    }

    /// Polls the attached subscribers in turn.
    #[inline]
    pub fn deliver(&mut self, mut visit: impl FnMut(u64, Delivery<'_>)) -> usize {
        let mut work = 0;
        for _ in 0..self.attached.len() {
            self.turn = if self.turn + 1 < self.attached.len() { self.turn + 1 } else { 0 };
            let (key, subscriber) = &mut self.attached[self.turn];
            work += subscriber.poll(BATCH, |delivery| visit(*key, delivery));
            if subscriber.has_ended() {
                self.attached.remove(self.turn);
            }
            if work >= BUDGET {
                break;
            }
        }
        work
    }

    /// Serves the descriptors and the timers. The next pass reports the work.
    #[cold]
    pub fn housekeep(&mut self, now_ns: u64) {
        if self.is_forked() {
            return;
        }
        (self.housekept_ns, self.must_housekeep) = (now_ns, false);
        if now_ns >= self.next_sample_ns {
            self.sample(now_ns);
        }
        if self.entries.is_empty() {
            return;
        }
        for ready in self.epoll.ready::<READY_PER_ROUND>() {
            let (owner, watched) = Watched::from_token(ready.token);
            if let Ok(index) = self.entries.binary_search_by_key(&owner, |entry| entry.owner) {
                let served = self.entries[index].with(|end| match end {
                    End::Publisher(it) => it.serve(watched, &mut self.buffer, now_ns),
                    End::Subscriber(it) => it.serve(watched, &mut self.buffer, now_ns),
                });
                self.unreported_work += served.unwrap_or(0);
            }
        }
        self.entries.retain_mut(|entry| {
            let outcome = entry.with(|end| match end {
                End::Publisher(it) => (it.housekeep(now_ns), it.needs_passes()),
                End::Subscriber(it) => (it.housekeep(now_ns), it.needs_passes()),
            });
            let Some((work, needs_passes)) = outcome else { return false };
            self.unreported_work += work;
            entry.needs_passes = needs_passes;
            true
        });
        self.needs_passes = self.entries.iter().any(|entry| entry.needs_passes);
    }

    fn sample(&mut self, now_ns: u64) {
        self.next_sample_ns = now_ns + SAMPLE_INTERVAL_NS;
        let Some(block) = &mut self.block else { return };
        for entry in &self.entries {
            entry.with(|end| match end {
                End::Publisher(it) => block.add_publisher(it),
                End::Subscriber(it) => block.add_subscriber(it),
            });
        }
        block.finish();
    }

    /// Prepares to sleep, unless there is work. An attached subscriber counts if a handler
    /// `takes_deliveries`.
    pub fn arm(&mut self, pass: Pass, takes_deliveries: bool) -> bool {
        if self.is_forked() {
            return true;
        }
        let now_ns = monotonic_ns();
        self.housekeep(now_ns);
        self.unreported_work += self.serve_active(now_ns);
        self.must_housekeep = true;
        let mut alarm_ns = None;
        for entry in &self.entries {
            let outcome = entry.with(|end| match end {
                End::Publisher(it) => (true, it.deadline_ns(now_ns)),
                End::Subscriber(it) => {
                    let is_polled = it.wakes_worker && pass != Pass::Requests;
                    let counts = if entry.is_attached { takes_deliveries } else { is_polled };
                    (!counts || it.arm(), it.deadline_ns())
                }
            });
            match outcome.unwrap_or((true, None)) {
                (false, _) => return false,
                (true, deadline_ns) => alarm_ns = alarm_ns.into_iter().chain(deadline_ns).min(),
            }
        }
        self.sample(now_ns);
        if alarm_ns != self.alarm_ns {
            self.timer.set(alarm_ns);
            self.alarm_ns = alarm_ns;
        }
        self.unreported_work == 0
    }
}

impl Drop for Topics {
    fn drop(&mut self) {
        for entry in self.entries.iter().filter(|_| !self.is_forked()) {
            entry.with(|end| match end {
                End::Publisher(it) => it.abandon(),
                End::Subscriber(it) => it.lose_worker(),
            });
        }
    }
}
