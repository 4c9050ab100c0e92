//! The core's rings, cursors, writers and readers, each with the memory that keeps it valid.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;

use spinwire_core::Error;
use spinwire_core::broadcast::repair::Receiver;
use spinwire_core::broadcast::{
    Cursor, Filter, History, Item, Mode, Place, Reader, Ring, Sleepers, Writer,
};
use spinwire_linux::{Mapping, MemoryFile};

use crate::common::system;

/// The size of a file for one [`Page`].
const PAGE_BYTES: usize = 4096;

pub(super) const WRONG_MEMORY: Error =
    Error::Protocol("a topic's shared memory has the wrong size");

/// A type that is made of atomic words alone.
///
/// # Safety
///
/// Any bytes are a valid value, and it fits in [`PAGE_BYTES`].
pub(super) unsafe trait Words: Sync {}
// SAFETY: see the trait.
unsafe impl Words for Cursor {}
// SAFETY: see the trait.
unsafe impl Words for Sleepers {}

/// A few words in memory of their own, which another process may write too.
pub(super) struct Page<T>(Mapping, PhantomData<T>);

impl<T: Words> Page<T> {
    pub fn create(label: &CStr) -> Result<(Self, MemoryFile), Error> {
        let file = MemoryFile::create(label, PAGE_BYTES).map_err(system)?;
        Ok((Self::map(&file)?, file))
    }

    pub fn map(file: &MemoryFile) -> Result<Self, Error> {
        if file.size() != PAGE_BYTES {
            return Err(WRONG_MEMORY);
        }
        Ok(Self(Mapping::shared(file).map_err(system)?, PhantomData))
    }
}

impl<T: Words> Deref for Page<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the mapping is large and aligned enough, and holds a valid value by `Words`.
        unsafe { self.0.start().cast().as_ref() }
    }
}

/// Zeroed words of this process's own, whose pages are present.
pub(super) struct PrivateWords(Mapping);

impl PrivateWords {
    pub fn new(count: usize) -> Result<Self, Error> {
        Mapping::private(8 * count).map(Self).map_err(system)
    }
}

impl AsMut<[u64]> for PrivateWords {
    fn as_mut(&mut self) -> &mut [u64] {
        // SAFETY: the mapping is aligned and initialized, and only this value lends it.
        unsafe { slice::from_raw_parts_mut(self.0.start().cast().as_ptr(), self.0.size() / 8) }
    }
}

/// A ring in a mapping.
pub(super) struct MappedRing {
    ring: Ring,
    _mapping: Mapping,
}

impl MappedRing {
    fn new(mapping: Mapping) -> Result<Self, Error> {
        // SAFETY: a mapping starts on a page, and lasts as long as this value, which only lends the
        // ring.
        let ring = unsafe { Ring::in_memory(mapping.bytes()) }.map_err(|_| WRONG_MEMORY)?;
        Ok(Self { ring, _mapping: mapping })
    }

    /// A publisher's ring, for reading.
    pub fn map(file: &MemoryFile) -> Result<Arc<Self>, Error> {
        Ring::check_capacity(file.size().saturating_sub(Ring::CONTROL_BYTES) as u64)
            .map_err(|_| WRONG_MEMORY)?;
        Self::new(Mapping::read_only(file).map_err(system)?).map(Arc::new)
    }
}

impl Deref for MappedRing {
    type Target = Ring;

    fn deref(&self) -> &Ring {
        &self.ring
    }
}

/// A ring that this process writes, and the file by which others can only read it.
struct OwnRing {
    ring: MappedRing,
    file: MemoryFile,
}

impl OwnRing {
    fn create(capacity: usize) -> Result<Arc<Self>, Error> {
        let bytes = Ring::CONTROL_BYTES + Ring::check_capacity(capacity as u64)?;
        let (file, mapping) =
            MemoryFile::create_read_only(c"spinwire-topic", bytes).map_err(system)?;
        Ok(Arc::new(Self { ring: MappedRing::new(mapping)?, file }))
    }
}

/// The half of a publisher's ring that appends. Making room takes the [`RingOwner`] too.
pub(super) struct Appender {
    writer: Writer,
    ring: Arc<OwnRing>,
}

/// The half that reads what the ring holds, and replaces it by a copy.
pub(super) struct RingOwner {
    ring: Arc<OwnRing>,
    /// The ring to move to, and how far it was filled.
    successor: Option<(Arc<OwnRing>, u64)>,
    /// The ring that was left, which is not unmapped while publishing.
    predecessor: Option<Arc<OwnRing>>,
}

pub(super) fn create_ring(
    capacity: usize,
    first_sequence: u64,
) -> Result<(Appender, RingOwner), Error> {
    let ring = OwnRing::create(capacity)?;
    // SAFETY: the ring is new, and the appender keeps it.
    let writer = unsafe { Writer::new(&ring.ring, first_sequence) };
    let owner = RingOwner { ring: Arc::clone(&ring), successor: None, predecessor: None };
    Ok((Appender { writer, ring }, owner))
}

