//! A worker's capacities and options.

use core::time::Duration;

use super::{Error, PrivateData, WorkerId};

/// The unit in which the store keeps data, and in which credit counts it.
pub(crate) const BLOCK_BYTES: usize = 256;
/// Data up to this long takes no block.
pub(crate) const INLINE_BYTES: usize = 32;

/// How much a worker can hold. Passing a limit is refused at once, and the worker goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Endpoints at once: 1 to 2²⁰.
    pub peers: usize,
    /// Peers whose share of the store is set aside at the start. A later peer's share is asked of
    /// the host at wireup.
    pub ready_peers: usize,
    /// Requests at once: 1 to 2²⁴. If operations that wait for some endpoints have taken them all,
    /// receives, closes and the other endpoints still get a share beyond this.
    pub requests: usize,
    /// Registered regions at once: up to 2²⁰.
    pub regions: usize,
    /// Listeners at once: up to 1,024.
    pub listeners: usize,
    /// Messages that one peer may have in flight or in the store: 1 to 2²⁰.
    pub credit_messages: usize,
    /// The bytes that those messages may take, each rounded up to 256: 512 B to 1 GiB. A message of
    /// up to 32 bytes takes none.
    pub credit_bytes: usize,
    /// Gets and fetching atomics by frames that one peer may have unanswered: 1 to 4,096.
    pub reply_slots: usize,
    /// The longest active message whose data is lent to the handler; a longer one is fetched.
    /// From 32 B to 1 MiB, and at most half of `credit_bytes`.
    pub lent_bytes: usize,
    /// The links of one endpoint, over which long transfers are spread: 1 to 8. An endpoint gets
    /// the smaller of its two sides' numbers, if its transport has lanes.
    pub lanes: usize,
}

/// Links that may be waiting for a greeting, or for release, while every endpoint has its own.
const SPARE_LINKS: usize = 8;

impl Limits {
    /// Suits a process on a server.
    pub const DEFAULT: Self = Self {
        peers: 256,
        ready_peers: 2,
        requests: 4096,
        regions: 256,
        listeners: 8,
        credit_messages: 1024,
        credit_bytes: 256 * 1024,
        reply_slots: 32,
        lent_bytes: 16 * 1024,
        lanes: 1,
    };

    /// Suits a microcontroller with one peer.
    pub const TINY: Self = Self {
        peers: 1,
        ready_peers: 1,
        requests: 8,
        regions: 2,
        listeners: 1,
        credit_messages: 8,
        credit_bytes: 1024,
        reply_slots: 2,
        lent_bytes: 256,
        lanes: 1,
    };

    /// The number of links that a transport must have room for.
    pub const fn links(&self) -> usize {
        self.peers.saturating_mul(self.lanes.saturating_add(1)).saturating_add(SPARE_LINKS)
    }

    /// Names the first limit that is impossible.
    pub fn check(&self) -> Result<(), Error> {
        let share = self
            .credit_messages
            .saturating_add(self.reply_slots)
            .max(self.credit_bytes / BLOCK_BYTES);
        let rules = [
            ((1..=1 << 20).contains(&self.peers), "the `peers` limit must be from 1 to 1048576"),
            (
                (1..=1 << 24).contains(&self.requests),
                "the `requests` limit must be from 1 to 16777216",
            ),
            (self.regions <= 1 << 20, "the `regions` limit must be at most 1048576"),
            ((1..=8).contains(&self.lanes), "`lanes` must be from 1 to 8"),
            (self.listeners <= 1024, "the `listeners` limit must be at most 1024"),
            (
                (1..=1 << 20).contains(&self.credit_messages),
                "`credit_messages` must be from 1 to 1048576",
            ),
            (
                (512..=1 << 30).contains(&self.credit_bytes),
                "`credit_bytes` must be from 512 B to 1 GiB",
            ),
            ((1..=4096).contains(&self.reply_slots), "`reply_slots` must be from 1 to 4096"),
            ((32..=1 << 20).contains(&self.lent_bytes), "`lent_bytes` must be from 32 B to 1 MiB"),
            (
                self.lent_bytes <= self.credit_bytes / 2,
                "`lent_bytes` must be at most half of `credit_bytes`",
            ),
            (
                share.saturating_mul(self.backed_peers()) <= MAX_ENTRIES,
                "`ready_peers` times the credit is too large",
            ),
        ];
        rules
            .into_iter()
            .find(|(holds, _)| !holds)
            .map_or(Ok(()), |(_, rule)| Err(Error::Invalid(rule)))
    }

    pub(crate) const fn backed_peers(&self) -> usize {
        if self.ready_peers < self.peers { self.ready_peers } else { self.peers }
    }
}

/// No pool grows past this, so that an index leaves room for a few bits beside it.
pub(crate) const MAX_ENTRIES: usize = 1 << 28;

impl Default for Limits {
    fn default() -> Self {
        Self::DEFAULT
    }
}

/// Everything that a worker is built from, besides its memory, host and transport.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Config {
    /// The capacities.
    pub limits: Limits,
    /// Random bits for the identity, the secret and the hashes. They must be new at each start, and
    /// unpredictable wherever strangers can connect.
    pub seed: [u64; 3],
    /// More such bits, which keep a peer that knows the worker's address from joining a lane to
    /// another peer's endpoint. Only a worker with several [`lanes`](Limits::lanes) needs them.
    pub lane_seed: u64,
    /// Whether the store, the requests and the regions grow when they are full.
    pub grows: bool,
    /// The most memory that they take by growing, in all. Past it they are full, as without growth.
    pub max_growth_bytes: usize,
    /// Whether the worker may be armed, and sleeps while it waits.
    pub may_sleep: bool,
    /// How often `progress` does the housekeeping; `None` leaves it to the program.
    pub housekeeping: Option<Duration>,
    /// How long an incoming connection may stay silent.
    pub greeting_timeout: Duration,
    /// How long a peer may make no progress before it is reported as silent. `None` for no heartbeats.
    pub heartbeat_timeout: Option<Duration>,
    /// What each peer learns of this worker at wireup.
    pub private_data: PrivateData,
}

impl Config {
    /// The defaults, with these limits and this seed.
    pub const fn new(limits: Limits, seed: [u64; 3]) -> Self {
        Self {
            limits,
            seed,
            lane_seed: 0,
            grows: false,
            max_growth_bytes: 1 << 30,
            may_sleep: false,
            housekeeping: Some(Duration::from_millis(1)),
            greeting_timeout: Duration::from_secs(10),
            heartbeat_timeout: None,
            private_data: PrivateData::EMPTY,
        }
    }

    /// The identity that the worker will have.
    pub const fn worker_id(&self) -> WorkerId {
        let [id, _, _] = self.seed;
        WorkerId(id)
    }

    /// What a caller must know to connect to the worker's address.
    pub(crate) const fn secret(&self) -> u64 {
        let [_, secret, _] = self.seed;
        secret
    }

    /// What makes the worker's hashes and handles unlike those of any other.
    pub(crate) const fn salt(&self) -> u64 {
        let [_, _, salt] = self.seed;
        salt
    }
}
