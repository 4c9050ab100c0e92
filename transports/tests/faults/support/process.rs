//! Child processes that run a function of this program.
//!
//! A child runs its role before `main`. So it has one thread and no test runner, and SIGPIPE kills
//! it as it would a C program. Its standard input and output carry lines to and from its parent.

#![allow(unsafe_code)]

use std::fmt::{Debug, Display};
use std::ops::Deref;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{self, Command, ExitStatus};
use std::str::FromStr;
use std::time::{Duration, Instant};
use std::{env, io, panic, thread};

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};

use super::{PATIENCE, TransportKind, millis};

/// What a child does. A closure that captures nothing will serve.
pub type Role = fn(TransportKind, Parent);

const ROLE: &str = "FAULTS_ROLE";
const TEST: &str = "FAULTS_TEST";
const TEST_DEADLINE: Duration = Duration::from_secs(900);

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = play_role;

/// Addresses differ between processes, but the distance between two functions does not.
fn origin() -> usize {
    play_role as *const () as usize
}

extern "C" fn play_role() {
    let Ok(order) = env::var(ROLE) else { return };
    let (distance, kind) = order.split_once(' ').unwrap();
    let address = origin().wrapping_add(distance.parse().unwrap());
    // SAFETY: the parent is this same program, and measured the distance to a `Role`.
    let role = unsafe { std::mem::transmute::<usize, Role>(address) };
    set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
    panic::set_hook(Box::new(|panic| {
        eprintln!("{}: process {} {panic}", env::var(TEST).unwrap(), process::id());
        process::exit(101);
    }));
    role(kind.parse().unwrap(), Line(io::stdin().as_fd().try_clone_to_owned().unwrap()));
    process::exit(0);
}

/// Runs a test in a process of its own, and passes on what that prints.
pub fn isolate(kind: TransportKind, test: Role) {
    let (mut child, start) = (Child::spawn(kind, test), Instant::now());
    loop {
        let status = child.status();
        while let Some(line) = child.receive().filter(|line| !line.is_empty()) {
            print!("{line}");
        }
        if let Some(status) = status {
            return assert!(status.success(), "the test's process ended with {status}");
        }
        assert!(start.elapsed() < TEST_DEADLINE, "the test hangs");
        thread::sleep(millis(10));
    }
}

/// One end of the connection between a parent and a child.
pub struct Line(OwnedFd);

pub type Parent = Line;

impl Line {
    pub fn tell(&self, word: impl Display) {
        net::send(&self.0, format!("{word}\n").as_bytes(), SendFlags::NOSIGNAL).unwrap();
    }

    /// The next line, which is empty if the other process has ended.
    fn receive(&self) -> Option<String> {
        let mut bytes = [0; 1024];
        let (len, _) = net::recv(&self.0, &mut bytes, RecvFlags::DONTWAIT).ok()?;
        Some(String::from_utf8_lossy(&bytes[..len]).into_owned())
    }

    #[track_caller]
    pub fn try_hear<T: FromStr<Err: Debug>>(&self) -> Option<T> {
        let line = self.receive()?;
        assert!(!line.is_empty(), "the other process has ended");
        Some(line.trim_end().parse().expect(&line))
    }

    /// Waits for a line, while no worker makes progress.
    #[track_caller]
    pub fn hear<T: FromStr<Err: Debug>>(&self) -> T {
        spinwire_linux::wait_readable(&self.0, Some(PATIENCE));
        self.try_hear().or_else(|| Some(eventually(|| self.try_hear()))).unwrap()
    }

    /// Waits for a line that is only a cue.
    #[track_caller]
    pub fn await_cue(&self) {
        self.hear::<String>();
    }

    pub fn has_cued(&self) -> bool {
        self.try_hear::<String>().is_some()
    }
}

/// Repeats `look` until it has an answer.
#[track_caller]
pub fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(answer) = look() {
            return answer;
        }
        assert!(start.elapsed() < PATIENCE, "no end in sight");
        thread::sleep(Duration::from_micros(200));
    }
}

/// A child process, which is killed on drop.
pub struct Child {
    process: process::Child,
    line: Line,
}

impl Child {
    pub fn spawn(kind: TransportKind, role: Role) -> Self {
        let (ours, theirs) =
            net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
                .unwrap();
        let test = env::var(TEST).unwrap_or_else(|_| thread::current().name().unwrap().into());
        let process = Command::new("/proc/self/exe")
            .env(ROLE, format!("{} {kind}", (role as usize).wrapping_sub(origin())))
            .env(TEST, test)
            .stdin(theirs.try_clone().unwrap())
            .stdout(theirs)
            .spawn();
        Self { process: process.unwrap(), line: Line(ours) }
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    /// Returns once the child has stopped.
    pub fn stop(&self) {
        self.signal(Signal::STOP);
        eventually(|| self.is_stopped().then_some(()));
    }

    pub fn is_stopped(&self) -> bool {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.process.id())).unwrap();
        stat.contains(") T ")
    }

    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }

    /// Returns once the child is dead. It must have had no trouble of its own until then.
    #[track_caller]
    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        assert_killed(self.process.wait().unwrap());
    }

    pub fn status(&mut self) -> Option<ExitStatus> {
        self.process.try_wait().unwrap()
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
    assert_eq!(status.signal(), Some(libc::SIGKILL), "the child ended with {status}");
}

/// Ends this process as a crash would.
pub fn crash() -> ! {
    kill_process(rustix::process::getpid(), Signal::KILL).unwrap();
    unreachable!()
}

/// Stops this process after `delay`, wherever it is by then.
pub fn stop_after(delay: Duration) {
    // SAFETY: zero is a valid value of these plain C types, and the pointers are to locals.
    unsafe {
        let (mut event, mut times, mut timer): (libc::sigevent, libc::itimerspec, libc::timer_t) =
            std::mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, libc::SIGSTOP);
        times.it_value.tv_nsec = delay.subsec_nanos().max(1).into();
        assert_eq!(libc::timer_create(libc::CLOCK_MONOTONIC, &raw mut event, &raw mut timer), 0);
        assert_eq!(libc::timer_settime(timer, 0, &raw const times, std::ptr::null_mut()), 0);
    }
}

impl Deref for Child {
    type Target = Line;

    fn deref(&self) -> &Line {
        &self.line
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
