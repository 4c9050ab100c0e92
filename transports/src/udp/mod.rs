//! The `udp` transport: the core's reliable datagrams, carried by UDP sockets.

mod carrier;
mod socket;

use std::os::fd::{AsFd, BorrowedFd};

use spinwire_core::Error;
use spinwire_core::datagram::{Config, Datagrams, MIN_BODY};
use spinwire_core::transport::Properties;

use crate::common::{
    Capabilities, Heap, Member, Pace, Settings, TransportKind, nanoseconds, system,
};
use crate::net::ip_capabilities;
use carrier::Sockets;

pub(crate) type Udp = Datagrams<Sockets, Heap>;

const NAME: &str = TransportKind::Udp.name();
/// The packet buffers that all links share in each direction, unless that is fewer than the default.
const SHARED_BYTES: usize = 3 << 20;
const MAX_SHARED_PACKETS: usize = 2048;

impl Member for Udp {
    const CAPABILITIES: Capabilities = ip_capabilities(4);

    fn open(settings: &Settings) -> Result<Self, Error> {
        let seed = u64::from_le_bytes(spinwire_linux::random_bytes().map_err(system)?);
        let mut config = Config::new(NAME, settings.links, settings.udp_datagram_bytes, seed);
        config.silence_timeout_ns = settings.silence_timeout.map(nanoseconds);
        config.check()?;
        config.shared_packets =
            (SHARED_BYTES / config.datagram_bytes).clamp(config.shared_packets, MAX_SHARED_PACKETS);
        Self::new(Sockets::open(settings)?, config, Heap)
    }

    fn limits(&self) -> Properties {
        Properties::new(NAME, MIN_BODY)
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.carrier().epoll.as_fd()
    }

    fn serve_descriptor(&mut self, _now_ns: u64) {
        self.carrier_mut().find_readable();
    }

    fn pace(&mut self) -> Option<&mut Pace> {
        Some(&mut self.carrier_mut().pace)
    }
}
