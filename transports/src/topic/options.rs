//! How a program asks for a publisher or a subscriber.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use spinwire_core::broadcast::repair::Request;
use spinwire_core::broadcast::{Filter, Mode, Start};
use spinwire_core::{PrivateData, Verdict};

use super::SubscriberInfo;
use crate::common::Name;

pub(super) type Admission = Box<dyn FnMut(&SubscriberInfo) -> Verdict + Send>;

/// A topic to publish, and its rules. A [`Name`] converts to one with the defaults.
#[must_use]
pub struct Publish {
    pub(super) name: Name,
    pub(super) ring_bytes: usize,
    pub(super) max_subscribers: usize,
    pub(super) allows_reliable: bool,
    pub(super) wakes_sleepers: bool,
    pub(super) evict_after: Option<Duration>,
    pub(super) group: Option<SocketAddr>,
    pub(super) hops: u8,
    pub(super) admission: Option<Admission>,
}

impl Publish {
    /// A topic under this name. With a `host:port`, it serves other hosts as well as this one.
    pub fn at(name: Name) -> Self {
        Self {
            name,
            ring_bytes: 1 << 20,
            max_subscribers: 256,
            allows_reliable: true,
            wakes_sleepers: true,
            evict_after: None,
            group: None,
            hops: 1,
            admission: None,
        }
    }

    /// The size of the ring: a power of two from 4 KiB to 1 GiB. A message may have an eighth of
    /// it, and takes its length and 24 bytes, rounded up to 64. Default: 1 MiB.
    pub fn ring_bytes(self, ring_bytes: usize) -> Self {
        Self { ring_bytes, ..self }
    }

    /// Subscribers at once, up to 65,536. Default: 256.
    pub fn max_subscribers(self, max_subscribers: usize) -> Self {
        Self { max_subscribers, ..self }
    }

    /// Whether a subscriber may be [reliable](Mode::Reliable), and so hold up the publisher.
    /// Default: yes.
    pub fn allow_reliable(self, allows_reliable: bool) -> Self {
        Self { allows_reliable, ..self }
    }

    /// Evicts the reliable subscribers that have kept one message out for this long. Default: never.
    pub fn evict_after(self, timeout: Duration) -> Self {
        Self { evict_after: Some(timeout), ..self }
    }

    /// Whether the worker's next progress wakes subscribers on this host that sleep, which takes a
    /// system call for each. If not, they see new messages when their own timeouts end. Default: yes.
    pub fn wake_sleepers(self, wakes_sleepers: bool) -> Self {
        Self { wakes_sleepers, ..self }
    }

    /// Sends to other hosts through this multicast group and port, which subscribers learn when
    /// they join. Default: to each subscriber in turn.
    pub fn multicast(self, group: SocketAddr) -> Self {
        Self { group: Some(group), ..self }
    }

    /// The time to live of multicast datagrams. Default: 1, which no router passes on.
    pub fn multicast_hops(self, hops: u8) -> Self {
        Self { hops, ..self }
    }

    /// Asks `decide` about each subscriber that wants to join. It runs during the worker's progress,
    /// and must not use the publisher. Default: all are accepted.
    pub fn admit(self, decide: impl FnMut(&SubscriberInfo) -> Verdict + Send + 'static) -> Self {
        Self { admission: Some(Box::new(decide)), ..self }
    }
}

impl From<Name> for Publish {
    fn from(name: Name) -> Self {
        Self::at(name)
    }
}

impl fmt::Debug for Publish {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publish")
            .field("name", &self.name)
            .field("ring_bytes", &self.ring_bytes)
            .finish_non_exhaustive()
    }
}

/// A topic to subscribe to, and how. A [`Name`] converts to one with the defaults.
#[derive(Clone, Debug)]
#[must_use]
pub struct Subscribe {
    pub(super) name: Name,
    pub(super) request: Request,
    pub(super) filter: Filter,
    pub(super) timeout: Option<Duration>,
    pub(super) rejoins: bool,
}

impl Subscribe {
    /// To whoever publishes under this name, now or later.
    pub fn to(name: Name) -> Self {
        let request = Request { sequence: Start::Next.sequence(), ..Request::default() };
        Self { name, request, filter: Filter::default(), timeout: None, rejoins: false }
    }

    /// What happens when it falls a ring behind. Default: [`Mode::Lossy`].
    pub fn mode(mut self, mode: Mode) -> Self {
        self.request.mode = mode;
        self
    }

    /// Where it starts. Default: [`Start::Next`].
    pub fn start(mut self, start: Start) -> Self {
        (self.request.stream, self.request.sequence) = (0, start.sequence());
        self
    }

    /// Starts from `sequence` if the publisher is still that of `stream`, and else from the oldest
    /// message. This is how a subscriber that has restarted goes on.
    pub fn resume(mut self, stream: u64, sequence: u64) -> Self {
        (self.request.stream, self.request.sequence) = (stream, sequence);
        self
    }

    /// Takes only the messages whose tag equals `tag` in the bits that are set in `mask`. The
    /// others are not copied, and are no gap. Default: all.
    pub fn filter(self, tag: u64, mask: u64) -> Self {
        Self { filter: Filter { tag, mask }, ..self }
    }

    /// What the publisher learns of this subscriber. Default: nothing.
    pub fn private_data(mut self, private_data: PrivateData) -> Self {
        self.request.private_data = private_data;
        self
    }

    /// Fails with [`Error::Timeout`](crate::Error::Timeout) if no publisher has let it in after
    /// this long. Default: it waits for ever.
    pub fn retry_for(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Whether, after its publisher has closed or was lost, it waits for the next under that name
    /// and [resumes](Self::resume). Default: no.
    pub fn rejoin(self, rejoins: bool) -> Self {
        Self { rejoins, ..self }
    }
}

impl From<Name> for Subscribe {
    fn from(name: Name) -> Self {
        Self::to(name)
    }
}
