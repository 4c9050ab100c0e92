//! Bytes that show where they belong.

use crate::{Buffer, HeapBuffer};

fn byte(seed: u64, offset: usize) -> u8 {
    let start = seed.wrapping_add(1).wrapping_mul(0xd6e8_feb8_6659_fd93);
    let mixed = start.wrapping_add(offset as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    // Never zero, so that a byte that was not written cannot pass.
    (((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 56) as u8).max(1)
}

pub fn fill(bytes: &mut [u8], seed: u64) {
    bytes.iter_mut().enumerate().for_each(|(offset, slot)| *slot = byte(seed, offset));
}

/// The first `len` bytes of the seed's sequence.
pub fn pattern(seed: u64, len: usize) -> Buffer {
    let mut buffer = Buffer::zeroed(len);
    fill(&mut buffer, seed);
    buffer
}

#[track_caller]
pub fn assert_pattern(bytes: &[u8], seed: u64, len: usize) {
    assert_eq!(bytes.len(), len, "the length of pattern {seed}");
    let wrong = (0..len).find(|&offset| bytes[offset] != byte(seed, offset));
    assert_eq!(wrong, None, "the first wrong byte among {len} of pattern {seed}");
}
