//! Data that is not one slice.

use super::Error;

/// Data that writes itself out, piece by piece.
///
/// Offsets mostly ascend, but a piece may be asked for again. A panic in any method aborts the
/// process, since a frame is half built; return an error instead, which fails the operation with it.
pub trait Pack: Send {
    /// The total length, asked for once.
    fn packed_len(&self) -> usize;
    /// Fills all of `out` with the bytes from `offset` on.
    fn pack(&mut self, offset: usize, out: &mut [u8]) -> Result<(), Error>;
    /// Called exactly once for each operation, when it is over or was refused.
    fn finish(&mut self) {}
}

/// Data that reads itself in, piece by piece. What [`Pack`] says of panics holds here too.
pub trait Unpack: Send {
    /// The most bytes that it takes, asked for once.
    fn capacity(&self) -> usize;
    /// Takes the bytes from `offset` on. Offsets ascend.
    fn unpack(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error>;
    /// Called exactly once for each operation, when it is over or was refused.
    fn finish(&mut self) {}
}

/// A list of slices that is sent or received as if they were joined.
///
/// A list of `&[u8]` can be sent, and one of `&mut [u8]` received into.
#[derive(Debug)]
pub struct Slices<'list, S> {
    slices: &'list mut [S],
    /// The slice that was used last and its offset, so that ascending pieces cost no search.
    cursor: (usize, usize),
}

impl<'list, S: AsRef<[u8]>> Slices<'list, S> {
    /// Joins `slices` in order.
    pub fn new(slices: &'list mut [S]) -> Self {
        Self { slices, cursor: (0, 0) }
    }

    fn total(&self) -> usize {
        self.slices.iter().fold(0, |sum, slice| sum.saturating_add(slice.as_ref().len()))
    }

    /// Shows `visit` each slice that a range touches, the range within it, and the bytes before.
    fn walk(
        &mut self,
        offset: usize,
        len: usize,
        mut visit: impl FnMut(&mut S, core::ops::Range<usize>, usize),
    ) -> Result<(), Error> {
        if offset < self.cursor.1 {
            self.cursor = (0, 0);
        }
        let mut done = 0;
        while done < len {
            let (index, start) = self.cursor;
            let slice = self.slices.get_mut(index).ok_or(Error::Packing)?;
            let (at, slice_len) = (offset + done - start, slice.as_ref().len());
            if at < slice_len {
                let part = (slice_len - at).min(len - done);
                visit(slice, at..at + part, done);
                done += part;
            } else {
                self.cursor = (index + 1, start + slice_len);
            }
        }
        Ok(())
    }
}

impl<S: AsRef<[u8]> + Send> Pack for Slices<'_, S> {
    fn packed_len(&self) -> usize {
        self.total()
    }

    fn pack(&mut self, offset: usize, out: &mut [u8]) -> Result<(), Error> {
        self.walk(offset, out.len(), |slice, range, done| {
            out[done..][..range.len()].copy_from_slice(&slice.as_ref()[range])
        })
    }
}

impl<S: AsRef<[u8]> + AsMut<[u8]> + Send> Unpack for Slices<'_, S> {
    fn capacity(&self) -> usize {
        self.total()
    }

    fn unpack(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        self.walk(offset, bytes.len(), |slice, range, done| {
            let part = &bytes[done..][..range.len()];
            slice.as_mut()[range].copy_from_slice(part);
        })
    }
}
