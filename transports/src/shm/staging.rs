//! Reads that the memory's owner serves through a ring of their own, so that both sides copy.
//!
//! The reader asks for a range of an exposure, and the owner stages it in pieces. A reader never
//! depends on that: when the owner is silent, it copies the range by the kernel instead, and drops
//! any pieces that come late.

#![allow(unsafe_code)]

use std::ptr::{self, NonNull};
use std::slice;

use heapless::Deque;
use spinwire_core::fifo::{Consumer, Corrupt, Frame, Geometry, Producer, PushError, RingMemory};
use spinwire_core::memory::copy_long;
use spinwire_core::transport::{Header, Token, Window};
use spinwire_linux::monotonic_ns;

use super::chooser::{Chooser, CopyMethod};
use super::uncached::copy_past_caches;
use crate::common::Exposures;

/// The most reads that one side may have outstanding.
const READS: usize = 256;
const PIECE_BYTES: usize = 16 * 1024;
/// The most pieces staged in a pass.
const PIECES_PER_PASS: usize = 4;
/// How long the reader waits for a piece before it copies by itself: at least this, and about as
/// long as the kernel would take over its reads. An owner that is filling its next buffer is back
/// by then, and would stage in vain what the reader had copied meanwhile.
const TIMEOUT_NS: u64 = 50_000;
const KERNEL_BYTES_PER_NS: u64 = 8;
/// A message that is longer than this would only push everything else out of the caches.
const UNCACHED_FROM_BYTES: u64 = 4 << 20;

pub(super) const GEOMETRY: Geometry = match Geometry::new(1 << 20, PIECE_BYTES) {
    Ok(geometry) => geometry,
    Err(_) => unreachable!(),
};

/// One of this side's reads. Its request has no body, and the header's words are the window's key,
/// the address, and `len << 32 | serial`. A piece's header is the serial number and its address.
pub(super) struct Read {
    pub(super) window: Window,
    /// Where in the window the rest starts, and where it goes.
    pub(super) offset: u64,
    pub(super) rest: NonNull<[u8]>,
    serial: u32,
    token: Token,
}

/// What remains of one of the peer's reads.
struct PeerRead {
    window: Window,
    len: usize,
    serial: u32,
}

/// Each `'static` stands for the life of the large rings' mapping.
pub(super) struct Staging {
    producer: Producer<RingMemory<'static>>,
    consumer: Consumer<RingMemory<'static>>,
    reads: Deque<Read, READS>,
    peer_reads: Deque<PeerRead, READS>,
    next_serial: u32,
    /// When a piece last came, or the oldest read was issued.
    last_piece_ns: u64,
    /// The longest read since the queue of reads was last empty.
    longest_read_bytes: u64,
    bypasses_caches: bool,
    pub(super) chooser: Chooser,
}

impl Staging {
    pub(super) fn new(outgoing: RingMemory<'static>, incoming: RingMemory<'static>) -> Self {
        Self {
            producer: Producer::new(outgoing),
            consumer: Consumer::new(incoming),
            reads: Deque::new(),
            peer_reads: Deque::new(),
            next_serial: u32::MAX - 8,
            last_piece_ns: 0,
            longest_read_bytes: 0,
            bypasses_caches: false,
            chooser: Chooser::new(),
        }
    }

    pub(super) fn is_reading(&self) -> bool {
        !self.reads.is_empty()
    }

    pub(super) fn is_serving(&self) -> bool {
        !self.peer_reads.is_empty()
    }

    /// The serial number of each side's oldest read.
    pub(super) fn backlog(&self) -> [Option<u32>; 2] {
        [
            self.reads.front().map(|read| read.serial),
            self.peer_reads.front().map(|read| read.serial),
        ]
    }

    /// The method for the next message.
    pub(super) fn next_method(&mut self) -> CopyMethod {
        self.chooser.review();
        self.chooser.method()
    }

    /// The method for a read. The rest of a message that is being staged is staged too.
    pub(super) fn method_for(&mut self, window: &Window) -> CopyMethod {
        match self.reads.back() {
            Some(last) if last.window == *window => CopyMethod::Staged,
            _ => self.next_method(),
        }
    }

    /// Asks the peer to stage a range. `false` if there is no room for the request.
    ///
    /// # Safety
    ///
    /// `destination` stays writable until the read finishes, or `advance` is called no more.
    pub(super) unsafe fn request_read(
        &mut self,
        window: &Window,
        offset: u64,
        destination: NonNull<[u8]>,
        token: Token,
    ) -> bool {
        let (serial, len) = (self.next_serial, destination.len());
        let address = window.address.wrapping_add(offset);
        let request = Header([window.key[0], address, (len as u64) << 32 | u64::from(serial)]);
        let fits = (1..=u32::MAX as usize).contains(&len) && !self.reads.is_full();
        if !fits || self.producer.push(request, &[]).is_err() {
            return false;
        }
        if self.reads.is_empty() {
            (self.last_piece_ns, self.longest_read_bytes) = (monotonic_ns(), 0);
            self.chooser.resume(self.last_piece_ns);
        }
        self.longest_read_bytes = self.longest_read_bytes.max(len as u64);
        self.next_serial = serial.wrapping_add(1);
        self.bypasses_caches = offset >= UNCACHED_FROM_BYTES;
        self.chooser.start(len);
        self.reads
            .push_back(Read { window: *window, offset, rest: destination, serial, token })
            .is_ok()
    }

