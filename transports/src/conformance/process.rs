//! The other side of a test, as a real process.
//!
//! [`Child::rerun`] starts the test program again, for the current test alone. There [`role`] has an
//! answer, so a test begins with `if let Some((role, parent)) = role() { return play(role, parent) }`.

use std::convert::Infallible;
use std::fmt::{self, Debug, Display};
use std::ops::Deref;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::str::FromStr;
use std::time::Duration;
use std::{env, fs, io, thread};

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use spinwire_linux::wait_readable;

use super::deadline::eventually;

const ROLE_VARIABLE: &str = "CONFORMANCE_ROLE";

/// In a child of [`Child::rerun`], its role and the channel to its parent.
pub fn role() -> Option<(String, Channel)> {
    env::var(ROLE_VARIABLE).ok().map(|role| (role, Channel::to_parent()))
}

/// Short lines of text between two parties, beside the transport that is tested.
#[derive(Debug)]
pub struct Channel(OwnedFd);

impl Channel {
    /// Both ends of a new channel.
    pub fn pair() -> (Self, Self) {
        let (near, far) =
            net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
                .expect("make a side channel");
        (Self(near), Self(far))
    }

    /// A child's end. From now on, the child dies with the thread that started it.
    pub fn to_parent() -> Self {
        set_parent_process_death_signal(Some(Signal::KILL)).expect("ask to die with the parent");
        Self(io::stdin().as_fd().try_clone_to_owned().expect("duplicate standard input"))
    }

    /// Another handle of this end.
    pub fn duplicate(&self) -> Self {
        Self(self.0.try_clone().expect("duplicate a side channel"))
    }

    #[track_caller]
    pub fn tell(&self, line: impl Display) {
        net::send(&self.0, format!("{line}\n").as_bytes(), SendFlags::NOSIGNAL)
            .expect("the other party is there");
    }

    /// The next line as it was sent, if it has come. It is empty if the other end is gone.
    pub fn receive(&self) -> Option<String> {
        let mut bytes = [0; 1024];
        let (len, _) = net::recv(&self.0, &mut bytes, RecvFlags::DONTWAIT).ok()?;
        Some(String::from_utf8_lossy(&bytes[..len]).into_owned())
    }

    /// The next line, if it has come. It panics if the other end is gone.
    #[track_caller]
    pub fn try_hear<T: FromStr<Err: Debug>>(&self) -> Option<T> {
        let line = self.receive()?;
        assert!(!line.is_empty(), "the other party has ended");
        Some(line.trim_end().parse().expect(&line))
    }

    /// Waits for a line, while no worker makes progress.
    #[track_caller]
    pub fn hear<T: FromStr<Err: Debug>>(&self) -> T {
        eventually(|| {
            wait_readable(&self.0, Some(Duration::from_secs(1)));
            self.try_hear()
        })
    }

    /// Waits for a line that is only a cue.
    #[track_caller]
    pub fn await_cue(&self) {
        self.hear::<String>();
    }

    /// Takes a cue, if it has come.
    #[track_caller]
    pub fn has_cued(&self) -> bool {
        self.try_hear::<String>().is_some()
    }
}

/// A thread's folder in `/proc`, by which another process can see whether it runs.
#[derive(Debug)]
pub struct ThreadPath(PathBuf);

impl ThreadPath {
    pub fn current() -> Self {
        Self(fs::canonicalize("/proc/thread-self").expect("find this thread in /proc"))
    }

    /// Whether the kernel gives the thread's state as this letter.
    fn is_in_state(&self, letter: char) -> bool {
        let stat = fs::read_to_string(self.0.join("stat")).expect("the thread is there");
        stat.contains(&format!(") {letter} "))
    }

    /// Returns once the thread is blocked in a system call.
    #[track_caller]
    pub fn await_sleep(&self) {
        eventually(|| self.is_in_state('S').then_some(()));
    }
}

impl Display for ThreadPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0.display())
    }
}

impl FromStr for ThreadPath {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        text.parse().map(Self)
    }
}

/// A child process, which dereferences to the channel to it. Dropping it kills and reaps it.
#[derive(Debug)]
pub struct Child {
    process: std::process::Child,
    channel: Channel,
}

impl Child {
    /// Starts `command` with the channel as its standard input, and if asked its output too.
    pub fn start(command: &mut Command, prints_to_channel: bool) -> Self {
        let (channel, far) = Channel::pair();
        command.stdout(if prints_to_channel { far.duplicate().0.into() } else { Stdio::null() });
        let process = command.stdin(far.0).spawn().expect("start the child");
        // Otherwise the command would keep the child's end open.
        command.stdin(Stdio::null()).stdout(Stdio::null());
        Self { process, channel }
    }

    /// Runs the current test again. Call it on the test's own thread, whose name says which that is.
    pub fn rerun(role: &str) -> Self {
        Self::rerun_under(&[], role)
    }

    /// Likewise, through a command such as `["unshare", "--net"]` or `["env", "A=b"]`.
    pub fn rerun_under(wrapper: &[&str], role: &str) -> Self {
        let program = env::current_exe().expect("find the test program");
        let mut words = wrapper.iter().map(Into::into).chain([program]);
        let mut command = Command::new(words.next().expect("the program is among the words"));
        command
            .args(words)
            .arg(thread::current().name().expect("a test's thread has its name"))
            .args(["--exact", "--include-ignored", "--nocapture"])
            .env(ROLE_VARIABLE, role);
        Self::start(&mut command, false)
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).expect("signal the child");
    }

    /// Returns once the child has stopped.
    pub fn stop(&self) {
        self.signal(Signal::STOP);
        eventually(|| self.is_stopped().then_some(()));
    }

    pub fn is_stopped(&self) -> bool {
        ThreadPath(format!("/proc/{}", self.pid()).into()).is_in_state('T')
    }

    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }

    /// Returns once the child is dead. It must have had no trouble of its own until then.
    #[track_caller]
    pub fn kill(&mut self) {
        self.process.kill().expect("kill the child");
        assert_killed(self.process.wait().expect("wait for the child"));
    }

    /// How the process has ended, if it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.process.try_wait().expect("ask after the child")
    }

    /// Waits for the child to succeed, while no worker makes progress.
    #[track_caller]
    pub fn join(&mut self) {
        let status = eventually(|| self.status());
        assert!(status.success(), "the child ended with {status}");
    }
}

#[track_caller]
pub fn assert_killed(status: ExitStatus) {
    assert_eq!(status.signal(), Some(Signal::KILL.as_raw()), "the child ended with {status}");
}

impl Deref for Child {
    type Target = Channel;

    fn deref(&self) -> &Channel {
        &self.channel
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // Either fails only if it is gone already.
        let _ = (self.process.kill(), self.process.wait());
    }
}
