//! Remote memory, flush and fence.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use spinwire::{Access, Atomic, Context, Error, Posted, Word};

use crate::arguments::{bytes, lent, required};
use crate::handles::{Endpoint, Region, Worker};
use crate::requests::{
    Completion, Options, SPINWIRE_32_BITS, SPINWIRE_FETCH, SPINWIRE_NOTIFY, post,
};
use crate::slots::with_context;
use crate::status::Status;

/// Peers may get.
pub const SPINWIRE_ACCESS_READ: u32 = 1;
/// Peers may put.
pub const SPINWIRE_ACCESS_WRITE: u32 = 2;
/// Peers may use 64-bit add and compare-and-swap, which an RDMA adapter can do itself.
pub const SPINWIRE_ACCESS_ATOMIC_BASIC: u32 = 4;
/// Peers may use every atomic.
pub const SPINWIRE_ACCESS_ATOMIC: u32 = 12;

const _: () = assert!(
    Access::ATOMIC.bits() as u32 == SPINWIRE_ACCESS_ATOMIC
        && Access::ATOMIC_BASIC.bits() as u32 == SPINWIRE_ACCESS_ATOMIC_BASIC
);
const _: () = assert!(
    Access::READ.bits() as u32 == SPINWIRE_ACCESS_READ
        && Access::WRITE.bits() as u32 == SPINWIRE_ACCESS_WRITE
);

/// Adds the operand.
pub const SPINWIRE_ATOMIC_ADD: u32 = 1;
/// Bitwise and.
pub const SPINWIRE_ATOMIC_AND: u32 = 2;
/// Bitwise or.
pub const SPINWIRE_ATOMIC_OR: u32 = 3;
/// Bitwise exclusive or.
pub const SPINWIRE_ATOMIC_XOR: u32 = 4;
/// Replaces the word with the operand.
pub const SPINWIRE_ATOMIC_SWAP: u32 = 5;
/// Replaces the word with the operand if it equals `expected`.
pub const SPINWIRE_ATOMIC_COMPARE_SWAP: u32 = 6;

/// Names a region. Send it to peers as it is.
#[repr(C)]
pub struct Key {
    bytes: [u8; 32],
}

/// Checking a key takes longer than a put, and a program mostly uses one many times in a row.
fn parse(key: Option<&Key>) -> Result<spinwire::Key, Error> {
    thread_local! {
        static LAST: std::cell::Cell<Option<([u8; 32], spinwire::Key)>> = const { std::cell::Cell::new(None) };
    }
    let bytes = required(key)?.bytes;
    match LAST.get() {
        Some((last, key)) if last == bytes => Ok(key),
        _ => spinwire::Key::from_bytes(&bytes).inspect(|&key| LAST.set(Some((bytes, key)))),
    }
}

/// Opens memory to peers that have its key, with `SPINWIRE_ACCESS_*` rights. It must stay until its
/// deregistration completes, and be 8-byte aligned for atomics.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_register(
    worker: Worker,
    memory: *mut c_void,
    len: usize,
    access: u32,
    region: Option<&mut MaybeUninit<Region>>,
    key: Option<&mut MaybeUninit<Key>>,
) -> Status {
    with_context(worker, |cx| {
        let (region, key) = (required(region)?, required(key)?);
        let access = access
            .try_into()
            .ok()
            .and_then(Access::from_bits)
            .ok_or(Error::Invalid("a right is unknown"))?;
        // SAFETY: the crate's contract.
        let registered = cx.register(unsafe { lent(memory, len) }?, access)?;
        region.write(registered.into());
        key.write(Key { bytes: cx.key(registered)?.to_bytes() });
        Ok(())
    })
}

/// Ends a region. It completes when every peer that has it attached has let go or died.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_deregister(
    worker: Worker,
    region: Region,
    options: *const Options,
    completion: *mut Completion,
) -> Status {
    // SAFETY: the crate's contract.
    unsafe { post(worker, 0, options, completion, |cx, _| cx.deregister(region.get()?)) }
}

/// Copies to a peer's region now, or has no effect.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_try_put(
    worker: Worker,
    peer: Endpoint,
    key: Option<&Key>,
    offset: u64,
    data: *const c_void,
    len: usize,
) -> Status {
    with_context(worker, |cx| {
        // SAFETY: the crate's contract.
        cx.try_put(peer.get()?, &parse(key)?, offset, unsafe { bytes(data, len) }?)
    })
}

/// Writes to a peer's region. Completion only frees `data`: a flush shows that it is there. Takes
/// `SPINWIRE_NOTIFY`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_put(
    worker: Worker,
    peer: Endpoint,
    key: Option<&Key>,
    offset: u64,
    data: *const c_void,
    len: usize,
    options: *const Options,
    completion: *mut Completion,
) -> Status {
    let start = |cx: &mut Context, options: &Options| {
        // SAFETY: the crate's contract.
        let (peer, key, data) = (peer.get()?, parse(key)?, unsafe { lent(data, len) }?);
        Ok(match options.has(SPINWIRE_NOTIFY) {
            true => cx.put_notify(peer, &key, offset, data, options.active(options.notify_id)?)?,
            false => cx.put(peer, &key, offset, data)?,
        })
    };
    // SAFETY: the crate's contract.
    unsafe { post(worker, SPINWIRE_NOTIFY, options, completion, start) }
}

