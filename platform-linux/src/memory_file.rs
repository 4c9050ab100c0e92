//! Memory that can be passed to another process as a descriptor.

use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::io::{Errno, retry_on_intr};

use crate::mapping::check_available;
use crate::{Error, Result, Shortage};

/// A nameless file in memory, whose size can never change.
#[derive(Debug)]
pub struct MemoryFile {
    descriptor: OwnedFd,
    len: usize,
}

const FIXED_SIZE: SealFlags = SealFlags::SHRINK.union(SealFlags::GROW).union(SealFlags::SEAL);

impl MemoryFile {
    /// `len` zero bytes, all allocated now. `label` shows in the process's list of mappings.
    pub fn create(label: &CStr, len: usize) -> Result<Self> {
        // Passing this limit would raise SIGXFSZ.
        if Shortage::FileSize.limit().is_some_and(|limit| len as u64 > limit) {
            return Err(Error::shortage(len, Shortage::FileSize));
        }
        check_available(len)?;
        let descriptor = fs::memfd_create(label, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)
            .map_err(Error::during("create shared memory"))?;
        match retry_on_intr(|| fs::fallocate(&descriptor, FallocateFlags::empty(), 0, len as u64)) {
            Err(Errno::NOSPC | Errno::NOMEM | Errno::FBIG) => {
                return Err(Error::shortage(len, Shortage::Available));
            }
            // Some sandboxes lack the call. Mapping the file allocates its pages too.
            Err(Errno::OPNOTSUPP | Errno::NOSYS) => fs::ftruncate(&descriptor, len as u64),
            other => other,
        }
        .map_err(Error::during("allocate shared memory"))?;
        fs::fcntl_add_seals(&descriptor, FIXED_SIZE)
            .map_err(Error::during("seal shared memory"))?;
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

impl AsFd for MemoryFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_file_that_cannot_shrink_is_adopted() {
        let loose = fs::memfd_create(c"test", MemfdFlags::CLOEXEC).unwrap();
        fs::ftruncate(&loose, 4096).unwrap();
        assert!(MemoryFile::adopt(loose).is_none());
        let sealed = MemoryFile::create(c"test", 4096).unwrap();
        assert_eq!(MemoryFile::adopt(sealed.descriptor).unwrap().size(), 4096);
    }
}
