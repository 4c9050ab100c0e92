//! `ud`: the core's reliable datagrams, carried by a fixed number of datagram queue pairs.
//!
//! One queue pair's number is the worker's address. Data leaves by a pool of others, so a datagram's
//! 32 immediate bits say where to answer, and which listener it is for.

mod carrier;
mod lookup;
mod peer;
mod pool;
mod queues;
mod send_queue;

use std::os::fd::{AsFd, BorrowedFd};

use carrier::Adapter;
use spinwire_core::Error;
use spinwire_core::datagram::{Config, Datagrams, MIN_BODY};
use spinwire_core::transport::Properties;

use crate::common::{Capabilities, Heap, Member, Scope, Settings, nanoseconds, system};
use crate::rdma::RdmaCounters;

const NAME: &str = "ud";

pub(crate) type Ud = Datagrams<Adapter, Heap>;

pub(crate) fn counters(ud: &Ud) -> RdmaCounters {
    ud.carrier().queues.as_ref().map(|queues| queues.counters()).unwrap_or_default()
}

impl Member for Ud {
    const CAPABILITIES: Capabilities =
        Capabilities { survives_fork: false, ..Capabilities::new(5, Scope::Network) };

    fn open(settings: &Settings) -> Result<Self, Error> {
        let adapter = Adapter::open(settings)?;
        let seed = u64::from_le_bytes(spinwire_linux::random_bytes().map_err(system)?);
        let mut config = Config::new(NAME, settings.links, adapter.local.port.mtu_bytes, seed);
        config.silence_timeout_ns = settings.silence_timeout.map(nanoseconds);
        Self::new(adapter, config, Heap)
    }

    fn limits(&self) -> Properties {
        Properties::new(NAME, MIN_BODY)
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.carrier().epoll.as_fd()
    }

    fn serve_descriptor(&mut self, _now_ns: u64) {
        let Adapter { queues, epoll, .. } = self.carrier_mut();
        if let Some(queues) = queues {
            queues.serve(epoll);
        }
    }
}
