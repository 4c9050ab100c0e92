//! A worker's life, progress and sleep.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use spinwire::{Error, PrivateData, SetupError};

use crate::arguments::{Growable, bytes, required, text, write_text};
use crate::handler::Callbacks;
use crate::handles::Worker;
use crate::slots::{Slot, State, with_context, with_state};
use crate::status::{SPINWIRE_BUSY, SPINWIRE_ERR_STALE, SPINWIRE_OK, Status, guarded};

/// Room for any address or listener name as text, with its zero byte.
pub const SPINWIRE_TEXT_CAPACITY: usize = 160;
/// The most private data that a peer can be given at wireup.
pub const SPINWIRE_MAX_PRIVATE_DATA: usize = 32;
/// A timeout that never ends.
pub const SPINWIRE_FOREVER: u64 = u64::MAX;

const _: () = assert!(SPINWIRE_MAX_PRIVATE_DATA == PrivateData::MAX_BYTES);

/// How a worker is built.
#[repr(C)]
pub struct WorkerOptions {
    /// `sizeof` this struct.
    size: usize,
    /// Null, or a list that ends with null of settings such as `"may_sleep=yes"` and
    /// `"transports=shm,tcp"`. They have the names of the `SPINWIRE_*` variables, and win over them.
    settings: *const *const c_char,
    /// What each peer learns of this worker at wireup.
    private_data: *const c_void,
    /// Its length.
    private_data_len: usize,
}

// SAFETY: it starts with its size, and has only integers and raw pointers.
unsafe impl Growable for WorkerOptions {}

/// Builds a worker. It starts without callbacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_worker_create(
    options: *const WorkerOptions,
    worker: Option<&mut MaybeUninit<Worker>>,
) -> Status {
    guarded(|| -> Result<(), SetupError> {
        let out = required(worker)?;
        // SAFETY: the crate's contract, for the options and all that they point at.
        let builder = unsafe { builder(&WorkerOptions::read(options)?) }?;
        out.write(Slot::fill(State {
            worker: builder.build()?,
            callbacks: Callbacks::default(),
            shared: Default::default(),
        })?);
        Ok(())
    })
}

unsafe fn builder(options: &WorkerOptions) -> Result<spinwire::Builder, SetupError> {
    // SAFETY: the crate's contract.
    let private_data =
        PrivateData::new(unsafe { bytes(options.private_data, options.private_data_len) }?)?;
    let mut builder = spinwire::Worker::builder().private_data(private_data);
    let entries = (0..).map_while(|at| {
        // SAFETY: the list ends with null, and is not read past that.
        (!options.settings.is_null()).then(|| unsafe { *options.settings.add(at) })
    });
    for entry in entries.take_while(|entry| !entry.is_null()) {
        // SAFETY: each entry is a C string.
        let (name, value) = unsafe { text(entry) }?
            .split_once('=')
            .ok_or(Error::Invalid("a setting has the form name=value"))?;
        builder.set(name, value)?;
    }
    Ok(builder)
}

/// Closes every endpoint by force, calls no callback, and frees the worker and its shareable memory.
///
/// `SPINWIRE_ERR_TIMEOUT` means that a peer was stopped while it had the right to write memory of a
/// pending receive or deregistration. The worker is gone, but that memory must never be reused.
#[unsafe(no_mangle)]
pub extern "C" fn spinwire_worker_destroy(worker: Worker) -> Status {
    struct Deaf;
    impl spinwire::Handler for Deaf {}
    guarded(|| {
        let mut state = Slot::of(worker)?.empty()?;
        if state.worker.is_forked_copy() {
            return Ok(());
        }
        let deadline = Instant::now() + Duration::from_secs(1);
        loop {
            for endpoint in state.worker.endpoints().collect::<Vec<_>>() {
                state.worker.release(endpoint)?;
            }
            let stats = state.worker.stats();
            if stats.requests.used == stats.posted_receives {
                return Ok(());
            }
            if Instant::now() > deadline {
                return Err(Error::Timeout);
            }
            state.worker.wait(&mut Deaf, Duration::from_millis(1));
        }
    })
}

