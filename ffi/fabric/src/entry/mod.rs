//! The functions that libfabric calls, which turn its pointers into references.
//!
//! They share one contract, libfabric's own: an object is open and of the class that its table
//! belongs to, other pointers are null or valid as the manual pages describe, and calls on one
//! domain's objects do not overlap.

#![allow(unsafe_code)]

/// A table with its size, the entries given, and no function behind the `absent` ones.
macro_rules! table {
    ($type:ident { $($entry:ident $(: $function:expr)?),* $(; absent: $($absent:ident),*)? }) => {
        $type { size: size_of::<$type>(), $($entry $(: $function)?,)* $($($absent: crate::entry::absent,)*)? }
    };
}

mod endpoint;
mod fabric;
mod info;
mod queue;
mod transfer;
mod vector;

use std::ffi::c_char;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::abi::*;
use crate::status::{Code, Result, ensure};

/// The state behind one class of object.
trait Class: Sized {
    /// The structure that the program sees, which begins with a `fid`.
    type Face;
    const CLASS: usize;
    const OPERATIONS: &'static fi_ops = &table!(fi_ops {
        close: close::<Self>, bind: bind::<Self>, control: control::<Self>; absent: ops_open, tostr, ops_set
    });

    fn face(fid: fid) -> Self::Face;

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
    unsafe fn control(&self, _command: i32, _argument: Opaque) -> Result {
        Err(Code(FI_ENOSYS))
    }
}

#[repr(C)]
struct Object<C: Class> {
    face: C::Face,
    state: C,
}

/// Hands the program a new object.
///
/// # Safety
///
/// `out` is null or writable.
unsafe fn publish<C: Class>(state: C, out: *mut Fid, context: Opaque) -> Result {
    // SAFETY: the caller's promise.
    let out = given(unsafe { out.as_mut() })?;
    let face = C::face(fid { fclass: C::CLASS, context, ops: C::OPERATIONS });
    *out = Box::into_raw(Box::new(Object { face, state })).cast();
    Ok(())
}

/// The state of an object, unless it is of another class.
///
/// # Safety
///
/// `object` is null or an object of this provider, open for as long as the result is used.
#[inline(always)]
unsafe fn state<'a, C: Class>(object: Fid) -> Result<&'a C> {
    // SAFETY: every object begins with a `fid`, whose class says which `publish` made it.
    unsafe {
        ensure(!object.is_null() && (*object).fclass == C::CLASS, FI_EINVAL)?;
        Ok(&(*object.cast::<Object<C>>()).state)
    }
}

#[inline(always)]
fn given<T>(argument: Option<T>) -> Result<T> {
    argument.ok_or(Code(FI_EINVAL))
}

/// Runs a call that returns a count. A panic stops here, and becomes an error.
#[inline(always)]
fn count(call: impl FnOnce() -> Result<usize>) -> isize {
    let run = || call().map_or_else(|Code(code)| -code as isize, |count| count as isize);
    catch_unwind(AssertUnwindSafe(run)).unwrap_or(-FI_EOTHER as isize)
}

/// Like [`count`], for a call that returns zero or an error.
#[inline(always)]
fn status(call: impl FnOnce() -> Result) -> i32 {
    count(|| call().map(|()| 0)) as i32
}

/// Never inlined, so that it has one address, by which [`is_ours`] knows a table.
#[inline(never)]
extern "C" fn absent() -> isize {
    -FI_ENOSYS as isize
}

unsafe extern "C" fn close<C: Class>(object: Fid) -> i32 {
    // SAFETY: the module's contract; `publish` boxed the object, and the program now gives it up.
    status(|| unsafe {
        state::<C>(object)?.close()?;
        drop(Box::from_raw(object.cast::<Object<C>>()));
        Ok(())
    })
}

unsafe extern "C" fn bind<C: Class>(object: Fid, other: Fid, flags: u64) -> i32 {
    // SAFETY: the module's contract.
    status(|| unsafe {
        ensure(is_ours(other), FI_EINVAL)?;
        state::<C>(object)?.bind(other, flags)
    })
}

unsafe extern "C" fn control<C: Class>(object: Fid, command: i32, argument: Opaque) -> i32 {
    // SAFETY: the module's contract.
    status(|| unsafe { state::<C>(object)?.control(command, argument) })
}

/// Copies as much of a name as fits, sets `len` to its whole length, and says whether all did fit.
///
/// # Safety
///
/// `len` is null or writable, and `out` is null or has that many writable bytes.
unsafe fn copy_name(name: &Name, out: *mut u8, len: *mut usize) -> Result<bool> {
    // SAFETY: the caller's promise.
    unsafe {
        let room = std::mem::replace(given(len.as_mut())?, name.len()).min(name.len());
        if room != 0 {
            ensure(!out.is_null(), FI_EINVAL)?;
            out.copy_from(name.as_ptr(), room);
        }
        Ok(room == name.len())
    }
}

/// Copies as much of `text` as fits before a terminator, and says how many bytes it wrote.
///
/// # Safety
///
/// `out` is null or has `room` writable bytes.
unsafe fn copy_text(text: &[u8], out: *mut c_char, room: usize) -> usize {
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

/// Whether an object that the program passes as an argument is this provider's.
///
/// # Safety
///
/// `object` is null or an open object of any provider.
unsafe fn is_ours(object: Fid) -> bool {
    // SAFETY: the caller's promise. Every version of the table has this entry, though maybe null.
    !object.is_null()
        && unsafe {
            let table = (&raw const (*object).ops).cast::<*const fi_ops>().read();
            (&raw const (*table).ops_open).cast::<usize>().read() == absent as Absent as usize
        }
}
