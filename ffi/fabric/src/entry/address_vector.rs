//! `fi_av_*`.

use std::ffi::c_char;
use std::net::Ipv4Addr;
use std::ptr::null;

use super::member::DomainReference;
use super::object::{
    Class, array, copy_bytes, copy_text, count, optional_text, read_address, required, state,
    status,
};
use crate::abi::*;
use crate::address::{ADDRESS_BYTES, FabricAddress};
use crate::error::{Code, Result, ensure};
use crate::library;
use crate::resources::AddressVector;

pub struct VectorObject {
    pub domain: DomainReference,
    pub index: usize,
}

impl VectorObject {
    pub fn open(domain: DomainReference, attributes: &mut fi_av_attr) -> Result<Self> {
        ensure(attributes.r#type <= FI_AV_TABLE, FI_EINVAL)?;
        let private = attributes.name.is_null() && attributes.rx_ctx_bits == 0;
        ensure(private && attributes.flags & !FI_SYMMETRIC == 0, FI_ENOSYS)?;
        if attributes.r#type == 0 {
            attributes.r#type = FI_AV_TABLE;
        }
        let index =
            domain.for_control().resources.vectors.insert(AddressVector::new(attributes.count));
        Ok(Self { domain, index })
    }
}

impl Class for VectorObject {
    type Public = fid_av;
    const CLASS: usize = FI_CLASS_AV;

    fn public(&self, fid: fid) -> fid_av {
        const TABLE: fi_ops_av = table!(fi_ops_av {
            insert, insertsvc, insertsym, remove, lookup, straddr; unsupported: av_set
        });
        fid_av { fid, ops: &TABLE }
    }

    fn close(&self) -> Result {
        self.domain.for_control().close_vector(self.index)
    }
}

/// Inserts the address at each position below `len`, and returns how many were good.
///
/// # Safety
///
/// The contract of `entry`: each array that is there has `len` elements.
unsafe fn insert_each(
    object: Fid,
    len: usize,
    indices: *mut u64,
    flags: u64,
    errors: *mut i32,
    address_at: impl Fn(usize) -> std::result::Result<FabricAddress, spinwire::Error>,
) -> i32 {
    // SAFETY: the caller's promise.
    count(|| unsafe {
        let (object, has_errors) = (state::<VectorObject>(object)?, flags & FI_SYNC_ERR != 0);
        ensure(flags & !(FI_MORE | FI_SYNC_ERR) == 0, FI_EBADFLAGS)?;
        ensure(
            i32::try_from(len).is_ok() && (len == 0 || !has_errors || !errors.is_null()),
            FI_EINVAL,
        )?;
        // Looking a name up may take long, so that comes before the lock.
        let refuse = |error| library::refuse(c"fi_av_insert", error, Code(FI_EINVAL));
        let addresses: Vec<_> =
            (0..len).map(|position| address_at(position).map_err(refuse)).collect();
        let (mut domain, mut inserted) = (object.domain.for_control(), 0);
        for (position, address) in addresses.into_iter().enumerate() {
            let index =
                address.and_then(|address| domain.resources.vectors[object.index].insert(address));
            inserted += usize::from(index.is_ok());
            if !indices.is_null() {
                indices.add(position).write(index.unwrap_or(FI_ADDR_NOTAVAIL));
            }
            if has_errors {
                errors.add(position).write(index.map_or_else(|Code(code)| code, |_| 0));
            }
        }
        Ok(inserted)
    }) as i32
}

unsafe extern "C" fn insert(
    object: Fid,
    addresses: *const u8,
    len: usize,
    indices: *mut u64,
    flags: u64,
    errors: *mut i32,
) -> i32 {
    if len != 0 && addresses.is_null() {
        return -FI_EINVAL;
    }
    // SAFETY: the contract of `entry`.
    unsafe {
        let address_at =
            |position| read_address(addresses.add(position * ADDRESS_BYTES), ADDRESS_BYTES);
        insert_each(object, len, indices, flags, errors, address_at)
    }
}

