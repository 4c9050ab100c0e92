//! What all objects have in common, and the plumbing of a C call.

use std::ffi::{CStr, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::abi::*;
use crate::address::{ADDRESS_BYTES, FabricAddress};
use crate::error::{Code, Result, ensure};

/// The state behind one class of object.
pub trait Class: Sized {
    /// The structure that the program sees, which begins with a `fid`.
    type Public;
    const CLASS: usize;
    const OPERATIONS: &'static fi_ops = &table!(fi_ops {
        close: close::<Self>, bind: bind::<Self>, control: control::<Self>; unsupported: ops_open, tostr, ops_set
    });

    fn public(&self, fid: fid) -> Self::Public;

    /// Refuses while other objects depend on this one.
    fn close(&self) -> Result;

    /// # Safety
    ///
    /// `other` is an open object of this provider.
    unsafe fn bind(&self, _other: Fid, _flags: u64) -> Result {
        Err(Code(FI_ENOSYS))
    }

    /// # Safety
    ///
    /// `argument` is null or what `command` takes.
    unsafe fn control(&self, _command: i32, _argument: *mut c_void) -> Result {
        Err(Code(FI_ENOSYS))
    }
}

#[repr(C)]
struct Object<Public, State> {
    public: Public,
    state: State,
}

/// Hands the program a new object, which is made only if there is a place for it.
///
/// # Safety
///
/// `out` is null or writable.
pub unsafe fn publish<C: Class>(
    out: *mut Fid,
    context: Opaque,
    open: impl FnOnce() -> Result<C>,
) -> Result {
    // SAFETY: the caller's promise.
    let (out, state) = (required(unsafe { out.as_mut() })?, open()?);
    let public = state.public(fid { fclass: C::CLASS, context, ops: C::OPERATIONS });
    *out = Box::into_raw(Box::new(Object { public, state })).cast();
    Ok(())
}

/// The state of an object, unless it is of another class.
///
/// # Safety
///
/// `object` is null or an object of this provider, open for as long as the result is used.
#[inline(always)]
pub unsafe fn state<'a, C: Class>(object: Fid) -> Result<&'a C> {
    // SAFETY: every object begins with a `fid`, whose class says which `publish` made it.
    unsafe {
        ensure(!object.is_null() && (*object).fclass == C::CLASS, FI_EINVAL)?;
        Ok(state_behind::<C::Public, C>(object))
    }
}

/// # Safety
///
/// `object` was published with these types, and is open for as long as the result is used.
#[inline(always)]
pub unsafe fn state_behind<'a, Public, State>(object: Fid) -> &'a State {
    // SAFETY: the caller's promise.
    unsafe { &(*object.cast::<Object<Public, State>>()).state }
}

#[inline(always)]
pub fn required<T>(argument: Option<T>) -> Result<T> {
    argument.ok_or(Code(FI_EINVAL))
}

/// Runs a call that returns a count. A panic stops here, and becomes an error.
#[inline(always)]
pub fn count(call: impl FnOnce() -> Result<usize>) -> isize {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(count)) => count as isize,
        Ok(Err(Code(code))) => -code as isize,
        Err(_) => -FI_EOTHER as isize,
    }
}

/// Like [`count`], for a call that returns zero or an error.
#[inline(always)]
pub fn status(call: impl FnOnce() -> Result) -> i32 {
    count(|| call().map(|()| 0)) as i32
}

/// Never inlined, so that it has one address, by which [`is_ours`] knows a table.
#[inline(never)]
pub extern "C" fn unsupported() -> isize {
    -FI_ENOSYS as isize
}

unsafe extern "C" fn close<C: Class>(object: Fid) -> i32 {
    // SAFETY: the contract of `entry`; `publish` boxed the object, and the program now gives it up.
    status(|| unsafe {
        state::<C>(object)?.close()?;
        drop(Box::from_raw(object.cast::<Object<C::Public, C>>()));
        Ok(())
    })
}

