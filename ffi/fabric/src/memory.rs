//! The program's memory: the buffers of operations, and registered regions.

#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, PoisonError};

use arrayvec::ArrayVec;
use spinwire::{Access, Buffer, Context, HeapBuffer, Region};

use crate::abi::{FI_EINVAL, FI_EMSGSIZE};
use crate::error::{Code, Result, ensure};

/// The most buffers, and the most remote ranges, of one operation.
pub const IOV_LIMIT: usize = 8;
pub const MAX_BYTES: usize = isize::MAX as usize;
/// Nothing is mapped below this.
const FIRST_PAGE: usize = 4096;

#[inline(always)]
fn checked_start(start: *mut u8, len: usize) -> Result<NonNull<u8>> {
    match NonNull::new(start) {
        Some(start) if len <= MAX_BYTES => Ok(start),
        _ => {
            std::hint::cold_path();
            ensure(len <= MAX_BYTES, FI_EMSGSIZE)?;
            (len == 0).then(NonNull::dangling).ok_or(Code(FI_EINVAL))
        }
    }
}

/// Bytes that belong to an operation until its completion.
pub struct UserBuffer {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: it stands for an exclusive borrow of plain bytes.
unsafe impl Send for UserBuffer {}

impl UserBuffer {
    /// # Safety
    ///
    /// The memory is as [`Buffer::from_raw_parts`] demands, until the operation has ended.
    #[inline(always)]
    pub unsafe fn new(start: *mut u8, len: usize) -> Result<Self> {
        Ok(Self { start: checked_start(start, len)?, len })
    }

    /// Takes the first `len` bytes away, or as many as there are.
    pub fn split_off_front(&mut self, len: usize) -> Self {
        let front = Self { start: self.start, len: len.min(self.len) };
        // SAFETY: the offset is within the buffer, or at its end.
        self.start = unsafe { self.start.add(front.len) };
        self.len -= front.len;
        front
    }
}

impl Default for UserBuffer {
    fn default() -> Self {
        Self { start: NonNull::dangling(), len: 0 }
    }
}

impl From<UserBuffer> for Buffer {
    #[inline(always)]
    fn from(UserBuffer { start, len }: UserBuffer) -> Self {
        // SAFETY: the promise of `UserBuffer::new`.
        unsafe { Self::from_raw_parts(start, len, None) }
    }
}

impl Deref for UserBuffer {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        // SAFETY: the promise of `new`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl DerefMut for UserBuffer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the promise of `new`. Only the buffers of receives and results are written.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

/// A scatter-gather list, without empty buffers.
#[derive(Default)]
pub struct IoVector {
    buffers: ArrayVec<UserBuffer, IOV_LIMIT>,
    len: usize,
}

impl From<UserBuffer> for IoVector {
    fn from(buffer: UserBuffer) -> Self {
        Self { len: buffer.len, buffers: (buffer.len != 0).then_some(buffer).into_iter().collect() }
    }
}

impl IoVector {
    pub fn push(&mut self, buffer: UserBuffer) -> Result {
        self.len += buffer.len;
        ensure(self.len <= MAX_BYTES, FI_EMSGSIZE)?;
        ensure(buffer.len == 0 || self.buffers.try_push(buffer).is_ok(), FI_EINVAL)
    }

    /// In bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_contiguous(&self) -> bool {
        self.buffers.len() <= 1
    }

    /// Takes away the start of the first buffer, up to `len` bytes.
    pub fn split_off_front(&mut self, len: usize) -> UserBuffer {
        let Some(first) = self.buffers.first_mut() else { return UserBuffer::default() };
        let front = first.split_off_front(len);
        if first.len == 0 {
            self.buffers.remove(0);
        }
        self.len -= front.len;
        front
    }

    /// Moves the first `len` bytes to the end of `out`.
    pub fn gather(&mut self, len: usize, out: &mut Vec<u8>) {
        let end = out.len() + len.min(self.len);
        while out.len() < end {
            out.extend_from_slice(&self.split_off_front(end - out.len()));
        }
    }

