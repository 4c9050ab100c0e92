//! TCP sockets. No call blocks, and none raises `SIGPIPE`.

#![allow(unsafe_code)]

use std::mem;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::time::Duration;

use rustix::io::{self, Errno};
use rustix::net::{self, RecvFlags, SendFlags, Shutdown, SocketType, sockopt};

use crate::{Error, Result, above_stdio, last_errno};

/// Caps the gap between retransmissions and between window probes, from Linux 6.15 on.
const TCP_RTO_MAX_MS: libc::c_int = 44;

/// A socket that accepts connections.
#[derive(Debug)]
pub struct TcpListener(OwnedFd);

impl TcpListener {
    /// Listens, even if connections of an earlier process linger. Returns the real address too.
    pub fn bind(address: SocketAddr) -> Result<(Self, SocketAddr)> {
        const ACTION: &str = "listen on the TCP port";
        let socket = super::open(address, SocketType::STREAM)?;
        sockopt::set_socket_reuseaddr(&socket, true).map_err(Error::during(ACTION))?;
        let bound = super::bind(&socket, address, ACTION)?;
        // The kernel cuts the backlog down to what the administrator allows.
        net::listen(&socket, i32::MAX).map_err(Error::during(ACTION))?;
        Ok((Self(socket), bound))
    }

    /// The next connection.
    pub fn accept(&self) -> io::Result<TcpStream> {
        net::accept_with(&self.0, super::FLAGS).and_then(above_stdio).map(TcpStream)
    }

    /// The address that it is bound to.
    pub fn local_address(&self) -> Option<SocketAddr> {
        net::getsockname(&self.0).ok()?.try_into().ok()
    }

    /// Frees the port, even if a forked child holds a copy of the descriptor.
    pub fn shut_down(&self) {
        let _ = net::shutdown(&self.0, Shutdown::Both);
    }
}

impl AsFd for TcpListener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// One end of a connection.
#[derive(Debug)]
pub struct TcpStream(OwnedFd);

/// What the kernel knows of a connection's peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TcpHealth {
    /// Whether some data is unsent or unacknowledged.
    pub has_backlog: bool,
    /// Whether the last data or probe that left has had no answer.
    pub is_unanswered: bool,
    /// If data keeps timing out although the peer has room: the bytes acknowledged so far.
    pub retransmitting_after: Option<u64>,
    /// The time since the last acknowledgement.
    pub silence: Duration,
}

impl TcpStream {
    /// Starts to connect. The socket becomes writable when the outcome is known.
    pub fn connect(address: SocketAddr) -> Result<Self> {
        Self::connect_from(None, address)
    }

    /// Like `connect`, from `source` instead of the address that the routing table picks.
    pub fn connect_from(source: Option<IpAddr>, address: SocketAddr) -> Result<Self> {
        let socket = super::open(address, SocketType::STREAM)?;
        let connect = || {
            // Its own port, which the kernel picks, must not keep a server from starting.
            sockopt::set_socket_reuseaddr(&socket, true)?;
            if let Some(source) = source {
                net::bind(&socket, &SocketAddr::new(source, 0))?;
            }
            match net::connect(&socket, &address) {
                Ok(()) | Err(Errno::INPROGRESS) => {}
                Err(errno) => return Err(errno),
            }
            // Calling a closed port of its own host, a socket may be given that port, and answer.
            let own = SocketAddr::try_from(net::getsockname(&socket)?)?;
            let is_target = |ip: IpAddr| ip.is_unspecified() || ip == own.ip().to_canonical();
            if own.port() == address.port() && is_target(address.ip().to_canonical()) {
                net::connect_unspec(&socket)?;
                return Err(Errno::CONNREFUSED);
            }
            Ok(())
        };
        connect().map(|()| Self(socket)).map_err(Error::during("connect"))
    }

    /// Whether `connect` has succeeded, or why not.
    pub fn check_connected(&self) -> Result<()> {
        let check = || {
            sockopt::socket_error(&self.0)??;
            net::getpeername(&self.0)?.map(drop).ok_or(Errno::NOTCONN)
        };
        check().map_err(Error::during("connect"))
    }

    /// This end's address.
    pub fn local_address(&self) -> Option<SocketAddr> {
        net::getsockname(&self.0).ok()?.try_into().ok()
    }

    /// The other end's address, while there is a connection.
    pub fn peer_address(&self) -> Option<SocketAddr> {
        net::getpeername(&self.0).ok()??.try_into().ok()
    }

