//! Statuses, their messages, and the guard around every call.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use spinwire::{Error, SetupError};

/// The outcome of a call or an operation. Errors are negative. Later versions may add more.
pub type Status = i32;

/// Success.
pub const SPINWIRE_OK: Status = 0;
/// The operation goes on; the completion names its request.
pub const SPINWIRE_PENDING: Status = 1;
/// A probe found no message, or a list has ended.
pub const SPINWIRE_NO_MESSAGE: Status = 2;
/// The worker was not armed, because it has work.
pub const SPINWIRE_BUSY: Status = 3;
/// No room now. Make progress and try again.
pub const SPINWIRE_ERR_FULL: Status = -1;
/// Wireup has not finished.
pub const SPINWIRE_ERR_NOT_CONNECTED: Status = -2;
/// The endpoint was closed.
pub const SPINWIRE_ERR_CLOSED: Status = -3;
/// The peer died, closed by force, or fell silent.
pub const SPINWIRE_ERR_PEER_LOST: Status = -4;
/// Nothing answers at that address or name.
pub const SPINWIRE_ERR_UNREACHABLE: Status = -5;
/// The listener rejected the connection.
pub const SPINWIRE_ERR_REJECTED: Status = -6;
/// The worker that answered has another address.
pub const SPINWIRE_ERR_WRONG_WORKER: Status = -7;
/// The peer has no room for another connection.
pub const SPINWIRE_ERR_PEER_FULL: Status = -8;
/// The peer speaks another version of the wire protocol.
pub const SPINWIRE_ERR_VERSION: Status = -9;
/// The peer broke the wire protocol.
pub const SPINWIRE_ERR_PROTOCOL: Status = -10;
/// The deadline passed.
pub const SPINWIRE_ERR_TIMEOUT: Status = -11;
/// The request was cancelled.
pub const SPINWIRE_ERR_CANCELLED: Status = -12;
/// The request has gone too far to be cancelled.
pub const SPINWIRE_ERR_TOO_LATE: Status = -13;
/// The receiver declined the message.
pub const SPINWIRE_ERR_DECLINED: Status = -14;
/// The message was longer than the buffer.
pub const SPINWIRE_ERR_TRUNCATED: Status = -15;
/// The data is longer than the operation allows.
pub const SPINWIRE_ERR_TOO_LONG: Status = -16;
/// A pool is used up.
pub const SPINWIRE_ERR_EXHAUSTED: Status = -17;
/// A handle is null or stale.
pub const SPINWIRE_ERR_STALE: Status = -18;
/// The key's region is not registered.
pub const SPINWIRE_ERR_STALE_KEY: Status = -19;
/// The range lies outside the region.
pub const SPINWIRE_ERR_OUT_OF_BOUNDS: Status = -20;
/// The region lacks the right.
pub const SPINWIRE_ERR_ACCESS_DENIED: Status = -21;
/// An atomic's word is misaligned.
pub const SPINWIRE_ERR_MISALIGNED: Status = -22;
/// The peer failed to pack the data.
pub const SPINWIRE_ERR_PACKING: Status = -23;
/// An argument makes no sense.
pub const SPINWIRE_ERR_INVALID: Status = -24;
/// A transport or feature cannot be used here.
pub const SPINWIRE_ERR_UNAVAILABLE: Status = -25;
/// Memory could not be had.
pub const SPINWIRE_ERR_NO_MEMORY: Status = -26;
/// The operating system or a device refused.
pub const SPINWIRE_ERR_SYSTEM: Status = -27;
/// A bug in the library. Destroy the worker.
pub const SPINWIRE_ERR_INTERNAL: Status = -28;
/// The worker belongs to another process since a fork.
pub const SPINWIRE_ERR_FORKED: Status = -29;
/// A topic's publisher has evicted this subscriber.
pub const SPINWIRE_ERR_EVICTED: Status = -30;

