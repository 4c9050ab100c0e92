//! A block of counters that other processes read, through `/proc/PID/fd`.
//!
//! It is a memory file of 64-bit words, whose layout `docs/monitoring.md` gives. Each word is
//! written whole and there is no lock, so the block can be read wherever its process has stopped.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::net::IpAddr;
use std::slice;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use spinwire_core::{PeerOrigin, PrivateData};
use spinwire_linux::{Mapping, MemoryFile};

const MAGIC: u64 = u64::from_le_bytes(*b"spinwire");
const VERSION: u64 = 1;
const ROW_WORDS: usize = 32;

pub(crate) struct Block {
    mapping: Mapping,
    /// Readers find the block by this descriptor.
    _file: MemoryFile,
}

impl Block {
    /// A first row, which starts with three words that describe the block, and `rows` more.
    ///
    /// `None` if the process cannot have it, which is no reason for it not to communicate.
    pub fn new(name: &CStr, rows: usize) -> Option<Self> {
        let file = MemoryFile::create(name, (1 + rows) * ROW_WORDS * 8).ok()?;
        let block = Self { mapping: Mapping::shared(&file).ok()?, _file: file };
        block.write(0, 1, &[&[VERSION, rows as u64]]);
        block.write(0, 0, &[&[MAGIC]]);
        Some(block)
    }

    /// Writes `parts` one after the other, from a row's `first` word on.
    pub fn write(&self, row: usize, first: usize, parts: &[&[u64]]) {
        let (start, len) = (self.mapping.start().cast().as_ptr(), self.mapping.size() / 8);
        // SAFETY: the mapping is page-aligned, lives as long as `self`, and is only used as atomics.
        let all: &[AtomicU64] = unsafe { slice::from_raw_parts(start, len) };
        let mut words = &all[row * ROW_WORDS..][first..ROW_WORDS];
        for part in parts {
            words.iter().zip(*part).for_each(|(word, &value)| word.store(value, Relaxed));
            words = &words[part.len()..];
        }
    }
}

pub(crate) fn private_data_words(data: &PrivateData) -> [u64; 5] {
    let [a, b, c, d] = text_words::<{ PrivateData::MAX_BYTES / 8 }>(data);
    [data.len() as u64, a, b, c, d]
}

pub(crate) fn origin_words(origin: PeerOrigin) -> [u64; 3] {
    match origin {
        PeerOrigin::Process { pid, uid } => [1, pid.unwrap_or(0).into(), uid.into()],
        PeerOrigin::Network(address) => {
            let [high, low] = text_words(&match address.ip() {
                IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
                IpAddr::V6(ip) => ip.octets(),
            });
            [2 | u64::from(address.port()) << 16, high, low]
        }
        _ => [0; 3],
    }
}

/// As many of the bytes as fit, and then zeros.
pub(crate) fn text_words<const N: usize>(bytes: &[u8]) -> [u64; N] {
    let (mut words, len) = ([[0; 8]; N], bytes.len().min(8 * N));
    words.as_flattened_mut()[..len].copy_from_slice(&bytes[..len]);
    words.map(u64::from_le_bytes)
}
