//! Memory that other processes may use at any moment, and so is reached by copies and atomics only.

#![allow(unsafe_code)]

use core::ptr::NonNull;
#[cfg(target_has_atomic = "64")]
use core::sync::atomic::AtomicU64;
use core::sync::atomic::{AtomicU32, Ordering, fence};

use crate::memory::copy_bytes;
use crate::types::{Atomic, Error, SizedAtomic};

/// A range of a region, our own or a peer's that is mapped here.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span(NonNull<[u8]>);

// SAFETY: a span is only an address, whose validity does not depend on the thread.
unsafe impl Send for Span {}

/// Applies `$operation` to `$word`, an atomic of `$int`, and gives the earlier value.
macro_rules! apply {
    ($word:expr, $operation:expr, $int:ty) => {{
        // AcqRel: a peer may use the word as a lock or a counter of its puts.
        let (word, order) = ($word, Ordering::AcqRel);
        match $operation {
            Atomic::Add(operand) => word.fetch_add(operand as $int, order),
            Atomic::And(operand) => word.fetch_and(operand as $int, order),
            Atomic::Or(operand) => word.fetch_or(operand as $int, order),
            Atomic::Xor(operand) => word.fetch_xor(operand as $int, order),
            Atomic::Swap(operand) => word.swap(operand as $int, order),
            Atomic::CompareSwap { expected, new } => word
                .compare_exchange(expected as $int, new as $int, order, Ordering::Acquire)
                .unwrap_or_else(|seen| seen),
        }
    }};
}

impl Span {
    /// # Safety
    ///
    /// `memory` stays valid, and is not lent out for writing, while this span or a part of it is
    /// used. It is written only if its rights allow that.
    pub unsafe fn new(memory: NonNull<[u8]>) -> Self {
        Self(memory)
    }

    pub fn raw(self) -> NonNull<[u8]> {
        self.0
    }

    #[inline]
    pub fn part(self, offset: u64, len: usize) -> Result<Self, Error> {
        let offset = usize::try_from(offset)
            .ok()
            .filter(|&offset| offset <= self.0.len() && len <= self.0.len() - offset);
        // SAFETY: the offset lies inside the memory, or at its end.
        let start = unsafe { self.0.cast::<u8>().add(offset.ok_or(Error::OutOfBounds)?) };
        Ok(Self(NonNull::slice_from_raw_parts(start, len)))
    }

    /// The span as one word, if it has that size and alignment.
    #[inline]
    fn word<A>(&self) -> Option<&A> {
        let word = self.0.cast::<A>();
        if self.0.len() != size_of::<A>() || !word.is_aligned() {
            return None;
        }
        // SAFETY: the memory is valid and fits `A`, which is always an atomic integer.
        Some(unsafe { word.as_ref() })
    }

    /// Copies out as much as both hold. An aligned word is read whole.
    #[inline]
    pub fn read(self, out: &mut [u8]) {
        #[cfg(target_has_atomic = "64")]
        if let (Some(word), Ok(out)) =
            (self.word::<AtomicU64>(), <&mut [u8; 8]>::try_from(&mut *out))
        {
            // Acquire: pairs with the Release in `write`, and in a peer's fence.
            return *out = word.load(Ordering::Acquire).to_ne_bytes();
        }
        // SAFETY: both ranges are valid, and `out` is exclusive, so it is not part of a region.
        unsafe {
            copy_bytes(self.0.cast().as_ptr(), out.as_mut_ptr(), self.0.len().min(out.len()))
        };
        // Acquire: as above. It also keeps a loop that polls the region from reading it only once.
        fence(Ordering::Acquire);
    }

    /// Copies in as much as both hold. An aligned word is written whole, and once.
    #[inline]
    pub fn write(self, bytes: &[u8]) {
        #[cfg(target_has_atomic = "64")]
        if let (Some(word), Ok(bytes)) = (self.word::<AtomicU64>(), bytes.try_into()) {
            // Release: pairs with the Acquire in `read`.
            return word.store(u64::from_ne_bytes(bytes), Ordering::Release);
        }
        if let (Some(word), Ok(bytes)) = (self.word::<AtomicU32>(), bytes.try_into()) {
            return word.store(u32::from_ne_bytes(bytes), Ordering::Release);
        }
        // SAFETY: both ranges are valid, and a region that is written is never lent as `bytes`.
        unsafe {
            copy_bytes(bytes.as_ptr(), self.0.cast().as_ptr(), self.0.len().min(bytes.len()))
        };
    }

    /// Does an atomic on the word that this span is, and returns its earlier value.
    #[inline]
    pub fn update(self, SizedAtomic { operation, wide }: SizedAtomic) -> Result<u64, Error> {
        if !wide {
            let word = self.word::<AtomicU32>().ok_or(Error::Misaligned)?;
            return Ok(apply!(word, operation, u32).into());
        }
        #[cfg(target_has_atomic = "64")]
        return Ok(apply!(self.word::<AtomicU64>().ok_or(Error::Misaligned)?, operation, u64));
        #[cfg(not(target_has_atomic = "64"))]
        Ok(self.update_alone(operation))
    }

    /// Without 64-bit atomics only the owner's worker touches the word, since peers use frames.
    #[cfg(not(target_has_atomic = "64"))]
    fn update_alone(self, operation: Atomic) -> u64 {
        let mut bytes = [0; 8];
        self.read(&mut bytes);
        let old = u64::from_ne_bytes(bytes);
        let new = match operation {
            Atomic::Add(operand) => old.wrapping_add(operand),
            Atomic::And(operand) => old & operand,
            Atomic::Or(operand) => old | operand,
            Atomic::Xor(operand) => old ^ operand,
            Atomic::Swap(operand) => operand,
            Atomic::CompareSwap { expected, new } if old == expected => new,
            Atomic::CompareSwap { .. } => old,
        };
        self.write(&new.to_ne_bytes());
        old
    }
}