/// A status's message: static text, never null.
#[unsafe(no_mangle)]
pub extern "C" fn spinwire_status_message(status: Status) -> *const c_char {
    match status {
        SPINWIRE_OK => c"success",
        SPINWIRE_PENDING => c"the operation goes on",
        SPINWIRE_NO_MESSAGE => c"no message matches",
        SPINWIRE_BUSY => c"the worker has work to do",
        SPINWIRE_ERR_FULL => c"no room to send now",
        SPINWIRE_ERR_NOT_CONNECTED => c"the endpoint is still connecting",
        SPINWIRE_ERR_CLOSED => c"the endpoint is closed",
        SPINWIRE_ERR_PEER_LOST => c"the peer died, closed by force or fell silent",
        SPINWIRE_ERR_UNREACHABLE => c"nothing answers at that address or name",
        SPINWIRE_ERR_REJECTED => c"the listener rejected the connection",
        SPINWIRE_ERR_WRONG_WORKER => c"the worker that answered has another address",
        SPINWIRE_ERR_PEER_FULL => c"the peer has no room for another connection",
        SPINWIRE_ERR_VERSION => c"the peer speaks another version of the wire protocol",
        SPINWIRE_ERR_PROTOCOL => c"the peer broke the wire protocol",
        SPINWIRE_ERR_TIMEOUT => c"the deadline passed",
        SPINWIRE_ERR_CANCELLED => c"the request was cancelled",
        SPINWIRE_ERR_TOO_LATE => c"too late to cancel",
        SPINWIRE_ERR_DECLINED => c"the receiver declined the message",
        SPINWIRE_ERR_TRUNCATED => c"the buffer is too short for the message",
        SPINWIRE_ERR_TOO_LONG => c"the data exceeds the operation's limit",
        SPINWIRE_ERR_EXHAUSTED => c"a pool is used up",
        SPINWIRE_ERR_STALE => c"a handle is null or stale",
        SPINWIRE_ERR_STALE_KEY => c"the key names no region of this peer",
        SPINWIRE_ERR_OUT_OF_BOUNDS => c"the range lies outside the region",
        SPINWIRE_ERR_ACCESS_DENIED => c"the region lacks the right to do that",
        SPINWIRE_ERR_MISALIGNED => c"an atomic's word is misaligned",
        SPINWIRE_ERR_PACKING => c"the peer failed to pack the data",
        SPINWIRE_ERR_INVALID => c"an argument is invalid",
        SPINWIRE_ERR_UNAVAILABLE => c"a transport or feature is unavailable",
        SPINWIRE_ERR_NO_MEMORY => c"out of memory",
        SPINWIRE_ERR_SYSTEM => c"the system refused",
        SPINWIRE_ERR_INTERNAL => c"internal error",
        SPINWIRE_ERR_FORKED => c"the worker belongs to another process since a fork",
        SPINWIRE_ERR_EVICTED => c"the publisher evicted this subscriber",
        _ => c"unknown status",
    }
    .as_ptr()
}

/// The cause, in full, of the last error that a call, a completion or an event gave this thread.
/// The text is valid until the thread's next call of this function.
#[unsafe(no_mangle)]
pub extern "C" fn spinwire_last_error() -> *const c_char {
    let text = |last: &RefCell<Last>| {
        let last = &mut *last.borrow_mut();
        last.text = CString::new(last.error.as_ref().map(ToString::to_string).unwrap_or_default())
            .unwrap_or_default();
        last.text.as_ptr()
    };
    LAST.try_with(text).unwrap_or(c"".as_ptr())
}

#[derive(Default)]
struct Last {
    error: Option<SetupError>,
    text: CString,
}

thread_local! {
    static LAST: RefCell<Last> = RefCell::default();
}

