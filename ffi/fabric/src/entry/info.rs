//! The provider's one exported symbol, and `fi_getinfo`.

use std::ffi::{CStr, c_char};
use std::ptr::null_mut;

use spinwire::Address;

use super::{given, status};
use crate::abi::*;
use crate::offer;
use crate::status::{Code, Result, ensure};

/// Of the provider, its fabric and its domain.
const NAME: &CStr = c"spinwire";

const fn number(digits: &str) -> u32 {
    match u32::from_str_radix(digits, 10) {
        Ok(number) => number,
        Err(_) => panic!("a version is made of numbers"),
    }
}

/// Mutable, because libfabric keeps notes in its `context`.
static mut PROVIDER: fi_provider = fi_provider {
    version: version(
        number(env!("CARGO_PKG_VERSION_MAJOR")),
        number(env!("CARGO_PKG_VERSION_MINOR")),
    ),
    fi_version: version(1, 17),
    context: [0; 4],
    name: NAME.as_ptr(),
    getinfo,
    fabric: super::fabric::open,
    cleanup: None,
};

#[unsafe(no_mangle)]
extern "C" fn fi_prov_ini() -> *mut fi_provider {
    &raw mut PROVIDER
}

/// The provider's answer to some hints.
pub(super) struct Offer {
    pub capabilities: u64,
    pub transmit: fi_tx_attr,
    pub receive: fi_rx_attr,
    endpoint: fi_ep_attr,
    domain: fi_domain_attr,
    fabric: fi_fabric_attr,
    destination: Option<Name>,
}

/// # Safety
///
/// `hints` is null or valid, and all zeros are a valid `T`.
unsafe fn or_zeros<T: Copy>(hints: *const T) -> T {
    // SAFETY: the caller's promise.
    unsafe { hints.as_ref().copied().unwrap_or(std::mem::zeroed()) }
}

/// # Safety
///
/// `name` is null or a string.
pub(super) unsafe fn may_be_ours(name: *const c_char) -> bool {
    // SAFETY: the caller's promise.
    name.is_null()
        || unsafe { CStr::from_ptr(name) }.to_bytes().eq_ignore_ascii_case(NAME.to_bytes())
}

impl Offer {
    /// # Safety
    ///
    /// `hints` and each pointer in it is null or valid.
    pub unsafe fn fitting(hints: *const fi_info, api_version: u32) -> Option<Self> {
        // SAFETY: the caller's promise; the attributes are made of numbers and raw pointers.
        unsafe {
            let hints = or_zeros(hints);
            let (domain, fabric) = (or_zeros(hints.domain_attr), or_zeros(hints.fabric_attr));
            let (transmit, receive) = (or_zeros(hints.tx_attr), or_zeros(hints.rx_attr));
            // A worker chooses its own address.
            let addressable = hints.addr_format == FI_FORMAT_UNSPEC
                && hints.src_addr.is_null()
                && (hints.dest_addr.is_null() || hints.dest_addrlen == Address::MAX_BYTES);
            if !(addressable && may_be_ours(domain.name) && may_be_ours(fabric.name)) {
                return None;
            }
            let capabilities = offer::capabilities(hints.caps)?;
            Some(Self {
                capabilities,
                transmit: offer::transmit(transmit, capabilities)?,
                receive: offer::receive(receive, capabilities)?,
                endpoint: offer::endpoint(or_zeros(hints.ep_attr))?,
                domain: offer::domain(domain, api_version)?,
                // libfabric fills in the provider's name and version.
                fabric: fi_fabric_attr { prov_name: null_mut(), api_version, ..fabric },
                destination: hints.dest_addr.cast::<Name>().as_ref().copied(),
            })
        }
    }

    fn allocate(self) -> Result<*mut fi_info> {
        const TEXT: [u8; NAME.count_bytes() + 1] = *NAME.to_bytes_with_nul().first_chunk().unwrap();
        let mut heap = Allocations(Vec::new());
        let domain = fi_domain_attr { name: heap.put(TEXT)?.cast(), ..self.domain };
        let fabric = fi_fabric_attr { name: heap.put(TEXT)?.cast(), ..self.fabric };
        let info = fi_info {
            next: null_mut(),
            caps: self.capabilities,
            mode: 0,
            addr_format: FI_FORMAT_UNSPEC,
            src_addrlen: 0,
            dest_addrlen: self.destination.map_or(0, |name| name.len()),
            src_addr: null_mut(),
            dest_addr: self.destination.map_or(Ok(null_mut()), |name| heap.put(name))?.cast(),
            handle: null_mut(),
            tx_attr: heap.put(self.transmit)?,
            rx_attr: heap.put(self.receive)?,
            ep_attr: heap.put(self.endpoint)?,
            domain_attr: heap.put(domain)?,
            fabric_attr: heap.put(fabric)?,
            nic: null_mut(),
        };
        heap.put(info).inspect(|_| heap.0.clear())
    }
}

/// Blocks of C's heap, which `fi_freeinfo` expects. Those still listed are freed on drop.
struct Allocations(Vec<Opaque>);

impl Allocations {
    fn put<T: Copy>(&mut self, value: T) -> Result<*mut T> {
        // SAFETY: a block that is not null has the size of a `T`, and suits any C type's alignment.
        unsafe {
            let block = libc::malloc(size_of::<T>());
            ensure(!block.is_null(), FI_ENOMEM)?;
            self.0.push(block);
            block.cast::<T>().write(value);
            Ok(block.cast())
        }
    }
}

impl Drop for Allocations {
    fn drop(&mut self) {
        // SAFETY: each came from `malloc`, and was given to nobody.
        self.0.iter().for_each(|&block| unsafe { libc::free(block) });
    }
}

unsafe extern "C" fn getinfo(
    api_version: u32,
    node: *const c_char,
    service: *const c_char,
    _flags: u64,
    hints: *const fi_info,
    out: *mut *mut fi_info,
) -> i32 {
    // SAFETY: the contract of `entry`.
    status(|| unsafe {
        // An address holds a secret, so no host name or port resolves to one.
        ensure(node.is_null() && service.is_null(), FI_ENODATA)?;
        let out = given(out.as_mut())?;
        *out = Offer::fitting(hints, api_version).ok_or(Code(FI_ENODATA))?.allocate()?;
        Ok(())
    })
}
