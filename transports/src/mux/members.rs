//! The list of built-in transports, and the only part of the multiplexer that names them.
//!
//! A new one is a field of [`Members`], and a line each in `open`, `close`, `capabilities` and `with!`.

use spinwire_core::Error;
use spinwire_core::datagram::Counters;

use crate::common::{Capabilities, Member, Settings, TransportKind};
use crate::loopback::Loopback;
use crate::rdma::RdmaCounters;
use crate::rdma::rc::Rails;
use crate::rdma::ud::{self, Ud};
use crate::shm::Shm;
use crate::tcp::Tcp;
use crate::udp::Udp;

/// The kind of [`Members::fast`].
pub(super) const FAST: TransportKind = TransportKind::Shm;

/// Each transport that is open.
#[derive(Default)]
pub(super) struct Members {
    pub(super) fast: Option<Shm>,
    pub(super) loopback: Option<Loopback>,
    pub(super) rc: Option<Box<Rails>>,
    pub(super) tcp: Option<Box<Tcp>>,
    pub(super) udp: Option<Box<Udp>>,
    pub(super) ud: Option<Box<Ud>>,
}

impl Members {
    pub(super) fn open(&mut self, kind: TransportKind, settings: &Settings) -> Result<(), Error> {
        match kind {
            TransportKind::Loopback => self.loopback = Some(Loopback::open(settings)?),
            TransportKind::Shm => self.fast = Some(Shm::open(settings)?),
            TransportKind::Rc => self.rc = Some(Box::new(Rails::open(settings)?)),
            TransportKind::Tcp => self.tcp = Some(Box::new(Tcp::open(settings)?)),
            TransportKind::Udp => self.udp = Some(Box::new(Udp::open(settings)?)),
            TransportKind::Ud => self.ud = Some(Box::new(Ud::open(settings)?)),
        }
        Ok(())
    }

    pub(super) fn close(&mut self, kind: TransportKind) {
        match kind {
            TransportKind::Loopback => self.loopback = None,
            TransportKind::Shm => self.fast = None,
            TransportKind::Rc => self.rc = None,
            TransportKind::Tcp => self.tcp = None,
            TransportKind::Udp => self.udp = None,
            TransportKind::Ud => self.ud = None,
        }
    }

    pub(super) fn udp_counters(&self) -> Option<Counters> {
        self.udp.as_ref().map(|udp| udp.counters())
    }

    pub(super) fn rdma_counters(&self, kind: TransportKind) -> Option<RdmaCounters> {
        match kind {
            TransportKind::Rc => self.rc.as_deref().map(Rails::counters),
            TransportKind::Ud => self.ud.as_deref().map(ud::counters),
            _ => None,
        }
    }
}

pub(super) const fn capabilities(kind: TransportKind) -> Capabilities {
    match kind {
        TransportKind::Loopback => Loopback::CAPABILITIES,
        TransportKind::Shm => Shm::CAPABILITIES,
        TransportKind::Rc => Rails::CAPABILITIES,
        TransportKind::Tcp => Tcp::CAPABILITIES,
        TransportKind::Udp => Udp::CAPABILITIES,
        TransportKind::Ud => Ud::CAPABILITIES,
    }
}

/// Evaluates `$body` with the transport of that kind, if it is open. No call is virtual.
macro_rules! with {
    ($members:expr, $kind:expr, |$member:ident| $body:expr) => {{
        use $crate::common::TransportKind as Kind;
        use $crate::mux::members::Members;
        match ($kind, $members) {
            (Kind::Loopback, Members { loopback: Some($member), .. }) => Some($body),
            (Kind::Shm, Members { fast: Some($member), .. }) => Some($body),
            (Kind::Rc, Members { rc: Some($member), .. }) => Some($body),
            (Kind::Tcp, Members { tcp: Some($member), .. }) => Some($body),
            (Kind::Udp, Members { udp: Some($member), .. }) => Some($body),
            (Kind::Ud, Members { ud: Some($member), .. }) => Some($body),
            _ => None,
        }
    }};
}

pub(super) use with;
