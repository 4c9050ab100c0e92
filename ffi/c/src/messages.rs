//! Active and tagged messages.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use spinwire::{Error, Match, SendCopy};

use crate::arguments::{Growable, Room, bytes, lent};
use crate::handles::{Endpoint, Stored, Worker};
use crate::requests::{Completion, Options, SPINWIRE_MORE, SPINWIRE_SYNCHRONOUS, post};
use crate::slots::with_context;
use crate::status::{SPINWIRE_NO_MESSAGE, SPINWIRE_OK, Status};

/// The mask that compares the whole tag.
pub const SPINWIRE_EXACT: u64 = u64::MAX;
/// Every endpoint takes immediate sends and puts of this length.
pub const SPINWIRE_MIN_IMMEDIATE_BYTES: usize = 1024;

const _: () = assert!(SPINWIRE_MIN_IMMEDIATE_BYTES <= spinwire::MIN_IMMEDIATE_BYTES);

/// Copies an active message out now, or has no effect. Takes `SPINWIRE_MORE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_try_send(
    worker: Worker,
    peer: Endpoint,
    id: u16,
    data: *const c_void,
    len: usize,
    options: *const Options,
) -> Status {
    // SAFETY: the crate's contract.
    with_context(worker, |cx| unsafe {
        let (peer, options) = (peer.get()?, Options::taking(SPINWIRE_MORE, options)?);
        cx.try_send(peer, options.active(id)?, bytes(data, len)?)
    })
}

/// Copies a tagged message out now, or has no effect. Takes `SPINWIRE_MORE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_try_send_tagged(
    worker: Worker,
    peer: Endpoint,
    tag: u64,
    data: *const c_void,
    len: usize,
    options: *const Options,
) -> Status {
    // SAFETY: the crate's contract.
    with_context(worker, |cx| unsafe {
        let (peer, options) = (peer.get()?, Options::taking(SPINWIRE_MORE, options)?);
        cx.try_send_tagged(peer, options.tag(tag), bytes(data, len)?)
    })
}

/// Sends an active message of any length, whose data is free again on return. If it cannot leave at
/// once, a copy is allocated and queued. There is no completion. Takes `SPINWIRE_MORE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_send_copy(
    worker: Worker,
    peer: Endpoint,
    id: u16,
    data: *const c_void,
    len: usize,
    options: *const Options,
) -> Status {
    // SAFETY: the crate's contract.
    with_context(worker, |cx| unsafe {
        let (peer, options) = (peer.get()?, Options::taking(SPINWIRE_MORE, options)?);
        cx.send_copy(peer, options.active(id)?, bytes(data, len)?)
    })
}

/// Like `spinwire_send_copy`, for a tagged message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_send_tagged_copy(
    worker: Worker,
    peer: Endpoint,
    tag: u64,
    data: *const c_void,
    len: usize,
    options: *const Options,
) -> Status {
    // SAFETY: the crate's contract.
    with_context(worker, |cx| unsafe {
        let (peer, options) = (peer.get()?, Options::taking(SPINWIRE_MORE, options)?);
        cx.send_tagged_copy(peer, options.tag(tag), bytes(data, len)?)
    })
}

/// Sends an active message of any length. Takes `SPINWIRE_MORE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_send(
    worker: Worker,
    peer: Endpoint,
    id: u16,
    data: *const c_void,
    len: usize,
    options: *const Options,
    completion: *mut Completion,
) -> Status {
    // SAFETY: the crate's contract.
    unsafe {
        post(worker, SPINWIRE_MORE, options, completion, |cx, options| {
            Ok(cx.send(peer.get()?, options.active(id)?, lent(data, len)?)?)
        })
    }
}

/// Sends a tagged message of any length. Takes `SPINWIRE_MORE` and `SPINWIRE_SYNCHRONOUS`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_send_tagged(
    worker: Worker,
    peer: Endpoint,
    tag: u64,
    data: *const c_void,
    len: usize,
    options: *const Options,
    completion: *mut Completion,
) -> Status {
    let flags = SPINWIRE_MORE | SPINWIRE_SYNCHRONOUS;
    // SAFETY: the crate's contract.
    unsafe {
        post(worker, flags, options, completion, |cx, options| {
            Ok(cx.send_tagged(peer.get()?, options.tag(tag), lent(data, len)?)?)
        })
    }
}

fn wanted(source: Endpoint, tag: u64, mask: u64) -> Result<Match, Error> {
    let wanted = Match::tag(tag).mask(mask);
    Ok(source.unless_null()?.map_or(wanted, |source| wanted.from(source)))
}

/// Receives the earliest message whose tag equals `tag` in the bits of `mask`, from `source`, or
/// from anyone if that is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_recv_tagged(
    worker: Worker,
    source: Endpoint,
    tag: u64,
    mask: u64,
    buffer: *mut c_void,
    capacity: usize,
    options: *const Options,
    completion: *mut Completion,
) -> Status {
    // SAFETY: the crate's contract.
    unsafe {
        post(worker, 0, options, completion, |cx, _| {
            Ok(cx.recv_tagged(wanted(source, tag, mask)?, lent(buffer, capacity)?)?)
        })
    }
}

/// What a probe learns of a tagged message.
#[repr(C)]
pub struct Envelope {
    /// `sizeof` this struct.
    size: usize,
    /// The sender.
    source: Endpoint,
    /// The whole tag.
    tag: u64,
    /// The extra bits.
    extra: u64,
    /// The length of the data.
    len: usize,
}

// SAFETY: it starts with its size, and has only integers.
unsafe impl Growable for Envelope {}

/// Describes the message that a receive would take now, or returns `SPINWIRE_NO_MESSAGE`. Unless
/// `claimed` is null, it also hides the message until that is fetched or discarded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_probe(
    worker: Worker,
    source: Endpoint,
    tag: u64,
    mask: u64,
    envelope: *mut Envelope,
    claimed: Option<&mut MaybeUninit<Stored>>,
) -> Status {
    with_context(worker, |cx| {
        // SAFETY: the crate's contract.
        let (room, wanted) = (unsafe { Room::new(envelope) }?, wanted(source, tag, mask)?);
        let found = match claimed {
            Some(out) => {
                cx.claim(wanted)?.map(|(stored, envelope)| (out.write(stored.into()), envelope).1)
            }
            None => cx.probe(wanted)?,
        };
        let Some(spinwire::Envelope { source, tag, extra, len, .. }) = found else {
            return Ok(SPINWIRE_NO_MESSAGE);
        };
        room.write(Envelope { size: 0, source: source.into(), tag, extra, len });
        Ok(SPINWIRE_OK)
    })
}

/// Receives a kept or claimed message, which ends its handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_fetch(
    worker: Worker,
    message: Stored,
    buffer: *mut c_void,
    capacity: usize,
    options: *const Options,
    completion: *mut Completion,
) -> Status {
    // SAFETY: the crate's contract.
    unsafe {
        post(worker, 0, options, completion, |cx, _| {
            Ok(cx.fetch(message.get()?, lent(buffer, capacity)?)?)
        })
    }
}

/// Ends a kept or claimed message without receiving it.
#[unsafe(no_mangle)]
pub extern "C" fn spinwire_discard(worker: Worker, message: Stored) -> Status {
    with_context(worker, |cx| cx.discard(message.get()?))
}
