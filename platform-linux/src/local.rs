//! Unix sockets that carry short messages, and descriptors with them.

use std::fs;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use arrayvec::ArrayVec;
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown, SocketAddrUnix, SocketFlags,
    SocketType,
};

use crate::{Error, Result, above_stdio};

/// The most descriptors that go with one message.
pub const MAX_DESCRIPTORS: usize = 3;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));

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

/// A listening socket. Dropping it removes its path, except in a forked child.
#[derive(Debug)]
pub struct LocalListener {
    socket: OwnedFd,
    _file: Option<SocketFile>,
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
        Ok(Self { socket, _file: file })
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
    creator: u32,
}

impl SocketFile {
    fn at(path: &Path) -> Option<Self> {
        let path = std::path::absolute(path).ok()?;
        Some(Self { inode: inode(&path)?, path, creator: std::process::id() })
    }
}

fn inode(path: &Path) -> Option<(u64, u64)> {
    fs::symlink_metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if self.creator == std::process::id() && inode(&self.path) == Some(self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// A connection that keeps the bounds of its messages.
#[derive(Debug)]
pub struct LocalSocket(OwnedFd);

/// Who made the other end of a [`LocalSocket`].
#[derive(Clone, Copy, Debug)]
pub struct Credentials {
    /// The process, unless it is outside this process's PID namespace.
    pub pid: Option<u32>,
    /// Whether it runs as this process's user.
    pub same_user: bool,
}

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

    /// Who is at the other end.
    pub fn credentials(&self) -> Result<Credentials> {
        crate::process::peer_credentials(self.0.as_fd())
    }

    /// Sends a message that is not empty, with copies of up to [`MAX_DESCRIPTORS`] descriptors.
    pub fn send(&self, message: &[u8], descriptors: &[BorrowedFd<'_>]) -> Result<()> {
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = SendAncillaryBuffer::new(&mut space);
        let fits =
            descriptors.is_empty() || control.push(SendAncillaryMessage::ScmRights(descriptors));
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
