//! The other side of a test, as a real process.
//!
//! [`Child::spawn`] starts the test program again, for the current test alone. There [`role`] has an
//! answer, so a test begins with `if let Some((role, parent)) = role() { return play(role, parent) }`.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, ExitStatus, Stdio};
use std::{env, fmt, thread};

pub use rustix::process::Signal;
use rustix::process::{
    Pid, WaitId, WaitIdOptions, kill_process, set_parent_process_death_signal, waitid,
};

use super::patience::Deadline;

const ROLE_VARIABLE: &str = "CONFORMANCE_ROLE";

/// In a child, its role and the channel to its parent. The child dies with the thread that spawned it.
pub fn role() -> Option<(String, Channel)> {
    let role = env::var(ROLE_VARIABLE).ok()?;
    set_parent_process_death_signal(Some(Signal::KILL)).expect("ask to die with the parent");
    let socket = io::stdin().as_fd().try_clone_to_owned().expect("duplicate standard input");
    Some((role, Channel::new(socket.into())))
}

/// Lines of text between two parties, beside the transport that is tested.
#[derive(Debug)]
pub struct Channel {
    socket: UnixStream,
    unread: Vec<u8>,
}

impl Channel {
    fn new(socket: UnixStream) -> Self {
        socket.set_nonblocking(true).expect("make the side channel non-blocking");
        Self { socket, unread: Vec::new() }
    }

    /// Both ends of a new channel.
    pub fn pair() -> (Self, Self) {
        let (near, far) = UnixStream::pair().expect("make a side channel");
        (Self::new(near), Self::new(far))
    }

    /// Sends a short line.
    #[track_caller]
    pub fn tell(&mut self, line: impl fmt::Display) {
        self.socket.write_all(format!("{line}\n").as_bytes()).expect("the other party is there");
    }

    /// The next line, if it has come. It panics if the other end is gone.
    #[track_caller]
    pub fn try_hear(&mut self) -> Option<String> {
        loop {
            if let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                let line: Vec<u8> = self.unread.drain(..=end).collect();
                return Some(String::from_utf8_lossy(&line[..end]).into_owned());
            }
            let mut bytes = [0; 256];
            match self.socket.read(&mut bytes) {
                Ok(len @ 1..) => self.unread.extend(&bytes[..len]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return None,
                _ => panic!("the other party has ended"),
            }
        }
    }

    /// Waits for the next line, and calls `work` meanwhile, which says how much it did.
    #[track_caller]
    pub fn hear_while(&mut self, mut work: impl FnMut() -> usize) -> String {
        let mut deadline = Deadline::default();
        loop {
            match self.try_hear() {
                Some(line) => return line,
                None => deadline.turn(work()),
            }
        }
    }

    /// Waits for the next line.
    #[track_caller]
    pub fn hear(&mut self) -> String {
        self.hear_while(|| 0)
    }
}

/// A process that runs the current test in a role. Dropping it kills and reaps it.
#[derive(Debug)]
pub struct Child(std::process::Child);

impl Child {
    /// Starts the child. Call it on the test's own thread, whose name says which test this is.
    pub fn spawn(role: &str) -> (Self, Channel) {
        Self::spawn_under(&[], role)
    }

    /// Starts the child through a command such as `["unshare", "--net"]` or `["env", "A=b"]`.
    pub fn spawn_under(wrapper: &[&str], role: &str) -> (Self, Channel) {
        let program = env::current_exe().expect("find the test program");
        let mut words = wrapper.iter().map(Into::into).chain([program]);
        let mut command = Command::new(words.next().expect("the program is among the words"));
        let (near, far) = Channel::pair();
        command
            .args(words)
            .arg(thread::current().name().expect("a test's thread has its name"))
            .args(["--exact", "--include-ignored", "--nocapture"])
            .env(ROLE_VARIABLE, role)
            .stdin(OwnedFd::from(far.socket))
            .stdout(Stdio::null());
        (Self(command.spawn().expect("start the test program again")), near)
    }

    /// The process's number.
    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    /// Sends a signal, unless the process has ended and its number may be another's.
    pub fn signal(&mut self, signal: Signal) {
        if self.status().is_none() {
            kill_process(Pid::from_child(&self.0), signal).expect("signal the child");
        }
    }

    /// Stops the process, and returns once it stands still. [`Signal::CONT`] continues it.
    pub fn stop(&mut self) {
        self.signal(Signal::STOP);
        let change = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&self.0)), change).expect("wait for the child to stop");
    }

    /// Kills the process, and returns once it is gone.
    pub fn kill(&mut self) {
        // Either fails only if it is gone already.
        let _ = (self.0.kill(), self.0.wait());
    }

    /// How the process has ended, if it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().expect("ask after the child")
    }

    /// Waits for the process to end, and panics unless its part of the test passed.
    #[track_caller]
    pub fn join(mut self) {
        let mut deadline = Deadline::default();
        loop {
            match self.status() {
                Some(status) => return assert!(status.success(), "the child ended with {status}"),
                None => deadline.turn(0),
            }
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
    }
}
