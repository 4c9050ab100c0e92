//! Other processes: who they are, whether they live, and their memory.

#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{PidfdFlags, geteuid, getpid, pidfd_open};

use crate::{Credentials, Error, Result, above_stdio, last_errno};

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

/// Through `libc`, because the process number is zero for a peer in another PID namespace, which
/// `rustix` cannot represent.
pub(crate) fn peer_credentials(socket: BorrowedFd<'_>) -> Result<Credentials> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of::<libc::ucred>() as libc::socklen_t;
    // SAFETY: the kernel writes at most `len` bytes to `peer`.
    let status = unsafe {
        let (socket, peer) = (socket.as_raw_fd(), (&raw mut peer).cast());
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, peer, &raw mut len)
    };
    if status != 0 {
        return Err(Error::System { action: "identify a local peer", errno: last_errno() });
    }
    let pid = u32::try_from(peer.pid).ok().filter(|&pid| pid != 0);
    Ok(Credentials { pid, same_user: peer.uid == geteuid().as_raw() })
}

/// Fills `local` from `address` in process `pid`.
///
/// # Safety
///
/// `local` is writable.
pub unsafe fn read_process(pid: u32, address: u64, local: NonNull<[u8]>) -> Result<()> {
    copy(address, local, |local, remote| {
        // SAFETY: the caller's promise; the kernel checks the remote range.
        unsafe { libc::process_vm_readv(pid as libc::pid_t, local, 1, remote, 1, 0) }
    })
}

/// Copies `local` to `address` in process `pid`.
///
/// # Safety
///
/// `local` is readable, and that process, which may be this one, has offered the range.
pub unsafe fn write_process(pid: u32, address: u64, local: NonNull<[u8]>) -> Result<()> {
    copy(address, local, |local, remote| {
        // SAFETY: the caller's promise.
        unsafe { libc::process_vm_writev(pid as libc::pid_t, local, 1, remote, 1, 0) }
    })
}

/// Repeats `call` until all is copied: the kernel stops at 2 GiB, and before a bad page.
fn copy(
    address: u64,
    local: NonNull<[u8]>,
    call: impl Fn(&libc::iovec, &libc::iovec) -> isize,
) -> Result<()> {
    let failed = Error::during("copy between processes");
    let address = usize::try_from(address).map_err(|_| failed(Errno::FAULT))?;
    let mut done = 0;
    while done < local.len() {
        let rest = |start: *mut u8| libc::iovec {
            iov_base: start.wrapping_add(done).cast(),
            iov_len: local.len() - done,
        };
        match call(&rest(local.as_ptr().cast()), &rest(std::ptr::without_provenance_mut(address))) {
            ..0 => return Err(failed(last_errno())),
            0 => return Err(failed(Errno::FAULT)),
            copied => done += copied as usize,
        }
    }
    Ok(())
}
