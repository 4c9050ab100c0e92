//! The memory of one operation: the raw layer under the owned and scoped forms.

#![allow(unsafe_code)]

use core::{hint::cold_path, mem, ptr::NonNull};

use crate::memory::{copy_arrived, copy_bytes};
use crate::types::{Buffer, Error, Pack, Refused, Release, Unpack, no_unwind};

/// Valid from its construction until [`Data::finish`]. It frees nothing when dropped, so that a
/// request whose memory a peer may still write can simply be abandoned.
pub(crate) struct Data {
    start: NonNull<u8>,
    len: usize,
    shape: Shape,
}

enum Shape {
    Owned { capacity: usize, release: Option<Release> },
    Sink,
    Source,
    Packed(NonNull<dyn Pack>),
    Unpacked(NonNull<dyn Unpack>),
}

// SAFETY: every shape stands for something that is `Send`: a buffer, a borrow of bytes, or an
// exclusive borrow of a `Pack` or an `Unpack`.
unsafe impl Send for Data {}

impl Default for Data {
    fn default() -> Self {
        Buffer::empty().into()
    }
}

impl From<Buffer> for Data {
    fn from(buffer: Buffer) -> Self {
        let len = buffer.len();
        let (start, capacity, release) = buffer.into_raw_parts();
        Self { start, len, shape: Shape::Owned { capacity, release } }
    }
}

/// Each constructor's contract: the borrow lasts until `finish`.
impl Data {
    pub unsafe fn source(bytes: &[u8]) -> Self {
        Self { start: NonNull::from(bytes).cast(), len: bytes.len(), shape: Shape::Source }
    }

    pub unsafe fn sink(bytes: &mut [u8]) -> Self {
        Self { len: bytes.len(), start: NonNull::from(bytes).cast(), shape: Shape::Sink }
    }

    pub unsafe fn packed(object: &mut dyn Pack) -> Self {
        let len = object.packed_len();
        // SAFETY: only the lifetime changes, for which the caller vouches.
        let object =
            unsafe { mem::transmute::<NonNull<dyn Pack + '_>, NonNull<dyn Pack>>(object.into()) };
        Self { start: NonNull::dangling(), len, shape: Shape::Packed(object) }
    }

    pub unsafe fn unpacked(object: &mut dyn Unpack) -> Self {
        let len = object.capacity();
        // SAFETY: as in `packed`.
        let object = unsafe {
            mem::transmute::<NonNull<dyn Unpack + '_>, NonNull<dyn Unpack>>(object.into())
        };
        Self { start: NonNull::dangling(), len, shape: Shape::Unpacked(object) }
    }
}

impl Data {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Only owned memory can be leaked, and so only it may be exposed for a peer to write.
    pub fn is_owned(&self) -> bool {
        matches!(self.shape, Shape::Owned { .. })
    }

    pub fn is_contiguous(&self) -> bool {
        !matches!(self.shape, Shape::Packed(_) | Shape::Unpacked(_))
    }

    /// A range to be read, if the data is in one piece.
    pub fn readable(&self, offset: usize, len: usize) -> Option<NonNull<[u8]>> {
        let inside = offset <= self.len && len <= self.len - offset;
        // SAFETY: contiguous data has `self.len` bytes at `start`.
        (inside && self.is_contiguous())
            .then(|| NonNull::slice_from_raw_parts(unsafe { self.start.add(offset) }, len))
    }

    /// A range to be written, if the data is in one piece.
    #[inline]
    pub fn writable(&self, offset: usize, len: usize) -> Option<NonNull<[u8]>> {
        self.readable(offset, len).filter(|_| !matches!(self.shape, Shape::Source))
    }

    /// A range that no peer or transport is using, if the data is in one piece.
    pub fn bytes(&self, offset: usize, len: usize) -> Option<&[u8]> {
        // SAFETY: the range is valid, and whatever may write it has not been given this range.
        self.readable(offset, len).map(|range| unsafe { range.as_ref() })
    }

