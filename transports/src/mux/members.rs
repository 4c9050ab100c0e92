//! The list of built-in transports. A new one is a line in each of the three places below.

use spinwire_core::Error;

use crate::common::{Member, Settings, TransportKind};
use crate::loopback::Loopback;
use crate::rdma::rc::Rc;
use crate::rdma::ud::Ud;
use crate::shm::Shm;
use crate::tcp::Tcp;
use crate::udp::Udp;

/// Each transport that is open.
#[derive(Default)]
pub(super) struct Members {
    pub(super) shm: Option<Shm>,
    pub(super) loopback: Option<Loopback>,
    pub(super) rc: Option<Box<Rc>>,
    pub(super) tcp: Option<Box<Tcp>>,
    pub(super) udp: Option<Box<Udp>>,
    pub(super) ud: Option<Box<Ud>>,
}

impl Members {
    pub(super) fn open(&mut self, kind: TransportKind, settings: &Settings) -> Result<(), Error> {
        match kind {
            TransportKind::Loopback => self.loopback = Some(Loopback::open(settings)?),
            TransportKind::Shm => self.shm = Some(Shm::open(settings)?),
            TransportKind::Rc => self.rc = Some(Box::new(Rc::open(settings)?)),
            TransportKind::Tcp => self.tcp = Some(Box::new(Tcp::open(settings)?)),
            TransportKind::Udp => self.udp = Some(Box::new(Udp::open(settings)?)),
            TransportKind::Ud => self.ud = Some(Box::new(Ud::open(settings)?)),
        }
        Ok(())
    }
}

/// Evaluates `$body` with the transport of that kind, if it is open. No call is virtual.
macro_rules! with {
    ($members:expr, $kind:expr, |$member:ident| $body:expr) => {{
        use $crate::common::TransportKind as Kind;
        use $crate::mux::members::Members;
        match ($kind, $members) {
            (Kind::Loopback, Members { loopback: Some($member), .. }) => Some($body),
            (Kind::Shm, Members { shm: Some($member), .. }) => Some($body),
            (Kind::Rc, Members { rc: Some($member), .. }) => Some($body),
            (Kind::Tcp, Members { tcp: Some($member), .. }) => Some($body),
            (Kind::Udp, Members { udp: Some($member), .. }) => Some($body),
            (Kind::Ud, Members { ud: Some($member), .. }) => Some($body),
            _ => None,
        }
    }};
}

pub(super) use with;
