//! `fi_cq_*` and `fi_trywait`.

use std::cell::RefCell;
use std::ffi::{CStr, c_char};
use std::io::Write;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;
use std::time::Duration;

use spinwire::Error;

use super::fabric::Part;
use super::{Class, copy_text, count, given, publish, state, status};
use crate::abi::*;
use crate::offer::ERROR_TEXT_BYTES;
use crate::queue::{Entry, Failure, Queue};
use crate::status::{Code, Result, ensure};

pub(super) struct Completions {
    pub queue: Part<Queue>,
    format: u32,
    /// The words for the last error, which the program may borrow until its next read.
    text: RefCell<[u8; ERROR_TEXT_BYTES]>,
}

impl Class for Completions {
    type Face = fid_cq;
    const CLASS: usize = FI_CLASS_CQ;

    fn face(fid: fid) -> fid_cq {
        const TABLE: fi_ops_cq = table!(fi_ops_cq {
            read,
            readfrom,
            readerr,
            sread,
            sreadfrom,
            signal,
            strerror: describe
        });
        fid_cq { fid, ops: &TABLE }
    }

    fn close(&self) -> Result {
        self.queue.check_unbound()
    }

    unsafe fn control(&self, command: i32, argument: Opaque) -> Result {
        let answer = match (command, self.queue.descriptor()) {
            (FI_GETWAIT, descriptor) => descriptor.ok_or(Code(FI_ENODATA))?.as_raw_fd(),
            (FI_GETWAITOBJ, Some(_)) => FI_WAIT_FD as i32,
            (FI_GETWAITOBJ, None) => self.queue.wait_object as i32,
            _ => return Err(Code(FI_ENOSYS)),
        };
        // SAFETY: both commands take room for an integer.
        *given(unsafe { argument.cast::<i32>().as_mut() })? = answer;
        Ok(())
    }
}

pub(super) unsafe extern "C" fn open(
    domain: Fid,
    attributes: *mut fi_cq_attr,
    out: *mut Fid,
    context: Opaque,
) -> i32 {
    // SAFETY: the contract of `entry`.
    status(|| unsafe {
        let attributes = given(attributes.as_mut())?;
        ensure(attributes.flags & !FI_AFFINITY == 0, FI_EBADFLAGS)?;
        ensure(attributes.format <= FI_CQ_FORMAT_TAGGED, FI_EINVAL)?;
        if attributes.format == FI_CQ_FORMAT_UNSPEC {
            attributes.format = FI_CQ_FORMAT_CONTEXT;
        }
        let queue = Part::new(Queue::new(attributes.size, attributes.wait_obj)?, state(domain)?);
        let text = RefCell::new([0; ERROR_TEXT_BYTES]);
        publish(Completions { queue, format: attributes.format, text }, out, context)
    })
}

impl Completions {
    /// # Safety
    ///
    /// `out` and `sources` are null or have room for `len` elements.
    #[inline(always)]
    unsafe fn read(&self, out: Opaque, len: usize, sources: *mut u64) -> Result<usize> {
        /// # Safety
        ///
        /// `Format` is a prefix of the entry's fields, and `out` has room for one at `position`.
        #[inline(always)]
        unsafe fn put<Format>(entry: &Entry, out: Opaque, position: usize) {
            let from = (&raw const entry.fields).cast::<MaybeUninit<usize>>();
            // Word by word, as it was just written: a wider load would wait for those stores.
            for word in 0..size_of::<Format>() / size_of::<usize>() {
                // SAFETY: the caller's promise.
                unsafe {
                    out.cast::<Format>()
                        .add(position)
                        .cast::<MaybeUninit<usize>>()
                        .add(word)
                        .write(from.add(word).read_volatile())
                }
            }
        }

        ensure(len == 0 || !out.is_null(), FI_EINVAL)?;
        // SAFETY: the caller's promise, and `position < len`.
        self.queue.read(len, |position, entry| unsafe {
            match self.format {
                FI_CQ_FORMAT_TAGGED => put::<fi_cq_tagged_entry>(entry, out, position),
                FI_CQ_FORMAT_DATA => put::<fi_cq_data_entry>(entry, out, position),
                FI_CQ_FORMAT_MSG => put::<fi_cq_msg_entry>(entry, out, position),
                _ => put::<fi_cq_entry>(entry, out, position),
            }
            if !sources.is_null() {
                sources.add(position).write(entry.source);
            }
        })
    }
}

