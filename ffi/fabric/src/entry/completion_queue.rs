//! `fi_cq_*`.

use std::ffi::c_void;
use std::io::Write;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, PoisonError};

use spinwire::Error;

use super::member::DomainReference;
use super::object::{Class, copy_text, count, state, status, strerror};
use super::wait;
use crate::abi::*;
use crate::attributes::ERROR_TEXT_BYTES;
use crate::error::{Code, Result, ensure};
use crate::resources::{CompletionQueue, ErrorEntry, WaitObject, Waitable};

/// A read makes up to so many passes while they do work that brings no entry, such as connecting. An
/// MPI takes `FI_EAGAIN` to mean that there is nothing to do, and may give up the processor.
const MAX_PASSES: usize = 16;

pub struct QueueObject {
    pub domain: DomainReference,
    pub index: usize,
    format: u32,
    wait_object: Arc<WaitObject>,
    /// The words for the last error, which the program may borrow until its next read.
    error_text: Mutex<[u8; ERROR_TEXT_BYTES]>,
}

impl QueueObject {
    pub fn open(domain: DomainReference, attributes: &mut fi_cq_attr) -> Result<Self> {
        ensure(attributes.flags & !FI_AFFINITY == 0, FI_EBADFLAGS)?;
        ensure(attributes.format <= FI_CQ_FORMAT_TAGGED, FI_EINVAL)?;
        if attributes.format == FI_CQ_FORMAT_UNSPEC {
            attributes.format = FI_CQ_FORMAT_CONTEXT;
        }
        let wait_object = Arc::new(WaitObject::new(attributes.wait_obj)?);
        let index = domain
            .for_control()
            .resources
            .queues
            .insert(CompletionQueue::new(Arc::clone(&wait_object)));
        let error_text = Mutex::new([0; ERROR_TEXT_BYTES]);
        Ok(Self { domain, index, format: attributes.format, wait_object, error_text })
    }

    /// # Safety
    ///
    /// The caller is a data call.
    pub unsafe fn try_wait(&self) -> Result {
        // SAFETY: the caller's promise.
        unsafe {
            wait::try_wait(&self.domain, Waitable::Queue(self.index), &self.wait_object, |domain| {
                let queue = &mut domain.resources.queues[self.index];
                queue.len() != 0 || queue.take_signal()
            })
        }
    }

    /// # Safety
    ///
    /// `out` has room for `len` entries, and `sources` is null or has room for as many.
    #[inline(always)]
    unsafe fn copy_out(
        &self,
        queue: &mut CompletionQueue,
        out: *mut usize,
        len: usize,
        sources: *mut u64,
    ) -> Result<usize> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.format {
                FI_CQ_FORMAT_TAGGED => copy_as::<fi_cq_tagged_entry>(queue, out, len, sources),
                FI_CQ_FORMAT_DATA => copy_as::<fi_cq_data_entry>(queue, out, len, sources),
                FI_CQ_FORMAT_MSG => copy_as::<fi_cq_msg_entry>(queue, out, len, sources),
                _ => copy_as::<fi_cq_entry>(queue, out, len, sources),
            }
        }
    }
}

/// # Safety
///
/// As for [`QueueObject::copy_out`], and `Format` is a prefix of an entry's fields.
#[inline(always)]
unsafe fn copy_as<Format>(
    queue: &mut CompletionQueue,
    out: *mut usize,
    len: usize,
    sources: *mut u64,
) -> Result<usize> {
    let words = size_of::<Format>() / size_of::<usize>();
    // SAFETY: the caller's promise, and `position < len`.
    queue.read(len, |position, entry| unsafe {
        let from = (&raw const entry.fields).cast::<usize>();
        // Word by word, as it was just written: a wider load would wait for those stores.
        for word in 0..words {
            out.add(position * words + word).write(from.add(word).read_volatile());
        }
        if !sources.is_null() {
            sources.add(position).write(entry.source);
        }
    })
}

impl Class for QueueObject {
    type Public = fid_cq;
    const CLASS: usize = FI_CLASS_CQ;

    fn public(&self, fid: fid) -> fid_cq {
        const TABLE: fi_ops_cq =
            table!(fi_ops_cq { read, readfrom, readerr, sread, sreadfrom, signal, strerror });
        fid_cq { fid, ops: &TABLE }
    }

    fn close(&self) -> Result {
        self.domain.for_control().close_waitable(Waitable::Queue(self.index))
    }

    unsafe fn control(&self, command: i32, argument: *mut c_void) -> Result {
        // SAFETY: the caller's promise.
        unsafe { wait::control(&self.wait_object, command, argument) }
    }
}

