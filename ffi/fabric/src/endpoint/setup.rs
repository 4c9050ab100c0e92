//! An endpoint before it is enabled, and the worker that is built for it.

use std::net::SocketAddr;

use spinwire::{SetupError, TransportKind, Worker};

use super::config::Config;
use crate::abi::*;
use crate::error::{Code, Result, ensure, print};
use crate::resources::{Resources, Waitable};
use crate::settings;

pub struct Setup {
    pub config: Config,
    source: SocketAddr,
    permits_shared_memory: bool,
    /// Built early, if the program asks for the endpoint's address before it enables it.
    worker: Option<Worker>,
}

impl Setup {
    pub fn new(config: Config, source: SocketAddr) -> Self {
        Self { config, source, permits_shared_memory: true, worker: None }
    }

    pub fn set_source(&mut self, source: SocketAddr) -> Result {
        ensure(self.worker.is_none(), FI_EOPBADSTATE)?;
        self.source = source;
        Ok(())
    }

    pub fn permit_shared_memory(&mut self, permitted: bool) -> Result {
        ensure(self.worker.is_none(), FI_EOPBADSTATE)?;
        self.permits_shared_memory = permitted;
        Ok(())
    }

    pub fn worker(&mut self, resources: &Resources) -> Result<&mut Worker> {
        let worker = self.take_worker(resources)?;
        Ok(self.worker.insert(worker))
    }

    pub fn take_worker(&mut self, resources: &Resources) -> Result<Worker> {
        self.worker.take().map_or_else(|| self.build(resources), Ok).map_err(|error| {
            print(format_args!("cannot enable the endpoint: {error}"));
            Code::from(error.kind())
        })
    }

    fn build(&self, resources: &Resources) -> std::result::Result<Worker, SetupError> {
        // A worker that may sleep costs its local peers a fence for each frame. A counter is no
        // reason for that unless its descriptor is wanted: MPICH always has one, and never waits.
        let sleeps = |waitable| match resources.wait_object(waitable).kind() {
            FI_WAIT_UNSPEC => matches!(waitable, Waitable::Queue(_)),
            kind => kind == FI_WAIT_FD,
        };
        let may_sleep =
            self.config.check_complete().is_err() || self.config.waitables().any(sleeps);
        let expected = resources.vectors.get(self.config.vector).map_or(0, |it| it.expected_len());
        let mut builder = settings::builder(expected)?.may_sleep(may_sleep);
        if !self.permits_shared_memory {
            let others = [TransportKind::Loopback, TransportKind::Rc, TransportKind::Tcp];
            builder = builder.transports(others);
        }
        if !self.source.ip().is_unspecified() {
            builder = builder.interfaces([self.source.ip().to_string()]);
        }
        let mut worker = builder.build()?;
        if self.source.port() != 0 {
            worker.listen(&self.source.into())?;
        }
        Ok(worker)
    }
}