impl Appender {
    #[inline(always)]
    pub fn write(&mut self, tag: u64, data: &[u8]) -> u64 {
        self.writer.write(tag, data)
    }

    #[inline(always)]
    pub fn payload_mut(&mut self, len: usize) -> &mut [u8] {
        self.writer.payload_mut(len)
    }

    #[inline(always)]
    pub fn commit(&mut self, tag: u64, len: usize) -> u64 {
        self.writer.commit(tag, len)
    }

    pub fn close(&mut self) {
        self.writer.close();
    }

    /// As [`Receiver::forward`], which makes room.
    pub fn forward(
        &mut self,
        owner: &mut RingOwner,
        receiver: &mut Receiver<PrivateWords>,
        may_release: impl Fn(u64) -> bool,
    ) -> Result<usize, Error> {
        assert!(Arc::ptr_eq(&self.ring, &owner.ring));
        receiver.forward(&mut self.writer, may_release)
    }

    /// As [`Writer::make_room`], after moving to the successor if there is one.
    pub fn make_room(
        &mut self,
        owner: &mut RingOwner,
        len: usize,
        may_release: impl FnOnce(u64) -> bool,
    ) -> Result<(), Error> {
        assert!(Arc::ptr_eq(&self.ring, &owner.ring));
        if let Some((fresh, copied)) = owner.successor.take() {
            // SAFETY: `prepare_successor` has filled it, and it is kept from here on.
            unsafe { self.writer.move_to(&fresh.ring, copied) };
            self.ring = Arc::clone(&fresh);
            owner.predecessor = Some(std::mem::replace(&mut owner.ring, fresh));
        }
        self.writer.make_room(len, may_release)
    }
}

impl Deref for Appender {
    type Target = Writer;

    #[inline(always)]
    fn deref(&self) -> &Writer {
        &self.writer
    }
}

impl RingOwner {
    #[inline]
    pub fn history(&self) -> History<'_> {
        // SAFETY: the ring's one writer makes room only while this is borrowed mutably.
        unsafe { History::new(&self.ring.ring) }
    }

    pub fn file(&self) -> &MemoryFile {
        &self.ring.file
    }

    /// The ring to which the writer moves before it overwrites anything more.
    pub fn successor(&self) -> Option<&MemoryFile> {
        self.successor.as_ref().map(|(ring, _)| &ring.file)
    }

    pub fn prepare_successor(&mut self) -> Result<&MemoryFile, Error> {
        let fresh = OwnRing::create(self.ring.ring.capacity() as usize)?;
        // SAFETY: it is new, and of the same capacity.
        let copied = unsafe { self.history().copy_to(&fresh.ring, 0) };
        self.predecessor = None;
        Ok(&self.successor.insert((fresh, copied)).0.file)
    }

    pub fn drop_predecessor(&mut self) {
        self.predecessor = None;
    }
}

/// What a subscriber reads from, and reports to.
#[derive(Clone)]
pub(super) struct Source {
    pub ring: Arc<MappedRing>,
    pub cursor: Arc<Page<Cursor>>,
}

/// A reader and its memory. Whoever lets a reliable one join must honour its cursor.
pub(super) struct OwnedReader {
    reader: Reader,
    source: Source,
    _scratch: Option<PrivateWords>,
}

impl OwnedReader {
    pub fn new(source: Source, start: Place, mode: Mode, filter: Filter) -> Result<Self, Error> {
        let count = source.ring.max_message_bytes() / 8;
        let mut scratch = (mode != Mode::Reliable).then(|| PrivateWords::new(count)).transpose()?;
        let words = NonNull::from(scratch.as_mut().map_or(&mut [][..], AsMut::as_mut));
        let cursor = NonNull::from(&**source.cursor);
        // SAFETY: the three mappings last as long as the reader. The writer is trusted to keep to
        // the cursor, as a peer on `shm` is trusted with the frames that it has sent.
        let reader = unsafe { Reader::new(&source.ring, cursor, start, mode, filter, words) };
        Ok(Self { reader, source, _scratch: scratch })
    }

    #[inline(always)]
    pub fn poll(&mut self, limit: usize, visit: impl FnMut(Item<'_>)) -> usize {
        self.reader.poll(limit, visit)
    }

    pub fn move_to(&mut self, ring: Arc<MappedRing>) {
        // SAFETY: as in `new`.
        unsafe { self.reader.move_to(&ring) };
        self.source.ring = ring;
    }
}

impl Deref for OwnedReader {
    type Target = Reader;

    #[inline(always)]
    fn deref(&self) -> &Reader {
        &self.reader
    }
}
