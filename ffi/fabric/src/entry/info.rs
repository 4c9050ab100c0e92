//! Reads a program's hints, and writes the provider's answer.

use std::ffi::{CStr, c_char};
use std::net::SocketAddr;
use std::ptr::null_mut;

use super::object::{optional_text, read_address};
use crate::abi::*;
use crate::address::{ADDRESS_BYTES, FabricAddress};
use crate::attributes::{self, Fitted};
use crate::error::{Code, Result};
use crate::library;

/// Of the provider, its fabric and its domain.
pub const NAME: &CStr = c"spinwire";

/// The provider's answer to some hints.
pub struct Info {
    pub capabilities: u64,
    pub transmit: fi_tx_attr,
    pub receive: fi_rx_attr,
    pub domain: fi_domain_attr,
    pub source: SocketAddr,
    endpoint: fi_ep_attr,
    fabric: fi_fabric_attr,
    destination: Option<FabricAddress>,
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
pub unsafe fn check_name(field: &str, name: *const c_char) -> Fitted<()> {
    // SAFETY: the caller's promise.
    match unsafe { optional_text(name) } {
        Some(name) if !name.as_bytes().eq_ignore_ascii_case(NAME.to_bytes()) => {
            Err(format!("{field} is {name:?}, and only {NAME:?} is offered"))
        }
        _ => Ok(()),
    }
}

fn as_source(address: FabricAddress) -> Fitted<SocketAddr> {
    match address {
        FabricAddress::Service(source) => Ok(source),
        FabricAddress::Worker(_) => {
            Err("the source is another endpoint's address, and each has a new one".into())
        }
    }
}

impl Info {
    /// # Safety
    ///
    /// `hints` and each pointer in it is null or valid.
    pub unsafe fn fitting(hints: *const fi_info, api_version: u32) -> Fitted<Self> {
        // SAFETY: the caller's promise; the attributes are made of numbers and raw pointers.
        unsafe {
            let hints = or_zeros(hints);
            let (domain, fabric) = (or_zeros(hints.domain_attr), or_zeros(hints.fabric_attr));
            let (transmit, receive) = (or_zeros(hints.tx_attr), or_zeros(hints.rx_attr));
            check_name("domain_attr->name", domain.name)?;
            check_name("fabric_attr->name", fabric.name)?;
            if hints.addr_format != FI_FORMAT_UNSPEC {
                return Err(format!(
                    "addr_format is {}, and only FI_FORMAT_UNSPEC is offered",
                    hints.addr_format
                ));
            }
            let address = |field: &str, address: *mut u8, len| {
                let read = (!address.is_null()).then(|| read_address(address, len));
                read.transpose().map_err(|error| format!("{field}: {error}"))
            };
            let source = address("src_addr", hints.src_addr, hints.src_addrlen)?;
            let capabilities = attributes::capabilities(hints.caps)?;
            let order = attributes::order(transmit.msg_order, receive.msg_order, hints.caps)?;
            Ok(Self {
                capabilities,
                transmit: attributes::transmit(transmit, capabilities, order)?,
                receive: attributes::receive(receive, capabilities, order)?,
                endpoint: attributes::endpoint(or_zeros(hints.ep_attr))?,
                domain: attributes::domain(domain, api_version)?,
                // libfabric fills in the provider's name and version.
                fabric: fi_fabric_attr {
                    name: null_mut(),
                    prov_name: null_mut(),
                    api_version,
                    ..fabric
                },
                source: source.map_or(Ok(FabricAddress::ANY_SOURCE), as_source)?,
                destination: address("dest_addr", hints.dest_addr, hints.dest_addrlen)?,
            })
        }
    }

    /// Takes the source or the destination from a `node` and a `service`, if there is either.
    pub fn resolve(
        mut self,
        node: Option<&str>,
        service: Option<&str>,
        flags: u64,
    ) -> Fitted<Self> {
        if node.is_none() && service.is_none() {
            return Ok(self);
        }
        let describe =
            |cause: &dyn std::fmt::Display| format!("node {node:?}, service {service:?}: {cause}");
        let is_name = |node: &str| node.trim().parse::<std::net::IpAddr>().is_err();
        if flags & FI_NUMERICHOST != 0 && node.is_some_and(is_name) {
            return Err(describe(&"FI_NUMERICHOST needs an IP address"));
        }
        let is_source = flags & FI_SOURCE != 0;
        let address =
            FabricAddress::resolve(node, service, is_source).map_err(|error| describe(&error))?;
        if is_source {
            self.source = as_source(address)?;
        } else {
            self.destination = Some(address);
        }
        Ok(self)
    }

    pub fn allocate(self) -> Result<*mut fi_info> {
        let (source, destination) = (
            FabricAddress::Service(self.source).to_bytes(),
            self.destination.map(FabricAddress::to_bytes),
        );
        let name = NAME.to_bytes_with_nul();
        let contents = [name, name, &source, destination.as_ref().map_or(&[], |it| it)];
        // SAFETY: each block comes from C's heap, as `fi_freeinfo` expects, with room for its
        // contents. The library's attributes are at least as large as ours.
        unsafe {
            let blocks = contents
                .map(|bytes| if bytes.is_empty() { null_mut() } else { libc::malloc(bytes.len()) });
            let has_all = blocks
                .iter()
                .zip(contents)
                .all(|(block, bytes)| bytes.is_empty() || !block.is_null());
            let Some(mut info) = has_all.then(library::allocate_info).flatten() else {
                blocks.into_iter().for_each(|block| libc::free(block));
                return Err(Code(FI_ENOMEM));
            };
            for (block, bytes) in
                blocks.into_iter().zip(contents).filter(|(block, _)| !block.is_null())
            {
                block.cast::<u8>().copy_from(bytes.as_ptr(), bytes.len());
            }
            let ([domain_name, fabric_name, source, destination], info) = (blocks, info.as_mut());
            info.caps = self.capabilities;
            (info.src_addr, info.src_addrlen) = (source.cast(), ADDRESS_BYTES);
            (info.dest_addr, info.dest_addrlen) = (destination.cast(), contents[3].len());
            (*info.tx_attr, *info.rx_attr, *info.ep_attr) =
                (self.transmit, self.receive, self.endpoint);
            *info.domain_attr = fi_domain_attr { name: domain_name.cast(), ..self.domain };
            *info.fabric_attr = fi_fabric_attr { name: fabric_name.cast(), ..self.fabric };
            Ok(info)
        }
    }
}
