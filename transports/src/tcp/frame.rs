//! Frames in the byte stream, and buffers that keep them aligned.
//!
//! A frame is a mark, the length of its body as 32 bits little-endian, the core's header, the body,
//! and zeros up to a multiple of eight bytes. Fillers may lie between frames.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use spinwire_core::Error;
use spinwire_core::datagram::Storage;
use spinwire_core::transport::Header;
use zerocopy::IntoBytes;

use crate::common::Heap;

/// Starts every frame, so that another protocol's first bytes give it away.
const MARK: [u8; 4] = *b"\xd1SW1";
/// The mark, and a length that no body has.
pub(super) const FILLER: [u8; 8] = *b"\xd1SW1FILL";
/// Everything before the body.
pub(super) const HEAD_BYTES: usize = 8 + Header::BYTES;
/// The longest body that is built in place and arrives in one piece: 8 KiB of data, and room for
/// what protocols put before it.
pub(super) const MAX_BODY: usize = 8 * 1024 + 128;
/// The longest body that is sent. Other frames wait for at most this much, and it fills two of the
/// kernel's largest packets.
pub(super) const MAX_GATHERED: usize = 127 * 1024;
/// The longest body that a peer may send.
const MAX_RECEIVED: usize = 1 << 20;

/// A body's length with its padding.
pub(super) const fn padded(len: usize) -> usize {
    len.next_multiple_of(8)
}

pub(super) fn write_head(place: &mut [u8], header: Header, len: usize) {
    let place = &mut place[..HEAD_BYTES];
    place[..4].copy_from_slice(&MARK);
    place[4..8].copy_from_slice(&(len as u32).to_le_bytes());
    place[8..].copy_from_slice(&header.to_bytes());
}

/// The header and body length of the frame that `bytes` start with, once they are all there.
pub(super) fn read_head(bytes: &[u8]) -> Result<Option<(Header, usize)>, Error> {
    let Some((&mark, rest)) = bytes.split_first_chunk() else { return Ok(None) };
    if mark != MARK {
        return Err(Error::Protocol("the stream does not hold Spinwire frames"));
    }
    let Some((&len, rest)) = rest.split_first_chunk() else { return Ok(None) };
    let len = u32::from_le_bytes(len) as usize;
    if len > MAX_RECEIVED {
        return Err(Error::Protocol("a frame is too long"));
    }
    Ok(rest.first_chunk().map(|&header| (Header::from_bytes(header), len)))
}

/// What is left of `memory` after its first `count` bytes.
pub(super) fn after(memory: NonNull<[u8]>, count: usize) -> NonNull<[u8]> {
    let start = memory.cast::<u8>().map_addr(|address| address.saturating_add(count));
    NonNull::slice_from_raw_parts(start, memory.len() - count)
}

/// Bytes that start at a multiple of eight.
pub(super) struct Aligned(Vec<u64>);

impl Aligned {
    pub(super) fn new(len: usize) -> Result<Self, Error> {
        Heap.array(len / 8, |_| 0).map(Self)
    }
}

impl Deref for Aligned {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl DerefMut for Aligned {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.0.as_mut_bytes()
    }
}