pub(crate) const INTERNAL: Error = Error::Unavailable("the library panicked; destroy the worker");
pub(crate) const STALE_WORKER: Error = Error::Invalid("the handle names no live worker");
pub(crate) const STALE_TOPIC: Error =
    Error::Invalid("the handle names no live publisher or subscriber of this worker");

/// Keeps an error for `spinwire_last_error`, and gives its status.
#[cold]
pub(crate) fn report(error: impl Into<SetupError>) -> Status {
    let error = error.into();
    let status = status_of(error.kind());
    // A thread that is ending has nobody left to tell.
    let _ = LAST.try_with(|last| last.borrow_mut().error = Some(error));
    status
}

#[inline(always)]
pub(crate) fn report_result(result: Result<(), Error>) -> Status {
    if let Err(error) = result { report(error) } else { SPINWIRE_OK }
}

fn status_of(error: Error) -> Status {
    match error {
        INTERNAL => SPINWIRE_ERR_INTERNAL,
        STALE_WORKER | STALE_TOPIC | Error::Stale(_) => SPINWIRE_ERR_STALE,
        Error::Full => SPINWIRE_ERR_FULL,
        Error::NotConnected => SPINWIRE_ERR_NOT_CONNECTED,
        Error::Closed => SPINWIRE_ERR_CLOSED,
        Error::PeerLost => SPINWIRE_ERR_PEER_LOST,
        Error::Unreachable => SPINWIRE_ERR_UNREACHABLE,
        Error::Rejected => SPINWIRE_ERR_REJECTED,
        Error::WrongWorker => SPINWIRE_ERR_WRONG_WORKER,
        Error::PeerFull => SPINWIRE_ERR_PEER_FULL,
        Error::Version { .. } => SPINWIRE_ERR_VERSION,
        Error::Protocol(_) => SPINWIRE_ERR_PROTOCOL,
        Error::Timeout => SPINWIRE_ERR_TIMEOUT,
        Error::Cancelled => SPINWIRE_ERR_CANCELLED,
        Error::TooLate => SPINWIRE_ERR_TOO_LATE,
        Error::Declined => SPINWIRE_ERR_DECLINED,
        Error::Truncated { .. } => SPINWIRE_ERR_TRUNCATED,
        Error::TooLong { .. } => SPINWIRE_ERR_TOO_LONG,
        Error::Exhausted(_) => SPINWIRE_ERR_EXHAUSTED,
        Error::StaleKey => SPINWIRE_ERR_STALE_KEY,
        Error::OutOfBounds => SPINWIRE_ERR_OUT_OF_BOUNDS,
        Error::AccessDenied => SPINWIRE_ERR_ACCESS_DENIED,
        Error::Misaligned => SPINWIRE_ERR_MISALIGNED,
        Error::Packing => SPINWIRE_ERR_PACKING,
        Error::Invalid(_) => SPINWIRE_ERR_INVALID,
        Error::Unavailable(_) => SPINWIRE_ERR_UNAVAILABLE,
        Error::OutOfMemory { .. } => SPINWIRE_ERR_NO_MEMORY,
        Error::System { .. } => SPINWIRE_ERR_SYSTEM,
        Error::Forked => SPINWIRE_ERR_FORKED,
        Error::Evicted => SPINWIRE_ERR_EVICTED,
        _ => SPINWIRE_ERR_INTERNAL,
    }
}

/// What the body of a call may succeed with.
pub(crate) trait Success {
    fn status(self) -> Status;
}

impl Success for () {
    fn status(self) -> Status {
        SPINWIRE_OK
    }
}

impl Success for Status {
    fn status(self) -> Status {
        self
    }
}

/// Runs the body of a call, and lets no panic out.
#[inline(always)]
pub(crate) fn guarded<S: Success, E: Into<SetupError>>(
    body: impl FnOnce() -> Result<S, E>,
) -> Status {
    let call = AssertUnwindSafe(|| body().map_or_else(report, S::status));
    catch_unwind(call).unwrap_or_else(|_| report(INTERNAL))
}
