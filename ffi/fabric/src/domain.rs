//! A domain: its objects, and what concerns more than one of its endpoints.

use std::time::{Duration, Instant};

use slab::Slab;
use spinwire::Address;

use crate::abi::*;
use crate::endpoint::{Config, Endpoint, Setup};
use crate::error::{Code, Result, ensure};
use crate::lock::Protected;
use crate::resources::{Addressing, MemoryRegion, Regions, Resources, Waitable, Wakeup};

/// How long an endpoint's close waits for peers.
const LINGER: Duration = Duration::from_secs(5);
/// How much longer it waits for a peer that is in the middle of writing a receive's buffer.
const GRACE: Duration = Duration::from_secs(5);
/// How long a region's close waits for peers to let go of it.
const DEREGISTRATION_TIMEOUT: Duration = Duration::from_secs(1);
/// After so many calls of other threads a sleeper is woken, so that they need not arm for it for ever.
const REARMS: u32 = 64;

/// Where an endpoint is in its domain's tables.
#[derive(Clone, Copy)]
pub enum EndpointId {
    Disabled(usize),
    Enabled(usize),
}

/// What arming the workers of a queue or a counter came to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Armed {
    /// The descriptor will announce whatever happens next.
    All,
    /// A worker has no descriptor, and must be polled.
    Some,
    /// There is work.
    Busy,
}

/// A thread that sleeps outside the lock.
struct Sleeper {
    waitable: Waitable,
    snapshot: [u64; 2],
    wakeup: Wakeup,
    rearms_left: u32,
}

pub struct Domain {
    pub endpoints: Slab<Endpoint>,
    pub resources: Resources,
    setups: Slab<Setup>,
    sleepers: Vec<Sleeper>,
}

/// Endpoints.
impl Domain {
    pub fn new(addressing: Addressing) -> Self {
        let resources = Resources { regions: Regions::new(addressing), ..Resources::default() };
        Self { endpoints: Slab::new(), resources, setups: Slab::new(), sleepers: Vec::new() }
    }

    pub fn open_endpoint(&mut self, setup: Setup) -> EndpointId {
        EndpointId::Disabled(self.setups.insert(setup))
    }

    pub fn setup(&mut self, id: EndpointId) -> Result<&mut Setup> {
        match id {
            EndpointId::Disabled(index) => Ok(&mut self.setups[index]),
            EndpointId::Enabled(_) => Err(Code(FI_EOPBADSTATE)),
        }
    }

    pub fn config(&mut self, id: EndpointId) -> &mut Config {
        match id {
            EndpointId::Disabled(index) => &mut self.setups[index].config,
            EndpointId::Enabled(index) => self.endpoints[index].config_mut(),
        }
    }

    pub fn address(&mut self, id: EndpointId) -> Result<Address> {
        match id {
            EndpointId::Disabled(index) => {
                Ok(self.setups[index].worker(&self.resources)?.address())
            }
            EndpointId::Enabled(index) => Ok(self.endpoints[index].address()),
        }
    }

    pub fn enable(&mut self, id: EndpointId) -> Result<EndpointId> {
        let EndpointId::Disabled(index) = id else { return Ok(id) };
        let (setup, resources) = (&mut self.setups[index], &self.resources);
        setup.config.check_complete()?;
        let endpoint = Endpoint::new(setup.take_worker(resources)?, setup.config, resources)?;
        if let Some(descriptor) = endpoint.descriptor() {
            setup
                .config
                .waitables()
                .try_for_each(|it| resources.wait_object(it).watch(descriptor))?;
        }
        self.setups.remove(index);
        Ok(EndpointId::Enabled(self.endpoints.insert(endpoint)))
    }

    /// Closes an endpoint without losing what it has reported as sent.
    pub fn close_endpoint(&mut self, id: EndpointId) {
        let index = match id {
            EndpointId::Disabled(index) => return drop(self.setups.remove(index)),
            EndpointId::Enabled(index) => index,
        };
        let endpoint = &mut self.endpoints[index];
        if let Some(descriptor) = endpoint.descriptor() {
            endpoint
                .config()
                .waitables()
                .for_each(|it| self.resources.wait_object(it).unwatch(descriptor));
        }
        endpoint.begin_close();
        self.progress_until(LINGER + GRACE, |domain, elapsed| {
            domain.endpoints[index].continue_close(LINGER.saturating_sub(elapsed))
        });
        self.endpoints.remove(index);
    }

    /// Makes every endpoint progress, since a peer in this domain has no other thread to answer.
    fn progress_until(
        &mut self,
        timeout: Duration,
        mut is_done: impl FnMut(&mut Self, Duration) -> bool,
    ) {
        let start = Instant::now();
        while !is_done(self, start.elapsed()) && start.elapsed() < timeout {
            let work = self.endpoints.iter_mut().map(|(_, it)| it.progress(&mut self.resources));
            if work.sum::<usize>() == 0 {
                std::thread::sleep(Duration::from_micros(100));
            }
        }
    }