/// Reads from a peer's region.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_get(
    worker: Worker,
    peer: Endpoint,
    key: Option<&Key>,
    offset: u64,
    buffer: *mut c_void,
    len: usize,
    options: *const Options,
    completion: *mut Completion,
) -> Status {
    // SAFETY: the crate's contract.
    unsafe {
        post(worker, 0, options, completion, |cx, _| {
            Ok(cx.get(peer.get()?, &parse(key)?, offset, lent(buffer, len)?)?)
        })
    }
}

fn atomic<W: Word + TryFrom<u64>>(
    operation: u32,
    operand: u64,
    expected: u64,
) -> Result<Atomic<W>, Error> {
    let word = |value: u64| {
        W::try_from(value).map_err(|_| Error::Invalid("an operand does not fit 32 bits"))
    };
    Ok(match operation {
        SPINWIRE_ATOMIC_ADD => Atomic::Add(word(operand)?),
        SPINWIRE_ATOMIC_AND => Atomic::And(word(operand)?),
        SPINWIRE_ATOMIC_OR => Atomic::Or(word(operand)?),
        SPINWIRE_ATOMIC_XOR => Atomic::Xor(word(operand)?),
        SPINWIRE_ATOMIC_SWAP => Atomic::Swap(word(operand)?),
        SPINWIRE_ATOMIC_COMPARE_SWAP => {
            Atomic::CompareSwap { expected: word(expected)?, new: word(operand)? }
        }
        _ => return Err(Error::Invalid("the atomic operation is unknown")),
    })
}

/// Does a `SPINWIRE_ATOMIC_*` on a word in a peer's region. Takes `SPINWIRE_FETCH` and
/// `SPINWIRE_32_BITS`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_atomic(
    worker: Worker,
    peer: Endpoint,
    key: Option<&Key>,
    offset: u64,
    operation: u32,
    operand: u64,
    expected: u64,
    options: *const Options,
    completion: *mut Completion,
) -> Status {
    let start = |cx: &mut Context, options: &Options| -> Result<Posted, Error> {
        let (peer, key) = (peer.get()?, &parse(key)?);
        match (options.has(SPINWIRE_FETCH), options.has(SPINWIRE_32_BITS)) {
            (true, true) => {
                cx.fetch_atomic(peer, key, offset, atomic::<u32>(operation, operand, expected)?)
            }
            (true, false) => {
                cx.fetch_atomic(peer, key, offset, atomic::<u64>(operation, operand, expected)?)
            }
            (false, true) => {
                cx.atomic(peer, key, offset, atomic::<u32>(operation, operand, expected)?)
            }
            (false, false) => {
                cx.atomic(peer, key, offset, atomic::<u64>(operation, operand, expected)?)
            }
        }
    };
    // SAFETY: the crate's contract.
    unsafe { post(worker, SPINWIRE_FETCH | SPINWIRE_32_BITS, options, completion, start) }
}

/// Does an atomic on the worker's own region, atomically with those of its peers, and gives the
/// word's earlier value unless `fetched` is null. Takes `SPINWIRE_32_BITS`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_update_region(
    worker: Worker,
    region: Region,
    offset: u64,
    operation: u32,
    operand: u64,
    expected: u64,
    options: *const Options,
    fetched: Option<&mut MaybeUninit<u64>>,
) -> Status {
    with_context(worker, |cx| {
        // SAFETY: the crate's contract.
        let options = unsafe { Options::taking(SPINWIRE_32_BITS, options) }?;
        let region = region.get()?;
        let earlier = match options.has(SPINWIRE_32_BITS) {
            true => cx.update_region(region, offset, atomic::<u32>(operation, operand, expected)?),
            false => cx.update_region(region, offset, atomic::<u64>(operation, operand, expected)?),
        }?;
        fetched.map(|out| out.write(earlier));
        Ok(())
    })
}

/// Orders an endpoint's earlier remote operations before its later ones and its later messages.
#[unsafe(no_mangle)]
pub extern "C" fn spinwire_fence(worker: Worker, peer: Endpoint) -> Status {
    with_context(worker, |cx| cx.fence(peer.get()?))
}

/// Completes when an endpoint's earlier puts and atomics are visible to everyone, and its earlier
/// messages are with the peer. It reports any error among them, and waits for wireup.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_flush(
    worker: Worker,
    peer: Endpoint,
    options: *const Options,
    completion: *mut Completion,
) -> Status {
    // SAFETY: the crate's contract.
    unsafe { post(worker, 0, options, completion, |cx, _| cx.flush(peer.get()?)) }
}

/// Flushes every endpoint.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_flush_all(
    worker: Worker,
    options: *const Options,
    completion: *mut Completion,
) -> Status {
    // SAFETY: the crate's contract.
    unsafe { post(worker, 0, options, completion, |cx, _| cx.flush_all()) }
}
