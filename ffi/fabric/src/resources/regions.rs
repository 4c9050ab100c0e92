//! The domain's memory regions that peers may access, by key.

use std::collections::HashMap;

use crate::abi::*;
use crate::error::{Result, ensure};
use crate::memory::RegisteredMemory;

/// Where a virtual address lies in a key that the provider chose; a serial number is above it.
const ADDRESS_BITS: u32 = 48;

/// How an initiator names a byte of a region.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Addressing {
    /// By its offset, with a key of the program's choice.
    #[default]
    Offset,
    /// By its virtual address, as in `FI_MR_BASIC`. The key then holds the region's own address.
    Virtual,
}

impl Addressing {
    /// An address before the region gives an offset that is out of bounds.
    pub fn offset(self, key: u64, address: u64) -> u64 {
        match self {
            Self::Offset => address,
            Self::Virtual => address.wrapping_sub(key & ((1 << ADDRESS_BITS) - 1)),
        }
    }
}

pub struct MemoryRegion {
    pub memory: RegisteredMemory,
    /// `FI_REMOTE_READ`, `FI_REMOTE_WRITE` or both.
    pub access: u64,
}

#[derive(Default)]
pub struct Regions {
    addressing: Addressing,
    by_key: HashMap<u64, MemoryRegion>,
    last_serial: u16,
}

impl Regions {
    pub fn new(addressing: Addressing) -> Self {
        Self { addressing, ..Self::default() }
    }

    pub fn addressing(&self) -> Addressing {
        self.addressing
    }

    /// Returns the region's key.
    pub fn insert(&mut self, requested_key: u64, region: MemoryRegion) -> Result<u64> {
        let key = match self.addressing {
            Addressing::Offset => requested_key,
            Addressing::Virtual => self.choose_key(region.memory.address())?,
        };
        // All ones is `FI_KEY_NOTAVAIL`.
        ensure(key != u64::MAX, FI_EKEYREJECTED)?;
        ensure(!self.by_key.contains_key(&key), FI_ENOKEY)?;
        self.by_key.insert(key, region);
        Ok(key)
    }

    fn choose_key(&mut self, address: u64) -> Result<u64> {
        ensure(address >> ADDRESS_BITS == 0, FI_EINVAL)?;
        let mut key = 0;
        for _ in 0..=u16::MAX {
            self.last_serial = self.last_serial.wrapping_add(1);
            key = u64::from(self.last_serial) << ADDRESS_BITS | address;
            if !self.by_key.contains_key(&key) {
                break;
            }
        }
        Ok(key)
    }

    pub fn remove(&mut self, key: u64) {
        self.by_key.remove(&key);
    }

    pub fn get(&self, key: u64) -> Option<&MemoryRegion> {
        self.by_key.get(&key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &MemoryRegion)> {
        self.by_key.iter().map(|(&key, region)| (key, region))
    }
}
