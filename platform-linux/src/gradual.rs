//! Memory that is set up and given back in short steps, so that no step holds a polling loop up.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::os::fd::AsFd;
use std::ptr;

use rustix::fs::{self, FallocateFlags};
use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};
use rustix::param::page_size;

use crate::{Error, Mapping, MemoryFile, Result, Shortage};

/// The pages that one step allocates, or only maps, or gives back.
const ALLOCATED_PAGES: usize = 4;
const MAPPED_PAGES: usize = 16;
const RELEASED_PAGES: usize = 8;
const PRIVATE_PAGES: usize = 10;

/// A memory file on its way to a [`Mapping`] whose pages are all present.
#[derive(Debug)]
pub struct GradualMapping {
    /// What the file is to be called, if this side makes it.
    label: Option<&'static CStr>,
    len: usize,
    file: Option<MemoryFile>,
    mapping: Option<Mapping>,
    present_bytes: usize,
}

impl GradualMapping {
    /// Will make a file of `len` zero bytes, and map it.
    pub fn create(label: &'static CStr, len: usize) -> Self {
        Self { label: Some(label), len, file: None, mapping: None, present_bytes: 0 }
    }

    /// Will map a file that another process has made.
    pub fn open(file: MemoryFile) -> Self {
        Self { label: None, len: file.size(), file: Some(file), mapping: None, present_bytes: 0 }
    }

    /// Whether no step is left.
    pub fn is_ready(&self) -> bool {
        self.mapping.is_some() && self.present_bytes == self.len
    }

    /// Does a few microseconds of the work.
    pub fn step(&mut self) -> Result<()> {
        match (&self.file, &self.mapping) {
            (None, _) => {
                self.file = Some(MemoryFile::sparse(self.label.unwrap_or_default(), self.len)?)
            }
            (Some(file), None) => self.mapping = Some(map_absent(file)?),
            (Some(file), Some(mapping)) => {
                let pages = if self.label.is_some() { ALLOCATED_PAGES } else { MAPPED_PAGES };
                let len = (pages * page_size()).min(self.len - self.present_bytes);
                match populate(file, mapping, self.present_bytes, len) {
                    Ok(()) => self.present_bytes += len,
                    Err(Errno::INTR) => {}
                    Err(_) => return Err(Error::shortage(self.len, Shortage::Available)),
                }
            }
        }
        Ok(())
    }

    /// The file and its mapping, if the steps have come so far.
    pub fn into_parts(self) -> Option<(MemoryFile, Mapping)> {
        self.file.zip(self.mapping)
    }
}

/// After `mlockall`, `mmap` would make every page present at once, unless none can be accessed.
fn map_absent(file: &MemoryFile) -> Result<Mapping> {
    let len = file.size();
    // SAFETY: the kernel picks the place, so nothing is replaced, and only that range is changed.
    unsafe {
        let start =
            mm::mmap(ptr::null_mut(), len, ProtFlags::empty(), MapFlags::SHARED, file.as_fd(), 0);
        let mapping = Mapping::adopt(start, len)?;
        let rights = MprotectFlags::READ | MprotectFlags::WRITE;
        mm::mprotect(mapping.start().as_ptr().cast(), len, rights)
            .map_err(Error::during("map memory"))?;
        Ok(mapping)
    }
}

fn populate(
    file: &MemoryFile,
    mapping: &Mapping,
    offset: usize,
    len: usize,
) -> rustix::io::Result<()> {
    let start = mapping.start().as_ptr().wrapping_add(offset);
    // SAFETY: the range is in the mapping, and this advice changes no byte.
    match unsafe { mm::madvise(start.cast(), len, Advice::LinuxPopulateWrite) } {
        Err(Errno::INVAL | Errno::NOSYS | Errno::PERM) => {}
        result => return result,
    }
    // The kernel is too old for that. A touch that found no memory would raise SIGBUS.
    match fs::fallocate(file, FallocateFlags::empty(), offset as u64, len as u64) {
        Ok(()) | Err(Errno::OPNOTSUPP | Errno::NOSYS) => {}
        Err(errno) => return Err(errno),
    }
    for at in (0..len).step_by(page_size()) {
        // SAFETY: the byte is mapped. Reading a page of a memory file maps it for writing too.
        unsafe { start.add(at).read_volatile() };
    }
    Ok(())
}