/// # Safety
///
/// The contract of `entry`.
#[inline(always)]
unsafe fn poll(object: Fid, out: *mut usize, len: usize, sources: *mut u64) -> Result<usize> {
    // SAFETY: the caller's promise.
    unsafe {
        let object = state::<QueueObject>(object)?;
        ensure(len == 0 || !out.is_null(), FI_EINVAL)?;
        let mut domain = object.domain.for_data();
        let mut queue = &mut domain.resources.queues[object.index];
        let needs_progress = len == 0 || !queue.has_entries();
        if needs_progress {
            // Programs read until `FI_EAGAIN` before they act on what they have read. A second pass
            // so soon after the first would only keep them waiting.
            ensure(!queue.take_drained() || len == 0, FI_EAGAIN)?;
            let mut passes = 0;
            loop {
                let work = domain.progress(Waitable::Queue(object.index));
                (queue, passes) = (&mut domain.resources.queues[object.index], passes + 1);
                if work == 0 || len == 0 || queue.len() != 0 || passes == MAX_PASSES {
                    break;
                }
            }
        }
        let taken = object.copy_out(queue, out, len, sources)?;
        queue.set_drained(needs_progress && taken < len);
        Ok(taken)
    }
}

// Each has a closure of its own, since `catch_unwind` is inlined only into a single caller.
unsafe extern "C" fn read(object: Fid, out: *mut usize, len: usize) -> isize {
    // SAFETY: the contract of `entry`.
    count(|| unsafe { poll(object, out, len, null_mut()) })
}

unsafe extern "C" fn readfrom(
    object: Fid,
    out: *mut usize,
    len: usize,
    sources: *mut u64,
) -> isize {
    // SAFETY: the contract of `entry`.
    count(|| unsafe { poll(object, out, len, sources) })
}

unsafe extern "C" fn sread(
    object: Fid,
    out: *mut usize,
    len: usize,
    condition: Opaque,
    timeout_ms: i32,
) -> isize {
    // SAFETY: the contract of `entry`.
    unsafe { sreadfrom(object, out, len, null_mut(), condition, timeout_ms) }
}

/// A wait condition is only a hint, so the first entry ends the wait.
unsafe extern "C" fn sreadfrom(
    object: Fid,
    out: *mut usize,
    len: usize,
    sources: *mut u64,
    _condition: Opaque,
    timeout_ms: i32,
) -> isize {
    // SAFETY: the contract of `entry`.
    count(|| unsafe {
        let (object, mut signals_before) = (state::<QueueObject>(object)?, None);
        ensure(len == 0 || !out.is_null(), FI_EINVAL)?;
        let waitable = Waitable::Queue(object.index);
        let read =
            wait::block(&object.domain, waitable, &object.wait_object, timeout_ms, |domain| {
                let queue = &mut domain.resources.queues[object.index];
                let before = *signals_before.get_or_insert(queue.signals());
                let is_over = queue.len() != 0 || queue.take_signal() || queue.signals() != before;
                is_over.then(|| object.copy_out(queue, out, len, sources))
            });
        read?.ok_or(Code(FI_EAGAIN))
    })
}

unsafe extern "C" fn readerr(object: Fid, out: *mut fi_cq_err_entry, _flags: u64) -> isize {
    // SAFETY: the contract of `entry`. `out` is reached field by field, since it has `err_data_size`
    // only from version 1.5 on, and after that the source from 1.20 on.
    count(|| unsafe {
        let object = state::<QueueObject>(object)?;
        ensure(!out.is_null(), FI_EINVAL)?;
        let popped = object.domain.for_data().resources.queues[object.index].pop_error();
        let (ErrorEntry { entry, error }, api_version) =
            (popped.ok_or(Code(FI_EAGAIN))?, object.domain.api_version);
        out.cast::<fi_cq_tagged_entry>().write(entry.fields);
        (*out).olen =
            if let Some(Error::Truncated { len }) = error { len - entry.fields.len } else { 0 };
        let Code(code) = error.map_or(Code(FI_ENOMSG), Code::from);
        ((*out).err, (*out).prov_errno) = (code, code);
        if api_version >= version(1, 20) {
            out.add(1).cast::<u64>().write(entry.source);
        }

        let mut text = object.error_text.lock().unwrap_or_else(PoisonError::into_inner);
        let (len, own) = (describe(error, &mut text), text.as_mut_ptr().cast());
        let lent = if code == FI_ECANCELED { null_mut() } else { own };
        if api_version < version(1, 5) {
            (*out).err_data = lent;
        } else if (*out).err_data_size == 0 || (*out).err_data.is_null() || (*out).err_data == own {
            ((*out).err_data, (*out).err_data_size) = (lent, 0);
        } else if code == FI_ECANCELED {
            (*out).err_data_size = 0;
        } else {
            (*out).err_data_size = copy_text(&text[..len], (*out).err_data, (*out).err_data_size);
        }
        Ok(1)
    })
}

/// Writes an error's words and a terminator, and returns their length. Words that do not fit are cut off.
fn describe(error: Option<Error>, text: &mut [u8; ERROR_TEXT_BYTES]) -> usize {
    let mut room = &mut text[..ERROR_TEXT_BYTES - 1];
    let _ = match error {
        Some(error) => write!(room, "{error}"),
        None => room.write_all(b"no message matches"),
    };
    let len = ERROR_TEXT_BYTES - 1 - room.len();
    text[len] = 0;
    len
}

unsafe extern "C" fn signal(object: Fid) -> i32 {
    // SAFETY: the contract of `entry`. This takes no lock, so it may overlap any call.
    status(|| unsafe { state::<QueueObject>(object)?.wait_object.signal() })
}
