//! What all the owners share: release, and the libraries' ways of reporting failure.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;

use crate::{Errno, Error, Result, last_errno};

type Destroy<T> = unsafe extern "C" fn(*mut T) -> c_int;

/// An object of one of the libraries. An owner declares it before the object's parents, so that it
/// is dropped first.
pub(super) struct Handle<T> {
    object: NonNull<T>,
    destroy: Destroy<T>,
    creator: u32,
}

// SAFETY: both libraries are thread-safe, and tie no object to the thread that made it.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// Runs a constructor, which gives an object or null. Some providers fail without setting
    /// `errno`, which then reads as "invalid argument".
    ///
    /// # Safety
    ///
    /// `destroy` is the object's destructor, and nothing else calls it.
    pub(super) unsafe fn new(
        create: impl FnOnce() -> *mut T,
        destroy: Destroy<T>,
        action: &'static str,
    ) -> Result<Self> {
        // SAFETY: this is the thread's own `errno`.
        unsafe { libc::__errno_location().write(0) };
        let object = NonNull::new(create()).ok_or_else(|| Error::during(action)(last_errno()))?;
        Ok(Self { object, destroy, creator: std::process::id() })
    }

    pub(super) fn raw(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        // A forked child shares the descriptors, so it would destroy its parent's object.
        if self.creator == std::process::id() {
            // SAFETY: the promise given to `new`. Whatever was made from the object held it alive.
            unsafe { (self.destroy)(self.raw()) };
        }
    }
}

/// Reads a status, which is zero, an `errno` value, or negative with `errno` set.
#[inline]
pub(super) fn check(status: c_int, action: &'static str) -> Result<()> {
    match status {
        0 => Ok(()),
        1..4096 => Err(Error::System { action, errno: Errno::from_raw_os_error(status) }),
        _ => Err(Error::System { action, errno: last_errno() }),
    }
}

/// Refuses a call that would crash the library, which does not check what it is given.
pub(super) fn require(holds: bool, action: &'static str) -> Result<()> {
    check(if holds { 0 } else { libc::EINVAL }, action)
}

/// The libraries' descriptors block unless they are told not to.
pub(super) fn never_block(descriptor: BorrowedFd<'_>) -> Result<()> {
    rustix::io::ioctl_fionbio(descriptor, true).map_err(Error::during("set up an RDMA descriptor"))
}
