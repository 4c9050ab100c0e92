//! Mapped memory whose pages are all present, so that using it causes no fault.

#![allow(unsafe_code)]

use std::os::fd::AsFd;
use std::ptr::{self, NonNull};

use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::param::page_size;

use crate::{Error, MemoryFile, Result, Shortage};

/// From this size on, a request is compared with the memory that the machine has left. The kernel
/// would grant it, and then kill a process when the pages are touched.
const CHECK_FROM_BYTES: usize = 64 << 20;
/// From this size on, private memory asks for huge pages.
const HUGE_FROM_BYTES: usize = 4 << 20;

/// Page-aligned memory, which is unmapped on drop.
#[derive(Debug)]
pub struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping belongs to the process, and this type gives out only raw pointers.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// `len` zero bytes of this process's own.
    pub fn private(len: usize) -> Result<Self> {
        Self::private_absent(len)?.populate_private()
    }

    /// The same, with no page present yet.
    pub(crate) fn private_absent(len: usize) -> Result<Self> {
        check_available(len)?;
        // SAFETY: the kernel picks the place, so nothing is replaced.
        let start = unsafe {
            mm::mmap_anonymous(ptr::null_mut(), len.max(1), READ_WRITE, MapFlags::PRIVATE)
        };
        let mapping = Self::adopt(start, len)?;
        if len >= HUGE_FROM_BYTES {
            let _ = mapping.advise(Advice::LinuxHugepage);
        }
        Ok(mapping)
    }

    pub(crate) fn populate_private(self) -> Result<Self> {
        self.populate(|byte| {
            // SAFETY: the byte is mapped, and nobody else knows of it yet.
            unsafe { byte.write_volatile(0) }
        })
    }

    /// `len` zero bytes that this process shares with those that it forks.
    pub fn inherited(len: usize) -> Result<Self> {
        // SAFETY: the kernel picks the place, so nothing is replaced.
        let start = unsafe {
            mm::mmap_anonymous(ptr::null_mut(), len.max(1), READ_WRITE, MapFlags::SHARED)
        };
        Self::adopt(start, len)?.populate(|byte| {
            // SAFETY: the byte is mapped.
            unsafe { byte.read_volatile() };
        })
    }

    /// The whole of `file`, shared with every process that maps it.
    pub fn shared(file: &MemoryFile) -> Result<Self> {
        // SAFETY: the kernel picks the place, so nothing is replaced. The file is sealed against
        // shrinking, so no access raises SIGBUS.
        let start = unsafe {
            mm::mmap(ptr::null_mut(), file.size(), READ_WRITE, MapFlags::SHARED, file.as_fd(), 0)
        };
        Self::adopt(start, file.size())?.populate(|byte| {
            // SAFETY: the byte is mapped. Reading a page of a memory file maps it for writing too.
            unsafe { byte.read_volatile() };
        })
    }

    /// Like [`shared`](Self::shared), but a store through it faults.
    pub fn read_only(file: &MemoryFile) -> Result<Self> {
        let flags = MapFlags::SHARED | MapFlags::POPULATE;
        // SAFETY: as in `shared`.
        let start = unsafe {
            mm::mmap(ptr::null_mut(), file.size(), ProtFlags::READ, flags, file.as_fd(), 0)
        };
        Self::adopt(start, file.size())
    }

    /// The first byte.
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// The length in bytes that was asked for.
    pub fn size(&self) -> usize {
        self.len
    }

    /// All the bytes.
    pub fn bytes(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.start, self.len)
    }

    pub(crate) fn adopt(start: rustix::io::Result<*mut libc::c_void>, len: usize) -> Result<Self> {
        match start.and_then(|start| NonNull::new(start.cast()).ok_or(Errno::NOMEM)) {
            Ok(start) => Ok(Self { start, len }),
            Err(Errno::NOMEM) if Shortage::AddressSpace.limit().is_some() => {
                Err(Error::shortage(len, Shortage::AddressSpace))
            }
            Err(Errno::NOMEM) => Err(Error::shortage(len, Shortage::Available)),
            // After `mlockall`, each new mapping counts as locked.
            Err(Errno::AGAIN) => Err(Error::shortage(len, Shortage::Locked)),
            Err(errno) => Err(Error::System { action: "map memory", errno }),
        }
    }

    fn advise(&self, advice: Advice) -> rustix::io::Result<()> {
        // SAFETY: the range is this mapping, and no advice given here changes its contents.
        unsafe { mm::madvise(self.start.as_ptr().cast(), self.len, advice) }
    }

    /// Makes every page present; by `touch` on a kernel too old to do it in one call.
    fn populate(self, touch: impl Fn(*mut u8)) -> Result<Self> {
        match self.advise(Advice::LinuxPopulateWrite) {
            Ok(()) => {}
            Err(Errno::NOMEM | Errno::FAULT) => {
                return Err(Error::shortage(self.len, Shortage::Available));
            }
            Err(_) => (0..self.len)
                .step_by(page_size())
                .for_each(|offset| touch(self.start.as_ptr().wrapping_add(offset))),
        }
        Ok(self)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping; whoever uses its pointers must keep it alive.
        let _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.len.max(1)) };
    }
}

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// Refuses a large request that the machine cannot back.
pub(crate) fn check_available(len: usize) -> Result<()> {
    let exceeds = |kind: Shortage| kind.limit().is_some_and(|limit| len as u64 > limit);
    let kinds = [Shortage::AddressSpace, Shortage::Available];
    match kinds.into_iter().find(|&kind| len >= CHECK_FROM_BYTES && exceeds(kind)) {
        Some(kind) => Err(Error::shortage(len, kind)),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn impossible_mapping_tells_size_and_limit() {
        let error = Mapping::private(1 << 50).unwrap_err();
        assert!(matches!(error, Error::Memory { wanted, limit: 1.., .. } if wanted == 1 << 50));
    }

    #[test]
    fn two_mappings_of_one_file_are_the_same_memory() {
        let file = MemoryFile::create(c"test", 8192).unwrap();
        let (one, other) = (Mapping::shared(&file).unwrap(), Mapping::shared(&file).unwrap());
        // SAFETY: both mappings are 8192 bytes long.
        unsafe {
            one.start().add(5000).write_volatile(7);
            assert_eq!(other.start().add(5000).read_volatile(), 7);
        }
    }
}
