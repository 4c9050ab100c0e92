//! The processor's and the kernel's event counters.

#![allow(unsafe_code)]

use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use rustix::io::Errno;

use crate::{Error, Result, above_stdio, last_errno};

/// What a [`Counter`] counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counted {
    /// Processor cycles in user mode.
    Cycles,
    /// Instructions retired in user mode.
    Instructions,
    /// Misses of the last-level cache in user mode.
    CacheMisses,
    /// Page faults of user-mode code, which the kernel counts.
    PageFaults,
    /// Context switches. They happen in the kernel, so counting them may need a privilege.
    ContextSwitches,
}

/// The first version of `perf_event_attr`, which every kernel takes.
#[derive(Default)]
#[repr(C)]
struct Attributes {
    kind: u32,
    size: u32,
    config: u64,
    sample_period: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    unused: [u64; 2],
}

static_assertions::assert_eq_size!(Attributes, [u8; 64]);

const HARDWARE: u32 = 0;
const SOFTWARE: u32 = 1;
/// Never shared with other events, so that the count is whole and needs no scaling.
const PINNED: u64 = 1 << 2;
const USER_MODE_ONLY: u64 = 1 << 5 | 1 << 6;
const CLOSE_ON_EXEC: libc::c_ulong = 1 << 3;

/// Counts events of the thread that opened it.
#[derive(Debug)]
pub struct Counter(OwnedFd);

impl Counter {
    /// Starts counting. Many virtual machines and containers refuse the processor's counters.
    pub fn open(counted: Counted) -> Result<Self> {
        let (kind, config, flags) = match counted {
            Counted::Cycles => (HARDWARE, 0, PINNED | USER_MODE_ONLY),
            Counted::Instructions => (HARDWARE, 1, PINNED | USER_MODE_ONLY),
            Counted::CacheMisses => (HARDWARE, 3, PINNED | USER_MODE_ONLY),
            Counted::PageFaults => (SOFTWARE, 2, USER_MODE_ONLY),
            Counted::ContextSwitches => (SOFTWARE, 3, 0),
        };
        let size = size_of::<Attributes>() as u32;
        let mut attributes = Attributes { kind, size, config, flags, ..Attributes::default() };
        let (this_thread, any_cpu, no_group): (libc::c_long, libc::c_long, libc::c_long) =
            (0, -1, -1);
        // SAFETY: the kernel touches only the `size` bytes of `attributes`.
        let descriptor = unsafe {
            let (call, attributes) = (libc::SYS_perf_event_open, &raw mut attributes);
            libc::syscall(call, attributes, this_thread, any_cpu, no_group, CLOSE_ON_EXEC)
        };
        if descriptor < 0 {
            return Err(Error::System { action: "open an event counter", errno: last_errno() });
        }
        // SAFETY: the descriptor is new, and nothing else owns it.
        let descriptor = unsafe { OwnedFd::from_raw_fd(descriptor as RawFd) };
        above_stdio(descriptor).map(Self).map_err(Error::during("open an event counter"))
    }

    /// The events so far. It fails if the processor had no counter to spare.
    pub fn read(&self) -> Result<u64> {
        let (mut bytes, failed) = ([0; 8], Error::during("read an event counter"));
        match rustix::io::read(&self.0, &mut bytes).map_err(&failed)? {
            8 => Ok(u64::from_ne_bytes(bytes)),
            _ => Err(failed(Errno::BUSY)),
        }
    }
}
