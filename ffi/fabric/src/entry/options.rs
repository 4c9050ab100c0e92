//! `fi_getopt` and `fi_setopt`.

use std::sync::PoisonError;

use super::object::{array, copy_bytes, required, status};
use super::transfer::handle;
use crate::abi::*;
use crate::attributes::{INJECT_BYTES, QUEUE_SIZE};
use crate::error::{Code, ensure};
use crate::memory::MAX_BYTES;

/// Where one of the size limits is among them, and the most that it can be.
fn size_limit(name: i32) -> (usize, usize) {
    let most = match name {
        FI_OPT_MAX_ATOMIC_SIZE => crate::atomic::MAX_BYTES,
        ..FI_OPT_INJECT_MSG_SIZE => MAX_BYTES,
        _ => INJECT_BYTES,
    };
    ((name - FI_OPT_MAX_MSG_SIZE) as usize, most)
}

pub unsafe extern "C" fn getopt(
    object: Fid,
    level: i32,
    name: i32,
    out: *mut u8,
    len: *mut usize,
) -> i32 {
    // SAFETY: the contract of `entry`.
    status(|| unsafe {
        ensure(level == FI_OPT_ENDPOINT, FI_ENOPROTOOPT)?;
        let handle = handle(object);
        let options = handle.options.lock().unwrap_or_else(PoisonError::into_inner);
        let size = match name {
            FI_OPT_MIN_MULTI_RECV => {
                handle.domain.for_control().config(handle.id()).min_multi_receive
            }
            FI_OPT_TX_SIZE | FI_OPT_RX_SIZE => QUEUE_SIZE,
            FI_OPT_MAX_MSG_SIZE..=FI_OPT_INJECT_ATOMIC_SIZE => {
                let (position, most) = size_limit(name);
                options.size_limits[position].unwrap_or(most)
            }
            FI_OPT_SHARED_MEMORY_PERMITTED => {
                return ensure(
                    copy_bytes(&[options.permits_shared_memory.into()], out, len)?,
                    FI_ETOOSMALL,
                );
            }
            _ => return Err(Code(FI_ENOPROTOOPT)),
        };
        ensure(copy_bytes(&size.to_ne_bytes(), out, len)?, FI_ETOOSMALL)
    })
}

pub unsafe extern "C" fn setopt(
    object: Fid,
    level: i32,
    name: i32,
    value: *const u8,
    len: usize,
) -> i32 {
    // SAFETY: the contract of `entry`.
    status(|| unsafe {
        ensure(level == FI_OPT_ENDPOINT, FI_ENOPROTOOPT)?;
        let handle = handle(object);
        let mut options = handle.options.lock().unwrap_or_else(PoisonError::into_inner);
        let size =
            || required(array(value, len)?.as_array()).map(|&bytes| usize::from_ne_bytes(bytes));
        match name {
            FI_OPT_MIN_MULTI_RECV => {
                handle.domain.for_control().config(handle.id()).min_multi_receive = size()?
            }
            // The queues grow to any size.
            FI_OPT_TX_SIZE | FI_OPT_RX_SIZE => _ = size()?,
            FI_OPT_MAX_MSG_SIZE..=FI_OPT_INJECT_ATOMIC_SIZE => {
                let (position, most) = size_limit(name);
                ensure(size()? <= most, FI_EINVAL)?;
                options.size_limits[position] = Some(size()?);
            }
            FI_OPT_SHARED_MEMORY_PERMITTED => {
                let permitted = *required(array(value, len)?.as_array())? != [0];
                handle.domain.for_control().setup(handle.id())?.permit_shared_memory(permitted)?;
                options.permits_shared_memory = permitted;
            }
            _ => return Err(Code(FI_ENOPROTOOPT)),
        }
        Ok(())
    })
}
