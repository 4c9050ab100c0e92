//! Unix sockets that carry short messages, and descriptors with them.

use std::ffi::CString;
use std::fs;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use arrayvec::ArrayVec;
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown, SocketAddrUnix, SocketFlags,
    SocketType, UCred, sockopt,
};
use rustix::process::{getegid, geteuid, getpid, getuid};

use crate::{Credentials, Error, Result, above_stdio, fork_count, watch_forks};

/// The most descriptors that go with one message.
pub const MAX_DESCRIPTORS: usize = 4;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS), ScmCredentials(1));

/// Where a [`LocalListener`] is.
#[derive(Clone, Copy, Debug)]
pub enum LocalAddress<'a> {
    /// A name in the network namespace, which vanishes with its socket.
    Abstract(&'a str),
    /// A name in the file system.
    Path(&'a Path),
}

impl LocalAddress<'_> {
    fn encode(self) -> rustix::io::Result<SocketAddrUnix> {
        match self {
            Self::Abstract(name) => SocketAddrUnix::new_abstract_name(name.as_bytes()),
            Self::Path(path) => SocketAddrUnix::new(path),
        }
    }
}

fn new_socket() -> Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)
        .and_then(above_stdio)
        .map_err(Error::during("create a local socket"))
}

/// A listening socket, to which any user can connect. Dropping it removes its path, unless a forked
/// process still has the socket.
#[derive(Debug)]
pub struct LocalListener {
    /// Closed before the file is looked at.
    socket: OwnedFd,
    file: Option<SocketFile>,
}

impl LocalListener {
    /// Listens at `address`. A path that a dead process left behind is taken over.
    pub fn bind(address: LocalAddress<'_>) -> Result<Self> {
        let socket = new_socket()?;
        let bind = || net::bind(&socket, &address.encode()?);
        match (bind(), address) {
            (Err(Errno::ADDRINUSE), LocalAddress::Path(path)) if is_abandoned(path) => {
                let _ = fs::remove_file(path);
                bind()
            }
            (result, _) => result,
        }
        .map_err(Error::during("bind the listener"))?;
        let file = match address {
            LocalAddress::Path(path) => SocketFile::at(path),
            LocalAddress::Abstract(_) => None,
        };
        // The kernel lowers the backlog to its own limit.
        net::listen(&socket, i32::MAX).map_err(Error::during("listen"))?;
        Ok(Self { socket, file })
    }

    /// Refuses connections from now on, in every process that has the socket.
    pub fn stop(&self) {
        let _ = net::shutdown(&self.socket, Shutdown::Both);
        if let Some(file) = &self.file {
            file.remove();
        }
    }

    /// The next connection, if one waits.
    pub fn accept(&self) -> Result<Option<LocalSocket>> {
        match net::accept_with(&self.socket, FLAGS).and_then(above_stdio) {
            Ok(socket) => Ok(Some(LocalSocket(socket))),
            Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => Ok(None),
            Err(errno) => Err(Error::System { action: "accept a connection", errno }),
        }
    }
}

impl AsFd for LocalListener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Whether `path` is a socket at which nobody listens. Any other file is left alone.
fn is_abandoned(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket())
        && LocalSocket::connect(LocalAddress::Path(path))
            .is_err_and(|error| error.errno() == Errno::CONNREFUSED)
}

#[derive(Debug)]
struct SocketFile {
    path: PathBuf,
    inode: (u64, u64),
    /// The [`fork_count`] when it was made.
    forks: u32,
}

impl SocketFile {
    /// Opens the file to all users, as an abstract name is: each connection's user is checked.
    fn at(path: &Path) -> Option<Self> {
        let path = std::path::absolute(path).ok()?;
        open_to_all(&path);
        watch_forks();
        Some(Self { inode: inode(&path)?, path, forks: fork_count() })
    }

