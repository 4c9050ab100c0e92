//! One connection.

use spinwire_core::Error;
use spinwire_linux::Interest;
use spinwire_linux::net::TcpStream;

use super::health::Health;
use super::inbound::Inbound;
use super::outbound::Outbound;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Connecting,
    Open,
    /// Writing has failed. What the peer sent before is still read.
    Draining,
}

pub(super) struct Link {
    pub(super) stream: TcpStream,
    pub(super) state: State,
    pub(super) inbound: Inbound,
    pub(super) outbound: Outbound,
    /// What epoll watches the socket for.
    pub(super) interest: Interest,
    /// When bytes last moved.
    pub(super) active_ns: u64,
    pub(super) health: Health,
    /// The socket has taken less than it was offered, so frames gather until it has room.
    pub(super) is_blocked: bool,
    /// The core waits for `Writable`.
    pub(super) has_refused: bool,
    /// The core has yet to take `Filled`, and must see no frame until then.
    pub(super) is_paused: bool,
    /// Whether the link is in `Tcp::corked`.
    pub(super) is_corked: bool,
    /// Whether the link is in `Tcp::readable`.
    pub(super) is_readable: bool,
    /// Whether the link is in `Tcp::health_checks`.
    pub(super) has_health_check: bool,
}

impl Link {
    pub(super) fn new(stream: TcpStream, state: State) -> Result<Box<Self>, Error> {
        Ok(Box::new(Self {
            stream,
            state,
            inbound: Inbound::new()?,
            outbound: Outbound::new()?,
            interest: Interest::empty(),
            active_ns: 0,
            health: Health::default(),
            is_blocked: false,
            has_refused: false,
            is_paused: false,
            is_corked: false,
            is_readable: false,
            has_health_check: false,
        }))
    }
}
