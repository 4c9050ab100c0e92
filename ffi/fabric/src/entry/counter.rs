//! `fi_cntr_*`.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::member::DomainReference;
use super::object::{Class, required, state, status};
use super::wait;
use crate::abi::*;
use crate::error::{Code, Result, ensure};
use crate::resources::{Counter, WaitObject, Waitable};

pub struct CounterObject {
    pub domain: DomainReference,
    pub index: usize,
    wait_object: Arc<WaitObject>,
}

impl CounterObject {
    pub fn open(domain: DomainReference, attributes: &fi_cntr_attr) -> Result<Self> {
        ensure(attributes.flags == 0, FI_EINVAL)?;
        ensure(attributes.events == FI_CNTR_EVENTS_COMP, FI_ENOSYS)?;
        let wait_object = Arc::new(WaitObject::new(attributes.wait_obj)?);
        let index =
            domain.for_control().resources.counters.insert(Counter::new(Arc::clone(&wait_object)));
        Ok(Self { domain, index, wait_object })
    }

    /// # Safety
    ///
    /// The caller is a data call.
    pub unsafe fn try_wait(&self) -> Result {
        // SAFETY: the caller's promise.
        unsafe {
            wait::try_wait(
                &self.domain,
                Waitable::Counter(self.index),
                &self.wait_object,
                |domain| {
                    self.wait_object.take_signal();
                    domain.resources.counters[self.index].mark_seen()
                },
            )
        }
    }
}

impl Class for CounterObject {
    type Public = fid_cntr;
    const CLASS: usize = FI_CLASS_CNTR;

    fn public(&self, fid: fid) -> fid_cntr {
        const TABLE: fi_ops_cntr = table!(fi_ops_cntr {
            read: read::<false>,
            add: add::<false>,
            set: set::<false>,
            wait: wait_for,
            readerr: read::<true>,
            adderr: add::<true>,
            seterr: set::<true>
        });
        fid_cntr { fid, ops: &TABLE }
    }

    fn close(&self) -> Result {
        self.domain.for_control().close_waitable(Waitable::Counter(self.index))
    }

    unsafe fn control(&self, command: i32, argument: *mut c_void) -> Result {
        // SAFETY: the caller's promise. A counter has no flags.
        unsafe {
            match command {
                FI_GETOPSFLAG => required(argument.cast::<u64>().as_mut()).map(|flags| *flags = 0),
                FI_SETOPSFLAG => {
                    ensure(*required(argument.cast::<u64>().as_ref())? == 0, FI_EBADFLAGS)
                }
                _ => wait::control(&self.wait_object, command, argument),
            }
        }
    }
}

/// It has no way to fail, so it returns zero if it does.
unsafe extern "C" fn read<const ERRORS: bool>(object: Fid) -> u64 {
    // SAFETY: the contract of `entry`.
    let read = || unsafe {
        let object = state::<CounterObject>(object).ok()?;
        let mut domain = object.domain.for_data();
        domain.progress(Waitable::Counter(object.index));
        let counter = &mut domain.resources.counters[object.index];
        counter.mark_seen();
        Some(counter.values()[usize::from(ERRORS)])
    };
    catch_unwind(AssertUnwindSafe(read)).ok().flatten().unwrap_or(0)
}

/// As a control call, so that any thread may end another's wait.
///
/// # Safety
///
/// The contract of `entry`.
unsafe fn change(object: Fid, change: impl FnOnce(&mut Counter)) -> i32 {
    status(|| {
        // SAFETY: the caller's promise.
        let object = unsafe { state::<CounterObject>(object) }?;
        change(&mut object.domain.for_control().resources.counters[object.index]);
        Ok(())
    })
}

unsafe extern "C" fn add<const ERRORS: bool>(object: Fid, amount: u64) -> i32 {
    // SAFETY: the contract of `entry`.
    unsafe { change(object, |counter| counter.add(ERRORS, amount)) }
}

unsafe extern "C" fn set<const ERRORS: bool>(object: Fid, value: u64) -> i32 {
    // SAFETY: the contract of `entry`.
    unsafe { change(object, |counter| counter.set(ERRORS, value)) }
}

unsafe extern "C" fn wait_for(object: Fid, threshold: u64, timeout_ms: i32) -> i32 {
    // SAFETY: the contract of `entry`.
    status(|| unsafe {
        let CounterObject { domain, index, wait_object } = state(object)?;
        let [_, errors_before] = domain.for_data().resources.counters[*index].values();
        let start = std::time::Instant::now();
        loop {
            let elapsed_ms = i32::try_from(start.elapsed().as_millis()).unwrap_or(i32::MAX);
            let left_ms = if timeout_ms < 0 { -1 } else { (timeout_ms - elapsed_ms).max(0) };
            let ended =
                wait::block(domain, Waitable::Counter(*index), wait_object, left_ms, |domain| {
                    let counter = &mut domain.resources.counters[*index];
                    wait_object.take_signal();
                    counter.mark_seen();
                    let [value, errors] = counter.values();
                    (value >= threshold || errors != errors_before)
                        .then(|| ensure(value >= threshold, FI_EAVAIL))
                })?;
            // A signal handler does not end this wait.
            if ended.is_some() || left_ms == 0 {
                return ended.ok_or(Code(FI_ETIMEDOUT));
            }
        }
    })
}