    fn remove(&self) {
        if inode(&self.path) == Some(self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Through `libc`, which can refuse to follow a link that has taken the socket's place.
#[allow(unsafe_code)]
fn open_to_all(path: &Path) {
    if let Ok(path) = CString::new(path.as_os_str().as_bytes()) {
        // SAFETY: the path is a C string.
        unsafe { libc::fchmodat(libc::AT_FDCWD, path.as_ptr(), 0o777, libc::AT_SYMLINK_NOFOLLOW) };
    }
}

fn inode(path: &Path) -> Option<(u64, u64)> {
    fs::symlink_metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if self.forks == fork_count() || is_abandoned(&self.path) {
            self.remove();
        }
    }
}

/// A connection that keeps the bounds of its messages.
#[derive(Debug)]
pub struct LocalSocket(OwnedFd);

/// What [`LocalSocket::receive`] found.
#[derive(Debug)]
pub enum Received {
    /// A message, cut to the buffer's length.
    Message {
        /// How many bytes of the buffer it filled.
        len: usize,
        /// What came with it; `None` if this process had no room for more descriptors.
        descriptors: Option<ArrayVec<OwnedFd, MAX_DESCRIPTORS>>,
    },
    /// Nothing yet.
    Nothing,
    /// The peer will send no more.
    End,
}

impl LocalSocket {
    /// Connects at once, or fails: with `EAGAIN` if the listener's backlog is full.
    pub fn connect(address: LocalAddress<'_>) -> Result<Self> {
        let socket = new_socket()?;
        let connected = address.encode().and_then(|address| net::connect(&socket, &address));
        connected.map(|()| Self(socket)).map_err(Error::during("connect to a local socket"))
    }

    /// Who connected or listened at the other end, as it was at that time.
    pub fn credentials(&self) -> Result<Credentials> {
        Credentials::of_peer(self.0.as_fd())
    }

    /// Has the kernel note who sends each message, until [`take_sender`](Self::take_sender).
    pub fn expect_sender(&self) -> Result<()> {
        sockopt::set_socket_passcred(&self.0, true).map_err(Error::during("identify a local peer"))
    }

    /// Who sent the message that is next. A listener may have forked or changed its user since
    /// the time of its [`credentials`](Self::credentials). Call it once, when the socket is readable.
    pub fn take_sender(&self) -> Result<Credentials> {
        let sender = Credentials::of_next_message(self.0.as_fd());
        // `receive` cannot take credentials.
        sockopt::set_socket_passcred(&self.0, false)
            .map_err(Error::during("identify a local peer"))?;
        sender.map_or_else(|| self.credentials(), Ok)
    }

    /// Sends a message that is not empty, with copies of up to [`MAX_DESCRIPTORS`] descriptors.
    pub fn send(&self, message: &[u8], descriptors: &[BorrowedFd<'_>]) -> Result<()> {
        self.send_as(None, message, descriptors)
    }

    /// Like [`send`](Self::send), for a peer that will [take the sender](Self::take_sender).
    pub fn send_identified(&self, message: &[u8], descriptors: &[BorrowedFd<'_>]) -> Result<()> {
        // By itself, the kernel would name the real user, not the effective one.
        let own = UCred { pid: getpid(), uid: geteuid(), gid: getegid() };
        self.send_as((own.uid != getuid()).then_some(own), message, descriptors)
    }

    fn send_as(
        &self,
        sender: Option<UCred>,
        message: &[u8],
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<()> {
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = SendAncillaryBuffer::new(&mut space);
        let fits = descriptors.len() <= MAX_DESCRIPTORS
            && sender.is_none_or(|it| control.push(SendAncillaryMessage::ScmCredentials(it)))
            && (descriptors.is_empty()
                || control.push(SendAncillaryMessage::ScmRights(descriptors)));
        let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
        let sent = match fits {
            true => net::sendmsg(&self.0, &[IoSlice::new(message)], &mut control, flags),
            false => Err(Errno::INVAL),
        };
        sent.map(drop).map_err(Error::during("send on a local socket"))
    }

    /// Takes the next message.
    pub fn receive(&self, buffer: &mut [u8]) -> Received {
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
        let mut receive =
            || net::recvmsg(&self.0, &mut [IoSliceMut::new(buffer)], &mut control, flags);
        // A peer that closes with unread input causes one reset, ahead of its last messages.
        let received = match receive() {
            Err(Errno::CONNRESET) => receive(),
            other => other,
        };
        match received {
            Ok(message) if message.bytes > 0 => {
                let rights = control.drain().filter_map(|item| match item {
                    RecvAncillaryMessage::ScmRights(descriptors) => Some(descriptors),
                    _ => None,
                });
                let moved = rights.flatten().take(MAX_DESCRIPTORS).map(above_stdio);
                let whole = !message.flags.contains(ReturnFlags::CTRUNC);
                let descriptors = moved.collect::<rustix::io::Result<_>>().ok().filter(|_| whole);
                Received::Message { len: message.bytes, descriptors }
            }
            Err(Errno::AGAIN | Errno::INTR | Errno::NOMEM) => Received::Nothing,
            _ => Received::End,
        }
    }

    /// Tells the peer that no more will be sent, even if a forked child holds the socket too.
    pub fn finish(&self) {
        let _ = net::shutdown(&self.0, Shutdown::Write);
    }
}

impl AsFd for LocalSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_abandoned_socket_is_taken_over() {
        let path = std::env::temp_dir().join(format!("spinwire-takeover-{}", std::process::id()));
        let bind = || LocalListener::bind(LocalAddress::Path(&path));
        fs::write(&path, "precious").unwrap();
        assert_eq!(bind().unwrap_err().errno(), Errno::ADDRINUSE);
        fs::remove_file(&path).unwrap();

        drop(std::os::unix::net::UnixListener::bind(&path).unwrap());
        let listener = bind().unwrap();
        assert_eq!(bind().unwrap_err().errno(), Errno::ADDRINUSE);
        drop(listener);
        assert!(!path.exists());
    }
}