    /// Sends small writes at once, and has the kernel give up an idle connection whose peer has not
    /// answered for `timeout`. The kernel counts that in seconds, and needs at least two.
    pub fn configure(&self, timeout: Duration) -> Result<()> {
        let seconds = timeout.as_secs().clamp(2, 30_000);
        let (idle, interval) = ((seconds / 3).max(1), seconds.div_ceil(100));
        // One probe fewer than would fit, because the kernel's timers run late.
        let probes = ((seconds - idle) / interval - 1).max(1);
        let configure = || {
            sockopt::set_tcp_nodelay(&self.0, true)?;
            sockopt::set_tcp_keepidle(&self.0, Duration::from_secs(idle))?;
            sockopt::set_tcp_keepintvl(&self.0, Duration::from_secs(interval))?;
            sockopt::set_tcp_keepcnt(&self.0, probes as u32)?;
            sockopt::set_socket_keepalive(&self.0, true)
        };
        // The kernel gives up after 15 such gaps, which must outlast the timeout. An older kernel
        // refuses, and then probes a full window ever more rarely.
        let gap_ms = (seconds * 250).clamp(1000, 120_000) as libc::c_int;
        let _ = super::set_option(self.as_fd(), libc::IPPROTO_TCP, TCP_RTO_MAX_MS, gap_ms);
        configure().map_err(Error::during("configure a TCP socket"))
    }

    /// Writes some of `bytes`.
    pub fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        net::send(&self.0, bytes, SendFlags::NOSIGNAL)
    }

    /// Reads what is there. Zero means that the peer has closed.
    pub fn receive(&self, bytes: &mut [u8]) -> io::Result<usize> {
        net::recv(&self.0, bytes, RecvFlags::empty()).map(|(len, _)| len)
    }

    /// Writes some of `parts`, in order.
    ///
    /// # Safety
    ///
    /// Each part is readable.
    pub unsafe fn send_parts<const N: usize>(
        &self,
        parts: [NonNull<[u8]>; N],
    ) -> io::Result<usize> {
        // SAFETY: the caller's promise.
        with_parts(parts, |message| unsafe {
            libc::sendmsg(self.0.as_raw_fd(), message, libc::MSG_NOSIGNAL)
        })
    }

    /// Reads into `parts`, in order.
    ///
    /// # Safety
    ///
    /// Each part is writable.
    pub unsafe fn receive_parts<const N: usize>(
        &self,
        parts: [NonNull<[u8]>; N],
    ) -> io::Result<usize> {
        // SAFETY: the caller's promise.
        with_parts(parts, |message| unsafe { libc::recvmsg(self.0.as_raw_fd(), message, 0) })
    }

    /// Asks the kernel how the peer answers.
    pub fn health(&self) -> io::Result<TcpHealth> {
        let (socket, mut len) =
            (self.0.as_raw_fd(), size_of::<libc::tcp_info>() as libc::socklen_t);
        let mut queued: libc::c_int = 0;
        // SAFETY: the structure is plain numbers, and each call gets the room that it writes.
        let info = unsafe {
            let mut info: libc::tcp_info = mem::zeroed();
            let place = (&raw mut info).cast();
            if libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, place, &mut len) != 0
                || libc::ioctl(socket, libc::TIOCOUTQ, &mut queued) != 0
            {
                return Err(last_errno());
            }
            info
        };
        let sent_last = info.tcpi_last_data_sent < info.tcpi_last_ack_recv;
        Ok(TcpHealth {
            has_backlog: queued > 0,
            is_unanswered: info.tcpi_probes > 0 || (info.tcpi_unacked > 0 && sent_last),
            retransmitting_after: (info.tcpi_retransmits > 0 && info.tcpi_snd_wnd > 0)
                .then_some(info.tcpi_bytes_acked),
            silence: Duration::from_millis(info.tcpi_last_ack_recv.into()),
        })
    }

    /// Ends the connection with a reset, and discards all that the kernel has yet to deliver.
    pub fn reset(&self) {
        let _ = net::connect_unspec(&self.0);
    }

    /// Ends the connection after what was written, even if a forked child holds a copy of the descriptor.
    pub fn shut_down(&self) {
        let _ = net::shutdown(&self.0, Shutdown::Both);
    }
}

impl AsFd for TcpStream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn with_parts<const N: usize>(
    parts: [NonNull<[u8]>; N],
    call: impl FnOnce(&mut libc::msghdr) -> isize,
) -> io::Result<usize> {
    let mut vectors =
        parts.map(|part| libc::iovec { iov_base: part.as_ptr().cast(), iov_len: part.len() });
    // SAFETY: all zeros are an empty message.
    let mut message: libc::msghdr = unsafe { mem::zeroed() };
    (message.msg_iov, message.msg_iovlen) = (vectors.as_mut_ptr(), N as _);
    usize::try_from(call(&mut message)).map_err(|_| last_errno())
}
