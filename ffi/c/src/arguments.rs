//! Reads and writes what C points at.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::slice;

use spinwire::{Buffer, Error};

const NULL: Error = Error::Invalid("a pointer is null");
const NO_SIZE: Error = Error::Invalid("a struct's `size` is not set");

pub(crate) fn required<T>(pointer: Option<T>) -> Result<T, Error> {
    pointer.ok_or(NULL)
}

/// A C struct that starts with its size, and of which all zeros is the default.
///
/// # Safety
///
/// It is `repr(C)`, its first field is a `usize`, and zeros are valid in every field.
pub(crate) unsafe trait Growable: Sized {
    fn zeroed() -> Self {
        // SAFETY: the trait's contract.
        unsafe { MaybeUninit::zeroed().assume_init() }
    }

    /// Reads the version that the caller was compiled with; null gives the defaults.
    ///
    /// # Safety
    ///
    /// `from` is null, or readable for the size that it states.
    #[inline(always)]
    unsafe fn read(from: *const Self) -> Result<Self, Error> {
        static ZEROS: [u64; 16] = [0; 16];
        const { assert!(size_of::<Self>() <= size_of::<[u64; 16]>()) };
        let mut spare = MaybeUninit::<Self>::uninit();
        // SAFETY: the caller's promise. The size is read first, since it may be the only field.
        // Each source is then a whole struct, in which zeros or C's fields are valid.
        unsafe {
            let whole = if from.is_null() {
                ZEROS.as_ptr().cast()
            } else if stated_size(from)? == size_of::<Self>() {
                from
            } else {
                convert(from, &mut spare)?
            };
            Ok(whole.read())
        }
    }
}

/// Makes an older or a newer version of a struct into ours.
///
/// # Safety
///
/// `from` is readable for the size that it states.
#[cold]
unsafe fn convert<T: Growable>(from: *const T, to: &mut MaybeUninit<T>) -> Result<*const T, Error> {
    // SAFETY: the caller's promise.
    let bytes = unsafe { slice::from_raw_parts(from.cast::<u8>(), stated_size(from)?) };
    let (known, newer) = bytes.split_at(bytes.len().min(size_of::<T>()));
    if newer.iter().any(|&byte| byte != 0) {
        return Err(Error::Unavailable("an option is newer than this library"));
    }
    let to: *mut T = to.write(T::zeroed());
    // SAFETY: `known` fits.
    unsafe { ptr::copy_nonoverlapping(known.as_ptr(), to.cast(), known.len()) };
    Ok(to)
}

/// # Safety
///
/// `of` points at a `Growable`.
unsafe fn stated_size<T>(of: *const T) -> Result<usize, Error> {
    // SAFETY: the first field is the size.
    Some(unsafe { of.cast::<usize>().read() })
        .filter(|&size| size >= size_of::<usize>())
        .ok_or(NO_SIZE)
}

/// Room for a `Growable` result, checked before the call has any effect.
pub(crate) struct Room<T>(*mut T, usize);

impl<T: Growable> Room<T> {
    /// # Safety
    ///
    /// `at` is null, which discards the result, or writable for the size that it states.
    pub unsafe fn new(at: *mut T) -> Result<Self, Error> {
        // SAFETY: the caller's promise.
        Ok(Self(at, if at.is_null() { 0 } else { unsafe { stated_size(at) }? }))
    }

    /// Writes the fields that both versions have, and leaves the size as it was.
    #[inline(always)]
    pub fn write(self, value: T) {
        let Self(at, size) = self;
        let mut spare = MaybeUninit::uninit();
        // The fields go straight to a whole struct, and to an older one by way of the spare.
        let whole = if size >= size_of::<T>() { at } else { spare.as_mut_ptr() };
        // SAFETY: `new` has checked that there is room for `size` bytes, which is zero for null.
        unsafe {
            whole.write(value);
            whole.cast::<usize>().write(size);
            if (1..size_of::<T>()).contains(&size) {
                ptr::copy_nonoverlapping(whole.cast::<u8>(), at.cast(), size);
            }
        }
    }
}

fn start_of(data: *const c_void, len: usize) -> Result<NonNull<u8>, Error> {
    match NonNull::new(data.cast_mut().cast()) {
        _ if len > isize::MAX as usize => Err(Error::TooLong { limit: isize::MAX as usize }),
        Some(start) => Ok(start),
        None if len == 0 => Ok(NonNull::<u64>::dangling().cast()),
        None => Err(NULL),
    }
}

/// # Safety
///
/// `len` bytes at `data` are readable during the call.
pub(crate) unsafe fn bytes<'a>(data: *const c_void, len: usize) -> Result<&'a [u8], Error> {
    // SAFETY: the caller's promise.
    start_of(data, len).map(|start| unsafe { slice::from_raw_parts(start.as_ptr(), len) })
}

/// # Safety
///
/// `len` bytes at `data` stay until the operation completes, and are writable if it writes.
pub(crate) unsafe fn lent(data: *const c_void, len: usize) -> Result<Buffer, Error> {
    // SAFETY: the caller's promise.
    start_of(data, len).map(|start| unsafe { Buffer::from_raw_parts(start, len, None) })
}

/// # Safety
///
/// `text` is null or ends with a zero byte.
pub(crate) unsafe fn text<'a>(text: *const c_char) -> Result<&'a str, Error> {
    // SAFETY: the caller's promise.
    let text = required((!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }))?;
    text.to_str().map_err(|_| Error::Invalid("the text is not UTF-8"))
}

/// # Safety
///
/// `out` is null or writable for `capacity` bytes.
pub(crate) unsafe fn write_text(
    text: &str,
    out: *mut c_char,
    capacity: usize,
) -> Result<(), Error> {
    let out = required(NonNull::new(out.cast::<u8>()))?.as_ptr();
    if text.len() >= capacity {
        return Err(Error::Truncated { len: text.len() + 1 });
    }
    // SAFETY: the text and its zero fit.
    unsafe {
        ptr::copy_nonoverlapping(text.as_ptr(), out, text.len());
        out.add(text.len()).write(0);
    }
    Ok(())
}
