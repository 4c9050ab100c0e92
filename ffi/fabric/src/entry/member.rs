//! How an object holds on to its domain and its fabric.

use std::sync::Arc;

use crate::abi::FI_EDOMAIN;
use crate::domain::Domain;
use crate::error::{Result, ensure};
use crate::lock::{Guard, Lock};

/// Counts a fabric's children.
pub type FabricReference = Arc<()>;

/// Each object of a domain has one, so the domain is busy while there are several.
#[derive(Clone)]
pub struct DomainReference {
    lock: Arc<Lock<Domain>>,
    pub fabric: FabricReference,
    pub api_version: u32,
}

impl DomainReference {
    pub fn new(lock: Lock<Domain>, fabric: FabricReference, api_version: u32) -> Self {
        Self { lock: Arc::new(lock), fabric, api_version }
    }

    pub fn is_only_one(&self) -> bool {
        Arc::strong_count(&self.lock) == 1
    }

    pub fn check_same(&self, other: &Self) -> Result {
        ensure(Arc::ptr_eq(&self.lock, &other.lock), FI_EDOMAIN)
    }

    pub fn for_control(&self) -> Guard<'_, Domain> {
        self.lock.for_control()
    }

    /// # Safety
    ///
    /// The caller is a data call, under the contract of `entry`.
    #[inline(always)]
    pub unsafe fn for_data(&self) -> Guard<'_, Domain> {
        // SAFETY: the lock is serialized only under `FI_THREAD_DOMAIN`.
        unsafe { self.lock.for_data() }
    }
}