/// Writes the worker's address, as one line of text. Whoever has it may connect.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_worker_address(
    worker: Worker,
    text: *mut c_char,
    capacity: usize,
) -> Status {
    // SAFETY: the crate's contract.
    with_context(worker, |cx| unsafe { write_text(&cx.address().to_string(), text, capacity) })
}

/// Does a bounded amount of whatever there is to do. Returns how much, or a negative status.
#[unsafe(no_mangle)]
pub extern "C" fn spinwire_progress(worker: Worker) -> c_int {
    with_state(worker, |state| Ok(state.worker.progress(&mut state.callbacks) as Status))
}

/// Makes progress until a pass does some work or a signal comes, or else until the timeout. A
/// worker with `may_sleep=yes` sleeps meanwhile; any other spins.
#[unsafe(no_mangle)]
pub extern "C" fn spinwire_wait(worker: Worker, timeout_ns: u64) -> Status {
    with_state(worker, |state| {
        state
            .worker
            .wait(&mut state.callbacks, Duration::from_nanos(timeout_ns))
            .then_some(())
            .ok_or(Error::Timeout)
    })
}

/// Accepts connections and notices deaths now, for a worker with `housekeeping=off`.
#[unsafe(no_mangle)]
pub extern "C" fn spinwire_housekeep(worker: Worker) -> Status {
    with_state(worker, |state| {
        state.worker.housekeep();
        Ok(())
    })
}

/// The descriptor to sleep on after `spinwire_arm`. It belongs to the worker.
#[unsafe(no_mangle)]
pub extern "C" fn spinwire_descriptor(
    worker: Worker,
    descriptor: Option<&mut MaybeUninit<c_int>>,
) -> Status {
    with_state(worker, |state| {
        required(descriptor)?.write(state.worker.descriptor()?.as_raw_fd());
        Ok(())
    })
}

/// Makes the descriptor become readable when there is something to do, or returns `SPINWIRE_BUSY`
/// if there is already. Arm again after any other call on the worker.
#[unsafe(no_mangle)]
pub extern "C" fn spinwire_arm(worker: Worker) -> Status {
    with_state(worker, |state| Ok(if state.worker.arm()? { SPINWIRE_OK } else { SPINWIRE_BUSY }))
}

/// Ends the worker's present or next `spinwire_wait` or sleep. Any thread may call it, and so may a
/// signal handler, which is how a POSIX signal ends a wait. It never sets `spinwire_last_error`.
#[unsafe(no_mangle)]
pub extern "C" fn spinwire_signal(worker: Worker) -> Status {
    if Slot::of(worker).is_ok_and(Slot::wake) { SPINWIRE_OK } else { SPINWIRE_ERR_STALE }
}

/// Allocates zeroed memory that peers on this host reach by plain loads and stores.
#[unsafe(no_mangle)]
pub extern "C" fn spinwire_allocate_shared(
    worker: Worker,
    len: usize,
    memory: Option<&mut MaybeUninit<*mut c_void>>,
) -> Status {
    with_state(worker, |state| {
        let (out, mut buffer) = (required(memory)?, state.worker.allocate_shared(len.max(1))?);
        let start = *out.write(buffer.as_mut_ptr().cast());
        state.shared.insert(start.addr(), buffer);
        Ok(())
    })
}

/// Frees what `spinwire_allocate_shared` gave, once no operation or region uses it.
#[unsafe(no_mangle)]
pub extern "C" fn spinwire_free_shared(worker: Worker, memory: *mut c_void) -> Status {
    with_state(worker, |state| {
        state
            .shared
            .remove(&memory.addr())
            .map(drop)
            .ok_or(Error::Invalid("this worker did not allocate that memory"))
    })
}
