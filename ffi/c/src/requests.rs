//! What all operations share: their options, their completion, and their request.

use std::ffi::c_void;
use std::time::Duration;

use spinwire::{Active, Context, Error, Posted, Tag};

use crate::arguments::{Growable, Room, bytes};
use crate::handles::{Endpoint, Request, Worker};
use crate::slots::{with_context, with_state};
use crate::status::{SPINWIRE_PENDING, Status, report_result};

/// A tagged send completes only once a receive has matched it.
pub const SPINWIRE_SYNCHRONOUS: u32 = 1;
/// Another send follows at once, so a network transport may pack them together.
pub const SPINWIRE_MORE: u32 = 2;
/// A put is followed by an empty active message with `notify_id` and the header.
pub const SPINWIRE_NOTIFY: u32 = 4;
/// An atomic completes with the word's earlier value.
pub const SPINWIRE_FETCH: u32 = 8;
/// An atomic works on a 32-bit word, not a 64-bit one.
pub const SPINWIRE_32_BITS: u32 = 16;
/// The longest header of an active message.
pub const SPINWIRE_MAX_HEADER_BYTES: usize = 16;

const _: () = assert!(SPINWIRE_MAX_HEADER_BYTES == Active::MAX_HEADER_BYTES);

/// The options of one operation.
#[repr(C)]
pub struct Options {
    /// `sizeof` this struct.
    size: usize,
    /// Comes back in the completion.
    user_data: u64,
    /// 64 bits that reach the receiver of a tagged message, and take no part in matching.
    extra: u64,
    /// The header of an active message or a notification.
    header: *const c_void,
    /// Its length.
    header_len: usize,
    /// Such as `SPINWIRE_SYNCHRONOUS`. One that the operation does not take is an error.
    flags: u32,
    /// The id of a put's notification.
    pub(crate) notify_id: u16,
    /// Zero.
    reserved: u16,
}

// SAFETY: it starts with its size, and has only integers and raw pointers.
unsafe impl Growable for Options {}

impl Options {
    /// # Safety
    ///
    /// The crate's contract.
    #[inline(always)]
    pub(crate) unsafe fn taking(allowed_flags: u32, options: *const Self) -> Result<Self, Error> {
        // SAFETY: the caller's promise.
        let options = unsafe { Self::read(options) }?;
        let understood = options.flags & !allowed_flags == 0 && options.reserved == 0;
        understood
            .then_some(options)
            .ok_or(Error::Invalid("a flag does not apply to this operation"))
    }

    pub(crate) fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    pub(crate) fn tag(&self, tag: u64) -> Tag {
        let tag = Tag::new(tag).extra(self.extra).more(self.has(SPINWIRE_MORE));
        if self.has(SPINWIRE_SYNCHRONOUS) { tag.synchronous() } else { tag }
    }

    #[inline(always)]
    pub(crate) fn active(&self, id: u16) -> Result<Active, Error> {
        let active = Active::new(id).more(self.has(SPINWIRE_MORE));
        if self.header_len == 0 {
            return Ok(active);
        }
        // SAFETY: options come only from `taking`, whose caller vouches for the header.
        active.header(unsafe { bytes(self.header, self.header_len) }?)
    }
}

/// The end of an operation; or, with `SPINWIRE_PENDING`, only its request.
#[repr(C)]
pub struct Completion {
    /// `sizeof` this struct.
    size: usize,
    /// The request, which is stale once it has completed. Null if the operation ended at once.
    request: Request,
    /// From the operation's options.
    user_data: u64,
    /// The peer: for a receive, the message's source.
    endpoint: Endpoint,
    /// The length of the message, put or get. A truncated message's exceeds its buffer's.
    len: usize,
    /// A received message's whole tag.
    tag: u64,
    /// A received message's extra bits.
    extra: u64,
    /// The word's earlier value, for a fetching atomic.
    fetched: u64,
    /// The operation's outcome.
    status: Status,
    /// Zero.
    reserved: u32,
}