/// What [`Mapping::private`] gives, on its way.
#[derive(Debug)]
pub struct GradualPrivate {
    mapping: Mapping,
    present_bytes: usize,
}

impl GradualPrivate {
    /// Takes the address space.
    pub fn new(len: usize) -> Result<Self> {
        Mapping::private_absent(len).map(|mapping| Self { mapping, present_bytes: 0 })
    }

    /// The length in bytes.
    pub fn size(&self) -> usize {
        self.mapping.size()
    }

    /// Makes a few more pages present. What fails is left to `finish`.
    pub fn step(&mut self) {
        let len = (PRIVATE_PAGES * page_size()).min(self.size() - self.present_bytes);
        let start = self.mapping.start().as_ptr().wrapping_add(self.present_bytes);
        // SAFETY: the range is in the mapping, and this advice changes no byte.
        if len != 0 && unsafe { mm::madvise(start.cast(), len, Advice::LinuxPopulateWrite) }.is_ok()
        {
            self.present_bytes += len;
        }
    }

    /// Does the rest of the work at once.
    pub fn finish(self) -> Result<Mapping> {
        match self.present_bytes == self.size() {
            true => Ok(self.mapping),
            false => self.mapping.populate_private(),
        }
    }
}

/// A mapping of a memory file that is given back in short steps.
#[derive(Debug)]
pub struct GradualRelease {
    mapping: Mapping,
    /// What is before this offset has yet to go.
    left_bytes: usize,
    discards: bool,
}

impl GradualRelease {
    /// With `discards`, the file's pages are freed too, and become zeros for every process.
    /// Otherwise the last process to unmap the file frees them all in one call.
    pub fn new(mapping: Mapping, discards: bool) -> Self {
        Self { left_bytes: mapping.size().next_multiple_of(page_size()), mapping, discards }
    }

    /// Does a few microseconds of the work, and says whether all that is left is to drop this.
    pub fn step(&mut self) -> bool {
        let len = self.left_bytes.min(RELEASED_PAGES * page_size());
        self.left_bytes -= len;
        let start = self.mapping.start().as_ptr().wrapping_add(self.left_bytes);
        let advice = if self.discards { Advice::LinuxRemove } else { Advice::LinuxDontNeed };
        // SAFETY: the range is in the mapping, which this value owns and never reads.
        unsafe {
            // Locked memory takes neither advice.
            if mm::madvise(start.cast(), len, advice) == Err(Errno::INVAL) {
                let _ = mm::munlock(start.cast(), len)
                    .and_then(|()| mm::madvise(start.cast(), len, advice));
            }
        }
        len == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finish(mut gradual: GradualMapping) -> (MemoryFile, Mapping, usize) {
        let mut steps = 0;
        while !gradual.is_ready() {
            gradual.step().unwrap();
            steps += 1;
        }
        let (file, mapping) = gradual.into_parts().unwrap();
        (file, mapping, steps)
    }

    #[test]
    fn memory_comes_and_goes_in_steps_and_is_discarded_only_if_asked() {
        let len = 256 * page_size() + 5;
        let (file, first, steps) = finish(GradualMapping::create(c"test", len));
        assert!(steps > 64 && fs::fstat(&file).unwrap().st_blocks as usize * 512 >= len);
        let (file, second, _) = finish(GradualMapping::open(file));
        let third = Mapping::shared(&file).unwrap();
        // SAFETY: all three mappings are `len` bytes long.
        let last_byte = || unsafe { third.start().add(len - 1).read_volatile() };
        // SAFETY: as above.
        unsafe { first.start().add(len - 1).write_volatile(7) };
        for (mapping, discards, expected) in [(first, false, 7), (second, true, 0)] {
            let mut release = GradualRelease::new(mapping, discards);
            assert!((0..).position(|_| release.step()) > Some(16));
            assert_eq!(last_byte(), expected);
        }
    }
}