    /// Makes the endpoints that are bound to a queue or a counter progress, and returns their work.
    #[inline(always)]
    pub fn progress(&mut self, waitable: Waitable) -> usize {
        let mut work = 0;
        for (_, endpoint) in &mut self.endpoints {
            if endpoint.config().is_bound_to(waitable) {
                work += endpoint.progress(&mut self.resources);
            }
        }
        work
    }
}

/// What endpoints are bound to.
impl Domain {
    fn check_unbound(&self, is_bound: impl Fn(&Config) -> bool) -> Result {
        let disabled = self.setups.iter().map(|(_, setup)| &setup.config);
        let mut configs = disabled.chain(self.endpoints.iter().map(|(_, it)| it.config()));
        ensure(!configs.any(is_bound), FI_EBUSY)
    }

    pub fn close_waitable(&mut self, waitable: Waitable) -> Result {
        self.check_unbound(|config| config.is_bound_to(waitable))?;
        self.sleepers.retain(|sleeper| sleeper.waitable != waitable);
        match waitable {
            Waitable::Queue(queue) => drop(self.resources.queues.remove(queue)),
            Waitable::Counter(counter) => drop(self.resources.counters.remove(counter)),
        }
        Ok(())
    }

    pub fn close_vector(&mut self, vector: usize) -> Result {
        self.check_unbound(|config| config.vector == vector)?;
        self.resources.vectors.remove(vector);
        Ok(())
    }

    pub fn remove_address(&mut self, vector: usize, index: u64) -> Result {
        self.resources.vectors[vector].remove(index)?;
        for (_, endpoint) in
            self.endpoints.iter_mut().filter(|(_, it)| it.config().vector == vector)
        {
            endpoint.on_address_removed(&self.resources, index);
        }
        Ok(())
    }

    /// Opens a region to the peers of every endpoint, present and future, and returns its key.
    pub fn register(&mut self, requested_key: u64, region: MemoryRegion) -> Result<u64> {
        let key = self.resources.regions.insert(requested_key, region)?;
        let region = self.resources.regions.get(key).expect("it was just inserted");
        let registered = self.endpoints.iter_mut().try_for_each(|(_, it)| it.register(key, region));
        registered.map(|()| key).inspect_err(|_| _ = self.deregister(key))
    }

    pub fn deregister(&mut self, key: u64) -> Result {
        let mut pending = Vec::new();
        for (index, endpoint) in &mut self.endpoints {
            pending.extend(endpoint.deregister(key)?.map(|request| (index, request)));
        }
        self.resources.regions.remove(key);
        if !pending.is_empty() {
            self.progress_until(DEREGISTRATION_TIMEOUT, |domain, _| {
                pending.retain(|&(index, request)| domain.endpoints[index].is_pending(request));
                pending.is_empty()
            });
        }
        Ok(())
    }
}

/// Sleeping.
impl Domain {
    fn arm(&mut self, waitable: Waitable) -> Armed {
        let bound = self.endpoints.iter_mut().filter(|(_, it)| it.config().is_bound_to(waitable));
        let armed = bound.map(|(_, endpoint)| match endpoint.arm() {
            Some(true) => Armed::All,
            None => Armed::Some,
            Some(false) => Armed::Busy,
        });
        armed.max().unwrap_or(Armed::All)
    }

    /// Arms the workers for a thread that is about to sleep, and has other threads wake it by `wakeup`.
    pub fn prepare_sleep(&mut self, waitable: Waitable, wakeup: &Wakeup) -> Armed {
        self.end_sleep(wakeup);
        let armed = self.arm(waitable);
        if armed != Armed::Busy {
            let (snapshot, wakeup) = (self.resources.snapshot(waitable), wakeup.clone());
            self.sleepers.push(Sleeper { waitable, snapshot, wakeup, rearms_left: REARMS });
        }
        armed
    }

    pub fn end_sleep(&mut self, wakeup: &Wakeup) {
        self.sleepers.retain(|sleeper| !sleeper.wakeup.is_same_as(wakeup));
    }
}

impl Protected for Domain {
    /// A call may have completed what a sleeper waits for, and has in any case disarmed its workers.
    fn before_unlock(&mut self) {
        if self.sleepers.is_empty() {
            return;
        }
        let mut sleepers = std::mem::take(&mut self.sleepers);
        sleepers.retain_mut(|sleeper| {
            sleeper.rearms_left -= 1;
            let sleeps_on = sleeper.rearms_left != 0
                && self.resources.snapshot(sleeper.waitable) == sleeper.snapshot
                && self.arm(sleeper.waitable) != Armed::Busy;
            if !sleeps_on {
                sleeper.wakeup.wake();
            }
            sleeps_on
        });
        self.sleepers = sleepers;
    }
}