    /// The whole as one buffer on the heap.
    pub fn into_copy(mut self) -> Buffer {
        let mut copy = Vec::with_capacity(self.len);
        self.gather(self.len, &mut copy);
        Buffer::from_vec(copy)
    }

    /// Writes `bytes` from `offset` on, and drops those that lie past the end.
    pub fn scatter(&mut self, mut offset: usize, mut bytes: &[u8]) {
        for buffer in &mut self.buffers {
            let skipped = offset.min(buffer.len);
            let (part, rest) = bytes.split_at(bytes.len().min(buffer.len - skipped));
            buffer[skipped..][..part.len()].copy_from_slice(part);
            (offset, bytes) = (offset - skipped, rest);
        }
    }
}

/// Bytes that peers and the program may both use at any time, so no reference to them is made.
pub struct RegisteredMemory {
    /// Null for the address space, in which an offset is an address.
    start: *mut u8,
    len: usize,
}

// SAFETY: it stands for a shared borrow of atomic bytes.
unsafe impl Send for RegisteredMemory {}

/// Makes the elements that no instruction can update atomic among the domains of this process.
static WIDE_ELEMENTS: Mutex<()> = Mutex::new(());

impl RegisteredMemory {
    /// # Safety
    ///
    /// The memory is valid for what peers may do to it, until the region is closed.
    pub unsafe fn new(start: *mut u8, len: usize) -> Self {
        // A program may register all that lies above an address, which is more than can be there.
        Self { start, len: len.min(MAX_BYTES.saturating_sub(start.addr())) }
    }

    pub fn address(&self) -> u64 {
        self.start.addr() as u64
    }

    pub fn contains(&self, offset: usize, len: usize) -> bool {
        len <= self.len && offset <= self.len - len && self.start.addr() + offset >= FIRST_PAGE
    }

    /// Makes it a region of one worker, which must be deregistered before `self` is dropped.
    pub fn register(&self, cx: &mut Context, key: u64, access: Access) -> Result<Region> {
        // SAFETY: the promise of `new`. A worker never makes a reference to a region by itself.
        unsafe {
            Ok(match NonNull::new(self.start) {
                Some(start) => {
                    cx.register_as(key, Buffer::from_raw_parts(start, self.len, None), access)?
                }
                None => cx.register_address_space(key, self.len, access)?,
            })
        }
    }

    /// Replaces the little-endian element of `size` bytes at `offset` with what `change` makes of
    /// it, unless that is `None`, and returns its earlier value.
    pub fn update(
        &self,
        offset: usize,
        size: usize,
        change: impl Fn(u128) -> Option<u128>,
    ) -> u128 {
        assert!(size <= size_of::<u128>() && self.contains(offset, size));
        let element =
            std::ptr::with_exposed_provenance_mut::<u8>(self.start.expose_provenance() + offset);
        macro_rules! update {
            ($atomic:ty) => {{
                // SAFETY: the element has this type's size and alignment.
                let atomic = unsafe { <$atomic>::from_ptr(element.cast()) };
                let change = |old| change(u128::from(old)).map(|new| new as _);
                atomic.fetch_update(SeqCst, SeqCst, change).unwrap_or_else(|old| old).into()
            }};
        }
        match if element.addr().is_multiple_of(size) { size } else { 0 } {
            1 => update!(AtomicU8),
            2 => update!(AtomicU16),
            4 => update!(AtomicU32),
            8 => update!(AtomicU64),
            _ => {
                let _held = WIDE_ELEMENTS.lock().unwrap_or_else(PoisonError::into_inner);
                let mut bytes = [0; size_of::<u128>()];
                // SAFETY: both sides have `size` bytes.
                unsafe { element.copy_to(bytes.as_mut_ptr(), size) };
                let old = u128::from_le_bytes(bytes);
                if let Some(new) = change(old) {
                    // SAFETY: likewise.
                    unsafe { element.copy_from(new.to_le_bytes().as_ptr(), size) };
                }
                old
            }
        }
    }
}
