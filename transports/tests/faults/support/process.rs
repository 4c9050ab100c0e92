//! Child processes that run a function of this program.
//!
//! A child runs its role before `main`. So it has one thread and no test runner, and SIGPIPE kills
//! it as it would a C program. Its standard input and output carry lines to and from its parent.

#![allow(unsafe_code)]

use std::process::{self, Command};
use std::time::{Duration, Instant};
use std::{env, panic, thread};

use rustix::process::{Signal, kill_process};
pub use spinwire::conformance::deadline::eventually;
pub use spinwire::conformance::process::{Channel, Child, ThreadPath, assert_killed};

use super::{TransportKind, millis};

/// A child's end of its channel.
pub type Parent = Channel;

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
    panic::set_hook(Box::new(|panic| {
        eprintln!("{}: process {} {panic}", env::var(TEST).unwrap(), process::id());
        process::exit(101);
    }));
    role(kind.parse().unwrap(), Channel::to_parent());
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

/// Starting a [`Child`] in a role.
pub trait Spawn {
    fn spawn(kind: TransportKind, role: Role) -> Self;
}

impl Spawn for Child {
    fn spawn(kind: TransportKind, role: Role) -> Self {
        let test = env::var(TEST).unwrap_or_else(|_| thread::current().name().unwrap().into());
        let order = format!("{} {kind}", (role as usize).wrapping_sub(origin()));
        Self::start(Command::new("/proc/self/exe").env(ROLE, order).env(TEST, test), true)
    }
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
