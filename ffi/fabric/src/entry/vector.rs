//! `fi_av_*`.

use std::ffi::c_char;
use std::ptr::null;

use spinwire::Address;

use super::fabric::Part;
use super::{Class, copy_name, copy_text, count, given, publish, state, status};
use crate::abi::*;
use crate::status::{Result, ensure};
use crate::vector::Vector;

impl Class for Part<Vector> {
    type Face = fid_av;
    const CLASS: usize = FI_CLASS_AV;

    fn face(fid: fid) -> fid_av {
        const TABLE: fi_ops_av = table!(fi_ops_av { insert, remove, lookup, straddr; absent: insertsvc, insertsym, av_set });
        fid_av { fid, ops: &TABLE }
    }

    fn close(&self) -> Result {
        self.check_unbound()
    }
}

pub(super) unsafe extern "C" fn open(
    domain: Fid,
    attributes: *mut fi_av_attr,
    out: *mut Fid,
    context: Opaque,
) -> i32 {
    // SAFETY: the contract of `entry`.
    status(|| unsafe {
        let attributes = given(attributes.as_mut())?;
        ensure(attributes.r#type <= FI_AV_TABLE, FI_EINVAL)?;
        let private = attributes.name.is_null() && attributes.rx_ctx_bits == 0;
        ensure(private && attributes.flags & !FI_SYMMETRIC == 0, FI_ENOSYS)?;
        if attributes.r#type == 0 {
            attributes.r#type = FI_AV_TABLE;
        }
        publish(Part::new(Vector::new(attributes.count), state(domain)?), out, context)
    })
}

unsafe extern "C" fn insert(
    vector: Fid,
    names: *const Name,
    len: usize,
    indices: *mut u64,
    flags: u64,
    errors: *mut i32,
) -> i32 {
    // SAFETY: the contract of `entry`: each array that is there has `len` elements.
    count(|| unsafe {
        let vector = state::<Part<Vector>>(vector)?;
        ensure(flags & !(FI_MORE | FI_SYNC_ERR) == 0, FI_EBADFLAGS)?;
        let itemised = flags & FI_SYNC_ERR != 0;
        ensure(len == 0 || !(names.is_null() || itemised && errors.is_null()), FI_EINVAL)?;
        ensure(i32::try_from(len).is_ok(), FI_EINVAL)?;
        let mut inserted = 0;
        for position in 0..len {
            let index =
                Address::from_bytes(&*names.add(position)).map(|address| vector.insert(address));
            inserted += usize::from(index.is_ok());
            if !indices.is_null() {
                indices.add(position).write(index.unwrap_or(FI_ADDR_NOTAVAIL));
            }
            if itemised {
                errors.add(position).write(index.map_or(FI_EINVAL, |_| 0));
            }
        }
        Ok(inserted)
    }) as i32
}

unsafe extern "C" fn remove(vector: Fid, indices: *const u64, len: usize, flags: u64) -> i32 {
    // SAFETY: the contract of `entry`: the array has `len` elements.
    status(|| unsafe {
        let vector = state::<Part<Vector>>(vector)?;
        ensure(flags == 0, FI_EBADFLAGS)?;
        ensure(len == 0 || !indices.is_null(), FI_EINVAL)?;
        // One bad index does not keep the others from going.
        let failures = (0..len).filter(|&position| vector.remove(*indices.add(position)).is_err());
        ensure(failures.count() == 0, FI_EINVAL)
    })
}

unsafe extern "C" fn lookup(vector: Fid, index: u64, out: *mut u8, len: *mut usize) -> i32 {
    // SAFETY: the contract of `entry`.
    status(|| unsafe {
        copy_name(&state::<Part<Vector>>(vector)?.get(index)?.to_bytes(), out, len).map(drop)
    })
}

unsafe extern "C" fn straddr(
    _: Fid,
    name: *const Name,
    out: *mut c_char,
    len: *mut usize,
) -> *const c_char {
    // SAFETY: the contract of `entry`.
    let failed = status(|| unsafe {
        let text = Address::from_bytes(given(name.as_ref())?)
            .map_or_else(|error| error.to_string(), |address| address.to_string());
        copy_text(text.as_bytes(), out, std::mem::replace(given(len.as_mut())?, text.len() + 1));
        Ok(())
    });
    if failed == 0 { out } else { null() }
}
