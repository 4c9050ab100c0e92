//! Memory that can be passed to another process as a descriptor.

use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::io::Errno;

use crate::mapping::check_available;
use crate::{Error, Mapping, Result, Shortage, above_stdio};

/// A nameless file in memory, whose size can never change.
#[derive(Debug)]
pub struct MemoryFile {
    descriptor: OwnedFd,
    len: usize,
}

const FIXED_SIZE: SealFlags = SealFlags::SHRINK.union(SealFlags::GROW).union(SealFlags::SEAL);
const LARGEST_PIECE_BYTES: u64 = 2 << 20;
const SMALLEST_PIECE_BYTES: u64 = 4096;

impl MemoryFile {
    /// `len` zero bytes, all allocated now. `label` shows in the process's list of mappings.
    pub fn create(label: &CStr, len: usize) -> Result<Self> {
        Self::unsealed(label, len)?.seal(FIXED_SIZE)
    }

    /// Like [`create`](Self::create), but the mapping that comes with it is the only way to write it.
    pub fn create_read_only(label: &CStr, len: usize) -> Result<(Self, Mapping)> {
        let file = Self::unsealed(label, len)?;
        let mapping = Mapping::shared(&file)?;
        Ok((file.seal(FIXED_SIZE | SealFlags::FUTURE_WRITE)?, mapping))
    }

    fn seal(self, seals: SealFlags) -> Result<Self> {
        fs::fcntl_add_seals(&self.descriptor, seals)
            .map_err(Error::during("seal shared memory"))?;
        Ok(self)
    }

    /// Like [`create`](Self::create), but no page is allocated yet.
    pub(crate) fn sparse(label: &CStr, len: usize) -> Result<Self> {
        let descriptor = Self::empty(label, len)?;
        fs::ftruncate(&descriptor, len as u64).map_err(Error::during("create shared memory"))?;
        Self { descriptor, len }.seal(FIXED_SIZE)
    }

    /// An empty file, if the limits let it grow to `len` bytes.
    fn empty(label: &CStr, len: usize) -> Result<OwnedFd> {
        // Passing this limit would raise SIGXFSZ.
        if Shortage::FileSize.limit().is_some_and(|limit| len as u64 > limit) {
            return Err(Error::shortage(len, Shortage::FileSize));
        }
        check_available(len)?;
        fs::memfd_create(label, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)
            .and_then(above_stdio)
            .map_err(Error::during("create shared memory"))
    }

    fn unsealed(label: &CStr, len: usize) -> Result<Self> {
        let descriptor = Self::empty(label, len)?;
        let allocate = |at, len| fs::fallocate(&descriptor, FallocateFlags::empty(), at, len);
        match in_pieces(len as u64, allocate) {
            Err(Errno::NOSPC | Errno::NOMEM | Errno::FBIG) => {
                return Err(Error::shortage(len, Shortage::Available));
            }
            // Some sandboxes lack the call. Mapping the file allocates its pages too.
            Err(Errno::OPNOTSUPP | Errno::NOSYS) => fs::ftruncate(&descriptor, len as u64),
            other => other,
        }
        .map_err(Error::during("allocate shared memory"))?;
        Ok(Self { descriptor, len })
    }

    /// Takes a descriptor from another process, if it is a memory file of fixed size.
    pub fn adopt(descriptor: OwnedFd) -> Option<Self> {
        let sealed = fs::fcntl_get_seals(&descriptor).ok()?.contains(FIXED_SIZE);
        let len = usize::try_from(fs::fstat(&descriptor).ok()?.st_size).ok()?;
        (sealed && len > 0).then_some(Self { descriptor, len })
    }

    /// The length in bytes.
    pub fn size(&self) -> usize {
        self.len
    }
}

/// Calls `allocate` with the offset and length of each piece of `len` bytes.
///
/// Some kernels, Linux 6.1 among them, undo a call's work at any signal. A piece must therefore fit
/// between two ticks of a profiler's timer, and is halved when it did not.
fn in_pieces(
    len: u64,
    mut allocate: impl FnMut(u64, u64) -> rustix::io::Result<()>,
) -> rustix::io::Result<()> {
    let (mut done, mut piece) = (0, LARGEST_PIECE_BYTES);
    while done < len {
        match allocate(done, piece.min(len - done)) {
            Ok(()) => done += piece,
            Err(Errno::INTR) => piece = (piece / 2).max(SMALLEST_PIECE_BYTES),
            Err(errno) => return Err(errno),
        }
    }
    Ok(())
}

impl AsFd for MemoryFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allocation_ends_although_each_long_call_is_interrupted_and_undone() {
        let (len, mut allocated, mut calls) = ((8 << 20) + 5, 0, 0);
        let allocate = |at, piece| {
            calls += 1;
            assert!(calls < 1000 && at == allocated);
            if piece > 100_000 {
                return Err(Errno::INTR);
            }
            allocated += piece;
            Ok(())
        };
        assert_eq!(in_pieces(len, allocate), Ok(()));
        assert_eq!(allocated, len);
    }

    #[test]
    fn read_only_file_is_written_by_its_own_mapping_alone() {
        let (file, _own) = MemoryFile::create_read_only(c"test", 4096).unwrap();
        assert_eq!(Mapping::shared(&file).unwrap_err().errno(), Errno::PERM);
        assert_eq!(rustix::io::pwrite(&file, b"x", 0), Err(Errno::PERM));
        assert_eq!(Mapping::read_only(&file).unwrap().size(), 4096);
    }

    #[test]
    fn only_a_file_that_cannot_shrink_is_adopted() {
        let loose = fs::memfd_create(c"test", MemfdFlags::CLOEXEC).unwrap();
        fs::ftruncate(&loose, 4096).unwrap();
        assert!(MemoryFile::adopt(loose).is_none());
        let sealed = MemoryFile::create(c"test", 4096).unwrap();
        assert_eq!(MemoryFile::adopt(sealed.descriptor).unwrap().size(), 4096);
    }
}
