//! The `udp` transport: the core's reliable datagrams, carried by UDP sockets.

mod carrier;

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

impl Member for Udp {
    const CAPABILITIES: Capabilities = ip_capabilities(4);

    fn open(settings: &Settings) -> Result<Self, Error> {
        let seed = u64::from_le_bytes(spinwire_linux::random_bytes().map_err(system)?);
        let mut config = Config::new(NAME, settings.links, settings.udp_datagram_bytes, seed);
        config.silence_timeout_ns = settings.silence_timeout.map(nanoseconds);
        config.check()?;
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
