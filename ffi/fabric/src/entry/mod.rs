//! The functions that libfabric calls, which turn its pointers into references.
//!
//! They share one contract, libfabric's own: an object is open and of the class that its table
//! belongs to, other pointers are null or valid as the manual pages describe, a buffer belongs to its
//! operation until the completion, and under `FI_THREAD_DOMAIN` a domain's data calls do not overlap.
//!
//! Imports point down this list: `provider`; `fabric`; `domain`; `endpoint`, `memory_region`;
//! `messages`, `rma`, `atomic`, `options`; `address_vector`, `completion_queue`, `counter`,
//! `event_queue`; `wait`, `transfer`, `info`; `member`; `object`.

#![allow(unsafe_code)]

/// A table with its size, the functions given, and `-FI_ENOSYS` for the `unsupported` ones.
macro_rules! table {
    ($type:ident { $($name:ident $(: $function:expr)?),* $(; unsupported: $($missing:ident),*)? }) => {
        $type {
            size: size_of::<$type>(),
            $($name $(: $function)?,)*
            $($($missing: crate::entry::object::unsupported,)*)?
        }
    };
}

/// Defines a table of data transfer calls, each with its arguments as C passes them.
macro_rules! transfers {
    ($table:ident: $type:ident, |$endpoint:ident, $resources:ident| {
        $($name:ident($($argument:tt: $kind:ty),*) $body:block)*
    } $(, $other:ident)*) => {
        pub static $table: $type = {
            $(unsafe extern "C" fn $name(object: Fid, $($argument: $kind),*) -> isize {
                // SAFETY: the contract of `entry`.
                unsafe {
                    crate::entry::transfer::with_endpoint(
                        object,
                        #[inline(always)]
                        |$endpoint, $resources| $body,
                    )
                }
            })*
            table!($type { $($name),* $(, $other)* })
        };
    };
}

mod address_vector;
mod atomic;
mod completion_queue;
mod counter;
mod domain;
mod endpoint;
mod event_queue;
mod fabric;
mod info;
mod member;
mod memory_region;
mod messages;
mod object;
mod options;
mod provider;
mod rma;
mod transfer;
mod wait;
