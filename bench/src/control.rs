//! The channel on which the processes of a run agree what to do. Nothing measured passes through it.
//!
//! Each line is a word and its text. The leader sends `plan`, and gets the follower's `address`.
//! Once connected it sends `start`, a `round` for each measurement, and last an empty one, which
//! the follower answers with `done`. Any answer may be an `error`.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use spinwire_linux::wait_readable;

use crate::failure::{Failure, Result};

/// How long a live peer may leave us waiting.
pub const PATIENCE: Duration = Duration::from_secs(30);
const MAX_LINE_BYTES: usize = 4096;
const GONE: &str = "the peer process has ended";

pub struct Control {
    socket: File,
    unread: Vec<u8>,
    _process: Option<Process>,
}

/// Another instance of this program, which ends when this is dropped.
pub struct Process(Child);

impl Process {
    /// Its standard input is its end of a control channel.
    pub fn start(arguments: &[&str], channel: OwnedFd) -> Result<Self> {
        // Unlike the program's path, this still works after a rebuild has replaced the file.
        let mut command = Command::new("/proc/self/exe");
        std::os::unix::process::CommandExt::arg0(&mut command, "spinwire-perf");
        let child = command.args(arguments).stdin(channel).stdout(Stdio::null()).spawn();
        child.map(Self).map_err(Failure::cannot("start a second process"))
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.0.try_wait(), Ok(None))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Control {
    fn new(socket: impl Into<OwnedFd>, process: Option<Process>) -> Self {
        Self { socket: File::from(socket.into()), unread: Vec::new(), _process: process }
    }

    pub fn to_child(arguments: &[&str]) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        Ok(Self::new(ours, Some(Process::start(arguments, theirs.into())?)))
    }

    pub fn to_server(address: SocketAddr) -> Result<Self> {
        let socket = TcpStream::connect_timeout(&address, Duration::from_secs(10))
            .map_err(Failure::cannot(format!("reach a server at {address}")))?;
        socket.set_nodelay(true)?;
        Ok(Self::new(socket, None))
    }

    /// The channel that a [`Process`] was started with.
    pub fn inherited() -> Result<Self> {
        spinwire_linux::end_with_parent().map_err(Failure::system)?;
        Ok(Self::new(io::stdin().as_fd().try_clone_to_owned()?, None))
    }

    pub fn send(&mut self, word: &str, text: impl Display) -> Result {
        let line = format!("{word} {text}").replace('\n', " ") + "\n";
        self.socket.write_all(line.as_bytes()).map_err(|_| Failure::new(GONE))
    }

    /// Reads what comes within `timeout`, and fails if the peer has failed or gone.
    pub fn listen(&mut self, timeout: Duration) -> Result {
        let is_error = |unread: &[u8]| unread.starts_with(b"error ") && unread.ends_with(b"\n");
        if !is_error(&self.unread) && wait_readable(self.socket.as_fd(), Some(timeout)) {
            let mut bytes = [0; MAX_LINE_BYTES];
            match self.socket.read(&mut bytes) {
                Ok(0) | Err(_) => return Err(Failure::new(GONE)),
                Ok(len) => self.unread.extend(&bytes[..len]),
            }
        }
        if is_error(&self.unread) {
            let text = String::from_utf8_lossy(&self.unread["error ".len()..]);
            Err(Failure::new(format_args!("the peer: {}", text.replace(char::is_control, ""))))
        } else if self.unread.len() > MAX_LINE_BYTES {
            Err(Failure::new("the peer is not spinwire-perf"))
        } else {
            Ok(())
        }
    }

    /// The text of the next line, which must start with `word`. Meanwhile it calls `work`, which
    /// says whether it found something to do.
    pub fn expect(&mut self, word: &str, mut work: impl FnMut() -> bool) -> Result<String> {
        let start = Instant::now();
        loop {
            if let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                let line: Vec<u8> = self.unread.drain(..=end).collect();
                let text = String::from_utf8_lossy(&line);
                let text = text.strip_prefix(word).map(|text| text.trim().to_owned());
                return text.ok_or_else(|| Failure::new("the peer is not this spinwire-perf"));
            }
            check_patience(start)?;
            self.listen(Duration::from_millis(u64::from(!work())))?;
        }
    }
}

pub fn check_patience(waiting_since: Instant) -> Result {
    if waiting_since.elapsed() > PATIENCE {
        return Err(Failure::new(format_args!("the peer has not answered for {PATIENCE:?}")));
    }
    Ok(())
}