unsafe extern "C" fn read(queue: Fid, out: Opaque, len: usize) -> isize {
    // SAFETY: the contract of `entry`.
    count(|| unsafe { state::<Completions>(queue)?.read(out, len, null_mut()) })
}

unsafe extern "C" fn readfrom(queue: Fid, out: Opaque, len: usize, sources: *mut u64) -> isize {
    // SAFETY: the contract of `entry`.
    count(|| unsafe { state::<Completions>(queue)?.read(out, len, sources) })
}

unsafe extern "C" fn sread(
    queue: Fid,
    out: Opaque,
    len: usize,
    condition: Opaque,
    timeout_ms: i32,
) -> isize {
    // SAFETY: the contract of `entry`.
    unsafe { sreadfrom(queue, out, len, null_mut(), condition, timeout_ms) }
}

/// A wait condition is only a hint, so the first entry ends the wait.
unsafe extern "C" fn sreadfrom(
    queue: Fid,
    out: Opaque,
    len: usize,
    sources: *mut u64,
    _condition: Opaque,
    timeout_ms: i32,
) -> isize {
    // SAFETY: the contract of `entry`.
    count(|| unsafe {
        let completions = state::<Completions>(queue)?;
        let timeout = u64::try_from(timeout_ms).ok().map(Duration::from_millis);
        completions.queue.block(timeout, || completions.read(out, len, sources))
    })
}

unsafe extern "C" fn readerr(queue: Fid, out: *mut fi_cq_err_entry, _flags: u64) -> isize {
    // SAFETY: the contract of `entry`. `out` is reached field by field, since before version 1.5
    // it lacks the last one.
    count(|| unsafe {
        let completions = state::<Completions>(queue)?;
        ensure(!out.is_null(), FI_EINVAL)?;
        let Failure { entry, error } = completions.queue.take_failure().ok_or(Code(FI_EAGAIN))?;
        out.cast::<fi_cq_tagged_entry>().write(entry.fields);
        (*out).olen =
            if let Some(Error::Truncated { len }) = error { len - entry.fields.len } else { 0 };
        let Code(code) = error.map_or(Code(FI_ENOMSG), Code::from);
        ((*out).err, (*out).prov_errno) = (code, code);

        let text = &mut *completions.text.borrow_mut();
        let mut room = &mut text[..ERROR_TEXT_BYTES - 1];
        // Words that do not fit are cut off.
        let _ = match error {
            Some(error) => write!(room, "{error}"),
            None => room.write_all(b"no message matches"),
        };
        let len = ERROR_TEXT_BYTES - 1 - room.len();
        text[len] = 0;
        if completions.queue.api_version() < version(1, 5) {
            (*out).err_data = text.as_mut_ptr().cast();
        } else if (*out).err_data_size == 0
            || (*out).err_data.is_null()
            || (*out).err_data == text.as_mut_ptr().cast()
        {
            ((*out).err_data, (*out).err_data_size) = (text.as_mut_ptr().cast(), 0);
        } else {
            (*out).err_data_size = copy_text(&text[..len], (*out).err_data, (*out).err_data_size);
        }
        Ok(1)
    })
}

unsafe extern "C" fn signal(queue: Fid) -> i32 {
    // SAFETY: the contract of `entry`, but for overlap: this touches nothing that a reader changes.
    status(|| unsafe { state::<Completions>(queue)?.queue.signal() })
}

pub(super) unsafe extern "C" fn describe(
    _: Fid,
    code: i32,
    data: *const c_char,
    out: *mut c_char,
    room: usize,
) -> *const c_char {
    // SAFETY: the contract of `entry`; the data of an error is a string that `readerr` wrote.
    unsafe {
        let text = match code {
            _ if !data.is_null() => data,
            FI_ETRUNC => c"the buffer is too short for the message".as_ptr(),
            _ => libc::strerror(code),
        };
        if copy_text(CStr::from_ptr(text).to_bytes(), out, room) == 0 { text } else { out }
    }
}

pub(super) unsafe extern "C" fn try_wait(_fabric: Fid, objects: *const Fid, len: i32) -> i32 {
    // SAFETY: the contract of `entry`: the array has `len` elements.
    status(|| unsafe {
        ensure(len == 0 || len > 0 && !objects.is_null(), FI_EINVAL)?;
        (0..len as usize).try_for_each(|position| {
            let object = *objects.add(position);
            ensure(super::is_ours(object), FI_EINVAL)?;
            // No event ever comes, so none can be missed.
            if (*object).fclass == FI_CLASS_EQ {
                Ok(())
            } else {
                state::<Completions>(object)?.queue.arm()
            }
        })
    })
}
