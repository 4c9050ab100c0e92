//! Other processes: who they are, whether they live, and their memory.

#![allow(unsafe_code)]

use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::{Pid, PidfdFlags, getpid, pidfd_open, test_kill_process};

use crate::{Error, Result, above_stdio, fork_depth, last_errno, random_bytes, watch_forks};

/// A descriptor that becomes readable when this process ends, if the kernel gives one.
pub fn own_pidfd() -> Option<OwnedFd> {
    pidfd_open(getpid(), PidfdFlags::empty()).and_then(above_stdio).ok()
}

/// Whether a socket's peer has hung up, or the process behind `pidfd` has ended. `None` if the
/// kernel would not say.
pub fn has_ended(socket: BorrowedFd<'_>, pidfd: Option<BorrowedFd<'_>>) -> Option<bool> {
    let mut watched = [
        PollFd::from_borrowed_fd(socket, PollFlags::RDHUP),
        PollFd::from_borrowed_fd(pidfd.unwrap_or(socket), PollFlags::IN),
    ];
    let watched = &mut watched[..1 + usize::from(pidfd.is_some())];
    retry_on_intr(|| poll(watched, Some(&Timespec::default()))).ok().map(|ready| ready > 0)
}

/// Whether the process with this number is known to have ended, reaped or not.
pub fn process_has_ended(pid: u32) -> bool {
    let Some(pid) = i32::try_from(pid).ok().and_then(Pid::from_raw) else { return false };
    match pidfd_open(pid, PidfdFlags::empty()) {
        Ok(pidfd) => crate::wait_readable(pidfd, Some(std::time::Duration::ZERO)),
        Err(_) => test_kill_process(pid) == Err(Errno::SRCH),
    }
}

/// The address of a page that only this process has, for a peer's [`RemoteMemory`].
///
/// The page lies at a random place, is not inherited by a fork, and holds nothing.
pub fn guard_address() -> Option<u64> {
    /// The address, with the low bits of the fork depth at which it was mapped.
    static GUARD: AtomicU64 = AtomicU64::new(0);
    const DEPTH_BITS: u64 = 0xfff;
    watch_forks();
    let (known, depth) = (GUARD.load(Relaxed), u64::from(fork_depth()) & DEPTH_BITS);
    if known != 0 && known & DEPTH_BITS == depth {
        return Some(known & !DEPTH_BITS);
    }
    // One of 2^29 places from 32 TiB on, where programs seldom map anything.
    let place = 1 << 45 | u64::from_ne_bytes(random_bytes().ok()?) >> 19 & !0xffff;
    let (rights, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE);
    // SAFETY: the place is only a hint, so nothing is replaced, and the advice is for the new page.
    let page = unsafe {
        let hint = ptr::without_provenance_mut(place as usize);
        let page = mm::mmap_anonymous(hint, 1, rights, flags | MapFlags::POPULATE).ok()?;
        let _ = mm::madvise(page, 1, Advice::LinuxDontFork);
        page.addr() as u64
    };
    GUARD.store(page | depth, Relaxed);
    Some(page)
}

/// The memory of another process.
///
/// The kernel names a process by its number, which passes to another once it has died. So each
/// copy starts with a byte of the process's guard page. A call finds its process once and stops at
/// the first fault, and so it copies nothing to or from a process that lacks the page.
#[derive(Clone, Copy, Debug)]
pub struct RemoteMemory {
    /// The process's number.
    pub pid: u32,
    /// What [`guard_address`] gave in that process.
    pub guard: u64,
}

impl RemoteMemory {
    /// Fills `local` from `address`.
    ///
    /// # Safety
    ///
    /// `local` is writable.
    pub unsafe fn read(self, address: u64, local: NonNull<[u8]>) -> Result<()> {
        self.copy(address, local, |pid, local, remote| {
            // SAFETY: the caller's promise; the kernel checks the remote ranges.
            unsafe { libc::process_vm_readv(pid, local.as_ptr(), 2, remote.as_ptr(), 2, 0) }
        })
    }

    /// Copies `local` to `address`.
    ///
    /// # Safety
    ///
    /// `local` is readable, and that process, which may be this one, has offered the range and
    /// the guard.
    pub unsafe fn write(self, address: u64, local: NonNull<[u8]>) -> Result<()> {
        self.copy(address, local, |pid, local, remote| {
            // SAFETY: the caller's promise.
            unsafe { libc::process_vm_writev(pid, local.as_ptr(), 2, remote.as_ptr(), 2, 0) }
        })
    }

    /// Repeats `call` until all is copied: the kernel stops at 2 GiB, and before a bad page.
    fn copy(
        self,
        address: u64,
        local: NonNull<[u8]>,
        call: impl Fn(libc::pid_t, &[libc::iovec; 2], &[libc::iovec; 2]) -> isize,
    ) -> Result<()> {
        let failed = Error::during("copy between processes");
        let remote = |address| match usize::try_from(address) {
            Ok(address) => Ok(ptr::without_provenance_mut::<u8>(address)),
            Err(_) => Err(failed(Errno::FAULT)),
        };
        let (start, guard, mut byte, mut done) = (remote(address)?, remote(self.guard)?, 0u8, 0);
        while done < local.len() {
            let ranges = |first: *mut u8, start: *mut u8| {
                let (iov_base, iov_len) = (start.wrapping_add(done).cast(), local.len() - done);
                [
                    libc::iovec { iov_base: first.cast(), iov_len: 1 },
                    libc::iovec { iov_base, iov_len },
                ]
            };
            let own = ranges(&raw mut byte, local.as_ptr().cast());
            match call(self.pid as libc::pid_t, &own, &ranges(guard, start)) {
                ..0 => return Err(failed(last_errno())),
                0 | 1 => return Err(failed(Errno::FAULT)),
                copied => done += copied as usize - 1,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A fork has the same layout as its parent, and so is the worst heir to a number.
    #[test]
    fn copy_leaves_a_process_without_the_guard_alone() {
        let (guard, word) = (guard_address().unwrap(), crate::Mapping::inherited(1).unwrap());
        let write = |pid| {
            // SAFETY: the source is a constant, and the destination is this test's mapping.
            unsafe {
                let address = word.start().as_ptr().expose_provenance() as u64;
                let written = RemoteMemory { pid, guard }.write(address, NonNull::from(&[7][..]));
                (written.is_ok(), word.start().read_volatile())
            }
        };
        // SAFETY: the child only waits for its signal.
        let (to_child, child) = unsafe {
            let child = libc::fork();
            assert!(child >= 0);
            if child == 0 {
                libc::alarm(60);
                libc::pause();
                libc::_exit(0);
            }
            let to_child = write(child as u32);
            libc::kill(child, libc::SIGKILL);
            libc::waitpid(child, ptr::null_mut(), 0);
            (to_child, child as u32)
        };
        assert_eq!(to_child, (false, 0));
        assert!(process_has_ended(child) && !process_has_ended(std::process::id()));
        // A sandbox may forbid every copy.
        assert!(matches!(write(std::process::id()), (true, 7) | (false, 0)));
    }
}