unsafe extern "C" fn bind<C: Class>(object: Fid, other: Fid, flags: u64) -> i32 {
    // SAFETY: the contract of `entry`.
    status(|| unsafe {
        ensure(is_ours(other), FI_EINVAL)?;
        state::<C>(object)?.bind(other, flags)
    })
}

unsafe extern "C" fn control<C: Class>(object: Fid, command: i32, argument: *mut c_void) -> i32 {
    // SAFETY: the contract of `entry`.
    status(|| unsafe { state::<C>(object)?.control(command, argument) })
}

/// Whether an object that the program passes as an argument is this provider's.
///
/// # Safety
///
/// `object` is null or an open object of any provider.
pub unsafe fn is_ours(object: Fid) -> bool {
    // SAFETY: the caller's promise. Every version of the table has this entry, though maybe null.
    !object.is_null()
        && unsafe {
            let table = (&raw const (*object).ops).cast::<*const fi_ops>().read();
            (&raw const (*table).ops_open).cast::<usize>().read()
                == unsupported as Unsupported as usize
        }
}

/// # Safety
///
/// `start` is null or has `len` elements.
#[inline(always)]
pub unsafe fn array<'a, T>(start: *const T, len: usize) -> Result<&'a [T]> {
    ensure(len == 0 || !start.is_null() && len <= isize::MAX as usize / size_of::<T>(), FI_EINVAL)?;
    // SAFETY: the caller's promise.
    Ok(if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } })
}

/// # Safety
///
/// `text` is null or a string.
pub unsafe fn optional_text(text: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// # Safety
///
/// `address` is null or has `len` bytes.
pub unsafe fn read_address(
    address: *const u8,
    len: usize,
) -> std::result::Result<FabricAddress, spinwire::Error> {
    // SAFETY: the caller's promise.
    let bytes =
        unsafe { array(address, len) }.ok().and_then(|bytes| bytes.as_array::<ADDRESS_BYTES>());
    FabricAddress::from_bytes(bytes.ok_or(spinwire::Error::Invalid("an address is 64 bytes long"))?)
}

/// Copies as much of `bytes` as fits, sets `len` to their whole length, and says whether all did fit.
///
/// # Safety
///
/// `len` is null or writable, and `out` is null or has that many writable bytes.
pub unsafe fn copy_bytes(bytes: &[u8], out: *mut u8, len: *mut usize) -> Result<bool> {
    // SAFETY: the caller's promise.
    unsafe {
        let room = std::mem::replace(required(len.as_mut())?, bytes.len()).min(bytes.len());
        if room != 0 {
            ensure(!out.is_null(), FI_EINVAL)?;
            out.copy_from(bytes.as_ptr(), room);
        }
        Ok(room == bytes.len())
    }
}

/// Copies as much of `text` as fits before a terminator, and says how many bytes it wrote.
///
/// # Safety
///
/// `out` is null or has `room` writable bytes.
pub unsafe fn copy_text(text: &[u8], out: *mut c_char, room: usize) -> usize {
    if out.is_null() || room == 0 {
        return 0;
    }
    let len = text.len().min(room - 1);
    // SAFETY: the caller's promise, and `len < room`.
    unsafe {
        out.copy_from(text.as_ptr().cast(), len);
        out.add(len).write(0);
    }
    len + 1
}

/// `fi_cq_strerror` and `fi_eq_strerror`.
pub unsafe extern "C" fn strerror(
    _: Fid,
    code: i32,
    data: *const c_char,
    out: *mut c_char,
    room: usize,
) -> *const c_char {
    // SAFETY: the contract of `entry`; the data of an error is a string that `readerr` wrote.
    unsafe {
        let text = match code {
            FI_ECANCELED => libc::strerror(code),
            _ if !data.is_null() => data,
            FI_ETRUNC => c"the buffer is too short for the message".as_ptr(),
            _ => libc::strerror(code),
        };
        if copy_text(CStr::from_ptr(text).to_bytes(), out, room) == 0 { text } else { out }
    }
}
