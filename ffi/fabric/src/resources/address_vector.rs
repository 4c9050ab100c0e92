//! The address vector: a table of addresses, which connects to none of them.

use std::collections::{BTreeSet, HashMap};

use spinwire::{Address, WorkerId};

use super::resolver::Resolver;
use crate::abi::{FI_EAGAIN, FI_EINVAL};
use crate::address::FabricAddress;
use crate::error::{Code, Result};

#[derive(Default)]
pub struct AddressVector {
    entries: Vec<Option<FabricAddress>>,
    vacant: BTreeSet<usize>,
    /// An address may be there more than once; its earliest entry stands for it.
    by_worker: HashMap<WorkerId, Vec<usize>>,
    /// For the entries that are services, and have been used.
    resolving: HashMap<usize, Resolver>,
    resolved: HashMap<usize, Address>,
    /// How many entries the program expects.
    expected: usize,
}

impl AddressVector {
    pub fn new(expected: usize) -> Self {
        Self { expected, ..Self::default() }
    }

    pub fn expected_len(&self) -> usize {
        self.expected.max(self.entries.len())
    }

    /// Takes the lowest unused index.
    pub fn insert(&mut self, address: FabricAddress) -> Result<u64> {
        if matches!(address, FabricAddress::Service(service) if service.port() == 0) {
            return Err(Code(FI_EINVAL));
        }
        let index = self.vacant.pop_first().unwrap_or_else(|| {
            self.entries.push(None);
            self.entries.len() - 1
        });
        self.entries[index] = Some(address);
        if let FabricAddress::Worker(address) = address {
            self.by_worker.entry(address.id()).or_default().push(index);
        }
        Ok(index as u64)
    }

    pub fn remove(&mut self, index: u64) -> Result {
        let (address, index) = (self.get(index)?, index as usize);
        self.entries[index] = None;
        self.vacant.insert(index);
        self.resolving.remove(&index);
        let worker = match address {
            FabricAddress::Worker(address) => Some(address),
            FabricAddress::Service(_) => self.resolved.remove(&index),
        };
        if let Some(worker) = worker.map(|address| address.id())
            && let Some(indices) = self.by_worker.get_mut(&worker)
        {
            indices.retain(|&other| other != index);
            if indices.is_empty() {
                self.by_worker.remove(&worker);
            }
        }
        Ok(())
    }

    /// The address as it was inserted.
    pub fn get(&self, index: u64) -> Result<FabricAddress> {
        let entry = usize::try_from(index).ok().and_then(|index| *self.entries.get(index)?);
        entry.ok_or(Code(FI_EINVAL))
    }

    /// The worker behind an entry. For a service the answer is `FI_EAGAIN` until that has replied.
    pub fn resolve(&mut self, index: u64) -> Result<Address> {
        let (service, index) = match self.get(index)? {
            FabricAddress::Worker(address) => return Ok(address),
            FabricAddress::Service(service) => (service, index as usize),
        };
        if let Some(&address) = self.resolved.get(&index) {
            return Ok(address);
        }
        let mut resolver =
            self.resolving.remove(&index).map_or_else(|| Resolver::new(service), Ok)?;
        let Some(address) = resolver.poll()? else {
            self.resolving.insert(index, resolver);
            return Err(Code(FI_EAGAIN));
        };
        self.resolved.insert(index, address);
        self.by_worker.entry(address.id()).or_default().push(index);
        Ok(address)
    }

    pub fn index_of(&self, worker: WorkerId) -> Option<usize> {
        self.by_worker.get(&worker)?.first().copied()
    }
}
