//! The address vector: a table of addresses, which connects to none of them.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};

use spinwire::{Address, WorkerId};

use crate::abi::FI_EINVAL;
use crate::port::Ports;
use crate::status::{Code, Result};

#[derive(Default)]
pub struct Vector {
    table: RefCell<Table>,
    /// How many entries the program expects.
    expected: usize,
    pub ports: Ports,
}

#[derive(Default)]
struct Table {
    entries: Vec<Option<Address>>,
    vacant: BTreeSet<usize>,
    /// An address may be there more than once; its earliest entry stands for it.
    by_worker: HashMap<WorkerId, Vec<usize>>,
}

impl Vector {
    pub fn new(expected: usize) -> Self {
        Self { expected, ..Self::default() }
    }

    pub fn expected_len(&self) -> usize {
        self.expected.max(self.table.borrow().entries.len())
    }

    /// Takes the lowest unused index.
    pub fn insert(&self, address: Address) -> u64 {
        let table = &mut *self.table.borrow_mut();
        let index = table.vacant.pop_first().unwrap_or_else(|| {
            table.entries.push(None);
            table.entries.len() - 1
        });
        table.entries[index] = Some(address);
        table.by_worker.entry(address.id()).or_default().push(index);
        index as u64
    }

    pub fn remove(&self, index: u64) -> Result {
        let (worker, index) = (self.get(index)?.id(), index as usize);
        self.table.borrow_mut().vacate(worker, index);
        self.ports.each(|port| port.forget(index));
        Ok(())
    }

    pub fn get(&self, index: u64) -> Result<Address> {
        let entry = usize::try_from(index)
            .ok()
            .and_then(|index| *self.table.borrow().entries.get(index)?);
        entry.ok_or(Code(FI_EINVAL))
    }

    pub fn index_of(&self, worker: WorkerId) -> Option<usize> {
        self.table.borrow().by_worker.get(&worker)?.first().copied()
    }
}

impl Table {
    fn vacate(&mut self, worker: WorkerId, index: usize) {
        self.entries[index] = None;
        self.vacant.insert(index);
        let mut others = self.by_worker.remove(&worker).unwrap_or_default();
        others.retain(|&other| other != index);
        if !others.is_empty() {
            self.by_worker.insert(worker, others);
        }
    }
}
