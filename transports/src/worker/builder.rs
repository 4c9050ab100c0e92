//! A worker's options.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use spinwire_core::transport::Transport;
use spinwire_core::{Config, Error, Limits, PrivateData};
use spinwire_linux::{Epoll, random_bytes};

use super::host::{Hosted, TraceHook};
use crate::common::{Settings, system};
use crate::topic::Setup;
use crate::{MIN_IMMEDIATE_BYTES, SetupError, TransportKind, TransportSetup, Transports, Worker};

/// Chooses a worker's limits and options, which [`build`](Self::build) checks.
///
/// Each method but `private_data` and `trace` is also a setting for [`set`](Self::set), and a
/// `SPINWIRE_*` variable of the same name in capitals. A call wins over a variable.
#[must_use]
pub struct Builder {
    config: Config,
    settings: Settings,
    /// Unless it is chosen, it shrinks to fit the credit.
    lent_bytes: Option<usize>,
    posts: usize,
    trace: Option<TraceHook>,
    /// The first variable that could not be read.
    pub(super) flaw: Option<SetupError>,
}

/// Defines a method for each option that is one plain field.
macro_rules! options {
    ($($(#[$doc:meta])* $name:ident: $type:ty => $($field:ident).+;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: $type) -> Self {
            self.$($field).+ = $name;
            self
        }
    )*};
}

impl Builder {
    /// The defaults, whatever the environment says.
    pub fn ignoring_environment() -> Self {
        let config = Config::new(Limits::DEFAULT, [0; 3]);
        let settings = Settings::new(config.worker_id(), 0);
        Self { config, settings, lent_bytes: None, posts: 1024, trace: None, flaw: None }
    }

    options! {
        /// Endpoints at once. Default: 256.
        peers: usize => config.limits.peers;
        /// Peers whose share of the store is mapped at the start, not at wireup. Default: 2.
        ready_peers: usize => config.limits.ready_peers;
        /// Requests at once. Default: 4,096.
        requests: usize => config.limits.requests;
        /// Registered regions at once. Default: 256.
        regions: usize => config.limits.regions;
        /// Listeners at once. Default: 8.
        listeners: usize => config.limits.listeners;
        /// Messages that one peer may have in flight or in our store. Default: 1,024.
        credit_messages: usize => config.limits.credit_messages;
        /// The bytes that those messages may take. Default: 256 KiB.
        credit_bytes: usize => config.limits.credit_bytes;
        /// Gets and fetching atomics by frames that one peer may have unanswered. Default: 32.
        reply_slots: usize => config.limits.reply_slots;
        /// The links of one endpoint on `tcp` or `rc`, over which long transfers are spread: 1 to 8.
        /// An endpoint gets the smaller of its two sides' numbers. Default: 1.
        lanes: usize => config.limits.lanes;
        /// Jobs that [`Poster`](crate::Poster)s may have queued, rounded up to a power of two.
        /// Default: 1,024.
        posts: usize => posts;
        /// Whether the store, the requests and the regions grow when full, instead of stalling the
        /// peer or refusing the call. Growing maps memory on the data path. Default: no.
        grows: bool => config.grows;
        /// The most memory that they take by growing, in all. Default: 1 GiB.
        max_growth_bytes: usize => config.max_growth_bytes;
        /// Whether the worker has a descriptor, and sleeps while it waits. Peers on this host then
        /// pay a fence for each frame that they send it. Default: no.
        may_sleep: bool => config.may_sleep;
        /// How often `progress` makes the system call that accepts peers and notices deaths. `None`
        /// leaves it to [`Worker::housekeep`]. Default: each millisecond.
        housekeeping: Option<Duration> => config.housekeeping;
        /// How long an incoming connection may stay silent, or an address that we call leave us
        /// unanswered. Default: 10 s.
        greeting_timeout: Duration => config.greeting_timeout;
        /// How long a peer may make no progress before it gives [`Silent`](crate::EventKind::Silent).
        /// At least 10 ms. Default: `None`, for no heartbeats.
        heartbeat_timeout: Option<Duration> => config.heartbeat_timeout;
        /// What each peer learns of this worker at wireup. Default: nothing.
        private_data: PrivateData => config.private_data;
        /// Each direction of a shared-memory link has a cache line for each of these, besides
        /// `ring_bytes`: a power of two. A link gets the smaller of its two sides' sizes.
        ring_slots: usize => settings.ring_slots;
        /// Bytes in each direction of a shared-memory link: a power of two.
        ring_bytes: usize => settings.ring_bytes;
        /// How many shared-memory links may have large rings, which take 6 MiB and speed long
        /// messages up. None has if `ring_bytes` is below its default. Default: 2.
        large_rings: usize => settings.large_rings;
        /// Whether processes of other users may share memory with this one. Default: no.
        other_users: bool => settings.other_users;
        /// How often quiet sockets are polled while shared-memory links are active. Default: 100 µs.
        network_poll_interval: Duration => settings.network_poll_interval;
        /// The longest UDP datagram, if the path carries it. Default: 1,472.
        udp_datagram_bytes: usize => settings.udp_datagram_bytes;
        /// The send queues that all the links of `ud` share. Default: 4.
        ud_send_queues: usize => settings.ud_send_queues;
        /// How long a peer's kernel may leave a TCP connection unanswered. Default: 10 s.
        tcp_timeout: Duration => settings.tcp_timeout;
        /// How long the peer of a datagram link may be silent, as it is while it does not make
        /// progress. `None` for ever. Default: 10 s.
        silence_timeout: Option<Duration> => settings.silence_timeout;
    }