unsafe extern "C" fn insertsvc(
    object: Fid,
    node: *const c_char,
    service: *const c_char,
    index: *mut u64,
    flags: u64,
    error: *mut i32,
) -> i32 {
    // SAFETY: the contract of `entry`.
    unsafe { insertsym(object, node, 1, service, 1, index, flags, error) }
}

/// All the services of one node come before those of the next.
unsafe extern "C" fn insertsym(
    object: Fid,
    node: *const c_char,
    nodes: usize,
    service: *const c_char,
    services: usize,
    indices: *mut u64,
    flags: u64,
    errors: *mut i32,
) -> i32 {
    // SAFETY: the contract of `entry`.
    unsafe {
        let (node, service) = (optional_text(node), optional_text(service));
        insert_each(object, nodes.saturating_mul(services), indices, flags, errors, |position| {
            let node =
                node.as_deref().map(|node| count_on(node, position / services)).transpose()?;
            let service = service
                .as_deref()
                .map(|service| count_on(service, position % services))
                .transpose()?;
            FabricAddress::resolve(node.as_deref(), service.as_deref(), false)
        })
    }
}

/// The IPv4 address, or the name that ends with a number, so many steps after `first`.
fn count_on(first: &str, steps: usize) -> std::result::Result<String, spinwire::Error> {
    let (first, stem) = (first.trim(), first.trim().trim_end_matches(|c: char| c.is_ascii_digit()));
    let digits = &first[stem.len()..];
    if steps == 0 {
        Ok(first.into())
    } else if let Ok(address) = first.parse::<Ipv4Addr>() {
        Ok(Ipv4Addr::from_bits(address.to_bits().wrapping_add(steps as u32)).to_string())
    } else if let Ok(number) = digits.parse::<u32>() {
        Ok(format!("{stem}{:01$}", number as usize + steps, digits.len()))
    } else {
        Err(spinwire::Error::Invalid(
            "a range of nodes or services needs a name that ends with a number",
        ))
    }
}

unsafe extern "C" fn remove(object: Fid, indices: *const u64, len: usize, flags: u64) -> i32 {
    // SAFETY: the contract of `entry`: the array has `len` elements.
    status(|| unsafe {
        let (object, indices) = (state::<VectorObject>(object)?, array(indices, len)?);
        ensure(flags == 0, FI_EBADFLAGS)?;
        let mut domain = object.domain.for_control();
        // One bad index does not keep the others from going.
        let failures =
            indices.iter().filter(|&&index| domain.remove_address(object.index, index).is_err());
        ensure(failures.count() == 0, FI_EINVAL)
    })
}

unsafe extern "C" fn lookup(object: Fid, index: u64, out: *mut u8, len: *mut usize) -> i32 {
    // SAFETY: the contract of `entry`.
    status(|| unsafe {
        let object = state::<VectorObject>(object)?;
        let address = object.domain.for_control().resources.vectors[object.index].get(index)?;
        copy_bytes(&address.to_bytes(), out, len).map(drop)
    })
}

unsafe extern "C" fn straddr(
    _: Fid,
    address: *const u8,
    out: *mut c_char,
    len: *mut usize,
) -> *const c_char {
    // SAFETY: the contract of `entry`.
    let failed = status(|| unsafe {
        ensure(!address.is_null(), FI_EINVAL)?;
        let text = read_address(address, ADDRESS_BYTES)
            .map_or_else(|error| error.to_string(), |it| it.to_string());
        copy_text(text.as_bytes(), out, std::mem::replace(required(len.as_mut())?, text.len() + 1));
        Ok(())
    });
    if failed == 0 { out } else { null() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn range_counts_on_from_the_first_name() {
        for (first, third) in [("node008", "node010"), ("10.0.0.255", "10.0.1.1"), ("99", "101")] {
            assert_eq!(count_on(first, 2).as_deref(), Ok(third));
        }
        assert!(count_on("localhost", 1).is_err());
    }
}
