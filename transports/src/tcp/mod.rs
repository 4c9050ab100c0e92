//! The `tcp` transport: one connection for each lane of a peer.

mod connections;
mod frame;
mod health;
mod inbound;
mod lanes;
mod link;
mod listeners;
mod outbound;
mod polling;
mod transport;

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use arrayvec::ArrayVec;
use spinwire_core::Error;
use spinwire_core::transport::{LinkId, Properties, Routes};
use spinwire_linux::Epoll;
use spinwire_linux::net::{TcpListener, TcpStream};

use crate::common::{
    Capabilities, EventQueue, Member, Pace, Settings, TransportKind, nanoseconds, system,
};
use crate::net::{Host, bind_worker_port, ip_capabilities};
use inbound::ReadBuffer;
use link::Link;
use listeners::Listeners;

const NAME: &str = TransportKind::Tcp.name();
/// How many sockets are polled directly. Beyond that, one call of epoll is cheaper.
const BUSY_POLLED_LINKS: usize = 2;

/// One each of `Finished`, `Writable`, `Filled` and `Down`: a blocked link is written to only in a
/// pass, which also takes its events.
const EVENTS_PER_LINK: usize = 4;

pub(crate) struct Tcp {
    /// A link is taken out as soon as it fails or is closed.
    links: Vec<Option<Box<Link>>>,
    link_count: usize,
    read_buffer: ReadBuffer,
    /// Links that may have something to read, in the order of their turns.
    readable: VecDeque<LinkId>,
    /// Links with frames that wait for more.
    corked: Vec<LinkId>,
    /// Links whose sockets are polled directly.
    busy_polled: ArrayVec<LinkId, BUSY_POLLED_LINKS>,
    events: EventQueue,
    pace: Pace,
    /// The passes that are left until epoll is asked again.
    passes_to_epoll: u32,
    now_ns: u64,
    epoll: Epoll,
    listeners: Listeners,
    /// The connection that the core is deciding on.
    accepted: Option<TcpStream>,
    /// Links with data under way, and when the kernel is asked about each, soonest first.
    health_checks: VecDeque<(LinkId, u64)>,
    /// Links that are connecting, and their deadlines.
    connecting: Vec<(LinkId, u64)>,
    host: Host,
    interfaces: Vec<String>,
    routes: Routes,
    timeout: Duration,
    connect_timeout_ns: u64,
    may_sleep: bool,
}

impl Member for Tcp {
    const CAPABILITIES: Capabilities = ip_capabilities(3);

    fn open(settings: &Settings) -> Result<Self, Error> {
        if settings.tcp_timeout < Duration::from_secs(2) {
            return Err(Error::Invalid("`tcp_timeout` must be at least 2 s, as keepalive needs"));
        }
        let (host, epoll) = (Host::find(), Epoll::new().map_err(system)?);
        let udp_follows = settings.enabled.contains(&TransportKind::Udp);
        let (sockets, routes) = bind_worker_port(settings, &host, udp_follows, TcpListener::bind)?;
        let mut listeners = Listeners::default();
        sockets.into_iter().try_for_each(|socket| listeners.add(&epoll, socket, None))?;
        Ok(Self {
            links: (0..settings.links).map(|_| None).collect(),
            link_count: 0,
            read_buffer: ReadBuffer::new()?,
            readable: VecDeque::with_capacity(settings.links),
            corked: Vec::with_capacity(settings.links),
            busy_polled: ArrayVec::new(),
            events: EventQueue::new(EVENTS_PER_LINK * settings.links),
            pace: Pace::new(settings),
            passes_to_epoll: 0,
            now_ns: 0,
            epoll,
            listeners,
            accepted: None,
            health_checks: VecDeque::with_capacity(settings.links),
            connecting: Vec::new(),
            host,
            interfaces: settings.interfaces.clone(),
            routes,
            timeout: settings.tcp_timeout,
            connect_timeout_ns: nanoseconds(settings.handshake_timeout),
            may_sleep: settings.may_sleep,
        })
    }

    fn limits(&self) -> Properties {
        let mut limits = Properties::new(NAME, frame::MAX_BODY);
        limits.max_gathered = frame::MAX_GATHERED;
        limits.splits = true;
        limits.has_lanes = true;
        limits.gather_from = frame::MAX_BODY;
        limits.eager_limit = 256 * 1024;
        limits
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }

    fn serve_descriptor(&mut self, now_ns: u64) {
        self.now_ns = now_ns;
        self.poll_epoll();
    }

    fn pace(&mut self) -> Option<&mut Pace> {
        Some(&mut self.pace)
    }
}