    /// Like [`Data::bytes`], for writing.
    pub fn bytes_mut(&mut self, offset: usize, len: usize) -> Option<&mut [u8]> {
        // SAFETY: as in `bytes`, and the memory is lent to this operation alone.
        self.writable(offset, len).map(|mut range| unsafe { range.as_mut() })
    }

    /// Fills `out` from `offset` on.
    #[inline]
    pub fn read(&mut self, offset: usize, out: &mut [u8]) -> Result<(), Error> {
        match (self.readable(offset, out.len()), &mut self.shape) {
            // SAFETY: the range is valid, and `out` is exclusive, so they do not overlap.
            (Some(range), _) => unsafe {
                copy_bytes(range.cast().as_ptr(), out.as_mut_ptr(), out.len())
            },
            (None, Shape::Packed(object)) => {
                // SAFETY: the object is borrowed exclusively until `finish`.
                no_unwind(|| unsafe { object.as_mut() }.pack(offset, out))?
            }
            (None, _) => return Err(Error::Packing),
        }
        Ok(())
    }

    /// Puts `bytes` at the start, if the data is in one piece and has room for them.
    #[inline(always)]
    pub fn copy_in(&mut self, bytes: &[u8]) -> bool {
        let fits =
            matches!(self.shape, Shape::Owned { .. } | Shape::Sink) && bytes.len() <= self.len;
        if fits {
            // SAFETY: the range is valid and lent to this operation alone, so `bytes` is elsewhere.
            unsafe { copy_arrived(bytes.as_ptr(), self.start.as_ptr(), bytes.len()) };
        }
        fits
    }

    /// Puts `bytes` at `offset`, and drops those that lie past the end.
    #[inline]
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        let bytes = &bytes[..bytes.len().min(self.len.saturating_sub(offset))];
        match (self.writable(offset, bytes.len()), &mut self.shape) {
            // SAFETY: the range is valid and lent to this operation alone, so `bytes` is elsewhere.
            (Some(range), _) => unsafe {
                copy_bytes(bytes.as_ptr(), range.cast().as_ptr(), bytes.len())
            },
            _ if bytes.is_empty() => {}
            (None, Shape::Unpacked(object)) => {
                // SAFETY: the object is borrowed exclusively until `finish`.
                no_unwind(|| unsafe { object.as_mut() }.unpack(offset, bytes))?
            }
            (None, _) => return Err(Error::Packing),
        }
        Ok(())
    }

    /// Passes on what the checks of its operation found, or else gives the memory back with their error.
    #[inline]
    pub fn unless_refused<C>(mut self, checked: Result<C, Error>) -> Result<(C, Self), Refused> {
        match checked {
            Ok(found) => Ok((found, self)),
            Err(error) => Err(Refused { error, buffer: self.finish() }),
        }
    }

    /// Ends the operation's use of the memory, and returns the buffer if it was owned. No bytes remain.
    #[inline(always)]
    pub fn finish(&mut self) -> Buffer {
        let len = mem::take(&mut self.len);
        if let Shape::Owned { capacity, release } = self.shape {
            self.shape = Shape::Source;
            // SAFETY: these are the parts of a buffer that was taken apart, and now they are gone.
            return unsafe { Buffer::reassemble(self.start, len, capacity, release) };
        }
        cold_path();
        if !self.is_contiguous() {
            self.finish_object();
        }
        Buffer::empty()
    }

    #[cold]
    fn finish_object(&mut self) {
        match mem::replace(&mut self.shape, Shape::Source) {
            // SAFETY: the object is borrowed exclusively until now.
            Shape::Packed(mut object) => no_unwind(|| unsafe { object.as_mut() }.finish()),
            // SAFETY: likewise.
            Shape::Unpacked(mut object) => no_unwind(|| unsafe { object.as_mut() }.finish()),
            Shape::Owned { .. } | Shape::Sink | Shape::Source => {}
        }
    }
}
