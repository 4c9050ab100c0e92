//! Who is at the other end of a local socket.
//!
//! Through `libc`, because the process number is zero for a peer in another PID namespace, which
//! `rustix` cannot represent.

#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::process::geteuid;

use crate::{Error, Result, last_errno};

/// A process, as the kernel vouches for it.
#[derive(Clone, Copy, Debug)]
pub struct Credentials {
    /// Its number, unless it is outside this process's PID namespace.
    pub pid: Option<u32>,
    /// Its user's number.
    pub uid: u32,
    /// Whether it runs as this process's user.
    pub same_user: bool,
    /// Whether it runs as root, and so can become any user.
    pub is_root: bool,
}

impl Credentials {
    fn new(process: libc::ucred) -> Self {
        let pid = u32::try_from(process.pid).ok().filter(|&pid| pid != 0);
        Self {
            pid,
            uid: process.uid,
            same_user: process.uid == geteuid().as_raw(),
            is_root: process.uid == 0,
        }
    }

    /// Of the process that connected or listened, at the time when it did.
    pub(crate) fn of_peer(socket: BorrowedFd<'_>) -> Result<Self> {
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
        Ok(Self::new(peer))
    }

    /// Of the sender of the next message, which stays in the socket. It needs `SO_PASSCRED`.
    pub(crate) fn of_next_message(socket: BorrowedFd<'_>) -> Option<Self> {
        /// Credentials come first, and leave no room for descriptors.
        #[repr(C)]
        struct Control(libc::cmsghdr, libc::ucred);

        let mut byte = 0u8;
        let mut data = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
        // SAFETY: zeros are valid for both structs, and the kernel stays within the lengths given.
        let (len, Control(header, sender)) = unsafe {
            let (mut message, mut control): (libc::msghdr, Control) = std::mem::zeroed();
            (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
            message.msg_control = (&raw mut control).cast();
            message.msg_controllen = size_of::<Control>() as _;
            let flags = libc::MSG_PEEK | libc::MSG_DONTWAIT;
            (libc::recvmsg(socket.as_raw_fd(), &raw mut message, flags), control)
        };
        (len > 0 && header.cmsg_type == libc::SCM_CREDENTIALS).then(|| Self::new(sender))
    }
}