    /// Copies the pieces that have come, and stages a few for the peer.
    pub(super) fn advance(
        &mut self,
        exposures: &Exposures,
        mut finished: impl FnMut(Token),
    ) -> Result<(), Corrupt> {
        let mut bytes = 0;
        while let Some(frame) = self.consumer.take()? {
            match frame.len {
                0 => self.queue_request(frame.header),
                _ => bytes += self.copy_piece(frame, &mut finished),
            }
        }
        self.consumer.free();
        if bytes != 0 {
            self.last_piece_ns = self.record_cost(bytes);
        }
        self.serve(exposures)
    }

    /// The oldest read, if the owner has been silent for too long.
    pub(super) fn overdue(&self) -> Option<&Read> {
        let oldest = self.reads.front()?;
        // The reads of a long message have about the same length.
        let bytes = self.reads.len() as u64 * self.longest_read_bytes;
        let timeout_ns = TIMEOUT_NS.max(bytes / KERNEL_BYTES_PER_NS);
        (monotonic_ns().saturating_sub(self.last_piece_ns) > timeout_ns).then_some(oldest)
    }

    /// Ends the oldest read, whose rest was copied some other way.
    pub(super) fn finish_oldest(&mut self) -> Option<Token> {
        let read = self.reads.pop_front()?;
        self.record_cost(read.rest.len());
        Some(read.token)
    }

    /// Tells the chooser that the kernel has copied `bytes`, for either side.
    pub(super) fn note_kernel_copy(&mut self, bytes: usize) {
        self.chooser.start(bytes);
        self.chooser.record(CopyMethod::Kernel, monotonic_ns(), bytes);
    }

    /// Tells the chooser that `bytes` have been copied, and returns the present time.
    fn record_cost(&mut self, bytes: usize) -> u64 {
        let now_ns = monotonic_ns();
        self.chooser.record(CopyMethod::Staged, now_ns, bytes);
        now_ns
    }

    /// Copies a piece to its read, if that still wants it, and returns how many bytes that was.
    fn copy_piece(&mut self, piece: Frame, finished: &mut impl FnMut(Token)) -> usize {
        let Some(read) = self.reads.front_mut() else { return 0 };
        let address = read.window.address.wrapping_add(read.offset);
        if piece.header != Header([read.serial.into(), address, 0]) || piece.len > read.rest.len() {
            return 0;
        }
        let start = read.rest.cast::<u8>();
        // SAFETY: the piece stays in the ring until it is freed, and the promise made to `request_read`
        // covers the destination, which has room for it.
        unsafe {
            let from = slice::from_raw_parts(piece.body.as_ptr(), piece.len);
            let to = slice::from_raw_parts_mut(start.as_ptr(), piece.len);
            if self.bypasses_caches {
                copy_past_caches(from, to)
            } else {
                copy_long(from.as_ptr(), to.as_mut_ptr(), piece.len)
            }
            read.rest =
                NonNull::slice_from_raw_parts(start.add(piece.len), read.rest.len() - piece.len);
        }
        read.offset = read.offset.wrapping_add(piece.len as u64);
        if read.rest.is_empty() {
            finished(read.token);
            self.reads.pop_front();
        }
        piece.len
    }

    fn queue_request(&mut self, Header([key, address, word]): Header) {
        // The peer has no more reads than this queue holds, so it has abandoned the oldest.
        if self.peer_reads.is_full() {
            self.peer_reads.pop_front();
        }
        let window = Window { address, key: [key, 0] };
        let _ = self.peer_reads.push_back(PeerRead {
            window,
            len: (word >> 32) as usize,
            serial: word as u32,
        });
    }

    fn serve(&mut self, exposures: &Exposures) -> Result<(), Corrupt> {
        for _ in 0..PIECES_PER_PASS {
            let Some(read) = self.peer_reads.front_mut() else { break };
            let len = read.len.min(PIECE_BYTES);
            let Some(start) = exposures.find(&read.window, 0, len).filter(|_| len != 0) else {
                self.peer_reads.pop_front();
                continue;
            };
            // SAFETY: the range is exposed, and so is valid.
            let piece = unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(start), len) };
            match self.producer.push(Header([read.serial.into(), read.window.address, 0]), piece) {
                Ok(()) => {}
                Err(PushError::Full) => break,
                Err(_) => return Err(Corrupt),
            }
            read.window.address += len as u64;
            read.len -= len;
            if read.len == 0 {
                self.peer_reads.pop_front();
            }
        }
        Ok(())
    }
}