    /// The longest active message whose data is lent to the handler; a longer one is fetched.
    /// Default: 16 KiB, or half of `credit_bytes` if that is less.
    pub fn lent_bytes(self, lent_bytes: usize) -> Self {
        Self { lent_bytes: Some(lent_bytes), ..self }
    }

    /// The transports that may be used, in any order. Default: `self`, `shm` and `tcp`.
    pub fn transports(mut self, transports: impl IntoIterator<Item = TransportKind>) -> Self {
        self.settings.enabled = transports.into_iter().collect();
        self
    }

    /// Opens a port, at which other hosts reach the worker's address; `Some(0)` for any free one.
    /// Default: none.
    pub fn port(self, port: Option<u16>) -> Self {
        self.port_range(port.map(|port| port..=port))
    }

    /// Like [`port`](Self::port), with the first free port of a range: for several workers behind a
    /// firewall. As a setting, it is `port` with a value such as `9000-9009`.
    pub fn port_range(mut self, ports: Option<RangeInclusive<u16>>) -> Self {
        self.settings.ports = ports;
        self
    }

    /// The network interfaces on which [`port`](Self::port) is opened, by name or address, best
    /// first. `rc` and `ud` also take the name of an RDMA device. Default: all.
    pub fn interfaces(mut self, interfaces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.settings.interfaces = interfaces.into_iter().map(Into::into).collect();
        self
    }

    /// Shows `hook` each frame that is sent or received. If it panics, the process aborts.
    #[cfg(feature = "trace")]
    pub fn trace(self, hook: impl FnMut(&spinwire_core::Trace) + Send + 'static) -> Self {
        Self { trace: Some(Box::new(hook)), ..self }
    }

    /// Maps and touches the worker's memory, and opens its transports.
    pub fn build(mut self) -> Result<Worker, SetupError> {
        self.complete()?;
        if self.config.limits.lent_bytes < MIN_IMMEDIATE_BYTES {
            return Err(Error::Invalid(
                "`lent_bytes` must be at least 1 KiB, and `credit_bytes` twice that",
            )
            .into());
        }
        if self.settings.enabled.is_empty() {
            return Err(Error::Invalid("`transports` must name at least one").into());
        }
        let is_valid =
            |it: &RangeInclusive<u16>| *it == (0..=0) || !(it.is_empty() || it.contains(&0));
        if !self.settings.ports.as_ref().is_none_or(is_valid) {
            return Err(
                Error::Invalid("a range for `port` goes upward from 1, as 9000-9009 does").into()
            );
        }
        let settings = &mut self.settings;
        (settings.worker, settings.links) = (self.config.worker_id(), self.config.limits.links());
        settings.lanes = self.config.limits.lanes;
        let transports = Transports::new(settings)?;
        let epoll = transports.epoll().duplicate().map_err(system)?;
        let topics = Setup::new(&self.settings, self.config.housekeeping);
        let hosted =
            Hosted::new(self.config, transports, Some(Transports::notify), &epoll, self.trace)?;
        Ok(Worker::from_parts(hosted, topics, self.posts))
    }

    /// Like [`build`](Self::build), over a transport of the program's own. The options of the
    /// built-in transports have no effect.
    pub fn build_with<T: Transport>(
        mut self,
        open: impl FnOnce(&TransportSetup) -> Result<T, Error>,
    ) -> Result<Worker<T>, SetupError> {
        self.complete()?;
        let setup =
            TransportSetup { limits: self.config.limits, epoll: Epoll::new().map_err(system)? };
        let topics = Setup::new(&self.settings, self.config.housekeeping);
        let hosted = Hosted::new(self.config, open(&setup)?, None, &setup.epoll, self.trace)?;
        Ok(Worker::from_parts(hosted, topics, self.posts))
    }

    /// Fills in what depends on other options or on chance, and checks the whole.
    fn complete(&mut self) -> Result<(), SetupError> {
        self.flaw.take().map_or(Ok(()), Err)?;
        let limits = &mut self.config.limits;
        limits.lent_bytes =
            self.lent_bytes.unwrap_or(limits.lent_bytes.min(limits.credit_bytes / 2));
        limits.check()?;
        if !(1..=1 << 20).contains(&self.posts) {
            return Err(Error::Invalid("the `posts` limit must be from 1 to 1048576").into());
        }
        if self.config.greeting_timeout.is_zero() {
            return Err(Error::Invalid("`greeting_timeout` must be more than zero").into());
        }
        (self.settings.may_sleep, self.settings.handshake_timeout) =
            (self.config.may_sleep, self.config.greeting_timeout);
        if self.config.heartbeat_timeout.is_some_and(|it| it < Duration::from_millis(10)) {
            return Err(Error::Invalid("`heartbeat_timeout` must be at least 10 ms, or off").into());
        }
        let [seed @ .., lane_seed]: [u64; 4] =
            zerocopy::transmute!(random_bytes::<32>().map_err(system)?);
        (self.config.seed, self.config.lane_seed) = (seed, lane_seed);
        Ok(())
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("limits", &self.config.limits)
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn greeting_timeout_that_no_peer_can_meet_is_refused() {
        let built = Builder::ignoring_environment().greeting_timeout(Duration::ZERO).build();
        assert!(built.unwrap_err().to_string().contains("`greeting_timeout`"));
    }
}
