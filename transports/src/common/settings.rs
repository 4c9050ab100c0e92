//! What the builder tells the transports.

use std::cell::Cell;
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use spinwire_core::{Error, WorkerId};

/// One of the built-in transports. They are ordered from the most preferred to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum TransportKind {
    /// `self`: from a worker to itself.
    Loopback,
    /// `shm`: shared memory, between workers on one host.
    Shm,
    /// `rc`: reliable connections of an RDMA adapter.
    Rc,
    /// `tcp`: one TCP connection for each peer.
    Tcp,
    /// `udp`: reliable datagrams over UDP.
    Udp,
    /// `ud`: reliable datagrams over an RDMA adapter.
    Ud,
}

impl TransportKind {
    /// Every transport, from the most preferred to the least.
    pub const ALL: &[Self] = &[Self::Loopback, Self::Shm, Self::Rc, Self::Tcp, Self::Udp, Self::Ud];

    /// The short name, which is also what is printed and parsed.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Loopback => "self",
            Self::Shm => "shm",
            Self::Rc => "rc",
            Self::Tcp => "tcp",
            Self::Udp => "udp",
            Self::Ud => "ud",
        }
    }
}

impl From<TransportKind> for &'static str {
    fn from(kind: TransportKind) -> Self {
        kind.name()
    }
}

impl fmt::Display for TransportKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for TransportKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let found = Self::ALL.iter().find(|kind| kind.name().eq_ignore_ascii_case(text.trim()));
        found.copied().ok_or(Error::Invalid("a transport is one of self, shm, rc, tcp, udp and ud"))
    }
}

/// Plain data, which each transport checks when it is opened.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) worker: WorkerId,
    /// Every link's number is below this.
    pub(crate) links: usize,
    /// The most lanes of one endpoint.
    pub(crate) lanes: usize,
    /// Whether the worker may arm. Only then do its peers pay for waking it.
    pub(crate) may_sleep: bool,
    /// The transports that may be used. Being listed opens no port.
    pub(crate) enabled: Vec<TransportKind>,
    /// Cache lines in each direction of a shared-memory link, besides `ring_bytes`: a power of two.
    pub(crate) ring_slots: usize,
    /// Bytes in each direction of a shared-memory link: a power of two.
    pub(crate) ring_bytes: usize,
    /// How many shared-memory links may have large rings at a time.
    pub(crate) large_rings: usize,
    /// Whether processes of other users may share memory with this one.
    pub(crate) other_users: bool,
    /// The first free one of these is where the network reaches the worker's address. Zero is any.
    pub(crate) ports: Option<RangeInclusive<u16>>,
    /// What `ports` came to when the first transport opened it, so that the next takes the same.
    pub(crate) bound_port: Cell<Option<u16>>,
    /// The interfaces whose addresses the worker gives out, by name or address. Empty for all.
    pub(crate) interfaces: Vec<String>,
    /// How long an accepted connection may take over a transport's own handshake.
    pub(crate) handshake_timeout: Duration,
    /// How often sockets are polled while shared-memory links are active.
    pub(crate) network_poll_interval: Duration,
    /// The longest UDP datagram, if the path carries it.
    pub(crate) udp_datagram_bytes: usize,
    /// The send queues that all the links of `ud` share.
    pub(crate) ud_send_queues: usize,
    /// How long a peer's kernel may leave a TCP connection unanswered.
    pub(crate) tcp_timeout: Duration,
    /// How long the peer of a datagram link may be silent. `None` for ever.
    pub(crate) silence_timeout: Option<Duration>,
}

impl Settings {
    /// The defaults.
    pub(crate) fn new(worker: WorkerId, links: usize) -> Self {
        Self {
            worker,
            links,
            lanes: 1,
            may_sleep: false,
            enabled: vec![TransportKind::Loopback, TransportKind::Shm, TransportKind::Tcp],
            ring_slots: 512,
            ring_bytes: 128 * 1024,
            large_rings: 2,
            other_users: false,
            ports: None,
            bound_port: Cell::new(None),
            interfaces: Vec::new(),
            handshake_timeout: Duration::from_secs(10),
            network_poll_interval: Duration::from_micros(100),
            udp_datagram_bytes: 1472,
            ud_send_queues: 4,
            tcp_timeout: Duration::from_secs(10),
            silence_timeout: Some(Duration::from_secs(10)),
        }
    }
}
