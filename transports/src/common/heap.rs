//! Memory for reliable datagrams, from the allocator.

#![allow(unsafe_code)]

use spinwire_core::Error;
use spinwire_core::datagram::Storage;
use spinwire_linux::{Mapping, Shortage};

use super::system;

/// Arrays that are allocated, and touched, when they are made.
pub(crate) struct Heap;

// SAFETY: a vector that nobody else can reach keeps its elements in place.
unsafe impl Storage for Heap {
    type Array<T> = Vec<T>;

    fn array<T>(&mut self, len: usize, element: impl FnMut(usize) -> T) -> Result<Vec<T>, Error> {
        let mut array = Vec::new();
        array.try_reserve_exact(len).map_err(|_| {
            let wanted = len.saturating_mul(size_of::<T>());
            // The allocator does not say which limit it met, but the kernel does.
            let cause = Mapping::private(wanted).err();
            system(cause.unwrap_or_else(|| spinwire_linux::Error::shortage(wanted, likely_limit())))
        })?;
        // Otherwise zeros would be left to the kernel, and to a page fault on the data path.
        std::hint::black_box(&mut array).extend((0..len).map(element));
        Ok(array)
    }
}

/// The allocator asks for a little more than it was asked for, and so may fail where a mapping does not.
fn likely_limit() -> Shortage {
    if Shortage::AddressSpace.limit().is_some() {
        Shortage::AddressSpace
    } else {
        Shortage::Available
    }
}