// SAFETY: it starts with its size, and has only integers.
unsafe impl Growable for Completion {}

impl From<spinwire::Completion> for Completion {
    #[inline(always)]
    fn from(completion: spinwire::Completion) -> Self {
        let spinwire::Completion { user_data, len, tag, extra, fetched, status, .. } = completion;
        // Now, or the whole completion would be kept on the stack for a drop during unwinding.
        drop(completion.buffer);
        let request = completion.request.map(Into::into).unwrap_or_default();
        let endpoint = completion.endpoint.map(Into::into).unwrap_or_default();
        let (size, status) = (size_of::<Self>(), report_result(status));
        Self { size, request, user_data, endpoint, len, tag, extra, fetched, status, reserved: 0 }
    }
}

impl Completion {
    fn deliver(self, room: Room<Self>) -> Status {
        let status = self.status;
        room.write(self);
        status
    }
}

/// The body of a call that starts an operation.
///
/// # Safety
///
/// The crate's contract, for `options` and `completion`.
#[inline(always)]
pub(crate) unsafe fn post(
    worker: Worker,
    allowed_flags: u32,
    options: *const Options,
    completion: *mut Completion,
    start: impl FnOnce(&mut Context, &Options) -> Result<Posted, Error>,
) -> Status {
    with_context(worker, |cx| {
        // SAFETY: the caller's promise.
        let (options, room) =
            unsafe { (Options::taking(allowed_flags, options)?, Room::new(completion)?) };
        let user_data = options.user_data;
        Ok(match start(cx, &options)? {
            Posted::Done(completion) => Completion { user_data, ..completion.into() }.deliver(room),
            Posted::Pending(request) => {
                if user_data != 0 {
                    cx.set_request_data(request, user_data)?;
                }
                let (request, status) = (request.into(), SPINWIRE_PENDING);
                Completion { request, user_data, status, ..Completion::zeroed() }.deliver(room)
            }
        })
    })
}

/// Takes a request's completion, so that no callback sees it, and returns its status; or returns
/// `SPINWIRE_PENDING`. Makes no progress.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_test(
    worker: Worker,
    request: Request,
    completion: *mut Completion,
) -> Status {
    with_context(worker, |cx| {
        // SAFETY: the crate's contract.
        let room = unsafe { Room::new(completion) }?;
        let done = cx.test(request.get()?)?;
        Ok(done.map_or(SPINWIRE_PENDING, |done| Completion::from(done).deliver(room)))
    })
}

/// Makes progress until a request has ended, and returns its status; or, after the timeout,
/// `SPINWIRE_PENDING`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_wait_for(
    worker: Worker,
    request: Request,
    timeout_ns: u64,
    completion: *mut Completion,
) -> Status {
    with_state(worker, |state| {
        // SAFETY: the crate's contract.
        let room = unsafe { Room::new(completion) }?;
        let timeout = Duration::from_nanos(timeout_ns);
        match state.worker.wait_for(&mut state.callbacks, request.get()?, timeout) {
            Err(Error::Timeout) => Ok(SPINWIRE_PENDING),
            done => Ok(Completion::from(done?).deliver(room)),
        }
    })
}

/// Ends an unmatched receive, or an operation of which nothing has left. It then completes with
/// `SPINWIRE_ERR_CANCELLED`, in the usual way.
#[unsafe(no_mangle)]
pub extern "C" fn spinwire_cancel(worker: Worker, request: Request) -> Status {
    with_context(worker, |cx| cx.cancel(request.get()?))
}

/// Drops a request's completion. The operation goes on, and still needs its memory: a later flush
/// shows when that of a send or a put is free.
#[unsafe(no_mangle)]
pub extern "C" fn spinwire_forget(worker: Worker, request: Request) -> Status {
    with_context(worker, |cx| cx.forget(request.get()?))
}
