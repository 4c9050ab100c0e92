//! Waiting for a completion queue or a counter. A thread sleeps without the domain's lock.

use std::ffi::c_void;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use super::member::DomainReference;
use super::object::required;
use crate::abi::*;
use crate::domain::{Armed, Domain};
use crate::error::{Code, Result, ensure};
use crate::resources::{WaitObject, Waitable, Wakeup};

/// A worker without a descriptor is polled until it has been idle for this long, and then this often.
const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// Makes progress until `check` has an answer. `None` means that the time is up, or that a signal
/// handler has run.
///
/// # Safety
///
/// The caller is a data call.
pub unsafe fn block<T>(
    domain: &DomainReference,
    waitable: Waitable,
    wait_object: &WaitObject,
    timeout_ms: i32,
    mut check: impl FnMut(&mut Domain) -> Option<Result<T>>,
) -> Result<Option<T>> {
    ensure(wait_object.kind() != FI_WAIT_NONE, FI_EINVAL)?;
    let (start, timeout) =
        (Instant::now(), u64::try_from(timeout_ms).ok().map(Duration::from_millis));
    let (mut own_wakeup, mut last_work, mut is_interrupted) = (None::<Wakeup>, start, false);
    loop {
        // SAFETY: the caller's promise.
        let mut domain = unsafe { domain.for_data() };
        if let Some(wakeup) = &own_wakeup {
            domain.end_sleep(wakeup);
            wakeup.reset();
        }
        let work = domain.progress(waitable);
        let (answer, now) = (check(&mut domain), Instant::now());
        let left = timeout.map(|timeout| timeout.saturating_sub(now - start));
        if answer.is_some() || is_interrupted || left == Some(Duration::ZERO) {
            return answer.transpose();
        } else if work != 0 {
            last_work = now;
            continue;
        } else if wait_object.descriptor().is_none() {
            drop(domain);
            std::thread::yield_now();
            continue;
        }
        let wakeup = own_wakeup.take().map_or_else(Wakeup::new, Ok)?;
        let armed = domain.prepare_sleep(waitable, &wakeup);
        drop(domain);
        match armed {
            Armed::All => is_interrupted = wait_object.sleep(&wakeup, left),
            Armed::Some if now - last_work >= POLL_INTERVAL => {
                is_interrupted = wait_object.sleep(&wakeup, Some(POLL_INTERVAL));
            }
            Armed::Some | Armed::Busy => std::thread::yield_now(),
        }
        own_wakeup = Some(wakeup);
    }
}

/// Succeeds if the program may now sleep on the descriptor.
///
/// # Safety
///
/// The caller is a data call.
pub unsafe fn try_wait(
    domain: &DomainReference,
    waitable: Waitable,
    wait_object: &WaitObject,
    has_news: impl FnOnce(&mut Domain) -> bool,
) -> Result {
    let wakeup = required(wait_object.wakeup())?;
    // SAFETY: the caller's promise.
    let mut domain = unsafe { domain.for_data() };
    domain.end_sleep(wakeup);
    domain.progress(waitable);
    ensure(
        !has_news(&mut domain) && domain.prepare_sleep(waitable, wakeup) == Armed::All,
        FI_EAGAIN,
    )
}

/// The commands that ask for a wait object.
///
/// # Safety
///
/// `argument` is null or what `command` takes.
pub unsafe fn control(wait_object: &WaitObject, command: i32, argument: *mut c_void) -> Result {
    let answer = match (command, wait_object.descriptor()) {
        (FI_GETWAIT, descriptor) => descriptor.ok_or(Code(FI_ENODATA))?.as_raw_fd(),
        (FI_GETWAITOBJ, Some(_)) => FI_WAIT_FD as i32,
        (FI_GETWAITOBJ, None) => wait_object.kind() as i32,
        _ => return Err(Code(FI_ENOSYS)),
    };
    // SAFETY: both commands take room for an integer.
    *required(unsafe { argument.cast::<i32>().as_mut() })? = answer;
    Ok(())
}
